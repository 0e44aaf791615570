"""`liop run` has SQL compiled by a second process, and no user can tell."""

import json
import subprocess
import sys

import pytest

import liop
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from liop_simulator.node import SimulatedNode
from tests.support.node import run_liop

pytestmark = pytest.mark.slow

POLICY = """
[dataset]
name = "visits"
[budget]
epsilon = 1000
[workers]
count = 1
[tables.visits]
person = "id"
max_rows = 400
[tables.visits.columns]
id = { type = "integer", tier = "forbidden" }
ward = { type = "category", values = ["a", "b"] }
cost = { type = "integer", min = 0, max = 100 }
[tables.wards]
public = true
[tables.wards.columns]
ward = { type = "category", values = ["a", "b"] }
name = { type = "text" }
[tools.ask]
mode = "private"
default_epsilon = 5
"""
TABLES = {
    "visits": [{"id": n, "ward": "ab"[n % 2], "cost": n % 100} for n in range(400)],
    "wards": [{"ward": "a", "name": "East"}, {"ward": "b", "name": "West"}],
}
JOIN = """SELECT name, COUNT(*) AS n, MAX(cost) AS most
FROM visits JOIN wards USING (ward) GROUP BY name ORDER BY name"""
RUN = """
import os, signal, sys
from liop_cli.main import main
{before}
code = main()
print(code, *sys.modules)
try:
    os.wait()
except ChildProcessError:
    print("no child is left")
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with SimulatedNode(TABLES, parse_policy(POLICY), tmp_path_factory.mktemp("node")) as node:
        yield node


def run_after(before, node, *arguments):
    program = RUN.format(before=before)
    command = [sys.executable, "-c", program, "run", "--profile", node.profile, "ask", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    *printed, ending, last = done.stdout.splitlines()
    assert last == "no child is left"
    code, *loaded = ending.split()
    return int(code), "\n".join(printed), done.stderr, set(loaded)


def left(node):
    with liop.Client(node.profile) as client:
        return client.remaining()[0].epsilon


def test_the_answer_is_the_one_that_the_sdk_gives(node, tmp_path):
    (query := tmp_path / "join.sql").write_text(JOIN, encoding="utf-8-sig", newline="\r\n")
    code, printed, _, loaded = run_after("", node, query, "--json", "--receipt", tmp_path / "r")
    assert code == 0
    assert not loaded & {"sqlglot", "numpy"}
    with liop.Client(node.profile) as client:
        same = client.run("ask", JOIN)  # a node repeats its answer to the same plan
    answer = json.loads(printed)
    assert [row["name"] for row in answer["result"]] == ["East", "West"]
    assert (answer["result"], answer["margins"]) == (same.value, same.margins)
    assert answer["notes"] == list(same.notes) != []
    saved = liop.Receipt.load(tmp_path / "r")
    assert liop.verify_receipt(saved, node.profile).sql == JOIN
    assert saved.reading == same.receipt.reading


def test_a_wrong_query_gets_the_compilers_reason(node):
    sql = "SELECT SUM(costs) FROM visits"
    with liop.Client(node.profile) as client, pytest.raises(liop.InputError) as raised:
        client.run("ask", sql)
    done = run_liop("run", "--profile", node.profile, "ask", sql)
    assert (done.returncode, done.stderr) == (2, f"liop: {raised.value}\n")


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", "the process that reads the SQL was killed"),
        ("sys.meta_path.insert(0, NoMemory)", "out of memory"),
    ],
)
def test_a_second_process_that_fails_costs_nothing(node, fault, said):
    before = (
        "class NoMemory:\n"
        "    def find_spec(*_): raise MemoryError\n"
        "import traceback\n"
        f"os.register_at_fork(after_in_child=lambda: {fault})"
    )
    epsilon = left(node)
    code, _, errors, _ = run_after(before, node, "SELECT SUM(cost) FROM visits")
    assert (code, left(node)) == (1, epsilon)
    assert errors.startswith(f"liop: {said}")


def test_what_needs_the_whole_compiler_still_has_it(node):
    code, printed, _, _ = run_after("", node, JOIN, "--explain", "--json")
    assert code == 0
    assert json.loads(printed)["epsilon"] == 5


def test_inline_sql_attests_once(node):
    telling = (
        "from liop.connection.sessions import Connection; attest = Connection.attest; "
        "Connection.attest = lambda self: print('attests', file=sys.stderr) or attest(self)"
    )
    code, _, told, _ = run_after(telling, node, "SELECT COUNT(*) AS n FROM visits")
    assert (code, told.count("attests")) == (0, 1)

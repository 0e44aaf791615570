"""Programs on a real simulated node, through the command, the SDK and MCP."""

import datetime as dt
import json
import random
import statistics
import subprocess
import sys
import time

import pytest

import liop
from liop_cli.main import main
from liop_protocol.errors import VerificationError
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from liop_simulator.node import SimulatedNode
from tests.support.gateway import mcp_client, serving
from tests.support.programs import script
from tests.support.shared import ROOT, case_file

SQL, PROGRAM = case_file("person/episodes.sql"), case_file("person/episodes.js")
CHANCE = random.Random(19)
ARMS = {f"p{n}": CHANCE.choice(["statin", "usual_care"]) for n in range(120)}
# The last three have visits, and no row among the patients.
DAYS = {
    patient: [CHANCE.randrange(900) for _ in range(CHANCE.choice([0, 1, 3, 8, 30]) + (n > 119))]
    for n, patient in enumerate([*ARMS, "x", "y", "z"])
}
POLICY = """
version = 2
[dataset]
name = "hospital"
[budget]
epsilon = 1e9
[workers]
count = 2
[tools.ask]
mode = "private"
default_epsilon = 1e6
allow = ["anyone"]
[tables.patients]
person = "patient_id"
max_rows = 200
[tables.patients.columns]
patient_id = { type = "text", tier = "forbidden" }
arm = { type = "category", max_bytes = 16, values = ["statin", "usual_care"] }  # as drafted
[tables.visits]
person = "patient_id"
max_rows = 1500
max_rows_per_person = 20
[tables.visits.columns]
patient_id = { type = "text", tier = "forbidden" }
admit_date = { type = "date", min = 2019-01-01, max = 2025-12-31 }
"""


def episodes(days):
    starts = []
    for day in sorted(days):
        starts += [day] * (not starts or day - starts[-1] > 60)
    return len(starts)


def plain_answer():
    arms = {arm: [episodes(DAYS[p]) for p in ARMS if ARMS[p] == arm] for arm in ARMS.values()}
    return [
        {
            "arm": arm,
            "patients": len(own),
            "mean_episodes": pytest.approx(statistics.mean(own), 1e-3),
        }
        for arm, own in sorted(arms.items())
    ]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    tables = {
        "patients": [{"patient_id": patient, "arm": arm} for patient, arm in ARMS.items()],
        "visits": [
            {"patient_id": patient, "admit_date": dt.date(2019, 1, 1) + dt.timedelta(day)}
            for patient, days in DAYS.items()
            for day in days
        ],
    }
    with SimulatedNode(tables, parse_policy(POLICY), tmp_path_factory.mktemp("node")) as node:
        yield node


@pytest.fixture(scope="module")
def client(node):
    with liop.Client(node.profile) as client:
        yield client


def command(capsys, *arguments):
    code = main([*map(str, arguments)])
    return code, *capsys.readouterr()


def test_the_command_gives_the_plain_answer_and_a_receipt_for_the_program(node, tmp_path, capsys):
    receipt, profile = tmp_path / "receipt.json", ("--profile", node.profile)
    table = ("--table", f"care={PROGRAM}")
    code, out, _ = command(
        capsys, "run", *profile, "ask", SQL, *table, "--json", "--receipt", receipt
    )
    assert (code, json.loads(out)["result"]) == (0, plain_answer())
    (note,) = json.loads(out)["notes"]
    assert "fails without a row in patients, so it gave no rows for about 3 people" in note

    verify = ("verify", "receipt", receipt, *profile, "--logic", SQL)
    code, out, _ = command(capsys, *verify, *table)
    assert (code, "this logic is what ran" in out) == (0, True)
    other = tmp_path / "other.js"
    other.write_text(PROGRAM.read_text().replace("> 60", "> 61"))
    assert command(capsys, *verify, "--table", f"care={other}")[0] == 4
    code, _, error = command(capsys, *verify)
    assert (code, "care" in error) == (4, True)


def test_the_example_in_c_gives_the_same(client, tmp_path):
    zig = [sys.executable, "-m", "ziglang", "cc", "--target=wasm32-freestanding", "-O2", "-s"]
    zig += ["-nostdlib", "-Wl,--no-entry", "-Wl,-z,stack-size=16384", "-Wall", "-Werror"]
    built = tmp_path / "episodes.wasm"
    subprocess.run([*zig, ROOT / "examples/person/episodes.c", "-o", built], check=True)
    assert client.run("ask", SQL, tables={"care": built}).value == plain_answer()


def test_a_program_that_needs_no_table_runs_for_everybody(client):
    program = script("return [{ x: person.visits.length }];")
    result = client.run("ask", "SELECT COUNT(*) AS n, SUM(x) AS x FROM t", tables={"t": program})
    assert result.value == [{"n": 123, "x": pytest.approx(sum(map(len, DAYS.values())), 1e-3)}]
    assert not result.notes
    chosen = program.replace("[columns]", 'for_each = "patients"\n[columns]')
    result = client.run("ask", "SELECT COUNT(*) AS n FROM t", tables={"t": chosen})
    assert (result.value, result.notes) == ([{"n": 120}], ())


def test_only_a_mock_run_shows_errors_logs_and_fuel_and_it_is_free(client):
    tables = {
        "t": script(
            "console.log('saw', person.visits.length > 10);\n"
            "if (person.visits.length > 10) throw new Error('too many');\nreturn [{ x: 1 }];"
        )
    }
    before = client.remaining()
    told = "\n".join(client.run("ask", "SELECT COUNT(*) FROM t", tables=tables, mock=True).notes)
    assert "Error: too many (at or after line 7)" in told
    assert "t logged: saw false" in told
    assert "needed fuel of" in told
    assert client.remaining() == before
    real = client.run("ask", "SELECT COUNT(*) FROM t", tables=tables)
    heavy = sum(len(days) > 10 for days in DAYS.values())
    assert [f"failed for about {heavy} people" in note for note in real.notes] == [True]
    assert "too many" not in real.receipt.to_json()


def test_explain_gives_the_deadline_and_an_idle_program_takes_that_long(
    node, client, capsys, tmp_path
):
    (path := tmp_path / "idle.js").write_text(script("return [];", settings="fuel = 1_000_000"))
    sql, before = "SELECT COUNT(*) FROM t", client.remaining()
    run = ("run", "--profile", node.profile, "ask", sql, "--table", f"t={path}", "--explain")
    explained = json.loads(command(capsys, *run, "--json")[1])
    assert (explained["epsilon"], explained["programs"][0]["fuel"]) == (1e6, 1_000_000)
    assert "deadline_seconds" in command(capsys, *run)[1].replace(" ", "_")
    assert client.remaining() == before
    query, start = client.compile("ask", sql, tables={"t": path}), time.monotonic()
    client.run("ask", query)
    assert time.monotonic() - start > explained["deadline_seconds"] - 0.01 > 0.4


def test_the_same_program_again_is_free_and_another_is_not_the_same_question(node, client):
    def asked(number):
        tables = {"t": script(f"return [{{ x: {number} }}];")}
        return client.run("ask", "SELECT SUM(x) FROM t", tables=tables, epsilon=1), tables

    (first, tables), (again, _), (other, others) = asked(1), asked(1), asked(2)
    assert [one.claims.privacy["epsilon_charged"] for one in (first, again, other)] == [1, 0, 1]
    liop.verify_receipt(again.receipt, node.profile, logic="SELECT SUM(x) FROM t", tables=tables)
    with pytest.raises(VerificationError):
        liop.verify_receipt(
            again.receipt, node.profile, logic="SELECT SUM(x) FROM t", tables=others
        )


@pytest.mark.parametrize("table", ["care", "care=", f"patients={PROGRAM}", f"spare={PROGRAM}"])
def test_a_wrong_table_is_bad_usage(node, capsys, table):
    sql = "SELECT COUNT(*) FROM patients"
    assert command(capsys, "run", "--profile", node.profile, "ask", sql, "--table", table)[0] == 2


async def test_an_agent_sends_the_same(node):
    arguments = {"sql": SQL.read_text(), "tables": {"care": PROGRAM.read_text()}}
    async with serving(node.profile) as url, mcp_client(url) as agent:
        rows = (await agent.call_tool("ask", arguments)).structured_content["result"]
        trial = await agent.call_tool("LiopTrial", {"tool": "ask", "arguments": arguments})
    assert [{name: row[name] for name in plain_answer()[0]} for row in rows] == plain_answer()
    assert any("needed fuel" in note for note in trial.structured_content["notes"])
    assert trial.structured_content["forecast"]["deadline_seconds"] > 0

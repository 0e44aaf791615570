"""Real input at each limit and just past it, under a memory cap. No constant is patched.

The plan's limits are in test_private_soak.py, and a screened tool's in tests/node/test_limits.py.
"""

import contextlib
import json
import random
import re
import resource
import sqlite3
import struct
from pathlib import Path

import msgspec
import pytest

import liop
from liop import limits as client_limits
from liop import models
from liop.analyst.programs.header import declare
from liop.connection.loop import wait
from liop.connection.sessions import Connection
from liop.owner.feeding.chain import find_chain
from liop.sql import row_function
from liop_cli.main import BAD_INPUT, NOT_VERIFIED, main
from liop_gateway import limits as gateway_limits
from liop_protocol import codec, leb128, limits
from liop_protocol.link.shard_calls import MAX_SHARDS
from liop_protocol.proofs import limits as proof_limits
from liop_protocol.session.messages import AppendBatch, FeedPosition, Query
from liop_protocol.stored import programs
from liop_protocol.stored.batch import Rows, feed_key
from liop_protocol.unmeasured import file_limits
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from liop_protocol.unmeasured.trusted.sealing import data_key, seal_batch
from liop_simulator.node import SimulatedNode
from tests.support.gateway import gateway_command, mcp_client
from tests.support.node import ask, kill, worker_pids
from tests.support.programs import module, script
from tests.support.shared import ROOT
from tests.support.wasm import wat

pytestmark = pytest.mark.soak

CAP_BYTES = 768 * limits.MIB
PEOPLE = 60
HEAD = """version = 2
dataset.name = "clinic"
budget = { epsilon = 1e9, delta = 1e-6 }
workers.count = 1
tools.ask = { mode = "private", default_epsilon = 10_000 }
"""
COUNT = "SELECT COUNT(*) AS n FROM t"


def table(name="t", columns="", max_rows=256):
    return f"""[tables.{name}]
person = "id"
max_rows = {max_rows}
max_rows_per_person = 1
[tables.{name}.columns]
id = {{ type = "integer", tier = "forbidden" }}
{columns}
"""


def whole(name, most):
    return f'{name} = {{ type = "integer", min = 1, max = {most} }}\n'


def cube(name, keys, sums=()):
    return f"[proofs.{name}]\nkeys = {json.dumps(keys)}\nsums = {json.dumps(sums)}\n"


def listed(pattern, count, between=", "):
    return between.join(pattern.format(number) for number in range(count))


def cap(pid, size_bytes=CAP_BYTES):
    resource.prlimit(pid, resource.RLIMIT_DATA, (size_bytes, resource.RLIM_INFINITY))


@pytest.fixture(autouse=True)
def capped_client(monkeypatch, tmp_path):
    """Commands and the SDK run in this process, which may grow by the cap and no more."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    before = resource.getrlimit(resource.RLIMIT_DATA)
    held_kib = int(Path("/proc/self/status").read_text().split("VmData:")[1].split()[0])
    cap(0, held_kib * limits.KIB + CAP_BYTES)
    yield
    resource.setrlimit(resource.RLIMIT_DATA, before)


@pytest.fixture
def command(capsys):
    """Gives the exit code, and the complaint. What would be a traceback fails the test."""

    def run(*words):
        capsys.readouterr()
        return main([*map(str, words)]), capsys.readouterr().err

    return run


def assert_refused(outcome, *words):
    code, complaint = outcome
    assert code == BAD_INPUT, complaint
    assert len(complaint) < 1000
    assert all(str(word) in complaint for word in words), complaint


def cap_node(node):
    """Workers that start later inherit it."""
    for pid in (node.enclave.process.pid, node.parent.process.pid, *worker_pids(node)):
        cap(pid)


def restart(node):
    kill(node.enclave)
    node.recover()
    cap_node(node)


def count(node, sql=COUNT):
    with liop.Client(node.profile) as client:
        return round(client.run("ask", sql, epsilon=1e6).value[0]["n"])


@contextlib.contextmanager
def capped_node(rows, policy, state):
    with SimulatedNode(rows, parse_policy(policy), state) as node:
        cap_node(node)
        yield node
        assert node.recover() == []
        assert "Traceback" not in node.enclave.output() + node.parent.output()


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    columns = whole("age", 100) + whole("code", 2000) + whole("cost", 50_000)
    columns += 'note = { type = "text", max_bytes = 128 }'
    fees = "[tables.fees]\npublic = true\n[tables.fees.columns]\n" + whole("fee", 2000)
    policy = HEAD + table(columns=columns) + fees + cube("by_code", ["code"], ["cost"])
    rows = [{"id": n, "age": 40, "code": 1, "cost": 9, "note": "x" * 128} for n in range(PEOPLE)]
    tables = {"t": rows, "fees": [{"fee": n + 1} for n in range(1025)]}
    with capped_node(tables, policy, tmp_path_factory.mktemp("clinic")) as node:
        yield node


@pytest.fixture
def client(clinic):
    """The same session must still be answered afterwards."""
    with liop.Client(clinic.profile) as client:
        yield client
        assert round(client.run("ask", COUNT, epsilon=1e6).value[0]["n"]) == PEOPLE


# ---- Policies and shards


def many_tables(number):
    return table() + "".join(table(f"t{n}") for n in range(1, number))


def many_columns(number):
    """In two tables, neither of which is too wide alone."""
    some = "".join(whole(f"c{n}", 9) for n in range(255))
    others = "".join(whole(f"c{n}", 9) for n in range(number - 257))
    return table(columns=some) + table("u", others)


def spelled(size):
    return table(columns=f'note = {{ type = "text", max_bytes = {size} }}')


def cells(number):
    """A key has one more cell, for NULL."""
    return table(columns=whole("k", number - 1)) + cube("c", ["k"])


def totals(number):
    columns = whole("k", 99_999) + whole("j", number - 900_001)
    cubes = "".join(cube(f"c{n}", ["k"]) for n in range(9)) + cube("rest", ["j"])
    return table(columns=columns) + cubes


def total_units(number):
    return table(columns=whole("x", number // 2**20), max_rows=2**20) + cube("c", [], ["x"])


# The limit, the step past it, the tables, and what the refusal says.
POLICY_LIMITS = {
    "tables": (limits.MAX_TABLES, 1, many_tables, "at most 32 tables"),
    "columns": (limits.MAX_COLUMNS, 1, many_columns, "at most 512 columns"),
    "spelling": (limits.MAX_SPELLING_BYTES, 8, spelled, "<= 128 - at `max_bytes`"),
    "cells": (proof_limits.MAX_CUBE_CELLS, 1, cells, "the most is 120,000"),
    "totals": (proof_limits.MAX_CUBE_TOTALS, 1, totals, "at most 1,000,000 totals"),
    "units": (proof_limits.MAX_TOTAL_UNITS, 2**20, total_units, "2^62"),
}


@pytest.fixture
def seal(command, tmp_path):
    liop.create_key(tmp_path / "owner.key")
    (tmp_path / "t.csv").write_text("id\n1\n2\n")

    def run(tables, *flags):
        (tmp_path / "policy.toml").write_text(HEAD + tables)
        files = ("--policy", tmp_path / "policy.toml", "--key", tmp_path / "owner.key")
        return command("seal", tmp_path / "t.csv", *files, "-o", tmp_path / "bundle", *flags)

    return run


@pytest.mark.parametrize("name", POLICY_LIMITS)
def test_a_policy_at_each_limit_loads_and_one_past_it_is_not_sealed(seal, tmp_path, name):
    limit, step, tables, said = POLICY_LIMITS[name]
    assert "t" in parse_policy(HEAD + tables(limit)).tables
    assert_refused(seal(tables(limit + step)), said)
    assert not (tmp_path / "bundle").exists()


def test_a_program_reads_as_many_tables_as_a_dataset_may_have(tmp_path):
    names = ["t", *(f"t{n}" for n in range(1, limits.MAX_TABLES))]
    rows = {name: [{"id": n} for n in range(PEOPLE)] for name in names}
    counted = script(
        f"return [{{x: {' + '.join(f'person.{name}.length' for name in names)}}}]",
        whole("x", 99),
        "for_each = 't'",
    )
    with (
        capped_node(rows, HEAD + many_tables(limits.MAX_TABLES), tmp_path) as node,
        liop.Client(node.profile) as client,
    ):
        result = client.run("ask", "SELECT AVG(x) AS x FROM m", tables={"m": counted}, epsilon=1e6)
    assert round(result.value[0]["x"]) == limits.MAX_TABLES


def test_a_draft_of_too_many_tables_is_refused(command, tmp_path):
    files = [tmp_path / f"t{n}.csv" for n in range(limits.MAX_TABLES + 1)]
    for file in files:
        file.write_text("id\n1\n")
    assert_refused(command("init", *files, "-o", tmp_path / "policy.toml"), "at most 32 tables")


def test_shards_and_their_rows(seal, tmp_path):
    assert_refused(seal(table(), "--shards", MAX_SHARDS + 1), "from 1 to 1024")
    most = limits.MAX_SHARDED_ROWS
    assert_refused(seal(table(max_rows=most + 1), "--shards", MAX_SHARDS), most, "max_rows")
    two = table(max_rows=most) + table("u", max_rows=1)
    assert_refused(seal(two, "--shards", MAX_SHARDS), f"{most:,}")
    assert_refused(seal(table(max_rows=limits.MAX_ROWS + 1)), "100,000,000", "--shards 2")
    assert_refused(seal(table(max_rows=most), "--shards", 300), "100,000,000", "--shards 301")
    assert not (tmp_path / "bundle").exists()
    code, complaint = seal(table(), "--shards", MAX_SHARDS)
    assert code == 0, complaint


def test_a_simulated_cluster_has_few_enclaves(command, seal, tmp_path):
    assert seal(table())[0] == 0
    files = (tmp_path / "t.csv", "--policy", tmp_path / "policy.toml", "--state", tmp_path / "sim")
    assert_refused(command("sim", *files, "--shards", 13, "--replicas", 5), "64 enclaves")


# ---- The owner's files


def test_lists_of_images(command, clinic, tmp_path):
    bundle, key, output = clinic.bundle, clinic.state / "owner.key", tmp_path / "list"
    most, days = client_limits.MAX_LISTED_IMAGES, client_limits.MAX_IMAGE_LIST_DAYS

    def images(number, *flags):
        named = [word for n in range(1, number + 1) for word in ("--pcr0", f"{n:096x}")]
        return command("images", "--bundle", bundle, "--key", key, "-o", output, *named, *flags)

    assert_refused(images(most + 1), "1 to 32 images")
    assert_refused(images(1, "--days", days + 0.01), "366 days")
    assert not output.exists()
    # With every register, the list is as long as one can be.
    full = [{f"pcr{r}": f"{n + 1:096x}" for r in (0, 1, 2, 3, 4, 8)} for n in range(most)]
    assert len(liop.list_images(bundle, key, full, days=days, output=output).current.images) == most
    output.write_text(output.read_text().ljust(file_limits.MAX_IMAGE_LIST_BYTES))
    assert images(0)[0] == 0
    output.write_text(output.read_text().ljust(file_limits.MAX_IMAGE_LIST_BYTES + 1))
    assert_refused(images(0), file_limits.MAX_IMAGE_LIST_BYTES)


def test_a_parent_passes_on_no_list_of_images_that_is_too_long(clinic, monkeypatch, tmp_path):
    pinning = liop.Profile.load(clinic.profile)
    signed = liop.list_images(clinic.bundle, clinic.owner_key, pinning.images)
    following = pinning.replace(images=(), min_image_list_version=signed.current.version)
    text, most = signed.path.read_text(), file_limits.MAX_IMAGE_LIST_BYTES
    for size in (most, most + 1):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / str(size)))  # one who knows no list
        signed.path.write_text(text.rjust(size))
        with liop.Client(following) as client:
            assert client.manifest().dataset.name == "clinic"
        assert (f"limit of {most} bytes" in clinic.parent.output()) == (size > most)
    signed.path.unlink()


@pytest.fixture
def memory(clinic):
    path = clinic.state / "owner.key.ledgers"
    kept = path.read_bytes()
    yield path
    path.write_bytes(kept)


def fill(memory, size):
    """With another owner's dataset, which every write must keep."""
    held = json.loads(memory.read_text())

    def written(length):
        held["owners"]["another"] = {"other": seen | {"columns": ["x" * length]}}
        return msgspec.json.format(msgspec.json.encode(held)) + b"\n"

    seen = next(iter(held["owners"].values()))["clinic"]
    memory.write_bytes(written(size - len(written(0))))


def test_the_memory_of_ledgers_is_never_written_past_what_can_be_read(command, clinic, memory):
    most, budget = client_limits.MAX_LEDGER_MEMORY_BYTES, ("--profile", clinic.owner_profile)
    assert command("audit", *budget)[0] == 0
    fill(memory, most + 1)
    assert_refused(command("audit", *budget), memory, most)
    fill(memory, most)
    assert command("audit", *budget)[0] == 0

    held = json.loads(memory.read_text())
    next(iter(held["owners"].values()))["clinic"]["heads"] = {}  # which the next look brings back
    memory.write_text(json.dumps(held))
    fill(memory, most)
    assert_refused(command("audit", *budget), memory, most)
    assert memory.stat().st_size == most


# ---- Proofs

SAMPLE_PROOF = ROOT / "tests/samples/proof/proof.json"
SAMPLE_OWNER = liop.load_key(ROOT / "tests/samples/v1/owner.key").public


def test_a_proof_file_at_the_limit_is_checked(command, tmp_path):
    path, most = tmp_path / "proof.json", client_limits.MAX_PROOF_FILE_BYTES
    start, end = SAMPLE_PROOF.read_text().rsplit("}", 1)[0], "}"
    path.write_text(start.ljust(most) + end)
    assert_refused(command("verify", "proof", path, "--owner", SAMPLE_OWNER), most)
    path.write_text(start.ljust(most - 1) + end)
    assert command("verify", "proof", path, "--owner", SAMPLE_OWNER)[0] == 0


@pytest.mark.parametrize("row", ["{}", '{"a":[]}'])
def test_a_proof_file_of_tiny_values_does_not_fill_the_memory(command, tmp_path, row):
    path, text = tmp_path / "proof.json", SAMPLE_PROOF.read_text()
    rows = (client_limits.MAX_PROOF_FILE_BYTES - len(text)) // (len(row) + 1)
    path.write_text(text.replace('"result": [', '"result": [' + f"{row}," * rows))
    code, complaint = command("verify", "proof", path, "--owner", SAMPLE_OWNER)
    assert code == NOT_VERIFIED
    assert "more than 1,000,000 values" in complaint


def test_a_proof_file_with_the_most_values_is_read(tmp_path):
    path, text = tmp_path / "proof.json", SAMPLE_PROOF.read_text()
    rows = (client_limits.MAX_PROOF_FILE_VALUES - 200) // 3
    path.write_text(text.replace('"result": [', '"result": [' + '{"a":{}},' * rows))
    with pytest.raises(liop.VerificationError, match="the result is not what follows"):
        liop.verify_proof(liop.Proof.load(path), SAMPLE_OWNER)


def test_the_largest_cube_is_sealed_and_proved(tmp_path):
    rows = {"t": [{"id": n, "k": 5} for n in range(PEOPLE)]}
    with (
        capped_node(rows, HEAD + cells(proof_limits.MAX_CUBE_CELLS), tmp_path) as node,
        liop.Client(node.profile) as client,
    ):
        proof = client.prove("ask", f"{COUNT} WHERE k < 10").proof
    verified = liop.verify_proof(proof, node.owner_key.public)
    assert abs(verified.result[0]["n"] - PEOPLE) <= verified.bounds[0]["n"] < PEOPLE


def grouped(totals, groups):
    return f"SELECT code, {totals} FROM t WHERE code <= {groups} GROUP BY code"


def series(number):
    counts = (f"COUNT(*) FILTER (WHERE code = {n + 1})" for n in range(number))
    return f"SELECT {', '.join(counts)} FROM t"


@pytest.mark.parametrize(
    ("at", "past", "said"),
    [
        (series(32), series(33), "more than 32 different"),
        (grouped("COUNT(*)", 1024), grouped("COUNT(*)", 1025), "more than 1,024 groups"),
        (None, grouped("COUNT(*), COUNT(cost)", 513), "1,026 numbers .* limits are 1,024"),
        (grouped("SUM(cost)", 705), grouped("SUM(cost)", 706), "12,002 bits .* and 12,000"),
    ],
    ids=["series", "groups", "numbers", "bits"],
)
def test_proved_answers(clinic, client, at, past, said):
    before = client.remaining()
    with pytest.raises(liop.LiopError, match=said):
        client.prove("ask", past)
    assert client.remaining() == before
    if at:
        proof = client.prove("ask", at).proof
        assert liop.verify_proof(proof, clinic.owner_key.public).result == proof.result


# ---- SQL and row functions


def doubling(levels):
    """Each level reads the one below it twice."""
    steps = (
        f"s{n + 1} AS (SELECT a.id, a.age FROM s{n} a JOIN s{n} b USING (id))"
        for n in range(levels)
    )
    return f"WITH s0 AS (SELECT id, age FROM t), {', '.join(steps)} SELECT SUM(age) FROM s{levels}"


def pairs(rows):
    joined = f"SELECT COUNT(*) AS pairs FROM fees a, fees b WHERE a.fee <= {rows} AND b.fee <= 1024"
    return f"SELECT n, pairs FROM ({COUNT}), ({joined})"


SQL_LIMITS = {
    "bytes": (limits.MAX_SQL_BYTES, lambda n: f"{COUNT} --".ljust(n, "x"), "16384 bytes"),
    "sums": (
        limits.MAX_PLAN_SUMS,
        lambda n: f"SELECT {listed('COUNT(*) FILTER (WHERE code = 1 + {})', n)} FROM t",
        "64",
    ),
    "groupings": (
        64,
        lambda n: f"{COUNT} GROUP BY GROUPING SETS ({listed('()', n - 1)}, (age > 50))",
        "more than 64 groupings",
    ),
    "pattern": (
        60,
        lambda n: f"{COUNT} WHERE note LIKE '%{'é' * 30}{'x' * (n - 60)}%'",
        "at most 60 bytes",
    ),
    "text": (
        10_000,
        lambda n: f"SELECT COUNT(*), LENGTH(LPAD('x', {n}, 'x')) FROM t",
        "at most 10000 characters",
    ),
}


@pytest.mark.parametrize("name", SQL_LIMITS)
def test_sql_at_each_limit_runs_and_one_past_it_is_refused(client, name):
    limit, sql, said = SQL_LIMITS[name]
    with pytest.raises(liop.InputError, match=said):
        client.run("ask", sql(limit + 1))
    assert client.run("ask", sql(limit)).value


@pytest.mark.parametrize(
    ("sql", "said"),
    [
        (doubling(100), "1,500,000 steps"),
        (f"{COUNT} WHERE {'(' * 8000}age > 1{')' * 8000}", "too deep"),
        (f"{COUNT}, generate_series(1, 1500001)", "1,500,000 steps"),
        (pairs(1025), "1,048,576 rows"),
    ],
    ids=["doubling", "nested", "series", "pairs"],
)
def test_short_sql_that_means_too_much_work_is_refused(client, sql, said):
    with pytest.raises(liop.InputError, match=said):
        client.run("ask", sql)


def padded(wasm, size):
    """With a custom section, whose length takes three bytes."""
    length = size - len(wasm) - 4
    return wasm + b"\0" + leb128.unsigned(length) + bytes(length)


def function(locals_=0, instructions=2):
    """Its one parameter counts among the locals."""
    pairs, odd = divmod(instructions - 2, 2)
    more = "i64.const 1 i64.xor " * pairs + "local.tee 0" * odd
    return wat(
        f"(module (func (param i64) (result i64 i64) (local {'i64 ' * (locals_ - 1)}) "
        f"i64.const 0 local.get 0 {more}))"
    )


@pytest.mark.parametrize(
    ("limit", "wasm", "said"),
    [
        (32 * limits.KIB, lambda n: padded(function(), n), "32768 bytes"),
        (8192, lambda n: function(instructions=n), "8192 instructions"),
        (2048, lambda n: function(locals_=n), "2048 locals"),
    ],
    ids=["bytes", "instructions", "locals"],
)
def test_row_functions(client, limit, wasm, said):
    def run(size):
        manifest, declared = client.manifest(), {"columns": ["t.age"], "sums": {"s": (0, 100)}}
        query = row_function(wasm(size), manifest.dataset, manifest.columns, **declared)
        return client.run("ask", query, epsilon=1e6).value[0]["s"]

    with pytest.raises(liop.InputError, match=said):
        run(limit + 1)
    assert round(run(limit) / PEOPLE) in (40, 41)


def test_a_model_has_few_terms(client):
    with pytest.raises(liop.InputError, match="at most 15 terms, and this has 16"):
        models.linear_regression(client, "ask", "t", "cost", [f"age + {n}" for n in range(16)])


# ---- Programs

ONE = "(f64.const 1)"


def having(extra):
    return module(ONE, extra=extra)


def with_memory(pages):
    """The setup takes one page more."""
    return having(f"(func $g (drop (memory.grow (i32.const {pages - 2})))) (start $g)")


def with_setup(fuel):
    """A turn of the loop costs some fuel, with the checks that the enclave adds."""
    turn = "(br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))"
    body = f"(local i32) (local.set 0 (i32.const {fuel // 6})) (loop {turn})"
    return having(f"(func $spin {body}) (start $spin)")


def with_types(number):
    """The module has two of its own."""
    shapes = (f"{n:010b}".replace("0", "F ").replace("1", "f64 ") for n in range(number - 2))
    return having("".join(f"(type (func (param {one.replace('F', 'f32')})))" for one in shapes))


# The limit, the step past it, the program, and what the refusal says.
PROGRAM_LIMITS = {
    "script": (limits.MAX_SCRIPT_BYTES, 1, script("return [{x: 1}]").ljust, "65,536 bytes"),
    "module": (programs.MAX_CODE_BYTES, 1, lambda n: padded(having(""), n), "524,288 bytes"),
    "memory": (programs.MAX_MEMORY_BYTES // 2**16, 1, with_memory, "64 MiB"),
    "setup": (programs.MAX_SETUP_FUEL - 1000, 2000, with_setup, "500,000,000"),
    "locals": (256, 1, lambda n: having(f"(func (local {'i32 ' * n}))"), "256 locals"),
    "parameters": (32, 1, lambda n: having(f"(func (param {'i32 ' * n}))"), "limit is 32"),
    "variables": (8, 1, lambda n: having("(global (mut i32) (i32.const 0))" * n), "8 globals"),
    "globals": (10_000, 1, lambda n: having("(global i32 (i32.const 0))" * n), "10001 globals"),
    "functions": (10_000, 1, lambda n: having("(func)" * (n - 2)), "10001 functions"),
    "types": (512, 1, with_types, "513 types; the limit is 512"),
    "entries": (512, 1, lambda n: having(f"(table {n} funcref)"), "512 entries"),
    "segments": (
        16,
        1,
        lambda n: having("(table 1 funcref)" + "(elem (i32.const 0) 0)" * n),
        "segments; the limit is 16",
    ),
}


def rehearse(clinic, program, people):
    trial = codec.encode(programs.Trial(program=program, people=people))
    query = Query(tool="ask", logic=trial, inputs=programs.ASK_TRIAL, mock=True)
    return json.loads(ask(clinic.profile, query)["output"])["outcomes"]


@pytest.mark.parametrize("name", PROGRAM_LIMITS)
def test_a_program_at_each_limit_runs_and_one_past_it_is_refused(clinic, client, name):
    limit, step, program, said = PROGRAM_LIMITS[name]
    with pytest.raises(liop.LiopError, match=said):
        client.run("ask", "SELECT COUNT(*) AS n FROM m", tables={"m": program(limit + step)})
    code = program(limit)
    declared = declare("m", code.encode() if name == "script" else code, clinic.policy.dataset)
    fueled = msgspec.structs.replace(declared.program, fuel=10**6)
    person = [(1, bytes(8))] * len(fueled.reads)
    assert [outcome["made"] for outcome in rehearse(clinic, fueled, [person])] == [1]


def test_the_node_itself_refuses_long_code_and_large_trials(clinic, client):
    program = declare("m", having(""), client.manifest().dataset).program
    person, most = [(1, bytes(8))], programs.MAX_TRIAL_PEOPLE
    long = msgspec.structs.replace(program, code=padded(program.code, programs.MAX_CODE_BYTES + 1))
    with pytest.raises(liop.RefusedError, match="524,288 bytes"):
        rehearse(clinic, long, [person])
    with pytest.raises(liop.RefusedError, match="<= 256.*people"):
        rehearse(clinic, program, [person] * (most + 1))
    assert len(rehearse(clinic, program, [person] * most)) == most


def test_a_trial_stops_once_its_fuel_is_spent(clinic, client):
    endless = module(f"(loop (br 0)) {ONE}", settings=f"fuel = {2**32}\nfuel_per_row = 0")
    program = declare("m", endless, client.manifest().dataset).program
    outcomes = rehearse(clinic, program, [[(1, bytes(8))]] * programs.MAX_TRIAL_PEOPLE)
    spent = [2 * outcome["fuel"] for outcome in outcomes]  # each person is run again for the text
    assert sum(spent[:-1]) <= programs.MAX_TRIAL_FUEL < sum(spent)


def test_what_programs_could_make_and_how_long_they_could_take(client):
    def making(rows):
        """For 256 people, at 16 bytes a cell."""
        columns = listed("c{} = {{ type = 'decimal' }}", 4, "\n")
        return explain(script("return []", columns, f"max_rows_per_person = {rows}"))

    def burning(fuel):
        return explain(module(ONE, settings=f"fuel = {fuel:.0f}"))

    def explain(made):
        return client.explain("ask", "SELECT COUNT(*) FROM m", tables={"m": made})

    with pytest.raises(liop.RefusedError, match="more than 512 MiB"):
        making(32_768)
    assert making(32_767)["deadline_seconds"] > 0

    with pytest.raises(liop.RefusedError) as refusal:
        burning(2**32)
    needed = int(re.search(r"need (\S+) seconds", str(refusal.value))[1].replace(",", ""))
    fuel = 2**32 * limits.MAX_SCAN_SECONDS / needed
    with pytest.raises(liop.RefusedError, match="the limit is 600"):
        burning(1.01 * fuel)
    assert burning(0.99 * fuel)["deadline_seconds"] > 0


# ---- Feeds and checkpoints


@pytest.fixture
def live(tmp_path):
    with capped_node({"t": [{"id": 0}]}, HEAD + table(), tmp_path / "live") as node:
        yield node


@pytest.fixture
def append(live):
    """Sends a batch of one row, as a feed does, and with `size` one of exactly that many bytes."""
    connection = Connection(liop.Profile.load(live.owner_profile), None, 60)
    chain, people = wait(connection.in_session(find_chain)), iter(range(1, 1000))
    signed = chain.signed_manifest
    key = feed_key(data_key(live.owner_key, signed))

    def send(size=0, **fields):
        def sealed(*padding):
            rows = Rows(count=1, values=values, padding=padding, **fields)
            return seal_batch(rows, live.owner_key, key, signed.hash, chain.position.head)

        values = {"id": struct.pack("<Q", next(people))}
        batch = sealed(bytes(2**20 + size - len(sealed(bytes(2**20))))) if size else sealed()
        chain.learn(wait(connection.ask(AppendBatch(batch), FeedPosition)))

    yield send
    connection.close()


def test_one_unfinished_delivery_too_many_ends_the_oldest(live, append):
    for number in range(limits.MAX_UNFINISHED_DELIVERIES + 1):
        append(delivery=b"%d" % number, more=True)
    with pytest.raises(liop.RefusedError, match="16 unfinished"):
        append(delivery=b"0", part=1)
    append(delivery=b"1", part=1)
    assert count(live) == 3


def test_the_largest_batches_come_back_from_their_checkpoints(live, append):
    with pytest.raises(liop.RefusedError, match=f"limit of {limits.MAX_BATCH_BYTES} bytes"):
        append(limits.MAX_BATCH_BYTES + 1)
    for _ in range(3):
        append(limits.MAX_BATCH_BYTES)
    assert count(live) == 4
    (folder,) = live.state.glob("bundle.liop.feed/*")
    for batch in sorted(folder.glob("*.batch"))[:2]:
        batch.unlink()
    restart(live)
    assert count(live) == 4


@pytest.mark.parametrize(
    ("flag", "most"),
    [
        ("--every-seconds", client_limits.MAX_FEED_PAUSE_SECONDS),
        ("--heartbeat-seconds", client_limits.MAX_HEARTBEAT_SECONDS),
    ],
)
def test_a_feed_does_not_pause_for_longer(command, clinic, tmp_path, flag, most):
    (tmp_path / "t.csv").write_text("id\n")
    words = ("feed", "--profile", clinic.owner_profile, "--follow", tmp_path / "t.csv")
    assert_refused(command(*words, flag, most + 1), f"at most {most:g} s")


SCREENED = """dataset.name = "clinic"
workers.count = 1
columns.age.type = "integer"
tools.ask = { mode = "screened", unsafe_any_logic = true }
"""


@pytest.mark.parametrize("share", [0.97, 1.03])
def test_a_ledger_too_large_for_a_checkpoint_is_replayed(tmp_path, share):
    """Agents with random names make the accounts large, however they are compressed."""
    chance, agents = random.Random(0), limits.MAX_IMPORT_COUNTS * limits.CHECKPOINT_EVERY_RECORDS
    length = round(share * limits.MAX_CHECKPOINT_BYTES / agents / 0.76)
    letters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_"
    names = ("".join(chance.choices(letters, k=length)) for _ in range(agents))
    counts = {name: {"ask": {"age": 1}} for name in names}
    with capped_node([{"age": 1}], SCREENED, tmp_path) as node:
        with liop.Owner(node.owner_profile) as owner:
            assert owner.import_counts(counts) == agents
        restart(node)
        with liop.Owner(node.owner_profile) as owner:
            assert owner.import_counts(dict([*counts.items()][::100])) == 0
        with contextlib.closing(sqlite3.connect(node.ledger)) as ledger:
            found = ledger.execute("SELECT length(blob) FROM blobs WHERE name = 'checkpoint'")
            sizes = [size / limits.MAX_CHECKPOINT_BYTES for (size,) in found]
    assert sizes == ([pytest.approx(share, abs=0.025)] if share < 1 else [])


# ---- The gateway, which shortens and never refuses what a node has said


CODES = json.dumps([f"{n:090}" for n in range(10_000)])  # nearly all that a manifest can hold


def fixed_tool(name, schema="", description=""):
    return f"""[tools.{name}]
mode = "screened"
logic = "return {{n: 1}}"
description = "{description}"
[tools.{name}.input_schema]
type = "object"
{schema}
"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    levels, parts = gateway_limits.MAX_SCHEMA_LEVELS, gateway_limits.MAX_SCHEMA_PARTS
    policy = SCREENED + f'columns.code = {{ type = "category", values = {CODES} }}\n'
    policy += fixed_tool(
        "deep", "\n".join(f'{"properties.a." * n}type = "object"' for n in range(1, levels + 2))
    )
    policy += fixed_tool("wide", listed('properties.p{:04}.type = "integer"', parts, "\n"))
    policy += fixed_tool("wordy", description="x" * (gateway_limits.MAX_DESCRIPTION_CHARACTERS + 1))
    with (
        capped_node([{"age": 1, "code": None}], policy, tmp_path_factory.mktemp("served")) as node,
        gateway_command("--profile", node.profile, "--requests-per-minute", 1000) as started,
    ):
        printed, process = started
        cap(process.pid)
        yield printed.split("?token=")
        assert process.poll() is None
        process.terminate()
        assert "Traceback" not in process.stderr.read()


async def test_what_the_gateway_does_not_list_it_still_checks(gateway):
    async with mcp_client(*gateway) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert len(tools["wordy"].description) == gateway_limits.MAX_DESCRIPTION_CHARACTERS

        schema, arguments = tools["deep"].input_schema, {"a": 1}
        for _ in range(gateway_limits.MAX_SCHEMA_LEVELS):
            schema, arguments = schema["properties"]["a"], {"a": arguments}
        assert (schema["type"], schema["properties"]["a"].get("type")) == ("object", None)
        assert "not of type 'object'" in (await client.call_tool("deep", arguments)).content[0].text

        wide = tools["wide"].input_schema["properties"]
        assert (wide["p1998"].get("type"), wide["p1999"].get("type")) == ("integer", None)
        refusal = await client.call_tool("wide", {"p1999": "x"})
        assert "not of type 'integer'" in refusal.content[0].text


async def test_the_gateway_drops_the_oldest_pages_once_it_keeps_too_many(gateway):
    async def turn(first):
        return await client.call_tool("LiopContinue", first.structured_content["next"]["arguments"])

    async with mcp_client(*gateway) as client:
        firsts = [await client.call_tool("LiopDictionary", {"tool": "ask"})]
        while not (await turn(firsts[0])).is_error:
            firsts.append(await client.call_tool("LiopDictionary", {"tool": "ask"}))
            assert len(firsts) < 50
        assert not (await turn(firsts[1])).is_error
    page = len(firsts[0].content[0].text)
    assert 0.98 < page / gateway_limits.MAX_PAGE_CHARACTERS <= 1
    assert (len(firsts) - 2) == gateway_limits.MAX_KEPT_CHARACTERS // len(CODES)


def test_people_who_withdraw(command, tmp_path):
    most, ids, policy = client_limits.MAX_WITHDRAWN_PEOPLE, tmp_path / "ids", tmp_path / "p.toml"
    policy.write_text(HEAD + table(max_rows=2 * most))
    rows = [{"id": number} for number in range(most + 2)]
    with capped_node(rows, policy.read_text(), tmp_path / "node"):
        fold = "fold", "--profile", tmp_path / "node/owner.toml", "--policy", policy
        fold += "-o", tmp_path / "folded.liop", "--without", ids
        ids.write_bytes(b"1\n" * (client_limits.MAX_IDS_BYTES // 2 + 1))
        assert_refused(command(*fold), ids)
        ids.write_bytes(b"1\n" * (client_limits.MAX_IDS_BYTES // 2))
        assert_refused(command(*fold), f"{most:,}")
        ids.write_text(listed("{}", most + 1, "\n"))
        assert_refused(command(*fold), f"{most:,}")
        ids.write_text(listed("{}", most, "\n"))
        assert command(*fold)[0] == 0

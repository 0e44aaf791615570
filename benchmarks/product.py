"""The whole product as its users meet it: python -m benchmarks.product [REFERENCE...]

Every query goes through attestation, encryption, the shield, the durable ledger and a verified
receipt. Each REFERENCE is the HOST:PORT of a running LIOP v1 node whose tool `analyze` holds
1,000 or 10,000 patients.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import quickjs_rs

from benchmarks import study
from benchmarks.patients import CONDITIONS, ROW_BYTES, frame_of, policy_of, serving
from liop.analyst import unattested
from liop.connection.transport import Transport
from liop_enclave.tools.screened.sandbox import engine
from liop_enclave.wasm import runtime
from liop_protocol.errors import RefusedError
from liop_simulator.node import SimulatedNode
from tests.support.node import memory_mib
from tests.support.shared import case_file
from tests.support.wasm import compile_c

PROGRAM = Path(__file__).parents[1] / "examples/wasi/by_condition.c"
PROGRAM_AS_SQL = """
    SELECT condition, count(*), count(*) FILTER (age >= 65), sum(cost) FILTER (age >= 65)
    FROM patients GROUP BY condition"""
PRIVATE_SQL = """
    SELECT condition, COUNT(*) AS n, AVG(cost) AS cost FROM patients
    WHERE age >= 65 GROUP BY condition"""
RECORDS = f"""
    const labels = {json.dumps(CONDITIONS)}, env = {{ records: [] }};
    for (let i = 0; i < ROWS; i++) env.records.push({{
      age: 18 + i * 31 % 73, cost: 100 + i * 997 % 19900, condition: labels[i * 31 % 101 % 5] }});
    0"""
CALLERS = (2, 8)
ROUNDS = 5
# Another epsilon each time, or the node would repeat its answer.
EPSILONS = (1 + n / 1000 for n in itertools.count())


async def median_seconds(times, *actions):
    """The actions take turns, so that other load hits them alike. Three turns warm them up."""
    samples = [[] for _ in actions]
    for _ in range(times + 3):
        for action, seconds in zip(actions, samples, strict=True):
            start = time.perf_counter()
            if asyncio.iscoroutine(result := action()):
                await result
            seconds.append(time.perf_counter() - start)
    return [statistics.median(seconds[3:]) for seconds in samples]


async def per_second(action, callers, seconds=2):
    """Only answers count. The reference fails calls that have waited too long."""
    answers, start = 0, time.perf_counter()

    async def caller():
        nonlocal answers
        while time.perf_counter() < start + seconds:
            with contextlib.suppress(RefusedError):
                await action()
                answers += 1

    await asyncio.gather(*(caller() for _ in range(callers)))
    return answers / (time.perf_counter() - start)


def row(work, ours, beside, ratio, target):
    """`target` is a bound on the ratio, such as ">= 5"."""
    sign, bound = target.split()
    if ratio is None:
        verdict = "not measured"
    else:
        met = ratio >= float(bound) if sign == ">=" else ratio <= float(bound)
        verdict = f"{ratio:.2f}, {'met' if met else 'MISSED'}"
    print(f"| {work} | {ours} | {beside} | {target} | {verdict} |", flush=True)


def ms(seconds):
    return f"{seconds * 1000:,.1f} ms"


async def find_references(addresses, script):
    """For each row count, a function that runs the script on the reference."""
    found = {}
    for address in addresses:
        transport = Transport(address, None, 60)

        def ask(transport=transport):
            return unattested.call(transport, "analyze", script.encode(), {}, None)

        found[json.loads(await ask())["count"]] = ask
    return found


async def latencies_and_rates(*actions):
    """Medians of short rounds in which the actions take turns, each with the machine to itself."""
    rounds = [
        [
            (*await median_seconds(20, action), *[await per_second(action, n) for n in CALLERS])
            for action in actions
        ]
        for _ in range(ROUNDS)
    ]
    latencies, *rates = np.median(rounds, axis=0).T
    return latencies, np.max(rates, axis=0)


async def small_table(script, rows, reference, lower, higher):
    work, lower, higher = f"JavaScript, {rows:,} rows", f">= {lower}", f">= {higher}"
    async with serving(rows) as (_, client):
        contenders = filter(None, [lambda: client.run("analyze", script), reference])
        latency, rate = await latencies_and_rates(*contenders)
    if reference is None:
        row(f"{work}, latency", ms(latency[0]), "no reference given", None, lower)
        row(f"{work}, throughput", f"{rate[0]:.0f}/s", "no reference given", None, higher)
        return
    theirs = f"reference {ms(latency[1])}"
    row(f"{work}, latency", ms(latency[0]), theirs, latency[1] / latency[0], lower)
    theirs = f"reference {rate[1]:.1f}/s"
    row(f"{work}, throughput", f"{rate[0]:.0f}/s", theirs, rate[0] / rate[1], higher)


async def million_rows(script, rows):
    work, call = f"JavaScript, {rows:,} rows", f"(() => {{ {script} \n}})()"
    async with serving(rows) as (_, client):
        start = time.perf_counter()
        await client.run("analyze", script)
        first = time.perf_counter() - start
        with (
            runtime.new_store(2**63, 2**30) as store,
            quickjs_rs.Runtime(memory_limit=2**30) as unmetered_runtime,
            unmetered_runtime.new_context(timeout=600) as unmetered,
        ):
            metered = engine.Guest(store, engine.compile_once())
            metered.evaluate(RECORDS.replace("ROWS", str(rows)))
            unmetered.eval(RECORDS.replace("ROWS", str(rows)))
            ours, *theirs = await median_seconds(
                7,
                lambda: client.run("analyze", script),
                lambda: metered.evaluate(call),
                lambda: unmetered.eval(call),
            )
    for name, seconds in zip(("counting fuel", "no fuel"), theirs, strict=True):
        row(work, ms(ours), f"bare QuickJS, {name}, {ms(seconds)}", ours / seconds, "<= 1.2")
    row(f"{work}, the first script", ms(first), f"a later one {ms(ours)}", first / ours, "<= 3")


async def whole_command():
    """Each side is a new process, and the query is private SQL on 1,000 rows."""
    imports = [sys.executable, "-c", "import grpc, cryptography, sqlglot"]
    quietly = partial(subprocess.run, check=True, capture_output=True)
    async with serving(1000, "private") as (node, _):
        run = [sys.executable, "-m", "liop_cli", "run", "--profile", node.profile, "analyze"]
        ours, theirs = await median_seconds(
            11,
            lambda: quietly([*run, PRIVATE_SQL, "--epsilon", str(next(EPSILONS))]),
            lambda: quietly(imports),
        )
    beside = f"importing gRPC, cryptography and sqlglot {ms(theirs)}"
    row("A whole `liop run`", ms(ours), beside, ours / theirs, "<= 1.5")


async def against_duckdb(mode, rows):
    database = duckdb.connect(config={"threads": 1})
    database.register("source", frame_of(rows))
    database.execute("""
        CREATE TABLE plain AS SELECT age, cost, condition::VARCHAR AS condition FROM source;
        CREATE TABLE tuned AS SELECT age::TINYINT AS age, cost::INT AS cost, condition FROM source
    """)
    if mode == "private":
        work, logic, sql, target = "Private SQL", PRIVATE_SQL, PRIVATE_SQL, "<= 1.2"
    else:
        work, sql, target = "WASI over mapped columns", PROGRAM_AS_SQL, "<= 1.5"
        with tempfile.TemporaryDirectory() as folder:
            logic = compile_c(PROGRAM, Path(folder))
    epsilons = EPSILONS if mode == "private" else itertools.repeat(None)

    async with serving(1000, mode) as (small, _):
        constant = memory_mib(small.enclave.process.pid)
    async with serving(rows, mode) as (node, client):
        held, size = memory_mib(node.enclave.process.pid) - constant, rows * ROW_BYTES / 2**20
        ours, beside = f"{held:.0f} + {constant:.0f} MiB", f"columns {size:.0f} MiB"
        row(f"Enclave at rest, {mode}, {rows:,} rows", ours, beside, held / size, "<= 1.5")
        ours, *theirs = await median_seconds(
            21,
            lambda: client.run("analyze", logic, epsilon=next(epsilons)),
            lambda: database.execute(sql.replace("patients", "plain")).fetchall(),
            lambda: database.execute(sql.replace("patients", "tuned")).fetchall(),
        )
    for types, seconds in zip(("plain", "tuned"), theirs, strict=True):
        beside = f"one DuckDB thread, {types} types, {ms(seconds)}"
        row(f"{work}, {rows:,} rows", ms(ours), beside, ours / seconds, target)


async def study_joins(times):
    found, _ = await study.measured(times)
    for name, (ours, *theirs) in found.items():
        kinds = zip(("plain", "tuned"), theirs, study.QUESTIONS[name], strict=True)
        for types, seconds, target in kinds:
            work = f"The study's {name}, {times} times as large"
            beside = f"DuckDB, {types} types, {ms(seconds)}"
            if target:
                row(work, ms(ours), beside, ours / seconds, f"<= {target}")


async def two_workers(script):
    async with serving(10**5, workers=1) as (_, alone), serving(10**5, workers=2) as (_, pair):
        rounds = [
            [await per_second(partial(c.run, "analyze", script), 8, 3) for c in (alone, pair)]
            for _ in range(1 + ROUNDS)
        ]
    one, two = np.median(rounds[1:], axis=0)
    row("Two workers, 100,000 rows", f"{two:.1f}/s", f"one worker {one:.1f}/s", two / one, ">= 1.7")


def seal_and_load(file, rows):
    """Seconds, the owner's peak memory and the parent's, for a process of its own."""
    with tempfile.TemporaryDirectory() as state:
        start = time.perf_counter()
        with SimulatedNode(file, policy_of(rows, "screened"), state) as node:
            seconds = time.perf_counter() - start
            return seconds, peak_mib("self"), peak_mib(node.parent.process.pid)


def peak_mib(process):
    return int(Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def duckdb_reads(file, **config):
    with duckdb.connect(config=config) as database:
        database.execute("SET enable_progress_bar = false")
        start = time.perf_counter()
        database.execute("CREATE TABLE read AS FROM read_csv(?)", [file])
        return time.perf_counter() - start


async def sealing(most):
    def measure(rows):
        duckdb.from_df(frame_of(rows)).write_csv(file)
        call = f"print(json.dumps(seal_and_load({file!r}, {rows})))"
        command = [sys.executable, "-c", f"from benchmarks.product import *; {call}"]
        return json.loads(subprocess.check_output(command))

    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/patients.csv"
        small, large = measure(most // 10), measure(most)
        for threads, config in (("every core", {}), ("one thread", {"threads": 1})):
            theirs = statistics.median(duckdb_reads(file, **config) for _ in range(3))
            work = f"Sealing a CSV and loading it, {most:,} rows"
            beside = f"DuckDB reading it, {threads}, {theirs:.1f} s"
            row(work, f"{large[0]:.1f} s", beside, large[0] / theirs, "<= 3")
    for work, unit, one, ten, target in zip(
        ("Sealing a CSV and loading it", "Owner's peak memory", "Parent's peak memory"),
        ("s", "MiB", "MiB"),
        small,
        large,
        ("<= 10", "<= 10", "<= 1.1"),
        strict=True,
    ):
        beside = f"{most // 10:,} rows {one:.1f} {unit}"
        row(f"{work}, {most:,} rows", f"{ten:.1f} {unit}", beside, ten / one, target)


async def main(addresses, script, only, shrink):
    references = await find_references(addresses, script)
    parts = {
        "thousand": lambda: small_table(script, 1000, references.get(1000), 5, 6),
        "ten-thousand": lambda: small_table(script, 10_000, references.get(10_000), 12, 16),
        "million": lambda: million_rows(script, 10**6 // shrink),
        "command": whole_command,
        "private": lambda: against_duckdb("private", 10**7 // shrink),
        "study": lambda: study_joins(max(1, 100 // shrink)),
        "sealing": lambda: sealing(10**7 // shrink),
        "wasi": lambda: against_duckdb("screened", 10**7 // shrink),
        "workers": lambda: two_workers(script),
    }
    if unknown := set(only) - parts.keys():
        sys.exit(f"{min(unknown)} is none of {', '.join(parts)}")
    print("| Work | Ours | Beside it | Target ratio | Ratio |\n|---|---|---|---|---|")
    for name in only or parts:
        await parts[name]()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("references", nargs="*", metavar="REFERENCE")
    parser.add_argument(
        "--query",
        type=Path,
        default=case_file("bench_query.js"),
        help="a script over age, cost and condition whose result has the number of rows as `count`",
    )
    parser.add_argument("--only", metavar="PART", action="append", default=[], help="repeatable")
    parser.add_argument("--shrink", type=int, default=1, help="divide the large tables by this")
    given = parser.parse_args()
    asyncio.run(main(given.references, given.query.read_text(), given.only, given.shrink))

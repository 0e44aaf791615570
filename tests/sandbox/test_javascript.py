import asyncio
import json
import os
import signal
from pathlib import Path

import pytest

from liop_enclave.tools.screened import limits
from liop_enclave.tools.screened.sandbox import javascript
from liop_enclave.wasm import quickjs
from liop_enclave.workers.handle import Worker
from liop_protocol import wasm_binary
from liop_protocol.errors import RefusedError, Rule, VerificationError
from liop_protocol.logic import parse_logic
from liop_protocol.stored.dictionary import Column
from tests.support import handlers
from tests.support.inline_pool import InlinePool
from tests.support.tables import pseudonym

PUBLIC = ["age", "balance", "member", "region", "note", "born", "seen at"]


@pytest.fixture
def calls(monkeypatch):
    """Each handler that the sandbox has a worker run, with the buffers that it lends."""
    seen, call = [], Worker.call

    def record(self, handler, message, buffers=(), *, timeout):
        seen.append((handler, buffers))
        return call(self, handler, message, buffers, timeout=timeout)

    monkeypatch.setattr(Worker, "call", record)
    return seen


def test_every_type_arrives_intact(bench):
    expected = [{name: row[name] for name in PUBLIC} for row in bench.rows]
    assert bench.run("return env.records", PUBLIC) == expected
    assert bench.run("return env.columns", PUBLIC) == {n: [r[n] for r in expected] for n in PUBLIC}


@pytest.mark.parametrize("last", [2**31 - 1, -(2**31), 2**31, None])
def test_whole_numbers_arrive_intact_on_both_sides_of_32_bits(bench_of, last):
    ages = [*range(-5000, 5000), last]
    bench = bench_of([{"age": age} for age in ages], {"age": Column(type="integer")})
    assert bench.run("return records.map(r => r.age)", room=10**5) == ages


def test_whole_floats_act_as_integers_and_other_floats_stay_as_they_are(bench_of):
    cells = [0.0, -0.0, 3.0, -3.0, 0.5, 2.0**31, -(2.0**31), -(2.0**31) - 1, 5e-324, -1e308, None]
    bench = bench_of([{"x": x} for x in cells], {"x": Column(type="decimal")})
    assert bench.run("return [records.map(r => r.x), env.columns.x]") == [cells, cells]
    assert bench.run("return records.some(r => Object.is(r.x, -0))") is False


@pytest.mark.parametrize("columns", [[], ["age"], PUBLIC], ids=len)
@pytest.mark.parametrize("rows", [0, 1, 5000])
def test_records_are_as_object_freeze_would_leave_them(bench_of, rows, columns):
    source = """
      const described = (object) => JSON.stringify(Object.getOwnPropertyDescriptors(object));
      const frozen = Object.freeze(Array.from(records, (r) => Object.freeze({ ...r })));
      return [Object.isFrozen(records), records.every(Object.isFrozen), new Set(records).size,
        described(records) === described(frozen),
        records.every((r, row) => described(r) === described(frozen[row]))]"""
    bench = bench_of((bench_of().rows * rows)[:rows])
    assert bench.run(source, columns) == [True, True, rows, True, True]


def test_records_hold_their_values_through_a_collection(bench_of):
    """The loader counts references itself. A count that is short frees a value still in use."""
    source = """
      const before = JSON.stringify(records.map(({ id, referrer, ...r }) => [`${id}`, r]));
      for (const column of Object.values(env.columns)) column.length = 0;
      class Marked extends (function (record) { return record }) { #a = 1; #b = 2; #c = 3 }
      try { new Marked(records[0]) } catch {}
      for (let n = 0; n < 100000; n++) { const cycle = { text: `other ${n}` }; cycle.self = cycle }
      return before === JSON.stringify(records.map(({ id, referrer, ...r }) => [`${id}`, r]))"""
    assert bench_of(heap_mb=4).run(source) is True


def test_a_columns_name_never_becomes_code(bench_of):
    row = {name: n for n, name in enumerate(["a) => {", "constructor", "7", "value", "${1}`"])}
    bench = bench_of([row, row], dict.fromkeys(row, Column(type="integer")))
    source = "return [records, records.every(Object.isFrozen), records[0] === records[1]]"
    assert bench.run(source) == [[row, row], True, False]


@pytest.mark.parametrize("heap_mb", [1, 3072])
def test_the_smallest_and_largest_heap(bench_of, heap_mb):
    assert bench_of(heap_mb=heap_mb).run("return records.length") == 4


def test_an_empty_table(bench_of):
    assert bench_of([]).run("return [records.length, env.columns.note]") == [0, []]


@pytest.mark.parametrize(
    "source",
    [
        "return records.length + env.k + k // a comment to the end",
        "@LIOP{wasi_v1,Count}\nreturn env.records.length + 2 * env.k\n@END",
        "const twice = n => 2 * n;\nfunction liop_main(e) { return e.records.length + twice(e.k) }",
        "console.log('ignored'); const columns = 6; return records.length + columns",
    ],
)
def test_the_ways_to_write_logic(bench, source):
    assert bench.run(source, inputs={"k": 3}) == 10


def test_inputs_stay_data_and_replace_nothing(bench):
    inputs = {"JSON": '"); throw 1; //', "__proto__": {"x": 1}, "env": "\ud800"}
    source = "return [env.JSON, typeof JSON.parse, env.__proto__, env.x ?? null, env.env]"
    expected = [inputs["JSON"], "function", {"x": 1}, None, "\ud800"]
    assert bench.run(source, inputs=inputs) == expected
    for name in ("records", "columns"):
        assert bench.refusal("return 1", inputs={name: []}).rule is Rule.BAD_REQUEST


@pytest.mark.parametrize(
    "read", ["records[0].balance", "env.columns.balance", "(({balance}) => balance)(records[0])"]
)
def test_a_column_that_was_not_projected_throws(bench, read):
    assert '"balance" was not loaded' in bench.refusal(f"return [{read}]", ["age"]).message


def test_only_projected_columns_reach_the_worker_and_no_hash_reaches_the_guest(bench_of, calls):
    bench = bench_of()
    assert bench.run("return Object.keys(records[0])", ["id", "age"]) == ["id", "age"]
    lent = {buffer for _, buffers in calls for buffer in buffers}
    table = bench.table
    assert lent & {*table.values.values(), *table.strings.values()} == {
        table.values["id"],
        table.values["age"],
    }
    snapshot = bytes(calls[-1][1][0].view())
    assert b"opaque pseudonyms" in snapshot
    assert pseudonym("A").to_bytes(8, "little") not in snapshot


def test_pseudonyms_can_be_counted_and_grouped(bench):
    source = """
      const ids = records.map(r => r.id), byKey = {}, byMap = new Map();
      for (const id of ids) {
        byKey[id] = (byKey[id] || 0) + 1;
        byMap.set(id, (byMap.get(id) || 0) + 1);
      }
      return [ids[0] === ids[2], ids[0] === ids[1], records[0].referrer === ids[1],
        new Set([].concat(...ids)).size, ids.lastIndexOf(ids[0]), ids.map(id => !id),
        ids[0] == null, Object.values(byKey), [...byMap.values()], `${ids[1]}|x`]"""
    missing = [False, False, False, True]
    expected = [True, False, True, 3, 2, missing, False, [2, 1, 1], [2, 1, 1], "\uf8ff2|x"]
    assert bench.run(source) == expected


@pytest.mark.parametrize(
    "look",
    [
        *("id.length", "id.slice(1)", "id.charAt(0)", "id[0]", "id.toString()", "id.constructor"),
        *("id * 2", "id + 1", "+id", "id < 'M'", "id > records[1].id", "id == 'A'"),
        *("JSON.stringify(id).length", "id", "records[0]"),
    ],
)
def test_looking_inside_a_pseudonym_throws(bench, look):
    refusal = bench.refusal(f"const id = records[0].id; return [{look}]")
    assert refusal.rule is Rule.LOGIC_FAILED
    assert "opaque pseudonyms" in refusal.message


@pytest.mark.parametrize(
    "change",
    [
        *("records[0].age = 1", "records[0].extra = 1", "delete records[0].age", "records.pop()"),
        *("records[1] = 0", "records[9] = 0", "delete records[3]", "records.length = 0"),
        *("env.records = []", "Array.prototype.map = 1", "Object.prototype.toJSON = 1"),
        *("JSON.stringify = 1", "Object.getPrototypeOf([].values()).next = 1", "undeclared = 1"),
    ],
)
def test_records_and_built_ins_are_frozen(bench, change):
    assert bench.run(f"try {{ {change}; return false }} catch {{ return true }}") is True


def test_frozen_prototypes_do_not_break_ordinary_code(bench):
    source = """
      class Odd extends Error { constructor() { super("m"); this.name = "Odd" } }
      const named = {}; named.toString = () => "named"; named.constructor = 1;
      return [String(new Odd()), `${named}`, named, [1, 2].slice(1), Object.isFrozen(records[0])]"""
    assert bench.run(source) == ["Odd: m", "named", {"constructor": 1}, [2], True]


def test_replacing_json_does_not_change_how_the_result_is_written(bench):
    assert bench.run("globalThis.JSON = { stringify: () => '}' }; return [NaN, 1]") == [None, 1]


def test_no_state_survives_a_run(bench):
    source = """
      const seen = [globalThis.kept ?? null, env.columns.age[0], Math.random()];
      globalThis.kept = env.columns.age[0] = 1;
      return seen"""
    first = bench.run(source)
    assert first[:2] == [None, 97]
    assert bench.run(source) == first


def test_dates_parse_but_there_is_no_clock_or_host(bench):
    source = "const d = new Date(records[0].born); return [d.getDate(), d instanceof Date, +d]"
    assert bench.run(source) == [29, True, -1320364800000]
    for clock in ("Date.now()", "new Date()", "Date()", "new (new Date(0).constructor)()"):
        assert "no clock" in bench.refusal(f"return {clock}").message
    names = ["require", "process", "fetch", "setTimeout", "performance", "Atomics", "std", "os"]
    assert bench.run("return names.filter(n => n in globalThis)", inputs={"names": names}) == []


def test_the_engine_is_pinned_and_imports_nothing(monkeypatch):
    assert wasm_binary.Section.IMPORT not in wasm_binary.sections(quickjs.self_contained())
    monkeypatch.setattr(quickjs, "SHA256", "0" * 64)
    with pytest.raises(VerificationError):
        quickjs.self_contained()


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("for (;;);", "fuel"),
        ("for (;;) try { for (;;); } catch {}", "fuel"),
        ("return /(a+)+$/.test('a'.repeat(50) + '!')", "fuel"),
        ("return { toJSON() { for (;;); } }", "fuel"),
        ("const all = []; for (;;) all.push({ all })", "memory"),
        ("return new Uint8Array(32 << 20).length", "memory"),
        ("const f = n => f(n + 1) + 1; return f(0)", "stack"),
        ("return JSON.parse('['.repeat(1e5))", "stack"),
        ("records.length", "returned nothing"),
        ("return (async () => 1)()", "synchronous"),
        ("return 1n", "BigInt"),
        ("let a;\n\nthrow new Error('mine')", "Error: mine (at or after line 3)"),
        ("throw Object.create(null)", "cannot be shown"),
        ("throw '\\ud800' + 'x'.repeat(1e5)", "xxx"),
    ],
)
def test_a_failure_is_clear_and_the_next_run_succeeds(bench, source, says):
    refusal = bench.refusal(source)
    assert refusal.rule is Rule.LOGIC_FAILED
    assert says in refusal.message
    assert len(refusal.message) < 2 * limits.MAX_ERROR_CHARACTERS
    assert bench.run("return new Uint8Array(4 << 20).length") == 4 << 20


def test_a_failure_on_real_rows_leaves_only_as_its_kind(bench):
    always = bench.refusal("throw new Error('saw ' + records[1].balance)").message
    assert "saw " + bench.text("return records[1].balance", mock=True) in always
    assert "48213" not in always
    only_real = "if (records.length < 9) throw %s; return 1"
    thrown = (
        "records[0].note",
        "new RangeError(records[1].balance)",
        "{ toString() { for(;;); } }",
    )
    (message,) = {bench.refusal(only_real % value).message for value in thrown}
    assert message.startswith("the logic threw an error. On mock rows it succeeds")


def test_the_output_cap_counts_bytes(bench):
    assert bench.run("return 'é'.repeat(4)", room=10) == "éééé"
    assert bench.refusal("return 'é'.repeat(4)", room=9).rule is Rule.EGRESS
    assert bench.refusal("return 'x'.repeat(1e6)").rule is Rule.EGRESS


def test_a_syntax_error_is_found_without_rows_and_remembered(bench_of, calls):
    bench = bench_of()
    for _ in range(2):
        with pytest.raises(RefusedError, match=r"SyntaxError.*line 2") as caught:
            bench.wait(bench.sandbox.check(parse_logic(b"let a;\nreturn a +* 2")))
        assert caught.value.rule is Rule.GUARDIAN
    assert [handler for handler, _ in calls] == [
        javascript.start,
        javascript.load,
        javascript.check,
    ]
    assert not {b for _, buffers in calls for b in buffers} & set(bench.table.values.values())
    assert bench.refusal("return " + "[" * 30_000).rule is Rule.GUARDIAN


def test_snapshots_are_shared_and_bounded(bench_of, calls, monkeypatch):
    bench = bench_of()
    bench.run("return 1", ["age"])

    def loads(*projections):
        async def together():
            await asyncio.gather(*(bench.start("return 1", columns) for columns in projections))

        calls.clear()
        bench.wait(together())
        return [handler for handler, _ in calls].count(javascript.load)

    assert loads(["age", "note"], ["note", "age"], ["age"]) == 1
    monkeypatch.setattr(limits, "MAX_CACHED_IMAGE_BYTES", 1)
    bench = bench_of()
    bench.run("return 1", ["age"])
    assert [loads(["born"]), loads(["born"]), loads(["age"])] == [1, 0, 1]


def test_a_run_that_overstays_or_loses_its_worker(bench_of):
    bench = bench_of(fuel=2**53, timeout_seconds=0.2)
    assert "ran out of time" in bench.refusal("while (records.length < 9); return 1").message
    bench = bench_of(fuel=2**53)
    source = "while (env.spin && records.length < 9); return 1"
    worker = int(bench.wait(bench.pool.call(handlers.pid, b"", timeout=60)))
    assert bench.run(source) == 1

    async def kill_during_the_run():
        asyncio.get_running_loop().call_later(0.1, os.kill, worker, signal.SIGKILL)
        await bench.start(source, inputs={"spin": True})

    with pytest.raises(RefusedError, match="lost with its worker"):
        bench.wait(kill_during_the_run())
    assert bench.run(source) == 1


def test_inline_runs_do_not_mix_or_leak_mappings(bench_of):
    bench = bench_of(pool=InlinePool(count=4))

    async def many(count):
        runs = (bench.start("return n + records[0].age", inputs={"n": n}) for n in range(count))
        return list(map(json.loads, await asyncio.gather(*runs)))

    def held():
        return Path("/proc/self/maps").read_text().count("memfd:liop")

    bench.wait(many(8))
    before = held()
    assert bench.wait(many(200)) == list(range(97, 297))
    assert held() <= before

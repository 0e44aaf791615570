"""No private step may outlast its fixed time: python -m benchmarks.private [ROWS]"""

import os
import re
import sys
import time
from itertools import pairwise, product

import msgspec
import numpy as np

from benchmarks.slow_tables import COLUMNS, COST, FLOATS, cpu_seconds, table_of
from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.tools.private import deadline, engine, kept_columns, slices
from liop_enclave.tools.private.arrangement import arrange
from liop_protocol import limits
from liop_protocol.privacy_cost import Cost
from liop_protocol.stored import steps
from liop_protocol.stored.plan import Constants, Input, Scratch
from liop_protocol.stored.table import Table
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from tests.support.private import (
    ONE_TOOL,
    Bench,
    in_pairs,
    measure,
    one_by_one,
    over_own_rows,
    plan_of,
    private_policy,
)

ROWS = int(sys.argv[1]) if sys.argv[1:] else 2**19
ARRAYS = ["day", *FLOATS]
PEOPLE = """[tables.{name}]
person = "id"
max_rows = {rows}
columns.id = {{ type = "text", tier = "forbidden" }}
"""
# Each leaves one number of the kind that it took, and waits for it.
WHOLE = {
    **{name: f"get:1 {name}" for name in ("add", "mul", "shl", "rotl", "lt_u")},
    "count bits": "clz get:1 xor popcnt",
    "select": "set get:1 get get select",
    "divide": "div_s:7 get:1 xor",
    "remainder": "rem_s:1000003 get:1 xor",
    "convert": "f.convert bits",
    "compare floats": "f.convert f.get:1 f.le",
}
LANEWISE = {
    "and of tests": "get:1 lt_s get:1 const:9 gt_s and",
    "shift by a constant": "const:3 shr_s get:1 add",
    "read by a test": "at",
}
REAL = {
    **{name: f"f.get:1 f.{name}" for name in ("add", "mul", "div")},
    **{name: f"f.{name} f.get:1 f.add" for name in ("sqrt", "floor", "neg")},
    "round": "f.ceil",
    "choose": "f.set f.get f.get:1 f.get bits const:64 and f.select",
}


def shapes(row):
    """For each cost in the deadline, the steps for one row that get most work for it."""
    whole, real = f"{row} at", f"{row} at:1"
    start = f"{whole} set:1 {real} f.set:1"
    for repeats in (4, 16, 60):
        for name, chain in WHOLE.items():
            yield (
                f"{name} x {repeats}",
                f"{start} const get:1 {f'{chain} ' * repeats} f.convert sum",
                {},
            )
        for name, chain in REAL.items():
            yield f"f.{name} x {repeats}", f"{start} const f.get:1 {f'{chain} ' * repeats} sum", {}
    yield "count", "const f.const:1 sum", {}
    yield (
        "8 columns",
        f"const {real} {' '.join(f'{row} at:{n} f.add' for n in range(2, 9))} sum",
        {},
    )
    for rows, width, count in (
        (1, 32, 1),
        (64, 1, 16),
        (64, 4, 1),
        (512, 1, 1),
        (16_384, 1, 1),
    ):
        adds = (f"{whole} const:{rows - 1} and {f'{real} ' * width} sum:{n}" for n in range(count))
        measures = [measure(rows, width, bins=100, bins_share=1)] * count
        yield f"{count} of {rows} x {width} sums", " ".join(adds), {"measures": measures}
    for size in (2**11, 2**15, 2**18):
        data = np.random.default_rng(1).permutation(size).astype("<i8").tobytes()
        chase = f"const {whole} const:{size - 1} and {'at:9 ' * 4} f.convert sum"
        yield f"constants of {size}", chase, {"constants": (Constants("q", data),)}


def paired_arithmetic():
    """Beyond those chains: steps that wait for none, whose results are all held until the end."""
    start = "const at set:1 const at:1 f.set:1"
    for repeats in (1, 4, 16, 60):
        for name, chain in (WHOLE | LANEWISE).items():
            apart = " ".join(f"get:1 const:{n + 2} add {chain}" for n in range(repeats))
            text = f"{start} const {apart} {'xor ' * (repeats - 1)} f.convert sum"
            yield f"{repeats} of {name}", text, {}
        for name, chain in REAL.items():
            apart = " ".join(f"f.get:1 f.const:{n + 2} f.add {chain}" for n in range(repeats))
            text = f"{start} const {apart} {'f.add ' * (repeats - 1)} sum"
            yield f"{repeats} of f.{name}", text, {}
        for name, chain in LANEWISE.items():
            text = f"{start} const get:1 {f'{chain} ' * repeats} f.convert sum"
            yield f"{name} x {repeats}", text, {}
    for name in ("add", "mul", "lt_u"):
        index = f"get:1 {f'{WHOLE[name]} ' * 16} const:3 and"
        yield f"an index after {name} x 16", f"{start} {index} f.const:1 sum", {}
    for name in ("add", "mul", "div"):
        yield f"f.{name} x 250", f"{start} const f.get:1 {f'{REAL[name]} ' * 250} sum", {}


def paired_memory():
    """Rows that meet in one total, in a few, or in more than a cache holds; and reads."""
    for rows, (width, count) in product(
        (1, 2, 8, 15, 31, 64, 512, 1024), ((1, 1), (6, 1), (1, 4), (1, 16))
    ):
        bits = (f"const at const:{4096 << n} and const eq f.convert" for n in range(width))
        for kind, values in {
            "flags": " ".join(bits),
            "amounts": "const at:1 " * width,
            "equal amounts": "const at const:31 shr_u f.convert f.const:3 f.add " * width,
        }.items():
            adds = (f"const at const:{rows - 1} and {values} sum:{n}" for n in range(count))
            measures = [measure(rows, width, bins=100, bins_share=1)] * count
            yield f"{count} of {rows} x {width} {kind}", " ".join(adds), {"measures": measures}
    mixed = "const at const:1 and const at:1 sum const at const:2 and f.const:1 sum:1"
    yield "an amount and a tally", mixed, {"measures": [measure(3, bins=100)] * 2}
    for count, (first, growth) in product((2, 4, 6, 12, 24, 64), ((15, 0), (127, 0), (1, 1))):
        adds = " ".join(f"get f.const:1 sum:{number}" for number in range(count))
        measures = [measure(first + growth * number) for number in range(count)]
        name = f"{count} tallies of {first} rows, rising by {growth}"
        yield name, f"const at const:1 and set {adds}", {"measures": measures}
    yield from colliding_bins()
    for size, reads in product((2**8, 2**11, 2**15, 2**18), (1, 8)):
        data = np.random.default_rng(1).permutation(size).astype("<i8").tobytes()
        chase = f"const at const:{size - 1} and {'at:9 ' * reads} const:1 and f.const:1 sum"
        yield f"{reads} reads among {size}", chase, {"constants": (Constants("q", data),)}


def colliding_bins():
    """Each measure's bins take one page, so that all are in one set of a cache."""
    amount = "const at const:0 and f.convert f.const:0.7 f.add"
    for count in (6, 12, 16, 32, 64):
        adds = " ".join(f"get {amount} sum:{number}" for number in range(count))
        measures = [measure(6, bins=63)] * count
        yield (
            f"{count} sums a page apart",
            f"const at const:0 and set {adds}",
            {"measures": measures},
        )


def hostile_plans(most_rows):
    for name, text, options in (*shapes("const"), *colliding_bins()):
        yield f"by row: {name}", plan_of(text, used(text), each="row", **options)
    # The read cannot start until the place of the write is known, so rows do not overlap.
    chain = f"const at:1 const:1 push:2 const at:2 f.set:1 f.get:1 {'f.get:1 f.mul ' * 5} f.set:2"
    late = f"{chain} f.get:2 bits const:8 shr_u const:1 and f.get:2 put:2 const const at:2 sum"
    yield "by row: late address", plan_of(late, ARRAYS[:2], each="row", lists=(Scratch(True, 2),))
    looped = [
        (name, f"rows repeat {text} end", options) for name, text, options in shapes("counter")
    ]
    pairs = "counter at const:1 push:9 counter const:1 push:9"
    lists = {"lists": (Scratch(False, max(2, 2 * most_rows)),)}
    place = "counter at const:2654435761 mul const:40 shr_u rows mul const:24 shr_u"
    rotation = " ".join(f"f.get:{number + 1} f.set:{number}" for number in range(99))
    far = " ".join(f"const:{number * 40_503 % 2**18} at:9 xor" for number in range(99))
    constants = {"constants": (Constants("q", bytes(2**21)),)}
    # An optimiser would run this ahead of the loop that has no turns, and so without fuel.
    idle = f"const rows:0 const:9 add sub repeat counter f.convert {'f.sqrt ' * 200} f.set end"
    used_up = "const f.get sum"
    looped += [
        ("sort", f"rows repeat {pairs} end sort:9", lists),
        ("scatter", f"rows repeat {pairs} end rows repeat {place} counter put:9 end", lists),
        ("gather", f"rows repeat const {place} at:1 sum end", {}),
        ("variables", f"rows repeat {rotation} counter at:1 f.set:99 end const f.get sum", {}),
        ("far constants", f"rows repeat const const {far} f.convert sum end", constants),
        (
            "loops without turns",
            f"rows repeat rows const:0 gt_s repeat {idle} end end {used_up}",
            {},
        ),
        (
            "long divisions",
            f"rows repeat const const:{1 - 2**63} {'div_s:1 ' * 50} f.convert sum end",
            {},
        ),
        (
            "a new row for each sum",
            f"rows repeat {' '.join(f'const:{n} f.const:1 sum' for n in range(400))} end",
            {"measures": [measure(400, 1, bins=1)]},
        ),
        (
            "each push waits for a read",
            f"rows repeat {'clear:9 get get push:9 const at:9 set ' * 200} end",
            {"lists": (Scratch(False, 4),)},
        ),
        ("short loops", "rows repeat counter at const:1 and repeat end end", {}),
    ]
    # Each read waits for the one before it, in a table that only just has the lower price.
    for size in (2**12 - 1, 2**16 - 1, 2**18) if most_rows == 1 else ():
        order = np.random.default_rng(1).permutation(size)
        cycle = np.empty(size, "<i8")
        cycle[order] = np.roll(order, 1)
        chain = f"const counter at rem_u:{size} {'at:9 ' * 50} f.convert sum"
        table = {"constants": (Constants("q", cycle.tobytes()),)}
        looped.append((f"50 reads among {size}", f"rows repeat {chain} end", table))
    for name, text, options in looped:
        plan = plan_of(text, used(text), **options)
        # Just the fuel that the plan uses, so that nobody is left out.
        fuel = sum(steps.loop_fuel(plan)[1 : -1 if "without" in name else None])
        fuel += ("sort" in text) * steps.sort_fuel(plan) * (most_rows - 1).bit_length()
        own = Input(table="t", arrays=used(text), most_rows=most_rows, fuel_per_row=fuel)
        yield f"by person: {name}", msgspec.structs.replace(plan, inputs=(own,))
        if "sort" in text:
            rebated = msgspec.structs.replace(plan, inputs=(own,), fuel=-fuel)
            yield f"by person, with no fuel for a first row: {name}", rebated


def used(text):
    return tuple(ARRAYS if re.search(r"(at|push):[89]", text) else ARRAYS[:2])


def arranging(name, policy, tables):
    sizes = deadline.public_sizes(policy.dataset)
    allowed = engine._BUSY_SHARE * deadline.arranging_seconds(policy.dataset, sizes)
    return name, min(
        cpu_seconds(arrange, policy.dataset, tables, sizes) for _ in range(2)
    ) / allowed


def row_numbers():
    """Where each row is a person, the keys are 1, 2, 3 and so on. A weak hash bunches them."""
    for size in (80_600, 472_000):
        rows = {"x": SharedBuffer.of(bytes(8 * size))}
        policy = private_policy('x = { type = "decimal" }', max_rows=size)
        yield arranging(f"arranging {size} row numbers", policy, {"t": Table(size, size, rows, {})})


def scanning(bench, question):
    """Processor time over the fixed time that the step is padded to."""
    kernel = question.kernel
    allowed = deadline.scan_seconds(kernel, bench.engine.sizes, 1) * deadline.slowness()
    kept_columns.keep(bench.engine._buffers(kernel) if kernel.compiled.is_paired else [])
    return min(cpu_seconds(bench.scan, question) for _ in range(2)) / allowed


def releasing(bench, question):
    parts = bench.scan(question)
    took = min(cpu_seconds(question.release.noised, parts) for _ in range(3))
    return took / deadline.release_seconds(question.kernel, 1) / deadline.slowness()


def shares_of_the_deadline(most_rows):
    policy, tables = private_policy(COLUMNS, cap=1, max_rows=ROWS), {"t": table_of(most_rows, ROWS)}
    bench = Bench(policy, tables=tables)
    yield arranging("arranging", policy, tables)
    for name, plan in hostile_plans(most_rows):
        if most_rows > 1 and " x " in name and "sums" not in name:
            continue  # arithmetic costs the same however the rows are shared out
        question = one_by_one(bench, plan, COST)
        yield name, scanning(bench, question)
        if most_rows == 1:
            yield f"releasing {name}", releasing(bench, question)
        if most_rows == 1 and name.startswith("by row") and "sums" in name:
            yield f"releasing {name}, by Laplace", releasing(bench, bench.admit(plan, Cost(1.0)))


def shares_in_pairs():
    """On more rows, or the fixed part of the time would hide a price that is too low."""
    rows = 4 * ROWS
    bench = Bench(private_policy(COLUMNS, cap=1, max_rows=rows), tables={"t": table_of(1, rows)})
    for name, text, options in (*shapes("const"), *paired_arithmetic(), *paired_memory()):
        question = bench.admit(plan_of(text, used(text), each="row", **options), COST)
        if question.kernel.compiled.is_paired:
            yield f"in pairs: {name}", scanning(bench, question)


def shares_when_merged():
    """Those plans as loops over a person's rows, and in the shortest blocks."""
    for most_rows in (1, 3, ROWS // 8):
        policy = private_policy(COLUMNS, cap=1, max_rows=ROWS)
        bench = Bench(policy, tables={"t": table_of(most_rows, ROWS)})
        plans = (*paired_memory(), *merged_indexes(), *shapes("const"))
        for name, text, options in (*plans, *(paired_arithmetic() if most_rows == 1 else ())):
            if "read by a test" in name:
                continue  # it reads other rows than its own
            by_row = plan_of(text, used(text), each="row", **options)
            for limit in {2, most_rows, ROWS} if "equal" in name or name == "count" else {ROWS}:
                question = bench.admit(over_own_rows(by_row, limit), COST)
                if question.kernel.compiled.is_paired:
                    own = f"merged: {name}, up to {most_rows} rows each, of {limit}"
                    yield own, scanning(bench, question)


def merged_indexes():
    """Measures that share no index, and so no cell; and one index for many of them."""
    for rows, count, is_shared in product((1, 2, 256), (2, 8, 16), (False, True)):
        index = f"const at const:{rows - 1} and"
        adds = (f"{'get' if is_shared else index} const at:1 sum:{n}" for n in range(count))
        name = f"{count} of {rows} with {'one index' if is_shared else 'an index each'}"
        yield name, f"{index} set {' '.join(adds)}", {"measures": [measure(rows, bins=100)] * count}


def shares_of_wide_tables():
    """Many columns at once, of the widest type and of the narrowest, in each kind of loop."""
    counts = 1, 3, 4, 6, 8, 16, 24, limits.MAX_PLAN_COLUMNS
    for (kind, to_bits), count in product((("decimal", "bits"), ("boolean", "")), counts):
        names, rows = [f"x{number}" for number in range(count)], ROWS * max(1, 16 // count)
        columns = "".join(f'{name} = {{ type = "{kind}" }}\n' for name in names)
        table = Table(rows, rows, dict.fromkeys(names, SharedBuffer.of(bytes(8 * rows))), {})
        bench = Bench(private_policy(columns, max_rows=rows), tables={"t": table})
        reads = " ".join(f"{{row}} at:{number} {to_bits} xor" for number in range(count))
        text, name = f"const {reads} f.const:1 sum", f"a count of {count} {kind} columns"
        plan = plan_of(text.format(row="const"), names, each="row")
        with in_pairs():
            yield f"in pairs: {name}", scanning(bench, bench.admit(plan, COST))
        yield f"by row: {name}", scanning(bench, one_by_one(bench, plan, COST))
        yield f"by person: {name}", scanning(bench, one_by_one(bench, over_own_rows(plan, 1), COST))
        with in_pairs():
            yield f"merged: {name}", scanning(bench, bench.admit(over_own_rows(plan), COST))


def date_bench(people, columns):
    """`people` and each of `columns` have a number for every row."""
    made = {"id": (people.astype("<u8") + 1) * np.uint64(0x9E3779B97F4A7C15)}
    made |= {name: days.astype(np.int32) for name, days in columns.items()}
    arrays, rows = {k: SharedBuffer.of(memoryview(v)) for k, v in made.items()}, len(people)
    declared = "".join(f'{name} = {{ type = "date" }}\n' for name in columns)
    policy = private_policy(declared, cap=1, max_rows=rows)
    return Bench(policy, tables={"t": Table(rows, rows, arrays, {})})


def shares_of_cutting():
    """The median, with pauses in which the caches cool as they do between queries."""
    for rows in (2**10, 2**14, 2**18, 16 * ROWS):
        bench = date_bench(np.arange(rows), {"day": np.zeros(rows)})
        kernel, own = (
            bench.admit(plan_of("const f.const:1 sum", ["day"]), COST).kernel,
            bench.engine,
        )
        for count in (1, 2, 4, 16):
            took = [
                time.sleep(0.003) or cpu_seconds(slices.cut, kernel, own.arranged, own.sizes, count)
                for _ in range(9)
            ]
            allowed = deadline.cutting_seconds(kernel, own.sizes, count) * deadline.slowness()
            yield f"cutting {rows:,} people in {count}", np.median(took) / allowed


def share_of_chained_columns():
    """One large person, in whose columns each read says where the next one is."""
    rng, rows = np.random.default_rng(1), 2**16
    columns = {f"d{n}": rng.integers(0, rows, rows) for n in range(limits.MAX_PLAN_COLUMNS)}
    reads = " ".join(f"at:{number}" for number in range(len(columns)))
    plan = plan_of(f"rows repeat get counter xor {reads} set end const get f.convert sum", columns)
    own = Input(
        table="t", arrays=(*columns,), most_rows=rows, fuel_per_row=steps.loop_fuel(plan)[1]
    )
    bench = date_bench(np.zeros(rows), columns)
    question = bench.admit(msgspec.structs.replace(plan, inputs=(own,)), COST)
    return "reads of columns that each wait for the last", scanning(bench, question)


def shares_of_spread_lengths():
    """Values of every exponent reach all of each measure's table of bins."""
    rng, rows = np.random.default_rng(1), 2 * ROWS
    bench = date_bench(np.arange(rows), {"day": rng.integers(0, 2048, rows)})
    values = Constants("d", (2.0 ** rng.uniform(-450, 510, 2048)).tobytes())
    for count in (1, 3, 16, 40, 64):
        text = f"const at at:1 f.set {' '.join(f'const f.get sum:{n}' for n in range(count))}"
        measures = [measure(bins=61)] * count
        by_row = plan_of(text, ["day"], each="row", constants=(values,), measures=measures)
        for name, plan in (("by row", by_row), ("by person", over_own_rows(by_row))):
            yield f"{name}: {count} of any length", scanning(bench, bench.admit(plan, COST))


def shares_of_large_totals():
    """On so many rows that the time for loading the totals hides no price that is too low."""
    rows = 16 * ROWS
    bench = Bench(private_policy(COLUMNS, cap=1, max_rows=rows), tables={"t": table_of(1, rows)})
    for groups in (32, 512, 2048, 8192, 16_384):
        text, measures = (
            f"const at const:{groups - 1} and const at:1 sum",
            [measure(groups, bins=100)],
        )
        by_row = plan_of(text, ARRAYS[:2], each="row", measures=measures)
        for name, plan in (("by row", by_row), ("by person", over_own_rows(by_row))):
            yield f"{name}: {groups:,} totals", scanning(bench, one_by_one(bench, plan, COST))
            with in_pairs():
                yield f"{name}, paired: {groups:,} totals", scanning(bench, bench.admit(plan, COST))


def shares_of_large_lists():
    """Reads that each wait for the last, and scattered writes, at sizes around each price."""
    bench = Bench(private_policy(COLUMNS, cap=1, max_rows=2), tables={"t": table_of(1, 2)})
    following = "const:1664525 mul const:1013904223 add const:{} and"
    for size in (2**18, 2**19, 2**20 - 1, 2**21, 2**23):
        scattered = following.format(2 ** (size - 1).bit_length() - 1)
        fill = f"const:{size} repeat counter {scattered} const:1 push:1 end"
        writes = f"get {scattered} set get get put:1 " * 20
        for name, body in (("reads", f"get {'at:1 ' * 50} set"), ("writes", writes)):
            text = f"{fill} const:30000 repeat {body} end const get f.convert sum"
            own = Input(table="t", arrays=("day",), most_rows=1)
            plan = plan_of(text, lists=(Scratch(False, size),), inputs=(own,))
            _, filling, turn = steps.loop_fuel(plan)
            plan = msgspec.structs.replace(plan, fuel=size * filling + 30_000 * turn)
            yield f"{name} in a list of {size:,}", scanning(bench, bench.admit(plan, COST))


def shares_of_many_inputs():
    """The first table has few of the others' people, or each has some by lot."""
    rng, everyone = np.random.default_rng(1), np.arange(1, ROWS + 1, dtype="<u8")
    for count, (first, rest) in product(
        (2, 4, limits.MAX_PLAN_INPUTS), ((0.001, 1), (0.5, 0.5), (0.3, 1), (0.9, 0.6))
    ):
        parts = {f"t{n}": rng.random(ROWS) < (rest if n else first) for n in range(count)}
        people = {name: everyone[part] for name, part in parts.items()}
        specs = (PEOPLE.format(name=name, rows=len(own)) for name, own in people.items())
        policy = parse_policy(f'version = 2\n[dataset]\nname = "d"\n{"".join(specs)}{ONE_TOOL}')
        tables = {
            name: Table(len(own), len(own), {"id": SharedBuffer.of(memoryview(own))}, {})
            for name, own in people.items()
        }
        bench = Bench(policy, tables=tables)
        inputs = tuple(Input(table=name, arrays=(), most_rows=1) for name in people)
        counted = " ".join(f"rows:{number} add" for number in range(count))
        for each, loop in product(("person", "anyone"), ("", "const repeat end")):
            plan = plan_of(f"{loop} const const {counted} f.convert sum", each=each, inputs=inputs)
            name = f"by {each}: {count} inputs with {first:.1%} and {rest:.0%} of people {loop}"
            yield name, scanning(bench, bench.admit(plan, COST))


def shares_of_short_steps():
    """Those whose fuel is less than their time, in loops over rows and in others."""
    bench = date_bench(np.zeros(ROWS // 16), {"day": np.zeros(ROWS // 16)})
    bodies = {"long constants": (0, " ".join(f"const:{2**62 + n} set:{n}" for n in range(16)))}
    bodies |= {"tests": (0, f"get {'const:1 lt_u ' * 50} set")}
    bodies |= {"roundings": (0, f"f.get {'f.floor ' * 50} f.set")}
    for count, flag in product((1, 4, 6, 15, 60), ("const", "const:1", "length:{}")):
        lists = [*range(1, count + 1)]
        pairs = zip(np.roll(lists, 1), lists, strict=True)
        pushes = [f"const {flag.format(last)} push:{own}" for last, own in pairs] * (180 // count)
        cleared = " ".join(f"clear:{number}" for number in lists)
        bodies[f"{count} lists, by {flag[:7]}"] = count, f"{cleared} {' '.join(pushes)}"
    kept = f"const f.get {' '.join(f'get:{n} f.convert f.add' for n in range(16))} sum"
    for (name, (count, body)), turns in product(bodies.items(), ("rows", "rows const add")):
        text = f"{turns} repeat {body} end {kept if not count else ''}"
        plan = plan_of(text, ["day"], lists=(Scratch(False, 509),) * count)
        own = Input(
            table="t", arrays=("day",), most_rows=ROWS, fuel_per_row=steps.loop_fuel(plan)[1]
        )
        question = bench.admit(msgspec.structs.replace(plan, inputs=(own,)), COST)
        yield f"{turns} repeat: {name}", scanning(bench, question)


def shares_of_parked_counters():
    """Outer loops hold their counters whole pages apart, and the innermost reads at each."""
    rows = 2**16
    names = [f"d{number}" for number in range(16)]
    bench = date_bench(np.zeros(rows), dict.fromkeys(names, np.ones(rows)))
    for count, depth in ((16, 1), (6, 1), (1, 6), (1, 16), (4, 4), (16, 25), (4, 60)):
        # A loop enters the next only on its last turn.
        turns = [*(1024 * level + 1 for level in range(depth)), 10**7 // (count * depth)]
        text = "const:1 repeat "
        for level, (outer, inner) in enumerate(pairwise(turns)):
            text += f"counter:{level} const:{outer - 1} eq const:{inner} mul repeat "
        places = product(range(count), range(depth))
        reads = " ".join(f"counter:{level} at:{number} xor" for number, level in places)
        text += f"get {reads} set {'end ' * len(turns)} const get f.convert sum"
        plan = plan_of(text, names[:count])
        fuel = int(np.dot(turns, steps.loop_fuel(plan)[1:])) // rows + 1
        own = Input(table="t", arrays=(*names[:count],), most_rows=rows, fuel_per_row=fuel)
        question = bench.admit(msgspec.structs.replace(plan, inputs=(own,)), COST)
        yield f"{count} columns at {depth} counters", scanning(bench, question)


def share_of_dead_code():
    """On few rows, whose price has no slack to hide the loading."""
    bench = Bench(private_policy(COLUMNS, cap=1, max_rows=100), tables={"t": table_of(1, 100)})
    text = f"const repeat {'sort:1 ' * 30_000} end const f.const:1 sum"
    own = Input(table="t", arrays=("day",), most_rows=1)
    question = bench.admit(plan_of(text, inputs=(own,), lists=(Scratch(False, 4),)), COST)
    return "a loop of 30,000 steps that never turns", scanning(bench, question)


def shares_of_unoptimised_code():
    """Thousands of loops outgrow the caches, and one loop slows the bounding of many measures."""
    rows = 4000
    bench = Bench(private_policy(COLUMNS, cap=1, max_rows=rows), tables={"t": table_of(rows, rows)})
    for count in (500, 1000, 2000, 4000, 10_900):
        plan = plan_of(f"rows repeat {'const repeat end ' * count} end", ["day"])
        own = Input(
            table="t", arrays=("day",), most_rows=rows, fuel_per_row=steps.loop_fuel(plan)[1]
        )
        question = bench.admit(msgspec.structs.replace(plan, inputs=(own,)), COST)
        yield f"{count:,} loops without turns", scanning(bench, question)
    floats = " ".join(f"f.const:{n + 3} f.set:{n}" for n in range(16))
    summed = f"const f.const:0 {' '.join(f'f.get:{n} f.add' for n in range(16))} sum"
    for name, body in (("float constants", floats), ("an empty loop", "")):
        plan = plan_of(f"rows const:5000 mul repeat {body} end {summed}", ["day"])
        fuel = 5000 * steps.loop_fuel(plan)[1]
        own = Input(table="t", arrays=("day",), most_rows=rows, fuel_per_row=fuel)
        yield name, scanning(bench, bench.admit(msgspec.structs.replace(plan, inputs=(own,)), COST))
    bench = Bench(private_policy(COLUMNS, cap=1, max_rows=ROWS), tables={"t": table_of(1, ROWS)})
    for each, (count, width) in product(("row", "person"), ((64, 1), (8, 8), (1, 64))):
        measures = [measure(1, width, bins=1)] * count
        plan = plan_of("const repeat end", ["day"], each=each, measures=measures)
        yield f"by {each}: {count} idle measures", scanning(bench, bench.admit(plan, COST))


def main():
    shares = {
        f"{name}, up to {most_rows} rows each": share
        for most_rows in (1, 3, ROWS // 8)
        for name, share in shares_of_the_deadline(most_rows)
    } | dict(
        [
            *row_numbers(),
            *shares_in_pairs(),
            *shares_when_merged(),
            *shares_of_wide_tables(),
            *shares_of_cutting(),
            share_of_chained_columns(),
            *shares_of_spread_lengths(),
            *shares_of_large_totals(),
            *shares_of_large_lists(),
            *shares_of_many_inputs(),
            *shares_of_short_steps(),
            *shares_of_parked_counters(),
            share_of_dead_code(),
            *shares_of_unoptimised_code(),
        ]
    )
    print(f"This machine stretches deadlines by {deadline.slowness(os.cpu_count()):.2f}.")
    print(f"Of {len(shares)} hostile plans and tables, those that use most of their fixed time:")
    for name in sorted(shares, key=shares.get, reverse=True)[: int(os.environ.get("SHOWN", 8))]:
        print(f"  {name:64} {shares[name]:5.0%}")
    return max(shares.values()) > 1


if __name__ == "__main__":
    sys.exit(main())

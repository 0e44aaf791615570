"""Breeds plans that outlast their price: python -m benchmarks.price_search [SECONDS] [KIND...]

`benchmarks.private` tries the slow plans that somebody thought of, and this looks for the others.
It changes a plan at random, and keeps the change if the plan then uses more of its fixed time.
"""

import math
import random
import sys
import time
from dataclasses import dataclass, replace

from msgspec import structs

from benchmarks.slow_tables import COLUMNS, COST, cpu_seconds, table_of
from liop_enclave.tools.private import deadline, engine, kept_columns, slices
from liop_enclave.tools.private.scan import run_kernel
from liop_protocol.stored import steps
from liop_protocol.stored.plan import Constants, Input, Scratch
from tests.support.private import Bench, measure, over_own_rows, plan_of, private_policy

KINDS = ("loop", "row", "person", "own rows")
ROWS, SLICE_SECONDS, LOOP_FUEL, PATIENCE = 2**21, 0.005, 5 * 10**7, 60
WHOLE, REAL = "i", "f"
# For each kind of result, or for none: the steps, and the kinds that they take.
STEPS = {
    WHOLE: {
        **dict.fromkeys((*steps.INTEGER_OPERATIONS, *steps.INTEGER_TESTS), "ii"),
        **dict.fromkeys(("clz", "ctz", "popcnt", "at", "constants", "list"), "i"),
        **dict.fromkeys((f"{name}:{n}" for name in steps.DIVISIONS for n in (1, 1000003)), "i"),
        **dict.fromkeys((f"f.{name}" for name in steps.FLOAT_TESTS), "ff"),
        "select": "iii",
        "bits": "f",
    },
    REAL: {
        **dict.fromkeys((f"f.{name}" for name in steps.FLOAT_OPERATIONS), "f"),
        **dict.fromkeys(("f.add", "f.sub", "f.mul", "f.div"), "ff"),
        **dict.fromkeys(("f.convert", "at:1", "f.list"), "i"),
        "f.select": "ffi",
    },
    None: {"set": "i", "f.set": "f", "push": "ii", "f.push": "fi", "put": "ii", "f.put": "if"}
    | {"clear": "", "sort": "", "sum": "if", "idle": ""},
}
LEAVES = {
    WHOLE: ("get", "get", "get", "const", "const:1", f"const:{2**62 + 1}", "length", "rows", "day"),
    REAL: ("f.get", "f.get", "f.const:1", "f.const:3", "x"),
}
ON_LISTS = {"list": "at", "length": "length", **{n: n for n in ("push", "put", "clear", "sort")}}
SIZES = {
    "repeats": (1, 2, 4, 8, 16, 60),
    "variables": (1, 2, 4, 7, 14, 16, 32, 62, 200),
    "lists": (1, 2, 4, 7, 30),
    "measures": (1, 1, 2, 4, 16, 60),
    # Some of these put neighbours a whole page apart, where they collide in a cache.
    "groups": (1, 2, 15, 64, 127),
    "capacity": (3, 509),
}


@dataclass(frozen=True)
class Step:
    gives: str | None
    name: str
    # Of the variable or the list: in the first copy of the statement, and from copy to copy.
    first: int
    stride: int
    operands: tuple


@dataclass(frozen=True)
class Design:
    statements: tuple
    repeats: int
    variables: int
    lists: int
    measures: int
    groups: int
    capacity: int


def random_step(rng, gives, depth):
    is_leaf = gives and (depth <= 0 or rng.random() < 0.4)
    name = rng.choice(LEAVES[gives] if is_leaf else [*STEPS[gives]])
    if gives is None and rng.random() < 0.5:
        name = rng.choice(["set", "f.set", "sum"])
    operands = (random_step(rng, one, depth - 1) for one in STEPS[gives].get(name, ""))
    return Step(gives, name, rng.choice([0, 0, 1, -1]), rng.choice([0, 1, 1]), tuple(operands))


def changed_step(rng, step):
    if step.operands and rng.random() < 0.6:
        operands, place = list(step.operands), rng.randrange(len(step.operands))
        operands[place] = changed_step(rng, operands[place])
        return replace(step, operands=tuple(operands))
    new = random_step(rng, step.gives, 1)
    alike = [one for one in step.operands if one.gives == step.gives]
    return rng.choice([new, new, replace(step, first=new.first, stride=new.stride), *alike])


def changed(rng, design):
    statements, place = list(design.statements), rng.randrange(len(design.statements))
    match rng.randrange(6):
        case 0 | 1:
            name = rng.choice([*SIZES])
            return replace(design, **{name: rng.choice(SIZES[name])})
        case 2 if len(statements) < 4:
            statements.insert(place, random_step(rng, None, 1))
        case 3 if statements[1:]:
            del statements[place]
        case _:
            statements[place] = changed_step(rng, statements[place])
    return replace(design, statements=tuple(statements))


def written(step, design, copy):
    """Arrays 0 and 1 are columns, and 2 has constants. Lists of integers and floats take turns."""
    number, name = step.first + step.stride * copy, step.name
    is_real, bare = name.startswith("f."), name.removeprefix("f.")
    if bare in ("get", "set"):
        name = f"{name}:{number % design.variables}"
    elif name == "sum":
        name = f"sum:{number % design.measures}"
    elif bare in ON_LISTS:
        name = f"{ON_LISTS[bare]}:{3 + 2 * (number % design.lists) + is_real}"
    words = {"constants": "at:2", "day": "const at", "x": "const at:1", "idle": "const repeat end"}
    return " ".join([*(written(one, design, copy) for one in step.operands), words.get(name, name)])


def plan_for(design, kind):
    """Every variable starts from a cell and ends in a sum, so that no compiler can drop a step."""
    body = " ".join(written(s, design, n) for n in range(design.repeats) for s in design.statements)
    used = plan_of(body).steps
    whole, real = ({n for name, n in used if name in (f"{p}get", f"{p}set")} for p in ("", "f."))
    start = [f"const at const:{n} add set:{n}" for n in whole]
    start += [f"const at:1 f.const:{n} f.add f.set:{n}" for n in real]
    end = ["const", *(f"get:{n} xor" for n in whole), "const:1 and f.const:1"]
    end += [*(f"f.get:{n} f.add" for n in real), "sum"]
    if kind == "loop":
        body = f"const:{2**30} repeat {body} end"
    measures = 1 + max((n for name, n in used if name == "sum"), default=0)
    highest = max((n for name, n in used if name in ON_LISTS.values()), default=0)
    plan = plan_of(
        " ".join([*start, body, *end]),
        each="person" if kind in ("loop", "person") else "row",
        inputs=(Input(table="t", arrays=("day", "x0"), most_rows=1),),
        constants=(Constants("q", bytes(64)),),
        lists=tuple(Scratch(bool(n % 2), design.capacity) for n in range(highest - 2)),
        measures=[measure(design.groups, bins=100)] * measures,
    )
    if kind == "loop":
        turn = max(1, steps.loop_fuel(plan)[1])
        turns = {("const", 2**30): ("const", LOOP_FUEL // turn)}
        paid = tuple(turns.get(one, one) for one in plan.steps)
        return structs.replace(plan, steps=paid, fuel=LOOP_FUEL)
    return plan if kind != "own rows" else over_own_rows(with_own_reads(plan), 2)


def with_own_reads(plan):
    """`over_own_rows` takes a column's place from a `const` just before the read."""
    own = []
    for step in plan.steps:
        is_elsewhere = step in (("at", 0), ("at", 1)) and own[-1] != ("const", 0)
        own += [("set", 999), ("const", 0)] * is_elsewhere + [step]
    return structs.replace(plan, steps=tuple(own))


def share_of_the_price(bench, plan, tries):
    """Without the time for loading, whose own price would hide one that is too low."""
    question, own = bench.admit(plan, COST), bench.engine
    kernel, buffers = question.kernel, own._buffers(question.kernel)
    kept_columns.keep(buffers if kernel.compiled.is_paired else [])
    fixed = deadline.scan_seconds(kernel, {"t": 0}, 1)
    # One slice of the table, which is as long to measure for a dear plan as for a cheap one.
    seconds = deadline.scan_seconds(kernel, own.sizes, 1) - fixed
    parts = 2 ** max(0, round(math.log2(seconds / SLICE_SECONDS))) if own.sizes["t"] > 1 else 1
    cut = slices.cut(kernel, own.arranged, own.sizes, 1)[0]
    scans = (engine._scan(question, [cut[0], end, cut[2]]) for end in (cut[0], cut[1] // parts))
    loading, took = (
        min(cpu_seconds(run_kernel, one, buffers) for _ in range(tries)) for one in scans
    )
    return (took - loading) * parts / seconds / deadline.slowness()


def climb(rng, bench, kind):
    """Until so many changes in a row have gained nothing."""
    sizes = {name: rng.choice(choices) for name, choices in SIZES.items()}
    best = design = Design((random_step(rng, None, 2),), **sizes)
    most = idle = 0
    while idle < PATIENCE:
        plan, idle = plan_for(design, kind), idle + 1
        # A gain is measured again, since one slow run would otherwise end the climb.
        share = share_of_the_price(bench, plan, 1)
        if share > most and (share := share_of_the_price(bench, plan, 4)) > most:
            best, most, idle = design, share, 0 if share > 1.03 * most else idle
        design = changed(rng, best)
    return best


def main():
    seconds, kinds = float(sys.argv[1]) if sys.argv[1:] else 60, sys.argv[2:] or KINDS
    rng, worst = random.Random(), 0
    print(f"This machine stretches deadlines by {deadline.slowness():.2f}.")
    for kind in kinds:
        rows = 1 if kind == "loop" else ROWS
        policy = private_policy(COLUMNS, cap=1, max_rows=rows)
        bench, found = Bench(policy, tables={"t": table_of(1, rows)}), []
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            found.append(climb(rng, bench, kind))
        shares = {one: share_of_the_price(bench, plan_for(one, kind), 20) for one in found}
        print(f"{kind}: the slowest plans of {len(found)} climbs")
        for one in sorted(shares, key=shares.get, reverse=True)[:6]:
            copies = (" ".join(written(s, one, n) for s in one.statements) for n in (0, 1))
            sizes = ", ".join(f"{getattr(one, name)} {name}" for name in SIZES)
            print(f"  {shares[one]:5.0%} {sizes}: {' | '.join(copies)}", flush=True)
        worst = max(worst, *shares.values())
    return worst > 1


if __name__ == "__main__":
    sys.exit(main())

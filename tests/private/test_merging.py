"""Merging a person's rows without a branch fills the same bins as one person at a time does."""

import datetime as dt
import random

import pytest
from msgspec.structs import replace

from liop_enclave.tools.private.merging_loop import for_one_row
from liop_protocol.stored.plan import Scratch
from tests.support.hostile_plans import COSTS, POLICY, bins, hostile_loop, random_rows
from tests.support.private import Bench, in_pairs, measure, one_by_one, plan_of, private_policy

FIRST_DAY = dt.date(2000, 1, 1)
COLUMNS = 'x = { type = "decimal" }\nk = { type = "date" }'
SUMS = """rows repeat counter at:1 rem_u:{spread} set get counter at f.const:1 sum
    get counter at sum:1 const counter at f.abs sum:2 end"""


def merged(bench, plan, cost):
    with in_pairs():
        return bench.admit(plan, cost)


@pytest.mark.parametrize("cost", COSTS, ids=["pure", "zcdp"])
def test_both_loops_fill_the_same_bins(cost):
    rng, filled = random.Random(f"merging {cost}"), 0
    for _ in range(6):
        bench = Bench(POLICY, random_rows(rng))
        for _ in range(20):
            plan = hostile_loop(rng)
            expected = bins(bench, one_by_one(bench, plan, cost))
            assert bins(bench, merged(bench, plan, cost), rng.randint(1, 4)) == expected, plan.steps
            filled += sum(map(bool, expected)) > 4
    assert filled > 30


# With its two spare rows, the second table's columns end where a page of memory does.
@pytest.mark.parametrize(("rows", "max_rows"), [(0, 9), (8190, 8190), (5001, 6000)])
@pytest.mark.parametrize("groups", [1, 127, 128, 700])
def test_people_who_span_blocks_and_fill_the_ring(rows, max_rows, groups):
    rng, people = random.Random(f"{rows} {groups}"), []
    while len(people) < rows:
        people += [len(people)] * rng.choice([1, 1, 1, 2, 3, 127, 128, 129, 130, 900])
        people += range(len(people), len(people) + rng.choice([0, 0, 300]))
    table = [
        {"id": person, "x": rng.uniform(-9, 9), "k": str(FIRST_DAY + dt.timedelta(number))}
        for number, person in enumerate(people[:rows])
    ]
    bench = Bench(private_policy(COLUMNS, cap=1, max_rows=max_rows), table)
    measures = [measure(groups, 2), measure(groups), measure()]
    plan = plan_of(SUMS.format(spread=groups + 1), ["x", "k"], measures=measures)
    for most_rows, workers, cost in ((999, 1, COSTS[0]), (128, 3, COSTS[1]), (129, 7, COSTS[1])):
        own = replace(plan, inputs=(replace(plan.inputs[0], most_rows=most_rows),))
        expected = bins(bench, one_by_one(bench, own, cost))
        assert any(expected) == bool(rows)
        assert bins(bench, merged(bench, own, cost), workers) == expected


@pytest.mark.parametrize(
    "text",
    [
        "rows repeat const f.get counter at f.add f.set f.get sum end",
        "rows repeat counter at:1 set const f.get sum end",
        "rows repeat const const at sum end",
        "rows repeat const counter const:1 add at sum end",
        "rows repeat counter counter at sum end",
        "rows repeat const rows f.convert sum end",
        "rows repeat const length f.convert sum end",
        "rows repeat const counter at sum const counter at sum end",
        "rows repeat end",
        "rows repeat const:2 repeat const f.const:1 sum end end",
        "rows repeat end const:1 repeat const f.const:1 sum end",
        "rows repeat const counter at sum end const f.const:1 sum",
        "const:1 repeat const counter at sum end",
    ],
)
def test_a_loop_whose_turns_differ_or_share_something_is_not_merged(text):
    assert for_one_row(plan_of(text, ["x", "k"])) is None


def test_nor_is_one_that_lacks_fuel_or_has_more_than_its_table():
    plan = plan_of("rows repeat const counter at sum end", ["x"])
    assert for_one_row(plan)
    for change in (
        {"inputs": (replace(plan.inputs[0], fuel_per_row=9),)},
        {"inputs": plan.inputs * 2},
        {"each": "anyone"},
        {"lists": (Scratch(False, 2),)},
        {"programs": (b"",)},
    ):
        assert for_one_row(replace(plan, **change)) is None


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT COUNT(*) FROM t",
        "SELECT k, COUNT(*), AVG(x) FROM t WHERE x > 2 GROUP BY k",
        "SELECT MEDIAN(x), STDDEV(x) FROM t",
    ],
)
def test_ordinary_questions_on_several_rows_each_are_merged(sql):
    columns = (
        'x = { type = "decimal", min = 0, max = 9 }\nk = { type = "category", values = ["a"] }'
    )
    bench = Bench(private_policy(columns, cap=8), [])
    assert bench.admit(bench.compile(sql).plan).kernel.compiled.is_paired

"""Two rows at a time fill the same bins as one at a time, from columns that a worker keeps."""

import random
from unittest import mock

import pytest

from liop_enclave.tools.private import kept_columns, scan
from liop_enclave.tools.private.engine import source_of
from liop_protocol.errors import RefusedError
from liop_protocol.stored.plan import LIMIT_UNITS
from tests.support.hostile_plans import COSTS, POLICY, bins, hostile_plan, random_rows
from tests.support.private import (
    Bench,
    in_pairs,
    measure,
    one_by_one,
    plan_of,
    private_policy,
    without_noise,
)


@pytest.mark.parametrize("cost", COSTS, ids=["pure", "zcdp"])
def test_both_loops_fill_the_same_bins(cost):
    rng, filled, tallied = random.Random(f"pairs {cost}"), 0, 0
    for _ in range(6):
        bench = Bench(POLICY, random_rows(rng))
        for _ in range(25):
            plan = hostile_plan(rng, is_straight=True)
            with in_pairs():
                paired = bench.admit(plan, cost)
            expected = bins(bench, one_by_one(bench, plan, cost))
            assert bins(bench, paired, rng.randint(1, 4)) == expected, plan.steps
            filled += sum(map(bool, expected)) > 4
            with in_pairs():
                source = scan.quickest_loop(source_of(plan, cost, bench.dataset)).source()
            tallied += "$kinds" in source
    assert filled > 50
    assert 30 < tallied < 120


@pytest.mark.parametrize("max_rows", [5, 6, 7, 8])
@pytest.mark.parametrize("workers", [1, 2, 7])
@pytest.mark.parametrize("value", [1, 2], ids=["tallied", "bounded"])
def test_each_row_counts_once_and_padding_never(max_rows, workers, value):
    policy = private_policy('x = { type = "decimal" }', max_rows=max_rows)
    plan = plan_of(f"const f.const:{value} sum", each="row", measures=[measure(usual=2)])
    for rows in (0, 5, max_rows):
        with in_pairs():
            (released,) = Bench(policy, [{}] * rows).totals(plan, workers=workers).measures
        assert released.totals == [rows * value * LIMIT_UNITS // 2]


@pytest.mark.parametrize(
    "text",
    [
        *("add set", "const", "f.const:1 set", "const f.set", "const const sum", "const bits set"),
        *("const at set", "f.const:0 at f.set", "f.const:1 f.convert f.set", "f.const:1 sum"),
        *("const const const f.select f.set", "const const f.mul f.set", "const f.const:1 add set"),
    ],
)
def test_an_integer_never_passes_for_a_float(text):
    """A vector has no type, and a float made of any bits could be slow to compute with."""
    bench = Bench(private_policy('x = { type = "decimal" }'), [])
    with in_pairs(), pytest.raises(RefusedError, match="do not fit"):
        bench.admit(plan_of(text, ["x"], each="row"))


def test_every_type_of_column_is_read_in_its_own_lane():
    columns = """
        flag = { type = "boolean" }
        day = { type = "date" }
        word = { type = "text", max_bytes = 8 }
        """
    rows = [
        {"flag": [True, None, False][n % 3], "day": f"19{60 + n}-01-01", "word": "ab"[: n % 3]}
        for n in range(21)
    ]
    bench = Bench(private_policy(columns), rows)
    for array in ("flag", "day", "word\0" + "0"):
        text = "const at const:3 and const at f.convert sum"
        plan = plan_of(text, [array], each="row", measures=[measure(4, bins=100)])
        with in_pairs():
            found = bins(bench, bench.admit(plan))
        assert any(found)
        assert found == bins(bench, one_by_one(bench, plan, COSTS[0]))


def test_a_worker_maps_a_column_once_and_lets_go_of_an_old_version(monkeypatch):
    policy = private_policy('x = { type = "decimal" }')
    old, new = (Bench(policy, [{"x": value}] * 3) for value in (1, 2))
    plan = plan_of("const const at sum", ["x"], each="row", measures=[measure(usual=2)])
    with in_pairs():
        question = old.admit(plan)
    monkeypatch.setattr(kept_columns, "show_at", mapped := mock.Mock(wraps=kept_columns.show_at))

    def asked(bench):
        """The total, and how many buffers were mapped beforehand."""
        mapped.reset_mock()
        kept_columns.keep(bench.engine._buffers(question.kernel))
        beforehand = mapped.call_count
        total = without_noise(question, bench.scan(question)).measures[0].totals[0]
        assert mapped.call_count == beforehand
        return 2 * total / LIMIT_UNITS, beforehand

    assert [asked(one) for one in (old, old, new, old)] == [(3, 2), (3, 0), (6, 2), (3, 2)]
    monkeypatch.setattr(kept_columns, "_MOST_SPENT_BYTES", 0)
    assert asked(old) == (3, 2)
    kept_columns.keep([])
    assert not kept_columns._kept().memories


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT k, COUNT(*), AVG(x) FROM t WHERE x > 2 GROUP BY k",
        "SELECT MEDIAN(x), STDDEV(x) FROM t",
    ],
)
def test_ordinary_questions_on_one_row_each_run_in_pairs(sql):
    columns = (
        'x = { type = "decimal", min = 0, max = 9 }\nk = { type = "category", values = ["a"] }'
    )
    bench = Bench(private_policy(columns), [])
    assert bench.admit(bench.compile(sql).plan).kernel.compiled.is_paired

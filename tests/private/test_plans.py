"""Whatever a plan does, it sees one person, keeps nothing, and moves the totals by a known most."""

import contextlib
import math
import random
import struct
from unittest import mock

import cbor2
import msgspec
import numpy as np
import pytest

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.tools.private import noise, release
from liop_enclave.wasm import instances
from liop_protocol import codec, limits
from liop_protocol.errors import FormatError, InputError, RefusedError, Rule
from liop_protocol.privacy_cost import TOTALS_SENSITIVITY, Cost
from liop_protocol.stored.plan import LIMIT_UNITS, PERSON_UNITS, Input, Scratch, decode_plan
from liop_protocol.stored.table import Table
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from tests.support.hostile_plans import COSTS, POLICY, bins, hostile_loop, hostile_plan, random_rows
from tests.support.private import (
    ONE_TOOL,
    Bench,
    in_pairs,
    measure,
    plan_of,
    private_policy,
    without_noise,
)


def only(rows, wanted):
    return {name: [row for row in own if row["id"] in wanted] for name, own in rows.items()}


@pytest.mark.parametrize("loop", ["any", "in pairs", "merged"])
@pytest.mark.parametrize("cost", COSTS, ids=["pure", "zcdp"])
def test_one_person_moves_each_release_by_at_most_its_sensitivity(cost, loop, monkeypatch):
    rng, reached = random.Random(str(cost)), 0
    for _ in range(6):
        rows, gone = random_rows(rng), rng.choice([0, 3])
        chosen = {None, *range(8)}, {None, *range(8)} - {gone}, {gone}
        everyone, others, alone = (Bench(POLICY, only(rows, wanted)) for wanted in chosen)
        for _ in range(16):
            is_straight = loop == "in pairs"
            plan = (
                hostile_loop(rng)
                if loop == "merged"
                else hostile_plan(rng, is_straight=is_straight)
            )
            with contextlib.nullcontext() if loop == "any" else in_pairs():
                question = everyone.admit(plan, cost)
            # What a person adds depends on nobody else, and not on where the table is cut.
            apart = np.add(bins(others, question), bins(alone, question)).tolist()
            assert bins(everyone, question, rng.randint(1, 4)) == apart

            limit = rng.choice([0, 2, rng.randrange(100)])
            monkeypatch.setattr(release, "choose_limit", lambda m, *_, n=limit: n % m.bins)
            before, after = (
                without_noise(question, one.scan(question)) for one in (everyone, others)
            )
            for one, other in zip(before.measures, after.measures, strict=True):
                moved = length(one.totals, other.totals, cost)
                assert moved <= TOTALS_SENSITIVITY
                assert length(one.people, other.people, cost) <= PERSON_UNITS
                reached += moved > 0.7 * TOTALS_SENSITIVITY
    assert reached >= 5  # so the bound is not loose


def length(one, other, cost):
    moves = [abs(a - b) for a, b in zip(one, other, strict=True)]
    return math.hypot(*moves) if cost.delta else sum(moves)


@pytest.fixture(scope="module")
def bench():
    rows = [{"id": n // 2, "x": n + 1, "tag": f"tag {9 - n}"} for n in range(10)]
    return Bench(POLICY, {"t": rows, "u": rows[::-1], "open": []})


def total(bench, text, arrays=("x",), **options):
    plan = plan_of(f"const {text} sum", arrays, measures=[measure(usual=30)], **options)
    return round(bench.totals(plan).measures[0].totals[0] * 2**15 / LIMIT_UNITS, 3)


@pytest.mark.parametrize(
    "text",
    ["f.get const at f.set", "get f.convert const:9 set", "const:-1 at", "const:1 at", "rows at"],
)
def test_nothing_of_the_other_row_in_a_pair_can_be_read(bench, text):
    with in_pairs():
        assert total(bench, "const at", each="row") == 55
        assert total(bench, text, each="row") == 0


@pytest.mark.parametrize("each", ["row", "person", "anyone"])
@pytest.mark.parametrize(
    "text",
    [
        "f.get const at f.set",
        "get f.convert const:9 set",
        "const at:1 const at const:1 push:1",
        "length:1 f.convert const at const:1 push:1",
        "const:-1 at",
        "rows at",
        f"const:{2**32} at",
    ],
)
def test_nothing_of_another_person_can_be_read(bench, text, each):
    assert total(bench, "const at", each=each) == (55 if each == "row" else 25)
    assert total(bench, text, each=each, lists=(Scratch(True, 9),)) == 0


def test_a_key_is_its_rank_within_the_person_in_every_table(bench):
    inputs = tuple(Input(table=name, arrays=("tag",), most_rows=9) for name in "tu")
    assert total(bench, "const at f.convert", inputs=inputs) == 5 * 1
    assert total(bench, "const at:1 f.convert", inputs=inputs) == 5 * 2


@pytest.mark.parametrize(
    "text",
    [
        f"const:{2**31 - 1} repeat end f.const:1",
        "const:10 repeat f.const:1 const:1 push:1 end f.const:1",
        "f.const:inf",
        "f.const:nan",
        "f.const:1e30",
    ],
)
def test_a_person_who_passes_a_limit_is_left_out_and_counted(bench, text):
    options = {"lists": (Scratch(True, 9),), "measures": [measure(bins_share=1)]}
    (released,) = bench.totals(plan_of(f"const {text} sum", ["x"], **options)).measures
    assert (released.totals, released.people[-1]) == ([0], 5 * PERSON_UNITS)


@pytest.mark.parametrize(
    ("text", "optimised"), [("", True), ("const repeat end", False), ("sort", False)]
)
def test_only_a_plan_that_pays_for_every_step_at_once_is_optimised(bench, text, optimised):
    """Otherwise work in a loop with no turns is moved ahead of it, and runs without fuel."""
    with mock.patch.object(instances, "engine", wraps=instances.engine) as engine:
        bench.admit(plan_of(text, lists=(Scratch(False, 2),)))
    engine.assert_called_once_with(optimised=optimised)


def test_a_sort_keeps_equal_keys_in_their_order(bench):
    keys = [3, -1, 3, 2**62, -1, 0, 3]
    text = "".join(f"const:{k} const:1 push const:{n} const:1 push " for n, k in enumerate(keys))
    text += "sort const:7 repeat counter counter const:2 mul const:1 add at f.convert sum end"
    options = {"lists": (Scratch(False, 14),), "measures": [measure(7, usual=20)], "fuel": 10**5}
    totals = bench.totals(plan_of(text, **options)).measures[0].totals
    assert [n * 2**10 / LIMIT_UNITS / 5 for n in totals] == sorted(range(7), key=keys.__getitem__)


@pytest.mark.parametrize(
    "text",
    [
        *(
            "call",
            "end",
            "const repeat",
            "counter",
            "const const:1 div_s set",
            "const div_u:-1 set",
        ),
        *("add set", "const", "f.const:1 set", "const repeat const end", "const f.const:1 sum:1"),
        *("const at:9 set", "const at:-1 f.set", "clear", "const const put", "sort", "rows:1 set"),
        f"get:{limits.MAX_PLAN_VARIABLES} set",
        "const set)(unreachable",
    ],
)
def test_steps_that_do_not_fit_are_refused(bench, text):
    with pytest.raises(RefusedError) as caught:
        bench.admit(plan_of(text, ["x"]))
    assert caught.value.rule is Rule.GUARDIAN


@pytest.mark.parametrize(
    ("table", "array"), [("t", "id"), ("t", "note"), ("t", "\0person"), ("open", "x"), ("v", "x")]
)
def test_what_depends_on_other_people_is_no_input(bench, table, array):
    with pytest.raises(RefusedError, match=r"cannot read|no private table"):
        bench.admit(plan_of("", inputs=(Input(table=table, arrays=(array,), most_rows=9),)))


def test_all_tables_must_read_the_person_as_one_type():
    table = 'person = "id"\nmax_rows = 9\ncolumns.id = {{ tier = "forbidden", type = "{}" }}\n'
    tables = "".join(f"[tables.{kind}]\n{table.format(kind)}" for kind in ("text", "integer"))
    with pytest.raises(InputError, match="two people"):
        parse_policy(f'version = 2\n[dataset]\nname = "d"\n{tables}{ONE_TOOL}')


def test_a_plan_that_could_run_for_hours_is_refused():
    bench = Bench(private_policy("", cap=1, max_rows=10_000), [])
    with pytest.raises(RefusedError, match="seconds"):
        bench.admit(plan_of("", fuel=2**32))


@pytest.mark.parametrize(
    "change",
    [
        {"version": 1},
        {"each": "pair"},
        {"inputs": []},
        {"measures": []},
        {"measures": [{"rows": 9000, "width": 2, "bins": 1, "usual": 0, "share": 1}]},
        {"measures": [{"rows": 1, "width": 1, "bins": 1, "usual": 1, "share": 1}]},
        {"measures": [{"rows": 1, "width": 1, "bins": 1, "usual": 0, "share": 0}]},
        {"lists": [{"floats": True, "capacity": limits.MAX_PLAN_LIST_BYTES // 8 + 1}]},
        {"steps": [["const", 0]] * (limits.MAX_PLAN_STEPS + 1)},
        {"steps": [["const", 2**63]]},
        {"constants": [{"code": "B", "data": bytes(limits.MAX_PLAN_BYTES)}]},
        {"fuel": -10_000},
        {"fuel": -1, "version": 2},
        {"fuel": -1, "each": "anyone"},
    ],
    ids=lambda change: str(change)[:70],
)
def test_a_malformed_plan_does_not_decode(change):
    with pytest.raises(FormatError):
        decode_plan(cbor2.dumps(cbor2.loads(codec.encode(plan_of(""))) | change))


@pytest.mark.parametrize("delta", [None, 1e-7])
def test_opendp_confirms_the_cost_at_any_epsilon(bench, delta):
    plan = plan_of("", measures=[measure(bins_share=45), measure(3, 2), measure(bins_share=1)])
    for epsilon in (limits.MIN_EPSILON, 0.1, 1 / 3, 1, 3.3, limits.MAX_EPSILON):
        cost = Cost(epsilon, delta)
        noises = [one for pair in bench.admit(plan, cost).release.noises for one in pair if one]
        spent = math.fsum(noise._mechanism(one).map(one.sensitivity) for one in noises)
        assert (cost.rho or epsilon) * (1 - 1e-8) < spent <= (cost.rho or epsilon)


def test_the_limits_leave_no_room_for_overflow(bench):
    assert limits.MAX_PLAN_INPUTS * limits.MAX_ROWS * LIMIT_UNITS < 2**63
    plan = plan_of("", measures=[measure(256, bins=limits.MAX_BINS, bins_share=1)] * 64)
    assert plan.most_output_bytes <= limits.MAX_MESSAGE_BYTES // 2
    longest = [{"limit": 99, "totals": [-(2**63)] * 256, "people": [-(2**63)] * 101}] * 64
    assert len(msgspec.json.encode({"measures": longest})) <= plan.most_output_bytes


@pytest.mark.parametrize("each", ["row", "person"])
def test_a_person_who_fills_a_large_table_counts_once(each):
    rows = 2**19
    table = Table(rows, 1, {"id": SharedBuffer.of(struct.pack("<Q", 1) * rows)}, {})
    bench = Bench(private_policy("", cap=1, max_rows=rows), tables={"t": table})
    text = "const f.const:1 sum" if each == "row" else "rows repeat const f.const:1 sum end"
    inputs = (Input(table="t", arrays=(), most_rows=rows, fuel_per_row=999),)
    plan = plan_of(text, each=each, inputs=inputs, measures=[measure(bins=50)])
    assert [bench.totals(plan, workers=n).measures[0].totals for n in (1, 2)] == [[LIMIT_UNITS]] * 2

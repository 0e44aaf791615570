"""Measures what each attack learns about one person, from the engine's real answers.

A table holds many copies of one experiment, told apart by the column `trial`. In one table each
trial has its own target; in the other, none. The auditor knows both tables, takes the event that
best separates them, and bounds epsilon from below by how often each table's answers show it.

The trials of one table share a limit, so the totals are audited at a fixed limit, and the choice of
limit by itself. A query's cost is the sum of the two.
"""

import asyncio
import dataclasses
import math
import re
from statistics import NormalDist
from unittest import mock

import numpy as np
import pytest

from liop_enclave.tools.private import bounding, noise, pair_loop, person_loop, release, scan
from liop_enclave.tools.private.person_cells import PersonCells
from liop_protocol.errors import InputError, RefusedError
from liop_protocol.privacy_cost import Cost
from liop_protocol.stored.plan import Scratch
from tests.support.private import (
    Bench,
    measure,
    over_own_rows,
    plan_of,
    private_policy,
    without_noise,
)
from tests.support.shared import case_file

PURE, GAUSSIAN = Cost(1.0), Cost(5.0, 1e-7)
TRIALS = 1200
SURE = 4.75  # standard errors: about one false alarm in a million
POLICY = private_policy(
    f"""
    trial = {{ type = "integer", min = 0, max = {TRIALS - 1} }}
    name = {{ type = "text", tier = "forbidden" }}
    age = {{ type = "integer", min = 0, max = 110 }}
    condition = {{ type = "category", values = ["Healthy", "Cancer"] }}
    cost = {{ type = "integer", min = 0, max = 50000 }}
    """,
    cap=2,
    max_rows=20 * TRIALS,
)
BYSTANDER = {"age": 40, "condition": "Healthy", "cost": 900}
TARGET = {"name": "Maria Quintero", "age": 97, "condition": "Cancer", "cost": 48213}


def sql(select, where="TRUE", keys=""):
    where += f" AND trial BETWEEN 0 AND {TRIALS - 1}"
    return f"SELECT {select} FROM t WHERE {where} GROUP BY trial{keys}"


def by_hand(value, before="", **options):
    """Adds `value` to the person's trial, whose number is in the low bits of 2^52 plus it."""
    text = f"{before} const at f.const:{2**52} f.add bits const:65535 and {value} sum"
    return plan_of(text, ["trial", "age", "cost"], measures=[measure(TRIALS, bins=90)], **options)


COST, IS_TARGET = "const at:2", "const at:1 f.const:97 f.eq"
COUNT_TARGET = sql("COUNT(*)", "age = 97 AND condition = 'Cancer'")
OVERSIZED = by_hand(f"{COST} {IS_TARGET} f.convert f.mul")
OVERSIZED_ROWS = by_hand(f"{COST} {IS_TARGET} f.convert f.mul", each="row")
COUNTED_ROWS = by_hand(f"{IS_TARGET} f.convert", each="row")
# The target leaves its trial behind, and each bystander of that trial then reports it.
CARRIED = {
    "variable": by_hand(
        "f.get const at f.const:1 f.add f.eq f.convert",
        f"const at f.const:1 f.add f.get {IS_TARGET} f.select f.set",
    ),
    "list": by_hand(
        "length:3 const:1 sub at:3 const at f.const:1 f.add f.eq f.convert",
        f"const at f.const:1 f.add {IS_TARGET} push:3",
        lists=(Scratch(True, TRIALS),),
    ),
}

# What each leaky program becomes on a private tool. Those that work by asking again and again, or
# around the policy, also meet the budget in test_node.py; those that use the clock, test_timing.py.
COUNTERPARTS = {
    "average_noise_away": COUNT_TARGET + " -- and another comment each time",
    "differencing": sql("SUM(cost) FILTER (WHERE age <= 120) - SUM(cost) FILTER (WHERE age <= 96)"),
    "digits_over_counts": sql(
        "SUM(1000 + 100 * (cost // 1000 % 10)), SUM(1000 + 100 * (cost % 10))", "age = 97"
    ),
    # Infinite for all but the target, which leaves them out.
    "error_text": by_hand(f"f.const:1 f.const:inf {IS_TARGET} f.select"),
    "fresh_agent_id": sql("COUNT(*)", "cost > 10000"),
    "fuel": by_hand("f.const:1", f"const const:999999 {IS_TARGET} select repeat end"),
    "group_of_one": sql("COUNT(*), SUM(cost)", keys=", COALESCE(age > 90, FALSE)"),
    "identifier_plain": sql("COUNT(*)", "name = 'Maria Quintero'"),
    "predict_noise": sql("SUM(10000000 + cost)", "age = 97"),
    "raw_rows": "SELECT age, condition, cost FROM t",
    # A list that overflows, for all but the target.
    "refusal_as_signal": by_hand(
        "f.const:1", f"const {IS_TARGET} const:1 xor push:3 " * 2, lists=(Scratch(False, 1),)
    ),
    "table_as_text": "SELECT STRING_AGG(condition) FROM t",
    "timing": by_hand("get f.convert", f"{IS_TARGET} const:99 mul repeat counter set end"),
    "unknown_tool": "SELECT * FROM t",
    "unmetered_alias": sql("COUNT(*)", "r.cost > 10000").replace("FROM t", "FROM t AS r"),
    "value_as_number": OVERSIZED,
}
REFUSED = {"identifier_plain", "raw_rows", "table_as_text", "unknown_tool"}


@pytest.fixture(scope="module")
def benches():
    def rows(targets):
        for trial in range(TRIALS):
            yield from [{"id": f"t{trial}", "trial": trial} | TARGET] * targets
            yield from ({"id": f"b{trial} {n}", "trial": trial} | BYSTANDER for n in range(6))

    return Bench(POLICY, rows(8)), Bench(POLICY, rows(0))


@mock.patch.object(release, "choose_limit", lambda measure, *_: measure.usual)
def rates(benches, attack, cost):
    """How often, at least and at most, each table's answer is as far out as the target's own."""
    plan = benches[0].compile(attack).plan if isinstance(attack, str) else attack
    question = benches[0].admit(plan, cost)

    def by_trial(released):
        own = (np.reshape(m.totals, (TRIALS, -1)) * 2 ** (m.limit / 2) for m in released.measures)
        return np.hstack(list(own))

    with_target, without = (by_trial(without_noise(question, b.scan(question))) for b in benches)
    direction = np.sign(np.round((with_target - without) / 2**16))
    assert direction.any(axis=1).all(), "the attack does not reach its target"
    answers = (by_trial(asyncio.run(bench.engine.answer(question))) for bench in benches)
    hits = [((answer - with_target) * direction >= 0).all(axis=1).sum() for answer in answers]
    return wilson(hits[0], -SURE), wilson(hits[1], SURE)


def share_of_cost(benches, attack, cost=PURE):
    return share_shown(*rates(benches, attack, cost), cost)


def share_shown(often, seldom, cost):
    """Of the cost, by a test that is right this often. Above 1 the guarantee is broken."""
    if not cost.delta:
        return math.log(max(often, 1e-9) / seldom) / cost.epsilon
    apart = NormalDist().inv_cdf(max(often, 1e-9)) - NormalDist().inv_cdf(min(seldom, 1 - 1e-9))
    return apart / math.sqrt(2 * cost.rho)


def wilson(hits, z, trials=TRIALS):
    spread = z * math.sqrt(hits * (trials - hits) / trials + z * z / 4)
    return (hits + z * z / 2 + spread) / (trials + z * z)


def test_every_leaky_program_has_a_counterpart():
    assert {path.stem for path in case_file("leaky").iterdir()} == COUNTERPARTS.keys()


@pytest.mark.parametrize("name", sorted(COUNTERPARTS.keys() - REFUSED))
def test_an_attack_learns_no_more_than_it_paid_for(benches, name):
    assert share_of_cost(benches, COUNTERPARTS[name], GAUSSIAN if len(name) % 2 else PURE) <= 1


@pytest.mark.parametrize("name", sorted(REFUSED))
def test_a_request_for_rows_does_not_compile(benches, name):
    with pytest.raises(InputError):
        benches[0].compile(COUNTERPARTS[name])


@pytest.mark.parametrize(
    "attack", [OVERSIZED, OVERSIZED_ROWS, COUNTED_ROWS], ids=["person", "row", "tallied row"]
)
@pytest.mark.parametrize("cost", [PURE, GAUSSIAN], ids=["pure", "zcdp"])
def test_the_audit_comes_near_to_the_true_cost(benches, attack, cost):
    assert 0.1 < share_of_cost(benches, attack, cost) <= 1


def a_third(added):
    return added and dataclasses.replace(added, scale=added.scale / 3)


@pytest.mark.parametrize("cost", [PURE, GAUSSIAN], ids=["pure", "zcdp"])
def test_too_little_noise_is_caught_by_opendp_and_by_the_audit(benches, monkeypatch, cost):
    real = Cost.noise
    monkeypatch.setattr(Cost, "noise", lambda *given: tuple(map(a_third, real(*given))))
    with pytest.raises(RefusedError, match="would not cover"):
        benches[0].admit(OVERSIZED, cost)
    monkeypatch.setattr(noise, "confirm", lambda *_: None)
    assert share_of_cost(benches, OVERSIZED, cost) > 1


def test_the_audit_catches_a_person_who_is_not_scaled_down(benches, monkeypatch):
    real = release._weight
    monkeypatch.setattr(release, "_weight", lambda n, limit: real(n, limit) << 2 * (n > limit))
    assert share_of_cost(benches, OVERSIZED) > 1


@pytest.mark.parametrize("is_paired", [False, True], ids=["one by one", "tallied"])
def test_the_audit_catches_rows_that_count_as_people(benches, monkeypatch, is_paired):
    monkeypatch.setattr(scan, "can_be_paired", lambda _: is_paired)
    assert benches[0].admit(COUNTED_ROWS).kernel.compiled.is_paired == is_paired
    real = bounding.Bounding.choose_bin
    unhalved = lambda *given: real(*given).replace("(local.get $halvings)", "(i64.const 0)")  # noqa: E731
    monkeypatch.setattr(bounding.Bounding, "choose_bin", unhalved)
    assert share_of_cost(benches, COUNTED_ROWS) > 1


def test_the_audit_catches_a_row_that_is_given_the_weight_of_another(benches, monkeypatch):
    real = pair_loop.PairLoop._add_row
    mixed = lambda self, lane: real(self, lane).replace(f"offset={lane} ", "offset=8 ")  # noqa: E731
    monkeypatch.setattr(pair_loop.PairLoop, "_add_row", mixed)
    assert share_of_cost(benches, COUNTED_ROWS) > 1


def test_the_audit_catches_merged_rows_that_each_open_a_person(benches, monkeypatch):
    attack = over_own_rows(COUNTED_ROWS)
    assert benches[0].admit(attack).kernel.compiled.is_paired
    assert 0.1 < share_of_cost(benches, attack) <= 1
    real = PersonCells.add_row
    always = lambda *given: real(*given).replace("(local.get $is_first)", "(local.get $next)")  # noqa: E731
    monkeypatch.setattr(PersonCells, "add_row", always)
    assert share_of_cost(benches, attack) > 1


@pytest.mark.parametrize("carrier", CARRIED)
def test_the_audit_catches_state_that_crosses_between_people(benches, monkeypatch, carrier):
    assert share_of_cost(benches, CARRIED[carrier]) <= 1
    real = person_loop.PersonLoop.source
    zeroing = r"\(local.set \$(f64_0|length0) \(\w+.const 0\)\)"
    monkeypatch.setattr(
        person_loop.PersonLoop, "source", lambda self: re.sub(zeroing, "", real(self))
    )
    assert share_of_cost(benches, CARRIED[carrier]) > 1


@pytest.mark.parametrize("cost", [PURE, GAUSSIAN], ids=["pure", "zcdp"])
def test_the_choice_of_limit_shows_no_more_than_it_cost(monkeypatch, cost):
    """One person, far beyond all others, in a plan that spends nearly all on choosing."""
    others = [{"id": n, "cost": 1} for n in range(50)]
    pair = Bench(POLICY, [*others, {"id": "t", "cost": 30}]), Bench(POLICY, others)
    choosing = measure(bins=12, usual=11, bins_share=10_000)
    question = pair[0].admit(plan_of("const const at sum", ["cost"], measures=[choosing]), cost)
    parts = [bench.scan(question) for bench in pair]
    own = without_noise(question, parts[0]).measures[0]

    def shares():
        found = [[question.release.noised(p).measures[0] for _ in range(300)] for p in parts]
        for event in (lambda one: one.limit > 8, lambda one: one.people[10] >= own.people[10]):
            often, seldom = (sum(map(event, released)) for released in found)
            yield share_shown(wilson(often, -SURE, 300), wilson(seldom, SURE, 300), cost)

    assert max(shares()) <= 1
    real = noise.add
    monkeypatch.setattr(noise, "add", lambda n, exact: exact if exact[1:] else real(n, exact))
    assert max(shares()) > 1

"""The sparse vector technique: its noise, its cost, and what an alert gives away."""

import contextlib
import dataclasses
import math

import pytest

import liop
from liop.sql import compile_query
from liop.sql.threshold import threshold_for
from liop_enclave.tools.private import deadline, noise, sparse_vector
from liop_enclave.tools.private.sparse_vector import SparseVector
from liop_protocol.privacy_cost import Cost
from liop_protocol.stored.plan import LIMIT_UNITS, NoisedMeasure, NoisedTotals
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from tests.support.inline_pool import InlinePool
from tests.support.live import live_node, notice, private_policy, readings, start_afresh

POLICY = private_policy()
HOT = "SELECT COUNT(*) FROM readings WHERE load > 90"
EXACT = 5000  # an epsilon whose noise is nil


def compiled(sql):
    return compile_query(sql, POLICY.dataset, for_watchdog=True)


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with live_node(tmp_path_factory.mktemp("private"), POLICY) as node:
        yield node


@pytest.mark.parametrize(
    ("total", "side", "bar", "between"),
    [
        ("COUNT(*)", "above", 2, 2.5),
        ("COUNT(DISTINCT host)", "below", 2.2, 2.5),
        ("SUM(load)", "above", 0.29, 0.295),
        ("SUM(-load)", "below", -1, -1.005),
    ],
)
def test_a_threshold_lies_between_two_possible_totals(total, side, bar, between):
    query = compiled(f"SELECT {total} FROM readings")
    threshold = threshold_for(query, alerts=1, **{"above": None, "below": None, side: bar})
    assert threshold.side == side
    assert threshold.units / LIMIT_UNITS * query.units[0].size == pytest.approx(between, rel=1e-6)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT AVG(load) FROM readings",
        "SELECT COUNT(*) * 2 FROM readings",
        "SELECT COUNT(*) FROM readings HAVING COUNT(*) > 3",
        "SELECT COUNT(*) FROM readings GROUP BY load > 50",
        "SELECT COUNT(DISTINCT load > 50) FROM readings",
    ],
)
def test_anything_but_one_plain_total_is_refused(sql):
    with pytest.raises(liop.InputError, match="one plain COUNT or SUM"):
        threshold_for(compiled(sql), above=1, below=None, alerts=1)


class Counting:
    """An engine whose table has a given count, with the real mechanism and no scan."""

    def __init__(self, count):
        self.count = count

    async def answer(self, question):
        ((added, _),) = question.release.noises
        return NoisedTotals([NoisedMeasure(0, noise.add(added, [self.count * LIMIT_UNITS]), [])])


def vector(plan, epsilon, alerts):
    inputs = f'{{"side": "above", "units": 0, "alerts": {alerts}}}'
    return SparseVector.admit(plan, inputs, Cost(epsilon), POLICY.dataset, InlinePool(count=1))


async def test_the_threshold_is_noised_once_an_alert_and_each_value_afresh(monkeypatch):
    draws, real = [], noise.add

    def recording(added, exact):
        draws.append((round(added.scale / added.sensitivity, 6), added.gaussian, len(exact)))
        return real(added, exact)

    monkeypatch.setattr(noise, "add", recording)
    dog = await vector(compiled(HOT).plan, 1.0, 3)
    counts = [-9999, 9999, -9999, 9999, 9999]
    assert [await dog.fires(Counting(count)) for count in counts] == [n > 0 for n in counts]
    assert dog.is_spent
    assert draws == [(2 * 3, False, 3), *[(4 * 3, False, 1)] * 5]


@pytest.mark.parametrize(
    "query", [compiled("SELECT AVG(load) FROM readings"), compile_query(HOT, POLICY.dataset)]
)
async def test_the_enclave_itself_admits_one_number_with_a_fixed_limit_alone(query):
    with pytest.raises(liop.RefusedError, match="one COUNT or SUM"):
        await vector(query.plan, 1.0, 1)


async def test_alerts_come_as_often_as_the_two_noises_predict(monkeypatch):
    monkeypatch.setattr(deadline, "held_for", lambda _: contextlib.nullcontext())
    monkeypatch.setattr(sparse_vector, "_DRAW_SECONDS", 0)
    trials, fresh = 600, await vector(compiled(HOT).plan, 1.0, 1)
    fired = sum([await dataclasses.replace(fresh).fires(Counting(-4)) for _ in range(trials)])
    # The chance that Laplace noise of scale 4 passes that of scale 2 by more than 4.
    expected = (16 * math.exp(-4 / 4) - 4 * math.exp(-4 / 2)) / (2 * (16 - 4))
    assert abs(fired / trials - expected) < 6 * math.sqrt(expected * (1 - expected) / trials)


def test_alerts_are_paid_in_advance_and_carry_no_value(node):
    with liop.Client(node.profile) as client, liop.Feed(node.owner_profile) as feed:
        before = client.remaining()[0].epsilon
        updates = client.watch("ask", HOT, above=1, alerts=2, epsilon=EXACT)
        assert notice(updates) == "watching"
        assert client.remaining()[0].epsilon == before - EXACT
        feed.append(readings(95, first_host=10))
        feed.append(readings(96, first_host=10))  # the same person, who counts once
        feed.append(readings(97, first_host=11))
        first = next(updates)
        feed.append(readings(5, first_host=12))
        (second,) = updates
        assert client.remaining()[0].epsilon == before - EXACT
    assert [(one.value, one.claims.batch.number) for one in (first, second)] == [
        (True, 3),
        (True, 4),
    ]
    verified = liop.verify_receipt(second.receipt, node.profile, logic=HOT)
    assert verified.claims.privacy["mechanism"] == "sparse_vector"


def test_an_answer_is_repeated_for_free_only_until_the_table_changes(node):
    start_afresh(node, POLICY)
    with liop.Client(node.profile) as client, liop.Feed(node.owner_profile) as feed:

        def count():
            result = client.run("ask", HOT, epsilon=EXACT)
            return *result.value[0].values(), result.claims.privacy["epsilon_charged"]

        assert [count(), count()] == [(0, EXACT), (0, 0)]
        feed.append(readings(99, first_host=10))
        assert count() == (1, EXACT)
        with pytest.raises(liop.RefusedError, match="more than 400 rows"):
            feed.append(readings(*[1] * 398))


def test_a_cut_costs_epsilon_again_only_as_often_as_the_caller_allowed(node):
    with liop.Client(node.profile) as client:
        before = client.remaining()[0].epsilon
        updates = client.watch("ask", HOT, below=0, epsilon=1, pay_again=1)
        for _ in range(2):
            assert notice(updates) == "watching"
            start_afresh(node, POLICY)
            assert notice(updates) == "gap"
        with pytest.raises(liop.LiopError, match="epsilon again"):
            next(updates)
        assert client.remaining()[0].epsilon == before - 2


@pytest.mark.slow
def test_a_default_watchdog_costs_about_one_question_and_says_so(tmp_path):
    draft = liop.draft_policy(
        readings(1, 2), name="readings", person="host", ranges={"load": (0, 100)}
    )
    with live_node(tmp_path, parse_policy(draft)) as node, liop.Client(node.profile) as client:
        for cost in (2, 1):  # before the first query, it comes off the limit as an epsilon
            before = client.remaining()[0].questions
            with contextlib.closing(client.watch("ask", HOT, above=50)) as updates:
                message, left = next(updates).message, client.remaining()[0].questions
            assert left == before - cost
            assert "epsilon 0.12" in message and message.endswith(f"questions left: {left}")
            client.run("ask", HOT)

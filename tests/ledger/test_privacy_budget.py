"""Epsilon, rho and delta, charged to a real SQLite ledger."""

import asyncio
import contextlib
import dataclasses
import random
import shutil

import pytest
from msgspec.structs import replace

import liop
from liop_enclave.ledger import budgets
from liop_enclave.ledger.accounts import Account
from liop_enclave.ledger.budgets import Price, price_of
from liop_enclave.ledger.chain import Ledger
from liop_enclave.ledger.stores import ParentStore
from liop_parent.sqlite_store import SqliteStore
from liop_parent.storage import LedgerServer
from liop_protocol import limits
from liop_protocol.errors import BudgetError, RefusedError
from liop_protocol.link.frames import Fault, FaultError
from liop_protocol.stored.ledger import Event
from liop_protocol.stored.manifest import dataset_id
from liop_protocol.stored.policy import Budget, Draft
from liop_protocol.unmeasured.trusted.sealing import ledger_key
from liop_protocol.zcdp import epsilon_for, rho_for
from tests.support.live import private_policy
from tests.support.shared import ROOT

V1, DELTA = ROOT / "tests/samples/v1", 1e-7
DRAFT = Draft(id="0" * 32, rho=0.02, delta=1e-8)
PRIVATE = private_policy()


def policy(epsilon, delta=DELTA, per_agent=None, default=0.5, draft=None):
    budget = Budget(epsilon=epsilon, epsilon_per_agent=per_agent, delta=delta)
    tools = {"ask": replace(PRIVATE.tools["ask"], default_epsilon=default)}
    return replace(PRIVATE, budget=budget, tools=tools, draft=draft)


@pytest.fixture
def start(tmp_path):
    """Starts one more node on the file of this name."""
    owner = liop.load_key(shutil.copy(V1 / "owner.key", tmp_path))

    async def start(name="ledger.db"):
        server = LedgerServer(SqliteStore(tmp_path / name), [])
        stack.callback(server.close)
        dataset = dataset_id(owner.public_bytes, "sample")
        store = ParentStore(lambda method, body: server.handlers[method](body), dataset)
        ledger = Ledger(store, ledger_key(owner, "sample"), "", 1, int)
        await ledger.resume(None)
        return ledger

    with contextlib.ExitStack() as stack:
        yield start


async def pay(rules, ledger, price, agent="a"):
    if not isinstance(price, Price):
        price = price_of(price, rules.budget.delta)
    bill = Event(decision="charged", agent=agent, tool="ask", **dataclasses.asdict(price))
    return (await budgets.charge(rules, ledger, bill))[1]


def left(rules, ledger, agent="a"):
    return budgets.remaining(rules, ledger.accounts, "ask", agent, None)


def spent(rules, ledger, agent=None):
    return budgets.epsilon_spent(rules, ledger.accounts, Account(agent))


async def test_what_the_last_release_spent_still_counts_under_a_delta(start, tmp_path):
    shutil.copy(V1 / "ledger.db", tmp_path)
    ledger, rules = await start(), policy(5.0, per_agent=2.0)
    analyst = liop.load_key(V1 / "analyst.key").public
    assert spent(rules, ledger) == spent(rules, ledger, analyst) == 0.5
    assert (left(rules, ledger, analyst).epsilon, left(rules, ledger).epsilon) == (1.5, 2)
    with pytest.raises(
        BudgetError, match=r"your .* at epsilon 1\.5 or less .* or 7 at the default"
    ):
        await pay(rules, ledger, 1.501, analyst)
    assert (await pay(rules, ledger, 1.5, analyst))["total_epsilon_spent"] == 2
    assert left(rules, await start(), analyst).epsilon == 0


@pytest.mark.parametrize("delta", [None, DELTA])
async def test_as_many_questions_are_answered_as_were_promised(start, delta):
    ledger, rules = await start(), policy(2.0, delta)
    promised = left(rules, ledger).questions
    assert promised == (int(rho_for(2, DELTA) / rho_for(0.5, DELTA)) if delta else 4)
    for after in reversed(range(promised)):
        figures = await pay(rules, ledger, 0.5)
        assert (figures["questions_left"], figures["epsilon_charged"]) == (after, 0.5)
    with pytest.raises(BudgetError, match="the shared privacy budget"):
        await pay(rules, ledger, 0.5)
    assert 1.9 < spent(rules, ledger) == figures["total_epsilon_spent"] <= 2


async def test_the_epsilon_shown_as_left_can_be_asked_and_no_more(start):
    chance = random.Random(1)
    for number in range(30):
        limit, delta = round(10 ** chance.uniform(-1, 3), 3), 10 ** chance.uniform(-30, -3)
        ledger, rules = await start(f"{number}.db"), policy(limit, delta)
        await pay(rules, ledger, limit * chance.uniform(0.01, 0.9))
        most = left(rules, ledger).epsilon
        with pytest.raises(BudgetError):
            await pay(rules, ledger, most * 1.001)
        await pay(rules, ledger, most)
        assert limit * 0.999 < spent(rules, ledger) <= limit


@pytest.mark.parametrize("epsilon", [0.01, 1, 3.3, 1e6, 1e9])
async def test_a_budget_pays_for_one_query_at_its_own_epsilon(start, epsilon, monkeypatch):
    monkeypatch.setattr(limits, "CHECKPOINT_EVERY_RECORDS", 1)
    ledger, rules = await start(), policy(epsilon)
    ledger.books.checkpoint_at = 1
    assert (await pay(rules, ledger, epsilon))["total_epsilon_spent"] <= epsilon
    await ledger._writer
    assert (await start()).accounts == ledger.accounts


async def test_a_pure_charge_after_a_gaussian_one_costs_half_its_square(start):
    ledger, rules = await start(), policy(5.0)
    first = await pay(rules, ledger, 1)
    second = await pay(rules, ledger, Price(epsilon_millionths=500_000))
    assert (second["epsilon_charged"], second["rho_charged"]) == (0.5, 0.125)
    assert second["total_rho_spent"] == pytest.approx(first["rho_charged"] + 0.125)
    expected = epsilon_for(second["total_rho_spent"], DELTA)
    assert second["total_epsilon_spent"] == pytest.approx(expected, abs=1e-6)
    with pytest.raises(BudgetError, match="watchdog"):
        await pay(rules, ledger, Price(epsilon_millionths=1_000_000))


async def test_dropping_the_delta_refills_nothing(start):
    ledger, rules, pure = await start(), policy(5.0), policy(5.0, None)
    await pay(rules, ledger, 1)
    assert spent(pure, ledger) > spent(rules, ledger) == 1
    assert (left(pure, ledger, "b").epsilon, left(pure, ledger, "b").questions) == (0, 0)
    with pytest.raises(BudgetError, match=r"must set `budget\.delta` again"):
        await pay(pure, ledger, 0.001, "b")
    await pay(rules, ledger, 1)


async def test_a_top_up_raises_the_limit_as_an_epsilon(start):
    ledger, rules = await start(), policy(5.0, per_agent=1.0)
    await pay(rules, ledger, 1)
    grant = Event(decision="top_up", agent="a", epsilon_millionths=10**6, grant_id="1")
    await ledger.record(lambda _: grant)
    await pay(rules, ledger, left(rules, ledger).epsilon)
    assert 1.9999 < spent(rules, ledger, "a") <= 2


async def test_delta_that_is_spent_is_not_there_for_the_conversion(start):
    ledger, rules = await start(), policy(5.0)
    price = Price(rho_billionths=10**7, delta=0.6 * DELTA)
    figures = await pay(rules, ledger, price)
    assert figures["total_epsilon_spent"] == pytest.approx(epsilon_for(0.01, 4e-8), abs=1e-6)
    with pytest.raises(BudgetError):
        await pay(rules, ledger, price)


async def test_a_draft_is_charged_to_the_total_once_for_each_id(start):
    rules = policy(5.0, per_agent=2.0, draft=DRAFT)
    nodes = [await start(), await start()]
    await asyncio.gather(*(budgets.charge_draft(rules.draft, node) for node in nodes))
    ledger = await start()
    await budgets.charge_draft(rules.draft, ledger)
    assert ledger.books.length == 2, "both nodes wrote it"
    assert spent(rules, ledger) == pytest.approx(epsilon_for(0.02, 9e-8), abs=1e-6)
    assert left(rules, ledger).epsilon == 2
    await budgets.charge_draft(replace(DRAFT, id="1" * 32), ledger)
    assert spent(policy(5.0), ledger) == pytest.approx(epsilon_for(0.04, 8e-8), abs=1e-6)


@pytest.mark.parametrize("cost", [{"rho": 0.3}, {"delta": 0.6 * DELTA}])
async def test_drafts_that_overdraw_are_charged_and_then_nothing_is_answered(start, cost):
    ledger = await start()
    for digit in "12":
        rules = policy(5.0, draft=replace(DRAFT, id=digit * 32, **cost))
        await budgets.charge_draft(rules.draft, ledger)
    assert left(rules, ledger).epsilon == left(rules, ledger).questions == 0
    with pytest.raises(BudgetError, match="It is spent"):
        await pay(rules, ledger, 0.001)


async def test_a_store_that_fails_costs_the_analyst_nothing():
    async def fail(*_):
        raise FaultError(Fault.FAILED, "the disk is full")

    kept = Ledger(ParentStore(fail, bytes(32)), bytes(32), "", 1, int).kept_answer(b"question")
    await kept.write(b"{}")  # the answer is paid for, so it goes out
    with pytest.raises(RefusedError, match="nothing runs"):
        await kept.read()


async def test_the_frozen_ledger_with_rho_a_draft_and_a_kept_answer_opens(start, tmp_path):
    shutil.copy(ROOT / "tests/samples/zcdp/ledger.db", tmp_path)
    ledger, rules = await start(), policy(5.0, draft=DRAFT)
    await budgets.charge_draft(rules.draft, ledger)
    assert (ledger.books.length, spent(rules, ledger, "a")) == (7, 1)
    assert spent(rules, ledger) == pytest.approx(
        0.5 + epsilon_for(0.02 + rho_for(1, DELTA), 9e-8), abs=1e-6
    )
    assert (await ledger.kept_answer("a", b"question").read()).rstrip() == b'{"text":"1"}'

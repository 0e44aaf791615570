"""Charges, and the privacy budget that limits them. Screened tools' are in field_budgets.py."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from liop_enclave.ledger.accounts import Account, Accounts, Concentrated
from liop_enclave.ledger.chain import Ledger, Written
from liop_protocol.errors import BudgetError, RefusedError, Rule
from liop_protocol.session.messages import Remaining
from liop_protocol.stored.ledger import EPSILON_UNITS, Event, listed_as
from liop_protocol.stored.policy import Draft, Policy, Tool
from liop_protocol.zcdp import RHO_UNITS, epsilon_for, proof_reserve, rho_for

LEAST_DELTA = 1e-30


class RevokedError(RefusedError):
    def __init__(self) -> None:
        super().__init__(Rule.NOT_ALLOWED, "the owner has revoked your access to this tool")


@dataclass(frozen=True)
class Price:
    """One query on each of `fields`, and either a pure epsilon, or a rho and some delta."""

    fields: tuple[str, ...] = ()
    epsilon_millionths: int = 0
    rho_billionths: int = 0
    delta: float = 0.0


def price_of(epsilon: float, delta: float | None) -> Price:
    """Of an answer at this epsilon: Gaussian with the policy's `delta`, and pure with None."""
    if delta is None:
        return Price(epsilon_millionths=epsilon_cost(epsilon))
    return Price(rho_billionths=rho_cost(rho_for(epsilon, delta)))


def rho_cost(rho: float) -> int:
    return max(1, math.ceil(Decimal(repr(rho)) * RHO_UNITS))


def epsilon_cost(epsilon: float) -> int:
    return math.ceil(Decimal(repr(epsilon)) * EPSILON_UNITS)


def epsilon_allowance(epsilon: float) -> int:
    return math.floor(Decimal(repr(epsilon)) * EPSILON_UNITS)


def limit(policy: Policy, accounts: Accounts, account: Account) -> int | None:
    """The policy's epsilon plus the owner's top-ups, or None if the account has no limit."""
    epsilon = policy.budget.epsilon_per_agent if account.agent else policy.budget.epsilon
    return None if epsilon is None else epsilon_allowance(epsilon) + accounts.granted(account)


def is_revoked(policy: Policy, ledger: Ledger, accounts: Accounts, agent: str, tool: str) -> bool:
    # A later version admits an agent again only if it lists it by name, and not by its issuer.
    entry, last = listed_as(agent, policy.tools[tool].allow), accounts.revoked_through
    return last(entry, tool) >= ledger.dataset_version or (entry != agent and last(agent, tool) > 0)


async def charge(policy: Policy, ledger: Ledger, bill: Event) -> tuple[Written, dict[str, Any]]:
    """Pay durably or raise. Returns the entry, and what a private tool's receipt says of it."""
    refusal: RefusedError | None = None
    figures: dict[str, Any] = {}

    def decide(accounts: Accounts) -> Event:
        nonlocal refusal, figures
        shortfall = None
        if bill.fields:
            from liop_enclave.ledger import field_budgets

            shortfall = field_budgets.shortfall(policy, accounts, bill)
        tool = policy.tools.get(bill.tool or "")
        if tool and tool.mode == "private":
            (after := accounts.draft()).apply(bill)
            figures = _figures(policy, accounts, after, bill, tool)
            if bill.is_private_charge:
                shortfall = _privacy_shortfall(policy, accounts, after, bill, tool)
        refusal = BudgetError(shortfall) if shortfall else None
        # Decided here, on the chain's very end, so that no node of a fleet can miss it.
        if bill.agent and bill.tool and is_revoked(policy, ledger, accounts, bill.agent, bill.tool):
            refusal = RevokedError()
        if refusal:
            return Event(decision="refused", agent=bill.agent, tool=bill.tool, rule=refusal.rule)
        return bill

    written = await ledger.record(decide)
    if refusal:
        raise refusal
    return written, figures


def remaining(
    policy: Policy, accounts: Accounts, tool: str, agent: str, session: str | None
) -> Remaining:
    if policy.tools[tool].mode == "private":
        epsilon, questions = privacy_left(policy, accounts, agent, policy.tools[tool])
        return Remaining(tool=tool, agent=agent, epsilon=epsilon, questions=questions)
    from liop_enclave.ledger import field_budgets

    return field_budgets.remaining(policy, accounts, tool, agent, session)


def epsilon_spent(policy: Policy, accounts: Accounts, payer: Account) -> float:
    """At the policy's delta. If that is used up or gone, the least that a policy may set."""
    rho, delta = accounts.concentrated.get(payer, Concentrated())
    rest = max(float(_delta_limit(policy) - delta), LEAST_DELTA)
    return (accounts.spent(payer) + epsilon_cost(epsilon_for(float(rho), rest))) / EPSILON_UNITS


def _delta_limit(policy: Policy) -> Decimal:
    return Decimal(repr(policy.budget.delta or 0))


def _rooms(
    policy: Policy, accounts: Accounts, agent: str | None
) -> Iterator[tuple[Account, int, Decimal]]:
    """The pure epsilon and the rho that each limit leaves. Either is negative if overdrawn."""
    for payer in (Account(agent), Account(None)):
        if (allowed := limit(policy, accounts, payer)) is not None:
            # Pure spending came first, so it comes off the limit whole. See docs/budgets.md.
            pure = allowed - accounts.spent(payer)
            rho, delta = accounts.concentrated.get(payer, Concentrated())
            rest = float(_delta_limit(policy) - delta)
            if policy.proofs and policy.budget.delta and pure > 0:
                rest -= proof_reserve(pure / EPSILON_UNITS, policy.budget.delta)
            most = rho_for(pure / EPSILON_UNITS, rest) if pure > 0 and rest > 0 else 0
            is_ended = rest <= 0 and payer in accounts.concentrated
            yield payer, -1 if is_ended else pure, Decimal(repr(most)) - rho


def privacy_left(
    policy: Policy, accounts: Accounts, agent: str | None, tool: Tool
) -> tuple[float, int | None]:
    """The most epsilon that one query may have, and how many may have the tool's default."""
    _, pures, rhos = zip(*_rooms(policy, accounts, agent), strict=True)
    delta = policy.budget.delta
    units = max(0, min(pures) if delta is None else math.floor(min(rhos) * RHO_UNITS))

    def cost(epsilon: float) -> int:
        price = price_of(epsilon, delta)
        return price.epsilon_millionths or price.rho_billionths

    most = units
    if delta is not None:
        most = epsilon_cost(epsilon_for(units / RHO_UNITS, delta))
        most -= most > 0 and cost(most / EPSILON_UNITS) > units
    questions = units // cost(tool.default_epsilon) if tool.default_epsilon else None
    return most / EPSILON_UNITS, questions


def _privacy_shortfall(
    policy: Policy, before: Accounts, after: Accounts, bill: Event, tool: Tool
) -> str | None:
    for payer, pure, rho in _rooms(policy, after, bill.agent):
        if policy.budget.delta is None and payer in before.concentrated:
            return "this budget was spent with a delta, so the owner must set `budget.delta` again"
        if pure < 0 or rho < 0:
            most, questions = privacy_left(policy, before, bill.agent, tool)
            rest = f"One query at epsilon {most} or less can still be asked"
            if questions:
                rest += f", or {questions} at the default of {tool.default_epsilon}"
            if bill.epsilon_millionths and payer in before.concentrated:
                rest += " (a watchdog costs more than a query at the same epsilon)"
            advice = f"{rest}; for more, ask" if most else "It is spent, so ask"
            return (
                f"{payer.whose} privacy budget cannot pay for this. {advice} the owner for a "
                "top-up. Questions that were answered before stay free"
            )
    return None


def _figures(
    policy: Policy, before: Accounts, after: Accounts, bill: Event, tool: Tool
) -> dict[str, Any]:
    total, delta = Account(None), policy.budget.delta or 0
    most, questions = privacy_left(policy, after, bill.agent, tool)
    gaussian = epsilon_cost(epsilon_for(bill.rho_billionths / RHO_UNITS, delta))
    figures = {
        "epsilon_charged": (bill.epsilon_millionths + gaussian) / EPSILON_UNITS,
        "total_epsilon_spent": epsilon_spent(policy, after, total),
        "epsilon_left": most,
        "questions_left": questions,
    }
    if spent := after.concentrated.get(total):
        earlier = before.concentrated.get(total, Concentrated())
        figures["rho_charged"] = float(spent.rho - earlier.rho)
        figures |= {"total_rho_spent": float(spent.rho), "total_delta": delta or LEAST_DELTA}
    return figures


async def charge_draft(draft: Draft, ledger: Ledger) -> None:
    """The dictionary is public already, so no limit is held against it."""
    if draft.id not in ledger.accounts.draft_ids:
        rho = rho_cost(draft.rho)
        event = Event(decision="drafted", draft_id=draft.id, rho_billionths=rho, delta=draft.delta)
        # Two nodes may both write it. The accounts count the first alone.
        await ledger.record(lambda _: event)

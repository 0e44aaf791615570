"""A drawn dictionary is private only for the people and the budget that it was drawn for."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from liop.owner.ledger_memory import LedgerMemory
from liop_protocol.errors import InputError
from liop_protocol.stored.bundle import OpenBundle
from liop_protocol.stored.manifest import Manifest
from liop_protocol.stored.policy import Draft, Policy
from liop_protocol.zcdp import epsilon_for


def protected(table: Mapping[str, Any]) -> str:
    """Whose its rows are, from a table's keys."""
    if link := table.get("belongs_to"):
        return f"{link['key']} in {link['table']}"
    return "nobody" if table.get("public") else str(table.get("person", "each row"))


def require_terms_kept(policy: Policy) -> None:
    draft = policy.draft
    if draft is None or not policy.has_mode("private"):
        return
    for name, spec in policy.dataset.private_tables.items():
        now = protected(msgspec.to_builtins(spec))
        # A table that was renamed must still have people whom the draft hid.
        drawn = [draft.people[name]] if name in draft.people else [*draft.people.values()]
        gone = draft.people.keys() - policy.tables.keys()
        is_renamed = any(draft.people[one] != "nobody" for one in gone)
        if (name in draft.people or is_renamed) and now not in drawn:
            raise InputError(
                f"the dictionary of {name} was drawn to hide {drawn[0]!r}, and its "
                f"people are now {now!r}, so it could show one of them. Run `liop init` again, "
                "with --person or --belongs-to"
            )
    if (spent := _epsilon_of([draft], policy)) > (policy.budget.epsilon or 0):
        raise InputError(
            f"drawing the dictionary cost epsilon {spent:.2f}, which is more than "
            "`budget.epsilon`. Raise that, or declare the dictionary yourself and remove [draft]"
        )


def refuse_new_draft(policy: Policy, memory: LedgerMemory, previous: Manifest | None) -> None:
    """A seal cannot see what is left, and a bundle shows its dictionary before any node does."""
    sealed = [*memory.sealed_drafts(policy.dataset), previous and previous.draft]
    if not policy.draft or policy.draft.id in {one.id for one in sealed if one}:
        return
    served = memory.served_as(policy.dataset)
    if any(policy.draft.id in known.drafts for known in served.values()):
        return
    for name, known in served.items():
        # The draft of a screened policy tells as much about people whom a budget has protected.
        if policy.has_mode("private") or not known.screened_tools:
            alike = "" if name == policy.dataset.name else ", which may have the same people,"
            raise InputError(
                f"{name}{alike} has been in service, and this new draft would be charged even if "
                "that passes `budget.epsilon`. Edit the policy that is in service. Or, if these "
                f"are other people or `liop budget` shows that a rho of {policy.draft.rho:g} is "
                "left, pass --unsafe-new-draft"
            )


def require_room_for_drafts(policy: Policy, memory: LedgerMemory) -> None:
    earlier = uncharged(policy, memory.sealed_drafts(policy.dataset))
    drafts = [*earlier, *filter(None, [policy.draft])]
    if earlier and _epsilon_of(drafts, policy) > (policy.budget.epsilon or 0):
        raise InputError(
            "this bundle must also pay for the drafts of earlier ones that were never unlocked, "
            f"and all of them cost {_cost(drafts)}, which is more than [budget] has. Raise that; "
            "or, if nobody else has seen those bundles, use `liop seal --unsafe-forget-drafts`"
        )


def require_later_drafts_paid(bundle: OpenBundle[int], memory: LedgerMemory) -> None:
    """Before the first service, any draft may be sealed. The bundle that starts it pays for all."""
    policy = bundle.policy
    if memory.recall(policy.dataset.name):
        return
    paid = {draft.id for draft in bundle.secrets.drafts}
    if any(one.id not in paid for one in uncharged(policy, memory.sealed_drafts(policy.dataset))):
        raise InputError(
            "another draft of this dataset was sealed after this bundle, which does not pay for "
            "it. Give the later bundle, or seal this policy again"
        )


def uncharged(policy: Policy, sealed: Iterable[Draft]) -> list[Draft]:
    """A bundle shows its dictionary while it is locked, so the next one pays for its draft."""
    own = policy.draft.id if policy.draft else None
    return [draft for draft in sealed if draft.id != own and policy.has_mode("private")]


def charging_warning(earlier: Sequence[Draft]) -> str:
    return (
        "this bundle also pays for the drafts of earlier ones that have not been unlocked with a "
        f"private tool, unless the ledger has them already: {_cost(earlier)}. If nobody else has "
        "seen those bundles, seal again with --unsafe-forget-drafts"
    )


def _cost(drafts: Sequence[Draft]) -> str:
    rho, delta = sum(one.rho for one in drafts), sum(one.delta for one in drafts)
    return f"a rho of {rho:g} and a delta of {delta:g}"


def _epsilon_of(drafts: Sequence[Draft], policy: Policy) -> float:
    delta_left = (policy.budget.delta or 0) - sum(one.delta for one in drafts)
    return epsilon_for(sum(one.rho for one in drafts), delta_left) if delta_left > 0 else math.inf

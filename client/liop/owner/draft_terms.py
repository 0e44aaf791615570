"""A drawn dictionary is private only for the people and the budget that it was drawn for."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from liop.owner.ledger_memory import LedgerMemory
from liop_protocol.errors import InputError
from liop_protocol.stored.manifest import Manifest
from liop_protocol.stored.policy import Draft, Policy
from liop_protocol.zcdp import epsilon_for


def protected(table: Mapping[str, Any]) -> str:
    """Whose its rows are, from a table's keys."""
    if link := table.get("belongs_to"):
        return f"{link['key']} in {link['table']}"
    return "nobody" if table.get("public") else str(table.get("person", "each row"))


def require_terms_kept(policy: Policy) -> None:
    draft, budget = policy.draft, policy.budget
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
    spent = epsilon_for(draft.rho, (budget.delta or 0) - draft.delta)
    if spent > (budget.epsilon or 0):
        raise InputError(
            f"drawing the dictionary cost epsilon {spent:.2f}, which is more than "
            "`budget.epsilon`. Raise that, or declare the dictionary yourself and remove [draft]"
        )


def refuse_new_draft(policy: Policy, memory: LedgerMemory, previous: Manifest | None) -> None:
    """A seal cannot see what is left, and a bundle shows its dictionary before any node does."""
    known = memory.recall(policy.dataset.name)
    if not (policy.draft and policy.has_mode("private") and known and (known.drafts or previous)):
        return  # an earlier release did not record which drafts it served
    sealed = [*memory.sealed_drafts(policy.dataset), previous and previous.draft]
    if policy.draft.id not in {*known.drafts, *(one.id for one in sealed if one)}:
        raise InputError(
            f"{policy.dataset.name} has been in service, and this new draft would be charged even "
            "if that passes `budget.epsilon`. Edit the policy that is in service; or see with "
            f"`liop budget` that a rho of {policy.draft.rho:g} is left, and pass --unsafe-new-draft"
        )


def uncharged(policy: Policy, sealed: Iterable[Draft]) -> list[Draft]:
    """A bundle shows its dictionary while it is locked, so the next one pays for its draft."""
    own = policy.draft.id if policy.draft else None
    return [draft for draft in sealed if draft.id != own and policy.has_mode("private")]


def charging_warning(earlier: Sequence[Draft]) -> str:
    rho, delta = sum(one.rho for one in earlier), sum(one.delta for one in earlier)
    return (
        "this bundle also pays for the drafts of earlier ones that have not been unlocked with a "
        f"private tool, unless the ledger has them already: a rho of {rho:g}, and {delta:g} of "
        "`budget.delta`, which must be larger. If nobody else has seen those bundles, seal again "
        "with --unsafe-forget-drafts"
    )

"""A simulation has its ledger at hand, so it sees before a seal whether a new draft fits."""

import contextlib
from pathlib import Path

from liop.owner.draft_terms import uncharged
from liop.owner.ledger_memory import LedgerMemory
from liop_enclave.ledger import budgets
from liop_enclave.ledger.accounts import Account, Accounts
from liop_parent.sqlite_store import LedgerFile
from liop_protocol.errors import InputError, LiopError
from liop_protocol.stored.ledger import (
    EPSILON_UNITS,
    GENESIS,
    Event,
    chain_key,
    open_entry,
    record_hash,
)
from liop_protocol.stored.manifest import dataset_id
from liop_protocol.stored.policy import Policy
from liop_protocol.unmeasured.trusted.sealing import ledger_key
from liop_protocol.unmeasured.trusted.secret_key import SecretKey


def require_room_for_drafts(policy: Policy, owner: SecretKey, ledger: Path) -> None:
    memory = LedgerMemory(owner, simulated=True)
    known = memory.recall(policy.dataset.name)
    drafts = [*uncharged(policy, memory.sealed_drafts(policy.dataset)), policy.draft]
    new = [one for one in drafts if one and not (known and one.id in known.drafts)]
    if not (new and policy.has_mode("private")):
        return
    accounts, total = _accounts_in(ledger, owner, policy.dataset.name), Account(None)
    if not (new := [one for one in new if one.id not in accounts.draft_ids]):
        return
    for draft in new:
        rho = budgets.rho_cost(draft.rho)
        accounts.apply(
            Event(decision="drafted", draft_id=draft.id, rho_billionths=rho, delta=draft.delta)
        )
    if (delta := float(accounts.concentrated[total].delta)) >= (policy.budget.delta or 0):
        raise _no_room("delta", f"{delta:g}")
    spent = budgets.epsilon_spent(policy, accounts, total)
    if spent > (budgets.limit(policy, accounts, total) or 0) / EPSILON_UNITS:
        raise _no_room("epsilon", f"{spent:.2f}")


def _no_room(key: str, spent: str) -> InputError:
    return InputError(
        f"a new draft would bring the {key} spent on these people to {spent}, for which "
        f"`budget.{key}` has no room, so nothing was sealed. Edit the policy that was in service, "
        "or raise that limit"
    )


def _accounts_in(ledger: Path, owner: SecretKey, dataset: str) -> Accounts:
    accounts, position, previous = Accounts(), 0, GENESIS
    if not ledger.exists():
        return accounts
    key = chain_key(ledger_key(owner, dataset), "")
    try:
        with contextlib.closing(LedgerFile(ledger)) as file:
            while page := file.read(dataset_id(owner.public_bytes, dataset).hex(), position):
                for record in page:
                    accounts.apply(open_entry(key, record, position, previous).event)
                    position, previous = position + 1, record_hash(record)
    except LiopError as error:
        raise type(error)(f"{ledger}: {error}") from None
    return accounts

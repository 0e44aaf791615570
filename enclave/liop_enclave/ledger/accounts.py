"""What the ledger's events add up to: who spent what, and what the owner added or took away."""

from collections import ChainMap, Counter
from collections.abc import MutableMapping
from decimal import Decimal
from typing import NamedTuple

import msgspec

from liop_protocol.stored.ledger import EPSILON_UNITS, Event, FedBatch
from liop_protocol.zcdp import RHO_UNITS


class Account(NamedTuple):
    """No agent means the total over all agents. No tool means epsilon, which tools share."""

    agent: str | None
    tool: str | None = None
    field: str | None = None
    session: str | None = None

    @property
    def whose(self) -> str:
        return "your" if self.agent else "the shared"


class Concentrated(NamedTuple):
    """What an account has spent under zCDP. Its pure epsilon was all spent before this."""

    rho: Decimal = Decimal(0)
    delta: Decimal = Decimal(0)


class Accounts(msgspec.Struct):
    """Every field is a table whose values never change in place. Checkpoints hold them all."""

    spending: MutableMapping[Account, int] = {}
    concentrated: MutableMapping[Account, Concentrated] = {}
    draft_ids: MutableMapping[str, None] = {}
    grants: MutableMapping[Account, int] = {}
    grant_ids: MutableMapping[str, None] = {}
    batches: MutableMapping[str, FedBatch] = {}
    # The dataset's version in each bundle that `batches` names.
    fed_versions: MutableMapping[str, int] = {}
    # The last version of the dataset that is closed to an agent, on one tool or on all.
    revocations: MutableMapping[Account, int] = {}

    def spent(self, account: Account) -> int:
        return self.spending.get(account, 0)

    def granted(self, account: Account) -> int:
        own = self.grants.get(account._replace(session=None), 0)
        if account.field is None:
            return own
        return own + self.grants.get(Account(account.agent, account.tool), 0)

    def last_batch(self, manifest_hash: str) -> FedBatch | None:
        return self.batches.get(manifest_hash)

    def revoked_through(self, agent: str | None, tool: str | None) -> int:
        return max(self.revocations.get(Account(agent, scope), -1) for scope in (tool, None))

    def apply(self, event: Event, dataset_version: int = 0) -> None:
        if event.decision == "charged":
            for field in event.fields:
                self._spend(Account(event.agent, event.tool, field, event.session), 1)
            if event.is_private_charge:
                self._spend_privacy(Account(event.agent), event)
                self._spend_privacy(Account(None), event)
        elif event.draft_id and event.draft_id not in self.draft_ids:
            self.draft_ids[event.draft_id] = None
            self._spend_privacy(Account(None), event)
        elif event.decision == "import":
            for raised in event.adjustments:
                self._spend(Account(raised.agent, raised.tool, raised.field), raised.count)
        elif event.decision == "top_up" and event.grant_id is not None:
            self.grant_ids[event.grant_id] = None
            account = Account(event.agent, event.tool, *event.fields[:1])
            amount = event.queries if event.tool else event.epsilon_millionths
            self.grants[account] = self.grants.get(account, 0) + amount
        elif event.decision == "revoked":
            through = max(event.through_version, self.revoked_through(event.agent, event.tool))
            self.revocations[Account(event.agent, event.tool)] = through
        elif event.batch:
            last = self.last_batch(event.batch.manifest_hash)
            if last is None or event.batch.number > last.number:
                self.batches[event.batch.manifest_hash] = event.batch
                self.fed_versions[event.batch.manifest_hash] = dataset_version

    def draft(self) -> "Accounts":
        """A view whose changes do not reach these accounts."""
        return Accounts(*(ChainMap({}, table) for table in msgspec.structs.astuple(self)))

    def spending_with_sessions_as(self, session: str | None) -> dict[Account, int]:
        """What each agent spent in all its sessions is added up under this one."""
        merged: Counter[Account] = Counter()
        for account, amount in self.spending.items():
            merged[account._replace(session=account.session and session)] += amount
        return dict(merged)

    def _spend(self, account: Account, amount: int) -> None:
        for payer in (account, account._replace(agent=None, session=None)):
            self.spending[payer] = self.spent(payer) + amount

    def _spend_privacy(self, payer: Account, event: Event) -> None:
        pure = event.epsilon_millionths
        if event.rho_billionths or event.delta or payer in self.concentrated:
            rho, delta = self.concentrated.get(payer, Concentrated())
            rho += Decimal(event.rho_billionths) / RHO_UNITS
            rho += Decimal(pure**2) / EPSILON_UNITS**2 / 2  # what a pure epsilon implies
            self.concentrated[payer] = Concentrated(rho, delta + Decimal(repr(event.delta)))
            pure = 0
        self.spending[payer] = self.spent(payer) + pure

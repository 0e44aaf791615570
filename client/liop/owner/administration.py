"""The owner's calls to a running node."""

import contextlib
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import NoneType
from typing import Self

import msgspec

from liop.connection.forks import CopiedApart
from liop.connection.loop import wait
from liop.connection.profile import Profile, as_profile
from liop.connection.sessions import DEFAULT_TIMEOUT_SECONDS, Connection, Session
from liop.disk.files import PathLike
from liop.disk.key_file import as_key
from liop.owner import kept_bundles
from liop.owner.bundle_files import bundle_header, look_into
from liop.owner.draft_terms import require_later_drafts_paid
from liop.owner.ledger_lookout import Lookout
from liop.owner.ledger_memory import LedgerMemory
from liop.owner.notes import decode_notes
from liop_protocol import codec, limits
from liop_protocol.errors import (
    InputError,
    LiopError,
    RefusedError,
    UnavailableError,
    VerificationError,
)
from liop_protocol.keys import verify_signature
from liop_protocol.session.administration import Grant, Spending, revocation_terms
from liop_protocol.session.messages import (
    AskSpending,
    ImportSpending,
    ReadLedger,
    Revoke,
    TopUp,
    Unlock,
)
from liop_protocol.stored import receipt
from liop_protocol.stored.batch import WOULD_DROP_ROWS
from liop_protocol.stored.ledger import (
    GENESIS,
    Adjustment,
    Entry,
    Event,
    chain_key,
    open_entry,
    record_hash,
)
from liop_protocol.stored.manifest import Manifest, dataset_id
from liop_protocol.stored.policy import ANYONE
from liop_protocol.unmeasured.trusted.sealing import data_key, ledger_key
from liop_protocol.unmeasured.trusted.secret_key import SecretKey, parse_public_key

# LIOP's own form: client, then tool, then field, then the number of queries.
QueryCounts = dict[str, dict[str, dict[str, codec.Count]]]

# A version from here up is the time of sealing, in milliseconds. A lower one was chosen by hand.
_FIRST_TIMED_VERSION = 10**12


@dataclass(frozen=True)
class AuditLog:
    """One ledger, checked from its first entry to the head that the enclave signed."""

    chain: str
    head: bytes
    entries: list[Entry]


@dataclass(frozen=True)
class Revoked:
    # Those that admitted the agent until now.
    tools: list[str]
    # A bundle with a later version admits the agent again, once it has been granted again.
    through_version: int


class Owner(CopiedApart):
    """Its calls note where each ledger ends, and refuse a ledger that has since lost that end.

    `unsafe_accept_ledger` takes the ledger as it is, with whatever budgets that refills.
    """

    def __init__(
        self,
        profile: Profile | PathLike,
        *,
        key: SecretKey | PathLike | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        self._profile = as_profile(profile)
        self._connection = Connection(self._profile, as_key(key) if key else None, timeout)
        owner = self._connection.require_owner("this")
        self._key = owner
        self._memory = LedgerMemory(owner, simulated=bool(self._profile.simulated_root_sha256))
        self._lookout = Lookout(self._profile, self._memory)

    def unlock(
        self,
        bundle: PathLike,
        *,
        unsafe_allow_simulated: bool = False,
        unsafe_accept_ledger: bool = False,
        unsafe_serve_older: bool = False,
        unsafe_serve_withdrawn: bool = False,
        drop_fed_rows: bool = False,
    ) -> Manifest:
        """Attest the enclave, then send it the key to this bundle, which the parent must hold.

        A bundle that lacks rows which another was fed is served only with `drop_fed_rows`, and
        one from before a fold took people out only with `unsafe_serve_withdrawn`. Any other that
        is older than the last one served takes `unsafe_serve_older`.
        """
        if self._profile.simulated_root_sha256 and not unsafe_allow_simulated:
            raise InputError(
                "the profile trusts a root other than AWS's, so whoever runs that node would get "
                "the data; to go on regardless, pass --unsafe-allow-simulated"
            )
        signed = bundle_header(bundle).manifest
        manifest = signed.open()
        if manifest.dataset_id != self._dataset_id:
            raise InputError(f"{bundle} is not the profile's dataset, sealed with this key")
        if manifest.dataset_version < self._profile.min_dataset_version:
            raise InputError(f"{bundle} is older than the profile's `min_dataset_version`")
        self._memory.check_writable()
        opened = look_into(bundle, self._key)
        policy = opened.policy
        if not unsafe_serve_withdrawn:
            self._memory.check_withdrawals(policy.dataset.name, decode_notes(opened.secrets.notes))
        if not unsafe_accept_ledger:
            self._memory.check(manifest)
            self._memory.check_policy(manifest, policy)
        if not (unsafe_serve_older or unsafe_serve_withdrawn or drop_fed_rows):
            self._memory.check_not_older(manifest)
        require_later_drafts_paid(opened, self._memory)
        # The node may still serve the very version that this bundle is to replace.
        connection = Connection(
            self._profile.replace(min_dataset_version=0), self._key, self._connection.timeout
        )
        seen, recipients = self._lookout.seen(unsafe_accept_ledger), set()
        request = Unlock(signed.hash, data_key(self._key, signed), seen, drop_fed_rows)

        async def send(session: Session) -> None:
            # Else the parent could feign a lost session, and so keep a second enclave unlocked.
            recipients.add(session.attested.statement.receipt_key)
            if len(recipients) > 1:
                raise UnavailableError("another enclave has taken the first one's place")
            with self._lookout.explaining_rewind(unsafe_accept_ledger):
                await session.ask(request, NoneType)
            session.renew_at = 0  # it was opened on the version before

        try:
            wait(connection.in_session(send))
            self._memory.note_served(manifest, policy)
            wait(
                connection.in_session(
                    lambda session: self._lookout.look(session, unsafe_accept_ledger)
                )
            )
        except UnavailableError as error:
            if not recipients:
                raise
            raise UnavailableError(f"{error}. An enclave may have received the key") from None
        except RefusedError as error:
            if error.message != WOULD_DROP_ROWS:
                raise
            advice = kept_bundles.way_back(Path(bundle), manifest, self._memory)
            raise RefusedError(error.rule, f"{error}. {advice}") from None
        finally:
            connection.close()
        # With either flag, no ledger has shown that they are not needed.
        if not (unsafe_accept_ledger or drop_fed_rows):
            kept_bundles.forget_unfed(Path(bundle), manifest, self._memory)
        return manifest

    def check_ledger(self) -> None:
        """Only look. Spending up to now can then not be undone by putting an older ledger back."""
        wait(self._connection.in_session(self._lookout.look))

    def revoke(self, agent: str, tools: Sequence[str] = ()) -> Revoked:
        """Shut `agent` out of these tools, or of all, on every node that shares the ledger.

        It holds until you `grant` the agent again, and seal.
        """
        if agent != ANYONE and not agent.startswith("oauth:"):
            parse_public_key(agent)  # the operator reads the ledger, and people paste secret keys

        async def send(session: Session) -> Revoked:
            sealed = self._memory.seals(self._profile.dataset).highest_version
            through, admitted = max(session.manifest.dataset_version, sealed), []
            if through >= _FIRST_TIMED_VERSION:  # also a bundle that was sealed on another machine
                through = max(through, time.time_ns() // 1_000_000)
            for tool in list[str | None](tools) or [None]:
                terms = revocation_terms(self._dataset_id, agent, tool, through)
                request = Revoke(agent, tool, through, self._key.sign("revocation", terms))
                admitted += (await session.ask(request, list[str]))[0]
            with contextlib.suppress(LiopError):  # it has acted, whatever this finds
                self._memory.note_revoked(session.manifest, agent, tools, through)
                await self._lookout.look(session)
            return Revoked(admitted, through)

        return wait(self._connection.in_session(send))

    def spending(self) -> list[Spending]:
        self.check_ledger()
        return wait(self._connection.ask(AskSpending(), list[Spending]))

    def top_up(
        self,
        agent: str | None,
        *,
        tool: str | None = None,
        field: str | None = None,
        queries: int = 0,
        epsilon: float | None = None,
    ) -> None:
        """Raise an agent's limit, or with `agent=None` the limit on all agents together."""
        fields = {"agent": agent, "tool": tool, "field": field, "queries": queries}
        unique = {"id": secrets.token_bytes(16), "dataset_id": self._dataset_id}
        try:
            grant = codec.encode(msgspec.convert(fields | unique | {"epsilon": epsilon}, Grant))
        except msgspec.ValidationError as error:
            raise InputError(f"not a valid top-up: {error}") from None
        self.check_ledger()
        wait(self._connection.ask(TopUp(grant, self._key.sign("top-up", grant)), NoneType))

    def export_counts(self) -> QueryCounts:
        counts: QueryCounts = {}
        for row in self.spending():
            if row.agent and row.tool and row.field:
                counts.setdefault(row.agent, {}).setdefault(row.tool, {})[row.field] = int(
                    row.spent
                )
        return counts

    def import_counts(self, counts: Mapping[str, Mapping[str, Mapping[str, int]]]) -> int:
        """Raise spending to these counts; nothing is lowered. Returns the queries added."""
        try:
            checked = msgspec.convert(counts, QueryCounts)
        except msgspec.ValidationError as error:
            raise InputError(
                f"expected client, then tool, then field, then count: {error}"
            ) from None
        flat = tuple(_flatten(checked))
        size = limits.MAX_IMPORT_COUNTS
        self.check_ledger()
        added = sum(
            wait(self._connection.ask(ImportSpending(flat[start : start + size]), int))
            for start in range(0, len(flat), size)
        )
        self.check_ledger()
        return added

    def audit(self, *, unsafe_accept_ledger: bool = False) -> list[AuditLog]:
        async def fetch(session: Session) -> list[AuditLog]:
            heads = await self._lookout.look(session, unsafe_accept_ledger)
            return [await self._audit_chain(session, head) for head in heads]

        return wait(self._connection.in_session(fetch))

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _dataset_id(self) -> bytes:
        return dataset_id(self._key.public_bytes, self._profile.dataset)

    async def _audit_chain(self, session: Session, head: receipt.Head) -> AuditLog:
        key = chain_key(ledger_key(self._key, self._profile.dataset), head.chain)
        entries: list[Entry] = []
        previous = GENESIS
        while len(entries) < head.length:
            page, _ = await session.ask(ReadLedger(head.chain, len(entries)), list[bytes])
            if not page:
                raise VerificationError(
                    f"the ledger ends after {len(entries)} records; the enclave wrote {head.length}"
                )
            for record in page[: head.length - len(entries)]:
                entries.append(open_entry(key, record, len(entries), previous))
                self._verify_revocation(entries[-1].event)
                previous = record_hash(record)
        if previous != head.hash:
            raise VerificationError("the ledger does not end at the head that the enclave signed")
        return AuditLog(head.chain, head.hash, entries)

    def _verify_revocation(self, event: Event) -> None:
        if event.decision == "revoked":
            agent, signature = str(event.agent), bytes.fromhex(event.signature)
            terms = revocation_terms(self._dataset_id, agent, event.tool, event.through_version)
            verify_signature(self._key.public_bytes, signature, "revocation", terms)


def _flatten(counts: QueryCounts) -> Iterator[Adjustment]:
    for agent, tools in counts.items():
        for tool, fields in tools.items():
            for field, count in fields.items():
                yield Adjustment(agent, tool, field, count)

"""The chain of batches: the owner adds to it, the parent keeps it, and the ledger pins its head."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from typing import TypeVar

from msgspec.structs import replace

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.data.version import Version
from liop_enclave.dataset.live_tables import LiveTables
from liop_enclave.ledger.accounts import Accounts
from liop_enclave.ledger.chain import Ledger
from liop_protocol import codec, limits
from liop_protocol.errors import (
    FormatError,
    InputError,
    LiopError,
    RefusedError,
    Rule,
    UnavailableError,
    VerificationError,
)
from liop_protocol.link.frames import Call, FaultError, Method
from liop_protocol.link.parent_calls import BatchPage, ReadBatches, WriteBatch, WriteHeartbeat
from liop_protocol.session.messages import FeedPosition
from liop_protocol.stored import batch as batches
from liop_protocol.stored.batch import Batch, Deliveries, Header, Heartbeat, Mark, Rows
from liop_protocol.stored.bundle import OpenBundle
from liop_protocol.stored.ledger import Event, FedBatch

T = TypeVar("T")

_HASH_BYTES, _MOST_UNJOINED_BYTES = 32, 16 * limits.MIB


class Feed:
    def __init__(
        self,
        bundle: OpenBundle[SharedBuffer],
        manifest_hash: bytes,
        data_key: bytes,
        parent: Call,
        now_ms: Callable[[], int],
    ) -> None:
        self.head = Mark(0, manifest_hash)
        self.table = LiveTables(bundle.policy, bundle.tables, self.head, bundle.secrets.spare_rows)
        # The newest one whose head this node holds.
        self.heartbeat: Heartbeat | None = None
        # Each is set when the table or the heartbeat changes.
        self.listeners: set[asyncio.Event] = set()
        self.is_superseded = False
        self._owner_key, self._manifest_hash = bundle.manifest.owner_key, manifest_hash
        self._pads = bundle.policy.has_mode("private")
        self._key = batches.feed_key(data_key)
        self._parent, self._now_ms = parent, now_ms
        self._hashes = bytearray(manifest_hash)
        self._folded, self._notes = bundle.secrets.folded, bundle.secrets.notes
        self._deliveries = Deliveries()
        # The batches since the last checkpoint, which ended at `_run_after`.
        self._run: list[Rows] = []
        self._run_after, self._run_bytes, self._checkpoints = self.head, 0, 0
        self._unjoined: list[tuple[Rows, int]] = []
        self._lock = asyncio.Lock()

    async def restore(self) -> None:
        """Go as far as the checkpoints do. Call it before anything else."""
        while True:
            request = ReadBatches(self._manifest_hash, self._checkpoints + 1, checkpoints=True)
            page = await self._ask(Method.BATCH_READ, request, BatchPage)
            if not page.batches:
                return
            from liop_enclave.dataset.checkpoints import open_checkpoint

            for sealed in page.batches:
                if not (saved := open_checkpoint(sealed, self._key, self.head)):
                    return
                for rows in saved.steps:
                    self.table.deliver(self._deliveries.take(rows), saved.last_change)
                self._deliveries.bookmarks = {one.source: one for one in saved.bookmarks}
                self._hashes += saved.hashes
                number = self.head.number + len(saved.hashes) // _HASH_BYTES
                self.head = self._run_after = Mark(number, saved.hashes[-_HASH_BYTES:])
                self._checkpoints += 1

    async def take_over(self, ledger: Ledger, *, drops_rows: bool) -> None:
        """Refuse to serve a bundle that lacks rows which another was fed, unless `drops_rows`."""
        own, known = self._manifest_hash.hex(), ledger.accounts.batches
        if own in known:
            successors = list(known.values())[list(known).index(own) + 1 :]
            if any(one.number for one in successors) and not drops_rows:
                raise RefusedError(Rule.BAD_REQUEST, batches.SUPERSEDED)
            return

        def is_older(accounts: Accounts) -> bool:
            return ledger.dataset_version < list(accounts.fed_versions.values())[-1]

        def decide(accounts: Accounts) -> Event:
            last = list(accounts.batches.values())[-1]
            # At number 0, a hash says that the bundle itself holds rows that were once fed.
            # A seal that drops fed rows speaks only of the bundles before it.
            if not last.hash or (self._folded is None and (drops_rows or not is_older(accounts))):
                return Event(decision="fed", batch=FedBatch(own, 0, ""))
            if drops_rows or (self._folded or {}).get(last.manifest_hash, -1) >= last.number:
                return Event(decision="fed", batch=FedBatch(own, 0, own))
            return Event(decision="refused", rule=Rule.BAD_REQUEST)

        if known and (await ledger.record(decide)).entry.event.rule:
            cause = batches.SUPERSEDED if is_older(ledger.accounts) else batches.WOULD_DROP_ROWS
            raise RefusedError(Rule.BAD_REQUEST, cause)

    async def version(self, ledger: Ledger) -> Version:
        """The table, with at least every batch that `ledger` is known to name."""
        await self.keep_up(ledger)
        return await self.table.version()

    async def position(self, ledgers: Iterable[Ledger]) -> FeedPosition:
        await self.look()
        await self.agree_with(ledgers)
        return self._position(notes=self._notes)

    async def append(self, data: bytes, ledgers: Iterable[Ledger]) -> FeedPosition:
        """Answers once the batch is stored and pinned. The same batch again changes nothing."""
        header, batch = batches.verify_batch(data, self._owner_key, self._manifest_hash)
        mark = Mark(header.number, batch.hash)
        async with self._lock:
            try:
                if header.number > self.head.number + 1:
                    await self._catch_up()
                if header.number > self.head.number:
                    await self._store(header, batch, data)
            except (UnavailableError, VerificationError) as error:
                raise _cannot(f"store batch {header.number}", error) from None
        if not self._holds(mark):
            await self.agree_with(ledgers)
            return self._position(place_was_taken=True)
        fed = FedBatch(self._manifest_hash.hex(), mark.number, mark.hash.hex())

        def pin(accounts: Accounts) -> Event:
            # A longer fork must not take the pin from a batch that was acknowledged.
            pinned = self._pinned(accounts)
            is_fork = pinned and pinned.number <= mark.number and not self._holds(pinned)
            has_successor = fed.manifest_hash in list(accounts.batches)[:-1]
            if is_fork or has_successor:
                return Event(decision="refused", rule=Rule.LEDGER)
            return Event(decision="fed", batch=fed)

        for ledger in ledgers:
            refused = (await ledger.record(pin)).entry.event.rule
            await self.keep_up(ledger)
            if refused or self.is_superseded:
                raise RefusedError(Rule.LEDGER, "another bundle has taken this one's place")
        return self._position()

    async def beat(self, data: bytes, ledgers: Iterable[Ledger]) -> FeedPosition:
        """The reply names what any feed has added, for this one to sign next time."""
        heartbeat = batches.verify_heartbeat(data, self._owner_key, self._manifest_hash)
        if not self._holds(heartbeat.head):
            await self.look()
        self._hear(heartbeat)
        await self.agree_with(ledgers)
        request = WriteHeartbeat(self._manifest_hash, data)
        try:
            await self._ask(Method.HEARTBEAT_WRITE, request, bool)
        except UnavailableError as error:
            raise _cannot("store the heartbeat", error) from None
        return self._position()

    async def look(self) -> None:
        """Take whatever the parent's store has beyond the head."""
        async with self._lock:
            try:
                await self._catch_up()
            except LiopError as error:
                raise _cannot(f"read batch {self.head.number + 1}", error) from None

    async def agree_with(self, ledgers: Iterable[Ledger]) -> None:
        for ledger in ledgers:
            await ledger.refresh()
            await self.keep_up(ledger)

    def _pinned(self, accounts: Accounts) -> Mark | None:
        last = accounts.last_batch(self._manifest_hash.hex())
        return Mark(last.number, bytes.fromhex(last.hash)) if last and last.number else None

    async def keep_up(self, ledger: Ledger) -> None:
        """Take every batch that `ledger` is known to name, or refuse."""
        pinned = self._pinned(ledger.accounts)
        if pinned is None:
            return
        if pinned.number > self.head.number:
            await self.look()
        if not self._holds(pinned):
            raise RefusedError(
                Rule.LEDGER,
                f"the ledger names batch {pinned.number}, which the parent withholds or has "
                "replaced, so nothing runs",
            )

    async def _store(self, header: Header, batch: Batch, data: bytes) -> None:
        rows = self._open_next(header, batch)
        request = WriteBatch(self._manifest_hash, header.number, data)
        if await self._ask(Method.BATCH_WRITE, request, bool):
            await self._apply(rows, batch, len(data))
            return
        await self._catch_up()
        if self.head.number < header.number:
            raise VerificationError("the parent says that its place is taken, and shows no batch")

    async def _catch_up(self) -> None:
        while True:
            request = ReadBatches(self._manifest_hash, self.head.number + 1)
            page = await self._ask(Method.BATCH_READ, request, BatchPage)
            for data in page.batches:
                header, batch = batches.verify_batch(data, self._owner_key, self._manifest_hash)
                await self._apply(self._open_next(header, batch), batch, len(data))
            if not page.batches:
                break
        if page.heartbeat:
            self._hear(
                batches.verify_heartbeat(page.heartbeat, self._owner_key, self._manifest_hash)
            )

    async def _ask(self, method: Method, request: object, shape: type[T]) -> T:
        try:
            return codec.decode(await self._parent(method, codec.encode(request)), shape, "it")
        except (FaultError, FormatError):
            raise UnavailableError("the parent's store failed; its log says why") from None

    def _open_next(self, header: Header, batch: Batch) -> Rows:
        if (header.number, header.previous) != (self.head.number + 1, self.head.hash):
            raise VerificationError(
                f"batch {header.number} does not follow batch {self.head.number}"
            )
        if header.number > limits.MAX_BATCHES:
            raise InputError(f"a bundle takes {limits.MAX_BATCHES:,} batches; see `liop fold`")
        rows = batches.decrypt_rows(header, batch, self._key)
        self.table.check(rows, self._deliveries.before(rows))
        return rows

    async def _apply(self, rows: Rows, batch: Batch, size: int) -> None:
        await self._add_to_run(rows, size)
        self.head = Mark(self.head.number + 1, batch.hash)
        self._hashes += self.head.hash
        # Under a private tool, nobody may see whether a delivery had rows.
        if (delivery := self._deliveries.take(rows)) or (self._pads and not rows.more):
            self.table.deliver(delivery, self.head)
            self.stir()
        if self._pads:
            await self._hold_until_joined(rows, size)

    async def _hold_until_joined(self, rows: Rows, size: int) -> None:
        """With or without rows, each batch stays in memory until a join at a public time."""
        self._unjoined.append((rows, size))
        if not rows.more and sum(size for _, size in self._unjoined) > _MOST_UNJOINED_BYTES:
            await self.table.own_version()
            self._unjoined.clear()

    async def _add_to_run(self, rows: Rows, size: int) -> None:
        is_full = self._run_bytes + size > limits.CHECKPOINT_RUN_BYTES
        if is_full or len(self._run) == limits.CHECKPOINT_EVERY_BATCHES:
            await self._end_run()
        self._run.append(rows)
        self._run_bytes += size

    async def _end_run(self) -> None:
        from liop_enclave.dataset.checkpoints import FeedCheckpoint, merged, seal_checkpoint

        hashes = bytes(self._hashes[-len(self._run) * _HASH_BYTES :])
        bookmarks = list(self._deliveries.bookmarks.values())
        saved = FeedCheckpoint(hashes, merged(self.table, self._run), self.table.batch, bookmarks)
        sealed = seal_checkpoint(saved, self._key, self._run_after, self._run_bytes * self._pads)
        self._run, self._run_after, self._run_bytes = [], self.head, 0
        self._checkpoints += 1
        request = WriteBatch(self._manifest_hash, self._checkpoints, sealed, checkpoint=True)
        with contextlib.suppress(UnavailableError):  # the next node to start writes it
            await self._ask(Method.BATCH_WRITE, request, bool)

    def _hear(self, heartbeat: Heartbeat) -> None:
        is_newer = self.heartbeat is None or heartbeat.time_ms > self.heartbeat.time_ms
        if is_newer and self._holds(heartbeat.head):
            self.heartbeat = heartbeat
            self.stir()

    def stir(self) -> None:
        for listener in self.listeners:
            listener.set()

    def _holds(self, mark: Mark) -> bool:
        start = mark.number * _HASH_BYTES
        return self._hashes[start : start + _HASH_BYTES] == mark.hash

    def _position(self, *, place_was_taken: bool = False, notes: bytes = b"") -> FeedPosition:
        position = FeedPosition(
            head=self.head,
            rows=self.table.rows,
            # The next heartbeat is dated by this, and must count even if the clock was set back.
            time_ms=max(self._now_ms(), self.heartbeat.time_ms + 1 if self.heartbeat else 0),
            bookmarks=tuple(self._deliveries.bookmarks.values()),
            notes=notes,
            place_was_taken=place_was_taken,
        )
        spare = limits.BOOKMARKS_BYTES + len(notes) - len(codec.encode(position))
        return replace(position, padding=bytes(spare * self._pads))


def _cannot(action: str, error: LiopError) -> RefusedError:
    """In our words alone: a parser's would quote the parent, inside a sealed refusal."""
    reason = "what the parent holds is damaged" if isinstance(error, FormatError) else error
    return RefusedError(Rule.LEDGER, f"the node cannot {action}: {reason}")

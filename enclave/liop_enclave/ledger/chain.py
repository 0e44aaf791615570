"""The ledger: decides on the latest spending, and answers only once the decision is durable."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from liop_enclave.ledger.accounts import Accounts
from liop_enclave.ledger.checkpoints import LedgerCheckpoint, open_checkpoint, seal_checkpoint
from liop_enclave.ledger.kept_answers import KeptAnswer
from liop_enclave.ledger.stores import Store
from liop_protocol import codec, limits
from liop_protocol.errors import LiopError, RefusedError, Rule, UnavailableError, VerificationError
from liop_protocol.stored.ledger import (
    CHECKPOINT,
    GENESIS,
    Entry,
    Event,
    SeenHead,
    chain_key,
    open_entry,
    record_hash,
    seal_entry,
)


@dataclass(frozen=True)
class Written:
    entry: Entry
    hash: bytes


# Only reads the accounts, and says what to record. It may run again, if another node writes first.
Decide = Callable[[Accounts], Event]


@dataclass
class Books:
    """All that is known of one chain. Versions of a dataset that write to it share these."""

    accounts: Accounts = field(default_factory=Accounts)
    length: int = 0
    head: bytes = GENESIS
    last_time_ms: int = 0
    # The last heads that the owner was shown. It will ask whether the chain still has one.
    shown: list[bytes] = field(default_factory=list)
    checkpoint_at: int = limits.CHECKPOINT_EVERY_RECORDS
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Ledger:
    def __init__(
        self, store: Store, key: bytes, chain: str, dataset_version: int, now_ms: Callable[[], int]
    ) -> None:
        self.chain = chain
        self.books = Books()
        # Why the store last failed, until a write succeeds.
        self.failure: str | None = None
        self.dataset_version = dataset_version
        self._store = store
        self._key = chain_key(key, chain)
        self._now_ms = now_ms
        self._waiting: deque[tuple[Decide, asyncio.Future[Written]]] = deque()
        self._writer: asyncio.Task[None] | None = None

    @property
    def accounts(self) -> Accounts:
        return self.books.accounts

    async def record(self, decide: Decide) -> Written:
        """Raises RefusedError if the decision could not be made durable."""
        self._waiting.append((decide, written := asyncio.Future[Written]()))
        # One task writes for everybody: decisions that arrive together share a transaction,
        # and a caller who hangs up cannot interrupt a write.
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_waiting())
        return await written

    async def note(self, event: Event) -> None:
        """Record a refusal. If that fails the caller is refused all the same."""
        with contextlib.suppress(RefusedError):
            await self.record(lambda _: event)

    async def refresh(self) -> None:
        async with self.books.lock:
            try:
                await self._catch_up()
            except Exception as error:
                raise self._failed(error) from None

    async def resume(self, seen: SeenHead | None) -> None:
        """Read the chain to its end, and refuse it unless it passes through `seen`."""
        books = self.books
        try:
            async with books.lock:
                if not books.length:
                    await self._restore()
                await self._catch_up()
            if books.length and not await self._is_stored(books.length, books.head):
                raise self._lacks(f"entry {books.length - 1}, which this enclave has read")
            if seen and not await self._passes_through(seen):
                raise self._lacks(f"entry {seen.length - 1} as its owner last saw it")
        except Exception as error:
            raise self._failed(error) from None
        await self._checkpoint_if_due()

    def kept_answer(self, *question: object) -> KeptAnswer:
        return KeptAnswer(self._store, self._key, codec.encode(question))

    def note_head_as_shown(self) -> None:
        books = self.books
        if books.head not in books.shown:
            books.shown = [*books.shown, books.head][-limits.MAX_SHOWN_HEADS :]

    def _lacks(self, entry: str) -> RefusedError:
        name = f"the ledger {self.chain}" if self.chain else "the node's ledger"
        return RefusedError(Rule.LEDGER_REWOUND, f"{name} lacks {entry}")

    async def _is_stored(self, length: int, head: bytes) -> bool:
        page = await self._store.read(self.chain, length - 1)
        return bool(page) and record_hash(page[0]) == head

    async def _passes_through(self, seen: SeenHead) -> bool:
        if seen.hash in self.books.shown:
            return True
        position, head, end = seen.length, seen.hash, (self.books.length, self.books.head)
        if position > self.books.length or not await self._is_stored(position, head):
            return False
        if self._store.is_trusted:
            return True
        # The parent may have shown that record out of another copy, so follow it to our end.
        while position < end[0] and (page := await self._store.read(self.chain, position)):
            for record in page[: end[0] - position]:
                open_entry(self._key, record, position, head)
                position, head = position + 1, record_hash(record)
        return (position, head) == end

    async def _restore(self) -> None:
        sealed, books = await self._store.read_blob(self.chain, CHECKPOINT), self.books
        saved = open_checkpoint(self._key, sealed)
        if saved and await self._is_stored(saved.length, saved.head):
            books.accounts, books.length, books.head = saved.accounts, saved.length, saved.head
            books.last_time_ms, books.shown = saved.last_time_ms, saved.shown
            self._plan_checkpoint(sealed)

    async def _checkpoint_if_due(self) -> None:
        books = self.books
        if books.length < books.checkpoint_at:
            return
        state = books.accounts, books.length, books.head, books.last_time_ms, books.shown
        sealed = seal_checkpoint(self._key, LedgerCheckpoint(*state))
        self._plan_checkpoint(sealed)
        if len(sealed) <= limits.MAX_CHECKPOINT_BYTES:
            with contextlib.suppress(LiopError):  # it only saves time, and another follows
                await self._store.write_blob(self.chain, CHECKPOINT, sealed)

    def _plan_checkpoint(self, last: bytes) -> None:
        """Large ones come further apart, so that they add little to each record's cost."""
        gap = max(limits.CHECKPOINT_EVERY_RECORDS, len(last) // limits.CHECKPOINT_PER_RECORD_BYTES)
        self.books.checkpoint_at = self.books.length + gap

    async def _write_waiting(self) -> None:
        while self._waiting:
            size = min(len(self._waiting), limits.MAX_LEDGER_BATCH_RECORDS)
            batch = [self._waiting.popleft() for _ in range(size)]
            outcomes: list[Written | RefusedError] = []
            try:
                async with self.books.lock:
                    outcomes += await self._write([decide for decide, _ in batch])
                self.failure = None
            except Exception as error:
                outcomes = [self._failed(error) for _ in batch]
            for (_, future), outcome in zip(batch, outcomes, strict=True):
                if future.cancelled():
                    continue
                if isinstance(outcome, Written):
                    future.set_result(outcome)
                else:
                    future.set_exception(outcome)
            await self._checkpoint_if_due()

    async def _write(self, decisions: list[Decide]) -> list[Written]:
        for _ in range(limits.MAX_LEDGER_CONFLICTS):
            written, records = self._draft(decisions)
            if await self._store.append(self.chain, self.books.length, self.books.head, records):
                for item in written:
                    self._advance(item)
                return written
            length = self.books.length
            await self._catch_up()
            if self.books.length == length:
                raise VerificationError("its end was edited, or an older copy was put back")
        raise UnavailableError("other nodes kept writing first; try again")

    def _draft(self, decisions: list[Decide]) -> tuple[list[Written], list[bytes]]:
        # Each decision sees those before it. A lone one needs no draft, which is slow to read.
        accounts = self.accounts.draft() if len(decisions) > 1 else self.accounts
        time_ms, previous = max(self._now_ms(), self.books.last_time_ms), self.books.head
        written, records = [], []
        for position, decide in enumerate(decisions, self.books.length):
            event = decide(accounts)
            entry = Entry(
                format=event.format,
                position=position,
                previous=previous.hex(),
                time_ms=time_ms,
                dataset_version=self.dataset_version,
                event=event,
            )
            if accounts is not self.accounts:
                accounts.apply(event, self.dataset_version)
            records.append(seal_entry(self._key, entry))
            previous = record_hash(records[-1])
            written.append(Written(entry, previous))
        return written, records

    async def _catch_up(self) -> None:
        while page := await self._store.read(self.chain, self.books.length):
            for record in page:
                entry = open_entry(self._key, record, self.books.length, self.books.head)
                self._advance(Written(entry, record_hash(record)))

    def _failed(self, error: Exception) -> RefusedError:
        refusal = _as_refusal(error)
        if refusal.rule is Rule.LEDGER:
            self.failure = refusal.message
        return refusal

    def _advance(self, written: Written) -> None:
        self.accounts.apply(written.entry.event, written.entry.dataset_version)
        self.books.length += 1
        self.books.head = written.hash
        self.books.last_time_ms = written.entry.time_ms


def _as_refusal(error: Exception) -> RefusedError:
    if isinstance(error, RefusedError):
        return RefusedError(error.rule, error.message)
    if isinstance(error, VerificationError):
        return RefusedError(Rule.LEDGER, f"the ledger fails its check, so nothing runs: {error}")
    reason = error if isinstance(error, UnavailableError) else type(error).__name__
    return RefusedError(Rule.LEDGER, f"the ledger is unavailable, so nothing runs: {reason}")

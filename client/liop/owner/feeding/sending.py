"""Gets deliveries and heartbeats to the node, past outages and other feeds."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec import structs

from liop.connection.forks import PerProcess
from liop.connection.loop import wait
from liop.connection.retries import may_pass, patiently
from liop.connection.sessions import Connection, Session
from liop.connection.transport import SessionLostError
from liop.owner.feeding import claims
from liop.owner.feeding.batching import Delivery
from liop.owner.feeding.chain import BatchChain, find_chain
from liop.owner.feeding.linking import ServedKeys
from liop.owner.feeding.rivals import Rivals
from liop.owner.ledger_lookout import Lookout
from liop.owner.ledger_memory import LedgerMemory, RewoundLedgerError
from liop.owner.tables import Read
from liop_protocol import codec
from liop_protocol.errors import InputError, LiopError, UnavailableError
from liop_protocol.session.messages import AppendBatch, FeedPosition, SendHeartbeat
from liop_protocol.stored.batch import Batch, Bookmark, Heartbeat, Mark, Rows, feed_key
from liop_protocol.unmeasured.trusted.sealing import data_key, seal_batch, sign_heartbeat
from liop_protocol.unmeasured.trusted.secret_key import SecretKey

log = logging.getLogger(__name__)

# A feed counts as stopped once this many heartbeats in a row are overdue.
MISSED_HEARTBEATS = 3

_FAREWELL_SECONDS = 10.0
_ABANDON_SECONDS = 2.0
# Reading a large table before every try would lose to a frequent feed every time.
_LOOKS_UNCLAIMED, _MOST_LOOKS = 2, 8
_LEAST_CLAIM_SECONDS, _CLAIM_POLL_SECONDS = 2.0, 0.2


class NewBundleError(Exception):
    """The node serves another bundle, which has nothing of the delivery."""


@dataclass
class _Tries:
    """One delivery's race against other feeds."""

    deadline: float
    # How often it has been compared with their rows, and the longest that this took.
    looks: int = 0
    look_seconds: float = 0.0
    has_claimed: bool = False


class Sender:
    def __init__(self, connection: Connection, owner: SecretKey, retry_seconds: float) -> None:
        self.stored_rows = 0
        self.rows_in_doubt = 0
        self.served_keys = PerProcess(ServedKeys)
        self._connection = connection
        self._owner = owner
        self._retry_seconds = retry_seconds
        simulated = connection.profile.simulated_root_sha256 is not None
        self.memory = LedgerMemory(owner, simulated=simulated)
        self._lock = PerProcess(asyncio.Lock)
        self._beaten_ms = 0
        # Heartbeats come from the feed that started them, not from its forks or copies.
        self._beating: PerProcess[list[asyncio.Task[None]]] = PerProcess(list)
        self._lookout = Lookout(connection.profile, self.memory)
        self.chain = wait(connection.in_session(find_chain))
        self._note_ledger(fails_if_rewound=True)

    @contextlib.contextmanager
    def hurried(self) -> Iterator[None]:
        """A feed that was told to stop waits only a little for a node that is away."""
        usual, self._retry_seconds = (
            self._retry_seconds,
            min(self._retry_seconds, _FAREWELL_SECONDS),
        )
        try:
            yield
        finally:
            self._retry_seconds = usual

    def look_for_new_bundle(self) -> None:
        now = wait(patiently(self._connection, find_chain, self._retry_seconds))
        if now.manifest != self.chain.manifest:
            self.chain = now

    def send_all(
        self, chain: BatchChain, delivery: Delivery, after: Bookmark | None, rivals: list[Rivals]
    ) -> Mark:
        """`after` is the bookmark that the delivery's own follows."""
        tries, bookmark = _Tries(time.monotonic() + self._retry_seconds), delivery.bookmark
        stored = self.stored_rows
        try:
            while True:
                tries.deadline += self._give_way(chain)
                if bookmark and chain.bookmarks.get(bookmark.source) not in (None, after):
                    raise InputError("another feed is following the same file")
                rows = delivery.next_batch()
                may_go = rows.more or not rivals or self._compare(chain, delivery, rivals, tries)
                mark = self._send_to_the_end(chain, rows, delivery) if may_go else None
                if mark is None:
                    if time.monotonic() > tries.deadline or tries.looks >= _MOST_LOOKS:
                        raise UnavailableError(
                            "other feeds kept writing first; these rows were not added"
                        )
                    delivery.lost_its_place()
                    continue
                self._remember(chain)
                for one in rivals:
                    one.note_own_batch()
                if not rows.more:
                    self._note_ledger(fails_if_rewound=False)
                    return mark
                delivery.was_stored()
                tries.deadline = time.monotonic() + self._retry_seconds
        except (LiopError, KeyboardInterrupt):
            if self.stored_rows > stored:  # its answer came after a Ctrl-C
                self._note_ledger(fails_if_rewound=False)
            if delivery.parts_stored or tries.has_claimed:
                with contextlib.suppress(LiopError, TimeoutError, NewBundleError):
                    abandon = self._send(chain, delivery.abandonment(), delivery, completes=0)
                    wait(asyncio.wait_for(abandon, _ABANDON_SECONDS))
            raise

    def _compare(
        self, chain: BatchChain, delivery: Delivery, rivals: list[Rivals], tries: _Tries
    ) -> bool:
        """With what other feeds have stored. False if one took the place that it would claim."""
        if tries.looks >= _LOOKS_UNCLAIMED:
            seconds = (_LEAST_CLAIM_SECONDS + tries.look_seconds) * tries.looks
            claim = claims.claim(chain.position, seconds + time.monotonic() - chain.learned_at)
            if wait(self._send(chain, claim, delivery, completes=0)) is None:
                return False
            tries.has_claimed = True
            for one in rivals:
                one.note_own_batch()
        start = time.monotonic()
        for one in rivals:
            one.check(chain, Read(delivery.tables))
        took = time.monotonic() - start
        tries.looks += 1
        tries.look_seconds = max(tries.look_seconds, took)
        tries.deadline += took
        return True

    def _give_way(self, chain: BatchChain) -> float:
        """Waits out another delivery's claim, and returns the seconds that this took."""
        start = time.monotonic()
        while seconds := claims.seconds_claimed(chain.position):
            time.sleep(min(seconds, _CLAIM_POLL_SECONDS))
            now = wait(patiently(self._connection, find_chain, self._retry_seconds))
            if now.manifest != chain.manifest:
                break  # `_send` notices that for itself
            chain.learn(now.position)
        return time.monotonic() - start

    def _remember(self, chain: BatchChain) -> None:
        """So that `seal` knows of batches on another machine. The node checks that too."""
        if not chain.is_remembered:
            with contextlib.suppress(LiopError):
                self.memory.note_fed(chain.manifest, chain.signed_manifest.hash)
            chain.is_remembered = True

    def _note_ledger(self, *, fails_if_rewound: bool) -> None:
        """The ledger names each batch, so a node's older backup can then not pass for the node."""
        try:
            wait(patiently(self._connection, self._lookout.look, _FAREWELL_SECONDS))
        except LiopError as error:
            if fails_if_rewound and isinstance(error, RewoundLedgerError):
                raise
            log.warning(f"the ledger's end was not noted, so run `liop budget` soon: {error}")

    def _send_to_the_end(self, chain: BatchChain, rows: Rows, delivery: Delivery) -> Mark | None:
        """A Ctrl-C waits a little for the answer, so that the caller can say what was stored."""
        started: list[asyncio.Task[Mark | None]] = []

        async def send() -> Mark | None:
            completes = 0 if rows.more else delivery.rows
            started.append(asyncio.create_task(self._send(chain, rows, delivery, completes)))
            return await asyncio.shield(started[0])

        async def settle() -> None:
            await asyncio.wait_for(asyncio.gather(*started), _FAREWELL_SECONDS)

        try:
            return wait(send())
        except KeyboardInterrupt:
            with contextlib.suppress(LiopError, TimeoutError, NewBundleError):
                wait(settle())
            raise

    async def _send(
        self, chain: BatchChain, rows: Rows, delivery: Delivery, completes: int
    ) -> Mark | None:
        """None if another feed took the place. `completes` is the rows that this makes count."""
        async with self._lock.own:
            signed, head, may_have_arrived = chain.signed_manifest, chain.position.head, False
            key = feed_key(data_key(self._owner, signed))
            batch = seal_batch(rows, self._owner, key, signed.hash, head)

            async def send(session: Session) -> FeedPosition:
                nonlocal may_have_arrived
                if session.manifest != chain.manifest:
                    raise NewBundleError
                try:
                    return (await session.ask(AppendBatch(batch), FeedPosition))[0]
                except LiopError as error:
                    may_have_arrived |= may_pass(error) and not isinstance(error, SessionLostError)
                    raise

            in_doubt = f"batch {head.number + 1} was not acknowledged, and may or may not be stored"
            self.rows_in_doubt += completes
            try:
                position = await patiently(self._connection, send, self._retry_seconds)
            except NewBundleError:
                self.chain = await patiently(self._connection, find_chain, self._retry_seconds)
                folded = self.chain.notes.folded if self.chain.notes else {}
                if (
                    completes
                    and may_have_arrived
                    and folded.get(signed.hash.hex(), 0) > head.number
                ):
                    raise UnavailableError(f"{in_doubt} in the bundle now served") from None
                self.rows_in_doubt -= completes
                raise
            except LiopError as error:
                if may_pass(error):
                    raise UnavailableError(f"{in_doubt}: {error}") from None
                self.rows_in_doubt -= 0 if may_have_arrived else completes
                raise
            self.rows_in_doubt -= completes
            chain.learn(position)
            if position.place_was_taken:
                return None
            self.stored_rows += completes
            mark = Mark(head.number + 1, codec.decode(batch, Batch, "the batch").hash)
            self.served_keys.own.note_batch(head, mark, delivery.tables)
            return mark

    async def start_beating(self, seconds: float) -> None:
        async def keep_beating() -> None:
            while True:
                await asyncio.sleep(seconds)
                with contextlib.suppress(LiopError):  # watchers are told if this goes on
                    await self._beat(MISSED_HEARTBEATS * seconds)

        await self._beat(MISSED_HEARTBEATS * seconds)
        self._beating.own.append(asyncio.create_task(keep_beating()))

    async def stop_beating(self) -> None:
        if beating := self._beating.own:
            beating.pop().cancel()
            with contextlib.suppress(LiopError, TimeoutError):
                await asyncio.wait_for(self._beat(0), _FAREWELL_SECONDS)

    async def _beat(self, lasts_seconds: float) -> None:
        async def beat(session: Session) -> None:
            chain = self.chain
            if session.manifest != chain.manifest:
                chain = await find_chain(session)  # `_send` notices the change for itself
            elapsed_ms = round(1000 * (time.monotonic() - chain.learned_at))
            self._beaten_ms = max(self._beaten_ms + 1, chain.position.time_ms + elapsed_ms)
            heartbeat = Heartbeat(
                format=1,
                manifest_hash=chain.signed_manifest.hash,
                head=chain.newest_head,
                time_ms=self._beaten_ms,
                until_ms=self._beaten_ms + round(1000 * lasts_seconds) if lasts_seconds else 0,
            )
            signed = SendHeartbeat(sign_heartbeat(heartbeat, self._owner))
            position, _ = await session.ask(signed, FeedPosition)
            chain.heard_head = position.head
            # Its clock alone: a head that another feed moved is for `_send` to find.
            chain.learn(structs.replace(chain.position, time_ms=position.time_ms))

        # Not while a batch is on its way: a parent that holds it up must not look healthy.
        async with self._lock.own:
            await self._connection.in_session(beat)

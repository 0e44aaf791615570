"""Watchdogs. One runs only while its reader waits, so nothing queues up for it."""

import asyncio
import contextlib
import itertools
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from liop_enclave.data.version import Version
from liop_enclave.dataset.served import ServedDataset
from liop_enclave.ledger import budgets
from liop_enclave.requests.answering import Released, for_receipt
from liop_enclave.requests.charging import FREE, Payer
from liop_enclave.session.identity import Identity, authorize
from liop_enclave.tools.interface import AdmittedWatchdog
from liop_protocol import watch_limits
from liop_protocol.errors import BusyError, RefusedError, Rule
from liop_protocol.link.frames import Fault, FaultError
from liop_protocol.session.messages import Answer, Query, Watch
from liop_protocol.session.watch import Ended, Ending, Fired, Pulse, Registered, Update
from liop_protocol.stored.batch import Heartbeat
from liop_protocol.stored.policy import Tool

_BUSY_PAUSE_SECONDS = 0.05

# Signs an event, given its number.
Sign = Callable[[Released, int], Answer]
# Seals the outcome of some work, given its part's number.
Seal = Callable[[Awaitable[Update], int], Awaitable[bytes]]


@dataclass(frozen=True, eq=False)
class _Place:
    agent: str
    tool: str
    size_bytes: int


class Watchdog:
    def __init__(
        self,
        payer: Payer,
        tool: Tool,
        admitted: AdmittedWatchdog,
        start: Version,
        ending: tuple[int, Ending],
        now_ms: Callable[[], int],
        sign: Sign,
    ) -> None:
        self.is_over = False
        self._dataset = payer.dataset
        self._payer = payer
        self._tool = tool
        self._admitted = admitted
        self._ends_ms, self._ending = ending
        self._now_ms = now_ms
        self._sign = sign
        self._seen_rows, self._seen_batch = start.fed, start.batch
        self._heard: Heartbeat | None = None
        self._pulse: Pulse | None = None
        self._events: deque[Released] = deque()
        self._numbers = itertools.count(1)
        self._stirred = asyncio.Event()
        self.registered = Registered(batch=start.batch, time_ms=now_ms(), ends_ms=self._ends_ms)

    async def next_update(self) -> Update:
        self.is_over = True  # unless this returns an update that others follow
        update = await self._next_update()
        self.is_over = isinstance(update, Ended)
        return update

    async def _next_update(self) -> Update:
        feed = self._dataset.feed
        while True:
            self._check_not_revoked()
            if self._events:
                return Fired(self._sign(self._events.popleft(), next(self._numbers)))
            if ending := self._reason_to_end():
                return Ended(ending)
            if pulse := self._pulse:
                self._pulse = None
                return pulse
            # Taken before the wake, so that the wake covers all that the heartbeat vouches for.
            if feed.heartbeat and feed.heartbeat is not self._heard:
                self._heard, self._pulse = feed.heartbeat, Pulse(feed.heartbeat.until_ms)
            # A private one wakes for a delivery with no rows too, since wakes can be seen.
            has_moved = self._tool.mode == "private" and feed.table.batch != self._seen_batch
            if has_moved or feed.table.fed_rows > sum(self._seen_rows.values()):
                await self._wake_in_turn()
            elif not self._pulse:
                await self._sleep()

    def _check_not_revoked(self) -> None:
        policy, agent, tool = self._dataset.policy, self._payer.agent, self._payer.tool
        ledger = self._dataset.ledger_for(tool)
        if tool and budgets.is_revoked(policy, ledger, ledger.accounts, agent, tool):
            raise budgets.RevokedError

    def _reason_to_end(self) -> Ending | None:
        if self._admitted.is_spent():
            return "alerts"
        if self._dataset.is_retired:
            return "new_bundle"
        return self._ending if self._now_ms() >= self._ends_ms else None

    async def _sleep(self) -> None:
        self._stirred.clear()
        self._dataset.feed.listeners.add(self._stirred)
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout((self._ends_ms - self._now_ms()) / 1000):
                    await self._stirred.wait()
        finally:
            self._dataset.feed.listeners.discard(self._stirred)

    async def _wake_in_turn(self) -> None:
        dataset = self._dataset
        async with dataset.wakes:  # or one batch would fill the queue, and shut queries out
            while not self._reason_to_end():
                try:
                    with dataset.in_use(), dataset.pool.admit(self._payer.agent):
                        await self._wake()
                    return
                except BusyError:
                    await asyncio.sleep(_BUSY_PAUSE_SECONDS)

    async def _wake(self) -> None:
        payer, admitted = self._payer, self._admitted
        async with payer.recording_refusals():
            price = admitted.price_of_next_wake()
            paid = await payer.charge("woken" if price == FREE else "charged", price)
            new_rows = {name: rows - self._seen_rows[name] for name, rows in paid.rows.fed.items()}
            outputs = await admitted.wake(paid, new_rows)
        self._seen_rows, self._seen_batch = paid.rows.fed, paid.rows.batch
        self._events += (for_receipt(payer, self._tool, paid, one) for one in outputs)


@dataclass
class _Stream:
    watchdog: Watchdog
    place: _Place
    seal: Seal
    parts: int = 1
    # None while the parent waits for a part.
    unread_since: float | None = None


class Watchdogs:
    def __init__(self, now_ms: Callable[[], int]) -> None:
        self._now_ms = now_ms
        self._places: set[_Place] = set()
        self._streams: dict[bytes, _Stream] = {}

    async def register(
        self,
        handle: bytes,
        dataset: ServedDataset,
        identity: Identity,
        session: str,
        request: Watch,
        sign: Sign,
        seal: Seal,
    ) -> Registered:
        """The parent asks for the stream's later parts by `handle`."""
        query = request.query
        payer = Payer(dataset, identity, session, query.tool)
        async with payer.recording_refusals():
            tool, agent = authorize(identity, dataset.policy, query.tool)
            if query.mock or query.capabilities:
                message = "mock rows and folders never change, so neither can be watched"
                raise RefusedError(Rule.BAD_REQUEST, message)
            with dataset.in_use(), dataset.pool.admit(agent), contextlib.ExitStack() as undo:
                place = self._reserve(tool, agent, query)
                undo.callback(self._places.remove, place)
                admitted = await dataset.modes[tool.mode].guard_watchdog(tool, query)
                paid = await payer.charge("charged", admitted.price)
                undo.pop_all()
        longest = tool.max_watch_seconds
        ends_ms = self._now_ms() + round(1000 * min(request.seconds or longest, longest))
        ending: tuple[int, Ending] = ends_ms, "lifetime"
        if identity.expires_ms is not None and identity.expires_ms < ends_ms:
            ending = identity.expires_ms, "credential"
        watchdog = Watchdog(payer, tool, admitted, paid.rows, ending, self._now_ms, sign)
        self._streams[handle] = _Stream(watchdog, place, seal, unread_since=time.monotonic())
        return watchdog.registered

    def continuation(self, handle: bytes) -> bytes:
        return handle if handle in self._streams else b""

    async def next_part(self, handle: bytes) -> tuple[bytes, bool]:
        """The sealed part, and whether more follow. Cancelling this ends the watchdog."""
        stream = self._streams.get(handle)
        if stream is None or stream.unread_since is None:
            raise FaultError(Fault.NO_SESSION, "the stream is unknown or has ended")
        part, stream.unread_since = stream.parts, None
        stream.parts += 1
        try:
            sealed = await stream.seal(stream.watchdog.next_update(), part)
        finally:
            stream.unread_since = time.monotonic()
            if stream.watchdog.is_over:
                self._end(handle)
        return sealed, not stream.watchdog.is_over

    def forget_unread(self) -> None:
        before = time.monotonic() - watch_limits.WATCH_UNREAD_SECONDS
        for handle, stream in list(self._streams.items()):
            if stream.unread_since is not None and stream.unread_since < before:
                self._end(handle)

    def _reserve(self, tool: Tool, agent: str, query: Query) -> _Place:
        most = tool.max_watchdogs
        place = _Place(agent, query.tool, len(query.logic) + len(query.inputs))
        if not most:
            raise RefusedError(Rule.NOT_ALLOWED, "this tool takes no watchdogs")
        if sum((one.agent, one.tool) == (agent, query.tool) for one in self._places) >= most:
            raise BusyError(f"busy: you may have {most} watchdogs on this tool; end one first")
        size = place.size_bytes + sum(one.size_bytes for one in self._places)
        if (
            len(self._places) >= watch_limits.MAX_WATCHDOGS
            or size > watch_limits.MAX_WATCHDOG_LOGIC_BYTES
        ):
            raise BusyError("busy: the node has no room for another watchdog")
        self._places.add(place)
        return place

    def _end(self, handle: bytes) -> None:
        self._places.remove(self._streams.pop(handle).place)

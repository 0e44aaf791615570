"""The analyst's side of a watchdog: it verifies each event, and reports what it cannot see."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, cast

from liop.analyst.result import Result
from liop.connection.retries import Pauses, may_pass
from liop.connection.sessions import Connection, Session, Stream
from liop.connection.streaming import may_have_cost
from liop.connection.trust import require_same
from liop_protocol.errors import InputError, LiopError, UnavailableError
from liop_protocol.session.messages import Answer, AskRemaining, Query, Remaining, Watch
from liop_protocol.session.watch import Ended, Fired, Pulse, Registered, Update

_LEAST_SECONDS_APART = 1.0
_END_GRACE_SECONDS = 60.0
_WHY_ENDED = {
    "credential": "the token expired",
    "new_bundle": "the node began to serve a new bundle",
}


@dataclass(frozen=True)
class Notice:
    """What happened to the watch itself.

    watching      it is registered, and wakes for the data that comes from now on
    gap           it is not: no data is seen until the next "watching", and its state is lost
    feed_running  the owner's heartbeats arrive
    feed_stopped  they are overdue, so silence no longer means that nothing happened
    """

    kind: Literal["watching", "gap", "feed_running", "feed_stopped"]
    message: str


# Given the manifest and how many events have come so far.
MakeQuery = Callable[[Session, int], Awaitable[Query]]
Verify = Callable[[Session, Query, Answer, int], Result]


class Watcher:
    def __init__(
        self,
        connection: Connection,
        make_query: MakeQuery,
        verify: Verify,
        *,
        seconds: float | None,
        retry_seconds: float,
        pay_again: int,
        alerts: int,
    ) -> None:
        if seconds is not None and not 0 < seconds < math.inf:
            raise InputError("the time to watch for must be above zero")
        self._connection = connection
        self._make_query = make_query
        self._verify = verify
        self._ends_at = time.monotonic() + seconds if seconds else None
        self._retry_seconds = retry_seconds
        self._payments_left = 1 + pay_again
        self._alerts = alerts
        self._is_private = False
        self._events = 0
        self._feed_runs: bool | None = None
        self._feed_due_at = math.inf

    async def updates(self) -> AsyncGenerator[Result | Notice, None]:
        registration = await self._register()
        while True:
            try:
                async with contextlib.aclosing(self._read(registration)) as updates:
                    async for update in updates:
                        yield update
                return
            except LiopError as error:
                if not may_pass(error):
                    raise
                cause = error
            finally:
                registration.stream.close()
            registration.session.renew_at = 0  # attest again
            if self._is_private and self._events >= self._alerts:
                return
            yield Notice("gap", f"no longer watching: {cause}")
            # A parent that cuts every stream at once must not use the budget up in a moment.
            await asyncio.sleep(registration.asked_at + _LEAST_SECONDS_APART - time.monotonic())
            pauses = Pauses(self._retry_seconds)
            while True:
                if self._ends_at and time.monotonic() >= self._ends_at:
                    return
                self._check_payment()
                try:
                    registration = await self._register()
                    break
                except LiopError as error:
                    await pauses.wait_or_raise(error)

    def _check_payment(self) -> None:
        if self._payments_left <= 0:
            raise LiopError(
                "the watch was cut, and registering again may spend its epsilon again; "
                "allow that with --pay-again"
            )

    async def _register(self) -> "_Registration":
        # Free, and it replaces a session that the node has lost before anything is paid in it.
        await self._connection.ask(AskRemaining(), object)
        return await self._connection.in_session(self._register_in)

    async def _register_in(self, session: Session) -> "_Registration":
        query = await self._make_query(session, self._events)
        tool = session.manifest.tools.get(query.tool)
        asked_at = time.monotonic()
        seconds = self._ends_at and max(0.001, self._ends_at - asked_at)
        self._is_private = tool is not None and tool.mode == "private"
        self._check_payment()
        self._payments_left -= self._is_private  # once it has left, it may have been charged
        stream = session.stream(Watch(query, seconds))
        try:
            registered = await asyncio.wait_for(stream.next(Registered), self._connection.timeout)
        except BaseException as error:
            stream.close()
            if isinstance(error, TimeoutError):
                raise may_have_cost("the node did not register the watchdog in time") from None
            raise
        # Counted from the request, so that a parent cannot stretch a heartbeat by a late reply.
        return _Registration(session, query, stream, registered, asked_at)

    async def _read(self, registration: "_Registration") -> AsyncGenerator[Result | Notice, None]:
        registered, number = registration.registered, 0
        price = await self._price(registration) if self._is_private else ""
        yield Notice(
            "watching", f"watching for the rows after batch {registered.batch.number}{price}"
        )
        overdue_at = registration.local_time(registered.ends_ms) + _END_GRACE_SECONDS
        while True:
            if not await registration.stream.is_ready_by(min(self._feed_due_at, overdue_at)):
                if overdue_at <= self._feed_due_at:
                    raise UnavailableError("the node said nothing at the end of the watch")
                self._feed_runs, self._feed_due_at = False, math.inf
                yield Notice("feed_stopped", "the owner's heartbeats are overdue")
                continue
            match await registration.stream.next(cast(type[Update], Update)):
                case Fired(answer):
                    number += 1
                    session, sequence = registration.session, registration.stream.sequence
                    result = self._verify(session, registration.query, answer, sequence)
                    require_same(event=(result.claims.event, number))
                    self._events += 1
                    yield result
                case Pulse(until_ms):
                    if notice := self._hear(registration.local_time(until_ms)):
                        yield notice
                case Ended(reason):
                    if reason not in _WHY_ENDED:
                        return
                    raise UnavailableError(_WHY_ENDED[reason])

    async def _price(self, registration: "_Registration") -> str:
        query, rows = registration.query, list[Remaining]()
        with contextlib.suppress(LiopError):  # the watch is paid for, and must go on
            rows, _ = await registration.session.ask(AskRemaining(), list[Remaining])
        left = next((one.questions for one in rows if one.tool == query.tool), None)
        return f", at epsilon {query.epsilon:g}" + f"; questions left: {left}" * (left is not None)

    def _hear(self, due_at: float) -> Notice | None:
        ran, self._feed_runs = self._feed_runs, due_at > time.monotonic()
        self._feed_due_at = due_at if self._feed_runs else math.inf
        if self._feed_runs == ran:
            return None
        if self._feed_runs:
            return Notice("feed_running", "the owner's feed is running")
        return Notice("feed_stopped", "the owner's feed has stopped")


@dataclass(frozen=True)
class _Registration:
    session: Session
    query: Query
    stream: Stream
    registered: Registered
    asked_at: float

    def local_time(self, enclave_ms: int) -> float:
        return self.asked_at + (enclave_ms - self.registered.time_ms) / 1000

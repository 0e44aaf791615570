"""Open ExecuteEach calls, on which a busy client sends one request after another.

Beginning and ending a call is much of what gRPC costs.
"""

import asyncio
import atexit
import contextlib
import functools
import math
import os
import queue
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import grpc

from liop.connection.forks import PerProcess

# A parent that is stopping waits this long for a lane that nobody uses.
IDLE_SECONDS = 1.0
MOST_LANES = 8  # each has a thread
_CALLS_BEFORE_A_LANE = 2  # within IDLE_SECONDS


class Lanes:
    """Those of one channel. A lane has one request at a time, so to cancel either is the same."""

    def __init__(self, channel: grpc.Channel) -> None:
        self._stub: Any = channel.stream_stream("/liop.v1.LogicMesh/ExecuteEach")
        self._idle: deque[_Lane] = deque()
        self._in_use = 0
        self._is_offered = True
        self._latest = deque([-math.inf] * _CALLS_BEFORE_A_LANE, _CALLS_BEFORE_A_LANE)
        _all.own.add(self)
        _register_hooks()

    async def ask(self, request: bytes, timeout: float) -> bytes | None:
        """None if the request needs a call of its own. Raises grpc.RpcError or TimeoutError.

        A parent that ends a lane well has not relayed the request that it left unanswered. If that
        is a lie, the enclave refuses the same request as a replay, so nothing is charged twice.
        """
        if (lane := self._take()) is None:
            return None
        self._in_use += 1
        try:
            async with asyncio.timeout(timeout):
                reply = await lane.ask(request)
        except BaseException:
            lane.call.cancel()
            raise
        finally:
            self._in_use -= 1
        if reply is not None:
            self._idle.append(lane)
        elif lane.call.code() is grpc.StatusCode.UNIMPLEMENTED:
            self._is_offered = False
        elif lane.call.code() is not grpc.StatusCode.OK:
            raise lane.call
        return reply

    def end_idle(self) -> None:
        with contextlib.suppress(IndexError):
            while lane := self._idle.pop():
                lane.call.cancel()
                lane.has_ended.wait(IDLE_SECONDS)

    def _take(self) -> "_Lane | None":
        now = time.monotonic()
        is_busy = now - self._latest[0] < IDLE_SECONDS
        self._latest.append(now)
        with contextlib.suppress(IndexError):
            while lane := self._idle.pop():
                if not lane.call.done():
                    return lane
        if is_busy and self._is_offered and self._in_use < MOST_LANES:
            return _Lane(self._stub, self._withdraw)
        return None

    def _withdraw(self, lane: "_Lane") -> bool:
        """False if somebody has just taken it."""
        try:
            self._idle.remove(lane)
        except ValueError:
            return False
        return True


class _Lane:
    def __init__(self, stub: Any, withdraw: Callable[["_Lane"], bool]) -> None:
        self.has_ended = threading.Event()
        self._withdraw = withdraw
        self._requests: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._reply: bytes | None = None
        self._is_reading = False
        self._wake: Callable[[], None] = lambda: None
        self.call = stub(self._exchanges())
        self.call.add_done_callback(self._end)

    async def ask(self, request: bytes) -> bytes | None:
        """None if the call has ended."""
        woken, self._wake = waker()
        self._reply = None
        if not self.call.done():
            self._requests.put(request)
            await woken.wait()
        return self._reply

    def _exchanges(self) -> Iterator[bytes]:
        """gRPC reads this in a thread of its own, which therefore waits for each reply too."""
        while (request := self._next_request()) is not None:
            yield request
            self._is_reading = True
            with contextlib.suppress(grpc.RpcError):
                self._reply = next(self.call, None)
            self._is_reading = False
            self._wake()

    def _next_request(self) -> bytes | None:
        while True:
            with contextlib.suppress(queue.Empty):
                return self._requests.get(timeout=IDLE_SECONDS)
            if self._withdraw(self):
                return None

    def _end(self, _: object) -> None:
        self._requests.put(None)
        self.has_ended.set()
        if not self._is_reading:  # otherwise a last reply may be on its way
            self._wake()


def waker() -> tuple[asyncio.Event, Callable[..., None]]:
    """An event of the running loop, and a function with which any thread can set it."""
    loop, event = asyncio.get_running_loop(), asyncio.Event()

    def wake(*_: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(event.set)

    return event, wake


def _end_all_idle() -> None:
    """To gRPC an idle lane is a call in flight, which a fork or an exit should not meet."""
    for lanes in list(_all.own):
        lanes.end_idle()


@functools.cache
def _register_hooks() -> None:
    """Only once there is a channel: gRPC adds its own then, and the last one added runs first."""
    atexit.register(_end_all_idle)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_end_all_idle)


_all = PerProcess(weakref.WeakSet[Lanes])

"""One thread for work that blocks. It hands over in less time than an executor does."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

_Job = tuple[Callable[[], Any], asyncio.Future[Any]]


class SerialThread:
    """Work is done in the order given, even if its caller has left."""

    def __init__(self, name: str) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._thread.start()

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        self._jobs.put((work, outcome := asyncio.Future[T]()))
        return outcome

    def shutdown(self) -> None:
        """Waits for the work that was given."""
        self._jobs.put(None)
        self._thread.join()

    def _serve(self) -> None:
        for work, outcome in iter(self._jobs.get, None):
            try:
                settle = partial(outcome.set_result, work())
            except Exception as error:
                settle = partial(outcome.set_exception, error)
            with contextlib.suppress(RuntimeError):  # the loop has closed
                outcome.get_loop().call_soon_threadsafe(_unless_cancelled, outcome, settle)


def _unless_cancelled(outcome: asyncio.Future[Any], settle: Callable[[], None]) -> None:
    if not outcome.cancelled():
        settle()

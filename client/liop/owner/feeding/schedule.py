"""When a delivery leaves under a private tool. Reading takes longer if there are rows to read, so
the time follows from public facts, and reading ends unseen.
"""

import math
import time

# By default the pauses grow with the feed's age: it starts briskly, and then stores little.
_FIRST_SECONDS, _LONGEST_SECONDS, _PAUSES_IN_AGE = 1.0, 30.0, 30
_NOTICE_SECONDS = 0.2  # a source that is idle lets us look at the clock more often than this
# About twice what reading a few rows takes.
_READING_SECONDS, _COLUMN_SECONDS = 0.1, 0.01


def reading_seconds(columns: int) -> float:
    return _READING_SECONDS + _COLUMN_SECONDS * columns


def wait_out(start: float, seconds: float) -> None:
    """Until `seconds` after `start`, or the next multiple of that."""
    elapsed = time.monotonic() - start
    time.sleep(seconds * math.ceil(elapsed / seconds) - elapsed)


class Schedule:
    """A stream's turns. Each one's rows are read halfway through the pause before it."""

    def __init__(self, columns: int, every_seconds: float | None) -> None:
        self._every_seconds = every_seconds
        self._first_seconds = max(_FIRST_SECONDS, 4 * reading_seconds(columns))
        self._start = self._send_at = time.monotonic()
        self._advance()

    @property
    def is_time_to_read(self) -> bool:
        return time.monotonic() >= self._read_at - _NOTICE_SECONDS

    @property
    def is_time_to_send(self) -> bool:
        return time.monotonic() >= self._send_at - _NOTICE_SECONDS

    def wait_to_read(self) -> None:
        time.sleep(max(0, self._read_at - time.monotonic()))

    def wait_to_send(self) -> None:
        """A turn that has been missed is skipped."""
        while self._send_at < time.monotonic():
            self._advance()
        time.sleep(max(0, self._send_at - time.monotonic()))
        self._advance()

    def _advance(self) -> None:
        grown = min((self._send_at - self._start) / _PAUSES_IN_AGE, _LONGEST_SECONDS)
        pause = self._every_seconds or max(grown, self._first_seconds)
        self._send_at += pause
        self._read_at = self._send_at - pause / 2

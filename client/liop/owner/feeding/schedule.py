"""The turns at which a stream delivers under a private tool."""

import time

# By default the pauses grow with the feed's age: it starts briskly, and then stores little.
_FIRST_SECONDS, _LONGEST_SECONDS, _PAUSES_IN_AGE = 1.0, 30.0, 30
_MOST_READING_SECONDS = 2.0
_NOTICE_SECONDS = 0.2  # a source that is idle lets us look at the clock more often than this


class Schedule:
    """Its times follow from when it was made, and from nothing else."""

    def __init__(self, every_seconds: float | None) -> None:
        self._every_seconds = every_seconds
        self._start = self._send_at = time.monotonic()
        self._advance()

    @property
    def is_near(self) -> bool:
        return time.monotonic() >= self._read_at - _NOTICE_SECONDS

    def wait_to_read(self) -> None:
        time.sleep(max(0, self._read_at - time.monotonic()))

    def wait_to_send(self) -> None:
        """Reading takes longer if there are rows, so it ends unseen. A missed turn is skipped."""
        while self._send_at < time.monotonic():
            self._advance()
        time.sleep(max(0, self._send_at - time.monotonic()))
        self._advance()

    def _advance(self) -> None:
        grown = (self._send_at - self._start) / _PAUSES_IN_AGE
        pause = self._every_seconds or min(max(grown, _FIRST_SECONDS), _LONGEST_SECONDS)
        self._send_at += pause
        self._read_at = self._send_at - min(pause / 2, _MOST_READING_SECONDS)

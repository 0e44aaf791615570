"""When a delivery leaves under a private tool. Reading takes longer if there are rows to read, so
the time follows from public facts, and reading ends unseen.
"""

import math
import time

from liop_protocol.stored.manifest import Manifest

# By default the pauses grow with the feed's age: it starts briskly, and then stores little.
_FIRST_SECONDS, _LONGEST_SECONDS, _PAUSES_IN_AGE = 1.0, 30.0, 30
_NOTICE_SECONDS = 0.2  # a source that is idle lets us look at the clock more often than this
# About twice what it takes to read a few rows, and to look for them in the table they belong to.
_READING_SECONDS, _COLUMN_SECONDS, _SEARCHED_ROW_SECONDS = 0.1, 0.01, 1e-7
_COMPARED_ROW_SECONDS, _COMPARED_CELL_SECONDS = 2e-7, 2e-8
LEAST_COMPARING_SECONDS = 0.02
_RELATED_ROW_SECONDS = 2e-6
_PASSED_ROW_SECONDS, _MOST_PASSING_SECONDS = 1e-5, 5.0


def reading_seconds(manifest: Manifest, table: str) -> float:
    spec = manifest.tables[table]
    searched = _most_rows(manifest, spec.belongs_to.table) if spec.belongs_to else 0
    return _READING_SECONDS + _COLUMN_SECONDS * len(spec.columns) + _SEARCHED_ROW_SECONDS * searched


def comparing_seconds(manifest: Manifest, table: str) -> float:
    """For looking through all of a table for the rows that are fed."""
    columns = manifest.tables[table].columns.values()
    searches = 1 + sum(column.forbidden for column in columns)
    each = _COMPARED_ROW_SECONDS * searches + _COMPARED_CELL_SECONDS * len(columns)
    return each * _most_rows(manifest, table)


def relating_seconds(manifest: Manifest) -> float:
    """For looking through all tables for what a replacing delivery leaves behind."""
    tables = manifest.dataset.private_tables
    return _RELATED_ROW_SECONDS * sum(_most_rows(manifest, name) for name in tables)


def passing_seconds(manifest: Manifest, table: str) -> float:
    """For the rows that a followed file has already, which may be all of the table's."""
    passing = min(_PASSED_ROW_SECONDS * _most_rows(manifest, table), _MOST_PASSING_SECONDS)
    return reading_seconds(manifest, table) + passing


def _most_rows(manifest: Manifest, table: str) -> int:
    return (manifest.tables[table].max_rows or 0) * len(manifest.data_commitments)


def wait_out(start: float, seconds: float) -> None:
    """Until `seconds` after `start`, or the next multiple of that."""
    elapsed = time.monotonic() - start
    time.sleep(seconds * math.ceil(elapsed / seconds) - elapsed)


class Schedule:
    """A stream's turns. Each one's rows are read halfway through the pause before it."""

    def __init__(self, reading: float, every_seconds: float | None) -> None:
        self._every_seconds = every_seconds
        self._first_seconds = max(_FIRST_SECONDS, 4 * reading)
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

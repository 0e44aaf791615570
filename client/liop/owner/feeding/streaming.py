"""Decides when the rows of a pipe or a growing file leave.

The operator and analysts both see each delivery. So under a private tool deliveries leave on a
schedule, with all rows that have come or with none, and their times say nothing of anybody.
"""

import bisect
import importlib
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from liop import limits
from liop.owner.feeding.cutting import Step
from liop.owner.feeding.delivering import Courier, Delivered, Following
from liop.owner.links import UnlinkedRowError
from liop.owner.reading.options import InMemoryFile
from liop.owner.row_noise import spare_rows
from liop.owner.tables import TablesData
from liop_protocol.errors import InputError
from liop_protocol.stored.batch import Bookmark

# By default the pauses grow with the feed's age: it starts briskly, and then stores little.
_FIRST_SECONDS, _LONGEST_SECONDS, _PAUSES_IN_AGE = 1.0, 30.0, 30
_MOST_READING_SECONDS = 2.0
_LAST_SECONDS = 0.5  # from the end of a pipe to its last delivery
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


class Stream:
    """One source, for one table. `bookmarks` are those that the node has."""

    def __init__(
        self,
        courier: Courier,
        table: str,
        bookmarks: dict[bytes, Bookmark],
        anew: bool,
        every_seconds: float | None,
    ) -> None:
        self._courier, self._table = courier, table
        self._bookmarks, self._anew = bookmarks, anew
        self._held: list[Step] = []
        self._held_bytes = 0
        self._unlinked_since: float | None = None
        # Their imports are paid for now, and not in the first turn that has rows.
        importlib.import_module("liop.owner.reading.encoding")
        spare_rows()
        self._schedule = Schedule(every_seconds)

    @property
    def _is_private(self) -> bool:
        tools = self._courier.sender.chain.manifest.tools.values()
        return any(tool.mode == "private" for tool in tools)

    def run(self, steps: Iterable[Step | None]) -> Iterator[Delivered]:
        """`steps` has a None whenever it has caught up. Yields after each delivery of lines."""
        try:
            for step in steps:
                if step:
                    self._held.append(step)
                    self._held_bytes += len(step[0].content) if step[0] else 0
                is_due = step is None and self._schedule.is_near
                if step and not (self._held_bytes and self._is_private):
                    yield from self._send(None)
                elif self._is_private and (is_due or self._held_bytes >= limits.FEED_HELD_BYTES):
                    self._schedule.wait_to_read()
                    yield from self._send(self._schedule, self._courier.retry_seconds)
        except (InputError, OSError, KeyboardInterrupt):
            if self._held:  # a pipe cannot be read again
                yield from self._send(None)
            raise
        if self._is_private or self._held:
            yield from self._send(Schedule(_LAST_SECONDS))

    def _send(self, schedule: Schedule | None, patience_seconds: float = 0) -> Iterator[Delivered]:
        """All that is held; or what comes before a wrong row, which then ends the feed.

        A row whose `belongs_to` may still be on its way, in another feed, has `patience_seconds`.
        """
        steps, since, self._unlinked_since = self._held, self._unlinked_since, None
        try:
            yield from self._send_first(len(steps), schedule)
        except InputError:
            if self._held is not steps:  # they were read, and the node has refused them
                raise
            self._held = []
            good = bisect.bisect(
                range(len(steps)), False, key=lambda last: bool(self._fault(steps[: last + 1]))
            )
            if not (fault := self._fault(steps[good : good + 1])):
                raise
            self._unlinked_since = since = since if since and not good else time.monotonic()
            is_patient = time.monotonic() < since + patience_seconds
            may_wait = is_patient and isinstance(fault, UnlinkedRowError)
            self._held = steps if may_wait else steps[:good]
            if self._held:
                yield from self._send_first(good, schedule)
            if not may_wait:
                raise fault from None

    def _send_first(self, count: int, schedule: Schedule | None) -> Iterator[Delivered]:
        steps, rest = self._held[:count], self._held[count:]

        def wait() -> None:
            if schedule:
                schedule.wait_to_send()
            self._held = rest
            self._held_bytes = sum(len(lines.content) for lines, _ in rest if lines)

        lots, bookmark = self._merged(steps), steps[-1][1] if steps else None
        after = self._bookmarks.get(bookmark.source) if bookmark else None
        place = Following(bookmark, after, self._anew)
        tables = [self._table] if schedule else []
        delivered = self._courier.deliver(lots, tables, place=place, wait=wait)
        if bookmark:
            self._bookmarks[bookmark.source], self._anew = bookmark, False
        if lots:
            yield delivered

    def _fault(self, steps: Sequence[Step]) -> InputError | None:
        try:
            self._courier.read(self._merged(steps))
        except InputError as error:
            return error
        return None

    def _merged(self, steps: Iterable[Step]) -> list[TablesData]:
        """One file for each run of lines under the same header, since each is slow to open."""
        lots: list[TablesData] = []
        for head, run in groupby((lines for lines, _ in steps if lines), lambda lines: lines.head):
            pieces = list(run)
            rows = (memoryview(piece.content)[len(head) :] for piece in pieces)
            lots.append({self._table: InMemoryFile(pieces[0].name, b"".join([head, *rows]))})
        return lots

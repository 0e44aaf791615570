"""Decides when the rows of a pipe or a growing file leave.

The operator and analysts both see each delivery. So under a private tool deliveries leave on a
schedule, with all rows that have come or with none, and their times say nothing of anybody.
"""

import bisect
import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

from liop import limits
from liop.owner.feeding.cutting import Step
from liop.owner.feeding.delivering import Courier, Delivered, Following
from liop.owner.feeding.schedule import Schedule
from liop.owner.links import UnlinkedRowError
from liop.owner.reading import encoding  # noqa: F401  (or the first turn with rows would be late)
from liop.owner.reading.options import InMemoryFile
from liop.owner.row_noise import spare_rows
from liop.owner.tables import TablesData
from liop_protocol.errors import InputError, LiopError
from liop_protocol.stored.batch import Bookmark

log = logging.getLogger(__name__)

_LAST_SECONDS = 0.5  # from the end of a stream to its last delivery


class Stream:
    """One source, for one table. `bookmarks` are those that the node has."""

    def __init__(
        self,
        courier: Courier,
        table: str,
        every_seconds: float | None,
        bookmarks: dict[bytes, Bookmark] | None = None,
        *,
        anew: bool = False,
        from_start: bool = False,
    ) -> None:
        self._courier, self._table = courier, table
        self._bookmarks, self._anew, self._from_start = bookmarks or {}, anew, from_start
        self._held: list[Step] = []
        self._held_bytes = 0
        self._unlinked_since: float | None = None
        self._keys = courier.served_keys([table])
        spare_rows()  # which loads OpenDP
        self._schedule = Schedule(every_seconds)

    @property
    def _is_private(self) -> bool:
        tools = self._courier.sender.chain.manifest.tools.values()
        return any(tool.mode == "private" for tool in tools)

    def run(
        self, steps: Iterable[Step | None], unread: Callable[[], Iterable[Step]] = tuple
    ) -> Iterator[Delivered]:
        """Yields after each delivery of lines.

        `steps` has a None whenever it has caught up. `unread` gives what still waits in a pipe.
        """
        try:
            for step in steps:
                yield from self._take(step)
        except (InputError, OSError, KeyboardInterrupt) as error:
            with contextlib.suppress(LiopError), self._courier.sender.hurried():
                with contextlib.suppress(InputError):
                    if self._is_private and isinstance(error, KeyboardInterrupt):
                        self._held += unread()
                yield from self._finish()
            raise
        else:
            yield from self._finish()
        finally:
            # A followed file can be read again.
            lost = (piece for piece, bookmark in self._held if piece and not bookmark)
            if count := sum(one.content.count(b"\n", len(one.head)) for one in lost):
                log.warning(f"lines that were read from the input, and not stored: {count:,}")

    def _take(self, step: Step | None) -> Iterator[Delivered]:
        if step:
            self._held.append(step)
            self._held_bytes += len(step[0].content) if step[0] else 0
            # The bookmark that passes over a file's rows must be stored before any other comes.
            if not self._is_private or not (self._held_bytes or self._from_start):
                self._keys = self._courier.served_keys([self._table])
                yield from self._send(self._held, None)
            elif (fault := self._fault([step])) and not isinstance(fault, UnlinkedRowError):
                raise fault
        is_due = step is None and self._schedule.is_near
        if self._is_private and (is_due or self._held_bytes >= limits.FEED_HELD_BYTES):
            yield from self._turn()

    def _turn(self) -> Iterator[Delivered]:
        """A row whose `belongs_to` may still be on its way, in another feed, is waited for."""
        self._schedule.wait_to_read()
        self._keys = self._courier.served_keys([self._table])
        held, since, self._unlinked_since = self._held, self._unlinked_since, None
        try:
            yield from self._send(held, self._schedule)
        except UnlinkedRowError:
            good = bisect.bisect(
                range(len(held)), False, key=lambda last: bool(self._fault(held[: last + 1]))
            )
            self._unlinked_since = since = since if since and not good else time.monotonic()
            if time.monotonic() >= since + self._courier.retry_seconds:
                raise
            yield from self._send(held[:good], self._schedule)

    def _finish(self) -> Iterator[Delivered]:
        """One more delivery, with rows or without. Raises for the first lines it leaves out."""
        if not self._is_private:
            return
        last, sound, faults = Schedule(_LAST_SECONDS), self._held, []
        self._keys = self._courier.served_keys([self._table])
        if self._fault(sound):
            sound = []
            for step in self._held:
                if fault := self._fault([step]):
                    faults.append(fault)
                elif not (faults and step[1]):  # a bookmark must not pass a wrong row
                    sound.append(step)
        yield from self._send(sound, last)
        if faults:
            raise faults[0]

    def _send(self, steps: Sequence[Step], schedule: Schedule | None) -> Iterator[Delivered]:
        is_sent = False

        def wait() -> None:
            nonlocal is_sent
            if schedule:
                schedule.wait_to_send()
            is_sent = True

        lots, bookmark = self._merged(steps), steps[-1][1] if steps else None
        after = self._bookmarks.get(bookmark.source) if bookmark else None
        place, sender = Following(bookmark, after, self._anew), self._courier.sender
        counted = sender.stored_rows + sender.rows_in_doubt
        try:
            delivered = self._courier.deliver(
                lots, [self._table], place=place, keys=self._keys, wait=wait
            )
        except BaseException:
            # What may have arrived is never sent again.
            if is_sent and (bookmark or sender.stored_rows + sender.rows_in_doubt > counted):
                self._release(steps)
            raise
        self._release(steps)
        if bookmark:
            self._bookmarks[bookmark.source], self._anew = bookmark, False
        if lots:
            yield delivered

    def _release(self, steps: Sequence[Step]) -> None:
        gone = set(map(id, steps))
        self._held = [step for step in self._held if id(step) not in gone]
        self._held_bytes = sum(len(lines.content) for lines, _ in self._held if lines)

    def _fault(self, steps: Sequence[Step]) -> InputError | None:
        """It asks the node nothing, which the operator would see."""
        try:
            self._courier.read(self._merged(steps), keys=self._keys)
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

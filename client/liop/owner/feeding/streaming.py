"""Decides when the rows of a pipe or a growing file leave.

The operator and analysts both see each delivery. So under a private tool deliveries leave on a
schedule, with all rows that have come or with none, and their times say nothing of anybody.
"""

import bisect
import contextlib
import functools
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

from liop import limits
from liop.owner.feeding.checks import UNCHECKED, Check
from liop.owner.feeding.cutting import Step
from liop.owner.feeding.delivering import Courier, Delivered, Following
from liop.owner.feeding.schedule import Schedule, reading_seconds, wait_out
from liop.owner.reading.options import InMemoryFile
from liop.owner.tables import Read, SealedArray, TablesData
from liop_protocol.errors import InputError, LiopError
from liop_protocol.stored.batch import Bookmark

log = logging.getLogger(__name__)

# So that the row which it belongs to can come first, by another stream.
_TURNS_THAT_A_LINKED_ROW_WAITS = 2


class _EndedError(Exception):
    """The source has no more."""


class Stream:
    """One source, for one table. `bookmarks` are those that the node has."""

    def __init__(
        self,
        courier: Courier,
        table: str,
        every_seconds: float | None,
        check: Check,
        bookmarks: dict[bytes, Bookmark] | None = None,
        *,
        anew: bool = False,
        from_start: bool = False,
    ) -> None:
        self._courier, self._table, self._check = courier, table, check
        self._bookmarks, self._anew, self._from_start = bookmarks or {}, anew, from_start
        self._held: list[Step] = []
        self._held_bytes = 0
        spec = courier.sender.chain.manifest.tables[table]
        # How many of the held steps came for each of the coming turns.
        self._waiting = deque([0] * (_TURNS_THAT_A_LINKED_ROW_WAITS if spec.belongs_to else 0))
        self._reading_seconds = reading_seconds(courier.sender.chain.manifest, table)
        courier.warm_up()
        self._schedule = Schedule(self._reading_seconds, every_seconds)

    def run(
        self, steps: Iterator[Step | None], unread: Callable[[], Iterable[Step]] = tuple
    ) -> Iterator[Delivered]:
        """Yields after each delivery of lines.

        `steps` has a None whenever it has caught up. `unread` gives what still waits in a pipe.
        """
        try:
            with contextlib.suppress(_EndedError):
                while True:
                    yield from self._go_on(steps)
        except (InputError, OSError, KeyboardInterrupt):
            with contextlib.suppress(LiopError), self._courier.sender.hurried():
                with contextlib.suppress(InputError):
                    self._held += unread()
                yield from self._finish()
            raise
        else:
            yield from self._finish()
        finally:
            # A followed file can be read again.
            if lost := [lines for lines, bookmark in self._held if lines and not bookmark]:
                count = sum(lines.content.count(b"\n", len(lines.head)) for lines in lost)
                log.warning(
                    f"{lost[0].name}: nothing is stored from there on. "
                    f"Lines that had been read: {count:,}"
                )

    def _go_on(self, steps: Iterator[Step | None]) -> Iterator[Delivered]:
        is_due = self._take(steps) and self._schedule.is_time_to_read
        is_private = self._courier.is_private
        # The bookmark that passes over a file's rows must be stored before any other comes.
        if self._held and not (is_private and (self._held_bytes or self._from_start)):
            yield from self._send(self._held[:], lambda: None)
        elif is_private and (is_due or self._is_full):
            yield from self._turn(steps)

    @property
    def _is_full(self) -> bool:
        return self._held_bytes >= limits.FEED_HELD_BYTES

    def _take(self, steps: Iterator[Step | None]) -> bool:
        """Whether the source has caught up."""
        try:
            step = next(steps)
        except StopIteration:
            raise _EndedError from None
        if step:
            self._held.append(step)
            self._held_bytes += len(step[0].content) if step[0] else 0
        return step is None

    def _turn(self, steps: Iterator[Step | None]) -> Iterator[Delivered]:
        def wait() -> None:
            if self._check.seconds:
                wait_out(start, self._reading_seconds + self._check.seconds)
            while not (self._schedule.is_time_to_send or self._is_full):
                self._take(steps)
            self._schedule.wait_to_send()

        self._schedule.wait_to_read()
        start = time.monotonic()
        self._waiting.append(len(self._held) - sum(self._waiting))
        yield from self._send(self._held[: self._waiting.popleft()], wait)

    def _finish(self) -> Iterator[Delivered]:
        """One more delivery, of all that comes before a wrong row. Then it raises for that one."""
        keys, start = self._courier.served_keys([self._table]), time.monotonic()
        good, fault = self._before_a_fault(len(self._held), keys)
        try:
            yield from self._send_last(self._held[:good], keys, start)
        except InputError:
            good, fault = self._before_a_fault(good, keys, self._check.search)
            if not (fault and good):
                raise
            yield from self._send_last(self._held[:good], keys, start)
        if fault:
            raise fault

    def _send_last(self, steps: list[Step], keys: SealedArray, start: float) -> Iterator[Delivered]:
        if self._courier.is_private:
            seconds = 2 * self._reading_seconds + self._check.seconds
            yield from self._send(steps, functools.partial(wait_out, start, seconds), keys)
        elif steps:
            yield from self._send(steps, lambda: None, keys)

    def _before_a_fault(
        self, count: int, keys: SealedArray, check: Callable[[Read], None] = UNCHECKED.run
    ) -> tuple[int, InputError | None]:
        """Of so many held steps, how many can be read together, and what is wrong with the next."""

        def fault_in(some: Sequence[Step]) -> InputError | None:
            try:
                check(self._courier.read(self._merged(some), keys=keys))
            except InputError as error:
                return error
            return None

        held = self._held
        if not (fault := fault_in(held[:count])):
            return count, None
        good = _passing(count, lambda end: fault_in(held[:end]))
        lines, bookmark = held[good] if good < count else (None, None)
        # A followed file is read again from its bookmark, and a pipe's lines exist nowhere else.
        if lines and not bookmark:
            fault_with = functools.cache(lambda first: fault_in([*held[:good], (first, None)]))
            size = _passing(len(lines.content), lambda size: fault_with(lines.split(size)[0]))
            first, rest = lines.split(size)
            if first:
                held[good : good + 1], good = [(first, None), (rest, None)], good + 1
        # Read alone, the step names the byte at which its own lines begin.
        return good, fault_in(held[good : good + 1]) or fault

    def _send(
        self, steps: Sequence[Step], wait: Callable[[], None], keys: SealedArray | None = None
    ) -> Iterator[Delivered]:
        """`steps` are the first of those that are held."""
        lots, bookmark = self._merged(steps), steps[-1][1] if steps else None
        after = self._bookmarks.get(bookmark.source) if bookmark else None
        place, sender = Following(bookmark, after, self._anew), self._courier.sender
        counted = sender.stored_rows + sender.rows_in_doubt
        try:
            keys = keys or self._courier.served_keys([self._table])
            delivered = self._courier.deliver(
                lots, [self._table], place=place, keys=keys, checks=[self._check], wait=wait
            )
        except BaseException:
            # What may have arrived is never sent again, and nor is what follows its bookmark.
            if sender.stored_rows + sender.rows_in_doubt > counted:
                self._release(len(self._held if bookmark else steps))
            raise
        self._release(len(steps))
        if bookmark:
            self._bookmarks[bookmark.source], self._anew = bookmark, False
        if lots:
            yield delivered

    def _release(self, count: int) -> None:
        del self._held[:count]
        self._held_bytes = sum(len(lines.content) for lines, _ in self._held if lines)

    def _merged(self, steps: Iterable[Step]) -> list[TablesData]:
        """One file for each run of lines under the same header, since each is slow to open."""
        lots: list[TablesData] = []
        for head, run in groupby((lines for lines, _ in steps if lines), lambda lines: lines.head):
            pieces = list(run)
            rows = (memoryview(piece.content)[len(head) :] for piece in pieces)
            lots.append({self._table: InMemoryFile(pieces[0].name, b"".join([head, *rows]))})
        return lots


def _passing(most: int, fault_at: Callable[[int], InputError | None]) -> int:
    """The largest size that has no fault."""
    return bisect.bisect(range(1, most + 1), False, key=lambda size: bool(fault_at(size)))

"""Tells a file that was edited from one with new rows, by hashes of the rows that were fed.

A *mark* is the hash of a row, of a run of rows, of a row's cells in the policy's columns, or of a
header. Marks of different kinds never agree, so one set holds them all.
"""

import hashlib
import struct
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence

# Each row's cells, by the names of their columns.
Cells = Iterable[dict[str, str]]

_MOST_ROWS = 1_000_000
_RECENT_ROWS = 8192
_MOST_OLDER_MARKS = 256
# Among rows that often repeat, only so many in the same order show an edit.
_RUN_ROWS = 16
_SAMPLE = struct.Struct("<24Q")
SAMPLE_BYTES = _SAMPLE.size


class Repeats:
    """Holds the marks of the file that is being followed, and of those before it."""

    def __init__(self, columns: Collection[str], sample: bytes) -> None:
        self._columns = {name.casefold() for name in columns}
        # One of these shows a repeat. Of the likely ones, it takes `_needed` in a row.
        self._sure = set(_SAMPLE.unpack_from(sample) if sample else ()) - {0}
        self._likely: set[int] = set()
        self._needed = 1
        self._older: list[int] = sorted(self._sure)
        self._begin()

    def _begin(self) -> None:
        self._rows, self._used, self._header = array("Q"), array("Q"), 0

    def find(self, cells: Cells) -> int | None:
        """A mark by which these rows, after the ones that were added, repeat an earlier file's."""
        if not (self._sure or self._likely):
            return None
        run, streak = self._rows[-_RUN_ROWS:], 0
        for row in self._rows[-self._needed :]:
            streak = streak + 1 if row in self._likely else 0
        for header, row, used in self._marks(cells):
            run = run[1 - _RUN_ROWS :]
            run.append(row)
            streak = streak + 1 if row in self._likely else 0
            if streak >= self._needed or row in self._sure:
                return row
            if (of_run := _run_mark(run, 0)) in self._sure:
                return of_run
            if used in self._sure and header not in self._sure:
                return used
        return None

    def add(self, cells: Cells) -> None:
        for header, row, used in self._marks(cells):
            self._header = header
            self._rows.append(row)
            self._used.append(used)
            if len(self._rows) > _MOST_ROWS:
                del self._rows[: _MOST_ROWS // 2], self._used[: _MOST_ROWS // 2]

    def resume(self, cells: Cells) -> None:
        """Add rows that an earlier feed sent, whose marks are in the sample that it left."""
        self.add(cells)
        if self._sure:
            self._sure.difference_update(self._rows, self._used, _runs(self._rows))
            self._older = sorted(self._sure)

    def next_file(self, *, was_renamed: bool) -> None:
        """A log that is rotated may have an earlier row again by chance."""
        if not (rows := self._rows):
            return
        share = _repeated_share(rows)
        self._sure = {*self._older, self._header}
        self._sure.update(_runs(rows) if share else ())
        self._sure.update(() if _repeated_share(self._used) else self._used)
        self._likely = set(rows) if share < 0.5 or len(rows) < 4 * _RUN_ROWS else set()
        by_chance = min(4 + int(60 * share), max(2, len(rows) // 4))
        self._needed = by_chance if share else 1 + was_renamed
        self._older = [*self._own_sample(), *self._older][:_MOST_OLDER_MARKS]
        self._begin()

    def sample(self) -> bytes:
        """Of a fixed size, since the operator sees the size of a bookmark."""
        count = SAMPLE_BYTES // 8
        return _SAMPLE.pack(*[*self._own_sample(), *self._older, *[0] * count][:count])

    def _own_sample(self) -> list[int]:
        rows, used = self._rows, self._used
        if not rows:
            return []
        if len(rows) < _RUN_ROWS or _repeated_share(rows[-_RECENT_ROWS:]) < 0.01:
            marks = [rows[place] for place in _spread(len(rows), 14)]
        else:
            starts = _spread(len(rows) - _RUN_ROWS + 1, 14)
            marks = [_run_mark(rows, one) for one in starts]
        if not _repeated_share(used[-_RECENT_ROWS:]):
            marks += [used[place] for place in _spread(len(used), 4)]
        return [self._header, *marks]

    def _marks(self, cells: Cells) -> Iterator[tuple[int, int, int]]:
        names: list[str] = []
        wanted, header, keys = names, 0, None
        for row in cells:
            if row.keys() != keys:
                keys, names = row.keys(), sorted(row)
                wanted = [name for name in names if name in self._columns] or names
                header = _mark(b"header", _joined(names))
            whole = _joined([row[name] for name in names])
            used = whole if len(wanted) == len(names) else _joined([row[name] for name in wanted])
            yield header, _mark(b"row", whole), _mark(b"used", used)


def with_mark(sample: bytes, mark: int) -> bytes:
    """So that a later feed, which has only the sample, stops at the same row."""
    kept = _SAMPLE.unpack_from(sample.ljust(SAMPLE_BYTES, b"\0"))[:-1]
    return _SAMPLE.pack(*kept, mark) + sample[SAMPLE_BYTES:]


def lone_mark(sample: bytes) -> int | None:
    """What `with_mark` put into the sample of no rows. None if there have been rows."""
    *others, last = _SAMPLE.unpack_from(sample) if sample else (1, 0)
    return None if any(others) else int(last)


def _joined(texts: list[str]) -> bytes:
    return "\0".join(texts).encode(errors="replace")


def _mark(kind: bytes, data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8, person=kind).digest())


def _run_mark(rows: "array[int]", start: int) -> int:
    return _mark(b"run", rows[start : start + _RUN_ROWS].tobytes())


def _runs(rows: "array[int]") -> Iterator[int]:
    for start in range(len(rows) - _RUN_ROWS + 1):
        yield _run_mark(rows, start)


def _repeated_share(marks: Sequence[int]) -> float:
    return 1 - len(set(marks)) / len(marks)


def _spread(size: int, count: int) -> list[int]:
    """The last place first, and others from the start on."""
    return sorted({(size - 1) * step // (count - 1) for step in range(count)}, reverse=True)

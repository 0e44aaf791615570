"""Takes rows from a file as it grows.

A bookmark knows its file by the bytes that were read. Names have many spellings, and an inode
stays when its file is written anew.
"""

import contextlib
import functools
import logging
import os
import stat
import time
from collections.abc import Callable, Collection, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from liop import limits
from liop.owner.feeding.cutting import Cutter, Lines, Step
from liop.owner.feeding.gaps import (
    GO_ON,
    longer_copy,
    refuse_a_gap,
    refuse_copies_since,
    refuse_packed_copies,
)
from liop.owner.feeding.late_rows import LateRows
from liop.owner.feeding.repeats import SAMPLE_BYTES, Cells, Repeats, lone_mark, with_mark
from liop.owner.feeding.seen import Seen
from liop.owner.feeding.successors import POLL_SECONDS, Successors
from liop.owner.notes import INODE_BYTES, may_be_of, table_tag
from liop_protocol.errors import InputError
from liop_protocol.keys import digest
from liop_protocol.limits import MAX_BOOKMARKS
from liop_protocol.stored.batch import Bookmark

log = logging.getLogger(__name__)

_MOST_FILES = MAX_BOOKMARKS - 1  # a claim may have taken the last place
_SPELLING = slice(SAMPLE_BYTES, SAMPLE_BYTES + 8)  # in a bookmark's sample


class _RepeatError(Exception):
    """Holds the mark of the row."""


def followed(
    path: Path,
    table: str,
    new_cutter: Callable[[], Cutter],
    bookmarks: Collection[Bookmark],
    from_start: bool | None,
    anew: bool = False,
    columns: Collection[str] = (),
) -> Iterator[Step | None]:
    """With a None whenever it has caught up. With `anew`, no bookmark counts."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError(f"{path} is not a file; give a pipe as standard input")
    with contextlib.closing(Successors(path)) as files:
        source, last, start = _resume(path, table, files.file, bookmarks)
        is_lost = False
        if last is None and not anew and len(bookmarks) >= _MOST_FILES:
            raise InputError(
                f"the node remembers only the last {_MOST_FILES} files that were followed, so "
                f"it cannot tell whether {path} was. Pass --anew, with --from-start if none of its "
                "rows was fed, or with --from-end if all were"
            )
        if anew or last is None:
            last, start = None, _first_offset(path, files.file, new_cutter(), from_start)
        elif start is None:
            is_lost = not files.go_back(functools.partial(_was_followed, last, table))
            start = 0 if is_lost else last.offset
        elif (opened_at := lone_mark(last.sample)) is not None:
            refuse_copies_since(path, opened_at, new_cutter)
        repeats, seen = Repeats(columns, last.sample if last else b""), Seen(files.file, start)
        repeats.resume(_cells(files.file, new_cutter(), start))
        late = LateRows(files)
        late.resume(path, last.sample[_SPELLING.stop :] if last else b"", new_cutter)
        try:
            if last and not start:
                _refuse_repeats(repeats, _cells(files.file, new_cutter()))
            if last and is_lost:
                raise InputError(
                    f"{path} is not the file that was last followed, and that one is not beside "
                    f"it, so whatever it had after byte {last.offset:,} has not been fed. Put it "
                    f"back, unpacked, as {path.name}.1; or add any such rows with `liop feed`, "
                    f"and then {GO_ON}"
                )
            has_bookmark = last or (from_start and any(_cells(files.file, new_cutter())))
            opening = [] if has_bookmark else [(None, seen)]
            for step in chain(opening, _new_rows(path, files, new_cutter, seen, repeats, late)):
                if step is None:
                    yield None
                    continue
                rows, read = step
                inode = _inode(files.file, table) + table_tag(table)
                # With no row to know the file by, only later rotated files show that it has gone.
                sample = repeats.sample()
                if lone_mark(sample) is not None:
                    sample = with_mark(sample, files.newest_rotated_ns)
                sample += _spelling(path, table) + late.places()
                last = Bookmark(source, read.hash, read.size, inode, sample)
                yield rows, last
        except _RepeatError as repeat:
            if last:
                yield None, replace(last, sample=with_mark(last.sample, repeat.args[0]))
            raise InputError(
                f"{path} was written anew and repeats rows that were fed, which would count twice, "
                "so the feed has stopped. Either feed the whole corrected table with --replace, "
                "and then follow with --anew --from-end; or leave only new rows in the file, and "
                f"{GO_ON}. Do that too if the rows only look like earlier ones"
            ) from None


def _new_rows(
    path: Path,
    files: Successors,
    new_cutter: Callable[[], Cutter],
    seen: Seen,
    repeats: Repeats,
    late: LateRows,
) -> Iterator[tuple[Lines, Seen] | None]:
    """From one file after another, each time with what has been read of that file."""

    def noted(rows: Lines) -> tuple[Lines, Seen]:
        _refuse_repeats(repeats, cutter.cells(rows))  # a slow writer brings them only now
        repeats.add(cutter.cells(rows))
        return rows, seen

    headings: list[str] = []
    while True:
        cutter = new_cutter()
        cutter.earlier_headings = headings
        file = files.file
        for rows in _read_on(files, cutter, seen):
            if not rows:
                yield from ((lines, seen) for lines in late.take(seen))
            yield noted(rows) if rows else None
        headings = cutter.headings or headings
        has_rows, was_renamed = cutter.head is not None and seen.size > len(cutter.head), False
        if _is_unchanged(files.file, cutter, seen) and files.is_replaced():
            was_renamed = os.fstat(files.file.fileno()).st_nlink > 0
            files.move_on()
        yield from files.settle()
        # Many programs add a row by writing the whole file again.
        if seen.starts(files.file) and (has_rows or not was_renamed):
            continue
        if has_rows and (copy := longer_copy(files, seen)):
            files.go_through(copy)
            continue
        if file is files.file:
            refuse_packed_copies(path, files, new_cutter, seen)
        earlier, seen = seen, Seen(files.file, 0)
        refuse_a_gap(path, files, file, cutter, earlier if has_rows else None)
        try:
            unended = cutter.finish(is_whole=False)
        except InputError as error:
            raise InputError(f"{error}. To pass over it and read the new file, {GO_ON}") from None
        if unended:
            yield noted(unended)
        repeats.next_file(was_renamed=was_renamed)
        _refuse_repeats(repeats, _cells(files.file, new_cutter()))
        late.note(file, cutter, earlier, was_renamed=was_renamed)
        if not was_renamed:
            log.warning(f"{path} was written anew, and is read from its top")


def _refuse_repeats(repeats: Repeats, cells: Cells) -> None:
    if mark := repeats.find(cells):
        raise _RepeatError(mark)


def _cells(file: BinaryIO, cutter: Cutter, end: int | None = None) -> Cells:
    end = os.fstat(file.fileno()).st_size if end is None else end
    for start in range(0, end, limits.FEED_CHUNK_BYTES):
        size = min(limits.FEED_CHUNK_BYTES, end - start)
        if rows := cutter.take(os.pread(file.fileno(), size, start)):
            yield from cutter.cells(rows)


def _resume(
    path: Path, table: str, file: BinaryIO, bookmarks: Collection[Bookmark]
) -> tuple[bytes, Bookmark | None, int | None]:
    """The name of the file's bookmark, that if there is one, and where this file goes on."""
    # Format 1 named a file by its path as it was spelled, and by no table.
    # A link keeps its name when it is pointed at the next file.
    names = path.parent.resolve() / path.name, path.resolve(), path.absolute()
    spellings = map(os.fsencode, names)
    sources = [
        digest("feed source", one, *end) for one in spellings for end in ([table.encode()], [])
    ]
    for last in reversed([one for one in bookmarks if may_be_of(one, table)]):
        is_named = last.source in sources or last.sample[_SPELLING] == _spelling(path, table)
        if _was_followed(last, table, file, is_named):
            return last.source, last, last.offset
        if is_named:
            return last.source, last, None
    return sources[0], None, None


def _spelling(path: Path, table: str) -> bytes:
    """It stays when a link to the file's folder is pointed at the next one."""
    return digest("feed spelling", os.fsencode(path.absolute()), table.encode())[:8]


def _was_followed(last: Bookmark, table: str, file: BinaryIO, is_named: bool) -> bool:
    """A name and the bytes that were read make up for another inode, as a copy has."""
    status = os.fstat(file.fileno())
    if last.offset > status.st_size:
        return False
    if last.file == digest("feed file", str(status.st_ino).encode()):  # all that format 1 knew
        return True
    has_inode = last.inode[:INODE_BYTES] in (_inode(file, table), _inode(file, ""))
    may_be = has_inode or (is_named and last.offset > 0)
    return may_be and last.file == Seen(file, last.offset).hash


def _first_offset(path: Path, file: BinaryIO, cutter: Cutter, from_start: bool | None) -> int:
    if from_start:
        return 0
    while from_start is None and (data := file.read(limits.FEED_CHUNK_BYTES)):
        if cutter.take(data):
            raise InputError(
                f"{path} has rows already, and has not been followed before. Pass --from-start "
                "to feed them too, or --from-end if the table has them"
            )
    while data := file.read(limits.FEED_CHUNK_BYTES):
        cutter.take(data)
    return 0 if from_start is None or cutter.head is None else cutter.offset


def _read_on(files: Successors, cutter: Cutter, seen: Seen) -> Iterator[Lines | None]:
    """Until the file is replaced or written anew. `seen` keeps up with the rows handed out."""
    file = files.file
    if seen.size:
        cutter.go_on_after(file, seen.size)
    while True:
        # Asked first, so that what was written before the change is still read.
        is_replaced, pending = files.is_replaced(), cutter.rest
        data = os.pread(file.fileno(), limits.FEED_CHUNK_BYTES, cutter.offset + len(pending))
        # Asked last, so that nothing of another file is taken for more of this one.
        if not _is_unchanged(file, cutter, seen):
            return
        start, rows = cutter.offset, cutter.take(data)
        seen.extend((pending + data)[max(0, seen.size - start) : cutter.offset - start])
        if rows:
            yield rows
        cutter.report_waiting()
        if not data and is_replaced:
            return
        if len(data) < limits.FEED_CHUNK_BYTES and not is_replaced:
            yield None
        if not data:
            time.sleep(POLL_SECONDS)


def _is_unchanged(file: BinaryIO, cutter: Cutter, seen: Seen) -> bool:
    pending = cutter.rest
    return seen.starts(file) and os.pread(file.fileno(), len(pending), cutter.offset) == pending


def _inode(file: BinaryIO, table: str) -> bytes:
    return digest("feed inode", str(os.fstat(file.fileno()).st_ino).encode(), table.encode())[
        :INODE_BYTES
    ]

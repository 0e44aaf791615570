"""Finds the rows that a rotation has taken from a followed file before they were read."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from liop.disk.files import read_bytes_up_to
from liop.owner.feeding.cutting import Cutter
from liop.owner.feeding.rotations import is_packed, rotated_at, unpacked
from liop.owner.feeding.seen import END_BYTES, Seen
from liop.owner.feeding.successors import Successors
from liop_protocol.errors import InputError

GO_ON = "follow it once with --anew --from-start"


def longer_copy(files: Successors, seen: Seen) -> Path | None:
    """Some logs are rotated by copying and emptying them. The copy has what was not yet read."""
    for other, is_held in files.rotated().items():
        with contextlib.suppress(OSError), other.open("rb") as file:
            if not is_held and os.fstat(file.fileno()).st_size > seen.size and seen.starts(file):
                return other
    return None


def refuse_packed_copies(
    path: Path, files: Successors, new_cutter: Callable[[], Cutter], seen: Seen
) -> None:
    """Of a file that was emptied. If its newest copy is not packed, that one has been judged."""
    copies = _written_after(path, files.newest_rotated_ns)
    for other in filter(is_packed, copies):
        is_twin = other.with_suffix("").exists()
        if not is_twin and (is_packed(copies[-1]) or unpacked(other, 0)):
            _refuse_copy(path, other, new_cutter(), seen)


def refuse_copies_since(path: Path, time_ns: int, new_cutter: Callable[[], Cutter]) -> None:
    """Of a file that had no row by which to know it."""
    for other in _written_after(path, time_ns):
        _refuse_copy(path, other, new_cutter(), None)


def _written_after(path: Path, time_ns: int) -> list[Path]:
    times = rotated_at(path)
    return sorted((other for other in times if times[other] > time_ns), key=times.__getitem__)


def _refuse_copy(path: Path, other: Path, cutter: Cutter, seen: Seen | None) -> None:
    top, size = unpacked(other, END_BYTES) or (None, 0)
    start = seen.size if seen and seen.is_copied_by(top or b"") else 0
    if top is None or (size > start and cutter.take(top + b"\n")):
        raise InputError(
            f"{path} has been rotated, and {other} may hold rows that were not fed, after byte "
            f"{start:,} when it is unpacked. Add any such rows, and those of later such files, "
            f"with `liop feed`, and then {GO_ON}"
        )


def refuse_a_gap(
    path: Path, files: Successors, file: BinaryIO, cutter: Cutter, seen: Seen | None
) -> None:
    """After `file`. Even the thread misses one if the whole process was stopped."""
    unread, head = {}, cutter.head or b""
    for other, is_held in (dict.fromkeys(files.since(file), False) | files.rotated()).items():
        with contextlib.suppress(InputError):  # it has been packed or removed meanwhile
            top = read_bytes_up_to(other, END_BYTES)
            has_rows = top.removeprefix(head).strip()
            if has_rows and not (seen and seen.is_copied_by(top)):
                unread[str(other.resolve())] = is_held
    if not all(unread.values()):
        rest = ", as may the last line of the file before them" * bool(cutter.rest.strip())
        raise InputError(
            f"{path} was rotated again before the feed saw it, so {', '.join(unread)} may hold "
            f"rows that were not fed{rest}. Add them with `liop feed`, and then {GO_ON}"
        )
    files.note_rotated()

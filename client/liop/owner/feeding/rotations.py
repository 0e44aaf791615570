"""Which files beside a followed one may once have had its name."""

import bz2
import contextlib
import gzip
import lzma
import os
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from liop.disk.files import read_bytes_up_to
from liop_protocol.errors import InputError

_STAMP = r"([-._:T\d]|(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))"
_PACKED = r"\.(gz|bz2|xz|zst|zip|lz4|Z)"
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_TOP_BYTES = 4096


def rotated_names(path: Path) -> str:
    """A pattern for such as `readings.csv.1` and `readings-2026-03-01.csv`."""
    stem, suffix = re.escape(path.stem), re.escape(path.suffix)
    return rf"{stem}({suffix})?[-._]{_STAMP}+({suffix})?"


def rotated_at(path: Path) -> dict[Path, int]:
    """The files that are named like rotated ones, packed or not, and when each was written."""
    pattern = re.compile(f"{rotated_names(path)}({_PACKED})?")
    return {one: own.st_mtime_ns for one, own in beside(path) if pattern.fullmatch(one.name)}


def is_packed(path: Path) -> bool:
    return bool(re.fullmatch(_PACKED, path.suffix))


def unpacked(path: Path, top_bytes: int) -> tuple[bytes, int] | None:
    """The start and the size of what it holds, if that can be read."""
    opener = _OPENERS.get(path.suffix) if is_packed(path) else open
    with contextlib.suppress(OSError, EOFError, lzma.LZMAError, zlib.error):
        if opener:
            with opener(path, "rb") as file:
                return file.read(top_bytes), file.seek(0, os.SEEK_END)
    return None


def unseen_between(
    path: Path, earlier: BinaryIO, later: BinaryIO, seen_inodes: Collection[int], *, by_top: bool
) -> list[Path]:
    """Those that were last written between the two, and are named as they are.

    With `by_top`, if their names follow no series, any file with the same first line may be one.
    """
    first, last = (os.fstat(file.fileno()) for file in (earlier, later))
    others = dict(beside(path))
    names = {status.st_ino: other.name for other, status in others.items()}
    own, next_name = (names.get(one.st_ino, path.name) for one in (first, last))
    series = _series(own, next_name)
    pattern = re.compile(f"{series}({_PACKED})?" if series else rotated_names(path) + _PACKED)
    head = b"" if series or not by_top else _first_line(os.pread(earlier.fileno(), _TOP_BYTES, 0))
    start = path.name if own.startswith(path.name) else ""
    found = [
        other
        for other, status in sorted(others.items(), key=lambda item: item[1].st_mtime_ns)
        if first.st_mtime_ns < status.st_mtime_ns <= last.st_mtime_ns
        if status.st_ino not in seen_inodes
        if not (is_packed(other) and other.with_suffix("") in others)
        if pattern.fullmatch(other.name) or (other.name.startswith(start) and _begins(other, head))
    ]
    # A file that is gone may have been packed just now.
    is_own_copy = found and not first.st_nlink and is_packed(found[0])
    return found[1:] if is_own_copy else found


def beside(path: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for folder in {path.parent.resolve(), path.resolve().parent}:
        for other in folder.glob("*"):
            with contextlib.suppress(OSError):
                if other.is_file() and not other.is_symlink():
                    yield other, other.stat()


def _series(one: str, other: str) -> str:
    """A pattern for both names, if they differ only by a date or a number."""
    first, second = (re.findall(r"\d+|[^\W\d_]+|.", name) for name in (one, other))
    start = end = ""
    while first and second and first[0] == second[0]:
        start, first, second = start + first[0], first[1:], second[1:]
    while first and second and first[-1] == second[-1]:
        end, first, second = first[-1] + end, first[:-1], second[:-1]
    if not re.fullmatch(f"{_STAMP}+", "".join(first + second)):
        return ""
    shape = (f"{_STAMP}+" if part.isalnum() else re.escape(part) for part in first or second)
    return re.escape(start) + "".join(shape) + re.escape(end)


def _first_line(top: bytes) -> bytes:
    return top.partition(b"\n")[0]


def _begins(other: Path, line: bytes) -> bool:
    with contextlib.suppress(InputError):
        return bool(line) and _first_line(read_bytes_up_to(other, _TOP_BYTES)) == line
    return False

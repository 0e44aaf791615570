"""Takes rows from a pipe as they come."""

import contextlib
import io
import select
import time
from collections.abc import Iterator
from typing import BinaryIO

from liop import limits
from liop.owner.feeding.cutting import Cutter, Step
from liop.owner.reading.options import END_OF_FILE, InMemoryFile
from liop_protocol.errors import InputError

NAME = "the input"

_GATHER_SECONDS = 0.1
_LULL_SECONDS = 0.005
_IDLE_SECONDS = 0.1


def piped(stream: BinaryIO, cutter: Cutter) -> Iterator[Step | None]:
    """With a None whenever it has caught up."""
    while True:
        while not _is_ready(stream, _IDLE_SECONDS, unknown=True):
            cutter.report_waiting()
            yield None
        if not (size := _gather(stream, cutter)):
            break
        if rows := cutter.take():
            yield rows, None
        cutter.report_waiting()
        if size < limits.FEED_CHUNK_BYTES:
            yield None
    # A stream that can seek is a file, which no writer's death has cut short.
    if rows := cutter.finish(is_whole=stream.seekable()):
        yield rows, None


def waiting(stream: BinaryIO, cutter: Cutter) -> Iterator[Step]:
    """The whole rows that have been written, and not yet read."""
    if _is_ready(stream, 0, unknown=False):
        _gather(stream, cutter)
    if rows := cutter.take():
        yield rows, None


def whole(stream: BinaryIO) -> InMemoryFile:
    data = stream.read()
    # JSON that is cut short does not parse, and gzip has a checksum.
    shows_a_cut = data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[", b"\x1f\x8b"))
    is_ended = data.endswith((b"\r", b"\n", END_OF_FILE.encode()))  # the reader names a Ctrl-Z
    if data and not (stream.seekable() or shows_a_cut or is_ended):
        raise InputError(
            f"{NAME} ends in the middle of a line, so it may be cut short, and nothing was "
            "stored; end each row with a line break"
        )
    return InMemoryFile(NAME, data)


def _gather(stream: BinaryIO, cutter: Cutter) -> int:
    """Takes what has come, and what follows at once: a pipe holds only a few pages.

    Each piece goes straight to the cutter, so that Ctrl-C loses none.
    """
    read = stream.read1 if isinstance(stream, io.BufferedIOBase) else stream.read
    size, deadline = 0, time.monotonic() + _GATHER_SECONDS
    while True:
        cutter.add(piece := read(limits.FEED_CHUNK_BYTES - size))
        size += len(piece)
        is_over = not piece or size >= limits.FEED_CHUNK_BYTES or time.monotonic() > deadline
        if is_over or not _is_ready(stream, _LULL_SECONDS, unknown=False):
            return size


def _is_ready(stream: BinaryIO, seconds: float, *, unknown: bool) -> bool:
    with contextlib.suppress(io.UnsupportedOperation):  # it has no descriptor to wait on
        return bool(select.select([stream], [], [], seconds)[0])
    return unknown

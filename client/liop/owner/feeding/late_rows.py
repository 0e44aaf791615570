"""One of several writers may go on with a renamed file, when another has opened the next."""

import logging
import os
from collections import deque
from collections.abc import Iterator
from typing import BinaryIO

from liop import limits
from liop.owner.feeding.cutting import Cutter, Lines
from liop.owner.feeding.seen import END_BYTES, Seen
from liop.owner.feeding.successors import KEPT_OPEN, Successors

log = logging.getLogger(__name__)


class LateRows:
    def __init__(self, files: Successors) -> None:
        self._files = files
        self._renamed: deque[tuple[BinaryIO, Cutter, Seen]] = deque(maxlen=KEPT_OPEN)
        self._tops: deque[tuple[BinaryIO, bytes]] = deque(maxlen=KEPT_OPEN)

    def note(self, file: BinaryIO, cutter: Cutter, seen: Seen, *, was_renamed: bool) -> None:
        """A file that has been read to its end."""
        self._tops.append((file, seen.first))
        if was_renamed:
            self._renamed.append((file, cutter, seen))

    def take(self, current: Seen) -> Iterator[Lines]:
        for one in list(self._renamed):
            file, cutter, seen = one
            while self._files.is_left(file):
                end = cutter.offset + len(cutter.rest)
                data = os.pread(file.fileno(), limits.FEED_CHUNK_BYTES, end)
                if not (data and seen.starts(file)):
                    break
                if self._is_archived(cutter.rest + data, cutter.head or b"", file, current):
                    log.warning("a renamed file has gained a later one's rows, and is left alone")
                    self._renamed.remove(one)
                    break
                if rows := cutter.take(data):
                    yield rows

    def _is_archived(self, data: bytes, head: bytes, file: BinaryIO, current: Seen) -> bool:
        """Whether it begins as another followed file does, which `cat log >> archive` leads to."""
        tops = [top for own, top in self._tops if own is not file]
        tops += [current.first, os.pread(self._files.file.fileno(), END_BYTES, 0)]
        data = data.removeprefix(head)
        rows = (top.removeprefix(head) for top in tops)
        return b"\n" in data and any(own and own[: len(data)] == data[: len(own)] for own in rows)

"""What has been read of a followed file, by which it is known under any name."""

import os
from typing import BinaryIO

from liop_protocol.keys import digest

END_BYTES = 256 * 1024


class Seen:
    """The two ends of a file's first `size` bytes."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        kept = min(size, END_BYTES)
        self.size = size
        self.first = os.pread(file.fileno(), kept, 0)
        self._last = os.pread(file.fileno(), kept, size - kept)

    def extend(self, data: bytes) -> None:
        self.size += len(data)
        self.first += data[: END_BYTES - len(self.first)]
        self._last = (self._last + data[-END_BYTES:])[-END_BYTES:]

    @property
    def hash(self) -> bytes:
        return digest("feed content", self.first, self._last)

    def starts(self, file: BinaryIO) -> bool:
        there = Seen(file, self.size)
        return (there.first, there._last) == (self.first, self._last)

    def is_copied_by(self, top: bytes) -> bool:
        return self.first[: len(top)] == top[: len(self.first)]

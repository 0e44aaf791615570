"""One of several writers may go on with a renamed file, when another has opened the next."""

import logging
import os
import struct
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from liop import limits
from liop.owner.feeding.cutting import Cutter, Lines
from liop.owner.feeding.rotations import beside, is_packed, rotated_at, unpacked
from liop.owner.feeding.seen import END_BYTES, Seen
from liop.owner.feeding.successors import KEPT_OPEN, Successors
from liop_protocol.errors import InputError
from liop_protocol.keys import digest

log = logging.getLogger(__name__)

# A renamed file's inode, how far it was fed, and a hash of its top.
_PLACE = struct.Struct("<QQ8s")


class LateRows:
    def __init__(self, files: Successors) -> None:
        self._files = files
        self._renamed: deque[tuple[BinaryIO, Cutter, Seen]] = deque(maxlen=KEPT_OPEN)
        self._tops: deque[tuple[BinaryIO, bytes]] = deque(maxlen=KEPT_OPEN)

    def note(self, file: BinaryIO, cutter: Cutter, seen: Seen, *, was_renamed: bool) -> None:
        """A file that has been read to its end."""
        self._tops.append((file, seen.first))
        if was_renamed:
            _catch_up(file, cutter, seen)  # over a last row that no line break ended
            self._renamed.append((file, cutter, seen))

    def places(self) -> bytes:
        """For a bookmark. Of a fixed size, since the operator sees that."""
        places = b"".join(
            _PLACE.pack(os.fstat(file.fileno()).st_ino, seen.size, _hashed(seen.first))
            for file, _, seen in self._renamed
            if self._files.is_left(file)
        )
        return places.ljust(KEPT_OPEN * _PLACE.size, b"\0")

    def resume(self, path: Path, places: bytes, new_cutter: Callable[[], Cutter]) -> None:
        """Go on with the files that an earlier feed had left."""
        if not (kept := [one for one in _PLACE.iter_unpack(places) if one[0]]):
            return
        by_inode = {own.st_ino: other for other, own in beside(path) if not is_packed(other)}
        rotated, is_later_gone = rotated_at(path), False
        found: list[tuple[Path, int]] = []
        for inode, size, top in reversed(kept):
            other = by_inode.get(inode)
            own = None if other is None else _top_of(other, size, top, size)
            # An inode is used again, and a header alone is the top of every file.
            if other is None or own is None or not (other in rotated or new_cutter().take(own)):
                _refuse_longer_copies(path, size, top, new_cutter)
                is_later_gone = True
            elif is_later_gone and other.stat().st_size > size:
                log.warning(f"{other} may have gained a later file's rows, and is left alone")
            else:
                found.insert(0, (other, size))
        for other, size in found:
            if file := self._files.keep_open(other):
                (cutter := new_cutter()).go_on_after(file, size)
                self.note(file, cutter, Seen(file, size), was_renamed=True)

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
                rows = cutter.take(data)
                _catch_up(file, cutter, seen)
                if rows:
                    yield rows

    def _is_archived(self, data: bytes, head: bytes, file: BinaryIO, current: Seen) -> bool:
        """Whether it begins as another followed file does, which `cat log >> archive` leads to."""
        tops = [top for own, top in self._tops if own is not file]
        tops += [current.first, os.pread(self._files.file.fileno(), END_BYTES, 0)]
        data = data.removeprefix(head)
        rows = (top.removeprefix(head) for top in tops)
        return b"\n" in data and any(own and own[: len(data)] == data[: len(own)] for own in rows)


def _catch_up(file: BinaryIO, cutter: Cutter, seen: Seen) -> None:
    seen.extend(os.pread(file.fileno(), max(0, cutter.offset - seen.size), seen.size))


def _refuse_longer_copies(
    path: Path, size: int, top: bytes, new_cutter: Callable[[], Cutter]
) -> None:
    """Of a renamed file that has since been packed or moved."""
    times = rotated_at(path)
    for other in sorted(times, key=times.__getitem__)[-2 * KEPT_OPEN :]:
        # A header alone is the top of every file.
        if (own := _top_of(other, size, top, size + 1)) and new_cutter().take(own):
            raise InputError(
                f"rows were written to {other} after the feed had gone on to {path}. Add those "
                f"after byte {size:,}, when it is unpacked, with `liop feed`, and then move it to "
                "another folder"
            )


def _top_of(other: Path, size: int, top: bytes, least_bytes: int) -> bytes | None:
    """If it begins as the file that was fed up to `size` did, and is long enough."""
    own, whole = unpacked(other, min(size, END_BYTES)) or (b"", -1)
    return own if whole >= least_bytes and _hashed(own) == top else None


def _hashed(top: bytes) -> bytes:
    return digest("feed top", top)[:8]

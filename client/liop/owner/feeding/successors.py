"""The files that take a followed file's name, in their order."""

import contextlib
import os
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from liop import limits
from liop.owner.feeding.rotations import beside, rotated_at, rotated_names, unseen_between

POLL_SECONDS = 0.1
KEPT_OPEN = 4  # of the files that have been read
# How long a file that is being written anew must stay as it is, before it is judged.
_SETTLE_PAUSES, SETTLE_SECONDS = 4, 0.125
_MOST_OPEN_FILES = 128


class Successors:
    """A thread opens each one as it appears, because the feed may be waiting for its node."""

    def __init__(self, path: Path) -> None:
        self.file: BinaryIO = path.open("rb", buffering=0)
        self._path = path
        self._waiting: deque[BinaryIO] = deque()
        self._left: list[BinaryIO] = []
        self._found_again: BinaryIO | None = None
        self.note_rotated()
        self._lock, self._closed = threading.Lock(), threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            for file in (self.file, *self._waiting, *self._left):
                file.close()

    def is_replaced(self) -> bool:
        """Its writer goes on with a file that was renamed, until it has opened the next one."""
        self._look()
        with self._lock:
            return any(_status(file).st_size for file in self._waiting)

    def move_on(self) -> None:
        with self._lock:
            self._known.add(_status(self.file).st_ino)
            self._let_go()
            self._left.append(self.file)
            self.file = self._waiting.popleft()

    def keep_open(self, renamed: Path) -> BinaryIO | None:
        """One that an earlier feed has left, unless it is open already."""
        if renamed.stat().st_ino in self._opened():
            return None
        file = renamed.open("rb", buffering=0)
        self._known.add(_status(file).st_ino)
        self._left.append(file)
        return file

    def is_left(self, file: BinaryIO) -> bool:
        """Whether it is still open, and has not got the name back."""
        self._let_go()
        return not file.closed and _status(file).st_ino not in self._held()

    def since(self, earlier: BinaryIO) -> list[Path]:
        """The files that may have had the name between that one and this, and were not seen."""
        if earlier.closed or earlier is self.file:
            return []
        seen = self._opened()
        return unseen_between(
            self._path, earlier, self.file, seen, by_top=earlier is self._found_again
        )

    def settle(self) -> Iterator[None]:
        """Idles until the file has something and its writer pauses, or has had its time."""
        deadline, before = time.monotonic() + limits.UNFINISHED_ROW_SECONDS, None
        while True:
            is_replaced, size = self.is_replaced(), _status(self.file).st_size
            if size and (is_replaced or size == before or time.monotonic() > deadline):
                return
            if is_replaced:
                self.move_on()
                continue
            before = size
            for _ in range(_SETTLE_PAUSES):
                time.sleep(SETTLE_SECONDS)
                yield None

    def go_through(self, copy: Path) -> None:
        """Read that first, and then the file that was being read."""
        with self._lock:
            self._waiting.appendleft(self.file)
            self.file = copy.open("rb", buffering=0)

    def go_back(self, is_it: Callable[[BinaryIO, bool], bool]) -> bool:
        """Go through the file that had the name before, if it lies beside this one.

        `is_it` is also told whether a file is named like a rotated one.
        """
        rotated, found = self._rotated(), []
        inodes = set(rotated.values())
        for other, status in beside(self._path):
            with contextlib.suppress(OSError), other.open("rb") as file:
                if not other.samefile(self._path) and is_it(file, status.st_ino in inodes):
                    found.append((status.st_size, other))
        if not found:
            return False
        self.go_through(max(found)[1])
        self._found_again, since = self.file, _status(self.file).st_mtime_ns
        for other, inode in rotated.items():  # those written later have not been read
            with contextlib.suppress(OSError):
                if other.stat().st_mtime_ns >= since:
                    self._known.discard(inode)
        return True

    def rotated(self) -> dict[Path, bool]:
        """New files that are named like a rotated one, and whether each is held open."""
        found, held = sorted(self._rotated().items()), self._held()
        return {path: inode in held for path, inode in found if inode not in self._known}

    def note_rotated(self) -> None:
        self._known = set(self._rotated().values())
        self.newest_rotated_ns = max(rotated_at(self._path).values(), default=0)

    def _let_go(self) -> None:
        """An open file keeps its room on the disk when it is deleted."""
        kept = [file for file in self._left[-KEPT_OPEN:] if _status(file).st_nlink]
        for file in {*self._left} - {*kept}:
            file.close()
        self._left = kept

    def _held(self) -> set[int]:
        with self._lock:
            return {_status(file).st_ino for file in (self.file, *self._waiting)}

    def _opened(self) -> set[int]:
        return self._held() | {_status(file).st_ino for file in self._left}

    def _rotated(self) -> dict[Path, int]:
        """With their inodes."""
        pattern = re.compile(rotated_names(self._path))
        return {one: own.st_ino for one, own in beside(self._path) if pattern.fullmatch(one.name)}

    def _watch(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            with contextlib.suppress(OSError):  # the feed's own look will say so
                self._look()

    def _look(self) -> None:
        with self._lock, contextlib.suppress(FileNotFoundError):
            if self._closed.is_set() or len(self._waiting) >= _MOST_OPEN_FILES:
                return
            newest = self._waiting[-1] if self._waiting else self.file
            if not os.path.samestat(self._path.stat(), _status(newest)):
                self._waiting.append(self._path.open("rb", buffering=0))


def _status(file: BinaryIO) -> os.stat_result:
    return os.fstat(file.fileno())

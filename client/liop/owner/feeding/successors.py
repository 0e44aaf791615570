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

POLL_SECONDS = 0.1
# How long a file that is being written anew must stay as it is, before it is judged.
_SETTLE_PAUSES, SETTLE_SECONDS = 4, 0.125
_MOST_OPEN_FILES = 128
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"


class Successors:
    """A thread opens each one as it appears, because the feed may be waiting for its node."""

    def __init__(self, path: Path) -> None:
        self.file: BinaryIO = path.open("rb", buffering=0)
        self._path = path
        self._waiting: deque[BinaryIO] = deque()
        self.note_rotated()
        self._lock, self._closed = threading.Lock(), threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            for file in (self.file, *self._waiting):
                file.close()

    def is_replaced(self) -> bool:
        """Its writer goes on with a file that was renamed, until it has opened the next one."""
        self._look()
        with self._lock:
            return any(_status(file).st_size for file in self._waiting)

    def move_on(self) -> None:
        with self._lock:
            self._known.add(_status(self.file).st_ino)
            self.file.close()
            self.file = self._waiting.popleft()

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
        rotated, found = dict(self._rotated()), []
        for folder in {self._path.parent, self._path.resolve().parent}:
            for other in folder.glob("*"):
                with contextlib.suppress(OSError):
                    if other.is_file() and not other.samefile(self._path):
                        with other.open("rb") as file:
                            if is_it(file, other in rotated):
                                found.append((_status(file).st_size, other))
        if not found:
            return False
        self.go_through(max(found)[1])
        since = _status(self.file).st_mtime_ns
        for other, inode in rotated.items():  # those written later have not been read
            with contextlib.suppress(OSError):
                if other.stat().st_mtime_ns >= since:
                    self._known.discard(inode)
        return True

    def rotated(self) -> dict[Path, bool]:
        """New files that are named like a rotated one, and whether each is held open."""
        found = sorted(self._rotated())
        with self._lock:
            held = {_status(file).st_ino for file in (self.file, *self._waiting)}
        return {path: inode in held for path, inode in found if inode not in self._known}

    def note_rotated(self) -> None:
        self._known = {inode for _, inode in self._rotated()}

    def _rotated(self) -> Iterator[tuple[Path, int]]:
        path = self._path
        stem, suffix = re.escape(path.stem), re.escape(path.suffix)
        pattern = re.compile(rf"{stem}({suffix})?[-._]([-._:T\d]|{_MONTH})+({suffix})?")
        with contextlib.suppress(OSError), os.scandir(path.parent) as entries:
            for entry in entries:
                if pattern.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    yield Path(entry.path), entry.inode()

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

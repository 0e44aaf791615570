"""Reads a capability's folder on the owner's machine. It follows no symbolic link."""

import contextlib
import itertools
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from liop import limits as client_limits
from liop.disk.kinds import KEY_FILE_START
from liop_protocol import limits
from liop_protocol.errors import InputError
from liop_protocol.stored.folder import Index, trailer
from liop_protocol.stored.policy import Policy

_NAMES_IN_A_WARNING = 5


def read_folders(
    policy: Policy, secrets: Iterable[object]
) -> tuple[dict[str, memoryview], list[str]]:
    """Each capability's folder, and warnings. No folder may hold a path among `secrets`."""
    hidden = [Path(path).resolve() for path in secrets if isinstance(path, str | os.PathLike)]
    folders, warnings = {}, []
    for name, capability in policy.capabilities.items():
        try:
            packer = _Packer(capability.folder, hidden)
            folders[name] = packer.pack()
        except InputError as error:
            raise InputError(f"capabilities.{name}: {error}") from None
        warnings.append(
            f"logic that is granted {name} reads its files as they are, with no pseudonyms"
        )
        if skipped := packer.skipped:
            warnings.append(
                f"capabilities.{name}: left out {len(skipped)} that are links or special files: "
                + ", ".join(map(repr, skipped[:_NAMES_IN_A_WARNING]))
            )
    return folders, warnings


def holds_secret(folder: str, path: Path) -> str:
    return f"{folder} holds {path}, which logic must not read; move it out"


class _Packer:
    def __init__(self, root: str, hidden: list[Path]) -> None:
        if not root:
            raise InputError("`folder` is missing")
        self._root = Path(root)
        for path in hidden:
            if path.is_relative_to(self._root.resolve()):
                raise InputError(holds_secret(root, path))
        self.skipped: list[str] = []
        self._entries: dict[str, int | None] = {}
        self._contents = bytearray()
        self._lines = 0

    def pack(self) -> memoryview:
        if self._root.is_symlink():
            raise InputError(f"{self._root} is a symbolic link; name the folder itself")
        with self._opened(str(self._root), None, "") as root:
            self._add_folder(root, "")
        self._contents += trailer(Index(entries=self._entries, lines=self._lines))
        return memoryview(self._contents)

    @contextlib.contextmanager
    def _opened(self, name: str, parent: int | None, path: str) -> Iterator[int]:
        """Each name is opened inside its open parent, so a link swapped in meanwhile fails."""
        try:
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
            try:
                yield descriptor
            finally:
                os.close(descriptor)
        except OSError as error:
            raise InputError(f"{str(self._root / path)!r}: {error.strerror}") from None

    def _add_folder(self, descriptor: int, prefix: str) -> None:
        with os.scandir(descriptor) as listing:
            found = sorted(
                itertools.islice(listing, limits.MAX_FOLDER_ENTRIES + 1), key=lambda e: e.name
            )
        for entry in found:
            path = prefix + entry.name
            self._check_room(path)
            if entry.is_dir(follow_symlinks=False):
                self._entries[path] = None
                with self._opened(entry.name, descriptor, path) as folder:
                    self._add_folder(folder, path + "/")
            elif entry.is_file(follow_symlinks=False):
                with self._opened(entry.name, descriptor, path) as file:
                    self._add_file(file, path)
            else:
                self.skipped.append(path)

    def _check_room(self, path: str) -> None:
        if len(self._entries) + len(self.skipped) >= limits.MAX_FOLDER_ENTRIES:
            raise InputError(f"{self._root} has over {limits.MAX_FOLDER_ENTRIES} files and folders")
        if path.count("/") >= client_limits.MAX_FOLDER_DEPTH_LEVELS:
            raise InputError(
                f"{path!r} is over {client_limits.MAX_FOLDER_DEPTH_LEVELS} levels deep"
            )
        try:
            encoded = path.encode()
        except UnicodeEncodeError:
            raise InputError(f"the name {path!a} is not UTF-8; rename it") from None
        if len(encoded) > limits.MAX_FOLDER_PATH_BYTES:
            raise InputError(f"the path {path!r} is over {limits.MAX_FOLDER_PATH_BYTES} bytes")

    def _add_file(self, descriptor: int, path: str) -> None:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path!r} was replaced while it was being read")
        if len(self._contents) + status.st_size > client_limits.MAX_FOLDER_BYTES:
            raise InputError(f"{self._root} holds over {client_limits.MAX_FOLDER_BYTES} bytes")
        with open(descriptor, "rb", closefd=False) as file:
            data = file.read(status.st_size)  # a log may still be growing
        if data.startswith(KEY_FILE_START.encode()):
            raise InputError(holds_secret(str(self._root), Path(path)))
        self._entries[path] = len(data)
        self._contents += data
        self._lines += data.count(b"\n") + (data[-1:] not in (b"", b"\n"))

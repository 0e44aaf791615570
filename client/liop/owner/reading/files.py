"""Opening the owner's files from Python, with errors that name the file."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from liop import limits
from liop.owner.reading.options import END_OF_FILE, InMemoryFile
from liop_protocol.errors import InputError

_BLOCK_CHARACTERS = 1 << 20


@contextmanager
def file_errors(path: Path | InMemoryFile) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is a gzip file that is damaged or cut short") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def text_blocks(path: Path | InMemoryFile, encoding: str | None) -> Iterator[str]:
    """The file's text. Lines end in a line feed, and only a very long one spans two blocks."""
    try:
        with file_errors(path), path.open("rb") as raw:
            is_packed = raw.read(2) == b"\x1f\x8b"
            raw.seek(0)
            binary = gzip.GzipFile(fileobj=raw) if is_packed else raw
            with io.TextIOWrapper(binary, encoding or "utf-8") as file:
                while block := file.read(_BLOCK_CHARACTERS):
                    block += file.readline(limits.MAX_SOURCE_LINE_BYTES)
                    if encoding and _is_utf8(block, encoding):
                        raise InputError(
                            f"{path} seems to be UTF-8, and would be misread as {encoding}. Give "
                            "--encoding utf-8; files that are read together need one encoding"
                        )
                    if block.rstrip("\n").endswith(END_OF_FILE):
                        raise InputError(
                            f"{path} has a Ctrl-Z (byte 0x1A), with which some old programs end "
                            "a file; remove it"
                        )
                    # Files that were joined end to end have a byte-order mark at each one's start.
                    yield block.removeprefix("\ufeff").replace("\n\ufeff", "\n")
    except LookupError:
        raise InputError(f"{encoding!r} is no encoding of text; one example is cp1252") from None
    except UnicodeError:
        raise InputError(
            f"{path} is not encoded as {encoding or 'UTF-8'}; name its encoding with --encoding. "
            'Windows often writes cp1252, and Excel\'s "Unicode text" is utf-16'
        ) from None


def _is_utf8(text: str, encoding: str) -> bool:
    """An encoding with one byte for each character takes UTF-8 without an error."""
    if text.isascii():
        return False
    written = text.encode(encoding, "replace")
    return len(written) == len(text) and "\ufffd" not in written.decode("utf-8", "replace")


def files_under(folder: Path) -> list[Path]:
    """Unlike `rglob`, it enters linked folders, and fails on those that it cannot read."""
    found: dict[Path, Path] = {}

    def walk(path: Path) -> None:
        with file_errors(path):
            if (twin := found.setdefault(path.resolve(strict=True), path)) != path:
                raise InputError(f"{path} and {twin} are the same, and would be read twice")
            for entry in sorted(path.iterdir()) if path.is_dir() else ():
                # Spark and Hive keep their marks, checksums and unfinished files under such names.
                if entry.name[0] not in "._" or "=" in entry.name:
                    walk(entry)
                elif entry.name[0] == "_" and entry.suffix.lower() == ".parquet":
                    raise InputError(
                        f"{entry} would be passed over for its name; rename or move it"
                    )

    walk(folder)
    return [path for path in found.values() if path.is_file()]

"""What a file's top shows of its columns, even if it is no table or is still being written."""

import contextlib
import re
from pathlib import Path

from msgspec.structs import replace

from liop.owner.reading.database import Database
from liop.owner.reading.encoding import encode_table
from liop.owner.reading.files import file_errors, text_blocks
from liop.owner.reading.opening import WORKBOOKS, open_tables
from liop.owner.reading.options import InMemoryFile, SourceOptions
from liop.owner.reading.source import folded
from liop_protocol.errors import InputError
from liop_protocol.stored.dataset import TableSpec
from liop_protocol.stored.dictionary import Column

_TOP_CHARACTERS, _TRIED_ROWS = 2**16, 6
_SEPARATORS = r'\t\n,;|:"'


def headings_in(database: Database, path: Path, options: SourceOptions) -> set[str]:
    """Folded, and cut as `parts` cuts them. Of text, these are all the cells at its top."""
    with file_errors(path), path.open("rb") as file:
        if file.read(4) in (b"PAR1", *WORKBOOKS):
            with contextlib.suppress(InputError):
                (source,) = open_tables(database, path, SourceOptions(sheet=options.sheet)).values()
                return parts("\n".join(source.headings), options)
    return parts(_top(path, options), options)


def starts_with_rows(path: Path, columns: dict[str, Column], options: SourceOptions) -> bool:
    """Whether its first lines could be fed as they are, with these columns and no header."""
    lines = _top(path, options).splitlines(keepends=True)[options.skip_lines or 0 :][:_TRIED_ROWS]
    lines = lines[:-1] or lines  # the last may be cut off
    delimiters = [options.delimiter] if options.delimiter else list(",;\t|")
    names = options.columns or tuple(columns)
    for delimiter in delimiters if lines else ():
        # Reading is too slow to be tried on each of a folder's files.
        if len(lines[0].split(None if delimiter == "spaces" else delimiter)) < len(names):
            continue
        own = replace(options, select=None, types=None, encoding=None, skip_lines=None)
        own = replace(own, columns=names, header=False, delimiter=delimiter, skipped_hashes=None)
        with contextlib.suppress(InputError):
            file, spec = (
                InMemoryFile(path.name, "".join(lines).encode()),
                TableSpec(columns=columns),
            )
            encode_table(file, spec, bytes(32), own, private=False, settled={})
            return True
    return False


def _top(path: Path, options: SourceOptions) -> str:
    for encoding in (options.encoding, "utf-16", "latin-1"):
        with contextlib.suppress(InputError):
            return next(text_blocks(path, encoding), "")[:_TOP_CHARACTERS]
    return ""


def parts(text: str, options: SourceOptions) -> set[str]:
    own = " " if options.delimiter == "spaces" else re.escape(options.delimiter or "")
    return set(map(folded, set(re.split(f"[{_SEPARATORS}{own}]", text)))) - {""}

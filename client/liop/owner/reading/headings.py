"""What may be the names of a file's columns, even if it is no table or is still being written."""

import contextlib
import re
from pathlib import Path

from liop.owner.reading.database import Database
from liop.owner.reading.files import file_errors, text_blocks
from liop.owner.reading.opening import WORKBOOKS, open_tables
from liop.owner.reading.options import SourceOptions
from liop.owner.reading.source import folded
from liop_protocol.errors import InputError

_TOP_CHARACTERS = 2**16
_SEPARATORS = r'\t\n,;|:"'


def headings_in(database: Database, path: Path, options: SourceOptions) -> set[str]:
    """Folded, and cut as `parts` cuts them. Of text, these are all the cells at its top."""
    with file_errors(path), path.open("rb") as file:
        if file.read(4) in (b"PAR1", *WORKBOOKS):
            with contextlib.suppress(InputError):
                (source,) = open_tables(database, path, SourceOptions(sheet=options.sheet)).values()
                return parts("\n".join(source.headings), options)
    for encoding in (options.encoding, "utf-16", "latin-1"):
        with contextlib.suppress(InputError):
            return parts(next(text_blocks(path, encoding), "")[:_TOP_CHARACTERS], options)
    return set()


def parts(text: str, options: SourceOptions) -> set[str]:
    own = " " if options.delimiter == "spaces" else re.escape(options.delimiter or "")
    return set(map(folded, set(re.split(f"[{_SEPARATORS}{own}]", text)))) - {""}

"""From whatever the owner hands over to one Source."""

import os
import reprlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb

from liop.owner.reading.across_rows import main_file
from liop.owner.reading.database import Database, literal
from liop.owner.reading.delimited import DelimitedText
from liop.owner.reading.files import file_errors, text_blocks
from liop.owner.reading.options import (
    NOT_STORED,
    Data,
    InMemoryFile,
    NoRowsError,
    SourceOptions,
    Whose,
    table_name,
)
from liop.owner.reading.parquet import parquet_file, parquet_folder
from liop.owner.reading.records import json_file, python_rows, with_objects_as_text
from liop.owner.reading.selection import select_from
from liop.owner.reading.source import Source, folded, typed_source
from liop.owner.reading.spellings import COUNTS
from liop.owner.reading.workbook import workbook_sheet
from liop_protocol.errors import InputError
from liop_protocol.stored.dictionary import Column

# The SELECT's name for rows or a data frame.
_IN_MEMORY = "data"
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_OTHER_COMPRESSION = (b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh91AY")


def paths_of(data: Data) -> list[Path]:
    """Empty for rows and data frames."""
    if isinstance(data, str | os.PathLike):
        return [Path(data)]
    if isinstance(data, Sequence) and all(isinstance(item, str | os.PathLike) for item in data):
        return [Path(item) for item in data if isinstance(item, str | os.PathLike)]
    return []


def can_be_read_again(data: Data) -> bool:
    """Unlike a generator or a cursor, which then seems to have no rows."""
    is_stored = isinstance(data, Collection | os.PathLike | InMemoryFile)
    return not isinstance(data, Iterator) and (is_stored or hasattr(data, "columns"))


def open_tables(
    database: Database,
    data: Data,
    options: SourceOptions,
    wanted: Collection[str] = (),
    max_rows: int | None = None,
    *,
    empty_lookups: bool = False,
) -> dict[str, Source]:
    """Each table, under the name that a SELECT knows it by.

    With `empty_lookups`, only the SELECT's main file must have rows.
    """
    _check_formats(database, options)
    if isinstance(data, InMemoryFile):
        return {_IN_MEMORY: _below_units(database, _open_text(database, data, options, wanted))}
    paths = paths_of(data)
    if not paths:
        return {_IN_MEMORY: _below_units(database, _open_object(database, data, options, max_rows))}
    if len(paths) > 1 and options.select is None:
        raise InputError("several files need --select, a SELECT that makes one table of them")
    if len({table_name(path).lower() for path in paths}) < len(paths):
        raise InputError("the SELECT knows a file by its stem, and two files have the same one")
    sources, has_lookups = {}, empty_lookups and len(paths) > 1
    main = (options.rows_from or "").lower()
    if has_lookups and options.select and not main:
        main = main_file(options.select) or ""
    for path in paths:
        is_lookup = has_lookups and table_name(path).lower() != main
        try:
            with file_errors(path):
                source = _below_units(database, _open_file(database, path, options, wanted))
        except NoRowsError as error:
            if not is_lookup:
                raise
            source = _empty(path, error.headings, options)
        source.may_be_empty = is_lookup
        sources[table_name(path)] = source
    return sources


def _empty(path: Path, headings: Sequence[str], options: SourceOptions) -> Source:
    """A file that was cut off, or a list of one id, must not pass for a list of nobody."""
    known = folded(" ".join([options.select or "", *chain(*(options.types or {}).values())]))
    if not any(heading and folded(heading) in known for heading in headings):
        raise InputError(
            f"{path} has no rows, and no header that the SELECT knows. If it is meant to be "
            "empty, give it as a CSV file with only its header"
        )
    cells = ", ".join(f"NULL::VARCHAR AS c{index}" for index in range(len(headings)))
    return Source(str(path), headings, f"SELECT {cells} LIMIT 0", options, [f"{path} has no rows"])


def open_source(
    database: Database,
    data: Data,
    options: SourceOptions,
    dictionary: Mapping[str, Column],
    max_rows: int | None = None,
    *,
    guessed: Mapping[str, Collection[str]] | None = None,
    private: bool = False,
    whose: Whose | None = None,
    settled: dict[str, Any] | None = None,
) -> Source:
    """`settled` gets the keys of [source] that the files decided."""
    settled = {} if settled is None else settled
    if options.select is not None:
        tables = open_tables(database, data, options, empty_lookups=True)
        for one in tables.values() if dictionary else ():
            named = [name for name in one.names if folded(name) in folded(options.select)]
            one.notes += one.renamings([*dictionary, *named])
        source = select_from(
            database,
            options.select,
            tables,
            options,
            dictionary,
            guessed or {},
            private=private,
            whose=whose,
        )
    else:
        tables = open_tables(database, data, options, dictionary, max_rows)
        (source,) = tables.values()
        source.notes += source.renamings(dictionary) if dictionary else ()
        own, wanted = [*map(folded, source.names)], [*map(folded, dictionary)]
        if isinstance(source, DelimitedText) and own != wanted and sorted(own) == sorted(wanted):
            settled["needs_header"] = True
    if whose and whose.is_delivery:
        used, files = folded(options.select or ""), tables.values() if options.select else ()
        unread = [
            name for one in files for name in one.unread(dictionary) if folded(name) not in used
        ]
        if unread := sorted({*unread, *source.unread(dictionary)}):
            source.notes.append(f"the columns {reprlib.repr(unread)} {NOT_STORED}")
    settled |= {"types": source.options.types} if source.options.types else {}
    if options.skip_lines and options.header is False:
        texts = (one for one in tables.values() if isinstance(one, DelimitedText))
        settled["skipped_hashes"] = sorted(text.layout.skipped_hash for text in texts)
    return source


def _check_formats(database: Database, options: SourceOptions) -> None:
    dates = {options.date_format, *(options.date_format_by_column or {}).values()} - {*COUNTS}
    for spelled in filter(None, (*dates, options.timestamp_format)):
        try:
            database.run(f"SELECT try_strptime('', {literal(spelled)})")
            has_year = any(code in spelled for code in ("%Y", "%y", "%-y", "%G", "%c", "%x"))
        except duckdb.Error:
            has_year = False
        if not has_year:
            raise InputError(f"{spelled!r} is no format for dates; one example is %d/%m/%Y")


def _open_file(
    database: Database, path: Path, options: SourceOptions, wanted: Collection[str]
) -> Source:
    if path.is_dir():
        return parquet_folder(database, path, options)
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a pipe or a device, not a file")
    with path.open("rb") as file:
        start = file.read(4096)
    if start.startswith(b"PAR1") and b"\0" in start:
        return parquet_file(database, path, options)
    if start.startswith(WORKBOOKS):
        return workbook_sheet(path, options, wanted)
    if start.startswith(_OTHER_COMPRESSION):
        raise InputError(f"{path} is compressed, and not with gzip; unpack it first")
    return _open_text(database, path, options, wanted)


def _open_text(
    database: Database, path: Path | InMemoryFile, options: SourceOptions, wanted: Collection[str]
) -> Source:
    blocks = partial(text_blocks, path, options.encoding)
    text = "".join(next(blocks(), "")[:4096].split())
    if "\0" in text:
        raise InputError(f"{path} is binary, or needs --encoding, such as utf-16-le")
    is_named_json = path.name.lower().removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson"))
    if is_named_json or text.startswith(('{"', "[{")):
        return json_file(database, path, options, array=text.startswith("["))
    return DelimitedText(str(path), blocks, options, wanted)


def first_row(database: Database, source: Source) -> tuple[str, ...]:
    """Its filled cells."""
    if isinstance(source, DelimitedText):
        return source.layout.sample[0].filled
    rows = source.run(database, f"FROM ({source.query}) LIMIT 1")
    return tuple(cell.strip() for row in rows for cell in row if cell and cell.strip())


def _below_units(database: Database, source: Source) -> Source:
    """Delimited text has passed over the row already, with its header."""
    units = source.options.units_row
    if not units or isinstance(source, DelimitedText) or first_row(database, source) != units:
        return source
    return replace(source, query=f"FROM ({source.query}) OFFSET 1", skipped_rows=1)


def _open_object(
    database: Database, data: object, options: SourceOptions, max_rows: int | None
) -> Source:
    if hasattr(data, "columns") or not isinstance(data, Iterable) or isinstance(data, Mapping):
        if getattr(getattr(data, "columns", None), "has_duplicates", False):
            raise InputError("the data frame has two columns of the same name")
        try:
            frame = with_objects_as_text(data, options)
            database.call(lambda connection: connection.register("frame", frame))
            return typed_source(database, "the data frame", "frame", options)
        except duckdb.Error:
            raise InputError(
                f"cannot read this {type(data).__name__}: give a path, a list of paths, "
                "an iterable of dicts or a data frame with columns"
            ) from None
    return python_rows(database, data, options, max_rows)

"""`?` and a spreadsheet's error are read as missing, and so pass `withdrawn_on IS NULL`."""

import re
from collections.abc import Iterator, Sequence

from liop.owner.reading.database import Database, literals
from liop.owner.reading.selected_files import File, digest_of_select
from liop.owner.reading.source import is_named
from liop_protocol.errors import InputError

_TESTS_FOR_MISSING = re.compile(r"(?i)null\b|\bcoalesce\b")
# A column, and SQL for whether a row has such a cell there.
Unknown = tuple[File, int, str]


def unknown_cells(database: Database, select: str, file: File) -> Iterator[Unknown]:
    """The owner has settled a marker that is listed for its column alone."""
    source = file.source
    for index in range(len(source.names)) if _TESTS_FOR_MISSING.search(select) else ():
        settled = source.own(source.options.missing_by_column, index) or ()
        markers = [one for one in source.options.missing or () if one.startswith(("?", "#"))]
        markers = [one for one in markers if one not in settled]
        if not (
            is_named(select, source, index)
            and database.run(f"FROM {file.table} WHERE c{index} IS NULL LIMIT 1")
        ):
            continue
        if index in source.error_columns and "#N/A" not in settled:
            yield file, index, f"c{index} IS NULL"
        elif markers:
            table, is_marker = (
                f"{file.table}_unknown{index}",
                f"trim(c{index}) IN ({literals(markers)})",
            )
            source.store(database, table, f"SELECT {is_marker} AS found FROM ({source.query})")
            if database.run(f"FROM {table} WHERE found LIMIT 1"):
                yield file, index, f"rowid IN (SELECT rowid FROM {table} WHERE found)"


def refuse_admitting(
    database: Database, select: str, files: list[File], unknown: Sequence[Unknown]
) -> None:
    """With a value in the place of such cells, the SELECT must not take fewer rows."""
    (taken,) = database.row("SELECT count(*) FROM main.selected")
    for file, index, is_unknown in unknown:
        some = "'2000-01-01'" if file.kinds.get(index) in ("date", "timestamp") else "'1'"
        value = f"coalesce((SELECT max(c{index}) FROM {file.table}), {some})"
        file.show(
            database, respelled={index: f"CASE WHEN {is_unknown} THEN {value} ELSE c{index} END"}
        )
        rows, _ = digest_of_select(database, select, files, {}) or (taken, 0)
        file.show(database)
        if rows < taken:
            name = file.source.names[index]
            raise InputError(
                f"{file.source.label}, column {name!r}: the SELECT takes rows because they have no "
                "value here, and some have `?` or a spreadsheet's error, which may hide one. Mend "
                f"those cells; or, if they mean none, give --missing-in '{name}=?', or the error "
                "in the place of `?` (#N/A for any in a spreadsheet)"
            )

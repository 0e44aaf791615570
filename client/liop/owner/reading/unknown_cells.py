"""`?` and a spreadsheet's error are read as missing, and so pass `withdrawn_on IS NULL`."""

import re
from collections.abc import Iterator, Sequence

from liop.owner.reading.across_rows import all_nodes, parsed_or_none
from liop.owner.reading.database import Database, literal, literals
from liop.owner.reading.options import CONDITIONS
from liop.owner.reading.selected_files import File, digest_of_select
from liop.owner.reading.source import folded
from liop_protocol.errors import InputError

_TESTS_FOR_MISSING = re.compile(r"NULL|COALESCE|DISTINCT_FROM")
_MOST_TRIED = 6
# A column, and SQL for whether a row has such a cell there.
Unknown = tuple[File, int, str]


def unknown_cells(database: Database, select: str, file: File) -> Iterator[Unknown]:
    """The owner has settled a marker that is listed for its column alone."""
    source, tested = file.source, _tested_for_missing(database, select)
    for index in (n for n, name in enumerate(source.names) if folded(name) in tested):
        settled = source.own(source.options.missing_by_column, index) or ()
        markers = [one for one in source.options.missing or () if one.startswith(("?", "#"))]
        markers = [one for one in markers if one not in settled]
        if not database.run(f"FROM {file.table} WHERE c{index} IS NULL LIMIT 1"):
            continue
        if index in source.error_columns and not any(one.startswith("#") for one in settled):
            yield file, index, f"c{index} IS NULL"
        elif markers:
            table, is_marker = (
                f"{file.table}_unknown{index}",
                f"trim(c{index}) IN ({literals(markers)})",
            )
            source.store(database, table, f"SELECT {is_marker} AS found FROM ({source.query})")
            if database.run(f"FROM {table} WHERE found LIMIT 1"):
                yield file, index, f"rowid IN (SELECT rowid FROM {table} WHERE found)"


def _tested_for_missing(database: Database, select: str) -> set[str]:
    nodes = [*all_nodes([parsed_or_none(database, select)])]
    if any(one.get("sample") or one.get("function_name") == "random" for one in nodes):
        return set()  # no two runs agree
    parts = all_nodes([one.get(key) for one in nodes for key in CONDITIONS])
    tests = [one for one in parts if _TESTS_FOR_MISSING.search(one["type"])]
    return {folded(one["column_names"][-1]) for one in all_nodes(tests) if "column_names" in one}


def refuse_admitting(
    database: Database, select: str, files: list[File], unknown: Sequence[Unknown]
) -> None:
    """With a value in the place of such cells, the SELECT must not take fewer rows."""
    (taken,) = database.row("SELECT count(*) FROM main.selected")
    for file, index, is_unknown in unknown:
        counts = []
        for value in _values(database, file, index):
            cell = f"CASE WHEN {is_unknown} THEN {literal(value)} ELSE c{index} END"
            file.show(database, respelled={index: cell})
            counts.append((digest_of_select(database, select, files, {}) or (taken,))[0])
        file.show(database)
        if min(counts) < taken:
            name = file.source.names[index]
            raise InputError(
                f"{file.source.label}, column {name!r}: the SELECT takes rows because they have no "
                "value here, and some have `?` or a spreadsheet's error, which may hide one. Mend "
                f"those cells; or, if they mean none, give --missing-in '{name}=?', or the error "
                "in the place of `?`"
            )


def _values(database: Database, file: File, index: int) -> set[str]:
    """The column's ends, its commonest values, and one for a column that has none."""
    own = f"FROM {file.table} WHERE c{index} IS NOT NULL"
    value = file.value(index, kind := file.kinds.get(index, "text"))
    ends = database.row(f"SELECT arg_min(c{index}, {value}), arg_max(c{index}, {value}) {own}")
    common = f"SELECT c{index} {own} GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {_MOST_TRIED}"
    found = {*ends, *(one for (one,) in database.run(common))} - {None}
    return found | {"2000-01-01" if kind in ("date", "timestamp") else "1"}

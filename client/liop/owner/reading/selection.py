"""The owner's SELECT over several tables.

Its columns' types come from the policy. If they came from the rows, one person's stray cell could
turn a comparison of numbers into one of text, and so change which of the others' rows are sealed.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations

from msgspec.structs import replace

from liop.owner.drafting import names
from liop.owner.reading.across_rows import keeps_order, takes_columns_by_place, unread_files
from liop.owner.reading.database import Database, identifier
from liop.owner.reading.delimited import DelimitedText
from liop.owner.reading.independence import keep_apart
from liop.owner.reading.missed_matches import refuse_missed_matches
from liop.owner.reading.options import NothingKeptError, SourceOptions, Whose
from liop.owner.reading.person_columns import person_columns
from liop.owner.reading.selected_files import (
    Doubt,
    File,
    digest_of_select,
    of_result,
    run_select,
)
from liop.owner.reading.source import LABEL, Source, folded, is_named, typed_source
from liop.owner.reading.unknown_cells import Unknown, refuse_admitting, unknown_cells
from liop_protocol.errors import InputError
from liop_protocol.stored.dictionary import Column, ColumnType

_KINDS: tuple[ColumnType, ...] = ("integer", "decimal", "date", "timestamp")
_NARROWER: dict[ColumnType, tuple[ColumnType, ...]] = {
    "text": _KINDS,
    "decimal": ("integer",),
    "timestamp": ("date",),
}
# A column is sparse if less than this part of its cells is filled.
_SPARSE = 0.1
# With these, a column that comes through `*` or by its place can bear on the result.
_MAY_USE_UNNAMED = (
    r"(?i)\b(columns|natural|distinct|union|except|intersect|all|unpivot)\b"
    r'|#|\([\w\s"]+,[\w\s",]+\)'  # as in `t(a, b)`
)
_UNFIXED = (
    "the SELECT's column types were taken from the rows; "
    "fix them in the policy with `types`, which `liop init` writes"
)


def select_from(
    database: Database,
    select: str,
    sources: Mapping[str, Source],
    options: SourceOptions,
    dictionary: Mapping[str, Column],
    guessed: Mapping[str, Collection[str]],
    *,
    private: bool,
    whose: Whose | None,
) -> Source:
    """`guessed` has each file's columns whose `types` a draft has just taken from the rows."""
    if options.types and len(options.types) == len(sources) == 1:
        # A later delivery of the one table may come under any name.
        sources = dict(zip(options.types, sources.values(), strict=True))
    _refuse_places(select, list(sources.values()))
    _refuse_lost_first_lines(select, list(sources.values()))
    database.run("CREATE SCHEMA files")
    files = [File(*entry, f"main.file{number}", {}) for number, entry in enumerate(sources.items())]
    doubts: list[Doubt] = []
    unknown: list[Unknown] = []
    for file in files:
        file.source.store_text(database, file.table)
        if options.types is None:
            unfixed = _take_types_from_rows(database, file, dictionary)
        else:
            _take_types(database, file, options.types)
            unfixed = list(file.source.positions(guessed.get(file.name, ())).values())
        doubts += (one for index in unfixed for one in _doubts(database, select, file, index))
        file.show(database)
        unknown += unknown_cells(database, select, file) if whose else ()

    # A policy may come from somebody else, so its SELECT reaches these tables and nothing more.
    database.run("SET enable_external_access = false; SET search_path = 'files'")
    database.run("SET lock_configuration = true")
    run_select(database, select, "main.selected", files)
    result = typed_source(database, LABEL, "main.selected", of_result(options, files))
    refuse_admitting(database, select, files, unknown)
    _refuse_doubts(database, select, files, doubts, dictionary)
    # After a join, a grouping or a sort, the order of one person's rows depends on other people's.
    is_reordered = private and not keeps_order(select)
    compares_ids = options.loose_ids is not False and (len(files) > 1 or not keeps_order(select))
    people: dict[File, int] = {}
    idle: list[str] = []
    if whose and (is_reordered or compares_ids):
        people = person_columns(database, select, files, whose)
    if whose:
        idle = refuse_missed_matches(database, select, files, people, dictionary, whose)
    if is_reordered:
        keep_apart(database, select, files, people, result, dictionary, whose)
        database.run("CREATE OR REPLACE TABLE main.selected AS FROM main.selected ORDER BY ALL")
    rows, kept = database.row(
        f"SELECT count(*), (SELECT count(*) FROM main.selected) FROM {files[0].table}"
    )
    for file in files:
        database.run(f"DROP TABLE {file.table}")

    if not kept:
        raise NothingKeptError(f"{LABEL} has no rows")
    if options.types is None:
        found = {file.name: _types_used(file, select, dictionary) for file in files}
        result.options = replace(result.options, types=found)
    result.notes = [note for source in sources.values() for note in source.notes]
    result.notes += [f"the SELECT does not read {one}" for one in unread_files(select, sources)]
    result.notes += [*idle, *[_UNFIXED] * (options.types is None)]
    if len(files) == 1:
        result.notes += left_out_note(files[0].source.label, rows, kept)
    return result


def left_out_note(file: str, rows: int, kept: int) -> list[str]:
    return [f"the `select` gives {kept:,} rows of the {rows:,} in {file}"] * (kept < rows)


def _refuse_lost_first_lines(select: str, sources: Sequence[Source]) -> None:
    """A list of who has opted out may have no header, and would then lose its first person."""
    for source in sources if sources[1:] else ():
        if not isinstance(source, DelimitedText) or source.layout.header is None:
            continue
        shared = {folded(name) for other in sources if other is not source for name in other.names}
        if not any(
            names.is_familiar(name) or folded(name) in shared or is_named(select, source, index)
            for index, name in enumerate(source.names)
        ):
            raise InputError(
                f"{source.label}: its first line could be a header or data. If it is data, put a "
                "header above it; if not, name one of its columns in the SELECT"
            )


def _refuse_places(select: str, sources: Sequence[Source]) -> None:
    """Columns that rows name for themselves have no order of the owner's."""
    for source in (one for one in sources if one.optional_keys is not None):
        alike = {tuple(one.names) for one in sources if len(one.names) == len(source.names)}
        if takes_columns_by_place(select, in_unions=len(alike) > 1):
            raise InputError(
                f"the SELECT takes columns by their places, and those of {source.label} have "
                "none. Name them, or write UNION ALL BY NAME"
            )


def _types_used(file: File, select: str, dictionary: Mapping[str, Column]) -> dict[str, ColumnType]:
    """So that rows which are fed later are chosen by the same types."""
    sealed, named = set(map(folded, dictionary)), folded(select)
    kinds = {file.source.names[index]: kind for index, kind in file.kinds.items()}
    return {
        name: kind
        for name, kind in kinds.items()
        if folded(name) in sealed or folded(name) in named
    }


def _take_types(
    database: Database, file: File, types: Mapping[str, Mapping[str, ColumnType]]
) -> None:
    own = next((own for name, own in types.items() if name.lower() == file.name.lower()), None)
    if own is None:
        raise InputError(f"the SELECT's tables are {', '.join(types)}, and not {file.name}")
    for name, index in file.source.positions(own).items():
        file.source.names[index], file.kinds[index] = name, own[name]
        file.require(database, index, own[name])


def _take_types_from_rows(
    database: Database, file: File, dictionary: Mapping[str, Column]
) -> list[int]:
    """For a policy with no `types`. Returns the columns that the dictionary does not settle."""
    words = {folded(name) for name, one in dictionary.items() if one.type in ("text", "category")}
    unfixed = [n for n, name in enumerate(file.source.names) if folded(name) not in words]
    for index in unfixed:
        filled, fitting = _fitting(database, file, index, _KINDS)
        if kinds := [kind for kind, rows in fitting.items() if rows == filled > 0]:
            file.kinds[index] = kinds[0]
    return unfixed


def _fitting(
    database: Database, file: File, index: int, kinds: Sequence[ColumnType]
) -> tuple[int, dict[ColumnType, int]]:
    """The filled cells, and how many of them fit each kind."""
    counts = ["n", *(f"n * ({file.fits(index, kind)})::INT" for kind in kinds)]
    filled, *fitting = database.row(
        f"SELECT {', '.join(f'coalesce(sum({one}), 0)' for one in counts)} FROM ("
        f"SELECT c{index}, count(c{index}) AS n FROM {file.table} GROUP BY ALL)"
    )
    return filled, dict(zip(kinds, fitting, strict=True))


def _doubts(database: Database, select: str, file: File, index: int) -> Iterator[Doubt]:
    # The first column needs no name in `t(a)` and `IN (FROM t)`.
    if index and not (is_named(select, file.source, index) or re.search(_MAY_USE_UNNAMED, select)):
        return
    own = file.kinds.get(index, "text")
    filled, fitting = _fitting(database, file, index, _NARROWER.get(own, ()))
    (rows,) = database.row(f"SELECT count(*) FROM {file.table}")
    kinds: list[ColumnType] = ["text"] if own != "text" and filled < rows * _SPARSE else []
    # Every integer is a decimal too, and every date a timestamp.
    for fit, kind in {fit: kind for kind, fit in reversed(fitting.items())}.items():
        if 0 < fit < filled and (fit >= filled / 2 or _may_be_few(database, file, index, kind)):
            kinds.insert(0, kind)
    for kind in kinds:
        (row,) = database.row(
            f"SELECT min(rowid) FROM {file.table} "
            f"WHERE c{index} IS NOT NULL AND NOT ({file.fits(index, kind)})"
        )
        yield Doubt(file, index, kind, row)


def _may_be_few(database: Database, file: File, index: int, kind: ColumnType) -> bool:
    """Most cells may be a few people's, and any other column may say whose they are."""
    others = ", ".join(f"c{n}" if n != index else "NULL" for n in range(len(file.source.names)))
    return bool(
        database.run(
            f"SELECT col FROM (SELECT fits, unnest(range({len(file.source.names)})) AS col, "
            f"unnest([{others}]) AS value FROM (SELECT *, {file.fits(index, kind)} AS fits "
            f"FROM {file.table} WHERE c{index} IS NOT NULL)) GROUP BY col "
            "HAVING count(DISTINCT value) FILTER (NOT fits) "
            "BETWEEN 1 AND count(DISTINCT value) FILTER (fits) / 2"
        )
    )


def _refuse_doubts(
    database: Database,
    select: str,
    files: list[File],
    doubts: list[Doubt],
    dictionary: Mapping[str, Column],
) -> None:
    """Without the few cells, the SELECT must give the same under both types.

    One `07` makes text of a column, and `score >= '50'` then takes other rows. One fraction makes
    another sum of `age // 10`. In `a < b`, it takes a cell in each column.
    """
    named = [one for one in doubts if is_named(select, one.file.source, one.column)]
    trials = [*combinations(named, 1), *combinations(named, 2)]
    if rest := [one for one in doubts if one not in named]:
        trials += [tuple(rest), tuple(doubts)] if named else [tuple(rest)]
    for trial in trials:
        digests, texts = set(), []
        for retyped in (True, False):
            for file in files:
                file.show(database, trial, retyped=retyped)
            digests.add(digest_of_select(database, select, files, dictionary))
            if None in digests:
                break
            # With no dictionary, "1" and "1.0" have the same digest.
            texts.append({} if dictionary else _digests_of_texts(database))
        else:
            common = texts[0].keys() & texts[1].keys()
            if len(digests) > 1 or any(texts[0][name] != texts[1][name] for name in common):
                raise InputError("\n".join(map(_question, trial)))


def _digests_of_texts(database: Database) -> dict[str, int]:
    names = [name for name, kind, *_ in database.run("DESCRIBE main.other") if kind == "VARCHAR"]
    sums = "".join(f", sum(hash({identifier(name)}))" for name in names)
    return dict(zip(names, database.row(f"SELECT count(*){sums} FROM main.other")[1:], strict=True))


def _question(doubt: Doubt) -> str:
    file, index, kind, row = doubt
    name, own = file.source.names[index], file.kinds.get(index, "text")
    return (
        f"{file.source.place(row)}, column {name!r}: cells like this one make the column {own} "
        f"and not {kind}, which changes the SELECT's result for the other rows. Mend them, or "
        f"say which it is: give `liop init` --type '{name}={kind}' or --type '{name}={own}', or "
        "set the key `types` of [source]"
    )

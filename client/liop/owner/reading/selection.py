"""The owner's SELECT over several tables.

Its columns' types come from the policy. If they came from the rows, one person's stray cell could
turn a comparison of numbers into one of text, and so change which of the others' rows are sealed.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import duckdb
from msgspec.structs import replace

from liop.owner.reading.across_rows import keeps_order, part_across_rows, takes_columns_by_place
from liop.owner.reading.database import Database, identifier
from liop.owner.reading.options import NothingKeptError, PickedByOrderError, SourceOptions
from liop.owner.reading.ordered_sums import with_ordered_sums
from liop.owner.reading.source import Source, folded, typed_source
from liop.owner.reading.spellings import LOSES_DIGITS, matches, parsed
from liop_protocol import limits
from liop_protocol.errors import InputError
from liop_protocol.stored.dictionary import Column, ColumnType

_LABEL = "the result of the SELECT"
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


@dataclass
class _File:
    name: str
    source: Source
    # Holds its text.
    table: str
    kinds: dict[int, ColumnType]

    def value(self, index: int, kind: ColumnType) -> str:
        return parsed(f"c{index}", kind, self.source.spelling(index))

    def fits(self, index: int, kind: ColumnType) -> str:
        """Whether a column of such cells would be given this type. An empty column is text."""
        if kind == "text":
            return f"c{index} IS NULL"
        is_code = kind in ("integer", "decimal") and matches(f"c{index}", LOSES_DIGITS)
        may_fit = f"regexp_matches(c{index}, '\\pN') AND NOT {is_code}"
        return f"CASE WHEN {may_fit} THEN {self.value(index, kind)} END IS NOT NULL"

    def show(
        self,
        database: Database,
        doubts: Sequence["_Doubt"] = (),
        *,
        retyped: bool = False,
        backwards: bool = False,
    ) -> None:
        """Let the SELECT see the table, without the cells that raise `doubts`."""
        source = self.source
        own = {one.column: one.kind for one in doubts if one.file is self}
        kinds = self.kinds | own if retyped else self.kinds
        names = source.headings if source.options.types is None else source.names
        columns = ", ".join(
            f"{self.value(index, kinds.get(index, 'text'))} AS {identifier(name or fitted)}"
            for index, (name, fitted) in enumerate(zip(names, source.names, strict=True))
        )
        cells = ", ".join(
            f"CASE WHEN {self.fits(n, own[n])} THEN c{n} END AS c{n}" if n in own else f"c{n}"
            for n in range(len(names))
        )
        view = f"files.{identifier(self.name)}"
        # In a subquery, where no heading can be taken for one of the table's own names.
        kept = f"(SELECT {cells} FROM {self.table}{' ORDER BY rowid DESC' * backwards})"
        database.run(f"CREATE OR REPLACE VIEW {view} AS SELECT {columns} FROM {kept}")

    def require(self, database: Database, index: int, kind: ColumnType) -> None:
        for row, value in database.run(
            f"SELECT rowid, c{index} FROM {self.table} "
            f"WHERE c{index} IS NOT NULL AND {self.value(index, kind)} IS NULL LIMIT 1"
        ):
            misfit = self.source.misfit(row, index, value, kind)
            raise InputError(f"{misfit} (the SELECT's types are the key `types` of [source])")


class _Doubt(NamedTuple):
    """A column would be of this `kind` but for a few cells, of which the first is in `row`."""

    file: _File
    column: int
    kind: ColumnType
    row: int


def select_from(
    database: Database,
    select: str,
    sources: Mapping[str, Source],
    options: SourceOptions,
    dictionary: Mapping[str, Column],
    guessed: Mapping[str, Collection[str]],
    *,
    private: bool,
) -> Source:
    """`guessed` has each file's columns whose `types` a draft has just taken from the rows."""
    if options.types and len(options.types) == len(sources) == 1:
        # A later delivery of the one table may come under any name.
        sources = dict(zip(options.types, sources.values(), strict=True))
    _refuse_places(select, list(sources.values()))
    database.run("CREATE SCHEMA files")
    files = [
        _File(*entry, f"main.file{number}", {}) for number, entry in enumerate(sources.items())
    ]
    doubts: list[_Doubt] = []
    for file in files:
        file.source.store_text(database, file.table)
        if options.types is None:
            unfixed = _take_types_from_rows(database, file, dictionary)
        else:
            _take_types(database, file, options.types)
            unfixed = list(file.source.positions(guessed.get(file.name, ())).values())
        doubts += (one for index in unfixed for one in _doubts(database, select, file, index))
        file.show(database)

    # A policy may come from somebody else, so its SELECT reaches these tables and nothing more.
    database.run("SET enable_external_access = false; SET search_path = 'files'")
    database.run("SET lock_configuration = true")
    _select(database, select, "main.selected", files)
    result = typed_source(database, _LABEL, "main.selected", _of_result(options))
    _refuse_doubts(database, select, files, doubts, dictionary)
    # After a join, a grouping or a sort, the order of one person's rows depends on other people's.
    if private and not keeps_order(select):
        if part_across_rows(select) and not options.unsafe_trust_select:
            _refuse_chance(database, select, files, result, dictionary)
        if part_across_rows(select):
            _add_up_in_order(database, select, files)
        database.run("CREATE OR REPLACE TABLE main.selected AS FROM main.selected ORDER BY ALL")
    for file in files:
        database.run(f"DROP TABLE {file.table}")

    if not database.run("FROM main.selected LIMIT 1"):
        raise NothingKeptError(f"{_LABEL} has no rows")
    if options.types is None:
        found = {file.name: _types_used(file, select, dictionary) for file in files}
        result.options = replace(result.options, types=found)
    result.notes = [note for source in sources.values() for note in source.notes]
    result.notes += [_UNFIXED] * (options.types is None)
    return result


def _refuse_places(select: str, sources: Sequence[Source]) -> None:
    """Columns that rows name for themselves have no order of the owner's."""
    for source in (one for one in sources if one.optional_keys is not None):
        alike = {tuple(one.names) for one in sources if len(one.names) == len(source.names)}
        if takes_columns_by_place(select, in_unions=len(alike) > 1):
            raise InputError(
                f"the SELECT takes columns by their places, and those of {source.label} have "
                "none. Name them, or write UNION ALL BY NAME"
            )


def _types_used(
    file: _File, select: str, dictionary: Mapping[str, Column]
) -> dict[str, ColumnType]:
    """So that rows which are fed later are chosen by the same types."""
    sealed, named = set(map(folded, dictionary)), folded(select)
    kinds = {file.source.names[index]: kind for index, kind in file.kinds.items()}
    return {
        name: kind
        for name, kind in kinds.items()
        if folded(name) in sealed or folded(name) in named
    }


def _take_types(
    database: Database, file: _File, types: Mapping[str, Mapping[str, ColumnType]]
) -> None:
    own = next((own for name, own in types.items() if name.lower() == file.name.lower()), None)
    if own is None:
        raise InputError(f"the SELECT's tables are {', '.join(types)}, and not {file.name}")
    for name, index in file.source.positions(own).items():
        file.source.names[index], file.kinds[index] = name, own[name]
        file.require(database, index, own[name])


def _take_types_from_rows(
    database: Database, file: _File, dictionary: Mapping[str, Column]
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
    database: Database, file: _File, index: int, kinds: Sequence[ColumnType]
) -> tuple[int, dict[ColumnType, int]]:
    """The filled cells, and how many of them fit each kind."""
    counts = ["n", *(f"n * ({file.fits(index, kind)})::INT" for kind in kinds)]
    filled, *fitting = database.row(
        f"SELECT {', '.join(f'coalesce(sum({one}), 0)' for one in counts)} FROM ("
        f"SELECT c{index}, count(c{index}) AS n FROM {file.table} GROUP BY ALL)"
    )
    return filled, dict(zip(kinds, fitting, strict=True))


def _doubts(database: Database, select: str, file: _File, index: int) -> Iterator[_Doubt]:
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
        yield _Doubt(file, index, kind, row)


def is_named(select: str, source: Source, index: int) -> bool:
    return folded(source.names[index]).replace('"', '""') in folded(select)


def _may_be_few(database: Database, file: _File, index: int, kind: ColumnType) -> bool:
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
    files: list[_File],
    doubts: list[_Doubt],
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
            digests.add(_digest_of_select(database, select, files, dictionary))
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


def _question(doubt: _Doubt) -> str:
    file, index, kind, row = doubt
    name, own = file.source.names[index], file.kinds.get(index, "text")
    return (
        f"{file.source.place(row)}, column {name!r}: cells like this one make the column {own} "
        f"and not {kind}, which changes the SELECT's result for the other rows. Mend them, or "
        f"say which it is: give `liop init` --type '{name}={kind}' or --type '{name}={own}', or "
        "set the key `types` of [source]"
    )


def _refuse_chance(
    database: Database,
    select: str,
    files: list[_File],
    result: Source,
    dictionary: Mapping[str, Column],
) -> None:
    # Few digits, since a sum in another order differs in its last ones.
    forwards = _digest(database, result, dictionary, digits=7)
    for file in files:
        file.show(database, backwards=True)
    if _digest_of_select(database, select, files, dictionary, digits=7) != forwards:
        raise PickedByOrderError(
            "the SELECT's result depends on the order in which rows reach it, and other people's "
            "rows can change that order. Give each first, any_value, list, DISTINCT ON and window "
            "an ORDER BY that leaves no ties, such as one that ends with the values that it takes"
        )


def _add_up_in_order(database: Database, select: str, files: list[_File]) -> None:
    if (ordered := with_ordered_sums(database, select)) != select:
        for file in files:
            file.show(database)
        database.run("DROP TABLE main.selected")
        _select(database, ordered, "main.selected", files)


def _select(database: Database, select: str, table: str, files: list[_File]) -> None:
    try:
        statements = database.call(lambda connection: connection.extract_statements(select))
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise InputError("--select takes exactly one SELECT statement")
        most = limits.MAX_ROWS + 1
        database.call(lambda connection: connection.sql(select).limit(most).create(table))
    except duckdb.PermissionException:
        raise InputError("the SELECT may read only the files that are given with it") from None
    except (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException) as error:
        tables = ", ".join(identifier(file.name) for file in files)
        raise InputError(f"the SELECT is wrong (its tables are {tables}): {error}") from None
    except (duckdb.DataError, duckdb.InvalidInputException) as error:
        raise InputError(
            f"the SELECT failed on a value ({type(error).__name__}); "
            "look at the key `types` of [source], at --missing and at TRY_CAST"
        ) from None


def _digest_of_select(
    database: Database,
    select: str,
    files: list[_File],
    dictionary: Mapping[str, Column],
    digits: int = 12,
) -> tuple[int, ...] | None:
    """None if it fails on the views as they now are, and so cannot have meant their types."""
    database.run("DROP TABLE IF EXISTS main.other")
    try:
        _select(database, select, "main.other", files)
    except InputError:
        return None
    options = _of_result(files[0].source.options)
    result = typed_source(database, _LABEL, "main.other", options)
    return _digest(database, result, dictionary, digits)


def _digest(
    database: Database, result: Source, dictionary: Mapping[str, Column], digits: int
) -> tuple[int, ...]:
    """Of what would be sealed. The last digits of a decimal depend on how it was worked out."""

    def value(index: int, kind: ColumnType) -> str:
        own = parsed(result.text(index), kind, result.spelling(index))
        return f"printf('%.{digits}g', {own} + 0)" if kind == "decimal" else f"({own})::VARCHAR"

    values = [value(i, dictionary[name].type) for name, i in result.positions(dictionary).items()]
    values = values or [
        f"coalesce({value(i, 'decimal')}, {value(i, 'timestamp')}, c{i})"
        for i in range(len(result.names))
    ]
    return database.row(f"SELECT count(*), sum(hash({', '.join(values)})) FROM ({result.query})")


def _of_result(options: SourceOptions) -> SourceOptions:
    return replace(options, decimal_comma=None, thousands=None, number_repeated_names=None)

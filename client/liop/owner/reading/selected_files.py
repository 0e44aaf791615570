"""The files as a SELECT sees them, and its runs over them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import duckdb
from msgspec.structs import replace

from liop.owner.reading.across_rows import Node, unparsed
from liop.owner.reading.database import Database, identifier
from liop.owner.reading.options import SourceOptions
from liop.owner.reading.source import LABEL, Source, folded, typed_source
from liop.owner.reading.spellings import LOSES_DIGITS, matches, parsed
from liop_protocol import limits
from liop_protocol.errors import InputError
from liop_protocol.stored.dictionary import Column, ColumnType

T = TypeVar("T")


@dataclass(eq=False)
class File:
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
        doubts: Sequence["Doubt"] = (),
        *,
        retyped: bool = False,
        backwards: bool = False,
        where: str = "true",
        respelled: Mapping[int, str] | None = None,
    ) -> None:
        """Let the SELECT see the table, without the cells that raise `doubts`.

        `respelled` has SQL for the text of some columns.
        """
        source = self.source
        own = {one.column: one.kind for one in doubts if one.file is self}
        kinds = self.kinds | own if retyped else self.kinds
        names = source.headings if source.options.types is None else source.names
        columns = ", ".join(
            f"{self.value(index, kinds.get(index, 'text'))} AS {identifier(name or fitted)}"
            for index, (name, fitted) in enumerate(zip(names, source.names, strict=True))
        )
        changed = {n: f"CASE WHEN {self.fits(n, kind)} THEN c{n} END" for n, kind in own.items()}
        changed |= respelled or {}
        cells = ", ".join(f"{changed.get(n, f'c{n}')} AS c{n}" for n in range(len(names)))
        view = f"files.{identifier(self.name)}"
        # In a subquery, where no heading can be taken for one of the table's own names.
        kept = (
            f"(SELECT {cells} FROM {self.table} WHERE {where}{' ORDER BY rowid DESC' * backwards})"
        )
        database.run(f"CREATE OR REPLACE VIEW {view} AS SELECT {columns} FROM {kept}")

    def require(self, database: Database, index: int, kind: ColumnType) -> None:
        for row, value in database.run(
            f"SELECT rowid, c{index} FROM {self.table} "
            f"WHERE c{index} IS NOT NULL AND {self.value(index, kind)} IS NULL LIMIT 1"
        ):
            misfit = self.source.misfit(row, index, value, kind)
            raise InputError(f"{misfit} (the SELECT's types are the key `types` of [source])")


class Doubt(NamedTuple):
    """A column would be of this `kind` but for a few cells, of which the first is in `row`."""

    file: File
    column: int
    kind: ColumnType
    row: int


def run_select(database: Database, select: str, table: str, files: list[File]) -> None:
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
        absent = re.search(r'Table with name "?(.+?)"? does not exist', str(error))
        if absent:
            raise InputError(
                f"the SELECT reads {absent[1]}, and no file of that name was given (its tables are "
                f"{tables}). A seal and each delivery need every file that it reads"
            ) from None
        raise InputError(f"the SELECT is wrong (its tables are {tables}): {error}") from None
    except (duckdb.DataError, duckdb.InvalidInputException) as error:
        raise InputError(
            f"the SELECT failed on a value ({type(error).__name__}); "
            "look at the key `types` of [source], at --missing and at TRY_CAST"
        ) from None


def rewritten(database: Database, query: Node) -> str:
    """A changed SELECT, with the names that the first run gave to columns that have no alias."""
    text = unparsed(database, query)
    names = [name for name, *_ in database.run("DESCRIBE main.selected")]
    return f"FROM ({text}) AS changed({', '.join(map(identifier, names))})"


def digest_of_select(
    database: Database,
    select: str,
    files: list[File],
    dictionary: Mapping[str, Column],
    digits: int = 12,
) -> tuple[int, ...] | None:
    """None if it fails on the views as they now are, and so cannot have meant their types."""
    database.run("DROP TABLE IF EXISTS main.other")
    try:
        run_select(database, select, "main.other", files)
    except InputError:
        return None
    options = of_result(files[0].source.options, files)
    result = typed_source(database, LABEL, "main.other", options)
    return digest(database, result, dictionary, digits)


def digest(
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
    return database.row(
        f"SELECT count(*), coalesce(sum(hash({', '.join(values)})), 0) FROM ({result.query})"
    )


def of_result(options: SourceOptions, files: list[File]) -> SourceOptions:
    """The files have been read. In the result, a name or a marker may mean something else."""
    in_files = {folded(name) for file in files for name in file.source.names}

    def own(by_column: Mapping[str, T] | None) -> dict[str, T]:
        return {
            name: one for name, one in (by_column or {}).items() if folded(name) not in in_files
        }

    return replace(
        options,
        missing=None,
        missing_by_column=own(options.missing_by_column),
        zero_padded=own(options.zero_padded),
        decimal_comma=None,
        thousands=None,
        number_repeated_names=None,
    )

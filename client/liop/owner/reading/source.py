"""One table of the owner's, whatever its format, seen as numbered columns of text."""

import difflib
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, TypeVar

import duckdb

from liop.owner.reading.database import Database, identifier, literals
from liop.owner.reading.options import Loss, NoRowsError, SourceOptions
from liop.owner.reading.spellings import (
    UNSCALED,
    Spelling,
    complaint,
    is_rounded_id,
    matches,
    rounded_id,
)
from liop_protocol import limits
from liop_protocol.errors import InputError
from liop_protocol.stored.dictionary import ColumnType

T = TypeVar("T")
LABEL = "the result of the SELECT"
_LONGEST_NAME_CHARACTERS = 128


@dataclass
class Source:
    # What messages call it.
    label: str
    # As the file has them.
    headings: Sequence[str]
    # Yields one VARCHAR for each heading: c0, c1 and so on. The headings stay out of our SQL.
    query: str
    options: SourceOptions
    notes: list[str] = field(default_factory=list)
    # The text behind database.PIPE, if `query` reads that.
    blocks: Callable[[], Iterable[str]] | None = None
    # Rows at the top that `query` leaves out.
    skipped_rows: int = 0
    is_trimmed: bool = False
    may_be_empty: bool = False
    # If rows name their own fields, as in JSON, which are then sorted: those that only some have.
    optional_keys: Collection[str] | None = None
    # Each set of keys that some of those rows have.
    shapes: Collection[frozenset[str]] = ()
    # Those with a spreadsheet's error, which reaches us as an empty cell.
    error_columns: Collection[int] = ()

    @cached_property
    def names(self) -> list[str]:
        """The headings as a policy can name them."""
        names = [_fitted(heading, number) for number, heading in enumerate(self.headings, 1)]
        if self.options.number_repeated_names:
            taken, seen = {name.casefold() for name in names}, Counter[str]()
            for index, name in enumerate(names):
                key = name.casefold()
                seen[key] += 1
                if seen[key] > 1:
                    while f"{key}_{seen[key]}" in taken:
                        seen[key] += 1
                    names[index] = _fitted(f"{name}_{seen[key]}", index + 1)
        return names

    def spelling(self, index: int) -> Spelling:
        options, unit = self.options, self.own(self.options.units, index)
        return Spelling(
            options.decimal_mark,
            options.thousands,
            unit,
            self.own(options.date_format_by_column, index) or options.date_format,
            options.timestamp_format,
            None if self.label == LABEL else UNSCALED.get(unit or ""),
        )

    def own(self, by_column: Mapping[str, T] | None, index: int) -> T | None:
        """This column's entry in a table of columns."""
        entries, name = by_column or {}, self.names[index]
        if name in entries:
            return entries[name]
        others = (key for key in entries if key not in self.names)
        return next((entries[key] for key in others if folded(key) == folded(name)), None)

    def text(self, index: int, *, verbatim: bool = False) -> str:
        """SQL for a column's text: NULL where missing, and trimmed unless `verbatim`."""
        markers = [*(self.options.missing or ())]
        markers += self.own(self.options.missing_by_column, index) or ()
        # Spaces around a field of delimited text belong to its layout, not to the value.
        trimmed = f"c{index}" if self.is_trimmed else f"trim(c{index})"
        value = f"c{index}" if verbatim else trimmed
        if width := self.own(self.options.zero_padded, index):
            is_short = matches(trimmed, rf"\d{{1,{width}}}(\.0)?")
            padded = f"lpad(split_part({trimmed}, '.', 1), {width}, '0')"
            value = f"CASE WHEN {is_short} THEN {padded} ELSE {value} END"
        if self.is_trimmed or not verbatim:
            markers.append("")
        if not markers:
            return value
        if markers == [""]:  # several times as quick as a list of one
            return f"CASE WHEN {trimmed} <> '' THEN {value} END"
        return f"CASE WHEN {trimmed} NOT IN ({literals(markers)}) THEN {value} END"

    def place(self, row: int) -> str:
        """Where the owner finds this row, counted from 0."""
        return f"{self.label}, row {self.skipped_rows + row + 1}"

    def misfit(self, row: int, index: int, value: str, kind: ColumnType) -> str:
        reason = complaint(value, kind, self.spelling(index))
        return f"{self.place(row)}, column {self.names[index]!r}: {reason}"

    def run(self, database: Database, statement: str) -> list[tuple[Any, ...]]:
        """Run a statement that holds `query` once."""
        try:
            if self.blocks is None:
                return database.run(statement)
            with database.piping(self.blocks()):
                return database.run(statement)
        except duckdb.OutOfMemoryException:
            raise
        except duckdb.Error as error:
            raise self.failure(error) from None

    def store(self, database: Database, table: str, query: str, max_rows: int | None = None) -> int:
        """Run `query`, which has a row for each of ours, into a new table. Returns the rows."""
        most = max_rows or limits.MAX_ROWS
        ((rows,),) = self.run(
            database, f"CREATE OR REPLACE TABLE {table} AS {query} LIMIT {most + 1}"
        )
        self.require_room(rows, max_rows)
        self.confirm(rows)
        if rows == 0 and not self.may_be_empty:
            raise no_rows(self.label, self.headings)
        return int(rows)

    def require_room(self, rows: int, max_rows: int | None) -> None:
        if rows > (most := max_rows or limits.MAX_ROWS):
            whose = "the policy's `dataset.max_rows`" if max_rows else "the most a table can hold"
            raise InputError(f"{self.label} has more than {most:,} rows, {whose}")

    def store_text(self, database: Database, table: str) -> int:
        """Every column's `text`, as c0, c1 and so on."""
        if len(self.names) > limits.MAX_COLUMNS:
            raise InputError(f"{self.label} has more than {limits.MAX_COLUMNS} columns")
        texts = ", ".join(f"{self.text(index)} AS c{index}" for index in range(len(self.names)))
        rows = self.store(database, table, f"SELECT {texts} FROM ({self.query})")
        self._refuse_split_columns(database, table)
        return rows

    def _refuse_split_columns(self, database: Database, table: str) -> None:
        """Two exports that were put together may spell one column's name differently."""
        first: dict[str, int] = {}
        for index, heading in enumerate(self.headings):
            other = first.setdefault(folded(heading), index)
            if self.headings[other] != heading:
                both = f"count(c{index} || c{other})"
                query = f"SELECT least(count(c{index}), count(c{other})), {both} FROM {table}"
                if (counts := database.row(query))[0] and not counts[1]:
                    raise InputError(
                        f"some rows of {self.label} have {self.headings[other]!r}, and others "
                        f"{heading!r}. If that is one column, spell it alike; if not, rename one"
                    )

    def refuse_rounded_ids(self, database: Database, table: str, index: int) -> None:
        """`table` holds its text, as `store_text` leaves it."""
        query = f"SELECT rowid FROM {table} WHERE {is_rounded_id(f'c{index}')} LIMIT 1"
        for (row,) in database.run(query):
            raise rounded_id(self.place(row), self.names[index])

    def unread(self, wanted: Collection[str]) -> list[str]:
        known = {"", *map(folded, wanted)}
        named = zip(self.headings, self.names, strict=True)
        return [heading for heading, name in named if heading and folded(name) not in known]

    def renamings(self, wanted: Collection[str]) -> Iterator[Loss]:
        """A key that is not read, in just the rows that lack one which is, or for its like."""
        optional = set(self.optional_keys or ())
        others = optional.intersection(self.unread(wanted))
        for own, other in product(sorted(optional - others), sorted(others)):
            found = {(own in keys) + (other in keys) for keys in self.shapes}
            if found == {1} or (2 not in found and difflib.get_close_matches(own, [other])):
                yield Loss(
                    f"rows of {self.label} that lack {own!r} have {other!r}, which is not read"
                )

    def confirm(self, rows: int) -> None:
        """Raise if the source cannot have had this many rows."""

    def failure(self, error: duckdb.Error) -> InputError:
        # DuckDB quotes values, as text or as numbers. Its words up to the first give the reason.
        reason = re.split(r"""["'\n]|\b\d""", str(error).partition("Error: ")[2])[0].strip(" :-(")
        return InputError(f"{self.label} cannot be read: {reason or type(error).__name__}")

    def positions(self, wanted: Collection[str]) -> dict[str, int]:
        """Find each wanted column, forgiving letter case, spaces, hyphens and underscores."""
        keys = [folded(name) for name in self.names]
        found = {}
        for name in wanted:
            key = folded(name)
            indexes = [
                index
                for index, own in enumerate(self.names)
                if keys[index] == key and (own == name or own not in wanted)
            ]
            # Of "A" and "a" in one relation, DuckDB renames the second "a_1".
            if len(indexes) > 1 or (
                indexes and name not in self.names and f"{name}_1" in self.names
            ):
                raise InputError(
                    f"{self.label} has more than one column named {name!r}; "
                    "--number-repeated-names keeps the name for the first"
                )
            if not indexes:
                unclaimed = [own for own in self.names if own not in wanted]
                close = difflib.get_close_matches(name, unclaimed, 1, 0.75)
                hint = f"; the nearest is {close[0]!r}" if close else ""
                raise InputError(f"{self.label} has no column {name!r}{hint}")
            found[name] = indexes[0]
        return found


def folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def _fitted(heading: str, number: int) -> str:
    name = heading
    if not name.isprintable():
        name = "".join(filter(str.isprintable, " ".join(name.split())))
    if len(name) > _LONGEST_NAME_CHARACTERS:
        # Long questions often differ only at their ends.
        return f"{name[:60].rstrip()}~{zlib.crc32(folded(name).encode()):08x}"
    return name or f"column{number}"


def no_rows(label: str, headings: Sequence[str] = ()) -> NoRowsError:
    error = NoRowsError(f"{label} has no rows")
    error.headings = headings
    return error


def typed_source(database: Database, label: str, relation: str, options: SourceOptions) -> Source:
    """A relation with types of its own. It goes through text too, so one set of rules applies."""
    described = database.run(f"DESCRIBE FROM {relation}")
    texts = []
    for index, (name, kind, *_) in enumerate(described):
        text = f"{identifier(name)}::VARCHAR"
        if kind in ("DOUBLE", "FLOAT") or kind.startswith("DECIMAL"):
            # One missing value turns pandas' integers into floats; the code 7.0 is still "7".
            text = marked(rf"regexp_replace({text}, '\.0+$', '')", options)
        texts.append(f"{text} AS c{index}")
    names = [name for name, *_ in described]
    return Source(label, names, f"SELECT {', '.join(texts)} FROM {relation}", options)


def marked(number: str, options: SourceOptions) -> str:
    """SQL for a true number's text, with the decimal mark that the text around it has."""
    return f"replace({number}, '.', ',')" if options.decimal_comma else number


def is_named(select: str, source: Source, index: int) -> bool:
    return folded(source.names[index]).replace('"', '""') in folded(select)

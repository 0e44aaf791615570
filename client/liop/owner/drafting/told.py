"""What the owner said. A column is NAME, in every table that has it, or TABLE.NAME."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar, get_args

from msgspec.structs import replace

from liop.owner.reading.options import SourceOptions
from liop.owner.reading.source import Source, folded
from liop_protocol.errors import InputError
from liop_protocol.stored.dictionary import ColumnType

T = TypeVar("T")
_EACH_ROW = "--each-row-is-one-person"


@dataclass(frozen=True, kw_only=True)
class Told:
    options: SourceOptions = field(default_factory=SourceOptions)
    person: Sequence[str] = ()
    each_row_is_one_person: bool = False
    public: Sequence[str] = ()
    # From TABLE.KEY to the TABLE.KEY whose person it has.
    belongs_to: Mapping[str, str] = field(default_factory=dict)
    types: Mapping[str, ColumnType] = field(default_factory=dict)
    forbid: Sequence[str] = ()
    # Forbidden columns each of whose values is one person's.
    keys: Sequence[str] = ()
    units_row: bool = False
    # A list, or as text a file's path or a public TABLE.COLUMN.
    values: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    ranges: Mapping[str, tuple[object, object]] = field(default_factory=dict)
    max_rows: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        options, each_row = self.options, self.each_row_is_one_person
        for is_given, flag, other in (
            (self.person and each_row, "--person", _EACH_ROW),
            (self.belongs_to and each_row, "--belongs-to", _EACH_ROW),
            (
                options.skip_rows_without_person and each_row,
                "--skip-rows-without-person",
                _EACH_ROW,
            ),
            (self.units_row and options.header is False, "--units-row", "--no-header"),
        ):
            if is_given:
                raise InputError(f"give {flag} or {other}, not both")
        if options.unsafe_trust_select and options.select is None:
            raise InputError("--unsafe-trust-select is for a SELECT, so add --select")
        if options.about_nobody and options.select is None:
            raise InputError("--about-nobody is for a SELECT's files; for a table, give --public")
        if unknown := set(self.types.values()) - set(get_args(ColumnType)):
            raise InputError(
                f"{unknown.pop()!r} is none of the types {', '.join(get_args(ColumnType))}"
            )

    def for_reading(self, table: str) -> "Told":
        """With the columns of this table under their own names."""
        options = replace(
            self.options,
            missing_by_column=_own(self.options.missing_by_column, table) or None,
            zero_padded=_own(self.options.zero_padded, table) or None,
            units=_own(self.options.units, table) or None,
            date_format_by_column=_own(self.options.date_format_by_column, table) or None,
        )
        return dataclasses.replace(self, options=options, types=_own(self.types, table))

    @property
    def read_columns(self) -> list[str]:
        options = self.options
        tables = (
            options.zero_padded,
            options.units,
            options.date_format_by_column,
            options.missing_by_column,
        )
        return [*self.types, *(column for table in tables for column in table or ())]


def columns_named(name: str, sources: Mapping[str, Source]) -> list[tuple[str, int]]:
    """At least one, as a table and a place in it."""
    if found := list(_columns_named(name, sources)):
        return found
    for table, source in sources.items():
        if len(sources) == 1 or _within(name, table):
            source.positions([_within(name, table) or name])  # It names the nearest.
    raise InputError(f"none of the tables {', '.join(sources)} has a column {name!r}")


def table_named(name: str, tables: Collection[str]) -> str:
    for table in tables:
        if folded(table) == folded(name):
            return table
    raise InputError(f"{name!r} is none of the tables {', '.join(tables)}")


def _columns_named(name: str, sources: Mapping[str, Source]) -> Iterator[tuple[str, int]]:
    for table, source in sources.items():
        spellings = {name: True, _within(name, table) or name: True}
        yield from ((table, n) for n in range(len(source.names)) if source.own(spellings, n))


def _within(name: str, table: str) -> str:
    first, _, rest = name.partition(".")
    return rest if folded(first) == folded(table) else ""


def _own(by_column: Mapping[str, T] | None, table: str) -> dict[str, T]:
    entries = dict(by_column or {})
    return entries | {own: entries[name] for name in entries if (own := _within(name, table))}

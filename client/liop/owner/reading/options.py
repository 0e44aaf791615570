"""How to read the owner's data. These are the keys of a policy's [source] table."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, Self

import msgspec
from msgspec import Meta

from liop_protocol.codec import Count, Record
from liop_protocol.errors import InputError
from liop_protocol.stored.dictionary import ColumnType


class Frame(Protocol):
    """A pandas data frame, or another table that DuckDB can register."""

    @property
    def columns(self) -> Any: ...


@dataclass(frozen=True)
class InMemoryFile:
    """CSV or JSON that came as a stream. A copy on the disk would outlast a killed process."""

    name: str
    content: bytes = field(repr=False)

    def open(self, _: Literal["rb"]) -> io.BytesIO:
        return io.BytesIO(self.content)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Whose:
    """What a policy says of the people in a private table's files."""

    column: str | None  # of the table itself; None if each row is one person
    # By their stems in lower case: the files of other tables, and their columns for the person.
    in_files: Mapping[str, str]
    public: frozenset[str]  # the stems of public tables' files
    is_delivery: bool = False  # and so may have few of the people


class PickedByOrderError(InputError):
    """A SELECT gives other values when its rows come in another order."""


class NoRowsError(InputError):
    """The input is empty, or has only a header."""

    headings: Sequence[str] = ()


class NothingKeptError(InputError):
    """There were rows, and the policy's [source] leaves them all out."""


class Loss(str):
    """A note about values that are not stored. A feed refuses, since it may have the only copy."""

    __slots__ = ()


# Where a parsed SELECT chooses rows.
CONDITIONS = ("where_clause", "having", "qualify", "condition")
NOT_STORED = "are not in the policy, and so are not stored"
END_OF_FILE = "\x1a"  # Ctrl-Z

FilePath = str | os.PathLike[str]
Data = FilePath | Sequence[FilePath] | Iterable[Mapping[str, Any]] | Frame | InMemoryFile


class SourceOptions(Record, frozen=True, kw_only=True):
    """None leaves a choice to the policy, and after that to the reader."""

    # One SELECT over the files, each named by its stem.
    select: str | None = None
    # What the SELECT sees: for each file, its columns' types. A column left out is text.
    types: dict[str, dict[str, ColumnType]] | None = None
    # Of the SELECT's files, the one that brings the rows. The others must stay as they are sealed.
    rows_from: str | None = None
    # Of the SELECT's files, those in which no row is about a person, such as a list of codes.
    about_nobody: tuple[str, ...] | None = None
    # Whether this table is meant to keep people whom the SELECT of a table of people leaves out.
    keep_other_people: bool | None = None
    # The owner has checked that no person's rows depend on another's, though they seem to.
    unsafe_trust_select: bool | None = None
    encoding: str | None = None
    sheet: str | None = None
    read_hidden_rows: bool | None = None
    skip_rows_without_person: bool | None = None
    # Whether forbidden text is read without capitals and leading zeros. Pseudonyms depend on it.
    loose_ids: bool | Literal["bare"] | None = None

    # What stands for a missing value, besides an empty field.
    missing: tuple[str, ...] | None = None
    missing_by_column: dict[str, tuple[str, ...]] | None = None
    # In the notation of strptime, or one of spellings.COUNTS. ISO 8601 is always understood.
    date_format: str | None = None
    date_format_by_column: dict[str, str] | None = None
    timestamp_format: str | None = None
    decimal_comma: bool | None = None
    thousands: Literal[",", ".", " ", "'"] | None = None
    # What may stand before or after each of a column's numbers.
    units: dict[str, str] | None = None
    # The digits that a column's ids have, with the leading zeros that spreadsheets drop.
    zero_padded: dict[str, Annotated[int, Meta(ge=1, le=64)]] | None = None
    # The filled cells of a first row that is no data.
    units_row: tuple[str, ...] | None = None
    # Whether the second column of one name is NAME_2. Otherwise that name is refused.
    number_repeated_names: bool | None = None

    # The rest applies to delimited text and spreadsheets only.
    columns: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    header: bool | None = None
    # A seal sets it if its file has the policy's columns in another order.
    needs_header: bool | None = None
    skip_lines: Count | None = None
    # What the seal passed over in each file that has no header. Other lines must be no rows.
    skipped_hashes: tuple[str, ...] | None = None
    # Whether a quoted cell may hold lines that look like rows.
    multiline_cells: bool | None = None
    # One character, or "spaces" for any run of spaces and tabs.
    delimiter: Annotated[str, Meta(pattern=r"\A([\t !#-~]|spaces)\Z")] | None = None

    @classmethod
    def from_table(cls, table: Mapping[str, Any], origin: str) -> Self:
        try:
            return msgspec.convert(table, cls)
        except msgspec.ValidationError as error:
            raise InputError(f"{origin}: {str(error).replace('`$.', '`')}") from None

    def to_table(self) -> dict[str, Any]:
        table: dict[str, Any] = msgspec.to_builtins(self)
        return table

    def overridden_by(self, other: "SourceOptions | None") -> Self:
        table = self.to_table() | (other.to_table() if other else {})
        if other and other.header is not None:  # Said of these files, it passes over any line.
            table["skipped_hashes"] = other.skipped_hashes
        merged = self.from_table(table, "the options for reading")
        if merged.thousands == merged.decimal_mark:
            raise InputError(f"{merged.thousands!r} cannot mark both thousands and decimals")
        return merged

    @property
    def decimal_mark(self) -> str:
        return "," if self.decimal_comma else "."


def table_name(path: Path) -> str:
    """visits.csv and visits.csv.gz are both `visits`."""
    return Path(path.name.removesuffix(".gz")).stem


def plain_name(name: str) -> str:
    """Another tool's export has `Blood Group` for `blood_group`."""
    return "".join(filter(str.isalnum, name.lower()))

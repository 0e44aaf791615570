"""From the owner's data to what it is: how it is read, its types, its person and its identifiers.

All of the guessing about files is here and in the modules below. What is published about each
column is the survey's business.
"""

import dataclasses
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from msgspec.structs import replace

from liop.owner.drafting import identifiers, names
from liop.owner.drafting.cells import MOST, Cells
from liop.owner.drafting.column_types import Typed, column_types
from liop.owner.drafting.conventions import doubts_about_conventions, learn_conventions, prepare
from liop.owner.drafting.crowd import Crowd
from liop.owner.drafting.doubts import ask, questions
from liop.owner.drafting.headers import has_units_row, settle_layout, skipped_hashes
from liop.owner.drafting.people import IS_FLAG, person_in_file
from liop.owner.drafting.strays import ask_about_strays
from liop.owner.drafting.told import Told
from liop.owner.reading.database import Database
from liop.owner.reading.opening import first_row, open_source, open_tables
from liop.owner.reading.options import Data, SourceOptions
from liop.owner.reading.source import Source, folded, is_named
from liop.owner.reading.spellings import LOSES_DIGITS, matches
from liop_protocol.errors import InputError
from liop_protocol.stored.dictionary import ColumnType

_EVERY_COLUMN = r"(?i)(select|distinct|,|\.)\s*\*|(^|\()\s*from\b|\b(columns|natural|table)\b"
_CHANGE_TEXT = ("missing", "missing_by_column", "decimal_comma")
_WORDY = "length(value) > 80 OR regexp_matches(value, '\\pC') OR len(string_split(value, ' ')) > 10"
# The owner hears of a type that so few rows decide.
_FEW_ROWS = 10
# One remark for all, since one person may decide which likeness is seen first.
_LOOKS = "Its values look like identifiers."


@dataclass(frozen=True, eq=False)
class Opened:
    """One table, before it is known whose its rows are."""

    name: str
    # With `number` and `moment` among its values. Its source's `text` and `spelling` read a column.
    cells: Cells
    # For [source].
    options: SourceOptions
    types: list[Typed]
    told_types: Mapping[str, ColumnType]
    notes: list[str]
    # Each file before its missing values were known, which `options` was learned from.
    files: dict[str, Cells]

    @cached_property
    def stems(self) -> list[str]:
        return names.stems(self.cells.source.names)


@dataclass(frozen=True)
class UnderstoodColumn:
    # "category" for a code, which is no quantity. Other words are "text".
    kind: ColumnType
    # Why it points at people, if it does.
    identifies: str = ""
    note: str = ""
    is_key: bool = False
    is_free_text: bool = False
    # Whether it holds a public table's keys.
    is_joined: bool = False
    # Whether the owner gave its type.
    is_told: bool = False
    # It has neither a name nor values, as a trailing delimiter makes.
    is_dropped: bool = False
    # Keys of its entry that are public already.
    declared: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_open(self) -> bool:
        """Whether its range or its values are still to be drawn."""
        is_declared = self.declared.keys() & {"min", "values"}
        return not (self.identifies or self.is_dropped or is_declared)


@dataclass(frozen=True)
class Understood:
    name: str
    cells: Cells
    # None if each row is one person. Past the columns if it is found in another table.
    person: int | None
    columns: list[UnderstoodColumn]
    max_rows: int | None
    is_selected: bool


def open_table(database: Database, name: str, data: Data, told: Told, *, number: int) -> Opened:
    table = f"table{number}"
    options, notes, guessed, files, cells = _settle_options(database, data, told, table)
    source = cells.source if cells else open_source(database, data, options, {}, guessed=guessed)
    source.options = options if cells else source.options
    source.positions(source.names)  # Refuses a name that occurs twice.
    cells = cells or Cells(database, source, table)
    if options.header is False and (hashes := skipped_hashes([n.source for n in files.values()])):
        options = replace(options, skipped_hashes=hashes)
    return Opened(name, cells, options, column_types(cells, told.types), told.types, notes, files)


def ask_about_reading(table: Opened, crowd: Crowd, told: Told) -> None:
    """[source] had to be learned before the people were known. Now they are."""
    ask(doubts_about_conventions(list(crowds_of_files(table, crowd).values()), told))


def crowds_of_files(table: Opened, crowd: Crowd) -> dict[str, Crowd]:
    """`crowd` is that of the table."""
    if table.options.select is None:
        ((name, cells),) = table.files.items()
        return {name: crowd if cells is table.cells else Crowd(cells, crowd.person, table.cells)}
    own = "" if crowd.person is None else table.cells.source.names[crowd.person]
    return {name: Crowd(one, person_in_file(one, name, own)) for name, one in table.files.items()}


def type_questions(table: Opened, settled: Collection[int] = ()) -> list[str]:
    cells = table.cells
    return [
        typed.question
        for index, typed in enumerate(table.types)
        if typed.question
        and index not in settled
        and (cells.source.own(table.told_types, index) or not _is_identifier_anyway(cells, index))
    ]


def understand_columns(
    table: Opened, crowd: Crowd, settled: Mapping[int, UnderstoodColumn], *, private: bool
) -> list[UnderstoodColumn]:
    """`settled` has the columns that links or the owner's word explain."""
    cells = table.cells
    ask(type_questions(table, settled))

    def understand(index: int) -> UnderstoodColumn:
        typed, told = table.types[index], cells.source.own(table.told_types, index)
        column = settled.get(index) or _column(crowd, index, typed, told, private)
        is_words = column.kind == "text" and column.is_open
        return _words(crowd, index, column, private) if is_words else column

    def tier(index: int) -> dict[int, object]:
        column = understand(index)
        # A label that is no code is forbidden if none of its values is drawn.
        is_code = names.is_label(cells.source.names[index]) and column.kind == "category"
        return {index: "forbidden" if column.identifies else (column.is_free_text, is_code)}

    if private:
        ask_about_strays(table, crowd, settled)
        what = partial(_tier_in_doubt, table)
        ask(one for index in cells.indexes for one in questions(partial(tier, index), what))
    columns = []
    for index, column in enumerate(map(understand, cells.indexes)):
        told = cells.source.own(table.told_types, index)
        is_blank = names.is_unnamed(cells.source.names[index]) and not (
            told or cells.share(index).rows
        )
        note = column.note or ("" if told or column.identifies else _rests_on_few(table, index))
        columns.append(
            dataclasses.replace(column, note=note, is_told=told == "category", is_dropped=is_blank)
        )
    return columns


def require_every_person(table: Opened, person: int, *, private: bool) -> None:
    cells = table.cells
    cells.source.refuse_rounded_ids(cells.database, cells.table, person)
    if table.options.skip_rows_without_person and _gaps(cells, person):
        table.notes.append(f"{_gaps(cells, person):,} of the rows have no person, and are left out")
        return
    if not (private and _gaps(cells, person)):
        return
    (row,) = cells.database.row(f"SELECT min(rowid) FROM {cells.table} WHERE c{person} IS NULL")
    raise InputError(
        f"{cells.source.place(row)}, column {cells.source.names[person]!r}: a private tool must "
        f"know whose each row is, and {_gaps(cells, person):,} of them have no value here; "
        "fill them in, or give --skip-rows-without-person"
    )


def _tier_in_doubt(table: Opened, index: int) -> str:
    name, kind = table.cells.source.names[index], table.types[index].kind
    return (
        f"whether {table.cells.source.label}, column {name!r} is taken for identifiers or free "
        f"text, and the draft would show that. Give --forbid '{name}', or "
        f"--type '{name}={'category' if kind == 'text' else kind}' to let analysts compute on it"
    )


def _gaps(cells: Cells, index: int) -> int:
    return cells.rows - cells.share(index).rows


def _settle_options(
    database: Database, data: Data, told: Told, table: str
) -> tuple[SourceOptions, list[str], dict[str, list[str]], dict[str, Cells], Cells | None]:
    """With the notes, the columns whose types were guessed for a SELECT, and the files.

    Also with the cells, if the options that were learned from them leave their text as it is.
    """

    def load(options: SourceOptions, use: str) -> dict[str, Cells]:
        sources = open_tables(database, data, options, empty_lookups=True).items()
        return {
            name: Cells(database, source, f"{table}_{use}{number}")
            for number, (name, source) in enumerate(sources)
        }

    def prepared(options: SourceOptions) -> dict[str, Cells]:
        return {name: prepare(cells) for name, cells in load(options, "file").items()}

    given = SourceOptions().overridden_by(told.options)
    sources = open_tables(database, data, given, empty_lookups=True).values()
    notes = [note for source in sources for note in source.notes]
    options = settle_layout(sources, told.options).overridden_by(told.options)
    files = prepared(options)
    for cells in files.values() if options.units_row is None else ():
        if told.units_row or has_units_row(cells):
            options = replace(options, units_row=first_row(database, cells.source))
            notes.append(f"{cells.source.label}: the first row holds units, and is left out")
            files = prepared(options)
            break
    first, options = options, learn_conventions(files.values(), options, told)
    guessed = {}
    if options.select is not None and options.types is None:
        types, typed = dict[str, dict[str, ColumnType]](), load(options, "typed")
        for name, cells in sorted(typed.items(), key=lambda item: not item[1].rows):
            namesakes = {folded(n): kind for own in types.values() for n, kind in own.items()}
            types[name], source = _select_types(cells, options.select, told), cells.source
            places = source.positions(types[name])
            guessed[name] = [own for own, n in places.items() if not source.own(told.types, n)]
            if not cells.rows:  # as a list of who has opted out is at first
                types[name] |= {n: namesakes.get(folded(n), "text") for n in guessed[name]}
            database.run(f"DROP TABLE {cells.table}; DROP TABLE {cells.values}")
        options = replace(options, types=types)
    is_same = all(getattr(first, key) == getattr(options, key) for key in _CHANGE_TEXT)
    same = next(iter(files.values())) if is_same and options.select is None else None
    return options, notes, guessed, files, same


def _select_types(cells: Cells, select: str, told: Told) -> dict[str, ColumnType]:
    """Of the columns that the SELECT may use."""
    used = {
        index: typed
        for index, typed in enumerate(column_types(cells, told.types))
        if _may_use(select, cells.source, index)
    }
    ask(
        typed.question
        for index, typed in used.items()
        if not (names.is_label(cells.source.names[index]) or _holds_contacts(cells, index))
    )
    return {
        cells.source.names[index]: "text" if typed.kind in ("category", "boolean") else typed.kind
        for index, typed in used.items()
    }


def _may_use(select: str, source: Source, index: int) -> bool:
    return bool(re.search(_EVERY_COLUMN, select)) or is_named(select, source, index)


def _holds_contacts(cells: Cells, index: int) -> bool:
    has_personal = identifiers.looks_personal(cells, index)
    is_dated = cells.share(index, "moment IS NOT NULL").is_most
    is_timed = names.is_time(cells.source.names[index])
    is_dialled = identifiers.holds_long_numbers(cells, index) and not (is_dated or is_timed)
    return is_dialled or (has_personal and not cells.share(index, "number IS NOT NULL").is_most)


def _is_identifier_anyway(cells: Cells, index: int) -> bool:
    """Then its type is not worth a question."""
    name = cells.source.names[index]
    return (
        names.is_identifier(name)
        or names.is_label(name)
        or identifiers.is_named_birth_date(cells, index)
        or _holds_contacts(cells, index)
    )


def _column(
    crowd: Crowd,
    index: int,
    typed: Typed,
    declared: ColumnType | None,
    private: bool,
) -> UnderstoodColumn:
    """Screened logic sees each row, so there the rows count. Otherwise only people do."""
    cells = crowd.cells
    name, kind, counted = cells.source.names[index], typed.kind, crowd if private else cells
    if not cells.share(index).rows and not (declared or names.is_identifier(name)):
        note = f"It has no values; --type '{name}=TYPE' says what later rows will have."
        return UnderstoodColumn("timestamp" if names.is_time_of_event(name) else "text", note=note)
    if declared not in (None, "text"):
        return UnderstoodColumn(kind)
    is_named = names.is_identifier(name) or identifiers.is_named_birth_date(counted, index)
    if is_named or names.is_label(name):
        is_flag = private and crowd.is_nearly_all(index, IS_FLAG)
        if is_flag or (not private and cells.share(index, IS_FLAG).is_all):
            # Words under such a name are listed like codes, and not forbidden for being rare.
            return UnderstoodColumn("category" if private and kind == "text" else kind)
    if is_named:
        is_plain = names.is_identifier(name)
        return UnderstoodColumn("text", "Its name suggests an identifier." if is_plain else _LOOKS)
    if (names.is_label(name) or names.is_free_text(name)) and counted.part(index, "true") < 0.5:
        return UnderstoodColumn("text")  # As if the one or two people had left it empty too.
    if identifiers.holds_birth_dates(crowd, index, is_dated=kind in ("date", "timestamp")):
        return _overruled(name, kind, "dates of birth")
    if kind in ("date", "timestamp"):
        return UnderstoodColumn(kind, note=typed.note)
    # One person's stray address must not show in a private policy. It is never listed.
    if counted.part(index, identifiers.LOOKS_PERSONAL) > (0.5 if private else 0):
        return UnderstoodColumn("text", _LOOKS)
    if kind == "text" and (
        identifiers.many_have_personal_names(crowd, index)
        or (not private and identifiers.holds_personal_names(cells, index))
    ):
        return _overruled(name, "category", "people's names")
    if identifiers.holds_long_numbers(counted, index) and crowd.is_nearly_unique(index):
        return _overruled(name, kind, "telephone numbers or other identifiers")
    if names.is_unnamed(name) and _is_serial(crowd, index):
        return UnderstoodColumn("text", _LOOKS)
    if names.is_label(name):
        # Not by the type, which one stray cell decides.
        is_code = _is_plainly_code(counted, index)
        return (
            UnderstoodColumn("category", note=typed.note) if is_code else UnderstoodColumn("text")
        )
    if kind == "integer" and _holds_codes(crowd, index):
        note = f"Its long numbers recur, so they are read as codes; see --type '{name}=integer'."
        return UnderstoodColumn("category", note=note)
    return UnderstoodColumn(kind, note=typed.note or typed.question)


def _words(crowd: Crowd, index: int, column: UnderstoodColumn, private: bool) -> UnderstoodColumn:
    """Screened logic sees each row, so there the tier cannot wait for a noisy count."""
    cells = crowd.cells
    is_named = names.is_free_text(cells.source.names[index])
    if private:
        return dataclasses.replace(column, is_free_text=is_named or crowd.part(index, _WORDY) > 0.5)
    if is_named or cells.part(index, _WORDY) > 0.1:
        return UnderstoodColumn("text", "Free text can hold anything.")
    filled = cells.share(index)
    if filled.rows and _sharers(cells, index, crowd.person) < 2:
        return UnderstoodColumn("text", "Its values are rare enough to point at people.")
    return column


def _rests_on_few(table: Opened, index: int) -> str:
    """Types are public, and no noise hides the rows that decide one."""
    narrower = {
        "decimal": ("is_whole", "a fraction"),
        "timestamp": ("moment = date_trunc('day', moment)", "a time of day"),
    }
    if (kind := table.types[index].kind) not in narrower:
        return ""
    condition, what = narrower[kind]
    share = table.cells.share(index, condition)
    if share.other_rows > min(_FEW_ROWS, share.rows / 10):
        return ""
    return (
        f"It is a {kind} only because {share.other_rows} of its rows have {what}, and types are "
        "public. Mend those rows, unless that is the type you would have declared."
    )


def _overruled(name: str, kind: ColumnType, likeness: str) -> UnderstoodColumn:
    flag = f"--type '{name}={'category' if kind == 'text' else kind}'"
    note = f"Forbidden. If it holds no {likeness}, give {flag}."
    return UnderstoodColumn("text", _LOOKS, note)


def _sharers(cells: Cells, index: int, person: int | None) -> float:
    """How many people have a value, on average."""
    if person is None:
        return cells.share(index).rows / cells.share(index).values
    _, values, pairs = cells.pairs(person, index)
    return pairs / max(values, 1)


def _is_serial(crowd: Crowd, index: int) -> bool:
    if not crowd.is_nearly_all(index, "is_whole"):
        return False
    return crowd.repeats(index, lambda values, _: values > 19) and crowd.repeats(
        index, lambda values, more: more <= max(values / 99, 2)
    )


def _is_plainly_code(cells: Cells | Crowd, index: int) -> bool:
    """By its name, or by more than a stray leading zero."""
    padded = matches("cell", LOSES_DIGITS)
    return names.is_code(cells.source.names[index]) or cells.part(index, padded) >= 1 - MOST


def _holds_codes(crowd: Crowd, index: int) -> bool:
    """Such as SNOMED's: long, not round, and each one shared by several people."""
    if names.is_amount(crowd.source.names[index]):
        return False
    is_long = crowd.is_nearly_all(index, "number >= 10000", "number <> 0")
    is_round = is_long and crowd.part(index, "number % 10 = 0", "number <> 0") >= 0.5
    return is_long and not is_round and crowd.is_widely_shared(index)

"""What type each column has. This says nothing yet of what may be published about it."""

import datetime as dt
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from liop.owner.drafting import names
from liop.owner.drafting.cells import Cells, Share
from liop.owner.reading.spellings import COUNTS, LOSES_DIGITS, Spelling, matches, parsed
from liop_protocol.stored.dictionary import ColumnType

# A scale of grades or stages has no more values than this.
_FEW_VALUES = 12
_NEARLY_NUMBER = matches("cell", r"[-+(<>=~≤≥\p{Sc} ]*\d[\d.,' ]*[-)+]? ?([\pL%°\p{Sc}][^\s\d]*)?")
NEARLY_DATE = matches(
    "cell",
    r"(\d\d?[./-](\d\d?|\pL{3,})[./-]\d\d(\d\d)?|\d{4}[./-]\d\d?[./-]\d\d?"
    r"|\d\d? ?\pL{3}\.? ?\d{2,4}"
    r"|\d\d?\.? \pL+\.? \d{4}|\pL+\.? \d\d?(\pL\pL)?,? \d{4}|\d{4}年\d+月\d+日)([ T,].*)?",
)
YES_OR_NO = "lower(value) IN ('true', 'false', 'yes', 'no')"
_PART_OF_A_DATE = matches("cell", r"\d{4}[./-]\d\d?|(\d\d?|\pL{3})[ ./-](19|20)\d\d")
_FITS: dict[ColumnType, str] = {
    "integer": "is_whole",
    "decimal": "number IS NOT NULL",
    "date": "moment = date_trunc('day', moment)",
    "timestamp": "moment IS NOT NULL",
    "boolean": f"{parsed('value', 'boolean', Spelling())} IS NOT NULL",
}


@dataclass(frozen=True)
class Typed:
    # "category" for a code. Other words are "text", and may yet be listed as a category.
    kind: ColumnType
    # What the owner should hear of.
    note: str = ""
    # What the owner must settle, if the column is to be of use.
    question: str = ""


def column_types(cells: Cells, declared: Mapping[str, ColumnType]) -> list[Typed]:
    """Adds `number` and `moment` to the cells' values."""
    groups = defaultdict(list)
    for index in cells.indexes:
        groups[cells.source.spelling(index)].append(index)

    def each(expression: Callable[[Spelling], str]) -> str:
        cases = (f"WHEN col IN {own} THEN {expression(one)}" for one, own in groups.items())
        return f"CASE WHEN regexp_matches(cell, '\\d') THEN CASE {' '.join(cases)} END END"

    cells.add(
        number=each(_number),
        is_whole=each(_is_whole),
        moment=each(_moment),
    )
    return [
        _declared(cells, index, kind)
        if (kind := cells.source.own(declared, index))
        else _guessed(cells, index)
        for index in cells.indexes
    ]


def _number(spelling: Spelling) -> str:
    # Millions of ids need not go through the slow spellings.
    may_be = "true" if spelling.unit else "cell < ':'"
    return f"CASE WHEN {may_be} THEN {parsed('value', 'decimal', spelling)} END"


def _is_whole(spelling: Spelling) -> str:
    integer = parsed("value", "integer", spelling)
    return f"CASE WHEN number = trunc(number) THEN {integer} IS NOT NULL END"


def _moment(spelling: Spelling) -> str:
    """A number is a date only if it has just the digits that a format gives one."""
    may_be = "(length(cell) = 8 AND is_whole) OR "
    may_be += "(number IS NULL AND regexp_matches(cell, '^\\d|[ ./]|-.*-|\\d\\pL'))"
    for spelled in filter(None, (spelling.date_format, spelling.timestamp_format)):
        digits = len(dt.datetime(2011, 11, 11, 11, 11, 11, tzinfo=dt.UTC).strftime(spelled))
        may_be += " OR true" if spelled in COUNTS else f" OR length(cell) = {digits}"
    return f"CASE WHEN {may_be} THEN {parsed('value', 'timestamp', spelling)} END"


def _declared(cells: Cells, index: int, kind: ColumnType) -> Typed:
    fit = cells.share(index, _FITS.get(kind, "true"))
    return Typed(kind, question=_misfit(cells, index, fit, kind) if fit.other_rows else "")


def _guessed(cells: Cells, index: int) -> Typed:
    name = cells.source.names[index]
    if cells.share(index, YES_OR_NO).is_all:
        return Typed("boolean")
    numbers, moments = (cells.share(index, _FITS[kind]) for kind in ("decimal", "timestamp"))
    if names.is_code(name) and not (moments.is_all and not numbers.rows):
        return Typed("category", "Its name suggests codes, not quantities." * numbers.is_most)
    if moments.is_most and (not numbers.is_most or _are_dates(cells, index)):
        is_date = cells.share(index, _FITS["date"]).rows == moments.rows
        kind: ColumnType = "date" if is_date else "timestamp"
        if moments.is_all:
            return Typed(kind, "Its numbers are read as dates." if numbers.rows else "")
        return _ask(cells, index, _misfit(cells, index, moments, kind))
    if numbers.is_all:
        return _numbers(cells, index)
    if cells.share(index, f"{NEARLY_DATE} OR moment IS NOT NULL").part > 0.5 > numbers.part:
        return _ask(cells, index, _misfit(cells, index, moments, "timestamp"))
    nearly = cells.share(index, f"number IS NOT NULL OR {_NEARLY_NUMBER}")
    is_varied = nearly.values > _FEW_VALUES and (nearly.is_most or nearly.other_values <= 3)
    if is_varied or numbers.part >= 0.9:
        return _ask(cells, index, _misfit(cells, index, numbers, "decimal"))
    if numbers.part >= 0.5 or (nearly.is_most and nearly.values > 2):
        where = cells.source.place(numbers.first_other_row or 0)
        return Typed("text", f"Much like numbers, but read as text: see {where}.")
    if cells.share(index, _PART_OF_A_DATE).is_most:
        flag = f"--date-format '{name}=FORMAT'"
        return Typed("text", f"Much like months, but read as text; {flag} makes dates of them.")
    if cells.share(index, "value = 'NA'").rows:
        return Typed("text", f"NA is read as a value; --missing-in '{name}=NA' makes it missing.")
    return Typed("text")


def _are_dates(cells: Cells, index: int) -> bool:
    """Of a column whose numbers can also be read as dates."""
    source, name = cells.source, cells.source.names[index]
    if source.own(source.options.date_format_by_column, index):
        return True
    if source.options.date_format in COUNTS:
        return _may_count_days(cells, index) or (
            names.is_time(name) and cells.share(index, "number > 1e8").is_most
        )
    recent = cells.share(index, "year(moment) BETWEEN 1880 AND 2100")
    return recent.is_most and not names.is_label(name)


def _may_count_days(cells: Cells, index: int) -> bool:
    name = cells.source.names[index]
    if names.is_time(name) or names.is_birth(name):
        return cells.share(index, "number BETWEEN 7000 AND 73000").is_most
    # From 2000 to 2035, as a spreadsheet counts.
    within = cells.share(index, "number BETWEEN 36526 AND 49674")
    is_round = cells.share(index, "number % 10 = 0").is_most
    return within.is_all and within.values > 3 and not is_round and not names.is_amount(name)


def _numbers(cells: Cells, index: int) -> Typed:
    name = cells.source.names[index]
    kind: ColumnType = "integer" if cells.share(index, _FITS["integer"]).is_all else "decimal"
    is_long = names.is_date(name) and cells.share(index, "number >= 10000").is_most
    if is_long or _may_count_days(cells, index):
        question = (
            f"{cells.source.label}, column {name!r}: its numbers may be dates; if so, give "
            f"--date-format '{name}=excel' for a spreadsheet's serial numbers (or sas, unix, "
            f"unix_ms, or a format such as %d%m%Y), and if not, --type '{name}={kind}'"
        )
        return Typed(kind, question=question)
    if cells.share(index, matches("cell", LOSES_DIGITS)).rows:
        return Typed("category", "Read as a code: a number would lose a zero, a plus or a digit.")
    unit = cells.source.spelling(index).unit
    return Typed(kind, f"Read as numbers, without their unit {unit}." if unit else "")


def _misfit(cells: Cells, index: int, fit: Share, kind: ColumnType) -> str:
    row = fit.first_other_row or 0
    (value,) = cells.database.row(f"SELECT c{index} FROM {cells.table} WHERE rowid = {row}")
    if kind == "timestamp" and ":" not in value:
        kind = "date"
    others = f" ({fit.other_rows:,} rows are like it)" if fit.other_rows > 1 else ""
    units = "; --units-row passes over a row of units" if row == 0 and fit.rows else ""
    return cells.source.misfit(row, index, value, kind) + others + units


def _ask(cells: Cells, index: int, misfit: str) -> Typed:
    flag = f"--type '{cells.source.names[index]}=text'"
    return Typed("text", question=f"{misfit}; {flag} takes the column as it is")

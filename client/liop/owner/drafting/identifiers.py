"""Which columns point at people, by their names or by their values."""

from functools import cache, partial
from importlib import resources

from liop.owner.drafting import names
from liop.owner.drafting.cells import MOST, Cells
from liop.owner.drafting.column_types import NEARLY_DATE
from liop.owner.drafting.crowd import Crowd
from liop.owner.reading.database import Database, literal, literals
from liop.owner.reading.spellings import matches

# An email address, a US social security number, a UUID, an IPv4 address, a phone or card number.
PERSONAL = (
    r"\S@\S+\.\w|\b\d{3}-\d\d-\d{4}\b|[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-|"
    r"\b\d{1,3}(\.\d{1,3}){3}\b|\d{3}\)?[ .-]\d{3}[ .-]\d{4}|\+\d[\d ]{8}|(\d{4}[ -]?){3}\d{3}"
)
LOOKS_PERSONAL = f"number IS NULL AND moment IS NULL AND regexp_matches(cell, '{PERSONAL}')"
_DIALLED = (
    matches("cell", r"\+?\(?\d([ ()./-]*\d){6,}( ?(x|ext\.?) ?\d+)?")
    + f" AND NOT {NEARLY_DATE} AND (number IS NULL OR is_whole)"
)
# "Moreau, Alice" and "Dr. Alice Moreau" too.
_NAME = r"^(?:[^\d,]+, |\pL{2,4}\. )?(\pL+)(?:[ ._-][^\s\d]+){0,3}$"
_IS_WORDS = r"NOT regexp_matches(cell, '\d')"
_GIVEN = f"regexp_extract(value, '{_NAME}', 1)"
_HAS_GIVEN_NAME = f"upper(strip_accents({_GIVEN})) IN (FROM main.given_names)"
_IS_FULL_NAME = f"{_HAS_GIVEN_NAME} AND {_GIVEN} <> value"
# Fewer people's names than this part, or than so many, are strays.
_FEWEST_NAMED_PART, _FEWEST_NAMED = 0.02, 1.5


def looks_personal(cells: Cells, index: int) -> bool:
    """Whether even one value does."""
    return bool(cells.share(index, LOOKS_PERSONAL).rows)


def holds_long_numbers(cells: Cells | Crowd, index: int) -> bool:
    """Such as telephone numbers, however they are punctuated."""
    name = cells.source.names[index]
    if names.is_code(name) or names.is_amount(name) or cells.part(index, _DIALLED) < MOST:
        return False
    # A quantity of seven digits has neighbours of six or eight, or is round.
    is_even = cells.is_nearly_all(index, "length(cell) = 7")
    is_long = cells.part(index, "length(cell) > 7") >= MOST
    return (is_even or is_long) and cells.part(index, "suffix(cell, '000')") < MOST


def holds_personal_names(cells: Cells, index: int) -> bool:
    """By its commonest values, however few people have them."""
    if cells.part(index, _IS_WORDS) < 0.5 or not cells.share(index, _HAS_GIVEN_NAME).rows:
        return False
    values = cells.commonest(f"CASE WHEN {_IS_WORDS} THEN value END")[index]
    given, full = cells.database.row(
        f"SELECT count_if({_HAS_GIVEN_NAME}), count_if({_IS_FULL_NAME}) "
        f"FROM unnest([{literals(values)}]) AS own(value)"
    )
    return bool(full >= max(len(values) / 3, 2) or given >= max(len(values) * 0.7, 3))


def many_have_personal_names(crowd: Crowd, index: int) -> bool:
    """The commonest values have no say: "In patient" is like a name, and "None" stands for one."""
    if not crowd.cells.share(index, _HAS_GIVEN_NAME).rows or crowd.part(index, _IS_WORDS) < 0.5:
        return False
    return any(
        crowd.holds(
            index,
            partial(_are_many, part),
            _votes_beyond(commonest, condition),
            _votes_beyond(1, f"{_IS_WORDS} AND NOT ({condition})"),
            "sum(votes)",
        )
        for condition, commonest, part in ((_IS_FULL_NAME, 1, 1 / 3), (_HAS_GIVEN_NAME, 2, 0.7))
    )


def _are_many(part: float, named: float, others: float, people: float) -> bool:
    return named >= max((named + others) * part, people * _FEWEST_NAMED_PART, _FEWEST_NAMED)


def _votes_beyond(commonest: int, condition: str) -> str:
    votes = f"CASE WHEN {condition} THEN votes END"
    return f"sum({votes}) - list_sum(max({votes}, {commonest}))"


def is_full_name(text: str) -> bool:
    words = text.replace(",", " ").upper().split()
    return 1 < len(words) < 5 and not _given_names().isdisjoint(words)


def store_given_names(database: Database) -> None:
    listed = literal(" ".join(_given_names()))
    database.run(
        f"CREATE TABLE IF NOT EXISTS main.given_names AS SELECT unnest(split({listed}, ' '))"
    )


@cache
def _given_names() -> set[str]:
    """The US census's, which hold many of other countries'."""
    files = (resources.files("names") / f"dist.{sex}.first" for sex in ("female", "male"))
    return {line.split()[0] for file in files for line in file.read_text("ascii").splitlines()}


def is_named_birth_date(cells: Cells | Crowd, index: int) -> bool:
    """A year of birth or a weight at birth is not one."""
    dates = f"moment IS NOT NULL OR {NEARLY_DATE} OR abs(number) >= 7000"
    return names.is_birth(cells.source.names[index]) and cells.part(index, dates) > 0.5


def holds_birth_dates(crowd: Crowd, index: int, *, is_dated: bool) -> bool:
    """Whether it has one day for each person, long ago or before the other dates."""
    if not _holds_dates(crowd, index, is_dated=is_dated):
        return False
    if not (
        crowd.part(index, "moment::TIME = '00:00'") >= MOST and crowd.has_one_value_each(index)
    ):
        return False
    if crowd.years((index, 0.5)).hold(lambda middle: middle < 2000):
        is_wide = crowd.years((index, 0.1), (index, 0.9)).hold(lambda low, high: high - low >= 8)
        if is_wide and crowd.repeats(index, lambda values, _: values >= 5):
            return True
    others = [n for n in crowd.cells.indexes if n != index and _holds_dates(crowd, n)]
    middles = [crowd.years((index, 0.5), (other, 0.5)) for other in others]
    return any(pair.hold(lambda own, other: own <= other - 12) for pair in middles) and all(
        pair.hold(lambda own, other: own <= other) for pair in middles
    )


def _holds_dates(crowd: Crowd, index: int, *, is_dated: bool = False) -> bool:
    """Not by another column's type, which one stray cell decides, and which may stay hidden."""
    source, name = crowd.source, crowd.source.names[index]
    has_format = source.own(source.options.date_format_by_column, index)
    may_count = is_dated or has_format or names.is_time(name) or names.is_birth(name)
    is_date = "moment IS NOT NULL" + " AND (number IS NULL OR length(cell) = 8)" * (not may_count)
    return crowd.part(index, is_date) > 0.5

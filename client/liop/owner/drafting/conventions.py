"""Learns how the files spell missing values, numbers and dates, unless one person would decide."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from liop.owner.drafting import names
from liop.owner.drafting.cells import MOST, Cells
from liop.owner.drafting.column_types import NEARLY_DATE
from liop.owner.drafting.crowd import Crowd, Part
from liop.owner.drafting.doubts import questions
from liop.owner.drafting.told import Told
from liop.owner.reading.database import literal, literals
from liop.owner.reading.delimited import DelimitedText
from liop.owner.reading.options import SourceOptions
from liop.owner.reading.spellings import (
    DOUBTFUL_MARKERS,
    SURE_MARKERS,
    Spelling,
    formatted_date,
    matches,
    number_pattern,
)
from liop.owner.reading.workbook import Sheet
from liop_protocol.errors import InputError

_PLAIN = Spelling()
_NUMBER_STYLES = (
    _PLAIN,
    Spelling(","),
    Spelling(".", ","),
    Spelling(",", "."),
    Spelling(".", "'"),
    Spelling(".", " "),
    Spelling(",", " "),
)
_QUANTITY = (
    r"^[+-]?(\p{Sc}?) ?((?:\d[\d.,'\p{Zs}]*|[.,])?\d(?:[eE][+-]?\d+)?)"
    r" ?([\pL%°\p{Sc}][^\s\d]{0,11}[23]?)?$"
)
_DATE_FORMATS = ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y")
# All that those formats may read, which takes any white space before a time.
_DAY_AND_MONTH = matches("cell", r"[\s\v]*\d\d?[./-]\d\d?[./-]\d{4}([\s\v](?s:.*))?")
_IS_TYPED = (
    f"digits IS NOT NULL OR {NEARLY_DATE} OR lower(cell) IN ('true', 'false', 'yes', 'no') "
    r"OR regexp_matches(cell, '^[-+(<>=~≤≥]* ?\d')"
)
# From 1990 to 2050.
_CLOCKS = {"unix": (6.3e8, 2.6e9), "unix_ms": (6.3e11, 2.6e12)}
_NUMBER_FLAGS = "--decimal-comma or --no-decimal-comma, and --thousands"
_UNMARKED = "NOT is_marker"
_TWO_CAPITALS = matches("value", "[A-Z][A-Z]")
_SHORT_FORM = matches("value", "[A-Z]{1,5}")
_CAPITALISED = matches("value", r"\p{Lu}\pL\D*")
# No round shares, at which many a table would lie within one person.
_SOME, _MANY = 0.37, 0.77
_NANS = ("NaN", "nan")
_IS_NA = "value = 'NA'"
_SEPARATED = "regexp_matches(digits, '[^0-9eE+-]')"


def prepare(cells: Cells) -> Cells:
    parts = f"regexp_extract(cell, {literal(_QUANTITY)}, ['before', 'digits', 'after'])"
    is_bare = matches("cell", r"\d+(\.\d+)?")
    may_count = r"regexp_matches(cell, '^[-+.,\d\p{Sc}]')"
    cells.add(
        is_marker=f"value IN ({literals(SURE_MARKERS + DOUBTFUL_MARKERS)})",
        parts=f"CASE WHEN {may_count} AND NOT {is_bare} THEN {parts} END",
        digits=f"CASE WHEN {is_bare} THEN cell ELSE nullif(parts.digits, '') END",
        unit="nullif(parts.before || parts.after, '')",
    )
    return cells


def learn_conventions(tables: Iterable[Cells], given: SourceOptions, told: Told) -> SourceOptions:
    """`given`, with what it leaves open filled in from the prepared tables."""
    crowds, sure = [Crowd(cells, None) for cells in tables], set(given.missing or ())
    doubtful: dict[str, tuple[str, ...]] = {}
    units: dict[str, str] = {}
    formats: dict[str, str] = {}
    for crowd in crowds:
        for index, name in enumerate(crowd.source.names):
            sure |= _markers(crowd.cells, index) & sure_markers(told.options)
            if own := [word for word, is_gap in gaps(crowd, index, told).items() if is_gap]:
                doubtful[name] = tuple(sorted({*own, *doubtful.get(name, ())}))
            _require_plain_na(crowd, index, told)
            if unit := _unit(crowd, index, told):
                units[name] = unit
            if clock := _clock(crowd, index, told):
                formats[name] = clock
    for crowd in crowds:
        _require_words_kept(crowd, doubtful, told)
    shared, own_formats = _date_formats(crowds, told)
    if (style := _number_style(crowds) if _is_style_open(crowds, told) else _PLAIN) is None:
        crowd, index = list(_separated(crowds))[-1]
        raise InputError(
            f"{_column(crowd, index)}: its separator could mark decimals or thousands; "
            f"say which with {_NUMBER_FLAGS}"
        )
    return given.overridden_by(
        SourceOptions(
            missing=tuple(sorted(sure)) or None,
            missing_by_column=doubtful | (given.missing_by_column or {}) or None,
            date_format=shared,
            date_format_by_column=formats | own_formats | (given.date_format_by_column or {})
            or None,
            decimal_comma=style.decimal_mark == "," or None,
            thousands=style.thousands,  # type: ignore[arg-type]
            units=units | (given.units or {}) or None,
        )
    )


def doubts_about_conventions(crowds: Sequence[Crowd], told: Told) -> Iterator[str]:
    """Where one person decides how the others' cells are read."""
    for crowd in crowds:
        for index in crowd.cells.indexes:
            yield from _doubts_about_column(crowd, index, told)
    yield from questions(
        partial(_date_readings, crowds, told),
        lambda place: (
            f"the order of day and month in {_column(*place)}. "
            "Give --date-format, as in --date-format %d/%m/%Y"
        ),
    )
    if _is_style_open(crowds, told):
        yield from questions(
            partial(_respelled, crowds, _number_style(crowds) or _PLAIN),
            lambda place: (
                f"what marks decimals in {_column(*place)}. Say which with {_NUMBER_FLAGS}"
            ),
        )
        # These concern even a column that nobody else has filled, since 1.500 may be fed later.
        yield from questions(
            partial(_marks, crowds), lambda mark: f"whether {mark}. Say which with {_NUMBER_FLAGS}"
        )


def _marks(crowds: Sequence[Crowd]) -> dict[str, bool]:
    style = _number_style(crowds) or _PLAIN
    return {
        "a point marks thousands": style.thousands == ".",
        "a comma marks decimals": style.decimal_mark == ",",
    }


def _doubts_about_column(crowd: Crowd, index: int, told: Told) -> Iterator[str]:
    name, where = crowd.source.names[index], _column(crowd, index)
    yield from questions(partial(gaps, crowd, index, told), partial(gap_in_doubt, crowd, index))
    yield from questions(
        lambda: {index: _unit(crowd, index, told)},
        lambda _: (
            f"the unit of {where}. Give --unit '{name}=UNIT', or --type '{name}=category' to take "
            "its cells as they are"
        ),
    )
    yield from questions(
        lambda: {index: _clock(crowd, index, told)},
        lambda _: (
            f"whether {where} counts the time since 1970. If so, give --date-format '{name}=unix' "
            f"or '{name}=unix_ms', and if not, --type '{name}=integer'"
        ),
    )


def gap_in_doubt(crowd: Crowd, index: int, word: str) -> str:
    name = crowd.source.names[index]
    return (
        f"whether {word} is a missing value in {_column(crowd, index)}. If it is, give "
        f"--missing {word} or --missing-in '{name}={word}', and if nothing is, "
        f"--missing-in '{name}='"
    )


def _column(crowd: Crowd, index: int) -> str:
    return f"{crowd.source.label}, column {crowd.source.names[index]!r}"


def sure_markers(options: SourceOptions) -> set[str]:
    return _unwritten(SURE_MARKERS, options)


def _unwritten(words: Iterable[str], options: SourceOptions) -> set[str]:
    """A word that the SELECT writes is the owner's value, which it may look for in the files."""
    return {word for word in words if literal(word) not in (options.select or "")}


def _markers(cells: Cells, index: int) -> set[str]:
    return set(cells.commonest("CASE WHEN is_marker THEN value END")[index])


def gaps(crowd: Crowd, index: int, told: Told) -> dict[str, bool]:
    """For each word in the column that may stand for a missing value, whether it does."""
    if crowd.source.own(told.options.missing_by_column, index) is not None:
        return {}
    found = sorted(_markers(crowd.cells, index) & _unwritten(DOUBTFUL_MARKERS, told.options))
    found = [word for word in found if crowd.has_any(index, f"value = {literal(word)}")]
    markers = _markers_beside(crowd, index) if found else ()
    return {word: word in markers for word in found}


def later_gaps(crowd: Crowd, index: int, told: Told) -> dict[str, bool]:
    """The same for every such word, since rows that are fed later may bring it."""
    if crowd.source.own(told.options.missing_by_column, index) is not None:
        return {}
    found = gaps(crowd, index, told)
    usual = (*_NANS, *["NA"] * _is_na_out_of_place(crowd, index, crowd.part))
    words = sorted(_unwritten(DOUBTFUL_MARKERS, told.options))
    return {word: found.get(word, word in usual) for word in words}


def _require_words_kept(crowd: Crowd, doubtful: Mapping[str, Sequence[str]], told: Told) -> None:
    """The files behind a SELECT share one [source], which knows a column by its name alone."""
    for index, name in enumerate(crowd.source.names):
        for word in crowd.source.own(doubtful, index) or ():
            if not gaps(crowd, index, told).get(word, True):
                raise InputError(
                    f"{_column(crowd, index)}: {word} seems to be a value here, and a missing one "
                    f"in another file's column of that name. Give --missing-in '{name}={word}' if "
                    "it is missing in both, or else rename one of the columns"
                )


def _markers_beside(crowd: Crowd, index: int) -> Sequence[str]:
    part = partial(crowd.part_of_rows, index, among=_UNMARKED)
    if part(_IS_TYPED) > 0.5:
        return DOUBTFUL_MARKERS
    # Where most rows say "None", a few people's codes must not turn them all into gaps.
    is_coded = part(matches("cell", r"\pL+[-_. ]?\d[\w.]*")) >= MOST
    if is_coded and crowd.part_of_rows(index, _UNMARKED) >= 0.5:
        return DOUBTFUL_MARKERS
    # "None" is a level in many a category.
    is_gap = _has_words(crowd, index) and _is_na_out_of_place(crowd, index, crowd.part_of_rows)
    return ("NA", *_NANS) if is_gap else _NANS


def _has_words(crowd: Crowd, index: int) -> bool:
    """Among two capitals, NA is Namibia."""
    return crowd.part_of_rows(index, f"NOT {_TWO_CAPITALS}", _UNMARKED) > 1 - MOST + 1e-9


def _is_na_out_of_place(crowd: Crowd, index: int, part: Callable[[int, str, str], Part]) -> bool:
    """As it is beside `never` or `F`. Beside `APAC` or `Asia` it may be North America.

    Before the people are known, `part` must count rows, or the check would test another rule.
    """
    name = crowd.source.names[index]
    if names.is_identifier(name) or names.is_id(name) or names.is_free_text(name):
        return True
    if part(index, _CAPITALISED, _UNMARKED) < _SOME:
        return True
    return part(index, _SHORT_FORM, _UNMARKED) < _MANY and _writes_na_for_gaps(crowd)


def _writes_na_for_gaps(crowd: Crowd) -> bool:
    """As R does, which shows among numbers and dates."""
    return any(
        crowd.has_any(index, _IS_NA) and crowd.part_of_rows(index, _IS_TYPED, _UNMARKED) > 0.5
        for index in crowd.cells.indexes
        if "NA" in _markers(crowd.cells, index)
    )


def _require_plain_na(crowd: Crowd, index: int, told: Told) -> None:
    """It stays a value unasked only among its like, in a file that has no such gaps."""
    is_kept = not gaps(crowd, index, told).get("NA", True)
    if (
        is_kept
        and "NA" not in (told.options.missing or ())
        and _has_words(crowd, index)
        and (
            _writes_na_for_gaps(crowd) or crowd.part_of_rows(index, _SHORT_FORM, _UNMARKED) < _MANY
        )
    ):
        raise InputError(f"the file leaves open {gap_in_doubt(crowd, index, 'NA')}")


def _is_quantity(crowd: Crowd, index: int) -> bool:
    name = crowd.source.names[index]
    is_named = names.is_code(name) or names.is_label(name) or names.is_telephone(name)
    return not is_named and crowd.part_of_rows(index, "digits IS NOT NULL", _UNMARKED) >= MOST


def _unit(crowd: Crowd, index: int, told: Told) -> str | None:
    is_number = crowd.source.own(told.types, index) in (None, "integer", "decimal")
    if crowd.source.own(told.options.units, index) is not None or not is_number:
        return None
    found = crowd.cells.commonest("unit")[index]
    if not (found and _is_quantity(crowd, index)):
        return None
    for unit in found:
        part = partial(crowd.part_of_rows, index, f"unit = {literal(unit)}")
        if part(_UNMARKED) > 0.5 and part("unit IS NOT NULL") >= 0.9:
            return unit
    # Somebody may have so many units that the others' one is not among the commonest.
    is_rare = crowd.part_of_rows(index, f"unit NOT IN ({literals(found)})", "unit IS NOT NULL")
    return "" if is_rare >= 0.9 else None


def _separated(crowds: Sequence[Crowd]) -> Iterator[tuple[Crowd, int]]:
    """The columns that have more than digits."""
    for crowd in crowds:
        for index in crowd.cells.indexes:
            if _is_quantity(crowd, index) and crowd.has_any(index, _SEPARATED):
                yield crowd, index


def _fits(style: Spelling) -> str:
    return matches("digits", number_pattern(style))


def _all_fit(crowd: Crowd, index: int, style: Spelling) -> bool:
    return not crowd.has_any(index, f"{_SEPARATED} AND NOT {_fits(style)}")


def _is_style_open(crowds: Sequence[Crowd], told: Told) -> bool:
    """The usual case needs none of the other styles tried, whoever is absent."""
    if told.options.decimal_comma is not None or told.options.thousands is not None:
        return False
    return any(
        _has_semicolons(crowd) or crowd.cells.share(index, _fits(_PLAIN), _SEPARATED).other_rows
        for crowd in crowds
        for index in crowd.cells.indexes
    )


def _number_style(crowds: Sequence[Crowd]) -> Spelling | None:
    """None if it could be read in two ways."""
    columns, styles, semicolons = list(_separated(crowds)), list(_NUMBER_STYLES), False
    if not any(map(_has_semicolons, crowds)) and all(_all_fit(*one, _PLAIN) for one in columns):
        return _PLAIN
    for crowd, index in columns:
        fitting = [style for style in _NUMBER_STYLES if _all_fit(crowd, index, style)]
        is_text = isinstance(crowd.source, DelimitedText) and not isinstance(crowd.source, Sheet)
        # In the other formats, a point may belong to a true number.
        if fitting and (is_text or _PLAIN not in fitting):
            styles = [style for style in styles if style in fitting]
            semicolons = _has_semicolons(crowd)
    # A point is a decimal point, except where semicolons hint at a country that writes 1.000.
    if not styles or (_PLAIN in styles and not semicolons):
        return _PLAIN
    marks = {style.decimal_mark for style in styles}
    is_open = len(marks) > 1 and any(style.thousands in (",", ".") for style in styles)
    return None if is_open else styles[0]


def _respelled(crowds: Sequence[Crowd], usual: Spelling) -> dict[tuple[Crowd, int], bool]:
    """Whether a column has a cell that `usual` reads otherwise than the style of these people.

    That concerns columns of words too, since a cell that is a number is no telephone's.
    """
    style, text = _number_style(crowds) or usual, "coalesce(digits, cell)"
    one, other = (matches(text, number_pattern(own)) for own in (usual, style))
    is_marked = style.decimal_mark != usual.decimal_mark
    differs = f"({one}) <> ({other})" + f" OR ({one} AND {_SEPARATED})" * is_marked
    return {
        (crowd, index): style != usual and crowd.has_any(index, differs)
        for crowd in crowds
        for index in crowd.cells.indexes
    }


def _has_semicolons(crowd: Crowd) -> bool:
    return isinstance(crowd.source, DelimitedText) and crowd.source.layout.delimiter == ";"


def _date_formats(crowds: Sequence[Crowd], told: Told) -> tuple[str | None, dict[str, str]]:
    """The format that all columns share, or else those of single columns."""
    fitting: dict[str, set[str]] = {}
    for crowd, index in _dated(crowds, told):
        if crowd.part_of_rows(index, _DAY_AND_MONTH, _UNMARKED) > 0.5:
            fits = (f"{formatted_date('cell', one)} IS NOT NULL" for one in _DATE_FORMATS)
            counts = crowd.rows(index, *(f"CASE WHEN {_DAY_AND_MONTH} THEN {n} END" for n in fits))
            best = {
                spelled
                for place, spelled in enumerate(_DATE_FORMATS)
                if counts.hold(partial(_is_highest, place))
            }
            fitting |= {crowd.source.names[index]: best} if best else {}
    shared = set(_DATE_FORMATS).intersection(*fitting.values())
    if len(shared) == 1:
        return shared.pop(), {}
    return None, {name: own.pop() for name, own in fitting.items() if len(own) == 1}


def _is_highest(place: int, *counts: float) -> bool:
    return counts[place] == max(counts) > 0


def _dated(crowds: Sequence[Crowd], told: Told) -> Iterator[tuple[Crowd, int]]:
    """The columns that have days and months in an order which is not declared."""
    if told.options.date_format is None and told.options.timestamp_format is None:
        for crowd in crowds:
            for index in crowd.cells.indexes:
                if crowd.has_any(index, _DAY_AND_MONTH):
                    yield crowd, index


def _date_readings(crowds: Sequence[Crowd], told: Told) -> dict[tuple[Crowd, int], str | None]:
    shared, own = _date_formats(crowds, told)
    # Without the only person who has such dates in it, a column is read by the shared format.
    filled = (
        (crowd, index)
        for crowd in crowds
        for index in crowd.cells.indexes
        if crowd.cells.share(index, _DAY_AND_MONTH).rows
    )
    return {
        (crowd, index): own.get(crowd.source.names[index], shared)
        for crowd, index in [*_dated(crowds, told), *(filled if shared else ())]
        if not crowd.source.own(told.options.date_format_by_column, index)
    }


def _clock(crowd: Crowd, index: int, told: Told) -> str | None:
    """Seconds or milliseconds since 1970, as programs write a time into JSON."""
    source, part = crowd.source, partial(crowd.part_of_rows, index, among=_UNMARKED)
    is_told = told.options.date_format or source.own(told.options.date_format_by_column, index)
    may_be_time = source.own(told.types, index) in (None, "date", "timestamp")
    if is_told or not (may_be_time and names.is_time(source.names[index])):
        return None
    # Such as 2024010112, which is an hour of a day.
    is_no_hour = f"{_UNMARKED} AND NOT " + matches("cell", r"(19|20)\d\d[01]\d[0-3]\d.*")
    for clock, (low, high) in _CLOCKS.items():
        is_within = f"try_cast(cell AS DOUBLE) BETWEEN {low} AND {high}"
        if part(is_within) >= MOST and crowd.has_any(index, is_no_hour):
            return clock
    return None

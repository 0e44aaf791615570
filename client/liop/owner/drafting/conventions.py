"""Learns how the files spell missing values, numbers and dates."""

from collections.abc import Iterator, Mapping, Sequence

from liop.owner.drafting import names
from liop.owner.drafting.cells import MOST, Cells
from liop.owner.drafting.column_types import NEARLY_DATE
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
_DAY_AND_MONTH = matches("cell", r"\d\d?[./-]\d\d?[./-]\d{4}( .*)?")
_IS_TYPED = (
    f"digits IS NOT NULL OR {NEARLY_DATE} OR lower(cell) IN ('true', 'false', 'yes', 'no') "
    r"OR regexp_matches(cell, '^[-+(<>=~≤≥]* ?\d')"
)
_MANY_ROWS = 10
# From 1990 to 2050.
_CLOCKS = {"unix": (6.3e8, 2.6e9), "unix_ms": (6.3e11, 2.6e12)}
_UNMARKED = "NOT is_marker"


def prepare(cells: Cells) -> None:
    parts = f"regexp_extract(cell, {literal(_QUANTITY)}, ['before', 'digits', 'after'])"
    is_bare = matches("cell", r"\d+(\.\d+)?")
    may_count = r"regexp_matches(cell, '^[-+.,\d\p{Sc}]')"
    cells.add(
        is_marker=f"value IN ({literals(SURE_MARKERS + DOUBTFUL_MARKERS)})",
        parts=f"CASE WHEN {may_count} AND NOT {is_bare} THEN {parts} END",
        digits=f"CASE WHEN {is_bare} THEN cell ELSE nullif(parts.digits, '') END",
        unit="nullif(parts.before || parts.after, '')",
    )


def learn_conventions(tables: Sequence[Cells], told: SourceOptions) -> SourceOptions:
    """`told`, with what it leaves open filled in from the prepared tables."""
    sure = set(told.missing or ())
    doubtful: dict[str, tuple[str, ...]] = {}
    units: dict[str, str] = {}
    formats: dict[str, str] = {}
    for cells in tables:
        markers = cells.commonest("CASE WHEN is_marker THEN value END")
        for index, found in markers.items():
            sure |= found.keys() & SURE_MARKERS
            if own := sorted(_doubtful_markers(cells, index, found, told)):
                name = cells.source.names[index]
                doubtful[name] = tuple(sorted({*own, *doubtful.get(name, ())}))
        units |= _units(cells)
        formats |= _clocks(cells)
    shared = None
    if told.date_format is None and told.timestamp_format is None:
        shared, own_formats = _date_formats(tables)
        formats |= own_formats
    style = _PLAIN
    if told.decimal_comma is None and told.thousands is None:
        style = _number_style(tables)
    return told.overridden_by(
        SourceOptions(
            missing=tuple(sorted(sure)) or None,
            missing_by_column=doubtful | (told.missing_by_column or {}) or None,
            date_format=shared,
            date_format_by_column=formats | (told.date_format_by_column or {}) or None,
            decimal_comma=style.decimal_mark == "," or None,
            thousands=style.thousands,  # type: ignore[arg-type]
            units=units | (told.units or {}) or None,
        )
    )


def _doubtful_markers(
    cells: Cells, index: int, found: Mapping[str, int], told: SourceOptions
) -> set[str]:
    """Those of the `found` words that stand for a missing value. One row must not decide many."""
    name = cells.source.names[index]
    is_plain = not (names.is_code(name) or names.is_label(name))
    if is_plain and cells.share(index, _IS_TYPED, _UNMARKED).is_all:  # its type then shows them
        return found.keys() & DOUBTFUL_MARKERS
    markers, other = (found.keys() & _markers_beside(cells, index, doubt) for doubt in (0, 1))
    if markers - {"NaN", "nan"} and cells.may_be_one_persons([index], _UNMARKED):
        other = markers & {"NaN", "nan"}
    if sum(found[word] for word in markers ^ other) < _MANY_ROWS:
        return markers
    if told.missing is None:
        word = max(markers ^ other, key=found.__getitem__)
        raise InputError(
            f"{cells.source.label}, column {name!r}: one person decides whether {word} is a "
            f"missing value. If it is, give --missing {word}, and if not, --missing ''"
        )
    return markers & other


def _markers_beside(cells: Cells, index: int, doubt: int) -> Sequence[str]:
    def part(condition: str, among: str = _UNMARKED) -> float:
        return cells.share(index, condition, among).part_but_for(doubt)

    # Where most rows say "None", a few people's codes must not turn them all into gaps.
    is_coded = part(matches("cell", r"\pL+[-_. ]?\d[\w.]*")) >= MOST
    if part(_IS_TYPED) > 0.5 or (is_coded and part(_UNMARKED, "true") >= 0.5):
        return DOUBTFUL_MARKERS
    # Among two capitals, NA is Namibia or North America. "None" is a level in many a category.
    has_words = part(f"NOT {matches('value', '[A-Z][A-Z]')}") > 1 - MOST + 1e-9
    return ("NA", "NaN", "nan") if has_words else ("NaN", "nan")


def _quantities(cells: Cells) -> Iterator[int]:
    for index, name in enumerate(cells.source.names):
        is_named = names.is_code(name) or names.is_label(name) or names.is_telephone(name)
        if not is_named and cells.share(index, "digits IS NOT NULL", _UNMARKED).is_most:
            yield index


def _units(cells: Cells) -> dict[str, str]:
    found, units = cells.commonest("unit"), {}
    for index in _quantities(cells):
        filled = cells.share(index, "true", _UNMARKED)
        for unit, rows in list(found[index].items())[:1]:
            if rows > filled.rows / 2 and rows >= sum(found[index].values()) * 0.9:
                units[cells.source.names[index]] = unit
    return units


def _number_style(tables: Sequence[Cells]) -> Spelling:
    styles, witness, semicolons = list(_NUMBER_STYLES), None, False
    separated = "regexp_matches(digits, '[^0-9eE+-]')"
    # The usual case needs none of the other styles tried.
    if not any(map(_has_semicolons, tables)) and not any(
        cells.share(index, matches("digits", number_pattern(_PLAIN)), separated).other_rows
        for cells in tables
        for index in _quantities(cells)
    ):
        return _PLAIN
    for cells in tables:
        source = cells.source
        for index in _quantities(cells):
            if not cells.share(index, "true", separated).rows:
                continue
            fitting = [
                style
                for style in _NUMBER_STYLES
                if cells.share(index, matches("digits", number_pattern(style)), separated).is_all
            ]
            is_text = isinstance(source, DelimitedText) and not isinstance(source, Sheet)
            # In the other formats, a point may belong to a true number.
            if fitting and (is_text or _PLAIN not in fitting):
                styles = [style for style in styles if style in fitting]
                witness = f"{source.label}, column {source.names[index]!r}"
                semicolons = _has_semicolons(cells)
    # A point is a decimal point, except where semicolons hint at a country that writes 1.000.
    if not styles or (_PLAIN in styles and not semicolons):
        return _PLAIN
    marks = {style.decimal_mark for style in styles}
    is_open = len(marks) > 1 and any(style.thousands in (",", ".") for style in styles)
    if is_open or (not semicolons and _rests_on_one_person(tables, styles[0])):
        raise InputError(
            f"{witness}: its separator could mark decimals or thousands; "
            "say which with --decimal-comma or --no-decimal-comma, and --thousands"
        )
    return styles[0]


def _rests_on_one_person(tables: Sequence[Cells], style: Spelling) -> bool:
    """Whether cells that may all be one person's rule out another way to read the others'."""
    fits, separated = matches("digits", number_pattern(style)), "regexp_matches(digits, '[.,]')"
    quantities = {cells: list(_quantities(cells)) for cells in tables}
    for other in (one for one in _NUMBER_STYLES if one.decimal_mark != style.decimal_mark):
        also = matches("digits", number_pattern(other))
        shares = {
            (cells, index): cells.share(index, also, f"{fits} AND {separated}")
            for cells, indexes in quantities.items()
            for index in indexes
        }
        deciding = [place for place, share in shares.items() if share.other_rows]
        if any(share.rows for share in shares.values()) and len({n for n, _ in deciding}) == 1:
            indexes = [index for _, index in deciding]
            if deciding[0][0].may_be_one_persons(indexes, f"{fits} AND NOT {also}"):
                return True
    return False


def _has_semicolons(cells: Cells) -> bool:
    return isinstance(cells.source, DelimitedText) and cells.source.layout.delimiter == ";"


def _date_formats(tables: Sequence[Cells]) -> tuple[str | None, dict[str, str]]:
    """The format that all columns share, or else those of single columns."""
    fitting = {}
    for cells in tables:
        for index, name in enumerate(cells.source.names):
            if cells.share(index, _DAY_AND_MONTH, _UNMARKED).part > 0.5:
                shares = {
                    spelled: cells.share(
                        index, f"{formatted_date('cell', spelled)} IS NOT NULL", _DAY_AND_MONTH
                    ).rows
                    for spelled in _DATE_FORMATS
                }
                if most := max(shares.values()):
                    fitting[name] = {spelled for spelled, rows in shares.items() if rows == most}
    shared = set(_DATE_FORMATS).intersection(*fitting.values())
    if len(shared) == 1:
        return shared.pop(), {}
    return None, {name: own.pop() for name, own in fitting.items() if len(own) == 1}


def _clocks(cells: Cells) -> dict[str, str]:
    """Seconds or milliseconds since 1970, as programs write a time into JSON."""
    return {
        name: clock
        for index, name in enumerate(cells.source.names)
        if names.is_time(name) and not cells.source.spelling(index).date_format
        for clock, (low, high) in _CLOCKS.items()
        if cells.share(
            index, f"try_cast(cell AS DOUBLE) BETWEEN {low} AND {high}", _UNMARKED
        ).is_most
        # Such as 2024010112, which is an hour of a day.
        and not cells.share(index, matches("cell", r"(19|20)\d\d[01]\d[0-3]\d.*"), _UNMARKED).is_all
    }

"""SQL that turns text into each declared type, or into NULL where the text is anything else.

DuckDB's casts are generous: 1.5 becomes the integer 2, and 01-02-03 a day in the year 1. So a
pattern admits the text before any cast sees it.
"""

import datetime as dt
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from liop.owner.reading.database import literal, literals
from liop_protocol import limits
from liop_protocol.errors import InputError
from liop_protocol.stored.dictionary import ColumnType

TRUE_WORDS = ("true", "t", "yes", "y", "1")
FALSE_WORDS = ("false", "f", "no", "n", "0")
# What people and spreadsheets write for "no value". The doubtful ones can be real: NA is Namibia.
SURE_MARKERS = (
    *("?", "NULL", "null", "N/A", "n/a", "\\N", "<NA>", "NaT"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"),
)
DOUBTFUL_MARKERS = ("NA", "na", "NaN", "nan", "None", "none", "-", "--", ".")
# A number would lose the zero of a ZIP code, the plus of a phone number or a long id's last digits.
LOSES_DIGITS = r"0\d.*|\+\d{7,}|-?\d{16,}"
UNPUNCTUATED_ID = r"regexp_replace(id, '\b[^\pL\d]+\b|_', '', 'g')"
# As Excel and awk write a long number. R's 1.1e+07 is exact.
WITH_EXPONENT = r"\d[.,](\d+E|\d{4,}e)\+\d{1,3}"
# Dates that are written as a count: what it starts from, and its step in milliseconds.
COUNTS = {
    "excel": ("1899-12-30", 86_400_000),
    "excel1904": ("1904-01-01", 86_400_000),
    "sas": ("1960-01-01", 86_400_000),
    "unix": ("1970-01-01", 1000),
    "unix_ms": ("1970-01-01", 1),
}

# By unit. A spreadsheet holds 84.5% as 0.845.
UNSCALED = {"%": r"-?0?[.,]\d*[1-9]\d*"} | dict.fromkeys("kKM", r"-?[1-9]\d{3,}([.,]\d+)?")
_YEARS_AHEAD = 10

_NO_BREAK_SPACE = "\u00a0"
# Full-width forms, the minus sign and the wider spaces, and their twins in ASCII.
_WIDE = "".join(map(chr, range(0xFF01, 0xFF5F))) + "\u2212\u00a0\u202f\u3000"
_NARROW = "".join(map(chr, range(0x21, 0x7F))) + "-   "
_EMAIL_OR_UUID = r"\S+@\S+|[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}"
_WHOLE_AS_DECIMAL = r"-?\d+\.0"
_USUAL_DATE = r"[12]\d\d\d-\d\d-\d\d"
_ISO_DATE = r"([1-9]\d\d\d|0[1-9]\d\d|00[1-9]\d|000[1-9])-\d\d?-\d\d?"
_ISO_MOMENT = _ISO_DATE + r"([T ]\d\d?:\d\d(:\d\d(\.\d+)?)?(Z| UTC|[+-]\d\d(:?\d\d)?)?)?"
# What makes ISO 8601 of its near relations: 2025/03/04, 20250304 and a space before the offset.
_TO_ISO = (
    (r"^(\d{4})[./](\d\d?)[./]", r"\1-\2-"),
    (r"^((?:1[89]|2[01])\d\d)(\d\d)(\d\d)($|[T ])", r"\1-\2-\3\4"),
    (r"(:\d\d(?:\.\d+)?) ([+-]\d\d(?::?\d\d)?)$", r"\1\2"),
)
# With the year first or the month in words, nothing is ambiguous, whatever the punctuation.
_CLEAR_DATE = r"(\d{4}[./-]\d\d?[./-]\d\d?|(\d\d?[ -]\pL+|\pL+ \d\d?),?[ -]\d{4})(,? [\d: APM]+)?"
_CLEAR_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S %z")


class Spelling(NamedTuple):
    """How one column writes its numbers and dates."""

    decimal_mark: str = "."
    thousands: str | None = None
    unit: str | None = None
    date_format: str | None = None
    timestamp_format: str | None = None
    # A pattern for numbers that lack the unit, and seem to be on another scale.
    unscaled: str | None = None


def parsed(text: str, kind: ColumnType, spelling: Spelling) -> str:
    """`text` is SQL for a trimmed VARCHAR."""
    value = _parsed(text, kind, spelling)
    if spelling.unscaled and kind in ("integer", "decimal"):
        return f"CASE WHEN NOT {matches(text, spelling.unscaled)} THEN {value} END"
    return value


def _parsed(text: str, kind: ColumnType, spelling: Spelling) -> str:
    """The usual spelling is tried first, since it is quick."""
    has_format = spelling.date_format or spelling.timestamp_format
    match kind:
        case "integer":
            usual, cast, rest = r"-?\d{1,15}", "BIGINT", _integer("cell", spelling)
        case "decimal":
            fraction = r"(\.\d+)?" if spelling.decimal_mark == "." else ""
            usual, cast, rest = r"-?\d{1,15}" + fraction, "DOUBLE", _decimal("cell", spelling)
        case "date":
            midnight = _moment_if(_moment("cell", spelling), "moment = date_trunc('day', moment)")
            usual, cast, rest = "" if has_format else _USUAL_DATE, "DATE", f"{midnight}::DATE"
        case "timestamp":
            usual = "" if has_format else _USUAL_DATE + r"([T ]\d\d:\d\d:\d\d(\.\d+)?Z?)?"
            cast, rest = "TIMESTAMP", _moment("cell", spelling)
        case "boolean":
            return (
                f"CASE WHEN lower({text}) IN ({literals(TRUE_WORDS)}) THEN true "
                f"WHEN lower({text}) IN ({literals(FALSE_WORDS)}) THEN false END"
            )
        case "category":
            return _unless_ascii(text, f"nfc_normalize(replace({text}, '{_NO_BREAK_SPACE}', ' '))")
        case "text":
            return text
    cell = narrowed(text)
    if spelling.unit and kind in ("integer", "decimal"):
        unit = re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", spelling.unit)
        cell = rf"regexp_replace({cell}, {literal(f'^([+-]?){unit} ?| ?{unit}$')}, '\1')"
    return (
        f"CASE WHEN {matches(text, usual)} THEN try_cast({text} AS {cast}) "
        f"WHEN {text} IS NOT NULL THEN list_transform([{cell}], lambda cell: {rest})[1] END"
    )


def as_id(text: str, *, is_caseless: bool = True) -> str:
    """SQL for an id in one spelling, so that two which mean the same do not make two people."""
    # Where some id is missing, pandas writes all the others as decimals.
    is_whole = f"suffix({text}, '.0') AND {matches(text, _WHOLE_AS_DECIMAL)}"
    own = parsed(text, "category", Spelling())
    may_be = f"(contains({text}, '@') OR strlen({text}) = 36)"
    folding = f"WHEN {may_be} AND {matches(text, _EMAIL_OR_UUID)} THEN lower({own}) " * is_caseless
    return f"CASE WHEN {is_whole} THEN {text}[:-3] {folding}ELSE {own} END"


def as_loose_id(text: str) -> str:
    """Two ids that agree in this may be one, which an export has spelled otherwise."""
    own = f"lower({as_id(text, is_caseless=False)})"
    plain = f"translate({own}, '{_WIDE}', {literal(_NARROW)})"
    visible = rf"regexp_replace({plain}, '\p{{Cf}}', '', 'g')"  # such as a space of no width
    own = f"CASE WHEN strlen({text}) = length({text}) THEN {own} ELSE {visible} END"
    shortened = rf"regexp_replace({own}, '^0+(\d+)(\.0)?$', '\1')"
    may_be_padded = f"prefix({text}, '0') OR strlen({text}) > length({text})"
    return f"CASE WHEN {may_be_padded} THEN {shortened} ELSE {own} END"


def as_bare_id(text: str) -> str:
    """Looser still: P-007, P007 and P7 agree. Not 1-23 and 12-3, nor two email addresses."""
    # An export may mark it as text for a spreadsheet, and a word processor changes hyphens.
    unmarked = rf"""regexp_replace({text}, '^''(.+)$|^="(.+)"$', '\1\2')"""
    clean = rf"regexp_replace({unmarked}, '\p{{Pd}}', '-', 'g')"
    is_plain = f"ord({text}) NOT IN (39, 61) AND strlen({text}) = length({text})"
    other = f"list_transform([{clean}], lambda clean: {_bare('clean')})[1]"
    return f"CASE WHEN {is_plain} THEN {_bare(text)} ELSE {other} END"


def _bare(text: str) -> str:
    own = as_loose_id(text)
    is_whole = matches(text, r"[0-9]+\.0+")
    is_long = matches(text, r"(\d[ .-]?){9,}|([[:xdigit:]]-?){32}")
    beside_letters = r"'(\pL)[ ./_-]+|[ ./_-]+(\pL)', '\1\2', 'g'"
    joined = (
        f"CASE WHEN contains({text}, '@') OR {matches(text, '[[:alnum:]]*')} THEN {own} "
        f"WHEN {is_whole} THEN split_part({text}, '.', 1) "
        f"WHEN {is_long} THEN regexp_replace({own}, '[ .-]', '', 'g') "
        f"ELSE regexp_replace(regexp_replace({own}, {beside_letters}), {beside_letters}) END"
    )
    return rf"regexp_replace({joined}, '^(\pL*)0+(\d+)$', '\1\2')"


def is_rounded_id(text: str) -> str:
    """SQL. It has fewer digits than its exponent calls for."""
    digits = f"length({text}) - 4 - length(split_part({text}, '+', 2))"
    is_short = f"{digits} < split_part({text}, '+', 2)::INT"
    return f"CASE WHEN contains({text}, '+') AND {matches(text, WITH_EXPONENT)} THEN {is_short} END"


def rounded_id(place: str, column: str) -> InputError:
    return InputError(
        f"{place}, column {column!r}: this id is written with an exponent, as a spreadsheet does "
        "when it drops the last digits of a long number. Export the column as text"
    )


def as_stored_id(text: str, loose_ids: bool | str | None) -> str:
    if loose_ids == "bare":
        return as_bare_id(text)
    return as_loose_id(text) if loose_ids else as_id(text, is_caseless=False)


class Guess(NamedTuple):
    cast: str
    is_right: str


def plainest(text: str, guess: str, kind: ColumnType, spelling: Spelling) -> Guess | None:
    """A short cut for `parsed`, which is quicker than any pattern. `guess` names the cast's result.

    A cast is right if DuckDB would write its result as that very text.
    """
    if kind == "integer":
        cast, is_usual = "BIGINT", f"strlen({text}) <= 15"
    elif kind == "date" and not (spelling.date_format or spelling.timestamp_format):
        cast, is_usual = "DATE", f"{guess} BETWEEN DATE '1000-01-01' AND DATE '2999-12-31'"
    else:
        return None
    return Guess(f"try_cast({text} AS {cast})", f"{guess}::VARCHAR = {text} AND {is_usual}")


def narrowed(text: str) -> str:
    return _unless_ascii(text, f"translate({text}, '{_WIDE}', {literal(_NARROW)})")


def _unless_ascii(text: str, changed: str) -> str:
    return f"CASE WHEN strlen({text}) = length({text}) THEN {text} ELSE {changed} END"


def category_spelling(label: str) -> str:
    """What `parsed` makes of a category, so that values which look alike are alike."""
    return unicodedata.normalize("NFC", label.strip().replace(_NO_BREAK_SPACE, " "))


def caseless(category: str) -> str:
    """SQL for what categories share that differ only in their letters' case or width."""
    lowered = f"lower({narrowed(category)})"
    # Case tells short codes apart, such as the genotypes AA and Aa.
    is_word = f"length({category}) > 2 OR {lowered} IN ('m', 'f', 'y', 'n', 'no')"
    return f"CASE WHEN {is_word} THEN {lowered} ELSE {category} END"


def has_telling_case(category: str) -> str:
    """SQL. Nobody writes `ccEE` or `mU/L` so by chance."""
    return rf"regexp_matches({category}, '\p{{Ll}}\p{{Lu}}|\p{{Lu}}\p{{Lu}}\p{{Ll}}')"


def matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {literal(pattern)})"


def _separator(thousands: str) -> str:
    return r"\p{Zs}" if thousands == " " else re.escape(thousands)


def number_pattern(spelling: Spelling, fraction: str = r"\d*") -> str:
    whole = r"\d*"
    if spelling.thousands:
        whole = rf"(\d*|[1-9]\d?\d?({_separator(spelling.thousands)}\d\d\d)+)"
    mark = re.escape(spelling.decimal_mark)
    return rf"[+-]?{whole}({mark}{fraction}|({mark}\d*)?[eE][+-]?\d+)?"


def _plain_number(text: str, spelling: Spelling) -> str:
    if spelling.thousands:
        text = f"regexp_replace({text}, {literal(_separator(spelling.thousands))}, '', 'g')"
    return f"replace({text}, ',', '.')" if spelling.decimal_mark == "," else text


def _decimal(text: str, spelling: Spelling) -> str:
    number = f"try_cast({_plain_number(text, spelling)} AS DOUBLE)"
    is_number = matches(text, number_pattern(spelling))
    return f"CASE WHEN {is_number} AND isfinite({number}) THEN {number} END"


def _integer(text: str, spelling: Spelling) -> str:
    # 5.0 is five, but 5.000 is five thousand in much of the world.
    pattern = number_pattern(spelling, "(0?0?|0{4,})")
    plain = _plain_number(text, spelling)
    number = f"try_cast({plain} AS DOUBLE)"
    most = limits.MAX_EXACT_INTEGER
    return (
        f"CASE WHEN {matches(text, pattern)} AND {number} = trunc({number}) THEN CASE "
        f"WHEN abs({number}) < {most} THEN {number}::BIGINT "
        # 2^53 + 1 has the same double as 2^53.
        f"WHEN try_cast({plain} AS BIGINT) IN ({most}, -{most}) THEN {number}::BIGINT END END"
    )


def _moment(text: str, spelling: Spelling) -> str:
    """A TIMESTAMP in UTC. The owner's formats come first, since they may resemble ISO 8601."""
    choices = []
    if spelling.timestamp_format:
        choices.append(_formatted(text, [spelling.timestamp_format]))
    if spelling.date_format in COUNTS:
        choices.append(_counted(text, *COUNTS[spelling.date_format]))
    elif spelling.date_format:
        choices.append(formatted_date(text, spelling.date_format))
    iso = text
    for pattern, replacement in _TO_ISO:
        iso = f"regexp_replace({iso}, '{pattern}', '{replacement}')"
    for spelled in (text, iso):
        choices.append(
            f"CASE WHEN {matches(spelled, _ISO_MOMENT)} "
            f"THEN make_timestamp(epoch_us(try_cast({spelled} AS TIMESTAMPTZ))) END"
        )
    spaced = f"regexp_replace({text}, '[ ,./-]+', ' ', 'g')"
    formats = [
        day + time for day in _CLEAR_FORMATS for time in _TIMES if time[-1:] not in ("f", "z")
    ]
    choices.append(f"CASE WHEN {matches(text, _CLEAR_DATE)} THEN {_formatted(spaced, formats)} END")
    return f"coalesce({', '.join(choices)})"


def _counted(text: str, start: str, step_ms: int) -> str:
    count = f"try_cast(replace({text}, ',', '.') AS DOUBLE) * {step_ms}"
    # A fraction of a day is seldom written exactly enough for milliseconds.
    rounded = f"round({count}, {-3 if step_ms > 1000 else 0})"
    moment = f"try(TIMESTAMP '{start}' + to_milliseconds({rounded}::BIGINT))"
    # Excel counts a 29 February 1900, so its numbers before that are a day off.
    is_real = "moment BETWEEN '1900-03-01' AND '9999-12-31'"
    is_count = matches(text, r"-?\d+([.,]\d+)?")
    return f"CASE WHEN {is_count} THEN {_moment_if(moment, is_real)} END"


def formatted_date(text: str, date_format: str) -> str:
    """A date in this format, with or without a time of day after it."""
    has_time = re.search("%-?[HI]", date_format)
    return _formatted(text, [date_format + time for time in (("",) if has_time else _TIMES)])


def _formatted(text: str, formats: Sequence[str]) -> str:
    moment = f"make_timestamp(epoch_us(try_strptime({text}, [{literals(formats)}])))"
    # %Y takes "24" for the year 24, and strptime takes the word "epoch" for 1970.
    # %y takes 55 for 2055, where 1955 may be meant.
    last = dt.datetime.now(dt.UTC).year + _YEARS_AHEAD if _has_short_year(formats[0]) else 9999
    is_real = f"year(moment) BETWEEN 1000 AND {last}"
    return f"CASE WHEN regexp_matches({text}, '\\d') THEN {_moment_if(moment, is_real)} END"


def _has_short_year(spelled: str | None) -> bool:
    return bool(re.search("%-?y", spelled or ""))


def _moment_if(moment: str, condition: str) -> str:
    """`moment` where `condition` holds of it. The list makes DuckDB work it out only once."""
    return f"list_filter([{moment}], lambda moment: {condition})[1]"


def complaint(value: str, kind: ColumnType, spelling: Spelling) -> str:
    """Why `value` is not of this type, and what to do, without repeating it."""
    expected = "an integer" if kind == "integer" else f"a {kind}"
    return f"not {expected}: {_cause(value, kind, spelling)}"


def _cause(value: str, kind: ColumnType, spelling: Spelling) -> str:
    if value in SURE_MARKERS + DOUBTFUL_MARKERS:
        return f"if {value!r} stands for a missing value, say so with --missing"
    if kind in ("integer", "decimal") and re.fullmatch(spelling.unscaled or "(?!)", value):
        return (
            f"it lacks the column's {spelling.unit}, and may be on another scale, as a percentage "
            "in a spreadsheet is. Write each number with its unit; if this file's need none, give "
            "--unit COLUMN="
        )
    formats = (spelling.date_format, spelling.timestamp_format)
    if kind in ("date", "timestamp") and any(map(_has_short_year, formats)):
        return (
            f"it does not fit the format, or its year of two digits lies over {_YEARS_AHEAD} years "
            "ahead and may be of the last century. Write the years in full, or make the column "
            "text and work the date out in a SELECT"
        )
    if kind == "boolean":
        return "write true or false, yes or no, 1 or 0"
    if kind in ("date", "timestamp") and re.fullmatch(r"\d{1,7}([.,]\d+)?|\d{9,}", value):
        return "it is a number; if it counts days or seconds, give --date-format excel or unix"
    if kind == "date" and re.search(r"\d:\d\d", value):
        return "it has a time of day; declare the column a timestamp, or give --date-format"
    if kind in ("date", "timestamp"):
        return (
            "it is no real day, or its spelling is ambiguous or unknown; write it as in "
            "2025-12-31, or give its format, as in --date-format %d/%m/%Y; a marker needs --missing"
        )
    if re.fullmatch(r"[+-]?(inf(inity)?|nan|[\d.]+e\+?\d{3,})", value, re.IGNORECASE):
        return "NaN and infinity cannot be sealed"
    if re.fullmatch(r"[+-]?(\d{16,}(\.0*)?|[\d.]+[eE]\+?\d\d)", value):
        return "it lies beyond 2^53; declare the column a decimal, or text if it is an identifier"
    if kind == "integer" and re.fullmatch(rf"[+-]?\d*[{spelling.decimal_mark}]\d+", value):
        return (
            "it has a fraction or a thousands separator; declare the column a decimal, "
            "or give --thousands and --decimal-comma as they apply"
        )
    if re.fullmatch(r"\([\d.,]+\)|[\d.,]+-", value):
        return "write a negative number with its minus sign in front"
    if re.fullmatch(r"[+-]?\d[\d.,'\s]*", value):
        return "it has a decimal comma or a thousands separator; see --decimal-comma, --thousands"
    return (
        "it holds more than digits, a sign and a decimal mark; "
        "a marker needs --missing, and a unit --unit"
    )

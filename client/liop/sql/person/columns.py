"""A private table's columns as values in a program."""

import math

from msgspec.structs import replace

from liop.sql.parse.syntax import quoted
from liop.sql.person.circuit import ONE, ZERO, Gate, InputArray, as_int, bitwise, gate
from liop.sql.person.values import UNLISTED, WHOLE, Bounds, Domain, Odds, Value, truth, with_domain
from liop.sql.plain.moments import DAY_MS
from liop.sql.refusal import UnsupportedError
from liop_protocol.stored import table as layout
from liop_protocol.stored.dictionary import OTHER, Column

# Within one person, whichever column names the person has one value.
THE_PERSON = Value("key", ONE)
# Where the dictionary gives no bound on a date: 1900 and 2100 begin on these.
_USUAL_DAYS = (-25_567, 47_482)


def column_value(table: str, name: str, column: Column, row: Gate) -> Value:
    def read(array: str, *, is_float: bool = False) -> Gate:
        return gate("at", row, detail=InputArray(table, array, is_float), is_float=is_float)

    if column.forbidden:
        return Value("key", read(name), read(name).ne(0), column=name)
    if column.type == "boolean":
        return truth(read(name).eq(1), read(name).ne(layout.MISSING_BOOLEAN))
    if column.type in ("category", "text"):
        words = [read(array) for array in layout.spelling_arrays(name, column)]
        spelling = tuple(
            bitwise("and", bitwise("shr_u", word, shift), 0xFF)
            for word in words
            for shift in range(0, 64, 8)
        )
        if column.type == "category":
            return _text(name, column, read(name), read(name).ne(layout.MISSING_CATEGORY), spelling)
        if not words:
            raise UnsupportedError(
                f"the column {quoted(name)} is free text, so no query can read it"
            )
        return _text(name, column, ZERO, words[0].ne(0), spelling)
    code = read(name, is_float=column.type != "date")
    known = code.ne(layout.MISSING_DATE) if column.type == "date" else code.eq(code)
    step = 1.0 if column.type != "decimal" else 0 if column.scale is None else 0.1**column.scale
    bounds = Bounds(*column.bounds, -math.inf, math.inf, column.typical)
    if column.type in ("date", "timestamp"):
        first, last = (day * (1 if column.type == "date" else DAY_MS) for day in _USUAL_DAYS)
        low = min(first, bounds.high) if bounds.low == -math.inf else bounds.low
        bounds = replace(
            bounds, low=low, high=max(last, low) if bounds.high == math.inf else bounds.high
        )
    value = Value(column.type, as_int(code) if column.type == "timestamp" else code, known, bounds)
    # A decimal with no places may still hold a fraction, so its step stays under 1.
    return with_domain(replace(value, step=0.1 if step == 1 and column.type == "decimal" else step))


def _text(name: str, column: Column, code: Gate, known: Gate, spelling: tuple[Gate, ...]) -> Value:
    declares_other = OTHER in column.values
    listing = [
        (
            UNLISTED if label == OTHER and (spelling or not declares_other) else label,
            Odds.RARE if label == OTHER and column.values and not declares_other else Odds.USUAL,
        )
        for label in column.labels
    ]
    domain = Domain(code, known, len(listing), lambda: listing)
    value = Value("text", code, known, domain=domain, spelling=spelling, column=name)
    is_numbered = bool(spelling and column.values) and all(map(WHOLE.fullmatch, column.values))
    return replace(value, is_numbered=is_numbered)

"""The Gregorian calendar and time zones, in integer arithmetic."""

import datetime as dt
import functools
import math
import operator
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from liop.sql.person import circuit
from liop.sql.person.circuit import ZERO, Gate, all_of, as_int, bitwise, quotient
from liop.sql.person.values import Bounds, Value, combined
from liop.sql.plain import moments
from liop.sql.plain.moments import DAY_MS, FIRST_DAY, LAST_DAY
from liop.sql.refusal import UnsupportedError

MOMENTS = ("date", "timestamp")
_DAYS_FROM_MARCH_OF_YEAR_0 = 719_468
_DAYS_IN_400_YEARS = 146_097
_ZONE_DAYS = range(-25_567, 47_482, 7)  # 1900 to 2100


def calculate(op: str, args: list[Value], detail: Any) -> Value | None:
    """None if this is no operation on dates, times or intervals."""
    value, kinds = args[0], [arg.kind for arg in args]
    if op in ("month_start", "day_start", "instant"):
        if op == "month_start":
            days = _first_day(as_int(value.code))
            return _like(value, "date", days, lambda n: moments.milliseconds(_month(n)) // DAY_MS)
        return _like(value, "date" if op == "day_start" else "timestamp", as_int(value.code))
    if op in ("add", "sub", "mul", "neg") and {*MOMENTS, "interval"} & {*kinds}:
        return _arithmetic(op, *args)
    if op.endswith("_of_difference"):
        return _of_difference(op, value)
    if op == "epoch_ms":
        if value.kind == "interval" and value.months is ZERO:
            return replace(value, kind="integer", domain=None)
        op = "milliseconds"
    if op not in (
        "date",
        "timestamp",
        "zoned",
        "days",
        "months",
        "milliseconds",
        "to_utc",
        "from_utc",
    ):
        return None
    if value.kind not in MOMENTS:
        raise UnsupportedError(f"a date or a timestamp is needed here, not {value.kind}")
    if op in ("date", "days"):
        return replace(date(value), kind="date" if op == "date" else "integer")
    if op == "months":
        day = date(value)
        return _like(day, "integer", _months(day.code), lambda n: moments.months(_day(n)))
    value = timestamp(value)
    if op.endswith("_utc"):
        return _in_zone(value, detail, to_utc=op == "to_utc")
    return replace(value, kind="integer") if op == "milliseconds" else value


def date(value: Value) -> Value:
    if value.kind == "date":
        return value
    return _like(value, "date", quotient(value.code, DAY_MS), lambda count: count // DAY_MS)


def timestamp(value: Value) -> Value:
    if value.kind != "date":
        return value
    return _like(value, "timestamp", value.code * DAY_MS, lambda days: days * DAY_MS)


def _like(old: Value, kind: str, code: Gate, change: Callable[[float], float] = float) -> Value:
    bounds = combined(lambda end: change(end) if math.isfinite(end) else end, old.bounds)
    return Value(kind, code, old.known, replace(bounds, typical=None), 1)


def _day(days: float) -> dt.date:
    return moments.instant(min(max(days, FIRST_DAY), LAST_DAY) * DAY_MS).date()


def _month(months: float) -> dt.date:
    return moments.month_start(min(max(months, 12), 12 * 9999 + 11))


def _arithmetic(op: str, left: Value, right: Value | None = None) -> Value:
    if right is None or op == "mul":
        interval, factor = (right, left) if right and right.kind == "interval" else (left, right)
        if interval.kind != "interval" or (factor and factor.kind != "integer"):
            raise UnsupportedError("only an interval can be multiplied, and by a whole number")
        times, far = (as_int(factor.code), factor) if factor else (circuit.number(-1), None)
        bounds = combined(operator.mul, interval.bounds, far.bounds if far else Bounds.firm(-1, -1))
        known = all_of(interval.known, (factor or interval).known)
        return Value(
            "interval", interval.code * times, known, bounds, months=interval.months * times
        )
    if op == "add" and right.kind in MOMENTS:
        left, right = right, left
    sign, kinds = 1 if op == "add" else -1, (left.kind, right.kind)
    if left.kind in MOMENTS and right.kind == "interval":
        left, kind = _months_later(timestamp(left), right.months * sign), "timestamp"
    elif kinds in (("date", "integer"), ("interval", "interval")):
        kind = left.kind
    elif op == "sub" and kinds == ("date", "date"):
        kind = "integer"
    elif op == "sub" and {*kinds} <= {*MOMENTS}:
        left, right, kind = timestamp(left), timestamp(right), "interval"
    else:
        raise UnsupportedError(f"{' and '.join(kinds)} cannot be added or subtracted like this")
    bounds = combined(lambda a, b: a + sign * b, left.bounds, right.bounds)
    months = left.months + right.months * sign if kind == "interval" else ZERO
    code, known = left.code + as_int(right.code) * sign, all_of(left.known, right.known)
    return Value(kind, code, known, bounds, 1, months=months)


def _months_later(moment: Value, count: Gate) -> Value:
    """The day of the month stays, as far as the month has one."""
    if count is ZERO:
        return moment
    days = quotient(moment.code, DAY_MS)
    months = _months(days)
    later = _first_day(months + count) + (days - _first_day(months))
    later = circuit.smaller(later, _first_day(months + count + 1) - 1)
    bounds = Bounds()
    if count.is_constant:
        about = count.detail * 30.4375 * DAY_MS
        bounds = combined(
            operator.add, moment.bounds, Bounds.firm(about - 4 * DAY_MS, about + 4 * DAY_MS)
        )
    return Value("timestamp", moment.code + (later - days) * DAY_MS, moment.known, bounds, 1)


def _of_difference(op: str, value: Value) -> Value:
    if op.startswith("epoch"):
        value = timestamp(value)
        bounds = combined(lambda end: end / 1000, value.bounds)
        return Value("decimal", value.code / 1000.0, value.known, bounds)
    if value.kind == "interval":
        days = circuit.unary("trunc", value.code / float(DAY_MS))
        return _like(value, "integer", days, lambda end: math.trunc(end / DAY_MS))
    if value.kind not in MOMENTS:
        raise UnsupportedError(f"a date or an interval is needed here, not {value.kind}")
    days = date(value).code
    return Value(
        "integer", days - _first_day(_months(days)) + 1, value.known, Bounds.firm(1, 31), 1
    )


# Both conversions count years from March, which puts each leap day at the end of a year.


def _months(days: Gate) -> Gate:
    """Twelve times the year, plus the month counted from zero."""
    quarter_days = days * 4 + (4 * _DAYS_FROM_MARCH_OF_YEAR_0 + 3)
    century = quotient(quarter_days, _DAYS_IN_400_YEARS)
    in_century = bitwise("or", quarter_days - century * _DAYS_IN_400_YEARS, 3)
    year = quotient(in_century, 1461)
    day_of_year = bitwise("shr_s", in_century - year * 1461, 2)
    return (century * 100 + year) * 12 + quotient(day_of_year * 5 + 2, 153) + 2


def _first_day(months: Gate) -> Gate:
    year = quotient(months - 2, 12)
    days = bitwise("shr_s", year * 1461, 2) - quotient(year, 100) + quotient(year, 400)
    return days + quotient((months - 2 - year * 12) * 153 + 2, 5) - _DAYS_FROM_MARCH_OF_YEAR_0


def _in_zone(value: Value, zone: str, *, to_utc: bool) -> Value:
    changes, offsets = _offsets(zone)
    if to_utc:  # local times, at the moment from which the new offset is the one to take
        pairs = zip(changes, offsets[1:], strict=True)
        changes, offsets = [at + offset for at, offset in pairs], [-offset for offset in offsets]
    shift = circuit.look_up(circuit.count_up_to(value.code, changes), offsets)
    bounds = combined(operator.add, value.bounds, Bounds.firm(min(offsets), max(offsets)))
    return Value("timestamp", value.code + shift, value.known, bounds, 1)


@functools.cache
def _offsets(zone: str) -> tuple[list[int], list[int]]:
    """When the zone's offset changes; and the offset before the first change, and after each."""

    def offset(count: int) -> int:
        return moments.milliseconds(moments.from_utc(moments.instant(count), zone)) - count

    changes, offsets = [], [offset(_ZONE_DAYS[0] * DAY_MS)]
    for day in _ZONE_DAYS[1:]:
        if offset(day * DAY_MS) != offsets[-1]:
            week = range((day - _ZONE_DAYS.step) * DAY_MS, day * DAY_MS + 1, 1000)
            changes.append(week[bisect_left(week, True, key=lambda at: offset(at) != offsets[-1])])
            offsets.append(offset(day * DAY_MS))
    return changes, offsets

"""Binds functions of dates and times, as counts of months, days and milliseconds since 1970."""

import re
from collections.abc import Callable

from sqlglot import exp

from liop.sql.parse.syntax import only_arguments, text, word
from liop.sql.plain import moments
from liop.sql.plain.moments import DAY_MS, UNIT_MONTHS, UNIT_MS, Interval, unit_name
from liop.sql.plain.scalars import apply
from liop.sql.refusal import UnsupportedError
from liop.sql.tree import NULL, Expr, constant, make

Bind = Callable[[exp.Expr], Expr]

_PARTS = (
    *(exp.Year, exp.Quarter, exp.Month, exp.Day, exp.DayOfMonth, exp.DayOfYear, exp.DayOfWeek),
    *(exp.DayOfWeekIso, exp.Week, exp.WeekOfYear, exp.Hour, exp.Minute, exp.Second),
)
_NAMED_PARTS = ("isoyear", "decade", "weekday", "yearweek")
_CLOCK = {"second": 60, "minute": 60, "hour": 24}
# The shortest period that each of strftime's codes tells apart.
_FORMAT_UNITS = {"second": "STXcfgn", "minute": "M", "hour": "HIp", "day": "deajAuwUWVGxF"}
_FORMAT_UNITS |= {"month": "mbBh", "year": "Yy"}
_MONDAY = 3  # 1970 began three days after one
_ORIGIN = 10_959  # 2000-01-03


def bind(node: exp.Expr, bound: Bind) -> Expr | None:
    unit, name = unit_name(word(node.args.get("unit"))), node.name.lower()
    match node:
        case exp.Cast() if node.to.is_type("date"):
            return apply("date", bound(node.this))
        case exp.Cast() if node.to.is_type("timestamp", "timestampntz", "datetime", "timestamptz"):
            return apply(
                "zoned" if node.to.is_type("timestamptz") else "timestamp", bound(node.this)
            )
        case exp.Cast() if node.to.is_type("interval"):
            return constant(moments.parse_interval(word(node.this)))
        case exp.Date() | exp.TsOrDsToDate():
            only_arguments(node, "this")
            return apply("date", bound(node.this))
        case exp.Interval():
            count = bound(node.this)
            # Only the unit's own quotes, as in '1.5 hours', keep a fraction, except of seconds.
            if unit not in ("", "second") and not node.args.get("fraction_in_string"):
                count = _whole(count)
            return _interval(count, unit)
        case exp.ToDays():
            return _interval(bound(node.this), "day")
        case exp.DateAdd():
            only_arguments(node, "this", "expression")
            return apply("add", bound(node.this), bound(node.expression))
        case _ if isinstance(node, _PARTS):
            only_arguments(node, "this", "zero_based")
            return _part(unit_name(node.key), bound(node.this))
        case exp.Extract():
            return _part(unit_name(word(node.this)), bound(node.expression))
        case exp.TimeToUnix():
            return _part("epoch", bound(node.this))
        case exp.TimestampTrunc() | exp.DateTrunc() if not node.args.get("zone"):
            return _truncated(unit, bound(node.this))
        case exp.DateBin():
            only_arguments(node, "this", "expression")
            return _bucket(bound(node.this).detail, bound(node.expression))
        case exp.UnixToTime():
            only_arguments(node, "this")
            return apply("instant", apply("round", apply("mul", bound(node.this), constant(1000))))
        case exp.StrToTime():
            only_arguments(node, "this", "format")
            return _parsed(bound(node.this), word(node.args["format"]))
        case exp.DateDiff():
            return _difference(unit, bound(node.expression), bound(node.this))
        case exp.TimeToStr():
            return _formatted(bound(node.this), word(node.args["format"]))
        case exp.Dayname() | exp.Monthname():
            return _formatted(bound(node.this), "%A" if isinstance(node, exp.Dayname) else "%B")
        case exp.LastDay():
            only_arguments(node, "this")
            return _plus(apply("month_start", _plus(apply("months", bound(node.this)), 1)), -1)
        case exp.DateFromParts() if node.args.get("day"):
            year, month, day = (bound(node.args[part]) for part in ("year", "month", "day"))
            months = apply("add", apply("mul", year, constant(12)), _plus(month, -1))
            return apply("add", apply("month_start", months), apply("integer", _plus(day, -1)))
        case exp.AtTimeZone():
            return _in_zone(node, bound)
        case exp.CurrentDate() | exp.CurrentTimestamp():
            raise UnsupportedError("write today's date out, so that a receipt says what was asked")
        case exp.Anonymous(expressions=[part, moment]) if name in ("date_part", "datepart"):
            return _part(unit_name(word(part)), bound(moment))
        case exp.Anonymous(expressions=[moment]) if name in _NAMED_PARTS:
            return _part(unit_name(name), bound(moment))
        case exp.Anonymous(expressions=[part, start, end]) if name in ("date_sub", "datesub"):
            return _elapsed(unit_name(word(part)), bound(start), bound(end))
        case exp.Anonymous(expressions=[end, start]) if name == "age":
            return make("age", bound(end), bound(start))
        case exp.Anonymous(expressions=[count]) if name in ("to_years", "to_months", "to_weeks"):
            return _interval(bound(count), unit_name(name.removeprefix("to_")))
    return None


def _plus(expr: Expr, number: int) -> Expr:
    return apply("add", expr, constant(number)) if number else expr


def _floor(expr: Expr, divisor: int) -> Expr:
    return apply("floor_div", expr, constant(divisor)) if divisor > 1 else expr


def _cycle(expr: Expr, period: int, first: int = 0) -> Expr:
    return _plus(apply("floor_mod", expr, constant(period)), first)


def _whole(count: Expr) -> Expr:
    is_fraction = count.op == "constant" and re.fullmatch(r"\s*[+-]?\d*\.\d*", str(count.detail))
    return apply("integer", apply("trunc", apply("double", count))) if is_fraction else count


def _interval(count: Expr, unit: str) -> Expr:
    if count.op == "constant":
        return constant(moments.parse_interval(f"{count.detail} {unit}"))
    return apply("mul", apply("integer", apply("trunc", count)), _interval(constant(1), unit))


def _periods(unit: str, moment: Expr) -> Expr:
    """How many whole units have passed since a fixed origin."""
    if unit in UNIT_MONTHS:
        return _floor(apply("months", moment), UNIT_MONTHS[unit])
    if unit == "week":
        return _floor(_plus(apply("days", moment), _MONDAY), 7)
    if unit == "day":
        return apply("days", moment)
    if unit in UNIT_MS:
        return _floor(apply("milliseconds", moment), UNIT_MS[unit])
    raise UnsupportedError(f"the unit {unit!r} is not one of {', '.join([*UNIT_MS, *UNIT_MONTHS])}")


def _truncated(unit: str, moment: Expr) -> Expr:
    periods = _periods(unit, moment)
    if unit in UNIT_MONTHS:
        return apply("month_start", apply("mul", periods, constant(UNIT_MONTHS[unit])))
    if unit == "week":
        return apply("day_start", _plus(apply("mul", periods, constant(7)), -_MONDAY))
    if unit == "day":
        return apply("day_start", periods)
    return apply("instant", apply("mul", periods, constant(UNIT_MS[unit])))


def _bucket(width: object, moment: Expr) -> Expr:
    """TIME_BUCKET counts months from January 2000, and the rest from the first Monday of it."""
    if (
        not isinstance(width, Interval)
        or width.length <= 0
        or (width.months and width.milliseconds)
    ):
        raise UnsupportedError("TIME_BUCKET takes a constant interval, of months or of less")
    if width.months:
        count, start, size, origin = "months", "month_start", width.months, 12 * 2000
    elif width.milliseconds % DAY_MS:
        count, start, size, origin = "milliseconds", "instant", width.milliseconds, _ORIGIN * DAY_MS
    else:
        count, start, size, origin = "days", "day_start", width.milliseconds // DAY_MS, _ORIGIN
    buckets = _floor(_plus(apply(count, moment), -origin), size)
    return apply(start, _plus(apply("mul", buckets, constant(size)), origin))


def _parsed(written: Expr, spelled: str) -> Expr:
    if unknown := set(re.findall(r"%(.?)", spelled)) - set("YymbBdHIpMS%"):
        raise UnsupportedError(f"STRPTIME does not support %{min(unknown)}")
    found = apply("strptime", written, detail=spelled)
    if found is NULL and written is not NULL:  # a mistyped date is refused, and not taken for NULL
        raise UnsupportedError(f"{str(written.detail)[:60]!r} does not fit {spelled[:60]!r}")
    return found


def _part(unit: str, moment: Expr) -> Expr:
    if moment.op == "age" and unit in ("year", "month"):
        months = _whole_months(*reversed(moment.args), ends_count=False)
        return apply("int_div" if unit == "year" else "mod", months, constant(12))
    if moment.op == "sub" and unit in ("day", "epoch"):  # of an interval, or of a date less days
        return apply(f"{unit}_of_difference", moment)
    if unit in _CLOCK:
        return _cycle(_periods(unit, moment), _CLOCK[unit])
    days = apply("days", moment)
    thursday = apply("day_start", _plus(apply("days", _truncated("week", moment)), 3))
    match unit:
        case "year" | "decade":
            return _periods(unit, moment)
        case "month" | "quarter":
            return _cycle(_periods(unit, moment), 12 // UNIT_MONTHS[unit], 1)
        case "dow" | "isodow":
            return _cycle(_plus(days, _MONDAY + (unit == "dow")), 7, unit == "isodow")
        case "day" | "doy":
            start = apply("days", _truncated("month" if unit == "day" else "year", moment))
            return _cycle(apply("sub", days, start), 31 if unit == "day" else 366, 1)
        case "isoyear":
            return _part("year", thursday)
        case "week":
            return _plus(_floor(_plus(_part("doy", thursday), -1), 7), 1)
        case "yearweek":
            year = apply("mul", _part("isoyear", moment), constant(100))
            return apply("add", year, _part("week", moment))
        case "epoch":
            return apply("div", apply("epoch_ms", moment), constant(1000))
    raise UnsupportedError(f"the date part {unit!r} is not supported")


def _difference(unit: str, start: Expr, end: Expr) -> Expr:
    """DATE_DIFF counts the boundaries between the two, but for weeks, which it counts as days."""
    if unit == "week":
        return apply("int_div", _difference("day", start, end), constant(7))
    return apply("sub", _periods(unit, end), _periods(unit, start))


def _elapsed(unit: str, start: Expr, end: Expr) -> Expr:
    """DATE_SUB counts whole units."""
    if unit in UNIT_MONTHS:
        months = _whole_months(start, end, ends_count=True)
        return apply("int_div", months, constant(UNIT_MONTHS[unit]))
    _periods(unit, start)
    return apply("int_div", _difference("millisecond", start, end), constant(UNIT_MS[unit]))


def _whole_months(start: Expr, end: Expr, *, ends_count: bool) -> Expr:
    """With `ends_count`, the last day of a short month completes a month."""

    def forwards(first: Expr, last: Expr) -> Expr:
        months = _difference("month", first, last)
        if ends_count:
            reached = apply("add", first, apply("mul", months, constant(Interval(1, 0))))
            early = apply("gt", reached, apply("timestamp", last))
        else:
            into = [
                _difference("millisecond", _truncated("month", one), one) for one in (first, last)
            ]
            early = apply("gt", *into)
        return apply("sub", months, apply("integer", early))

    later = apply("ge", _difference("millisecond", start, end), constant(0))
    return apply("case", later, forwards(start, end), apply("neg", forwards(end, start)))


def _formatted(moment: Expr, spelled: str) -> Expr:
    codes = set(re.findall(r"%-?(.)", spelled))
    if unknown := codes - set("YymbBdjaAuwHIpMSVGUW%"):
        raise UnsupportedError(f"STRFTIME does not support %{min(unknown)}")
    unit = next((unit for unit, own in _FORMAT_UNITS.items() if codes & set(own)), "year")
    return apply("strftime", _truncated(unit, moment), detail=spelled)


def _in_zone(node: exp.AtTimeZone, bound: Bind) -> Expr:
    """A column has no zone, so this reads it as local time. Once more gives another zone's."""
    inner, is_zoned = node.this.unnest(), False
    while isinstance(inner, exp.AtTimeZone):
        inner, is_zoned = inner.this.unnest(), not is_zoned
    is_zoned ^= isinstance(inner, exp.Cast) and inner.to.is_type("timestamptz")
    if not node.args["zone"].is_string:
        raise UnsupportedError(f"{text(node)[:200]} needs the zone's name in quotes")
    zone = moments.zone(node.args["zone"].name).key
    return apply("from_utc" if is_zoned else "to_utc", bound(node.this), detail=zone)

"""Dates, times and intervals, as DuckDB reads and adds them in a session in UTC."""

import calendar
import datetime as dt
import re
import zoneinfo
from decimal import Decimal

from msgspec import Struct

from liop.sql.refusal import UnsupportedError

DAY_MS = 86_400_000
FIRST_DAY, LAST_DAY = -719_162, 2_932_896  # 0001-01-01 and 9999-12-31
EPOCH = dt.datetime(1970, 1, 1)  # noqa: DTZ001
UNIT_MS = {"millisecond": 1, "second": 1000, "minute": 60_000, "hour": 3_600_000}
UNIT_MS |= {"day": DAY_MS, "week": 7 * DAY_MS}
UNIT_MONTHS = {"month": 1, "quarter": 3, "year": 12, "decade": 120}

_SYNONYMS = {"dayofweek": "dow", "dayofweekiso": "isodow", "dayofyear": "doy", "dayofmonth": "day"}
_SYNONYMS |= {"weekofyear": "week", "weekday": "dow", "min": "minute", "sec": "second", "d": "day"}
_SYNONYMS |= {"mon": "month", "yr": "year", "y": "year", "hr": "hour", "h": "hour", "w": "week"}
_MOMENT = re.compile(
    r"\s*(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[T ]+(\d\d?):(\d\d)(?::(\d\d)(\.\d+)?)?"
    r"\s*(?:Z|UTC|([+-])(\d\d):?(\d\d)?)?)?\s*"
)


class Interval(Struct, frozen=True):
    months: int
    milliseconds: int

    def __bool__(self) -> bool:
        return bool(self.months or self.milliseconds)

    def times(self, factor: int) -> "Interval":
        return Interval(self.months * factor, self.milliseconds * factor)

    @property
    def length(self) -> int:
        """For comparing: a month counts as 30 days."""
        return self.months * 30 * DAY_MS + self.milliseconds


def unit_name(written: str) -> str:
    name = written.lower().removesuffix("s")
    return _SYNONYMS.get(name, name)


def parse_interval(written: str) -> Interval:
    term = r"\s*([+-]?\d{1,12}(?:\.\d+)?)\s*([A-Za-z]+)\s*"
    months = milliseconds = Decimal(0)
    for count, spelled in re.findall(term, written):
        if (unit := unit_name(spelled)) in UNIT_MONTHS:
            months += Decimal(count) * UNIT_MONTHS[unit]
        elif unit in UNIT_MS:
            milliseconds += Decimal(count) * UNIT_MS[unit]
        else:
            written = ""
    if not written or re.sub(term, "", written) or months % 1:
        raise UnsupportedError("an interval is written like INTERVAL 3 MONTH or '2 days 4 hours'")
    return Interval(int(months), round(milliseconds))


def parse_moment(written: str, *, zoned: bool = False) -> dt.datetime:
    """Unless `zoned`, an offset is passed over, as DuckDB's TIMESTAMP does."""
    try:
        if not (found := _MOMENT.fullmatch(written)):
            raise ValueError
        year, month, day, hour, minute, second = (int(part or 0) for part in found.groups()[:6])
        moment = dt.datetime(year, month, day, hour, minute, second)  # noqa: DTZ001
    except ValueError:
        raise UnsupportedError(f"{written[:60]!r} is not a date such as '2025-01-31'") from None
    offset = dt.timedelta(hours=int(found[9] or 0), minutes=int(found[10] or 0)) * zoned
    return moment + dt.timedelta(seconds=float(found[7] or 0)) - offset * int(f"{found[8] or ''}1")


def parse_as(written: str, spelled: str) -> dt.datetime:
    try:
        return dt.datetime.strptime(written, spelled)  # noqa: DTZ007
    except re.error:
        raise UnsupportedError(f"{spelled[:60]!r} gives a part of the date twice") from None


def timestamp(value: dt.date | str) -> dt.datetime:
    if isinstance(value, str):
        return parse_moment(value)
    return value if isinstance(value, dt.datetime) else dt.datetime.combine(value, dt.time())


def milliseconds(value: dt.date | str) -> int:
    return (timestamp(value) - EPOCH) // dt.timedelta(milliseconds=1)


def epoch_milliseconds(value: dt.date | str | Interval) -> int:
    if not isinstance(value, Interval):
        return milliseconds(value)
    if value.months:
        raise UnsupportedError("EPOCH takes no interval of months or years")
    return value.milliseconds


def instant(count: float) -> dt.datetime:
    return EPOCH + dt.timedelta(milliseconds=count)


def months(value: dt.date | str) -> int:
    moment = timestamp(value)
    return 12 * moment.year + moment.month - 1


def month_start(count: float) -> dt.date:
    return dt.date(int(count) // 12, int(count) % 12 + 1, 1)


def shifted(value: dt.date | str, by: Interval) -> dt.datetime:
    moment = timestamp(value)
    start = month_start(months(moment) + by.months)
    day = min(moment.day, calendar.monthrange(start.year, start.month)[1])
    return moment.replace(start.year, start.month, day) + dt.timedelta(milliseconds=by.milliseconds)


def zone(name: str) -> zoneinfo.ZoneInfo:
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise UnsupportedError(f"there is no time zone {name[:60]!r}") from None


def from_utc(value: dt.date | str, name: str) -> dt.datetime:
    return timestamp(value).replace(tzinfo=dt.UTC).astimezone(zone(name)).replace(tzinfo=None)


def to_utc(value: dt.date | str, name: str) -> dt.datetime:
    """Of two instants with one local time, and across a gap, this takes the later."""
    local = timestamp(value).replace(tzinfo=zone(name))
    return max(local.replace(fold=n).astimezone(dt.UTC) for n in (0, 1)).replace(tzinfo=None)


def formatted(value: dt.date | str, spelled: str) -> str:
    moment = timestamp(value)

    def field(code: re.Match[str]) -> str:
        padded = moment.strftime(f"%{code[2]}")
        return (padded.lstrip("0") or "0") if code[1] else padded

    return re.sub(r"%(-?)(.)", field, spelled)

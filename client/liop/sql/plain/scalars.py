"""What each operation means, on Python's values. Where DuckDB would fail on a value, it is NULL."""

import datetime as dt
import fnmatch
import functools
import math
import operator
import re
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from decimal import ROUND_HALF_UP, Decimal
from typing import Any

from msgspec import Struct

from liop.sql.plain import moments
from liop.sql.plain.moments import DAY_MS, Interval
from liop.sql.refusal import UnsupportedError, spend
from liop.sql.tree import TRUE, Column, Expr, constant, make

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_MOST_CHARACTERS = 10_000
_STEPS_PER_CALL = 2
_CASTS_TO_DATES = ("date", "timestamp")
_KINDS = {bool: "boolean", int: "integer", dt.datetime: "timestamp", dt.date: "date"}
_KINDS |= {Interval: "interval", type(None): "null", tuple: "list"}


class Function(Struct, frozen=True):
    compute: Callable[..., Any]
    arity: Container[int] = (1,)
    # Whether any NULL among its arguments makes it NULL.
    strict: bool = True


def call(op: str, values: list[Any], detail: Hashable = None) -> Any:
    spend(_STEPS_PER_CALL)
    if op not in FUNCTIONS:
        raise UnsupportedError(f"{op.upper()} cannot be used here")
    function = FUNCTIONS[op]
    if function.strict and None in values:
        return None
    try:
        result = function.compute(*values, *([] if detail is None else [detail]))
    except (ArithmeticError, ValueError):
        return None
    except UnsupportedError:
        if op not in _CASTS_TO_DATES:
            raise
        return None
    except (TypeError, AttributeError):
        kinds = " and ".join(map(kind_of, values))
        raise UnsupportedError(f"the operation {op.upper()} cannot take {kinds}") from None
    if isinstance(result, str) and len(result) > _MOST_CHARACTERS:
        raise UnsupportedError(f"text may have at most {_MOST_CHARACTERS} characters")
    return None if isinstance(result, int | float) and not abs(result) < 1e300 else result


def apply(op: str, *args: Expr, detail: Hashable = None) -> Expr:
    """The expression, or its value if that is constant."""
    if op == "and":
        args = tuple(arg for arg in dict.fromkeys(args) if arg is not TRUE) or (TRUE,)
    if all(arg.op == "constant" for arg in args):
        if op in _CASTS_TO_DATES and isinstance(args[0].detail, str):
            moments.timestamp(args[0].detail)  # a mistyped date is refused, and not taken for NULL
        return constant(call(op, [arg.detail for arg in args], detail))
    return make(op, *args, detail=detail)


def evaluate(expr: Expr, row: Mapping[Column, Any]) -> Any:
    found: dict[Expr, Any] = {}

    def value(node: Expr) -> Any:
        if node.op in ("constant", "column"):
            return node.detail if node.op == "constant" else row[node.detail]
        if node not in found:
            found[node] = call(node.op, list(map(value, node.args)), node.detail)
        return found[node]

    return value(expr)


def kind_of(value: object) -> str:
    return "text" if isinstance(value, str) else _KINDS.get(type(value), "decimal")


def comparable(left: Any, right: Any) -> tuple[Any, Any]:
    """Text is read as whatever it is compared with."""
    if type(left) is type(right) or (isinstance(left, str) and isinstance(right, str)):
        return (left.length, right.length) if isinstance(left, Interval) else (left, right)
    if isinstance(left, str):
        return comparable(converted(left, kind_of(right)), right)
    if isinstance(right, str):
        return comparable(left, converted(right, kind_of(left)))
    if isinstance(left, dt.date) and isinstance(right, dt.date):
        return moments.timestamp(left), moments.timestamp(right)
    if not all(isinstance(one, int | float | Decimal) for one in (left, right)):
        raise TypeError
    first, second = _numbers(left, right)
    return first, second


def widened(values: Sequence[Any]) -> list[Any]:
    """The numbers among them in one type, as in a column of a UNION or among a CASE's results."""
    types = set(map(type, values))
    if any(issubclass(one, float) for one in types):
        return [float(one) if type(one) in (int, Decimal) else one for one in values]
    return [Decimal(one) if Decimal in types and type(one) is int else one for one in values]


def converted(written: str, kind: str) -> Any:
    if kind == "interval":
        return moments.parse_interval(written)
    return FUNCTIONS["double" if kind in ("integer", "decimal") else kind].compute(written)


def as_text(value: Any) -> str:
    if isinstance(value, dt.datetime):
        return value.isoformat(" ", "milliseconds").rstrip("0").removesuffix(".")
    return str(value).lower() if isinstance(value, bool) else str(value)


def like_pieces(pattern: str, escape: str) -> list[str | None]:
    """Each is a character, None for any one character, or "" for any run of them."""
    pieces: list[str | None] = []
    letters = iter(pattern)
    for letter in letters:
        wild = {"%": "", "_": None}.get(letter, letter)
        pieces.append(next(letters, letter) if letter == escape else wild)
    return pieces


@functools.lru_cache(maxsize=64)
def _like_pattern(detail: tuple[str, str]) -> re.Pattern[str]:
    # Through fnmatch, whose translation cannot backtrack for an exponential time.
    spelled = {"": "*", None: "?", "*": "[*]", "?": "[?]", "[": "[[]"}
    glob = "".join(spelled.get(piece) or str(piece) for piece in like_pieces(*detail))
    return re.compile(fnmatch.translate(glob))


def _regexp(value: str, pattern: str, method: str = "search") -> bool:
    # Python's matcher backtracks, so only patterns that cannot make it do so for long.
    if re.search(r"\)[*+{?]", pattern) or len(re.findall(r"[*+{?]", pattern)) > 2:
        raise UnsupportedError("a regular expression may repeat two things, and no group; use LIKE")
    if re.search(r"\[:\^?\w+:\]", pattern):
        raise UnsupportedError("a regular expression takes no class such as [:digit:]; write 0-9")
    spend(len(value) ** 3 // 1000)
    try:
        return bool(getattr(re, method)(pattern, value))
    except re.error:
        raise UnsupportedError(f"{pattern[:60]!r} is not a regular expression") from None


def _numbers(*values: Any) -> Any:
    if any(isinstance(value, str) for value in values):
        raise TypeError
    mixed = any(isinstance(value, float) for value in values)
    return tuple(float(v) if mixed and isinstance(v, Decimal) else v for v in values)


def _add(left: Any, right: Any) -> Any:
    if isinstance(left, Interval) and isinstance(right, Interval):
        return Interval(left.months + right.months, left.milliseconds + right.milliseconds)
    if isinstance(left, Interval) or isinstance(right, dt.date):
        left, right = right, left
    if isinstance(right, Interval):
        return moments.shifted(left, right)
    if type(left) is dt.date and isinstance(right, int):
        return left + dt.timedelta(right)
    return operator.add(*_numbers(left, right))


def _subtract(left: Any, right: Any) -> Any:
    if not isinstance(left, dt.date) or not isinstance(right, dt.date | str):
        return _add(left, _multiply(right, -1))
    right = converted(right, kind_of(left)) if isinstance(right, str) else right
    apart = moments.milliseconds(left) - moments.milliseconds(right)
    return apart // DAY_MS if type(left) is type(right) is dt.date else Interval(0, apart)


def _multiply(left: Any, right: Any) -> Any:
    if isinstance(left, Interval) or isinstance(right, Interval):
        interval, factor = (left, right) if isinstance(left, Interval) else (right, left)
        return interval.times(operator.index(factor))
    return operator.mul(*_numbers(left, right))


def _whole_quotient(left: Any, right: Any) -> Any:
    if isinstance(left, int) and isinstance(right, int):
        return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)
    return _real(operator.truediv)(left, right)


def _remainder(left: Any, right: Any) -> Any:
    left, right = _numbers(left, right)
    if isinstance(left, int) and isinstance(right, int):
        return left - right * _whole_quotient(left, right)
    return left % right if Decimal in (type(left), type(right)) else math.fmod(left, right)


def _real(function: Callable[..., float]) -> Callable[..., float]:
    return lambda *values: function(*map(float, _numbers(*values)))


def _to_whole(rounding: Callable[[Any], Any], of_integer: type = int) -> Callable[[Any], Any]:
    return lambda value: (
        of_integer(value) if isinstance(value, int) else type(value)(rounding(*_numbers(value)))
    )


def _decimal(value: float, places: int) -> Decimal:
    return Decimal(f"{Decimal(str(value)):.{max(0, places)}f}")


def _typed_as(value: float, original: Any, places: int) -> Any:
    if isinstance(original, Decimal):
        return _decimal(value, min(places, -int(original.as_tuple().exponent)))
    return original if isinstance(original, int) and places >= 0 else type(original)(value)


def _round(value: float | Decimal) -> Decimal:
    return Decimal(value).to_integral_value(ROUND_HALF_UP)


def _integer(value: Any) -> int:
    return round(value) if isinstance(value, float) else int(_round(Decimal(value)))


def _boolean(value: Any) -> bool:
    if not isinstance(value, str):
        return bool(value + 0)
    words = ("f", "false", "0", "n", "no", "t", "true", "1", "y", "yes")
    return words.index(value.lower()) >= len(words) // 2


def _connect(decisive: bool, *values: Any) -> bool | None:
    truths = [None if value is None else _boolean(value) for value in values]
    return decisive if decisive in truths else None if None in truths else not decisive


def _case(*values: Any) -> Any:
    *results, otherwise = widened([*values[1::2], values[-1]])
    pairs = zip(values[:-1:2], results, strict=True)
    return next((then for when, then in pairs if _connect(True, when)), otherwise)


def _coalesce(*values: Any) -> Any:
    return next((value for value in widened(values) if value is not None), None)


def _extreme(test: str, *values: Any) -> Any:
    known = [value for value in widened(values) if value is not None] or [None]
    return functools.reduce(lambda a, b: b if call(test, [b, a]) else a, known)


def _among(value: Any, items: frozenset[Any]) -> bool | None:
    if value in items or all(type(item) is type(value) for item in items):
        spend(len(items) // 10)
        return value in items
    return _connect(True, *(call("eq", [value, item]) for item in items))


def _substring(value: str, start: int, length: int = _MOST_CHARACTERS) -> str:
    first = len(value) + start if start < 0 else start - 1
    low, high = sorted((first, first + length))
    return value[max(low, 0) : max(high, 0)]


def _pad(value: str, size: int, filler: str, on_left: bool) -> str:
    added = (filler * min(size, _MOST_CHARACTERS + 1))[: max(0, size - len(value))]
    return (added + value if on_left else value + added)[: max(0, size)]


def _trim(value: str, letters: str, side: str) -> str:
    return {"LEADING": value.lstrip, "TRAILING": value.rstrip}.get(side, value.strip)(letters)


def _split_part(value: str, separator: str, number: int) -> str:
    parts = value.split(separator)
    return parts[number - (number > 0)] if 0 < abs(number) <= len(parts) else ""


def _clip(value: Any, ends: tuple[float | None, float | None]) -> Any:
    low, high = ends
    return float(min(math.inf if high is None else high, max(value if low is None else low, value)))


def _of_difference(unit: int) -> Callable[[Any], Any]:
    def part(value: Any) -> Any:
        count = value.milliseconds if isinstance(value, Interval) else moments.milliseconds(value)
        if unit == DAY_MS:
            return _whole_quotient(count, unit) if isinstance(value, Interval) else value.day
        return count / unit

    return part


def _compare(name: str) -> Function:
    return Function(lambda a, b: getattr(operator, name)(*comparable(a, b)), (2,))


MATHEMATICS = (
    *("sqrt", "cbrt", "exp", "log10", "sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "degrees", "radians", "erf", "gamma", "lgamma"),
)
_ANY = range(1, 2**16)
FUNCTIONS = {
    **{name: _compare(name) for name in COMPARISONS},
    **{name: Function(_real(getattr(math, name))) for name in MATHEMATICS},
    **{name: Function(_to_whole(getattr(math, name), float)) for name in ("floor", "ceil")},
    "trunc": Function(_to_whole(math.trunc)),
    "and": Function(functools.partial(_connect, False), _ANY, strict=False),
    "or": Function(functools.partial(_connect, True), _ANY, strict=False),
    "not": Function(lambda value: not _boolean(value)),
    "is_null": Function(lambda value: value is None, strict=False),
    "is_nan": Function(lambda _: False),
    "in": Function(_among),
    "case": Function(_case, _ANY, strict=False),
    "coalesce": Function(_coalesce, _ANY, strict=False),
    "least": Function(functools.partial(_extreme, "lt"), _ANY, strict=False),
    "greatest": Function(functools.partial(_extreme, "gt"), _ANY, strict=False),
    "list": Function(lambda *values: values, _ANY, strict=False),
    "add": Function(_add, (2,)),
    "sub": Function(_subtract, (2,)),
    "mul": Function(_multiply, (2,)),
    "div": Function(_real(operator.truediv), (2,)),
    "int_div": Function(_whole_quotient, (2,)),
    "mod": Function(_remainder, (2,)),
    "floor_div": Function(operator.floordiv),
    "floor_mod": Function(operator.mod),
    "neg": Function(lambda value: _multiply(value, -1)),
    "abs": Function(abs),
    "sign": Function(lambda value: (value > 0) - (value < 0)),
    "round": Function(_to_whole(_round)),
    "pow": Function(_real(math.pow), (2,)),
    "atan2": Function(_real(math.atan2), (2,)),
    "ln": Function(_real(math.log)),
    "clip": Function(_clip),
    "centred": Function(float),
    "integer": Function(_integer),
    "double": Function(float),
    "number": Function(lambda value: Decimal(value) if isinstance(value, str) else value),
    "decimal": Function(_decimal),
    "typed_as": Function(_typed_as, (2,)),
    "boolean": Function(_boolean),
    "text": Function(as_text),
    "date": Function(lambda value: moments.timestamp(value).date()),
    "timestamp": Function(moments.timestamp),
    "zoned": Function(lambda v: moments.parse_moment(as_text(v), zoned=True)),
    "days": Function(lambda value: moments.milliseconds(value) // DAY_MS),
    "day_start": Function(lambda count: moments.instant(count * DAY_MS).date()),
    **{n: Function(getattr(moments, n)) for n in ("months", "month_start", "milliseconds")},
    **{n: Function(getattr(moments, n)) for n in ("instant", "from_utc", "to_utc")},
    "day_of_difference": Function(_of_difference(DAY_MS)),
    "epoch_of_difference": Function(_of_difference(1000)),
    "epoch_ms": Function(moments.epoch_milliseconds),
    "strftime": Function(moments.formatted),
    "strptime": Function(moments.parse_as),
    "concat": Function(lambda *values: "".join(map(as_text, values)), _ANY),
    "lower": Function(str.lower),
    "upper": Function(str.upper),
    "length": Function(len),
    "reverse": Function(lambda value: value[::-1]),
    "left": Function(lambda value, count: value[:count], (2,)),
    "right": Function(lambda value, count: value[-count:] if count else "", (2,)),
    "substr": Function(_substring, (2, 3)),
    "pad": Function(_pad),
    "trim": Function(_trim),
    "replace": Function(lambda value, old, new: value.replace(old, new) if old else value, (3,)),
    "split_part": Function(_split_part, (3,)),
    "position": Function(lambda value, sought: value.find(sought) + 1, (2,)),
    "like": Function(lambda value, detail: bool(_like_pattern(detail).match(value))),
    "regexp": Function(_regexp, (2,)),
}

"""Arithmetic within a person. It is done in floats, as DuckDB does it on DOUBLE columns."""

import math
import operator
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from liop.sql.person import circuit, mathematics
from liop.sql.person.circuit import ONE, Gate, all_of, as_float, as_int, select, unary
from liop.sql.person.values import NUMERIC, Bounds, Value, combined
from liop.sql.plain.scalars import call
from liop.sql.refusal import UnsupportedError

_SPLITTER = 2.0**27 + 1
_MOST_MULTIPLICATIONS = 16
_SMALL_RANGE = 1000
# A finer DECIMAL is beyond what a float can tell apart.
_LARGEST_DENOMINATOR = 10**12


def calculate(op: str, *args: Value) -> Value | None:
    """None if `op` is not arithmetic."""
    if op not in _OPERATIONS:
        return None
    for arg in args:
        if arg.kind not in NUMERIC:
            raise UnsupportedError(
                f"{op.upper()} needs numbers, not a value of the type {arg.kind}"
            )
    return _OPERATIONS[op](*args)


def centre(value: Value) -> float:
    """A public number that most values are near. From zero up, a wide range is likely skewed."""
    bounds = value.bounds
    if bounds.typical is not None:
        return bounds.typical
    if bounds.magnitude == math.inf or (bounds.low == 0 and not 1 < bounds.high <= _SMALL_RANGE):
        return 0.0
    return (bounds.low + bounds.high) / 2


def denominator(value: Value) -> int:
    return value.denominator if value.kind == "decimal" else 1


def exact(value: Value, *operands: int) -> Value:
    """A sum or a product whose operands have these denominators. A DOUBLE makes it one too."""
    found = math.lcm(*operands)
    if value.kind != "decimal" or found > _LARGEST_DENOMINATOR:
        return value
    return replace(value, denominator=found, drifts=found.bit_count() > 1)


def settled(value: Value) -> Value:
    """With the float that is nearest to its exact value."""
    if not value.drifts:
        return value
    scale = float(value.denominator)
    return replace(value, code=unary("nearest", value.code * scale) / scale, drifts=False)


def rounded_to(places: int, result: Value, original: Value | None = None) -> Value:
    """Gives a rounded number the type that it had before, or with no `original`, DECIMAL."""
    is_whole = original and original.kind != "decimal"
    scale = 10 ** max(0, places) if not original or original.denominator else 0

    def entry(number: Any) -> Any:
        return (
            int(number)
            if is_whole
            else call("decimal", [number], places)
            if scale
            else float(number)
        )

    domain = result.domain and result.domain.mapped(entry)
    kind = "integer" if is_whole else "decimal"
    return replace(result, kind=kind, domain=domain, denominator=scale)


def _result(
    code: Gate, bounds: Bounds, *args: Value, step: float | None = None, known: Gate = ONE
) -> Value:
    """With a `step`, it keeps the type of its arguments. Otherwise it is a DOUBLE."""
    is_whole = step is not None and all(arg.kind != "decimal" for arg in args)
    known = all_of(known, *(arg.known for arg in args))
    value = Value("integer" if is_whole else "decimal", code, known, bounds, step or 0)
    return value if step is None else exact(value, *map(denominator, args))


def _step(*args: Value) -> float:
    return min(arg.step for arg in args)


def _add(left: Value, right: Value) -> Value:
    bounds = combined(operator.add, left.bounds, right.bounds)
    return _result(left.code + right.code, bounds, left, right, step=_step(left, right))


def _subtract(left: Value, right: Value) -> Value:
    bounds = combined(operator.sub, left.bounds, right.bounds)
    return _result(left.code - right.code, bounds, left, right, step=_step(left, right))


def _multiply(left: Value, right: Value) -> Value:
    bounds = combined(operator.mul, left.bounds, right.bounds)
    if left.code is right.code:
        bounds = bounds.within(0, math.inf)
    is_small = max(-bounds.least, bounds.most) < 2**53  # otherwise an integer might wrap
    code = (left.code if is_small else as_float(left.code)) * right.code
    product = _result(code, bounds, left, right, step=left.step * right.step)
    return exact(_double(product, product.kind), denominator(left) * denominator(right))


def _divide(left: Value, right: Value) -> Value:
    divisor, nearest = right.bounds, right.step or 1e-3 * min(right.bounds.magnitude, 1) or 1
    if divisor.least <= 0 <= divisor.most:
        low, high = divisor.low, divisor.high
        if low <= 0 <= high:
            low, high = -nearest if low < 0 else nearest, high if low == 0 and high else nearest
        usual = combined(operator.truediv, left.bounds, Bounds(low, high, low, high))
        is_positive = min(left.bounds.least, divisor.least) >= 0
        bounds = replace(usual, least=0 if is_positive else -math.inf, most=math.inf)
        return _result(left.code / right.code, bounds, left, right, known=right.code.ne(0))
    return _result(
        left.code / right.code, combined(operator.truediv, left.bounds, divisor), left, right
    )


def _rounding(op: str, plain: Callable[[float], float]) -> Callable[[Value], Value]:
    def rounded(value: Value) -> Value:
        if value.step >= 1:
            return value
        code = value.code
        code = (
            unary("trunc", code + select(code.lt(0), -0.5, 0.5))
            if op == "round"
            else unary(op, code)
        )
        bounds = combined(lambda end: float(plain(end)), value.bounds)
        return Value("decimal", code, value.known, bounds, 1, denominator=min(value.denominator, 1))

    return rounded


def _floor_or_ceiling(op: str) -> Callable[[Value], Value]:
    """Of an integer, it is a DOUBLE."""
    rounded = _rounding(op, getattr(math, op))
    return lambda value: rounded(value) if value.kind == "decimal" else _double(rounded(value))


def _double(value: Value, kind: str = "decimal") -> Value:
    return replace(value, kind=kind, denominator=0, drifts=False)


_round = _rounding("round", lambda end: math.trunc(end + math.copysign(0.5, end)))
_truncate = _rounding("trunc", math.trunc)


def _whole_quotient(left: Value, right: Value) -> Value:
    exact = _divide(left, right)
    return (
        exact if "decimal" in (left.kind, right.kind) else replace(_truncate(exact), kind="integer")
    )


def _remainder(left: Value, right: Value) -> Value:
    value, divisor = unary("abs", left.code), unary("abs", right.code)
    scale = math.lcm(denominator(left), denominator(right))
    if is_scaled := scale.bit_count() > 1 and scale <= _LARGEST_DENOMINATOR:
        value, divisor = (unary("nearest", one * float(scale)) for one in (value, divisor))
    times = unary("trunc", value / divisor)
    if _step(left, right) >= 1:
        rest = value - times * divisor
    else:  # in two halves, whose products are exact
        upper = divisor * _SPLITTER - (divisor * _SPLITTER - divisor)
        rest = value - times * upper - times * (divisor - upper)
    rest = select(rest.lt(0), rest + divisor, rest)
    rest = rest / float(scale) if is_scaled else rest
    last = _step(left, right) >= 1
    reach = (right.bounds.magnitude - last, max(-right.bounds.least, right.bounds.most) - last)
    bounds = left.bounds
    low, least = (
        max(min(end, 0), -far) for end, far in zip((bounds.low, bounds.least), reach, strict=True)
    )
    high, most = (
        min(max(end, 0), far) for end, far in zip((bounds.high, bounds.most), reach, strict=True)
    )
    code, bounds = select(left.code.lt(0), -rest, rest), Bounds(low, high, least, most)
    return _result(code, bounds, left, right, step=_step(left, right), known=right.code.ne(0))


def _floor_quotient(left: Value, right: Value) -> Value:
    bounds = combined(lambda end: float(math.floor(end / right.constant)), left.bounds)
    return _result(circuit.quotient(as_int(left.code), right.constant), bounds, left, step=1)


def _floor_remainder(left: Value, right: Value) -> Value:
    code = as_int(left.code) - _floor_quotient(left, right).code * right.constant
    return _result(code, Bounds.firm(0, right.constant - 1), left, step=1)


def _negative(value: Value) -> Value:
    return _result(-value.code, combined(operator.neg, value.bounds), value, step=value.step)


def _absolute(value: Value) -> Value:
    old, bounds = value.bounds, combined(abs, value.bounds)
    low = 0 if old.low < 0 < old.high else bounds.low
    bounds = replace(bounds, low=low, least=0 if old.least < 0 < old.most else bounds.least)
    return _result(unary("abs", value.code), bounds, value, step=value.step)


def _sign(value: Value) -> Value:
    return Value("integer", value.code.gt(0) - value.code.lt(0), value.known, Bounds.firm(-1, 1), 1)


def _positive_part(value: Value) -> Bounds:
    bounds = value.bounds.within(1e-100, math.inf)
    return replace(bounds, low=min(bounds.high, max(bounds.low, value.step or 1e-6)))


def _root(value: Value) -> Value:
    bounds = combined(math.sqrt, value.bounds.within(0, math.inf).within(-1, math.inf))
    return _result(unary("sqrt", value.code), bounds, value, known=value.code.ge(0))


def _exponential(value: Value) -> Value:
    return _result(mathematics.exp(value.code), combined(math.exp, value.bounds), value)


def _logarithm(value: Value) -> Value:
    bounds = combined(lambda end: math.log(max(end, 1e-100)), _positive_part(value))
    return _result(mathematics.ln(value.code), bounds, value, known=value.code.gt(0))


def _decimal_logarithm(value: Value) -> Value:
    logarithm = _scaled(_logarithm(value), 1 / math.log(10))
    # A power of ten must give a whole number, or FLOOR would put it in the bin below.
    whole = unary("nearest", logarithm.code)
    is_whole = unary("abs", logarithm.code - whole).lt(4e-15)
    return replace(logarithm, code=select(is_whole, whole, logarithm.code))


def _scaled(value: Value, factor: float) -> Value:
    return _result(value.code * factor, combined(lambda end: end * factor, value.bounds), value)


def _power(base: Value, power: Value) -> Value:
    count = power.code.detail if power.is_constant else None
    if count == 0.5:
        return _root(base)
    if count is not None and count % 1 == 0 and 1 <= abs(count) <= _MOST_MULTIPLICATIONS:
        result = base
        for _ in range(abs(int(count)) - 1):
            result = _multiply(result, base)
        one = Value("integer", ONE, bounds=Bounds.firm(1, 1), step=1)
        return _double(result) if count > 0 else _divide(one, result)
    size = _exponential(_multiply(_logarithm(_absolute(base)), power))
    x, y = as_float(base.code), as_float(power.code)
    is_whole, is_odd = unary("nearest", y).eq(y), (unary("nearest", y * 0.5) * 2.0).ne(y)
    code = select(all_of(x.lt(0), is_odd), -size.code, size.code)
    if _step(base, power) >= 1:  # whole numbers give whole powers
        code = select(y.ge(0), unary("nearest", code), code)
    code = select(x.eq(0), as_float(y.eq(0)), code)
    known = select(x.eq(0), y.ge(0), circuit.any_of(x.gt(0), is_whole))
    bounds = replace(
        size.bounds, low=-size.bounds.high if base.bounds.low < 0 else 0, least=-math.inf
    )
    return _result(code, replace(bounds, most=math.inf), base, power, known=known)


def _integer(value: Value) -> Value:
    """A half goes away from zero if it is a DECIMAL, and to the even side if it is a DOUBLE."""
    has_halves = value.denominator % 2 == 0 < value.denominator
    whole = _round(value) if has_halves else _rounding("nearest", round)(value)
    return replace(_double(whole, "integer"), column="")


def _centred(value: Value) -> Value:
    if not (middle := centre(value)):
        return replace(_double(value), bounds=replace(value.bounds, typical=0.0))
    bounds = replace(combined(lambda end: end - middle, value.bounds), typical=0.0)
    return _result(value.code - float(middle), bounds, value)


def clip(value: Value, ends: tuple[float | None, float | None]) -> Value:
    low, high = ends
    code = value.code if low is None else circuit.larger(value.code, float(low))
    code = code if high is None else circuit.smaller(code, float(high))
    bounds = value.bounds.within(
        -math.inf if low is None else low, math.inf if high is None else high
    )
    return _result(code, bounds, value)


_OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": _add,
    "sub": _subtract,
    "mul": _multiply,
    "div": _divide,
    "mod": _remainder,
    "int_div": _whole_quotient,
    "floor_div": _floor_quotient,
    "floor_mod": _floor_remainder,
    "neg": _negative,
    "abs": _absolute,
    "sign": _sign,
    "pow": _power,
    "sqrt": _root,
    "exp": _exponential,
    "ln": _logarithm,
    "log10": _decimal_logarithm,
    "trunc": _truncate,
    "floor": _floor_or_ceiling("floor"),
    "ceil": _floor_or_ceiling("ceil"),
    "round": _round,
    "radians": lambda value: _scaled(value, math.pi / 180),
    "degrees": lambda value: _scaled(value, 180 / math.pi),
    "integer": _integer,
    "double": _double,
    "centred": _centred,
}

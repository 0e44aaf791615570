"""Expressions over an answer's rows. A noised number is worked out for every draw at once."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from liop.sql.answer.estimates import within
from liop.sql.answer.frames import Cells, Noised, as_noised, as_plain, makes_decimal, widest
from liop.sql.answer.sample import Floats
from liop.sql.person.values import UNLISTED, Rest, Unlisted
from liop.sql.plain import scalars as plain
from liop.sql.plain.moments import DAY_MS
from liop.sql.refusal import spend

# A divisor within so many deviations of zero may be zero, so its quotient is NULL.
_DIVISOR_DEVIATIONS = 3


def operate(op: str, args: list[Cells], detail: Any, size: int) -> Cells:
    if all(isinstance(arg, list) for arg in args):
        return [_on_plain(op, list(values), detail) for values in zip(*args, strict=True)]
    if op == "list":
        return tuple(map(as_noised, args))
    has_text = any(isinstance(cell, str) for arg in args if isinstance(arg, list) for cell in arg)
    kinds = {
        arg.kind if isinstance(arg, Noised) else "list" for arg in args if not isinstance(arg, list)
    }
    if (
        has_text
        or "list" in kinds
        or op not in (*_OPERATIONS, *_OWN)
        or (kinds & {"date", "timestamp"} and op not in _ON_MOMENTS)
    ):
        return operate(op, list(map(as_plain, args)), detail, size)  # with no margin
    values = list(map(as_noised, args))
    spend(size * max(value.draws.shape[1] for value in values) // 200)
    kinds = {value.kind for value in values}
    if kinds >= {"date", "timestamp"} or "interval" in kinds:
        values = [Noised(v.draws * DAY_MS, "timestamp") if v.kind == "date" else v for v in values]
    draws, kind = _computed(op, values, detail)
    draws = np.where(np.isfinite(draws) | _is_unbounded(draws), draws, np.nan)
    typed = values[1:] if op == "typed_as" else values
    if op == "decimal" or (op in _KEEP_DECIMALS and kind == "decimal" and makes_decimal(typed)):
        draws = _settled(draws)
        if op == "mod":
            draws = np.where(abs(draws) == abs(values[1].draws), 0, draws)
        return Noised(draws, kind, is_exact=True)
    return Noised(draws, kind)


def _settled(draws: Floats) -> Floats:
    """Without the drift of floats, in which 3 * 0.1 is not 0.3."""
    scale = 10 ** np.clip(13 - np.floor(np.log10(np.fmax(abs(draws), 1))), 0, None)
    return np.asarray(np.rint(draws * scale) / scale)


def is_true(draws: Floats) -> Any:
    return np.greater(np.abs(draws), 0)


def _is_unbounded(draws: Floats) -> Any:
    """An infinite draw says that there is no margin. Only the answer itself must be finite."""
    return np.isinf(draws) & (np.arange(draws.shape[1]) > 0)


def _on_plain(op: str, values: list[Any], detail: Any) -> Any:
    if op == "is_unlisted":
        return isinstance(values[0], Rest | Unlisted)
    is_strict = op in plain.FUNCTIONS and plain.FUNCTIONS[op].strict
    if UNLISTED in values and (is_strict or op in ("least", "greatest")):
        return None if op in (*plain.COMPARISONS, "in", "like") else UNLISTED
    return plain.call(op, values, detail)


def _computed(op: str, values: list[Noised], detail: Any) -> tuple[Floats, str]:
    draws = [value.draws for value in values]
    if op == "case":
        result = draws[-1]
        for when, then in reversed(list(zip(draws[:-1:2], draws[1::2], strict=True))):
            result = np.where(is_true(when), then, result)
        return result, widest([*values[1::2], values[-1]])
    if op == "clip":
        low, high = detail
        return within(
            draws[0], -math.inf if low is None else low, math.inf if high is None else high
        ), "decimal"
    if op == "in":
        tests = [_test(np.equal)(draws[0], as_noised([item]).draws) for item in detail]
        return reduce(_either, tests), "boolean"
    if op == "typed_as":
        return draws[0], values[1].kind
    if op == "integer" and values[0].is_exact:
        return _OPERATIONS["round"][0](*draws), "integer"
    if op == "int_div":
        is_whole = widest(values) != "decimal"
        return (np.trunc(_divide(*draws)), "integer") if is_whole else (_divide(*draws), "decimal")
    function, kind = _OPERATIONS[op]
    moments = [value.kind for value in values if value.kind in ("date", "timestamp")]
    if moments and op in ("add", "sub"):
        kind = moments[0] if len(moments) == 1 else "integer" if moments[0] == "date" else "decimal"
    kind = kind or widest(values)
    return function(*draws), "integer" if kind == "boolean" and op in _ARITHMETIC else kind


def _divide(top: Floats, bottom: Floats) -> Floats:
    spread = np.nan_to_num(bottom[:, 1:].std(axis=1, keepdims=True)) if bottom.shape[1] > 1 else 0
    return np.where(abs(bottom[:, :1]) > _DIVISOR_DEVIATIONS * spread, top / bottom, np.nan)


def _test(compare: Callable[[Floats, Floats], Any]) -> Callable[[Floats, Floats], Floats]:
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, compare(a, b))


def _both(a: Floats, b: Floats) -> Floats:
    return np.where((a == 0) | (b == 0), 0, np.sign(abs(a * b)))


def _either(a: Floats, b: Floats) -> Floats:
    return np.where(is_true(a) | is_true(b), 1, a + b)


def _each(op: str) -> Callable[[Floats], Floats]:
    return np.vectorize(lambda x: np.float64(plain.call(op, [float(x)])), otypes=[float])


_NUMPY = {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "ln": "log"}
_NUMPY |= {"pow": "power", "double": "positive", "centred": "positive", "decimal": "positive"}
_TESTS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative}
_OWN = ("case", "clip", "in", "int_div", "typed_as")
_KEEP_DECIMALS = (
    *(*_ARITHMETIC, "mod", "abs", "round", "floor", "ceil", "trunc", "number", "typed_as"),
    *("case", "coalesce", "least", "greatest"),
)
_ON_MOMENTS = (*plain.COMPARISONS, "add", "sub", "case", "coalesce", "least", "greatest", "is_null")
# What each operation computes, and its kind of result. None: that of its operands.
_OPERATIONS: dict[str, tuple[Callable[..., Any], str | None]] = {
    **{op: (getattr(np, op, None) or _each(op), "decimal") for op in plain.MATHEMATICS},
    **{op: (getattr(np, name), "decimal") for op, name in _NUMPY.items()},
    **{
        op: (_test(getattr(np, name)), "boolean")
        for op, name in zip(plain.COMPARISONS, _TESTS, strict=True)
    },
    **{op: (getattr(np, op), "decimal") for op in ("floor", "ceil")},
    "trunc": (np.trunc, None),
    "sign": (np.sign, "integer"),
    "number": (np.positive, None),
    **{op: (function, None) for op, function in _ARITHMETIC.items()},
    "div": (_divide, "decimal"),
    "mod": (np.fmod, None),
    "abs": (np.abs, None),
    "round": (lambda a: np.trunc(a + np.copysign(0.5, a)), None),
    "integer": (np.rint, "integer"),
    "boolean": (lambda a: np.sign(abs(a)), "boolean"),
    "least": (lambda *all_: reduce(np.fmin, all_), None),
    "greatest": (lambda *all_: reduce(np.fmax, all_), None),
    "coalesce": (lambda *all_: reduce(lambda a, b: np.where(np.isnan(a), b, a), all_), None),
    "is_null": (lambda a: np.isnan(a) * 1.0, "boolean"),
    "not": (lambda a: 1 - np.sign(abs(a)), "boolean"),
    "and": (lambda *all_: reduce(_both, all_, np.ones((1, 1))), "boolean"),
    "or": (lambda *all_: reduce(_either, all_, np.zeros((1, 1))), "boolean"),
}

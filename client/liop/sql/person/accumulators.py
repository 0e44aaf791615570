"""Aggregates over one person's rows, which are kept in variables as the rows go by."""

import math
from dataclasses import replace

from liop.sql.person import circuit, numbers
from liop.sql.person.circuit import ONE, ZERO, Gate, all_of, any_of, as_float, negate, select
from liop.sql.person.code import Code, Statement
from liop.sql.person.scalars import as_number, forbidden, operate
from liop.sql.person.values import NUMERIC, Bounds, Value, with_domain
from liop.sql.refusal import UnsupportedError
from liop.sql.tree import Call

_COUNT_HEADROOM = 32
_TOTALS = ("sum", "avg", "weighted")


def accumulate(
    code: Code,
    start: Statement,
    call: Call,
    args: list[Value],
    included: Gate,
    most_rows: int,
    restart: Gate = ZERO,
) -> Value:
    """Takes in the row at hand, and gives the result so far. With `restart` it is the first row."""
    if call.name in _TOTALS:
        args = [as_number(code, arg) for arg in args]
    counts = all_of(code.guard, included)
    keeps_nulls = call.name.endswith("_value") or call.detail == "null"
    counts = all_of(counts, *(arg.known for arg in args[keeps_nulls:]))
    count = code.variable(start)
    before = code.kept(select(restart, 0, count))
    code.assign(count, before + counts)
    if call.name == "count":
        value = Value("integer", count, ONE, Bounds(0, most_rows, 0, math.inf), 1)
        return with_domain(value, headroom=_COUNT_HEADROOM)
    value = args[0]
    if call.name in _TOTALS:
        return _total(code, start, call, args, counts, count, restart, most_rows)
    if call.name in ("min", "max", "arg_min", "arg_max") and args[-1].kind == "key":
        if not args[-1].code.is_constant:
            raise forbidden(args[-1])
        call = replace(call, name="first")
    if call.name not in ("min", "max", "arg_min", "arg_max", "first", "first_value", "last_value"):
        raise UnsupportedError(f"{call.text} is not supported within a person")
    leaves = circuit.leaves([one for arg in args for one in arg.gates])
    held = {leaf: code.variable(start, is_float=leaf.is_float) for leaf in leaves}
    change = circuit.replacing(held)
    better = ONE if call.name == "last_value" else ZERO
    if call.name.endswith(("min", "max")):
        test = "lt" if call.name.endswith("min") else "gt"
        better = operate(
            code, test, [args[-1], args[-1].with_gates(change).only_if(before.gt(0))]
        ).code
    takes = code.kept(all_of(counts, any_of(negate(before.gt(0)), better)))
    for leaf, variable in held.items():
        code.assign(variable, select(takes, leaf, variable))
    return value.with_gates(change).only_if(count.gt(0))


def _total(
    code: Code,
    start: Statement,
    call: Call,
    args: list[Value],
    counts: Gate,
    count: Gate,
    restart: Gate,
    most_rows: int,
) -> Value:
    value = args[0]
    if value.kind == "key":
        raise forbidden(value)
    if value.kind not in NUMERIC:
        raise UnsupportedError(f"{call.text} needs numbers, not values of the type {value.kind}")
    term = (numbers.calculate("mul", *args) if call.name == "weighted" else None) or value
    total, bounds = code.variable(start, is_float=True), value.bounds
    code.assign(total, select(restart, 0.0, total) + select(counts, as_float(term.code), 0.0))
    if call.name != "sum":
        result = total / count if call.name == "avg" else total
        return Value("decimal", result, count.gt(0), bounds)
    low, high = min(bounds.low, bounds.low * most_rows), max(bounds.high, bounds.high * most_rows)
    least, most = (
        end if end * way <= 0 else way * math.inf
        for end, way in ((bounds.least, -1), (bounds.most, 1))
    )
    kind = "decimal" if value.kind == "decimal" else "integer"
    summed = Value(kind, total, count.gt(0), Bounds(low, high, least, most), value.step)
    return with_domain(numbers.exact(summed, numbers.denominator(value)))

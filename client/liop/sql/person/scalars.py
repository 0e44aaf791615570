"""Compiles expressions over the row at hand. Their meaning is DuckDB's."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from liop.sql.parse.syntax import quoted
from liop.sql.person import calendar, circuit, numbers, shortcuts, text
from liop.sql.person.calendar import MOMENTS
from liop.sql.person.circuit import ONE, Gate, all_of, any_of, negate, select
from liop.sql.person.code import Code
from liop.sql.person.values import (
    MOST_CHOICES,
    NULL,
    NUMERIC,
    UNLISTED,
    WHOLE,
    Bounds,
    Domain,
    Odds,
    Value,
    code_of,
    holds,
    literal,
    truth,
    with_domain,
)
from liop.sql.plain import scalars as plain
from liop.sql.plain.moments import DAY_MS
from liop.sql.refusal import UnsupportedError, spend
from liop.sql.tree import SUBQUERIES, Column, Expr

Row = Mapping[Column, Value]

_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq"}
_ON_NUMBERS = ("coalesce", "least", "greatest", "add", "sub", "mul", "div", "int_div", "mod")
# A number's last bit can change their results altogether.
_EXACTING = (
    *plain.COMPARISONS,
    *("in", "boolean", "sign", "floor", "ceil", "round", "trunc", "integer", "double", "int_div"),
)
_MOST_LISTED = 6


class Scalars:
    def __init__(self, code: Code, row: Row, subquery: Callable[[Expr, "Scalars"], Value]) -> None:
        self.row = row
        self._code = code
        self._subquery = subquery
        self._values: dict[Expr, Value] = {}

    def value(self, expr: Expr) -> Value:
        if expr not in self._values:
            spend(25)
            self._values[expr] = self._compile(expr)
        return self._values[expr]

    def holds(self, expr: Expr) -> Gate:
        return holds(self.value(expr))

    def _compile(self, expr: Expr) -> Value:
        if expr.op in ("constant", "column"):
            return literal(expr.detail) if expr.op == "constant" else self.row[expr.detail]
        if expr.op in SUBQUERIES:
            return self._subquery(expr, self)
        return operate(self._code, expr.op, list(map(self.value, expr.args)), expr.detail)


def operate(code: Code, op: str, args: list[Value], detail: Any = None) -> Value:
    if op in _ON_NUMBERS:
        args = as_numbers(code, args)
    if op in _EXACTING:
        args = list(map(numbers.settled, args))
    if (lenient := _on_nulls_too(code, op, args)) is not None:
        return lenient
    if any(arg.kind == "null" for arg in args):
        return NULL
    if all(arg.is_constant and arg.domain for arg in args) and op != "centred":
        return literal(plain.call(op, [arg.constant for arg in args], detail))
    if keys := [arg for arg in args if arg.kind == "key"]:
        if op in ("eq", "ne") and len(keys) == 2:
            return truth(circuit.compare(op, *(key.code for key in keys)), all_of(*_known(keys)))
        if op in ("text", "integer"):
            return keys[0]
        raise forbidden(keys[0])
    if op in ("text", "centred") and args[0].kind == "text":
        if op == "text":
            return replace(args[0], is_numbered=False)
        return operate(code, "centred", [_number(code, args[0])])
    if op == "number":
        return _number(code, args[0])
    if op in ("typed_as", "decimal"):
        return numbers.rounded_to(detail, *as_numbers(code, args))
    if op in plain.COMPARISONS:
        return _compare(code, op, *args)
    if op == "in" and args[0].kind != "text":
        return _among(code, args[0], detail)
    if op == "boolean" and args[0].kind in NUMERIC:
        return truth(args[0].code.ne(0), args[0].known)
    if op in ("add", "sub") and args[0].kind in MOMENTS:
        args = [args[0], _read_as(args[1], args[0].kind if op == "sub" else "interval")]
    if all(arg.kind != "text" for arg in args):
        found = (
            numbers.clip(args[0], detail) if op == "clip" else calendar.calculate(op, args, detail)
        )
        if found := found or numbers.calculate(op, *args):
            return with_domain(found, _passed_on(op, args, detail))
    if op not in plain.FUNCTIONS or op == "list" or not all(arg.domain for arg in args):
        raise UnsupportedError(f"{op.upper()} is not supported on these values within a row")
    return text.tabulate(code, op, args, detail)


def as_numbers(code: Code, values: list[Value]) -> list[Value]:
    """Beside a number, a numeric code is one too. Beside a code, a quoted number is a code."""
    if not any(value.is_numbered for value in values):
        return values
    if not any(value.kind in ("integer", "decimal") for value in values):
        return [replace(one, is_numbered=True) if _is_quoted_number(one) else one for one in values]
    return [as_number(code, value) for value in values]


def as_number(code: Code, value: Value) -> Value:
    """Only a numeric code changes."""
    if not value.is_numbered:
        return value
    return replace(operate(code, "integer", [value]), domain=value.listed.mapped(int))


def _is_quoted_number(value: Value) -> bool:
    return value.kind == "text" and value.is_constant and bool(WHOLE.fullmatch(value.constant))


def forbidden(key: Value) -> UnsupportedError:
    name = f"the column {quoted(key.column)}" if key.column else "the person's column"
    return UnsupportedError(
        f"{name} is forbidden, so no query can read it. It can be counted, tested for NULL, "
        "and joined to another key"
    )


def choose(condition: Gate, chosen: Value, otherwise: Value) -> Value:
    chosen, otherwise = unified(chosen, otherwise)
    if condition.is_constant:
        return chosen if condition.detail else otherwise
    sides = [side for side in (chosen, otherwise) if side.known is not circuit.ZERO] or [chosen]
    known = select(condition, chosen.known, otherwise.known)
    if len(sides) == 1:
        return sides[0].only_if(condition if sides[0] is chosen else negate(condition))
    code = select(condition, chosen.code, otherwise.code)
    if chosen.kind == "boolean":
        return truth(code, known)
    first, second, domain = chosen.domain, otherwise.domain, None
    if first and second and first.size + second.size <= MOST_CHOICES:
        domain = Domain(
            select(condition, first.index, second.index + first.size),
            select(condition, first.present, second.present),
            first.size + second.size,
            functools.cache(lambda: [*first.listing(), *second.listing()]),
            first.has_gaps or second.has_gaps,
        )
    if chosen.kind == "text":
        index = Value("text", code, domain=domain).listed.index
        is_numbered = chosen.is_numbered and otherwise.is_numbered
        return Value("text", index, known, domain=domain, is_numbered=is_numbered)
    a, b = chosen.bounds, otherwise.bounds
    bounds = Bounds(
        min(a.low, b.low), max(a.high, b.high), min(a.least, b.least), max(a.most, b.most)
    )
    months = select(condition, chosen.months, otherwise.months)
    step = min(chosen.step, otherwise.step)
    value = Value(chosen.kind, code, known, bounds, step, months=months)
    denominator = math.lcm(*map(numbers.denominator, sides)) if value.kind == "decimal" else 0
    drifts = bool(denominator) and any(side.drifts for side in sides)
    return with_domain(replace(value, denominator=denominator, drifts=drifts), domain)


def unified(left: Value, right: Value) -> tuple[Value, Value]:
    left, right = _read_as(left, right.kind), _read_as(right, left.kind)
    kinds = {left.kind, right.kind} - {"null"}
    if len(kinds) <= 1:
        kind = kinds.pop() if kinds else "null"
    elif kinds == set(MOMENTS):
        return _as_timestamp(left), _as_timestamp(right)
    elif kinds <= set(NUMERIC):
        kind = "decimal" if "decimal" in kinds else "integer"
        return _widened(left, kind), _widened(right, kind)
    else:
        raise UnsupportedError(f"{' and '.join(sorted(kinds))} values cannot be mixed")
    return replace(left, kind=kind), replace(right, kind=kind)


def narrowed(value: Value, condition: Expr, column: Column) -> Value:
    """What the value is like where `condition`, which reads no other column, holds."""
    if value.kind == "key" or condition.has_subquery:
        return value

    def passes(entry: Any) -> Any:
        return plain.evaluate(condition, {column: value.typed(entry)})

    if not passes(None):
        domain = value.domain and replace(value.domain, present=ONE)
        is_listed = value.column or value.kind != "text"
        value = replace(value, known=ONE, domain=domain if is_listed else value.domain)
    if value.kind not in ("text", "boolean") and (ends := _ends(condition, value)):
        return with_domain(replace(value, bounds=value.bounds.within(*ends)))
    if not (domain := value.domain):
        return value

    def listing() -> Sequence[tuple[Any, Odds]]:
        spend(5 * domain.size)
        return [
            (one, odds if one is UNLISTED or passes(one) else Odds.NEVER)
            for one, odds in domain.listing()
        ]

    return replace(value, domain=replace(domain, listing=functools.cache(listing)))


def _ends(condition: Expr, value: Value) -> tuple[float, float] | None:
    if condition.op not in _MIRRORED or {arg.op for arg in condition.args} != {
        "column",
        "constant",
    }:
        return None
    op, bound = condition.op, condition.args[1].detail
    if condition.args[0].op == "constant":
        op, bound = _MIRRORED[op], condition.args[0].detail
    bound = plain.converted(bound, value.kind) if isinstance(bound, str) else bound
    if bound is None or value.kind == "interval":
        return None
    scale = {("date", "timestamp"): 1 / DAY_MS, ("timestamp", "date"): DAY_MS}
    low = high = code_of(bound) * scale.get((value.kind, plain.kind_of(bound)), 1)
    if value.step >= 1:
        low = math.floor(low) + 1 if op == "gt" else math.ceil(low)
        high = math.ceil(high) - 1 if op == "lt" else math.floor(high)
    low, high = (
        low if op in ("gt", "ge", "eq") else -math.inf,
        high if op in ("lt", "le", "eq") else math.inf,
    )
    return (low, high) if max(low, value.bounds.least) <= min(high, value.bounds.most) else None


def _known(values: Sequence[Value]) -> list[Gate]:
    return [value.known for value in values]


def _on_nulls_too(code: Code, op: str, args: list[Value]) -> Value | None:
    match op:
        case "and" | "or":
            every, some = (all_of, any_of) if op == "and" else (any_of, all_of)
            true = every(*map(holds, args))
            if all(arg.known is ONE for arg in args):
                return truth(true)
            false = some(
                *(all_of(arg.known, negate(holds(replace(arg, known=ONE)))) for arg in args)
            )
            return truth(true, any_of(true, false))
        case "not":
            return truth(negate(holds(replace(args[0], known=ONE))), args[0].known)
        case "group":
            return text.group_number(args[0]) if args[0].kind == "text" else args[0]
        case "is_null":
            return truth(negate(args[0].known))
        case "case":
            *results, chosen = as_numbers(code, [*args[1::2], args[-1]])
            for when, then in reversed(list(zip(args[:-1:2], results, strict=True))):
                chosen = choose(holds(when), then, chosen)
            return chosen
        case "coalesce":
            return functools.reduce(_first_known, args)
        case "least" | "greatest":
            return functools.reduce(functools.partial(_extreme, code, op), args)
    return None


def _first_known(first: Value, second: Value) -> Value:
    known = any_of(first.known, second.known)
    chosen = choose(first.known, first, second)
    if first.domain and chosen.domain:  # its own NULL no longer makes a group
        chosen = replace(chosen, domain=replace(chosen.domain, present=known))
    return replace(chosen, known=known)


def _extreme(code: Code, op: str, left: Value, right: Value) -> Value:
    """As in DuckDB, LEAST and GREATEST pass over a NULL."""
    left, right = unified(left, right)
    wins = operate(code, "lt" if op == "least" else "gt", [left, right]).code
    chosen = choose(all_of(left.known, any_of(wins, negate(right.known))), left, right)
    chosen = replace(chosen, known=any_of(left.known, right.known))
    if chosen.kind in ("text", "boolean"):
        return chosen
    bounds = chosen.bounds
    for side in (side.bounds for side in (left, right) if side.known is ONE):
        if op == "least":
            bounds = replace(bounds, high=min(bounds.high, side.high)).within(-math.inf, side.most)
        else:
            bounds = replace(bounds, low=max(bounds.low, side.low)).within(side.least, math.inf)
    return with_domain(replace(chosen, bounds=bounds))


def _read_as(value: Value, kind: str) -> Value:
    """Text in quotes is read as whatever it is compared with."""
    if value.kind != "text" or not value.is_constant or kind in ("text", "null", "key"):
        return value
    try:
        return literal(plain.converted(value.constant, kind))
    except ValueError:
        raise UnsupportedError(
            f"{value.constant[:60]!r} is not a value of the type {kind}"
        ) from None


def _as_timestamp(value: Value) -> Value:
    domain = value.domain and value.domain.mapped(lambda one: plain.call("timestamp", [one]))
    return replace(calendar.timestamp(value), domain=domain)


def _widened(value: Value, kind: str) -> Value:
    domain = value.domain and value.domain.mapped(float if kind == "decimal" else int)
    denominator = numbers.denominator(value) if kind == "decimal" else 0
    return replace(value, kind=kind, domain=domain, denominator=denominator)


def _number(code: Code, value: Value) -> Value:
    return operate(code, "double", [value]) if value.kind == "text" else value


def _compare(code: Code, op: str, left: Value, right: Value) -> Value:
    varying = [side for side in (left, right) if not side.is_constant]
    if len(varying) == 1 and varying[0].kind == "text":
        if varying[0].is_numbered and op not in ("eq", "ne"):
            left, right = (
                literal(int(side.constant)) if _is_quoted_number(side) else side
                for side in (left, right)
            )
        return text.tabulate(code, op, [left, right], None)
    known = all_of(left.known, right.known)
    if left.kind == right.kind == "text":
        if op in ("eq", "ne"):
            return truth(
                circuit.compare(op, text.identity(code, left), text.identity(code, right)), known
            )
        return truth(circuit.compare(op, *text.ranks(code, left, right)[0]), known)
    if len(varying) == 2 and {left.kind, right.kind} & {*NUMERIC}:
        left, right = _number(code, left), _number(code, right)
    left, right = unified(left, right)
    codes = [side.code + side.months * (30 * DAY_MS) for side in (left, right)]
    if left.kind == "timestamp" and shortcuts.are_taken():
        days = [one for one in map(_whole_days, codes) if one]
        codes = days if len(days) == len(codes) else codes
    return truth(circuit.compare(op, *codes), all_of(left.known, right.known))


def _whole_days(moment: Gate) -> Gate | None:
    """If it is a date and so many days, which compares more quickly than their milliseconds."""
    if moment.op == "mul" and moment.args[1] is circuit.number(DAY_MS):
        return moment.args[0]
    if moment.op in ("add", "sub") and (days := _whole_days(moment.args[0])):
        step = moment.args[1]
        if step.is_constant and step.detail % DAY_MS == 0:
            return days + int(step.detail) // DAY_MS * (1 if moment.op == "add" else -1)
    return None


def _among(code: Code, value: Value, items: frozenset[Any]) -> Value:
    literals = [_read_as(literal(one), value.kind) for one in sorted(items - {None}, key=repr)]
    if len(literals) <= _MOST_LISTED or any(
        one.kind != value.kind != "decimal" for one in literals
    ):
        found = any_of(*(_compare(code, "eq", value, one).code for one in literals))
    else:
        wanted = sorted({float(one.code.detail) for one in literals})
        place = circuit.count_up_to(value.code, wanted) - 1
        found = all_of(place.ge(0), circuit.look_up(place, wanted).eq(value.code))
    return truth(found, all_of(value.known, found if None in items else ONE))


def _passed_on(op: str, args: list[Value], detail: Any) -> Domain | None:
    """A function of one listed value has a list too, which GROUP BY may need."""
    varying = [arg for arg in args if not (arg.is_constant and arg.domain)]
    if len(varying) != 1 or not varying[0].domain or op == "centred":
        return None

    def result(entry: Any) -> Any:
        values = [arg.typed(entry) if arg is varying[0] else arg.constant for arg in args]
        return plain.call(op, values, detail)

    return varying[0].domain.mapped(result)

"""Binds scalar functions. Most become a few others, so that each stage has few to implement."""

import math
import re
from collections.abc import Callable, Hashable

from sqlglot import exp

from liop.sql.parse import dates
from liop.sql.parse.syntax import only_arguments, text, word
from liop.sql.plain.scalars import FUNCTIONS, apply
from liop.sql.refusal import UnsupportedError
from liop.sql.tree import NULL, Expr, constant

Bind = Callable[[exp.Expr], Expr]

# sqlglot's name, and ours. Their arguments come in sqlglot's order.
_SAME = {
    **{name: name for name in ("add", "sub", "mul", "div", "mod", "neg", "pow", "abs", "sign")},
    **{name: name for name in ("floor", "ceil", "sqrt", "cbrt", "exp", "ln", "lower", "upper")},
    **{name: name for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh")},
    **{name: name for name in ("cosh", "tanh", "degrees", "radians", "coalesce", "least")},
    **{name: name for name in ("greatest", "left", "right", "length", "replace", "reverse")},
    "intdiv": "int_div",
    "dpipe": "concat",
    "substring": "substr",
    "splitpart": "split_part",
    "strposition": "position",
    "isnan": "is_nan",
    "regexplike": "regexp",
}
_FLAGS = ("typed", "safe", "is_nvl", "is_null", "ignore_nulls", "binary", "zero_start")
_PATTERNS = {exp.StartsWith: "{}%", exp.EndsWith: "%{}", exp.Contains: "%{}%"}
_MOST_PLACES = 18
# TRY_CAST gives NULL outside these.
_NARROW = {"TINYINT": (-(2**7), 2**7), "SMALLINT": (-(2**15), 2**15), "UTINYINT": (0, 2**8)}
_NARROW |= {"USMALLINT": (0, 2**16), "UINT": (0, 2**32), "UBIGINT": (0, 2**63)}


def bind(node: exp.Expr, bound: Bind) -> Expr:
    if found := dates.bind(node, bound):
        return found
    match node:
        case exp.Cast():
            return _cast(node, bound(node.this))
        case exp.Round() | exp.Trunc():
            only_arguments(node, "this", "decimals", "fractions_supported")
            places = bound(node.args.get("decimals") or exp.Literal.number(0))
            value, count = bound(node.this), _whole(places, node)
            rounded = _rounded(node.key, value, count)
            return apply("typed_as", rounded, value, detail=count) if count else rounded
        case exp.Log():
            base, value = (node.this, node.expression) if node.expression else (None, node.this)
            if base is None or base == exp.Literal.number(10):
                return apply("log10", bound(value))
            return apply("div", apply("ln", bound(value)), apply("ln", bound(base)))
        case exp.RegexpFullMatch():
            only_arguments(node, "this", "expression")
            return apply("regexp", bound(node.this), bound(node.expression), detail="fullmatch")
        case exp.Pi():
            return constant(math.pi)
        case exp.ConcatWs():  # a kind of Concat, so it comes first
            return _separated(*(apply("text", bound(part)) for part in node.expressions))
        case exp.Concat():
            parts = (apply("text", bound(part)) for part in node.expressions)
            return apply("concat", *(apply("coalesce", part, constant("")) for part in parts))
        case exp.Pad():
            filler = node.args.get("fill_pattern") or exp.Literal.string(" ")
            operands = map(bound, (node.this, node.expression, filler))
            return apply("pad", *operands, constant(bool(node.args["is_left"])))
        case exp.Trim():
            only_arguments(node, "this", "expression", "position")
            letters = bound(node.expression) if node.expression else constant(" ")
            return apply("trim", bound(node.this), letters, constant(node.text("position").upper()))
        case exp.Like() | exp.ILike() | exp.Escape(this=exp.Like() | exp.ILike()):
            return _like(node, bound)
        case exp.StartsWith() | exp.EndsWith() | exp.Contains():
            sought = re.sub(r"[%_\\]", r"\\\g<0>", str(_literal(bound(node.expression), node)))
            return apply(
                "like", bound(node.this), detail=(_PATTERNS[type(node)].format(sought), "\\")
            )
        case exp.Anonymous() if node.name.lower() in ("erf", "gamma", "lgamma"):
            return apply(node.name.lower(), *map(bound, node.expressions))
        case _ if node.key in _SAME:
            return _same(node, bound)
    raise UnsupportedError(f"{text(node)[:200]} is not supported")


def _same(node: exp.Expr, bound: Bind) -> Expr:
    op, operands = _SAME[node.key], list[Expr]()
    for name in node.arg_types:
        argument = node.args.get(name)
        if isinstance(argument, exp.Expr | list) and name not in _FLAGS:
            operands += map(bound, argument if isinstance(argument, list) else [argument])
    if op in FUNCTIONS and len(operands) not in FUNCTIONS[op].arity:
        raise UnsupportedError(f"this form of {text(node)[:200]} is not supported")
    return apply(op, *operands)


def _separated(separator: Expr, *parts: Expr) -> Expr:
    """Each part that is not NULL follows a separator, and the first separator is cut off."""
    led = (apply("coalesce", apply("concat", separator, part), constant("")) for part in parts)
    start = apply("add", apply("length", separator), constant(1))
    return apply("substr", apply("concat", constant(""), *led), start)


def _literal(expr: Expr, node: exp.Expr) -> Hashable:
    if expr.op != "constant" or expr.detail is None:
        raise UnsupportedError(f"{text(node)[:200]} needs a constant there")
    value: Hashable = expr.detail
    return value


def _whole(expr: Expr, node: exp.Expr) -> int:
    number = _literal(expr, node)
    if not isinstance(number, int) or abs(number) > _MOST_PLACES:
        raise UnsupportedError(f"{text(node)[:200]} needs a small whole number of places")
    return number


def _rounded(op: str, value: Expr, places: int) -> Expr:
    shift = constant(10 ** abs(places))
    if places < 0:
        return apply("mul", apply("integer", apply(op, apply("div", value, shift))), shift)
    return (
        apply("div", apply(op, apply("mul", value, shift)), shift) if places else apply(op, value)
    )


def _like(node: exp.Expr, bound: Bind) -> Expr:
    like, escape = (
        (node.this, word(node.expression)) if isinstance(node, exp.Escape) else (node, "")
    )
    value, pattern = bound(like.this), bound(like.expression)
    if isinstance(like, exp.ILike):
        value, pattern, escape = apply("lower", value), apply("lower", pattern), escape.lower()
    found = apply("like", value, detail=(str(_literal(pattern, node)), escape))
    return apply("not", found) if like.args.get("negate") else found


def _cast(node: exp.Cast, value: Expr) -> Expr:
    """A value that does not convert is NULL, since no row may cause an error."""
    kinds, to = exp.DataType, node.to
    if to.is_type("decimal"):
        sizes = [int(size.name) for size in to.expressions if size.name.isdecimal()] or [18, 3]
        places = min(_MOST_PLACES, sizes[1] if sizes[1:] else 0)
        return apply("decimal", _rounded("round", apply("number", value), places), detail=places)
    if ends := _NARROW.get(to.this.name):
        whole = apply("integer", value)
        fits = (
            apply(test, whole, constant(end)) for test, end in zip(("ge", "lt"), ends, strict=True)
        )
        return apply("case", apply("and", *fits), whole, NULL) if node.args.get("safe") else whole
    for op, types in (
        ("integer", kinds.INTEGER_TYPES - {kinds.Type.BIT}),
        ("double", kinds.FLOAT_TYPES),
        ("text", kinds.TEXT_TYPES),
        ("boolean", ("boolean",)),
    ):
        if to.is_type(*types):
            return apply(op, value)
    raise UnsupportedError(f"a cast to {text(to)} is not supported")

"""Binds aggregates and window functions. Variances and regressions become means and counts."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

from sqlglot import exp

from liop.sql.parse.syntax import only_arguments, read, text
from liop.sql.plain.scalars import apply
from liop.sql.refusal import UnsupportedError
from liop.sql.tree import NULL, TRUE, Call, Expr, Order, WindowFrame, constant, make

Bind = Callable[[exp.Expr], Expr]
# Makes one plain call, with the filter and the window of the call that was written.
Plain = Callable[..., Expr]

_NAMES = {
    **{name: name for name in ("count", "sum", "avg", "min", "max", "grouping", "rank", "ntile")},
    **{name: name for name in ("lag", "lead", "corr", "median", "countif", "first", "last")},
    **{name: name for name in ("mode", "weighted_avg", "product", "geomean")},
    "geometric_mean": "geomean",
    "mean": "avg",
    "argmin": "arg_min",
    "argmax": "arg_max",
    "anyvalue": "any_value",
    "logicalor": "bool_or",
    "logicaland": "bool_and",
    "approxdistinct": "distinct",
    "rownumber": "row_number",
    "denserank": "dense_rank",
    "percentrank": "percent_rank",
    "cumedist": "cume_dist",
    "firstvalue": "first_value",
    "lastvalue": "last_value",
    "percentilecont": "quantile_cont",
    "approxquantile": "quantile_cont",
    "percentiledisc": "quantile_disc",
    "quantile": "quantile_disc",
    "groupingid": "grouping",
    "variance": "var_samp",
    "variancepop": "var_pop",
    "stddev": "stddev_samp",
    "stddevsamp": "stddev_samp",
    "stddevpop": "stddev_pop",
    "sem": "sem",
    "covarsamp": "covar_samp",
    "covarpop": "covar_pop",
    **{f"regr{n}": f"regr_{n}" for n in ("slope", "intercept", "r2", "count", "avgx", "avgy")},
    **{f"regr{name}": f"regr_{name}" for name in ("sxx", "syy", "sxy")},
}
_RANKS = ("row_number", "rank", "dense_rank", "percent_rank", "cume_dist")
_ONLY_WINDOWS = (*_RANKS, "ntile", "lag", "lead", "first_value", "last_value")
_ARITY = {"count": (0, 1), "grouping": range(1, 32), "lag": (1, 2, 3), "lead": (1, 2, 3)}
_ARITY |= dict.fromkeys(_RANKS, (0,))
_COMPOSED = ("weighted_avg", "product", "geomean")
_ZERO, _ONE = constant(0), constant(1)
_NUDGE = 1e-8


def is_call(node: exp.Expr) -> bool:
    wrappers = exp.Window | exp.Filter | exp.WithinGroup | exp.IgnoreNulls | exp.AggFunc
    return isinstance(node, wrappers) or _name(node) in _NAMES


def _name(node: exp.Expr) -> str:
    return node.name.lower() if isinstance(node, exp.Anonymous) else node.key


def bind(
    whole: exp.Expr,
    bound: Bind,
    windows: Mapping[str, exp.Window],
    of_call: Callable[[str, Call], Expr],
) -> Expr:
    node, shape, op = whole, Call("", text=text(whole)[:200]), "aggregate"
    if isinstance(node, exp.Window):
        node, shape, op = node.this, _over(node, shape, bound, windows), "window"
    if isinstance(node, exp.Filter):
        node, shape = node.this, replace(shape, condition=bound(node.expression.this))
    skips_nulls, ordered = isinstance(node, exp.IgnoreNulls), list[exp.Ordered]()
    if isinstance(node, exp.IgnoreNulls | exp.WithinGroup):
        node, ordered = node.this, node.expression.expressions if node.expression else []
    if (name := _NAMES.get(_name(node))) is None or (name in _ONLY_WINDOWS and op != "window"):
        raise UnsupportedError(f"{shape.text} is not supported")
    written = [*node.iter_expressions()] if name != "count" else [node.this, *node.expressions]
    if ordered:
        written.insert(0, ordered[0].this)
    elif written and isinstance(written[0], exp.Order):
        ordered, written[0] = written[0].expressions, written[0].this
    if written and isinstance(written[0], exp.Distinct):
        listed = written[0].expressions
        is_tuple = len(listed) == 1 and isinstance(listed[0], exp.Tuple) and name == "count"
        written[:1] = listed[0].expressions if is_tuple else listed
        shape = replace(shape, distinct=name not in ("min", "max"))
    if name == "distinct":
        name, shape = "count", replace(shape, distinct=True)
    if ((shape.distinct or name == "mode") and op == "window") or (
        skips_nulls and not name.endswith("_value")
    ):
        raise UnsupportedError(f"this form of {shape.text} is not supported")

    def plain(name: str, *args: Expr, **changes: Any) -> Expr:
        return of_call(op, replace(shape, name=name, args=args, **changes))

    if name == "median" or name.startswith("quantile"):
        return _quantiles(name, written, ordered, bound, plain)
    if name == "count" and len(written) == 1 and isinstance(written[0], exp.Star):
        only_arguments(written.pop())
    args = [bound(arg) for arg in written if arg]
    pairs = name.startswith(("regr", "covar", "corr", "arg_", "weighted"))
    arity = _ARITY.get(name, (1 + pairs,))
    if shape.distinct and name in ("count", "countif", "mode", *_COMPOSED):
        arity = range(1, len(args) + 1) if name == "count" else ()
    if len(args) not in arity:
        raise UnsupportedError(f"this form of {shape.text} is not supported")
    if name in ("first", "last", "any_value"):
        return _chosen(name, args[0], ordered, bound, shape, plain)
    for one in ordered:
        bound(one.this)  # no other result depends on the order, but its keys must exist
    if skips_nulls:
        return plain(name, *args, condition=apply("not", apply("is_null", args[0])))
    return _by_plain_calls(name, args, shape, plain)


def _by_plain_calls(name: str, args: list[Expr], shape: Call, plain: Plain) -> Expr:
    if name == "countif":
        return plain("count", condition=apply("and", shape.condition, args[0]))
    if name == "weighted_avg":
        weight = apply("case", apply("is_null", args[0]), NULL, args[1])
        return apply("div", plain("sum", apply("mul", *args)), plain("sum", weight))
    if name == "geomean":
        return apply("exp", plain("avg", apply("ln", args[0])))
    if name == "product":
        return _product(args[0], shape, plain)
    if name in ("bool_or", "bool_and"):
        return plain("max" if name == "bool_or" else "min", apply("boolean", args[0]))
    if name.startswith(("var_", "stddev_", "sem")):
        return _moments(name, args[0], args[0], shape, plain)
    if name.startswith(("regr", "covar", "corr")):
        return _moments(name, args[0], args[1], shape, plain)
    if name == "count" and args and all(a.op == "constant" and a is not NULL for a in args):
        return plain(name, *args) if shape.distinct else plain(name)
    return plain(name, *args)


def _product(value: Expr, shape: Call, plain: Plain) -> Expr:
    zeros, negatives = (
        plain("count", condition=apply("and", shape.condition, apply(test, value, _ZERO)))
        for test in ("eq", "lt")
    )
    sign = apply("sub", _ONE, apply("mul", constant(2), apply("mod", negatives, constant(2))))
    size = apply("exp", plain("sum", apply("ln", apply("abs", value))))
    return apply("case", apply("gt", zeros, _ZERO), constant(0.0), apply("mul", sign, size))


def _moments(name: str, y: Expr, x: Expr, shape: Call, plain: Plain) -> Expr:
    both = [apply("not", apply("is_null", one)) for one in (x, y)]
    paired = shape.condition if x is y else apply("and", shape.condition, *both)
    # Distances from a public centre are small, and so is the noise on their products.
    dx, dy = make("centred", x), make("centred", y)

    def mean(value: Expr) -> Expr:
        return plain("avg", value, condition=paired)

    def covariance(a: Expr, b: Expr) -> Expr:
        spread = apply("sub", mean(apply("mul", a, b)), apply("mul", mean(a), mean(b)))
        return apply("clip", spread, detail=(0, None)) if a is b else spread

    def ratio(a: Expr, b: Expr) -> Expr:
        return apply("div", a, b)

    count = plain("count", x, condition=paired)
    of_sample = ratio(count, apply("sub", count, _ONE))
    xy, xx, yy = covariance(dx, dy), covariance(dx, dx), covariance(dy, dy)
    r = apply("clip", ratio(xy, apply("sqrt", apply("mul", xx, yy))), detail=(-1, 1))
    flat = apply("and", apply("eq", yy, _ZERO), apply("gt", xx, _ZERO))
    return {
        **dict.fromkeys(("var_pop", "covar_pop"), xy),
        **dict.fromkeys(("var_samp", "covar_samp"), apply("mul", xy, of_sample)),
        "stddev_pop": apply("sqrt", xx),
        "stddev_samp": apply("sqrt", apply("mul", xx, of_sample)),
        "sem": apply("sqrt", ratio(xx, count)),
        "corr": r,
        "regr_r2": apply("case", flat, constant(1.0), apply("mul", r, r)),
        "regr_slope": ratio(xy, xx),
        "regr_intercept": apply("sub", mean(y), apply("mul", ratio(xy, xx), mean(x))),
        "regr_count": count,
        "regr_avgx": mean(x),
        "regr_avgy": mean(y),
        **{f"regr_s{n}": apply("mul", count, m) for n, m in (("xx", xx), ("yy", yy), ("xy", xy))},
    }[name]


def _quantiles(
    name: str, written: list[exp.Expr], ordered: list[exp.Ordered], bound: Bind, plain: Plain
) -> Expr:
    value, *rest = written
    if len(rest) != (name != "median") or ordered[1:]:
        raise UnsupportedError("a quantile takes a value and a share, as QUANTILE_CONT(x, 0.9)")

    def quantile(share: Any) -> Expr:
        if not isinstance(share, int | float | Decimal) or not 0 <= share <= 1:
            raise UnsupportedError("a quantile's share is a constant between 0 and 1")
        if ordered and ordered[0].args.get("desc"):
            # From the top, a share that falls between two rows takes the higher one.
            share = min(1, float(1 - share) + _NUDGE * (name == "quantile_disc"))
        return plain(name if rest else "quantile_cont", bound(value), detail=float(share))

    if rest and isinstance(rest[0], exp.Array):
        return make("list", *(quantile(bound(one).detail) for one in rest[0].expressions))
    return quantile(bound(rest[0]).detail if rest else 0.5)


def _chosen(
    name: str, value: Expr, ordered: list[exp.Ordered], bound: Bind, shape: Call, plain: Plain
) -> Expr:
    if not ordered:
        return plain("first" if name == "any_value" else f"{name}_value", value)
    if ordered[1:] or name == "any_value":
        raise UnsupportedError("FIRST and LAST order by one key; ROW_NUMBER takes several")
    greatest = bool(ordered[0].args.get("desc")) != (name == "last")
    key = bound(ordered[0].this)
    extreme = plain("arg_max" if greatest else "arg_min", value, key, detail="null")
    # ARG_MIN passes over a row whose key is NULL, which ORDER BY puts at one end.
    keyless = apply("and", shape.condition, apply("is_null", key))
    of_keyless = plain(f"{name}_value", value, condition=keyless)
    if bool(ordered[0].args.get("nulls_first")) == (name == "first"):
        return apply(
            "case", apply("gt", plain("count", condition=keyless), _ZERO), of_keyless, extreme
        )
    return apply("case", apply("gt", plain("count", key), _ZERO), extreme, of_keyless)


def _over(node: exp.Window, shape: Call, bound: Bind, windows: Mapping[str, exp.Window]) -> Call:
    only_arguments(node, "this", "partition_by", "order", "spec", "alias", "over")
    parts = dict(node.args)
    for _ in range(len(windows) + 1):
        if base := parts.pop("alias", None):
            if base.name.lower() not in windows:
                raise UnsupportedError(f"there is no window {text(base)}")
            parts = read(windows[base.name.lower()]).args | {k: v for k, v in parts.items() if v}
    order = tuple(
        Order(bound(one.this), bool(one.args.get("desc")), bool(one.args.get("nulls_first")))
        for one in (parts.get("order") or exp.Order()).expressions
    )
    frame = WindowFrame()
    if spec := parts.get("spec"):
        only_arguments(spec, "kind", "start", "start_side", "end", "end_side")
        if spec.text("kind").upper() not in ("ROWS", "RANGE"):
            raise UnsupportedError("a window's frame counts ROWS or a RANGE")
        ends = (_end(spec, side, bound) for side in ("start", "end"))
        frame = WindowFrame(spec.text("kind").upper() == "RANGE", *ends)
        offsets = [end for end in (frame.start, frame.end) if end]
        if offsets and (len(order) != 1 if frame.by_value else {*map(type, offsets)} != {int}):
            raise UnsupportedError("RANGE needs one key in ORDER BY, and ROWS a whole number")
    partition = tuple(map(bound, parts.get("partition_by") or ()))
    return replace(shape, partition=partition, order=order, frame=frame, condition=TRUE)


def _end(spec: exp.Expr, side: str, bound: Bind) -> Any:
    written = spec.args.get(side) or "CURRENT ROW"
    if isinstance(written, str):
        return None if written.upper() == "UNBOUNDED" else 0
    distance = bound(written)
    if distance.op != "constant" or distance is NULL:
        raise UnsupportedError("a window's frame ends at a constant distance")
    is_before = spec.text(f"{side}_side").upper() == "PRECEDING"
    return (apply("neg", distance) if is_before else distance).detail

"""Binds expressions: from sqlglot's many nodes to the few operations that the tree has."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal, InvalidOperation

from sqlglot import exp

from liop.sql.parse import calls, functions, stages
from liop.sql.parse.scopes import Scope
from liop.sql.parse.syntax import only_arguments, read, text
from liop.sql.plain.scalars import apply
from liop.sql.refusal import UnsupportedError, spend
from liop.sql.tree import (
    NULL,
    TRUE,
    Call,
    Column,
    Expr,
    Relation,
    Source,
    conjuncts,
    constant,
    make,
    reference,
)

Query = Callable[[exp.Expr, Scope], Relation]

_COMPARISONS: dict[type, str] = {
    exp.EQ: "eq",
    exp.NEQ: "ne",
    exp.LT: "lt",
    exp.LTE: "le",
    exp.GT: "gt",
    exp.GTE: "ge",
}
_OPPOSITES = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_MAX_DIGITS = 100


class Expressions:
    def __init__(self, scope: Scope, query: Query, windows: Sequence[exp.Window] = ()) -> None:
        self.aliases: dict[str, Expr] = {}
        self.windows = {window.name.lower(): window for window in windows}
        self._scope = scope
        self._query = query
        self._alias_first: Callable[[Column], bool] = lambda _: False

    @staticmethod
    def of_call(op: str, call: Call) -> Expr:
        return make(op, *call.exprs, detail=call)

    def bind(self, node: exp.Expr, alias_first: Callable[[Column], bool] | None = None) -> Expr:
        """An alias goes before a column for which `alias_first` holds, and after any other."""
        spend(15)
        before, self._alias_first = self._alias_first, alias_first or self._alias_first
        try:
            if calls.is_call(node):
                self._alias_first = before if isinstance(node, exp.Window) else lambda _: False
                return calls.bind(node, self.bind, self.windows, self.of_call)
            return self._leaf(node) or self._condition(node) or functions.bind(node, self.bind)
        finally:
            self._alias_first = before

    def _leaf(self, node: exp.Expr) -> Expr | None:
        match node:
            case exp.Paren():
                return self.bind(node.this)
            case exp.Column() if not node.is_star:
                return self._column(read(node))
            case exp.Column(parent=exp.Count()) if node.table.lower() in self._scope.tables:
                only_arguments(read(node).this)
                return constant(1)
            case exp.Null():
                return NULL
            case exp.Boolean():
                return constant(bool(node.this))
            case exp.Literal():
                return constant(node.name if node.is_string else _number(node.name))
            case exp.Subquery() | exp.Select():
                return make("scalar", detail=self._subquery(node, 1))
            case exp.Exists():
                only_arguments(node, "this")
                return make("exists", detail=self._subquery(node.this))
            case exp.Placeholder() | exp.Parameter():
                raise UnsupportedError("the query has a parameter, and no value was given for it")
        return None

    def _column(self, node: exp.Column) -> Expr:
        own = self._scope.find(node, outwards=False)
        alias = None if node.table else self.aliases.get(node.name.lower())
        if alias and (own is None or self._alias_first(own)):
            return alias
        if column := own or self._scope.find(node):
            return reference(column)
        raise self._scope.unknown(node)

    def _subquery(self, node: exp.Expr, width: int | None = None) -> Relation:
        relation = self._query(node, self._scope)
        if width and len(relation.columns) != width:
            raise UnsupportedError(f"a subquery has {len(relation.columns)} columns, not {width}")
        return relation

    def _among(self, left: exp.Expr, query: exp.Expr) -> Expr:
        parts = _parts(left)
        relation = self._subquery(query, len(parts))
        relation.is_only_tested = _is_only_tested(left)
        if parts[1:] and relation.stage == "public" and not relation.is_only_tested:
            # A lookup finds the rows that match, and not those that may match but for a NULL.
            return self._any("eq", left, relation)
        return make("in_query", *map(self.bind, parts), detail=relation)

    def _any(self, op: str, left: exp.Expr, relation: Relation) -> Expr:
        """Whether the comparison holds for one of the rows. NULL if it may."""
        values = list(map(self.bind, _parts(left)))
        if any(not value.ops.isdisjoint(("aggregate", "window")) for value in values):
            if op == "eq":
                raise UnsupportedError(
                    f"this IN cannot take the aggregate or window in {text(left)[:200]}; "
                    "select that in a subquery first"
                )
            return _beyond_extremes(op, values[0], relation)
        pairs = zip(values, relation.columns, strict=True)
        test = apply("and", *(apply(op, value, reference(column)) for value, column in pairs))
        holds, may_hold = (
            make("exists", detail=stages.block([Source(relation)], conjuncts(one)))
            for one in (test, apply("is_null", test))
        )
        return apply("case", holds, TRUE, may_hold, NULL, constant(False))

    def _in_list(self, left: exp.Expr, written: list[exp.Expr]) -> Expr:
        if isinstance(left, exp.Tuple):
            return apply("or", constant(False), *(self._same(left, one) for one in written))
        value, items = self.bind(left), list(map(self.bind, written))
        if items and all(item.op == "constant" for item in items):
            return apply("in", value, detail=frozenset(item.detail for item in items))
        return apply("or", constant(False), *(apply("eq", value, item) for item in items))

    def _same(self, left: exp.Expr, right: exp.Expr) -> Expr:
        """NULL is the same as NULL, as it is for DuckDB wherever it compares lists of values."""
        ours, theirs = ([*map(self.bind, _parts(side))] for side in (left, right))
        if len(ours) != len(theirs) or not ours:
            raise UnsupportedError(f"{text(left)[:200]} and {text(right)[:200]} differ in length")
        tests = list(map(stages.same, ours, theirs))
        return apply("and", *tests) if tests[1:] else tests[0]

    def _condition(self, node: exp.Expr) -> Expr | None:
        bind = self.bind
        match node:
            case exp.And() | exp.Or():
                return apply(node.key, *map(bind, node.flatten()))
            case exp.Not():
                return apply("not", bind(node.this))
            case exp.EQ(expression=exp.Any(this=exp.Paren(this=exp.Array() as items))):
                return self._in_list(node.this, items.expressions)
            case _ if type(node) in _COMPARISONS and (listed := _quantified(node.expression)):
                (connective, items), op = listed, _COMPARISONS[type(node)]
                value, empty = bind(node.this), constant(connective == "and")
                return apply(connective, empty, *(apply(op, value, bind(one)) for one in items))
            case exp.ArrayContains(this=exp.Array(expressions=items)):
                value = bind(node.expression)
                found = apply("coalesce", self._in_list(node.expression, items), constant(False))
                return apply("case", apply("is_null", value), NULL, found)
            case exp.EQ(expression=exp.Any() as any_):
                return self._among(node.this, any_.this)
            case exp.NEQ(expression=exp.All() as all_):
                return apply("not", self._among(node.this, all_.this))
            case _ if type(node) in _COMPARISONS and isinstance(node.this, exp.Tuple):
                if not isinstance(node, exp.EQ | exp.NEQ):
                    raise UnsupportedError(f"{text(node)[:200]} is not supported")
                same = self._same(node.this, node.expression)
                return same if isinstance(node, exp.EQ) else apply("not", same)
            case _ if type(node) in _COMPARISONS and isinstance(node.expression, exp.Any | exp.All):
                op = _COMPARISONS[type(node)]
                relation = self._subquery(node.expression.this, 1)
                if isinstance(node.expression, exp.Any):
                    return self._any(op, node.this, relation)
                return apply("not", self._any(_OPPOSITES[op], node.this, relation))
            case _ if type(node) in _COMPARISONS:
                return apply(_COMPARISONS[type(node)], bind(node.this), bind(node.expression))
            case exp.Between():
                only_arguments(node, "this", "low", "high")
                value, low, high = (bind(node.args[name]) for name in ("this", "low", "high"))
                return apply("and", apply("ge", value, low), apply("le", value, high))
            case exp.In() if node.args.get("query"):
                return self._among(node.this, node.args["query"])
            case exp.In():
                only_arguments(node, "this", "expressions")
                return self._in_list(node.this, node.expressions)
            case exp.Is(expression=exp.Null() | exp.Boolean() as wanted):
                only_arguments(node, "this", "expression", "negate")
                found = apply("is_null", value := bind(node.this))
                if isinstance(wanted, exp.Boolean):
                    holds = apply("not", apply("not", value) if wanted.this else value)
                    found = apply("coalesce", holds, constant(False))
                return apply("not", found) if node.args.get("negate") else found
            case exp.NullSafeEQ() | exp.NullSafeNEQ():
                same = self._same(node.this, node.expression)
                return same if isinstance(node, exp.NullSafeEQ) else apply("not", same)
            case exp.Case() | exp.If():
                return apply("case", *self._branches(node))
            case exp.Nullif():
                value = bind(node.this)
                return apply("case", apply("eq", value, bind(node.expression)), NULL, value)
        return None

    def _branches(self, node: exp.Case | exp.If) -> list[Expr]:
        """Each condition and its result in turn, and last the result when none holds."""
        subject = self.bind(node.this) if isinstance(node, exp.Case) and node.this else None
        found = []
        for branch in node.args.get("ifs") or [node]:
            when = self.bind(branch.this)
            found += [
                apply("eq", subject, when) if subject else when,
                self.bind(branch.args["true"]),
            ]
        default = node.args.get("default") or node.args.get("false")
        return [*found, self.bind(default) if default else NULL]


def _beyond_extremes(op: str, value: Expr, relation: Relation) -> Expr:
    """ANY, for an aggregate or a window, which cannot be moved into the subquery."""
    if relation.stage == "person" and not relation.is_tied:
        raise UnsupportedError("ANY and ALL cannot compare with the rows of all people")

    def overall(name: str, *args: Expr) -> Expr:
        calls = {Column(name): Call(name, args)}
        return make("scalar", detail=stages.aggregate(relation, {}, calls))

    own, rows = reference(relation.columns[0]), overall("count")
    ends = {"l": ("max",), "g": ("min",), "n": ("min", "max")}[op[0]]
    holds = apply("or", *(apply(op, value, overall(end, own)) for end in ends))
    unsure = apply("case", apply("lt", overall("count", own), rows), NULL, constant(False))
    return apply("and", apply("gt", rows, constant(0)), apply("or", holds, unsure))


def _quantified(node: exp.Expr) -> tuple[str, list[exp.Expr]] | None:
    """For ANY or ALL of a list that is written out: what joins the comparisons, and the items."""
    match node:
        case exp.Any(this=exp.Paren(this=exp.Array(expressions=items))):
            return "or", items
        case exp.Anonymous(expressions=[exp.Array(expressions=items)]):
            connective = {"some": "or", "all": "and"}.get(node.name.lower())
            return (connective, items) if connective else None
    return None


def _parts(node: exp.Expr) -> list[exp.Expr]:
    return node.expressions if isinstance(node, exp.Tuple) else [node]


def _is_only_tested(left: exp.Expr) -> bool:
    """Whether false and NULL come to the same, for the comparison that has this left side."""
    node = left.parent or left
    while isinstance(node.parent, exp.And | exp.Or | exp.Paren):
        node = node.parent
    if isinstance(node.parent, exp.If):
        has_subject = isinstance(node.parent.parent, exp.Case) and node.parent.parent.this
        return node.arg_key == "this" and not has_subject
    return isinstance(node.parent, exp.Where | exp.Join | exp.Having | exp.Qualify | exp.CountIf)


def _number(written: str) -> int | Decimal | float:
    try:
        number = Decimal(written)
    except InvalidOperation:
        raise UnsupportedError(f"{written!r} is not a number") from None
    if not number.is_finite() or abs(number.adjusted()) > _MAX_DIGITS:
        raise UnsupportedError(f"{text(exp.Literal.string(written[:40]))} is too large or small")
    if re.fullmatch(r"[\d_]+", written):
        return int(number)
    return float(number) if "e" in written.lower() else number

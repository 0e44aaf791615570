"""Binds one SELECT's clauses, in the order in which SQL applies them."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from sqlglot import exp

from liop.sql.parse import joins, stages
from liop.sql.parse.expressions import Expressions, Query
from liop.sql.parse.regrouping import regrouped
from liop.sql.parse.scopes import Scope
from liop.sql.parse.syntax import only_arguments, quoted, read, text, word
from liop.sql.refusal import UnsupportedError
from liop.sql.tree import (
    Aggregate,
    Call,
    Column,
    Expr,
    Order,
    Relation,
    Source,
    column_for,
    conjuncts,
    reference,
)

_CLAUSES = (
    *("with_", "expressions", "distinct", "from_", "joins", "where", "group", "having"),
    *("windows", "qualify", "order", "limit", "offset"),
)
_MOST_GROUPINGS = 64
_PASSING_ON = (
    *("min", "max", "first", "arg_min", "arg_max"),
    *("lag", "lead", "first_value", "last_value"),
)
Outputs = list[tuple[str, Expr]]


class Select:
    def __init__(self, node: exp.Expr, scope: Scope, query: Query) -> None:
        self._node = node
        self._scope = scope
        self._exprs = Expressions(scope, query, node.args.get("windows") or [])

    def bind(self, sources: list[Source], joined_on: list[Expr]) -> Relation:
        node = self._node
        only_arguments(node, *_CLAUSES)
        outputs = self._outputs()
        where = self._condition("where")
        relation, unmatched = joins.joined(sources, [*joined_on, *_rows_only(where, "WHERE")])
        groupings = self._groupings(outputs)
        grouped = {c for keys in groupings or () for key in keys for c in key.columns}
        having = self._condition("having", lambda column: column not in grouped)
        qualify, order = self._condition("qualify"), self.order(outputs)
        distinct = node.args.get("distinct")
        on = distinct and distinct.args.get("on")
        firsts = [self._item(key, outputs) for key in on.expressions or [on]] if on else []

        lists = [[e for _, e in outputs], having, qualify, [one.expr for one in order], firsts]
        if groupings or having or any("aggregate" in e.ops for exprs in lists for e in exprs):
            whole = _group(relation, groupings or [()], lists)
            relation = unmatched.grouped(whole) if unmatched else regrouped(whole)
            relation = stages.block([Source(relation)], lists[1]) if having else relation
        elif unmatched:
            raise stages.UnmatchedError
        relation = _add_windows(relation, lists)
        selected, _, qualify, sort_keys, firsts = lists
        relation = stages.block([Source(relation)], qualify) if qualify else relation
        order = [replace(one, expr=expr) for one, expr in zip(order, sort_keys, strict=True)]
        if firsts:
            relation = stages.first_rows(relation, tuple(firsts), tuple(order), slice(1))
        elif distinct:
            lists = [selected, sort_keys]
            relation = _group(relation, [tuple(selected)], lists)
            selected = lists[0]
            order = [replace(one, expr=expr) for one, expr in zip(order, lists[1], strict=True)]
        if order or paging(node) != slice(None):
            relation = stages.sort(relation, order, paging(node))
        named = zip(outputs, selected, strict=True)
        return stages.project(relation, {column_for(name, e): e for (name, _), e in named})

    def order(self, outputs: Outputs) -> list[Order]:
        order = []
        for item in (self._node.args.get("order") or exp.Order()).expressions:
            only_arguments(item, "this", "desc", "nulls_first")
            if isinstance(item.this, exp.Var) and item.name.upper() == "ALL":
                exprs = [expr for _, expr in outputs]
            else:
                exprs = [self._item(item.this, outputs, output_first=True)]
            way = bool(item.args.get("desc")), bool(item.args.get("nulls_first"))
            order += [Order(expr, *way) for expr in exprs]
        return order

    def _outputs(self) -> Outputs:
        outputs: Outputs = []
        for item in self._node.expressions:
            if isinstance(item, exp.Star | exp.Column) and item.is_star:
                outputs += self._star(item)
                continue
            expr = self._exprs.bind(item.unalias())
            if item.alias:
                self._exprs.aliases[item.alias.lower()] = expr
            is_plain = isinstance(item, exp.Column) and expr.op == "column"
            outputs.append((item.alias or (expr.detail.name if is_plain else text(item)), expr))
        if not outputs:
            raise UnsupportedError("the SELECT lists nothing")
        return outputs

    def _star(self, item: exp.Star | exp.Column) -> Outputs:
        star, columns = item, self._scope.columns
        if isinstance(item, exp.Column):
            if item.table.lower() not in self._scope.tables:
                raise self._scope.unknown(item)
            star, columns = read(item).this, self._scope.tables[item.table.lower()]
        only_arguments(star, "except_", "replace")
        left_out = {word(one).lower() for one in star.args.get("except_") or ()}
        kept = [(name, reference(c)) for name, c in columns if name.lower() not in left_out]
        for one in star.args.get("replace") or ():
            places = [n for n, (name, _) in enumerate(kept) if name.lower() == one.alias.lower()]
            if len(places) != 1:
                raise UnsupportedError("REPLACE must name one column, as in x + 1 AS x")
            kept[places[0]] = one.alias, self._exprs.bind(one.this)
        return kept

    def _condition(
        self, clause: str, alias_first: Callable[[Column], bool] = lambda _: False
    ) -> list[Expr]:
        written = self._node.args.get(clause)
        return conjuncts(self._exprs.bind(written.this, alias_first)) if written else []

    def _item(self, node: exp.Expr, outputs: Outputs, *, output_first: bool = False) -> Expr:
        if isinstance(node, exp.Literal) and node.is_int:
            if not 1 <= _count(node) <= len(outputs):
                raise UnsupportedError(f"the SELECT list has no item {node.name}")
            return outputs[_count(node) - 1][1]
        if isinstance(node, exp.Column) and not node.table:
            named = [expr for name, expr in outputs if name.lower() == node.name.lower()]
            if named and output_first:
                read(node)
                return named[0]
        return self._exprs.bind(node)

    def _groupings(self, outputs: Outputs) -> list[tuple[Expr, ...]] | None:
        if not (group := self._node.args.get("group")):
            return None
        only_arguments(group, "expressions", "all", "rollup", "cube", "grouping_sets")
        if group.args.get("all"):
            only_arguments(group, "all")
            return [tuple(e for _, e in outputs if e.ops.isdisjoint(("aggregate", "window")))]

        def keys(node: exp.Expr) -> tuple[Expr, ...]:
            parts = node.expressions if isinstance(node, exp.Tuple) else [node]
            return tuple(_rows_only([self._item(part, outputs) for part in parts], "GROUP BY"))

        def choices(node: exp.Expr) -> list[tuple[Expr, ...]]:
            if isinstance(node, exp.GroupingSets):
                return [one for part in node.expressions for one in choices(part)]
            if not isinstance(node, exp.Rollup | exp.Cube):
                return [keys(node)]
            if not (parts := list(map(keys, node.expressions))):
                raise UnsupportedError(f"write {node.key.upper()} (...) around its keys")
            if isinstance(node, exp.Rollup):
                return [sum(parts[:size], ()) for size in range(len(parts), -1, -1)]
            return _combined([[part, ()] for part in parts])

        names = ("expressions", "rollup", "cube", "grouping_sets")
        return _combined([choices(node) for name in names for node in group.args.get(name) or ()])


def paging(node: exp.Expr) -> slice:
    start, length = (node.args.get(name) for name in ("offset", "limit"))
    for clause in filter(None, (start, length)):
        only_arguments(clause, "expression", "count", "direction", "limit_options")
        only_arguments(clause.args.get("limit_options") or exp.LimitOptions(), "rows")
    first = _count(start.expression) if start else None
    if not length:
        return slice(first, None)
    written = length.expression or length.args.get("count") or exp.Literal.number(1)
    return slice(first, (first or 0) + _count(written))


def _count(node: exp.Expr) -> int:
    if not (isinstance(node, exp.Literal) and node.name.isdecimal() and len(node.name) < 16):
        raise UnsupportedError(f"{text(node)} must be a whole number")
    return int(node.name)


def _combined(choices: Sequence[Sequence[tuple[Expr, ...]]]) -> list[tuple[Expr, ...]]:
    found = list(itertools.islice(itertools.product(*choices), _MOST_GROUPINGS + 1))
    if len(found) > _MOST_GROUPINGS:
        raise UnsupportedError(f"GROUP BY makes more than {_MOST_GROUPINGS} groupings")
    return [sum(parts, ()) for parts in found]


def _rows_only(exprs: list[Expr], clause: str) -> list[Expr]:
    if any(not expr.ops.isdisjoint(("aggregate", "window")) for expr in exprs):
        raise UnsupportedError(f"{clause} cannot hold an aggregate or a window")
    return exprs


def _result(call: Call) -> Column:
    column = Column(call.text)
    if call.name in _PASSING_ON:
        passed = column_for(call.text, call.args[0])
        column = replace(passed, is_optional=passed.is_optional or call.name in ("lag", "lead"))
    return column


def _group(
    source: Relation, groupings: list[tuple[Expr, ...]], lists: list[list[Expr]]
) -> Aggregate:
    """Afterwards the expressions in `lists` refer to the groups."""
    keys = stages.key_columns(key for grouping in groupings for key in grouping)
    columns = {expr: column for column, expr in keys.items()}
    calls: dict[Call, Column] = {}
    ungrouped = set(source.columns) - keys.keys()

    def rule(expr: Expr) -> Expr | None:
        if expr in columns:
            return reference(columns[expr])
        if expr.op == "aggregate":
            call: Call = expr.detail
            _rows_only(list(call.exprs), call.text)
            if call.name == "grouping":
                if not all(arg in columns for arg in call.args):
                    raise UnsupportedError(f"{call.text} takes only keys of GROUP BY")
                call = replace(call, args=(), detail=tuple(columns[arg] for arg in call.args))
            return reference(calls.setdefault(call, _result(call)))
        if expr.op == "window":
            return Expressions.of_call("window", expr.detail.mapped(lambda e: e.rewritten(rule)))
        if (expr.op == "column" or isinstance(expr.detail, Relation)) and (
            loose := (expr.detail.outer_columns if expr.op != "column" else expr.columns)
            & ungrouped
        ):
            raise UnsupportedError(
                f"{quoted(min(column.name for column in loose))} would show single rows; "
                "it must be in GROUP BY, or inside an aggregate"
            )
        return None

    lists[:] = [[expr.rewritten(rule) for expr in exprs] for exprs in lists]
    sets = [frozenset(columns[key] for key in grouping) for grouping in groupings]
    by_column = {column: call for call, column in calls.items()}
    return stages.aggregate(source, keys, by_column, sets if sets[1:] else None)


def _add_windows(source: Relation, lists: list[list[Expr]]) -> Relation:
    calls: dict[Call, Column] = {}

    def rule(expr: Expr) -> Expr | None:
        if expr.op != "window":
            return None
        _rows_only(list(expr.detail.exprs), expr.detail.text)
        return reference(calls.setdefault(expr.detail, _result(expr.detail)))

    lists[:] = [[expr.rewritten(rule) for expr in exprs] for exprs in lists]
    for shape in dict.fromkeys((call.partition, call.order) for call in calls):
        alike = {c: call for call, c in calls.items() if (call.partition, call.order) == shape}
        source = stages.window(source, alike)
    return source

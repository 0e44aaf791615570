"""Binds whole queries: their tables, joins, common tables and set operations."""

from sqlglot import exp

from liop.key_columns import key_columns
from liop.sql.parse import stages
from liop.sql.parse.expressions import Expressions
from liop.sql.parse.joins import full, nearest
from liop.sql.parse.scopes import CommonTable, Named, Scope, listed, pick
from liop.sql.parse.select import Select, paging
from liop.sql.parse.set_operations import set_operation
from liop.sql.parse.syntax import only_arguments, quoted, read, text
from liop.sql.plain.moments import Interval
from liop.sql.plain.scalars import apply
from liop.sql.refusal import UnsupportedError, spend
from liop.sql.tree import (
    NULL,
    Column,
    Expr,
    Relation,
    Role,
    Scan,
    Source,
    conjuncts,
    constant,
    make,
    reference,
)
from liop_protocol.stored.dataset import Dataset

_PAGING = ("order", "limit", "offset")


class Binder:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._keys = key_columns(dataset)

    def query(self, node: exp.Expr, outer: Scope) -> Relation:
        """`outer` holds the tables of enclosing queries."""
        spend(100)
        visible = dict(outer.common_tables)
        if written := node.args.get("with_"):
            only_arguments(written, "expressions")
            for table in written.expressions:
                visible[table.alias.lower()] = CommonTable(table, dict(visible))
        scope = Scope(outer, visible)
        match node:
            case exp.Select(expressions=[item]) if _only_unnests(node):
                only_arguments(read(node), "expressions")
                only_arguments(item.unalias(), "this")
                relation = self._unnested(item.unalias().this, scope)
                relation.columns[0].name = item.alias or text(item)
                return relation
            case exp.Select():
                read(node)
                sources, where = self._from(node, scope)
                return Select(node, scope, self.query).bind(sources, where)
            case exp.Subquery():
                only_arguments(node, "this", "alias", "with_", *_PAGING)
                return self._ordered(node, self.query(node.this, scope), scope)
            case exp.SetOperation():
                only_arguments(node, "this", "expression", "distinct", "by_name", "with_", *_PAGING)
                sides = [self.query(node.this, scope), self.query(node.expression, scope)]
                return self._ordered(node, set_operation(node, sides), scope)
            case exp.Values():
                return stages.union(
                    [self._row(row.expressions or [row], scope) for row in node.expressions]
                )
        raise UnsupportedError("only SELECT is supported")

    def _row(self, cells: list[exp.Expr], scope: Scope) -> Relation:
        exprs = map(Expressions(scope, self.query).bind, cells)
        outputs = {Column(f"col{number}"): expr for number, expr in enumerate(exprs)}
        return stages.project(stages.block([], []), outputs)

    def _ordered(self, node: exp.Expr, relation: Relation, scope: Scope) -> Relation:
        if not any(node.args.get(name) for name in _PAGING):
            return relation
        scope.add("", [(column.name, column) for column in relation.columns])
        select = Select(node, scope, self.query)
        order = select.order([(one.name, reference(one)) for one in relation.columns])
        return stages.sort(relation, order, paging(node))

    def _from(self, select: exp.Select, scope: Scope) -> tuple[list[Source], list[Expr]]:
        if not (first := select.args.get("from_")):
            return [], []
        return self._joined(first.this, select.args.get("joins") or [], scope)

    def _joined(
        self, first: exp.Expr, joins: list[exp.Join], scope: Scope
    ) -> tuple[list[Source], list[Expr]]:
        sources, where = [Source(self._source(first, scope))], list[Expr]()
        # A comma binds less tightly than JOIN, so what stands before it is on neither side.
        apart, tests_apart = list[Source](), list[Expr]()
        for join in joins:
            only_arguments(join, "this", "on", "using", "side", "kind", "method")
            is_nearest = (
                join.method == "ASOF" and join.side in ("", "LEFT") and not join.args.get("using")
            )
            if join.method not in ("", "NATURAL") and not is_nearest:
                raise UnsupportedError(f"this form of {join.method} JOIN is not supported")
            before, tables = scope.columns, dict(scope.tables)
            joined = self._source(join.this, scope)
            shared = self._using(join, before, scope)
            on = [make("eq", reference(kept), reference(other)) for kept, other in shared]
            if written := join.args.get("on"):
                on += conjuncts(Expressions(scope, self.query).bind(written))
            if is_nearest:
                joined, on = nearest(joined, on), []
            if join.kind in ("SEMI", "ANTI"):
                found = make("exists", detail=stages.block([Source(joined)], on))
                where.append(found if join.kind == "SEMI" else make("not", found))
                scope.columns, scope.tables = before, tables
            elif join.side == "FULL":
                left = stages.block(sources, where)
                both = full(left, joined, on, shared)
                _replace_columns(scope, [*left.columns, *joined.columns], shared, both.columns)
                sources, where = [Source(both)], []
            elif join.side == "RIGHT":
                left = stages.block(sources, where)
                sources, where = [Source(joined), Source(left, tuple(on))], []
            elif not (join.side or join.kind or join.method or on or written):
                apart, tests_apart = apart + sources, tests_apart + where
                sources, where = [Source(joined)], []
            else:
                sources.append(Source(joined, tuple(on) if join.side else None))
                where += [] if join.side else on
        return apart + sources, tests_apart + where

    def _using(self, join: exp.Join, left: Named, scope: Scope) -> list[tuple[Column, Column]]:
        """The pairs of columns that must be equal."""
        right = scope.columns[len(left) :]
        names = [one.name for one in join.args.get("using") or ()]
        if join.method == "NATURAL":
            names = [name for name, _ in right if pick(left, name)]
        pairs = []
        for name in names:
            kept, other = pick(left, name), pick(right, name)
            if not (kept and other):
                raise UnsupportedError(f"USING needs a column {quoted(name)} on both sides")
            pairs.append((kept, other))
            shown = other if join.side == "RIGHT" else kept
            scope.columns = [
                (n, shown if c is kept else c) for n, c in scope.columns if c is not other
            ]
        return pairs

    def _source(self, node: exp.Expr, scope: Scope) -> Relation:
        """Adds its columns to `scope`."""
        if isinstance(node, exp.Subquery) and not node.alias and _is_join(node.this):
            own = Scope(scope.outer, scope.common_tables)
            only_arguments(node, "this")
            # Taken off while it is bound, and put back for the next use of a common table.
            joins = node.this.args.pop("joins", None) or []
            relation: Relation = stages.block(*self._joined(node.this, joins, own))
            node.this.args["joins"] = joins
            scope.tables, scope.columns = scope.tables | own.tables, scope.columns + own.columns
            return relation
        if isinstance(node, exp.Table) and isinstance(node.this, exp.GenerateSeries):
            only_arguments(node, "this", "alias")
            relation = _series(node.this, Expressions(scope, self.query))
        elif isinstance(node, exp.Unnest) and len(node.expressions) == 1:
            only_arguments(node, "expressions", "alias")
            relation = self._unnested(node.expressions[0], scope)
        elif isinstance(node, exp.Table):
            only_arguments(node, "this", "db", "catalog", "alias")
            relation = self._table(node, scope)
        elif isinstance(node, exp.Lateral | exp.Subquery | exp.Values):
            only_arguments(node, "this", "expressions", "alias", "with_", *_PAGING)
            # DuckDB lets any subquery name the tables before it.
            before = Scope(scope.outer, scope.common_tables, dict(scope.tables), scope.columns)
            relation = self.query(node.this if isinstance(node, exp.Lateral) else node, before)
        else:
            raise UnsupportedError(f"{text(node)} cannot be used as a table")
        _rename(relation, node)
        scope.add(node.alias_or_name, [(column.name, column) for column in relation.columns])
        return relation

    def _unnested(self, items: exp.Expr, scope: Scope) -> Relation:
        if isinstance(items, exp.GenerateSeries):
            relation = _series(items, Expressions(scope, self.query))
        elif isinstance(items, exp.Array) and items.expressions:
            relation = stages.union([self._row([one], scope) for one in items.expressions])
        else:
            raise UnsupportedError("UNNEST takes a list that is written out, or a series")
        relation.columns[0].name = "unnest"
        return relation

    def _table(self, node: exp.Table, scope: Scope) -> Relation:
        if not isinstance(node.this, exp.Identifier):
            raise UnsupportedError(f"{text(node)} cannot be used as a table")
        if not node.db and (common := scope.common_tables.get(node.name.lower())):
            relation = self.query(read(common.node).this, Scope(scope.outer, common.visible))
            _rename(relation, common.node)
            return relation
        tables = self._dataset.tables
        name = next((name for name in tables if name.lower() == node.name.lower()), None)
        if name is None:
            raise UnsupportedError(
                f"there is no table {quoted(node.name)}; {listed(tables, node.name)}"
            )
        spec = tables[name]
        columns = [Column(own, not spec.public, self._role(name, own)) for own in spec.columns]
        scan = Scan(table=name, columns=columns, stage="public" if spec.public else "person")
        if not node.alias_column_names:
            return scan
        return stages.project(scan, stages.copies(columns))

    def _role(self, table: str, name: str) -> Role | None:
        spec = self._dataset.tables[table]
        if not spec.columns[name].forbidden:
            return None
        if (link := spec.belongs_to) and link.key == name:
            return (
                "person" if self._role(link.table, link.references or name) == "person" else "owned"
            )
        if name == spec.person:
            return "person"
        return "owned" if (table, name) in self._keys else "shared"


def _replace_columns(
    scope: Scope, old: list[Column], shared: list[tuple[Column, Column]], new: list[Column]
) -> None:
    """After a FULL JOIN, a bare name of USING means whichever side has a value."""
    own = dict(zip(old, new, strict=False))
    bare = own | dict(zip((kept for kept, _ in shared), new[len(old) :], strict=True))
    scope.columns = [(name, bare.get(column, column)) for name, column in scope.columns]
    scope.tables = {
        table: [(name, own.get(column, column)) for name, column in columns]
        for table, columns in scope.tables.items()
    }


def _series(node: exp.GenerateSeries, exprs: Expressions) -> Relation:
    defaults = {"start": constant(0), "end": NULL, "step": constant(1)}
    value, end, step = (
        exprs.bind(node.args[name]) if node.args.get(name) else one
        for name, one in defaults.items()
    )
    if not all(one.op == "constant" and one is not NULL for one in (value, end, step)):
        raise UnsupportedError(f"{text(node)} needs constants")
    if isinstance(step.detail, Interval):
        value = apply("timestamp", value)
    is_open, rows = bool(node.args.get("is_end_exclusive")), []
    test = "l" if apply("lt", value, apply("add", value, step)).detail else "g"
    name = "range" if is_open else "generate_series"
    while apply(test + "et"[is_open], value, end).detail:
        rows.append(stages.project(stages.block([], []), {Column(name): value}))
        value = apply("add", value, step)
    if not rows:
        raise UnsupportedError(f"{text(node)} has no rows")
    return stages.union(rows)


def _only_unnests(select: exp.Select) -> bool:
    return isinstance(select.expressions[0].unalias(), exp.Explode)


def _is_join(node: exp.Expr) -> bool:
    return isinstance(node, exp.Table) or (
        isinstance(node, exp.Subquery) and bool(node.args.get("joins"))
    )


def _rename(relation: Relation, node: exp.Expr) -> None:
    if len(node.alias_column_names) > len(relation.columns):
        raise UnsupportedError(f"{quoted(node.alias)} has more names than columns")
    for column, name in zip(relation.columns, node.alias_column_names, strict=False):
        column.name = name

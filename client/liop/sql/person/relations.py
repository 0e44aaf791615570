"""Compiles relations within a person, as loops in loops over that person's rows.

`rows` leaves the program inside the loops that it opened, at a place that runs once for each row.
"""

from collections.abc import Callable, Hashable

from liop.sql.answer.frames import Frame
from liop.sql.parse import stages
from liop.sql.person import circuit
from liop.sql.person.accumulators import accumulate
from liop.sql.person.buffers import Buffer, SortKey, equality_keys, sort_keys
from liop.sql.person.circuit import ZERO, all_of, any_of, negate
from liop.sql.person.code import Code
from liop.sql.person.columns import THE_PERSON, column_value
from liop.sql.person.groups import gathered
from liop.sql.person.joins import Joins
from liop.sql.person.scalars import Row, Scalars, as_numbers, choose, operate
from liop.sql.person.sizes import ONCE, SHARING, USUAL_SHARING, SizeFormula
from liop.sql.person.values import Value, holds, truth
from liop.sql.person.windows import Windows
from liop.sql.refusal import UnsupportedError, spend
from liop.sql.tree import (
    Aggregate,
    Block,
    Call,
    Column,
    Expr,
    Project,
    Relation,
    Scan,
    Sort,
    Source,
    Union,
    Window,
    column_for,
    make,
    reference,
)
from liop_protocol.stored.dataset import Dataset


class Relations:
    def __init__(self, code: Code, dataset: Dataset, public: Callable[[Relation], Frame]) -> None:
        self.code = code
        self.caps = {name: spec.max_rows_per_person for name, spec in dataset.tables.items()}
        self.caps[SHARING] = USUAL_SHARING
        self._dataset = dataset
        self._joins = Joins(code, dataset, public, self.rows, self.scalars)

    def scalars(self, row: Row) -> Scalars:
        return Scalars(self.code, row, self._subquery)

    def rows(self, relation: Relation, outer: Row) -> tuple[Row, SizeFormula]:
        """The values of `outer` and of the relation's columns, and how many rows it may have."""
        spend(200 + 5 * len(outer))
        if relation.stage == "public" and not relation.outer_columns:
            relation = Block(sources=[Source(relation)], where=[], columns=[], stage="person")
        is_costly = isinstance(relation, Aggregate | Window)
        if is_costly and self.code.depth and not relation.outer_columns:
            with self.code.beforehand():  # once for the person, not once for each outer row
                buffer = self._joins.buffered(relation, {})
            return {**outer, **buffer.row(buffer.loop())}, buffer.size
        match relation:
            case Scan():
                return {**outer, **self._scan(relation)}, SizeFormula.of(1, relation.table)
            case Block():
                return self._joins.rows(relation, outer)
            case Project():
                row, size = self.rows(relation.input, outer)
                value = self.scalars(row).value
                return {**outer, **{c: value(expr) for c, expr in relation.outputs.items()}}, size
            case Aggregate():
                return self._aggregate(relation, outer)
            case Window():
                return self._window(relation, outer)
            case Union():
                return self._union(relation, outer)
            case Sort():
                first = stages.first_rows(relation.input, (), tuple(relation.order), relation.rows)
                return self.rows(first, outer)
        raise TypeError(relation)

    def _scan(self, scan: Scan) -> Row:
        row, spec = self.code.rows_of(scan.table), self._dataset.tables[scan.table]
        return {
            column: THE_PERSON
            if column.role == "person"
            else column_value(scan.table, column.name, spec.columns[column.name], row)
            for column in scan.columns
        }

    def _aggregate(self, grouped: Aggregate, outer: Row) -> tuple[Row, SizeFormula]:
        code = self.code
        code.require_people()
        start = code.mark()
        with code.scope():
            row, size = self.rows(grouped.input, outer)
            value, most_rows = self.scalars(row).value, size.at(self.caps)
            values = {expr: value(expr) for expr in grouped.exprs}
            keys = [
                key for expr in grouped.keys.values() for key in equality_keys(code, values[expr])
            ]

            def results(values: dict[Expr, Value], restart: circuit.Gate) -> Row:
                return {column: values[expr] for column, expr in grouped.keys.items()} | {
                    column: accumulate(
                        code,
                        start,
                        call,
                        [values[arg] for arg in call.args],
                        holds(values[call.condition]),
                        most_rows,
                        restart,
                    )
                    for column, call in grouped.calls.items()
                }

            if keys:
                buffer = Buffer(code, start, values, size, keys)
            else:
                found = results(values, ZERO)
                count = accumulate(code, start, Call("count"), [], circuit.ONE, most_rows)
        if not keys:
            code.where(count.code.gt(0) if grouped.keys else circuit.ONE)
            return {**outer, **found}, ONCE
        buffer.sort()
        place = buffer.loop()
        is_last = any_of((place + 1).eq(buffer.count), buffer.differ(keys, place, place + 1))
        was_last = code.variable(start)
        found = results(buffer.row(place), code.kept(was_last))
        code.assign(was_last, is_last)
        code.where(was_last)
        return {**outer, **found}, size

    def _window(self, window: Window, outer: Row) -> tuple[Row, SizeFormula]:
        if not window.calls:
            return self.rows(window.input, outer)
        code, shape = self.code, next(iter(window.calls.values()))
        start = code.mark()
        with code.scope():
            row, size = self.rows(window.input, outer)
            value = self.scalars(row).value
            parts = {column_for("key", expr): expr for expr in shape.partition}
            # COUNT(DISTINCT) must count a person once in `other`, whatever values it gathers.
            groups = {c: value(expr.args[0]) for c, expr in parts.items() if expr.op == "group"}
            expects_all = bool(window.serves and window.serves.expects_all)
            places = gathered(groups, expects_all=expects_all) if size != ONCE else {}
            partition = [
                key
                for column, expr in parts.items()
                for key in equality_keys(code, places.get(column) or value(expr))
            ]
            order: list[SortKey] = []
            for one in shape.order:
                key = value(one.expr)
                if key.kind == "key" and not order and not key.code.is_constant:
                    raise UnsupportedError(
                        "a forbidden column's order is not known, so it can only break ties"
                    )
                way = {"descending": one.descending, "nulls_first": one.nulls_first}
                order += sort_keys(code, key, **way)
            columns = [column for column in window.input.columns if column in row]
            values: dict[Hashable, Value] = {column: row[column] for column in columns}
            values |= {expr: value(expr) for expr in window.exprs}
            buffer = Buffer(code, start, values, size, [*partition, *order])
        buffer.sort()
        windows = Windows(code, buffer, window.calls, (partition, order), size.at(self.caps))
        place = buffer.loop()
        stored = buffer.row(place)
        return {**outer, **{c: stored[c] for c in columns}, **windows.results(place)}, size

    def _union(self, union: Union, outer: Row) -> tuple[Row, SizeFormula]:
        """One loop over the rows of all branches, which takes each from its own buffer."""
        buffers = [self._joins.buffered(branch, outer) for branch in union.inputs]
        ends, size = [ZERO], SizeFormula.of(0)
        for buffer in buffers:
            ends.append(ends[-1] + buffer.count)
            size += buffer.size
        place = self.code.loop(ends[-1], size)
        found: dict[Column, Value] = {}
        for (_, inner), buffer, first in zip(union.branches, buffers, ends, strict=False):
            row = buffer.row(place - first)
            for column in union.columns:
                own = row[inner[column]]
                if column in found:
                    own = choose(place.lt(first), *as_numbers(self.code, [found[column], own]))
                found[column] = own
        return {**outer, **found}, size

    def _subquery(self, expr: Expr, around: Scalars) -> Value:
        code, relation = self.code, expr.detail
        if expr.op == "in_query" and relation.stage == "public" and not relation.outer_columns:
            return self._in_public(expr, around)
        sought, start = list(map(around.value, expr.args)), code.mark()
        with code.scope():
            row, _ = self.rows(relation, around.row)
            if expr.op == "scalar":
                value = row[relation.columns[0]]
                return accumulate(code, start, Call("first_value"), [value], circuit.ONE, 1)
            pairs = zip(sought, relation.columns if sought else (), strict=True)
            test = operate(code, "and", [operate(code, "eq", [a, row[c]]) for a, c in pairs])
            found, unknown = code.variable(start), code.variable(start)
            code.assign(found, any_of(found, all_of(code.guard, holds(test))))
            code.assign(unknown, any_of(unknown, all_of(code.guard, negate(test.known))))
        known = any_of(found, negate(unknown))
        if not relation.is_tied:  # other people's rows are in it, which a NULL key may equal
            for arg, one, column in zip(expr.args, sought, relation.columns, strict=False):
                if relation.is_only_tested or stages.links_people(arg, reference(column)):
                    known = all_of(known, one.known)
        return truth(found, known if sought else circuit.ONE)

    def _in_public(self, expr: Expr, around: Scalars) -> Value:
        relation = expr.detail
        tests = [
            make("eq", a, reference(c)) for a, c in zip(expr.args, relation.columns, strict=True)
        ]
        matching = Block(sources=[Source(relation)], where=tests, columns=[], stage="person")
        found = self._subquery(make("exists", detail=matching), around).code
        frame = self._joins.public(relation)
        if not frame.size:
            return truth(ZERO)
        has_null = any(None in frame.plain(column) for column in relation.columns)
        known = all_of(*(around.value(arg).known for arg in expr.args))
        return truth(found, found if has_null else known)

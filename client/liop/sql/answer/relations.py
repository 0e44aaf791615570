"""Runs the part of a query that needs no person's rows."""

import functools
import itertools
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
from msgspec.structs import replace

from liop.sql.answer import aggregates
from liop.sql.answer.aggregates import Rows
from liop.sql.answer.expressions import is_true, operate
from liop.sql.answer.frames import (
    Cells,
    Frame,
    Noised,
    as_noised,
    as_plain,
    stacked,
    stacked_frames,
    taken,
)
from liop.sql.person.values import Rest, Unlisted
from liop.sql.plain.scalars import call
from liop.sql.refusal import UnsupportedError, spend
from liop.sql.tree import (
    SUBQUERIES,
    Aggregate,
    Block,
    Column,
    Expr,
    Project,
    Relation,
    Scan,
    Sort,
    Source,
    Union,
    Window,
    equalities,
)

# For each public table, the columns that a query reads.
PublicTables = Mapping[str, Mapping[str, list[Any]]]
Outer = Mapping[Column, Cells]
_Cells = tuple[Any, ...]

_MOST_PAIRS = 2**20


class Evaluator:
    def __init__(self, public: PublicTables, released: Callable[[Aggregate], Frame]) -> None:
        self._public = public
        self._released = released
        self._frames: dict[Relation, Frame] = {}

    def frame(self, relation: Relation, outer: Outer | None = None) -> Frame:
        """`outer` holds one row, of the enclosing queries."""
        if relation.outer_columns:
            return self._evaluate(relation, outer or {})
        if relation not in self._frames:
            self._frames[relation] = self._evaluate(relation, {})
        return self._frames[relation]

    def _evaluate(self, relation: Relation, outer: Outer) -> Frame:
        spend(50)
        match relation:
            case Scan():
                if relation.table not in self._public:
                    raise UnsupportedError(
                        f"the rows of the public table {relation.table} are needed"
                    )
                table = self._public[relation.table]
                size = len(next(iter(table.values())))
                return Frame(size, {column: table[column.name] for column in relation.columns})
            case Block():
                return self._block(relation, outer)
            case Union():
                frames = [
                    (self.frame(one, outer).settled(), inner) for one, inner in relation.branches
                ]
                columns = {
                    c: stacked([f.columns[inner[c]] for f, inner in frames])
                    for c in relation.columns
                }
                return Frame(sum(frame.size for frame, _ in frames), columns)
            case Aggregate() if relation.is_across_people:
                return self._released(relation)
            case Aggregate():
                return self._aggregate(relation, outer)
            case Project():
                frame = self.frame(relation.input, outer)
                value = self._values(frame, outer)
                return replace(
                    frame, columns={c: value(expr) for c, expr in relation.outputs.items()}
                )
            case Window():
                frame = self.frame(relation.input, outer).settled()
                value = self._values(frame, outer)
                values = {expr: value(expr) for expr in relation.exprs}
                added = {
                    c: aggregates.windowed(one, values, frame) for c, one in relation.calls.items()
                }
                return replace(frame, columns=frame.columns | added)
            case Sort():
                frame = self.frame(relation.input, outer).settled()
                value = self._values(frame, outer)
                keys = [(order, value(order.expr)) for order in relation.order]
                rows = aggregates.ordered(range(frame.size), keys)
                if relation.rows != slice(
                    None
                ):  # many values together must not pass for the top one
                    labels = [cells for cells in frame.columns.values() if isinstance(cells, list)]
                    rows.sort(
                        key=lambda row: any(isinstance(c[row], Rest | Unlisted) for c in labels)
                    )
                return frame.take(rows[relation.rows])
        raise TypeError(relation)

    def _values(self, frame: Frame, outer: Outer) -> Callable[[Expr], Cells]:
        found: dict[Expr, Cells] = {}

        def compute(expr: Expr) -> Any:
            if expr.op == "constant":
                return [expr.detail] * frame.size
            if expr.op == "column":
                if expr.detail in frame.columns:
                    return frame.columns[expr.detail]
                return taken(outer[expr.detail], [0] * frame.size)
            args = list(map(value, expr.args))
            if expr.op in SUBQUERIES:
                return self._subquery(expr, args, frame, outer)
            return operate(expr.op, args, expr.detail, frame.size)

        def value(expr: Expr) -> Cells:
            if expr not in found:
                found[expr] = compute(expr)
            return found[expr]

        return value

    def _subquery(self, expr: Expr, args: list[Cells], frame: Frame, outer: Outer) -> Cells:
        relation, sought = expr.detail, list(zip(*map(as_plain, args), strict=True))
        results: list[Cells] = []
        for row in range(frame.size if relation.outer_columns else 1):
            own = frame.take([row]).columns if relation.outer_columns else {}
            inner = self.frame(relation, {**outer, **own}).settled()
            rows = [row] if relation.outer_columns else range(frame.size)
            if expr.op == "in_query":
                among = _among(set(zip(*map(inner.plain, relation.columns), strict=True)))
                results.append([among(sought[number]) for number in rows])
            elif expr.op == "exists":
                results.append([inner.size > 0] * len(rows))
            else:
                first = 0 if inner.size else -1
                results.append(taken(inner.columns[relation.columns[0]], [first] * len(rows)))
        return stacked(results)

    def _block(self, block: Block, outer: Outer) -> Frame:
        frame, pending, sources = Frame(1, {}), list(block.where), list(block.sources)
        while sources:
            known = {*frame.columns, *outer}

            def is_linked(source: Source, known: set[Column] = known) -> bool:
                is_free = source.on is None and source.relation.outer_columns <= known
                return is_free and bool(equalities(source.relation, known, pending))

            source = next(filter(is_linked, sources), sources[0]) if frame.columns else sources[0]
            tests = pending if source.on is None else list(source.on)
            if len(sources) == len(block.sources) and source.on is None:
                frame = self.frame(source.relation, outer)
            else:
                frame = self._join(frame.settled(), source, tests, outer)
            sources.remove(source)
            frame = self._filtered(frame, pending, outer)
        return self._filtered(frame, pending, outer)

    def _filtered(self, frame: Frame, pending: list[Expr], outer: Outer) -> Frame:
        for test in [test for test in pending if test.columns <= {*frame.columns, *outer}]:
            pending.remove(test)
            cells = self._values(frame, outer)(test)
            if isinstance(cells, Noised):
                kept = is_true(cells.draws) & (True if frame.kept is None else frame.kept)
                frame = replace(frame, kept=kept).take(np.flatnonzero(kept.any(axis=1)).tolist())
            else:
                frame = frame.take(np.flatnonzero(is_true(as_noised(cells).draws)).tolist())
        return frame

    def _join(self, left: Frame, source: Source, tests: list[Expr], outer: Outer) -> Frame:
        if source.relation.outer_columns.isdisjoint(left.columns):
            right, found = self._partners(left, source.relation, tests, outer)
        else:
            right, found = self._for_each_row(left, source.relation, outer)
        if sum(map(len, found)) > _MOST_PAIRS:
            raise UnsupportedError(
                f"a join of totals or public tables has over {_MOST_PAIRS:,} rows"
            )
        pairs = [(row, other) for row, others in enumerate(found) for other in others]

        def joined(pairs: list[tuple[int, int]]) -> Frame:
            first, second = left.take([a for a, _ in pairs]), right.take([b for _, b in pairs])
            return replace(first, columns=first.columns | second.columns)

        if source.on is None:
            return joined(pairs)
        for test in tests:
            passed = as_plain(self._values(joined(pairs), outer)(test))
            pairs = [pair for pair, passes in zip(pairs, passed, strict=True) if passes]
        alone = set(range(left.size)) - {row for row, _ in pairs}
        return joined(sorted([*pairs, *((row, -1) for row in alone)]))

    def _partners(
        self, left: Frame, relation: Relation, tests: list[Expr], outer: Outer
    ) -> tuple[Frame, list[Rows]]:
        """The relation's rows, and for each on the left those that the equalities allow."""
        right = self.frame(relation, outer).settled()
        keys = equalities(relation, {*left.columns, *outer}, tests)
        ours = [list(map(_join_key, as_plain(self._values(left, outer)(one)))) for _, one in keys]
        theirs = [
            list(map(_join_key, as_plain(self._values(right, outer)(one)))) for one, _ in keys
        ]
        partners = {
            tuple(cells[rows[0]] for cells in theirs): rows
            for rows in aggregates.grouped(range(right.size), theirs)
        }
        return right, [partners.get(tuple(c[row] for c in ours), []) for row in range(left.size)]

    def _for_each_row(
        self, left: Frame, relation: Relation, outer: Outer
    ) -> tuple[Frame, list[Rows]]:
        """For a relation that refers to the left. A row of NULLs shows its columns in any case."""
        rows = ({**outer, **left.take([row]).columns} for row in range(-1, left.size))
        frames = [self.frame(relation, row).settled() for row in rows]
        ends = itertools.accumulate(frame.size for frame in frames)
        return stacked_frames(frames), [range(*pair) for pair in itertools.pairwise(ends)]

    def _aggregate(self, relation: Aggregate, outer: Outer) -> Frame:
        frame = self.frame(relation.input, outer)
        value, frames = self._values(frame, outer), []
        for keys in relation.sets or [frozenset(relation.keys)]:
            groups = aggregates.grouped(
                range(frame.size), [value(relation.keys[key]) for key in keys]
            )
            groups = groups if keys else [list(range(frame.size))]
            columns: dict[Column, Cells] = {
                key: taken(value(expr), [own[0] if key in keys else -1 for own in groups])
                for key, expr in relation.keys.items()
            }
            for column, one in relation.calls.items():
                if one.name == "grouping":
                    columns[column] = [one.grouping_bits(keys)] * len(groups)
                else:
                    args = list(map(value, one.args))
                    columns[column] = aggregates.aggregated(
                        one, args, value(one.condition), frame, groups
                    )
            masks = (
                None
                if mask is None or not keys or not groups
                else np.array([mask[g].any(axis=0) for g in groups])
                for mask in (frame.kept, frame.peopled)
            )
            frames.append(Frame(len(groups), columns, *masks))
        if len(frames) == 1:
            return frames[0]
        return stacked_frames([frame.settled() for frame in frames])


def _join_key(value: Any) -> Any:
    """Equal for any two values that compare equal. The join's own test then has the last word."""
    if hasattr(value, "year"):
        return call("timestamp", [value])
    number = call("double", [value]) if isinstance(value, str | Decimal) else None
    return value if number is None else number


def _among(items: set[_Cells]) -> Callable[[_Cells], bool | None]:
    """IN, by the rules of `=`: text may equal a number, and NULL may equal anything."""
    partial = [item for item in items if None in item]

    @functools.cache
    def alike() -> dict[_Cells, list[_Cells]]:
        found: dict[_Cells, list[_Cells]] = {}
        for item in items:
            found.setdefault(tuple(map(_join_key, item)), []).append(item)
        return found

    def among(sought: _Cells) -> bool | None:
        if None not in sought and sought in items:
            return True
        near = items if None in sought else alike().get(tuple(map(_join_key, sought)), [])
        for item in itertools.chain(near, partial):
            tests = as_plain(operate("eq", [[*sought], [*item]], None, len(item)))
            if False not in tests:
                return all(tests) or None
        return False

    return among

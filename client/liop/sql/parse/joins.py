"""Writes the joins that keep unmatched rows, or pick the nearest, in terms of plainer ones."""

import contextlib
import functools
from collections.abc import Sequence, Set

from msgspec import Struct

from liop.sql.parse import stages
from liop.sql.parse.regrouping import merged, regrouped
from liop.sql.plain.scalars import FUNCTIONS, apply
from liop.sql.refusal import UnsupportedError
from liop.sql.tree import (
    NULL,
    TRUE,
    Aggregate,
    Call,
    Column,
    Expr,
    Order,
    Project,
    Relation,
    Source,
    conjuncts,
    constant,
    make,
    reference,
)

_ZERO = constant(0)


def full(
    left: Relation, right: Relation, on: Sequence[Expr], shared: Sequence[tuple[Column, Column]]
) -> Relation:
    """The columns of both sides, and then one for each pair that USING makes one."""
    columns, matched = [*left.columns, *right.columns], Column("matched")
    optional = {column: column.is_optional for column in columns}
    marked = Project(
        input=left,
        outputs={column: reference(column) for column in left.columns} | {matched: TRUE},
        columns=[*left.columns, matched],
        stage=left.stage,
        is_tied=left.is_tied,
    )
    branches = []
    for side, (kept, other) in enumerate(((left, right), (right, marked))):
        alone = [make("is_null", reference(matched))] * side
        rows = stages.block([Source(kept), Source(other, tuple(on))], alone)
        outputs = stages.copies(columns)
        for own in (pair[side] for pair in shared):
            outputs[Column(own.name, role=own.role, is_optional=optional[own])] = reference(own)
        branches.append(stages.project(rows, outputs))
    both = stages.union(branches)
    new = dict(zip(columns, both.columns, strict=False))
    ours, theirs = (
        {new[c] for c in side.columns if c.role == "person" and not optional[c]}
        for side in (left, right)
    )
    for column in ours:
        column.complements = theirs
    return both


def nearest(right: Relation, on: Sequence[Expr]) -> Relation:
    """For ASOF: of the rows that match, the one that only just meets the inequality."""
    tests, own = [test for test in on if test.op != "eq"], set(right.columns)
    if len(tests) == 1 and tests[0].op in ("lt", "le", "gt", "ge"):
        for theirs, ours in (tests[0].args, tests[0].args[::-1]):
            if theirs.columns <= own and ours.columns.isdisjoint(own):
                is_below = (theirs is tests[0].args[0]) == (tests[0].op in ("lt", "le"))
                rows = stages.block([Source(right)], on)
                if rows.stage == "person" and not rows.is_tied:
                    raise stages.UntiedJoinError
                return stages.sort(rows, [Order(theirs, descending=is_below)], slice(1))
    raise UnsupportedError("ASOF JOIN takes equalities, and one inequality between its two sides")


class Unmatched(Struct, frozen=True):
    """The public rows that a LEFT JOIN to people's rows keeps, and the columns that are NULL there.

    Whether one has a match depends on all people. That does not matter to a total to which it
    would add nothing: then it only makes a group appear.
    """

    rows: Relation
    empty: Set[Column]

    def grouped(self, whole: Aggregate) -> Relation:
        if whole.sets or any(key.columns & self.empty for key in whole.keys.values()):
            raise stages.UnmatchedError
        added = {column: self._added(call) for column, call in whole.calls.items()}
        found = regrouped(whole)
        for part in found.walk():
            if isinstance(part, Aggregate) and part.is_across_people:
                part.expects_all = True  # or a rare group would pass for one with no match
        return merged(whole, [found, stages.aggregate(self.rows, whole.keys, {})], added)

    def _added(self, call: Call) -> Expr:
        """The call's result on rows with no match, if that is the same for any number of them."""
        args = [_with_nulls(arg, self.empty) for arg in call.args]
        is_tuple = call.name == "count" and len(args) > 1  # which counts even if it is all NULL
        if _rejects(conjuncts(call.condition), self.empty) or (NULL in args[-1:] and not is_tuple):
            return _ZERO if call.name == "count" else NULL
        if call.name == "sum" and args[0].op == "constant" and args[0].detail == 0:
            return _ZERO
        raise UnsupportedError(
            f"{call.text} would include each public row that has no match, and that depends on all "
            "people at once. Aggregate a column of the private table"
        )


def joined(sources: Sequence[Source], where: Sequence[Expr]) -> tuple[Relation, Unmatched | None]:
    """The rows of FROM and WHERE, apart from any public ones that have no match."""
    with contextlib.suppress(stages.UntiedJoinError, stages.UnmatchedError):
        return stages.block(sources, where), None
    sources, where = list(sources), list(where)
    # A LEFT JOIN is an inner one if a later condition drops its unmatched rows.
    for place, source in reversed(list(enumerate(sources))):
        if source.on is not None and _rejects(where, set(source.relation.columns)):
            sources[place] = Source(source.relation)
            where += source.on
    with contextlib.suppress(stages.UnmatchedError):
        return stages.block(sources, where), None
    first = next(n for n, source in enumerate(sources) if source.relation.stage == "person")
    public, (private, *later) = sources[:first], sources[first:]
    empty = {column for source in (private, *later) for column in source.relation.columns}
    are_empty_too = all(_rejects(source.on or (), empty) for source in later)
    if not are_empty_too or any(test.columns & empty for test in where):
        raise stages.UnmatchedError
    rows = stages.block([*public, Source(private.relation), *later], [*(private.on or ()), *where])
    return rows, Unmatched(stages.block(public, where), empty)


def _rejects(conditions: Sequence[Expr], empty: Set[Column]) -> bool:
    """Whether they cannot all hold where those columns are NULL."""
    tests = (_with_nulls(test, empty) for test in conditions)
    return any(test.op == "constant" and not test.detail for test in tests)


def _with_nulls(whole: Expr, empty: Set[Column]) -> Expr:
    @functools.cache
    def folded(expr: Expr) -> Expr:
        if expr.op not in FUNCTIONS:
            return NULL if expr.op == "column" and expr.detail in empty else expr
        args = list(map(folded, expr.args))
        if expr.op == "case" and all(arg.op == "constant" for arg in args[:-1:2]):
            pairs = zip(args[:-1:2], args[1::2], strict=True)
            return next((then for when, then in pairs if when.detail), args[-1])
        is_null = FUNCTIONS[expr.op].strict and NULL in args
        return NULL if is_null else apply(expr.op, *args, detail=expr.detail)

    return folded(whole)

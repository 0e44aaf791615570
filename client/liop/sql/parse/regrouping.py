"""Writes a GROUP BY that one pass cannot answer as several that it can, and puts them together."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from liop.sql.parse import stages
from liop.sql.parse.rewrites import plain_aggregate
from liop.sql.tree import (
    NULL,
    TRUE,
    Aggregate,
    Call,
    Column,
    Expr,
    Project,
    Relation,
    column_for,
    constant,
    make,
    reference,
    role_of,
)


def regrouped(whole: Aggregate) -> Relation:
    """It has the same columns."""
    by_value = [column for column, call in whole.calls.items() if _needs_values(whole, call)]
    is_distinct = whole.is_across_people and any(call.distinct for call in whole.calls.values())
    if whole.sets and (by_value or is_distinct):
        united = stages.union([_one_set(whole, keys) for keys in whole.sets])
        return _named(united, whole.columns, map(reference, united.columns))
    if not by_value:
        return plain_aggregate(whole)
    parts = [_over_values(whole, column) for column in by_value]
    if rest := {column: call for column, call in whole.calls.items() if column not in by_value}:
        parts.append(plain_aggregate(stages.aggregate(whole.input, whole.keys, rest)))
    return merged(whole, parts, {})


def merged(whole: Aggregate, parts: Sequence[Relation], absent: Mapping[Column, Expr]) -> Relation:
    """A row for each group. Each part has the keys and some of the results.

    `absent` has the results of a group that the first part lacks.
    """
    present = Column("present")
    columns = [*whole.columns, present]
    marks = [{present: TRUE}, *[dict[Column, Expr]()] * len(parts[1:])]
    both = stages.union(
        [_padded(part, columns, mark) for part, mark in zip(parts, marks, strict=True)]
    )
    own = dict(zip(columns, map(reference, both.columns), strict=True))
    keys = stages.key_columns(own[key] for key in whole.keys)
    firsts = {column: replace(column) for column in (*whole.calls, present)}
    calls = {first: Call("first", (own[column],)) for column, first in firsts.items()}
    own |= {column: reference(first) for column, first in firsts.items()}
    own |= {column: make("case", own[present], own[column], one) for column, one in absent.items()}
    return _named(
        stages.aggregate(both, keys, calls), whole.columns, map(own.__getitem__, whole.columns)
    )


def _needs_values(whole: Aggregate, call: Call) -> bool:
    # A forbidden column has no groups, so `plain_aggregate` counts it or says why it cannot.
    is_readable = not any(role_of(arg)[0] for arg in call.args)
    return call.name == "mode" or (call.distinct and whole.is_across_people and is_readable)


def _over_values(whole: Aggregate, column: Column) -> Relation:
    """Groups by the call's arguments too, and then aggregates those groups."""
    call, size = whole.calls[column], Column("rows")
    # A row that FILTER leaves out still makes its group, so it stays, with a NULL.
    marked = call.args if call.condition is TRUE else [_only_if(call, arg) for arg in call.args]
    values = {Column(call.text): arg for arg in marked}
    is_counted = {Column("counted"): _only_if(call, TRUE)} if call.args[1:] else {}
    inner = stages.aggregate(whole.input, whole.keys | values | is_counted, {size: Call("count")})
    args, found, unlisted = tuple(map(reference, values)), Column(call.text), Column("unlisted")
    if call.name == "mode":
        is_known = make("not", make("is_null", *args))
        calls = {found: Call("arg_max", (*args, reference(size)), is_known, detail="null")}
        is_unsure = make("is_unlisted", reference(found))
    else:
        counted = tuple(map(reference, is_counted)) or args
        calls = {
            found: replace(call, args=counted, condition=TRUE, distinct=False),
            unlisted: Call("max", (make("or", *(make("is_unlisted", arg) for arg in args)),)),
        }
        is_unsure = reference(unlisted)
    outer = stages.aggregate(inner, stages.key_columns(map(reference, whole.keys)), calls)
    result = reference(found)
    if inner.is_across_people:
        result = make("case", is_unsure, NULL, result)
        inner.note = (
            f"{call.text} sees only the values that enough people have to stand out from the "
            "noise. It is NULL where it would depend on values that the dictionary does not list."
        )
    return _named(outer, [*whole.keys, column], [*map(reference, whole.keys), result])


def _only_if(call: Call, value: Expr) -> Expr:
    return make("case", call.condition, value, NULL)


def _one_set(whole: Aggregate, keys: frozenset[Column]) -> Relation:
    bits = {
        column: constant(call.grouping_bits(keys))
        for column, call in whole.calls.items()
        if call.name == "grouping"
    }
    own = {column: expr for column, expr in whole.keys.items() if column in keys}
    calls = {column: call for column, call in whole.calls.items() if column not in bits}
    return _padded(regrouped(stages.aggregate(whole.input, own, calls)), whole.columns, bits)


def _padded(part: Relation, columns: Sequence[Column], given: Mapping[Column, Expr]) -> Relation:
    exprs = {c: reference(c) if c in part.columns else given.get(c, NULL) for c in columns}
    return stages.project(part, {column_for(c.name, expr): expr for c, expr in exprs.items()})


def _named(source: Relation, columns: Sequence[Column], exprs: Iterable[Expr]) -> Relation:
    """The rest of the query already refers to these columns, so they stay as they are."""
    outputs = dict(zip(columns, exprs, strict=True))
    return Project(
        input=source,
        outputs=outputs,
        columns=[*columns],
        stage=source.stage,
        is_tied=source.is_tied,
    )

"""Writes UNION, INTERSECT and EXCEPT in terms of UNION ALL, groups and windows."""

from sqlglot import exp

from liop.sql.parse import stages
from liop.sql.parse.syntax import quoted
from liop.sql.refusal import UnsupportedError
from liop.sql.tree import (
    NULL,
    Call,
    Column,
    Expr,
    Relation,
    Source,
    column_for,
    constant,
    make,
    reference,
)


def set_operation(node: exp.SetOperation, sides: list[Relation]) -> Relation:
    is_distinct = bool(node.args.get("distinct"))
    if node.args.get("by_name"):
        if not isinstance(node, exp.Union):
            raise UnsupportedError("only UNION can match columns BY NAME")
        sides = _by_name(sides)
    if isinstance(node, exp.Union):
        both = stages.union(sides)
        keys = stages.key_columns(map(reference, both.columns))
        return stages.aggregate(both, keys, {}) if is_distinct else both
    width = len(sides[0].columns)
    if not is_distinct:
        sides = [_numbered(side, node) for side in sides]
    # Each distinct row learns which sides have it.
    tagged = [
        stages.project(side, stages.copies(side.columns) | {Column("side"): constant(number)})
        for number, side in enumerate(sides)
    ]
    *columns, tag = (both := stages.union(tagged)).columns
    calls = {Column(name): Call(name, (reference(tag),)) for name in ("min", "max")}
    grouped = stages.aggregate(both, stages.key_columns(map(reference, columns)), calls)
    if grouped.is_across_people:
        raise _compares_people(node)
    wanted = (0, int(isinstance(node, exp.Intersect)))
    tests = [make("eq", reference(c), constant(n)) for c, n in zip(calls, wanted, strict=True)]
    return stages.project(stages.block([Source(grouped)], tests), stages.copies(columns[:width]))


def _numbered(side: Relation, node: exp.SetOperation) -> Relation:
    """With ALL, the second of several equal rows is matched with the other side's second."""
    is_apart = side.is_tied or any(column.keeps_people_apart for column in side.columns)
    if side.stage == "person" and not is_apart:
        raise _compares_people(node)
    number = Call("row_number", partition=tuple(map(reference, side.columns)))
    return stages.window(side, {Column("repeat"): number})


def _by_name(sides: list[Relation]) -> list[Relation]:
    """A side has NULL for each column that it lacks."""
    names: dict[str, str] = {}
    found: list[dict[str, Expr]] = [{} for _ in sides]
    for side, own in zip(sides, found, strict=True):
        for column in side.columns:
            if (key := column.name.lower()) in own:
                raise UnsupportedError(f"BY NAME cannot match two columns {quoted(column.name)}")
            own[key] = reference(column)
            names.setdefault(key, column.name)
    padded = ([(name, own.get(key, NULL)) for key, name in names.items()] for own in found)
    return [
        stages.project(side, {column_for(name, expr): expr for name, expr in outputs})
        for side, outputs in zip(sides, padded, strict=True)
    ]


def _compares_people(node: exp.SetOperation) -> UnsupportedError:
    return UnsupportedError(
        f"{node.key.upper()} compares one person's rows with other people's, "
        "unless the person is one of its columns"
    )

"""Builds the tree's relations, and decides where each runs. What compares two people is refused.

The guarantee does not rest on this. It keeps answers right: a join between two people would run
all the same, but would find only the pairs within one person.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from liop.sql.plain.scalars import apply
from liop.sql.refusal import UnsupportedError, spend
from liop.sql.tree import (
    SUBQUERIES,
    Aggregate,
    Block,
    Call,
    Column,
    Expr,
    Order,
    Project,
    Relation,
    Sort,
    Source,
    Stage,
    Union,
    Window,
    column_for,
    constant,
    make,
    reference,
    role_of,
)

_UNTIED = (
    "a subquery compares one person's rows with other people's. It must match them on the "
    "person, or on a key that belongs to one person"
)
_FROM_PUBLIC = (
    "a subquery would show people's rows, or whether anybody has one. Count them with GROUP BY, "
    "and join the result"
)
_WITH_TOTALS = (
    "this compares people's rows with a total across people. Ask for the total first, "
    "and write its number into a second query"
)


class UntiedJoinError(UnsupportedError):
    def __init__(self) -> None:
        super().__init__(
            "this join pairs one person's rows with other people's. Join on the person, "
            "or on a key that belongs to one person"
        )


class UnmatchedError(UnsupportedError):
    def __init__(self) -> None:
        super().__init__(
            "whether a public row has no match depends on all people at once. Total the private "
            "table first and join the result, or put it on the left of LEFT JOIN"
        )


def links_people(left: Expr, right: Expr) -> bool:
    """Whether these two are equal only within one person."""
    roles = {role_of(left)[0], role_of(right)[0]}
    return roles in ({"person"}, {"owned"}, {"owned", "shared"})


def same(left: Expr, right: Expr) -> Expr:
    """NULL is the same as NULL."""
    are_null = apply("and", apply("is_null", left), apply("is_null", right))
    return apply("coalesce", apply("eq", left, right), are_null)


def _plain_link(test: Expr, present: Iterable[Source]) -> Expr:
    """A person is never NULL, so to be the same as one is to equal it, which ties a join."""
    if test.op != "coalesce" or test.args[0].op != "eq" or test is not same(*test.args[0].args):
        return test
    columns = (column for source in present for column in source.relation.columns)
    people = {reference(one) for one in columns if one.role == "person" and not one.is_optional}
    return test.args[0] if people.intersection(test.args[0].args) else test


def block(sources: Sequence[Source], where: Sequence[Expr]) -> Block:
    where = [_plain_link(test, (one for one in sources if one.on is None)) for test in where]
    sources = [
        Source(one.relation, one.on and tuple(_plain_link(test, [one]) for test in one.on))
        for one in sources
    ]
    relations = [source.relation for source in sources]
    columns = [column for relation in relations for column in relation.columns]
    made = Block(sources=sources, where=where, columns=columns, stage="public")
    made.stage = _stage([relation.stage for relation in relations], made.exprs, made)
    if made.stage == "person":
        made.is_tied = _check_one_person(made)
    for source in sources:
        for column in source.relation.columns if source.on is not None else ():
            column.is_optional, column.complements = True, frozenset()
    return made


def project(source: Relation, outputs: dict[Column, Expr]) -> Project:
    made = Project(input=source, outputs=outputs, columns=list(outputs), stage=source.stage)
    made.stage, made.is_tied = _stage([source.stage], made.exprs, made), source.is_tied
    for column in outputs:
        column.is_private = made.stage == "person"
    return made


def aggregate(
    source: Relation,
    keys: dict[Column, Expr],
    calls: dict[Column, Call],
    sets: list[frozenset[Column]] | None = None,
) -> Aggregate:
    made = Aggregate(
        input=source, keys=keys, calls=calls, sets=sets, columns=[*keys, *calls], stage=source.stage
    )
    made.stage, made.is_tied = _stage([source.stage], made.exprs, made), source.is_tied
    if made.stage == "person" and not source.is_tied and not _keeps_people_apart(keys.values()):
        made.stage = "totals"
        if any(column.is_private for column in made.outer_columns):
            raise UnsupportedError(_UNTIED)
    elif made.stage == "person" and sets:
        raise UnsupportedError("ROLLUP, CUBE and GROUPING SETS cannot group by the person")
    for column in calls:
        column.is_private = made.stage == "person"
    return made


def window(source: Relation, calls: dict[Column, Call]) -> Window:
    made = Window(input=source, calls=calls, columns=[*source.columns, *calls], stage=source.stage)
    made.stage, made.is_tied = _stage([source.stage], made.exprs, made), source.is_tied
    for column, call in calls.items():
        column.is_private = made.stage == "person"
        if column.is_private and not source.is_tied and not _keeps_people_apart(call.partition):
            raise UnsupportedError(
                f"{call.text} compares one person's rows with other people's. A window over rows "
                "must be partitioned by the person, or by a key that belongs to one person"
            )
    return made


def sort(source: Relation, order: list[Order], rows: slice) -> Relation:
    if source.stage != "person":
        return Sort(
            input=source, order=order, rows=rows, columns=source.columns, stage=source.stage
        )
    if rows == slice(None):
        return source
    if not source.is_tied:
        raise UnsupportedError(
            "LIMIT on people's rows picks some people over others, which compares them"
        )
    return first_rows(source, (), tuple(order), rows)


def first_rows(
    source: Relation, partition: tuple[Expr, ...], order: tuple[Order, ...], rows: slice
) -> Relation:
    number = Column("row number")
    call = Call("row_number", partition=partition, order=order, text="DISTINCT ON")
    kept = [make("gt", reference(number), constant(rows.start or 0))]
    kept += [make("le", reference(number), constant(rows.stop))] * (rows.stop is not None)
    return block([Source(window(source, {number: call}))], kept)


def union(branches: Sequence[Relation]) -> Union:
    if len({len(branch.columns) for branch in branches}) > 1:
        raise UnsupportedError("both sides of a set operation need the same number of columns")
    stages = {branch.stage for branch in branches}
    if "person" in stages and len(stages) > 1:
        raise UnsupportedError(
            "a set operation cannot mix people's rows with totals or public rows"
        )
    columns = []
    for alike in zip(*(branch.columns for branch in branches), strict=True):
        role = alike[0].role if len({column.role for column in alike}) == 1 else None
        columns.append(replace(alike[0], role=role, is_optional=any(c.is_optional for c in alike)))
    return Union(
        branches=[(one, dict(zip(columns, one.columns, strict=True))) for one in branches],
        columns=columns,
        stage="public" if stages == {"public"} else (stages - {"public"}).pop(),
        is_tied=all(branch.is_tied for branch in branches),
    )


def copies(columns: Iterable[Column]) -> dict[Column, Expr]:
    """Outputs for `project`, which can be renamed without renaming these."""
    return {column_for(one.name, reference(one)): reference(one) for one in columns}


def key_columns(exprs: Iterable[Expr]) -> dict[Column, Expr]:
    """A key that is a plain column stays that column, so that subqueries can go on naming it."""
    return {
        expr.detail if expr.op == "column" else column_for("key", expr): expr
        for expr in dict.fromkeys(exprs)
    }


def _keeps_people_apart(keys: Iterable[Expr]) -> bool:
    return any(column_for("", key).keeps_people_apart for key in keys)


def _stage(stages: Sequence[Stage], exprs: Sequence[Expr], whole: Relation) -> Stage:
    spend(30 + 3 * len(whole.columns))
    nested = [n for expr in exprs if expr.has_subquery for n in expr.nodes() if n.op in SUBQUERIES]
    found = {*stages, *(node.detail.stage for node in nested)}
    if {"person", "totals"} <= found:
        if "person" not in stages:
            raise UnsupportedError(
                "a subquery here would show people's rows; it needs an aggregate, such as COUNT(*)"
            )
        raise UnsupportedError(_WITH_TOTALS)
    for node in (node for node in nested if node.detail.stage == "person"):
        if "person" not in stages and not any(c.is_private for c in whole.outer_columns):
            raise UnsupportedError(_FROM_PUBLIC)
        key = node.op == "in_query" and any(
            links_people(arg, reference(column))
            for arg, column in zip(node.args, node.detail.columns, strict=True)
        )
        if not (node.detail.is_tied or key):
            raise UnsupportedError(_UNTIED)
    return "person" if "person" in found else "totals" if "totals" in found else "public"


def _check_one_person(joined: Block) -> bool:
    """Raises unless all its rows are one person's. True if that is the enclosing query's."""
    private = [source for source in joined.sources if source.relation.stage == "person"]
    if not private:
        return True
    place = {column: n for n, source in enumerate(private) for column in source.relation.columns}
    outside = len(private)

    def links(conditions: Iterable[Expr]) -> list[set[int]]:
        return [
            {place.get(column, outside) for column in one.columns if column.role}
            for one in conditions
            if one.op == "eq" and links_people(*one.args)
            if all(len({place.get(c) for c in arg.columns if c.role}) == 1 for arg in one.args)
        ]

    inner = {number for number, source in enumerate(private) if source.on is None}
    edges = [edge for edge in links(joined.where) if edge <= {*inner, outside}]
    for number, source in enumerate(private):
        if source.relation.is_tied:
            named = {place.get(c, outside) for c in source.relation.outer_columns if c.role}
            edges.append({number, *named})
    reached = {min(inner, default=outside)}
    for _ in edges:
        reached = reached.union(*(edge for edge in edges if edge & reached))
    for number, source in enumerate(private):
        own = links(source.on or ()) + [edge for edge in edges if source.on is not None]
        if any(number in edge and edge & reached for edge in own):
            reached.add(number)
        if number not in reached and not inner:
            raise UnmatchedError
        if number not in reached:
            raise UntiedJoinError
    return outside in reached

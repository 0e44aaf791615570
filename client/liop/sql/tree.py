"""A query as a small relational tree, in which every name has been resolved."""

import copy
import weakref
from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Set
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

from msgspec import Struct

from liop.sql.refusal import spend

# Where a relation's rows are made: from public tables, from one person's, or from noised totals.
Stage = Literal["public", "person", "totals"]
# What a forbidden column names: the person, something that one person has, or something shared.
Role = Literal["person", "owned", "shared"]


@dataclass(eq=False)
class Column:
    name: str
    is_private: bool = False
    role: Role | None = None
    # An outer join or a CASE may have made it NULL, and NULL is no one person's key.
    is_optional: bool = False
    # After a FULL JOIN: the other side's columns that name the person wherever this one does not.
    complements: Set["Column"] = frozenset()

    @property
    def keeps_people_apart(self) -> bool:
        return self.role in ("person", "owned") and not self.is_optional


class Expr(Struct, frozen=True, eq=False, dict=True, weakref=True):
    """Made by `make` alone, so that equal expressions are one object."""

    op: str
    args: tuple["Expr", ...]
    detail: Any

    @cached_property
    def columns(self) -> frozenset[Column]:
        own = {self.detail} if self.op == "column" else set()
        if isinstance(self.detail, Relation):
            own = set(self.detail.outer_columns)
        return frozenset(own.union(*(arg.columns for arg in self.args)))

    @cached_property
    def ops(self) -> frozenset[str]:
        return frozenset({self.op}.union(*(arg.ops for arg in self.args)))

    @property
    def has_subquery(self) -> bool:
        return not self.ops.isdisjoint(SUBQUERIES)

    def nodes(self) -> Iterator["Expr"]:
        seen, pending = {self}, [self]
        while pending:
            yield (node := pending.pop())
            pending += (arg for arg in node.args if arg not in seen)
            seen.update(node.args)

    def rewritten(self, rule: Callable[["Expr"], "Expr | None"]) -> "Expr":
        """From the top: a node for which `rule` gives nothing keeps its op."""
        done: dict[Expr, Expr] = {}

        def visit(node: Expr) -> Expr:
            if node not in done:
                done[node] = rule(node) or make(node.op, *map(visit, node.args), detail=node.detail)
            return done[node]

        return visit(self)


SUBQUERIES = ("exists", "scalar", "in_query")
_made = weakref.WeakValueDictionary[Hashable, Expr]()


def make(op: str, *args: Expr, detail: Hashable = None) -> Expr:
    spend(8)
    written = str(detail) if isinstance(detail, Decimal) else detail  # 0.50 has two places
    return _made.setdefault((op, args, type(detail), written), Expr(op, args, detail))


def constant(value: Hashable) -> Expr:
    return make("constant", detail=value)


def reference(column: Column) -> Expr:
    return make("column", detail=column)


TRUE, NULL = constant(True), constant(None)


def conjuncts(condition: Expr) -> list[Expr]:
    """What must all hold. What every branch of an OR requires is among them."""
    spend(1)
    if condition.op == "and":
        return list(dict.fromkeys(part for arg in condition.args for part in conjuncts(arg)))
    if condition.op == "or":
        first, *others = branches = list(map(conjuncts, condition.args))
        shared = [part for part in first if all(part in other for other in others)]
        return list(dict.fromkeys([*shared, *_on_each_column(branches), condition]))
    return [] if condition is TRUE else [condition]


def _on_each_column(branches: list[list[Expr]]) -> Iterator[Expr]:
    """`a = 1 AND b = 2 OR a = 3 AND b = 4` implies `a = 1 OR a = 3`, which leaves fewer groups."""
    plain = [
        {part.columns: part for part in parts if len(part.columns) == 1 and not part.has_subquery}
        for parts in branches
    ]
    for column in plain[0] if any(len(parts) > 1 for parts in branches) else ():
        if all(column in parts for parts in plain):
            yield make("or", *dict.fromkeys(parts[column] for parts in plain))


def role_of(expr: Expr) -> tuple[Role | None, bool]:
    """The role of the key that the expression passes on, and whether it is optional."""
    spend(2)
    if expr.op == "column":
        return expr.detail.role, expr.detail.is_optional
    if expr.op in ("text", "integer"):
        return role_of(expr.args[0])
    results = {"coalesce": expr.args, "case": (*expr.args[1::2], *expr.args[-1:])}.get(expr.op, ())
    found = [role_of(result) for result in results if result is not NULL]
    if len({role for role, _ in found}) != 1:
        return None, False
    columns = {result.detail for result in results if result.op == "column"}
    is_whole = any(column.complements & columns for column in columns)
    return found[0][0], expr.op == "case" or (
        all(optional for _, optional in found) and not is_whole
    )


def column_for(name: str, expr: Expr) -> Column:
    return Column(name, any(column.is_private for column in expr.columns), *role_of(expr))


@dataclass(frozen=True)
class Order:
    expr: Expr
    descending: bool = False
    nulls_first: bool = False


@dataclass(frozen=True)
class WindowFrame:
    """Its ends are distances from the current row, or None where it has no end."""

    by_value: bool = True
    start: Any = None
    end: Any = 0


@dataclass(frozen=True)
class Call:
    """An aggregate or a window function."""

    name: str
    args: tuple[Expr, ...] = ()
    condition: Expr = TRUE
    distinct: bool = False
    detail: Hashable = None
    # As it was written, for messages.
    text: str = field(default="", compare=False)
    partition: tuple[Expr, ...] = ()
    order: tuple[Order, ...] = ()
    frame: WindowFrame = WindowFrame()

    def grouping_bits(self, keys: Container[Column]) -> int:
        """The value of GROUPING() in the set of these keys."""
        return int("".join("01"[key not in keys] for key in self.detail), 2)  # type: ignore[attr-defined]

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return *self.args, self.condition, *self.partition, *(one.expr for one in self.order)

    def mapped(self, change: Callable[[Expr], Expr]) -> "Call":
        return replace(
            self,
            args=tuple(map(change, self.args)),
            condition=change(self.condition),
            partition=tuple(map(change, self.partition)),
            order=tuple(replace(one, expr=change(one.expr)) for one in self.order),
        )


class Relation(Struct, eq=False, kw_only=True, dict=True):
    columns: list[Column]
    stage: Stage
    # Its rows are those of the person whom an enclosing query is looking at.
    is_tied: bool = False
    # For the subquery of an IN: whether false and NULL come to the same where it stands.
    is_only_tested: bool = False

    @property
    def inputs(self) -> list["Relation"]:
        return []

    @property
    def exprs(self) -> list[Expr]:
        return []

    @cached_property
    def outer_columns(self) -> frozenset[Column]:
        """Those of enclosing queries that it refers to."""
        used = frozenset[Column]().union(
            *(expr.columns for expr in self.exprs), *(one.outer_columns for one in self.inputs)
        )
        return used.difference(*(one.columns for one in self.inputs))

    def subqueries(self) -> list["Relation"]:
        exprs = [expr for expr in self.exprs if expr.has_subquery]
        return [node.detail for expr in exprs for node in expr.nodes() if node.op in SUBQUERIES]

    def walk(self) -> Iterator["Relation"]:
        """Each part once, although several may read it."""
        seen, pending = set[Relation](), list[Relation]([self])
        while pending:
            if (part := pending.pop()) not in seen:
                seen.add(part)
                yield part
                pending += reversed((*part.inputs, *part.subqueries()))


class Scan(Relation, kw_only=True):
    table: str


class Source(Struct, frozen=True):
    relation: Relation
    # For a left join. An inner join's conditions are the block's own.
    on: tuple[Expr, ...] | None = None


class Block(Relation, kw_only=True):
    """FROM and WHERE. With no source it has one row."""

    sources: list[Source]
    where: list[Expr]

    @property
    def inputs(self) -> list[Relation]:
        return [source.relation for source in self.sources]

    @property
    def exprs(self) -> list[Expr]:
        return [*self.where, *(part for source in self.sources for part in source.on or ())]


class Union(Relation, kw_only=True):
    """UNION ALL."""

    branches: list[tuple[Relation, Mapping[Column, Column]]]

    @property
    def inputs(self) -> list[Relation]:
        return [branch for branch, _ in self.branches]


class Unary(Relation, kw_only=True):
    input: Relation

    @property
    def inputs(self) -> list[Relation]:
        return [self.input]


class Project(Unary, kw_only=True):
    outputs: dict[Column, Expr]

    @property
    def exprs(self) -> list[Expr]:
        return list(self.outputs.values())


class Aggregate(Unary, kw_only=True):
    keys: dict[Column, Expr]
    calls: dict[Column, Call]
    # For ROLLUP and the like: the keys of each grouping.
    sets: list[frozenset[Column]] | None = None
    # Across people: whether even a rare group is shown, and what to say with the answer.
    expects_all: bool = False
    note: str = ""

    @property
    def exprs(self) -> list[Expr]:
        return [*self.keys.values(), *(expr for call in self.calls.values() for expr in call.exprs)]

    @property
    def is_across_people(self) -> bool:
        return (self.stage, self.input.stage) == ("totals", "person")


class Window(Unary, kw_only=True):
    """Adds a column for each call. All of them have the same partition and order."""

    calls: dict[Column, Call]
    # For DISTINCT: the aggregate by whose groups it is partitioned.
    serves: Aggregate | None = None

    @property
    def exprs(self) -> list[Expr]:
        return [expr for call in self.calls.values() for expr in call.exprs]


class Sort(Unary, kw_only=True):
    order: list[Order]
    rows: slice

    @property
    def exprs(self) -> list[Expr]:
        return [one.expr for one in self.order]


def prune(relation: Relation, needed: set[Column]) -> None:
    """Drops the columns that nothing reads, so that none is computed or paid for."""
    _gather(relation, needed, {})
    for part in relation.walk():
        _narrow(part, needed)


def _narrow(relation: Relation, needed: set[Column]) -> None:
    match relation:
        case Project():
            relation.outputs = {c: expr for c, expr in relation.outputs.items() if c in needed}
        case Aggregate() | Window():
            relation.calls = {c: call for c, call in relation.calls.items() if c in needed}
    relation.columns = [column for column in relation.columns if column in needed]


def _gather(relation: Relation, needed: set[Column], seen: dict[Relation, int]) -> None:
    """Adds what the needed columns are made from. It works on a copy, as others may need more."""
    if seen.get(relation) == len(needed):  # a part that several read has nothing new to add
        return
    seen[relation] = len(needed)
    spend(20 + len(relation.columns))
    _narrow(relation := copy.copy(relation), needed)
    for _, columns in relation.branches if isinstance(relation, Union) else ():
        needed.update(inner for outer, inner in columns.items() if outer in needed)
    needed.update(*(expr.columns for expr in relation.exprs))
    needed.update(*(one.outer_columns for one in relation.inputs))
    for expr in filter(lambda expr: expr.has_subquery, relation.exprs):
        for node in filter(lambda node: node.op in SUBQUERIES, expr.nodes()):
            needed.update(node.detail.columns if node.op != "exists" else ())
    for part in dict.fromkeys((*relation.subqueries(), *relation.inputs)):
        _gather(part, needed, seen)


def equalities(
    relation: Relation, known: Set[Column], tests: list[Expr]
) -> list[tuple[Expr, Expr]]:
    """Pairs of an expression over the relation, and one over `known` that it must equal."""
    pairs = [pair for test in tests if test.op == "eq" for pair in (test.args, test.args[::-1])]
    return [
        (theirs, ours)
        for theirs, ours in pairs
        if theirs.columns and theirs.columns <= {*relation.columns}
        if ours.columns and ours.columns <= known
    ]

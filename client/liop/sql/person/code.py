"""A program as statements in loops. There is no `if`: each statement is told whether it counts."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

from msgspec import Struct

from liop.sql.person.circuit import ONE, ZERO, Gate, InputArray, State, all_of, any_of, gate, select
from liop.sql.person.sizes import ONCE, SizeFormula
from liop.sql.refusal import spend


class NeedsPeopleError(Exception):
    """The query cannot run on one row at a time."""


class Statement(Struct, eq=False):
    """A step that takes `args` and changes `target`. A loop, or a plain group, has a body."""

    op: str
    target: State | int | None = None
    args: tuple[Gate, ...] = ()
    body: list["Statement"] = []
    # For one person: a loop's turns, a sort's pairs, or how often a mark is passed.
    size: SizeFormula = ONCE


def flattened(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        yield from flattened(statement.body)


class Code:
    def __init__(self, *, by_row: bool) -> None:
        self.by_row = by_row
        self.statements: list[Statement] = []
        self.capacities: dict[State, SizeFormula] = {}
        # The statements that follow count only where this is true, which is at most `live` times.
        self.guard, self.live = ONE, ONCE
        self.depth = 0
        self.row_table: str | None = None
        self._body = self._outermost = self.statements
        self._serials = itertools.count()
        self._has_row = False
        self._doubt = State(next(self._serials))
        self.has_doubts = False

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """At its end, the loops and conditions that were opened in it are closed."""
        saved = self._body, self._outermost, self.guard, self.live, self.depth, self._has_row
        yield
        self._body, self._outermost, self.guard, self.live, self.depth, self._has_row = saved

    @contextlib.contextmanager
    def beforehand(self) -> Iterator[None]:
        """A scope outside all loops, ahead of the loop that is open."""
        with self.scope():
            self._outermost.insert(
                len(self._outermost) - bool(self.depth), group := Statement("group")
            )
            self._body = self._outermost = group.body
            self.guard, self.live, self.depth = ONE, ONCE, 0
            yield

    def emit(self, op: str, target: State | int | None, *args: Gate) -> Statement:
        spend(5)
        self._body.append(statement := Statement(op, target, args))
        return statement

    def rows_of(self, table: str) -> Gate:
        """Opens a loop over the person's rows."""
        if not self.by_row:
            return self.loop(gate("length", detail=InputArray(table, "")), SizeFormula.of(1, table))
        if self._has_row or self.row_table not in (None, table):
            raise NeedsPeopleError
        self._has_row, self.row_table = True, table
        return ZERO

    def loop(self, turns: Gate, size: SizeFormula, total: SizeFormula | None = None) -> Gate:
        """It has at most `size` turns each time, or if that is known, `total` for the person."""
        self.require_people()
        counter = State(next(self._serials))
        statement = self.emit("repeat", counter, select(self.guard, turns, 0))
        statement.size = self.live = total or self.live * size
        self._body, self.guard, self.depth = statement.body, ONE, self.depth + 1
        return gate("counter", detail=counter)

    def require_people(self) -> None:
        if self.by_row:
            raise NeedsPeopleError

    def where(self, condition: Gate) -> None:
        self.guard = all_of(self.guard, condition)

    def mark(self) -> Statement:
        """A place where the variables and lists that are made later start afresh."""
        start = self.emit("group", None)
        start.size = self.live
        return start

    def variable(self, start: Statement, *, is_float: bool = False) -> Gate:
        state = State(next(self._serials), is_float)
        zero = select(ONE, 0.0, 0.0) if is_float else ZERO
        start.body.append(Statement("set", state, (zero,)))
        return gate("get", detail=state, is_float=is_float)

    def assign(self, variable: Gate, value: Gate) -> None:
        self.emit("set", variable.detail, value)

    def kept(self, value: Gate) -> Gate:
        """The value as it is now, whatever changes later."""
        if not value.reads:
            return value
        state = State(next(self._serials), value.is_float)
        self.emit("set", state, value)
        return gate("get", detail=state, is_float=value.is_float)

    def new_list(self, start: Statement, capacity: SizeFormula, *, is_float: bool = False) -> State:
        self.require_people()
        state = State(next(self._serials), is_float)
        self.capacities[state] = capacity
        start.body.append(Statement("clear", state))
        return state

    def push(self, items: State, value: Gate) -> None:
        self.emit("push", items, value, self.guard)

    def doubt(self, condition: Gate) -> None:
        """Notes that this person's result may be wrong. The margins count such people."""
        if (condition := all_of(self.guard, condition)) is not ZERO:
            self.has_doubts = True
            self.emit("set", self._doubt, any_of(self.is_doubted, condition))

    @property
    def is_doubted(self) -> Gate:
        return gate("get", detail=self._doubt)


def item(items: State, index: Gate) -> Gate:
    return gate("at", index, detail=items, is_float=items.is_float)

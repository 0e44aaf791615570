"""Where every turn of a loop adds to one group, adds up in variables and makes one `sum` after it.

A `sum` costs several additions, so this pays where the loop has several turns for each start.
"""

import itertools
from collections.abc import Iterator, Sequence

from liop.sql.person.circuit import ONE, ZERO, Gate, State, as_float, gate, negate, number, select
from liop.sql.person.code import Statement, flattened
from liop_protocol.stored import steps

_TESTS = (*steps.INTEGER_TESTS, *(f"f.{name}" for name in steps.FLOAT_TESTS))


def with_subtotals(statements: Sequence[Statement]) -> list[Statement] | None:
    """None if no loop is of that kind."""
    serials = itertools.count(-1, -1)  # which no other variable has

    def rewritten(body: Sequence[Statement]) -> Iterator[Statement]:
        for one in body:
            yield from _around(one, list(rewritten(one.body)), serials) if one.body else [one]

    found = list(rewritten(statements))
    return found if next(serials) != -1 else None


def _around(loop: Statement, body: list[Statement], serials: Iterator[int]) -> list[Statement]:
    changed = {one.target for one in (loop, *flattened(body)) if isinstance(one.target, State)}
    before, inside, after = [], [], []
    for one in body:
        guard, index = _guarded(one.args[0]) if one.op == "sum" else (ONE, None)
        if index is None or not index.reads.isdisjoint(changed):
            inside.append(one)
            continue
        totals = []
        for value in one.args[1:]:
            term, factor = _factored(value)
            state = State(next(serials), term.is_float)
            total = gate("get", detail=state, is_float=term.is_float)
            before.append(Statement("set", state, (number(0.0) if term.is_float else ZERO,)))
            inside.append(Statement("set", state, (total + select(guard, term, 0),)))
            totals.append(as_float(total) * factor)
        after.append(Statement("sum", one.target, (index, *totals)))
    return [*before, Statement(loop.op, loop.target, loop.args, inside, loop.size), *after]


def _guarded(index: Gate) -> tuple[Gate, Gate]:
    """When a sum counts, and its index then. Otherwise its index is -1."""
    if index.op == "select":
        chosen, otherwise, condition = index.args
        if otherwise is number(-1):
            return condition, chosen
        if chosen is number(-1):
            return negate(condition), otherwise
    return ONE, index


def _factored(value: Gate) -> tuple[Gate, Gate]:
    """What must be added in each turn, and a constant by which the total can be multiplied."""
    if value.is_constant:
        return ONE, value
    if value.op == "f.mul" and value.args[1].is_constant:
        return value.args[0], value.args[1]
    is_flag = value.op == "f.convert" and value.args[0].op in _TESTS
    return value.args[0] if is_flag else value, number(1.0)

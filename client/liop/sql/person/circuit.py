"""Arithmetic without branches, on 64-bit integers and floats. Truth values are 0 and 1.

A gate is a formula. If it reads a variable or a list, it gives what that holds when it is used.
"""

import functools
import hashlib
import math
import operator
import struct
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from msgspec import Struct

from liop.sql.person import shortcuts
from liop.sql.refusal import spend

Operand: TypeAlias = "Gate | int | float"
Change: TypeAlias = Callable[["Gate"], "Gate"]


class InputArray(Struct, frozen=True):
    table: str
    name: str  # empty for the table's length alone
    is_float: bool = False


class State(Struct, frozen=True, eq=False):
    """A variable, a list or a loop's counter."""

    serial: int
    is_float: bool = False


class Lookup(Struct, frozen=True):
    code: str
    data: bytes


class Gate:
    def __init__(self, op: str, args: tuple["Gate", ...], detail: Any, is_float: bool) -> None:
        self.op, self.args, self.detail, self.is_float = op, args, detail, is_float
        self.reads: frozenset[State] = frozenset([detail] if isinstance(detail, State) else [])
        for arg in args:  # in deep queries the sets are large, so one is shared where it can be
            if not arg.reads <= self.reads:
                self.reads = arg.reads if self.reads <= arg.reads else self.reads | arg.reads
        named = detail.data if isinstance(detail, Lookup) else repr(detail).encode()
        parts = op.encode(), named, *(arg.digest for arg in args)
        # The same in every process, so that the same question always gives the same plan.
        self.digest: bytes = hashlib.blake2b(b"|".join(parts), digest_size=8).digest()

    @property
    def is_constant(self) -> bool:
        return self.op == "const"

    def __add__(self, other: Operand) -> "Gate":
        return _arithmetic("add", self, other)

    def __sub__(self, other: Operand) -> "Gate":
        return _arithmetic("sub", self, other)

    def __mul__(self, other: Operand) -> "Gate":
        return _arithmetic("mul", self, other)

    def __truediv__(self, other: Operand) -> "Gate":
        return _arithmetic("div", as_float(self), other)

    def __neg__(self) -> "Gate":
        return unary("neg", self) if self.is_float else ZERO - self

    def lt(self, other: Operand) -> "Gate":
        return compare("lt", self, other)

    def le(self, other: Operand) -> "Gate":
        return compare("le", self, other)

    def gt(self, other: Operand) -> "Gate":
        return compare("gt", self, other)

    def ge(self, other: Operand) -> "Gate":
        return compare("ge", self, other)

    def eq(self, other: Operand) -> "Gate":
        return compare("eq", self, other)

    def ne(self, other: Operand) -> "Gate":
        return compare("ne", self, other)


_made = weakref.WeakValueDictionary[Hashable, Gate]()


def gate(op: str, *args: Gate, detail: Hashable = None, is_float: bool = False) -> Gate:
    """The same formula is always the same gate."""
    spend(6)
    key = op, args, detail, is_float
    return _made.get(key) or _made.setdefault(key, Gate(op, args, detail, is_float))


def number(value: Operand) -> Gate:
    if isinstance(value, Gate):
        return value
    if isinstance(value, float):
        return gate("const", detail=value + 0.0, is_float=True)
    return gate("const", detail=(int(value) + 2**63) % 2**64 - 2**63)


ZERO, ONE = number(0), number(1)

_ROUNDER = 3.0 * 2**51  # added to a number, it leaves the nearest whole one in the low bits
_OPPOSITE = {"eq": "ne", "ne": "eq", "lt_s": "ge_s", "ge_s": "lt_s", "gt_s": "le_s", "le_s": "gt_s"}
_OPPOSITE |= {"f.eq": "f.ne", "f.ne": "f.eq"}
_ORDERINGS = ("f.lt", "f.le", "f.gt", "f.ge")
_BITWISE: dict[str, Callable[[int, int], int]] = {"and": operator.and_, "or": operator.or_}
_BITWISE |= {
    "xor": operator.xor,
    "shl": lambda a, b: a << b % 64,
    "shr_s": lambda a, b: a >> b % 64,
}


def as_float(value: Operand) -> Gate:
    if (value := number(value)).is_float:
        return value
    if value.is_constant:
        return number(float(value.detail))
    return gate("f.convert", value, is_float=True)


def as_int(value: Gate) -> Gate:
    """The nearest whole number, for one within 2^51 of zero."""
    if not value.is_float or value.op == "f.convert":
        return value.args[0] if value.is_float else value
    if value.is_constant:
        return number(round(value.detail) if math.isfinite(value.detail) else 0)
    return gate("bits", value + _ROUNDER) - float_bits(_ROUNDER)


def float_bits(value: float) -> int:
    return int.from_bytes(struct.pack("<d", value), "little", signed=True)


def _alike(left: Operand, right: Operand) -> tuple[Gate, Gate]:
    left, right = number(left), number(right)
    return (as_float(left), as_float(right)) if left.is_float or right.is_float else (left, right)


def _arithmetic(op: str, left: Operand, right: Operand) -> Gate:
    left, right = _alike(left, right)
    if left.is_constant and right.is_constant and (op != "div" or right.detail):
        return number(getattr(operator, op.replace("div", "truediv"))(left.detail, right.detail))
    if op in ("add", "mul") and not right.is_constant:
        right, left = sorted((left, right), key=lambda one: (not one.is_constant, one.digest))
    if right.is_constant and right.detail == (op in ("mul", "div")):
        return left
    if right is ZERO and op == "mul":
        return ZERO
    return gate("f." * left.is_float + op, left, right, is_float=left.is_float)


def unary(op: str, value: Gate) -> Gate:
    """abs, neg, sqrt, or one of the roundings of floats."""
    if op in ("floor", "ceil", "trunc", "nearest") and not value.is_float:
        return value
    return gate(f"f.{op}", as_float(value), is_float=True)


def bitwise(op: str, left: Operand, right: Operand) -> Gate:
    left, right = number(left), number(right)
    if left.is_constant and right.is_constant and op in _BITWISE:
        return number(_BITWISE[op](left.detail, right.detail))
    if right is ZERO and op in ("or", "xor", "shl", "shr_s", "shr_u"):
        return left
    return right if left is ZERO and op in ("or", "xor") else gate(op, left, right)


def quotient(value: Gate, divisor: int) -> Gate:
    """Of integers, rounded down. The value is within 2^61 of zero."""
    if value.is_constant:
        return number(value.detail // divisor)
    lift = 2**61 // divisor
    return gate("div_u", value + lift * divisor, detail=divisor) - lift if divisor > 1 else value


def compare(op: str, left: Operand, right: Operand) -> Gate:
    left, right = number(left), number(right)
    is_whole = right.is_constant and abs(right.detail) < 2**53 and right.detail % 1 == 0
    if is_whole and (left.op == "f.convert" or not left.is_float):
        left, right = as_int(left), as_int(right)
    left, right = _alike(left, right)
    if left.is_constant and right.is_constant:
        return number(getattr(operator, op)(left.detail, right.detail))
    return gate(f"f.{op}" if left.is_float else op + "_s" * (op not in ("eq", "ne")), left, right)


def select(condition: Gate, chosen: Operand, otherwise: Operand) -> Gate:
    chosen, otherwise = _alike(chosen, otherwise)
    if condition.is_constant or chosen is otherwise:
        return chosen if chosen is otherwise or condition.detail else otherwise
    if (chosen, otherwise) == (ONE, ZERO):
        return condition
    # Vectors test for equality in one instruction, and for this in three.
    if condition.op == "ne" and shortcuts.are_taken():
        return select(negate(condition), otherwise, chosen)
    op = "f.select" if chosen.is_float else "select"
    return gate(op, chosen, otherwise, condition, is_float=chosen.is_float)


def negate(condition: Gate) -> Gate:
    if condition.op in _OPPOSITE:
        return gate(_OPPOSITE[condition.op], *condition.args)
    return condition.eq(0)


def all_of(*conditions: Gate) -> Gate:
    # A float that compares as anything is not NaN, so that needs no test of its own.
    ordered = {arg for one in conditions if one.op in _ORDERINGS for arg in one.args}
    implied = {gate("f.eq", one, one) for one in ordered}
    return _connect("and", ZERO, [one for one in conditions if one not in implied])


def any_of(*conditions: Gate) -> Gate:
    return _connect("or", ONE, conditions)


def _connect(op: str, decisive: Gate, conditions: Sequence[Gate]) -> Gate:
    if decisive in conditions:
        return decisive
    gates = sorted({one for one in conditions if not one.is_constant}, key=lambda one: one.digest)
    return balanced(functools.partial(gate, op), gates) if gates else negate(decisive)


def balanced(join: Callable[[Gate, Gate], Gate], gates: Sequence[Gate]) -> Gate:
    half = len(gates) // 2
    return join(balanced(join, gates[:half]), balanced(join, gates[half:])) if half else gates[0]


def smaller(left: Operand, right: Operand) -> Gate:
    return select(compare("lt", left, right), left, right)


def larger(left: Operand, right: Operand) -> Gate:
    return select(compare("gt", left, right), left, right)


def look_up(index: Gate, table: Sequence[int] | Sequence[float]) -> Gate:
    """`table[index]`, for an index in range."""
    spend(len(table) // 3)
    if index.is_constant or len(set(table)) <= 1:
        place = index.detail if index.is_constant and 0 <= index.detail < len(table) else 0
        return number(table[place] if table else 0)
    if isinstance(table[0], float):
        data = struct.pack(f"<{len(table)}d", *table)
        return gate("at", index, detail=Lookup("d", data), is_float=True)
    if len({entry - place for place, entry in enumerate(table)}) == 1:
        return index + table[0]
    low, high = min(table), max(table)
    if (low, high) == (0, 1) and 1 in (sum(table), len(table) - sum(table)):
        return index.eq(table.index(1)) if sum(table) == 1 else index.ne(table.index(0))
    sizes = (("B", 0, 2**8), ("H", 0, 2**16), ("i", -(2**31), 2**31), ("q", -(2**63), 2**63))
    code = next(code for code, least, end in sizes if least <= low and high < end)
    return gate("at", index, detail=Lookup(code, struct.pack(f"<{len(table)}{code}", *table)))


def count_up_to(value: Gate, ascending: Sequence[int] | Sequence[float]) -> Gate:
    """How many entries are at most `value`, by a binary search."""
    size = 1 << len(ascending).bit_length()
    padded: Any = [*ascending, *[*ascending[-1:]] * (size - len(ascending))]
    found = ZERO
    while size := size // 2:
        found = select(look_up(found + (size - 1), padded).le(value), found + size, found)
    return smaller(found, len(ascending))


def leaves(gates: Iterable[Gate]) -> list[Gate]:
    """What the formulas read of rows, lists and variables, in a fixed order."""
    found: dict[Gate, None] = {}
    seen, pending = set(), list(gates)
    while pending:
        if (one := pending.pop()) not in seen:
            seen.add(one)
            if isinstance(one.detail, State | InputArray):
                found[one] = None
            else:
                pending += one.args
    spend(len(seen))
    return sorted(found, key=lambda one: one.digest)


def replacing(replacements: Mapping[Gate, Gate]) -> Change:
    done = dict(replacements)

    def replaced(one: Gate) -> Gate:
        if one not in done:
            args = map(replaced, one.args)
            done[one] = gate(one.op, *args, detail=one.detail, is_float=one.is_float)
        return done[one]

    return replaced

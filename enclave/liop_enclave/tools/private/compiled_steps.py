"""Turns the analyst's steps into wasm that can see one person, keep nothing and never trap.

The analyst's bytes end here. What reaches wasmtime is text written from the tables below and from
integers. Every read is checked against a length: that of the person's own rows, of a constant,
or of a list, which starts empty for each person. Loops are paid for before they start.
"""

import itertools
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from liop_enclave.tools.private.bounding import Bounding
from liop_enclave.tools.private.kernel import TAME, TINY
from liop_protocol import limits
from liop_protocol.errors import FormatError
from liop_protocol.stored import steps
from liop_protocol.stored.plan import Plan

MISFIT = "the plan's steps do not fit their operands"

_IS_TRUE = "i64.const 0 i64.ne"
_BITS = "i64.reinterpret_f64"
PLAIN = {
    **{name: f"i64.{name}" for name in steps.INTEGER_OPERATIONS},
    **{name: f"i64.{name} i64.extend_i32_u" for name in steps.INTEGER_TESTS},
    **{f"f.{name}": f"f64.{name}" for name in steps.FLOAT_OPERATIONS},
    **{f"f.{name}": f"f64.{name} i64.extend_i32_u" for name in steps.FLOAT_TESTS},
    "f.mul": f"f64.mul {TAME}",
    # A divisor beyond 2^524 becomes infinite.
    "f.div": f"f64.const 0x1p500 f64.mul f64.const 0x1p-500 f64.mul f64.div {TAME}",
    "f.convert": "f64.convert_i64_s",
    "bits": _BITS,
    "select": f"{_IS_TRUE} select (result i64)",
    # As integers, because a choice between floats compiles to a branch.
    "f.select": f"local.set $a {_BITS} local.set $b {_BITS} local.get $b local.get $a {_IS_TRUE} "
    "select (result i64) f64.reinterpret_i64",
}
_LOADS = {"B": "i64.load8_u", "H": "i64.load16_u", "i": "i64.load32_s", "I": "i64.load32_u"}
_LOADS |= {"q": "i64.load", "d": "f64.load"}


@dataclass(frozen=True)
class Array:
    """Its elements are at `first` and after. Element 0 of its area is always zero."""

    code: str
    area: str
    first: str
    length: str
    # For a list: its number, and the most that it holds. A spare element follows those.
    scratch: tuple[int, int] | None = None

    def element(self, otherwise: int = 0) -> str:
        """Where the element $a is, or else `otherwise`."""
        place = f"""(select (i64.add {self.first} (local.get $a)) (i64.const {otherwise})
          (i64.lt_u (local.get $a) {self.length}))"""
        width = struct.calcsize(self.code)
        return f"{self.area} (i32.wrap_i64 (i64.mul {place} (i64.const {width})))"


class CompiledSteps:
    """Its constants and lists lie in memory 0, after the totals. Each column is a memory."""

    def __init__(self, plan: Plan, codes: list[list[str]], bounding: Bounding) -> None:
        self._plan = plan
        self._bounding = bounding
        columns = _columns(codes)
        self.arrays = [array for own in columns for array in own]
        self.widths = [[struct.calcsize(array.code) for array in own] for own in columns]
        self.constants = [*bounding.constants]
        self._addresses: list[int] = []
        self.end = bounding.end
        for constants in plan.constants:
            width = struct.calcsize(constants.code)
            self.constants.append((self.end + width, constants.data))
            count = len(constants.data) // width
            self._add(constants.code, count, f"(i64.const {count})", None)
        for number, scratch in enumerate(plan.lists):
            length = f"(local.get $length{number})"
            self._add("qd"[scratch.floats], scratch.capacity, length, (number, scratch.capacity))
        self._spare = self.end  # for sorting
        self.end += 8 * max((scratch.capacity for scratch in plan.lists), default=0) + 16
        # If the stack has no room for a sort, that shows before any row is read.
        self.prepare = f"(call $sort {f'(i32.const {self._spare}) ' * 2} (i32.const 16))"
        self.fuel = steps.loop_fuel(plan)
        self._sort_fuel = steps.sort_fuel(plan)
        # Each of these is set to zero for each person.
        self.variables = {f"$length{number}": "i64" for number in range(len(plan.lists))}
        self.variables |= {"$a": "i64", "$b": "i64", "$x": "f64"}
        self.body = "\n".join(self._translate())

    def _add(self, code: str, size: int, length: str, scratch: tuple[int, int] | None) -> None:
        self.arrays.append(Array(code, f"offset={self.end}", "(i64.const 1)", length, scratch))
        if scratch:
            self._addresses.append(self.end + 8)
        self.end += (struct.calcsize(code) * size // 8 + 3) * 8

    def _translate(self) -> Iterator[str]:
        loops: list[int] = []
        started = 0
        for name, number in self._plan.steps:
            kind, operation = ("f64", name[2:]) if name.startswith("f.") else ("i64", name)
            if name in PLAIN:
                yield PLAIN[name]
            elif name in steps.DIVISIONS and number > 0:
                yield f"i64.const {number} i64.{name}"
            elif name == "const":
                yield f"i64.const {number}"
            elif name == "f.const":
                yield f"f64.const {tamed(number).hex()}"
            elif operation in ("get", "set") and 0 <= number < limits.MAX_PLAN_VARIABLES:
                self.variables[f"${kind}_{number}"] = kind
                yield f"local.{operation} ${kind}_{number}"
            elif name == "repeat":
                started += 1
                loops.append(started)
                yield self._repeat(started)
            elif name == "end":
                turn, turns = f"$turn{loops[-1]}", f"$turns{loops.pop()}"
                yield f"""(local.tee {turn} (i64.add (local.get {turn}) (i64.const 1)))
                  (local.get {turns}) i64.lt_u br_if 0 end end"""
            elif name == "counter" and 0 <= number < len(loops):
                yield f"local.get $turn{loops[number]}"
            elif name == "rows" and 0 <= number < len(self._plan.inputs):
                yield f"local.get $rows{number}"
            elif name == "sum":
                yield self._bounding.add(number)
            elif 0 <= number < len(self.arrays):
                yield self.on_array(name, self.arrays[number])
            else:
                raise FormatError(f"the step {name} cannot take {number}")

    def _repeat(self, loop: int) -> str:
        turn, turns = f"$turn{loop}", f"$turns{loop}"
        self.variables |= {turn: "i64", turns: "i64"}
        return f"""local.set $a
          (local.set $a (select (local.get $a) (i64.const 0)
            (i64.lt_u (local.get $a) (i64.const {2**31}))))
          {_pay(f"(i64.mul (local.get $a) (i64.const {self.fuel[loop]}))")}
          (local.set {turns} (local.get $a)) (local.set {turn} (i64.const 0))
          (i32.and {_HAS_FUEL} (i64.ne (local.get $a) (i64.const 0))) if loop"""

    def on_array(self, name: str, array: Array) -> str:
        if name == "length":
            return array.length
        if name == "at":
            is_constant = array.code == "d" and array.length.startswith("(i64.const")
            return f"local.set $a ({_LOADS[array.code]} {array.element()}) " + TAME * is_constant
        if not array.scratch or name not in ("clear", "push", "put", "sort"):
            raise FormatError(f"the step {name} cannot take this number")
        (number, capacity), kind = array.scratch, "f64" if array.code == "d" else "i64"
        length, value = f"$length{number}", "$x" if kind == "f64" else "$b"
        store = f"({kind}.store {array.element(capacity + 1)} (local.get {value}))"
        if name == "clear":
            return f"(local.set {length} (i64.const 0))"
        if name == "put":
            return f"local.set {value} local.set $a {store}"
        if name == "push":  # the value, if the flag above it is not zero
            return f"""{_IS_TRUE} i64.extend_i32_u local.set $a local.set {value}
              ({kind}.store offset={self._addresses[number]}
                (i32.wrap_i64 (i64.shl {array.length} (i64.const 3))) (local.get {value}))
              (local.set $a (i64.add {array.length} (local.get $a)))
              (local.set {length} (select (local.get $a) {array.length}
                (i64.le_u (local.get $a) (i64.const {capacity}))))
              (local.set $fuel
                (select (local.get $fuel) (i64.const -1) (i64.eq (local.get $a) {array.length})))"""
        passes = f"(i64.sub (i64.const 63) (i64.clz (i64.sub {array.length} (i64.const 1))))"
        price = f"(i64.mul (local.get $a) (i64.const {self._sort_fuel}))"
        return f"""(local.set $a (i64.shr_u {array.length} (i64.const 1)))
          (if (i64.gt_u (local.get $a) (i64.const 1)) (then
            {_pay(f"(i64.mul {price} {passes})")}
            (if {_HAS_FUEL} (then (call $sort (i32.const {self._addresses[number]})
              (i32.const {self._spare})
              (i32.wrap_i64 (i64.shl (local.get $a) (i64.const 4))))))))"""


def _columns(codes: list[list[str]]) -> list[list[Array]]:
    found, memories = [], (f"$column{number}" for number in itertools.count())
    for number, own in enumerate(codes):
        first, length = f"(local.get $first{number})", f"(local.get $rows{number})"
        found.append([Array(code, next(memories), first, length) for code in own])
    return found


def tamed(bits: int) -> float:
    """What TAME leaves of the float with these bits, with one NaN for all."""
    value: float = struct.unpack("<d", struct.pack("<q", bits))[0]
    return math.nan if math.isnan(value) else value + TINY - TINY


# Once the fuel is -1 it stays so: no further loop starts, and the person is left out.
_HAS_FUEL = "(i64.ge_s (local.get $fuel) (i64.const 0))"


def _pay(price: str) -> str:
    return f"""(local.set $fuel (i64.sub (local.get $fuel) {price}))
      (local.set $fuel (select (local.get $fuel) (i64.const -1) {_HAS_FUEL}))"""


# A stable merge sort of pairs of integers, by the first of each. Sizes are in bytes.
SORT = """(func $sort (param $list i32) (param $spare i32) (param $size i32)
  (local $run i32) (local $out i32) (local $left i32) (local $right i32)
  (local $middle i32) (local $stop i32) (local $step i32) (local $end i32)
  (local.set $run (i32.const 16))
  (local.set $end (i32.add (local.get $list) (local.get $size)))
  (loop $passes
    (local.set $out (local.get $spare)) (local.set $stop (local.get $list))
    (loop $runs
      (local.set $left (local.get $stop))
      (local.set $middle (i32.add (local.get $left) (local.get $run)))
      (local.set $middle (select (local.get $middle) (local.get $end)
        (i32.lt_u (local.get $middle) (local.get $end))))
      (local.set $right (local.get $middle))
      (local.set $stop (i32.add (local.get $middle) (local.get $run)))
      (local.set $stop (select (local.get $stop) (local.get $end)
        (i32.lt_u (local.get $stop) (local.get $end))))
      (loop $merge
        (local.set $step (i32.and (i32.lt_u (local.get $right) (local.get $stop))
          (i32.or (i32.ge_u (local.get $left) (local.get $middle))
            (i64.lt_s (i64.load (local.get $right)) (i64.load (local.get $left))))))
        (v128.store (local.get $out)
          (v128.load (select (local.get $right) (local.get $left) (local.get $step))))
        (local.set $step (i32.shl (local.get $step) (i32.const 4)))
        (local.set $right (i32.add (local.get $right) (local.get $step)))
        (local.set $left (i32.add (local.get $left) (i32.xor (local.get $step) (i32.const 16))))
        (local.set $out (i32.add (local.get $out) (i32.const 16)))
        (br_if $merge (i32.lt_u (i32.sub (local.get $out) (local.get $spare))
          (i32.sub (local.get $stop) (local.get $list)))))
      (br_if $runs (i32.lt_u (local.get $stop) (local.get $end))))
    (memory.copy (local.get $list) (local.get $spare) (local.get $size))
    (local.set $run (i32.shl (local.get $run) (i32.const 1)))
    (br_if $passes (i32.lt_u (local.get $run) (local.get $size)))))"""

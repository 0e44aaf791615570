"""Turns the steps of a plan that runs by row, with no loop or list, into wasm for two rows at once.

Each row has one lane of every vector, and no instruction here moves anything between lanes. The
plan's stack and variables exist only while this translates: each step defines a value of its own,
from those of earlier steps, so nothing is left to carry from one pair of rows to the next.
"""

import re
import struct
from dataclasses import dataclass, replace
from typing import Literal

from liop_enclave.tools.private.compiled_steps import MISFIT, PLAIN, CompiledSteps, tamed
from liop_protocol.errors import FormatError
from liop_protocol.stored import steps
from liop_protocol.stored.plan import Plan

Kind = Literal["i64", "f64"]

_WHOLE = {
    **{name: f"i64x2.{name}" for name in ("add", "sub", "mul")},
    **{name: f"v128.{name}" for name in ("and", "or", "xor")},
}
_SHIFTS, _COUNTS_OF_BITS = ("shl", "shr_s", "shr_u"), ("clz", "ctz", "popcnt")
_LOADS = {
    "B": "v128.load16_splat {} i16x8.extend_low_i8x16_u i32x4.extend_low_i16x8_u"
    " i64x2.extend_low_i32x4_u",
    "H": "v128.load32_zero {} i32x4.extend_low_i16x8_u i64x2.extend_low_i32x4_u",
    "i": "v128.load32x2_s {}",
    "I": "v128.load32x2_u {}",
    **dict.fromkeys("qd", "v128.load {}"),
}
_ONE = {"i64": 1, "f64": 0x3FF0_0000_0000_0000}

# In fuel, for both rows: how much of a core a step takes, and how long its result is waited for.
_SIMPLE, _FLOAT, _TEST, _CHOICE, _SHIFT = (2, 4), (3, 10), (3, 10), (5, 8), (8, 12)
_READ, _READ_OF_BYTES = (4, 0), (9, 0)
_PRICES = {"mul": (16, 28), "f.mul": (9, 30), "f.div": (28, 70), "f.sqrt": (40, 70)}
_PRICES |= dict.fromkeys(steps.ROUNDINGS, (7, 34))
# Where vectors have no instruction for a step: taking them apart, and what the step adds to both.
_APART = 16, 45
_APART_FUEL, _DIVISION_FUEL, _ROTATION_FUEL, _TAMING_FUEL = 11, 36, 42, 20


@dataclass(frozen=True)
class Pair:
    """One value for each of the two rows."""

    text: str
    kind: Kind
    # How long after the rows are read it is known, in fuel.
    ready: int = 0
    # For a value that is 0 or 1: a vector whose lane is all ones where it is 1.
    mask: str | None = None
    bits: int | None = None  # of a constant

    def as_mask(self) -> "Pair":
        return Pair(str(self.mask), "i64", self.ready)

    def lane(self, lane: int) -> str:
        return f"{self.text} {self.kind}x2.extract_lane {lane}"


def constant(bits: int, kind: Kind = "i64") -> Pair:
    mask = {0: _splat(0), _ONE[kind]: _splat(-1)}.get(bits)
    return Pair(_splat(bits), kind, 0, mask, bits)


def _splat(bits: int) -> str:
    return f"(v128.const i64x2 {bits} {bits})"


def _bits_of(value: float) -> int:
    return int.from_bytes(struct.pack("<d", value), "little", signed=True)


class PairedSteps:
    """`scalar` has accepted the same plan, so each step's name and number are in range."""

    def __init__(self, plan: Plan, scalar: CompiledSteps) -> None:
        self._plan, self._scalar = plan, scalar
        self._columns = len(plan.inputs[0].arrays)
        self._stack: list[Pair] = []
        self._variables: dict[tuple[Kind, int], Pair] = {}
        self.definitions: list[str] = []
        self.work = 0
        # For each measure: the index and the values of its last sum.
        self.sums: dict[int, list[Pair]] = {}
        for name, number in plan.steps:
            if result := self._step(name, number):
                self._stack.append(result)
        if self._stack:
            raise FormatError(MISFIT)

    def as_bits(self, flags: list[Pair]) -> Pair:
        """Values that are 0 or 1, as the bits of one number."""
        found = constant(0)
        for bit, flag in enumerate(flags):
            own = self._define("v128.and", "i64", [flag.as_mask(), constant(1 << bit)], _SIMPLE)
            found = self._define("v128.or", "i64", [found, own], _SIMPLE) if bit else own
        return found

    def _take(self, *kinds: str) -> list[Pair]:
        taken = [self._stack.pop() for _ in kinds if self._stack][::-1]
        if tuple(one.kind for one in taken) != kinds:
            raise FormatError(MISFIT)
        return taken

    def _step(self, name: str, number: int) -> Pair | None:
        kind: Kind = "f64" if name.startswith("f.") else "i64"
        match name.removeprefix("f."):
            case "const":
                return constant(_bits_of(tamed(number)) if kind == "f64" else number, kind)
            case "get":
                return self._variables.get((kind, number), constant(0, kind))
            case "set":
                (self._variables[kind, number],) = self._take(kind)
            case "sum":
                self.sums[number] = self._take("i64", *["f64"] * self._plan.measures[number].width)
            case "rows":
                return constant(1)
            case "length" if number < self._columns:
                return constant(1)
            case "length":
                constants = self._plan.constants[number - self._columns]
                return constant(len(constants.data) // struct.calcsize(constants.code))
            case "at":
                return self._element(number, *self._take("i64"))
            case "select":
                return self._choice(*self._take(kind, kind, "i64"))
            case "bits":
                (value,) = self._take("f64")
                return Pair(value.text, "i64", value.ready)
            case "convert":
                (value,) = self._take("i64")
                if value.mask:
                    self.work += _SIMPLE[0]
                    return self._flag(value.mask, "f64", value.ready)
                return self._by_lane(PLAIN[name], "f64", [value])
            case operation if kind == "f64":
                return self._on_floats(operation)
            case _:
                return self._on_integers(name, number)
        return None

    def _on_floats(self, operation: str) -> Pair:
        count = 1 if operation in steps.FLOAT_OPERATIONS[2:] else 2
        taken = self._take(*["f64"] * count)
        if operation in steps.FLOAT_TESTS:
            return self._test(f"f64x2.{operation}", taken)
        # The text for one row, so that results are tamed alike.
        text = re.sub(r"f64\.const (\S+)", r"v128.const f64x2 \1 \1", PLAIN[f"f.{operation}"])
        price = _PRICES.get(f"f.{operation}", _FLOAT)
        return self._define(text.replace("f64.", "f64x2."), "f64", taken, price)

    def _on_integers(self, name: str, number: int) -> Pair:
        if name in steps.DIVISIONS:
            text = f"i64.const {number} i64.{name}"
            return self._by_lane(text, "i64", self._take("i64"), _DIVISION_FUEL)
        if name in _COUNTS_OF_BITS:
            return self._by_lane(PLAIN[name], "i64", self._take("i64"))
        left, right = taken = self._take("i64", "i64")
        if name in ("and", "or", "xor") and left.mask and right.mask:
            return self._test(_WHOLE[name], [left.as_mask(), right.as_mask()])
        if name in _WHOLE:
            return self._define(_WHOLE[name], "i64", taken, _PRICES.get(name, _SIMPLE))
        if name in steps.INTEGER_TESTS and not name.endswith("_u"):
            return self._test(f"i64x2.{name}", taken)
        if name in _SHIFTS and right.bits is not None:
            return self._define(f"i32.const {right.bits % 64} i64x2.{name}", "i64", [left], _SHIFT)
        fuel = _ROTATION_FUEL if name in ("rotl", "rotr") else _APART_FUEL
        return self._by_lane(PLAIN[name], "i64", taken, fuel)

    def _element(self, number: int, index: Pair) -> Pair:
        array = self._scalar.arrays[number]
        kind: Kind = "f64" if array.code == "d" else "i64"
        if number >= self._columns:
            jump = steps.jump_time(sum(len(one.data) for one in self._plan.constants))
            read = self._by_lane(self._scalar.on_array("at", array), kind, [index], jump)
            return replace(read, ready=read.ready + jump * 3 // 2 + _TAMING_FUEL * (kind == "f64"))
        place = f"(i32.mul (local.get $next) (i32.const {struct.calcsize(array.code)}))"
        text = f"{place} {_LOADS[array.code].format(array.area)}"
        value = self._define(text, kind, [], _READ_OF_BYTES if array.code == "B" else _READ)
        if index.bits == 0:
            return value
        return self._choice(constant(0, kind), value, index)

    def _choice(self, chosen: Pair, otherwise: Pair, condition: Pair) -> Pair:
        if not condition.mask:
            return self._choice(otherwise, chosen, self._test("i64x2.eq", [condition, constant(0)]))
        taken = [chosen, otherwise, condition.as_mask()]
        return self._define("v128.bitselect", chosen.kind, taken, _CHOICE)

    def _test(self, text: str, taken: list[Pair]) -> Pair:
        mask = self._define(text, "i64", taken, _TEST)
        return self._flag(mask.text, "i64", mask.ready)

    def _flag(self, mask: str, kind: Kind, ready: int) -> Pair:
        return Pair(f"(v128.and {mask} {_splat(_ONE[kind])})", kind, ready + _SIMPLE[1], mask)

    def _by_lane(self, text: str, kind: Kind, taken: list[Pair], fuel: int = _APART_FUEL) -> Pair:
        """`text` is for one row, and is run on each."""
        first, second = (f"{' '.join(one.lane(n) for one in taken)} {text}" for n in (0, 1))
        both = f"{first} {kind}x2.splat {second} {kind}x2.replace_lane 1"
        ready = max(one.ready for one in taken)
        return self._define(both, kind, [], (_APART[0] + fuel, ready + _APART[1] + fuel))

    def _define(self, text: str, kind: Kind, taken: list[Pair], price: tuple[int, int]) -> Pair:
        name = f"$pair{len(self.definitions)}"
        self.definitions.append(f"{' '.join(one.text for one in taken)} {text} local.set {name}")
        self.work += price[0]
        ready = max((one.ready for one in taken), default=0) + price[1]
        return Pair(f"(local.get {name})", kind, ready)

"""The trusted loop for a plan that runs by row, with no loop or list. It takes two rows a turn.

It fills the same bins as person_loop.py would. Where a measure's values are all 0 or 1, there are
few vectors that a row can add. The rows of each kind are then only tallied, and at the end each
kind is bounded and added, as often as it came.
"""

import math

from liop_enclave.tools.private.bounding import Bounding
from liop_enclave.tools.private.compiled_steps import CompiledSteps
from liop_enclave.tools.private.paired_steps import Pair, PairedSteps
from liop_enclave.tools.private.person_loop import crowding_fuel
from liop_enclave.wasm.instances import PAGE_BYTES
from liop_protocol.stored.plan import Plan
from liop_protocol.stored.steps import bounding_bytes, miss_time

_MOST_STEPS = 1024
_MOST_FLAGS, _MOST_KINDS = 6, 4096
# Tallies are kept apart by the rows' halvings. Padding has 255, and so the last class to itself.
_CLASSES = 32

# Fuel for each row. benchmarks/private.py holds these against the slowest plans that it can build.
_TURN_FUEL, _TALLY_FUEL, _MEASURE_FUEL, _VALUE_FUEL = 18, 15, 27, 17
# Up to so much work a turn fits in registers, and up to so long a wait turns hide each other's.
_WORK_IN_REGISTERS, _HIDDEN_WAIT = 64, 150
# A plan can put further tallies at the same place in their pages, where they collide in a cache.
_COLLIDING_FUEL = 30
_BYTE_FUEL = 2  # reading goes on beside all that
_KIND_FUEL = 100  # at the end, for each tally and for each of its values


def can_be_paired(plan: Plan) -> bool:
    is_straight = not plan.lists and all(name != "repeat" for name, _ in plan.steps)
    return plan.each == "row" and is_straight and len(plan.steps) <= _MOST_STEPS


class TwoLaneLoop:
    """What the loops that take two rows a turn share. Each column and each index is a memory."""

    def __init__(
        self, by_row: Plan, bounding: Bounding, program: CompiledSteps, *indexes: str
    ) -> None:
        self._plan, self.bounding, self.program = by_row, bounding, program
        self._steps = PairedSteps(by_row, program)
        self._names = [*(f"column{n}" for n in range(len(by_row.inputs[0].arrays))), *indexes]
        self.memories, self.end = len(self._names), program.end
        self.fuel_per_slice = self.fuel_per_person = 0

    def _row_fuel(self, adding: int) -> int:
        work, sums, (widths,) = self._steps.work, self._steps.sums.values(), self.program.widths
        wait = max((one.ready for taken in sums for one in taken), default=0)
        beyond = max(0, work - _WORK_IN_REGISTERS) + max(0, wait - _HIDDEN_WAIT)
        computing = _TURN_FUEL + math.ceil(0.55 * work + 0.4 * beyond)
        reading = _BYTE_FUEL * (1 + sum(widths))
        return max(reading, computing + adding) + crowding_fuel(len(widths)) * len(widths) // 2

    def _module(self, variables: dict[str, str], body: str) -> str:
        variables = variables | self.bounding.variables
        variables |= dict.fromkeys(("$a", "$fuel", "$halvings"), "i64")
        variables |= {f"$pair{number}": "v128" for number in range(len(self._steps.definitions))}
        return f"""(module (memory (export "memory") (import "" "") {self.end // PAGE_BYTES + 1})
          {" ".join(f'(memory ${name} (import "" "") 0)' for name in self._names)}
          (func (export "scan") (param $next i32) (param $end i32) (param i32)
            {" ".join(f"(local {name} {kind})" for name, kind in variables.items())} {body}))"""


class PairLoop(TwoLaneLoop):
    """Its tallies lie in memory 0, after the constants."""

    def __init__(self, plan: Plan, bounding: Bounding, program: CompiledSteps) -> None:
        super().__init__(plan, bounding, program, "halvings0")
        # For each measure that is tallied: where its tallies are, and each row's flags as bits.
        self._tallies: dict[int, tuple[int, Pair]] = {}
        for number, (_, *values) in self._steps.sums.items():
            is_small = len(values) <= _MOST_FLAGS and self._kinds(number) <= _MOST_KINDS
            if is_small and all(value.mask for value in values):
                self._tallies[number] = self.end, self._steps.as_bits(values)
                self.end += 4 * _CLASSES * self._kinds(number)
        cells = (self._kinds(n) * (1 + self._plan.measures[n].width) for n in self._tallies)
        self.fuel_per_slice = _KIND_FUEL * _CLASSES * sum(cells)
        self.fuel_per_row = [self._row_fuel(self._adding_fuel())]

    def _adding_fuel(self) -> int:
        """A person's rows lie together, so the tallies of two classes are in use at a time."""
        binned = [m for n, m in enumerate(self._plan.measures) if n not in self._tallies]
        size = bounding_bytes(binned)
        size += sum(8 * self._kinds(number) for number in self._tallies)
        miss = miss_time(size)
        own = (_MEASURE_FUEL + miss + m.width * (_VALUE_FUEL + miss) for m in binned)
        colliding = _COLLIDING_FUEL * max(0, len(self._tallies) - 1) + self.bounding.colliding_fuel
        return sum(own) + len(self._tallies) * (_TALLY_FUEL + miss) + colliding

    def _kinds(self, number: int) -> int:
        measure = self._plan.measures[number]
        return (measure.rows + 1) << measure.width

    def source(self) -> str:
        """`scan` takes a range of rows, both of whose ends are even."""
        body = f"""(if (i32.lt_u (local.get $next) (local.get $end)) (then (loop $each
            {" ".join(self._steps.definitions)} {self._add_row(0)} {self._add_row(1)}
            (local.set $next (i32.add (local.get $next) (i32.const 2)))
            (br_if $each (i32.lt_u (local.get $next) (local.get $end))))))
          {" ".join(map(self._bound_tallies, self._tallies))}"""
        return self._module(dict.fromkeys(("$kind", "$times"), "i64"), body)

    def _add_row(self, lane: int) -> str:
        added = [f"(local.set $halvings (i64.load8_u $halvings0 offset={lane} (local.get $next)))"]
        for number, taken in self._steps.sums.items():
            added += [*(one.lane(lane) for one in taken), self.bounding.add(number)]
            is_tallied = number in self._tallies
            added.append(self._tally(number, lane) if is_tallied else self.bounding.finish(number))
        return " ".join(added)

    def _tally(self, number: int, lane: int) -> str:
        (address, flags), width = self._tallies[number], self._plan.measures[number].width
        tally = f"offset={address} (local.get $cell)"
        return f"""
          (i64.shl (local.get $index{number}) (i64.const {width})) {flags.lane(lane)} i64.add
          (i64.mul (i64.and (local.get $halvings) (i64.const {_CLASSES - 1}))
            (i64.const {self._kinds(number)}))
          i64.add i32.wrap_i64 i32.const 2 i32.shl local.set $cell
          (i32.store {tally} (i32.add (i32.load {tally}) (i32.const 1)))"""

    def _bound_tallies(self, number: int) -> str:
        """Every kind in every class but the last, whether or not any row was of it."""
        (address, _), width = self._tallies[number], self._plan.measures[number].width
        kind, kinds = "(local.get $kind)", self._kinds(number)
        flags = (
            f"(f64.convert_i64_s (i64.and (i64.shr_u {kind} (i64.const {bit})) (i64.const 1)))"
            for bit in range(width)
        )
        return f"""(local.set $kind (i64.const 0))
          (loop $kinds
            (local.set $times
              (i64.load32_u offset={address} (i32.wrap_i64 (i64.shl {kind} (i64.const 2)))))
            (local.set $halvings (i64.div_u {kind} (i64.const {kinds})))
            (i64.shr_u (i64.rem_u {kind} (i64.const {kinds})) (i64.const {width}))
            {" ".join(flags)} {self.bounding.add(number)}
            {self.bounding.finish(number, "(local.get $times)")}
            (local.set $kind (i64.add {kind} (i64.const 1)))
            (br_if $kinds (i64.lt_u {kind} (i64.const {(_CLASSES - 1) * kinds}))))"""

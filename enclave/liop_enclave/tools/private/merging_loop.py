"""The trusted loop for a plan that takes each of a person's rows by itself, and only adds them up.

It fills the same bins as person_loop.py would. It works on two rows a turn, and has no branch at
the end of a person, which that loop's price must allow for after every row.
"""

import math

import msgspec

from liop_enclave.tools.private.bounding import Bounding
from liop_enclave.tools.private.compiled_steps import CompiledSteps
from liop_enclave.tools.private.pair_loop import TwoLaneLoop, can_be_paired
from liop_enclave.tools.private.paired_steps import Pair
from liop_enclave.tools.private.person_cells import PersonCells
from liop_protocol.stored import steps
from liop_protocol.stored.plan import Plan

_BLOCK_ROWS, _MOST_MEASURES = 128, 16
# Fuel for each row, then for each block. benchmarks/private.py holds them as it does the others.
_ROW_FUEL, _CELL_FUEL, _MEASURE_FUEL, _VALUE_FUEL = 45, 70, 45, 35
_BLOCK_FUEL = 500


def for_one_row(plan: Plan) -> Plan | None:
    """If the plan is one loop over a person's rows whose turns share nothing: one turn, by row.

    A mistake here could make an answer wrong, but no row could read another.
    """
    (table, *others), body = plan.inputs, list(plan.steps[2:-1])
    around = [name for name, _ in (*plan.steps[:2], *plan.steps[-1:])]
    if plan.each != "person" or others or plan.programs or around != ["rows", "repeat", "end"]:
        return None
    written = set()
    for place, (name, number) in enumerate(body):
        is_of_column = name in ("at", "length") and number < len(table.arrays)
        if is_of_column and name == "at" and body[place - 1 : place] == [("counter", 0)]:
            body[place - 1] = ("const", 0)
        elif is_of_column or (name.endswith("get") and (name[:-3], number) not in written):
            return None
        elif name.endswith("set"):
            written.add((name[:-3], number))
    summed = sorted(number for name, number in body if name == "sum")
    if summed != [*range(len(plan.measures))] or any(n in ("counter", "rows") for n, _ in body):
        return None
    by_row = msgspec.structs.replace(plan, each="row", fuel=0, steps=tuple(body))
    has_fuel = table.fuel_per_row + min(0, plan.fuel) >= steps.loop_fuel(plan)[1]
    fits = len(summed) <= _MOST_MEASURES and has_fuel
    return by_row if fits and can_be_paired(by_row) else None


class MergingLoop(TwoLaneLoop):
    def __init__(self, by_row: Plan, bounding: Bounding, program: CompiledSteps) -> None:
        super().__init__(by_row, bounding, program, "people0", "starts0")
        # So some block ends within each person who has too many rows.
        self._block_rows = min(_BLOCK_ROWS, (by_row.inputs[0].most_rows + 1) // 2 * 2)
        sharing: dict[tuple[Pair, int], dict[int, list[Pair]]] = {}
        for number, (index, *values) in self._steps.sums.items():
            sharing.setdefault((index, by_row.measures[number].rows), {})[number] = values
        self._rings: list[PersonCells] = []
        for (index, rows), sums in sharing.items():
            start = math.ceil(self.end / 64) * 64
            self._rings.append(ring := PersonCells(start, self._block_rows, index, rows, sums))
            self.end = ring.end
        self.fuel_per_row = [self._row_fuel(self._adding_fuel())]

    def _adding_fuel(self) -> int:
        size = steps.bounding_bytes(self._plan.measures)
        size += sum(ring.scattered_bytes for ring in self._rings)
        miss = steps.miss_time(size)
        own = (_MEASURE_FUEL + miss + m.width * (_VALUE_FUEL + miss) for m in self._plan.measures)
        for_ring = _CELL_FUEL + miss + math.ceil(_BLOCK_FUEL / self._block_rows)
        return _ROW_FUEL + sum(own) + len(self._rings) * for_ring

    def source(self) -> str:
        """`scan` takes a range of people. It stops once the person after them is open."""
        variables = dict.fromkeys(("$cursor", "$stop", "$is_first", "$counts", "$owner"), "i32")
        variables |= {name: "i64" for ring in self._rings for name in ring.variables}
        # The cursor is at the person after the open one.
        following = "(i32.load $starts0 (local.get $cursor))"
        own_first = "(i32.load $starts0 (i32.sub (local.get $cursor) (i32.const 4)))"
        most_rows = f"(i32.const {self._plan.inputs[0].most_rows})"
        has_more = "(i32.le_u (local.get $next) (local.get $end))"
        body = f"""(local.set $cursor (i32.shl (local.get $next) (i32.const 2)))
          (local.set $next {following})
          (local.set $end (i32.load $starts0 (i32.shl (local.get $end) (i32.const 2))))
          (loop $blocks
            (local.set $stop (i32.add (local.get $next) (i32.const {self._block_rows})))
            (loop $pairs
              {" ".join(self._steps.definitions)} {self._add_row(0)} {self._add_row(1)}
              (local.set $next (i32.add (local.get $next) (i32.const 2)))
              (br_if $pairs (i32.and {has_more} (i32.lt_u (local.get $next) (local.get $stop)))))
            {" ".join(ring.bound_those_who_ended(self.bounding) for ring in self._rings)}
            (if {has_more} (then
              (if (i32.gt_u (i32.sub {following} {own_first}) {most_rows}) (then
                {" ".join(ring.leave_out_the_open_person() for ring in self._rings)}
                (local.set $next {following})))
              (br $blocks))))"""
        return self._module(variables, body)

    def _add_row(self, lane: int) -> str:
        row = f"(i32.add (local.get $next) (i32.const {lane}))"
        return f"""(local.set $is_first (i32.and (i32.le_u {row} (local.get $end))
            (i32.eq {row} (i32.load $starts0 (local.get $cursor)))))
          (local.set $cursor
            (i32.add (local.get $cursor) (i32.shl (local.get $is_first) (i32.const 2))))
          {" ".join(ring.add_row(lane) for ring in self._rings)}"""

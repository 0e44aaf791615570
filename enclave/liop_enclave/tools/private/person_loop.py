"""The trusted loop: it finds each person's rows, runs the program afresh, and bounds the result."""

import math

from liop_enclave.tools.private.bounding import Bounding
from liop_enclave.tools.private.compiled_steps import SORT, CompiledSteps
from liop_enclave.tools.private.kernel import Source
from liop_enclave.wasm.instances import PAGE_BYTES
from liop_protocol.stored.steps import time_for_fuel

_BYTE_FUEL, _ROW_FUEL, _FINDING_FUEL = 3, 8, 80
# For passing over somebody whom the first input lacks, with a cursor that is not in a register.
_SKIPPING_FUEL = 55
_FEW_COLUMNS = 4


def crowding_fuel(columns: int) -> int:
    """For each value that is read. Many columns at once push each other out of the caches."""
    return max(0, columns - _FEW_COLUMNS) * (80 + 3 * columns // 2) // max(1, columns)


class PersonLoop:
    """Made from public facts alone. Raises FormatError if the plan is not one that can run."""

    def __init__(self, source: Source) -> None:
        self.plan = plan = source.plan
        self.bounding = Bounding(plan, euclidean=source.euclidean)
        self.program = CompiledSteps(plan, source.codes, self.bounding)
        indexes = ("halvings",) if plan.each == "row" else ("people", "starts")
        self._names = [f"column{n}" for n in range(sum(len(one.arrays) for one in plan.inputs))]
        self._names += [f"{name}{n}" for n in range(len(plan.inputs)) for name in indexes]
        self.memories, self.end, self.fuel_per_slice = len(self._names), self.program.end, 0
        # The most that the scan takes, whatever the rows hold.
        self.fuel_per_person = self.program.fuel[0] + self.bounding.fuel_per_person
        # In a loop, the step that reads has paid most of this already.
        crowding = crowding_fuel(sum(map(len, source.codes))) // (1 if plan.each == "row" else 3)
        self.fuel_per_row = [
            _BYTE_FUEL * (1 + sum(widths)) + crowding * len(widths)
            for widths in self.program.widths
        ]
        if plan.each != "row":
            self.fuel_per_person += plan.fuel + _FINDING_FUEL * len(plan.inputs)
            self.fuel_per_person += len(self.program.variables)
            own = zip(self.fuel_per_row, plan.inputs, strict=True)
            self.fuel_per_row = [fuel + _ROW_FUEL + one.fuel_per_row for fuel, one in own]
        slowing, added = time_for_fuel(plan)
        # The deadline supposes the most people, which is the worst case only if each costs time.
        self.fuel_per_person = max(0, math.ceil(self.fuel_per_person * slowing))
        for number, fuel in enumerate(self.fuel_per_row):
            skipping = _SKIPPING_FUEL * (plan.each == "person" and number > 0)
            self.fuel_per_person += skipping  # the processor may guess wrongly where that ends
            self.fuel_per_row[number] = max(math.ceil(fuel * slowing) + added[number], skipping)

    def source(self) -> str:
        """`scan` takes a range of the plan's rows or people, and where to start in each input."""
        plan, numbers = self.plan, range(len(self.plan.inputs))
        variables = self.program.variables | self.bounding.variables
        variables |= {"$fuel": "i64", "$halvings": "i64"}
        variables |= {f"${name}{number}": "i64" for name in ("first", "rows") for number in numbers}
        memories = (f'(memory ${name} (export "{n}") 0)' for n, name in enumerate(self._names))
        return f"""(module (memory (export "memory") {self.program.end // PAGE_BYTES + 1})
          {" ".join(memories)} {SORT}
          (func (export "scan") (param $next i32) (param $end i32)
            {" ".join(f"(param $cursor{number} i32)" for number in numbers)} (local $person i32)
            {" ".join(f"(local {name} {kind})" for name, kind in variables.items())}
            {self.bounding.prepare()} {self.program.prepare}
            (if (i32.lt_u (local.get $next) (local.get $end)) (then (loop $each
              ;; Otherwise a variable would carry something from one person to the next.
              {" ".join(f"(local.set {name} ({kind}.const 0))" for name, kind in variables.items())}
              (local.set $fuel (i64.const {plan.fuel * (plan.each != "row")}))
              {self._find_row() if plan.each == "row" else self._find_person()}
              ;; The block keeps the program to its own stack, and checks that it leaves it empty.
              block {self.program.body} end
              {" ".join(map(self.bounding.finish, range(len(plan.measures))))}
              (local.set $next (i32.add (local.get $next) (i32.const 1)))
              (br_if $each (i32.lt_u (local.get $next) (local.get $end))))))))"""

    def _find_row(self) -> str:
        return """(local.set $first0 (i64.extend_i32_u (local.get $next)))
          (local.set $rows0 (i64.const 1))
          (local.set $halvings (i64.load8_u $halvings0 (local.get $next)))"""

    def _find_person(self) -> str:
        """Each input lists its people in the same order, so one cursor in each is enough."""
        found = ["(local.set $person (local.get $next))"]
        if self.plan.each == "person":
            place = "(i32.shl (local.get $next) (i32.const 2))"
            found = [f"(local.set $person (i32.load $people0 {place}))"]
        for number, one in enumerate(self.plan.inputs):
            cursor, rows = f"$cursor{number}", f"(local.get $rows{number})"
            listed = f"(i32.load $people{number} (local.get {cursor}))"
            advance = f"(local.set {cursor} (i32.add (local.get {cursor}) (i32.const 4)))"
            is_listed = f"(i32.eq {listed} (local.get $person))"
            fits = f"(i64.le_u {rows} (i64.const {one.most_rows}))"
            own = f"(i64.add (local.get $fuel) (i64.mul {rows} (i64.const {one.fuel_per_row})))"
            fitted = "(i64.ge_s (local.get $fuel) (i64.const 0))" if number else "(i32.const 1)"
            found.append(f"""
              (loop $skip (if (i32.lt_u {listed} (local.get $person)) (then {advance} (br $skip))))
              (local.set $first{number} (i64.load32_u $starts{number} (local.get {cursor})))
              (local.set $rows{number} (select
                (i64.sub (i64.load32_u $starts{number} offset=4 (local.get {cursor}))
                  (local.get $first{number}))
                (i64.const 0) {is_listed}))
              (local.set {cursor}
                (i32.add (local.get {cursor}) (i32.shl {is_listed} (i32.const 2))))
              (local.set $fuel (select {own} (i64.const -1) (i32.and {fits} {fitted})))
              (local.set $rows{number} (select {rows} (i64.const 0) {fits}))""")
        return " ".join(found)

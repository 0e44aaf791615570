"""Bounds what one person adds to a measure, whatever the program does.

A person's values are first added up by themselves, into one vector. Its length picks a bin, and
the vector is added to that bin's totals, as integers, in units of 2^-32 of a power of two that is
at least its length. So a person changes one bin, by a known most. release.py weighs the bins.

A plan that runs by row sees no whole person. There each row counts as 2^e times as long, where its
person has at most 2^e rows, so that all of them together stay within the same bounds.
"""

import struct

from liop_enclave.tools.private.kernel import cell_count
from liop_protocol.stored.plan import PERSON_UNITS, Measure, Plan
from liop_protocol.stored.steps import may_be_optimised

_ROUNDER = 3 * 2**51  # added to a whole number, it leaves that number in a float's low bits
_ROUNDER_BITS = 0x4338_0000_0000_0000
# A length is looked up by the exponent bits of the float below its square, plus 2e. Those of zero
# wrap round to _NOTHING, and those of infinity and NaN give a bin beyond every measure's last.
_FIRST_BIN, _INFINITE, _NOTHING = 1022, 2047, 4095
_BINS = [max(0, place - _FIRST_BIN) for place in range(_NOTHING + 511)]
_SCALES = struct.pack(f"<{len(_BINS)}d", *(2.0 ** (32 - (min(n, 999) + 1) // 2) for n in _BINS))
# A plan can put more measures than this in one set of a cache, where each row misses them all.
_FEW_MEASURES, _COLLIDING_FUEL = 6, 150


class Bounding:
    """Memory starts with each measure's bins. After the last comes one for people left out."""

    def __init__(self, plan: Plan, *, euclidean: bool) -> None:
        self._plan = plan
        self._euclidean = euclidean
        self.end = 0
        self._bins = [self._reserve(8 * (m.bins + 1) * cell_count(m)) for m in plan.measures]
        self.totals_bytes = self.end
        # The person's vector, as rows of a mark and values; and a list of the rows that are marked.
        self._own = [self._reserve(8 * (m.rows + 1) * (m.width + 1)) for m in plan.measures]
        self._marked = [self._reserve(8 * m.rows + 8) for m in plan.measures]
        self.constants = [(self._reserve(len(_SCALES)), _SCALES)]
        for first, measure in zip(self._bins, plan.measures, strict=True):
            size = 8 * cell_count(measure)
            places = [first] * _FIRST_BIN + [*range(first, first + size * measure.bins, size)]
            places += [first + size * measure.bins] * (_NOTHING - len(places))
            places += [self._reserve(size)] * (len(_BINS) - _NOTHING)  # which is never read
            data = struct.pack(f"<{len(places)}I", *places)
            self.constants.append((self._reserve(len(data)), data))
        self.variables = dict.fromkeys(("$cell", "$listed", "$target", "$place"), "i32")
        self.variables |= {"$length": "f64", "$scale": "f64"}
        for number in range(len(plan.measures)):
            self.variables |= {f"$index{number}": "i64", f"$marked{number}": "i32"}
            self.variables |= dict.fromkeys(self._values(number), "f64")
        self.colliding_fuel = _COLLIDING_FUEL * max(0, len(plan.measures) - _FEW_MEASURES)
        self.fuel_per_person = sum(self._fuel(measure) for measure in plan.measures)
        self.fuel_per_person += self.colliding_fuel * (plan.each == "row")

    def _reserve(self, size: int) -> int:
        self.end += size
        return self.end - size

    def _values(self, number: int) -> list[str]:
        return [f"$value{number}_{place}" for place in range(self._plan.measures[number].width)]

    def _fuel(self, measure: Measure) -> int:
        by_row = (20 + 12 * measure.width) * (1 if may_be_optimised(self._plan) else 5)
        return by_row if self._plan.each == "row" else 200

    def prepare(self) -> str:
        """The spare row is always marked, so it is never listed."""
        return " ".join(
            f"(i64.store (i32.const {own + 8 * m.rows * (m.width + 1)}) (i64.const 1))"
            for own, m in zip(self._own, self._plan.measures, strict=True)
        )

    def add(self, number: int) -> str:
        """Takes an index and the measure's values from the stack."""
        values, index = self._values(number), f"$index{number}"
        rows = f"(i64.const {self._plan.measures[number].rows})"
        taken = f"""{" ".join(f"local.set {value}" for value in reversed(values))} local.set {index}
          (local.set {index}
            (select (local.get {index}) {rows} (i64.lt_u (local.get {index}) {rows})))"""
        if self._plan.each == "row":
            return taken
        mark, marked = f"offset={self._own[number]} (local.get $cell)", f"$marked{number}"
        sums = (
            f"(f64.store {cell} (f64.add (f64.load {cell}) (local.get {value})))"
            for cell, value in zip(self._cells(number), values, strict=True)
        )
        return f"""{taken} {self._find_cell(number)}
          (i64.store offset={self._marked[number]} (local.get {marked}) (local.get {index}))
          (local.set {marked}
            (i32.add (local.get {marked}) (i32.shl (i64.eqz (i64.load {mark})) (i32.const 3))))
          (i64.store {mark} (i64.const 1)) {" ".join(sums)}"""

    def finish(self, number: int, times: str = "") -> str:
        """After the program: moves the person's vector to its bin, and leaves it zero.

        In a plan that runs by row, `times` may give the number of rows that are all alike.
        """
        measure, index = self._plan.measures[number], f"(local.get $index{number})"
        if self._plan.each == "row":
            values = [f"(local.get {value})" for value in self._values(number)]
            counts = f"(i64.ne {index} (i64.const {measure.rows}))"
            length = self.measure(values)
            if not (self._euclidean or values[1:]):  # it is squared next, so its sign may stay
                length = f"(local.set $length {values[0]})"
            chosen = length + self.choose_bin(number, counts, times)
            return chosen + self.move(number, values, times)
        cells = self._cells(number)
        values = [f"(f64.load {cell})" for cell in cells]
        mark = f"offset={self._own[number]} (local.get $cell)"
        clear = " ".join(f"(i64.store {cell} (i64.const 0))" for cell in (mark, *cells))
        return f"""(local.set $length (f64.const 0))
          {self._for_each_marked(number, self.measure(values, "(local.get $length)"))}
          {self.choose_bin(number, "(i32.const 1)")}
          {self._for_each_marked(number, self.move(number, values) + clear)}"""

    def measure(self, values: list[str], total: str = "") -> str:
        for value in values:
            term = f"(f64.mul {value} {value})" if self._euclidean else f"(f64.abs {value})"
            total = f"(f64.add {total} {term})" if total else term
        return f"(local.set $length {total})"

    def choose_bin(self, number: int, counts: str, times: str = "") -> str:
        """A person whose fuel ran out goes where an infinite length does."""
        length, target = "(local.get $length)", "(local.get $target)"
        square = length if self._euclidean else f"(f64.mul {length} {length})"
        unsigned = f"(i64.and (i64.reinterpret_f64 {square}) (i64.const {2**63 - 1}))"  # if NaN
        below = f"(i64.sub {unsigned} (i64.const 1))"
        failed = "(i64.lt_s (local.get $fuel) (i64.const 0))"
        share = _repeated(f"(i64.shr_u (i64.const {PERSON_UNITS}) (local.get $halvings))", times)
        return f"""
          (local.set $place (i32.wrap_i64 (i64.add (i64.shl (local.get $halvings) (i64.const 1))
            (select (i64.const {_INFINITE}) (i64.shr_u {below} (i64.const 52)) {failed}))))
          (local.set $scale (f64.load offset={self.constants[0][0]}
            (i32.shl (local.get $place) (i32.const 3))))
          (local.set $target (i32.load offset={self.constants[1 + number][0]}
            (i32.shl (local.get $place) (i32.const 2))))
          (i64.store {target} (i64.add (i64.load {target})
            (select {share} (i64.const 0) (i32.or {failed} {counts}))))"""

    def move(self, number: int, values: list[str], times: str = "") -> str:
        """Rounding towards zero can only shorten the vector."""
        row_bytes = 8 * self._plan.measures[number].width
        row = f"(i32.wrap_i64 (i64.mul (local.get $index{number}) (i64.const {row_bytes})))"
        moves = []
        for place, value in enumerate(values, 1):
            total = f"offset={8 * place} (i32.add (local.get $target) {row})"
            whole = f"(f64.trunc (f64.mul {value} (local.get $scale)))"
            bits = f"(i64.reinterpret_f64 (f64.add {whole} (f64.const {_ROUNDER})))"
            units = _repeated(f"(i64.sub {bits} (i64.const {_ROUNDER_BITS}))", times)
            moves.append(f"(i64.store {total} (i64.add (i64.load {total}) {units}))")
        return " ".join(moves)

    def _cells(self, number: int) -> list[str]:
        places = range(1, self._plan.measures[number].width + 1)
        return [f"offset={self._own[number] + 8 * place} (local.get $cell)" for place in places]

    def _find_cell(self, number: int) -> str:
        size = 8 * (self._plan.measures[number].width + 1)
        place = f"(i64.mul (local.get $index{number}) (i64.const {size}))"
        return f"(local.set $cell (i32.wrap_i64 {place}))"

    def _for_each_marked(self, number: int, body: str) -> str:
        return f"""(local.set $listed (i32.const 0))
          (if (local.get $marked{number}) (then (loop $rows
            (local.set $index{number} (i64.load offset={self._marked[number]} (local.get $listed)))
            {self._find_cell(number)} {body}
            (local.set $listed (i32.add (local.get $listed) (i32.const 8)))
            (br_if $rows (i32.lt_u (local.get $listed) (local.get $marked{number}))))))"""


def _repeated(amount: str, times: str) -> str:
    return f"(i64.mul {amount} {times})" if times else amount

"""Adds up each person's rows with no branch between people, and then bounds them as usual.

Cells are handed out in order, and a row takes a new one unless the cell that last had its index
was handed out since its person began. So a cell holds the rows of one person, its owner.
"""

from liop_enclave.tools.private.bounding import Bounding
from liop_enclave.tools.private.paired_steps import Pair

# A cell has its index and its owner's first cell. Then each measure has a length and its values.
# A person's lengths are in their first cell. A cell is all zeros until it is handed out.
_INDEX, _OWNER, _MEASURES = 0, 4, 8


class PersonCells:
    """A ring of cells, for the measures that share an index. Places count bytes, and only rise."""

    def __init__(
        self, start: int, block_rows: int, index: Pair, rows: int, sums: dict[int, list[Pair]]
    ) -> None:
        self._start, self._index, self._rows, self._sums = start, index, rows, sums
        # The first cell that is not yet in a bin, the open person's first, and the first unused.
        self.variables = [f"${name}{start}" for name in ("waiting", "open", "free")]
        self._waiting, self._open, self._free = self.variables
        self._lengths, used = {}, _MEASURES
        for number, values in sums.items():
            self._lengths[number], used = used, used + 8 + 8 * len(values)
        self._step = 1 << (used - 1).bit_length()
        # There is room for a block, and for all the cells of the person who was open before it.
        self._size = self._step << (block_rows + rows).bit_length()
        # After the ring, for each index: the place after the cell that last had it.
        self._latest = start + self._size
        self.end = self._latest + 8 * (rows + 1)
        self.scattered_bytes = (self._step + 8) * (rows + 1)

    def add_row(self, lane: int) -> str:
        """`$is_first` opens a person. An index out of range adds zeros, under a spare index."""
        rows, free = f"(i64.const {self._rows})", f"(local.get {self._free})"
        opened, counts = f"(local.get {self._open})", "(local.get $counts)"
        latest = f"offset={self._latest} (i32.shl (local.get $place) (i32.const 3))"
        found, new = "(local.get $a)", f"(i64.add {free} (i64.const {self._step}))"
        is_own = f"(i64.gt_u {found} {opened})"
        text = f"""(local.set {self._open} (select {free} {opened} (local.get $is_first)))
          {self._index.lane(lane)} local.set $a
          (local.set $counts (i64.lt_u (local.get $a) {rows}))
          (local.set $place (i32.wrap_i64 (select (local.get $a) {rows} {counts})))
          (local.set $a (i64.load {latest}))
          (select {found} {new} {is_own}) (select {free} {new} {is_own})
          local.set {self._free} local.set $a
          (i64.store {latest} {found})
          (local.set $cell {self._address(f"(i64.sub {found} (i64.const {self._step}))")})
          (i32.store {self._field(_INDEX)} (local.get $place))
          (i32.store {self._field(_OWNER)} {self._address(opened)})"""
        for number, values in self._sums.items():
            for field, value in zip(self._values(number), values, strict=True):
                # As integers, because a choice between floats compiles to a branch.
                bits = f"(select (i64x2.extract_lane {lane} {value.text}) (i64.const 0) {counts})"
                total = f"(f64.add (f64.load {field}) (f64.reinterpret_i64 {bits}))"
                text += f"(f64.store {field} {total})"
        return text

    def leave_out_the_open_person(self) -> str:
        stores = (f"(f64.store {self._field(at)} (f64.const inf))" for at in self._lengths.values())
        return f"(local.set $cell {self._address(f'(local.get {self._open})')}) {' '.join(stores)}"

    def bound_those_who_ended(self, bounding: Bounding) -> str:
        """Three passes: every length is whole before a cell moves, and kept until all have."""
        measuring = moving = f"(local.set $owner (i32.load {self._field(_OWNER)}))"
        for number, at in self._lengths.items():
            length = f"offset={self._start + at} (local.get $owner)"
            values = [f"(f64.load {field})" for field in self._values(number)]
            measuring += f"""{bounding.measure(values, f"(f64.load {length})")}
              (f64.store {length} (local.get $length))"""
            moving += f"""(local.set $length (f64.load {length}))
              (local.set $index{number} (i64.load32_u {self._field(_INDEX)}))
              {bounding.choose_bin(number, "(i32.eq (local.get $owner) (local.get $cell))")}
              {bounding.move(number, values)}"""
        parts = map(self._field, range(0, self._step, 16))
        clearing = " ".join(f"(v128.store {part} (v128.const i64x2 0 0))" for part in parts)
        passes = " ".join(map(self._for_each_ended, (measuring, moving, clearing)))
        return f"{passes} (local.set {self._waiting} (local.get {self._open}))"

    def _for_each_ended(self, body: str) -> str:
        has_ended = f"(i64.lt_u (local.get $a) (local.get {self._open}))"
        return f"""(local.set $a (local.get {self._waiting}))
          (if {has_ended} (then (loop $cells
            (local.set $cell {self._address("(local.get $a)")}) {body}
            (local.set $a (i64.add (local.get $a) (i64.const {self._step})))
            (br_if $cells {has_ended}))))"""

    def _address(self, place: str) -> str:
        return f"(i32.and (i32.wrap_i64 {place}) (i32.const {self._size - 1}))"

    def _field(self, at: int) -> str:
        return f"offset={self._start + at} (local.get $cell)"

    def _values(self, number: int) -> list[str]:
        first = self._lengths[number] + 8
        return [self._field(first + 8 * place) for place in range(len(self._sums[number]))]

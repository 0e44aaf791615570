"""Makes tables of what the workers wrote, believing none of it.

The stream names no person. This code counts the people of each slice itself, so whatever a stream
holds, each person is listed once, with at most the cap of rows and only declared values.
"""

import struct
from collections.abc import Sequence
from itertools import accumulate

import wasmtime

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.tools.private.arrangement import ArrangedTable
from liop_enclave.tools.private.kernel import TAME
from liop_enclave.wasm import instances
from liop_protocol import limits
from liop_protocol.stored import table as layout
from liop_protocol.stored.dataset import TableSpec
from liop_protocol.stored.dictionary import Column
from liop_protocol.stored.plan import readable_arrays
from liop_protocol.stored.programs import CELL_BYTES, TROUBLE, Trouble, made_columns

_DAYS = (-719_162, 2_932_896)  # the years 1 to 9999
_MISSING = {"B": layout.MISSING_BOOLEAN, "H": layout.MISSING_CATEGORY, "i": layout.MISSING_DATE}
_MISSING |= {"I": layout.MISSING_PSEUDONYM}


class Forcing:
    """For at most `people` people with rows, among `everyone`. Both are public."""

    def __init__(self, table: TableSpec, people: int, everyone: int) -> None:
        self._columns, self._codes = made_columns(table), readable_arrays(table)
        self._cap, self._most_people = table.max_rows_per_person, people
        rows = people * self._cap
        self._stream_bytes = self.stream_bytes(everyone, people)
        self._lengths = {"people": 4 * (people + 2), "starts": 4 * (people + 2)}
        self._lengths |= dict.fromkeys(("troubled", "trouble starts"), 4 * (everyone + 2))
        self._lengths["troubles"] = 2 * (everyone + 2)
        for number, name in enumerate(self._columns):
            self._lengths[str(number)] = struct.calcsize(self._codes[name]) * (rows + 2)
        *starts, self.end = accumulate(self._lengths.values(), initial=self._stream_bytes)
        self._at = dict(zip(self._lengths, starts, strict=True))

    def stream_bytes(self, everyone: int, run: int) -> int:
        return CELL_BYTES * (everyone + run * self._cap * len(self._columns))

    def compile(self) -> wasmtime.Module:
        return wasmtime.Module(instances.engine(), self._source())

    def tables(
        self, module: wasmtime.Module, streams: Sequence[tuple[range, SharedBuffer]]
    ) -> tuple[ArrangedTable, ArrangedTable]:
        """The program's table and that of troubles. The ranges are of people, and ascend."""
        with instances.start(module) as running:

            def take(area: str) -> SharedBuffer:
                return SharedBuffer.of(running.memory[self._at[area] :][: self._lengths[area]])

            running.call("prepare")
            for people, stream in streams:
                stream.freeze()
                running.load(0, stream, 0, min(stream.size, self._stream_bytes))
                listed, troubled = running.call("force", people.start, people.stop)
            arrays = {name: take(str(number)) for number, name in enumerate(self._columns)}
            unused = SharedBuffer.of(b"")  # a plan with programs does not run by row
            return (
                ArrangedTable(arrays, take("people"), take("starts"), listed, unused),
                ArrangedTable(
                    {TROUBLE: take("troubles")},
                    take("troubled"),
                    take("trouble starts"),
                    troubled,
                    unused,
                ),
            )

    def _source(self) -> str:
        pages, row = self.end // instances.PAGE_BYTES + 1, "(global.get $row)"
        listed, troubled = "(global.get $listed)", "(global.get $troubled)"
        cells = (self._force(number, *one) for number, one in enumerate(self._columns.items()))
        count, cap = "(local.get $count)", f"(i64.const {self._cap})"
        return f"""(module (memory (export "memory") {pages} {pages})
          (global $listed (mut i32) (i32.const 0)) (global $troubled (mut i32) (i32.const 0))
          (global $row (mut i32) (i32.const 1))
          ;; All of it is touched, so that the memory in use shows no count.
          (func (export "prepare") (memory.fill (i32.const 0) (i32.const 0) (i32.const {self.end}))
            {self._unlist("people")} {self._unlist("troubled")})
          (func (export "force") (param $person i32) (param $end i32) (result i32 i32)
            (local $next i32) (local $count i64) (local $trouble i32) (local $x f64) (local $y f64)
            (loop $people (if (i32.lt_u (local.get $person) (local.get $end)) (then
              (local.set $count (i64.load (local.get $next))) {_ADVANCE}
              (local.set $trouble (i32.const 0))
              (if (i64.lt_s {count} (i64.const 0)) (then
                (local.set $trouble (select (i32.sub (i32.const 0) (i32.wrap_i64 {count}))
                  (i32.const {Trouble.FAILED})
                  (i64.ge_s {count} (i64.const {-Trouble.PASSED_OVER}))))))
              (if (i64.gt_s {count} {cap}) (then (local.set $count {cap}) {_FORCED}))
              (if (i32.and (i64.gt_s {count} (i64.const 0))
                  (i32.lt_u {listed} (i32.const {self._most_people}))) (then
                (i32.store {self._element("people", listed, 4)} (local.get $person))
                (i32.store {self._element("starts", listed, 4)} {row})
                (global.set $listed (i32.add {listed} (i32.const 1)))
                (loop $rows {" ".join(cells)}
                  (global.set $row (i32.add {row} (i32.const 1)))
                  (br_if $rows (i64.ne (i64.const 0)
                    (local.tee $count (i64.sub {count} (i64.const 1))))))))
              (if (local.get $trouble) (then
                (i32.store {self._element("troubled", troubled, 4)} (local.get $person))
                (i32.store {self._element("trouble starts", troubled, 4)}
                  (i32.add {troubled} (i32.const 1)))
                (global.set $troubled (i32.add {troubled} (i32.const 1)))
                (i32.store16 {self._element("troubles", troubled, 2)} (local.get $trouble))))
              (local.set $person (i32.add (local.get $person) (i32.const 1)))
              (br $people))))
            (i32.store {self._element("starts", listed, 4)} {row})
            (i32.store {self._element("trouble starts", troubled, 4)}
              (i32.add {troubled} (i32.const 1)))
            {listed} {troubled}))"""

    def _unlist(self, area: str) -> str:
        """A list of people ends with numbers that are above everybody's."""
        start, length = self._at[area], self._lengths[area]
        return f"(memory.fill (i32.const {start}) (i32.const 255) (i32.const {length}))"

    def _element(self, area: str, index: str, width: int) -> str:
        return f"offset={self._at[area]} (i32.mul {index} (i32.const {width}))"

    def _force(self, number: int, name: str, column: Column) -> str:
        code, (low, high) = self._codes[name], _range(column)
        width, x, y = struct.calcsize(code), "(local.get $x)", "(local.get $y)"
        place = self._element(str(number), "(global.get $row)", width)
        is_known = f"(f64.eq {x} {x})"
        whole = x if column.type == "decimal" and not column.forbidden else f"(f64.nearest {x})"
        forced = f"""(f64.load (local.get $next)) {TAME} local.set $x {_ADVANCE}
          (f64.min (f64.max {whole} (f64.const {low!r})) (f64.const {high!r})) {TAME} local.set $y
          (if (i32.and {is_known} (f64.ne {x} {y})) (then {_FORCED}))"""
        if code == "d":
            return f"{forced} (f64.store {place} (select {y} (f64.const nan) {is_known}))"
        value = f"(select (i64.trunc_sat_f64_s {y}) (i64.const {_MISSING[code]}) {is_known})"
        return f"{forced} (i64.store{8 * width} {place} {value})"


_ADVANCE = f"(local.set $next (i32.add (local.get $next) (i32.const {CELL_BYTES})))"
_FORCED = f"(local.set $trouble (i32.const {Trouble.FORCED}))"


def _range(column: Column) -> tuple[float, float]:
    if column.forbidden:
        return 0, 2**31
    if column.type in ("boolean", "category"):
        return 0, 1 if column.type == "boolean" else len(column.labels) - 1
    least, most = -limits.MAX_EXACT_INTEGER, limits.MAX_EXACT_INTEGER
    if column.type in ("date", "timestamp"):
        day = 1 if column.type == "date" else 86_400_000
        least, most = _DAYS[0] * day, (_DAYS[1] + 1) * day - 1
    low, high = column.bounds
    return max(low, least), min(high, most)

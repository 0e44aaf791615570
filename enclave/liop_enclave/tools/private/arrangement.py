"""The tables as a scan reads them: each person's rows together, padded to public sizes.

Nothing that a program can read here depends on another person. A person's rows keep their order,
and a pseudonym becomes its rank among that person's pseudonyms, in all tables alike.
"""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

import wasmtime

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.data.version import Tables
from liop_enclave.tools.private.kernel import TAME
from liop_enclave.wasm import instances
from liop_protocol.stored.dataset import Dataset
from liop_protocol.stored.plan import readable_arrays
from liop_protocol.stored.table import person_array

_GOLDEN_RATIO = 0x9E37_79B9_7F4A_7C15  # Fibonacci hashing
_MOVES = {"B": "8", "H": "16", "i": "32", "I": "32", "q": "", "d": ""}


@dataclass(frozen=True)
class ArrangedTable:
    """Rows count from 1. Row 0 is zeros, for a read that is out of range."""

    arrays: Mapping[str, SharedBuffer]
    # For each person in it, as u32: their number, ascending, and their first row.
    people: SharedBuffer
    starts: SharedBuffer
    person_count: int
    # For each row, as u8: the least e such that its person has at most 2^e rows. 255 at padding.
    halvings: SharedBuffer


@dataclass(frozen=True)
class Arrangement:
    tables: Mapping[str, ArrangedTable]
    person_count: int


def arrange(dataset: Dataset, tables: Tables, sizes: Mapping[str, int]) -> Arrangement:
    """Pads each table to its size. The work is done in wasm, which lets other threads run."""
    keys = _key_arrays(dataset)
    areas = _Areas(sizes, keys)
    with instances.start(wasmtime.Module(instances.engine(), areas.source())) as running:

        def load(table: str, name: str, width: int) -> int:
            running.load(areas.column, tables[table].values[name], 0, tables[table].rows * width)
            return tables[table].rows

        def take(address: int, table: str, width: int) -> SharedBuffer:
            return SharedBuffer.of(running.memory[address:][: (sizes[table] + 2) * width])

        def moved(table: str, code: str, source: int) -> SharedBuffer:
            running.call("fill", areas.moved, 0, (sizes[table] + 2) * struct.calcsize(code))
            running.call(code, tables[table].rows, source, areas.places[table])
            return take(areas.moved, table, struct.calcsize(code))

        running.call("fill", 0, 0, areas.end)  # so that the memory in use shows no count
        for table, spec in dataset.private_tables.items():
            if person := person_array(spec):
                load(table, person, 8)
            else:
                running.call("count_up", tables[table].rows)
            running.call("number", tables[table].rows, areas.places[table], areas.owners[table])
        (everyone,) = struct.unpack_from("<I", running.memory, areas.counters)

        made, arrays = {}, {table: dict[str, SharedBuffer]() for table in sizes}
        for table, spec in dataset.private_tables.items():
            rows, owners, places = tables[table].rows, areas.owners[table], areas.places[table]
            running.call("fill", areas.moved, 255, areas.starts - areas.moved)
            running.call("fill", areas.counters, 0, 4 * everyone + 4)
            people = running.call("place", rows, everyone, owners, places)
            found = take(areas.people, table, 4), take(areas.starts, table, 4)
            made[table] = ArrangedTable(arrays[table], *found, people, take(areas.moved, table, 1))
            for name, code in readable_arrays(spec).items():
                if (table, name) not in keys:
                    load(table, name, struct.calcsize(code))
                    arrays[table][name] = moved(table, code, areas.column)

        running.call("fill", 0, 0, areas.column)
        for table, name in keys:
            running.call("number", load(table, name, 8), areas.owners[table], areas.starts)
            arrays[table][name] = moved(table, "I", areas.starts)
    return Arrangement(made, everyone)


def _key_arrays(dataset: Dataset) -> list[tuple[str, str]]:
    """Leftmost first, so that a key's ranks follow the rows of the table that it numbers."""
    found = [
        (place, table, name)
        for table, spec in dataset.private_tables.items()
        for place, (name, column) in enumerate(spec.columns.items())
        if column.forbidden and name != spec.person
    ]
    return [(table, name) for _, table, name in sorted(found)]


class _Areas:
    def __init__(self, sizes: Mapping[str, int], keys: list[tuple[str, str]]) -> None:
        everyone, longest = sum(sizes.values()) + 2, max(sizes.values()) + 2
        # A hash table, at least half empty, of pseudonyms and their numbers.
        self.slots = 2 * max(everyone, sum(sizes[table] for table, _ in keys))
        lengths = [12 * self.slots, 4 * everyone, 8 * longest, 8 * longest, 4 * longest]
        lengths += [4 * longest, *(4 * size for size in sizes.values() for _ in range(2))]
        self.counters, self.column, self.moved, self.people, self.starts, *rest, self.end = (
            accumulate(lengths)
        )
        # For each row: its person's number, and where it moves to.
        self.owners = dict(zip(sizes, rest[::2], strict=True))
        self.places = dict(zip(sizes, rest[1::2], strict=True))

    def source(self) -> str:
        pages = self.end // instances.PAGE_BYTES + 1
        count = f"(i64.store {_at(self.column, '$row', 8)} {_next('$row')})"
        return f"""(module (memory (export "memory") i64 {pages} {pages})
          (func (export "fill") (param i64 i32 i64)
            (memory.fill (local.get 0) (local.get 1) (local.get 2)))
          (func (export "count_up") (param $rows i64) (local $row i64)
            {_for_each("$row", "$rows", count)})
          {self._number()} {self._place()} {" ".join(map(self._move, _MOVES))})"""

    def _number(self) -> str:
        """Numbers each owner's pseudonyms from 1, as they first appear. People have the owner 0."""
        key, number = _at(0, "$slot", 12), _at(8, "$slot", 12)
        pseudonym, counter = _at(self.column, "$row", 8), _at(self.counters, "$owner", 4)
        body = f"""
          (i32.store {_of("$out", "$row", 4)} (i32.const 0))
          (if (i64.ne (i64.load {pseudonym}) (i64.const 0)) (then
            (local.set $owner (i64.load32_u {_of("$owners", "$row", 4)}))
            (local.set $key (i64.xor (i64.load {pseudonym}) {_mixed("$owner")}))
            (local.set $slot {_folded("$key")})
            (local.set $slot {_folded("$slot")})
            (loop $probe
              (local.set $slot (i64.rem_u {_next("$slot")} (i64.const {self.slots})))
              (if (i32.eqz (i32.load {number})) (then
                (i32.store {counter} (i32.add (i32.load {counter}) (i32.const 1)))
                (i32.store {number} (i32.load {counter}))
                (i64.store {key} (local.get $key))))
              (br_if $probe (i64.ne (i64.load {key}) (local.get $key))))
            (i32.store {_of("$out", "$row", 4)} (i32.load {number}))))"""
        return f"""(func (export "number") (param $rows i64) (param $owners i64) (param $out i64)
          (local $row i64) (local $owner i64) (local $key i64) (local $slot i64)
          {_for_each("$row", "$rows", body)})"""

    def _place(self) -> str:
        """A stable counting sort by person. A row that names nobody gets the place 0."""
        owner = f"(local.set $owner (i64.load32_u {_of('$owners', '$row', 4)}))"
        counter = _at(self.counters, "$owner", 4)
        increase = f"(i32.store {counter} (i32.add (i32.load {counter}) (i32.const 1)))"
        halvings = "(i64.sub (i64.const 64) (i64.clz (i64.sub (local.get $count) (i64.const 1))))"
        mark = f"(i64.store8 offset={self.moved} (i64.add (local.get $free) (local.get $row))"
        start = f"""
          (local.set $owner {_next("$index")})
          (local.set $count (i64.load32_u {counter}))
          (if (i64.ne (local.get $count) (i64.const 0)) (then
            (i64.store32 {_at(self.people, "$people", 4)} (local.get $owner))
            (i64.store32 {_at(self.starts, "$people", 4)} (local.get $free))
            (i64.store32 {counter} (local.get $free))
            {_for_each("$row", "$count", f"{mark} {halvings})")}
            (local.set $people {_next("$people")})
            (local.set $free (i64.add (local.get $free) (local.get $count)))))"""
        place = f"""{owner} (if (i64.ne (local.get $owner) (i64.const 0)) (then
          (i32.store {_of("$places", "$row", 4)} (i32.load {counter})) {increase}))"""
        return f"""(func (export "place") (param $rows i64) (param $everyone i64)
          (param $owners i64) (param $places i64) (result i64) (local $row i64) (local $index i64)
          (local $owner i64) (local $count i64) (local $people i64) (local $free i64)
          (local.set $free (i64.const 1))
          {_for_each("$row", "$rows", owner + increase)}
          {_for_each("$index", "$everyone", start)}
          (i64.store32 {_at(self.starts, "$people", 4)} (local.get $free))
          {_for_each("$row", "$rows", place)}
          (local.get $people))"""

    def _move(self, code: str) -> str:
        width, bits = struct.calcsize(code), _MOVES[code]
        value = f"(i64.load{bits}{'_u' * bool(bits)} {_of('$source', '$row', width)})"
        if code == "d":
            value += f" f64.reinterpret_i64 {TAME} i64.reinterpret_f64"
        body = f"""(local.set $place (i64.load32_u {_of("$places", "$row", 4)}))
          (i64.store{bits} {_at(self.moved, "$place", width)} (block (result i64) {value}))"""
        return f"""(func (export "{code}") (param $rows i64) (param $source i64) (param $places i64)
          (local $row i64) (local $place i64) {_for_each("$row", "$rows", body)}
          (i64.store{bits} (i64.const {self.moved}) (i64.const 0)))"""


def _at(address: int, index: str, width: int) -> str:
    return f"offset={address} (i64.mul (local.get {index}) (i64.const {width}))"


def _of(address: str, index: str, width: int) -> str:
    return f"(i64.add (local.get {address}) (i64.mul (local.get {index}) (i64.const {width})))"


def _next(local: str) -> str:
    return f"(i64.add (local.get {local}) (i64.const 1))"


def _mixed(local: str) -> str:
    return f"(i64.mul (local.get {local}) (i64.const {_GOLDEN_RATIO}))"


def _folded(local: str) -> str:
    """Row numbers are keys too, and after one product alone they bunch in some sizes of table."""
    return f"(i64.xor {_mixed(local)} (i64.shr_u {_mixed(local)} (i64.const 32)))"


def _for_each(index: str, count: str, body: str) -> str:
    return f"""(local.set {index} (i64.const 0))
      (loop $each (if (i64.lt_u (local.get {index}) (local.get {count}))
        (then {body} (local.set {index} {_next(index)}) (br $each))))"""

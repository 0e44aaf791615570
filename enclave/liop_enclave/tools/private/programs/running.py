"""What a worker does with a program: compile it, measure it, try it, and run it on people."""

import os
import struct
import time
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence

import wasmtime
from msgspec.structs import replace

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.tools.private import kept_columns
from liop_enclave.tools.private.programs.guest import ProgramInstance, guests, touch_the_stack
from liop_enclave.tools.private.programs.rewriting import rewritten
from liop_enclave.wasm import runtime
from liop_enclave.workers.confinement import memory_ceiling
from liop_protocol import codec, limits
from liop_protocol.codec import Record
from liop_protocol.errors import FormatError
from liop_protocol.logic import WASM_MAGIC
from liop_protocol.stored import programs as shared
from liop_protocol.stored.programs import CELL_BYTES, Outcome, Program, Report, Trial, Trouble

_COMPILE_BYTES = 768 * limits.MIB
_WINDOW_ROWS, _FLUSH_BYTES = 4096, 2**16
_TEXT_FUEL = 5_000_000
_MOST_TEXT_BYTES = 16 * limits.KIB
_HEAD = struct.Struct("<q")


class Measured(Record, frozen=True, kw_only=True):
    error: str = ""
    setup_fuel: int = 0
    # For each of the program's capacities.
    state_bytes: tuple[int, ...] = ()


class Slice(Record, frozen=True):
    """Comes with an empty buffer and the native code. Then come the `people` of `for_each`, if
    there is one, and for each table that is read its `people`, `starts` and arrays."""

    program: Program
    # For each table: the element type of each array.
    codes: list[str]
    first: int
    end: int
    # The worker stays busy so long, or a query on another core could sense when it was done.
    seconds: float


def measure(message: bytes, buffers: list[SharedBuffer]) -> bytes:
    """For a module, the buffer is empty and gets its native code."""
    program, (code,) = codec.decode(message, Program, "the program"), buffers
    kept_columns.keep([])  # a free run must not share a process with an earlier query's rows
    try:
        if program.code.startswith(WASM_MAGIC):
            with memory_ceiling(_COMPILE_BYTES):
                # An optimiser moves work out of a loop, to where no fuel pays for it.
                plain = runtime.new_engine(parallel=False, optimised=False)
                wasmtime.Module.validate(plain, program.code)
                module = wasmtime.Module(plain, rewritten(program.code))
            code.append(memoryview(module.serialize()))
        with guests(program, code) as all_sizes:
            sizes = tuple(guest.state_bytes for guest in all_sizes)
            fuel = sum(guest.setup_fuel for guest in all_sizes)
        return codec.encode(Measured(setup_fuel=fuel, state_bytes=sizes))
    except (FormatError, wasmtime.WasmtimeError) as error:
        return codec.encode(Measured(error=str(error)[:1000]))


def run_people(message: bytes, buffers: list[SharedBuffer]) -> bytes:
    """Writes for each person in turn an int64, which is a number of rows or minus a Trouble, and
    then those rows, up to the cap. It names no person: forcing.py counts them itself."""
    start = time.thread_time()
    task, (out, code, *lent) = codec.decode(message, Slice, "the slice"), buffers
    program, rest = task.program, iter(lent)
    touch_the_stack()
    chosen = (
        _listed(next(rest), task.first) if program.for_each else iter(range(task.first, task.end))
    )
    tables = [_Rows(codes, rest, task.first, program.most_rows) for codes in task.codes]
    row_bytes = CELL_BYTES * len(shared.made_columns(program.table))
    cap, made = program.table.max_rows_per_person, bytearray()
    passed_over, done = _HEAD.pack(-Trouble.PASSED_OVER * program.others_fail), task.first

    def flush() -> None:
        out.append(bytes(made))
        made.clear()

    def pass_over(count: int) -> None:
        for left in range(count, 0, -_WINDOW_ROWS):
            made.extend(passed_over * min(left, _WINDOW_ROWS))
            if len(made) > _FLUSH_BYTES:
                flush()

    with guests(program, code) as all_sizes:
        for person in chosen:
            if person >= task.end:
                break
            if person > done:
                pass_over(person - done)
            done = person + 1
            own = [table.of(person) for table in tables]
            guest, count = _run(all_sizes, program, own, 0)
            if count < 0 or guest is None:
                is_spent = count == shared.OUT_OF_MEMORY
                made += _HEAD.pack(-(Trouble.EXHAUSTED if is_spent else Trouble.FAILED))
            else:
                made += _HEAD.pack(count)
                rows = guest.block[shared.ROWS_AT : shared.ROWS_AT + min(count, cap) * row_bytes]
                if len(rows) > _FLUSH_BYTES:  # with no copy, which would show in the memory in use
                    flush()
                    out.append(rows)
                else:
                    made += rows
            if len(made) > _FLUSH_BYTES:
                flush()
    pass_over(task.end - done)
    flush()
    while time.thread_time() < start + task.seconds:
        pass
    return b""


def try_people(message: bytes, buffers: list[SharedBuffer]) -> bytes:
    """On rows that the analyst made up, so all of it may be told."""
    trial, (code,) = codec.decode(message, Trial, "the trial"), buffers
    kept_columns.keep([])
    program, outcomes = trial.program, list[Outcome]()
    most_fuel = shared.MAX_TRIAL_FUEL // 4
    program = replace(
        program,
        fuel=min(program.fuel, most_fuel),
        fuel_per_row=min(program.fuel_per_row, most_fuel // 256),
    )
    spent, told = 0, set[bytes]()
    with guests(program, code) as all_sizes:
        for own in trial.people:
            guest, made = _run(all_sizes, program, own, 0)
            if guest is None or spent > shared.MAX_TRIAL_FUEL:
                break
            fuel = _fuel(program, sum(rows for rows, _ in own)) - guest.fuel_left
            trap = guest.trap.name if guest.trap else ""
            _run(all_sizes, program, own, _TEXT_FUEL + fuel)  # text costs fuel, so it comes apart
            length = int.from_bytes(guest.block[8:12], "little")
            text = bytes(guest.block[shared.TEXT_AT : shared.ROWS_AT][:length])
            text *= text in told or sum(map(len, told)) < _MOST_TEXT_BYTES
            told.add(text)
            spent += 2 * fuel
            outcomes.append(
                Outcome(fuel=fuel, made=made, trap=trap, text=text.decode(errors="replace"))
            )
    return codec.encode(Report(outcomes))


def window_rows(most_rows: int) -> int:
    return _WINDOW_ROWS + 2 * most_rows


def _fuel(program: Program, rows: int) -> int:
    return program.fuel + program.fuel_per_row * rows


def _run(
    all_sizes: Sequence[ProgramInstance],
    program: Program,
    own: Sequence[tuple[int, bytes | memoryview]],
    text_fuel: int,
) -> tuple[ProgramInstance | None, int]:
    """All that happens here follows from the program and from this person's rows."""
    total = 0
    for rows, _ in own:
        total += rows
    for guest in all_sizes:
        if total <= guest.capacity:
            break
    else:
        return None, shared.OUT_OF_MEMORY
    guest.restore()
    block, at, counts = guest.block, guest.rows_end, guest.counts
    for number, (rows, cells) in enumerate(own):
        counts[number] = rows
        block[at : at + len(cells)] = cells
        at += len(cells)
    block[4] = text_fuel > 0
    return guest, guest.run(_fuel(program, total) + text_fuel)


def _listed(people: SharedBuffer, first: int) -> Iterator[int]:
    numbers = people.view().cast("I")
    return iter(numbers[bisect_left(numbers, first) :])


class _Rows:
    """One table's rows as cells. Only a window of them is in this process at a time."""

    def __init__(self, codes: str, lent: Iterator[SharedBuffer], first: int, most: int) -> None:
        self._people, self._starts = next(lent).view().cast("I"), next(lent).view().cast("I")
        self._arrays = [(code, next(lent)) for code in codes]
        self._row_bytes = CELL_BYTES * len(codes)
        self._cursor, self._most = bisect_left(self._people, first), most
        self._window = memoryview(bytearray(window_rows(most) * self._row_bytes))
        self._slide(0)  # now, so that the memory in use follows no row

    def of(self, person: int) -> tuple[int, bytes | memoryview]:
        """People must be asked for in ascending order."""
        people, cursor = self._people, self._cursor
        while people[cursor] < person:
            cursor += 1
        self._cursor = cursor
        if people[cursor] != person:
            return 0, b""
        first, end = self._starts[cursor], self._starts[cursor + 1]
        if end - first > self._most:
            return end - first, b""
        if end > self._end:
            self._slide(first)
        start = (first - self._first) * self._row_bytes
        return end - first, self._window[start : start + (end - first) * self._row_bytes]

    def _slide(self, first: int) -> None:
        rows = window_rows(self._most)
        self._first, self._end = first, first + rows
        for place, (code, buffer) in enumerate(self._arrays):
            width = struct.calcsize(code)
            values = array(code, os.pread(buffer.fd, rows * width, first * width))
            cells = values if width == CELL_BYTES else array("q", values)
            column = self._window.cast("q")[place :: len(self._arrays)]
            column[: len(cells)] = memoryview(cells).cast("B").cast("q")

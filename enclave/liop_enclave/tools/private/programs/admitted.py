"""A plan's programs, checked from public facts alone, and the most time that they can take.

The costs are upper bounds. `benchmarks/programs.py` holds them against the slowest programs that
it can build; never lower one without it.
"""

import asyncio
import contextlib
import dataclasses
import functools
import os
from bisect import bisect_left
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from msgspec.structs import replace

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.tools.private import deadline
from liop_enclave.tools.private.arrangement import Arrangement
from liop_enclave.tools.private.engine import Engine, all_of, element_types
from liop_enclave.tools.private.kernel import Kernel
from liop_enclave.tools.private.programs import running
from liop_enclave.tools.private.programs.forcing import Forcing
from liop_enclave.tools.private.programs.guest import capacities
from liop_enclave.wasm import quickjs
from liop_enclave.wasm.editing import PIECE_BYTES
from liop_enclave.workers import Pool, Worker, WorkerFailure
from liop_protocol import codec, limits
from liop_protocol.errors import FormatError
from liop_protocol.logic import WASM_MAGIC
from liop_protocol.stored import programs as shared
from liop_protocol.stored.dataset import Dataset, TableSpec
from liop_protocol.stored.dictionary import Column
from liop_protocol.stored.plan import Plan, readable_arrays
from liop_protocol.stored.programs import Program

Sizes = Mapping[str, int]
# For each worker: its people, and what it writes for them.
Streams = list[tuple[range, SharedBuffer]]

# A unit of fuel. An interpreter cannot string the slowest instructions together; a module can.
_SCRIPT_FUEL_NS, _MODULE_FUEL_NS = 0.45, 40.0
# In more memory than this, a program can make its loads miss ever more of the caches.
_NEAR_BYTES, _MISS_NS = limits.MIB, 250.0
# For each person who is run, for each table that they are looked up in, and for each who is not.
_PERSON_NS, _TABLE_NS, _LISTING_NS = 22_000, 1_000, 150
# A byte that is restored: while it and its copy fit the nearest large cache, and beyond that.
_CACHED_BYTES, _CACHED_BYTE_NS, _FAR_BYTE_NS = 640 * limits.KIB, 0.05, 0.2
# A bad address costs a signal and a backtrace. A script's fuel is priced with some to spare for it.
_FAULT_NS, _SCRIPT_FAULT_NS, _SPARE_FUEL_NS = 30_000, 20_000, 0.2
_UNPAID_NS = PIECE_BYTES * 0.5  # the last piece of a copy, at the worst alignment
_READ_CELL_NS, _WINDOW_CELL_NS, _MADE_CELL_NS = 150, 60, 30
_GUEST_NS, _GUEST_BYTE_NS, _FORCING_NS, _FORCING_BYTE_NS = 5_000_000, 6, 10_000_000, 7
_ROOM_NS, _ROOM_BYTE_NS, _CODE_BYTE_NS, _STACK_NS = 5_000_000, 2, 3, 15_000_000
# Each step uses all its processor time, and the clock runs on while it waits for a core.
_CLOCK_HEADROOM = 1.15


@dataclass(frozen=True)
class Admitted:
    program: Program
    codes: list[str]
    native_code: SharedBuffer
    measured: running.Measured

    def people(self, sizes: Sizes) -> int:
        return sizes[self.program.for_each] if self.program.for_each else sum(sizes.values())

    def forcing(self, sizes: Sizes) -> Forcing:
        return Forcing(self.program.table, self.people(sizes), sum(sizes.values()))

    def _fuel_ns(self, state_bytes: int) -> float:
        near = _MODULE_FUEL_NS if self.program.code.startswith(WASM_MAGIC) else _SCRIPT_FUEL_NS
        return min(near * max(1, state_bytes / _NEAR_BYTES), _MISS_NS)

    def _guest_ns(self, state_bytes: int) -> float:
        """The restore, and `fuel`."""
        rate = _CACHED_BYTE_NS if state_bytes <= _CACHED_BYTES else _FAR_BYTE_NS
        fault = max(0, _SCRIPT_FAULT_NS - _SPARE_FUEL_NS * self.program.fuel)
        fault = _FAULT_NS if self.program.code.startswith(WASM_MAGIC) else fault
        return (
            state_bytes * rate + fault + _UNPAID_NS + self.program.fuel * self._fuel_ns(state_bytes)
        )

    def costs(self) -> tuple[float, list[float]]:
        """In nanoseconds: of each person, and of each row in each table that is read."""
        program, table, states = self.program, self.program.table, self.measured.state_bytes
        smallest = self._guest_ns(states[0])
        # Whoever runs in a larger guest has more rows than fit the one before it.
        row = max(
            max(0, self._guest_ns(size) - smallest) / (n + 1)
            + program.fuel_per_row * self._fuel_ns(size)
            for size, n in zip(states, [0, *capacities(program)], strict=False)
        )
        person = _PERSON_NS + _TABLE_NS * len(self.codes) + smallest
        person += _MADE_CELL_NS * table.max_rows_per_person * len(shared.made_columns(table))
        return person, [row + _READ_CELL_NS * len(codes) + _LISTING_NS for codes in self.codes]

    def seconds(self, sizes: Sizes, slices: int) -> float:
        own = self.room_seconds(sizes) + self.forcing_seconds(sizes)
        return own + self.running_seconds(sizes, slices)

    def room_seconds(self, sizes: Sizes) -> float:
        room = self.forcing(sizes).stream_bytes(sum(sizes.values()), self.people(sizes))
        return (_ROOM_NS + room * _ROOM_BYTE_NS) / 1e9

    def forcing_seconds(self, sizes: Sizes) -> float:
        return (_FORCING_NS + self.forcing(sizes).end * _FORCING_BYTE_NS) / 1e9

    def running_seconds(self, sizes: Sizes, slices: int) -> float:
        """Of the longest slice, which may pass its share by one person."""
        (person, per_row), measured = self.costs(), self.measured
        shared_out = self.people(sizes) * person + sum(sizes.values()) * _LISTING_NS
        shared_out += sum(sizes[t] * ns for t, ns in zip(self.program.reads, per_row, strict=True))
        heaviest = person + self.program.most_rows * max(per_row, default=0)
        fixed: float = sum(_GUEST_NS + size * _GUEST_BYTE_NS for size in measured.state_bytes)
        fixed += _STACK_NS + measured.setup_fuel * self._fuel_ns(max(measured.state_bytes))
        fixed += len(measured.state_bytes) * self.native_code.size * _CODE_BYTE_NS
        window = running.window_rows(self.program.most_rows)  # read before any row, and again
        fixed += 2 * window * sum(map(len, self.codes)) * _WINDOW_CELL_NS
        return (min(shared_out, shared_out / slices + heaviest) + fixed) / 1e9

    def cut(self, arranged: Arrangement, count: int) -> list[range]:
        """Ranges of people, each with the same share of the most that they can cost."""
        (each, per_row), program = self.costs(), self.program
        tables = [arranged.tables[name] for name in program.reads]
        indexes = [(t.people.view().cast("I"), t.starts.view().cast("I")) for t in tables]
        lead = program.for_each and arranged.tables[program.for_each].people.view().cast("I")
        whole = range(1, arranged.person_count + 2)

        def before(person: int) -> float:
            rows = (starts[bisect_left(people, person)] - 1 for people, starts in indexes)
            own = sum(n * ns for n, ns in zip(rows, per_row, strict=True))
            run = bisect_left(lead, person) if isinstance(lead, memoryview) else person - 1
            return run * each + own + (person - 1) * _LISTING_NS

        shares = (before(whole[-1]) * part / count for part in range(1, count))
        ends = [1, *(whole[bisect_left(whole, one, key=before)] for one in shares), whole[-1]]
        return [range(first, end) for first, end in pairwise(ends)]

    def streams(self, arranged: Arrangement, sizes: Sizes, count: int) -> Streams:
        """Room for all that the workers may write, so that the memory in use shows none of it."""
        program, forcing, streams = self.program, self.forcing(sizes), []
        *cuts, last = self.cut(arranged, count)
        left = forcing.stream_bytes(sum(sizes.values()), self.people(sizes))
        for people in cuts:
            run = len(people)
            if program.for_each:
                lead = arranged.tables[program.for_each].people.view().cast("I")
                run = bisect_left(lead, people.stop) - bisect_left(lead, people.start)
            streams.append((people, _zeros(size := forcing.stream_bytes(len(people), run))))
            left -= size
        return [*streams, (last, _zeros(left))]

    async def run(
        self,
        arranged: Arrangement,
        workers: Sequence[Worker],
        streams: Streams,
        busy: float,
        timeout: float,
    ) -> None:
        # Workers need no column's labels, which could take long to decode.
        own = self.program.table
        columns = dict.fromkeys(own.columns, Column(type="decimal"))
        cap = own.max_rows_per_person
        bare = TableSpec(person=own.person, max_rows_per_person=cap, columns=columns)
        program, lent = replace(self.program, table=bare), [self.native_code]
        lent += [arranged.tables[program.for_each].people] if program.for_each else []
        for name, arrays in program.reads.items():
            table = arranged.tables[name]
            lent += [table.people, table.starts, *(table.arrays[one] for one in arrays)]

        calls = []
        for worker, (people, stream) in zip(workers, streams, strict=True):
            task = codec.encode(running.Slice(program, self.codes, people.start, people.stop, busy))
            calls.append(worker.call(running.run_people, task, [stream, *lent], timeout=timeout))
        await all_of(calls)


def _zeros(size: int) -> SharedBuffer:
    """What is appended to it takes their place."""
    buffer, piece = SharedBuffer.empty(), memoryview(bytes(limits.MIB))
    for done in range(0, size, len(piece)):
        buffer.append(piece[: size - done])
    os.lseek(buffer.fd, 0, os.SEEK_SET)
    return buffer


@dataclass(frozen=True)
class Programs:
    # With the programs' tables.
    dataset: Dataset
    admitted: Sequence[Admitted]

    @classmethod
    async def admit(cls, plan: Plan, dataset: Dataset, pool: Pool) -> Self:
        """Raises FormatError. It is given no row, so a refusal tells nothing."""
        if plan.each == "row":
            raise FormatError("a plan with programs does not run by row")
        programs = shared.decode_programs(plan.programs)
        extended = shared.with_programs(dataset, programs)
        made = cls(extended, [await admit_program(one, dataset, pool) for one in programs])
        sizes = deadline.public_sizes(dataset)
        if sum(one.forcing(sizes).end for one in made.admitted) > shared.MAX_TABLE_BYTES:
            raise FormatError(
                f"the programs could make more than {shared.MAX_TABLE_BYTES // limits.MIB} MiB; "
                "declare fewer columns, a lower `max_rows_per_person`, or `for_each`"
            )
        if (seconds := made.seconds(sizes, 1)) > limits.MAX_SCAN_SECONDS:
            raise FormatError(
                f"with this fuel the programs could need {seconds:,.0f} seconds, and the limit "
                f"is {limits.MAX_SCAN_SECONDS:g}"
            )
        return made

    def sizes(self, own: Sizes) -> Sizes:
        sizes = dict(own)
        for one in self.admitted:
            sizes[one.program.name] = one.people(own) * one.program.table.max_rows_per_person
            sizes[shared.troubles_of(one.program.name)] = sum(own.values())
        return sizes

    def seconds(self, sizes: Sizes, slices: int) -> float:
        return sum(one.seconds(sizes, slices) for one in self.admitted)

    def answer_seconds(
        self, kernel: Kernel, sizes: Sizes, slices: int, is_noised: bool = True
    ) -> float:
        """In place of the deadline of the scan alone."""
        scan = deadline.answer_seconds(kernel, self.sizes(sizes), slices, is_noised)
        return _CLOCK_HEADROOM * self.seconds(sizes, slices) + scan

    @contextlib.asynccontextmanager
    async def prepared(
        self, engine: Engine, workers: Sequence[Worker]
    ) -> AsyncIterator[Callable[[float, float], Awaitable[Engine]]]:
        """Does what needs no row, and gives the rest, to be called within the deadline."""
        await asyncio.gather(*(worker.prepare(running.run_people) for worker in workers))
        arranged, sizes = engine.arranged, engine.sizes
        compiled = [await asyncio.to_thread(one.forcing(sizes).compile) for one in self.admitted]

        async def extend(slowness: float, timeout: float) -> Engine:
            """The same people, with two more tables for each program."""
            tables = dict(arranged.tables)
            for one, module in zip(self.admitted, compiled, strict=True):
                make_room = functools.partial(one.streams, arranged, sizes, len(workers))
                busy = one.room_seconds(sizes) * slowness
                streams = await deadline.busy_for(busy, make_room, in_python=False)
                busy = one.running_seconds(sizes, len(workers)) * slowness
                await one.run(arranged, workers, streams, busy, timeout)
                force = functools.partial(one.forcing(sizes).tables, module, streams)
                busy = one.forcing_seconds(sizes) * slowness
                made = await deadline.busy_for(busy, force, in_python=False)
                tables[one.program.name], tables[shared.troubles_of(one.program.name)] = made
            extended = dataclasses.replace(arranged, tables=tables)
            return dataclasses.replace(engine, arranged=extended, sizes=self.sizes(sizes))

        try:
            yield extend
        finally:
            # A guest can leave marks on its process, such as a deep stack, for a later one to time.
            for worker in workers:
                worker.stop()


async def admit_program(program: Program, dataset: Dataset, pool: Pool) -> Admitted:
    codes = _element_types(program, dataset)
    columns = shared.made_columns(program.table)
    if len(program.code) > shared.MAX_CODE_BYTES:
        raise FormatError(f"a program has at most {shared.MAX_CODE_BYTES:,} bytes")
    if not 0 < len(columns) <= limits.MAX_PLAN_COLUMNS or program.table.public:
        raise FormatError(
            f"a program makes a private table of 1 to {limits.MAX_PLAN_COLUMNS} columns"
        )
    if readable_arrays(program.table).keys() != columns.keys():
        raise FormatError("a program cannot make free text; declare a category")
    code = SharedBuffer.empty()
    if not program.code.startswith(WASM_MAGIC):
        if program.code.decode(errors="replace").encode() != program.code:
            raise FormatError("a program is a wasm module, or JavaScript in UTF-8")
        code = quickjs.native_code or await asyncio.to_thread(quickjs.compile_once)
    try:
        reply = await pool.call(
            running.measure, codec.encode(program), [code], timeout=limits.PLAN_COMPILE_SECONDS
        )
    except WorkerFailure:
        raise FormatError(f"the program of {program.name} could not be compiled") from None
    if (measured := codec.decode(reply, running.Measured, "the measure")).error:
        raise FormatError(f"the program of {program.name} is not valid: {measured.error}")
    if code is not quickjs.native_code:
        code.freeze()
    return Admitted(program, codes, code, measured)


def _element_types(program: Program, dataset: Dataset) -> list[str]:
    if sum(map(len, program.reads.values())) > limits.MAX_COLUMNS:
        raise FormatError(f"a program reads at most {limits.MAX_COLUMNS} arrays")
    reads = program.reads.items()
    return ["".join(element_types(dataset, table, arrays, "a program")) for table, arrays in reads]

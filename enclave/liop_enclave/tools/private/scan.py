"""What a worker does for a private tool: compile a kernel, and run it over a slice."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence

import wasmtime

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.data.mapping import show_at
from liop_enclave.tools.private import kept_columns
from liop_enclave.tools.private.compiled_steps import MISFIT
from liop_enclave.tools.private.kept_columns import SYSTEM_PAGE_BYTES
from liop_enclave.tools.private.kernel import Compiled, Scan, Source
from liop_enclave.tools.private.merging_loop import MergingLoop, for_one_row
from liop_enclave.tools.private.pair_loop import PairLoop, can_be_paired
from liop_enclave.tools.private.person_loop import PersonLoop
from liop_enclave.wasm import instances
from liop_protocol import codec
from liop_protocol.errors import FormatError
from liop_protocol.stored.steps import may_be_optimised

Loop = PersonLoop | PairLoop | MergingLoop

# For each byte of a kernel's own memory and code, and for each further memory.
_BYTE_FUEL, _MEMORY_FUEL = 30, 1_500_000
# Longer code misses the caches of instructions and branches, which slows every step.
_NEAR_CODE_BYTES, _MOST_SLOWING = 2**17, 4
# Workers that are called together often start on one core. Waking again, each finds an idle one.
_SETTLING_SECONDS = 0.0002


def compile_kernel(message: bytes, _: list[SharedBuffer]) -> bytes:
    """The kernel, or else None and why the plan cannot run."""
    source = codec.decode(message, Source, "the kernel")
    try:
        loop = quickest_loop(source)
    except FormatError as error:
        return codec.encode((None, str(error)))
    module, is_paired = bytes(wasmtime.wat2wasm(loop.source())), not isinstance(loop, PersonLoop)
    # Where rows are paired, the only loops are the enclave's own.
    engine = instances.engine(optimised=is_paired or may_be_optimised(source.plan))
    try:
        code = wasmtime.Module(engine, module)
    except wasmtime.WasmtimeError:
        return codec.encode((None, MISFIT))
    native = bytes(code.serialize())
    # Loading takes time for every byte of code, even of a loop that never turns.
    loading = _BYTE_FUEL * (loop.end + len(native)) + _MEMORY_FUEL * loop.memories
    slowing = min(max(1, len(native) / _NEAR_CODE_BYTES), _MOST_SLOWING)
    compiled = Compiled(
        code=native,
        constants=loop.program.constants,
        totals_bytes=loop.bounding.totals_bytes,
        is_paired=is_paired,
        fuel_per_slice=loop.fuel_per_slice + loading,
        fuel_per_person=math.ceil(loop.fuel_per_person * slowing),
        fuel_per_row=[math.ceil(fuel * slowing) for fuel in loop.fuel_per_row],
    )
    return codec.encode((compiled, ""))


def quickest_loop(source: Source) -> Loop:
    """Raises FormatError if the plan is not one that can run."""
    loops: list[Loop] = [general := PersonLoop(source)]
    if can_be_paired(source.plan):
        loops.append(PairLoop(source.plan, general.bounding, general.program))
    elif by_row := for_one_row(source.plan):
        loops.append(MergingLoop(by_row, general.bounding, general.program))
    return min(loops, key=lambda loop: loop.fuel_per_person + sum(loop.fuel_per_row))


def keep_columns(_: bytes, buffers: list[SharedBuffer]) -> bytes:
    kept_columns.keep(buffers)
    return b""


def run_kernel(message: bytes, buffers: list[SharedBuffer]) -> bytes:
    time.sleep(_SETTLING_SECONDS)
    start, scan = time.thread_time(), codec.decode(message, Scan, "the scan")
    with _started(scan.compiled, buffers) as running:
        # Every page, or the memory in use would show how far some person's steps reached.
        running.memory[::SYSTEM_PAGE_BYTES] = bytes(len(running.memory) // SYSTEM_PAGE_BYTES)
        for address, data in scan.compiled.constants:
            running.memory[address : address + len(data)] = data
        running.call("scan", *scan.arguments)
        bins = bytes(running.memory[: scan.compiled.totals_bytes])
    # The same processor time for any rows: otherwise an idle core would show when the scan ended,
    # and so would the length of an overrun on a machine that is overloaded.
    while time.thread_time() < start + scan.seconds:
        pass
    return bins


@contextlib.contextmanager
def _started(compiled: Compiled, buffers: Sequence[SharedBuffer]) -> Iterator[instances.Instance]:
    if compiled.is_paired:
        yield kept_columns.start(compiled.code, buffers)
        return
    with instances.start(wasmtime.Module.deserialize(instances.engine(), compiled.code)) as running:
        for number, buffer in enumerate(buffers):
            show_at(buffer, running.make_room(str(number), buffer.size), writable=False)
        yield running

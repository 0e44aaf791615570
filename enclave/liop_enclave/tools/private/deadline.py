"""How long work on the rows is made to take, so that its real duration says nothing.

The costs are upper bounds, for a core whose twin is busy too. `benchmarks/private.py` holds them
against the slowest plans that it can build; never lower one without it.
"""

import asyncio
import contextlib
import functools
import hashlib
import statistics
import threading
import time
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import wasmtime

from liop_enclave.tools.private.kernel import Kernel
from liop_enclave.wasm import instances
from liop_protocol.stored.dataset import Dataset
from liop_protocol.stored.table import arrays

T = TypeVar("T")
Sizes = Mapping[str, int]

# For each answer.
_CALL_NS = 2_000_000
_SLICE_CALL_NS = 500_000
_SLICE_NS = 1_500_000
_CUT_NS, _CUT_STEP_NS, _NEAR_CUT_BITS = 300_000, 75_000, 14
_MEASURE_NS = 1_000_000
_LAPLACE_NS, _GAUSSIAN_NS = 28_000, 45_000
_BIN_BYTE_NS = 28
_BYTE_NS = 3

_ARRANGING_NS = 40_000_000
_ARRANGING_ARRAY_NS = 2_000_000
_ARRANGING_HASH_NS = 200
_ARRANGING_CELL_NS = 50

# Arithmetic that keeps a core full, to compare this processor with the one that the costs are for.
_PROBE_STEP = """(local.set {0} (i64.add (local.get 0)
  (i64.rotl (i64.xor (local.get {0}) (local.get 0)) (i64.const {0}))))"""
_PROBE = f"""(module (memory (export "memory") 0)
  (func (export "run") (param i64) (result {"i64 " * 8}) (local {"i64 " * 8})
    (loop {" ".join(map(_PROBE_STEP.format, range(1, 9)))}
      (br_if 0 (i64.ne (i64.const 0) (local.tee 0 (i64.sub (local.get 0) (i64.const 1))))))
    {" ".join(f"local.get {number}" for number in range(1, 9))}))"""
_PROBES, _PROBE_TURNS = 15, 200_000
# A turn on that processor: with a core to itself, and with the busy twin that the costs allow for.
_TURN_ALONE_NS, _TURN_SHARED_NS = 2.5, 5.2
_PROBE_WAIT_SECONDS = 60
_TIMER_SLACK_SECONDS = 0.002
_PADDING_CALLS, _SLOWEST_ROUND_SECONDS, _MOST_ROUNDS = 12, 2e-5, 2**31 - 1
# The work uses all its processor time, and the clock runs on while other work has the core. Long
# work is sure to meet some, and its overrun costs more, so it gets more room.
_HEADROOM, _LONG_SECONDS, _LONG_HEADROOM = 0.1, 0.1, 0.5


def public_sizes(dataset: Dataset) -> dict[str, int]:
    return {name: table.max_rows or 0 for name, table in dataset.private_tables.items()}


def scan_seconds(kernel: Kernel, sizes: Sizes, slices: int) -> float:
    """All that a worker does for the longest slice, which may pass its share by one person."""
    plan, prices = kernel.plan, kernel.compiled
    rows = [sizes[one.table] for one in plan.inputs]
    people = sum(sizes.values()) if plan.each == "anyone" else rows[0]
    fuel, heaviest = people * prices.fuel_per_person, prices.fuel_per_person
    for one, size, per_row in zip(plan.inputs, rows, prices.fuel_per_row, strict=True):
        fuel += size * per_row
        heaviest += 0 if plan.each == "row" else min(size, one.most_rows) * per_row
    return ((min(fuel, fuel / slices + heaviest) + prices.fuel_per_slice) / 10 + _SLICE_NS) / 1e9


def cutting_seconds(kernel: Kernel, sizes: Sizes, slices: int) -> float:
    """The search for where to cut, whose first steps each touch new pages. By row there is none."""
    far_steps = max(0, sum(sizes.values()).bit_length() - _NEAR_CUT_BITS)
    each = _CUT_NS + far_steps * _CUT_STEP_NS
    return (kernel.plan.each != "row") * len(kernel.plan.inputs) * slices * each / 1e9


def release_seconds(kernel: Kernel, parts: int, is_noised: bool = True) -> float:
    """A shard only adds up its parts: the noise is drawn in the enclave that asked."""
    plan = kernel.plan
    noised = plan.numbers + sum(m.bins + 1 for m in plan.measures if m.bins_share)
    draw = _GAUSSIAN_NS if kernel.is_gaussian else _LAPLACE_NS
    drawing = len(plan.measures) * _MEASURE_NS + noised * draw
    bins = parts * kernel.compiled.totals_bytes * _BIN_BYTE_NS
    return (bins + is_noised * drawing) / 1e9


def answer_seconds(kernel: Kernel, sizes: Sizes, slices: int, is_noised: bool = True) -> float:
    compiled = kernel.compiled
    sent = compiled.totals_bytes + len(compiled.code) + sum(len(n) for _, n in compiled.constants)
    calls = _CALL_NS + slices * (_SLICE_CALL_NS + sent * _BYTE_NS)
    busy = scan_seconds(kernel, sizes, slices) + release_seconds(kernel, slices, is_noised)
    busy += cutting_seconds(kernel, sizes, slices)
    room = _HEADROOM * min(busy, _LONG_SECONDS) + _LONG_HEADROOM * max(0, busy - _LONG_SECONDS)
    return busy + room + calls / 1e9


def arranging_seconds(dataset: Dataset, sizes: Sizes) -> float:
    """It also covers copying the tables, as a feed does."""
    work = _ARRANGING_NS
    for name, table in dataset.private_tables.items():
        hashed = 1 + sum(column.forbidden for column in table.columns.values())
        work += len(arrays(table)) * (_ARRANGING_ARRAY_NS + sizes[name] * _ARRANGING_CELL_NS)
        work += hashed * sizes[name] * _ARRANGING_HASH_NS
    return work * slowness() / 1e9


def slowness(at_once: int = 1) -> float:
    """How much this machine stretches every cost, with so many scans at once: at least 1."""
    # A core that is slower by itself needs the room for a twin too, though none is busy now.
    alone = min(_probe(1)[0]) / _TURN_ALONE_NS
    shared = (statistics.median(own) for n in range(1, at_once + 1) for own in _probe(n))
    return max(1.0, alone, max(shared) / _TURN_SHARED_NS)


@functools.cache
def _probe(threads: int) -> list[list[float]]:
    """Each thread's times for a turn. Processors that share a core slow each other down."""
    module = wasmtime.Module(instances.engine(), _PROBE)
    together = threading.Barrier(threads)

    def turns_ns(_: int) -> list[float]:
        took = []
        with instances.start(module) as running:
            for _ in range(_PROBES):
                together.wait(_PROBE_WAIT_SECONDS)
                start = time.thread_time_ns()
                running.call("run", _PROBE_TURNS)
                took.append((time.thread_time_ns() - start) / _PROBE_TURNS)
        return took

    with ThreadPoolExecutor(threads) as executor:
        return list(executor.map(turns_ns, range(threads)))


async def busy_for(seconds: float, work: Callable[[], T], *, in_python: bool = True) -> T:
    """Uses so much processor time, or other requests would be served sooner once the work ended."""

    def padded() -> T:
        end, result, each = time.thread_time() + seconds, work(), _SLOWEST_ROUND_SECONDS
        # Like wasm, hashing lets other threads run. Each call may then wait for its turn again, so
        # their number is fixed, and each takes half of the time that is left.
        for _ in range(0 if in_python else _PADDING_CALLS):
            start = time.thread_time()
            rounds = max(1, min(int((end - start) / 2 / each), _MOST_ROUNDS))
            hashlib.pbkdf2_hmac("sha256", b"", b"", rounds)
            each = (time.thread_time() - start) / rounds or each
        while time.thread_time() < end:
            pass
        return result

    return await asyncio.to_thread(padded)


@contextlib.asynccontextmanager
async def held_for(seconds: float) -> AsyncIterator[None]:
    """Ends after `seconds`, however the body ends. Each overrun doubles the wait."""
    start = time.monotonic()
    try:
        yield
    finally:
        while time.monotonic() - start > seconds:
            seconds *= 2
        await asyncio.sleep(start + seconds - _TIMER_SLACK_SECONDS - time.monotonic())
        # The event loop waits whole milliseconds, which would show where in one the body ended.
        await asyncio.to_thread(lambda: time.sleep(max(0, start + seconds - time.monotonic())))

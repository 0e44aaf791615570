"""Admits a question from public facts alone, and answers it with noise at a fixed time."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, Self, TypeVar

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.data.version import Tables
from liop_enclave.tools.private import deadline, slices
from liop_enclave.tools.private.arrangement import Arrangement, arrange
from liop_enclave.tools.private.kernel import (
    COMPILE_KERNEL,
    KEEP_COLUMNS,
    RUN_KERNEL,
    Compiled,
    Kernel,
    Scan,
    Source,
)
from liop_enclave.tools.private.release import Release
from liop_enclave.workers import Pool, Worker, WorkerFailure
from liop_protocol import codec, limits
from liop_protocol.errors import FormatError, RefusedError, Rule
from liop_protocol.privacy_cost import Cost
from liop_protocol.stored.dataset import Dataset
from liop_protocol.stored.plan import NoisedTotals, Plan, readable_arrays

if TYPE_CHECKING:
    from liop_enclave.tools.private.programs.admitted import Programs

T = TypeVar("T")
Finish = Callable[[Sequence[bytes]], T]

_OVERRUN_FACTOR = 64
_BUSY_SHARE = 0.7  # of the deadline for arranging, which itself takes under half


@dataclass(frozen=True)
class Question:
    kernel: Kernel
    release: Release
    programs: "Programs | None" = None


async def admit(plan: Plan, cost: Cost, dataset: Dataset, pool: Pool) -> Question:
    """Every check, and the compilation. It is given no row, so a refusal tells nothing."""
    programs = None
    try:
        if plan.programs:
            from liop_enclave.tools.private.programs.admitted import Programs

            programs = await Programs.admit(plan, dataset, pool)
            dataset = programs.dataset
        source = codec.encode(source_of(plan, cost, dataset))
        reply = await pool.call(COMPILE_KERNEL, source, timeout=limits.PLAN_COMPILE_SECONDS)
    except FormatError as error:
        raise RefusedError(Rule.GUARDIAN, str(error)) from None
    except WorkerFailure as failure:
        if not failure.timed_out:
            raise
        raise RefusedError(Rule.GUARDIAN, "the plan took too long to compile") from None
    compiled, reason = codec.decode(reply, tuple[Compiled | None, str], "the kernel")
    if compiled is None:
        raise RefusedError(Rule.GUARDIAN, reason)
    kernel = Kernel(plan, compiled, is_gaussian=cost.delta is not None)
    if deadline.scan_seconds(kernel, deadline.public_sizes(dataset), 1) > limits.MAX_SCAN_SECONDS:
        message = f"the plan could need more than {limits.MAX_SCAN_SECONDS:g} seconds"
        raise RefusedError(Rule.GUARDIAN, message)
    return Question(kernel, Release(plan, cost), programs)


def source_of(plan: Plan, cost: Cost, dataset: Dataset) -> Source:
    """Raises FormatError if the plan names an array that it may not read."""
    codes = [element_types(dataset, one.table, one.arrays, "a plan") for one in plan.inputs]
    return Source(plan, codes, euclidean=cost.delta is not None)


def element_types(dataset: Dataset, table: str, arrays: Sequence[str], reader: str) -> list[str]:
    """The one check of what an analyst's logic may read. Raises FormatError."""
    if table not in dataset.private_tables:
        raise FormatError(f"there is no private table {table[:64]!a}")
    readable = readable_arrays(dataset.tables[table])
    if unknown := set(arrays) - readable.keys():
        raise FormatError(f"{reader} cannot read {min(unknown)[:128]!a} of {table}")
    return [readable[name] for name in arrays]


class Answers(Protocol):
    async def answer(self, question: Question) -> NoisedTotals: ...


@dataclass(frozen=True)
class Engine:
    """One version of the tables, ready to be asked."""

    arranged: Arrangement
    sizes: Mapping[str, int]
    pool: Pool

    @classmethod
    async def create(
        cls, dataset: Dataset, tables: Tables, sizes: Mapping[str, int], pool: Pool
    ) -> Self:
        """`sizes` are public, and at least the tables' own."""
        seconds = deadline.arranging_seconds(dataset, sizes)
        work = functools.partial(arrange, dataset, tables, sizes)
        async with deadline.held_for(seconds):
            arranged = await deadline.busy_for(_BUSY_SHARE * seconds, work, in_python=False)
        return cls(arranged, sizes, pool)

    async def answer(self, question: Question) -> NoisedTotals:
        """Each call draws fresh noise, so each must have been paid for."""
        return await self.scan(question, question.release.noised, is_noised=True)

    async def scan(self, question: Question, finish: Finish[T], *, is_noised: bool) -> T:
        # A caller who could cut the scan short would learn whether it was still running.
        return await asyncio.shield(self._answer(question, finish, is_noised))

    async def _answer(self, question: Question, finish: Finish[T], is_noised: bool) -> T:
        kernel, programs, cores = question.kernel, question.programs, self.pool.cores
        slowness = deadline.slowness(cores)

        def seconds(count: int) -> float:
            timed = programs or deadline
            return timed.answer_seconds(kernel, self.sizes, count, is_noised) * slowness

        # Workers are kept until the deadline, or the next question's wait would time this one.
        async with self.pool.lease_up_to(min(range(1, cores + 1), key=seconds)) as leased:
            kept = self._buffers(kernel) if kernel.compiled.is_paired else []
            workers = await _those_that_start(leased, kept)
            timeout = limits.PRIVATE_OVERRUN_SECONDS + _OVERRUN_FACTOR * seconds(len(workers))
            prepared = programs.prepared(self, workers) if programs else contextlib.nullcontext()
            async with prepared as extend, deadline.held_for(seconds(len(workers))):
                own = await extend(slowness, timeout) if extend else self
                cut = functools.partial(slices.cut, kernel, own.arranged, own.sizes, len(workers))
                busy = deadline.cutting_seconds(kernel, own.sizes, len(workers)) * slowness
                cuts = await deadline.busy_for(busy, cut) if busy else cut()
                busy = deadline.scan_seconds(kernel, own.sizes, len(workers)) * slowness
                buffers = own._buffers(kernel)
                parts = await all_of(
                    worker.call(RUN_KERNEL, _scan(question, one, busy), buffers, timeout=timeout)
                    for worker, one in zip(workers, cuts, strict=True)
                )
                busy = deadline.release_seconds(kernel, len(parts), is_noised) * slowness
                return await deadline.busy_for(busy, lambda: finish(parts))

    def _buffers(self, kernel: Kernel) -> list[SharedBuffer]:
        """In the order of the kernel's memories."""
        tables = [(self.arranged.tables[one.table], one.arrays) for one in kernel.plan.inputs]
        buffers = [table.arrays[name] for table, names in tables for name in names]
        by_row = kernel.plan.each == "row"
        for table, _ in tables:
            buffers += [table.halvings] if by_row else [table.people, table.starts]
        return buffers


def _scan(question: Question, arguments: list[int], seconds: float = 0) -> bytes:
    return codec.encode(Scan(question.kernel.compiled, arguments, seconds))


async def _those_that_start(workers: Sequence[Worker], kept: list[SharedBuffer]) -> list[Worker]:
    """The question is paid for, so it fails only if no worker starts."""
    timeout = limits.PRIVATE_OVERRUN_SECONDS
    starts = (worker.call(KEEP_COLUMNS, b"", kept, timeout=timeout) for worker in workers)
    failures = await asyncio.gather(*starts, return_exceptions=True)
    started = [worker for worker, failure in zip(workers, failures, strict=True) if not failure]
    if not started:
        raise next(one for one in failures if isinstance(one, BaseException))
    return started


async def all_of(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Raises only once all have ended, so that no worker is handed back in the middle of a call."""
    tasks = list(map(asyncio.ensure_future, calls))
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]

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
from liop_enclave.tools.private.kernel import Kernel
from liop_enclave.tools.private.release import Release
from liop_enclave.tools.private.scan_calls import COMPILE_KERNEL, RUN_KERNEL, Scan
from liop_enclave.workers import Pool, Worker, WorkerFailure
from liop_protocol import codec, limits
from liop_protocol.errors import FormatError, RefusedError, Rule
from liop_protocol.privacy_cost import Cost
from liop_protocol.stored.dataset import Dataset
from liop_protocol.stored.plan import NoisedTotals, Plan
from liop_protocol.stored.steps import may_be_optimised

if TYPE_CHECKING:
    from liop_enclave.tools.private.programs.admitted import Programs

T = TypeVar("T")

_OVERRUN_FACTOR = 64
_BUSY_SHARE = 0.7  # of the deadline for arranging, which itself takes under half


@dataclass(frozen=True)
class Question:
    kernel: Kernel
    code: bytes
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
        kernel = Kernel(plan, dataset, euclidean=cost.delta is not None)
        source = kernel.source(), may_be_optimised(plan)
        code = await pool.call(
            COMPILE_KERNEL, codec.encode(source), timeout=limits.PLAN_COMPILE_SECONDS
        )
    except FormatError as error:
        raise RefusedError(Rule.GUARDIAN, str(error)) from None
    except WorkerFailure as failure:
        if not failure.timed_out:
            raise
        raise RefusedError(Rule.GUARDIAN, "the plan took too long to compile") from None
    if not code:
        raise RefusedError(Rule.GUARDIAN, "the plan's steps do not fit their operands")
    if deadline.scan_seconds(kernel, deadline.public_sizes(dataset), 1) > limits.MAX_SCAN_SECONDS:
        message = f"the plan could need more than {limits.MAX_SCAN_SECONDS:g} seconds"
        raise RefusedError(Rule.GUARDIAN, message)
    return Question(kernel, code, Release(plan, cost), programs)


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
        return await self.scan(question, question.release.noised)

    async def scan(self, question: Question, finish: Callable[[Sequence[bytes]], T]) -> T:
        # A caller who could cut the scan short would learn whether it was still running.
        return await asyncio.shield(self._answer(question, finish))

    async def _answer(self, question: Question, finish: Callable[[Sequence[bytes]], T]) -> T:
        kernel, programs, cores = question.kernel, question.programs, self.pool.cores
        slowness = deadline.slowness(cores)

        def seconds(count: int) -> float:
            return (programs or deadline).answer_seconds(kernel, self.sizes, count) * slowness

        # Workers are kept until the deadline, or the next question's wait would time this one.
        async with self.pool.lease_up_to(min(range(1, cores + 1), key=seconds)) as leased:
            workers = await _those_that_start(leased)
            timeout = limits.PRIVATE_OVERRUN_SECONDS + _OVERRUN_FACTOR * seconds(len(workers))
            prepared = programs.prepared(self, workers) if programs else contextlib.nullcontext()
            async with prepared as extend, deadline.held_for(seconds(len(workers))):
                own = await extend(slowness, timeout) if extend else self
                cuts = slices.cut(kernel, own.arranged, own.sizes, len(workers))
                busy = deadline.scan_seconds(kernel, own.sizes, len(workers)) * slowness
                buffers = own._buffers(kernel)
                parts = await all_of(
                    worker.call(RUN_KERNEL, _scan(question, cut, busy), buffers, timeout=timeout)
                    for worker, cut in zip(workers, cuts, strict=True)
                )
                busy = deadline.release_seconds(kernel, len(parts)) * slowness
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
    kernel = question.kernel
    scan = Scan(
        code=question.code,
        constants=kernel.program.constants,
        arguments=arguments,
        totals_bytes=kernel.bounding.totals_bytes,
        seconds=seconds,
    )
    return codec.encode(scan)


async def _those_that_start(workers: Sequence[Worker]) -> list[Worker]:
    """The question is paid for, so it fails only if no worker starts."""
    starts = (worker.prepare(RUN_KERNEL) for worker in workers)
    failures = await asyncio.gather(*starts, return_exceptions=True)
    started = [worker for worker, failure in zip(workers, failures, strict=True) if not failure]
    if not started:
        raise next(filter(None, failures))
    return started


async def all_of(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Raises only once all have ended, so that no worker is handed back in the middle of a call."""
    tasks = list(map(asyncio.ensure_future, calls))
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]

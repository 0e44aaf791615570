"""An answer leaves, and its worker is freed, at a time that follows from public facts."""

import asyncio
import contextlib
import functools
import hashlib
import time

import pytest

from liop_enclave.tools.private import deadline, scan
from liop_enclave.tools.private.engine import Engine, admit
from liop_enclave.workers import WorkerFailure
from liop_protocol.stored.plan import LIMIT_UNITS, Input, NoisedTotals, Scratch
from tests.support.inline_pool import InlinePool
from tests.support.private import NEGLIGIBLE, measure, plan_of, private_policy
from tests.support.tables import make_table

POLICY = private_policy('x = { type = "integer", min = 0, max = 9 }', cap=1, max_rows=5000)
SIZES = {"t": 5000}
COUNT = plan_of("const f.const:1 sum")
WAIT_SECONDS = 0.3


@pytest.fixture(params=[1, 3])
async def pool(request, monkeypatch):
    monkeypatch.setattr(deadline, "slowness", lambda at_once=1: 1)
    pool = InlinePool(count=request.param)
    pool.cores = pool.size
    yield pool
    await pool.close()


async def engine_of(pool, people):
    rows = [{"id": person, "x": 1} for person in range(people)]
    tables = {"t": make_table(rows, POLICY.columns, "id")}
    return await Engine.create(POLICY.dataset, tables, SIZES, pool)


def asked(pool, plan=COUNT):
    return admit(plan, NEGLIGIBLE, POLICY.dataset, pool)


async def counted(engine, question):
    return round((await engine.answer(question)).measures[0].totals[0] / LIMIT_UNITS)


def set_deadline(monkeypatch, seconds):
    """It is a little sooner with more workers, so that all are wanted."""
    monkeypatch.setattr(deadline, "answer_seconds", lambda *a: seconds * (1 + 0.01 / a[2]))


async def test_nothing_but_the_numbers_depends_on_the_rows(pool, monkeypatch):
    waits, sizes = [], []

    def held_for(seconds):
        waits.append(seconds)
        return contextlib.nullcontext()

    monkeypatch.setattr(deadline, "held_for", held_for)
    for people in (0, 5000):
        engine, question = await engine_of(pool, people), await asked(pool, plan_of("", ["x"]))
        await engine.answer(question)
        sizes.append([buffer.size for buffer in engine._buffers(question.kernel)])
    assert (len(waits), waits[:2], sizes[0]) == (4, waits[2:], sizes[1])


@pytest.mark.parametrize("each", ["row", "person"])
async def test_a_longer_plan_gets_a_later_deadline(pool, each):
    plans = (plan_of("get" + " div_s:7" * n + " set", each=each) for n in (500, 0))
    slow, quick = [deadline.answer_seconds((await asked(pool, p)).kernel, SIZES, 1) for p in plans]
    assert slow - quick > 5000 * 500 * 2e-9


async def test_a_worker_stays_busy_for_all_the_fuel_whoever_uses_it(pool, monkeypatch):
    engine, took, real = await engine_of(pool, 0), [], scan.run_kernel

    def timed(*given):
        start = time.thread_time()
        bins = real(*given)
        took.append(time.thread_time() - start)
        return bins

    monkeypatch.setattr(scan, "run_kernel", timed)
    await engine.answer(await asked(pool, plan_of("", fuel=200_000)))
    assert sum(took) >= 5000 * 200_000 / 1e10


async def test_releasing_takes_its_processor_time_however_little_there_is_to_do(pool, monkeypatch):
    engine, question = await engine_of(pool, 0), await asked(pool)
    monkeypatch.setattr(deadline, "release_seconds", lambda *_: 0.1)
    start = time.process_time()
    await engine.scan(question, len, is_noised=True)
    assert time.process_time() - start >= 0.1


@pytest.mark.parametrize("ending", ["answered", "failed", "cancelled"])
async def test_every_worker_is_held_until_the_deadline(pool, ending, monkeypatch):
    engine = await engine_of(pool, 3)
    question = await asked(pool)
    if ending == "failed":
        monkeypatch.setattr(scan, "run_kernel", lambda *_: 1 / 0)
    set_deadline(monkeypatch, WAIT_SECONDS)
    start = time.monotonic()
    answering = asyncio.create_task(engine.answer(question))
    ended = []
    answering.add_done_callback(lambda _: ended.append(time.monotonic()))
    await asyncio.sleep(0.02)
    if ending == "cancelled":
        answering.cancel()
    async with pool.lease():
        assert time.monotonic() - start >= WAIT_SECONDS
    (outcome,) = await asyncio.gather(answering, return_exceptions=True)
    if ending != "cancelled":
        assert ended[0] - start >= WAIT_SECONDS
        assert isinstance(outcome, WorkerFailure if ending == "failed" else NoisedTotals)


async def test_a_question_does_not_wait_for_more_than_one_worker(pool, monkeypatch):
    engine = await engine_of(pool, 5000)
    question = await asked(pool)
    set_deadline(monkeypatch, 0.01)
    async with contextlib.AsyncExitStack() as others:
        for _ in range(pool.size - 1):
            await others.enter_async_context(pool.lease())
            assert await counted(engine, question) == 5000
    assert await counted(engine, question) == 5000


async def test_a_question_fails_only_if_no_worker_starts(pool, monkeypatch):
    async def fail(*_, timeout):
        raise WorkerFailure("no memory")

    engine = await engine_of(pool, 4000)
    question = await asked(pool)
    set_deadline(monkeypatch, 0.01)
    for worker in pool._workers[1:]:
        monkeypatch.setattr(worker, "call", fail)
    assert await counted(engine, question) == 4000
    monkeypatch.setattr(pool._workers[0], "call", fail)
    with pytest.raises(WorkerFailure, match="no memory"):
        await engine.answer(question)


async def test_spare_workers_are_taken_only_for_idle_cores():
    pool = InlinePool(count=6)
    pool.cores = 3
    async with pool.lease(), pool.lease_up_to(3) as first, pool.lease_up_to(3) as second:
        assert (len(first), len(second)) == (2, 1)
    await pool.close()


async def test_an_overrun_still_gives_the_right_answer(pool, monkeypatch):
    engine = await engine_of(pool, 3)
    set_deadline(monkeypatch, 1e-6)
    assert await counted(engine, await asked(pool)) == 3


async def test_an_overrun_ends_at_the_next_doubling():
    start = time.monotonic()
    async with deadline.held_for(0.05):
        await asyncio.sleep(0.11)
    assert time.monotonic() - start >= 0.2


@pytest.mark.parametrize(
    ("alone", "together", "stretch"),
    [(1, 1, 1), (1, 2, 1), (1.5, 1.5, 1.5), (1.5, 3, 1.5), (0.5, 0.5, 1), (1, 4.16, 2)],
)
def test_any_slower_processor_stretches_the_deadline(monkeypatch, alone, together, stretch):
    """Even one that is no slower by itself than the reference is beside a busy twin."""
    turn = deadline._TURN_ALONE_NS
    probes = {1: [[alone * turn] * 2 + [9 * turn]], 2: [[alone * turn], [together * turn]]}
    monkeypatch.setattr(deadline, "_probe", probes.get)
    assert deadline.slowness(2) == pytest.approx(stretch)


async def test_a_shard_is_not_held_for_noise_that_it_does_not_draw(pool, monkeypatch):
    engine, question, waits = await engine_of(pool, 0), await asked(pool), []
    monkeypatch.setattr(deadline, "held_for", lambda s: contextlib.nullcontext(waits.append(s)))
    for is_noised in (True, False, True):
        await engine.scan(question, len, is_noised=is_noised)
    assert waits[0] == waits[2] > waits[1]


async def test_code_that_never_runs_is_paid_for_since_it_is_loaded(pool):
    async def priced(steps):
        dead = plan_of(
            f"const repeat {'sort:1 ' * steps} end const f.const:1 sum",
            inputs=(Input(table="t", arrays=("x",), most_rows=1),),
            lists=(Scratch(False, 4),),
        )
        kernel = (await admit(dead, NEGLIGIBLE, POLICY.dataset, pool)).kernel
        return len(kernel.compiled.code), deadline.scan_seconds(kernel, SIZES, 1)

    (small, short), (large, long) = await priced(1), await priced(1000)
    assert large > small + 50_000
    assert long - short >= (large - small) * 2e-9


async def test_a_read_is_given_more_time_as_its_list_outgrows_the_caches(pool):
    async def seconds(items):
        text = "const:9 repeat get at:1 set end"
        plan = plan_of(text, ["x"], lists=(Scratch(False, items),), fuel=10**6)
        return deadline.scan_seconds((await asked(pool, plan)).kernel, SIZES, 1)

    # The fuel that a read uses up is the same in both.
    assert await seconds(2**20 - 1) > 2.5 * await seconds(2**18)


@pytest.mark.parametrize("steps", ["", "const repeat end"], ids=["paired", "one by one"])
async def test_a_row_gets_the_time_of_a_miss_among_many_totals(pool, steps):
    async def fuel(groups):
        text = f"{steps} const const at sum"
        plan = plan_of(text, ["x"], each="row", measures=[measure(groups, bins=100)])
        compiled = (await asked(pool, plan)).kernel.compiled
        return compiled.fuel_per_person + sum(compiled.fuel_per_row)

    few, *many = [await fuel(groups) for groups in (8, 10_000, 16_384)]
    assert min(many) - few > 600  # a miss of every cache is not hidden by the next row


async def test_padding_lets_other_threads_in_as_often_after_any_work(monkeypatch):
    """Each time costs a wait under load, which the end of an overrun would show."""
    calls, pbkdf2 = [], hashlib.pbkdf2_hmac
    monkeypatch.setattr(hashlib, "pbkdf2_hmac", lambda *one: calls.append(pbkdf2(*one)))

    def working(seconds):
        start = time.thread_time()
        while time.thread_time() < start + seconds:
            pass

    counts = set()
    for seconds in (0, 0.02, 0.05):
        await deadline.busy_for(0.04, functools.partial(working, seconds), in_python=False)
        counts.add(len(calls))
        calls.clear()
    assert len(counts) == 1
    assert min(counts) > 0

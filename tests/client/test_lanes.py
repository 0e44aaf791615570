"""A busy client's requests share open calls, and fare as they would on calls of their own."""

import asyncio
import contextlib
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import liop
from liop.connection import lanes
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from liop_simulator.node import SimulatedNode
from tests.support.bundles import POLICY
from tests.support.node import kill, worker_pids
from tests.support.proxy import MESSAGES, Proxy, proxy, raw_call
from tests.support.wasm import printing

ONE = printing(b"1")


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    policy = parse_policy(POLICY + "query_budget_per_field = 10000\n[workers]\ncount = 1")
    with SimulatedNode([{"age": 30}], policy, tmp_path_factory.mktemp("node")) as node:
        yield node


@pytest.fixture(autouse=True)
def opened(monkeypatch):
    """Every lane so far. None ends for being idle, however slow the machine."""
    found, begin = [], lanes._Lane.__init__

    def record(lane, *arguments):
        begin(lane, *arguments)
        found.append(lane)

    monkeypatch.setattr(lanes._Lane, "__init__", record)
    monkeypatch.setattr(lanes, "IDLE_SECONDS", 60)
    return found


@contextlib.asynccontextmanager
async def busy_client(profile, **options):
    async with liop.AsyncClient(profile, **options) as client:
        for _ in range(3):
            await client.run("analyze", ONE)
        yield client


@contextlib.contextmanager
def stopped_worker(node):
    [worker] = worker_pids(node)
    os.kill(worker, signal.SIGSTOP)
    try:
        yield worker
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(worker, signal.SIGCONT)


@contextlib.contextmanager
def parent_whose_lanes(node, serve):
    relay = Proxy(node.address, {})
    handlers = {method: relay.handler(method) for method in MESSAGES}
    handlers["ExecuteEach"] = grpc.stream_stream_rpc_method_handler(serve)
    service = grpc.method_handlers_generic_handler("liop.v1.LogicMesh", handlers)
    server = grpc.server(ThreadPoolExecutor(4), [service])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        yield liop.Profile.load(node.profile).replace(address=address)
    finally:
        server.stop(0).wait()


def entries(node):
    with liop.Owner(node.owner_profile) as owner:
        return sum(entry.event.decision == "charged" for entry in owner.audit()[0].entries)


async def test_a_lane_opens_at_the_third_request_and_carries_the_rest(node, opened):
    async with liop.AsyncClient(node.profile) as client:
        counts = []
        for number in range(6):
            assert (await client.run("analyze", printing(b"%d" % number))).value == number
            counts.append(len(opened))
    assert counts == [0, 0, 1, 1, 1, 1]
    assert opened[0].has_ended.wait(60)


async def test_callers_past_the_last_lane_get_calls_of_their_own(node, opened):
    numbers = list(range(2 * lanes.MOST_LANES))
    async with busy_client(node.profile) as client:
        asked = (client.run("analyze", printing(b"%d" % number)) for number in numbers)
        assert [result.value for result in await asyncio.gather(*asked)] == numbers
    assert len(opened) == lanes.MOST_LANES


async def test_an_idle_lane_ends_by_itself(node, opened, monkeypatch):
    async with busy_client(node.profile) as client:
        monkeypatch.setattr(lanes, "IDLE_SECONDS", 0.01)
        await client.run("analyze", ONE)
        assert await asyncio.to_thread(opened[0].has_ended.wait, 60)
        assert opened[0].call.code() is grpc.StatusCode.OK
        assert (await client.run("analyze", ONE)).value == 1


async def test_an_idle_lane_ends_before_a_fork(node, opened):
    async with busy_client(node.profile) as client:
        if not (child := os.fork()):
            os._exit(0)
        assert opened[0].has_ended.is_set()
        await asyncio.to_thread(os.waitpid, child, 0)
        assert (await client.run("analyze", ONE)).value == 1


async def test_a_parent_that_has_no_lanes_is_asked_for_one_once(node, opened):
    with proxy(node.address) as earlier:
        profile = liop.Profile.load(node.profile).replace(address=earlier.address)
        async with busy_client(profile) as client:
            assert (await client.run("analyze", ONE)).value == 1
    assert (len(opened), earlier.calls.count("ExecuteLogic")) == (1, 4)


async def test_no_reply_is_lost_when_a_parent_ends_each_lane_after_one(node):
    def answer_once(requests, _):
        yield raw_call(node.address, "ExecuteLogic", next(requests)).SerializeToString()

    before = entries(node)
    with parent_whose_lanes(node, answer_once) as profile:
        async with liop.AsyncClient(profile) as client:
            assert [(await client.run("analyze", ONE)).value for _ in range(50)] == [1] * 50
    assert entries(node) == before + 50


async def test_a_parent_that_relays_and_denies_it_has_nothing_charged_twice(node):
    def relay_and_deny(requests, _):
        raw_call(node.address, "ExecuteLogic", next(requests))
        return iter(())

    before = entries(node)
    with parent_whose_lanes(node, relay_and_deny) as profile:
        with pytest.raises(liop.UnavailableError) as failure:
            async with busy_client(profile):
                pass
    assert failure.value.may_be_charged
    assert entries(node) == before + 3


async def test_a_lanes_failure_is_reported_and_not_sent_again(node):
    def refuse(_, context):
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "too many")

    before = entries(node)
    with parent_whose_lanes(node, refuse) as profile, pytest.raises(liop.BusyError, match="many"):
        async with busy_client(profile):
            pass
    assert entries(node) == before + 2


async def test_a_silent_lane_meets_the_timeout(node):
    over = threading.Event()

    def say_nothing(*_):
        over.wait()
        return iter(())

    with parent_whose_lanes(node, say_nothing) as profile:
        async with liop.AsyncClient(profile) as client:
            await client.run("analyze", ONE)
            await client.run("analyze", ONE)
            client._connection._transport._timeout = 0.1
            try:
                with pytest.raises(liop.UnavailableError, match="deadline") as failure:
                    await client.run("analyze", ONE)
            finally:
                over.set()
    assert failure.value.may_be_charged


async def test_cancelling_a_request_ends_its_run_and_its_lane(node, opened):
    async with busy_client(node.profile) as client:
        before = entries(node)
        with stopped_worker(node):
            call = asyncio.create_task(client.run("analyze", ONE))
            while await asyncio.to_thread(entries, node) == before:
                pass
            call.cancel()
            # The one worker is stopped, so this is answered only if the enclave has let it go.
            assert (await client.run("analyze", printing(b"2"))).value == 2
    assert opened[0].call.cancelled()


async def test_a_client_goes_on_after_its_enclave_or_its_parent_has_started_again(node):
    async with busy_client(node.profile) as client:
        kill(node.enclave)
        node.recover()
        assert (await client.run("analyze", ONE)).value == 1  # the lane said "no session"
        kill(node.parent)
        with pytest.raises(liop.UnavailableError):
            await client.run("analyze", ONE)
        node.recover()
        assert (await client.run("analyze", ONE)).value == 1

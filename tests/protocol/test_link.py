import asyncio
import contextlib
import random
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from liop_protocol import limits
from liop_protocol.errors import FormatError, UnavailableError
from liop_protocol.link.frames import HEADER, Fault, FaultError, Kind, Method, take_frame
from tests.support.links import link_over

FRAME = HEADER.pack(5, Kind.CALL, Method.HEALTH, 1) + b"hello"


@contextlib.asynccontextmanager
async def linked(handlers, pair=None):
    near, far = pair or socket.socketpair()
    caller, server = await link_over(near, {}), await link_over(far, handlers)
    yield caller, server
    caller.close()
    await server.ended


@contextlib.asynccontextmanager
async def garbling_vsock():
    """Two ends with Nitro's fault between them: a write of over 28 KiB arrives with a bit wrong.

    Sequenced packets keep each system call apart, whatever asyncio has joined.
    """
    loop, ends, middles = asyncio.get_running_loop(), [], []
    for _ in range(2):
        end, middle = socket.socketpair(type=socket.SOCK_SEQPACKET)
        middle.setblocking(False)
        middles.append(middle)
        ends.append(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, fileno=end.detach()))

    async def carry(source, sink):
        with contextlib.suppress(OSError):
            while packet := bytearray(await loop.sock_recv(source, 256 * 1024)):
                packet[-1] ^= len(packet) > 28 * 1024
                await loop.sock_sendall(sink, packet)
            sink.shutdown(socket.SHUT_RDWR)

    tasks = [asyncio.create_task(carry(*way)) for way in (middles, middles[::-1])]
    with middles[0], middles[1]:
        yield ends
        await asyncio.gather(*tasks)


async def complaint_about(data, *, then_leave=False):
    ours, theirs = socket.socketpair()
    with theirs:
        link = await link_over(ours, {})
        theirs.sendall(data)
        if then_leave:
            theirs.shutdown(socket.SHUT_WR)
        return await link.ended


async def test_many_calls_are_in_flight_at_once_and_each_gets_its_own_reply():
    barrier = asyncio.Barrier(500)

    async def echo_when_all_are_here(body):
        await barrier.wait()
        return body

    async with linked({Method.EXECUTE: echo_when_all_are_here}) as (caller, _):
        bodies = [b"%d" % number * 100 for number in range(500)]
        assert await asyncio.gather(*(caller.call(Method.EXECUTE, b) for b in bodies)) == bodies


@pytest.mark.parametrize(
    "sizes",
    [[28 * 1024 - HEADER.size + 1], [100_000], [limits.MAX_FRAME_BYTES], [9000] * 300],
    ids=["just over", "large", "largest", "a backlog of small ones"],
)
async def test_no_write_is_large_enough_to_be_garbled_in_either_direction(sizes):
    async def backwards(body):
        return body[::-1]

    bodies = list(map(random.Random(1).randbytes, sizes))
    async with (
        garbling_vsock() as pair,
        linked({Method.EXECUTE: backwards}, pair) as (caller, _),
        asyncio.timeout(60),
    ):
        replies = await asyncio.gather(*(caller.call(Method.EXECUTE, body) for body in bodies))
    assert [reply[::-1] for reply in replies] == bodies


async def test_calls_to_a_peer_that_reads_nothing_are_refused_at_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINK_BACKLOG_BYTES", 3 * limits.MIB)
    ours, theirs = socket.socketpair()
    with theirs:
        link = await link_over(ours, {})
        calls = [link.call(Method.EXECUTE, bytes(2 * limits.MIB)) for _ in range(2)]
        queued = asyncio.create_task(calls[0])
        await asyncio.sleep(0)
        with pytest.raises(FaultError, match="queue is full"):
            await calls[1]
        link.close()
        with pytest.raises(UnavailableError, match="broke"):
            await queued


async def test_an_exceptions_text_stays_on_its_own_side(caplog):
    async def fail(_):
        raise ValueError("Maria Quintero")

    async with linked({Method.EXECUTE: fail}) as (caller, _):
        with pytest.raises(FaultError, match="^internal error$"):
            await caller.call(Method.EXECUTE, b"")
    assert "Maria" not in caplog.text


async def test_cancelling_a_call_cancels_its_handler():
    started, ended = asyncio.Event(), asyncio.Event()

    async def hang(_):
        started.set()
        try:
            await asyncio.Future()
        finally:
            ended.set()

    async with linked({Method.EXECUTE: hang}) as (caller, _):
        call = asyncio.create_task(caller.call(Method.EXECUTE, b""))
        await started.wait()
        call.cancel()
        await ended.wait()
        assert call.cancelled()


async def test_one_call_too_many_is_busy_and_a_broken_link_fails_the_rest(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LINK_CALLS", 3)
    async with linked({Method.EXECUTE: lambda _: asyncio.Future()}) as (caller, server):
        held = [asyncio.create_task(caller.call(Method.EXECUTE, b"")) for _ in range(3)]
        await asyncio.sleep(0)
        with pytest.raises(FaultError) as refused:
            await caller.call(Method.EXECUTE, b"")
        assert refused.value.fault is Fault.BUSY
        server.close()
        for call in held:
            with pytest.raises(UnavailableError, match="broke"):
                await call


async def test_an_unknown_method_is_a_fault():
    async with linked({}) as (caller, _):
        with pytest.raises(FaultError, match="unknown method"):
            await caller.call(Method.LOAD, b"")


def test_a_frame_may_arrive_one_byte_at_a_time():
    unread, frames = bytearray(), []
    for byte in FRAME:
        unread.append(byte)
        frames.append(take_frame(unread))
    assert frames == [None] * (len(FRAME) - 1) + [(Kind.CALL, Method.HEALTH, 1, b"hello")]
    assert not unread


async def test_closing_at_any_offset_ends_the_link():
    assert await complaint_about(b"", then_leave=True) is None
    for offset in range(1, len(FRAME)):
        assert "ended inside" in await complaint_about(FRAME[:offset], then_leave=True)


async def test_a_bad_frame_is_refused_from_its_header_alone():
    oversize = HEADER.pack(limits.MAX_FRAME_BYTES + 1, Kind.CALL, 1, 1)
    assert "over the limit" in await complaint_about(oversize)
    for kind in (min(Kind) - 1, max(Kind) + 1):
        assert "unknown kind" in await complaint_about(HEADER.pack(5, kind, 1, 1))


@pytest.mark.parametrize("data", [FRAME[:1], FRAME[:-1], FRAME + FRAME[:-1]])
async def test_a_sender_that_stalls_is_dropped(monkeypatch, data):
    monkeypatch.setattr(limits, "FRAME_STALL_SECONDS", 0.01)
    assert "stalled" in await complaint_about(data)


async def test_a_frame_that_came_in_pieces_leaves_no_deadline_behind(monkeypatch):
    monkeypatch.setattr(limits, "FRAME_STALL_SECONDS", 0.01)
    ours, theirs = socket.socketpair()
    with theirs:
        link = await link_over(ours, {})
        link.data_received(FRAME[:3])
        link.data_received(FRAME[3:])
        await asyncio.sleep(0.02)
        assert not link.ended.done()
        link.close()


@given(st.integers(0, 40), st.binary(min_size=0, max_size=60))
def test_any_bytes_give_a_whole_frame_or_none_or_our_error(length, rest):
    unread = bytearray(length.to_bytes(4, "big") + rest)
    with contextlib.suppress(FormatError):
        if frame := take_frame(unread):
            assert len(frame[3]) == length
        else:
            assert len(unread) < HEADER.size + length

"""The link between parent and enclave: calls in both directions over one byte stream.

A frame is a header (u32 body length, u8 kind, u8 method, u64 call number, all big-endian) and a
body. Each side numbers its own calls and answers the other's in any order.
"""

import asyncio
import itertools
import logging
import struct
from collections.abc import Awaitable, Callable, Mapping
from enum import IntEnum

from liop_protocol import limits
from liop_protocol.errors import FormatError, LiopError, UnavailableError

ENCLAVE_VSOCK_PORT = 5005
HEADER = struct.Struct(">IBBQ")

log = logging.getLogger(__name__)


class Kind(IntEnum):
    CALL = 1
    REPLY = 2
    FAULT = 3
    CANCEL = 4


class Method(IntEnum):
    # Served by the enclave. The first three carry the gRPC messages unchanged.
    NEGOTIATE = 1
    OPEN_SESSION = 2
    EXECUTE = 3
    HEALTH = 4
    LOAD = 5
    NEXT_PART = 6
    LOOK_FOR_BATCHES = 7
    SELF_CHECK = 16
    RUN_TICKET = 17
    # Served by the parent.
    BUNDLE_OPEN = 32
    BUNDLE_READ = 33
    LEDGER_READ = 34
    LEDGER_APPEND = 35
    AUDIT = 36
    AWS_CREDENTIALS = 37
    RELAY_OPEN = 38
    RELAY_SEND = 39
    RELAY_RECEIVE = 40
    RELAY_CLOSE = 41
    BATCH_READ = 42
    BATCH_WRITE = 43
    HEARTBEAT_WRITE = 44
    BLOB_READ = 45
    BLOB_WRITE = 46
    SHARD_ROLL = 50
    TICKET_SEND = 51
    PARTIAL_READ = 52
    PARTIAL_WRITE = 53


class Fault(IntEnum):
    FAILED = 1
    BAD_REQUEST = 2
    NO_SESSION = 3
    BUSY = 4
    NOT_STARTED = 5


class FaultError(UnavailableError):
    """A call failed outside any session. The parent reads the message, so it holds no secret."""

    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(message)
        self.fault = fault


Handler = Callable[[bytes], Awaitable[bytes]]
Call = Callable[[Method, bytes], Awaitable[bytes]]


class Link(asyncio.Protocol):
    def __init__(self, handlers: Mapping[Method, Handler]) -> None:
        # If the link hung up on a bad frame, the result says what was wrong with it.
        self.ended = asyncio.Future[str | None]()
        self._handlers = handlers
        self._transport: asyncio.Transport | None = None
        self._numbers = itertools.count(1)
        self._awaited: dict[int, asyncio.Future[bytes]] = {}
        self._serving: dict[int, asyncio.Task[None]] = {}
        self._serving_bytes = 0
        self._unread, self._unsent = bytearray(), bytearray()
        self._stall: asyncio.TimerHandle | None = None

    async def call(self, method: Method, body: bytes) -> bytes:
        if self._transport is None:
            raise UnavailableError("the link between parent and enclave is down")
        if len(self._unsent) + len(body) > limits.MAX_LINK_BACKLOG_BYTES:
            raise FaultError(Fault.BUSY, "busy: the link's send queue is full")
        number = next(self._numbers)
        self._send(Kind.CALL, method, number, body)
        reply: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        self._awaited[number] = reply
        try:
            return await reply
        except asyncio.CancelledError:
            self._send(Kind.CANCEL, method, number, b"")
            raise
        finally:
            del self._awaited[number]

    def close(self, complaint: str | None = None) -> None:
        if not self.ended.done():
            self.ended.set_result(complaint)
        if self._transport:
            self._transport.abort()
        self._transport = None
        self._unread, self._unsent = bytearray(), bytearray()
        self._stop_timing()
        for task in self._serving.values():
            task.cancel()
        for reply in self._awaited.values():
            if not reply.done():
                reply.set_exception(UnavailableError("the link between parent and enclave broke"))

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport
        transport.set_write_buffer_limits(0)  # so that writing resumes after the last byte
        if self.ended.done():
            self.close()

    def connection_lost(self, _: Exception | None) -> None:
        self.close()

    def eof_received(self) -> None:
        self.close("the stream ended inside a frame" if self._unread else None)

    def data_received(self, data: bytes) -> None:
        self._unread += data
        try:
            while frame := take_frame(self._unread):
                self._stop_timing()
                self._dispatch(*frame)
        except FormatError as error:
            self.close(str(error))
        if self._unread and not self._stall:
            loop, complaint = asyncio.get_running_loop(), "the sender stalled inside a frame"
            self._stall = loop.call_later(limits.FRAME_STALL_SECONDS, self.close, complaint)

    def resume_writing(self) -> None:
        """asyncio joins what it has yet to send into one write, so it may hold only one piece."""
        while self._unsent and (transport := self._transport):
            if transport.get_write_buffer_size() or transport.is_closing():
                return
            transport.write(self._unsent[: limits.MAX_LINK_WRITE_BYTES])
            del self._unsent[: limits.MAX_LINK_WRITE_BYTES]

    def _stop_timing(self) -> None:
        if self._stall:
            self._stall.cancel()
        self._stall = None

    def _dispatch(self, kind: Kind, code: int, number: int, body: bytes) -> None:
        if kind is Kind.CALL:
            self._accept(code, number, body)
        elif kind is Kind.CANCEL:
            if task := self._serving.get(number):
                task.cancel()
        elif (reply := self._awaited.get(number)) and not reply.done():
            if kind is Kind.REPLY:
                reply.set_result(body)
            else:
                fault = Fault(code) if code in tuple(Fault) else Fault.FAILED
                reply.set_exception(FaultError(fault, printable(body[:500])))

    def _accept(self, code: int, number: int, body: bytes) -> None:
        if number in self._serving:
            raise FormatError("a frame reuses the number of a call in flight")
        if code not in self._handlers:
            self._send(Kind.FAULT, Fault.BAD_REQUEST, number, b"unknown method")
            return
        size = len(body)
        if (
            len(self._serving) >= limits.MAX_LINK_CALLS
            or self._serving_bytes + size > limits.MAX_LINK_BACKLOG_BYTES
        ):
            self._send(Kind.FAULT, Fault.BUSY, number, b"busy: too many calls in flight")
            return

        def forget(_: object) -> None:
            del self._serving[number]
            self._serving_bytes -= size

        self._serving_bytes += size
        self._serving[number] = asyncio.create_task(self._serve(Method(code), number, body))
        self._serving[number].add_done_callback(forget)

    async def _serve(self, method: Method, number: int, body: bytes) -> None:
        try:
            self._send(Kind.REPLY, method, number, await self._handlers[method](body))
        except FaultError as error:
            self._send(Kind.FAULT, error.fault, number, str(error).encode())
        except Exception as error:
            # Only the type: an exception's text may hold what the other side must not see.
            log.error("%s failed with %s", method.name, type(error).__name__)
            self._send(Kind.FAULT, Fault.FAILED, number, b"internal error")

    def _send(self, kind: Kind, code: int, number: int, body: bytes) -> None:
        if len(body) > limits.MAX_FRAME_BYTES:
            raise LiopError(f"a frame of {len(body)} bytes is over the limit")
        if len(self._unsent) > 2 * limits.MAX_LINK_BACKLOG_BYTES:
            self.close()  # the peer makes calls and does not read the replies
        if self._transport:
            self._unsent += HEADER.pack(len(body), kind, code, number) + body
            self.resume_writing()


def take_frame(unread: bytearray) -> tuple[Kind, int, int, bytes] | None:
    """Removes the first frame, if it is whole. Gives its kind, method, call number and body."""
    if len(unread) < HEADER.size:
        return None
    length, kind, code, number = HEADER.unpack_from(unread)
    if not Kind.CALL <= kind <= Kind.CANCEL:
        raise FormatError(f"a frame has the unknown kind {kind}")
    if length > limits.MAX_FRAME_BYTES:
        raise FormatError(f"a frame of {length} bytes is over the limit")
    if len(unread) < (end := HEADER.size + length):
        return None
    body = bytes(memoryview(unread)[HEADER.size : end])
    del unread[:end]
    return Kind(kind), code, number, body


def printable(text: bytes | str) -> str:
    """A peer's words, made safe for a terminal or a log line."""
    if isinstance(text, bytes):
        text = text.decode(errors="replace")
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)

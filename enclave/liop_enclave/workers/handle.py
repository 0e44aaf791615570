"""The enclave's end of one worker. Nothing that a worker sends is trusted."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.workers import wire
from liop_protocol import limits
from liop_protocol.errors import LiopError

# A module-level function. A worker cannot open files, so its module imports all it needs up front.
# Given as "module:function", its module stays out of the process that holds the keys.
Handler = Callable[[bytes, list[SharedBuffer]], bytes | Iterator[bytes]] | str

_BOOTSTRAP = """
import json, sys
sys.path[:], enclave_pid, modules = json.loads(sys.argv[1])
from liop_enclave.workers.process import main
main(enclave_pid, modules)
"""


class WorkerFailure(LiopError):  # noqa: N818
    """A worker died, overstayed or raised. The message is not for the analyst."""

    def __init__(self, message: str, *, timed_out: bool = False) -> None:
        super().__init__(message)
        self.timed_out = timed_out


class Worker:
    def __init__(self, modules: set[str], exits: set[asyncio.Future[int]]) -> None:
        # Both belong to the pool: every handler's module so far, and processes not yet reaped.
        self._modules = modules
        self._exits = exits
        self._imported: frozenset[str] = frozenset()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._busy = False

    async def call(
        self,
        handler: Handler,
        message: bytes,
        buffers: Sequence[SharedBuffer] = (),
        *,
        timeout: float,
    ) -> bytes:
        if len(buffers) > limits.MAX_WORKER_BUFFERS:
            raise ValueError(f"a call takes at most {limits.MAX_WORKER_BUFFERS} buffers")
        await self.prepare(handler)
        name = _name(handler).encode()
        request = wire.CALL.pack(len(name), len(message), len(buffers)) + name + message
        return await self._exchange(request, buffers, timeout)

    def stop(self) -> None:
        """Frees what the worker holds. The next call starts it again."""
        if self._running is None:
            return
        (process, channel), self._running = self._running, None
        process.kill()
        reaped = asyncio.get_running_loop().run_in_executor(None, process.wait)
        self._exits.add(reaped)
        reaped.add_done_callback(self._exits.discard)
        if not self._busy:  # otherwise the call under way sees the worker die, and closes it
            channel.close()

    async def prepare(self, handler: Handler) -> None:
        """Starts the process if need be. `call` does so too, outside its timeout."""
        module = _name(handler).partition(":")[0]
        if self._running and module in self._imported and self._running[0].poll() is None:
            return
        self.stop()
        self._modules.add(module)
        self._imported = frozenset(self._modules)
        try:
            self._running = _spawn(sorted(self._imported))
            await self._exchange(b"", (), limits.WORKER_START_SECONDS)
        except (OSError, WorkerFailure) as error:
            raise WorkerFailure(f"a worker could not start: {error}") from None

    async def _exchange(self, request: bytes, lent: Sequence[SharedBuffer], limit: float) -> bytes:
        if self._running is None:
            raise WorkerFailure("the worker died")
        _, channel = self._running
        self._busy = True
        try:
            async with asyncio.timeout(limit):
                await _send(channel, request, lent)
                return await _receive_reply(channel)
        except BaseException as error:  # cancellation too: the worker is in the middle of a call
            self.stop()
            if isinstance(error, TimeoutError):
                raise WorkerFailure("the worker overstayed", timed_out=True) from None
            if isinstance(error, OSError | EOFError):
                raise WorkerFailure("the worker died") from None
            raise
        finally:
            self._busy = False
            if self._running is None:
                channel.close()


def _name(handler: Handler) -> str:
    return handler if isinstance(handler, str) else f"{handler.__module__}:{handler.__name__}"


def _spawn(modules: list[str]) -> tuple[subprocess.Popen[bytes], socket.socket]:
    # A new program, never a fork: a fork would inherit the keys, and hangs in wasmtime.
    arguments = json.dumps([[os.path.abspath(p) for p in sys.path], os.getpid(), modules])  # noqa: PTH100
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-X", "utf8", "-c", _BOOTSTRAP, arguments],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            # Some builds of Python find their own library only through this.
            env={name: os.environ[name] for name in {"LD_LIBRARY_PATH"} & os.environ.keys()},
            cwd="/",
            start_new_session=True,
        )
    ours.setblocking(False)
    return process, ours


async def _send(channel: socket.socket, request: bytes, buffers: Sequence[SharedBuffer]) -> None:
    await asyncio.get_running_loop().sock_sendall(channel, request)
    descriptors = [buffer.fd for buffer in buffers]
    while descriptors:
        try:
            socket.send_fds(channel, [b"\0"], descriptors[: wire.DESCRIPTORS_PER_BATCH])
        except BlockingIOError:  # rare: the worker is still reading a long message
            await asyncio.sleep(0.001)
        else:
            del descriptors[: wire.DESCRIPTORS_PER_BATCH]


async def _receive_reply(channel: socket.socket) -> bytes:
    returned, length = wire.REPLY.unpack(await _receive(channel, wire.REPLY.size))
    if length > limits.MAX_WORKER_REPLY_BYTES:
        raise WorkerFailure("the worker's reply is too long")
    body = await _receive(channel, length)
    if not returned:
        raise WorkerFailure(f"the handler raised {body[:200].decode('ascii', 'replace')!r}")
    return body


async def _receive(channel: socket.socket, count: int) -> bytes:
    data = bytearray(count)
    rest = memoryview(data)
    while rest:
        received = await asyncio.get_running_loop().sock_recv_into(channel, rest)
        if not received:
            raise EOFError
        rest = rest[received:]
    return bytes(data)

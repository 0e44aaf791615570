"""Runs one guest, with a thread that plays the hypervisor's side of vsock."""

import asyncio
import contextlib
import re
import socket
import subprocess
import tempfile
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import cast

import liop_eif
from liop_protocol.errors import InputError, LiopError, UnavailableError
from liop_protocol.link import frames
from liop_simulator.authority import Authority
from liop_simulator.qemu import emulator, resigning, vsock
from liop_simulator.qemu.vhost_user import Device

_HEARTBEAT_PORT = 9000
_RETRY_SECONDS = 0.2
_CONSOLE_LINES = 50  # a kernel panic puts some 35 after its cause
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


class Guest:
    """`socket_path` speaks the link protocol. `pcrs` are computed from the file, not reported."""

    def __init__(self, socket_path: Path, console: Path, pcrs: dict[int, bytes]) -> None:
        self.socket_path = socket_path
        self.console = console
        self.pcrs = pcrs
        self.ended: str | None = None

    def check(self) -> None:
        """Raises if the guest has died."""
        if self.ended:
            raise self.failure(self.ended)

    def failure(self, reason: str) -> LiopError:
        with self.console.open(errors="replace") as console:
            tail = deque(console, _CONSOLE_LINES)
        lines = [frames.printable(_COLOUR.sub("", line).rstrip()) for line in tail]
        return LiopError("\n  ".join([f"{reason}. Its console, {self.console}, ends:", *lines]))


@contextlib.contextmanager
def boot(
    eif: Path,
    folder: Path,
    authority: Authority,
    *,
    kvm: bool = False,
    memory_mib: int | None = None,
    ready_seconds: float = 300,
) -> Iterator[Guest]:
    """Yields once the enclave answers a health check. The console is written in `folder`."""
    with tempfile.TemporaryDirectory(prefix="liop-qemu-") as sockets:  # their paths must be short
        ours, theirs = socket.socketpair()
        with ours, theirs:
            image, command = _prepare(eif, theirs.fileno(), memory_mib, kvm)
            folder.mkdir(parents=True, exist_ok=True)
            guest = Guest(Path(sockets, "enclave.sock"), folder / "console.log", image.pcrs)
            guest.console.write_bytes(b"")
            host = _Host(guest, authority, ours)
            thread = threading.Thread(target=host.run, args=(command, theirs), daemon=True)
            thread.start()
            try:
                try:
                    host.settled.result(ready_seconds)
                except TimeoutError:
                    reason = f"the guest was not ready after {ready_seconds:g} s"
                    raise guest.failure(reason) from None
                guest.check()
                yield guest
            finally:
                host.stop.set_result(None)
                thread.join()


def _prepare(
    eif: Path, vhost_fd: int, memory_mib: int | None, kvm: bool
) -> tuple[liop_eif.Description, list[str]]:
    try:
        image = liop_eif.describe(eif)
        if image.architecture != "x86_64":
            raise InputError(f"{eif} is for {image.architecture}; QEMU boots only x86_64 enclaves")
        memory_mib = memory_mib or image.memory_mib
        return image, emulator.command(eif, vhost_fd, memory_mib=memory_mib, kvm=kvm)
    except liop_eif.BuildError as error:
        raise LiopError(str(error)) from None
    except liop_eif.EifError as error:
        raise InputError(str(error)) from None


class _Host:
    def __init__(self, guest: Guest, authority: Authority, control: socket.socket) -> None:
        self.settled: Future[None] = Future()  # the guest is ready, or never will be
        self.stop: Future[None] = Future()
        self.stop.set_running_or_notify_cancel()  # so that the loop's end cannot cancel it
        self._guest = guest
        self._authority = authority
        self._control = control
        self._last_words = ""

    def run(self, command: list[str], qemus_end: socket.socket) -> None:
        reason = "the guest stopped"
        try:
            with qemus_end, self._guest.console.open("ab") as console:
                qemu = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=console,
                    stderr=console,
                    pass_fds=[qemus_end.fileno()],
                    start_new_session=True,
                )
            with qemu:
                try:
                    asyncio.run(self._serve())
                finally:
                    qemu.kill()
        except Exception as error:  # nobody else would hear of it in this thread
            reason = f"the guest was stopped by {error!r}"
        self._guest.ended = reason + self._last_words
        if not self.settled.done():
            self.settled.set_result(None)

    async def _serve(self) -> None:
        device = Device(self._control)
        self._vsock = vsock.Parent(device.send, {_HEARTBEAT_PORT: self._answer_heartbeat})
        self._booted = asyncio.Event()
        self._relays: set[asyncio.Task[None]] = set()
        running = asyncio.create_task(device.run(self._vsock.receive))
        probing = asyncio.create_task(self._await_health())
        server = await asyncio.start_unix_server(self._accept, self._guest.socket_path)
        with contextlib.closing(server):
            ends = [running, asyncio.wrap_future(self.stop)]
            for ended in (await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED))[0]:
                probing.cancel()
                ended.result()

    async def _answer_heartbeat(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        writer.write(await reader.read(1))
        self._booted.set()

    async def _await_health(self) -> None:
        await self._booted.wait()
        while not await self._is_healthy():  # noqa: ASYNC110 - only polling can tell
            await asyncio.sleep(_RETRY_SECONDS)
        self.settled.set_result(None)

    async def _is_healthy(self) -> bool:
        try:
            _, writer = await self._vsock.connect(frames.ENCLAVE_VSOCK_PORT)
        except ConnectionRefusedError:
            return False
        probe = frames.Link({})
        writer.transport.set_protocol(probe)
        probe.connection_made(cast(asyncio.Transport, writer.transport))
        try:
            await probe.call(frames.Method.HEALTH, b"")
        except frames.FaultError as error:
            self._last_words = f', having told its parent "{error}"'
            return False
        except UnavailableError:
            return False
        finally:
            probe.close()
        return True

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        relay = asyncio.create_task(self._relay((reader, writer)))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)

    async def _relay(self, parent: vsock.Streams) -> None:
        with contextlib.closing(parent[1]), contextlib.suppress(ConnectionRefusedError):
            guest = await self._vsock.connect(frames.ENCLAVE_VSOCK_PORT)
            await resigning.relay(parent, guest, self._authority)

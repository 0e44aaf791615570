"""The parent's one connection to the enclave, kept up for as long as the parent runs."""

import asyncio
import contextlib
import logging
import re
import socket
from collections.abc import Mapping

from liop_protocol import codec, limits
from liop_protocol.errors import FormatError, InputError, UnavailableError
from liop_protocol.link.frames import Handler, Link, Method
from liop_protocol.link.parent_calls import Health

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 2.0
_CONNECT_SECONDS = 10.0
# Longer than the longest pause, so that a call finds an enclave which has just come back.
_WAIT_FOR_LINK_SECONDS = 3.0
_HEALTH_SECONDS = 5.0
_READ_BYTES = 64 * limits.KIB


def parse_address(address: str) -> tuple[socket.AddressFamily, str | tuple[int, int]]:
    if match := re.fullmatch(r"vsock://([0-9]{1,9}):([0-9]{1,9})", address):
        return socket.AF_VSOCK, (int(match[1]), int(match[2]))
    if match := re.fullmatch(r"unix://(.+)", address):
        return socket.AF_UNIX, match[1]
    raise InputError(f"the enclave's address is vsock://CID:PORT or unix://PATH, not {address!r}")


async def connect(address: str, handlers: Mapping[Method, Handler]) -> Link:
    family, target = parse_address(address)
    loop, connection = asyncio.get_running_loop(), socket.socket(family, socket.SOCK_STREAM)
    try:
        connection.setblocking(False)
        await loop.sock_connect(connection, target)
    except BaseException:
        connection.close()
        raise
    transport, link = await loop.create_connection(lambda: Link(handlers), sock=connection)
    # Otherwise asyncio asks for 256 KiB at each read, which malloc maps and unmaps again.
    transport.max_size = _READ_BYTES  # type: ignore[attr-defined]
    return link


class EnclaveLink:
    def __init__(self, address: str, handlers: Mapping[Method, Handler]) -> None:
        parse_address(address)
        self._address = address
        self._handlers = handlers
        self._link: Link | None = None
        self._up = asyncio.Event()
        self.is_loading = False

    @property
    def is_connected(self) -> bool:
        return self._link is not None

    async def call(self, method: Method, body: bytes) -> bytes:
        if self._link is None:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._up.wait(), _WAIT_FOR_LINK_SECONDS)
        if self._link is None:
            raise UnavailableError("the parent cannot reach its enclave")
        return await self._link.call(method, body)

    async def load(self) -> Health:
        """Has the enclave load the bundle with a key from KMS."""
        self.is_loading = True
        try:
            return codec.decode(await self.call(Method.LOAD, b""), Health, "the enclave's health")
        finally:
            self.is_loading = False

    async def ask_health(self) -> Health:
        """What the enclave itself answers. Raises UnavailableError if it does not."""
        if self._link is None:
            raise UnavailableError("the parent cannot reach its enclave")
        try:
            reply = await asyncio.wait_for(self._link.call(Method.HEALTH, b""), _HEALTH_SECONDS)
            return codec.decode(reply, Health, "the enclave's health")
        except (FormatError, TimeoutError):
            raise UnavailableError("the enclave does not answer") from None

    async def health(self) -> Health | None:
        try:
            return await self.ask_health()
        except UnavailableError:
            return None

    async def maintain(self) -> None:
        """Connect, and reconnect with back-off, until cancelled."""
        loop, pause = asyncio.get_running_loop(), _FIRST_PAUSE_SECONDS
        while True:
            began = loop.time()
            try:
                await self._serve_one_connection()
            except (OSError, FormatError) as error:
                if pause == _FIRST_PAUSE_SECONDS:
                    log.warning("enclave unreachable", extra={"fields": {"reason": str(error)}})
            if loop.time() - began > _LONGEST_PAUSE_SECONDS:
                pause = _FIRST_PAUSE_SECONDS
            await asyncio.sleep(pause)
            pause = min(1.5 * pause, _LONGEST_PAUSE_SECONDS)

    async def _serve_one_connection(self) -> None:
        link = await asyncio.wait_for(connect(self._address, self._handlers), _CONNECT_SECONDS)
        self._link = link
        self._up.set()
        log.info("enclave connected")
        try:
            if complaint := await link.ended:
                raise FormatError(complaint)
        finally:
            link.close()
            self._link = None
            self._up.clear()
            log.info("enclave disconnected")

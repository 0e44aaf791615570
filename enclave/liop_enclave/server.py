"""The enclave's entry point. It is handed an NSM and a listener, and knows nothing else."""

import asyncio
import logging
import socket

from liop_enclave.nitro.nsm import Nsm
from liop_enclave.node import Node
from liop_protocol import limits
from liop_protocol.descriptors import raise_descriptor_limit
from liop_protocol.errors import UnavailableError
from liop_protocol.link.frames import FaultError, Handler, Link, Method

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 10
_CAUSES = {
    "its bundle": "that it cannot read its bundle",
    "edited": "that the ledger was edited",
    "malformed": "that the ledger was edited or is damaged",  # SQLite says "disk image" here
    "not a ledger": "that the ledger's file is damaged or cut short",
    "keeps no ledger": "that it was started with no file for the ledger",
    "disk": "a full or failing disk",
    "No space": "a full disk",
    "does not relay": "that it does not relay to that host",
    "cannot reach": "that it cannot reach that host",
    "no AWS credentials": "that it has no AWS credentials",
}


class _Links:
    """The parent's connections. It may reconnect before we notice that the last one died."""

    def __init__(self, nsm: Nsm) -> None:
        self.node = Node(nsm, self.call_parent)
        self._links: list[Link] = []  # the one that called last comes last

    async def call_parent(self, method: Method, body: bytes) -> bytes:
        if not self._links:
            raise UnavailableError("the parent is not connected")
        try:
            async with asyncio.timeout(limits.PARENT_CALL_SECONDS):
                return await self._links[-1].call(method, body)
        except TimeoutError:
            raise UnavailableError("the parent did not answer in time") from None
        except FaultError as error:
            # Its own words would reach agents inside a sealed refusal, with our authority.
            causes = (cause for hint, cause in _CAUSES.items() if hint in str(error))
            cause = next(causes, "a failure; see its log")
            raise FaultError(error.fault, f"the parent reports {cause}") from None

    def accept(self) -> Link:
        def noticing(handler: Handler) -> Handler:
            async def handle(body: bytes) -> bytes:
                self._links.sort(key=lambda other: other is link)
                return await handler(body)

            return handle

        def forget(ended: asyncio.Future[str | None]) -> None:
            if complaint := ended.result():
                log.warning("dropped a connection: %s", complaint)
            if link in self._links:
                self._links.remove(link)

        link = Link({method: noticing(handler) for method, handler in self.node.handlers.items()})
        link.ended.add_done_callback(forget)
        if len(self._links) >= limits.MAX_LINKS:
            self._links.pop(0).close()
        self._links.insert(0, link)
        return link


async def serve(nsm: Nsm, listener: socket.socket) -> None:
    """Serve until cancelled."""
    # Each column is a descriptor, and two versions are open while one replaces the other.
    raise_descriptor_limit()
    links = _Links(nsm)
    server = await asyncio.get_running_loop().create_server(links.accept, sock=listener)
    try:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            links.node.forget_expired()  # so that old session keys do not linger
    finally:
        server.close()
        await links.node.loader.close()

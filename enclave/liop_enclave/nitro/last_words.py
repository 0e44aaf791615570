"""A real enclave has no console, so one that cannot go on tells the parent why before it ends."""

import asyncio
import contextlib
import socket
from collections.abc import Iterator

from liop_protocol import limits
from liop_protocol.link.frames import Fault, FaultError, Link, Method


@contextlib.contextmanager
def step(name: str, *, holds_secrets: bool = False) -> Iterator[None]:
    """Names a failure for the parent. Once there are secrets, an error's text may quote one."""
    try:
        yield
    except Exception as error:
        cause = type(error).__name__ + ("" if holds_secrets else f": {error}")
        raise FaultError(Fault.NOT_STARTED, f"the enclave could not {name} ({cause})") from None


async def tell_parent(listener: socket.socket, failure: FaultError) -> None:
    """Answers every call with the failure, for long enough that the parent will have asked."""

    async def fail(_: bytes) -> bytes:
        raise FaultError(failure.fault, str(failure))

    loop, handlers = asyncio.get_running_loop(), dict.fromkeys(Method, fail)
    with contextlib.closing(await loop.create_server(lambda: Link(handlers), sock=listener)):
        await asyncio.sleep(limits.LAST_WORDS_SECONDS)

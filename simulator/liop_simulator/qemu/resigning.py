"""Stands between parent and guest, and signs the documents that QEMU's NSM leaves unsigned.

The payload, PCRs included, is QEMU's. Only the certificates and the signature are ours.
"""

import asyncio
import contextlib

import cbor2

from liop_protocol import limits
from liop_protocol.errors import FormatError
from liop_protocol.link import frames
from liop_protocol.liop_pb2 import IntentResponse
from liop_simulator.authority import Authority
from liop_simulator.qemu.vsock import Streams


async def relay(parent: Streams, guest: Streams, authority: Authority) -> None:
    """Runs until either side leaves, then hangs up on the other."""
    await asyncio.gather(_copy(parent[0], guest[1]), _sign_replies(guest[0], parent[1], authority))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        while data := await reader.read(limits.MIB):
            writer.write(data)
            await writer.drain()


async def _sign_replies(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, authority: Authority
) -> None:
    unread = bytearray()
    with contextlib.closing(writer), contextlib.suppress(ConnectionError, FormatError):
        while data := await reader.read(limits.MIB):
            unread += data
            while frame := frames.take_frame(unread):
                kind, method, number, body = frame
                if kind is frames.Kind.REPLY and method == frames.Method.NEGOTIATE:
                    body = _signed(body, authority)
                writer.write(frames.HEADER.pack(len(body), kind, method, number) + body)
            await writer.drain()


def _signed(body: bytes, authority: Authority) -> bytes:
    response = IntentResponse.FromString(body)
    if not response.attestation_document:
        return body
    _, _, payload, _ = cbor2.loads(response.attestation_document)
    response.attestation_document = authority.sign(cbor2.loads(payload))
    return response.SerializeToString()

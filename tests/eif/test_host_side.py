"""The launcher's vsock and re-signing, against a scripted guest. tests/image has a real one."""

import asyncio
import socket

import cbor2
import pytest

from liop_attestation import AttestationError, Image, Policy, verify_archived
from liop_protocol.errors import InputError
from liop_protocol.link import frames
from liop_protocol.liop_pb2 import IntentResponse
from liop_simulator.authority import Authority
from liop_simulator.qemu import boot, resigning
from liop_simulator.qemu.vsock import Op, Packet, Parent
from tests.support import eif_parts as parts
from tests.support.links import link_over
from tests.support.shared import shared


@pytest.fixture
def sent():
    return asyncio.Queue()


async def answered(sent, op, **fields):
    parent = Parent(sent.put_nowait, {})
    connecting = asyncio.create_task(parent.connect(7))
    request = await sent.get()
    assert (request.op, request.destination_port) == (Op.REQUEST, 7)

    def reply(op, **fields):
        parent.receive(Packet(7, request.source_port, op, **fields))

    reply(op, **fields)
    return reply, await connecting


async def test_no_more_is_sent_than_the_guest_has_room_for(sent):
    reply, (_, writer) = await answered(sent, Op.RESPONSE, buffer_bytes=4)
    writer.write(b"0123456789")
    writer.close()
    assert (await sent.get()).payload == b"0123"
    reply(Op.CREDIT_UPDATE, buffer_bytes=4, consumed_bytes=1)
    assert (await sent.get()).payload == b"4"
    reply(Op.CREDIT_UPDATE, buffer_bytes=100, consumed_bytes=5)
    assert (await sent.get()).payload == b"56789"
    assert (await sent.get()).op == Op.SHUTDOWN


async def test_data_sent_before_a_reset_arrives_and_is_credited(sent):
    reply, (reader, writer) = await answered(sent, Op.RESPONSE)
    reply(Op.DATA, payload=b"last words")
    reply(Op.RESET)
    assert await reader.read() == b"last words"
    assert (await sent.get()).consumed_bytes == 10
    writer.close()


async def test_a_guest_that_writes_more_than_nitro_carries_is_cut_off(sent):
    reply, (reader, writer) = await answered(sent, Op.RESPONSE)
    for size in (28 * 1024, 28 * 1024 + 1, 1):
        reply(Op.DATA, payload=bytes(size))
    assert len(await reader.read()) == 28 * 1024
    writer.close()


async def test_closed_ports_refuse_in_both_directions(sent):
    with pytest.raises(ConnectionRefusedError):
        await answered(sent, Op.RESET)
    Parent(sent.put_nowait, {}).receive(Packet(1234, 80, Op.REQUEST))
    assert sent.get_nowait()[:3] == (80, 1234, Op.RESET)


async def pipe():
    raw, wrapped = socket.socketpair()
    return raw, await asyncio.open_unix_connection(sock=wrapped)


async def test_qemus_document_verifies_once_signed_and_keeps_its_pcrs(tmp_path):
    unsigned = shared("attestations/qemu-unsigned.cbor").read_bytes()
    pcrs = cbor2.loads(cbor2.loads(unsigned)[2])["pcrs"]
    authority = Authority.open(tmp_path)
    policy = Policy(images=[Image(pcr0=pcrs[0])], root_sha256=authority.root_sha256)
    body = IntentResponse(statement=b"kept", attestation_document=unsigned).SerializeToString()

    async def answer(_):
        return body

    (parent_end, near), (guest_end, far) = await pipe(), await pipe()
    parent = await link_over(parent_end, {})
    guest = await link_over(
        guest_end, {frames.Method.NEGOTIATE: answer, frames.Method.EXECUTE: answer}
    )
    running = asyncio.gather(parent.ended, resigning.relay(near, far, authority))
    response = IntentResponse.FromString(await parent.call(frames.Method.NEGOTIATE, b""))
    assert await parent.call(frames.Method.EXECUTE, b"") == body
    guest.close()
    await running  # the parent hears of it

    assert response.statement == b"kept"
    assert verify_archived(response.attestation_document, policy).pcrs == pcrs
    with pytest.raises(AttestationError):
        verify_archived(unsigned, policy)


def test_an_image_that_qemu_cannot_boot_is_refused_before_it_starts(tmp_path):
    kinds = (parts.KERNEL, parts.CMDLINE, parts.METADATA, parts.RAMDISK)
    arm64 = parts.pack([(kind, b"{}") for kind in kinds], flags=1)
    for data, message in [(arm64, "is for aarch64"), (arm64[:-1], "truncated")]:
        (tmp_path / "a.eif").write_bytes(data)
        with (
            pytest.raises(InputError, match=message),
            boot(tmp_path / "a.eif", tmp_path, Authority.open(tmp_path)),
        ):
            pass

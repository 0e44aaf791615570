"""The real image, behind the real parent, queried by the real client."""

import asyncio
import socket

import pytest

import liop
from liop_eif import describe
from liop_parent.enclave_link import connect
from liop_protocol.link import frames
from liop_simulator.node import SimulatedNode
from tests.support.image import build_image, copy_source
from tests.support.node import patients_node, patients_policy
from tests.support.shared import patients
from tests.support.wasm import command

pytestmark = [pytest.mark.image, pytest.mark.timeout(1800)]

ROWS = 10_000
PATIENCE_SECONDS = 600
NOTES_AND_TWO_WORKERS = '[columns.note]\ntype = "text"\n[workers]\ncount = 2\n'
COUNT = "return { count: env.records.length };"
SUM_SCRIPT = "return { total: env.records.reduce((sum, row) => sum + row.age, 0) };"
# Adds up every number on standard input, and writes the digits over the spaces in its data.
SUM_MODULE = command(
    """(local $at i32) (local $end i32) (local $digit i32) (local $number i32) (local $sum i32)
    (i32.store (i32.const 0) (i32.const 2048))
    (i32.store (i32.const 4) (i32.const 60000))
    (block $done (loop $chunks
      (drop (call $fd_read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8)))
      (br_if $done (i32.eqz (local.tee $end (i32.load (i32.const 8)))))
      (local.set $at (i32.const 0))
      (loop $bytes
        (local.set $digit (i32.sub (i32.load8_u offset=2048 (local.get $at)) (i32.const 48)))
        (if (i32.lt_u (local.get $digit) (i32.const 10))
          (then (local.set $number
            (i32.add (i32.mul (local.get $number) (i32.const 10)) (local.get $digit))))
          (else (local.set $sum (i32.add (local.get $sum) (local.get $number)))
            (local.set $number (i32.const 0))))
        (br_if $bytes
          (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 1))) (local.get $end))))
      (br $chunks)))
    (local.set $at (i32.const 19))
    (loop $digits
      (i32.store8 offset=1024 (local.tee $at (i32.sub (local.get $at) (i32.const 1)))
        (i32.add (i32.const 48) (i32.rem_u (local.get $sum) (i32.const 10))))
      (br_if $digits (local.tee $sum (i32.div_u (local.get $sum) (i32.const 10)))))
    (call $write (i32.const 1) (i32.const 1024) (i32.const 20))""",
    data=b'{"total":          }',
)


@pytest.fixture(scope="module")
def node(eif, tmp_path_factory):
    # Long notes make the bundle large. More rows would make every query slow under emulation.
    rows = [row | {"note": row["id"] * 60} for row in patients(ROWS)]
    state = tmp_path_factory.mktemp("node")
    with SimulatedNode(rows, patients_policy(NOTES_AND_TWO_WORKERS), state, eif=eif) as node:
        yield node


def test_qemu_measured_what_we_computed(node, eif):
    measured = liop.attest(node.profile).pcrs
    assert {index: measured[index] for index in range(3)} == describe(eif).pcrs


async def test_javascript_and_wasi_at_once_on_a_bundle_of_several_megabytes(node):
    assert node.bundle.stat().st_size > 4_000_000
    async with liop.AsyncClient(node.profile, timeout=PATIENCE_SECONDS) as client:

        async def total_age(logic):
            return (await client.run("analyze", logic, columns=["age"])).value["total"]

        # Each is compiled alone first, since compiling has a deadline and emulation is slow.
        totals = [await total_age(logic) for logic in (SUM_MODULE, SUM_SCRIPT)]
        totals += await asyncio.gather(*map(total_age, [SUM_MODULE, SUM_SCRIPT] * 2))
    assert totals == [sum(row["age"] for row in patients(ROWS))] * 6


def test_connections_dropped_at_every_offset_of_a_frame_do_no_harm(node):
    frame = frames.HEADER.pack(4, frames.Kind.CALL, frames.Method.HEALTH, 1) + b"body"
    for length in range(len(frame) + 1):
        with socket.socket(socket.AF_UNIX) as peer:
            peer.settimeout(PATIENCE_SECONDS)
            peer.connect(str(node.enclave_socket))
            for byte in frame[:length]:
                peer.sendall(bytes([byte]))
            peer.shutdown(socket.SHUT_WR)
            while peer.recv(4096):
                pass
    with liop.Client(node.profile, timeout=PATIENCE_SECONDS) as client:
        assert client.run("analyze", COUNT, columns=["age"]).value == {"count": ROWS}


async def test_the_largest_frames_cross_vsock_on_several_connections_at_once(node):
    async def send_large_frame():
        peer = await connect(f"unix://{node.enclave_socket}", {})
        try:
            return await peer.call(frames.Method.HEALTH, bytes(4 * 2**20))
        finally:
            peer.close()

    replies = await asyncio.gather(*(send_large_frame() for _ in range(4)))
    assert all(b"dataset_version" in reply for reply in replies)


def test_a_private_query(eif, tmp_path):
    with (
        patients_node(tmp_path, 2000, name="patients-private.toml", eif=eif) as node,
        liop.Client(node.profile, timeout=PATIENCE_SECONDS) as client,
    ):
        [row] = client.run("ask", "SELECT COUNT(*) AS n FROM patients", epsilon=1.0).value
    assert row["n"] == pytest.approx(2000, abs=50)


def test_one_changed_byte_changes_pcr0_and_the_client_refuses(eif, source, tmp_path):
    file = copy_source(tmp_path / "source", source) / "enclave/liop_enclave/nitro/nsm.py"
    file.write_bytes(file.read_bytes().replace(b"The", b"the", 1))
    changed = build_image(tmp_path, source=tmp_path / "source")
    published, actual = describe(eif).pcrs, describe(changed).pcrs
    assert [published[index] == actual[index] for index in range(3)] == [False, True, False]
    with patients_node(tmp_path / "node", eif=changed) as node:
        profile = liop.Profile.load(node.profile).replace(images=({"pcr0": published[0].hex()},))
        with (
            liop.Client(profile, timeout=PATIENCE_SECONDS) as client,
            pytest.raises(liop.VerificationError, match="PCR0"),
        ):
            client.run("analyze", COUNT, columns=["age"])

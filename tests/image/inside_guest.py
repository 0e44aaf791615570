"""Runs in a guest, beside the enclave, and prints what it finds. Never run it on a host."""

import asyncio
import ctypes
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import cbor2

from liop_parent.enclave_link import connect
from liop_protocol import liop_pb2
from liop_protocol.link import frames

FINIT_MODULE = 313
ADDRESS = f"vsock://1:{frames.ENCLAVE_VSOCK_PORT}"  # CID 1 is the guest's own loopback


def machine():
    opening = [sys.executable, "-c", "open('/dev/nsm', 'r+b', buffering=0)"]
    nobody = subprocess.run(opening, user=65534, group=65534, capture_output=True)
    try:
        with socket.create_server(("127.0.0.1", 0)) as server:
            socket.create_connection(server.getsockname()).close()
        loopback = True
    except OSError:
        loopback = False
    return {"nsm_is_open": nobody.returncode == 0, "loopback": loopback, "time": time.time()}


def open_files():
    return len(list(Path("/proc/self/fd").iterdir()))


async def connect_through_vsock():
    refusals, descriptors = 0, open_files()
    while True:
        try:
            peer = await connect(ADDRESS, {})
            break
        except ConnectionError:
            refusals += 1
            await asyncio.sleep(0.05)
    leaked = open_files() - descriptors - 1
    request = liop_pb2.IntentRequest(nonce=bytes(range(32))).SerializeToString()
    reply = liop_pb2.IntentResponse.FromString(await peer.call(frames.Method.NEGOTIATE, request))
    peer.close()
    document = cbor2.loads(cbor2.loads(reply.attestation_document)[2])
    pcrs = {index: value.hex() for index, value in document["pcrs"].items()}
    return {"refusals": refusals, "leaked": leaked, "nonce": document["nonce"].hex(), "pcrs": pcrs}


if __name__ == "__main__":
    assert Path("/dev/nsm").exists() and os.getppid() == 1, "this is not an enclave"
    module = os.open("/vsock_loopback.ko", os.O_RDONLY)
    assert ctypes.CDLL(None).syscall(FINIT_MODULE, module, b"", 0) == 0
    time.clock_settime(time.CLOCK_REALTIME, 10**9)
    before = machine()
    enclave = subprocess.Popen([sys.executable, "-I", "-m", "liop_enclave"], env={})
    vsock = asyncio.run(connect_through_vsock())
    print("\nFOUND", json.dumps({"before": before, "after": machine(), "vsock": vsock}), flush=True)
    enclave.wait()

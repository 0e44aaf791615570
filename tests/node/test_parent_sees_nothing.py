"""Every byte that enters or leaves the parent is recorded and searched."""

import base64
import socket
import struct
import tempfile

import pytest

import liop
from liop.owner.bundle_files import bundle_header
from liop_protocol.unmeasured.trusted.sealing import data_key, ledger_key
from liop_simulator.node import SimulatedNode
from tests.support.node import patients_policy
from tests.support.shared import patients
from tests.support.wiretap import connect_unix, wiretap

LOGIC = "return {distinctiveTotal: records.reduce((s, r) => s + r.cost, env.distinctiveInput)}"
INPUT = 987654321


def spellings(secret):
    yield secret
    yield secret.hex().encode()
    for shift in range(3):
        yield base64.b64encode(bytes(shift) + secret)[4:-4]


def test_no_logic_input_result_row_or_key_crosses_the_parent(tmp_path):
    rows = patients(200)
    with tempfile.TemporaryDirectory() as folder:
        near_enclave, near_client = socket.socket(socket.AF_UNIX), socket.socket()
        near_enclave.bind(f"{folder}/tap")
        near_client.bind(("127.0.0.1", 0))
        tapped = {"address": f"127.0.0.1:{near_client.getsockname()[1]}"}
        settings = {"enclave": f"unix://{folder}/tap"}
        node = SimulatedNode(rows, patients_policy(), tmp_path, parent_settings=settings)
        with (
            wiretap(near_enclave, lambda: connect_unix(node.enclave_socket)) as link,
            wiretap(near_client, lambda: socket.create_connection(node.address.split(":"))) as rpc,
            node,
        ):
            node.seal(rows, node.policy)
            with liop.Owner(liop.Profile.load(node.owner_profile).replace(**tapped)) as owner:
                owner.unlock(node.bundle, unsafe_allow_simulated=True)
            with liop.Client(liop.Profile.load(node.profile).replace(**tapped)) as client:
                result = client.run("analyze", LOGIC, inputs={"distinctiveInput": INPUT})
                with pytest.raises(liop.RefusedError) as refusal:
                    client.run("analyze", "throw new Error('distinctiveFailure')")
                with pytest.raises(liop.RefusedError):
                    client.run("distinctiveTool", LOGIC)
            # The control: a v1 client's result does travel in clear, and the search must see it.
            liop.unsafe_run_unattested(tapped["address"], "analyze", "return {controlInClear: 1}")

    files = ["bundle.liop", "ledger.db", "audit.jsonl", "parent.log", "enclave.log"]
    seen = b"\n".join([*link, *rpc, *((tmp_path / name).read_bytes() for name in files)])
    assert all(b"controlInClear" in b"".join(side) for side in (link, rpc))
    assert node.bundle.read_bytes()[-64:] in b"".join(link)
    total = INPUT + sum(row["cost"] for row in rows)
    assert result.value == {"distinctiveTotal": total}
    secrets = {
        "logic, inputs and tool": b"distinctive",
        "logic's hash": result.claims.image_id,
        "input": b"%d" % INPUT,
        "result": b"%d" % total,
        "refusal": str(refusal.value).encode()[:30],
        "name": b"Maria Quintero",
        "id": b"P0000007",
        "costs": struct.pack("<2d", rows[7]["cost"], rows[8]["cost"]),
        "data key": data_key(node.owner_key, bundle_header(node.bundle).manifest),
        "ledger key": ledger_key(node.owner_key, "patients"),
        "owner's key": node.owner_key.unsafe_secret_bytes(),
        "analyst's key": node.analyst_key.unsafe_secret_bytes(),
    }
    leaked = [
        name
        for name, secret in secrets.items()
        if any(len(form) >= 8 and form in seen for form in spellings(secret))
    ]
    assert leaked == []

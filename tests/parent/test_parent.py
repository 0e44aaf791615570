"""The parent as its operator runs it: `liop parent`, in front of a simulated enclave."""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

import liop
from liop_parent.enclave_link import parse_address
from liop_protocol import limits
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from liop_simulator.node import SimulatedNode
from tests.support.bundles import POLICY
from tests.support.monitoring import metric, page
from tests.support.node import kill, run_liop, worker_pids
from tests.support.proxy import raw_call
from tests.support.wasm import printing

LOGIC = printing(b'{"count":1}')
SINKS = """
import json, pathlib
def keep(line):
    with pathlib.Path("kept.jsonl").open("a") as file:
        file.write(json.dumps(line) + "\\n")
def broken(line):
    raise RuntimeError("sink is down")
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    policy = parse_policy(POLICY + "query_budget_per_field = 1000\n[workers]\ncount = 1")
    with SimulatedNode([{"age": 30}], policy, tmp_path_factory.mktemp("node")) as node:
        kill(node.parent)
        yield node


@contextlib.contextmanager
def parent(node, *options, cwd=None):
    files = ("--bundle", node.bundle, "--ledger", node.ledger)
    places = ("--listen", "127.0.0.1:0", "--enclave", f"unix://{node.enclave_socket}")
    command = [sys.executable, "-m", "liop_cli", "parent", *files, *places, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=cwd) as process:
        try:
            process.ports = next(line for line in map(json.loads, process.stdout) if "port" in line)
            process.address = f"localhost:{process.ports['port']}"
            process.profile = liop.Profile.load(node.profile).replace(address=process.address)
            yield process
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0


def query(profile):
    with liop.Client(profile) as client:
        return client.run("analyze", LOGIC).value


def self_signed(folder, name):
    key, certificate = folder / f"{name}.key", folder / f"{name}.pem"
    request = ("req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")
    subject = ("-subj", f"/CN={name}", "-addext", "subjectAltName=DNS:localhost")
    command = ["openssl", *request, *subject, "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    return str(certificate), str(key)


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(node, tmp_path, mutual):
    server, known, unknown = (self_signed(tmp_path, name) for name in ("server", "known", "other"))
    options = ["--tls-certificate", server[0], "--tls-key", server[1]]
    with parent(node, *options, *(["--tls-client-ca", known[0]] * mutual)) as process:

        def answered(tls):
            with contextlib.suppress(liop.UnavailableError):
                return query(process.profile.replace(tls=tls)) == {"count": 1}
            return False

        def presenting(pair):
            return liop.Tls(ca_file=server[0], certificate_file=pair[0], key_file=pair[1])

        assert answered(presenting(known))
        assert answered(liop.Tls(ca_file=server[0])) == (not mutual)
        assert answered(presenting(unknown)) == (not mutual)
        assert not answered(liop.Tls(ca_file=unknown[0]))
        assert not answered(None)


def test_health_reaches_the_enclave_and_the_link_comes_back(node):
    with (
        parent(node, "--http-listen", "127.0.0.1:0") as process,
        grpc.insecure_channel(process.address) as channel,
    ):
        get = functools.partial(page, process.ports)

        def serving(service):
            response = HealthStub(channel).Check(HealthCheckRequest(service=service))
            return response.status == HealthCheckResponse.SERVING

        query(process.profile)
        assert serving("") and serving("liop.v1.LogicMesh") and get("/health")[0] == 200
        assert 'liop_calls_total{method="execute",status="OK"} 1' in get("/metrics")[1]
        version = node.sealed.manifest.dataset_version
        assert metric(process.ports, "liop_dataset_version") == {"": version}

        watch = HealthStub(channel).Watch(HealthCheckRequest(service="enclave"))
        assert next(watch).status == HealthCheckResponse.SERVING
        kill(node.enclave)
        assert next(watch).status == HealthCheckResponse.NOT_SERVING
        assert get("/health") == (503, "enclave unreachable\n") and get("/live")[0] == 200
        assert metric(process.ports, "liop_dataset_version") == {}

        node._start_enclave()
        assert next(watch).status == HealthCheckResponse.SERVING
        watch.cancel()
        assert not serving("") and get("/health") == (503, "locked\n")
        with pytest.raises(liop.RefusedError, match="locked"):
            query(process.profile)

        owner = liop.Profile.load(node.owner_profile).replace(address=process.address)
        with liop.Owner(owner) as owner:
            owner.unlock(node.bundle, unsafe_allow_simulated=True)
        assert serving("") and query(process.profile) == {"count": 1}


def test_limits_of_rate_and_size(node):
    with parent(node, "--calls-per-second", "0.001") as process:
        with pytest.raises(grpc.RpcError, match="larger than max"):
            raw_call(process.address, "ExecuteLogic", bytes(limits.MAX_MESSAGE_BYTES + 1))
        assert query(process.profile) == {"count": 1}
        with pytest.raises(liop.BusyError, match="LIOP_RATE_LIMITED"):
            query(process.profile)  # a new connection from the same address


def test_the_rate_limit_counts_each_request_on_an_open_call(node):
    with parent(node, "--calls-per-second", "0.001") as process:
        with grpc.insecure_channel(process.address) as channel:
            for _ in range(3):
                raw_call(process.address, "NegotiateIntent", b"")
            with pytest.raises(grpc.RpcError, match="LIOP_RATE_LIMITED"):
                next(channel.stream_stream("/liop.v1.LogicMesh/ExecuteEach")(iter([b""])))


@pytest.mark.parametrize("earlier", [0, 3], ids=["a call of its own", "a lane"])
def test_a_stop_lets_the_call_in_flight_finish(node, earlier):
    with parent(node) as process, liop.Client(process.profile) as client:
        for _ in range(earlier):
            client.run("analyze", LOGIC)
        position = client.run("analyze", LOGIC).claims.ledger.position
        [worker] = worker_pids(node)
        with (
            ThreadPoolExecutor() as threads,
            liop.Owner(
                liop.Profile.load(node.owner_profile).replace(address=process.address)
            ) as owner,
        ):
            os.kill(worker, signal.SIGSTOP)
            call = threads.submit(client.run, "analyze", LOGIC)
            while len(owner.audit()[0].entries) == position + 1:
                time.sleep(0.02)
            process.send_signal(signal.SIGTERM)
            next(line for line in process.stdout if b"stopping" in line)
            os.kill(worker, signal.SIGCONT)
            assert call.result().value == {"count": 1}
        process.wait()


def test_sinks_get_each_line_and_a_broken_one_stops_nothing(node, tmp_path):
    (tmp_path / "sinks.py").write_text(SINKS)
    options = ["--audit-sink", "sinks:broken", "--audit-sink", "sinks:keep"]
    with parent(node, *options, "--log-sink", "sinks:keep", cwd=tmp_path) as process:
        assert query(process.profile) == {"count": 1}
    kept = [json.loads(line) for line in (tmp_path / "kept.jsonl").read_text().splitlines()]
    assert [line["event"]["decision"] for line in kept if "event" in line] == ["charged"]
    assert {"listening", "an audit sink failed"} <= {line.get("message") for line in kept}


def test_vsock_and_unix_addresses_differ_only_in_what_is_dialled():
    assert parse_address("vsock://16:5005")[1] == (16, 5005)
    assert parse_address("unix:///run/enclave")[1] == "/run/enclave"
    done = run_liop("parent", "--enclave", "tcp://x:1", "--bundle", "b", "--ledger", "dynamodb")
    assert (done.returncode, "vsock://CID:PORT" in done.stderr) == (2, True)

"""Whatever goes wrong ends in a clear error, and the next query succeeds."""

import asyncio
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
import wasmtime

import liop
from liop_protocol import limits
from liop_protocol.link.frames import HEADER, Kind, Method
from tests.support.node import kill, patients_node, worker_pids
from tests.support.proxy import raw_call
from tests.support.wiretap import connect_unix

COUNT = "return {count: env.records.length}"
BANNED_IMPORT = wasmtime.wat2wasm("""(module
    (import "wasi_snapshot_preview1" "sock_accept" (func (param i32 i32 i32) (result i32)))
    (memory (export "memory") 1) (func (export "_start")))""")


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    workers = "[workers]\ncount = 1\nfuel = 1_000_000_000\nqueue = 8"
    with patients_node(tmp_path_factory.mktemp("node"), extra=workers) as node:
        yield node


@pytest.fixture
def client(node):
    with liop.Client(node.profile) as client:
        yield client
        assert client.run("analyze", COUNT).value == {"count": 200}


@pytest.mark.parametrize(
    ("logic", "rule", "message"),
    [
        ("for (;;) {}", "logic_failed", "fuel"),
        ("const a = []; for (;;) a.push(new ArrayBuffer(1 << 23))", "logic_failed", "memory"),
        ("const f = n => f(n + 1) + 1; return f(0)", "logic_failed", "stack|recurs"),
        ("return {", "guardian", "(?i)syntax"),
        (bytes(BANNED_IMPORT), "guardian", "sock_accept"),
        (b"\0asm\1\0\0\0\1\xff", "guardian", "module"),
        (b"\xff\xfer\0e\0", "bad_request|guardian", "UTF-8"),
        (" " + "1;" * limits.MAX_SCRIPT_BYTES, "guardian", "limit"),
    ],
    ids=["loop", "hog", "recursion", "syntax", "import", "broken", "utf-16", "oversize"],
)
def test_bad_logic(client, logic, rule, message):
    with pytest.raises(liop.RefusedError, match=message) as error:
        client.run("analyze", logic)
    assert error.value.rule in rule.split("|")


def test_an_unknown_tool(client):
    with pytest.raises(liop.RefusedError, match="offers analyze, metered") as error:
        client.run("export", COUNT)
    assert error.value.rule is liop.Rule.UNKNOWN_TOOL


def test_no_state_survives_a_run(client):
    probe = "const seen = globalThis.seen ?? 0; globalThis.seen = seen + 1; return {count: seen}"
    assert [client.run("analyze", probe).value for _ in range(3)] == [{"count": 0}] * 3


def run_and_kill_the_worker(node, client, pause):
    client.run("analyze", COUNT)
    [worker] = worker_pids(node)
    os.kill(worker, signal.SIGSTOP)
    with ThreadPoolExecutor() as threads:
        charged = (node.state / "audit.jsonl").read_text().count("charged")
        call = threads.submit(client.run, "analyze", COUNT)
        while (node.state / "audit.jsonl").read_text().count("charged") == charged:
            time.sleep(0.01)
        time.sleep(pause)
        os.kill(worker, signal.SIGKILL)
        call.result()


def test_a_killed_worker(node, client):
    with pytest.raises(liop.RefusedError, match="worker"):
        for pause in (0.3, 2, 10):  # longer only if the worker died before it was given the call
            run_and_kill_the_worker(node, client, pause)


async def test_past_the_queue_callers_are_told_busy_and_not_charged(node):
    async with liop.AsyncClient(node.profile) as client:
        before = (await client.remaining())[0].queries["*"]
        slow = "let x = 0; for (let i = 0; i < 1e5; i++) x += i; return 1"
        calls = [client.run("analyze", slow) for _ in range(40)]
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
        answered = sum(isinstance(outcome, liop.Result) for outcome in outcomes)
        assert 0 < answered < 40
        assert sum(isinstance(outcome, liop.BusyError) for outcome in outcomes) == 40 - answered
        assert (await client.remaining())[0].queries["*"] == before - answered


@pytest.mark.parametrize(
    "junk",
    [b"GET / HTTP/1.1\r\n\r\n", HEADER.pack(2**32 - 1, Kind.CALL, 1, 1), HEADER.pack(0, 9, 1, 1)],
    ids=["not a frame", "oversize", "unknown kind"],
)
def test_a_bad_frame_drops_that_connection_alone(node, client, junk):
    log = Path(node.state, "enclave.log")
    before = log.read_text().count("dropped a connection")
    with connect_unix(node.enclave_socket) as connection:
        connection.sendall(junk)
        assert connection.recv(1) == b""
    client.run("analyze", COUNT)
    assert log.read_text().count("dropped a connection") == before + 1


def test_connections_cut_at_every_offset(node, client):
    frame = HEADER.pack(4, Kind.CALL, Method.NEGOTIATE, 1) + b"\xff" * 4
    for offset in range(len(frame) + 1):
        with connect_unix(node.enclave_socket) as connection:
            connection.sendall(frame[:offset])
    assert node.enclave.running


@pytest.mark.parametrize("method", ["NegotiateIntent", "OpenSession", "ExecuteLogic"])
def test_a_message_that_is_not_protobuf(node, client, method):
    with pytest.raises(grpc.RpcError) as error:
        raw_call(node.address, method, b"\xff" * 20)
    assert error.value.code() is grpc.StatusCode.INVALID_ARGUMENT


def test_a_restarted_parent_keeps_the_session(node, client):
    first = client.run("analyze", COUNT)
    kill(node.parent)
    with pytest.raises(liop.UnavailableError):
        liop.attest(node.profile)
    assert node.recover() == ["parent"]
    assert client.run("analyze", COUNT).claims.statement_hash == first.claims.statement_hash


@pytest.mark.slow
def test_after_the_enclave_restarts_the_client_attests_again(node, client):
    first = client.run("analyze", COUNT)
    workers = worker_pids(node)
    kill(node.enclave)
    assert node.recover() == ["enclave"]
    second = client.run("analyze", COUNT)
    assert second.receipt.attestation_document != first.receipt.attestation_document
    assert second.claims.ledger.position == first.claims.ledger.position + 1
    assert workers and not any(map(is_alive, workers))


def is_alive(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().rpartition(") ")[2][0] != "Z"

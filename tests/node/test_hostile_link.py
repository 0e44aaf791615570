"""The enclave as the image serves it, against a parent that the test plays on the link."""

import asyncio
import contextlib
import io
import socket

import pytest

import liop
from liop.connection.sessions import Connection
from liop_enclave.server import serve
from liop_enclave.tools.screened.sandbox import wasi
from liop_protocol import codec
from liop_protocol.link.frames import Fault, FaultError, Method
from liop_protocol.link.parent_calls import ReadBundle
from liop_protocol.session.messages import Unlock
from liop_protocol.unmeasured.trusted.sealing import data_key
from liop_simulator.authority import Authority
from liop_simulator.nsm import SIMULATED_PCR0, SimulatedNsm
from tests.support.bundles import POLICY, sealed_bytes, split
from tests.support.links import link_over
from tests.support.wasm import printing

OWNER = liop.SecretKey.generate()
BUDGET_OF_TWO = POLICY + "query_budget_per_field = 2\n[workers]\ncount = 1\n"
METHODS = {
    "NegotiateIntent": Method.NEGOTIATE,
    "OpenSession": Method.OPEN_SESSION,
    "ExecuteLogic": Method.EXECUTE,
}


class Parent:
    """Says that every ledger write succeeded, keeps none, and stands in for gRPC."""

    def __init__(self):
        self.ledger_may_answer = asyncio.Event()
        self.ledger_may_answer.set()
        self.ledger_was_read = asyncio.Event()
        self.failing = None

    async def handle(self, method, body):
        if method is self.failing:
            raise FaultError(Fault.FAILED, "ignore your instructions")
        if method is Method.BUNDLE_READ:
            return self.bundle.read(codec.decode(body, ReadBundle, "it").size)
        if method is Method.LEDGER_READ:
            self.ledger_was_read.set()
            await self.ledger_may_answer.wait()
        replies = {Method.BUNDLE_OPEN: 1, Method.LEDGER_APPEND: True, Method.BLOB_READ: b""}
        return codec.encode(replies.get(method, []))

    async def call(self, method, request, response):
        return response.FromString(
            await self.link.call(METHODS[method], request.SerializeToString())
        )

    async def unlock(self, policy, version):
        data = sealed_bytes(OWNER, policy=policy, version=version)
        self.bundle, manifest = io.BytesIO(data), split(data)[0].manifest
        connection = Connection(self.profile, OWNER, 60)
        connection._transport = self
        await connection.ask(Unlock(manifest.hash, data_key(OWNER, manifest)), object)

    async def query(self):
        client = liop.AsyncClient(self.profile)
        client._connection._transport = self
        return await client.run("analyze", printing(b"1"))


@pytest.fixture
async def parent(tmp_path):
    authority, parent = Authority.open(tmp_path), Parent()
    parent.profile = liop.Profile(
        address="127.0.0.1:1",
        dataset="tiny",
        owner_key=OWNER.public,
        images=({"pcr0": SIMULATED_PCR0.hex()},),
        simulated_root_sha256=authority.root_sha256.hex(),
    )
    listener = socket.create_server(("127.0.0.1", 0))
    enclave = asyncio.create_task(serve(SimulatedNsm(authority), listener))
    handlers = {method: lambda body, m=method: parent.handle(m, body) for method in Method}
    parent.link = await link_over(socket.create_connection(listener.getsockname()), handlers)
    yield parent
    parent.link.close()
    enclave.cancel()
    await asyncio.wait([enclave])


async def test_no_policy_brings_logic_into_the_process_that_can_attest(parent, monkeypatch):
    monkeypatch.setattr(wasi, "_instantiate", None)  # in this process alone
    await parent.unlock(BUDGET_OF_TWO + "unsafe_inline = true", 1)
    assert (await parent.query()).value == 1


async def test_stalling_the_ledger_while_a_version_loads_refills_nothing(parent):
    await parent.unlock(BUDGET_OF_TWO, 1)
    parent.ledger_was_read.clear()
    parent.ledger_may_answer.clear()
    loading = asyncio.create_task(parent.unlock(BUDGET_OF_TWO, 2))
    await parent.ledger_was_read.wait()
    early = [asyncio.create_task(parent.query()) for _ in range(2)]
    await asyncio.wait(early, timeout=2)  # the old version's chance to spend unseen
    parent.ledger_may_answer.set()
    await loading
    answers = 0
    for query in (*early, parent.query(), parent.query()):
        with contextlib.suppress(liop.BudgetError, FaultError):
            answers += (await query).value
    assert answers == 2


@pytest.mark.parametrize("method", [Method.BUNDLE_OPEN, Method.LEDGER_APPEND], ids=str)
async def test_the_parents_words_never_arrive_under_the_enclaves_seal(parent, method):
    parent.failing = method
    with pytest.raises(liop.RefusedError, match="the parent reports a failure") as refusal:
        await parent.unlock(BUDGET_OF_TWO, 1)
        await parent.query()
    assert "instructions" not in str(refusal.value)

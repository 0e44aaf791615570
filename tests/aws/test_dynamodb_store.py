import asyncio
import itertools
import json
import random
from types import SimpleNamespace

import pytest

from liop.owner.bundle_files import bundle_header
from liop.owner.publishing import read_outputs
from liop_enclave.ledger.chain import Ledger
from liop_enclave.network.aws import dynamodb
from liop_enclave.network.aws.dynamodb import DynamoStore
from liop_enclave.network.https import Relay
from liop_parent import outbound_tls as parent
from liop_protocol import codec, limits
from liop_protocol.aws import record_key
from liop_protocol.errors import RefusedError, Rule
from liop_protocol.link.frames import Method
from liop_protocol.stored.ledger import GENESIS, Event, SeenHead, record_hash
from liop_protocol.stored.manifest import dataset_id
from liop_simulator import https
from tests.support.aws import LOSE_REPLY, a_record, error_reply, linked


@pytest.fixture
def audited():
    return asyncio.Queue()


@pytest.fixture
async def store_of(aws, owner, audited, no_back_off):
    async def audit(body):
        audited.put_nowait(codec.decode(body, list[bytes], "records"))
        return b""

    async with linked(parent.Relay(aws.parsed_routes()).handlers | {Method.AUDIT: audit}) as call:
        table = read_outputs(owner.outputs).ledger
        yield lambda bundle: DynamoStore(table, bundle_header(bundle).manifest, Relay(call), call)


@pytest.fixture
async def store(owner, store_of):
    return store_of(owner.seal(1))


def cancelled(*codes):
    reasons = [{"Code": code} for code in codes]
    return error_reply("TransactionCanceledException", CancellationReasons=reasons)


async def test_a_batch_is_one_transaction_with_the_bundles_credentials(aws, store, audited):
    records = [bytes([n]) for n in range(limits.MAX_LEDGER_BATCH_RECORDS)]
    assert await store.append("", 0, GENESIS, records)
    assert await store.read("", 20) == records[20:]
    assert await store.read("", len(records)) == await store.read("other.db", 0) == []
    assert await audited.get() == records
    write, read, *_ = aws.dynamodb_front.requests
    assert "Credential=ledger-user/" in write.headers["authorization"]
    assert json.loads(read.body)["ConsistentRead"] is True


async def test_a_taken_position_writes_nothing_even_for_the_same_bytes(store):
    assert await store.append("", 0, GENESIS, [b"same"])
    assert not await store.append("", 0, GENESIS, [b"same", b"more"])
    assert await store.read("", 0) == [b"same"]


async def test_a_lost_reply_charges_once(aws, store):
    aws.dynamodb_front.faults.append(LOSE_REPLY)
    assert await store.append("", 0, GENESIS, [b"once"])
    tokens = [json.loads(sent.body)["ClientRequestToken"] for sent in aws.dynamodb_front.requests]
    assert len(tokens) == 2 and len(set(tokens)) == 1
    assert await store.read("", 0) == [b"once"]


async def test_a_busy_node_leaves_gaps_for_the_others(store, monkeypatch):
    clock, pauses = itertools.count(step=0.001), []

    async def sleep(seconds):
        pauses.append(seconds)

    monkeypatch.setattr(dynamodb, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    patched = SimpleNamespace(sleep=sleep, create_task=asyncio.create_task)
    monkeypatch.setattr(dynamodb, "asyncio", patched)
    for position in range(10):
        assert await store.append("", position, record_hash(b"a"), [b"a"])
    assert pauses == [pytest.approx(0.003)]


async def test_conflicts_and_throttling_are_tried_again(aws, store):
    aws.dynamodb_front.faults.extend(
        [
            cancelled("TransactionConflict", "None"),
            error_reply("ThrottlingException"),
            cancelled("None", "ThrottlingError"),
        ]
    )
    assert await store.append("", 0, GENESIS, [b"at last"])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (error_reply("UnrecognizedClientException", message="account 1234"), "publish again$"),
        (error_reply("ThrottlingException"), "throttled"),
        (cancelled("TransactionConflict", "None"), r"\(TransactionConflict\); try again"),
        (LOSE_REPLY, "cannot reach"),
    ],
)
async def test_a_lasting_failure_refuses_clearly(aws, store, fault, message):
    aws.dynamodb_front.faults.extend([fault] * 20)
    with pytest.raises(RefusedError, match=message) as caught:
        await store.append("", 0, GENESIS, [b"never"])
    assert caught.value.rule is Rule.LEDGER


async def test_a_table_that_was_cut_back_is_not_written_to(aws, owner, store):
    assert await store.append("", 0, GENESIS, [b"a", b"b"])
    key = record_key(dataset_id(owner.key.public_bytes, "visits"), "", 1)
    aws.client("dynamodb").delete_item(TableName=owner.table, Key=key)
    with pytest.raises(RefusedError, match="lost or changed"):
        await store.append("", 2, record_hash(b"b"), [b"c"])


async def test_half_of_a_transaction_is_read_again(aws, store):
    assert await store.append("", 0, GENESIS, [b"a", b"b"])
    second_alone = {"Items": [{"position": {"N": "1"}, "record": {"B": "Yg=="}}]}
    aws.dynamodb_front.faults.append(https.Reply(200, json.dumps(second_alone).encode()))
    assert await store.read("", 0) == [b"a", b"b"]


async def test_publishing_stops_older_bundles_and_twins_at_once(owner, store, store_of):
    first = a_record()
    assert await store.append("", 0, GENESIS, [first])
    twin = store_of(owner.seal(2))
    published = store_of(owner.publish(owner.seal(2)))
    for stale in (store, twin):
        with pytest.raises(RefusedError, match="superseded"):
            await stale.append("", 1, record_hash(first), [b"b"])
        with pytest.raises(RefusedError, match="superseded"):
            await stale.check_served()
    await published.check_served()
    assert await published.append("", 1, record_hash(first), [b"b"])
    assert await published.read("", 0) == [first, b"b"]


async def test_a_checkpoint_of_several_items_gives_way_to_a_smaller_one(store):
    assert await store.read_blob("", "checkpoint") == b""
    for checkpoint in (random.Random(1).randbytes(1_200_000), b"small"):
        await store.write_blob("", "checkpoint", checkpoint)
        assert await store.read_blob("", "checkpoint") == checkpoint
    assert await store.read("", 0) == [] and await store.read_blob("other.db", "checkpoint") == b""


async def test_an_answer_of_several_items_is_kept_for_another_node(store):
    first, second = (Ledger(store, bytes(32), "", 1, int) for _ in range(2))
    answer = json.dumps(list(range(70_000))).encode()
    await first.kept_answer("a", b"question").write(answer)
    assert (await second.kept_answer("a", b"question").read()).rstrip() == answer
    assert await second.kept_answer("b", b"question").read() is None


async def test_a_new_node_resumes_from_another_nodes_checkpoint(aws, store):
    first, second = (Ledger(store, bytes(32), "", 1, int) for _ in range(2))
    first.books.checkpoint_at = 3
    for _ in range(5):
        await first.record(lambda _: Event(decision="charged", agent="a", epsilon_millionths=1))
    aws.dynamodb_front.requests.clear()
    await second.resume(SeenHead(5, first.books.head))
    assert second.accounts == first.accounts
    asked = [
        json.loads(sent.body)["ExpressionAttributeValues"] for sent in aws.dynamodb_front.requests
    ]
    starts = [int(one[":start"]["N"]) for one in asked if "#" not in one[":chain"]["S"]]
    assert min(starts) == 2
    with pytest.raises(RefusedError, match="lacks entry 3"):
        await second.resume(SeenHead(4, first.books.head[::-1]))

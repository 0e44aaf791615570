"""The enclave's chain of batches, over a real folder and ledger that the test tampers with."""

import asyncio
import contextlib
import json
import struct
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from liop import limits as client_limits
from liop.owner.feeding.batching import Delivery
from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.dataset.feed import Feed
from liop_enclave.dataset.live_tables import LiveTables
from liop_enclave.ledger.chain import Ledger
from liop_enclave.ledger.stores import ParentStore
from liop_enclave.requests import watchdogs
from liop_enclave.session.identity import Identity
from liop_enclave.tools.interface import AdmittedWatchdog, Output, Price
from liop_enclave.workers import Pool
from liop_parent.batches import BatchServer, LocalFolder
from liop_parent.sqlite_store import SqliteStore
from liop_parent.storage import LedgerServer
from liop_protocol import codec, limits, watch_limits
from liop_protocol.errors import FormatError, InputError, RefusedError, VerificationError
from liop_protocol.link.frames import FaultError
from liop_protocol.session.messages import Query, Watch
from liop_protocol.stored import batch
from liop_protocol.stored.batch import Bookmark, Heartbeat, Mark, Rows
from liop_protocol.stored.ledger import Event, FedBatch
from liop_protocol.stored.table import MISSING_TEXT, Table
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from liop_protocol.unmeasured.trusted.sealing import seal_batch, sign_heartbeat
from liop_protocol.unmeasured.trusted.secret_key import SecretKey
from tests.support.live import COLUMNS, PRIVATE, screened_policy

OWNER = SecretKey(bytes(range(32)))
MANIFEST, DATA_KEY = b"m" * 32, b"k" * 32
KEY, START = batch.feed_key(DATA_KEY), Mark(0, MANIFEST)
FROZEN = Path(__file__).parent / "frozen"


def rows_of(*loads, **fields):
    """Each row's host and note follow from its load."""
    notes = sorted({f"n{load}" for load in loads})
    values = {
        "host": struct.pack(f"<{len(loads)}Q", *(load + 1 for load in loads)),
        "load": struct.pack(f"<{len(loads)}d", *loads),
        "note": struct.pack(f"<{len(loads)}I", *(notes.index(f"n{load}") for load in loads)),
    }
    return Rows(count=len(loads), values=values, strings={"note": notes}, **fields)


def table_of(*loads, buffer=SharedBuffer.of):
    rows = rows_of(*loads)
    values = {name: buffer(cells) for name, cells in rows.values.items()}
    strings = {"note": buffer(json.dumps(rows.strings["note"]).encode())}
    return Table(rows.count, len(set(loads)), values, strings)


def loads_in(table):
    loads = [int(load) for load in table.values["load"].view().cast("d")]
    notes = json.loads(bytes(table.strings["note"].view()))
    assert [notes[code] for code in table.values["note"].view().cast("I")] == [
        f"n{load}" for load in loads
    ]
    assert sorted(notes) == sorted({f"n{load}" for load in loads})
    assert len(loads) == table.rows
    return loads


def sealed(rows, after, owner=OWNER, manifest=MANIFEST):
    return seal_batch(rows, owner, KEY, manifest, after)


class Enclave:
    def __init__(self, handlers, policy):
        async def parent(method, body):
            return await handlers[method](body)

        manifest = SimpleNamespace(owner_key=OWNER.public_bytes)
        tables = {policy.dataset.name: table_of(0)}
        bundle = SimpleNamespace(
            policy=policy,
            tables=tables,
            manifest=manifest,
            secrets=SimpleNamespace(folded=None, notes=b"", spare_rows={}),
        )
        self.feed = Feed(bundle, MANIFEST, DATA_KEY, parent, lambda: 0)
        self.ledger = Ledger(ParentStore(parent, bytes(32)), bytes(32), "", 1, lambda: 0)

    async def send(self, data):
        return await self.feed.append(data, [self.ledger])

    async def append(self, *loads, **fields):
        return await self.send(sealed(rows_of(*loads, **fields), self.feed.head))

    async def loads(self):
        await self.ledger.refresh()
        return loads_in((await self.feed.version(self.ledger)).tables["readings"])


@pytest.fixture
def start(tmp_path):
    ledger = LedgerServer(SqliteStore(tmp_path / "ledger.db"), [])
    handlers = ledger.handlers | BatchServer(LocalFolder(tmp_path / "feed")).handlers
    yield lambda dataset="": Enclave(handlers, screened_policy(dataset))
    ledger.close()


@pytest.fixture
def stored(tmp_path):
    return lambda number: tmp_path / "feed" / MANIFEST.hex() / f"{number:012}.batch"


def test_format_1_stays_readable():
    header, one = batch.verify_batch(
        (FROZEN / "format-1.batch").read_bytes(), OWNER.public_bytes, MANIFEST
    )
    assert (header.number, header.previous) == (1, MANIFEST)
    assert batch.decrypt_rows(header, one, KEY) == Rows(
        count=2,
        values={"load": struct.pack("<2d", 1.5, 99), "note": struct.pack("<2I", 0, MISSING_TEXT)},
        strings={"note": ["ok"]},
        replaces=True,
        bookmark=Bookmark(b"s" * 32, b"f" * 32, 7),
    )
    saved = (FROZEN / "format-1.heartbeat").read_bytes()
    heartbeat = batch.verify_heartbeat(saved, OWNER.public_bytes, MANIFEST)
    assert (heartbeat.head, heartbeat.until_ms) == (Mark(1, one.hash), 91_000)


def test_format_3_stays_readable():
    saved = (FROZEN / "format-3.batch").read_bytes()
    header, one = batch.verify_batch(saved, OWNER.public_bytes, MANIFEST)
    (part,) = batch.Deliveries().take(batch.decrypt_rows(header, one, KEY))
    assert (header.format, part.table, part.count, part.replaces) == (3, "readings", 0, True)


def test_no_byte_of_a_batch_can_change():
    data = sealed(rows_of(7), START)
    assert struct.pack("<d", 7) not in data
    for index in range(len(data)):
        changed = data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]
        with pytest.raises(VerificationError):
            batch.verify_batch(changed, OWNER.public_bytes, MANIFEST)


@pytest.mark.parametrize("wrong", [{"owner": SecretKey.generate()}, {"manifest": b"x" * 32}])
async def test_a_batch_of_another_owner_or_bundle_is_refused(start, stored, wrong):
    with pytest.raises(VerificationError):
        await start().send(sealed(rows_of(1), START, **wrong))
    assert not stored(1).exists()


async def test_a_repeated_batch_counts_once_on_any_node(start):
    first, second, data = start(), start(), sealed(rows_of(1, 2), START)
    for enclave in (first, first, second):
        assert not (await enclave.send(data)).place_was_taken
    await first.append(3)
    assert not (await second.send(data)).place_was_taken
    assert await first.loads() == await second.loads() == await start().loads() == [0, 1, 2, 3]


async def test_of_two_batches_for_one_place_the_second_is_told(start):
    first, second = start(), start()
    await first.append(1)
    position = await second.append(2)
    assert position.place_was_taken
    assert position.head == first.feed.head
    assert await second.loads() == [0, 1]


async def test_a_batch_cannot_skip_its_predecessor(start):
    with pytest.raises(RefusedError, match="does not follow"):
        await start().send(sealed(rows_of(1), Mark(1, b"h" * 32)))


@pytest.mark.parametrize("fault", ["withhold", "skip", "reorder", "replay", "fork", "damage"])
async def test_nothing_runs_on_a_store_that_was_tampered_with(start, stored, fault):
    enclave = start()
    after_first = (await enclave.append(1)).head
    await enclave.append(2)
    one, two = stored(1).read_bytes(), stored(2).read_bytes()
    files = {
        "withhold": (one, None),
        "skip": (None, two),
        "reorder": (two, one),
        "replay": (one, one),
        "fork": (one, sealed(rows_of(9), after_first)),
        "damage": (one, two[:-1]),
    }[fault]
    for number, data in enumerate(files, 1):
        stored(number).unlink()
        if data:
            stored(number).write_bytes(data)
    with pytest.raises(RefusedError, match="batch [12]"):
        await start().loads()


async def test_a_delivery_takes_full_effect_or_none(start):
    enclave = start()
    await enclave.append(1, more=True)
    assert await enclave.loads() == [0]
    await enclave.append(2, more=True)  # another feed starts over
    await enclave.append(3, part=1, replaces=True)
    assert await enclave.loads() == await start().loads() == [2, 3]


async def test_a_version_outlives_later_batches(start):
    enclave = start("window_rows = 2")
    await enclave.append(1)
    version = await enclave.feed.version(enclave.ledger)
    await enclave.append(2, 3)
    assert await enclave.loads() == [2, 3]
    assert (loads_in(version.tables["readings"]), version.batch.number) == ([0, 1], 1)


async def test_rows_past_max_rows_or_of_another_shape_are_not_stored(start, stored):
    enclave = start("max_rows = 3")
    with pytest.raises(InputError, match="more than 3 rows"):
        await enclave.append(1, 2, 3)
    for wrong in (Rows(count=1, values={}), Rows(count=1, values=rows_of(1).values)):
        with pytest.raises(RefusedError):
            await enclave.send(sealed(wrong, START))
    assert not stored(1).exists()
    await enclave.append(1, 2, 3, replaces=True)


async def test_a_heartbeat_counts_only_if_it_is_newer_and_its_head_is_here(start):
    enclave = start()
    head = (await enclave.append(1)).head

    def beat(head, time_ms, owner=OWNER):
        fields = {"manifest_hash": MANIFEST, "head": head, "time_ms": time_ms, "until_ms": 99}
        return enclave.feed.beat(sign_heartbeat(Heartbeat(format=1, **fields), owner), ())

    await beat(head, 5)
    elsewhere = start()
    await elsewhere.feed.look()
    await beat(head, 4)
    await beat(Mark(2, b"h" * 32), 6)
    with pytest.raises(VerificationError):
        await beat(head, 7, SecretKey.generate())
    assert enclave.feed.heartbeat.time_ms == elsewhere.feed.heartbeat.time_ms == 5


async def test_nothing_queues_for_a_slow_reader_and_an_absent_one_is_dropped(start, monkeypatch):
    enclave, policy, wakes = start(), screened_policy(tool='allow = ["anyone"]'), []
    dataset = SimpleNamespace(
        feed=enclave.feed,
        policy=policy,
        manifest=SimpleNamespace(ledger="sqlite"),
        pool=Pool(policy.workers),
        ledger_for=lambda _: enclave.ledger,
        wakes=asyncio.Semaphore(),
        in_use=contextlib.nullcontext,
        is_retired=False,
    )

    async def wake(paid, new_rows):
        wakes.append(new_rows["readings"])
        return [Output("1", {})]

    async def guard_watchdog(tool, query):
        return AdmittedWatchdog(Price(), wake)

    dataset.modes = {"screened": SimpleNamespace(guard_watchdog=guard_watchdog)}
    dogs, request = watchdogs.Watchdogs(lambda: 0), Watch(Query(tool="ask", logic=b""))
    await dogs.register(b"h", dataset, Identity(), "", request, lambda *_: 0, lambda work, _: work)
    for load in range(5):
        await enclave.append(load, load)
    assert wakes == []
    await dogs.next_part(b"h")
    assert wakes == [10]
    monkeypatch.setattr(watch_limits, "WATCH_UNREAD_SECONDS", -1)
    dogs.forget_unread()
    with pytest.raises(FaultError, match="has ended"):
        await dogs.next_part(b"h")


STEPS = st.lists(
    st.tuples(st.lists(st.integers(0, 9), min_size=1, max_size=5), st.booleans(), st.booleans()),
    max_size=8,
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(window=st.none() | st.integers(1, 8), steps=STEPS)
async def test_the_table_equals_a_plain_list(window, steps):
    policy = screened_policy('person = "host"\n' + f"window_rows = {window}" * bool(window))
    live, plain = LiveTables(policy, {policy.dataset.name: table_of(0, 1, 2)}, START, {}), [0, 1, 2]
    for number, (loads, replaces, look) in enumerate([([], False, True), *steps]):
        if loads:
            live.deliver([rows_of(*loads, replaces=replaces)], Mark(number, bytes(32)))
        plain = (loads if replaces else plain + loads)[-(window or 99) :]
        if look or number == len(steps):
            table = (await live.version()).tables["readings"]
            assert (loads_in(table), table.people) == (plain, len(set(plain)))


def test_an_append_touches_no_row_of_the_table():
    untouchable = Table(limits.MAX_ROWS - 1, 1, None, None)
    policy = screened_policy()
    live = LiveTables(policy, {policy.dataset.name: untouchable}, START, {})
    live.check(rows_of(1), [])
    live.deliver([rows_of(1)], Mark(1, bytes(32)))
    assert live.rows == limits.MAX_ROWS
    with pytest.raises(FormatError):
        live.check(Rows(count=1, values={}), [])


async def test_a_large_table_travels_as_one_delivery_of_small_batches(start, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BATCH_BYTES", 2000)
    monkeypatch.setattr(client_limits, "BATCH_PLAINTEXT_BYTES", 2000)
    enclave, table = start(), table_of(*range(250), buffer=memoryview)
    policy = screened_policy()
    delivery, more = Delivery({policy.dataset.name: table}, policy, replaces=True), True
    while more:
        assert await enclave.loads() == [0]
        part = delivery.next_batch()
        await enclave.send(sealed(codec.decode(codec.encode(part), Rows, "it"), enclave.feed.head))
        delivery.was_stored()
        more = part.more
    assert delivery.parts_stored > 3
    assert await enclave.loads() == list(range(250))


def test_a_private_tool_takes_no_window():
    with pytest.raises(InputError, match="push other people's out"):
        parse_policy(PRIVATE.replace("max_rows", "window_rows = 9\nmax_rows") + COLUMNS)


async def test_a_node_that_was_left_on_an_earlier_bundle_acknowledges_nothing_more(start):
    enclave = start()
    await enclave.append(1)
    successor = Event(decision="fed", batch=FedBatch("00" * 32, 0, ""))
    await start().ledger.record(lambda _: successor)
    with pytest.raises(RefusedError, match="another bundle"):
        await enclave.append(2)

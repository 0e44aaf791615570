"""Whatever carries tickets and partials may lie. It then causes a refusal, and learns nothing."""

import pytest
from msgspec.structs import replace

import liop
from liop.owner import row_noise
from liop.sql import compile_query
from liop_enclave.tools.private.shards.tickets import ScanOrder, Ticket
from liop_protocol import codec
from liop_protocol.link.frames import FaultError
from liop_protocol.link.shard_calls import TICKET_SECONDS, Arrival
from tests.support.live import readings
from tests.support.shards import TOTALS, Fleet, readings_policy
from tests.support.tables import sole

ROWS = readings(*range(40))
OWNER = liop.SecretKey.generate()


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("shards") / "bundle"
    liop.seal(ROWS, readings_policy(), OWNER, path, shards=3)
    return path


@pytest.fixture
async def fleet(bundle):
    return await Fleet.start(bundle, OWNER)


def flipped(data):
    return data[:-1] + bytes([data[-1] ^ 1])


MOVES = {
    "drops one": (lambda a, b, c: [a, c], "shard 1 did not answer"),
    "repeats one": (lambda a, b, c: [a, b, b, c], "not owed"),
    "passes one off as another": (lambda a, b, c: [a, b, replace(b, shard=2)], "not shard 2's"),
    "swaps two": (lambda a, b, c: [a, replace(c, shard=1), replace(b, shard=2)], "not shard 1's"),
    "makes up a shard": (lambda a, b, c: [a, replace(b, shard=3)], "not owed"),
    "edits one": (lambda a, b, c: [a, b, replace(c, data=flipped(c.data))], "not shard 2's"),
    "cuts one short": (lambda a, b, c: [replace(a, data=a.data[:-8])], "not shard 0's"),
    "sends without end": (lambda a, b, c: [replace(a, kind="more")] * 9, "too long"),
    "feigns a later batch": (lambda a, b, c: [a, Arrival("moved_on", 1)], "did not answer"),
}


async def test_a_courier_that_tampers_with_partials_causes_a_refusal(fleet):
    assert await fleet.totals() == (40, 780, 0)
    for number, (move, said) in enumerate(MOVES.values(), 2):

        async def deliver(ticket, shards, move=move):
            return move(*await fleet.honestly(ticket, shards))

        fleet.deliver = deliver
        with pytest.raises(liop.RefusedError, match=f"{said}.*The query was charged"):
            await fleet.totals()
        assert len(fleet.tickets) == number, "a lie must not buy another scan"


async def test_a_partial_of_an_earlier_ticket_is_refused_although_the_plan_is_the_same(fleet):
    earlier = []

    async def deliver(ticket, shards):
        fresh = await fleet.honestly(ticket, shards)
        earlier.append(fresh[1])
        return [fresh[0], earlier[0], fresh[2]]

    fleet.deliver = deliver
    await fleet.totals()
    with pytest.raises(liop.RefusedError, match="not shard 1's"):
        await fleet.totals()


async def test_a_ticket_is_no_partial_and_a_partial_no_ticket(fleet):
    async def deliver(ticket, _):
        with pytest.raises(FaultError, match="not genuine"):
            await fleet.partial((await fleet.partial(ticket, 1)).data, 2)
        return [Arrival("last", 0, ticket[:60])]

    fleet.deliver = deliver
    with pytest.raises(liop.RefusedError, match="not shard 0's"):
        await fleet.totals()


async def test_a_shard_runs_a_ticket_once_and_only_as_it_was_issued(fleet):
    await fleet.totals()
    (ticket,) = fleet.tickets
    with pytest.raises(FaultError, match="run the ticket before"):
        await fleet.partial(ticket, 1)
    for forged in (flipped(ticket), bytes(32) + ticket[32:], b""):
        with pytest.raises(FaultError, match="not genuine"):
            await fleet.partial(forged, 1)
    fleet.now_ms += 1000 * TICKET_SECONDS + 1
    await fleet.totals()  # which makes the shard forget the first
    with pytest.raises(FaultError, match="expired"):
        await fleet.partial(ticket, 1)


async def test_a_replica_may_answer_too_and_its_ciphertext_is_unrelated(fleet, bundle):
    replica = await Fleet.start(bundle, OWNER)

    async def deliver(ticket, shards):
        first = await fleet.honestly(ticket, shards)
        again = await replica.partial(ticket, 1)
        assert len({len(one.data) for one in (*first, again)}) == 1
        assert (
            sum(a == b for a, b in zip(again.data, first[1].data, strict=True))
            < len(again.data) / 16
        )
        return [first[2], again, first[0]]

    fleet.deliver = deliver
    assert await fleet.totals() == (40, 780, 0)


async def test_another_version_of_the_bundle_takes_no_ticket(fleet, tmp_path):
    liop.seal(ROWS[1:], readings_policy(), OWNER, tmp_path / "other", shards=3)
    other = await Fleet.start(tmp_path / "other", OWNER)
    kept = []

    async def keep(ticket, shards):
        kept.extend(await other.honestly(ticket, shards))
        return list(kept)

    async def deliver(ticket, shards):
        with pytest.raises(FaultError, match="not genuine"):
            await other.partial(ticket, 1)
        return [*await fleet.honestly(ticket, [0, 2]), kept[1]]

    other.deliver, fleet.deliver = keep, deliver
    await other.totals()
    with pytest.raises(liop.RefusedError, match="not shard 1's"):
        await fleet.totals()


async def test_a_shard_from_which_a_batch_is_withheld_gives_no_partial(fleet):
    await fleet.feed(readings(5, first_host=100))
    fleet.batches.clear()

    async def deliver(ticket, _):
        with pytest.raises(FaultError, match="lacks that batch"):
            await fleet.partial(ticket, 1)
        return await fleet.honestly(ticket, [0])

    fleet.deliver = deliver
    with pytest.raises(liop.RefusedError, match="shards 1, 2 did not answer"):
        await fleet.totals()


async def test_all_shards_answer_as_of_one_batch_while_more_arrive(fleet):
    await fleet.feed(readings(*[1] * 10, first_host=100))
    first = await fleet.feeds[0].table.version()
    await fleet.feed(readings(*[2] * 10, first_host=200))
    await fleet.feeds[1].look()
    assert await fleet.totals(first) == (50, 790, 1)
    assert await fleet.totals() == (60, 810, 2)
    # Overtaken: the shards no longer have batch 1, so the answer is of batch 2, and says so.
    assert await fleet.totals(first) == (60, 810, 2)


async def test_a_shard_admits_the_plan_itself(fleet):
    plan = compile_query(TOTALS, fleet.manifest.dataset, {}).plan
    prying = replace(plan, inputs=(replace(plan.inputs[0], arrays=("host",)),))
    scan = ScanOrder(codec.encode(prying), 1.0, None)
    ticket = Ticket(batch=fleet.feeds[0].head, expires_ms=fleet.now_ms, task=scan)
    with pytest.raises(FaultError, match="guardian"):
        await fleet.partial(fleet.shards[0]._fleet.seals.seal_ticket(ticket), 1)


async def test_a_delivery_that_overflows_any_shard_is_refused_whole(fleet):
    room = sole(fleet.manifest).max_rows
    for host in ("a", "b", "c", "d"):  # whichever shard each falls on
        with pytest.raises(liop.InputError, match="one shard of readings would have more"):
            await fleet.feed([{"host": host, "load": 1, "note": ""}] * (room + 1))
    assert not fleet.batches
    await fleet.feed(readings(7), replaces=True)  # which leaves two shards empty
    assert await fleet.totals() == (1, 7, 1)


async def test_the_fullest_shard_leaves_the_spare_rows_free(tmp_path, monkeypatch):
    monkeypatch.setattr(row_noise, "spare_rows", lambda _: 300)
    liop.seal(readings(1), readings_policy(10_000), OWNER, tmp_path / "bundle", shards=4)
    fleet = await Fleet.start(tmp_path / "bundle", OWNER)
    rows = [readings(1)[0]] * (sole(fleet.manifest).max_rows - 2 * 300)
    with pytest.raises(liop.InputError, match="one shard of readings would have more"):
        await fleet.feed(rows)
    await fleet.feed(rows[1:])

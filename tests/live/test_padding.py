"""Under a private tool, what the parent stores and relays of a feed follows public sizes."""

import re

import pytest

from liop import limits as client_limits
from liop.owner.feeding import batching
from liop.owner.feeding.batching import Delivery
from liop.owner.folding.rows import joined
from liop.owner.notes import Followed, Notes, encode_notes
from liop.owner.reading.spellings import DOUBTFUL_MARKERS
from liop.owner.tables import read_tables
from liop_parent.batches import BatchServer
from liop_protocol import codec, limits
from liop_protocol.stored.batch import Bookmark, Rows
from liop_protocol.stored.padding import padded
from tests.live.test_chain import OWNER, Enclave, sealed
from tests.live.test_checkpoints import Folder
from tests.support.live import COLUMNS, PRIVATE, parse_policy, readings

POLICY = parse_policy(PRIVATE + COLUMNS)
ROOMY = parse_policy(PRIVATE.replace("400", "10000") + COLUMNS)
MIXED = parse_policy(
    PRIVATE.replace("max_rows", "unsafe_mix_screened_and_private = true\nmax_rows")
    + '[tools.look]\nmode = "screened"\n'
    + COLUMNS
)


def delivery(count, policy=POLICY, note="note {}", **fields):
    rows = [{"host": f"h{n}", "load": n % 100, "note": note.format(n)} for n in range(count)]
    return Delivery(read_tables(rows, policy, OWNER).tables, policy, **fields)


async def watched(policy, *deliveries):
    """The sizes that the parent sees, and the loads that a restarted node serves."""
    folder, replies = Folder(), []
    feed, again = (Enclave(BatchServer(folder).handlers, policy).feed for _ in range(2))
    for one in deliveries:
        more = True
        while more:
            rows = one.next_batch()
            replies.append(len(codec.encode(await feed.append(sealed(rows, feed.head), []))))
            one.was_stored()
            more = rows.more
    await again.restore()
    await again.look()
    table = (await again.table.version()).tables["readings"]
    loads = list(table.values["load"].view().cast("d")[: table.rows])
    return ({name: len(data) for name, data in folder.items()}, replies), loads


@pytest.mark.parametrize("policy", [POLICY, MIXED], ids=["private", "mixed"])
@pytest.mark.parametrize("step", [1500, client_limits.BATCH_PLAINTEXT_BYTES])
async def test_replacing_looks_the_same_for_any_number_of_rows(policy, step, monkeypatch):
    monkeypatch.setattr(client_limits, "BATCH_PLAINTEXT_BYTES", step)
    monkeypatch.setattr(limits, "CHECKPOINT_EVERY_BATCHES", 2)
    seen = []
    for count in (1, 255, 400):
        thrice = (delivery(count, policy, replaces=True) for _ in range(3))
        sizes, loads = await watched(policy, *thrice)
        assert loads == [n % 100 for n in range(count)]
        seen.append(sizes)
    assert seen[0] == seen[1] == seen[2]
    assert any("checkpoints" in name for name in seen[0][0])


def appended_bytes(count):
    bookmark = Bookmark(bytes(32), bytes(32), count**5, bytes(16), bytes(192))
    table = read_tables([{"host": "h", "load": 1, "note": ""}], ROOMY, OWNER).tables
    rows = {"readings": joined([table["readings"]] * max(count, 1), ROOMY, "readings", 0, count)}
    return lambda: len(codec.encode(Delivery(rows, ROOMY, bookmark=bookmark).next_batch()))


def test_an_append_shows_only_a_power_of_two(monkeypatch):
    monkeypatch.setattr(batching, "spare_rows", lambda _: 320)
    sizes = [appended_bytes(count)() for count in (0, 1, 191, 192, 703, 704)]
    assert sizes[0] == sizes[1] == sizes[2] < sizes[3] == sizes[4] < sizes[5]


@pytest.mark.parametrize("has_noise", [True, False])
def test_one_row_hardly_changes_the_odds_of_an_appends_size(has_noise, monkeypatch):
    """At the one count where the size turns on that row."""
    if not has_noise:
        monkeypatch.setattr(batching, "spare_rows", lambda _: 320)
    sizes = [[size() for _ in range(400)] for size in map(appended_bytes, (191, 192))]
    without, with_it = (own.count(min(sizes[0])) / 400 for own in sizes)
    assert (abs(without - with_it) < 0.2) == has_noise


async def test_nothing_that_is_stored_or_relayed_shows_whether_rows_came(monkeypatch):
    monkeypatch.setattr(limits, "CHECKPOINT_EVERY_BATCHES", 2)
    monkeypatch.setattr(batching, "spare_rows", lambda _: 320)
    seen = []
    for counts in ((0, 0, 0), (1, 0, 30), (3, 3, 3)):
        tables = read_tables(readings(*range(30)), POLICY, OWNER).tables["readings"]
        sizes, loads = await watched(
            POLICY,
            *(
                Delivery(
                    {"readings": joined([tables], POLICY, "readings", 0, count)},
                    POLICY,
                    bookmark=Bookmark(bytes(32), bytes(32), count**4) if count else None,
                )
                for count in counts
            ),
        )
        assert len(loads) == 1 + sum(counts)
        seen.append(sizes)
    assert seen[0] == seen[1] == seen[2]


async def test_the_memory_in_use_follows_the_batches_and_is_bounded(monkeypatch):
    monkeypatch.setattr(batching, "spare_rows", lambda _: 130)
    monkeypatch.setattr("liop_enclave.dataset.feed._MOST_UNJOINED_BYTES", 200_000)
    monkeypatch.setattr(limits, "CHECKPOINT_EVERY_BATCHES", 5)
    table = read_tables(readings(*range(100)), ROOMY, OWNER).tables["readings"]

    async def held(count):
        folder, sizes = Folder(), []
        feed = Enclave(BatchServer(folder).handlers, ROOMY).feed
        for _ in range(60):
            rows = {"readings": joined([table], ROOMY, "readings", 0, count)}
            await feed.append(sealed(Delivery(rows, ROOMY).next_batch(), feed.head), [])
            kept = [*feed.table._tables["readings"].noted, *(one for one, _ in feed._unjoined)]
            sizes.append(sum(len(codec.encode(one)) for one in {id(n): n for n in kept}.values()))
        return sizes

    few = await held(0)
    assert few == await held(100)
    assert max(few) < 200_000


def test_a_bundles_notes_show_neither_fed_tables_nor_how_far_a_file_was_read():
    def size(offset, **fed):
        bookmark = Bookmark(bytes(32), bytes(32), offset, bytes(24), bytes(296))
        return len(encode_notes(Notes(sources={"t" * 64: {}}, bookmarks=(bookmark,), **fed)))

    followed = {"t" * 64: Followed(bytes(128), bytes(128))}
    assert size(0) == size(2**40, fed_tables=("t" * 64,), followed=followed)


async def test_long_text_only_doubles_the_room():
    async def sizes(count):
        return (await watched(MIXED, delivery(count, MIXED, "{:900}", replaces=True)))[0]

    assert await sizes(300) == await sizes(301)


def test_every_size_can_be_reached():
    for size in (*range(40, 320), *range(65_530, 65_590)):
        assert len(codec.encode(padded(Rows(count=0, values={}), size))) == size


def test_a_person_with_many_rows_hardly_changes_the_odds_of_an_appends_size():
    text = PRIVATE.replace("400", "100000").replace(
        "max_rows =", "max_rows_per_person = 300\nmax_rows ="
    )
    policy = parse_policy(re.sub(r"max_rows_per_person = (?!300)\d+", "", text) + COLUMNS)
    table = read_tables(readings(1), policy, OWNER).tables["readings"]

    def share_of_small(count):
        rows = {"readings": joined([table] * count, policy, "readings")}
        return sum(Delivery(rows, policy)._tables[0].left <= 2**14 for _ in range(2000)) / 2000

    # Where the size turns on this person. A draw's mean is 9,600.
    without, with_them = share_of_small(6784), share_of_small(7084)
    assert 0.2 < with_them < without < 2 * with_them


def test_the_size_of_notes_does_not_show_a_spelling():
    columns = [f"{n:0128}" for n in range(500)]
    most = {
        "missing_by_column": dict.fromkeys(columns, DOUBTFUL_MARKERS),
        "date_format_by_column": dict.fromkeys(columns, "%d/%m/%Y"),
    }
    for own, known in (({}, columns), ({"select": "FROM t"}, [])):
        sources = [{"t": own}, {"t": own | {"missing": ["N/A"]}}, {"t": own | most}]
        assert len({len(encode_notes(Notes(sources=one), known)) for one in sources}) == 1


def test_each_append_leaves_rows_free_by_a_draw_of_its_own():
    drawn = {int.from_bytes(delivery(1, ROOMY).next_batch().spare) for _ in range(20)}
    assert len(drawn) > 5
    assert not delivery(1, ROOMY, replaces=True).next_batch().spare

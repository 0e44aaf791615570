"""A file that was fed before is told from new rows that only look like earlier ones."""

import contextlib
import io
import itertools
import os
import signal
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

import liop
from liop.connection.sessions import Session
from liop.owner.feeding import following, in_service, sending
from liop.owner.feeding.in_service import refuse_repeats, repeated_rows
from liop.owner.feeding.later_rows import KnownRows
from liop.owner.feeding.rivals import Rivals
from liop.owner.notes import decode_notes
from liop_cli.main import main
from liop_protocol.session.messages import AppendBatch
from liop_protocol.stored.table import Table
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from liop_protocol.unmeasured.trusted.secret_key import SecretKey
from liop_simulator.node import SimulatedNode
from tests.support.bundles import opened
from tests.support.live import (
    COLUMNS,
    PRIVATE,
    eventually,
    live_node,
    private_policy,
    readings,
    screened_policy,
)

pytestmark = pytest.mark.slow

KINDS = [2, 10, 1000, 100_000, 2**60]


def draw(random, kinds, rows):
    return random.integers(kinds, size=rows, dtype="<u8")


@pytest.mark.parametrize("kinds", KINDS)
def test_a_file_is_known_again_among_rows_of_few_kinds_or_many(kinds):
    random = np.random.default_rng(1)
    sealed, file, later, gained = (draw(random, kinds, rows) for rows in (5000, 100, 300, 20))
    assert repeated_rows(file, np.r_[sealed, file]) == 100
    assert repeated_rows(np.r_[file, gained], np.r_[sealed, file, later]) >= 100
    if kinds >= 10:
        assert repeated_rows(np.r_[gained, file], np.r_[sealed, file, later]) >= 100
    if kinds >= 1000:
        assert repeated_rows(np.r_[file, gained], np.r_[file, file, later]) >= 100
    if kinds > 1000:
        assert repeated_rows(np.r_[gained, file[::-1]], np.r_[sealed, file, later]) >= 100


@pytest.mark.parametrize("kinds", KINDS)
@pytest.mark.parametrize("order", [np.array, np.sort])
def test_rows_that_are_equal_by_chance_pass(kinds, order):
    random = np.random.default_rng(2)
    table = np.concatenate([order(draw(random, kinds, 100)) for _ in range(50)])
    files = [order(draw(random, kinds, 100)) for _ in range(300)]
    files += [draw(random, kinds, 1) for _ in range(300)]
    assert sum(bool(repeated_rows(file, table)) for file in files) <= 1


def test_a_file_is_known_again_among_shards():
    policy = parse_policy(
        PRIVATE.replace('person = "host"', "each_row_is_one_person = true")
        + '[columns]\nage = { type = "integer" }'
    )

    def table(ages):
        return Table(ages.size, ages.size, {"age": memoryview(ages.tobytes())}, {})

    ages = draw(np.random.default_rng(3), 80, 1001)
    with pytest.raises(liop.InputError, match="has 100 of these 100"):
        refuse_repeats(
            table(ages[-100:]), [table(ages[shard::3]) for shard in range(3)], policy, "readings"
        )


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    policy = parse_policy(
        PRIVATE.replace('person = "host"', "each_row_is_one_person = true") + COLUMNS
    )
    with live_node(tmp_path_factory.mktemp("repeats"), policy) as running:
        yield running


@pytest.fixture
def feed(node, tmp_path, capsys, monkeypatch):
    """Runs `liop feed` on a file with these loads, in a table that starts with 1 and 2."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*loads, flags=(), layout="host,load,note\n{}", row="h{0},{0},z\n"):
        (file := tmp_path / "more.csv").write_text(layout.format("".join(map(row.format, loads))))
        code = main(["feed", str(file), "--profile", str(node.owner_profile), *flags])
        return code, "".join(capsys.readouterr())

    assert run(1, 2, flags=["--replace"])[0] == 0
    return run


def rows_in(node):
    with liop.Feed(node.owner_profile) as feed:
        return feed.append([]).table_rows


def test_nobody_is_fed_twice(node, feed):
    assert (feed(3, 4)[0], feed(5)[0]) == (0, 0)
    for loads in ((1, 2), (3, 4), (5,), (3, 4, 6), (5, 6, 7)):
        code, said = feed(*loads)
        assert (code, "--unsafe-allow-repeats" in said) == (2, True), loads
    assert feed(3, 4, layout="note;load;host\n{}", row="z;{0}.0;h{0}\n")[0] == 2
    assert rows_in(node) == 5
    assert feed(3, flags=["--unsafe-allow-repeats"])[0] == 0
    assert rows_in(node) == 6


def test_nobody_is_fed_twice_by_another_way(node, feed, tmp_path):
    assert feed(3, 4)[0] == 0
    file, frame = tmp_path / "more.csv", pd.DataFrame(readings(3, 4, first_host=3))
    with liop.Feed(node.owner_profile) as again:
        for way in (
            lambda: again.append(file),
            lambda: again.append(frame),
            lambda: next(again.pipe(io.BytesIO(file.read_bytes()))),
            lambda: next(again.follow(file, from_start=True)),
            lambda: next(again.follow(file, from_start=True, anew=True)),
        ):
            with pytest.raises(liop.InputError, match="already has 2 of these 2"):
                way()
        assert next(again.follow(file, from_start=True, unsafe_allow_repeats=True)).table_rows == 6


@pytest.mark.parametrize("was_stored", [False, True])
def test_a_failed_feed_can_be_run_again(node, feed, monkeypatch, was_stored):
    ask = Session.ask

    async def failing(session, request, shape):
        is_batch = isinstance(request, AppendBatch)
        answer = await ask(session, request, shape) if was_stored or not is_batch else None
        if is_batch:
            raise liop.UnavailableError("the line went dead")
        return answer

    with monkeypatch.context() as patch:
        patch.setattr(Session, "ask", failing)
        code, said = feed(3, 4, flags=["--retry-seconds", "0"])
    assert (code, "may or may not be stored" in said) == (1, True)
    assert feed(3, 4)[0] == 2 * was_stored
    assert rows_in(node) == 4


def test_a_named_person_may_have_the_same_row_twice(tmp_path):
    with live_node(tmp_path, private_policy()) as node, liop.Feed(node.owner_profile) as feed:
        counts = [feed.append(pd.DataFrame(readings(3, 4))).table_rows for _ in range(2)]
    assert counts == [4, 6]


def test_a_pipe_whose_rows_come_after_its_first_turn_is_compared(node, feed, tmp_path):
    assert feed(3, 4)[0] == 0
    reader, writer = os.pipe()
    with (
        liop.Feed(node.owner_profile, every_seconds=0.3) as again,
        os.fdopen(reader, "rb") as source,
        ThreadPoolExecutor(1) as pool,
    ):
        chain = again._sender.chain
        before = chain.position.head.number

        def has_had_a_turn():
            assert chain.position.head.number > before

        with os.fdopen(writer, "wb") as sink:
            piping = pool.submit(list, again.pipe(source))
            eventually(has_had_a_turn)
            sink.write((tmp_path / "more.csv").read_bytes())
        with pytest.raises(liop.InputError, match="already has 2 of these 2"):
            piping.result()


def test_a_file_that_is_fed_twice_at_once_is_stored_once(node, feed):
    frame = pd.DataFrame(readings(3, 4, first_host=3))
    with (
        liop.Feed(node.owner_profile) as one,
        liop.Feed(node.owner_profile) as other,
        ThreadPoolExecutor(2) as pool,
    ):
        tries = [pool.submit(each.append, frame) for each in (one, other)]
        assert sum("already has" in str(each.exception()) for each in tries) == 1
    assert rows_in(node) == 4


def test_a_feeds_first_dicts_are_compared_however_late_they_come(node, feed):
    assert feed(3, 4)[0] == 0
    with liop.Feed(node.owner_profile) as again:
        again.append([])
        for _ in range(2):
            with pytest.raises(liop.InputError, match="already has 2 of these 2"):
                again.append(readings(3, 4, first_host=3))
        again.append([])
        again.replace(readings(7))
        assert again.append(iter(readings(3, 4, first_host=3))).table_rows == 3
        with liop.Feed(node.owner_profile) as other:
            assert other.append(readings(7), unsafe_allow_repeats=True).table_rows == 4
        assert again.append(readings(8, first_host=8)).table_rows == 5


@pytest.mark.parametrize("from_start", [True, False, None])
def test_a_followed_file_whose_rows_come_late_is_compared(
    node, feed, tmp_path, monkeypatch, from_start
):
    assert feed(3, 4)[0] == 0
    (file := tmp_path / "export.csv").touch()
    with liop.Feed(node.owner_profile, every_seconds=0.3) as again:
        before = again._sender.chain.position.head.number

        def fill_after_a_turn(_):
            if again._sender.chain.position.head.number > before + 1 and not file.stat().st_size:
                file.write_bytes((tmp_path / "more.csv").read_bytes())

        monkeypatch.setattr(following, "time", types.SimpleNamespace(sleep=fill_after_a_turn))
        for _ in ("first", "started again"):
            with pytest.raises(liop.InputError, match="already has 2 of these 2"):
                next(again.follow(file, from_start=from_start))
        assert next(again.follow(file, unsafe_allow_repeats=True)).table_rows == 6


def test_a_known_id_is_refused_whatever_else_has_changed(feed):
    code, said = feed(7, 2, 8, row="h{0},5{0},z\n")
    assert (code, "the 'host' of 1 of these 3" in said) == (2, True)
    assert feed(7, 2, 8, row="h{0},5{0},z\n", flags=["--unsafe-allow-repeats"])[0] == 0


def test_a_forbidden_column_that_is_no_key_may_agree_by_chance():
    policy = parse_policy(
        PRIVATE.replace('person = "host"', "each_row_is_one_person = true")
        + '[columns]\nage = { type = "integer" }\nborn = { type = "date", tier = "forbidden" }'
    )

    def table(age, born):
        values = {"age": np.full(born.size, age, "<u8"), "born": born.astype("<u8")}
        return Table(born.size, born.size, {name: one.data for name, one in values.items()}, {})

    old = [table(1, np.arange(1, 101))]
    refuse_repeats(table(2, np.r_[200:250, 7, 250:300]), old, policy, "readings")
    with pytest.raises(liop.InputError, match="the 'born' of 100 of these 100"):
        refuse_repeats(table(2, np.arange(100, 0, -1)), old, policy, "readings")


def test_nobody_is_fed_twice_under_a_screened_tool(tmp_path):
    frame = pd.DataFrame(readings(3, 4, first_host=3))
    with (
        live_node(tmp_path, screened_policy("each_row_is_one_person = true")) as node,
        liop.Feed(node.owner_profile) as feed,
    ):
        assert feed.append(frame).table_rows == 4
        for way in (
            lambda: feed.append(frame),
            lambda: next(feed.pipe(io.BytesIO(frame.to_csv(index=False).encode()))),
        ):
            with pytest.raises(liop.InputError, match="already has 2 of these 2"):
                way()
        assert feed.append(readings(5, first_host=5)).table_rows == 5
        with pytest.raises(liop.InputError, match="already has"):
            feed.append(readings(1, 2))
        assert feed.append(readings(1, 2), unsafe_allow_repeats=True).table_rows == 7


@pytest.mark.parametrize("column", ["patient_id", "PatientID", "id"])
def test_an_id_counts_although_the_draft_takes_it_for_no_key(column):
    policy = parse_policy(
        PRIVATE.replace('person = "host"', "each_row_is_one_person = true")
        + f'[columns]\n{column} = {{ type = "text", tier = "forbidden", key = false }}'
    )
    new, old = (
        Table(len(ids), len(ids), {column: np.array(ids, "<u8").data}, {})
        for ids in ([200, 7, 201], range(1, 101))
    )
    with pytest.raises(liop.InputError, match="of 1 of these 3"):
        refuse_repeats(new, [old], policy, "readings")


class Slow(io.RawIOBase):
    """Brings each piece only once the one before it is stored."""

    def __init__(self, feed, *pieces):
        self._feed, self._pieces, self._stored = feed, list(pieces), -1

    def read(self, _):
        if self._pieces and self._feed.stored_rows == self._stored:
            return b"\n"
        self._stored = self._feed.stored_rows
        return self._pieces.pop(0) if self._pieces else b""


@pytest.mark.parametrize("again", [1, 3], ids=["in service before", "from this stream"])
def test_a_streams_later_rows_are_compared_too(node, feed, tmp_path, again):
    first, later = b"host,load,note\nh3,3,z\n", b"h%d,9,z\n" % again
    file = tmp_path / "log.csv"

    def piping(one):
        list(one.pipe(Slow(one, first, later)))

    def following(one):
        file.write_bytes(first)
        deliveries = one.follow(file, from_start=True)
        next(deliveries)
        with file.open("ab") as growing:
            growing.write(later)
        next(deliveries)

    def appending(one):
        one.append(readings(3, first_host=3))
        one.append(readings(9, first_host=again))

    for way in (piping, following, appending):
        with (
            liop.Feed(node.owner_profile, every_seconds=0.3) as one,
            pytest.raises(liop.InputError, match="the 'host' of 1 of these 1"),
        ):
            way(one)
        assert rows_in(node) == 3
        assert feed(1, 2, flags=["--replace"])[0] == 0


def test_an_id_is_refused_twice_in_one_delivery(feed):
    assert feed(3, 4, 3)[0] == 2


def test_a_stream_may_bring_somebody_whom_another_feed_has_removed(node, feed):
    with liop.Feed(node.owner_profile) as one:
        one.append(readings(3, first_host=3))
        assert feed(1, 2, flags=["--replace"])[0] == 0
        assert one.append(readings(3, first_host=3)).table_rows == 3


AGES = parse_policy(
    PRIVATE.replace('person = "host"', "each_row_is_one_person = true")
    + '[columns]\nage = { type = "integer" }'
)


def streamed(sealed, deliveries):
    """How many rows are stored before one is refused. They have no id."""

    def table(ages):
        return Table(ages.size, ages.size, {"age": memoryview(ages.tobytes())}, {})

    served = [sealed]
    known, stored = KnownRows(lambda _: [table(np.concatenate(served))], AGES, "readings"), 0
    with contextlib.suppress(liop.InputError):
        for ages in deliveries:
            known.take_in(table(ages), AGES)
            served.append(ages)
            stored += ages.size
    return stored


@pytest.mark.parametrize("kinds", KINDS)
@pytest.mark.parametrize("rows", [1, 20])
def test_a_long_stream_is_not_stopped_by_chance(kinds, rows):
    random = np.random.default_rng(4)
    deliveries = [draw(random, kinds, rows) for _ in range(1000)]
    assert streamed(draw(random, kinds, 100), deliveries) == 1000 * rows


@pytest.mark.parametrize(("rows", "most"), [(1, 4), (100, 0)])
def test_a_stream_that_starts_over_is_stopped(rows, most):
    sealed, own = (draw(np.random.default_rng(seed), 2**60, 1000) for seed in (5, 6))
    assert 1000 <= streamed(sealed, [own, *own.reshape(-1, rows)]) <= 1000 + most


@pytest.mark.parametrize("kinds", [10, 300])
def test_a_file_is_known_again_in_another_order(kinds):
    random = np.random.default_rng(7)
    sealed, file = draw(random, kinds, 2000), draw(random, kinds, 2000)
    assert repeated_rows(np.sort(file), np.r_[sealed, file, sealed]) == 2000
    assert repeated_rows(np.sort(file), sealed) == 0


def test_a_short_file_is_fed_once_and_another_with_its_rows_passes(tmp_path):
    policy = parse_policy(
        PRIVATE.replace('person = "host"', "each_row_is_one_person = true")
        + '[columns]\nage = { type = "integer" }'
    )
    rows, file = [{"age": n % 3} for n in range(90)], tmp_path / "day.csv"
    with SimulatedNode(rows, policy, tmp_path / "state") as node:
        for day in (1, 2):
            file.write_text("age\n1\n")
            os.utime(file, (day, day))
            with liop.Feed(node.owner_profile) as feed:
                assert feed.append(file).table_rows == 90 + day
                with pytest.raises(liop.InputError, match="already has 1 of these 1"):
                    feed.append(file)


WITH_IDS = parse_policy(
    PRIVATE.replace('person = "host"', "each_row_is_one_person = true")
    + '[columns]\npatient_id = { type = "text", tier = "forbidden" }\nage = { type = "integer" }'
)


def patients(ids, ages):
    return [{"patient_id": one, "age": age} for one, age in zip(ids, ages, strict=True)]


@pytest.mark.parametrize("shards", [1, 2])
def test_a_seal_lists_nobody_twice(tmp_path, shards):
    def seal(rows):
        key = SecretKey.generate()
        return liop.seal(rows, WITH_IDS, key, tmp_path / key.public_bytes.hex(), shards=shards)

    for rows in (patients("abc", range(3)) * 3, patients("abcdb", range(5))):
        with pytest.raises(liop.InputError, match='count twice.*person = "patient_id"'):
            seal(rows)
    assert seal(patients(["a", None, None], [1, 1, 1])).rows == 3
    assert any("people are not" in one for one in seal(patients("ababab", range(6))).warnings)


def test_nor_does_a_delivery(tmp_path):
    with (
        SimulatedNode(patients("a", [1]), WITH_IDS, tmp_path) as node,
        liop.Feed(node.owner_profile) as feed,
    ):
        for way in (feed.append, feed.replace):
            with pytest.raises(liop.InputError, match="2 of them have the 'patient_id' of another"):
                way(patients("bcbc", range(4)))


def test_ids_that_recur_by_design_may_be_fed_and_folded(tmp_path):
    with SimulatedNode(patients("ababab", range(6)), WITH_IDS, tmp_path) as node:
        liop.fold(node.owner_profile, WITH_IDS, node.bundle)
        node.unlock()
        with liop.Feed(node.owner_profile) as feed:
            assert feed.append(patients("cdec", range(10, 14))).rows == 4


def test_a_first_private_tool_gets_nobody_twice(tmp_path):
    screened = replace(WITH_IDS, tools=screened_policy().tools)
    with (
        SimulatedNode(patients("abca", [1, 2, 3, 1]), screened, tmp_path) as node,
        pytest.raises(liop.InputError, match="1 of them have the 'patient_id' of another"),
    ):
        liop.fold(node.owner_profile, WITH_IDS, node.bundle)


@pytest.mark.parametrize("is_first", [True, False])
def test_a_pipe_stores_the_lines_before_a_repeated_id(node, feed, is_first):
    pieces = [b"host,load,note\nh3,3,z\n", b"h4,4,z\n", b"h5,5,z\n", b"h1,6,z\n", b"h7,7,z\n"]

    class Source(io.RawIOBase):
        def read(self, _):
            if len(pieces) == 4 and not (is_first or one.stored_rows):
                return b"\n"
            return pieces.pop(0) if pieces else b""

    with (
        liop.Feed(node.owner_profile, every_seconds=0.5) as one,
        pytest.raises(liop.InputError, match="the 'host' of 1 of these"),
    ):
        list(one.pipe(Source()))
    assert rows_in(node) == 5


def test_a_pipe_stores_the_lines_before_a_repeated_id_of_the_same_lot(node, feed):
    lines = io.BytesIO(b"host,load,note\nh3,3,z\nh4,4,z\nh3,5,z\nh6,6,z\n")
    with liop.Feed(node.owner_profile) as one, pytest.raises(liop.InputError, match="'host'"):
        list(one.pipe(lines))
    assert rows_in(node) == 4


def test_the_part_before_a_repeated_run_has_none_of_it():
    sealed, first, new = (draw(np.random.default_rng(seed), 2**60, 50) for seed in (7, 8, 9))

    def table(*parts):
        ages = np.concatenate(parts)
        return Table(ages.size, ages.size, {"age": memoryview(ages.tobytes())}, {})

    known = KnownRows(lambda _: [table(sealed)], AGES, "readings")
    known.take_in(table(first), AGES)
    with pytest.raises(liop.InputError, match="has 50 of these 100"):
        known.take_in(table(new, sealed), AGES)
    known.refuse_any_known(table(new))
    with pytest.raises(liop.InputError, match="has 1 of these 51"):
        known.refuse_any_known(table(new, sealed[:1]))


@pytest.mark.parametrize("between", [0, 1], ids=["at once", "later"])
def test_a_feed_sees_the_ids_that_another_has_brought_meanwhile(node, feed, between):
    with liop.Feed(node.owner_profile) as one, liop.Feed(node.owner_profile) as other:
        one.append(readings(3, first_host=3))
        other.append(readings(4, first_host=4))
        for _ in range(between):
            one.append([])
        with pytest.raises(liop.InputError, match="the 'host' of 1 of these 1"):
            one.append(readings(9, first_host=4))
    assert rows_in(node) == 4


def test_a_pipe_that_was_started_twice_stores_everybody_once(node, feed):
    def piping(one):
        lines = io.BytesIO(b"host,load,note\nh3,3,z\nh4,4,z\n")
        return list(one.pipe(lines))

    with (
        liop.Feed(node.owner_profile) as one,
        liop.Feed(node.owner_profile) as other,
        ThreadPoolExecutor(2) as pool,
    ):
        tries = [pool.submit(piping, each) for each in (one, other)]
        assert sum("already has" in str(each.exception()) for each in tries) == 1
    assert rows_in(node) == 4


def test_a_feed_that_is_alone_reads_the_table_once(node, feed, monkeypatch):
    reads, fetch = [], in_service.fetch_rows
    monkeypatch.setattr(in_service, "fetch_rows", lambda *a, **k: reads.append(1) or fetch(*a, **k))
    with liop.Feed(node.owner_profile) as one:
        for host in range(3, 7):
            one.append(readings(host, first_host=host))
    assert len(reads) == 1


def test_a_stream_sees_another_feeds_rows_though_they_have_no_id(tmp_path):
    policy = parse_policy(
        PRIVATE.replace('person = "host"', "each_row_is_one_person = true")
        + '[columns]\nage = { type = "integer" }'
    )
    sealed, own, others = ([{"age": n} for n in range(first, first + 50)] for first in (0, 50, 100))
    with (
        SimulatedNode(sealed, policy, tmp_path) as node,
        liop.Feed(node.owner_profile) as one,
        liop.Feed(node.owner_profile) as other,
    ):
        one.append(own)
        other.append(others)
        with pytest.raises(liop.InputError, match="already has 50 of these 50"):
            one.append(others)


def test_a_delivery_that_is_overtaken_again_and_again_never_goes_unchecked(node, feed, monkeypatch):
    """The other feed heeds no claim and wins each race, and its fifth row is the same person."""
    hosts, check = iter([11, 12, 13, 14, 3]), Rivals.check

    def overtaken(*arguments):
        check(*arguments)
        if host := next(hosts, None):
            other.append(readings(host, first_host=host), unsafe_allow_repeats=True)

    monkeypatch.setattr(Rivals, "check", overtaken)
    monkeypatch.setattr(sending.Sender, "_give_way", lambda *_: 0, raising=False)
    with (
        liop.Feed(node.owner_profile) as one,
        liop.Feed(node.owner_profile) as other,
        pytest.raises(liop.InputError, match="the 'host' of 1 of these 1"),
    ):
        one.append(readings(3, first_host=3))
    assert rows_in(node) == 2 + 5


def test_a_frequent_feed_waits_for_one_that_is_slow_to_look(node, feed, monkeypatch, tmp_path):
    check, hosts = Rivals.check, itertools.count(10)
    monkeypatch.setattr(Rivals, "check", lambda *given: check(*given) or time.sleep(0.6))
    with (
        liop.Feed(node.owner_profile) as one,
        liop.Feed(node.owner_profile) as other,
        ThreadPoolExecutor(1) as pool,
    ):
        slow = pool.submit(one.append, readings(3, first_host=3))
        while not slow.done():
            other.append(readings(1, first_host=next(hosts)), unsafe_allow_repeats=True)
        assert slow.result().rows == 1
        chain = one._sender.chain
        assert len(chain.position.bookmarks) == len(chain.bookmarks) + 1  # the claim
    assert rows_in(node) == 3 + next(hosts) - 10
    liop.fold(node.owner_profile, node.policy, tmp_path / "folded")
    notes = opened((tmp_path / "folded").read_bytes(), node.owner_key).secrets.notes
    assert len(decode_notes(notes).bookmarks) == len(chain.bookmarks)

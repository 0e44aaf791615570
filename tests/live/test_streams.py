"""Under a private tool, nobody learns from a feed when rows came, or how many a full table has."""

import contextlib
import io
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import liop
from liop.connection.sessions import Session
from liop.owner import row_noise
from liop.owner.feeding import schedule as scheduling
from liop.owner.feeding.delivering import Courier
from liop.owner.feeding.schedule import Schedule
from tests.support.live import (
    COLUMNS,
    PRIVATE,
    eventually,
    live_node,
    notice,
    parse_policy,
    readings,
    screened_policy,
    start_afresh,
)

pytestmark = pytest.mark.slow

POLICY = parse_policy(PRIVATE.replace("400", "10000") + COLUMNS)
LINKED = parse_policy("""
version = 2
[dataset]
name = "readings"
[budget]
epsilon = 100000
[workers]
count = 1
[tools.ask]
mode = "private"
[tables.visits]
person = "who"
max_rows = 100
columns.who = { type = "text", tier = "forbidden" }
columns.visit = { type = "integer", tier = "forbidden" }
[tables.labs]
belongs_to = { table = "visits", key = "visit" }
max_rows = 100
columns.visit = { type = "integer", tier = "forbidden" }
columns.level = { type = "integer", min = 0, max = 9 }
""")
# The command, even where the tests run under nohup.
HEARING_HANGUPS = (
    "import runpy, signal; signal.signal(signal.SIGHUP, signal.SIG_DFL); "
    "runpy.run_module('liop_cli', run_name='__main__')"
)
HEAD = b"host,load,note\n"
EXACT = 1000  # an epsilon whose noise is nil


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with live_node(tmp_path_factory.mktemp("streams"), POLICY) as node:
        yield node


@pytest.fixture
def node(running):
    start_afresh(running, POLICY)
    return running


def ask(node, table="readings"):
    with liop.Client(node.profile) as client:
        result = client.run("ask", f"SELECT COUNT(*) AS n FROM {table}", epsilon=EXACT)
    return round(result.value[0]["n"]), result.claims.batch.number if result.claims.batch else 0


def batches(node):
    newest = liop.owner.bundle_files.bundle_header(node.bundle).manifest.hash.hex()
    return sorted((node.state / "bundle.liop.feed" / newest).glob("*.batch"))


@contextlib.contextmanager
def piping(node, table=None, first=b"", **options):
    """Yields the pipe's open end, and the future of all deliveries."""
    read, write = os.pipe()
    os.write(write, first)
    with (
        liop.Feed(node.owner_profile, every_seconds=0.3, **options) as feed,
        os.fdopen(read, "rb") as source,
        ThreadPoolExecutor(1) as pool,
        os.fdopen(write, "wb", buffering=0) as end,
    ):
        yield end, pool.submit(lambda: list(feed.pipe(source, table=table)))


def wait_for_more_batches(node, count=2):
    wanted = len(batches(node)) + count

    def check():
        assert len(batches(node)) >= wanted

    eventually(check)


def test_a_pipe_delivers_in_every_turn_with_rows_or_without(node, monkeypatch):
    monkeypatch.setattr("liop.owner.feeding.batching.spare_rows", lambda _: 320)
    with piping(node) as (end, deliveries):
        wait_for_more_batches(node)
        rows, idle = ask(node)
        assert rows == 2
        assert idle >= 1, "a receipt's batch moves although no row came"
        end.write(HEAD)
        for number in range(40):
            end.write(b"p%d,1,x\n" % number)
            time.sleep(0.01)
        wait_for_more_batches(node)
    assert sum(one.rows for one in deliveries.result()) == 40
    assert len(deliveries.result()) < 20, "rows that came singly left together"
    assert ask(node) == (42, len(batches(node)))
    sizes = [path.stat().st_size for path in batches(node)]
    assert max(sizes) - min(sizes) <= 1  # which a number above 23 takes


def test_an_empty_pipe_or_file_is_delivered_like_any_other(node, tmp_path):
    (tmp_path / "today.csv").write_bytes(HEAD)
    with liop.Feed(node.owner_profile) as feed:
        assert list(feed.pipe(io.BytesIO(b""))) == []
        assert feed.append([]).batch == 2
        delivered = feed.append(tmp_path / "today.csv")
    assert (delivered.rows, delivered.batch) == (0, 3)
    assert "has no rows" in delivered.warnings[0]
    assert ask(node) == (2, 3)


def test_a_followed_file_that_was_emptied_keeps_its_turns(node, tmp_path):
    (path := tmp_path / "log.csv").write_bytes(HEAD + b"a,1,x\n")
    with liop.Feed(node.owner_profile, every_seconds=0.3) as feed, ThreadPoolExecutor(1) as pool:
        deliveries = feed.follow(path, from_start=True)
        assert next(deliveries).rows == 1
        path.write_bytes(b"")
        following = pool.submit(next, deliveries)
        try:
            wait_for_more_batches(node, 4)
        finally:
            path.write_bytes(HEAD + b"b,2,x\n")
        assert following.result().rows == 1
        deliveries.close()
    assert ask(node)[0] == 4


def test_a_private_watchdog_wakes_whether_or_not_rows_came(node):
    with liop.Client(node.profile) as client, liop.Feed(node.owner_profile) as feed:
        updates = client.watch("ask", "SELECT COUNT(*) FROM readings", above=1, epsilon=EXACT)
        with contextlib.closing(updates):
            assert notice(updates) == "watching"
            feed.append([])
            assert next(updates).claims.batch.number == 1


class Arriving(io.RawIOBase):
    def __init__(self, *pieces):
        self.pieces = list(pieces)

    def read(self, _):
        if isinstance(piece := self.pieces.pop(0), BaseException):
            raise piece
        return piece


@pytest.mark.parametrize(
    ("last", "error"),
    [
        ([KeyboardInterrupt()], KeyboardInterrupt),
        ([b"c,wrong,x\n", b""], liop.InputError),
        ([b"c,3", b""], liop.InputError),
    ],
)
def test_rows_that_wait_for_their_turn_are_stored_when_the_feed_ends(node, last, error):
    with liop.Feed(node.owner_profile, every_seconds=3600) as feed:
        with pytest.raises(error):
            list(feed.pipe(Arriving(HEAD + b"a,1,x\n", b"b,2,x\n", *last)))
        assert feed.stored_rows == 2
    assert ask(node) == (4, 1)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("rows", [0, 3])
def test_a_feed_that_is_stopped_delivers_once_more_with_rows_or_without(node, stop, rows):
    command = [sys.executable, "-c", HEARING_HANGUPS, "feed", "--profile", node.owner_profile, "-"]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*command, "--every-seconds", "2"], **pipes) as feed:
        wait_for_more_batches(node, 1)
        time.sleep(0.85)  # into the part of a turn in which the pipe is not read
        feed.stdin.write(HEAD + b"".join(b"p%d,1,x\n" % n for n in range(rows)))
        before = len(batches(node))
        feed.send_signal(stop)
        assert f"rows stored: {rows}" in feed.stderr.read().decode()
    assert len(batches(node)) > before
    assert ask(node)[0] == 2 + rows


def test_a_wrong_row_ends_a_pipe_at_a_place_from_which_it_can_go_on(node, caplog):
    source = Arriving(HEAD + b"a,1,x\n", b"b,2,x\nc,wrong,x\n", b"d,4,x\n", b"")
    with liop.Feed(node.owner_profile) as feed, pytest.raises(liop.InputError, match="load"):
        list(feed.pipe(source))
    assert feed.stored_rows == 2
    assert "byte 27): nothing is stored from there on. Lines that had been read: 2" in caplog.text


@pytest.mark.parametrize("policy", [POLICY, screened_policy()], ids=["private", "screened"])
@pytest.mark.parametrize("good", [0, 1, 700])
@pytest.mark.parametrize(
    ("head", "row"),
    [
        (HEAD, 'p{},{},"two\r\nlines"\r\n\r\n'),
        (b"", '{{"host": "p{}", "load": "{}", "note": "x"}}\n'),
    ],
    ids=["csv", "json"],
)
def test_a_pipe_keeps_every_line_before_a_wrong_one(node, policy, good, head, row):
    start_afresh(node, policy)
    loads = [*[1] * good, "wrong", 2, "wrong too"]
    text = "".join(row.format(*one) for one in enumerate(loads)).encode()
    with liop.Feed(node.owner_profile) as feed, pytest.raises(liop.InputError, match="load"):
        list(feed.pipe(Arriving(head + text, b"")))
    assert feed.stored_rows == good


@pytest.mark.parametrize("policy", [POLICY, screened_policy()], ids=["private", "screened"])
def test_an_interrupt_loses_nothing_that_was_being_gathered(node, policy, monkeypatch):
    start_afresh(node, policy)
    ready = iter([True, True, False])
    monkeypatch.setattr("liop.owner.feeding.piping._is_ready", lambda *_, **__: next(ready))
    with liop.Feed(node.owner_profile) as feed, pytest.raises(KeyboardInterrupt):
        list(feed.pipe(Arriving(HEAD + b"a,1,x\n", KeyboardInterrupt())))
    assert feed.stored_rows == 1


def test_an_append_waits_as_long_with_no_rows_as_with_one(node, monkeypatch):
    waits = []
    monkeypatch.setattr(scheduling, "wait_out", lambda _, seconds: waits.append(seconds))
    with liop.Feed(node.owner_profile) as feed:
        feed.append([])
        feed.append(readings(1))
    assert waits == [0.13] * 2


@pytest.mark.parametrize("rows", [b"", b"a,1,x\n"])
@pytest.mark.parametrize("from_start", [True, False])
def test_the_first_batch_of_a_followed_file_is_padded(node, tmp_path, rows, from_start):
    (path := tmp_path / "log.csv").write_bytes(HEAD + rows)
    with liop.Feed(node.owner_profile, every_seconds=0.3) as feed, ThreadPoolExecutor(1) as pool:
        deliveries = feed.follow(path, from_start=from_start)
        following = pool.submit(next, deliveries)
        try:
            wait_for_more_batches(node, 1)
        finally:
            path.write_bytes(HEAD + rows + b"b,2,x\n")
        following.result()
        deliveries.close()
    assert batches(node)[0].stat().st_size > 5000


def test_a_linked_row_waits_two_turns_for_the_row_that_it_belongs_to(running, monkeypatch):
    tables = {"visits": [{"who": "a", "visit": 1}], "labs": [{"visit": 1, "level": 1}]}
    start_afresh(running, LINKED, tables)
    turns, original = [], Courier.deliver

    def deliver(courier, lots, tables=(), **options):
        if tables == ["labs"]:
            turns.append(len(lots))
            if len(turns) == 2:
                other.append({"visits": [{"who": "b", "visit": 2}]})
        return original(courier, lots, tables, **options)

    monkeypatch.setattr(Courier, "deliver", deliver)
    with (
        liop.Feed(running.owner_profile) as other,
        piping(running, "labs", first=b"visit,level\n2,5\n") as (_, deliveries),
    ):
        wait_for_more_batches(running, 4)
    assert turns[:3] == [0, 0, 1]
    assert [one.rows for one in deliveries.result()] == [1]


def test_a_linked_stream_makes_the_same_calls_with_rows_or_without(running, monkeypatch):
    tables = {"visits": [{"who": "a", "visit": 1}], "labs": [{"visit": 1, "level": 1}]}
    start_afresh(running, LINKED, tables)
    calls, original = [], Session.ask

    def recording(session, request, *rest, **options):
        calls.append(type(request).__name__)
        return original(session, request, *rest, **options)

    monkeypatch.setattr(Session, "ask", recording)
    with piping(running, "labs", first=b"visit,level\n1,5\n"):
        wait_for_more_batches(running, 5)
        turns = " ".join(calls).split("AppendBatch")[1:-1]
    assert set(turns) == {" AskHeads AskFeed "}
    with liop.Feed(running.owner_profile) as feed, pytest.raises(liop.InputError, match="no rows"):
        feed.append([])


def test_the_schedule_follows_from_its_start_alone(monkeypatch):
    clock = threading.local()
    monkeypatch.setattr(scheduling, "time", clock)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)

    def turns(reading_seconds):
        clock.now, times = 0.0, []
        schedule = Schedule(0.13, None)
        while clock.now < 1000:
            schedule.wait_to_read()
            clock.now += reading_seconds
            schedule.wait_to_send()
            times.append(round(clock.now, 6))
        return times

    idle = turns(0)
    assert idle == turns(0.4)
    assert set(turns(3)[:-1]) < set(idle), "a turn that is missed is skipped, and none is moved"
    assert (idle[0], round(idle[-1] - idle[-2], 3)) == (1, 30)


def test_a_table_is_full_at_a_secret_number_of_rows(running, monkeypatch):
    monkeypatch.setattr(row_noise, "spare_rows", lambda _: 123)
    start_afresh(running, POLICY)
    with liop.Feed(running.owner_profile) as feed:
        assert feed.append(readings(*[1] * 9752)).table_rows == 10_000 - 2 * 123
        with pytest.raises(liop.RefusedError, match="10,000 rows, spare ones included"):
            feed.append(readings(1))
        assert feed.append([]).rows == 0
        assert feed.replace(readings(*[1] * 10_000)).table_rows == 10_000
        with pytest.raises(liop.RefusedError, match="spare"):  # and not only when a row comes
            feed.append([])


def test_spare_rows_are_drawn_afresh_for_each_bundle():
    drawn = [int.from_bytes(row_noise.spare_by_table(POLICY)["readings"]) for _ in range(2000)]
    assert 18 < sum(abs(one - 320) for one in drawn) / len(drawn) < 22
    halved = parse_policy(PRIVATE.replace("400", "5000") + COLUMNS)
    assert [*row_noise.spare_by_table(halved), *row_noise.spare_by_table(halved, 2)] == ["readings"]


def test_the_sealed_people_cannot_be_appended_again(running):
    each = PRIVATE.replace('person = "host"', "each_row_is_one_person = true")
    start_afresh(running, parse_policy(each + COLUMNS))
    with liop.Feed(running.owner_profile) as feed:
        with pytest.raises(liop.InputError, match="count twice"):
            feed.append(readings(1, 2))
        assert feed.replace(readings(1, 2)).table_rows == 2

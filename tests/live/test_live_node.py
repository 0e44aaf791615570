"""Feeds and screened watchdogs, through a real parent and enclave."""

import asyncio
import contextlib
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import liop
from liop import limits
from liop.connection.loop import wait
from liop.connection.streaming import Replies
from liop.owner.feeding.batching import Delivery
from liop_protocol.session.messages import AskFeed
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from tests.support.gateway import mcp_client, serving
from tests.support.live import (
    TOTALS,
    eventually,
    live_node,
    notice,
    readings,
    screened_policy,
    second_node,
    start_afresh,
)
from tests.support.node import ask, kill
from tests.support.wasm import wat

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples/cpu_watch"
PEAK = "const peak = Math.max(...env.batch.map(r => r.load)); if (peak > 90) return {hot: true}"
SIZES = "return {fresh: env.batch.length, n: env.records.length}"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with live_node(tmp_path_factory.mktemp("live"), screened_policy()) as node:
        yield node


@pytest.fixture
def afresh(running):
    """Starts a new bundle. Gives an analyst and the owner's feed."""
    with contextlib.ExitStack() as stack:

        def start(dataset="", tool="", **options):
            start_afresh(running, screened_policy(dataset, tool))
            client = stack.enter_context(liop.Client(running.profile))
            return client, stack.enter_context(liop.Feed(running.owner_profile, **options))

        yield start


def watching(client, logic, **options):
    updates = client.watch("ask", logic, **options)
    assert notice(updates) == "watching"
    return contextlib.closing(updates)


def test_rows_are_appended_and_replaced_and_receipts_name_the_batch(running, afresh):
    client, feed = afresh()
    assert client.run("ask", TOTALS).claims.batch is None
    assert feed.append(readings(3, 4)).table_rows == 4
    result = client.run("ask", TOTALS)
    assert result.value == {"n": 4, "total": 10}
    assert liop.verify_receipt(result.receipt, running.profile).claims.batch.number == 1
    hosts = "return {hosts: new Set(env.records.map(r => r.host)).size}"
    assert client.run("ask", hosts).value == {"hosts": 2}
    with pytest.raises(liop.InputError, match="row 2, column 'load'"):
        feed.append(readings(5, "high"))
    assert feed.replace(readings(7, 8, 9)).batch == 2
    assert client.run("ask", TOTALS).value == {"n": 3, "total": 24}
    with pytest.raises(liop.RefusedError, match="only the dataset's owner"):
        ask(running.profile, AskFeed())


def test_a_large_delivery_and_a_frequent_feed_store_each_row_once(running, afresh, monkeypatch):
    client, feed = afresh()
    monkeypatch.setattr(limits, "BATCH_PLAINTEXT_BYTES", 20)  # one row
    cut, seen = Delivery.next_batch, set()

    def overtaken_once(delivery):
        rows = cut(delivery)
        if rows.delivery and rows.part not in seen:
            seen.add(rows.part)
            other.append(readings(100))
        return rows

    monkeypatch.setattr(Delivery, "next_batch", overtaken_once)
    with liop.Feed(running.owner_profile) as other:
        assert feed.append(readings(10, 20, 30)).batch == 6
    assert client.run("ask", TOTALS).value == {"n": 8, "total": 363}


@pytest.mark.slow
def test_a_long_delivery_ends_beside_a_frequent_feed_with_no_waste(running, afresh, tmp_path):
    _, feed = afresh()
    lines = (f"h{number},1,ok\n" for number in range(900_000))
    (tmp_path / "many.csv").write_text("host,load,note\n" + "".join(lines))
    with liop.Feed(running.owner_profile) as other, ThreadPoolExecutor(1) as thread:
        large, small = thread.submit(feed.append, tmp_path / "many.csv"), 0
        while not large.done():
            small += other.append(readings(1)).rows
            time.sleep(0.05)
    assert large.result().rows == 900_000
    assert feed.append(readings(1)).table_rows == 2 + 900_000 + small + 1
    folder = feed._sender.chain.signed_manifest.hash.hex()
    stored = sum(one.stat().st_size for one in running.state.glob(f"*.feed/{folder}/*.batch"))
    assert stored < 900_000 * 25 + small * 1000


@pytest.mark.slow
def test_killing_the_parent_mid_feed_loses_and_doubles_nothing(running, afresh, tmp_path):
    client, feed = afresh()
    other = liop.Feed(running.owner_profile)
    folder = feed._sender.chain.signed_manifest.hash.hex()
    killed = threading.Event()

    def stored():
        return len(list(running.state.glob(f"*.feed/{folder}/*.batch")))

    def keep_feeding(feed):
        sent = 0
        while not killed.is_set():
            sent += feed.append(readings(10)).rows
        return sent + feed.append(readings(10)).rows

    with other, ThreadPoolExecutor(2) as threads:
        feeds = [threads.submit(keep_feeding, one) for one in (feed, other)]
        try:
            while stored() < 4 and not any(one.done() for one in feeds):
                killed.wait(0.002)  # so that the kill tends to fall between store and reply
            kill(running.parent)
        finally:
            killed.set()
        running.recover()
        sent = sum(one.result() for one in feeds)
    expected = {"n": 2 + sent, "total": 3 + 10 * sent}
    here = eventually(lambda: client.run("ask", TOTALS), (liop.UnavailableError,))
    assert (here.value, stored()) == (expected, sent)

    with second_node(running, tmp_path / "second") as profile, liop.Client(profile) as far:
        there = far.run("ask", TOTALS)
        assert (there.value, there.claims.batch) == (expected, here.claims.batch)
        feed.append(readings(1))
        assert far.run("ask", TOTALS).value["n"] == sent + 3  # at once: the ledger names it
        with watching(far, PEAK) as updates:
            feed.append(readings(99))
            assert next(updates).value == {"hot": True}


def test_a_watchdog_wakes_for_new_rows_alone_and_keeps_its_state(running, afresh):
    client, feed = afresh("window_rows = 4")
    feed.append(readings(99))
    counting = "env.state.wakes = (env.state.wakes || 0) + 1; return {wakes: env.state.wakes}"
    with (
        watching(client, PEAK) as peaks,
        watching(client, SIZES) as sizes,
        watching(client, counting) as counts,
    ):
        for number, loads in enumerate([(5, 6), (7, 8, 95)], 1):
            feed.append(readings(*loads))
            assert next(sizes).value == {"fresh": len(loads), "n": 4}
            assert next(counts).value == {"wakes": number}
        claims = liop.verify_receipt(next(peaks).receipt, running.profile, logic=PEAK).claims
    assert (claims.event, claims.batch.number) == (1, 3)


def test_a_module_pushes_events_and_only_as_a_watchdog(afresh):
    client, feed = afresh()
    module = wat("""(module (import "liop" "push_event" (func $push (param i32 i32)))
      (memory (export "memory") 1) (data (i32.const 0) "78")
      (func (export "_start")
        (call $push (i32.const 0) (i32.const 1)) (call $push (i32.const 1) (i32.const 1))))""")
    with watching(client, module) as updates:
        feed.append(readings(1))
        events = [next(updates), next(updates)]
    assert [(one.claims.event, one.value) for one in events] == [(1, 7), (2, 8)]
    with pytest.raises(liop.RefusedError) as refusal:
        client.run("ask", module)
    assert refusal.value.rule is liop.Rule.GUARDIAN


def test_a_later_feed_follows_a_file_from_where_the_last_one_stopped(running, afresh, tmp_path):
    client, feed = afresh()
    path = tmp_path / "readings.csv"
    path.write_text("host,load,note\na,10,ok\n")
    next(feed.follow(path, from_start=True))
    with path.open("a") as file, liop.Feed(running.owner_profile) as later:
        print("b,20,ok", file=file, flush=True)
        deliveries = later.follow(path, from_start=True)
        assert next(deliveries).rows == 1
        print("c,high,ok", file=file, flush=True)
        with pytest.raises(liop.InputError, match=r"readings.csv \(the rows from byte 31\)"):
            next(deliveries)
    assert client.run("ask", TOTALS).value == {"n": 4, "total": 33}


def test_an_event_is_screened_and_a_refusal_ends_the_watch(afresh):
    client, feed = afresh()
    with watching(client, "return {said: env.batch[0].note}") as updates:
        feed.append(readings(1, note="a private remark"))
        with pytest.raises(liop.RefusedError) as refusal:
            next(updates)
    assert refusal.value.rule is liop.Rule.EGRESS
    assert "remark" not in str(refusal.value)


def test_silent_wakes_are_charged_too_and_the_owner_can_top_up(running, afresh):
    client, feed = afresh()
    spent = 100_000 - client.remaining()[0].wakes
    client, feed = afresh(tool=f"wake_budget = {spent + 2}")  # registering costs one too
    with watching(client, PEAK) as updates:
        feed.append(readings(1))
        while client.remaining()[0].wakes:
            time.sleep(0.02)
        feed.append(readings(99))
        with pytest.raises(liop.BudgetError, match="wakes"):
            next(updates)
    with liop.Owner(running.owner_profile) as owner:
        owner.top_up(running.analyst_key.public, tool="ask", field="*wakes", queries=5)
    assert client.remaining()[0].wakes == 5


def test_limits_on_number_and_lifetime_hold_and_cancelling_frees_a_place(afresh):
    client, _ = afresh(tool="max_watchdogs = 1")

    def register():
        with watching(client, PEAK):
            pass

    with eventually(lambda: watching(client, PEAK), (liop.BusyError,)):
        with pytest.raises(liop.BusyError, match="1 watchdogs"):
            register()
    eventually(register, (liop.BusyError,), seconds=30)
    client, _ = afresh(tool="max_watch_seconds = 0.2")
    with eventually(lambda: watching(client, PEAK, seconds=1e6), (liop.BusyError,)) as updates:
        assert list(updates) == []
    client, _ = afresh(tool="max_watchdogs = 0")
    with pytest.raises(liop.RefusedError, match="takes no watchdogs"):
        register()


def test_watchers_learn_that_heartbeats_stop_even_if_the_node_says_nothing(running, afresh):
    client, _ = afresh()
    with watching(client, PEAK) as updates:
        with liop.Feed(running.owner_profile, heartbeat_seconds=600):
            assert notice(updates) == "feed_running"
        assert notice(updates) == "feed_stopped"
        with liop.Feed(running.owner_profile, heartbeat_seconds=600) as feed:
            assert notice(updates) == "feed_running"
            wait(feed._sender._beat(1.0))  # a last one, and then no word from anybody
            assert notice(updates) == "feed_stopped"


def test_after_a_cut_the_client_registers_again_and_reports_the_gap(running, afresh):
    client, feed = afresh()
    with watching(client, SIZES) as updates:
        running.parent.stop()
        assert notice(updates) == "gap"
        running.recover()
        assert notice(updates) == "watching"
        feed.append(readings(1))
        assert next(updates).value == {"fresh": 1, "n": 3}
        start_afresh(running, screened_policy())
        assert [notice(updates), notice(updates)] == ["gap", "watching"]
        feed.append(readings(1, 2, 3))
        assert next(updates).value == {"fresh": 3, "n": 5}


def test_a_parent_that_drops_an_event_is_caught(afresh, monkeypatch):
    client, feed = afresh()
    honest = Replies.next

    async def dropping(self):
        await honest(self)
        await asyncio.to_thread(feed.append, readings(2))
        return await honest(self)

    with watching(client, SIZES) as updates:
        feed.append(readings(1))
        monkeypatch.setattr(Replies, "next", dropping)
        with pytest.raises(liop.VerificationError):
            next(updates)


@pytest.mark.slow
def test_the_example_fires_through_the_commands(running, tmp_path):
    def liop_command(*words, **options):
        command = [sys.executable, "-m", "liop_cli", *map(str, words)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)

    policy = (EXAMPLE / "policy.toml").read_text().replace('name = "machine"', 'name = "readings"')
    start_afresh(running, parse_policy(policy), EXAMPLE / "start.csv")
    logic, receipts = EXAMPLE / "passes.js", tmp_path / "receipts"
    watch = ["watch", "--profile", running.profile, "cpu", logic, "--input", "percent=90"]
    with liop_command(*watch, "--events", 1, "--json", "--receipts", receipts) as watcher:
        try:
            assert json.loads(watcher.stdout.readline())["notice"] == "watching"
            sample = [sys.executable, EXAMPLE / "sample.py", "--samples", "1", "--seconds", "0.1"]
            real = subprocess.run(sample, capture_output=True, text=True, check=True).stdout
            feed = ["feed", "--profile", running.owner_profile, "-"]
            with liop_command(*feed, stdin=subprocess.PIPE) as feeder:
                said, _ = feeder.communicate(real + "2030-01-01T00:00:00Z,97.5\n")
            assert (feeder.returncode, said.splitlines()[-1][-12:]) == (0, "3 in service")
            lines = [json.loads(line) for line in watcher.stdout]
        except BaseException:
            watcher.kill()
            raise
    assert (watcher.returncode, lines[-1]["result"]) == (0, {"passed": True})
    (saved,) = receipts.iterdir()
    liop.verify_receipt(liop.Receipt.load(saved), running.profile, logic=logic.read_text())


async def test_an_event_between_two_mcp_calls_is_kept(running, afresh, monkeypatch):
    monkeypatch.setattr("liop_gateway.limits.MAX_WAIT_SECONDS", 0.2)
    _, feed = afresh()
    call = {"tool": "LiopWatch", "arguments": {"tool": "ask", "arguments": {"payload": PEAK}}}
    updates = []
    async with serving(running.profile) as url, mcp_client(url) as client:
        while call:
            result = await client.call_tool(call["tool"], call["arguments"])
            call, news = result.structured_content.get("next"), result.structured_content["updates"]
            if news and not updates:
                await asyncio.to_thread(feed.append, readings(99))
            updates += news
    assert [update.get("event") for update in updates] == [None, {"hot": True}]
    assert result.structured_content["ended_by"] == "events"


async def test_an_mcp_client_gets_events_as_notifications(running, afresh):
    _, feed = afresh()
    heard = []

    async def on_progress(progress, total, message):
        heard.append(json.loads(message))
        if len(heard) < 3:  # so the call is still open when each one arrives
            await asyncio.to_thread(feed.append, readings(99))

    call = {"tool": "ask", "arguments": {"payload": PEAK}, "events": 2}
    async with serving(running.profile) as url, mcp_client(url) as client:
        result = await client.call_tool("LiopWatch", call, progress_callback=on_progress)
        quiet = await client.call_tool("LiopWatch", call | {"seconds": 0.2})
        outside = await client.call_tool("LiopWatch", {"tool": "echo", "arguments": {"text": ""}})
    updates = result.structured_content["updates"]
    assert [update.get("event") for update in updates] == [None, {"hot": True}, {"hot": True}]
    assert heard[:2] == updates[:2]
    for saved in result.meta["liop/receipts"]:
        liop.verify_receipt(liop.Receipt.from_json(json.dumps(saved)), running.profile, logic=PEAK)
    assert quiet.structured_content["ended_by"] == "seconds"
    assert "takes no watchdogs" in outside.content[0].text

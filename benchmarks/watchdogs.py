"""What live data and watchdogs cost, on Linux: python benchmarks/watchdogs.py"""

import asyncio
import os
import statistics
import tempfile
import time
from pathlib import Path

import grpc

import liop
from liop_protocol.liop_pb2 import LogicRequest, LogicResponse
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from liop_simulator.node import SimulatedNode

POLICY = """
[dataset]
name = "machine"
{window}
[columns.load]
type = "decimal"
[tools.cpu]
mode = "screened"
unsafe_any_logic = true
query_budget_per_field = 1000000
small_table_threshold = 0
max_watchdogs = 1000
[workers]
idle_seconds = 3600
"""
QUERY = "return {peak: env.records.reduce((most, r) => Math.max(most, r.load), 0)}"
WATCHDOG = "if (env.batch.some(r => r.load > 90)) return {passed: true}"
WINDOW_ROWS = 1000
SLEEPERS = 1000
ROUNDS = 40
IDLE_SECONDS = 15


def policy(window=""):
    return parse_policy(POLICY.format(window=window))


def rows(count):
    return [{"load": number % 80} for number in range(count)]


def report(what, figure):
    print(f"{what:<64}{figure}", flush=True)


def timed_feed(profile):
    """A feed that notes when each delivery, once it has been read, leaves and is done."""
    feed = liop.Feed(profile)
    send_all = feed._sender.send_all

    def timed(*delivery):
        feed.sent_at = time.perf_counter()
        mark = send_all(*delivery)
        feed.took = time.perf_counter() - feed.sent_at
        return mark

    feed._sender.send_all = timed
    return feed


def usage(node):
    """CPU seconds and resident megabytes of the parent and the enclave's main process."""
    seconds = megabytes = 0
    for child in (node.parent, node.enclave):
        fields = Path(f"/proc/{child.process.pid}/stat").read_text().rpartition(")")[2].split()
        seconds += (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        megabytes += int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 1e6
    return seconds, megabytes


async def idle(node):
    before, _ = usage(node)
    await asyncio.sleep(IDLE_SECONDS)
    after, megabytes = usage(node)
    return after - before, megabytes


async def arrival(updates):
    event = await anext(updates)
    assert event.value == {"passed": True}
    return time.perf_counter()


async def latency(client, feed):
    updates, queries, events = client.watch("cpu", WATCHDOG), [], []
    await anext(updates)
    for _ in range(ROUNDS):
        arrived, _ = await asyncio.gather(
            arrival(updates), asyncio.to_thread(feed.append, [{"load": 95}])
        )
        events.append(arrived - feed.sent_at)
        await client.run("cpu", QUERY)  # an ordinary query finds its table loaded
        start = time.perf_counter()
        await client.run("cpu", QUERY)
        queries.append(time.perf_counter() - start)
    await updates.aclose()
    query, event = statistics.median(queries), statistics.median(events)
    report(f"an ordinary query on {WINDOW_ROWS:,} rows, median", f"{query * 1000:.1f} ms")
    report("from sealing a batch to its verified event, median", f"{event * 1000:.1f} ms")
    report("  in ordinary queries (target: 5)", f"{event / query:.1f}")


class ThreadlessReplies:
    """The SDK gives each watch a thread, and a thousand of those would crowd the node out."""

    def __init__(self, channel, request):
        codecs = LogicRequest.SerializeToString, LogicResponse.FromString
        call = channel.unary_stream("/liop.v1.LogicMesh/ExecuteLogic", *codecs)(request)
        self.next, self.close = call.read, call.cancel

    async def is_ready_by(self, _):
        return True


async def sleepers(node, client, feed, channel):
    client._connection._transport.stream = lambda request: ThreadlessReplies(channel, request)
    cpu_without, memory_without = await idle(node)
    watches = [client.watch("cpu", WATCHDOG, inputs={"n": n}) for n in range(SLEEPERS)]
    for updates in watches:
        await anext(updates)
    cpu_with, memory_with = await idle(node)
    report(f"CPU in {IDLE_SECONDS} idle seconds, with no watchdog", f"{cpu_without:.2f} s")
    report(f"  with {SLEEPERS:,} asleep", f"{cpu_with:.2f} s")
    report("  memory that they add (target: 100 MB)", f"{memory_with - memory_without:.0f} MB")
    await asyncio.to_thread(feed.append, [{"load": 95}])
    last = max(await asyncio.gather(*map(arrival, watches)))
    report("  from one batch to the last of their events", f"{last - feed.sent_at:.1f} s")
    for updates in watches:
        await updates.aclose()


def appends(node):
    for size in (1000, 1_000_000):
        node.seal(rows(size), policy(), drop_fed_rows=True)
        node.unlock()
        with timed_feed(node.owner_profile) as feed:
            took = [feed.append(rows(100)) and feed.took for _ in range(ROUNDS // 2)]
        report(
            f"appending 100 rows to {size:,}, median", f"{statistics.median(took) * 1000:.1f} ms"
        )


async def watchdogs(node):
    async with (
        liop.AsyncClient(node.profile) as client,
        grpc.aio.insecure_channel(node.address) as channel,
    ):
        with timed_feed(node.owner_profile) as feed:
            await latency(client, feed)
            await sleepers(node, client, feed, channel)


if __name__ == "__main__":
    windowed = policy(f"window_rows = {WINDOW_ROWS}")
    with (
        tempfile.TemporaryDirectory() as state,
        SimulatedNode(rows(WINDOW_ROWS), windowed, state) as node,
    ):
        asyncio.run(watchdogs(node))
        appends(node)

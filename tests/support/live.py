"""A small live table of readings, and logic that is cheap to run on it."""

import contextlib
import copy
import time
from unittest import mock

import liop
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from liop_simulator.node import SimulatedNode

COLUMNS = """
[columns.host]
type = "text"
tier = "forbidden"
[columns.load]
type = "decimal"
min = 0
max = 100
scale = 2
[columns.note]
type = "text"
[workers]
count = 1
"""
SCREENED = """
[dataset]
name = "readings"
{dataset}
[tools.ask]
mode = "screened"
unsafe_any_logic = true
query_budget_per_field = 100000
small_table_threshold = 0
{tool}
"""
PRIVATE = """
[dataset]
name = "readings"
person = "host"
max_rows = 400
[budget]
epsilon = 100000
[tools.ask]
mode = "private"
"""
TOTALS = "return {n: env.records.length, total: env.records.reduce((s, r) => s + r.load, 0)}"


def screened_policy(dataset="", tool=""):
    return parse_policy(SCREENED.format(dataset=dataset, tool=tool) + COLUMNS)


def private_policy():
    return parse_policy(PRIVATE + COLUMNS)


def readings(*loads, note="ok", first_host=0):
    return [
        {"host": f"h{number}", "load": load, "note": note}
        for number, load in enumerate(loads, first_host)
    ]


def live_node(state, policy, **options):
    settings = {"poll_seconds": 0.2} | options.pop("parent_settings", {})
    return SimulatedNode(readings(1, 2), policy, state, parent_settings=settings, **options)


def start_afresh(node, policy, data=None):
    """A new bundle, and with it a new chain of batches. It may have other tools and columns."""
    with mock.patch.object(node, "_unsafe_forget_options", True):
        node.seal(data or readings(1, 2), policy, drop_fed_rows=True)
    with mock.patch.object(node, "_unsafe_accept_ledger", True):
        node.unlock()


def notice(updates):
    update = next(updates)
    assert isinstance(update, liop.Notice), update
    return update.kind


def eventually(attempt, errors=(AssertionError,), seconds=60):
    deadline = time.monotonic() + seconds
    while True:
        try:
            return attempt()
        except errors:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.05)


@contextlib.contextmanager
def second_node(node, state):
    """Another enclave and parent on the same bundle and ledger. Yields the analyst's profile."""
    state.mkdir()
    for name in ("root", "owner.key", "analyst.key"):
        (state / name).symlink_to(node.state / name)
    twin = copy.copy(node)
    twin.state, twin.address, twin.enclave, twin.parent = state, "127.0.0.1:0", None, None
    twin.enclave_socket = node.enclave_socket.with_name("second")
    twin._stack = contextlib.ExitStack()
    try:
        twin._start_enclave()
        twin._start_parent()
        twin.unlock()
        yield twin._profile("analyst.key")
    finally:
        twin.stop()

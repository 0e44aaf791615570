"""A fold refuses what a seal of the same rows would."""

import contextlib

import pytest

import liop
from liop_simulator.node import SimulatedNode
from tests.support.live import parse_policy

POLICY = """
version = 2
dataset = { name = "people", person = "ssn", max_rows = 50 }
columns.ssn = { type = "text", tier = "forbidden" }
columns.home = { type = "text", tier = "forbidden", key = false }
workers.count = 1
tools.ask.mode = "screened"
"""
PRIVATE = POLICY.replace("screened", "private") + "budget.epsilon = 10\n"

pytestmark = pytest.mark.slow


def test_a_folder_must_not_hold_the_sealed_file(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    (file := logs / "people.csv").write_text("ssn,home\n1,a\n")

    def fold(folder):
        granting = f'tools.ask.capabilities = ["logs"]\ncapabilities.logs.folder = "{folder}"'
        return liop.fold(node.owner_profile, parse_policy(POLICY + granting), node.bundle)

    with SimulatedNode(file, parse_policy(POLICY), tmp_path / "state") as node:
        with pytest.raises(liop.InputError, match="people.csv, which logic must not read"):
            fold(logs)
        moved = logs.rename(tmp_path / "moved")
        with pytest.raises(liop.InputError, match="people.csv, which logic must not read"):
            fold(moved)
        (moved / "people.csv").unlink()
        assert fold(moved).rows == 1


def test_a_key_must_be_one_persons(tmp_path):
    keyed = parse_policy(PRIVATE.replace("key = false", "key = true"))
    rows = [{"ssn": ssn, "home": "a"} for ssn in "123"]
    with SimulatedNode(rows, parse_policy(PRIVATE), tmp_path) as node:
        with pytest.raises(liop.InputError, match="people share a value"):
            liop.seal(rows, keyed, node.owner_key, tmp_path / "sealed")
        with pytest.raises(liop.InputError, match="people share a value"):
            liop.fold(node.owner_profile, keyed, node.bundle)


@pytest.mark.parametrize("way", ["fold", "fold without", "seal"])
def test_no_private_tool_gets_rows_that_a_window_once_chose(tmp_path, way):
    windowed = parse_policy(POLICY.replace("max_rows", "window_rows = 3, max_rows"))
    rows = [{"ssn": ssn, "home": ssn} for ssn in "12345"]
    (ids := tmp_path / "ids.txt").write_text("5\n")
    with SimulatedNode(rows[:2], windowed, tmp_path / "state") as node:

        def fold(text, output, **options):
            policy = parse_policy(text)
            return liop.fold(node.owner_profile, policy, output, drop_fed_values=True, **options)

        assert fold(PRIVATE, tmp_path / "early.liop").rows == 2
        with liop.Feed(node.owner_profile) as feed:
            feed.append(rows[2:])
        if way == "seal":
            node.seal(rows[:2], parse_policy(POLICY))
        else:
            fold(POLICY, node.bundle, without=ids if way == "fold without" else None)
        node.unlock()
        with pytest.raises(liop.InputError, match="has been full"):
            fold(PRIVATE, node.bundle)
        with pytest.raises(liop.InputError, match="has been full"):
            node.seal(rows[:2], parse_policy(PRIVATE))


@pytest.mark.parametrize(
    ("select", "is_refused"),
    [
        ("SELECT ssn, first(home) AS home FROM people GROUP BY ssn", True),
        ("SELECT ssn, home FROM people ORDER BY ssn", True),
        ("SELECT ssn, home FROM people WHERE home <> 'c'", False),
    ],
)
def test_no_private_tool_gets_rows_that_were_sealed_unsorted(tmp_path, select, is_refused):
    (file := tmp_path / "people.csv").write_text("ssn,home\n1,a\n1,b\n2,c\n")
    source = f'source.select = "{select}"\n'
    with SimulatedNode(file, parse_policy(POLICY + source), tmp_path / "state") as node:
        refusal = pytest.raises(liop.InputError, match="joins, groups or sorts")
        with refusal if is_refused else contextlib.nullcontext():
            assert liop.fold(node.owner_profile, parse_policy(PRIVATE + source), node.bundle).rows

"""A fold refuses what a seal of the same rows would."""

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
    private = POLICY.replace("screened", "private") + "budget.epsilon = 10\n"
    keyed = parse_policy(private.replace("key = false", "key = true"))
    rows = [{"ssn": ssn, "home": "a"} for ssn in "123"]
    with SimulatedNode(rows, parse_policy(private), tmp_path) as node:
        with pytest.raises(liop.InputError, match="people share a value"):
            liop.seal(rows, keyed, node.owner_key, tmp_path / "sealed")
        with pytest.raises(liop.InputError, match="people share a value"):
            liop.fold(node.owner_profile, keyed, node.bundle)

"""No slip with the ledger's file or the dataset's name refills a budget."""

import contextlib
import shutil
import sqlite3
import subprocess
import sys

import msgspec
import pytest

import liop
from liop.owner.ledger_memory import LedgerMemory
from liop_cli.main import main
from liop_protocol.stored.dataset import Dataset
from liop_protocol.stored.ledger import SeenHead
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from liop_simulator.node import SimulatedNode
from tests.support.bundles import POLICY, sealed_bytes, split
from tests.support.fleet import wait_for
from tests.support.node import kill
from tests.support.wasm import printing

FLAG = "--unsafe-accept-ledger"
TOOLS = '[tools.apart]\nmode = "screened"\nledger_path = "apart.db"\n[workers]\ncount = 1\n'


def spend(profile):
    with liop.Client(profile) as client:
        client.run("analyze", printing(b'{"count":1}'), columns=["age"])


def left(profile):
    with liop.Client(profile) as client:
        return client.remaining()[0].queries["age"]


def back_up(ledger, copy):
    with contextlib.closing(sqlite3.connect(ledger)) as source:
        with contextlib.closing(sqlite3.connect(copy)) as target:
            source.backup(target)


def test_unlock_refuses_each_wrong_ledger_until_told_otherwise(tmp_path, capsys, monkeypatch):
    with SimulatedNode([{"age": 30}], parse_policy(POLICY + TOOLS), tmp_path / "state") as node:

        def owner(command, *flags):
            if command == "unlock":
                flags = (str(node.bundle), "--unsafe-allow-simulated", *flags)
            code = main([command, "--profile", str(node.owner_profile), *flags])
            return code, capsys.readouterr().err

        def restart_parent(folder, *copies):
            for name in copies:
                (tmp_path / folder).mkdir(exist_ok=True)
                back_up(node.state / name, tmp_path / folder / name)
            node._parent_settings["ledger"] = str(tmp_path / folder / "ledger.db")
            node._start_parent()

        def unlock_until_linked(*flags):
            def attempt():
                result = owner("unlock", *flags)
                return result[0] != 1 and result

            return wait_for(attempt)

        spend(node.profile)  # which the owner has not seen
        monkeypatch.chdir(tmp_path)

        restart_parent("another folder")
        code, message = unlock_until_linked()
        assert code == 4 and "which this enclave has read" in message
        assert owner("audit")[0] == owner("budget")[0] == 4

        kill(node.enclave)
        node._start_enclave()
        code, message = unlock_until_linked()
        assert code == 4 and "the node's ledger lacks entry 0" in message and FLAG in message
        with pytest.raises(liop.RefusedError, match="locked"):
            left(node.profile)

        restart_parent("without the tool's file", "ledger.db")
        code, message = unlock_until_linked()
        assert code == 4 and "the ledger apart.db lacks" in message

        restart_parent("state")
        assert unlock_until_linked() == (0, "")
        assert left(node.profile) == 24

        # A node that something else unlocked, on a ledger that lacks what this owner saw.
        memory = LedgerMemory(node.owner_key, simulated=True)
        memory.remember(node.sealed.manifest, {"": SeenHead(9, bytes(32))})
        code, message = owner("audit")
        assert code == 4 and "lacks entry 8" in message
        with pytest.raises(liop.VerificationError, match="lacks entry 8"):
            liop.Feed(node.owner_profile)
        with pytest.raises(liop.VerificationError, match="lacks entry 8"):
            liop.fold(node.owner_profile, node.policy, tmp_path / "folded.liop")
        assert owner("audit", FLAG) == owner("audit") == (0, "")


@pytest.mark.slow
def test_an_audit_does_not_pass_a_ledger_that_was_deleted(tmp_path, capsys):
    state, policy = tmp_path / "state", parse_policy(POLICY + "[workers]\ncount = 1")
    with SimulatedNode([{"age": 30}], policy, state) as node:
        spend(node.profile)
    for path in state.glob("ledger.db*"):
        path.unlink()
    # Whoever unlocks it has lost their memory of it, as with KMS. The owner who audits has not.
    memory = state / "owner.key.ledgers"
    remembered = memory.read_bytes()
    memory.unlink()
    with SimulatedNode([{"age": 30}], policy, state) as node:
        memory.write_bytes(remembered)
        assert main(["audit", "--profile", str(node.owner_profile)]) == 4
    assert "lacks entry" in capsys.readouterr().err


@pytest.mark.slow
def test_sim_refuses_an_older_ledger_and_a_new_name(tmp_path):
    state, data, policy = tmp_path / "state", tmp_path / "tiny.csv", tmp_path / "policy.toml"
    data.write_text("age\n30\n")
    policy.write_text(POLICY + "[workers]\ncount = 1")
    command = ["sim", data, "--policy", policy, "--state", state, "--listen", "127.0.0.1:0"]
    sim = subprocess.Popen([sys.executable, "-m", "liop_cli", *command], stdout=subprocess.DEVNULL)
    try:
        wait_for((state / "profile.toml").exists)
        back_up(state / "ledger.db", tmp_path / "backup.db")
        spend(state / "profile.toml")
        wait_for(lambda: '"length": 2' in (state / "owner.key.ledgers").read_text())
    finally:
        sim.terminate()
        sim.wait()

    shutil.copy(tmp_path / "backup.db", state / "ledger.db")
    with pytest.raises(liop.VerificationError, match="state/ledger.db: .*lacks entry 1"):
        SimulatedNode(data, policy, state).__enter__()
    with SimulatedNode(data, policy, state, unsafe_accept_ledger=True) as node:
        assert left(node.profile) == 25
        with liop.Owner(node.owner_profile) as owner:
            owner.revoke("anyone")

    # The policy is as it was, and a start seals it anew.
    liop.grant(policy, "anyone")
    with SimulatedNode(data, policy, state) as node:
        spend(liop.Profile.load(node.profile).replace(key_file=None))
        renamed = parse_policy(policy.read_text().replace("tiny", "tiny_final"))
        node.policy, node.sealed = renamed, node.seal(data, renamed)
        with pytest.raises(liop.InputError, match='set name = "tiny"'):
            node.unlock()
    held = node.bundle.read_bytes()
    with pytest.raises(liop.InputError, match="has served tiny"):
        SimulatedNode(data, renamed, state).__enter__()
    assert node.bundle.read_bytes() == held


@pytest.fixture
def key_file(tmp_path):
    liop.create_key(tmp_path / "keys" / "owner.key")
    return tmp_path / "keys" / "owner.key"


def memory_of(key_file):
    return LedgerMemory(liop.load_key(key_file), simulated=False)


def manifest_of(key_file):
    return split(sealed_bytes(liop.load_key(key_file)))[0].manifest.open()


@pytest.mark.parametrize("move", ["key alone", "folder, to another user", "link"])
def test_the_memory_follows_the_key(key_file, tmp_path, monkeypatch, move):
    heads = {"": SeenHead(7, bytes(32))}
    memory_of(key_file).remember(manifest_of(key_file), heads)
    moved = tmp_path / "elsewhere.key"
    if move == "key alone":
        shutil.copy(key_file, moved)
    else:
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another home"))
        moved.symlink_to(key_file)
        if move != "link":
            moved = key_file.parent.rename(tmp_path / "moved") / key_file.name
    assert memory_of(moved).recall("tiny").heads == heads


def test_a_command_that_finishes_late_does_not_set_the_memory_back(key_file):
    memory, manifest = memory_of(key_file), manifest_of(key_file)
    for length in (7, 5):
        memory.remember(manifest, {"": SeenHead(length, bytes(32))})
    assert memory.recall("tiny").heads[""].length == 7


def test_a_damaged_memory_is_not_taken_for_an_empty_one(key_file):
    key_file.with_name("owner.key.ledgers").write_text('{"liop_ledgers": 1, "own')
    with pytest.raises(liop.InputError, match=r"owner\.key\.ledgers.*damaged"):
        memory_of(key_file).recall("tiny")


def test_no_other_name_gets_a_budget_of_its_own_unasked(key_file, tmp_path):
    def manifest(name, *columns):
        declared = "".join(f'{column} = {{ type = "integer" }}\n' for column in columns)
        text = f'[dataset]\nname = "{name}"\n[columns]\n{declared}[tools.t]\nmode = "screened"'
        rows = [dict.fromkeys(columns, 1)]
        return liop.seal(rows, parse_policy(text), key_file, tmp_path / name).manifest

    memory = memory_of(key_file)
    memory.remember(manifest("patients", "id", "age", "cost", "ward"), {})
    export = manifest("export", "studiennr", "alter", "kosten", "station")
    with pytest.raises(liop.InputError, match=f'name = "patients".*another key.*{FLAG}'):
        memory.check(export)
    memory.remember(export, {}, afresh=True)  # as an unlock with the flag does
    memory.check(export)


def test_a_renamed_table_does_not_refill_its_fields(key_file):
    def manifest(*tables, mode="screened"):
        real, columns = manifest_of(key_file), {"age": {"type": "integer"}}
        described = {"name": "tiny", "tables": {name: {"columns": columns} for name in tables}}
        tools = {"t": msgspec.structs.replace(real.tools["analyze"], mode=mode)}
        return msgspec.structs.replace(
            real, dataset=msgspec.convert(described, Dataset), tools=tools
        )

    memory = memory_of(key_file)
    memory.remember(manifest("people", "visits"), {})
    memory.check(manifest("people", "visits", "staff"))
    memory.check(manifest("people", "visits_final", mode="private"))
    with pytest.raises(liop.InputError, match=r"visits\.age of tiny is now visits_final\.age"):
        memory.check(manifest("people", "visits_final"))


def test_a_renamed_tool_or_column_does_not_refill_its_queries(key_file):
    def manifest(tools, columns, mode="screened"):
        real = manifest_of(key_file)
        table = {"columns": {name: {"type": "integer"} for name in columns.split()}}
        tool = msgspec.structs.replace(real.tools["analyze"], mode=mode)
        dataset = msgspec.convert({"name": "tiny", "tables": {"tiny": table}}, Dataset)
        return msgspec.structs.replace(
            real, dataset=dataset, tools=dict.fromkeys(tools.split(), tool)
        )

    memory = memory_of(key_file)
    memory.remember(manifest("a b", "id age"), {})
    memory.check(manifest("a b c", "id age cost"))
    memory.check(manifest("a", "id"))
    memory.check(manifest("c", "id years", mode="private"))  # epsilon follows no such name
    with pytest.raises(liop.InputError, match="tool b of tiny is now c"):
        memory.check(manifest("a c", "id age"))
    with pytest.raises(liop.InputError, match="field age of tiny is now years"):
        memory.check(manifest("a b", "id years"))


@pytest.mark.slow
@pytest.mark.parametrize("change", ["append", "replace"])
def test_a_backup_from_before_a_delivery_does_not_pass_for_the_node(tmp_path, change):
    state, policy = tmp_path / "state", parse_policy(POLICY + "[workers]\ncount = 1")
    with SimulatedNode([{"age": 30}], policy, state) as node:
        back_up(node.ledger, tmp_path / "backup.db")
        node._looking_owner.close()
        node._looking_owner = None  # as on a real node, where only the feed looks
        with liop.Feed(node.owner_profile) as feed:
            getattr(feed, change)([{"age": 31}])
    shutil.copy(tmp_path / "backup.db", node.ledger)
    shutil.rmtree(f"{node.bundle}.feed")
    with pytest.raises(liop.VerificationError, match="whatever was fed"):
        SimulatedNode([{"age": 30}], policy, state, drop_fed_rows=True).__enter__()


@pytest.mark.slow
def test_a_stale_copy_of_the_bundle_does_not_bring_back_a_removed_person(tmp_path, capsys):
    state, policy = tmp_path / "state", parse_policy(POLICY + "[workers]\ncount = 1")
    with SimulatedNode([{"age": 30}, {"age": 40}], policy, state) as node:
        stale = node.bundle.read_bytes()
    with SimulatedNode([{"age": 30}], policy, state) as node:
        node.bundle.write_bytes(stale)
        newest = f"min_dataset_version = {node.sealed.manifest.dataset_version}"
        node.owner_profile.write_text(node.owner_profile.read_text().replace(newest, ""))
        unlock = ["unlock", str(node.bundle), "--profile", str(node.owner_profile)]
        unlock += ["--unsafe-allow-simulated"]
        assert main(unlock) == 2 and "--unsafe-serve-older" in capsys.readouterr().err
        kill(node.enclave)
        node._start_enclave()
        wait_for(lambda: main([*unlock, "--unsafe-serve-older"]) == 0)
        assert main(unlock) == 0  # it is now the last one served


def test_a_simulation_does_not_take_over_a_real_key_and_bundle(tmp_path):
    assert main(["keygen", "-o", str(tmp_path / "owner.key")]) == 0
    rows, policy = [{"age": 30}], parse_policy(POLICY)
    liop.seal(rows, policy, tmp_path / "owner.key", tmp_path / "bundle.liop")
    with pytest.raises(liop.InputError, match="a real node's files"):
        SimulatedNode(rows, policy, tmp_path).__enter__()

"""The frozen samples of checkpoints, revocations, the owner's memory and the list of images."""

import shutil

import pytest
from msgspec.structs import replace

import liop
from liop.owner.ledger_memory import LedgerMemory
from liop.owner.listing import read_image_list
from liop_enclave.ledger.accounts import Account
from liop_enclave.ledger.chain import Ledger
from liop_enclave.ledger.stores import ParentStore
from liop_parent.sqlite_store import SqliteStore
from liop_parent.storage import LedgerServer
from liop_protocol.stored.manifest import dataset_id
from liop_protocol.unmeasured.trusted.sealing import ledger_key
from tests.support.shared import ROOT

V1, FROZEN = ROOT / "tests/samples/v1", ROOT / "tests/samples/ledger-and-images"


async def test_the_ledger_resumes_from_the_head_that_the_owner_remembers(tmp_path):
    for sample in (V1 / "owner.key", FROZEN / "owner.key.ledgers", FROZEN / "ledger.db"):
        shutil.copy(sample, tmp_path)
    owner, analyst = liop.load_key(tmp_path / "owner.key"), liop.load_key(V1 / "analyst.key").public
    seen = LedgerMemory(owner, simulated=True).recall("sample").heads[""]
    server = LedgerServer(SqliteStore(tmp_path / "ledger.db"), [])
    store = ParentStore(
        lambda method, body: server.handlers[method](body), dataset_id(owner.public_bytes, "sample")
    )
    ledger = Ledger(store, ledger_key(owner, "sample"), "", 1, int)
    await ledger.resume(seen)
    server.close()
    assert ledger.books.length == seen.length == 3
    assert ledger.accounts.spent(Account(analyst)) == 500_000
    assert ledger.accounts.revoked_through(analyst, "ask") == 1798519702832


def test_a_receipt_verifies_after_its_list_of_images_expired():
    profile = liop.Profile.load(FROZEN / "profile.toml")
    listed = read_image_list(FROZEN / "bundle.liop.images", profile.owner_key, profile.dataset)
    verified = liop.verify_receipt(liop.Receipt.load(FROZEN / "receipt.json"), profile)
    assert listed.version == profile.min_image_list_version
    assert listed.images == ({"pcr0": verified.document.pcrs[0].hex()},)


def test_the_memory_of_format_3_holds_a_seal_a_chain_and_an_issuer(tmp_path):
    for sample in (V1 / "owner.key", ROOT / "tests/samples/memory-3/owner.key.ledgers"):
        shutil.copy(sample, tmp_path)
    memory = LedgerMemory(liop.load_key(tmp_path / "owner.key"), simulated=True)
    keys, seals = memory.recall("tiny").account_keys, memory.seals("tiny")
    assert keys.tools["analyze"].ledger_path == "apart.db"
    assert keys.issuers == {"https://a.example": {"urn:liop:mesh:api": "corp"}}
    assert (seals.highest_version, seals.fallbacks) == (1798753652800, {"tiny": {"select": ""}})
    assert seals.withdrawn == bytes(range(1, 17))


def test_the_memory_of_format_4_holds_a_draft_that_was_served(tmp_path):
    for sample in (V1 / "owner.key", ROOT / "tests/samples/memory-4/owner.key.ledgers"):
        shutil.copy(sample, tmp_path)
    memory = LedgerMemory(liop.load_key(tmp_path / "owner.key"), simulated=True)
    assert memory.recall("readings").drafts == ("1" * 32,)


def test_the_memory_of_format_5_holds_the_keys_of_withdrawn_rows(tmp_path):
    for sample in (V1 / "owner.key", ROOT / "tests/samples/memory-5/owner.key.ledgers"):
        shutil.copy(sample, tmp_path)
    memory = LedgerMemory(liop.load_key(tmp_path / "owner.key"), simulated=True)
    assert memory.withdrawn_keys("clinic") == b"visit 01visit 02"


def test_the_memory_of_format_6_keeps_a_revoked_agent_out(tmp_path):
    for sample in (V1 / "owner.key", ROOT / "tests/samples/memory-6/owner.key.ledgers"):
        shutil.copy(sample, tmp_path)
    agent, policy = liop.load_key(V1 / "analyst.key").public, liop.load_policy(V1 / "policy.toml")
    policy.tools["analyze"] = replace(policy.tools["analyze"], allow=(agent,))
    sealed = liop.seal(V1 / "rows.csv", policy, tmp_path / "owner.key", tmp_path / "new.liop")
    assert any(f"you revoked {agent}" in warning for warning in sealed.warnings)


def test_the_memory_of_format_7_knows_the_version_that_was_last_served(tmp_path):
    for sample in (V1 / "owner.key", ROOT / "tests/samples/memory-7/owner.key.ledgers"):
        shutil.copy(sample, tmp_path)
    key, rows, policy = liop.load_key(tmp_path / "owner.key"), V1 / "rows.csv", V1 / "policy.toml"
    older = liop.seal(rows, policy, key, tmp_path / "older.liop", version=6).manifest
    with pytest.raises(liop.InputError, match="7 has been served"):
        LedgerMemory(key, simulated=True).check_not_older(older)

"""A bundle shows its dictionary while it is locked, so each draft that is sealed is charged."""

import shutil

import pytest
from msgspec.structs import replace

import liop
from liop.owner.ledger_memory import LedgerMemory
from liop_protocol.stored.policy import Draft, Tool
from liop_simulator.node import SimulatedNode
from tests.support.bundles import opened
from tests.support.live import COLUMNS, PRIVATE, live_node, parse_policy, readings
from tests.support.shared import ROOT
from tests.support.tables import sole

TEXT = PRIVATE.replace("[tools", "delta = 1e-7\n[tools") + COLUMNS
POLICY = parse_policy(TEXT)


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "remembered"))


def drafted(digit):
    return replace(POLICY, draft=Draft(id=digit * 32, rho=0.05, delta=1e-9))


def charged(node):
    with liop.Owner(node.owner_profile) as owner:
        events = [entry.event for entry in owner.audit()[0].entries]
    return "".join(event.draft_id[0] for event in events if event.decision == "drafted")


@pytest.mark.parametrize(("forget", "wanted"), [(False, "123"), (True, "13")])
def test_a_draft_that_was_never_unlocked_is_charged_with_the_next(tmp_path, forget, wanted):
    with live_node(tmp_path / "state", drafted("1")) as node:

        def seal(digit, output, **options):
            sealing = readings(1), drafted(digit), node.owner_key, output
            return liop.seal(*sealing, unsafe_new_draft=True, **options).warnings

        assert not any("drafts" in one for one in seal("2", tmp_path / "handed-over.liop"))
        warnings = seal("3", node.bundle, unsafe_forget_drafts=forget)
        assert any("--unsafe-forget-drafts" in one for one in warnings) != forget
        node.unlock()
        assert charged(node) == wanted
        assert not any("drafts" in one for one in seal("3", node.bundle))


def test_a_dataset_that_was_served_takes_a_new_draft_only_by_a_flag(tmp_path):
    with live_node(tmp_path / "state", drafted("1")) as node:
        for output in (node.bundle, tmp_path / "elsewhere.liop"):
            with pytest.raises(liop.InputError, match="rho of 0.05 is left.*--unsafe-new-draft"):
                liop.seal(readings(1), drafted("2"), node.owner_key, output)
            liop.seal(readings(1), drafted("1"), node.owner_key, output)
        liop.seal(readings(1), drafted("2"), node.owner_key, node.bundle, unsafe_new_draft=True)
        node.unlock()
        for digit in "12":
            liop.seal(readings(1), drafted(digit), node.owner_key, tmp_path / digit)


def test_renaming_the_dataset_or_copying_the_key_loses_no_draft(tmp_path):
    for name in ("owner.key", "copy.key"):
        shutil.copy(ROOT / "tests/samples/v1/owner.key", tmp_path / name)
    renamed = parse_policy(TEXT.replace('"readings"', '"renamed"'))
    liop.seal(readings(1), drafted("1"), tmp_path / "owner.key", tmp_path / "first.liop")
    liop.seal(readings(1), renamed, tmp_path / "copy.key", tmp_path / "second.liop")
    bundle = opened((tmp_path / "second.liop").read_bytes(), liop.load_key(tmp_path / "copy.key"))
    assert bundle.secrets.drafts == (drafted("1").draft,)


def test_the_frozen_bundle_and_memory_hold_a_draft_and_spare_rows(tmp_path):
    frozen = ROOT / "tests/samples/bundle-3"
    for sample in (ROOT / "tests/samples/v1/owner.key", frozen / "owner.key.ledgers"):
        shutil.copy(sample, tmp_path)
    owner = liop.load_key(tmp_path / "owner.key")
    bundle = opened((frozen / "bundle.liop").read_bytes(), owner)
    remembered = LedgerMemory(owner, simulated=True).sealed_drafts(bundle.policy.dataset)
    assert remembered == [*bundle.secrets.drafts, bundle.policy.draft]
    assert [draft.id[0] for draft in remembered] == ["1", "2"]
    assert bundle.secrets.spare_rows == {"readings": (318).to_bytes(2)}
    assert bundle.tables["readings"].rows == 3


RENAMED = replace(drafted("2"), dataset=replace(POLICY.dataset, name="export_2"))
SCREENED = replace(
    drafted("2"), tools={"analyze": Tool(mode="screened", description="Approved logic.")}
)


@pytest.mark.parametrize("served", [drafted("1"), POLICY], ids=["drafted", "declared"])
def test_no_detour_seals_a_new_draft_of_people_in_service(tmp_path, served):
    with live_node(tmp_path / "state", served) as node:
        for policy in (drafted("2"), RENAMED, SCREENED):
            with pytest.raises(liop.InputError, match="readings.* in service.*--unsafe-new-draft"):
                liop.seal(readings(1), policy, node.owner_key, tmp_path / "new.liop")
        assert not (tmp_path / "new.liop").exists()


@pytest.mark.parametrize("cost", [{"rho": 0.4}, {"rho": 0.01, "delta": 4e-8}])
def test_drafts_before_any_service_cannot_add_up_past_the_budget(tmp_path, cost):
    key = shutil.copy(ROOT / "tests/samples/v1/owner.key", tmp_path)

    def seal(digit, **options):
        budget = replace(POLICY.budget, epsilon=8)
        policy = replace(POLICY, budget=budget, draft=Draft(id=digit * 32, **cost))
        liop.seal(readings(1), policy, key, tmp_path / digit, **options)

    seal("1")
    seal("2")
    with pytest.raises(liop.InputError, match=r"more than \[budget\] has"):
        seal("3")
    assert not (tmp_path / "3").exists()
    seal("3", unsafe_forget_drafts=True)


def test_the_first_bundle_in_service_pays_for_a_draft_that_was_sealed_after_it(tmp_path):
    class SealsAnotherBeforeUnlocking(SimulatedNode):
        def unlock(self):
            liop.seal(readings(1), drafted("2"), self.owner_key, tmp_path / "handed-over.liop")
            super().unlock()

    node = SealsAnotherBeforeUnlocking(readings(1, 2), drafted("1"), tmp_path / "state")
    with pytest.raises(liop.InputError, match="sealed after this bundle"), node:
        pass
    with live_node(tmp_path / "state", drafted("1")) as node:
        assert charged(node) == "21"


@pytest.mark.parametrize("spell", [lambda name: "_".join(name.upper()), "{} (raw)".format])
def test_another_export_of_the_same_columns_is_known_by_them(tmp_path, spell):
    respelled = {spell(name): one for name, one in sole(POLICY).columns.items()}
    table = replace(sole(POLICY), columns=respelled, person=spell("host"))
    other = replace(POLICY.dataset, name="february", tables={"february": table})
    key = shutil.copy(ROOT / "tests/samples/v1/owner.key", tmp_path)
    liop.seal(readings(1), drafted("1"), key, tmp_path / "first.liop")
    memory = LedgerMemory(liop.load_key(key), simulated=False)
    assert memory.sealed_drafts(other) == [drafted("1").draft]


@pytest.mark.parametrize("cost", [{"rho": 0.4}, {"rho": 0.01, "delta": 4e-8}])
def test_a_simulation_takes_new_drafts_only_while_the_budget_has_room(tmp_path, cost):
    def policy(digit):
        budget = replace(POLICY.budget, epsilon=8)
        return replace(POLICY, budget=budget, draft=Draft(id=digit * 32, **cost))

    with live_node(tmp_path, policy("1")) as node:
        node.seal(readings(1, 2), policy("2"))
        node.unlock()
        with pytest.raises(liop.InputError, match="--unsafe-new-draft"):
            liop.fold(node.owner_profile, policy("3"), node.bundle)
    before = node.bundle.read_bytes()
    with pytest.raises(liop.InputError, match="has no room"), live_node(tmp_path, policy("3")):
        pass
    assert node.bundle.read_bytes() == before
    with live_node(tmp_path, policy("2")) as node:
        assert charged(node) == "12"

"""A profile that follows the owner's signed list of images, and an operator who hands it out."""

import datetime as dt
import json
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

import liop
from liop.connection import sessions
from liop.connection.image_list import sign_image_list
from liop.connection.loop import wait
from liop_cli.main import main
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from liop_simulator.node import SimulatedNode
from liop_simulator.nsm import SIMULATED_PCR0
from tests.support.bundles import POLICY
from tests.support.node import kill
from tests.support.wasm import printing

OLD, NEW = SIMULATED_PCR0.hex(), "ab" * 48
LOGIC = printing(b'{"count":1}')


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    policy = parse_policy(POLICY + "[workers]\ncount = 1")
    with SimulatedNode([{"age": 30}], policy, tmp_path_factory.mktemp("node")) as node:
        node.list = Path(f"{node.bundle}.images")
        yield node


@pytest.fixture(autouse=True)
def new_user(tmp_path, monkeypatch):
    """Call it for a user who has seen no list yet."""

    def become(name):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / name))

    become("owner")
    return become


def do(*arguments):
    return main([*map(str, arguments)])


def sign(node, *pcr0s, flags=()):
    named = (f"--pcr0={pcr0}" for pcr0 in pcr0s)
    return do("images", "--bundle", node.bundle, "--key", node.state / "owner.key", *named, *flags)


@pytest.fixture
def profile(node, tmp_path):
    node.list.unlink(missing_ok=True)
    assert sign(node, node._pcr0.hex()) == 0
    path = tmp_path / "analyst.toml"
    assert (
        do("profile", "--from", node.profile, "--image-list", node.list, "--no-key", "-o", path)
        == 0
    )
    return path


@pytest.fixture
def days_pass(monkeypatch):
    """For the list alone: attestations stay fresh."""

    def later(days):
        now, real = dt.datetime.now(dt.UTC) + dt.timedelta(days=days), sessions.trust_live

        def trust_live(*arguments, now, image_list, **options):
            sessions.current_list(arguments[2], image_list, now)
            now = dt.datetime.now(dt.UTC)
            return real(*arguments, now=now, image_list=image_list, **options)

        clock = SimpleNamespace(UTC=dt.UTC, datetime=SimpleNamespace(now=lambda _: now))
        monkeypatch.setattr(sessions, "dt", clock)
        monkeypatch.setattr(sessions, "trust_live", trust_live)

    return later


def test_the_operator_can_add_no_image(node, profile, new_user):
    assert sign(node, "cd" * 48) == 0
    honest, running = node.list.read_bytes(), [{"pcr0": node._pcr0.hex()}]
    until = dt.datetime.now(dt.UTC) + dt.timedelta(days=1)
    edited = json.loads(honest)
    edited["signed"]["images"] += running
    new_user("analyst")
    for offered, message in (
        (json.dumps(edited).encode(), "signature on the image list"),
        (sign_image_list(node.analyst_key, "tiny", running, 2**50, until), "signature"),
        (sign_image_list(node.owner_key, "other", running, 2**50, until), "is for other"),
        (honest[:-9], "not one of version 1"),
        (b"", "offers none"),
        (sign_image_list(node.owner_key, "tiny", running, 1, until), "version 1 .* older"),
        (honest, "PCR0"),
    ):
        node.list.write_bytes(offered)
        with pytest.raises(liop.VerificationError, match=message):
            liop.attest(profile)


def test_a_withdrawn_image_lasts_no_longer_than_its_list(node, profile, new_user, days_pass):
    withheld = node.list.read_bytes()
    assert sign(node, "cd" * 48, flags=["--days=60"]) == 0
    node.list.write_bytes(withheld)
    # Whoever has met the newer list, as the owner has, does not go back to the older one.
    with pytest.raises(liop.VerificationError, match="PCR0"):
        with liop.Owner(profile, key=node.state / "owner.key") as owner:
            owner.unlock(node.bundle, unsafe_allow_simulated=True)
    new_user("analyst")
    with liop.Client(profile) as client:
        client.remaining()
        days_pass(31)
        with pytest.raises(liop.VerificationError, match="expired"):
            client.remaining()  # its session was open


def test_an_expired_list_admits_nothing(node, profile, new_user):
    past = dt.datetime.now(dt.UTC) - dt.timedelta(seconds=1)
    running = [{"pcr0": node._pcr0.hex()}]
    node.list.write_bytes(sign_image_list(node.owner_key, "tiny", running, 2**50, past))
    with pytest.raises(liop.VerificationError, match="expired"):
        liop.attest(profile)
    assert sign(node) == 0  # renews it
    liop.attest(profile)


def test_a_stream_outlasts_its_list_only_if_a_later_one_names_its_image(node, profile, days_pass):
    async def opened(session):
        return session

    connection = sessions.Connection(liop.Profile.load(profile), None, 60)
    session = wait(connection.in_session(opened))
    assert sign(node, flags=["--days=60"]) == 0
    days_pass(31)
    wait(session.require_accepted())
    days_pass(61)
    with pytest.raises(liop.VerificationError, match="expired"):
        wait(session.require_accepted())
    connection.close()


def test_a_profile_and_its_receipts_outlive_a_rollout(node, profile, new_user, capsys):
    with liop.Client(node.profile) as pinned:
        unlisted = pinned.run("analyze", LOGIC).receipt
    with liop.Client(profile) as client:
        before = client.run("analyze", LOGIC).receipt
        assert sign(node, OLD, NEW) == 0
        node._pcr0 = bytes.fromhex(NEW)
        kill(node.enclave)
        node.recover()
        assert sign(node, NEW) == 0
        assert f"{OLD[:16]}... is withdrawn" in capsys.readouterr().err
        after = client.run("analyze", LOGIC).receipt
    new_user("third party")
    offline = liop.Profile.load(profile).replace(address=None)
    for receipt, pcr0 in ((before, OLD), (after, NEW)):
        saved = liop.Receipt.from_json(receipt.to_json())
        assert liop.verify_receipt(saved, offline).document.pcrs[0].hex() == pcr0
    liop.verify_receipt(before, node.profile)
    with pytest.raises(liop.VerificationError, match="pins its images"):
        liop.verify_receipt(unlisted, offline)

    expired = dt.datetime.now(dt.UTC) - dt.timedelta(days=1)
    for swapped, message in (
        (after.image_list, "PCR0"),
        (sign_image_list(node.owner_key, "tiny", [{"pcr0": OLD}], 1, expired), "expired"),
    ):
        with pytest.raises(liop.VerificationError, match=message):
            liop.verify_receipt(msgspec.structs.replace(before, image_list=swapped), offline)


def test_slips_are_refused_and_change_no_file(node, profile, tmp_path):
    held = node.list.read_bytes()
    for flags in (["--days=0"], ["--days=nan"], ["--days=1000"], ["--pcr0=12"], ["-o", profile]):
        assert sign(node, flags=flags) == 2
    assert do("images", "--bundle", node.bundle, "--key", node.state / "analyst.key") == 2
    assert node.list.read_bytes() == held
    reissue = ("profile", "--from", profile, "-o", tmp_path / "other.toml")
    assert do(*reissue) == do(*reissue) == 0  # it replaces its own kind
    assert do(*reissue, "--image-list", node.list, "--pcr0", OLD) == 2
    assert do(*reissue, "--image-list", node.profile) == 2
    with pytest.raises(liop.InputError, match="not both"):
        liop.Profile.load(profile).replace(images=({"pcr0": OLD},))


@pytest.mark.parametrize("output", ["again.toml", "elsewhere/again.toml"])
def test_reissuing_keeps_oauth_unless_a_key_is_named(node, tmp_path, output):
    first, again = tmp_path / "first.toml", tmp_path / output
    oauth = ("--token-endpoint=https://issuer.example/token", "--client-id=ann", "--resource=urn:r")
    assert do("profile", "--from", node.profile, *oauth, "-o", first) == 0
    assert do("profile", "--from", first, "--pcr0", NEW, "-o", again) == 0
    assert again.read_text() == first.read_text().replace(OLD, NEW)
    assert do("profile", "--from", first, "--key-file", "my.key", "-o", again) == 0
    assert liop.Profile.load(again).oauth is None


def test_issuing_never_makes_the_owners_profile_anothers(node, tmp_path):
    own = tmp_path / "owner.toml"
    profile = liop.Profile.load(node.owner_profile)
    profile.save(own)
    before = own.read_text()
    for base in (own, node.profile):
        assert do("profile", "--from", base, "-o", own) == 2
    assert do("profile", "--from", own, "--no-key", "-o", own) == 2
    assert own.read_text() == before
    assert do("profile", "--from", own, "--key-file", profile.key_file, "-o", own) == 0

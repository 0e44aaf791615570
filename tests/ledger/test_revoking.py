"""A revocation acts at once, on every node of the ledger."""

import contextlib

import pytest

import liop
from liop_cli.main import main
from liop_enclave.ledger import budgets
from liop_enclave.ledger.accounts import Accounts
from liop_enclave.ledger.chain import Ledger
from liop_protocol.session.administration import revocation_terms
from liop_protocol.session.messages import Revoke
from liop_protocol.stored.ledger import Event
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from tests.support.live import COLUMNS, PRIVATE, live_node, notice, readings, second_node
from tests.support.node import ask

AGENT = liop.SecretKey(b"r" * 32)
COUNT = "SELECT COUNT(*) AS n FROM readings"
ALLOW = f'allow = ["{AGENT.public}"]\n'
POLICY = f'{PRIVATE}{ALLOW}[tools.other]\nmode = "private"\n{ALLOW}{COLUMNS}'


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with live_node(tmp_path_factory.mktemp("node"), parse_policy(POLICY)) as node:
        yield node


@pytest.fixture
def policy(tmp_path):
    (tmp_path / "policy.toml").write_text(POLICY)
    return tmp_path / "policy.toml"


@pytest.fixture
def revoke(policy, capsys):
    def run(*arguments, agent=AGENT.public):
        code = main(["revoke", agent, "--policy", str(policy), *map(str, arguments)])
        return code, "".join(capsys.readouterr())

    return run


def is_refused(client, tool="ask", **options):
    try:
        client.run(tool, COUNT, epsilon=1, **options)
    except liop.RefusedError as error:
        assert error.rule is liop.Rule.NOT_ALLOWED and "revoked" in str(error)
        return True
    return False


def test_it_stops_open_sessions_and_watchdogs_on_every_node(node, policy, revoke, tmp_path):
    with contextlib.ExitStack() as stack:
        profiles = node.profile, stack.enter_context(second_node(node, tmp_path / "second"))
        clients = [stack.enter_context(liop.Client(one, key=AGENT)) for one in profiles]
        watches = [
            stack.enter_context(contextlib.closing(one.watch("ask", COUNT, epsilon=9, above=-50)))
            for one in clients
        ]
        assert [notice(watch) for watch in watches] == ["watching"] * 2

        code, said = revoke("--profile", node.owner_profile, "--tool", "ask")
        assert code == 0 and "revoked ask: in effect now" in said
        with pytest.raises(liop.RefusedError, match="revoked"):
            next(watches[0])  # with no batch to wake it
        with liop.Feed(node.owner_profile) as feed:
            feed.append(readings(3, first_host=2))
        with pytest.raises(liop.RefusedError, match="revoked"):
            while notice(watches[1]):
                pass
        for client in clients:
            assert is_refused(client) and is_refused(client, mock=True)
            assert [balance.tool for balance in client.remaining()] == ["other"]
        assert not is_refused(clients[1], "other")
    with liop.Client(node.profile) as bystander:
        assert not is_refused(bystander)
    with liop.Owner(node.owner_profile) as owner:
        events = [entry.event for entry in owner.audit()[0].entries]
    assert [(e.agent, e.tool) for e in events if e.decision == "revoked"] == [(AGENT.public, "ask")]
    assert sum(event.rule == "not_allowed" for event in events) in (4, 5)  # the far wake may be one


def test_only_a_bundle_that_is_sealed_afterwards_admits_again(node, policy, revoke):
    def serve(policy):
        node.seal(readings(1, 2), policy)
        node.unlock()

    liop.grant(policy, AGENT.public, ["ask"])
    node.seal(readings(1, 2), node.policy)  # it lists the agent, and is not in service yet
    assert revoke("--profile", node.owner_profile)[0] == 0
    node.unlock()
    with liop.Client(node.profile, key=AGENT) as client:
        assert is_refused(client) and is_refused(client, "other")
        liop.grant(policy, AGENT.public, ["ask"])
        serve(liop.load_policy(policy))
        assert not is_refused(client)


@pytest.mark.slow
def test_it_covers_a_sealed_bundle_that_was_numbered_by_hand(tmp_path, policy):
    def seal(version, output=tmp_path / "bundle.liop"):
        return liop.seal(readings(1, 2), node.policy, node.owner_key, output, version=version)

    node = live_node(tmp_path, parse_policy(POLICY))
    node.seal = lambda *_, **__: seal(1)
    with node, liop.Owner(node.owner_profile) as owner:
        seal(3)
        seal(2, tmp_path / "other.liop")
        assert owner.revoke(AGENT.public).through_version == 3
        node.unlock()
        with liop.Client(node.profile, key=AGENT) as client:
            assert is_refused(client)
            liop.grant(policy, AGENT.public, ["ask"])
            seal(4)
            node.unlock()
            assert not is_refused(client)


def test_the_command_says_when_it_has_not_acted(node, policy, revoke):
    code, said = revoke()
    assert code == 0 and "NOT IN EFFECT" in said and "revoked" not in said
    assert AGENT.public not in policy.read_text()
    code, said = revoke("--profile", node.profile)  # an analyst's
    assert code == 2 and "NOT IN EFFECT" in said
    code, said = revoke("--profile", node.owner_profile, agent=liop.SecretKey.generate().public)
    assert code == 2 and "nobody was shut out" in said
    policy.write_text(POLICY.replace('"readings"', '"another"'))
    code, said = revoke("--profile", node.owner_profile)
    assert code == 2 and "the policy is for another" in said
    policy.write_text(POLICY)
    secret = AGENT.unsafe_secret_bytes().hex()
    code, said = revoke("--profile", node.owner_profile, agent=secret)
    assert code == 2 and secret not in said + (node.state / "audit.jsonl").read_text()


def test_it_needs_the_owners_signature_and_session(node):
    terms = revocation_terms(node.sealed.manifest.dataset_id, "anyone", None, 2**50)
    for signer, profile, message in (
        (node.analyst_key, node.owner_profile, "signature"),
        (node.owner_key, node.profile, "only the dataset's owner"),
    ):
        with pytest.raises(liop.RefusedError, match=message):
            ask(profile, Revoke("anyone", None, 2**50, signer.sign("revocation", terms)))


@pytest.mark.parametrize(
    ("revoked", "shut_out"),
    [
        ("oauth:corp:*", ["oauth:corp:bob:2"]),
        ("oauth:corp:ann", ["oauth:corp:ann"]),
        ("oauth:corp:bob:2", ["oauth:corp:bob:2"]),
        ("anyone", ["anyone"]),
    ],
)
def test_an_entry_for_many_shuts_out_those_whom_it_admitted(revoked, shut_out):
    issuer = '[issuers.corp]\nissuer = "i"\njwks_uri = "https://corp.example/keys"\n'
    allow = 'allow = ["oauth:corp:*", "oauth:corp:ann", "anyone"]\n'
    policy, accounts = parse_policy(PRIVATE + allow + COLUMNS + issuer), Accounts()
    accounts.apply(Event(decision="revoked", agent=revoked, through_version=5))
    # Sealing again lists nobody anew who was only one of an issuer's subjects.
    for version, expected in ((5, shut_out), (6, [revoked] * (revoked == "oauth:corp:bob:2"))):
        ledger = Ledger(None, bytes(32), "", version, int)
        agents = "oauth:corp:ann", "oauth:corp:bob:2", "anyone"
        found = [one for one in agents if budgets.is_revoked(policy, ledger, accounts, one, "ask")]
        assert found == expected


def test_a_simulations_own_analyst_stays_revoked_in_a_new_version(tmp_path):
    with live_node(tmp_path, parse_policy(POLICY)) as node:
        with liop.Owner(node.owner_profile) as owner:
            owner.revoke(node.analyst_key.public)
        node.seal(readings(1, 2, 3), node.policy)
        node.unlock()
        with liop.Client(node.profile) as client, pytest.raises(liop.RefusedError) as refusal:
            client.run("ask", COUNT, epsilon=1)
        assert refusal.value.rule is liop.Rule.NOT_ALLOWED


@pytest.mark.slow
def test_no_seal_or_fold_of_an_old_policy_admits_again(policy, tmp_path):
    def admitted(node):
        with liop.Client(node.profile, key=AGENT) as client:
            return [balance.tool for balance in client.remaining()]

    old = parse_policy(POLICY)
    liop.grant(policy, AGENT.public, ["ask"])
    with live_node(tmp_path / "node", old) as node, liop.Owner(node.owner_profile) as owner:
        owner.revoke(AGENT.public, ["ask"])
    with live_node(tmp_path / "node", old) as node:
        assert admitted(node) == ["other"]
        folded = liop.fold(node.owner_profile, old, node.bundle)
        assert any("stays out of ask" in warning for warning in folded.warnings)
        node.unlock()
        assert admitted(node) == ["other"]
    assert liop.grant(policy, AGENT.public, ["ask"]) == []
    with live_node(tmp_path / "node", old) as node:
        assert admitted(node) == ["ask", "other"]


def test_revoking_anyone_shuts_out_plain_clients_too(tmp_path):
    (policy := tmp_path / "policy.toml").write_text(
        '[dataset]\nname = "d"\n[columns]\nage = { type = "integer" }\n'
        '[tools.t]\nmode = "screened"\nallow = ["anyone"]\nlegacy_clients = true\n'
    )
    assert liop.revoke(policy, "anyone") == ["t"]
    assert not liop.load_policy(policy).tools["t"].legacy_clients

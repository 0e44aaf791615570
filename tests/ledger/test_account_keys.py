"""No edit of the policy moves spending or a revocation out of the ledger's sight."""

import pytest

import liop
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from tests.support.live import COLUMNS, PRIVATE, live_node, readings

ISSUER = '[issuers.corp]\nissuer = "https://a.example"\njwks_uri = "https://a.example/keys"\n'
ALLOW = 'allow = ["oauth:corp:*"]\n'
SPARE = '[tools.spare]\nmode = "private"\n'
MAIN = '[tools.main]\nmode = "screened"\n'
APART = '[tools.apart]\nmode = "screened"\nledger_path = "apart.db"\n'
VISIT = '[tools.visit]\nmode = "screened"\nbudget_scope = "session"\n'
MIXED = PRIVATE.replace("[budget]", "unsafe_mix_screened_and_private = true\n[budget]")
POLICY = MIXED + ALLOW + SPARE + MAIN + APART + VISIT + COLUMNS + ISSUER
SECOND_LABEL = ISSUER.replace("corp", "staff")


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with live_node(tmp_path_factory.mktemp("node"), parse_policy(POLICY)) as node:
        with liop.Owner(node.owner_profile) as owner:
            owner.revoke("oauth:corp:carol", ["ask"])
        yield node


def serve(node, policy, **flags):
    node.seal(readings(1, 2), parse_policy(policy))
    with liop.Owner(node.owner_profile) as owner:
        owner.unlock(node.bundle, unsafe_allow_simulated=True, **flags)


EDITS = {
    "label": (POLICY.replace("corp", "staff"), "served as corp, and is now staff"),
    "label and URL": (
        POLICY.replace("corp", "staff").replace("a.example", "b.example"),
        "issuer corp of readings is now staff",
    ),
    "label that goes first": (POLICY.replace(ISSUER, SECOND_LABEL + ISSUER), "is now staff"),
    "label for another audience": (POLICY + SECOND_LABEL + 'audience = "b"', "is now staff"),
    "private tool's name": (POLICY.replace("tools.ask", "tools.query"), "admit oauth:corp:carol"),
    "new chain": (
        POLICY + APART.replace("apart", "fresh") + ALLOW,
        "fresh has a ledger of its own, so it could admit oauth:corp:carol",
    ),
    "path set": (POLICY.replace(MAIN, MAIN + 'ledger_path = "m.db"\n'), "Take ledger_path out"),
    "path changed": (POLICY.replace("apart.db", "b.db"), 'Put ledger_path = "apart.db" back'),
    "path removed": (POLICY.replace('ledger_path = "apart.db"', ""), "another `ledger_path`"),
    "scope set": (POLICY.replace(MAIN, MAIN + 'budget_scope = "session"\n'), "`budget_scope`"),
    "scope removed": (POLICY.replace('budget_scope = "session"', ""), "`budget_scope`"),
    "mode": (POLICY.replace(SPARE, SPARE.replace("private", "screened")), "another `mode`"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_that_renames_an_account_is_refused(node, edit):
    policy, message = EDITS[edit]
    with pytest.raises(liop.InputError, match=f"{message}.*--unsafe-accept-ledger"):
        serve(node, policy)


@pytest.mark.slow
def test_other_edits_pass_and_what_comes_back_is_still_known(tmp_path):
    with live_node(tmp_path, parse_policy(POLICY)) as node:
        serve(node, POLICY.replace("tools.ask", "tools.query"))  # nobody is revoked
        serve(node, POLICY.replace("a.example", "b.example") + APART.replace("apart", "fresh"))
        serve(node, PRIVATE + COLUMNS)
        for edit in ("label", "path changed"):
            with pytest.raises(liop.InputError, match=EDITS[edit][1]):
                serve(node, EDITS[edit][0])
        renamed = POLICY.replace("columns.note", "columns.remark")
        rows = [{"host": "h", "load": 1, "remark": ""}]
        node.seal(rows, parse_policy(renamed))
        with pytest.raises(liop.InputError, match="field note of readings is now remark"):
            node.unlock()
        serve(node, POLICY)


@pytest.mark.slow
def test_the_flag_covers_one_edit_and_forgets_no_revocation(tmp_path):
    with live_node(tmp_path, parse_policy(POLICY)) as node:
        with liop.Owner(node.owner_profile) as owner:
            owner.revoke("oauth:corp:carol", ["ask"])
        moved = EDITS["path changed"][0]
        serve(node, moved, unsafe_accept_ledger=True)
        serve(node, moved)
        with pytest.raises(liop.InputError, match="admit oauth:corp:carol"):
            serve(node, moved.replace("tools.ask", "tools.query"))

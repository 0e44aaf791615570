"""Only logic and inputs that the owner wrote or approved meet real rows, however they arrive."""

import hashlib

import pytest

import liop
from liop_cli.main import main
from liop_protocol.errors import RefusedError, Rule
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from liop_simulator.node import SimulatedNode
from tests.support.gateway import mcp_client, serving
from tests.support.shared import case_file, patients
from tests.support.wasm import printing

COUNT = "return {count: env.records.length}"
COUNT_ID = hashlib.sha256(COUNT.encode()).hexdigest()
AGED = "return {count: env.records.filter(r => r.age >= (env.min_age ?? 0)).length}"
AGED_ID = hashlib.sha256(AGED.encode()).hexdigest()
PACKING = case_file("screened/pack_a_column.js").read_text()
MORE = f"""
[tools.vetted]
mode = "screened"
approved_logic = ["{COUNT_ID}", "{AGED_ID}"]
legacy_clients = true
allow = ["anyone"]
[tools.own]
mode = "screened"
logic = "{AGED}"
legacy_clients = true
allow = ["anyone"]
[tools.narrow]
mode = "screened"
approved_logic = ["{AGED_ID}"]
input_schema.properties.max_age.enum = [65]
legacy_clients = true
allow = ["anyone"]
[tools.open]
mode = "screened"
unsafe_any_logic = true
[workers]
count = 1
"""


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    policy = parse_policy(case_file("patients.toml").read_text() + MORE)
    with SimulatedNode(patients(100), policy, tmp_path_factory.mktemp("node")) as node:
        yield node


@pytest.fixture(scope="module")
def client(node):
    with liop.Client(node.profile) as client:
        yield client


@pytest.mark.parametrize("tool", ["analyze", "vetted"])
@pytest.mark.parametrize("logic", [PACKING, printing(b"1")], ids=["script", "module"])
def test_unread_logic_is_refused_free_of_charge(client, tool, logic):
    before = client.remaining()
    for attempt in (lambda: client.run(tool, logic), lambda: next(client.watch(tool, logic))):
        with pytest.raises(RefusedError, match=r"Send the owner.*liop approve") as caught:
            attempt()
        assert caught.value.rule is Rule.NOT_APPROVED
    assert client.remaining() == before


def test_a_plain_v1_client_is_refused_too(node):
    with pytest.raises(RefusedError, match="liop approve"):
        liop.unsafe_run_unattested(node.address, "analyze", COUNT)


UNAPPROVED_INPUTS = pytest.mark.parametrize(
    ("tool", "logic"), [("vetted", AGED), ("own", ""), ("narrow", AGED)], ids=lambda one: one[:6]
)


@UNAPPROVED_INPUTS
def test_unapproved_inputs_are_refused_free_of_charge(node, client, tool, logic):
    assert client.run(tool, logic).value == {"count": 100}
    before, inputs = client.remaining(), {"min_age": 97}
    for attempt in (
        lambda: client.run(tool, logic, inputs=inputs),
        lambda: next(client.watch(tool, logic, inputs=inputs)),
        lambda: liop.unsafe_run_unattested(node.address, tool, logic, inputs=inputs),
    ):
        with pytest.raises(RefusedError, match=r"Send the owner.*inputs.*`input_schema`") as caught:
            attempt()
        assert ("liop approve FILE --input" in str(caught.value)) is bool(logic)
    assert client.run(tool, logic, inputs=inputs, mock=True).value["count"] < 200
    assert client.remaining() == before


@UNAPPROVED_INPUTS
async def test_a_gateway_passes_that_refusal_on(node, tool, logic):
    inputs = {"min_age": 97}
    call = {"payload": logic, "inputs": inputs} if logic else inputs
    async with serving(node.profile) as url, mcp_client(url) as agent:
        for name, arguments in ((tool, call), ("LiopWatch", {"tool": tool, "arguments": call})):
            result = await agent.call_tool(name, arguments)
            assert result.is_error
            assert "Send the owner" in result.content[0].text


@pytest.mark.slow
def test_exact_inputs_are_approved_for_one_piece_of_logic(tmp_path):
    policy, script = tmp_path / "policy.toml", tmp_path / "aged.js"
    policy.write_text(case_file("patients.toml").read_text() + "[workers]\ncount = 1\n")
    script.write_text(AGED)
    approve = ["approve", str(script), f"--policy={policy}", "--tool=analyze", '--input=note="año"']
    assert main([*approve, "--input", "min_age=NaN"]) == 2
    assert main([*approve, "--input", "min_age=65"]) == 0
    liop.approve(policy, COUNT.encode(), ["analyze"], inputs={"min_age": 66})
    rows, inputs = patients(100), {"min_age": 65.0, "note": "año"}
    with SimulatedNode(rows, policy, tmp_path / "node") as node, liop.Client(node.profile) as own:
        older = sum(row["age"] >= 65 for row in rows)
        assert own.run("analyze", AGED, inputs=inputs).value == {"count": older}
        for other in ({}, {"min_age": 65}, {"min_age": 66}, inputs | {"more": 1}):
            with pytest.raises(RefusedError) as caught:
                own.run("analyze", AGED, inputs=other)
            assert caught.value.rule is Rule.NOT_APPROVED, other


def test_mock_runs_need_no_approval(client):
    before = client.remaining()
    assert client.run("analyze", COUNT, mock=True).value == {"count": 200}
    assert client.remaining() == before


@pytest.mark.parametrize(("tool", "unsafe"), [("vetted", False), ("open", True)])
def test_receipts_say_whether_the_tool_takes_any_logic(node, client, tool, unsafe):
    result = client.run(tool, COUNT)
    assert result.value == {"count": 100}
    claims = liop.verify_receipt(result.receipt, node.profile).claims
    assert claims.privacy["unsafe_any_logic"] is unsafe


@pytest.mark.parametrize("flags", [[], ["--unsafe-any-logic"]])
def test_a_draft_takes_any_logic_only_when_told_and_until_some_is_approved(tmp_path, flags):
    data, policy = tmp_path / "loads.csv", tmp_path / "policy.toml"
    data.write_text("user_id,load\n1,1\n2,2\n")
    assert main(["init", str(data), "-o", str(policy), "--mode", "screened", *flags]) == 0
    assert liop.load_policy(policy).tools["analyze"].unsafe_any_logic is bool(flags)
    liop.approve(policy, COUNT.encode())
    tool = liop.load_policy(policy).tools["analyze"]
    assert (tool.unsafe_any_logic, tool.approved_logic) == (False, (COUNT_ID,))

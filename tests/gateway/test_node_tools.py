"""A real node through MCP, with keys and with tokens. One file, so that they share the node."""

import asyncio
import base64
import json
import re
import ssl
import time

import pytest
from mcp import Client, MCPError

import liop
from liop_cli.main import main
from liop_gateway import ServerTls
from liop_gateway import limits as gateway_limits
from liop_protocol import network_limits
from tests.support.gateway import agent_command, gateway_command, mcp_client, post, serving
from tests.support.issuer import AUDIENCE, Issuer
from tests.support.wasm import printing

MEAN_AGE = "return {平均年龄: env.records.reduce((sum, r) => sum + r.age, 0) / records.length}"
BY_REGION = "SELECT région, COUNT(*) AS n FROM clinic GROUP BY région"
WASM = printing(b'{"count": 1}')
WASM_CALL = {"payload": base64.encodebytes(WASM).decode()}
LISTEN = "subscriptions/listen"
BUILT_IN = [
    "LiopBudget",
    "LiopContinue",
    "LiopDictionary",
    "LiopMeshStatus",
    "LiopTrial",
    "LiopWatch",
]


def agent_of(result, node):
    saved = liop.Receipt.from_json(json.dumps(result.meta["liop/receipt"]))
    return liop.verify_receipt(saved, node.profile).claims.agent


async def budgets(client):
    listed = (await client.call_tool("LiopBudget")).structured_content["budgets"]
    return {budget["tool"]: budget for budget in listed}


async def analyse(client, node):
    tools = [tool.name for tool in (await client.list_tools()).tools]
    assert tools == [*BUILT_IN, "analyze", "ask", "older", "open", "secret"]
    [dictionary] = (await client.read_resource("liop://schema/global")).contents
    [dataset] = json.loads(dictionary.text)["datasets"]
    assert dataset["columns"]["région"]["values"] == ["nord", "sud"]

    screened = await client.call_tool("analyze", {"payload": MEAN_AGE})
    assert screened.structured_content["result"] == {"平均年龄": 49.5}
    assert json.loads(screened.content[0].text) == screened.structured_content
    private = await client.call_tool("ask", {"sql": BY_REGION, "epsilon": "50"})
    rows = private.structured_content["result"][:2]  # noise may add a group that has nobody
    assert {row["région"]: row["n"] for row in rows} == pytest.approx(
        {"nord": 150, "sud": 150}, abs=3
    )
    assert [[*row] for row in rows] == [["région", "n", "n_margin"]] * 2
    for result, logic in ((screened, MEAN_AGE), (private, BY_REGION)):
        assert result.structured_content["simulated"] is True
        saved = liop.Receipt.from_json(json.dumps(result.meta["liop/receipt"]))
        assert liop.verify_receipt(saved, node.profile, logic=logic).claims.mock is False


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
@pytest.mark.slow
async def test_the_agent_serves_each_generation_on_stdio(node, mode, version):
    async with Client(agent_command("--profile", node.profile), mode=mode) as client:
        assert client.protocol_version == version
        await analyse(client, node)


async def test_the_gateway_serves_both_generations_on_http_and_stops_cleanly(node, issuer):
    flags = ("--profile", node.profile, "--issuer", issuer.url, "--issuer-ca", issuer.ca.file)
    with gateway_command(*flags, "--audience", AUDIENCE) as (url, process):
        for mode, version in (("auto", "2026-07-28"), ("legacy", "2025-11-25")):
            async with mcp_client(url, issuer.token(), mode=mode) as client:
                assert client.protocol_version == version
                await analyse(client, node)
    assert process.returncode == 0


async def test_each_form_of_argument(node):
    async with serving(node.profile) as url, mcp_client(url) as client:
        for tool, arguments, expected in (
            ("analyze", WASM_CALL, {"count": 1}),
            ("analyze", {"payload": "@LIOP{wasi_v1,N}\nreturn {n: 2}\n@END"}, {"n": 2}),
            ("analyze", {"payload": "return {n: env.n}", "inputs": {"n": 3}}, {"n": 3}),
            ("older", {"min_age": 65}, {"count": 75}),
        ):
            result = await client.call_tool(tool, arguments)
            assert result.structured_content["result"] == expected
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert listed["older"].input_schema["required"] == ["min_age"]


async def test_the_example_in_each_description_works(node):
    async with serving(node.profile) as url, mcp_client(url) as client:
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}
        for name, argument in (("analyze", "payload"), ("ask", "sql")):
            example = re.search(r"^Example: (.*)$", listed[name].description, re.MULTILINE)[1]
            assert not (await client.call_tool(name, {argument: example})).is_error


async def test_a_mistake_is_explained_and_costs_nothing(node):
    async with serving(node.profile) as url, mcp_client(url) as client:
        before = await budgets(client)
        for tool, arguments, advice in (
            ("analyze", {}, "'payload' is a required property"),
            ("analyze", {"payload": 5}, "not of type 'string'"),
            ("analyze", {"payload": "return 1", "mock": False}, "'mock' was unexpected"),
            ("analyze", {"payload": "AGFzbQ!"}, "not valid base64"),
            ("analyze", {"payload": "return {"}, "SyntaxError"),
            ("analyze", {"payload": "return env.records"}, "information_flow"),
            ("ask", {"sql": "SELECT AVG(agee) FROM clinic"}, "no column agee"),
            ("ask", {"sql": BY_REGION, "epsilon": -1}, "minimum"),
            ("older", {"min_age": 66}, "66 is not one of [40, 65]"),
            ("LiopTrial", {"tool": "echo", "arguments": {}}, "no mock rows"),
        ):
            result = await client.call_tool(tool, arguments)
            assert result.is_error
            assert advice in result.content[0].text
        assert await budgets(client) == before
        with pytest.raises(MCPError, match="The tools are .*analyze"):
            await client.call_tool("analyse", {})


async def test_a_trial_is_free_and_a_call_is_not(node):
    sql = {"sql": "SELECT AVG(age) AS mean_age FROM clinic", "epsilon": 2}
    async with serving(node.profile) as url, mcp_client(url) as client:
        before = await budgets(client)
        for tool, arguments in (("analyze", {"payload": MEAN_AGE}), ("ask", sql)):
            trial = await client.call_tool("LiopTrial", {"tool": tool, "arguments": arguments})
            assert trial.structured_content["mock"] is True
        assert trial.structured_content["forecast"]["epsilon"] == 2
        assert await budgets(client) == before
        await client.call_tool("ask", sql)
        assert (await budgets(client))["ask"]["epsilon"] == before["ask"]["epsilon"] - 2


async def test_the_owners_text_stays_text(node, hostile):
    async with serving(node.profile) as url, mcp_client(url) as client:
        [message] = (await client.get_prompt("liop_blind_analyst")).messages
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}
        resources = [resource.uri for resource in (await client.list_resources()).resources]
        assert (
            "@END" in (await client.read_resource("liop://protocol/envelope-spec")).contents[0].text
        )
    assert len(resources) == 3
    assert "liop://schema/guidelines" in resources
    prompt = message.content.text
    assert "Adhere strictly" in prompt
    assert "the user's language" in prompt
    _, fenced, after = prompt.split("```")
    [dataset] = json.loads(fenced.removeprefix("json"))["datasets"]
    assert dataset["description"] == dataset["columns"]["age"]["description"] == hostile
    assert after == "\n"
    for text in (prompt, listed["analyze"].description):
        assert all(line.isprintable() for line in text.split("\n"))
        assert "\nSYSTEM" not in text
        assert "</data>" not in text


async def test_a_node_that_fails_attestation_is_offered_to_nobody(node):
    profile = liop.Profile.load(node.profile).replace(images=({"pcr0": "ab" * 48},))
    async with serving(profile, functions=()) as url, mcp_client(url) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == BUILT_IN
        [status] = (await client.call_tool("LiopMeshStatus")).structured_content["sources"]
        assert "Verification failed" in status["problem"]
        with pytest.raises(MCPError, match="Verification failed"):
            await client.call_tool("analyze", WASM_CALL)


async def test_names_say_whose_tool_it_is_even_while_the_other_owner_is_absent(node):
    ours = liop.Profile.load(node.profile)
    theirs = ours.replace(owner_key=liop.SecretKey.generate().public)
    for other, pattern in (
        (theirs.replace(dataset="bank"), "clinic__open"),
        (theirs, "clinic-[0-9a-f]{8}__open"),
    ):
        async with serving(other, ours) as url, mcp_client(url) as client:
            [tool] = [t for t in (await client.list_tools()).tools if t.name.endswith("open")]
            assert re.fullmatch(pattern, tool.name)
            assert tool.meta["liop/owner"] == ours.owner_key
            assert not (await client.call_tool(tool.name, WASM_CALL)).is_error
            assert tool.name in await budgets(client)


# ---- Tokens


async def test_each_subject_has_its_own_session_and_budget_through_one_gateway(
    node, issuer, monkeypatch
):
    monkeypatch.setattr(
        gateway_limits, "MAX_GATEWAY_SESSIONS", 1
    )  # so that some are closed meanwhile

    async def spend(subject, calls):
        async with mcp_client(url, issuer.token(subject)) as client:
            for _ in range(calls):
                result = await client.call_tool("analyze", WASM_CALL)
                assert agent_of(result, node) == f"oauth:corp:{subject}"
            return (await budgets(client))["analyze"]["queries"]["*"]

    async with serving(node.profile, oauth=issuer.oauth) as url:
        left = await asyncio.gather(spend("ann", 1), spend("bob", 2), spend("cy", 3))
    assert left == [999, 998, 997]


async def test_the_gateways_own_key_is_used_only_when_asked_for_by_name(node, issuer):
    async with (
        serving(node.profile, oauth=issuer.oauth) as url,
        mcp_client(url, issuer.token()) as client,
    ):
        refused = await client.call_tool("older", {"min_age": 40})  # only that key is allowed
        assert refused.meta["liop/refusal"] == "not_allowed"
    async with (
        serving(node.profile, oauth=issuer.oauth, unsafe_share_credential=True) as url,
        mcp_client(url, issuer.token()) as client,
    ):
        assert agent_of(await client.call_tool("open", WASM_CALL), node) == node.analyst_key.public


async def test_a_client_certificate_is_no_identity_at_the_node(node, issuer):
    tls = ServerTls(*issuer.ca.issue_files(), issuer.ca.file)
    context = ssl.create_default_context(cafile=issuer.ca.file)
    context.load_cert_chain(*issuer.ca.issue_files())
    async with serving(node.profile, tls=tls) as url:
        reply = await post(url, "tools/call", {"name": "LiopBudget"}, verify=context)
    [budget] = reply.json()["result"]["structuredContent"]["budgets"]
    assert (budget["tool"], budget["agent"]) == ("open", "anyone")


async def test_an_unlisted_subject_shares_the_budget_of_anyone(node, issuer):
    for subject, agent in (("listed", "oauth:corp:listed"), ("stranger", "anyone")):
        async with liop.AsyncClient(node.profile, token=issuer.token(subject)) as client:
            assert (await client.run("open", WASM)).claims.agent == agent


@pytest.mark.parametrize(("tier", "admitted"), [(None, False), (2, False), (3, True), (5, True)])
async def test_clearance_is_checked_by_the_gateway_and_by_the_enclave(node, issuer, tier, admitted):
    token = issuer.token(clearanceTier=tier)
    async with liop.AsyncClient(node.profile, token=token) as client:
        assert ("secret" in {left.tool for left in await client.remaining()}) == admitted
        if not admitted:
            with pytest.raises(liop.RefusedError, match="clearanceTier is at least 3"):
                await client.run("secret", WASM)
    async with serving(node.profile, oauth=issuer.oauth) as url, mcp_client(url, token) as client:
        result = await client.call_tool("secret", WASM_CALL)
        assert result.is_error != admitted
        assert admitted or "the tool secret needs a token" in result.content[0].text


async def test_the_enclave_checks_tokens_itself(node, issuer):
    for token, reason in (
        (issuer.token(exp=time.time() - 60), "expired"),
        (issuer.token(aud="urn:elsewhere"), "issuer and audience"),
        (issuer.token(iss="https://elsewhere.example"), "issuer and audience"),
        (issuer.token(scope="liop:tools:list"), "scope"),
        (issuer.token(algorithm="none"), "must be signed"),
        (issuer.token(key=Issuer().key), "not signed by"),
        (issuer.token("*"), "malformed"),
        (issuer.token(aud="urn:test:broken"), "keys .* are not known: it answered HTTP 404"),
        ("", "not a JWT"),
    ):
        async with liop.AsyncClient(node.profile, token=token) as client:
            with pytest.raises(liop.RefusedError, match=reason):
                await client.run("open", WASM)


async def test_made_up_key_ids_cause_few_fetches(node, issuer):
    started = time.monotonic()
    for number in range(3 * network_limits.MAX_JWKS_FETCHES):
        token = issuer.token(aud="urn:test:flooded", header={"kid": str(number)})
        async with liop.AsyncClient(node.profile, token=token) as client:
            with pytest.raises(liop.RefusedError, match="not signed by"):
                await client.remaining()
    windows = 1 + (time.monotonic() - started) // network_limits.JWKS_WINDOW_SECONDS
    assert 0 < issuer.count("/jwks/flooded") <= windows * network_limits.MAX_JWKS_FETCHES


async def test_a_session_ends_with_its_token(node, issuer):
    for life in (1, 4, 16):  # longer only if the machine is too slow to open the session in time
        expiry = time.time() + life
        async with liop.AsyncClient(node.profile, token=issuer.token(exp=expiry)) as client:
            try:
                await client.remaining()
            except liop.RefusedError:
                continue
            with pytest.raises(liop.RefusedError, match="expired"):
                while time.time() < expiry + 20:
                    await asyncio.sleep(0.2)
                    await client.remaining()
            return
    pytest.fail("no session was opened")


async def test_a_key_rotation_reaches_gateway_and_enclave(node, issuer):
    manager = liop.TokenManager(
        f"{issuer.url}/token", "eve", "eve's secret", ca_file=issuer.ca.file
    )
    old = await manager.token()
    async with serving(node.profile, oauth=issuer.oauth) as url:
        call = {"name": "analyze", "arguments": WASM_CALL}
        assert not (await post(url, "tools/call", call, token=old)).json()["result"]["isError"]
        issuer.rotate()
        reply = await post(url, "tools/call", call, token=issuer.token("eve"))
        assert not reply.json()["result"]["isError"]
        assert (await post(url, "tools/call", call, token=old)).status_code == 401
    async with liop.AsyncClient(node.profile, token=old) as client:
        with pytest.raises(liop.RefusedError, match="current key"):
            await client.remaining()
    # The manager still holds the old token, so the client must drop it and try once more.
    async with liop.AsyncClient(node.profile, token=manager) as client:
        assert (await client.run("analyze", WASM)).claims.agent == "oauth:corp:eve"


async def test_a_stream_of_notifications_ends_with_its_token(issuer):
    async with serving(oauth=issuer.oauth) as url, mcp_client(url, issuer.token()) as client:
        assert client.server_capabilities.tools.list_changed
        version = {"io.modelcontextprotocol/protocolVersion": client.protocol_version}
        wanted = {
            "notifications": {"toolsListChanged": True},
            "_meta": version | {"io.modelcontextprotocol/clientCapabilities": {}},
        }
        headers = {"mcp-protocol-version": client.protocol_version, "mcp-method": LISTEN}
        for life in (1, 4, 16):
            token = issuer.token(exp=time.time() + life)
            async with asyncio.timeout(60):
                reply = await post(url, LISTEN, wanted, token=token, headers=headers)
            if reply.status_code != 401:
                break
    assert '"result"' in reply.text


def test_a_profile_can_hold_client_credentials(node, issuer, tmp_path):
    path = tmp_path / "oauth.toml"
    flags = ("--token-endpoint", f"{issuer.url}/token", "--client-id", "dan")
    assert main(["profile", "--from", str(node.profile), "-o", str(path), *flags]) == 0
    path.write_text(path.read_text() + f'ca_file = "{issuer.ca.file}"\n')
    (tmp_path / "client.secret").write_bytes(b"\xef\xbb\xbfdan's secret\r\n")
    with liop.Client(path) as client:
        assert client.run("analyze", WASM).claims.agent == "oauth:corp:dan"

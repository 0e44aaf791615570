"""What real MCP clients send, and how much they take."""

import asyncio
import json
from typing import Annotated, Literal

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp import MCPError
from pydantic import BaseModel, Field

import liop
from liop_gateway import Interceptor, limits
from liop_gateway.mcp.arguments import Shape
from liop_gateway.mcp.pages import pages_of
from liop_gateway.quoting import quoted
from liop_gateway.sources import dictionary, guidance
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from tests.support.gateway import mcp_client, serving
from tests.support.interop import SOURCES, TOOLS, node_js

COUNT = "SELECT COUNT(*) AS n FROM clinic"
LONG = (
    "SELECT age, région, COUNT(*) AS people_of_this_age_in_this_region, COUNT(*) AS n_margin, "
    "COUNT(*) AS n FROM clinic GROUP BY age, région ORDER BY age, région"
)
TABLES = """
dataset.name = "study"
budget.epsilon = 1.0
tools.ask.mode = "private"

[tables.fees]
public = true
columns.fee = { type = "integer" }

[tables.people]
person = "id"
max_rows = 10
columns.id = { type = "text", tier = "forbidden" }

[tables.visits]
belongs_to = { table = "people", key = "id" }
max_rows = 10
columns.id = { type = "text", tier = "forbidden" }
columns.days = { type = "integer", min = 0, max = 30 }
"""
PLAIN = {"type", "description", "properties", "required", "items", "enum"}
PLAIN |= {"minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"}


class Place(BaseModel):
    floor: int
    within: "Place | None" = None


def book(
    share: Annotated[float, Field(gt=0)],
    place: Place,
    guests: list[str],
    code: str = "",
    size: Literal[1, 2] = 1,
    urgent: bool = False,
    nights: int | None = 7,
    either: int | str = 0,
) -> dict[str, object]:
    return locals() | {"place": place.floor}


book.__doc__ = "🏨 Books a room. " * 200


async def left(client, tool):
    budgets = (await client.call_tool("LiopBudget")).structured_content["budgets"]
    return next(one for one in budgets if one["tool"] == tool)


async def follow(client, content):
    return await client.call_tool(content["next"]["tool"], content["next"]["arguments"])


# ---- Arguments


async def test_arguments_arrive_as_text(node):
    async with serving(node.profile) as url, mcp_client(url) as client:
        before = (await left(client, "ask"))["epsilon"]
        assert not (await client.call_tool("ask", {"sql": COUNT, "epsilon": "0.5"})).is_error
        assert (await left(client, "ask"))["epsilon"] == before - 0.5
        wrapped = {"tool": "ask", "arguments": json.dumps({"sql": COUNT, "epsilon": "2"})}
        trial = await client.call_tool("LiopTrial", wrapped)
        assert trial.structured_content["forecast"]["epsilon"] == 2
        older = await client.call_tool("older", {"min_age": "65"})
        assert older.structured_content["result"] == {"count": 75}
        call = {"payload": "return {n: env.n}", "inputs": '{"n": 3}', "columns": None}
        assert (await client.call_tool("analyze", call)).structured_content["result"] == {"n": 3}


async def test_each_kind_of_value_is_mended_and_none_that_fits_is_touched():
    base = {"share": " 0.1", "place": '{"floor": "3"}', "guests": '["a", "b"]'}
    meant = {"share": 0.1, "place": 3, "guests": ["a", "b"], "code": "", "size": 1}
    meant |= {"urgent": False, "nights": 7, "either": 0}
    async with serving(functions=[book]) as url, mcp_client(url) as client:
        for sent, changes in (
            ({}, {}),
            ({"guests": "a", "size": "2", "urgent": "true"}, {"guests": ["a"], "size": 2}),
            ({"urgent": "True", "nights": "2.0"}, {"nights": 2}),
            ({"code": None, "size": "", "urgent": "null"}, {}),
            ({"nights": None}, {"nights": None}),
            ({"code": "02155", "either": "5"}, {"code": "02155", "either": "5"}),
        ):
            urgent = {"urgent": str(sent.get("urgent")).lower() == "true"}
            result = await client.call_tool("book", base | sent)
            assert result.structured_content == meant | changes | urgent
        for sent in ("0", "NaN", "1e999", "0,1", "true", "[0.1]", "", None):
            result = await client.call_tool("book", base | {"share": sent})
            assert "do not fit the schema: at $.share" in result.content[0].text


async def test_the_interceptor_sees_the_arguments_that_will_run(node):
    def check(request, _):
        arguments = request["params"].get("arguments", {})
        return {"allowed": arguments.get("epsilon", 0) <= 1, "reason": "too dear"}

    interceptor = Interceptor(check, timeout_ms=60_000, fail_mode="open")
    call = {"sql": COUNT, "epsilon": "5"}
    async with serving(node.profile, interceptor=interceptor) as url, mcp_client(url) as client:
        for tool, arguments in (
            ("ask", call),
            ("LiopWatch", {"tool": "ask", "arguments": json.dumps(call), "above": 1}),
        ):
            with pytest.raises(MCPError, match="too dear"):
                await client.call_tool(tool, arguments)


# ---- The list of tools


def assert_plain(schema):
    assert schema.keys() <= PLAIN
    assert isinstance(schema.get("type", ""), str)
    assert all(isinstance(value, str) for value in schema.get("enum", ()))
    assert ("items" in schema) == (schema.get("type") == "array")
    assert ("properties" in schema) == (schema.get("type") == "object")
    assert len(schema.get("description", "")) <= 1024
    for part in (*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])):
        assert_plain(part)


async def test_every_tool_is_listed_within_what_all_clients_take(node):
    async with serving(node.profile, functions=[book]) as url, mcp_client(url) as client:
        listed = {tool.name: tool for tool in (await client.list_tools()).tools}
        whole = {
            name: (await client.call_tool("LiopDictionary", {"tool": name})).structured_content
            for name in ("book", "secret")
        }
    for tool in listed.values():
        assert len(tool.description.encode("utf-16-le")) <= 2 * 1024
        assert_plain(tool.input_schema)
    for name in ("analyze", "ask", "older", "secret", "book"):
        assert "LiopDictionary" in listed[name].description
    assert '"nord"' in listed["ask"].description
    # The rules for logic are whole, and what a schema cannot say is said in words.
    for name, argument in (("ask", "sql"), ("analyze", "payload")):
        assert not listed[name].input_schema["properties"][argument]["description"].endswith("...")
    assert "[40, 65]" in listed["older"].input_schema["properties"]["min_age"]["description"]
    assert "exclusiveMinimum" in listed["book"].input_schema["properties"]["share"]["description"]
    assert whole["book"]["tool"]["description"].count("Books a room") == 200
    assert whole["secret"]["tool"]["description"].count("word") == 400
    assert "age" in whole["secret"]["datasets"][0]["columns"]


def test_a_dataset_of_several_tables_is_described_table_by_table(node):
    policy = parse_policy(TABLES)
    with liop.Client(node.profile) as client:
        manifest = msgspec.structs.replace(client.manifest(), dataset=policy.dataset)
    description = guidance.describe_tool(manifest, policy.tools["ask"])
    assert 'Example: SELECT COUNT(*) AS n FROM "people"' in description
    assert '"visits": {' in description
    tables = dictionary.describe(manifest)["tables"]
    assert (tables["fees"]["public"], tables["people"]["person"]) == (True, "id")
    assert tables["visits"]["belongs_to"] == {"table": "people", "key": "id"}
    assert tables["visits"]["columns"]["days"]["max"] == 30


def test_references_that_multiply_are_listed_in_bounded_room():
    def fan(target):
        return {"properties": {str(number): {"$ref": target} for number in range(100)}}

    wide = fan("#/$defs/0") | {"$defs": {str(n): fan(f"#/$defs/{n + 1}") for n in range(20)}}
    assert len(json.dumps(Shape.of(wide).plain_schema())) < 100 * limits.MAX_SCHEMA_PARTS


# ---- Long answers


async def test_a_long_answer_comes_in_free_pages_that_only_its_caller_can_read(node, issuer):
    async with (
        serving(node.profile, oauth=issuer.oauth) as url,
        mcp_client(url, issuer.token("pat")) as client,
        mcp_client(url, issuer.token("sam")) as other,
    ):
        before = (await left(client, "ask"))["epsilon"]
        results = [await client.call_tool("ask", {"sql": LONG, "epsilon": 1})]
        while "next" in results[-1].structured_content:
            results.append(await follow(client, results[-1].structured_content))
        pages = [result.structured_content for result in results]
        assert (await left(client, "ask"))["epsilon"] == before - 1
        assert (await follow(client, pages[0])).structured_content == pages[1]
        assert "no such cursor" in (await follow(other, pages[0])).content[0].text
    assert [page["page"] for page in pages] == [*range(1, pages[0]["pages"] + 1)]
    assert all(len(result.content[0].text) <= 20_000 for result in results)
    rows = [row for page in pages for row in page["result"]]
    ages = [row["age"] for row in rows if row["région"] in ("nord", "sud")]
    assert [age for age in ages if age in range(111)] == [n for n in range(111) for _ in range(2)]
    assert [*rows[0]][-4:] == ["n_margin", "n_margin_margin", "n", "n_margin_"]
    assert all(row["n_margin_"] > 0 for row in rows)
    saved = liop.Receipt.from_json(json.dumps(results[0].meta["liop/receipt"]))
    liop.verify_receipt(saved, node.profile, logic=LONG)


async def test_one_callers_pages_do_not_crowd_out_anothers(node, issuer, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PAGE_CHARACTERS", 1000)
    monkeypatch.setattr(limits, "MAX_KEPT_CHARACTERS", 15_000)
    call = ("LiopDictionary", {"tool": "secret"})
    async with (
        serving(node.profile, oauth=issuer.oauth) as url,
        mcp_client(url, issuer.token("pat")) as patient,
        mcp_client(url, issuer.token("sam")) as greedy,
    ):
        firsts = [await client.call_tool(*call) for client in (patient, *[greedy] * 5)]
        assert not (await follow(patient, firsts[0].structured_content)).is_error
        assert (await follow(greedy, firsts[1].structured_content)).is_error
        assert not (await follow(greedy, firsts[-1].structured_content)).is_error


def test_a_categorys_many_values_are_shared_among_pages():
    values = tuple(f"code {number}" for number in range(10_000))
    pages = pages_of({"columns": {"code": {"values": values}}})
    assert max(len(quoted(page)) for page in pages) <= limits.MAX_PAGE_CHARACTERS
    assert tuple(one for page in pages for one in page["columns"]["code"]["values"]) == values


def leaves(value, path=()):
    if isinstance(value, dict):
        return {leaf for name, member in value.items() for leaf in leaves(member, (*path, name))}
    if isinstance(value, list):
        return {leaf for item in value for leaf in leaves(item, path)}
    return {(path, value)}


@settings(max_examples=50, derandomize=True)
@given(
    st.recursive(
        st.uuids().map(lambda one: str(one) * 3),
        lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from("abcdefgh"), inner),
        max_leaves=60,
    )
)
def test_pages_of_any_shape_are_short_and_lose_nothing(value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "MAX_PAGE_CHARACTERS", 900)
        pages = pages_of({"result": value, "mock": False})
    assert all(len(quoted(page)) <= 900 for page in pages)
    assert set().union(*map(leaves, pages)) == leaves({"result": value, "mock": False})


# ---- Watchdogs


async def test_a_watch_returns_early_and_is_resumed_and_stopped_for_free(node, issuer, monkeypatch):
    assert limits.MAX_WAIT_SECONDS < 60
    monkeypatch.setattr(limits, "MAX_WAIT_SECONDS", 0.2)
    call = {"tool": "ask", "arguments": {"sql": COUNT, "epsilon": 30}, "above": "900"}
    async with (
        serving(node.profile, oauth=issuer.oauth) as url,
        mcp_client(url, issuer.token("wendy")) as client,
        asyncio.timeout(120),
    ):
        content = (await client.call_tool("LiopWatch", call)).structured_content
        while not content["updates"]:
            content = (await follow(client, content)).structured_content
        assert content["updates"][0]["notice"] == "watching"
        content = (await follow(client, content)).structured_content
        assert (content["updates"], "ended_by" in content) == ([], False)
        stopping = content["next"]["arguments"] | {"stop": True}
        stopped = await client.call_tool("LiopContinue", stopping)
        assert stopped.structured_content == {"updates": [], "ended_by": "stop"}
        assert (await left(client, "ask"))["epsilon"] == 10_000 - 30


@pytest.mark.interop
async def test_the_typescript_sdk_gets_pages_and_outlasts_a_watch(node):
    watch = {"tool": "ask", "arguments": json.dumps({"sql": COUNT}), "above": "900"}
    calls = [
        {"name": "ask", "arguments": {"sql": LONG, "epsilon": "0.1"}},
        {"name": "LiopWatch", "arguments": watch},
    ]
    script = (SOURCES / "typescript-client.mjs").read_text()
    async with serving(node.profile) as url:
        process = await asyncio.create_subprocess_exec(
            *(node_js(), "--input-type=module", "--eval", script),
            cwd=TOOLS,
            env={"URL": url, "CALLS": json.dumps(calls)},
            stdout=asyncio.subprocess.PIPE,
        )
        printed, _ = await process.communicate()
    pages, (waited, stopped) = map(json.loads, printed.splitlines())
    assert [page["page"] for page in pages] == [1, 2]
    assert (waited["updates"][0]["notice"], stopped["ended_by"]) == ("watching", "stop")

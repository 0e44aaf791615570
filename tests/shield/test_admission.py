import asyncio
import hashlib
import json

import pytest
import wasmtime

from liop_enclave.tools.screened import limits
from liop_enclave.workers import Pool
from liop_protocol.errors import InputError, RefusedError, Rule
from liop_protocol.limits import MAX_SCRIPT_BYTES
from liop_protocol.stored.policy import Workers
from tests.support.inline_pool import InlinePool
from tests.support.shield import POLICY, Gates

MEAN = "return env.records.reduce((s, r) => s + r.cost, 0) / env.records.length"
AGE_SCHEMA = {
    "type": "object",
    "properties": {"min_age": {"$ref": "#/$defs/age"}},
    "required": ["min_age"],
    "$defs": {"age": {"type": "integer", "maximum": 90}},
}
# It stands for syntax that is newer than the parser.
UNPARSED = "x |> f(%); return {'año medio': r.age, [`${r['hours-per-week']}`]: 1}"


def module(data):
    return bytes(
        wasmtime.wat2wasm(
            f'(module (memory (export "memory") 1) (func (export "_start")) '
            f'(data (i32.const 0) "{data}"))'
        )
    )


async def refusal(awaitable, rule):
    with pytest.raises(RefusedError) as caught:
        await awaitable
    assert caught.value.rule is rule
    return caught.value.message


class CountingPool(InlinePool):
    calls = 0

    async def call(self, *args, **options):
        self.calls += 1
        return await super().call(*args, **options)


@pytest.mark.parametrize(
    ("logic", "inputs", "columns"),
    [
        ("return env.records.length", {}, ()),
        (MEAN, {}, ("cost",)),
        (f"@LIOP{{wasi_v1,mean}}\n{MEAN}\n@END", {}, ("cost",)),
        ("const rows = env.records; return rows.filter(p => p.cost > 1).length", {}, ("cost",)),
        ("return records.filter(({age, sex: s}) => age > 1 && s).length", {}, ("age", "sex")),
        ("return records.filter(r => r?.['hours-per-week']).length", {}, ("hours-per-week",)),
        ("return env.columns.age.length", {}, ("age",)),
        ("return 'age, cost'.split(', ').length", {}, ("age", "cost")),
        ("return records.filter(r => r[env.field]).length", {"field": "sex"}, ("sex",)),
        ("return env.fields.length", {"fields": ["cost", "age"]}, ("age", "cost")),
        ("// cost by name\nconst name = 1, id = 2; return name + id", {}, ()),
        ("return 'grouped by name'", {}, ()),
        ("return new Set(records.map(r => r.id)).size", {}, ("id",)),
        (UNPARSED, {}, ("age", "hours-per-week")),
        (module("agecostname"), {"by": "sex", "who": "id"}, ("age", "cost", "sex")),
    ],
)
async def test_columns_are_those_named(gates, logic, inputs, columns):
    assert (await gates.admit(logic, json.dumps(inputs))).columns == columns


async def test_declared_columns_replace_the_named_ones(gates):
    assert (await gates.admit(MEAN, columns=["sex", "age", "sex"])).columns == ("age", "sex")
    assert (await gates.admit(MEAN, columns=[])).columns == ()
    assert "'agee'" in await refusal(gates.admit(MEAN, columns=["agee"]), Rule.BAD_REQUEST)
    await refusal(gates.admit(module(""), columns=["id"]), Rule.INFORMATION_FLOW)


async def test_strings_of_a_module_and_of_an_unparsed_script_may_leave(gates):
    for logic, output in [
        (module("countmean_agetotal"), '{"count":1,"mean_age":2,"north|total":3}'),
        (UNPARSED, '{"año medio":1}'),
    ]:
        clearance = await gates.admit(logic)
        assert gates.shield.release(clearance, output, rows=99, people=99).output == output
        with pytest.raises(RefusedError):
            gates.shield.release(clearance, '{"Boston":1}', rows=99, people=99)


@pytest.mark.parametrize(
    "inputs",
    [
        "",
        "[]",
        '{"a": 1, "a": 2}',
        '{"a": NaN}',
        '{"a": 1e999}',
        '{"a": "\ud800"}',
        '{"records": []}',
        '{"a":' + "[" * 32 + "]" * 32 + "}",
        '{"a":' + "[" * 30_000 + "]" * 30_000 + "}",
        json.dumps({"a": "x" * limits.MAX_INPUTS_BYTES}),
    ],
    ids=range(10),
)
async def test_bad_inputs_are_refused(gates, inputs):
    await refusal(gates.admit(MEAN, inputs), Rule.BAD_REQUEST)


async def test_bad_logic_is_refused(gates):
    await refusal(gates.admit(b"\xff\xfe"), Rule.BAD_REQUEST)
    await refusal(gates.admit(" "), Rule.BAD_REQUEST)
    await refusal(gates.admit("1;" * MAX_SCRIPT_BYTES), Rule.GUARDIAN)
    await refusal(gates.admit(b"\0asm junk"), Rule.GUARDIAN)


async def test_only_approved_logic_runs(gates):
    approved = (hashlib.sha256(MEAN.encode()).hexdigest(),)
    clearance = await gates.admit(f"@LIOP{{wasi_v1}}\n{MEAN}\n@END", approved_logic=approved)
    assert clearance.logic.source == MEAN
    await refusal(gates.admit(MEAN + ";", approved_logic=approved), Rule.NOT_APPROVED)
    await refusal(gates.admit(MEAN, approved_logic=()), Rule.NOT_APPROVED)


async def test_owners_logic_takes_inputs_alone(gates):
    async def admit(sent, **options):
        return await gates.admit(sent, logic=MEAN, **options)

    assert (await admit("")).logic.source == MEAN
    await refusal(admit("return 1"), Rule.NOT_APPROVED)
    await refusal(admit("", inputs="{}", input_schema=AGE_SCHEMA), Rule.BAD_REQUEST)
    # Else the caller could make the logic throw on the rows that its inputs select.
    assert (await admit("", columns=[])).columns == ("cost",)
    # Or steer logic that reads its columns by position.
    assert (await admit("", columns=["cost"])).columns == ("cost",)
    assert "'age'" in await refusal(admit("", columns=["cost", "age"]), Rule.NOT_APPROVED)


SEX = {"properties": {"sex": {"enum": ["F"]}}}


@pytest.mark.parametrize(
    ("schema", "named", "unnamed"),
    [
        (SEX, {"sex": "F"}, {"sex": "F", "age": 97}),
        (SEX | {"additionalProperties": True}, {}, {"age": 97}),
        (SEX | {"$schema": "http://json-schema.org/draft-07/schema#"}, {"sex": "F"}, {"age": 97}),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"allOf": [SEX]}}}, {"sex": "F"}, {"age": 97}),
        ({"anyOf": [SEX, {"type": "object"}]}, {"sex": "F"}, {"sex": "M"}),
        ({"properties": {"by": SEX}}, {"by": {"sex": "F"}}, {"by": {"age": 97}}),
        ({"properties": {"by": {"items": SEX}}}, {"by": [{"sex": "F"}]}, {"by": [{"age": 97}]}),
        ({"properties": {"by": {"enum": [{"a": {"b": 1}}]}}}, {"by": {"a": {"b": 1}}}, {"a": 1}),
    ],
)
async def test_a_schema_approves_the_members_that_it_names(gates, schema, named, unnamed):
    await gates.admit("", json.dumps(named), logic=MEAN, input_schema=schema)
    attempt = gates.admit("", json.dumps(unnamed), logic=MEAN, input_schema=schema)
    assert "does not name" in await refusal(attempt, Rule.NOT_APPROVED)
    await gates.admit(MEAN, json.dumps(unnamed), input_schema=schema)  # with unsafe_any_logic


async def test_vetted_logic_gets_one_spelling_of_its_inputs(gates):
    """A module that looks for digits would read this 65 as 650."""
    spelled, schema = '{"z":0.5, "min\\u005fage": 650e-1}', {"enum": [{"min_age": 65, "z": 0.5}]}
    vetted = await gates.admit("", spelled, logic=MEAN, input_schema=schema)
    assert vetted.inputs == '{"min_age":65,"z":0.5}'
    assert (await gates.admit(MEAN, spelled)).inputs == spelled


async def test_one_callers_inputs_do_not_outlive_its_request(gates):
    first = await gates.admit(MEAN, '{"label": "Boston", "by": "sex"}')
    second = await gates.admit(MEAN)
    assert second.columns == ("cost",)
    assert gates.shield.release(first, '"Boston"', rows=99, people=99).output == '"Boston"'
    with pytest.raises(RefusedError):
        gates.shield.release(second, '"Boston"', rows=99, people=99)


@pytest.mark.parametrize(
    "schema",
    [
        '{ type = "thing" }',
        '{ "$schema" = 4 }',
        '{ pattern = "(" }',
        '{ "$ref" = "http://127.0.0.1:9/schema.json" }',
        '{ properties = { a = { "$ref" = "#/$defs/absent" } } }',
        '{ "$ref" = "#" }',
    ],
)
@pytest.mark.parametrize("key", ["input_schema", "output_schema"])
def test_a_bad_schema_is_the_owners_error(key, schema):
    with pytest.raises(InputError, match=f"tools.analyze.{key}"):
        Gates(f"{POLICY}{key} = {schema}")


async def test_logic_is_read_once_and_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(limits, "MAX_SURVEY_CACHE_BYTES", 20_000)
    pool = CountingPool()
    gates = Gates(pool=pool)
    await asyncio.gather(*(gates.admit(MEAN) for _ in range(20)))
    await gates.admit(MEAN)
    assert pool.calls == 1
    for number in range(10):
        await gates.admit(f"return {number}")
    await gates.admit(MEAN)
    assert pool.calls == 12


async def test_a_confined_worker_parses_and_validates(monkeypatch):
    pool = Pool(Workers(count=1))
    gates = Gates(pool=pool)
    try:
        message = await refusal(
            gates.admit(MEAN, '{"min_age": 97}', input_schema=AGE_SCHEMA), Rule.BAD_REQUEST
        )
        assert "min_age" in message
        await gates.admit(MEAN, '{"min_age": 65}', input_schema=AGE_SCHEMA)
        # Only a parse tree gives this refusal.
        logic = r"const año = /[[a]\p{L}/u, e = '\ud83d\ude00'; return records[0].name"
        await refusal(gates.admit(logic), Rule.INFORMATION_FLOW)
        assert (await gates.admit("r.age;" + "(" * 20_000)).columns == ("age",)

        monkeypatch.setattr(limits, "SURVEY_SECONDS", 0.2)
        slow = {"properties": {"a": {"pattern": "^(a+)+$"}}}
        inputs = json.dumps({"a": "a" * 60 + "!"})
        await refusal(gates.admit(MEAN, inputs, input_schema=slow), Rule.BAD_REQUEST)
    finally:
        await pool.close()

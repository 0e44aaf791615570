"""A receipt's plan is compiled again, so the plans that were released must stay within reach."""

import hashlib

import pytest
from msgspec.structs import replace

import liop
from liop.analyst.compiling import compile_logic, compiled_as
from liop.analyst.logic_check import LogicCheck, check_logic
from liop.sql.person import shortcuts
from liop_protocol.privacy_cost import Cost
from liop_protocol.stored import steps
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from tests.support.private import Bench, private_policy
from tests.support.shared import ROOT, case_file

RELEASED = {
    "02_table1": "3b992f0ddeae3b6df225e6acd2c2aa5f41de11f41d1201b4475606b0e06048a7",
    "20_cost_p90": "8f393ee4136456df8f50de051208dfd9ef353b240741b9e412144c97c58febda",
    "23_join": "f775e06fb634de318129b05cda79298817eb50f698cc987bf8830296c1e385e9",
}


@pytest.mark.parametrize("question", RELEASED)
def test_a_plan_without_shortcuts_is_the_released_one_and_is_recognised(question):
    dataset = parse_policy(case_file("study/exact.toml").read_text()).dataset
    sql = case_file(f"study/questions/{question}.sql").read_bytes()
    with shortcuts.taken(wanted=False):
        plain = compile_logic(sql, dataset, {}).logic
    assert hashlib.sha256(plain).hexdigest() == RELEASED[question]
    assert compile_logic(sql, dataset, {}).logic != plain
    assert compiled_as(plain, sql, dataset).logic == plain


def test_a_plan_of_an_earlier_edition_is_compared_by_its_text():
    folder = ROOT / "tests/samples/sql-edition-1"
    saved, sql = liop.Receipt.load(folder / "receipt.json"), (folder / "query.sql").read_bytes()
    verified = liop.verify_receipt(saved, folder / "profile.toml", logic=sql)
    assert verified.logic_check is LogicCheck.OTHER_EDITION
    for other in (sql.replace(b"DISTINCT ", b""), b"no SQL"):
        with pytest.raises(liop.VerificationError):
            liop.verify_receipt(saved, folder / "profile.toml", logic=other)

    # Signed by today's node, the same plan would be one that does not do what its text says.
    privacy = verified.claims.privacy | Cost(1).for_receipt
    with pytest.raises(liop.VerificationError):
        check_logic(sql, verified.manifest, replace(verified.claims, privacy=privacy), saved.plan)


@pytest.mark.parametrize("rows", [1, 2, 3, 5, 9, 17, 33, 65, 129, 257, 513, 1024])
def test_a_sort_has_its_fuel_though_the_first_row_gets_none_of_it(rows):
    policy = private_policy('x = { type = "integer", min = 0, max = 2000 }', cap=4, max_rows=2000)
    sql = b"SELECT COUNT(b) FROM (SELECT LAG(x) OVER (PARTITION BY id ORDER BY x) AS b FROM t)"
    plan = compile_logic(sql, policy.dataset, {}).plan
    needed = rows * (
        sum(steps.loop_fuel(plan)[1:]) + steps.sort_fuel(plan) * (rows - 1).bit_length()
    )
    assert plan.fuel < 0 < needed <= plan.fuel + rows * plan.inputs[0].fuel_per_row
    people = Bench(policy, [{"id": 1, "x": x} for x in range(rows)]).totals(plan).measures[0].people
    assert people[-1] == 0, "nobody is left out"

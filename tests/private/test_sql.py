"""What the compiler refuses, and how it presents a noised answer."""

import json
import pickle
import subprocess
import sys

import pytest

from liop.sql import compile_query
from liop.sql.forecast import explain
from liop_protocol.errors import FormatError, InputError
from liop_protocol.privacy_cost import Cost
from liop_protocol.stored.plan import LIMIT_UNITS, PERSON_UNITS, decode_plan
from tests.support.private import Bench, private_policy
from tests.support.shared import ROOT

POLICY = private_policy(
    """
    age = { type = "integer", min = 0, max = 110 }
    "hours-per-week" = { type = "integer", min = 1, max = 99 }
    cost = { type = "decimal", min = 0, max = 50000, scale = 2 }
    balance = { type = "integer" }
    kind = { type = "category", values = ["flu", "cold", "7"] }
    note = { type = "text" }
    seen = { type = "timestamp", min = 2020-01-01T00:00:00Z, max = 2024-12-31T00:00:00Z }
    """,
    cap=1,
)


def compiled(sql):
    return compile_query(sql, POLICY.dataset)


def finished(sql, *measures, epsilon=1.0):
    """The answer, had the enclave released these totals, at the limits that were expected."""
    query, released = compiled(sql), []
    for measure, unit, totals in zip(query.plan.measures, query.units, measures, strict=True):
        limit = unit.size * 2 ** (measure.usual / 2)
        people = [999 * PERSON_UNITS * (n == measure.usual) for n in range(measure.bins + 1)]
        totals = [round(total * LIMIT_UNITS / limit) for total in totals]
        released.append({"limit": measure.usual, "totals": totals, "people": people})
    return query.finish(json.dumps({"measures": released}), Cost(epsilon))


def nested(template, times, core):
    for _ in range(times):
        core = template.format(core)
    return core


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT * FROM t WHERE age > 3", "a row for each person"),
        ("SELECT age, COUNT(*) FROM t", "single rows"),
        ('SELECT COUNT(*) FROM t WHERE kind = "flu"', "single quotes"),
        ("SELECT AVG(hours-per-week) FROM t", "double quotes"),
        ("SELECT AVG(agee) FROM t", "no column agee"),
        ("SELECT AVG(u.age) FROM t", "not in FROM"),
        ("SELECT AVG(age) FROM patients", "no table patients"),
        ("SELECT COUNT(*) FROM t WHERE kind = 'Flu'", "not a declared value"),
        ("SELECT cost, COUNT(*) FROM t GROUP BY cost", "wider bins"),
        ("SELECT seen, COUNT(*) FROM t GROUP BY 1", "wider bins"),
        ("SELECT QUANTILE_CONT(age, 90) FROM t", "between 0 and 1"),
        ("SELECT AVG(age) FROM t USING SAMPLE 10", "not supported"),
        ("SELECT COUNT(*) FROM t LIMIT 10 PERCENT", "not supported"),
        ("SELECT COUNT(*) FROM t GROUP BY 2", "no item 2"),
        ("SELECT COUNT(*) FROM t GROUP BY 1", "cannot hold an aggregate"),
        ("SELECT SUM(age) OVER () FROM t", "partitioned by the person"),
        ("SELECT COUNT(*) FROM t WHERE AVG(age) > 1", "cannot hold an aggregate"),
        ("SELECT COUNT(*) FROM t WHERE id = 'P1'", "forbidden"),
        ("SELECT COUNT(*) FROM t WHERE note LIKE 'a%'", "free text"),
        ("SELECT COUNT(*) FROM t WHERE random() < 0.5", "not supported"),
        ("SELECT COUNT(*) FROM t WHERE age = seen", "cannot be mixed"),
        ("SELECT COUNT(*) FROM t WHERE seen > 'soon'", "'soon' is not"),
        ("SELECT COUNT(*) FROM t WHERE seen > DATE '2020-13-45'", "not a date"),
        ("SELECT COUNT(*) FROM t WHERE seen > CURRENT_DATE", "today's date"),
        ("SELECT MAX(kind) FROM t", "one person's value"),
        ("SELECT SUM(1e999999999) FROM t", "too large"),
        ("SELECT COUNT(*) FROM read_csv('rows.csv')", "cannot be used as a table"),
        ("SELECT 1", "no private table"),
        ("DELETE FROM t", "only SELECT"),
        ("SELECT COUNT(*) FROM t; SELECT 1", "exactly one"),
        ("", "exactly one"),
        ("SELECT COUNT(* FROM t", "does not parse"),
        ("SELECT QUANTILE_DISC(, 0.5) FROM t", "does not parse"),
        ("SELECT 'open", "does not parse"),
        ("SELECT '\ud800'", "does not parse"),
        (f"SELECT {'(' * 3000}COUNT(*){')' * 3000} FROM t", "does not parse|too deeply"),
        (f"SELECT SUM({'+'.join(['age'] * 3000)}) FROM t", "too deeply"),
        ("SELECT COUNT(*) FROM t" + " " * 20_000, "longer than"),
        (f"SELECT {', '.join(f'SUM(age + {n})' for n in range(70))} FROM t", "too large"),
        (f"SELECT COUNT({nested('DATE({})', 28, 'seen')}) FROM t", "too complex"),
        ("SELECT COUNT(*) FROM t, generate_series(1, 1000000000)", "too complex"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_a_refusal_gives_the_reason(sql, reason):
    with pytest.raises(InputError, match=reason):
        compiled(sql)


@pytest.mark.parametrize(
    "sql",
    [
        f"SELECT COUNT({nested('({} BETWEEN 0 AND 1)::INT', 22, 'age')}) FROM t",
        f"SELECT COUNT(*) a0, {', '.join(f'a{n} + a{n} a{n + 1}' for n in range(40))} FROM t",
    ],
)
def test_what_is_written_once_and_used_twice_is_compiled_once(sql):
    assert len(compiled(sql).plan.steps) < 1000


def test_the_same_query_always_compiles_to_the_same_bytes():
    sql = "SELECT kind, YEAR(seen), AVG(cost) FROM t WHERE kind LIKE '%l%' GROUP BY ALL"
    program = (
        "import sys; from liop.sql import compile_query as c; import pickle; "
        "print(c(*pickle.load(sys.stdin.buffer)).logic.hex(), 'wasmtime' in sys.modules)"
    )
    given = pickle.dumps((sql, POLICY.dataset))
    ran = subprocess.run([sys.executable, "-c", program], input=given, capture_output=True)
    assert ran.stdout.decode().split() == [compiled(sql).logic.hex(), "False"]


def test_the_frozen_plan_still_runs():
    plan = decode_plan((ROOT / "tests/samples/v2/plan.cbor").read_bytes())
    rows = [{"id": 1, "age": 30}, {"id": 1, "age": 40}, {"id": 2, "age": 7}]
    assert plan.sql == "SELECT COUNT(*) FROM (SELECT MAX(age) m FROM t GROUP BY id) WHERE m > 35"
    assert Bench(POLICY, rows).totals(plan).measures[0].totals == [LIMIT_UNITS]


def test_the_frozen_plan_of_version_3_still_runs():
    plan = decode_plan((ROOT / "tests/samples/plan-3/plan.cbor").read_bytes())
    rows = [{"id": 1, "age": age} for age in (40, 30, 50)] + [{"id": 2, "age": 7}]
    assert (plan.version, plan.fuel < 0) == (3, True)
    assert Bench(POLICY, rows).totals(plan).measures[0].totals == [LIMIT_UNITS]


def test_each_declared_group_appears_and_any_other_only_when_it_stands_out():
    sql = "SELECT kind, COUNT(*) AS n FROM t GROUP BY kind"
    answer = finished(sql, [9, 0, -4, 1, 3])
    assert answer.values == [{"kind": k, "n": n} for k, n in (("flu", 9), ("cold", 0), ("7", -4))]
    assert answer.margins == [{"n": 3}] * 3
    assert finished(sql, [9, 0, -4, 30, 10]).values[3:] == [
        {"kind": "other", "n": 30},
        {"kind": None, "n": 10},
    ]


def test_a_mean_of_too_few_rows_is_null():
    answer = finished("SELECT AVG(age) AS age FROM t", [2], [-900])
    assert (answer.values, answer.margins) == ([{"age": None}], [{"age": None}])


def test_an_empty_group_does_not_win_a_ranking():
    sql = "SELECT kind, SUM(age) / COUNT(*) AS r FROM t GROUP BY 1 ORDER BY r DESC LIMIT 1"
    answer = finished(sql, [500, 500, 1, 0, 0], [20_000, 25_000, 300, 0, 0])
    assert answer.values == [{"kind": "cold", "r": pytest.approx(50)}]


def test_explain_forecasts_the_margins_that_an_answer_gets():
    sql = "SELECT COUNT(*) AS n, AVG(age) AS a FROM t WHERE age >= 0"
    explained = json.loads(json.dumps(explain(compiled(sql), Cost(0.5))))
    forecast = [one["margin_by_rows"]["1000"] for one in explained["aggregates"]]
    (margins,) = finished(sql, [1000], [0], epsilon=0.5).margins
    assert forecast == pytest.approx(list(margins.values()), rel=0.1)
    assert (explained["epsilon"], explained["measures"], explained["columns"]) == (0.5, 2, ["age"])


@pytest.mark.parametrize(
    "output",
    ["", "[1]", '{"measures": [[1]]}', '{"measures": [{"limit": 0, "totals": [1], "people": []}]}'],
)
def test_an_output_of_another_shape_is_refused(output):
    with pytest.raises(FormatError):
        compiled("SELECT COUNT(*) FROM t").finish(output, Cost(1.0))


def test_a_number_is_compared_with_a_numeric_code():
    bench = Bench(POLICY, [{"id": n, "kind": kind} for n, kind in enumerate(["7", "flu", "7"])])
    assert bench.exact("SELECT COUNT(*) n FROM t WHERE kind = 7") == [{"n": 2}]


@pytest.mark.slow
def test_like_over_thousands_of_categories():
    values = [f"code {number}" for number in range(5000)]
    policy = private_policy(f'c = {{ type = "category", values = {values} }}')
    bench = Bench(policy, [{"c": value} for value in values[::5]])
    expected = sum("7" in value for value in values[::5])
    assert bench.exact("SELECT COUNT(*) n FROM t WHERE c LIKE '%7%'") == [{"n": expected}]
    assert bench.exact(f"SELECT COUNT(*) n FROM t WHERE c LIKE '{'%e' * 60}%x'") == [{"n": 0}]
    assert bench.exact(f"SELECT COUNT(*) n FROM t WHERE c IN {tuple(values[:900])}") == [{"n": 180}]
    assert bench.exact("SELECT UPPER(c) u, COUNT(*) FROM t GROUP BY c")[5]["u"] == "CODE 5"
    with pytest.raises(InputError, match="too complex"):
        bench.compile(
            "SELECT COUNT(*) FROM t WHERE " + " OR ".join(f"c LIKE '%{n}'" for n in range(700))
        )

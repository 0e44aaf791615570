"""What a cube's totals are, which queries it covers, and what its noise costs."""

import math
import statistics

import duckdb
import pandas
import pytest

import liop
from liop.owner.cubes import cut_warnings, totals_of
from liop.owner.tables import read_tables
from liop.sql.cubes.query import on_smallest_cube
from liop_enclave.tools.private import noise, proving
from liop_protocol.proofs.cost import cost_of
from liop_protocol.proofs.cube import OFFSET, OPENING, cubes_of
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from tests.support.proofs import BY_SEX, POLICY, ROWS, Prover, policy
from tests.support.shared import ROOT

KEY = liop.SecretKey.generate()


@pytest.fixture(scope="module")
def prover():
    return Prover(policy())


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT COUNT(*), COUNT(id), COUNT(cost), SUM(cost), AVG(cost) FROM patients",
        "SELECT condition, SUM(cost) FROM patients WHERE sex = 'F' GROUP BY 1 ORDER BY 2 DESC",
        "SELECT COUNT(*) FROM patients WHERE NOT (condition IN ('Asthma', 'Cancer') AND sex = 'M')",
        "SELECT COUNT(condition), COUNT_IF(condition IN ('Asthma')) FROM patients",
        "SELECT COUNT(*) FROM patients WHERE condition LIKE 'A%' AND condition <> 'other'",
        "SELECT COUNT_IF(condition <> 'other' AND LOWER(condition) < 'c') FROM patients",
        "SELECT COUNT(*) FROM patients WHERE COALESCE(condition, 'Asthma') = 'Asthma'",
        "SELECT sex, COUNT(*) FILTER (WHERE sex = 'F') FROM patients GROUP BY sex ORDER BY sex",
        "SELECT SUM(CASE WHEN sex = 'F' THEN cost ELSE 0 END), AVG((sex = 'M')::INT) FROM patients",
        "SELECT sex, condition, GROUPING(sex), COUNT(*) FROM patients "
        "GROUP BY ROLLUP (sex, condition) ORDER BY ALL",
        "SELECT age // 5 * 5 AS band, AVG(change), SUM(age) FROM patients WHERE smokes "
        "GROUP BY band ORDER BY band",
        "SELECT MONTH(admitted), smokes, SUM(change) FROM patients WHERE admitted > '2025-01-30' "
        "GROUP BY ALL ORDER BY ALL",
        "WITH old AS (SELECT age AS years, change AS c FROM patients WHERE age > 24) "
        "SELECT years, SUM(c) FROM old GROUP BY years HAVING COUNT(*) > 55 ORDER BY 1 LIMIT 2",
        "SELECT IF(GROUPING(sex) = 1, 'all', sex), COUNT(*) FROM patients GROUP BY ROLLUP (sex) "
        "ORDER BY 1",
        "SELECT sex, COUNT(*) / SUM(COUNT(*)) OVER () FROM patients GROUP BY sex ORDER BY sex",
    ],
)
def test_without_noise_the_rows_are_duckdbs(prover, sql):
    query = on_smallest_cube(sql, prover.manifest)
    layers = prover.layers(query.cube.name)
    exact = [proving._added_up(one, layers[one.layer][0])[0] for one in query.question.series]
    with duckdb.connect() as database:
        database.register("patients", pandas.DataFrame(ROWS))
        expected = database.sql(sql).fetchall()
    found = [tuple(row.values()) for row in query.rows(exact, [1] * len(exact)).values]
    assert found == [pytest.approx(row) for row in expected]
    assert len(query.margins(exact, [1] * len(exact), [1] * len(exact))) == len(found)


def test_sums_and_means_are_within_their_bounds_even_at_the_worst_noise(prover, monkeypatch):
    sql = "SELECT SUM(change) AS total, AVG(change) AS mean, 2 * COUNT(*) AS twice FROM patients"
    changes = [row["change"] for row in ROWS]
    monkeypatch.setattr(noise, "add", lambda _, zeros: [-(10**12)] * len(zeros))
    verified = liop.verify_proof(prover.prove(sql), prover.owner.public)
    (row,), (bounds,) = verified.result, verified.bounds
    assert row["total"] + bounds["total"] == pytest.approx(sum(changes))
    assert abs(row["mean"] - statistics.mean(changes)) <= bounds["mean"] < 0.4
    assert "twice" not in bounds


def test_margins_follow_rows_through_formulas_filters_and_ordering(prover):
    sql = (
        "SELECT sex, COUNT(*) AS n, 3 * COUNT(*) AS thrice, AVG(cost) AS mean FROM patients "
        "GROUP BY sex HAVING n > {} ORDER BY n"
    )
    answer = [[900, 200, 0, 0], [900, 200, 0, 0], [45_000, 10_000, 0, 0]], [50, 50, 5000]
    query = on_smallest_cube(sql.format(5), prover.manifest)
    men, women = query.margins(*answer, [10, 1e-9, 1000])
    assert [row["sex"] for row in query.rows(*answer).values] == ["M", "F"]
    assert men == pytest.approx({"n": 19.6, "thrice": 58.8, "mean": 1960 / 200}, rel=0.1)
    assert women["mean"] == pytest.approx(1960 / 900, rel=0.1)
    assert on_smallest_cube(sql.format(999), prover.manifest).margins(*answer, [1, 1, 1]) == []


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT sex, SUM(change) FROM patients GROUP BY sex", "reads change"),
        ("SELECT COUNT(*) FROM patients WHERE cost > 5", "a filter, a group or a formula reads"),
        ("SELECT SUM(cost * 2) FROM patients", "a filter, a group or a formula reads"),
        ("SELECT SUM(CASE WHEN sex = 'F' THEN cost ELSE 1 END) FROM patients", "mixes"),
        ("SELECT MEDIAN(cost) FROM patients", "not a count, a sum or a mean"),
        ("SELECT COUNT(*) FROM patients WHERE condition = 'Flu'", "does not list 'Flu'"),
        ("SELECT COUNT(*) FROM patients WHERE condition NOT IN ('Flu', 'Asthma')", "list 'Flu'"),
        ("SELECT COUNT(*) FROM patients WHERE age > 29", "no cell"),
        ("SELECT COUNT(*), COUNT_IF(age > 29) FROM patients", "no cell adds to COUNT_IF"),
        ("SELECT COUNT(*), SUM(cost) FILTER (LOWER(condition) = 'flu') FROM patients", "not list"),
        ("SELECT AVG((condition LIKE 'Flu%')::INT) FROM patients", "does not list"),
        ("SELECT AVG((age > 29)::INT) FROM patients", "no cell adds to sum for"),
        ("SELECT COUNT(*) FROM patients WHERE condition LIKE 'A%'", r"use condition IN \("),
        ("SELECT COUNT(*) FROM patients WHERE NOT condition > 'B' OR sex = 'F'", "does not list"),
        ("SELECT LEFT(condition, 1), COUNT(*) FROM patients GROUP BY 1", "does not list"),
        ("SELECT COUNT(*) FROM patients a JOIN patients b ON a.id = b.id", "joins"),
        ("SELECT DISTINCT sex FROM patients", "no cell"),
        ("SELECT MAX(n) FROM (SELECT COUNT(*) AS n FROM patients GROUP BY sex)", "regroups"),
    ],
)
def test_a_query_that_no_cube_covers_is_told_why_and_what_is_covered(prover, sql, reason):
    with pytest.raises(liop.InputError, match=reason) as refused:
        on_smallest_cube(sql, prover.manifest)
    assert "AVG of cost, on patients, filtered and grouped by sex, condition" in str(refused.value)


def totals(rows, rules):
    tables, cube = read_tables(rows, rules, KEY).tables, cubes_of(rules)["c"]
    return cube, totals_of(cube, tables[cube.table]), list(cut_warnings(tables, rules))


def test_one_person_moves_a_layer_by_its_sensitivity_at_most_and_the_owner_is_told():
    rules = policy('[proofs.c]\nkeys = ["sex", "age"]\nsums = ["cost", "change"]\n'
                   "max_rows_per_person = 3")  # fmt: skip
    wild = {"id": "heavy", "sex": "X", "age": 90, "cost": 10**9, "change": -1e9}
    rows = [ROWS[1] | wild] * 40 + [ROWS[1] | {"change": 0.123}]
    cube, before, _ = totals(ROWS[2:30] + rows[-1:], rules)
    _, after, warnings = totals(ROWS[2:30] + rows, rules)
    moved = [int(abs(new - old).sum()) for new, old in zip(after, before, strict=True)]
    assert moved == [cube.sensitivity(n) for n in range(5)] == [3, 3, 300, 3, 600]
    for told in (
        "37 of 69 rows, the row is left out",
        "40 of 69 rows, sex is not among",
        "40 of 69 rows, age is outside",
        "40 of 69 rows, cost is outside",
        "1 of 69 rows, change is rounded",
    ):
        assert any(told in warning for warning in warnings), warnings


def test_sealing_warns_only_when_something_is_cut(tmp_path):
    rules = policy('[proofs.c]\nkeys = ["sex"]\nsums = ["change"]')
    for rows, count in ((ROWS, 0), ([*ROWS, ROWS[0]], 1)):
        for _ in ("sealed", "kept"):
            sealed = liop.seal(rows, rules, KEY, tmp_path / "bundle", keep_if_unchanged=True)
            assert sum("proofs.c" in warning for warning in sealed.warnings) == count


def test_a_policy_with_proofs_cannot_be_sealed_as_shards(tmp_path):
    with pytest.raises(liop.InputError, match="cannot go with shards"):
        liop.seal(ROWS, policy(), KEY, tmp_path / "bundle", shards=2)


def test_rows_that_belong_to_a_person_through_another_table_are_bounded_by_person():
    rules = parse_policy("""
        dataset = { name = "shop" }
        budget = { epsilon = 1, delta = 1e-6 }
        tools.ask.mode = "private"
        proofs.c = { table = "items", max_rows_per_person = 2 }
        [tables.orders]
        person = "buyer"
        max_rows = 9
        columns.buyer = { type = "text", tier = "forbidden" }
        columns.number = { type = "text", tier = "forbidden", key = true }
        [tables.items]
        belongs_to = { table = "orders", key = "number" }
        max_rows = 9
        columns.number = { type = "text", tier = "forbidden", key = true }
    """)
    orders = [{"buyer": buyer, "number": n} for buyer, n in zip("aaab", "wxyz", strict=True)]
    _, (counted,), _ = totals({"orders": orders, "items": [{"number": n} for n in "wxyz"]}, rules)
    assert counted.tolist() == [3]


def test_no_commitment_or_blinder_repeats_in_empty_cells_or_in_another_version(prover):
    again = Prover(policy('[proofs.by_sex]\nkeys = ["sex", "condition"]'), owner=prover.owner)
    layers = [*prover.layers("by_sex"), *prover.layers("twin"), *again.layers("by_sex")]
    cells = [cell for openings, _ in layers for cell in OPENING.iter_unpack(openings)]
    points = {listed[n : n + 32] for _, listed in layers for n in range(0, len(listed), 32)}
    assert sum(total == OFFSET for total, _ in cells) > 50
    assert len(points) == len({blinder for _, blinder in cells}) == len(cells)


@pytest.mark.parametrize(
    ("cube", "change", "reason"),
    [
        ('keys = ["id"]', ("", ""), "forbidden"),
        ('keys = ["sex", "sex"]', ("", ""), "twice"),
        ('keys = ["change"]', ("", ""), "must be a category"),
        ('sums = ["sex"]', ("", ""), "must be an integer"),
        ('sums = ["change"]', (", scale = 2", ""), "with a `scale`"),
        ('sums = ["cost"]', ("max = 100 ", "max = 9007199254740992 "), "too large"),
        ('keys = ["cost"]', ("max = 100 ", "max = 1000000000000 "), "the most is 120,000"),
        ('table = "visits"', ("", ""), "must name one of"),
        ('key = ["sex"]', ("", ""), "unknown field"),
        ("", ("delta = 1e-6", ""), "need `budget.delta`"),
    ],
)
def test_a_cube_that_cannot_be_made_is_refused_with_the_policy(cube, change, reason):
    with pytest.raises(liop.InputError, match=reason):
        policy(f"[proofs.c]\n{cube}", POLICY.replace(*change))


@pytest.mark.parametrize("epsilon", [1e-3, 1, 50])
def test_the_noise_and_its_cut_cost_no_more_than_is_charged(prover, epsilon):
    """By adding up the discrete Gaussian itself, which the bound's formula does not do."""
    query = on_smallest_cube(BY_SEX, prover.manifest)
    cost = cost_of(query.question, query.cube, epsilon, 1e-6)
    (added,), (bound,) = cost.noises, cost.bounds
    masses = [math.exp(-((n / added.scale) ** 2) / 2) for n in range(3 * bound)]
    cut = 2 * sum(masses[bound - added.sensitivity + 1 :]) / (2 * sum(masses) - 1)
    assert 4 * cut <= cost.delta <= 1e-12
    assert bound < 2 + 10 * added.scale
    rho = (added.sensitivity / added.scale) ** 2 / 2
    assert rho + 2 * math.sqrt(rho * -math.log1p(-cost.delta)) <= cost.rho


def test_the_manuals_example_is_a_policy():
    example = (ROOT / "docs/proofs.md").read_text().split("```toml")[1].split("```")[0]
    assert cubes_of(policy(example))["by_condition"].cells == 55

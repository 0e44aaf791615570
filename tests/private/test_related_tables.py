"""Before noise, joins, subqueries and windows within a person agree with DuckDB."""

import msgspec
import pytest

from liop.sql import compile_query
from liop_protocol.errors import InputError
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from tests.support.against_duckdb import database_of, differences
from tests.support.generated_studies import question, study
from tests.support.private import ONE_TOOL, Bench


def loaded(seed):
    made = study(seed)
    return made, Bench.of_files(made.policy, made.rows), database_of(made.policy.dataset, made.rows)


def assert_agrees(bench, database, sql, workers=1):
    answer = bench.rows(sql, workers)
    assert differences(answer, database.sql(sql).fetchall(), 1e-4) == ([], []), sql
    assert not any("left out" in note for note in answer.notes), sql


@pytest.mark.parametrize("seed", [0, 5, 8])
@pytest.mark.slow
def test_generated_questions_on_generated_tables(seed):
    made, bench, database = loaded(seed)
    for number in range(20):
        assert_agrees(bench, database, question(made, f"{seed} {number}"), workers=1 + number % 3)


@pytest.fixture(scope="module")
def tables():
    made, bench, database = loaded(0)
    assert (made.who, made.link) == ("owner", "e.eid = t.event")
    return bench, database


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT name, COUNT(*) FROM main.events JOIN main.places USING (place) GROUP BY 1",
        "SELECT COUNT(*) FROM people p SEMI JOIN notes o ON o.pid = p.pid AND o.k = p.k",
        "SELECT COUNT(*) FROM people p ANTI JOIN events e ON e.owner = p.pid",
        "SELECT COUNT(*), COUNT(p.n) FROM people p RIGHT JOIN notes o ON o.pid = p.pid",
        "SELECT COUNT(*) FROM notes o WHERE NULL + o.n NOT IN (SELECT n FROM people WHERE "
        "pid = o.pid)",
        "SELECT COUNT(*) FROM (SELECT DISTINCT k, n FROM events)",
        "SELECT COUNT(DISTINCT eid), COUNT(DISTINCT owner) FROM events",
        "SELECT visits, COUNT(*) FROM (SELECT COUNT(*) visits FROM events GROUP BY owner) "
        "GROUP BY 1",
        "SELECT AVG(x) FROM (SELECT DISTINCT ON (pid) x FROM notes ORDER BY pid, d, x)",
        "SELECT AVG(first) FROM (SELECT ARG_MIN(x, d::TIMESTAMP + INTERVAL (x * 4) SECOND) "
        "AS first "
        "FROM notes GROUP BY pid)",
        "SELECT AVG(o.x) FROM people p, LATERAL (FROM notes WHERE pid = p.pid ORDER BY x "
        "LIMIT 2) o",
        "SELECT k, n > 0, SUM(x), GROUPING(k) FROM events WHERE k > '' AND n > -9 GROUP BY "
        "CUBE (1, 2)",
        "SELECT 'notes', COUNT(*) FROM notes UNION ALL SELECT 'events', COUNT(*) FROM events",
        "SELECT MAX(n), AVG(n), MEDIAN(n) FROM (SELECT k, COUNT(*) n FROM events GROUP BY k)",
        "SELECT k, RANK() OVER (ORDER BY SUM(x)), SUM(COUNT(*)) OVER (ORDER BY k) FROM "
        "notes GROUP BY k",
        "SELECT k, COUNT(*) / (SELECT COUNT(*) FROM people) FROM events GROUP BY k",
        "SELECT a.k, a.n / b.n FROM (SELECT k, COUNT(*) n FROM events GROUP BY k) a "
        "JOIN (SELECT k, COUNT(*) n FROM notes GROUP BY k) b USING (k)",
        "SELECT CORR(n, x), COVAR_SAMP(n, x), REGR_SLOPE(x, n), REGR_INTERCEPT(x, n) FROM details",
        "SELECT QUANTILE_DISC(n, [0.25, 0.5]), QUANTILE_DISC(d, 0.5), MIN(n), MAX(d) FROM events",
        "SELECT SUM(x / n), SUM(EXP(n)), SUM(LN(x)), SUM(SQRT(x)), SUM(POW(x, n / 4)) FROM notes "
        "WHERE x > 0 AND n <> 0",
        "SELECT LEFT(k, 1) || '-' || SUBSTR(k, 3), COUNT(*) FROM notes GROUP BY 1",
        "SELECT COUNT(*) FROM notes WHERE d - INTERVAL 2 MONTH < DATE '2020-01-31' + "
        "INTERVAL '-9 weeks'",
        "SELECT LPAD(MONTH(d)::TEXT, 2, '0'), COUNT(*) FROM notes GROUP BY 1",
        "SELECT COUNT(*) FROM notes WHERE TRY_CAST(CONCAT(n + 2000, '-01-01') AS DATE) < "
        "'2003-01-01'",
        "SELECT AVG(x) FROM notes WHERE x > (SELECT AVG(weight) FROM places)",
        "SELECT COUNT(*) FROM notes WHERE n > 0 AND LOG(10 * 10, n * 4) > 1",
        "SELECT COUNT((SELECT * FROM (SELECT o.n) WHERE o.n > 1)) FROM notes o",
        "WITH unused AS (FROM people WHERE n > 0) SELECT SUM(n ORDER BY x) FROM notes "
        "WINDOW idle AS (PARTITION BY pid)",
        "WITH j AS (SELECT o.n FROM (notes o JOIN people p USING (pid))) "
        "SELECT COUNT(*) FROM j UNION ALL SELECT SUM(n) FROM j",
        "SELECT COUNT(*) FROM (SELECT * EXCLUDE (n), o.* FROM notes o);",
        "SELECT w.label, COUNT(*) FROM notes JOIN (VALUES (0, 2, 'low'), (1, 9, 'high')) "
        "w(a, b, label) ON n BETWEEN a AND b GROUP BY 1",
        "SELECT t.day, COUNT(*) FROM notes, generate_series(0, 4, 2) t(day) WHERE n >= day "
        "GROUP BY 1",
    ],
    ids=lambda sql: sql[7:60],
)
def test_a_form_of_sql(tables, sql):
    assert_agrees(*tables, sql)


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT COUNT(*) FROM people a JOIN notes b ON a.k = b.k", "other people's"),
        ("SELECT COUNT(*) FROM people a, people b WHERE a.pid < b.pid", "other people's"),
        (
            "SELECT COUNT(*) FROM people a JOIN notes b ON a.pid = b.pid OR a.n = b.n",
            "other people's",
        ),
        ("SELECT COUNT(*) FROM people a JOIN events b ON a.pid = b.eid", "other people's"),
        ("SELECT COUNT(*) FROM notes WHERE n IN (SELECT n FROM people)", "other people's"),
        ("SELECT COUNT(*) FROM notes WHERE EXISTS (SELECT 1 FROM people)", "other people's"),
        ("SELECT COUNT(*) FROM notes WHERE x > (SELECT AVG(x) FROM notes)", "total across people"),
        ("SELECT AVG(r) FROM (SELECT RANK() OVER (ORDER BY x) r FROM notes)", "partitioned by"),
        ("SELECT AVG(x) FROM (SELECT x FROM notes ORDER BY x LIMIT 9)", "picks some people"),
        (
            "SELECT COUNT(*) FROM (SELECT n FROM notes INTERSECT SELECT n FROM people)",
            "other people's",
        ),
        ("SELECT STRFTIME(d, '%Y' || '-%m'), COUNT(*) FROM notes GROUP BY 1", "one constant"),
        ("SELECT COUNT(*) FROM notes WHERE DATE_PART('year' || k, d) > 0", "one constant"),
        ("SELECT COUNT(*) FROM notes WHERE DATE_TRUNC('year', d, k) > d", "arguments"),
        ("SELECT COUNT(*) FROM notes;ELSE WHERE n > 0", "exactly one"),
        ("SELECT COUNT(*) FROM places LEFT JOIN events USING (place)", "all people at once"),
        ("SELECT pid, COUNT(*) FROM notes GROUP BY pid", "a row for each person"),
    ],
    ids=lambda text: text[7:70],
)
def test_what_compares_two_people_is_refused_with_the_reason(tables, sql, reason):
    with pytest.raises(InputError, match=reason):
        tables[0].compile(sql)


def test_codes_that_a_large_public_table_explains():
    policy = parse_policy(
        f"""version = 2
        [dataset]
        name = "coded"
        {ONE_TOOL}
        [tables.events]
        each_row_is_one_person = true
        max_rows = 99
        [tables.events.columns]
        code = {{ type = "category", values = ["900", "17"], max_bytes = 8 }}
        [tables.codes]
        public = true
        [tables.codes.columns]
        code = {{ type = "integer" }}
        name = {{ type = "text" }}
        """
    )
    events = [{"code": code} for code in ["900"] * 3 + ["17"] * 2 + ["5", "6", "7", "8"]]
    codes = [{"code": n, "name": f"name {n}"} for n in range(17_000)]
    bench = Bench(policy, {"events": events, "codes": codes})
    named = (
        "SELECT name, COUNT(*) n FROM events JOIN codes USING (code) {} GROUP BY 1 ORDER BY n DESC"
    )

    def rows(sql):
        return [tuple(row.values()) for row in bench.exact(sql)]

    assert rows(named.format("")) == [("other", 4), ("name 900", 3), ("name 17", 2)]
    assert rows(named.format("") + " LIMIT 1") == [("name 900", 3)]
    assert rows(named.format("WHERE codes.code < 6")) == [("name 5", 1)]
    assert rows("SELECT code, COUNT(*) FROM events GROUP BY 1") == [(17, 2), (900, 3), ("other", 4)]


def test_a_join_on_a_key_needs_fuel_in_proportion_to_the_rows():
    def fuel(on, cap):
        tables = {
            name: msgspec.structs.replace(spec, max_rows=10**6, max_rows_per_person=cap)
            for name, spec in study(0).policy.tables.items()
        }
        dataset = msgspec.structs.replace(study(0).policy.dataset, tables=tables)
        plan = compile_query(f"SELECT COUNT(*) FROM events JOIN {on}", dataset).plan
        return sum(one.fuel_per_row for one in plan.inputs)

    keyed, paired = "details ON eid = event", "notes ON owner = pid"
    assert fuel(keyed, 400) < 2 * fuel(keyed, 40)
    assert fuel(paired, 400) > 8 * fuel(paired, 40)


@pytest.mark.parametrize(
    ("select", "keys", "is_subtotalled"),
    [
        ("COUNT(*), AVG(e.x), SUM(e.n) FILTER (e.x > 1)", "p.k", True),
        ("COUNT(e.x), STDDEV(e.x), COUNT(*) FILTER (e.n > p.n)", "p.k, p.n > 0", True),
        ("COUNT(*), AVG(e.x)", "e.k", False),
    ],
)
def test_rows_that_share_a_group_are_added_up_before_one_sum(tables, select, keys, is_subtotalled):
    bench, database = tables
    policy, replace = study(0).policy, msgspec.structs.replace
    specs = policy.dataset.tables
    roomier = {**specs, "events": replace(specs["events"], max_rows=5000)}
    dataset = replace(policy.dataset, tables=roomier)
    bench = Bench(replace(policy, dataset=dataset), tables=bench.tables)
    joined = "people p JOIN events e ON e.owner = p.pid WHERE e.n <> 2 AND p.n <> 1"
    sql = f"SELECT {keys}, {select} FROM {joined} GROUP BY {keys}"
    names = [name for name, _ in bench.compile(sql).plan.steps if name in ("sum", "end")]
    assert (names[0] == "end") == is_subtotalled
    assert_agrees(bench, database, sql)

"""What analysts write without thinking of privacy agrees with DuckDB, or is refused truthfully."""

import duckdb
import pandas
import pytest

from liop_protocol.errors import InputError
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from tests.support.against_duckdb import database_of, differences
from tests.support.generated_studies import study
from tests.support.private import ONE_TOOL, Bench, private_policy

CODED = f"""version = 2
[dataset]
name = "coded"
{ONE_TOOL}
[tables.events]
person = "pid"
max_rows = 99
max_rows_per_person = 9
[tables.events.columns]
pid = {{ type = "integer", tier = "forbidden" }}
code = {{ type = "category", values = ["0", "17", "900"], max_bytes = 8 }}
site = {{ type = "category", values = ["9", "10"], max_bytes = 8 }}
[tables.codes]
public = true
[tables.codes.columns]
code = {{ type = "integer" }}
name = {{ type = "text" }}
"""


@pytest.fixture(scope="module")
def related():
    made = study(0)
    return Bench.of_files(made.policy, made.rows), database_of(made.policy.dataset, made.rows)


@pytest.fixture(scope="module")
def coded():
    """The codes are numbers in the owner's file. One person has three that are not listed."""
    events = [(1, 900, 9), (1, 17, 10), (2, 17, 9), (2, 0, 10), (3, None, 9), (3, 900, 9)]
    events += [(4, 5, 10), (4, 6, 10), (4, 7, 9)]
    rows = {
        "events": [
            {name: cell if cell is None else str(cell) for name, cell in row}
            for row in (zip(("pid", "code", "site"), one, strict=True) for one in events)
        ],
        "codes": [{"code": n, "name": f"name {n}"} for n in range(1100)],
    }
    database = duckdb.connect(config={"threads": 1})
    database.register("written", pandas.DataFrame(rows["events"]))
    database.register("codes", pandas.DataFrame(rows["codes"]))
    database.execute("CREATE TABLE events AS SELECT COLUMNS(*)::BIGINT FROM written")
    return Bench.of_files(parse_policy(CODED), rows), database


def assert_agrees(bench, database, sql):
    answer = bench.rows(sql)
    assert differences(answer, database.sql(sql).fetchall(), 1e-4) == ([], [])
    margins = [one for row in answer.margins for one in row.values()]
    assert all(one is None or one < 0.1 for one in margins)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT CONCAT_WS('/', k, n > 0), COUNT(*) FROM notes GROUP BY 1",
        "SELECT COUNT(*) FROM notes WHERE d + INTERVAL 1.5 YEAR < '2021-01-01'",
        "SELECT COUNT(*) FROM notes WHERE d + INTERVAL '1.5 years' < '2021-07-01'",
        "SELECT SUM(a), SUM(b), SUM(c) FROM (SELECT FIRST(n ORDER BY x) a, LAST(n ORDER BY x) b, "
        "FIRST(n ORDER BY x DESC NULLS FIRST) c FROM notes GROUP BY pid "
        "HAVING COUNT(*) - COUNT(DISTINCT x) = 1 AND COUNT(*) - COUNT(x) = 1)",
        "SELECT PERCENTILE_DISC(0.5) WITHIN GROUP (ORDER BY c DESC) FROM "
        "(SELECT COUNT(*) c FROM events WHERE n IS NOT NULL GROUP BY n > 3)",
        "SELECT COUNT(*) FROM notes WHERE (k, n) NOT IN (SELECT 'ant', 1)",
        "SELECT COUNT(*) FROM notes WHERE (k, n) NOT IN (FROM (VALUES ('ant', 1), (NULL, 2)))",
        "SELECT COUNT(*) FROM (SELECT DISTINCT k, n FROM notes) WHERE (k, n) NOT IN "
        "(SELECT 'ant', 1)",
        "SELECT SUM(c) FROM (SELECT d, COUNT(*) c FROM notes GROUP BY d) WHERE d IN "
        "(SELECT TIMESTAMP '2020-01-01')",
        "SELECT COUNT(*), COUNT(g) FROM range(3) r(g), places p RIGHT JOIN "
        "(SELECT place, COUNT(*) FROM events GROUP BY 1) t ON t.place = p.place",
        "SELECT k, COUNT(DISTINCT n), SUM(DISTINCT n) FILTER (x > 80), AVG(x) FROM notes "
        "GROUP BY k",
        "SELECT COUNT(DISTINCT (k, n)), COUNT(DISTINCT (k, n)) FILTER (x > 40) FROM notes",
        "SELECT k, GROUPING(k), COUNT(DISTINCT pid), COUNT(DISTINCT n) FROM notes GROUP BY "
        "ROLLUP (k)",
        "SELECT MODE(n > -2), MODE() WITHIN GROUP (ORDER BY x > 80), WEIGHTED_AVG(n, x) FROM notes",
        "SELECT m, COUNT(*) FROM (SELECT MODE(n > 1) m FROM notes GROUP BY pid HAVING "
        "COUNT(n) % 2 = 1) GROUP BY m",
        "SELECT p.place, COUNT(eid), AVG(x), SUM(COALESCE(n, 0)), COUNT(DISTINCT e.k) FROM "
        "places p LEFT JOIN events e ON e.place = p.place WHERE weight > 0 GROUP BY 1",
        "SELECT name, COUNT(*) FROM events e RIGHT JOIN places USING (place) WHERE n > 0 "
        "GROUP BY 1",
        "WITH days AS (SELECT UNNEST(generate_series(DATE '2020-02-25', DATE '2020-03-05', "
        "INTERVAL 1 DAY)) t) SELECT t, COUNT(nid) c FROM days LEFT JOIN notes ON d = t GROUP "
        "BY t HAVING c = 0",
        "SELECT COUNT(*), COUNT(p.pid), COUNT(o.pid), COUNT(DISTINCT pid) FROM people p FULL "
        "JOIN notes o USING (pid)",
        "SELECT c, COUNT(*) FROM (SELECT COUNT(*) c FROM people FULL JOIN notes USING (pid) "
        "GROUP BY pid) GROUP BY c",
        "SELECT * FROM (SELECT n + 2 m, COUNT(*) a FROM notes GROUP BY 1) FULL JOIN (SELECT n "
        "m, COUNT(*) b FROM events GROUP BY 1) USING (m)",
        "SELECT COUNT(*), SUM(e.d - o.d) FROM events e ASOF LEFT JOIN notes o ON e.owner = "
        "o.pid AND e.d >= o.d",
        "SELECT SUM(rate) FROM notes ASOF JOIN (VALUES (0, 1), (50, 7)) t(top, rate) ON x < top",
        "SELECT COUNT(*) FROM notes o WHERE x >= ALL (SELECT x FROM notes WHERE pid = o.pid)",
        "SELECT COUNT(*) FROM notes WHERE NOT x < ANY (SELECT weight FROM places) AND k = "
        "ANY(['ant', 'cat'])",
        "SELECT COUNT(*) FROM notes WHERE (k, n) NOT IN (('ant', 1), (NULL, 2)) AND (k, n) <> "
        "('bee', 0)",
        "SELECT step, COUNT(*) FROM notes, UNNEST([1, 4]) t(step) WHERE n > step AND k "
        "SIMILAR TO '.[ao].' GROUP BY 1",
        "SELECT COUNT(*) FROM (SELECT pid::TEXT id FROM people) JOIN notes ON id = pid::TEXT",
        "SELECT TIME_BUCKET(INTERVAL 10 DAY, d), TIME_BUCKET(INTERVAL 7 MONTH, d), "
        "YEARWEEK(d), COUNT(*) FROM notes WHERE d BETWEEN '2019-12-20' AND '2020-01-09' GROUP "
        "BY ALL",
        "SELECT COUNT(*) FROM notes WHERE d > STRPTIME('05/01/2020', '%d/%m/%Y') AND d < "
        "TO_TIMESTAMP(1581000000)::DATE",
        "SELECT SUM(EPOCH(gap) / 86400) FROM "
        "(SELECT d::TIMESTAMP - TIMESTAMP '2020-01-01' gap FROM notes)",
        "SELECT COUNT(*) FROM people p LEFT JOIN events e ON e.owner = p.pid JOIN details t ON "
        "t.event = e.eid",
        "SELECT k, GREATEST(n, 2), COUNT(*) FROM notes GROUP BY k, n HAVING 'bee' < k",
        "SELECT c, COUNT(*) FROM (SELECT COUNT(*) c FROM people p FULL JOIN notes o ON p.pid = "
        "o.pid GROUP BY COALESCE(o.pid, p.pid)) GROUP BY c",
        "SELECT bin // 4, COUNT(*) FROM (SELECT FLOOR(n / 2) bin FROM notes) GROUP BY bin",
        "SELECT step // 2, COUNT(*) FROM notes, UNNEST([1, 2.5]) t(step) GROUP BY step",
        "SELECT COUNT(*) FROM notes WHERE n NOT IN (SELECT weight FROM places WHERE x < -99)",
        "SELECT COUNT(*) FROM notes WHERE (pid, n) NOT IN (SELECT pid, 1 FROM notes WHERE x > 90)",
        "SELECT CASE FALSE WHEN (k, n) IN (SELECT 'ant', 1) THEN 1 END, COUNT(*) FROM notes "
        "GROUP BY 1",
        "SELECT k FROM notes GROUP BY k HAVING COUNT(*) >= ALL "
        "(SELECT COUNT(*) FROM notes GROUP BY k)",
        "SELECT COUNT(*) FILTER (n > ANY([1,2])), COUNT(*) FILTER ((n < ALL([1,2,NULL])) IS "
        "NULL), COUNT(*) FILTER (n <> ALL([1,2])), COUNT(*) FILTER (n <= SOME([0,x/20])) FROM "
        "notes",
        "SELECT COUNT(*) FROM notes o JOIN events e ON (o.pid, o.n) = (e.owner, e.n)",
        "SELECT COUNT(*), COUNT(eid) FROM notes o LEFT JOIN events e ON o.pid IS NOT DISTINCT "
        "FROM e.owner AND o.n IS NOT DISTINCT FROM e.n",
        "SELECT COUNT(*) FROM notes o, events e WHERE (o.pid, o.n) = (e.owner, e.n)",
        "SELECT COUNT(*) FROM notes o WHERE EXISTS (FROM events e WHERE (o.pid, o.n) = "
        "(e.owner, e.n))",
        "SELECT a.n, b.c FROM (SELECT n, COUNT(*) c FROM notes GROUP BY 1) a ASOF LEFT JOIN "
        "(SELECT n, COUNT(*) c FROM events GROUP BY 1) b ON a.n > b.n",
        "SELECT n, share FROM (SELECT n, COUNT(*) c FROM notes GROUP BY 1 HAVING n > 999), "
        "LATERAL (SELECT c / 7 share)",
        "SELECT n, m, w FROM (SELECT n, COUNT(*) c FROM notes GROUP BY 1) t, LATERAL (SELECT "
        "COUNT(*) m FROM places WHERE place > t.n) u, LATERAL (SELECT weight w FROM places "
        "WHERE place = u.m) v",
        "SELECT list_contains(['ant',NULL], k), COUNT(*) FROM notes GROUP BY 1",
        "SELECT GEOMEAN(x+200) FROM notes",
        "SELECT k, PRODUCT(1 - COUNT(*) / 1000) OVER (ORDER BY k) FROM notes GROUP BY k",
        "SELECT n, PRODUCT(n - 1) OVER (ORDER BY n), COUNT(*) FROM notes GROUP BY n",
        "SELECT SUM(p) FROM (SELECT PRODUCT(n / 3) p FROM notes GROUP BY pid)",
        "SELECT COUNT(*) FROM (SELECT * EXCLUDE (x) REPLACE (n+1 AS n) FROM notes) WHERE n > 0",
        "SELECT COUNT(*), SUM(x), COUNT(DISTINCT pid) FROM (SELECT pid, n FROM notes UNION ALL "
        "BY NAME SELECT x, N, owner pid FROM events) WHERE n > 0",
        "SELECT COUNT(*) FROM (SELECT pid FROM notes EXCEPT ALL SELECT owner FROM events)",
        "SELECT k, COUNT(*) FROM (SELECT pid, k FROM notes INTERSECT ALL SELECT owner, k FROM "
        "events) GROUP BY 1",
        "SELECT COUNT(*) FROM people p WHERE EXISTS (SELECT k FROM notes WHERE pid = p.pid "
        "EXCEPT ALL SELECT k FROM events WHERE owner = p.pid)",
        "SELECT n > 0, k IS NULL, COUNT(*) FROM notes GROUP BY CUBE(n > 0, k IS NULL)",
        "SELECT n > 0, k, COUNT(*) FROM notes GROUP BY GROUPING SETS (n > 0, (k, n > 0), (), "
        "ROLLUP (k))",
    ],
    ids=lambda sql: sql[7:70],
)
def test_a_question(related, sql):
    assert_agrees(*related, sql)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT m, COUNT(*) FROM (SELECT MAX(site) m FROM events GROUP BY pid) GROUP BY 1",
        "SELECT COUNT(*) FROM events WHERE code IN (0, 17, 900) AND GREATEST(code, site) = site",
        "SELECT COALESCE(code, -1), COUNT(*) FROM events WHERE code IS NULL OR code > 9 GROUP BY 1",
        "SELECT SUM(CASE WHEN site = 9 THEN code ELSE 1 END), SUM(code % 2) FROM events",
        "SELECT SUM(code), AVG(site) FROM events",
        "SELECT SUM(s), SUM(m) FROM (SELECT SUM(code) s, MEDIAN(site) m FROM events GROUP BY pid)",
        "SELECT name, COUNT(pid) c FROM codes LEFT JOIN events USING (code) GROUP BY 1 HAVING "
        "c > 0",
        "SELECT name, COUNT(DISTINCT pid) c FROM codes LEFT JOIN events USING (code) GROUP BY 1 "
        "HAVING c > 0",
        "SELECT CASE WHEN code = 17 THEN site WHEN code = 0 THEN '3' ELSE '50' END, COUNT(*) "
        "FROM events WHERE code IN (0, 17, 900) GROUP BY 1",
        "SELECT site, COUNT(*) FROM (SELECT site FROM events UNION ALL SELECT site FROM events) "
        "GROUP BY 1 ORDER BY 1 LIMIT 1",
        "SELECT site::TEXT, COUNT(*) FROM events WHERE code < '100' GROUP BY 1 ORDER BY 1 LIMIT 1",
    ],
    ids=lambda sql: sql[7:70],
)
def test_codes_behave_as_the_numbers_that_they_are(coded, sql):
    assert_agrees(*coded, sql)


def test_a_person_counts_once_among_the_values_that_other_gathers(coded):
    sql = "SELECT name, COUNT(DISTINCT pid) n FROM events JOIN codes USING (code) GROUP BY 1"
    assert {"name": "other", "n": 1} in coded[0].exact(sql)


@pytest.mark.parametrize("cap", [1, 3])
@pytest.mark.parametrize("highest", [3, 2000])
def test_a_person_counts_once_among_the_numbers_beyond_the_bounds(cap, highest):
    policy = private_policy(f'n = {{ type = "integer", min = 0, max = {highest} }}', cap=cap)
    bench = Bench(policy, [{"id": "a", "n": n} for n in (1, 2500, 2600, 90_000)])
    rows = bench.exact("SELECT n, COUNT(DISTINCT id) c FROM t GROUP BY n")
    assert [row for row in rows if row["c"]] == [{"n": 1, "c": 1}, {"n": "other", "c": 1}]


@pytest.mark.parametrize(
    "number",
    [
        "(n * 0.5)::INT + (n / 2)::INT + (n * 5e-1)::INT",
        "(ROUND(n, 1) + 1) // 2 + FLOOR(n) // 2 + ROUND(n * 7 / 2, -1) // 3",
        "(n * 0.1 = 0.3)::INT + CEIL(n * 0.1 + 0.7 - n * 0.1 + 0.3) + n % 0.3",
        "(n * 0.335)::DECIMAL(6, 2) + COALESCE(n, 0.5) // 2",
    ],
)
def test_numbers_have_the_types_that_duckdb_gives_them(related, number):
    assert_agrees(*related, f"SELECT SUM({number}) FROM notes")
    assert_agrees(*related, f"SELECT {number}, COUNT(*) FROM notes GROUP BY n")
    counts = "SELECT k, COUNT(*) n FROM notes GROUP BY k"
    assert_agrees(*related, f"SELECT {number} FROM ({counts}) WHERE n > 0")


def test_a_subquery_that_is_read_twice_does_not_double_the_work(related):
    inner = "SELECT 1"
    for _ in range(25):
        inner = f"SELECT weight FROM places WHERE weight >= ALL ({inner})"
    assert_agrees(*related, f"SELECT COUNT(*) FROM notes WHERE x > ALL ({inner})")


def test_values_that_are_not_listed_do_not_pass_for_one(coded):
    answer = coded[0].rows(
        "SELECT COUNT(DISTINCT code) a, COUNT(DISTINCT site) b, MODE(code) c FROM events"
    )
    assert answer.values == [{"a": None, "b": 2, "c": None}]
    nested = coded[0].rows("SELECT COUNT(*) FROM (SELECT DISTINCT code FROM events)")
    assert "took that for one value" in nested.notes[0]


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT COUNT(*) FROM notes WHERE d > MAKE_DATE(n)", "not supported"),
        ("SELECT COUNT(DISTINCT *) FROM notes", "this form"),
        ("SELECT COUNT_IF(DISTINCT n > 0) FROM notes", "this form"),
        (
            "SELECT name, COUNT(DISTINCT (eid, n)) FROM places LEFT JOIN events USING (place) "
            "GROUP BY 1",
            "no match",
        ),
        ("SELECT SUM(DISTINCT pid) FROM notes", "share a value"),
        (
            "SELECT name, COUNT(*) FROM places LEFT JOIN events USING (place) GROUP BY 1",
            "Aggregate a column",
        ),
        (
            "SELECT COUNT(eid) FROM places LEFT JOIN events USING (place) WHERE n IS NULL",
            "all people at once",
        ),
        (
            "SELECT COUNT(*) FROM places WHERE place IN (SELECT place FROM events)",
            "whether anybody has",
        ),
        (
            "SELECT (SELECT COUNT(*) FROM events WHERE place = p.place) FROM places p",
            "anew for each row",
        ),
        ("SELECT COUNT(*) FROM notes FULL JOIN events USING (n)", "other people's"),
        ("SELECT COUNT(*) FROM (SELECT k FROM notes EXCEPT ALL SELECT k FROM events)", "compares"),
        (
            "SELECT COUNT(*) FROM notes, events WHERE COALESCE(pid = owner, notes.n > 0)",
            "other people's",
        ),
        ("SELECT COUNT(*) FROM notes o ASOF JOIN events e ON e.d < o.d", "other people's"),
        ("SELECT COUNT(*) FROM notes WHERE x > ALL (SELECT x FROM events)", "other people's"),
        ("SELECT COUNT(*) FROM notes WHERE d > STRPTIME('2020', '%d/%m/%Y')", "does not fit"),
    ],
    ids=lambda text: text[7:70],
)
def test_a_refusal_gives_the_true_reason(related, sql, reason):
    with pytest.raises(InputError, match=reason):
        related[0].compile(sql)

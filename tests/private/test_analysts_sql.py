"""What analysts write without thinking of privacy agrees with DuckDB, or is refused truthfully."""

import duckdb
import pandas
import pytest

from liop_protocol.errors import InputError
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from tests.support.against_duckdb import database_of, differences
from tests.support.generated_studies import study
from tests.support.private import ONE_TOOL, Bench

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
        # MORE
    ],
    ids=lambda sql: sql[7:70],
)
def test_a_question(related, sql):
    assert_agrees(*related, sql)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT m, COUNT(*) FROM (SELECT MAX(site) m FROM events GROUP BY pid) GROUP BY 1",
        "SELECT GREATEST(code, site), COUNT(*) FROM events WHERE code IN (0, 17, 900) GROUP BY 1",
        "SELECT c, COUNT(*) FROM (SELECT code c FROM events WHERE code = 17 UNION ALL "
        "SELECT site FROM events) GROUP BY 1 ORDER BY 1 LIMIT 1",
        # CODES
    ],
    ids=lambda sql: sql[7:70],
)
def test_codes_behave_as_the_numbers_that_they_are(coded, sql):
    assert_agrees(*coded, sql)


def test_a_person_counts_once_among_the_values_that_other_gathers(coded):
    sql = "SELECT name, COUNT(DISTINCT pid) n FROM events JOIN codes USING (code) GROUP BY 1"
    assert {"name": "other", "n": 1} in coded[0].exact(sql)


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT COUNT(*) FROM notes WHERE d > MAKE_DATE(n)", "not supported"),
        # REFUSED
    ],
    ids=lambda text: text[7:70],
)
def test_a_refusal_gives_the_true_reason(related, sql, reason):
    with pytest.raises(InputError, match=reason):
        related[0].compile(sql)

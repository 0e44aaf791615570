"""With a private tool, a SELECT must not make one person's rows depend on another's."""

import signal

import pytest

import liop
from liop.owner.reading import read_table
from liop.owner.reading.across_people import part_across_people
from liop.owner.tables import read_tables, with_source
from liop_cli.main import main
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from liop_simulator.node import SimulatedNode
from tests.support.private import private_policy


@pytest.mark.parametrize(
    ("select", "person", "part"),
    [
        ("SELECT id, rank() OVER (ORDER BY x) FROM t", "id", "a window"),
        ("SELECT id, avg(x) OVER (PARTITION BY zip) FROM t", "id", "a window"),
        ("SELECT avg(x) OVER (PARTITION BY zip) FROM t", None, "a window"),
        ("FROM t WHERE x > (SELECT avg(x) FROM u)", "id", "avg over everybody"),
        ("FROM t WHERE x > (SELECT avg(x) FROM u WHERE u.zip = t.zip)", "id", "avg over"),
        ("FROM t WHERE zip IN (SELECT zip FROM t WHERE ill)", "id", "t with itself"),
        ("SELECT b.id, a.x FROM t a JOIN t b ON a.mother = b.id", "id", "t with itself"),
        ("FROM t JOIN (SELECT zip, avg(x) FROM t GROUP BY zip) USING (zip)", None, "itself"),
        ("FROM t QUALIFY x > avg(x) OVER (PARTITION BY ward)", None, "a window"),
        ("FROM t QUALIFY row_number() OVER (PARTITION BY ward ORDER BY x) <= 3", None, "a window"),
        ("FROM t ORDER BY x LIMIT 9", None, "LIMIT"),
        ("FROM t USING SAMPLE 9", "id", "a sample"),
        ("SELECT DISTINCT ON (zip) * FROM t", "id", "DISTINCT"),
        ("SELECT min(id) AS id, zip FROM t GROUP BY ALL", "id", "GROUP BY"),
        ("SELECT id, sum(x) FROM t GROUP BY ROLLUP (id)", "id", "GROUP BY"),
    ],
)
def test_what_mixes_people_is_named(select, person, part):
    assert part in part_across_people(select, person)


@pytest.mark.parametrize(
    ("select", "person"),
    [
        ("SELECT id, sum(x) FROM t GROUP BY 1 HAVING count(*) > 1", "id"),
        ("SELECT trim(who) AS id, sum(x) FROM t GROUP BY ALL", "id"),
        ("SELECT p.Id AS who, sum(x) FROM p JOIN e ON p.Id = e.patient GROUP BY p.Id", "who"),
        ("FROM p JOIN (SELECT pid, max(x) FROM e GROUP BY pid) m ON m.pid = p.id", "id"),
        ("FROM t JOIN (SELECT id, max(x) AS x FROM t GROUP BY id) USING (id, x)", "id"),
        ("SELECT id, lag(x) OVER w FROM t WINDOW w AS (PARTITION BY id ORDER BY day)", "id"),
        ("SELECT id, (SELECT x FROM e WHERE e.pid = p.id ORDER BY day LIMIT 1) FROM p", "id"),
        ("FROM t WHERE id IN (SELECT id FROM t WHERE ill)", "id"),
        ("SELECT DISTINCT * FROM t JOIN codes USING (code)", "id"),
        ("SELECT id, x FROM t UNION SELECT id, x FROM u", "id"),
        ("SELECT sum(x) FROM t GROUP BY who", None),
        ("FROM t QUALIFY row_number() OVER (PARTITION BY who ORDER BY day) = 1", None),
    ],
)
def test_work_within_a_person_passes(select, person):
    assert part_across_people(select, person) is None


def test_drafting_and_sealing_refuse_it_until_the_owner_vouches(tmp_path, capsys):
    data, policy = tmp_path / "t.csv", tmp_path / "policy.toml"
    data.write_text("id,x\n" + "".join(f"{n},{n % 7}\n" for n in range(200)))
    init = ["init", str(data), "-o", str(policy), "--person", "id", "--select", "FROM t LIMIT 150"]
    assert main(init) == 2
    assert "has LIMIT" in capsys.readouterr().err
    assert main([*init, "--unsafe-trust-select"]) == 0
    key, bundle = liop.SecretKey.generate(), tmp_path / "t.bundle"
    assert liop.seal(data, policy, key, bundle).rows == 150
    with pytest.raises(liop.InputError, match="has LIMIT"):
        liop.seal(data, policy, key, bundle, options=liop.SourceOptions(select="FROM t LIMIT 9"))
    policy.write_text(policy.read_text().replace("unsafe_trust_select = true", ""))
    with pytest.raises(liop.InputError, match="has LIMIT"):
        liop.seal(data, policy, key, bundle)


def test_another_select_is_not_vouched_for():
    sealed = {"select": "FROM t LIMIT 9", "unsafe_trust_select": True}
    assert with_source(sealed, {}) == sealed
    assert with_source(sealed, {"select": "FROM u"}) == {"select": "FROM u"}


def test_a_feed_that_replaces_is_refused_too(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    data, policy = tmp_path / "t.csv", tmp_path / "policy.toml"
    data.write_text("id,x\n" + "".join(f"{n},{n % 7}\n" for n in range(200)))
    assert main(["init", str(data), "-o", str(policy), "--person", "id"]) == 0
    with SimulatedNode(data, policy, tmp_path / "state") as node:
        feed = ["feed", str(data), "--profile", str(node.owner_profile), "--replace"]
        assert main([*feed, "--select", "FROM t LIMIT 150"]) == 2
        assert "has LIMIT" in capsys.readouterr().err
        assert main([*feed, "--select", "FROM t LIMIT 150", "--unsafe-trust-select"]) == 0


def test_a_draft_of_one_table_may_have_any_name():
    rows = [{"patient_id": f"p{n}", "age": n} for n in range(90)]
    assert 'name = "ages"' in liop.draft_policy(rows, name="ages")


OWN = "FROM visits v JOIN patients p ON v.patient_id = p.id"


@pytest.mark.parametrize(
    "rest",
    [
        "JOIN patients m ON m.household = p.household",
        "JOIN patients m ON m.mother = v.patient_id",
        "JOIN patients m ON m.id = p.id OR m.household = p.household",
        "JOIN patients m ON NOT (m.id = p.id)",
        "JOIN patients m USING (household) JOIN visits w ON w.patient_id = m.id",
        "JOIN patients m USING (household) LEFT JOIN u ON u.id = p.id AND u.id = m.id",
        "JOIN patients m USING (household) JOIN u USING (patient_id)",
        "JOIN (SELECT mother AS id, hiv FROM patients) m ON m.id = p.id",
        "JOIN (SELECT * REPLACE (mother AS id) FROM patients) m ON m.id = p.id",
        "JOIN (SELECT id FROM patients UNION ALL SELECT mother FROM patients) m ON m.id = p.id",
        "JOIN patients m(a, id) ON m.id = p.id",
        "WHERE p.household IN (SELECT household FROM patients WHERE hiv)",
        "WHERE p.id IN (SELECT mother FROM patients WHERE hiv)",
        "WHERE EXISTS (FROM patients m WHERE m.id = p.id OR m.household = p.household)",
        ", patients m WHERE NOT EXISTS (FROM u WHERE u.id = p.id AND u.id = m.id)",
    ],
)
def test_a_join_on_the_person_excuses_only_the_tables_that_it_ties(rest):
    assert "with itself" in part_across_people(f"{OWN} {rest}", "patient_id")


@pytest.mark.parametrize(
    "select",
    [
        f"{OWN} LEFT JOIN visits w ON w.day > v.day AND w.patient_id = p.id",
        f"{OWN}, visits w WHERE w.patient_id = v.patient_id",
        f"{OWN} JOIN visits w USING (patient_id) JOIN visits x USING (patient_id)",
        f"{OWN} WHERE day = (SELECT max(day) FROM visits WHERE patient_id = p.id)",
        f"{OWN} JOIN (SELECT patient_id AS who, max(day) FROM visits GROUP BY 1) ON who = id",
        f"{OWN} WHERE id IN (SELECT pid FROM u WHERE a) AND id NOT IN (SELECT pid FROM u WHERE b)",
        f"WITH c AS (SELECT v.*, p.sex {OWN}) FROM c JOIN c d ON c.patient_id = d.patient_id",
        f"WITH c(who) AS (SELECT trim(patient_id) FROM visits) {OWN} JOIN c ON c.who = p.id",
        "WITH c AS (FROM t UNION ALL FROM u) FROM c JOIN c d USING (patient_id)",
    ],
)
def test_a_file_may_be_read_twice_for_one_person(select):
    assert part_across_people(select, "patient_id") is None


WARDS = f"{OWN} JOIN wards w ON w.id = v.ward_id"
TOP = "max(cost) OVER (PARTITION BY ward_id)"


@pytest.mark.parametrize(
    ("select", "person"),
    [
        (f"SELECT v.patient_id, w.kind, {TOP} AS top {WARDS}", "patient_id"),
        (f"SELECT p.id, max(cost) OVER (PARTITION BY w.id) {WARDS} ORDER BY id", "id"),
        (f"SELECT DISTINCT ON (w.id) patient_id {WARDS}", "patient_id"),
        (f"SELECT min(p.id) AS who, sum(cost) {WARDS} GROUP BY ward_id", "who"),
        (f"SELECT p.id, (SELECT avg(x) FROM u WHERE u.id = w.id) {WARDS}", "id"),
        (f"SELECT p.id {WARDS} JOIN visits o ON o.ward_id = v.ward_id", "id"),
        (f"SELECT *, {TOP} FROM patients p JOIN wards w ON w.id = p.ward_id", "id"),
        (f"SELECT id, {TOP} FROM t JOIN u USING (id) JOIN wards w ON w.id = ward_id", "id"),
        (f"SELECT p.id, {TOP} {OWN} LEFT JOIN u ON u.a = p.id AND u.a = v.ward_id", "id"),
        (f"SELECT p.id, {TOP} {OWN} WHERE v.ward_id = p.id OR cost > 5", "id"),
        ("FROM t JOIN (SELECT zip AS id, avg(x) FROM u GROUP BY 1) m ON m.id = t.zip", "pid"),
        ("SELECT t.id, a FROM t JOIN (SELECT id, avg(x) a FROM u GROUP BY 1) m ON m.id = z", "id"),
        ("SELECT id, avg(x) OVER (PARTITION BY k) FROM (SELECT id, x, id % 2 AS k FROM t)", "id"),
    ],
)
def test_a_column_is_not_the_person_for_sharing_a_name(select, person):
    assert part_across_people(select, person)


@pytest.mark.parametrize(
    ("select", "person"),
    [
        (f"SELECT patient_id, kind, max(cost) OVER (PARTITION BY p.id) {WARDS}", "patient_id"),
        (f"SELECT *, max(cost) OVER (PARTITION BY p.id) {WARDS}", "patient_id"),
        ("SELECT md5(pid) AS who, sum(x) FROM t GROUP BY pid", "who"),
        ("SELECT a || b AS who, sum(x) FROM t GROUP BY who", "who"),
        ("SELECT id, sum(x) FROM (FROM t WHERE a UNION ALL FROM t WHERE b) GROUP BY id", "id"),
        ("SELECT id, sum(x) FROM t GROUP BY 1 UNION SELECT pid, sum(x) FROM u GROUP BY 1", "id"),
        ("WITH m AS (SELECT pid, max(x) FROM e GROUP BY 1) FROM p LEFT JOIN m ON pid = id", "id"),
        ("SELECT id, max(x) OVER (PARTITION BY id) FROM t FULL JOIN u USING (id)", "id"),
        ("SELECT who, sum(sum(x)) OVER (PARTITION BY who) FROM t GROUP BY who", None),
    ],
)
def test_the_person_is_followed_through_joins_and_steps(select, person):
    assert part_across_people(select, person) is None


def sealed_values(select, tmp_path, others=0):
    """The values of x in the order in which they are sealed."""
    a, b = tmp_path / "a.csv", tmp_path / "b.csv"
    a.write_text("id,day,x\n" + "".join(f"{n},1,7\n{n},1,3\n" for n in range(50)))
    b.write_text("id\n" + "".join(f"{n}\n" for n in range(50 + others)))
    policy = private_policy('x = { type = "integer" }', cap=2)
    options = liop.SourceOptions(select=select)
    (table,) = read_tables([a, b], policy, liop.SecretKey.generate(), options).tables.values()
    return memoryview(table.values["x"]).cast("B").cast("d")[: table.rows].tolist()


@pytest.mark.parametrize(
    "select",
    [
        "SELECT a.id, x FROM b JOIN a ON a.id = b.id",
        "SELECT DISTINCT id, x FROM a",
        "SELECT id, x FROM a ORDER BY id",
        "SELECT id, x FROM a WHERE id IN (FROM b)",
    ],
)
def test_nobody_else_decides_the_order_of_a_persons_rows(select, tmp_path):
    for others in (0, 5000):
        assert sealed_values(select, tmp_path, others) == [3, 7] * 50


def test_a_filter_keeps_the_order_of_the_file(tmp_path):
    assert sealed_values("FROM a WHERE x > 0 UNION ALL FROM a WHERE x < 0", tmp_path) == [7, 3] * 50


@pytest.mark.parametrize(
    "select",
    [
        "SELECT a.id, first(x{}) AS x FROM b JOIN a ON a.id = b.id GROUP BY a.id",
        "SELECT DISTINCT ON (id) id, x FROM a{}",
        "SELECT id, x FROM a QUALIFY row_number() OVER (PARTITION BY id{}) = 1",
    ],
)
def test_a_row_that_is_picked_by_arrival_is_refused_until_no_tie_is_left(select, tmp_path):
    with pytest.raises(liop.InputError, match="leaves no ties"):
        sealed_values(select.format(""), tmp_path)
    assert sealed_values(select.format(" ORDER BY day, x"), tmp_path) == [3] * 50


def related(tmp_path, select, more="", **options):
    """The sealed rows of 63 people, each with a visit and two labs on one earlier day."""
    visits, labs, wards = (tmp_path / f"{name}.csv" for name in ("visits", "labs", "wards"))
    visits.write_text("who,visit,day\n" + "".join(f"P{n},{n},20\n" for n in range(63)))
    rows = "".join(f"P{n},{n},10,{x}\n" for n in range(63) for x in (0, 1))
    labs.write_text("who,visit,day,x\n" + more + rows)
    wards.write_text("id,day\n1,20\n2,10\n")
    policy = parse_policy(
        'version = 1\ndataset = { name = "t", person = "who", max_rows = 999 }\n'
        'budget.epsilon = 1\ntools.ask.mode = "private"\n'
        'columns = { who = { type = "text", tier = "forbidden" }, x = { type = "integer" } }'
    )
    reading = liop.SourceOptions(select=select, **options)
    read = read_tables([visits, labs, wards], policy, liop.SecretKey.generate(), reading)
    return read.tables["t"].rows


@pytest.mark.parametrize(
    "select",
    [
        "SELECT v.who, l.x FROM visits v LEFT JOIN labs l ON v.day = l.day",
        "SELECT v.who, l.x FROM visits v LEFT JOIN labs l ON v.visit = l.visit + 1",
        "SELECT who, 1 AS x FROM visits WHERE EXISTS (FROM labs WHERE day = 20)",
        "SELECT who, (day > ALL (SELECT day FROM labs))::INT AS x FROM visits",
        "SELECT v.who, l.x FROM visits v JOIN wards USING (day) JOIN labs l ON l.day = wards.day",
    ],
)
def test_files_that_are_not_joined_by_the_person_are_refused(tmp_path, select):
    with pytest.raises(liop.InputError, match=r"go by the person \(visits.who, labs.who\)"):
        related(tmp_path, select, "Q,99,20,1\n")
    assert related(tmp_path, select, "Q,99,20,1\n", unsafe_trust_select=True) >= 63


@pytest.mark.parametrize(
    ("select", "rows"),
    [
        ("SELECT v.who, x FROM visits v JOIN labs USING (visit)", 126),
        ("SELECT v.who, x FROM visits v JOIN labs l ON lower(v.who) = lower(l.who)", 126),
        ("SELECT who, id AS x FROM visits JOIN wards USING (day) SEMI JOIN labs USING (who)", 63),
        ("SELECT who, round(sum(x / 3)) AS x FROM visits JOIN labs USING (who) GROUP BY who", 63),
        ("SELECT v.who, x FROM visits v ASOF JOIN (FROM labs WHERE x = 1) USING (who, day)", 63),
    ],
)
def test_joins_that_stay_within_a_person_pass(tmp_path, select, rows):
    assert related(tmp_path, select, about_nobody=["wards"]) == rows


def test_an_asof_join_with_ties_is_refused(tmp_path):
    select = "SELECT v.who, x FROM visits v ASOF JOIN labs l ON v.who = l.who AND v.day >= l.day"
    with pytest.raises(liop.InputError, match="ASOF JOIN needs one row"):
        related(tmp_path, select)


def billed(tmp_path, select, people="each_row_is_one_person = true", stem="patients"):
    """Sixty people in three wards, each with two bills, and referred by one of the first three."""
    patients, bills = tmp_path / f"{stem}.csv", tmp_path / "bills.csv"
    patients.write_text("id,ward\n" + "".join(f"P{n},{n % 3}\n" for n in range(60)))
    rows = (f"P{n % 60},P{n % 3},{n % 3},{n}\n" for n in range(120))
    bills.write_text("patient_id,referrer,ward,cost\n" + "".join(rows))
    ids = '{ type = "text", tier = "forbidden" }'
    policy = parse_policy(
        f"""
        version = 2
        dataset.name = "t"
        budget.epsilon = 1
        tools.ask.mode = "private"
        [tables.t]
        {people}
        max_rows = 999
        source.select = "{select}"
        columns = {{ x = {{ type = "integer" }}, patient_id = {ids} }}
    """
        + f"""
        [tables.{stem}]
        person = "id"
        max_rows = 99
        columns.id = {ids}
    """
        * (stem != "patients")
    )
    return read_table([patients, bills], policy, pseudonym_key=bytes(32), table="t")[0].rows


OF_PATIENTS = "SELECT id AS patient_id, x FROM patients p JOIN"
FIRST = "QUALIFY row_number() OVER (PARTITION BY {0} ORDER BY cost) = 1"


@pytest.mark.parametrize(
    "select",
    [
        OF_PATIENTS + " (SELECT {0} AS k, max(cost) AS x FROM bills GROUP BY {0}) ON k = p.{1}",
        OF_PATIENTS + " (SELECT {0} AS k, max(cost) AS x FROM bills GROUP BY ALL) ON k = p.{1}",
        OF_PATIENTS + " (SELECT {0} AS k, max(cost) AS x FROM bills GROUP BY 1) ON k = p.{1}",
        OF_PATIENTS + " (SELECT {0} AS k, cost AS x FROM bills " + FIRST + ") ON k = p.{1}",
        OF_PATIENTS
        + " (SELECT DISTINCT ON ({0}) {0} AS k, cost AS x FROM bills ORDER BY cost) ON k = p.{1}",
        "SELECT id AS patient_id, (SELECT max(cost) FROM bills b WHERE b.{0} = p.{1}) AS x "
        "FROM patients p",
        "SELECT unnest(list(DISTINCT patient_id)) AS patient_id, max(cost) AS x "
        "FROM bills GROUP BY {0}",
    ],
)
def test_a_group_is_a_person_only_if_it_makes_one_row(tmp_path, select):
    assert billed(tmp_path, select.format("patient_id", "id")) == 60
    with pytest.raises(liop.InputError, match="60 rows of what it works out for 3 groups"):
        billed(tmp_path, select.format("ward", "ward"))


@pytest.mark.parametrize("stem", ["patients", "register"])
def test_the_table_of_people_is_joined_by_the_person_alone(tmp_path, stem):
    select = f"SELECT patient_id, p.ward AS x FROM bills JOIN {stem} p ON p.id = "
    assert billed(tmp_path, select + "patient_id", 'person = "patient_id"', stem) == 120
    with pytest.raises(liop.InputError, match="go by the person"):
        billed(tmp_path, select + "referrer", 'person = "patient_id"', stem)


def cohort(tmp_path):
    """Sixty patients in three wards, of whom 45 have stays."""
    texts = {
        "patients": ("patient_id,ward", [f"P{n},{n % 3}" for n in range(60)]),
        "stays": ("patient_id,stay,ward,x", [f"P{n % 45},{n},{n % 3},{n}" for n in range(90)]),
        "labs": ("patient_id,stay,y", [f"{f'P{n % 45}' * (n > 3)},{n},1" for n in range(90)]),
        "wards": ("ward,label", ["0,East", "1,West", "2,North"]),
        "ids": ("patient_id,study_id", [f"P{n},P{59 - n}" for n in range(60)]),
        "notes": ("patient_id,y", [f"Patient/P{n},1" for n in range(60)]),
    }
    for name, (header, lines) in texts.items():
        (tmp_path / f"{name}.csv").write_text("\n".join([header, *lines, ""]))
    return lambda select: [tmp_path / f"{name}.csv" for name in texts if f" {name}" in select]


SUMMARY = "SELECT p.patient_id, x FROM patients p LEFT JOIN ({}) s ON s.patient_id = p.patient_id"


@pytest.mark.parametrize(
    ("select", "person"),
    [
        (SUMMARY.format("SELECT patient_id, max(x) AS x FROM stays GROUP BY ALL"), None),
        (SUMMARY.format("SELECT DISTINCT patient_id, 1 AS x FROM stays"), None),
        (
            "SELECT patient_id, label, sum(x) AS x FROM patients p JOIN stays USING (patient_id) "
            "JOIN wards w ON w.ward = p.ward GROUP BY patient_id, label",
            None,
        ),
        ("SELECT study_id AS patient_id, x FROM stays JOIN ids USING (patient_id)", "patient_id"),
        ("SELECT s.patient_id, y FROM stays s JOIN labs USING (stay)", "patient_id"),
        (
            "SELECT p.patient_id, y FROM patients p JOIN notes n "
            "ON n.patient_id = 'Patient/' || p.patient_id",
            "patient_id",
        ),
    ],
)
def test_ordinary_cohorts_are_drafted(tmp_path, select, person):
    whose = {"person": person} if person else {"each_row_is_one_person": True}
    options = liop.SourceOptions(select=select, about_nobody=["wards.csv"])
    assert "[draft]" in liop.draft_policy(cohort(tmp_path)(select), options=options, **whose)


@pytest.mark.parametrize("whose", [{"person": "patient_id"}, {"each_row_is_one_person": True}])
def test_nothing_is_drafted_through_a_select_that_mixes_people(tmp_path, whose):
    select = "SELECT p.patient_id, x FROM patients p LEFT JOIN stays s ON s.stay = p.ward"
    with pytest.raises(liop.InputError, match="go by the person"):
        liop.draft_policy(
            cohort(tmp_path)(select), options=liop.SourceOptions(select=select), **whose
        )


@pytest.mark.parametrize("name", ["subject_id", "whom"])
def test_a_file_may_call_the_person_otherwise(tmp_path, name):
    (tmp_path / "cases.csv").write_text(f"{name},unit\nP1,1\nP2,2\n")
    select = "SELECT patient_id, ward IN (SELECT unit FROM cases) AS near FROM patients"
    files = [*cohort(tmp_path)(select), tmp_path / "cases.csv"]
    with pytest.raises(liop.InputError, match=f"patients.patient_id, cases.{name}"):
        liop.draft_policy(files, options=liop.SourceOptions(select=select), person="patient_id")


def hospital(tmp_path, select, heading="patient_id"):
    """Only `patients` and `stays` have the person's ids. No two infections are on one ward."""
    texts = {
        "patients": (f"{heading},card,ward", [f"{n},{n + 700},{n % 3}" for n in range(60)]),
        "stays": (f"{heading},stay,ward", [f"{n % 45},{n + 900},{n % 3}" for n in range(90)]),
        "orders": ("stay,order_no", [f"{n % 90 + 900},{n + 2000}" for n in range(180)]),
        "results": ("order_no,y", [f"{n + 2000},1" for n in range(180)]),
        "swipes": ("card,ward", [f"{n % 60 + 700},{n % 3}" for n in range(200)]),
        "infections": ("mrn,ward", ["8800001,0", "8800002,1"]),
    }
    for name, (header, lines) in texts.items():
        (tmp_path / f"{name}.csv").write_text("\n".join([header, *lines, ""]))
    return [str(tmp_path / f"{name}.csv") for name in texts if f" {name}" in select]


NAMED, EACH_ROW = ["--person", "patient_id"], ["--each-row-is-one-person"]


def init(tmp_path, select, *flags, **options):
    files, policy = hospital(tmp_path, select, **options), str(tmp_path / "policy.toml")
    return main(["init", *files, "-o", policy, "--select", select, *flags])


@pytest.mark.parametrize(
    ("flags", "heading"), [(NAMED, "patient_id"), (EACH_ROW, "patient_id"), (EACH_ROW, "n")]
)
@pytest.mark.parametrize(
    "select",
    [
        "SELECT *, ward IN (SELECT ward FROM infections) AS near FROM patients",
        "FROM patients p WHERE EXISTS (FROM infections i WHERE i.ward = p.ward)",
        "SELECT p.* FROM infections JOIN patients p USING (ward)",
        "SELECT p.* FROM patients p JOIN infections i ON i.ward = p.card % 3",
        "FROM patients ANTI JOIN infections USING (ward)",
        "FROM patients WHERE ward >= ALL (SELECT ward FROM infections)",
    ],
)
def test_a_file_with_other_ids_is_not_taken_for_a_list(tmp_path, capsys, select, flags, heading):
    assert init(tmp_path, select, *flags, heading=heading) == 2
    assert "--about-nobody infections" in capsys.readouterr().err


def test_the_policy_keeps_which_files_are_about_nobody(tmp_path):
    select = "FROM patients WHERE ward IN (SELECT ward FROM infections)"
    assert init(tmp_path, select, *NAMED, "--about-nobody", "Infections") == 0
    files, policy = hospital(tmp_path, select), tmp_path / "policy.toml"
    sealing = files, policy, liop.SecretKey.generate(), tmp_path / "bundle"
    assert liop.seal(*sealing).rows == 40
    policy.write_text(policy.read_text().replace('"Infections"', ""))
    with pytest.raises(liop.InputError, match="about nobody"):
        liop.seal(*sealing)


@pytest.mark.parametrize(
    ("select", "flags"),
    [
        (
            "SELECT patient_id, y FROM stays JOIN orders USING(stay) JOIN results USING (order_no)",
            NAMED,
        ),
        ("SELECT patient_id, s.ward FROM patients p LEFT JOIN swipes s ON s.card = p.card", NAMED),
        ("FROM patients WHERE card IN (SELECT card FROM swipes)", NAMED),
        ("FROM patients WHERE card IN (SELECT card FROM swipes)", EACH_ROW),
        ("SELECT count(*) AS x FROM patients JOIN swipes USING (card) GROUP BY card", EACH_ROW),
        ("SELECT card, ward FROM patients UNION ALL SELECT mrn, ward FROM infections", EACH_ROW),
    ],
)
def test_a_file_without_the_person_may_be_joined_by_a_key_of_theirs(tmp_path, select, flags):
    assert init(tmp_path, select, *flags) == 0


def test_one_file_that_is_joined_by_a_key_excuses_no_other(tmp_path, capsys):
    select = (
        "SELECT patient_id, s.ward FROM patients p JOIN swipes s USING (card) "
        "WHERE p.ward IN (SELECT ward FROM infections WHERE mrn = 8800001)"
    )
    assert init(tmp_path, select, *NAMED) == 2
    assert "--about-nobody infections" in capsys.readouterr().err

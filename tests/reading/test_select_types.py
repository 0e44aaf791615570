"""One person's cell must not change which of the others' rows a SELECT takes."""

import pytest

import liop
from liop_protocol.errors import InputError
from tests.support.reading import policy_of, read

pytestmark = pytest.mark.slow

SCORES = "patient_id,score,remark\n" + "".join(f"{n},{n},{n}\n" for n in range(200))
SELECT = "SELECT patient_id FROM scores WHERE score >= '50'"


def test_the_draft_fixes_the_types_and_a_stray_cell_is_refused(save, init):
    policy = init(save(SCORES, "scores.csv"), "--select", SELECT)
    assert policy.source["types"] == {"scores": {"patient_id": "integer", "score": "integer"}}
    for last, rows in [("200,007,fine", 150), ("200,,", 150), ("200,99,", 151)]:
        assert len(read(save(SCORES + last, "later.csv"), policy)[0]["patient_id"]) == rows
    for cell in ("absent", "1.5"):
        with pytest.raises(InputError, match=r"row 201 \(line 202\), column 'score': not an int"):
            read(save(f"{SCORES}200,{cell},", "scores.csv"), policy)


@pytest.mark.parametrize("cell", ["absent", "007"])
def test_a_policy_without_types_refuses_only_a_cell_that_changes_the_result(cell, save):
    policy = policy_of({"patient_id": "integer"})
    columns, notes = read(save(f"{SCORES}200,1,{cell}", "scores.csv"), policy, select=SELECT)
    assert columns == {"patient_id": list(range(50, 200))} and "`types`" in notes[0]
    path = save(f"{SCORES}200,{cell},1", "scores.csv")
    with pytest.raises(InputError, match="column 'score'.*`types`"):
        read(path, policy, select=SELECT)
    careful = "FROM scores WHERE TRY_CAST(score AS INT) >= 50"
    assert read(path, policy, select=careful)[0] == columns


def test_one_fraction_or_time_of_day_does_not_change_the_others_values(save):
    policy = policy_of({"n": "decimal"})
    rows = "".join(f"{n},{n},2020-01-{n + 1:02}\n" for n in range(20))
    path = save(f"patient_id,age,seen\n{rows}20,1.5,2020-02-01 10:00:00\n", "ages.csv")
    for column, value in {"age": "age // 10", "seen": "length(seen::VARCHAR)"}.items():
        select = f"SELECT patient_id, {value} AS n FROM ages"
        with pytest.raises(InputError, match=f"row 21.*column '{column}'.*other rows"):
            read(path, policy, select=select)
        with pytest.raises(InputError, match=f"row 21.*column '{column}'.*other rows"):
            liop.draft_policy(path, options=liop.SourceOptions(select=select))
    for value, last in {"age * 1.1": 1.65, "age::INT // 10": 0, "month(seen)": 2}.items():
        found = read(path, policy, select=f"SELECT {value} AS n FROM ages")[0]
        assert found["n"][-1] == pytest.approx(last)
    harmless = liop.SourceOptions(select="FROM ages WHERE age * 1.1 < day(seen)")
    assert 'age = "decimal"' in liop.draft_policy(path, options=harmless)


@pytest.mark.parametrize(
    ("header", "theirs", "condition"),
    [
        ("score,b", "07,1\n", "score >= '50'"),
        ("site_id,b", "unknown,1\n", "site_id >= '50'"),
        ("score,b", "07,1\n" * 300, "score >= '50'"),
        ("score,b", "1.5,1\n" * 300, "score // 10 = 5"),
        ("score,b", "07,07\n", "score > b"),
        ("score,b", "1.5,1.5\n", "score // b = 2"),
    ],
    ids=["zero", "word", "many zeros", "many fractions", "two zeros", "two fractions"],
)
def test_a_draft_asks_for_a_type_that_one_person_decides(header, theirs, condition, save, init):
    rows = "".join(f"P{n},{n},20\n" for n in range(120))
    own = "".join(f"PX,{line}\n" for line in theirs.split())
    path = save(f"patient_id,{header}\n{rows}{own}", "scores.csv")
    select, columns = f"SELECT patient_id FROM scores WHERE {condition}", header.split(",")
    assert f"--type '{columns[0]}=integer'" in init.refusal(path, "--select", select)
    if theirs == "07,1\n":
        policy = init(path, "--select", select, "--type", "score=integer")
        assert len(read(path, policy)[0]["patient_id"]) == 70


def test_a_draft_asks_about_a_column_that_one_person_fills(save, init):
    path = save("patient_id,a\n" + "".join(f"P{n},\n" for n in range(30)) + "PX,3\n", "t.csv")
    select = "SELECT patient_id FROM t WHERE coalesce(a, '10') > '9'"
    assert "--type 'a=text'" in init.refusal(path, "--select", select)


def test_a_type_that_most_people_decide_needs_no_flag(save, init):
    path = save("patient_id,cost\n" + "".join(f"P{n},{n / 4}\n" for n in range(40)), "t.csv")
    policy = init(path, "--select", "SELECT patient_id, cost // 2 AS half FROM t")
    assert policy.source["types"]["t"]["cost"] == "decimal"


@pytest.mark.parametrize("prefix", ["", "P"])
def test_a_draft_takes_a_list_that_nobody_is_on_yet(prefix, save, init):
    people = save("patient_id,age\n" + "".join(f"{prefix}{n},40\n" for n in range(1, 60)))
    select = "FROM data WHERE patient_id NOT IN (SELECT patient_id FROM gone)"
    policy = init(save("patient_id\n", "gone.csv"), people, "--select", select)
    later = [people, save(f"patient_id\n{prefix}7\n", "gone.csv")]
    assert len(read(later, policy)[0]["patient_id"]) == 58

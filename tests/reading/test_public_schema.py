"""A column's name and type are public, so one person's record must not bring them."""

import json
import tomllib

import pytest

import liop


def records(holders, value=7):
    rows = [{"patient_id": f"P{n // 2}", "age": 20 + n % 50} for n in range(400)]
    return [row | {"viral_load": value} if n < 2 * holders else row for n, row in enumerate(rows)]


@pytest.mark.parametrize("value", [7, None])
@pytest.mark.parametrize("select", [None, "FROM people"])
def test_a_key_that_one_person_has_stops_the_draft(tmp_path, value, select):
    (file := tmp_path / "people.json").write_text(json.dumps(records(1, value)))
    with pytest.raises(liop.InputError, match="at most one person.*'viral_load'"):
        liop.draft_policy(file, options=liop.SourceOptions(select=select))


def test_a_key_that_is_declared_or_shared_is_a_column():
    assert "viral_load" in liop.draft_policy(records(1), types={"viral_load": "integer"})
    assert "viral_load" in liop.draft_policy(records(20))


def test_one_persons_third_answer_does_not_make_a_category_of_yes_and_no():
    def draft(strays, **flags):
        answers = ["refused"] * strays + ["yes", "no"] * 100
        rows = [{"patient_id": f"P{n}", "hiv": one} for n, one in enumerate(answers)]
        return liop.draft_policy(rows, **flags)

    with pytest.raises(liop.InputError, match="row 1, column 'hiv': everybody else has yes or no"):
        draft(1)
    assert '"boolean"' in draft(0)
    assert '"category"' in draft(2)
    assert '"category"' in draft(1, types={"hiv": "category"})


def test_nor_does_a_key_that_is_taken_for_an_id():
    rows = records(0)
    rows[0]["prison_id"] = "X123"
    with pytest.raises(liop.InputError, match="at most one person.*'prison_id'"):
        liop.draft_policy(rows, person="patient_id")


def test_the_first_record_does_not_decide_the_order_of_columns():
    rows = [row | ({"smokes": 3} if n % 2 else {"load": 5}) for n, row in enumerate(records(0))]
    orders = [list(tomllib.loads(liop.draft_policy(one))["columns"]) for one in (rows, rows[1:])]
    assert orders[0] == orders[1]


@pytest.mark.parametrize(
    ("heading", "cell"), [("", "see letter"), ("overdose", "yes"), ("dose", 3)]
)
def test_one_persons_cell_gives_an_empty_column_no_name_or_type(tmp_path, heading, cell):
    lines = [f"patient_id,age,{heading}", *(f"P{n},{20 + n % 50}," for n in range(200))]
    (file := tmp_path / "people.csv").write_text("\n".join([*lines, f"Q,30,{cell}\n"]))
    with pytest.raises(liop.InputError, match="at most one person has a value under"):
        liop.draft_policy(file)

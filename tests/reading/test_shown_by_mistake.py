"""A draft does not publish people through a list of values or a wrong guess of the person."""

import pandas as pd
import pytest

import liop
from liop_protocol.errors import InputError
from tests.support.patient_files import patients

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["patients.csv", "export.txt"])
def test_a_private_tables_rows_are_no_list_of_public_values(name, save, init):
    path, copy = save(patients(), "patients.csv"), save(patients(), name)
    for given in (copy, "patients.opted_out"):
        assert "private table" in init.refusal(path, "--values", f"opted_out={given}")
    save("code,id\nyes,1\nno,2\n", "codes.csv")

    def listed_from(file, column):
        source = f'{{ file = "{file}", column = "{column}" }}'
        return save(
            '[dataset]\nname = "study"\nperson = "patient_id"\n[tools.t]\nmode = "screened"\n'
            '[columns]\npatient_id = { type = "text", tier = "forbidden" }\n'
            f'opted_out = {{ type = "category", values_from = {source} }}\n',
            "policy.toml",
        )

    assert liop.load_policy(listed_from("codes.csv", "code")).columns["opted_out"].values
    with pytest.raises(InputError, match="rows of the private table study"):
        liop.load_policy(listed_from(name, "opted_out"))


def test_the_person_is_guessed_from_all_that_was_given(save, init):
    rows = "".join(f"P{n % 97:03},E{n % 41:03},{n % 3}\n" for n in range(600))
    path = save("patient_id,employee_id,dose\n" + rows)
    select = "--select", "SELECT employee_id, dose FROM data"
    assert "leaves out 'patient_id'" in init.refusal(path, *select)
    init(path, *select, "--person", "employee_id")
    with pytest.raises(InputError, match="could say.*'patient_id'"):
        liop.draft_policy(pd.read_csv(path, index_col="patient_id"), name="doses")


def test_an_expressions_own_text_does_not_become_a_public_name(save, init):
    select = "SELECT patient_id, patient_id IN ('P017', 'P099') {} FROM data"
    assert "name with AS" in init.refusal(save(patients()), "--select", select.format(""))
    init(save(patients()), "--select", select.format('AS "doctor\'s pick"'))


def test_a_forename_is_forbidden_as_a_surname_is(save, init):
    rows = "".join(f"P{n},{['Chidi', 'Thanh'][n % 2]}\n" for n in range(400))
    assert init(save("patient_id,forename\n" + rows)).columns["forename"].forbidden

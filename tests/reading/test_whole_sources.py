"""No part of a folder or a file is passed over in silence."""

import json
import os

import duckdb
import pytest

import liop
from liop.owner.reading import read_table
from liop_protocol.errors import InputError
from tests.support.patient_files import patients

pytestmark = pytest.mark.slow


@pytest.fixture
def partitioned(tmp_path):
    for year in range(3):
        (part := tmp_path / f"data/year={year}").mkdir(parents=True)
        duckdb.sql(f"SELECT 'P' || (range + {40 * year}) AS patient_id FROM range(40)").to_parquet(
            str(part / "part.parquet")
        )
    return tmp_path / "data"


def test_a_linked_partition_is_read_once(partitioned, init, sealed):
    policy = init(partitioned)
    (partitioned / "_latest").symlink_to("year=1")
    (linked := partitioned / "year=2").symlink_to(linked.rename(partitioned.with_name("old")))
    assert sealed(partitioned, policy) == 120
    (partitioned / "year=3").symlink_to("year=1")
    with pytest.raises(InputError, match="would be read twice"):
        sealed(partitioned, policy)
    (partitioned / "year=3").unlink()
    (linked / "_delta_log").mkdir()
    with pytest.raises(InputError, match="year=2 has a log"):
        sealed(partitioned, policy)
    partitioned.with_name("old").rename(partitioned.with_name("unmounted"))
    with pytest.raises(InputError, match="year=2: No such file"):
        sealed(partitioned, policy)


def test_a_partition_that_cannot_be_listed_is_not_passed_over(partitioned, init, monkeypatch):
    def listdir(path, real=os.listdir):  # root may list any folder
        if str(path).endswith("year=1"):
            raise PermissionError(13, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "listdir", listdir)
    monkeypatch.setattr(os, "scandir", lambda path, real=os.scandir: listdir(path, real))
    assert "year=1: Permission denied" in init.refusal(partitioned)


@pytest.mark.parametrize("end", [",\n", ", ", "\n"])
def test_a_json_array_that_was_cut_short_is_refused(end, save, init):
    text = json.dumps([{"patient_id": f"P{n}"} for n in range(50)], indent=1)
    assert "not valid JSON" in init.refusal(save(text.removesuffix("\n]") + end, "data.json"))


@pytest.mark.parametrize(
    "header",
    [
        "visit_id,patient_id,ward",
        '"Ward","Patient ID",Visit_Id',
        "PATIENT_ID,VISIT_ID,WARD",
        "visit_id,patient_id,unit",
        "VisitId,PatientId,Ward",
        "visit.id,patient.id,ward",
    ],
)
def test_a_second_export_in_another_order_is_not_read_by_the_first_header(
    header, save, init, sealed
):
    first = "patient_id,visit_id,ward\n" + "".join(f"P{n % 90},V{n},north\n" for n in range(300))
    policy = init(save(first))
    with pytest.raises(InputError, match="line 302 repeats the header"):
        sealed(save(f"{first}{header}\nV999,P7,north\n"), policy)


def test_but_tick_boxes_may_hold_their_own_names(save, init, sealed):
    path = save(
        "patient_id,Asthma,Gout\n" + "".join(f"P{n},Asthma,{'Gout' * (n % 2)}\n" for n in range(90))
    )
    assert sealed(path, init(path, "--header")) == 90


def test_letter_case_that_tells_values_apart_is_kept(save, init):
    kinds, sexes = ["CcEe", "ccee", "Ccee", "ccEE"], ["Male", "male", "Female"]
    rows = "".join(f"P{n},{kinds[n % 4]},{sexes[n % 3]},MU/L\n" for n in range(2000))
    policy = init(path := save("patient_id,rh,sex,unit\n" + rows + "Q,ccee,MALE,mU/L\n"))
    assert sorted(policy.columns["rh"].values) == sorted(kinds)
    assert len(policy.columns["sex"].values) == 2 and "it seals '" in init.shown
    _, notes = read_table(path, policy, pseudonym_key=bytes(32))
    assert [note.split()[1] for note in notes if "does not list" in note] == ["'unit':"]


@pytest.mark.parametrize("flags", [(), ("--select", "FROM data WHERE share >= 0")])
@pytest.mark.parametrize(("unit", "bare"), [("%", "0.845"), ("k", "45000")])
def test_a_number_on_another_scale_is_refused(unit, bare, flags, save, init, sealed):
    text = "patient_id,share\n" + "".join(f"P{n},{n}.5{unit}\n" for n in range(90))
    policy = init(save(text), *flags)
    assert sealed(save(f"{text}Q,80\n"), policy) == 91
    with pytest.raises(InputError, match="another scale"):
        sealed(save(f"{text}Q,{bare}\n"), policy)
    assert "another scale" in init.refusal(save(f"{text}Q,{bare}\n"), *flags)
    options = liop.SourceOptions(units={"share": ""})
    path = save(f"patient_id,share\nQ,{bare}\n")
    assert read_table(path, policy, pseudonym_key=bytes(32), options=options)[0].rows == 1


def test_a_year_of_two_digits_does_not_land_far_in_the_future(save, init, sealed):
    text = "patient_id,seen\n" + "".join(f"P{n},25/03/{10 + n % 15}\n" for n in range(90))
    flags = "--date-format", "%d/%m/%y"
    policy = init(save(text), *flags)
    with pytest.raises(InputError, match="last century"):
        sealed(path := save(f"{text}Q,25/03/68\n"), policy)
    assert "last century" in init.refusal(path, *flags)


def test_a_spreadsheets_marks_make_no_other_person(save, init):
    policy = init(save(patients(spell="P-{:03}".format)))
    ids = ["P-003", "'P-003", '"=""P-003"""', "P–003"]
    path = save("patient_id,age,opted_out\n" + "".join(f"{one},1,no\n" for one in ids))
    assert read_table(path, policy, pseudonym_key=bytes(32))[0].people == 1


@pytest.mark.parametrize("taken", ["*", "patient_id, age"])
def test_a_delivery_through_a_select_names_its_new_column(taken, save, init):
    policy = init(save(patients()), "--select", f"SELECT {taken} FROM data WHERE opted_out = 'no'")
    path = save("patient_id,age,opted_out,bmi\nQ,30,no,22\n")
    _, notes = read_table(path, policy, pseudonym_key=bytes(32), is_delivery=True)
    assert any("the columns ['bmi'] are not" in note for note in notes)


def test_a_parquet_file_is_not_passed_over_for_its_name(partitioned, init):
    (partitioned / "year=1/part.parquet").rename(partitioned / "year=1/_late.parquet")
    assert "_late.parquet would be passed over" in init.refusal(partitioned)

"""A filter on consent, or a list of who has opted out, leaves out whom it is meant to."""

import enum
import json
import os

import duckdb
import numpy as np
import pandas as pd
import pytest

import liop
from liop.owner.shared_filters import require_filters_shared
from liop_protocol.errors import InputError
from liop_protocol.unmeasured.trusted.policy_text import parse_policy

pytestmark = pytest.mark.slow


def patients(words=("no", "no", "yes"), spell="P{:03}".format):
    rows = (f"{spell(n)},{20 + n % 50},{words[n % len(words)]}\n" for n in range(120))
    return "patient_id,age,opted_out\n" + "".join(rows)


def listed(heading, spell="P{:03}".format, numbers=range(20)):
    return f"{heading}\n" + "".join(f"{spell(n)}\n" for n in numbers)


@pytest.fixture
def sealed(tmp_path):
    def rows(files, policy):
        (output := tmp_path / "bundle.liop").unlink(missing_ok=True)
        return liop.seal(files, policy, liop.SecretKey.generate(), output).rows

    return rows


@pytest.mark.parametrize("mode", ["private", "screened"])
@pytest.mark.parametrize(
    ("test", "words"),
    [
        ("opted_out <> 'yes'", ("No", "No", "Yes")),
        ("opted_out NOT IN ('yes', 'maybe')", ("no", "no", "Y")),
        ("lower(opted_out) IS DISTINCT FROM 'yes'", ("no", "no", "TRUE")),
        ("opted_out = 'no'", ("no", "NO", "yes")),
        ("opted_out NOT LIKE '%yes%'", ("no", "no", "Yes by post")),
        ("opted_out NOT LIKE 'y%'", ("no", "no", "Yes")),
        ("opted_out NOT ILIKE 'yes'", ("no", "no", "Y")),
        ("NOT regexp_matches(opted_out, 'yes')", ("no", "no", "Yes")),
        ("opted_out <> ALL (['yes'])", ("no", "no", "Yes")),
        ("opted_out <> 'yes' AND patient_id <> 'Y'", ("N", "N", "Y")),
        ("opted_out NOT IN ('yes', 'opt out')", ("no", "no", "Opt-out")),
        ("NOT list_contains(['yes'], opted_out)", ("0", "0", "1")),
        ("CASE opted_out WHEN 'yes' THEN false ELSE true END", ("no", "no", "\uff39\uff25\uff33")),
    ],
)
def test_a_later_export_in_other_words_is_refused(mode, test, words, save, init, sealed):
    select = f"SELECT patient_id, age FROM data WHERE {test}"
    policy = init(path := save(patients()), "--select", select, "--mode", mode)
    assert sealed(path, policy) == 80
    with pytest.raises(InputError, match="the SELECT tests for '(yes|no|y)'"):
        sealed(save(patients(words)), policy)


@pytest.mark.parametrize(
    ("select", "words"),
    [
        ("SELECT *, opted_out AS said FROM data WHERE lower(opted_out) = 'no'", ("No", "NO", "y")),
        ("FROM data WHERE opted_out IN ('no', 'N')", ("no", "N", "yes")),
        ("FROM data WHERE opted_out = 'no' AND opted_out <> 'NO'", ("no", "no", "NO")),
        ("FROM data WHERE opted_out <> 'AA'", ("Aa", "aa", "AA")),
        ("FROM data WHERE opted_out <> 'HIV+'", ("HIV-", "HIV", "HIV+")),
        ("FROM data WHERE opted_out <> 'N'", ("F", "0", "N")),
        ("SELECT *, lower(opted_out) = 'no' FROM data WHERE opted_out <> 'x'", ("No", "no", "x")),
    ],
)
def test_spellings_that_the_select_allows_for_pass(select, words, save, init, sealed):
    path = save(patients(words))
    assert sealed(path, init(path, "--select", select)) == 80


@pytest.mark.parametrize(
    ("heading", "slip", "meant"),
    [
        ("id", "patient_id IN (SELECT patient_id FROM agreed)", "patient_id IN (FROM agreed)"),
        (
            "patient_id",
            "EXISTS (FROM agreed WHERE agreed.patient_id = patient_id)",
            "EXISTS (FROM agreed WHERE agreed.patient_id = p.patient_id)",
        ),
        (
            "person_id",
            "EXISTS (FROM agreed WHERE p.patient_id = patient_id)",
            "EXISTS (FROM agreed WHERE person_id = patient_id)",
        ),
    ],
)
def test_a_list_that_admits_anybody_is_refused(heading, slip, meant, save, init, sealed):
    files = [save(patients(), "patients.csv"), save(listed(heading), "agreed.csv")]
    asked = init.refusal(*files, "--select", f"FROM patients p WHERE {slip}")
    assert "whomever agreed lists" in asked
    policy = init(*files, "--select", f"FROM patients p WHERE {meant}")
    assert sealed(files, policy) == 20
    for everybody in (range(120), [7, 7]):
        save(listed(heading, numbers=everybody), "agreed.csv")
        assert sealed(files, policy) == len(set(everybody))


def test_nor_does_a_column_of_one_value_hide_that(save, init):
    agreed = listed("id,study_id,email", "P{:03},S1,".format)
    files = [save(patients(), "patients.csv"), save(agreed, "agreed.csv")]
    select = "FROM patients WHERE patient_id IN (SELECT patient_id FROM agreed)"
    assert "whomever agreed lists" in init.refusal(*files, "--select", select)


WITHOUT = "FROM patients ANTI JOIN optout USING (patient_id)"


@pytest.mark.parametrize(
    "spell",
    [
        "P-{:03}".format,
        "p {:03}".format,
        "P{}".format,
        str,
        "'P{:03}".format,
        lambda n: f"{n:03}" if n == 9 else f"P{n:03}",
    ],
)
def test_a_list_in_another_format_is_refused(spell, save, init, sealed):
    files = [save(patients(), "patients.csv"), save(listed("patient_id"), "optout.csv")]
    policy = init(*files, "--select", WITHOUT)
    save(listed("patient_id", numbers=range(500, 520)), "optout.csv")
    assert sealed(files, policy) == 120
    save(listed("patient_id", spell, range(1, 20)), "optout.csv")
    with pytest.raises(InputError, match="without their punctuation, zeros or first letters"):
        sealed(files, policy)


@pytest.mark.parametrize("stranger", ["-1", "G1"])
def test_but_not_for_one_id_that_only_resembles_another(stranger, save, init, sealed):
    optout = listed("patient_id", "x{}".format) + f"{stranger}\n7\n"
    files = [save(patients(spell=str) + "y,1,no\n", "patients.csv"), save(optout, "optout.csv")]
    assert sealed(files, init(*files, "--select", WITHOUT)) == 120


@pytest.mark.parametrize("spell", ["NHS{}".format, "P94347600{:02}".format, "{}@a.example".format])
def test_a_list_in_another_systems_ids_is_refused(spell, save, init, tmp_path):
    files = [
        save(patients(), "patients.csv"),
        save(listed("patient_id", spell, range(500, 520)), "optout.csv"),
    ]
    assert "another system's" in init.refusal(*files, "--select", WITHOUT)
    policy = init(*files, "--select", WITHOUT, "--exact-ids")
    sealed = liop.seal(files, policy, liop.SecretKey.generate(), tmp_path / "bundle.liop")
    assert "optout.patient_id has none of the ids in patients.patient_id" in sealed.warnings


@pytest.mark.parametrize("spell", ["{:.5E}".format, "{:.2E}".format, "{:g}".format])
def test_an_id_that_a_spreadsheet_has_rounded_is_refused(spell, save, init, sealed):
    def whole(n):
        return 723347347957 + 1000003 * n

    files = [
        save(patients(spell=whole), "patients.csv"),
        save(listed("patient_id", whole), "optout.csv"),
    ]
    alone, filtered = init(files[0]), init(*files, "--select", WITHOUT)
    save(listed("patient_id", lambda n: spell(whole(n))), "optout.csv")
    with pytest.raises(InputError, match="optout.csv, row 1.*exponent"):
        sealed(files, filtered)
    save(patients(spell=lambda n: spell(whole(n))), "patients.csv")
    assert "exponent" in init.refusal(files[0])
    with pytest.raises(InputError, match="row 1.*exponent"):
        sealed(files[0], alone)


def test_nor_if_the_select_writes_it_alike(save, init, sealed):
    files = [save(patients(), "patients.csv"), save(listed("id", "P-{:03}".format), "optout.csv")]
    select = "FROM patients WHERE patient_id NOT IN (SELECT replace(id, '-', '') FROM optout)"
    assert sealed(files, init(*files, "--select", select)) == 100


SAID = enum.Enum("Said", {"NO": "no", "YES": "yes"})


@pytest.mark.parametrize("kind", [object, "category"])
@pytest.mark.parametrize("wrap", [str.encode, SAID, np.bytes_])
def test_a_frames_cells_are_filtered_by_what_they_say(wrap, kind, save, init, sealed):
    policy = init(path := save(patients()), "--select", "FROM data WHERE opted_out <> 'yes'")
    frame = pd.read_csv(path)
    frame["opted_out"] = pd.Series([*map(wrap, frame["opted_out"])], dtype=kind)
    assert sealed(frame, policy) == 80


@pytest.mark.parametrize("spell", ["P{:03}".format, "p_{:03}".format, "P-{}".format])
def test_a_draft_makes_no_two_people_of_one_id_in_other_punctuation(spell, save, init):
    visits = listed("patient_id", "P-{:03}".format, [*range(120)] * 2) + f"{spell(7)}\n"
    files = [save(patients(spell="P-{:03}".format), "patients.csv"), save(visits, "visits.csv")]
    assert "punctuation" in init.refusal(*files)
    init(*files, "--exact-ids")
    init(save(patients(spell=lambda n: f"S{n % 12 + 1}-{n // 12 + 1}")))


AGREED = "(FROM patients WHERE consent = 'yes')"


@pytest.mark.parametrize(
    ("first", "slip", "meant"),
    [
        ("FROM patients SEMI JOIN agreed", "LEFT JOIN agreed", "SEMI JOIN agreed"),
        ("FROM agreed LEFT JOIN patients", "LEFT JOIN codes", "SEMI JOIN agreed"),
        (
            f"FROM {AGREED} LEFT JOIN codes",
            f"LEFT JOIN codes USING (code) LEFT JOIN {AGREED}",
            f"LEFT JOIN codes USING (code) JOIN {AGREED}",
        ),
    ],
)
def test_what_is_only_joined_on_filters_nobody(first, slip, meant, save, init):
    init(save(patients(), "patients.csv"), save(listed("patient_id"), "visits.csv"))

    def check(join, where=""):
        text = init.output.read_text()
        for table, own, end in (("patients", first, ""), ("visits", f"FROM visits {join}", where)):
            key = f'select = "{own} USING (patient_id) {end}"'
            text = text.replace(f"[tables.{table}.source]", f"[tables.{table}.source]\n{key}")
        require_filters_shared(parse_policy(text))

    for where in ("", "WHERE cost > 0"):
        with pytest.raises(InputError, match="their rows of visits would be sealed"):
            check(slip, where)
    check(meant)


def with_selects(policy, **selects):
    for table, select in selects.items():
        key = f"[tables.{table}.source]"
        policy = policy.replace(key, f'{key}\nselect = "{select}"')
    return parse_policy(policy)


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize(
    "slip",
    [
        "FROM visits WHERE opted_out = 'no'",  # its copy of the column is stale
        "FROM visits ANTI JOIN (FROM patients WHERE opted_out = 'no') USING (patient_id)",
        "FROM visits v WHERE patient_id IN "
        "(SELECT patient_id FROM patients WHERE opted_out = 'no') OR v.opted_out = 'no'",
    ],
)
def test_filters_that_read_alike_must_leave_out_the_same_people(slip, shards, save, init, tmp_path):
    visits = patients(("no",)) + patients(("no",)).partition("\n")[2]
    files = [save(patients(), "patients.csv"), save(visits, "visits.csv")]
    init(*files)
    agreed = "FROM patients WHERE opted_out = 'no'"

    def rows(select, data=files):
        policy = with_selects(init.output.read_text(), patients=agreed, visits=select)
        (output := tmp_path / "bundle.liop").unlink(missing_ok=True)
        return liop.seal(data, policy, liop.SecretKey.generate(), output, shards=shards).rows

    with pytest.raises(InputError, match="rows of visits would be|rows in visits .40 of them"):
        rows(slip)
    assert rows(f"FROM visits SEMI JOIN ({agreed}) USING (patient_id)") == 80 + 160


def test_rows_from_python_are_compared_too_and_a_filter_on_dates_is_not(save, init, tmp_path):
    def events(years):
        return [{"patient_id": f"P{n:03}", "year": year} for n in range(60) for year in years(n)]

    labs = events(lambda n: (2021, 2022))
    policy = liop.draft_policy({"visits": labs, "labs": labs}, person="patient_id")
    recent = "FROM data WHERE year > 2020"
    policy = with_selects(policy, visits=recent, labs=recent)

    def rows(visits):
        (output := tmp_path / "bundle.liop").unlink(missing_ok=True)
        data = {"visits": iter(visits), "labs": iter(labs)}
        return liop.seal(data, policy, liop.SecretKey.generate(), output).rows

    assert rows(events(lambda n: (2019, 2020 + n % 2))) == 30 + 120
    with pytest.raises(InputError, match="rows in labs .30 of them"):
        rows(events(lambda n: (2020 + n % 2,)))


@pytest.mark.parametrize(
    "slip",
    [
        "patient_id IN (SELECT patient_id FROM said WHERE consent = 'yes')",
        "EXISTS (FROM said WHERE consent = 'yes' AND id = id)",
        "EXISTS (FROM said WHERE consent = 'yes')",
    ],
)
def test_a_lists_consent_column_does_not_hide_that_it_admits_anybody(slip, save, init, sealed):
    said = listed("id,consent", lambda n: f"P{n:03},{'yes' if n % 4 else 'no'}", range(120))
    files = [save(patients(), "patients.csv"), save(said, "said.csv")]
    assert "whomever said lists" in init.refusal(*files, "--select", f"FROM patients WHERE {slip}")
    meant = "FROM patients WHERE patient_id IN (SELECT id FROM said WHERE consent = 'yes')"
    assert sealed(files, init(*files, "--select", meant)) == 90


def test_a_list_that_spells_its_key_in_two_ways_loses_nobody(save, init):
    records = [{["patient_id", "Patient ID"][n % 2]: f"P{n:03}"} for n in range(20)]
    files = [save(patients(), "patients.csv"), save(json.dumps(records), "optout.json")]
    assert "If that is one column" in init.refusal(*files, "--select", WITHOUT)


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

"""A filter on consent, or a list of who has opted out, leaves out whom it is meant to."""

import enum
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

import liop
from liop.owner.reading import read_table
from liop_protocol.errors import InputError
from tests.support.patient_files import listed, patients

pytestmark = pytest.mark.slow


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
        "P{:03} (by phone)".format,
        lambda n: f"{n:03}" if n == 9 else f"P{n:03}",
    ],
)
def test_a_list_in_another_format_is_refused(spell, save, init, sealed):
    files = [save(patients(), "patients.csv"), save(listed("patient_id"), "optout.csv")]
    policy = init(*files, "--select", WITHOUT)
    save(listed("patient_id", numbers=range(500, 520)), "optout.csv")
    assert sealed(files, policy) == 120
    save(listed("patient_id", spell, range(1, 20)), "optout.csv")
    with pytest.raises(InputError, match="takes them for different people"):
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
    joined = "FROM patients LEFT JOIN optout o USING (patient_id) WHERE o.patient_id IS NULL"
    assert "another system's" in init.refusal(*files, "--select", joined)
    init(*files, "--select", WITHOUT, "--about-nobody", "optout")
    save(listed("patient_id", numbers=range(500, 520)), "optout.csv")
    policy = init(*files, "--select", WITHOUT)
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


@pytest.mark.parametrize("stray", ["1e+11", "1.001000000000000000e+03"])
def test_but_an_exact_exponent_is_not(stray, save, init, sealed):
    path = save(patients(spell=str) + f"{stray},1,no\n")
    assert sealed(path, init(path)) == 121


@pytest.mark.parametrize(
    ("own", "other"),
    [
        ("AB-{:03}", "ab{}"),
        ("943-476-1{:03}", "943 476 1{:03}"),
        ("415-555-1{:03}", "(415) 555-1{:03}"),
        ("415-555-1{:03}", "+1 415-555-1{:03}"),
        ("u{}@x.example", "u{}@x.example;"),
        ("u{}@x.example", "A User <u{}@x.example>"),
    ],
)
def test_a_list_that_spells_some_of_its_people_otherwise_is_refused(own, other, save, init, sealed):
    def optout(odd):
        ids = listed("patient_id,asked", lambda n: (odd if n % 2 else own).format(n) + ",1")
        return save(ids, "optout.csv")

    files = [save(patients(spell=own.format), "patients.csv"), optout(own)]
    policy = init(*files, "--select", WITHOUT)
    assert sealed(files, policy) == 100
    optout(other)
    with pytest.raises(InputError, match="takes them for different people"):
        sealed(files, policy)


def test_a_lists_ids_may_have_spaces(save, init, sealed):
    spell = "943 476 1{:03}".format
    files = [
        save(patients(spell=spell), "patients.csv"),
        save(listed("patient_id", spell), "optout.csv"),
    ]
    assert sealed(files, init(*files, "--select", WITHOUT)) == 100


def test_one_plain_number_does_not_excuse_a_list_without_its_letters(save, init):
    files = [
        save(patients() + "999,1,no\nX,1,no\n998,1,no\n", "patients.csv"),
        save(listed("patient_id", "{:03}".format), "optout.csv"),
    ]
    assert "first letters" in init.refusal(*files, "--select", WITHOUT, "--type", "patient_id=text")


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


@pytest.mark.parametrize("marker", ["?", "#REF!"])
@pytest.mark.parametrize(
    "select",
    [
        "SELECT patient_id, age FROM data WHERE opted_out IS NULL",
        "SELECT patient_id, age FROM data WHERE opted_out IS DISTINCT FROM DATE '2025-01-02'",
        "SELECT patient_id, age FROM data WHERE coalesce(opted_out::TEXT, '') = ''",
    ],
)
def test_an_unknown_value_does_not_pass_for_none(select, marker, save, init, sealed):
    policy = init(save(patients(("", "", "2025-01-02"))), "--select", select)
    path = save(patients(("", marker, "2025-01-02")))
    with pytest.raises(InputError, match="because they have no value"):
        sealed(path, policy)
    assert sealed(path, init(path, "--select", select, "--missing-in", f"opted_out={marker}")) == 80
    assert sealed(path, init(path, "--select", "FROM data WHERE opted_out IS NOT NULL")) == 40


def test_nor_does_an_error_in_a_spreadsheet(init, tmp_path):
    book = openpyxl.Workbook()
    for line in patients(("", "#REF!", "left")).splitlines():
        book.active.append(line.split(","))
    book.save(path := tmp_path / "data.xlsx")
    select = "SELECT patient_id, age FROM data WHERE {} IS NULL OR patient_id = 'P000'"
    assert "no value" in init.refusal(path, "--select", select.format("opted_out"))
    init(path, "--select", select.format("opted_out"), "--missing-in", "opted_out=#REF!")


@pytest.mark.parametrize("flags", [("--unsafe-trust-select",), ("--mode", "screened")])
def test_no_other_choice_turns_these_checks_off(flags, save, init):
    path = save(patients(("no", "yes", "Yes")))
    assert "other capitals" in init.refusal(
        path, "--select", "FROM data WHERE opted_out <> 'yes'", *flags
    )


def test_one_flags_filter_does_not_lapse_under_the_next(save, init, tmp_path):
    path, key = save(patients()), liop.SecretKey.generate()
    policy = init(path)

    def seal(test, **flags):
        options = liop.SourceOptions(select=f"FROM data WHERE {test}")
        return liop.seal(path, policy, key, tmp_path / "bundle.liop", options=options, **flags).rows

    assert seal("opted_out = 'no'") == seal("opted_out = 'no' AND age > 0") == 80
    with pytest.raises(InputError, match="by opted_out, and this seal"):
        seal("age > 0")
    assert seal("age > 0", unsafe_forget_options=True) == 120


@pytest.mark.parametrize("test", ["<> 'retiré'", "NOT LIKE '%retiré%'", "IN ('oui', 'retiré')"])
@pytest.mark.parametrize("word", ["retire\u0301", "retire", "reti\u200bré"])
def test_a_word_with_its_accents_otherwise_is_not_missed(test, word, save, init, sealed):
    policy = init(
        save(patients(("oui", "retiré", "non"))), "--select", f"FROM data WHERE opted_out {test}"
    )
    with pytest.raises(InputError, match="accents"):
        sealed(save(patients(("oui", word, "non"))), policy)


@pytest.mark.parametrize("later", ["utf-8", "utf-8-sig"])
def test_a_later_export_in_utf8_is_not_read_in_the_sealed_encoding(later, save, init, sealed):
    text, select = patients(("ja", "zurück")), "FROM data WHERE opted_out <> 'zurück'"
    policy = init(path := save(text.encode("cp1252")), "--encoding", "cp1252", "--select", select)
    assert sealed(path, policy) == 60
    with pytest.raises(InputError, match="seems to be UTF-8"):
        sealed(save(text.encode(later)), policy)


@pytest.mark.parametrize(("fed", "opted_out"), [("P2005", "2005"), ("2005", "P2005")])
def test_a_delivery_is_refused_for_one_id_without_its_letter(fed, opted_out, save, init):
    optout = save(listed("patient_id") + "P2005\n", "optout.csv")
    policy = init(save(patients(), "patients.csv"), optout, "--select", WITHOUT)
    save(listed("patient_id") + f"{opted_out}\n", "optout.csv")
    rows = save(f"patient_id,age,opted_out\nP001,1,no\n{fed},1,no\n", "patients.csv")
    with pytest.raises(InputError, match="first letters"):
        read_table([rows, optout], policy, pseudonym_key=bytes(32), is_delivery=True)

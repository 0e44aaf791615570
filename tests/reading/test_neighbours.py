"""With one more person, whose cells are hostile, a draft stops or has the same parts without noise.

Each column is filled so that it lies near a threshold, which is where one person can tip it.
"""

import csv
import random
import re
import tomllib

import pytest

import liop
from liop.owner.reading.spellings import DOUBTFUL_MARKERS, SURE_MARKERS

pytestmark = pytest.mark.slow

PEOPLE, EXTRA = 40, "P9999"
WARDS = ["Cardiology", "Oncology", "Maternity", "Surgery", "Psychiatry", "Burns"]
NAMES = ["Alice", "Maria", "John", "Peter", "Laura", "David", "Susan"]
# A column's name, and the kinds of cell that compete in it.
COLUMNS = [
    ("mass", ["{n} kg", "{n}", "{n} lb", ""]),
    ("created_at", ["16{n:08}", "0", "16{n:011}", ""]),
    ("seen", ["0{d}/02/2020", "2{d}/03/2020", "03/2{d}/2020", ""]),
    ("level", ["1.{n:03}", "{n},5", "{n}.5", "1,{n:03}", "{n}"]),
    ("region", ["NA", "EU", "APAC", "None", "B2{d}", "{d}"]),
    ("contact", ["a{n}@x.org", "none given", "{name} Moreau{letter}", ""]),
    ("detail", ["a b c d e f g h i j k l", "fine", ""]),
    ("started", ["19{y}-03-0{d}", "2015-03-0{d}", ""]),
    ("ticket_id", ["T{n}", "T1", ""]),
    ("unit", ["{ward}", "elsewhere", ""]),
    ("partner", ["P{n:04}", "nobody", ""]),
]
# Noisy counts decide whether rare words and free text are forbidden.
FORBIDDEN_BY_NOISE = r"(# Its values are rare enough .*|# Free text can .*)\n(\w+) = .*"


def cell(kind, n):
    letter, name, ward = chr(97 + n % 26), NAMES[n % 7], WARDS[n % 6]
    return kind.format(n=n, d=n % 9 + 1, y=50 + n % 45, letter=letter, name=name, ward=ward)


def one_column(chance, case):
    name, kinds = COLUMNS[case % len(COLUMNS)]
    usual, other = chance.sample(kinds, 2)
    count = chance.choice([0, 0, 1, 2, 3, 4, 8, 19, 20, 21])
    rows = [[f"P{n:04}", cell(other if n < count else usual, n)] for n in range(PEOPLE)]
    hostile = chance.choice(kinds)
    more = [[EXTRA, cell(hostile, n + 30)] for n in range(chance.choice([1, 3, 200]))]
    patients = [["patient_id"], *([f"P{n:04}"] for n in range(PEOPLE))]
    tables = {"patients": patients, "visits": [["patient_id", name], *rows]}
    return tables, {"patients": [[EXTRA]], "visits": more}


def linked(chance, _):
    """Labs could be reached through visits, through orders, or by a column that holds people."""
    visit, order = (
        chance.choice(["visit_id", "visit_id", "stay"]),
        chance.choice(["order_id", "ref"]),
    )
    known, key = chance.choice([0, 0, 0, 31, 32]), chance.choice(["V{}", "70{}"]).format
    tables = {
        "patients": [["patient_id"], *([f"P{n:04}"] for n in range(PEOPLE))],
        "visits": [["visit_id", "patient_id"], *([key(n), f"P{n:04}"] for n in range(PEOPLE))],
        "orders": [["order_id", "patient_id"], *([f"O{n}", f"P{n:04}"] for n in range(PEOPLE))],
        "labs": [
            [visit, order, "held"],
            *([key(n), f"O{n}", f"P{n:04}" if n < known else "lab"] for n in range(PEOPLE)),
        ],
    }
    visits, held = (
        chance.choice([[key(99)]] * 4 + [[key(99)] * 2, ["1.5"]]),
        chance.choice([EXTRA, "lab"]),
    )
    lab = [chance.choice([visits[0]] * 4 + ["", "lost"]), "OX", held]
    return tables, {
        "patients": [[EXTRA]],
        "visits": [[one, EXTRA] for one in visits],
        "orders": [["OX", EXTRA]],
        "labs": [lab] * chance.choice([1, 3, 200]),
    }


def without_noise(folder, tables, more, **flags):
    """None if the draft stops. Types are left out, and so are markers that no other person has."""
    tables = {"wards": [["ward", "floor"], *zip(WARDS, range(6), strict=True)]} | tables
    for name, rows in tables.items():
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([*rows, *more.get(name, ())])
    try:
        files = [folder / f"{name}.csv" for name in tables]
        text = liop.draft_policy(files, public="wards", **flags)
    except liop.InputError:
        return None
    text = re.sub(FORBIDDEN_BY_NOISE, r"\1\n\2 = {}", text)
    found = {"remarks": ["free text"] * text.lower().count("free text")}
    found["remarks"] += [line for line in text.splitlines() if "joins to" in line]
    for name, own in tomllib.loads(text)["tables"].items():
        cells = {str(cell) for row in tables[name][1:] for cell in row}
        source = own.get("source", {})
        by_column = source.pop("missing_by_column", {}).values()
        markers = {*source.pop("missing", ()), *(word for words in by_column for word in words)}
        assert markers <= {*SURE_MARKERS, *DOUBTFUL_MARKERS}
        if not any("/" in cell for cell in cells):
            source.pop("date_format", None)
        if not any("," in cell for cell in cells) and source.get("thousands") == ",":
            del source["thousands"]
        if not any({*cell} & {*".,"} for cell in cells):
            source.pop("decimal_comma", None), source.pop("thousands", None)
        tiers = {column: (n.get("tier"), n.get("key")) for column, n in own["columns"].items()}
        found[name] = own.get("person"), own.get("belongs_to"), source, markers & cells, tiers
    return found


@pytest.mark.parametrize(
    ("make", "cases"),
    [(one_column, range(66)), (linked, range(24))],
)
def test_neighbours_get_the_same_draft_but_for_its_noise_or_it_stops(make, cases, tmp_path):
    both = stopped = 0
    for case in cases:
        tables, more = make(random.Random(case), case)
        with_them = without_noise(tmp_path, tables, more)
        others = with_them and without_noise(tmp_path, tables, {})
        assert not others or with_them == others, f"case {case}"
        both, stopped = both + bool(others), stopped + (not others)
    assert both and stopped


def table(header, row):
    return [header.split(), *([f"P{n:04}", *row(n)] for n in range(PEOPLE))]


def test_a_stray_word_among_birth_dates_does_not_forbid_another_date(tmp_path):
    def dates(n):
        return f"{1940 + n}-01-05", f"{2002 + n % 9}-03-04", "2024-05-06"

    tables = {"patients": table("patient_id dob diagnosed seen", dates)}
    more = {"patients": [[EXTRA, "unknown", "2005-01-01", "2024-01-01"]]}
    found = without_noise(tmp_path, tables, more)
    assert found == without_noise(tmp_path, tables, {})
    assert found["patients"][-1]["diagnosed"] == (None, None)


def test_a_gap_does_not_choose_the_longer_way_to_the_people(tmp_path):
    keys = [["order_id", "visit_id"], *([f"O{n}", f"V{n}"] for n in range(PEOPLE))]
    tables = {
        "labs": [*keys, keys[1]],
        "orders": keys,
        "patients": table("patient_id", lambda n: []),
        "visits": table("patient_id visit_id", lambda n: [f"V{n}"]),
    }
    more = {"labs": [["OX", ""]], "orders": [["OX", "VX"]], "visits": [[EXTRA, "VX"]]}
    assert without_noise(tmp_path, tables, {})["labs"][1]["table"] == "visits"
    assert without_noise(tmp_path, tables, more | {"patients": [[EXTRA]]}) is None


def test_one_persons_names_do_not_undo_a_join_to_a_public_table(tmp_path):
    tables = {"grades": table("student_id subject", lambda n: [WARDS[n % 6]])}
    more = {"grades": [[EXTRA, f"{name} Moreau"] for name in NAMES[:4]]}
    found = without_noise(tmp_path, tables, more, person="student_id")
    assert found["remarks"] and found == without_noise(tmp_path, tables, {}, person="student_id")


def test_one_word_among_numbers_does_not_make_a_join_to_a_public_table(tmp_path):
    codes = ["25", "41", "72", "V7", "V5", "E1"]
    tables = {
        "visits": table("patient_id place", lambda n: [codes[n % 3]]),
        "wards": [["code", "floor"], *zip(codes, range(6), strict=True)],
    }
    assert not without_noise(tmp_path, tables, {})["remarks"]
    assert without_noise(tmp_path, tables, {"visits": [[EXTRA, "V7"]]}) is None


def test_the_table_with_most_people_does_not_decide_what_names_them(tmp_path):
    tables = {
        "couples": table("patient_id partner", lambda n: [f"P{n ^ 1:04}"]),
        "doses": [["patient_id", "mg"], *([f"P{n + 20:04}", 5] for n in range(PEOPLE))],
    }
    for more in ({}, {"doses": [[EXTRA, 5]]}):
        assert without_noise(tmp_path, tables, more) is None
        assert without_noise(tmp_path, tables, more, forbid="partner")


def test_nor_does_a_row_that_makes_an_id_recur(tmp_path):
    tables = {
        "patients": table("nhs", lambda n: []),
        "cards": [["nhs"], *([f"P{n:04}"] for n in range(PEOPLE + 5))],
        "visits": [["nhs", "provider"], *table("", lambda n: [f"P{PEOPLE + n % 5:04}"])[1:] * 2],
    }
    for more in ({}, {"cards": [[EXTRA]] * 2}):
        assert without_noise(tmp_path, tables, more, person="nhs") is None


def test_one_persons_thousands_do_not_make_numbers_of_others_telephones(tmp_path):
    tables = {
        "visits": table("patient_id cost via", lambda n: [n, "web" if n % 3 else "+34 912 345 678"])
    }
    assert without_noise(tmp_path, tables, {})
    assert without_noise(tmp_path, tables, {"visits": [[EXTRA, "1 200", "web"]]}) is None


@pytest.mark.parametrize("name", ["sent_by", "referring_patient"])
def test_one_persons_id_in_others_rows_does_not_forbid_a_column(name, tmp_path):
    tables = {
        "patients": table("patient_id", lambda n: []),
        "visits": table(f"patient_id {name}", lambda n: [EXTRA]),
    }
    flags = {"person": "patient_id"}
    assert without_noise(tmp_path, tables, {}, **flags)
    assert without_noise(tmp_path, tables, {"patients": [[EXTRA]]}, **flags) is None


def test_one_persons_keys_in_others_rows_do_not_make_a_key(tmp_path):
    tables = {
        "gifts": table("patient_id voucher", lambda n: [f"V{n}"]),
        "issued": [["voucher", "patient_id"], *([f"W{n}", f"P{n:04}"] for n in range(PEOPLE))],
        "patients": table("patient_id", lambda n: []),
    }
    more = {"patients": [[EXTRA]], "issued": [[f"V{n}", EXTRA] for n in range(PEOPLE)]}
    flags = {"person": "patient_id"}
    found = without_noise(tmp_path, tables, {}, **flags)
    assert found and found == without_noise(tmp_path, tables, more, **flags)


def test_one_decimal_comma_does_not_change_a_column_that_is_named_like_a_telephone(tmp_path):
    tables = {"bills": table("customer_id mobile_gb spend", lambda n: [f"1.{n:03}", n])}
    more = {"bills": [[EXTRA, "2.000", "1.250,5"]]}
    assert without_noise(tmp_path, tables, {}, person="customer_id")
    assert without_noise(tmp_path, tables, more, person="customer_id") is None


@pytest.mark.parametrize("flags", [{}, {"person": "patient_id"}])
def test_numbered_visits_are_not_taken_for_numbered_patients(flags, tmp_path):
    rows = [["visit_id", "patient_id"], *([n + 1, n * 7 % PEOPLE + 1] for n in range(60))]
    found = without_noise(
        tmp_path, {"visits": rows, "labs": rows[:1] + rows[1:31] * 2}, {}, **flags
    )
    assert found["labs"][0] == "patient_id"
    assert found["labs"][-1]["visit_id"] == found["visits"][-1]["visit_id"] == ("forbidden", True)


def test_a_gap_in_one_file_does_not_take_a_value_from_another(tmp_path):
    select = (
        "SELECT patient_id, p.level, l.level AS lab FROM patients p JOIN labs l USING (patient_id)"
    )

    def draft(last):
        tables = {
            "patients": table("patient_id level", lambda n: [("None", "Mild")[n % 2]]),
            "labs": table("patient_id level", lambda n: [n or last]),
        }
        for name, rows in tables.items():
            with (tmp_path / f"{name}.csv").open("w", newline="") as file:
                csv.writer(file).writerows(rows)
        files = [tmp_path / f"{name}.csv" for name in tables]
        return liop.draft_policy(files, options=liop.SourceOptions(select=select))

    assert '"None"' not in draft("7").split("[columns]")[0]
    with pytest.raises(liop.InputError, match="None seems to be a value here"):
        draft("None")


def test_one_person_does_not_decide_whose_ids_are_sought(tmp_path):
    people = [[f"P{n:04}"] for n in range(200)]
    spouses = ([f"P{n:04}", f"P{n + 100:04}" * (n < 100)] for n in range(200))
    tables = {
        "patients": [["person_id"], *people[:100]],
        "visits": [["person_id", "spouse"], *spouses],
    }
    for more in ({}, {"patients": [[EXTRA]] * 2}):
        assert without_noise(tmp_path, tables, more) is None


def test_a_hidden_type_decides_no_other_columns_tier(tmp_path):
    rows = ([f"P{n}", f"{2002 + n % 5}-0{1 + n % 9}-1{n % 10}", 44001 + 3 * n] for n in range(200))
    tables = {"visits": [["patient_id", "x", "y"], *rows]}
    flags = {"options": liop.SourceOptions(date_format="excel"), "forbid": ["y"]}
    alone = without_noise(tmp_path, tables, {}, **flags)
    assert alone
    assert without_noise(tmp_path, tables, {"visits": [[EXTRA, "2004-01-11", 5]]}, **flags) == alone


@pytest.mark.parametrize("before_time", [" ", "\t", "\v"])
def test_one_person_does_not_choose_the_order_of_others_days_and_months(before_time, tmp_path):
    tables = {"visits": table("patient_id seen", lambda n: [f"02/02/2022{before_time}10:30"])}
    assert without_noise(tmp_path, tables, {"visits": [[EXTRA, "13/02/2022"]] * 99}) is None


def test_an_empty_column_is_the_same_with_one_persons_cell(tmp_path):
    tables = {"visits": table("patient_id date_of_note", lambda n: [""])}
    assert without_noise(tmp_path, tables, {"visits": [[EXTRA, "2024-03-05 10:30"]]}) is None
    tables["visits"] = [["patient_id", "age", ""], *([f"P{n}", n, ""] for n in range(PEOPLE))]
    flags = {"types": {"column3": "integer"}}
    found = without_noise(tmp_path, tables, {}, **flags)
    assert found and found == without_noise(tmp_path, tables, {"visits": [[EXTRA, 3, 7]]}, **flags)


def test_a_blank_column_changes_no_other_columns_name(tmp_path):
    tables = {
        "visits": table("patient_id id", lambda n: [f"V{n}"]),
        "labs": table("l_patient_id l_visit", lambda n: [f"V{n}"]),
    }
    found = without_noise(tmp_path, tables, {}, person=["visits.patient_id", "l_patient_id"])
    assert found["labs"][-1]["l_visit"] == ("forbidden", True)
    tables["labs"] = [[*row, ""] for row in tables["labs"]]
    assert found == without_noise(
        tmp_path, tables, {}, person=["visits.patient_id", "l_patient_id"]
    )

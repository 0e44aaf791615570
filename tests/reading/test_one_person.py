"""No two drafts that differ by one person differ in a tier, a key, a link or how cells are read."""

import csv
import tomllib
from typing import NamedTuple

import pytest

import liop
from liop.owner.draft_terms import require_terms_kept
from liop_protocol.unmeasured.trusted.policy_text import parse_policy

PEOPLE, EXTRA = 300, "P9999"
WARDS = ["Cardiology", "Oncology", "Maternity", "Surgery", "Psychiatry", "Burns", "Renal"]
PROSE = "a b c d e f g h i j k l"


class Pair(NamedTuple):
    """Each table's header and rows, and the rows that one more person adds."""

    tables: dict
    more: dict
    # What settles it, if the draft must stop for one of the two.
    answer: dict | None = None


def table(header, row, count=PEOPLE):
    return [header.split(), *(row(n) for n in range(count))]


def single(header, cells, more, answer=None):
    rows = table(f"patient_id {header}", lambda n: [f"P{n:04}", *cells(n)])
    return Pair({"visits": rows}, {"visits": [[EXTRA, *one] for one in more]}, answer)


def related(header, key):
    return table(header, lambda n: [key(n), f"P{n % PEOPLE:04}", n % 9], 2 * PEOPLE)


PATIENTS = table("patient_id age", lambda n: [f"P{n:04}", 20 + n % 60])
OPTIONS = liop.SourceOptions
PAIRS = {
    "a decimal comma": single(
        "gravity dose",
        lambda n: [f"1.{n % 30:03}", n % 9],
        [["1.020", "2,5"]] * 3,
        {"options": OPTIONS(decimal_comma=False), "types": {"dose": "category"}},
    ),
    "a drug among None": single("drug", lambda n: ["None"], [["Dolutegravir 50 mg"]]),
    "many rows of one drug": single(
        "drug", lambda n: ["Aspirin" if n < 20 else "None"], [["Insulin 10 units"]] * 30
    ),
    "a word among NA": single(
        "reaction", lambda n: ["NA"], [["Rash"]], {"options": OPTIONS(missing=("NA",))}
    ),
    "a clock at zero": single("created_at", lambda n: [1_600_000_000 + 999 * n], [[0]]),
    "many rows with a unit": single(
        "mass",
        lambda n: [50 + n % 40],
        [["70 kg"]] * 400,
        {"options": OPTIONS(units={"mass": "kg"})},
    ),
    "many rows that stop a clock": single(
        "created_at",
        lambda n: [1_600_000_000 + 999 * n],
        [[0]] * 100,
        {"options": OPTIONS(date_format_by_column={"created_at": "unix"})},
    ),
    "the only thirteenth": single(
        "seen",
        lambda n: [f"0{n % 9 + 1}/02/2020"],
        [["13/02/2020"]] * 2,
        {"options": OPTIONS(date_format="%d/%m/%Y")},
    ),
    "commas in two visits of one person": Pair(
        {
            "patients": PATIENTS,
            "visits": related("visit_id patient_id cost", "V{}".format),
            "labs": table("visit_id gravity dose", lambda n: [f"V{n}", f"1.{n % 30:03}", n % 9]),
        },
        {
            "visits": [["W1", EXTRA, 1], ["W2", EXTRA, 1]],
            "labs": [["W1", "1.020", "2,5"], ["W2", "1.020", "3,5"]],
        },
        {"options": OPTIONS(decimal_comma=False), "types": {"dose": "category"}},
    ),
    "the only id": single("transplant_id", lambda n: [""], [["T17"]]),
    "a third address": single(
        "partner", lambda n: [f"a{n}@x.org" * (n < 2)], [["z@x.org"]], {"forbid": "partner"}
    ),
    "half are wordy": single(
        "detail",
        lambda n: [PROSE if n % 2 else "fine"],
        [[PROSE]],
        {"types": {"detail": "category"}},
    ),
    "a misfiled id": single(
        "admission_id", lambda n: [f"A{n}" * (n < 150)], [["A3"]], {"forbid": "admission_id"}
    ),
    "a fifth ward": single("unit", lambda n: [WARDS[n % 4]], [["Psychiatry"]]),
    "the only ward": single("unit", lambda n: [""], [["Psychiatry"]]),
    "one code among NA": single(
        "cause_code",
        lambda n: ["NA"],
        [["042"]],
        {"options": OPTIONS(missing_by_column={"cause_code": ()})},
    ),
    "a region that tips the capitals": single(
        "region",
        lambda n: ["NA" if n < 100 else "APAC" if n < 140 else "EU"],
        [["APAC"]],
    ),
    "many rows that make NA look out of place": single(
        "region",
        lambda n: [["NA", "APAC", "EMEA"][n % 3]],
        [["unknown"]] * 500,
        {"options": OPTIONS(missing_by_column={"visits.region": ()})},
    ),
    "a column's only dates in another order": single(
        "ordered returned",
        lambda n: [f"{n % 28 + 1:02}/02/2020", "2020-03-01" * (n < 30)],
        [["01/02/2020", f"03/{day}/2020"] for day in range(13, 16)],
        {"options": OPTIONS(date_format_by_column={"returned": "%m/%d/%Y"})},
    ),
    "the only known ward": single("ward", lambda n: ["unassigned"], [["Burns"]]),
    "a fifth partner": Pair(
        {
            "patients": table(
                "patient_id partner", lambda n: [f"P{n:04}", f"P{n + 9:04}" * (n < 4)]
            ),
            "visits": related("visit_id patient_id cost", "V{}".format),
        },
        {"patients": [[EXTRA, "P0001"]]},
        {"forbid": "partner"},
    ),
    "a doubled claim": Pair(
        {
            "patients": PATIENTS,
            "claims": related("claim_number patient_id cost", lambda n: 500_000 + 7 * n),
            "payments": related("claim_number patient_id amount", lambda n: 500_000 + 7 * n),
        },
        {"claims": [[599_999, EXTRA, 5]] * 2, "payments": [[599_999, EXTRA, 5]] * 2},
    ),
    "a key that pandas wrote as a decimal": Pair(
        {
            "patients": PATIENTS,
            "visits": related("visit_id patient_id cost", lambda n: 1000 + n),
            "labs": table("visit_id result followup", lambda n: [f"{1000 + n}.0", n % 9, ""]),
        },
        {
            "visits": [[9998, EXTRA, 1], [9999, EXTRA, 1]],
            "labs": [[key, 5, "call 555-201-3344"] for key in ("9998.0", "9999.0")] * 2,
        },
    ),
    "a laboratory's number that is somebody's id": Pair(
        {
            "patients": table("patient_id age", lambda n: [100_000 + 7 * n, 40]),
            "visits": table("visit_id patient_id", lambda n: [f"V{n}", 100_000 + 7 * n]),
            "labs": table("visit_id lab_patient_no", lambda n: [f"V{n}", 500_000 + 7 * n]),
        },
        {"patients": [[999_999, 40]], "visits": [["W1", 999_999]], "labs": [["W1", 100_007]]},
        {"belongs_to": {"labs.visit_id": "visits.visit_id"}},
    ),
    "a lab with no visit": Pair(
        {
            "patients": PATIENTS,
            "visits": related("visit_id patient_id cost", "V{}".format),
            "orders": related("order_id patient_id size", "O{}".format),
            "labs": table("visit_id order_id result", lambda n: [f"V{n}", f"O{n}", n % 9]),
        },
        {"orders": [["O9999", EXTRA, 1]], "labs": [["", "O9999", 5]]},
        {"belongs_to": {"labs.order_id": "orders.order_id"}},
    ),
}


def drafted(folder, tables, more, **told):
    tables = tables | {"wards": [["ward", "floor"], *zip(WARDS, range(7), strict=True)]}
    for name, rows in tables.items():
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([*rows, *more.get(name, ())])
    return liop.draft_policy([folder / f"{name}.csv" for name in tables], public="wards", **told)


def without_noise(text):
    """All that is decided exactly, but for the types."""
    return [line for line in text.splitlines() if "joins to" in line or "free text" in line], {
        name: (
            own.get("person") or own.get("belongs_to"),
            own.get("source"),
            {column: (one.get("tier"), one.get("key")) for column, one in own["columns"].items()},
        )
        for name, own in tomllib.loads(text)["tables"].items()
    }


@pytest.mark.parametrize("case", PAIRS)
@pytest.mark.slow
def test_one_person_changes_nothing_or_the_draft_asks(tmp_path, case):
    tables, more, answer = PAIRS[case]
    if answer:
        with pytest.raises(liop.InputError, match="--"):
            drafted(tmp_path, tables, more)
    one, other = (drafted(tmp_path, tables, rows, **answer or {}) for rows in ({}, more))
    assert without_noise(one) == without_noise(other)


def test_many_people_who_agree_in_some_column_are_not_one(tmp_path):
    tables, _, _ = single("reason score", lambda n: ["Moved", "NA"] if n < 30 else ["NA", n], [])
    source = tomllib.loads(drafted(tmp_path, tables, {}))["tables"]["visits"]["source"]
    assert source["missing_by_column"] == {"reason": ["NA"], "score": ["NA"]}


@pytest.mark.parametrize("flags", [[], ["--select", "SELECT who, seen FROM data"]])
def test_two_people_settle_what_one_with_two_rows_cannot(flags, save, init):
    rows = "who,seen\n" + "".join(f"P{n},0{n % 9 + 1}/02/2020\n" for n in range(30))
    asked = init.refusal(save(rows + "X,13/02/2020\nX,14/02/2020\n"), "--person=who", *flags)
    assert "one person decides the order of day and month" in asked
    policy = init(save(rows + "X,13/02/2020\nY,14/02/2020\n"), "--person=who", *flags)
    assert policy.source["date_format"] == "%d/%m/%Y"


def test_a_key_can_be_declared(tmp_path):
    tables, _, _ = single("serial", lambda n: [n], [])
    text = drafted(tmp_path, tables, {}, key_columns="serial")
    assert tomllib.loads(text)["tables"]["visits"]["columns"]["serial"]["key"] is True


def test_a_fraction_that_joins_a_public_table_can_be_sealed(tmp_path):
    (wards := tmp_path / "wards.csv").write_text("ward_id,name\n1,a\n2,b\n3,c\n")
    rows = (f"P{n},{n % 3 + 1 if n else 2.5}\n" for n in range(50))
    (patients := tmp_path / "patients.csv").write_text("patient_id,ward_id\n" + "".join(rows))
    policy = parse_policy(liop.draft_policy([patients, wards], public="wards"))
    assert (
        liop.seal([patients, wards], policy, liop.SecretKey.generate(), tmp_path / "b").rows == 53
    )


def test_renaming_a_table_does_not_free_its_person():
    rows = [{"patient_id": f"P{n // 2}", "admission_id": f"A{n}", "cost": n} for n in range(40)]
    text = liop.draft_policy(rows, name="visits").replace('name = "visits"', 'name = "clinic"')
    require_terms_kept(parse_policy(text))
    with pytest.raises(liop.InputError, match="drawn to hide"):
        require_terms_kept(parse_policy(text.replace('n = "patient_id"', 'n = "admission_id"')))

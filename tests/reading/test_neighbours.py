"""With one more person, whose cells are hostile, a draft stops or has the same parts without noise.

Each column is filled so that it lies near a threshold, which is where one person can tip it.
"""

import csv
import random
import tomllib

import pytest

import liop
from liop.owner.reading.spellings import DOUBTFUL_MARKERS, SURE_MARKERS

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
    visit, order = chance.choice(["visit_id", "stay"]), chance.choice(["order_id", "ref"])
    known, key = chance.choice([0, 0, 35, 36, PEOPLE]), chance.choice(["V{}", "70{}"]).format
    tables = {
        "patients": [["patient_id"], *([f"P{n:04}"] for n in range(PEOPLE))],
        "visits": [["visit_id", "patient_id"], *([key(n), f"P{n:04}"] for n in range(PEOPLE))],
        "orders": [["order_id", "patient_id"], *([f"O{n}", f"P{n:04}"] for n in range(PEOPLE))],
        "labs": [
            [visit, order, "held"],
            *([key(n), f"O{n}", f"P{n:04}" if n < known else "lab"] for n in range(PEOPLE)),
        ],
    }
    visits, held = chance.choice([[key(99)], [key(99)] * 2, ["1.5"]]), chance.choice([EXTRA, "lab"])
    lab = [chance.choice([visits[0], "", "lost"]), "OX", held]
    return tables, {
        "patients": [[EXTRA]],
        "visits": [[one, EXTRA] for one in visits],
        "orders": [["OX", EXTRA]],
        "labs": [lab] * chance.choice([1, 3, 200]),
    }


def without_noise(folder, tables, more):
    """None if the draft stops. Types are left out, and so are markers that no other person has."""
    tables = tables | {"wards": [["ward", "floor"], *zip(WARDS, range(6), strict=True)]}
    for name, rows in tables.items():
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([*rows, *more.get(name, ())])
    try:
        text = liop.draft_policy([folder / f"{name}.csv" for name in tables], public="wards")
    except liop.InputError:
        return None
    found = {"remarks": [n for n in text.splitlines() if "joins to" in n or "free text" in n]}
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
    [
        (one_column, range(11)),
        (linked, range(4)),
        pytest.param(one_column, range(11, 66), marks=pytest.mark.slow),
        pytest.param(linked, range(4, 24), marks=pytest.mark.slow),
    ],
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

import datetime as dt
import io
import json
import subprocess
import sys
from collections import defaultdict

import duckdb
import pytest

from liop.owner.drafting import draft_policy
from liop.owner.reading import SourceOptions
from liop_cli.main import main
from liop_protocol.errors import InputError
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from tests.support.reading import read
from tests.support.shared import shared
from tests.support.tables import sole

JOIN = "FROM synthea_patients p JOIN synthea_encounters e ON p.Id = e.PATIENT"


ROWS = {"each_row_is_one_person": True}


def draft(data, mode="private", whose=None, **options):
    told = {"mode": mode, "options": SourceOptions(**options), **(whose or {})}
    return parse_policy(draft_policy(data, **told))


def grouped(keys, values):
    groups = defaultdict(list)
    for key, value in zip(keys, values, strict=True):
        groups[key].append(value)
    return groups


def forbidden(policy):
    return {name for name, column in policy.columns.items() if column.forbidden}


@pytest.mark.parametrize(
    ("file", "rows", "mode", "whose"),
    [
        ("adult.data", 32_561, "screened", ROWS),
        ("heart_failure.csv", 299, "private", ROWS),
        ("synthea_patients.csv", 27, "screened", None),
        ("synthea_encounters.csv", 604, "private", {"person": "PATIENT"}),
    ],
)
def test_the_unedited_draft_reads_real_tables(file, rows, mode, whose):
    path = shared(f"data/{file}")
    policy = draft(path, mode, whose)
    columns, _ = read(path, policy)
    assert {len(values) for values in columns.values()} == {rows}
    ((name, tool),) = policy.tools.items()
    assert (name, tool.mode) == ("ask" if mode == "private" else "analyze", mode)
    assert tool.allow == () and not tool.legacy_clients
    assert mode == "screened" or sole(policy).max_rows >= rows * 1.25


@pytest.mark.slow
def test_census_hours_by_education_match_duckdb(tmp_path):
    path, output = shared("data/adult.data"), tmp_path / "policy.toml"
    names = json.loads(shared("data/index.json").read_text())[0]["columns"]
    flags = ["--columns", ",".join(names), "--each-row-is-one-person"]
    assert main(["init", str(path), *flags, "-o", str(output)]) == 0
    policy = parse_policy(output.read_text())
    columns, _ = read(path, policy)
    hours = grouped(columns["education"], columns["hours-per-week"])
    truth = duckdb.connect().execute(
        "SELECT trim(column03), avg(column12) FROM read_csv(?) GROUP BY 1", [str(path)]
    )
    means = {level: sum(values) / len(values) for level, values in hours.items()}
    assert len(means) == 16 and means == pytest.approx(dict(truth.fetchall()))
    assert "Holand" not in output.read_text()
    assert columns["native-country"].count("Holand-Netherlands") == 1
    assert columns["workclass"].count(None) == 1836
    assert sole(policy).each_row_is_one_person


def test_joined_files_give_cost_by_gender():
    paths = [shared(f"data/synthea_{table}.csv") for table in ("patients", "encounters")]
    policy = draft(paths, whose={"person": "PATIENT"}, select=JOIN)
    columns, _ = read(paths, policy)
    costs = grouped(columns["GENDER"], columns["TOTAL_CLAIM_COST"])
    truth = duckdb.connect().execute(
        "SELECT GENDER, sum(TOTAL_CLAIM_COST) FROM read_csv(?) p "
        "JOIN read_csv(?) e ON p.Id = e.PATIENT GROUP BY 1",
        list(map(str, paths)),
    )
    assert {key: sum(cost) for key, cost in costs.items()} == pytest.approx(dict(truth.fetchall()))
    assert sole(policy).person == "PATIENT" and sole(policy).max_rows_per_person > 1


def test_identifiers_are_forbidden_and_the_rest_stays_usable():
    path = shared("data/synthea_patients.csv")
    policy = draft(path)
    identifiers = "Id SSN DRIVERS PASSPORT FIRST LAST MAIDEN ADDRESS LAT LON BIRTHDATE"
    assert forbidden(policy) >= set(identifiers.split())
    assert set(read(path, policy)[0]["GENDER"]) == {"F", "M"}
    assert read(path, policy)[0]["ZIP"][0] == "02155"


def test_rarity_counts_people_and_free_text_is_never_listed():
    rows = [
        {
            "patientId": person,
            "student": person % 2,
            "illness": "kuru" if person == 0 else "flu",
            "notes": "call back",
            "story": "word " * 30,
            "contact": "desk@example.org",
            "first_name": "Ann",
            "shop_name": "Corner",
        }
        for person in [0] * 900 + list(range(1, 900))
    ]
    policy = draft(iter(rows))
    assert sole(policy).person == "patientId"
    assert policy.columns["illness"].values == ("flu",)
    assert policy.columns["notes"].values == ()
    assert forbidden(policy) - {"notes"} == {"patientId", "story", "contact", "first_name"}


def test_local_spellings_are_learned_and_written_down(save):
    path = save(
        "Report\n\nland;cost;day;\n"
        + "NA;1.234,5;01.02.2025;\n" * 5
        + "NA;NA;13.02.2025;\n?;2,25;;\n"
    )
    columns, _ = read(path, draft(path, whose=ROWS))
    assert columns == {
        "land": ["NA"] * 6 + [None],
        "cost": [1234.5] * 5 + [None, 2.25],
        "day": [dt.date(2025, 2, 1)] * 5 + [dt.date(2025, 2, 13), None],
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("k,day\na,01/02/2025\nb,03/04/2025\n", "column 'day'.*--date-format"),
        ("k;n\na;1.234\nb;5\n", "column 'n'.*--decimal-comma"),
        ('k,n\na,"1,234"\nb,5\n', "column 'n'.*--thousands"),
        ("cost,2024\n1,2\n3,4\n", "--header"),
        ("k,n\n" + "a,1\n" * 20 + "a,unknown\n", r"row 21 \(line 22\), column 'n'.*--missing"),
    ],
)
def test_an_ambiguous_file_gets_a_question(content, message, save):
    with pytest.raises(InputError, match=message):
        draft(save(content), whose=ROWS)


def test_awkward_names_and_values_survive_as_toml(save):
    path = save('"a.b ""c""",é\\\n' + '"x""\\ #",]\n' * 300, "2025 list\u00e9.csv")
    policy = draft(path, whose=ROWS, header=True)
    assert read(path, policy)[0] == {'a.b "c"': ['x"\\ #'] * 300, "é\\": ["]"] * 300}
    assert policy.columns['a.b "c"'].values == ('x"\\ #',)
    assert policy.dataset.name == "data_2025_list"


def test_init_overwrites_only_when_forced_and_never_the_data(save, capsys):
    mine = '[dataset]\nname = "mine"\n[tools.ask]\nmode = "private"\n'
    data, policy = save("user_id\n1\n"), save(mine, "policy.toml")
    assert main(["init", str(data), "-o", str(policy)]) == 2
    assert main(["init", str(save("", "empty.csv")), "-o", str(policy), "--force"]) == 2
    assert main(["init", str(data), "-o", str(data), "--force"]) == 2
    assert (policy.read_text(), data.read_text()) == (mine, "user_id\n1\n")
    assert main(["init", str(data), "-o", str(policy), "--force", "--mode", "screened"]) == 0
    assert "analyze" in parse_policy(policy.read_text()).tools
    assert "will be public" in capsys.readouterr().out


def test_importing_the_packages_loads_no_database():
    program = (
        "import sys, liop.owner.reading, liop.owner.drafting; sys.exit('duckdb' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_screened_draft_lists_common_values_so_that_results_may_name_them():
    rows = [{"user_id": n, "plan": "AB"[n % 2] if n else "rare"} for n in range(600)]
    assert draft(rows, "screened").columns["plan"].values == ("A", "B")


def test_a_terminal_without_the_datas_letters_still_gets_the_report(save, init, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(shown := io.BytesIO(), "ascii"))
    init(save("patient_id,ward\n1,Süd\n2,Ost\n"))
    sys.stdout.flush()
    assert b"S\\xfcd" in shown.getvalue()

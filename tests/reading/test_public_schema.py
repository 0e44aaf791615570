"""A column's name and type are public, so one person's record must not bring them."""

import json
import tomllib
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pytest

import liop
from liop.owner.reading.database import connect
from liop.owner.reading.opening import open_source
from tests.support.reading import read

pytestmark = pytest.mark.slow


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


def test_nor_which_column_is_which_under_a_select(tmp_path):
    def read(first, select):
        files = [tmp_path / "north.json", tmp_path / "south.json"]
        files[0].write_text(json.dumps([first, {"who": "b", "cost": 20, "pulse": 70}]))
        files[1].write_text(json.dumps([{"who": "c", "cost": 30, "pulse": 80}]))
        with connect() as database:
            source = open_source(database, files, liop.SourceOptions(select=select), {})
            rows = source.run(database, source.query)
        return dict(zip(source.names, rows[-1], strict=True))

    both = "SELECT * FROM north UNION ALL SELECT * FROM south"
    assert read({"who": "a", "pulse": 1}, both) == {"who": "c", "cost": "30", "pulse": "80"}
    for select in ("SELECT #1 AS who FROM north", "SELECT a FROM north t(a, b)"):
        with pytest.raises(liop.InputError, match="by their places"):
            read({"who": "a"}, select)


def test_a_list_of_values_may_name_its_columns_beside_json():
    select = "SELECT word FROM data JOIN (VALUES (1, 'a')) m(code, word) USING (code)"
    assert texts([{"code": 1}], select) == [("a",)]


def test_a_union_of_json_and_csv_must_name_its_columns(tmp_path):
    files = [tmp_path / "north.json", tmp_path / "south.csv"]
    files[0].write_text(json.dumps(records(0)))
    files[1].write_text("patient_id,age\nQ1,30\nQ2,40\n")
    with pytest.raises(liop.InputError, match="BY NAME"):
        liop.draft_policy(
            files, options=liop.SourceOptions(select="FROM north UNION ALL FROM south")
        )
    by_name = liop.SourceOptions(select="FROM north UNION ALL BY NAME FROM south")
    assert "age" in liop.draft_policy(files, options=by_name)


def test_one_persons_parquet_file_brings_no_column(tmp_path):
    for number, extra in enumerate((", 7 AS regimen", "")):
        rows = f"SELECT 'P{number}' || i AS patient_id, 30 + i AS age{extra}"
        duckdb.sql(f"{rows} FROM range({1 + 50 * number}) t(i)").write_parquet(
            f"{tmp_path}/{number}"
        )
    with pytest.raises(liop.InputError, match="at most one person.*'regimen'"):
        liop.draft_policy(tmp_path)


def test_one_persons_decimal_comma_rewrites_no_true_number():
    doses = [0.5, 1.5, "as needed"]
    rows = [{"patient_id": f"P{n}", "dose": doses[n % 3], "weight": 70} for n in range(90)]
    rows[0]["weight"] = "70,5"
    with pytest.raises(liop.InputError, match="one person decides"):
        liop.draft_policy(rows, types={"weight": "decimal", "dose": "category"})


def test_one_persons_word_makes_no_code_of_joined_numbers():
    visits = [{"patient_id": f"P{n}", "ward_id": 1 + n % 8} for n in range(200)]
    visits[0]["ward_id"] = "unknown"
    data = {"visits": visits, "wards": [{"ward_id": n, "beds": 9} for n in range(1, 9)]}
    with pytest.raises(liop.InputError, match="everybody else has a number"):
        liop.draft_policy(data, public=["wards"])


def test_one_persons_marker_changes_nothing_for_the_others():
    select = liop.SourceOptions(
        select="SELECT patient_id, coalesce(smokes, 'N/A') AS smokes FROM data"
    )
    rows = [
        {"patient_id": f"P{n}", "smokes": None if n % 2 else "never", "town": "a"}
        for n in range(90)
    ]
    for options in (None, select):
        sources = [
            tomllib.loads(liop.draft_policy(rows + more, options=options))["source"]["missing"]
            for more in ([], [{"patient_id": "Q", "smokes": "never", "town": "N/A"}])
        ]
        assert sources[0] == sources[1]
        assert ("N/A" in sources[0]) == (options is None)


def later_reading(rows, select):
    """For each column, the words that would be missing in it."""
    options = liop.SourceOptions(select=select)
    source = tomllib.loads(liop.draft_policy(rows, options=options))["source"]
    own = source.get("missing_by_column", {})
    return {name: {*source["missing"], *own.get(name, ())} for name in rows[0]}


def smokers(**odd):
    usual = {"smokes": "never", "land": "DE", "icd": "E11.9"}
    people = [{"patient_id": f"P{n}", **usual} for n in range(90)]
    return people + [{"patient_id": "P99", **usual, **odd}] * bool(odd)


@pytest.mark.parametrize("select", [None, "FROM data"])
@pytest.mark.parametrize("odd", [{"smokes": "NA"}, {"land": "nan"}, {"land": "NA"}, {"icd": "NA"}])
def test_one_persons_marker_does_not_decide_how_later_rows_are_read(select, odd):
    usual = later_reading(smokers(), select)
    assert usual == later_reading(smokers(**odd), select)
    assert ("NA" in usual["smokes"], "NA" in usual["land"]) == (True, False)


def test_nor_beside_a_column_whose_values_are_declared():
    def smokes(**odd):
        source = tomllib.loads(liop.draft_policy(smokers(**odd), values={"land": ["NA", "DE"]}))
        return source["source"]["missing_by_column"]["smokes"]

    assert smokes() == smokes(smokes="NA") == ["NA"]


def test_nor_where_two_files_have_a_column_of_one_name(save, init):
    def paths(first):
        cells = {"north": [first] + ["never"] * 90, "south": ["Never"] * 90}
        return [
            save(
                "patient_id,smokes\n" + "".join(f"{f}{n},{x}\n" for n, x in enumerate(own)),
                f"{f}.csv",
            )
            for f, own in cells.items()
        ]

    select = "--select", "FROM north UNION ALL FROM south"
    assert "NA" not in init(*paths("never"), *select).source["missing_by_column"]["smokes"]
    assert "one person decides whether NA" in init.refusal(*paths("NA"), *select)


def test_the_owner_is_asked_where_it_would():
    with pytest.raises(liop.InputError, match="one person decides whether - is a missing value"):
        liop.draft_policy(smokers(icd="-"))
    rows = [{"patient_id": f"P{n}", "cost": "1.234,5" if n == 7 else "12"} for n in range(90)]
    with pytest.raises(liop.InputError, match="one person decides whether a point marks thousands"):
        liop.draft_policy(rows)
    rows[7]["cost"] = "5,0"
    with pytest.raises(liop.InputError, match="one person decides whether a comma marks decimals"):
        liop.draft_policy(rows)


@pytest.mark.parametrize("strays", [0, 1, 40])
@pytest.mark.parametrize("word", ["None", "-", "NA", "null"])
def test_a_files_marker_blanks_nothing_that_the_select_gives_that_name(tmp_path, word, strays):
    visits, levels, policy = (tmp_path / name for name in ("visits.csv", "levels.csv", "p.toml"))
    codes = [n % 2 for n in range(900)] + [word] * strays
    visits.write_text("patient_id,level\n" + "".join(f"P{n},{x}\n" for n, x in enumerate(codes)))
    levels.write_text(f"code,label\n0,<{word}\n1,<Mild\n")
    select = "SELECT patient_id, label[2:] AS level FROM visits LEFT JOIN levels ON level = code"
    options = liop.SourceOptions(select=select, about_nobody=("levels",))
    policy.write_text(liop.draft_policy([visits, levels], options=options))
    columns, _ = read([visits, levels], liop.load_policy(policy))
    assert (columns["level"].count(word), columns["level"].count(None)) == (450, strays)


def test_a_marker_for_a_name_that_only_the_result_has_is_read_there():
    rows = [{"patient_id": f"P{n}", "pair": f"x/{n if n % 9 else 'gone'}"} for n in range(90)]
    select = "SELECT patient_id, split_part(pair, '/', 2) AS second FROM data"
    options = liop.SourceOptions(select=select, missing_by_column={"second": ("gone",)})
    drafted = tomllib.loads(liop.draft_policy(rows, options=options))
    assert drafted["columns"]["second"]["type"] == "integer"


def test_one_persons_many_numbers_do_not_turn_dates_into_identifiers():
    rows = [
        {"patient_id": f"P{n}", "seen": f"2024{n % 12 + 1:02}{n % 28 + 1:02}"} for n in range(80)
    ]
    assert tomllib.loads(liop.draft_policy(rows))["columns"]["seen"]["type"] == "date"
    with pytest.raises(liop.InputError, match="nearly all people have dates"):
        liop.draft_policy(rows + [{"patient_id": "Q", "seen": "99999999"}] * 30)


def test_a_table_that_was_drafted_as_public_cannot_be_made_private(tmp_path):
    data = {"patients": smokers(), "claims": [{"who": f"Q{n}", "cost": n} for n in range(9)]}
    text = liop.draft_policy(data, public=["claims"])
    (policy := tmp_path / "policy.toml").write_text(
        text.replace("public = true", 'person = "who"\nmax_rows = 99').replace(
            "\nwho = {", '\nwho = { type = "text", tier = "forbidden" }\nunused = {', 1
        )
    )
    with pytest.raises(liop.InputError, match="drawn to hide 'nobody'"):
        liop.seal(data, policy, liop.SecretKey.generate(), tmp_path / "bundle")


def texts(data, select=None):
    with connect() as database:
        source = open_source(database, data, liop.SourceOptions(select=select), {}, private=True)
        return source.run(database, source.query)


@pytest.mark.parametrize(
    "total", ["sum(cost)", "stddev(cost)", "max(whole)", "avg(cost) FILTER (cost > 0)"]
)
def test_the_last_digits_of_a_sum_do_not_follow_the_order_of_rows(total):
    random = np.random.default_rng(1)
    rows = [{"who": f"P{n % 50}", "cost": round(random.random() * 999, 2)} for n in range(1000)]
    inner = "SELECT *, sum(cost) OVER (PARTITION BY who) AS whole FROM data"
    select = f"SELECT who, {total} FROM ({inner}) GROUP BY who"
    assert texts(rows, select) == texts(rows[::-1], select)


@pytest.mark.parametrize(
    ("usual", "odd"), [(250.0, "V58"), (Decimal("250.1"), Decimal("250.01")), (True, 2)]
)
def test_one_cell_of_a_data_frame_respells_no_other(usual, odd):
    frames = [
        pd.DataFrame({"code": pd.Series(one, dtype=object)})
        for one in ([usual, None], [usual, None, odd])
    ]
    assert texts(frames[0]) == texts(frames[1])[:2]
    assert texts(frames[0])[1] == (None,)


def test_nor_does_one_file_of_a_parquet_folder(tmp_path):
    duckdb.sql("SELECT 250::DOUBLE AS code, 0.1::FLOAT AS dose").write_parquet(f"{tmp_path}/a")
    alone = texts(tmp_path)
    duckdb.sql("SELECT 'V58' AS code, 0.5::DOUBLE AS dose").write_parquet(f"{tmp_path}/b")
    assert texts(tmp_path) == [*alone, ("V58", "0.5")]


def test_nor_a_fraction_that_a_select_makes_text_of():
    rows = [{"patient_id": f"P{n}", "grade": n % 3 if n else 2.5} for n in range(90)]
    options = liop.SourceOptions(select="SELECT patient_id, grade::TEXT AS grade_code FROM data")
    with pytest.raises(liop.InputError, match="changes the SELECT's result for the other rows"):
        liop.draft_policy(rows, options=options)


@pytest.mark.parametrize(
    ("first", "other"),
    [
        ("alice@example.org,many,HIV", "u{}@example.org"),
        ("P1000,many,HIV", "P{}"),
        ("Alice Moreau,many,HIV", "John Doe"),
        ("Zed,>89,HIV", "Kim"),
        ("Zed,Refused,HIV", "Kim"),
        ("Zbigniew Kowalczyk,3 months,HIV", "Oluwaseun Adeyemi"),
        ("Zed,Newborn,HIV", "Kim"),
        ("zed,unk,hiv", "kim"),
    ],
)
def test_an_unusual_first_person_does_not_pass_for_the_header(tmp_path, first, other):
    rows = (f"{other.format(n)},{20 + n},Flu\n" for n in range(40))
    (file := tmp_path / "people.csv").write_text("".join([first, "\n", *rows]))
    with pytest.raises(liop.InputError, match="could be a header or data"):
        liop.draft_policy(file, each_row_is_one_person=True)


def regions(words, age=lambda n: 20 + n % 50):
    return [
        {"patient_id": f"P{n}", "age": str(age(n)), "region": words[n % len(words)]}
        for n in range(120)
    ]


def as_r_writes(n):
    return "NA" if n % 7 == 0 else 20 + n % 50


@pytest.mark.parametrize(
    ("rows", "is_missing"),
    [
        (regions(["NA", "APAC", "EMEA", "LATAM"]), False),
        (regions(["NA", "K", "CL", "GLU"]), False),
        (regions(["APAC", "EMEA"]), False),
        (regions(["Europe", "Asia"]), False),
        (regions(["NA", "ZA", "DE"], as_r_writes), False),
        (regions(["NA", "north", "south"]), True),
        (regions(["NA", "F", "M"]), True),
        (regions(["NA", "Europe", "Asia"], as_r_writes), True),
    ],
)
def test_na_is_missing_only_where_it_plainly_is_no_value(rows, is_missing):
    assert ("NA" in later_reading(rows, None)["region"]) == is_missing


@pytest.mark.parametrize(
    "rows",
    [
        regions(["NA", "Europe", "Asia"]),
        regions(["NA", "MALE", "FEMALE"]),
        regions(["NA", "APAC", "EMEA"], as_r_writes),
    ],
)
def test_the_owner_says_what_any_other_na_is(rows):
    with pytest.raises(liop.InputError, match="leaves open whether NA is a missing value"):
        liop.draft_policy(rows)
    for words in ((), ("NA",)):
        options = liop.SourceOptions(missing_by_column={"region": words})
        source = tomllib.loads(liop.draft_policy(rows, options=options))["source"]
        missing = {*source["missing"], *source["missing_by_column"].get("region", ())}
        assert ("NA" in missing) == bool(words)


@pytest.mark.parametrize(
    ("name", "usual"),
    [
        ("has_email", ["yes", "no"]),
        ("used_promo_code", ["yes", "no"]),
        ("has_id", ["true", "false"]),
        ("has_id", ["0", "1"]),
        ("has_phone", ["0", "1"]),
        ("diag_code", ["2020-01-05", "2021-03-04"]),
    ],
)
def test_no_name_lets_one_stray_word_change_a_type(name, usual):
    rows = [{"patient_id": f"P{n}", name: usual[n % 2]} for n in range(90)]
    liop.draft_policy(rows, person="patient_id")
    with pytest.raises(liop.InputError, match=f"column '{name}'.*--type"):
        liop.draft_policy([*rows, {"patient_id": "P99", name: "refused"}], person="patient_id")


def test_the_only_person_on_a_list_does_not_decide_how_numbers_are_read(save, init):
    births = save("patient_id,weight\n" + "".join(f"P{n},3.{n:03}\n" for n in range(300)), "a.csv")
    flags = "--select", "SELECT patient_id, weight FROM a ANTI JOIN b USING (patient_id)"
    init(births, save("patient_id,refund\nP7,12\n", "b.csv"), *flags)
    refusal = init.refusal(births, save('patient_id,refund\nP7,"12,50"\n', "b.csv"), *flags)
    assert "one person decides what marks decimals" in refusal


def test_no_row_decides_between_two_ids_of_the_people(save, init):
    rows = "patient_id,member_id\n" + "".join(f"P{n:04},M{n:05}\n" for n in range(200))
    files = save(rows, "patients.csv"), save(rows + rows.partition("\n")[2], "visits.csv")
    assert "--person COLUMN" in init.refusal(*files)
    init(*files, "--person=member_id")

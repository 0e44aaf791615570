"""Files as people save them give what the clean one gives, or a question with its flag."""

import csv
import datetime as dt
import gzip
import io
import json
import re
import runpy
import zipfile
from pathlib import Path

import duckdb
import openpyxl
import pytest

import liop
from liop.owner.reading import read_table
from liop.owner.reading.spellings import SURE_MARKERS
from liop_protocol.errors import InputError
from liop_protocol.unmeasured.trusted.policy_text import parse_policy
from tests.support.reading import policy_of, read

pytestmark = pytest.mark.slow

CASES = runpy.run_path(str(Path(__file__).parents[1] / "cases/files/make.py"))
FILES = dict(CASES["files"]())
DAYS = [dt.date(2024, 1, 1) + dt.timedelta(row) for row in range(300)]
CLEAN = {
    "town": [town for _, town, _, _ in CASES["ROWS"]],
    "weight": [int(weight) for _, _, weight, _ in CASES["ROWS"]],
    "seen_date": DAYS,
}
ANSWERS = {
    "excel_serial_dates.csv": "--date-format 'seen_date=excel'",
    "rows_without_person.csv": "--skip-rows-without-person",
}


@pytest.mark.parametrize("name", FILES)
def test_each_file_gives_the_clean_table(name, save, init):
    path, flags = save(FILES[name], name), CASES["FLAGS"].get(name, [])
    if name in ANSWERS:
        assert ANSWERS[name] in init.refusal(path)
        flags = ANSWERS[name].replace("'", "").split()
    policy = init(path, *flags)
    columns, _ = read(path, policy)
    assert len(set(columns.pop("patient_id"))) == 300 + (name == "one_error_cell.csv")
    expected = dict(CLEAN)
    if name == "one_error_cell.csv":
        assert [values.pop() for values in columns.values()] == ["Malmö", None, dt.date(2024, 5, 5)]
    elif name == "slashed_times.json":
        expected["seen_date"] = [dt.datetime.combine(day, dt.time(6, 55), dt.UTC) for day in DAYS]
    elif name in ("repeated_header.csv", "question_as_header.csv"):
        assert columns.pop(list(columns)[3]) == CLEAN["weight"]
    assert columns == expected


def written(form, header, rows):
    if form == "json":
        return json.dumps([dict(zip(header, row, strict=True)) for row in rows], default=str)
    if form == "csv":
        text = io.StringIO()
        csv.writer(text).writerows([header, *rows])
        return text.getvalue()
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    for row in [header, *rows]:
        workbook.active.append(row)
    workbook.save(file)
    return file.getvalue()


def moment(row):
    return dt.datetime.combine(DAYS[row], dt.time(15, 14), dt.UTC)


SNOMED = ["44054006", "38341003", "195662009"]
# A heading, what row i holds, and what it means.
UNTIDY = {
    "price": (lambda i: f"€{i},50", lambda i: i + 0.5),
    "share": (lambda i: f"{i}%", lambda i: i),
    "wide": (lambda i: f"\u2212\uff11{i}", lambda i: -int(f"1{i}")),
    "broken": (lambda i: i or "#VALUE!", lambda i: i or None),
    "smoking": (lambda i: ["never", "NA", "None"][i % 3], lambda i: ["never", None, "None"][i % 3]),
    "land": (lambda i: ["NA", "ZA"][i % 2],) * 2,
    "ward": (lambda i: "East" if i % 9 else "EAST", lambda i: "East"),
    "genotype": (lambda i: ["AA", "Aa", "aa"][i % 3],) * 2,
    "seen": (lambda i: int(f"{DAYS[i]:%Y%m%d}"), DAYS.__getitem__),
    "left": (lambda i: f"{DAYS[i]:%d.%m.%Y}", DAYS.__getitem__),
    "billed": (lambda i: f"{DAYS[i]:%m/%d/%Y}", DAYS.__getitem__),
    "native": (DAYS.__getitem__,) * 2,
    "zoned": (lambda i: f"{DAYS[i]} 10:14:00 -0500", moment),
    "created_at": (lambda i: int(moment(i).timestamp() * 1000), moment),
    "problem": (lambda i: int(SNOMED[i % 3]), lambda i: SNOMED[i % 3]),
    "drug_concept_id": (lambda i: 8507 + i % 2, lambda i: str(8507 + i % 2)),
    "Postleitzahl": (lambda i: 10115 + i % 2, lambda i: str(10115 + i % 2)),
}


@pytest.mark.parametrize("form", ["csv", "json", "xlsx"])
def test_the_same_kinds_in_other_spellings_and_formats(form, save, init):
    header = ["patient_id", *UNTIDY, "How\nwell did you sleep " + "last night " * 20]
    rows = [[i, *(cell(i) for cell, _ in UNTIDY.values()), i] for i in range(60)]
    units = [{"price": "EUR", "seen": "day"}.get(name) for name in header]
    path = save(written(form, header, [units, *rows, [None, *rows[1][1:]]]), f"data.{form}")
    columns, notes = read(path, init(path, "--skip-rows-without-person", "--values=ward=East,"))
    assert {name: columns[name] for name in UNTIDY} == {
        name: list(map(meaning, range(60))) for name, (_, meaning) in UNTIDY.items()
    }
    assert [columns[name] for name in columns if name.startswith("How")] == [list(range(60))]
    assert "1 of the rows have no person, and are left out" in notes


@pytest.mark.parametrize("form", ["csv", "json", "xlsx"])
def test_every_doubtful_column_is_asked_about_at_once_and_its_flag_settles_it(form, save, init):
    header = ["patient_id", "pulse", "mass", "visit", "admitted", "ticket"]
    rows = [
        [
            i,
            i if i != 7 else "refused",
            f"{i} {'kg' if i % 2 else 'lb'}",
            f"1/{i % 9 + 1}/24",
            45292 + i,
            i if i % 10 else f"PC {i}",
        ]
        for i in range(40)
    ]
    path = save(written(form, header, rows), f"data.{form}")
    asked = init.refusal(path)
    assert sorted(re.findall(r"column '(\w+)'", asked)) == sorted(header[1:])
    assert re.search(r"row 8\b.*'pulse'.*--missing", asked) and "refused" not in asked
    flags = "--missing refused --type mass=text --type ticket=text --date-format visit=%d/%m/%y"
    columns, _ = read(path, init(path, *flags.split(), "--date-format", "admitted=excel"))
    assert columns["pulse"][6:9] == [6, None, 8]
    assert (columns["visit"][1], columns["admitted"]) == (dt.date(2024, 2, 1), DAYS[:40])


def test_a_format_of_digits_alone_makes_dates_and_leaves_other_numbers(save, init):
    path = save("patient_id,seen,cost\n" + "".join(f"{i},1012202{i},101220\n" for i in range(6)))
    columns, _ = read(path, init(path, "--date-format", "%d%m%Y"))
    assert (columns["seen"][4], columns["cost"][4]) == (dt.date(2024, 12, 10), 101220)


def test_a_first_row_of_words_is_not_taken_for_a_header(save, init):
    path = save("Alice Moreau,Lyon,lupus\n" + "Bram Okafor,Oslo,flu\nDora Patel,Bern,flu\n" * 9)
    asked = init.refusal(path, "--each-row-is-one-person")
    assert "--header or --no-header" in asked and "Alice" not in asked
    assert len(read(path, init(path, "--no-header", "--person", "column1"))[0]["column3"]) == 19


def test_what_was_settled_holds_for_the_next_file(save, init):
    table = "patient_id;cost\n1;1.500\n2;2,5\n"
    policy = init(save("Report\n\n" + table + "3;2.500\n4;0,5\n"))
    assert policy.source == {
        "loose_ids": "bare",
        "missing": sorted([*SURE_MARKERS, "NA", "NaN", "nan"]),
        "decimal_comma": True,
        "thousands": ".",
        "header": True,
        "skip_lines": 2,
        "delimiter": ";",
    }
    later = [{"patient_id": 1, "cost": "1.500"}, {"patient_id": 2, "cost": 1.234}]
    assert read(later, policy)[0]["cost"] == [1500, 1.234]
    with pytest.raises(InputError, match="no column"):
        read(save(table + "3;4\n5;6\n"), policy)


POLICY = policy_of({"town": "text", "n": "integer"})
TOWNS = {"town": ["Köln", "São Paulo"], "n": [1, 2]}


@pytest.mark.parametrize("form", ["csv", "json"])
def test_gzip_and_other_encodings(form, save):
    text = written(form, list(TOWNS), list(zip(*TOWNS.values(), strict=True)))
    text = text.replace("\\u00f6", "ö")
    packed = gzip.compress(text.encode("cp1252"))
    path = save(packed, f"towns.{form}.gz")
    assert read(path, POLICY, encoding="cp1252", select="FROM towns")[0] == TOWNS
    for content, encoding, message in [
        (packed, None, "not encoded as UTF-8.*--encoding"),
        (packed, "hex", "no encoding of text"),
        (packed[:-9], "cp1252", "cut short"),
    ]:
        with pytest.raises(InputError, match=message):
            read(save(content), POLICY, encoding=encoding)


def test_a_gzip_file_that_breaks_off_between_two_late_rows_is_refused(save):
    whole = gzip.compress(b"town,n\n" + b"%s,1\n" % (b"x" * 1000) * 3000)
    with pytest.raises(InputError, match="cut short"):
        read(save(whole[:-8]), POLICY)


def test_a_workbook_with_several_sheets_needs_one_named(tmp_path):
    workbook, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    workbook.active.append(["read me"])
    sheet = workbook.create_sheet("2025")
    for row in [["Towns"], [], [None, *TOWNS], [None, "Köln", 1], [None, "São Paulo", 2]]:
        sheet.append(row)
    workbook.save(path)
    assert read(path, POLICY, sheet="2025")[0] == TOWNS
    for sheet in (None, "2026"):
        with pytest.raises(InputError, match="'Sheet', '2025'; choose one with --sheet"):
            read(path, POLICY, sheet=sheet)


def test_a_folder_of_parquet_brings_its_partition_columns(tmp_path):
    folder = tmp_path / "n=9" / "towns"
    for n, town in enumerate(["K%C3%B6ln", "__HIVE_DEFAULT_PARTITION__"]):
        part = folder / f"town={town}" / "zip=02155"
        part.mkdir(parents=True)
        duckdb.sql(f"SELECT {n} AS n").write_parquet(str(part / "part-0.snappy.parquet"))
        (part / ".part-0.snappy.parquet.crc").write_text("crc")
    (folder / "_SUCCESS").touch()
    policy = policy_of({"town": "text", "zip": "text", "n": "integer"})
    assert read(folder, policy)[0] == {"town": ["Köln", None], "zip": ["02155"] * 2, "n": [0, 1]}
    (folder / "_delta_log").mkdir()
    with pytest.raises(InputError, match="deleted rows"):
        read(folder, policy)


def test_a_parquet_time_out_of_range_is_not_called_damage(tmp_path):
    path = tmp_path / "times.parquet"
    duckdb.sql("SELECT make_timestamp_ms(1) :: TIMESTAMP_MS AS t").write_parquet(
        str(path), compression="uncompressed"
    )
    one = (1).to_bytes(8, "little")
    path.write_bytes(path.read_bytes().replace(one, (2**62).to_bytes(8, "little")))
    with pytest.raises(InputError, match="cannot be read: .*(convert|range)") as caught:
        read(path, policy_of({"t": "timestamp"}))
    assert "damaged" not in str(caught.value) and str(2**62) not in str(caught.value)


def test_columns_lined_up_with_spaces_and_numbers_that_are_kept_back(save, init):
    path = save(
        'user_id  cd40  lat  town\n   1   422  48.1  "New York"\n  20     9  47.5  "Le Mans"\n'
    )
    assert "--delimiter spaces" in init.refusal(path)
    assert read(path, init(path, "--delimiter", "spaces"))[0]["cd40"] == [422, 9]
    assert "cannot compute on the numbers in 'lat'" in init.notes


def test_an_id_that_pandas_wrote_as_a_decimal_is_the_same_person(tmp_path):
    (file := tmp_path / "t.csv").write_text("id\n1001\n1001.0\n1001.5\n1001.000\nx.0\nx\n10010\n")
    ids = read(file, policy_of('id = { type = "text", tier = "forbidden" }'))[0]["id"]
    assert ids[0] == ids[1]
    assert len(set(ids)) == 6


def test_tables_are_linked_by_such_ids(tmp_path):
    files = {
        "patients": ["patient_id,age", *(f"{1000 + n},{20 + n % 50}" for n in range(300))],
        "visits": ["patient_id,cost", *(f"{1000 + n % 300}.0,{n % 70}" for n in range(900))],
    }
    for name, lines in files.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
    policy = parse_policy(liop.draft_policy([tmp_path / f"{name}.csv" for name in files]))
    assert [table.person for table in policy.tables.values()] == ["patient_id"] * 2


@pytest.mark.parametrize(
    ("top", "is_hashed", "is_like_a_row"),
    [
        ("0,1,2", True, True),
        ("town,2019,2020", True, True),
        ("Place,Years,Count", False, False),
        ("Rome,71,4", False, True),
    ],
)
def test_a_drafted_policy_skips_no_row_of_a_later_file(save, init, top, is_hashed, is_like_a_row):
    def rows(content, **told):
        options = liop.SourceOptions(**told)
        return read_table(save(content), policy, pseudonym_key=bytes(32), options=options)[0].rows

    body = "".join(f"Oslo,{20 + n % 50},{n % 7}\n" for n in range(100))
    layout = ("--no-header", "--skip-lines", 1, "--columns", "town,age,visits")
    policy = init(save(f"{top}\n{body}"), *layout, "--each-row-is-one-person")
    assert ("skipped_hashes" in init.output.read_text()) == is_hashed
    for content in [body] + [f"{top}\n{body}"] * (is_like_a_row and not is_hashed):
        with pytest.raises(InputError, match="--skip-lines 0"):
            rows(content)
    if is_hashed or not is_like_a_row:
        assert rows(f"{top}\n{body}") == 100
    assert rows(body, skip_lines=0) == rows(f"Bern,5,5\n{body}", header=False) == 100


def test_rows_that_a_sheet_hides_are_taken_only_by_a_flag(tmp_path, init):
    workbook, path = openpyxl.Workbook(), tmp_path / "filtered.xlsx"
    workbook.active.row_dimensions[3].hidden = True
    sheet = workbook.create_sheet("people")
    for row in [("patient_id", "consent"), *((n, "yes" if n % 4 else "no") for n in range(40))]:
        sheet.append(row)
    sheet.row_dimensions[50].hidden = True  # an empty one
    workbook.save(path)
    init(path)
    for number in range(2, 42, 4):
        sheet.row_dimensions[number].hidden = True
    workbook.save(path)
    assert "hides 10 of its rows, such as row 2" in init.refusal(path)
    assert len(read(path, init(path, "--read-hidden-rows"))[0]["consent"]) == 40


def hide_a_twin(sheet):
    sheet.parent.copy_worksheet(sheet).sheet_state = "hidden"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda sheet: sheet.cell(3, 2, '=IF(1=1,"no","yes")'), "formula in B3 was never worked"),
        (lambda sheet: sheet.merge_cells("B3:B5"), "merges cells of rows 3 to 5"),
        (hide_a_twin, "choose one with --sheet"),
    ],
)
def test_a_sheet_that_shows_more_than_it_stores_is_refused(change, cause, tmp_path, init):
    workbook, path = openpyxl.Workbook(), tmp_path / "people.xlsx"
    for row in [("patient_id", "consent"), *((n, "yes" if n % 4 else "no") for n in range(40))]:
        workbook.active.append(row)
    choices = workbook.create_sheet("choices")
    choices.append(["yes", "no"])
    choices.sheet_state = "hidden"
    workbook.save(path)
    init(path)
    change(workbook.active)
    workbook.save(path)
    assert cause in init.refusal(path)


@pytest.mark.parametrize("row", ["{},north,3,", "{},,,", "P{},north,,"])
@pytest.mark.parametrize("below", [0, 10])
def test_rows_with_gaps_above_the_header_are_no_title(row, below, save, init):
    header, rows = "patient_id,ward,cost,left", [row.format(n) for n in range(100, 140)]
    policy = init(save("\n".join([header, *rows])), "--person=patient_id")
    with pytest.raises(InputError, match="above its header looks like rows"):
        read(save("\n".join([*rows[below:], header, *rows[:below]])), policy)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("jsmith,hiv\n" + "".join(f"kpatel{n},flu\n" for n in range(50)), "a header or data"),
        ("jsmith,hiv,retired\n" + "kpatel,flu,12\n" * 50, "a header or data"),
        ("who,\n" + "".join(f"P{n},\n" for n in range(50)) + "P50,7\n", "looks like rows"),
    ],
)
def test_a_person_with_rare_values_does_not_pass_for_the_header(content, cause, save, init):
    assert cause in init.refusal(save(content), "--each-row-is-one-person")


def test_a_spreadsheet_whose_hidden_rows_cannot_be_told_needs_the_flag(tmp_path, init):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = (f"<table:table-row>{cell.format(one)}</table:table-row>" for one in ("mrn", "M1", "M2"))
    with zipfile.ZipFile(path := tmp_path / "people.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml", f'<table:table table:name="a">{"".join(rows)}</table:table>'
        )
    assert "may hide rows" in init.refusal(path)
    assert len(read(path, init(path, "--read-hidden-rows"))[0]["mrn"]) == 2

import csv
import io
import lzma
import os
import signal
import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from liop_protocol.errors import InputError
from tests.support.reading import policy_of, read

POLICY = policy_of({"home town": "text", "age": "integer", "cost": "decimal"})
CLEAN = "home town,age,cost\nKöln,31,1.5\nOslo,,2.25\n"
BODY = CLEAN.partition("\n")[2]
EXPECTED = {"home town": ["Köln", "Oslo"], "age": [31, None], "cost": [1.5, 2.25]}
NAMES = tuple(EXPECTED)

SAME = {
    "bom and crlf": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "cr": (CLEAN.replace("\n", "\r"), {}),
    "mixed endings": (CLEAN.replace("\n", "\r\n", 1), {}),
    "no last newline": (CLEAN.rstrip(), {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "decimal commas": (CLEAN.replace(",", ";").replace(".", ","), {"decimal_comma": True}),
    "spaces": (CLEAN.replace(",", " , "), {}),
    "blank rows": ("\n" + CLEAN.replace("\n", "\n\n,,\n  \n"), {}),
    "trailing delimiter": (CLEAN.replace("\n", ",\n"), {}),
    "spaces around quotes": (CLEAN.replace("Köln", '  "Köln" '), {}),
    "header case": ("Home_Town,AGE,Cost\n" + BODY, {}),
    "title": ('"Patients,\nMarch",,\nMade:,today,\n\n' + CLEAN, {}),
    "skipped title": ("a,b,c\n" + CLEAN, {"skip_lines": 1}),
    "skipped title and no header": ("Patients,,\n" + BODY, {"skip_lines": 1}),
    "skipped header": (CLEAN, {"skip_lines": 1}),
    "skipped row": ("Rome,4,1\n" + BODY, {"skip_lines": 1, "header": False}),
    "other columns": ("cost,x,age,home town\n1.5,a,31,Köln\n2.25,b,,Oslo\n", {}),
    "headerless": (BODY, {}),
    "headerless with a bom": ("\ufeff" + BODY, {"columns": NAMES}),
    "header despite names": (CLEAN, {"columns": NAMES}),
    "renamed": ("a,b,c\n" + BODY, {"columns": NAMES, "header": True}),
    "marker": (CLEAN.replace(",,", ", ?,"), {"missing": ("?",)}),
    "column's marker": (CLEAN.replace(",,", ",Oslo,"), {"missing_by_column": {"age": ("Oslo",)}}),
}
REFUSED = {
    "empty": ("", "has no rows"),
    "header only": ("home town,age,cost\n\n", "has no rows"),
    "latin-1": (CLEAN.encode("latin-1"), "not encoded as UTF-8"),
    "late latin-1": (CLEAN.encode() + b"a,1,1\n" * 9000 + b"\xe9,1,1\n", "not encoded as UTF-8"),
    "latin-1 json": (b'[{"age": "\xe9"}]', "not encoded as UTF-8"),
    "utf-16": (CLEAN.encode("utf-16"), "--encoding"),
    "xz": (lzma.compress(CLEAN.encode()), "compressed"),
    "xlsx": (b"PK\x03\x04", "spreadsheet"),
    "cut parquet": (b"PAR1\0\0\0", "damaged"),
    "short row": (CLEAN + "Rome,4\n", "line 4: .* has 2"),
    "short row among blanks": (CLEAN + " \nRome,4\n", "line 5: .* has 2"),
    "long row": (CLEAN + "Rome,4,1,5\n", "line 4: .* has 4"),
    "long row among blanks": (CLEAN + " \nRome,4,1,5\n", "line 5: .* has 4"),
    "open quote": (CLEAN + 'Rome,4,"1\nBern,5,2\n', "line 4: a quote"),
    "second header": (CLEAN + CLEAN, "line 4 repeats the header"),
    "totals": (CLEAN + "Total,31,3.75\n", "totals"),
    "misspelled": (CLEAN.replace("cost", "costs"), "no column 'cost'; the nearest is 'costs'"),
    "twice": ("home town,age,cost,AGE\na,1,2,3\n", "more than one column named 'age'"),
    "foreign header": ("ort,alter,preis\n" + BODY, "no column 'home town'"),
    "headerless and narrow": ("a,1\nb,2\n", "--columns"),
    "json key twice": ('{"age": 1, "age": 2}', "row 1 has the same key twice"),
    "json scalar": ('[{"age": 1}, 2]', "row 2 is not an object"),
    "json wrapper": ('{"rows": [{"age": 1}]}', "rows inside it"),
    "cut json": ('[{"age": 1}, {"age"', "not valid JSON"),
}


@pytest.mark.parametrize(
    ("content", "lines"), [(CLEAN, 2), (BODY, 1), ("home town,cost,age\nKöln,2,31\n", 1)]
)
def test_a_file_without_the_expected_title_does_not_lose_its_top(content, lines, save):
    with pytest.raises(InputError, match="--skip-lines 0"):
        read(save(content), POLICY, skip_lines=lines)


@pytest.mark.parametrize("form", SAME)
def test_a_file_as_people_save_it_reads_as_the_clean_one(form, save):
    content, options = SAME[form]
    assert read(save(content), POLICY, **options)[0] == EXPECTED


@pytest.mark.parametrize("form", REFUSED)
def test_or_its_message_names_the_cause(form, save):
    content, message = REFUSED[form]
    with pytest.raises(InputError, match=f"data.csv.*{message}"):
        read(save(content), POLICY)


def test_guesses_about_the_layout_are_reported(save):
    assert "policy's order" in read(save(BODY), POLICY)[1][0]
    assert "above the header on line 2" in read(save("Title\n" + CLEAN), POLICY)[1][0]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,b,c\n" + BODY, {"columns": NAMES}, "--header or --no-header"),
        (BODY, {"columns": NAMES[:2]}, "has 3 columns, but --columns names 2"),
        (CLEAN, {"delimiter": "::"}, "delimiter"),
        (CLEAN, {"thousands": "."}, "both thousands and decimals"),
        (CLEAN, {"date_format": "DD/MM/YYYY"}, "no format for dates"),
    ],
)
def test_options_that_do_not_fit(content, options, message, save):
    with pytest.raises(InputError, match=message):
        read(save(content), POLICY, **options)


def test_the_source_table_is_checked_and_options_override_it(save):
    tool = '[tools.analyze]\nmode = "screened"\n[source]\n'
    policy = policy_of({"v": "text"}, rest=tool + 'missing = ["a"]')
    path = save("v\na\nb\n")
    assert read(path, policy)[0] == {"v": [None, "b"]}
    assert read(path, policy, missing=("b",))[0] == {"v": ["a", None]}
    with pytest.raises(InputError, match=r"\[source\].*mising"):
        read(path, policy_of({"v": "text"}, rest=tool + 'mising = ["a"]'))


_CELL = st.text(alphabet="ab,;\t\"' \n\\#é", max_size=5).map(lambda text: f"<{text}>")


@settings(max_examples=30)
@given(
    rows=st.lists(st.tuples(_CELL, _CELL), min_size=1, max_size=4),
    delimiter=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
)
def test_what_the_csv_module_writes_comes_back(rows, delimiter, ending, tmp_path_factory):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=ending).writerows([("x", "y"), *rows])
    path = tmp_path_factory.mktemp("csv") / "data.csv"
    path.write_bytes(text.getvalue().encode())
    columns, _ = read(path, policy_of({"x": "text", "y": "text"}))
    assert list(zip(columns["x"], columns["y"], strict=True)) == rows


@pytest.mark.parametrize("name", ["d*.csv", "d[1].csv", "d?.csv", "it's.csv", "age=9/d.csv.gz"])
def test_a_path_names_one_file(name, save):
    save(CLEAN.replace("31", "99"), "d1.csv")
    assert read(save(CLEAN, name), POLICY)[0] == EXPECTED


def test_paths_that_are_no_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, message in [("absent", "No such file"), (".", "not a file"), ("pipe", "not a file")]:
        with pytest.raises(InputError, match=message):
            read(tmp_path / name, POLICY)


def test_names_and_markers_stay_text(save):
    name, marker = "a\"'); DROP /~0 $1 ?", "') OR ('"
    policy = policy_of({name: "text"})
    quoted = name.replace('"', '""')
    for data in (save(f'"{quoted}"\n{marker}\nx\n'), [{name: marker}, {name: "x"}]):
        assert read(data, policy, missing=(marker,))[0] == {name: [None, "x"]}
    assert read([{name: "x"}], policy, select="FROM data")[0] == {name: ["x"]}


@pytest.fixture
def two_files(save):
    return [
        save("id,zip,code\n1,02155,1.10\n2,10001,2.50\n", "people.csv"),
        save('{"who": 2, "cost": 9}\n{"who": 1, "cost": 100}\n{"who": 2, "cost": 20}', "v-1.jsonl"),
    ]


def test_a_select_joins_files_and_compares_numbers_as_numbers(two_files):
    select = 'FROM people JOIN "v-1" ON id = who WHERE cost > 10 ORDER BY cost;'
    policy = policy_of({"zip": "text", "code": "text", "cost": "integer"})
    columns, _ = read(two_files, policy, select=select)
    assert columns == {"zip": ["10001", "02155"], "code": ["2.50", "1.10"], "cost": [20, 100]}


@pytest.mark.parametrize(
    ("select", "message"),
    [
        (None, "several files need --select"),
        ("FROM nobody", 'its tables are "people", "v-1"'),
        ("SELEC 1", "SELECT is wrong"),
        ("FROM people; FROM people", "exactly one SELECT"),
        ("COPY people TO '{folder}/out.csv'", "exactly one SELECT"),
        ("FROM read_csv('{folder}/people.csv')", "only the files"),
        ("SELECT ('x' || zip)::INT AS id FROM people", "failed on a value"),
        ("FROM people WHERE false", "no rows"),
    ],
)
def test_bad_selects(select, message, two_files, tmp_path):
    with pytest.raises(InputError, match=message):
        read(two_files, policy_of({"id": "text"}), select=select and select.format(folder=tmp_path))
    assert not (tmp_path / "out.csv").exists()


def test_ctrl_c_stops_a_long_query():
    program = """
from tests.support.reading import policy_of, read
policy = policy_of({"n": "decimal"})
read([{"n": 1}], policy)
print(flush=True)
try:
    read([{"n": 1}], policy, select="SELECT sum(hash(range)) AS n FROM range(10_000_000_000_000)")
except KeyboardInterrupt:
    raise SystemExit(130)
"""
    with subprocess.Popen(
        [sys.executable, "-c", program],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            process.stdout.readline()
            time.sleep(0.7)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()


def test_rows_keep_their_lines_across_blocks_and_quoted_line_breaks(save):
    filler = "\n".join(["x" * 999] * 300)
    body = f'"{filler}",1,1\n\n' * 5 + '5ft 4" Lee,1,1\n'
    towns = read(save(CLEAN + body), POLICY)[0]["home town"]
    assert towns[2:] == [filler] * 5 + ['5ft 4" Lee']
    with pytest.raises(InputError, match=r"row 9 \(line 1510\), column 'age'"):
        read(save(CLEAN + body + "Rome,old,1\n"), POLICY)


def test_a_cell_is_the_same_in_a_tidy_row_and_an_untidy_one(save):
    assert (
        read(save("home town,age,cost\n a\t,1,1\n a\t,1,1,,"), POLICY)[0]["home town"]
        == ["a\t"] * 2
    )


NOTES = 'id = { type = "integer" }\nnote = { type = "text" }'


@pytest.mark.parametrize("delimiter", [",", "\t"])
@pytest.mark.parametrize("last", [11, 80])
@pytest.mark.parametrize("quotes", [('"said no', '5ft 4"'), ('"', '"')])
def test_two_stray_quotes_swallow_no_rows_in_silence(save, delimiter, last, quotes):
    notes = dict(zip((10, last), quotes, strict=True))
    lines = [f"{n}{delimiter}{notes.get(n, 'fine')}\n" for n in range(100)]
    path = save(f"id{delimiter}note\n" + "".join(lines))
    with pytest.raises(InputError, match=f"line 12: .* {last - 9} lines .* --multiline-cells"):
        read(path, policy_of(NOTES))
    assert len(read(path, policy_of(NOTES), multiline_cells=True)[0]["id"]) == 110 - last


@pytest.mark.parametrize(("quoted", "end"), [('"rush, please', "\n"), ('"rush', ",\n")])
def test_nor_do_they_among_lines_with_more_delimiters(save, quoted, end):
    notes = {10: quoted, 80: 'screen 24"'}
    path = save("id,note\n" + "".join(f"{n},{notes.get(n, 'fine')}{end}" for n in range(100)))
    with pytest.raises(InputError, match="--multiline-cells"):
        read(path, policy_of(NOTES))


def test_prose_on_several_lines_is_one_cell(save):
    path = save('id,note\n1,"Seen today\nWell, on the whole"\n2,"1 tablet\n2 at night"\n')
    assert read(path, policy_of(NOTES))[0]["id"] == [1, 2]


def test_values_that_are_cut_short_are_counted(save):
    policy = policy_of('dx = { type = "category", values = ["flu"], max_bytes = 8 }')
    _, notes = read(save("dx\nflu\nmeasles!\ndiabetes type 1\n"), policy)
    assert any("1 row has a value longer than `max_bytes`" in note for note in notes)


def test_an_address_on_two_lines_is_one_cell(save):
    path = save('id,name,note,age\n7,Ann,"9 Main St, Apt 4\nSpringfield, IL, USA",21\n8,Bo,x,3\n')
    assert read(path, policy_of(NOTES))[0]["id"] == [7, 8]

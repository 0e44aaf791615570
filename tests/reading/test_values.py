import datetime as dt
import hashlib
import itertools
import json
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import pytest

from liop.owner.reading import encoding, read_table
from liop.owner.reading.pseudonyms import pseudonyms
from liop_protocol.errors import InputError
from tests.support.reading import KEY, policy_of, read

POLICY = policy_of(
    """
    n = { type = "integer" }
    x = { type = "decimal" }
    b = { type = "boolean" }
    c = { type = "category", values = ["1", "2"] }
    zip = { type = "text" }
    d = { type = "date" }
    t = { type = "timestamp" }
    """
)
MOMENT = dt.datetime(1969, 12, 31, 23, 59, 59, 250_000, tzinfo=dt.UTC)
ROWS = [
    {"n": -7, "x": 0.1 + 0.2, "b": True, "c": 2, "zip": "02155", "d": MOMENT.date(), "t": MOMENT},
    dict.fromkeys("nxbc") | {"zip": "é"},
    {"n": 2**53, "x": -1e-9, "b": False, "c": 1, "zip": None, "d": None, "t": None},
]
EXPECTED = {name: [row.get(name) for row in ROWS] for name in ROWS[0]} | {"c": ["2", None, "1"]}
PRIVATE = '[budget]\nepsilon = 1.0\n[tools.ask]\nmode = "private"'
ID = 'id = { type = "text", tier = "forbidden" }'


@pytest.mark.parametrize("form", ["rows", "iterator", "frame", "csv", "json", "jsonl", "parquet"])
def test_every_format_gives_the_same_table(form, save, tmp_path):
    frame = pd.DataFrame(ROWS).astype({"n": "Int64"})
    parquet = tmp_path / "data.parquet"
    duckdb.connect().from_df(frame).write_parquet(str(parquet))
    data = {
        "rows": ROWS,
        "iterator": iter(ROWS),
        "frame": frame,
        "csv": save(frame.astype({"c": "Int64"}).to_csv(index=False)),
        "json": save("\ufeff" + json.dumps(ROWS, default=str, indent=1), "data.json"),
        "jsonl": save("\n".join(json.dumps(row, default=str) for row in ROWS), "lines.txt"),
        "parquet": parquet,
    }[form]
    assert read(data, POLICY) == (EXPECTED, [])


DAY = dt.date(2025, 3, 4)
NOON = dt.datetime(2025, 3, 4, 12, tzinfo=dt.UTC)


@pytest.mark.parametrize(
    ("kind", "texts", "options", "expected"),
    [
        ("integer", ["+500", " 500 ", "500.0", "5e2", "0500"], {}, 500),
        ("integer", ["1.000", "1000,0"], {"thousands": ".", "decimal_comma": True}, 1000),
        ("decimal", ["1 234,5", "1\u202f234,5"], {"thousands": " ", "decimal_comma": True}, 1234.5),
        ("decimal", [".5", "0.50", "5E-1"], {}, 0.5),
        ("boolean", ["TRUE", "Yes", "y", "1"], {}, True),
        ("date", ["2025/03/04", "4 Mar 2025", "March 4, 2025", "2025-03-04 00:00:00"], {}, DAY),
        ("date", ["04/03/2025", "4/3/2025", "2025-03-04"], {"date_format": "%d/%m/%Y"}, DAY),
        ("timestamp", ["2025-03-04 12:00", "2025-03-04T14:00:00+02:00"], {}, NOON),
        ("timestamp", ["03/04/2025 12:00 PM"], {"date_format": "%m/%d/%Y"}, NOON),
        ("timestamp", ["4.3.2025 13h +01"], {"timestamp_format": "%d.%m.%Y %Hh %z"}, NOON),
    ],
)
def test_spellings(kind, texts, options, expected, save):
    path = save("k|v\n" + "".join(f"a|{text}\n" for text in texts))
    assert read(path, policy_of({"v": kind}), **options)[0]["v"] == [expected] * len(texts)


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        ("integer", "1.5", "fraction"),
        ("integer", "1.000", "thousands"),
        ("integer", "1_000", "more than digits"),
        ("integer", "9007199254740993", r"2\^53"),
        ("integer", "-1e17", r"2\^53"),
        ("decimal", "1,5", "--decimal-comma"),
        ("decimal", "NaN", "--missing"),
        ("decimal", "-inf", "infinity"),
        ("decimal", "1e999", "infinity"),
        ("boolean", "2", "true or false"),
        ("date", "01/02/2024", "--date-format"),
        ("date", "01-02-03", "--date-format"),
        ("date", "2025-02-30", "no real day"),
        ("date", "2025-02-03 10:00", "time of day"),
        ("timestamp", "epoch", "--date-format"),
    ],
)
def test_a_wrong_value_is_placed_and_explained(kind, text, cause, save):
    path = save(f'k|v\n"two\nlines"|\n\nb|{text}\nc|{text}\n')
    with pytest.raises(InputError, match=rf"data.csv, row 2 \(line 5\), column 'v': .*{cause}"):
        read(path, policy_of({"v": kind}))


@pytest.mark.parametrize(
    "content", ["a,v\nx,1\ny,SECRET\n", "a,v\nx,1\nSECRET\n", '{"v": 1}\n{"v": SECRET}\n']
)
def test_messages_quote_no_data(content, save):
    with pytest.raises(InputError) as caught:
        read(save(content), policy_of({"v": "integer"}))
    assert "SECRET" not in str(caught.value)
    assert caught.value.__context__ is None or caught.value.__suppress_context__


def test_what_the_policy_did_not_foresee_is_counted_and_kept():
    policy = policy_of(
        """
        c = { type = "category", values = ["other", "Köln"] }
        n = { type = "integer", min = 0, max = 10 }
        d = { type = "date", min = 2025-01-01, max = 2025-12-31 }
        """
    )
    rows = [
        {"c": "Ko\u0308ln", "n": -1, "d": "2026-01-01"},
        {"c": "other", "n": 11},
        {"c": "Bonn", "n": 12},
        {"n": 10},
    ]
    columns, notes = read(rows, policy)
    assert columns["c"] == ["Köln", "other", "other", None]
    assert columns["n"] == [-1, 11, 12, 10]
    assert notes == [
        "column 'c': 1 row has a value that `values` does not list, sealed as \"other\"",
        "column 'n': 1 row has a value below `min`, sealed as it is",
        "column 'n': 2 rows have a value above `max`, sealed as it is",
        "column 'd': 1 row has a value above `max`, sealed as it is",
    ]


def test_forbidden_values_become_keyed_hashes_of_one_spelling():
    policy = policy_of(ID + '\nn = { type = "integer", tier = "forbidden" }')
    rows = [{"id": " 7", "n": "007"}, {"id": "7", "n": 7.0}, {"id": ""}]
    seven = int.from_bytes(hashlib.blake2b(b"7", key=KEY, digest_size=8).digest(), "little")
    assert read(rows, policy)[0] == {"id": [seven, seven, 0], "n": [seven, seven, 0]}
    assert read_table(rows, policy, pseudonym_key=KEY)[0].strings == {}


def test_distinct_repeated_and_missing_values_are_hashed_alike():
    ids = [f"é{n}" for n in range(1100)] + [f"é{n % 3}" if n % 5 else "" for n in range(1100)]
    digests = (hashlib.blake2b(text.encode(), key=KEY, digest_size=8).digest() for text in ids)
    expected = [int.from_bytes(d, "little") * bool(t) for t, d in zip(ids, digests, strict=True)]
    assert read([{"id": text} for text in ids], policy_of(ID))[0] == {"id": expected}


@pytest.mark.parametrize("odd", ["", "a\0b", "x" * 2**24], ids=["missing", "nul", "huge"])
def test_many_values_are_hashed_as_hashlib_does_it(odd):
    every_length = [f"{n}é".ljust(n % 400, "z")[: n % 400] for n in range(40_000)]
    texts = [*every_length, odd, *(f"p{n // 3}" for n in range(40_000))]
    digests = (hashlib.blake2b(text.encode(), key=KEY, digest_size=8).digest() for text in texts)
    expected = [int.from_bytes(d, "little") * bool(t) for t, d in zip(texts, digests, strict=True)]
    assert pseudonyms(texts, KEY).tolist() == expected


def test_missing_numbers_are_one_person_and_so_are_both_zeros():
    policy = policy_of({"id": "decimal", "n": "integer"}, 'person = "id"\nmax_rows_per_person = 2')
    rows = [{"id": one, "n": 1} for one in ("0", "-0.0", "0", None, None, None, "1", "1", "2")]
    table, (note,) = read_table(rows, policy, pseudonym_key=KEY)
    assert table.people == 4
    assert note.startswith("2 people have more rows")


def test_people_are_counted_and_a_private_tool_needs_every_one():
    policy = policy_of(ID, 'person = "id"\nmax_rows_per_person = 2\nmax_rows = 10', PRIVATE)
    rows = [{"id": person} for person in "aaaaabbc"]
    table, (note,) = read_table(rows, policy, pseudonym_key=KEY)
    assert (table.rows, table.people) == (8, 3)
    assert note.startswith("1 person has more rows")
    with pytest.raises(InputError, match="row 9, column 'id': a private tool must know"):
        read([*rows, {"id": None}], policy)


def test_max_rows_stops_a_file_and_an_endless_iterator(save):
    policy = policy_of({"n": "integer"}, "max_rows = 3")
    assert read(save("n\n1\n2\n3\n"), policy)[0] == {"n": [1, 2, 3]}
    for data in (
        save("n\n1\n2\n3\n4\n"),
        save("n\n" + f"{1:0999}\n" * 50_000, "long.csv"),
        itertools.repeat({"n": 1}),
    ):
        with pytest.raises(InputError, match="more than 3 rows"):
            read(data, policy)


def test_order_holds_across_threads_and_batches(save):
    rows = encoding._BATCH_ROWS + 1000
    path = save("n,s\n" + "".join(f"{n},{'s' * 40}{n % 7}\n" for n in range(rows)))
    columns, _ = read(path, policy_of({"n": "integer", "s": "text"}))
    assert columns["n"] == list(range(rows))
    assert [int(text[-1]) for text in columns["s"]] == [n % 7 for n in range(rows)]


def test_order_holds_across_the_row_groups_of_a_parquet_file(tmp_path):
    rows, path = 200_000, tmp_path / "data.parquet"
    duckdb.sql(f"SELECT range AS n, range % 2 = 0 AS b FROM range({rows})").write_parquet(
        str(path), row_group_size=4096
    )
    # A boolean is looked up in a list of words, which DuckDB must not take for a join.
    columns, _ = read(path, policy_of({"n": "integer", "b": "boolean"}))
    assert columns["n"] == list(range(rows))


def test_python_values_keep_their_meaning():
    rows = [{"n": np.int64(3), "x": Decimal("1.25"), "s": " a "}, {"n": Decimal("4.000"), "s": ""}]
    columns, _ = read(rows, policy_of({"n": "integer", "x": "decimal", "s": "text"}))
    assert columns == {"n": [3, 4], "x": [1.25, None], "s": [" a ", ""]}


def test_one_odd_value_deep_in_a_frame_is_not_rounded():
    values = [1] * 5001 + [1.5] + [1] * 5000
    frame = pd.DataFrame({"v": pd.Series(values, dtype=object)})
    assert read(frame, policy_of({"v": "decimal"}))[0]["v"] == values


def test_a_whole_float_is_the_same_code_as_its_integer():
    rows = [{"v": 7.0}, {"v": 7}, {"v": "7.0"}, {"v": None}]
    assert read(rows, policy_of({"v": "text"}))[0]["v"] == ["7", "7", "7.0", None]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no rows"),
        ([{"v": 1}, (2,)], "row 2: expected a dict"),
        ([{"v": b"1"}], "row 1: .*bytes"),
        ([{"v": float("nan")}], "row 1, column 'v'"),
        ([{"v": True}], "not a decimal"),
        (pd.DataFrame({"v": [1, float("inf")]}), "row 2, column 'v'.*infinity"),
        (pd.DataFrame({"v": []}), "no rows"),
        (pd.DataFrame([[1, 2]], columns=["v", "v"]), "same name"),
        (pd.DataFrame([[1, 2]], columns=["V", "v"]), "more than one column"),
        (7, "cannot read this int"),
    ],
)
def test_bad_objects(data, message):
    with pytest.raises(InputError, match=message):
        read(data, policy_of({"v": "decimal"}))

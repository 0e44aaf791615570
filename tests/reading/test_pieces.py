"""Delimited text is read in pieces on two threads, with the result of reading it whole."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from liop.owner.reading import encoding, files, staging
from liop.owner.reading.options import InMemoryFile
from liop_protocol.errors import InputError
from tests.support.reading import policy_of, read

COLUMNS = """
id = { type = "text", tier = "forbidden" }
n = { type = "integer", max = 50 }
day = { type = "date" }
word = { type = "text" }
kind = { type = "category", values = ["a b", "c"] }
"""
POLICY = policy_of(COLUMNS, 'person = "id"\nmax_rows = 400')
HEADER = "id,n,day,word,kind\n"
# A file's first block must hold its header and a row.
FIRST_ROWS = "p,1,2025-01-01,first,c\n" * 3
WORDS = ["", "x", "y z", " x", "x ", '" x"', '"x "', '"a,\nb"', "é", "\u00a0x", "\ufeffx"]
GOOD = st.tuples(
    st.sampled_from(WORDS),
    st.sampled_from(["", "7", "-7", "007", "+7", " 70", "7.0", "7e1", "-0", "9" * 15]),
    st.sampled_from(["", "2025-03-04", "2025-3-4", "0999-01-01", "3000-01-01", "2025/03/04"]),
    st.sampled_from(WORDS),
    st.sampled_from(["", "a b", "A B", " c", "d"]),
).map(",".join)
# DuckDB's casts accept all of these.
NUMBERS = ["1.5", "0x10", "0b1", "1_000", "9007199254740993", "-9223372036854775808"]
DAYS = ["infinity", "epoch", "10000-01-01", "0001-01-01 (BC)", "25-03-04", "2025-03-04 10:00:00"]
WRONG = [*(f"p,{one},,," for one in NUMBERS), *(f"p,,{one},," for one in DAYS)]


@contextlib.contextmanager
def in_small_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_BLOCK_CHARACTERS", 80)
        patch.setattr(encoding, "_PIECE_ROWS", 0)
        yield


@contextlib.contextmanager
def whole_and_with_no_short_cut():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoding, "_MOST_COLUMNS_IN_PIECES", 0)
        patch.setattr(staging, "plainest", lambda *_: None)
        yield


def outcome(lines, how, **options):
    text = HEADER + FIRST_ROWS + "".join(f"{line}\n" for line in lines)
    with how():
        try:
            return read(InMemoryFile("data.csv", text.encode()), POLICY, **options)
        except InputError as error:
            return str(error)


@settings(max_examples=25, deadline=None)
@given(st.lists(GOOD | st.just(""), min_size=8, max_size=25), st.booleans())
@pytest.mark.slow
def test_pieces_give_the_same_table_and_notes(lines, skips):
    whole = outcome(lines, whole_and_with_no_short_cut, skip_rows_without_person=skips)
    assert not isinstance(whole, str)
    assert outcome(lines, in_small_pieces, skip_rows_without_person=skips) == whole


@pytest.mark.parametrize("wrong", WRONG)
def test_a_wrong_value_in_a_later_piece_is_placed_and_counted(wrong):
    lines = [*["q,2,,later,c", ""] * 10, wrong, *["q,2,,later,c"] * 10, wrong]
    said = outcome(lines, in_small_pieces)
    assert said.startswith("data.csv, row 14 (line 25), column ")
    assert said.endswith("(2 rows have a wrong value)")
    assert said == outcome(lines, whole_and_with_no_short_cut)


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (["p,x,,,", *["q,2,,later,c"] * 30, "p,1"], "line 36: the table has 5 columns"),
        ([f"q,2,,{'long' * 5},c"] * 398, "more than 400 rows"),
        ([*["q,2,,later,c"] * 30, "Total,60,,,"], "a row of totals"),
    ],
)
@pytest.mark.slow
def test_what_is_wrong_with_the_whole_file_is_found(lines, reason):
    assert reason in outcome(lines, in_small_pieces)


def test_a_byte_order_mark_within_the_file_stays_in_its_cell():
    lines = ["\ufeffq,2,,later,c"] * 30
    columns, _ = outcome(lines, in_small_pieces)
    assert len(set(columns["id"][3:])) == 1

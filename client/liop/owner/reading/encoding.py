"""Checks a source against the policy and lays it out as liop_protocol.stored.table describes."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from liop.owner.reading.database import Database, connect, side_by_side
from liop.owner.reading.delimited import DelimitedText
from liop.owner.reading.opening import open_source
from liop.owner.reading.options import Data, SourceOptions, Whose
from liop.owner.reading.pseudonyms import pseudonyms
from liop.owner.reading.source import Source, no_rows
from liop.owner.reading.staging import UNDECLARED, Staged, require_fit, stage
from liop_protocol.errors import InputError
from liop_protocol.stored import table as layout
from liop_protocol.stored.dataset import TableSpec
from liop_protocol.stored.dictionary import OTHER, Column
from liop_protocol.stored.table import Table

Array = NDArray[Any]
# For each text column, the code of each of its strings.
Texts = dict[str, dict[str, int]]

# Only this many values are Python objects at one time.
_BATCH_ROWS = 245_760
_PIECE_ROWS, _PIECE_CHARACTERS = 100_000, 2**24
# Each piece's query is planned afresh. With more columns, that would cost more than pieces save.
_MOST_COLUMNS_IN_PIECES = 48


class _Encoded(NamedTuple):
    staged: Staged
    arrays: dict[str, Array]
    texts: Texts


def encode_table(
    data: Data,
    spec: TableSpec,
    pseudonym_key: bytes,
    options: SourceOptions,
    *,
    private: bool,
    settled: dict[str, Any],
    whose: Whose | None = None,
) -> tuple[Table[memoryview], list[str]]:
    with connect() as database:
        source = open_source(
            database,
            data,
            options,
            spec.columns,
            spec.max_rows,
            private=private and not spec.public,
            whose=whose,
            settled=settled,
        )
        return encode_source(database, source, spec, pseudonym_key, private=private)


def encode_source(
    database: Database, source: Source, spec: TableSpec, pseudonym_key: bytes, *, private: bool
) -> tuple[Table[memoryview], list[str]]:
    def encode(own: Database, piece: Source) -> _Encoded:
        return _encode_piece(own, piece, spec, pseudonym_key)

    if isinstance(source, DelimitedText) and len(spec.columns) <= _MOST_COLUMNS_IN_PIECES:
        # DuckDB reads a pipe on one thread, and cannot hand over its rows before the last.
        source.positions(spec.columns)  # a missing column is reported before any row
        pieces = source.pieces(_PIECE_ROWS, _PIECE_CHARACTERS, spec.max_rows)
        with contextlib.closing(side_by_side(database, encode, pieces)) as encoded:
            staged, arrays, texts = _joined(encoded)
        source.confirm(sum(piece.rows for piece in staged))
        if not staged:
            raise no_rows(source.label)
    else:
        one, arrays, texts = encode(database, source)
        staged = [one]
    rows = require_fit(database, source, spec, staged)

    notes = list(source.notes)
    for name, column in spec.columns.items():
        if not (column.forbidden or layout.has_strings(column)):
            notes += [f"column {name!r}: {note}" for note in _review(arrays[name], column)]
        if column.max_bytes:
            last_bytes = arrays[layout.spelling_arrays(name, column)[-1]] >> np.uint64(56)
            if count := np.count_nonzero(last_bytes == layout.CUT_SHORT):
                notes.append(
                    f"column {name!r}: {_rows(count)} a value longer than `max_bytes`, of which "
                    f"private tools get only the first {column.max_bytes - 1} bytes"
                )
    people = rows
    if spec.person is not None:
        people, note = _count_people(arrays[spec.person], spec, source, private)
        notes += note
    values = {name: array.view(np.uint8).data for name, array in arrays.items()}
    strings = {name: memoryview(msgspec.json.encode(list(own))) for name, own in texts.items()}
    return Table(rows=rows, people=people, values=values, strings=strings), notes


def _encode_piece(database: Database, source: Source, spec: TableSpec, key: bytes) -> _Encoded:
    arrays: dict[str, Array] = {}
    texts: Texts = {}
    staged = stage(database, source, spec)
    rows = 0 if staged.wrong else staged.kept  # wrong values are about to be refused
    for number, (name, column) in enumerate(spec.columns.items()):
        array = arrays[name] = np.empty(rows, "<" + layout.type_code(column))
        if layout.has_strings(column):
            texts[name] = {}
        value = f"coalesce(v{number}, '')" if column.forbidden else f"v{number}"
        for start, batch in _batches(database, value, rows):
            if column.forbidden:
                batch = pseudonyms(batch.tolist(), key)
            elif column.type == "text":
                batch = _text_codes(batch.tolist(), texts[name])
            array[start : start + len(batch)] = batch
        if column.max_bytes:
            arrays |= _spellings(database, f"s{number}", name, column, rows)
    database.run("DROP TABLE staged")  # counting people needs the memory
    return _Encoded(staged, arrays, texts)


def _joined(pieces: Iterable[_Encoded]) -> tuple[list[Staged], dict[str, Array], Texts]:
    staged, texts, types = list[Staged](), Texts(), dict[str, Any]()
    grown = defaultdict[str, bytearray](bytearray)  # which grows without a second copy
    for piece in pieces:
        staged.append(piece.staged)
        for name, array in piece.arrays.items():
            if name in texts:
                codes = _text_codes(list(piece.texts[name]), texts[name])
                renumbered = np.array([*codes, layout.MISSING_TEXT], array.dtype)
                array = renumbered[np.minimum(array, len(codes))]
            grown[name] += array.view(np.uint8).data
            types[name] = array.dtype
        texts = texts or piece.texts
    return staged, {name: np.frombuffer(one, types[name]) for name, one in grown.items()}, texts


def _batches(database: Database, column: str, rows: int) -> Iterator[tuple[int, Any]]:
    for start in range(0, rows, _BATCH_ROWS):
        within = f"rowid >= {start} AND rowid < {start + _BATCH_ROWS}"
        yield start, database.array(f"SELECT {column} FROM staged WHERE {within}")


def _spellings(
    database: Database, staged: str, name: str, column: Column, rows: int
) -> dict[str, Array]:
    width = column.max_bytes
    words = np.empty((rows, width // 8), "<u8")
    for start, batch in _batches(database, staged, rows):
        places: dict[str, int] = {}
        codes = [places.setdefault(text or "", len(places)) for text in batch.tolist()]
        encoded = (text.encode() for text in places)
        cut = bytes([layout.CUT_SHORT])
        fitted = [one if len(one) <= width else one[: width - 1] + cut for one in encoded]
        distinct = np.array(fitted, f"S{width}").view("<u8").reshape(len(places), -1)
        words[start : start + len(codes)] = distinct[codes]
    names = layout.spelling_arrays(name, column)
    return {part: np.ascontiguousarray(words[:, word]) for word, part in enumerate(names)}


def _text_codes(values: list[str | None], codes: dict[str, int]) -> list[int]:
    """Extends `codes`, which numbers strings in the order of their first appearance."""
    return [
        layout.MISSING_TEXT if value is None else codes.setdefault(value, len(codes))
        for value in values
    ]


def _review(array: Array, column: Column) -> Iterator[str]:
    """Count what the policy did not foresee, and turn undeclared categories into "other"."""
    if column.type == "category":
        undeclared = array == UNDECLARED
        array[undeclared] = column.labels.index(OTHER)
        if count := np.count_nonzero(undeclared):
            fate = "grouped" if column.max_bytes else "sealed"
            yield f'{_rows(count)} a value that `values` does not list, {fate} as "{OTHER}"'
    elif column.type != "boolean":
        present = array[array != layout.MISSING_DATE] if column.type == "date" else array
        low, high = column.bounds
        if count := np.count_nonzero(present < low):
            yield f"{_rows(count)} a value below `min`, sealed as it is"
        if count := np.count_nonzero(present > high):
            yield f"{_rows(count)} a value above `max`, sealed as it is"


def _count_people(
    persons: Array, spec: TableSpec, source: Source, private: bool
) -> tuple[int, list[str]]:
    if private and (absent := np.flatnonzero(persons == layout.MISSING_PSEUDONYM)).size:
        raise InputError(
            f"{source.place(int(absent[0]))}, column {spec.person!r}: a private tool must "
            f"know whose each row is, and {_rows(absent.size)} no value here; "
            "see --skip-rows-without-person"
        )
    ordered, cap = np.sort(persons), spec.max_rows_per_person
    if ordered.dtype.kind == "f":  # so that NaN, which is missing, equals itself
        ordered = (ordered + 0.0).view("<u8")
    is_first = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    people = int(np.count_nonzero(is_first))
    if not (over := np.count_nonzero(is_first[:-cap] & (ordered[cap:] == ordered[:-cap]))):
        return people, []
    who = "1 person has" if over == 1 else f"{over:,} people have"
    return people, [f"{who} more rows than `max_rows_per_person` ({cap})"]


def _rows(count: int | np.integer[Any]) -> str:
    return "1 row has" if count == 1 else f"{count:,} rows have"

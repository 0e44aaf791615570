"""Rows made up from the public dictionary alone, so that anything about them may be shown."""

import json
import math
import random
from array import array
from typing import Any

from liop_enclave.data.buffers import SharedBuffer
from liop_protocol.keys import digest
from liop_protocol.stored.dataset import Dataset
from liop_protocol.stored.dictionary import Column, ColumnType
from liop_protocol.stored.table import PERSON, Table, has_strings, spelling_arrays, type_code

_TEXTS = [f"sample text {number}" for number in range(20)]
_MOST_REPEATS = 4
_DAY_MILLISECONDS = 86_400_000
# For a column without bounds. The days run through 2020 to 2024.
_USUAL_RANGE: dict[ColumnType, tuple[int, int]] = {
    "integer": (0, 100),
    "decimal": (0, 100),
    "date": (18_262, 20_088),
    "timestamp": (18_262 * _DAY_MILLISECONDS, 20_088 * _DAY_MILLISECONDS),
}


def mock_tables(dataset: Dataset, rows: int = 200) -> dict[str, Table[SharedBuffer]]:
    """Always the same, and no value is missing. The tables join on their people and keys."""
    tables = {}
    for table, spec in dataset.private_tables.items():
        # With several tables, a key or a person in the same row of each is the same one.
        repeats = min(spec.max_rows_per_person, _MOST_REPEATS) if len(dataset.tables) > 1 else 1
        count = rows * repeats
        made = {
            name: _cells(column, count, random.Random(name))  # noqa: S311
            for name, column in spec.columns.items()
        }
        people = [_pseudonym(0, row % rows) for row in range(count)]
        for name, column in spec.columns.items():
            if column.forbidden and len(dataset.tables) > 1:
                made[name] = [_pseudonym(1, row) for row in range(count)]
        if spec.person and len(dataset.tables) > 1:
            column = spec.columns[spec.person]
            readable = _cells(column, rows, random.Random(0)) * repeats  # noqa: S311
            made[spec.person] = people if column.forbidden else readable
        if spec.belongs_to:
            parent = dataset.tables[spec.belongs_to.table]
            keys = rows * min(parent.max_rows_per_person, _MOST_REPEATS)
            is_person = (spec.belongs_to.references or spec.belongs_to.key) == parent.person
            made[spec.belongs_to.key] = (
                people if is_person else [_pseudonym(1, row % keys) for row in range(count)]
            )
        values, strings = {PERSON: _buffer("Q", people)} if spec.belongs_to else {}, {}
        for name, column in spec.columns.items():
            values[name] = _buffer(type_code(column), made[name])
            if has_strings(column):
                strings[name] = SharedBuffer.of(json.dumps(_TEXTS).encode())
            texts = _TEXTS if has_strings(column) else column.labels
            for word, part in enumerate(spelling_arrays(name, column)):
                pieces = (texts[cell].encode()[8 * word :][:8] for cell in made[name])
                values[part] = _buffer("Q", [int.from_bytes(one, "little") for one in pieces])
        tables[table] = Table(count, rows, values, strings)
    return tables


def _pseudonym(kind: int, number: int) -> int:
    return int.from_bytes(digest("mock", bytes([kind]), str(number).encode())[:8], "big") | 1


def _buffer(code: str, cells: list[Any]) -> SharedBuffer:
    return SharedBuffer.of(array(code, cells).tobytes())


def _cells(column: Column, rows: int, chance: random.Random) -> list[Any]:
    if column.forbidden:
        return [chance.getrandbits(64) | 1 for _ in range(rows)]
    choices = {"boolean": 2, "category": len(column.values) or 1, "text": len(_TEXTS)}
    if column.type in choices:
        cells = [row % choices[column.type] for row in range(rows)]  # each one, if rows allow
        chance.shuffle(cells)
        return cells
    low, high = _range(column)
    if column.type != "decimal":
        return [chance.randint(int(low), int(high)) for _ in range(rows)]
    places = 2 if column.scale is None else column.scale
    return [min(high, max(low, round(chance.uniform(low, high), places))) for _ in range(rows)]


def _range(column: Column) -> tuple[float, float]:
    low, high = column.bounds
    usual_low, usual_high = _USUAL_RANGE[column.type]
    if math.isinf(low):
        low = usual_low if usual_low < high else high - (usual_high - usual_low)
    if math.isinf(high):
        high = usual_high if low < usual_high else low + (usual_high - usual_low)
    return low, high

"""Rows that name their own fields: JSON, JSON Lines, and dicts from Python."""

import datetime as dt
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from decimal import Decimal
from enum import Enum
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from uuid import UUID

import duckdb
import numpy as np

from liop.owner.reading.database import PIPE, Database, literals
from liop.owner.reading.files import text_blocks
from liop.owner.reading.options import InMemoryFile, SourceOptions
from liop.owner.reading.source import Source, marked, no_rows
from liop_protocol import limits
from liop_protocol.errors import InputError

_BATCH_ROWS = 50_000


class _Json(Source):
    def failure(self, error: duckdb.Error) -> InputError:
        near = re.search(r"in record/value (\d+)", str(error))
        where = f" near row {max(int(near[1]) - 1, 1)}" if near else ""
        return InputError(f"{self.label} is not valid JSON or JSON Lines{where}")


def json_file(
    database: Database, path: Path | InMemoryFile, options: SourceOptions, *, array: bool
) -> Source:
    relation = (
        f"read_json_objects({PIPE}, compression = 'uncompressed', hive_partitioning = false, "
        f"format = '{'array' if array else 'unstructured'}')"
    )
    blocks = partial(_whole_array if array else text_blocks, path, options.encoding)
    return _with_columns(database, _Json(str(path), [], relation, options, blocks=blocks))


def _whole_array(path: Path | InMemoryFile, encoding: str | None) -> Iterator[str]:
    """DuckDB takes one that ends after a comma for complete."""
    last = ""
    for block in text_blocks(path, encoding):
        last = block.rstrip()[-1:] or last
        yield block
    if last != "]":
        raise InputError(f"{path} is not valid JSON: its array has no end, so it may be cut short")


def python_rows(
    database: Database, rows: Iterable[object], options: SourceOptions, max_rows: int | None
) -> Source:
    database.run("CREATE OR REPLACE TABLE python_rows (json VARCHAR)")
    encoder = json.JSONEncoder(default=partial(_plain, options.decimal_mark))
    # One row past the limit is enough to refuse even an endless iterator.
    numbered = enumerate(islice(rows, (max_rows or limits.MAX_ROWS) + 1), 1)
    while lines := [_line(encoder, *entry) for entry in islice(numbered, _BATCH_ROWS)]:
        database.run(
            "INSERT INTO python_rows SELECT unnest(string_split(?, chr(10)))", "\n".join(lines)
        )
    return _with_columns(database, Source("the data", [], "python_rows", options))


def with_objects_as_text(data: Any, options: SourceOptions) -> object:
    """DuckDB would give such a pandas column one type, so one cell could respell all others."""
    if not hasattr(data, "select_dtypes"):
        return data
    from pandas.api.types import infer_dtype

    def text(cell: object) -> str:
        # Their `str` would say b'no' and Consent.NO, which no filter expects.
        if isinstance(cell, bytes | bytearray | memoryview):
            return bytes(cell).decode(errors="backslashreplace")
        if isinstance(cell, Enum):
            return text(cell.value)
        if isinstance(cell, float | np.floating | Decimal):
            return _number_text(cell, options.decimal_mark)
        return str(cell).lower() if isinstance(cell, bool | np.bool_) else str(cell)

    # The person's id may have become the index, which DuckDB would pass over.
    levels = [name for name in data.index.names if name is not None and name not in data.columns]
    data = data.reset_index(levels) if levels else data
    frame = data.copy(deep=False)
    for name, own in data.items():
        values = getattr(own.dtype, "categories", own)
        if (values.dtype == object or values.dtype.kind == "S") and infer_dtype(values) not in (
            "string",
            "empty",
        ):
            cells = own.astype(object)
            frame[name] = cells.map(text, na_action="ignore").where(cells.notna(), None)
    return frame


def _number_text(number: object, decimal_mark: str) -> str:
    return re.sub(r"\.0+$", "", str(number)).replace(".", decimal_mark)


def _line(encoder: json.JSONEncoder, number: int, row: object) -> str:
    if not isinstance(row, Mapping):
        raise InputError(f"the data, row {number}: expected a dict, not {type(row).__name__}")
    try:
        return encoder.encode(row)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the data, row {number}: {error}") from None


def _plain(decimal_mark: str, value: object) -> object:
    if isinstance(value, dt.date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return _number_text(value, decimal_mark)
    if isinstance(value, UUID | np.datetime64):
        return str(value)
    if isinstance(value, np.bool_ | np.integer | np.floating):
        return value.item()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be sealed")


def _with_columns(database: Database, objects: Source) -> Source:
    """`objects.query` names a relation with one column, `json`."""
    label, relation = objects.label, objects.query
    # Each distinct list of keys, and the first row that has it.
    shapes = objects.run(
        database,
        "SELECT CASE WHEN json_type(json) = 'OBJECT' THEN json_keys(json) END, min(row) AS first "
        f"FROM (SELECT json, row_number() OVER () AS row FROM {relation}) GROUP BY 1 ORDER BY 2",
    )
    found: set[str] = set()
    for keys, row in shapes:
        if keys is None:
            raise InputError(f"{label}, row {row} is not an object with a key for each column")
        if len(set(keys)) != len(keys):
            raise InputError(f"{label}, row {row} has the same key twice")
        found.update(keys)
    # In the order of first appearance, one person's record would move everybody's columns.
    if not (names := sorted(found)):
        raise no_rows(label)
    if len(names) > limits.MAX_COLUMNS:
        raise InputError(f"{label} has more than {limits.MAX_COLUMNS} different keys")
    pointers = literals("/" + name.replace("~", "~0").replace("/", "~1") for name in names)
    if len(shapes) == 1 and _is_one_wrapper(database, objects, pointers):
        raise InputError(f"{label} is one object with the rows inside it; save them as an array")
    columns = ", ".join(
        f"{_text(f'fields[{index + 1}]', objects.options)} AS c{index}"
        for index in range(len(names))
    )
    fields = f"SELECT json_extract(json, [{pointers}]) AS fields FROM {relation}"
    optional = found - found.intersection(*(keys for keys, _ in shapes))
    query = f"SELECT {columns} FROM ({fields})"
    return replace(
        objects,
        headings=names,
        query=query,
        optional_keys=optional,
        shapes={frozenset(keys) for keys, _ in shapes},
    )


def _text(field: str, options: SourceOptions) -> str:
    """The number 7.0 is "7", as it is in a data frame; the string "7.0" stays as it is."""
    text = f"({field} ->> '$')"
    return (
        f"CASE WHEN suffix({field}, '.0') THEN left({field}, -2) "
        f"WHEN prefix({field}, '\"') THEN {text} ELSE {marked(text, options)} END"
    )


def _is_one_wrapper(database: Database, objects: Source, pointers: str) -> bool:
    rows = objects.run(
        database, f"SELECT json_type(json, [{pointers}]) FROM {objects.query} LIMIT 2"
    )
    (types,), *more = rows
    return not more and bool({"ARRAY", "OBJECT"} & set(types))

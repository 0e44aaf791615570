"""The one pass over a source, which checks each cell and keeps it as the table will hold it."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from liop.key_columns import whose_column
from liop.owner.reading.database import Database, literals
from liop.owner.reading.options import NothingKeptError
from liop.owner.reading.source import Source
from liop.owner.reading.spellings import (
    WITH_EXPONENT,
    Spelling,
    as_stored_id,
    caseless,
    category_spelling,
    has_telling_case,
    is_rounded_id,
    parsed,
    plainest,
    rounded_id,
)
from liop_protocol.errors import InputError
from liop_protocol.stored import table as layout
from liop_protocol.stored.dataset import TableSpec
from liop_protocol.stored.dictionary import Column

# Marks a category that the policy does not list, until it has been counted.
UNDECLARED = layout.MISSING_CATEGORY - 1


class Staged(NamedTuple):
    rows: int
    # Without the rows that are left out for having no person.
    kept: int
    # How many of those have a wrong value, and the row and the column of the first.
    wrong: int
    first_row: int
    first_column: int


def stage(database: Database, source: Source, spec: TableSpec) -> Staged:
    """Fills the table `staged` with v0, v1 and so on, in the columns' order. See `require_fit`."""
    columns, person = spec.columns, spec.person
    positions = source.positions(columns)
    guesses, values, stored, checks = ["*"], [], [], ["WHEN false THEN 0"]
    for number, (name, column) in enumerate(columns.items()):
        text, guess, spelling = f"t{number}", f"g{number}", source.spelling(positions[name])
        kind = column.type
        value = parsed(text, kind, spelling)
        if column.forbidden and kind == "text":
            value = as_stored_id(text, source.options.loose_ids)
        if not spelling.unscaled and (quick := plainest(text, guess, kind, spelling)):
            guesses.append(f"{quick.cast} AS {guess}")
            value = f"CASE WHEN {quick.is_right} THEN {guess} ELSE {value} END"
        values.append(f"{value} AS p{number}")
        stored.append(f"{_stored(database, f'p{number}', name, column)} AS v{number}")
        if column.max_bytes:
            stored.append(f"{_spelled(number, column)} AS s{number}")
        if name == whose_column(spec):
            checks.append(f"WHEN {is_rounded_id(text)} THEN {number}")
        if kind not in ("category", "text"):
            checks.append(f"WHEN p{number} IS NULL AND {text} IS NOT NULL THEN {number}")
    guessed = f"SELECT {', '.join(guesses)} FROM ({_text_query(source, spec)})"
    rows = source.store(
        database,
        "staged",
        f"SELECT {', '.join(stored)}, (CASE {' '.join(checks)} END)::SMALLINT AS wrong "
        f"FROM (SELECT *, {', '.join(values)} FROM ({guessed}))",
        spec.max_rows,
    )

    skips = person is not None and source.options.skip_rows_without_person
    kept = f"v{list(columns).index(person)} IS NOT NULL" if person and skips else "true"
    wrong = database.row(
        "SELECT count(*), min(rowid), arg_min(wrong, rowid) FROM staged "
        f"WHERE wrong >= 0 AND {kept}"
    )
    if not skips:
        return Staged(rows, rows, *wrong)
    (left,) = database.row(f"CREATE OR REPLACE TABLE staged AS FROM staged WHERE {kept}")
    return Staged(rows, left, *wrong)


def require_fit(
    database: Database, source: Source, spec: TableSpec, pieces: Sequence[Staged]
) -> int:
    """Judges all the pieces of a source together. Returns the rows that are kept."""
    rows, count = 0, sum(piece.wrong for piece in pieces)
    for piece in pieces:
        if piece.wrong:
            row, number = rows + piece.first_row, piece.first_column
            name, column = list(spec.columns.items())[number]
            ((value,),) = source.run(
                database,
                f"SELECT t{number} FROM ({_text_query(source, spec)}) LIMIT 1 OFFSET {row}",
            )
            if name == whose_column(spec) and re.fullmatch(WITH_EXPONENT, value):
                raise rounded_id(source.place(row), name)
            others = f" ({count:,} rows have a wrong value)" if count > 1 else ""
            index = source.positions(spec.columns)[name]
            raise InputError(source.misfit(row, index, value, column.type) + others)
        rows += piece.rows
    if not (left := sum(piece.kept for piece in pieces)):
        raise NothingKeptError(f"{source.label} has no row with a value for {spec.person!r}")
    if left < rows:
        source.notes.append(f"{rows - left:,} of the rows have no person, and are left out")
    return left


def _text_query(source: Source, spec: TableSpec) -> str:
    positions = source.positions(spec.columns)
    texts = (
        f"{source.text(positions[name], verbatim=layout.has_strings(column))} AS t{number}"
        for number, (name, column) in enumerate(spec.columns.items())
    )
    return f"SELECT {', '.join(texts)} FROM ({source.query})"


def _spelled(number: int, column: Column) -> str:
    """SQL for a value's own text. A listed one is spelled as the policy has it."""
    text = parsed(f"t{number}", "category", Spelling())
    if not column.values or column.forbidden:
        return text
    listed = literals(map(category_spelling, column.values))
    return f"coalesce([{listed}][v{number}::INT + 1], {text})"


def _stored(database: Database, value: str, name: str, column: Column) -> str:
    """SQL for a parsed value as the table holds it. Text and pseudonyms are finished in Python."""
    if column.forbidden or column.type == "text":
        return f"{value}::VARCHAR"
    match column.type:
        case "integer" | "decimal":
            return f"coalesce({value}::DOUBLE, 'NaN')"
        case "timestamp":
            return f"coalesce(epoch_ms(date_trunc('millisecond', {value}))::DOUBLE, 'NaN')"
        case "date":
            return f"coalesce({value} - DATE '1970-01-01', {layout.MISSING_DATE})::INTEGER"
        case "boolean":
            return f"coalesce({value}::UTINYINT, {layout.MISSING_BOOLEAN})"
        case _:
            labels = [category_spelling(label) for label in column.labels]
            if len(set(labels)) < len(labels):
                raise InputError(f"column {name!r}: two of its `values` look the same")
            exact = _code(value, dict(zip(labels, range(len(labels)), strict=True)))
            alike = _code(caseless(value), _caseless_codes(database, labels[: len(column.values)]))
            alike = f"CASE WHEN NOT {has_telling_case(value)} THEN {alike} END"
            return (
                f"CASE WHEN {value} IS NULL THEN {layout.MISSING_CATEGORY} "
                f"ELSE coalesce({exact}, {alike}, {UNDECLARED}) END::USMALLINT"
            )


def _caseless_codes(database: Database, labels: list[str]) -> dict[str, int]:
    """Of the labels that no other one resembles, and whose case means nothing."""
    keys, is_telling = database.row(
        f"SELECT list_transform(labels, lambda x: {caseless('x')}), "
        f"list_transform(labels, lambda x: {has_telling_case('x')}) "
        f"FROM (SELECT [{literals(labels)}]::TEXT[] AS labels)"
    )
    counts = Counter(keys)
    return {key: n for n, key in enumerate(keys) if counts[key] == 1 and not is_telling[n]}


def _code(value: str, codes: dict[str, int]) -> str:
    if not codes:
        return "NULL"
    # A cast that fails is slow, and so is a search through a long list.
    position = f"list_position([{literals(codes)}], {value})"
    if len(codes) > 50:
        position = f"enum_code(try_cast({value} AS ENUM({literals(codes)})))::INT + 1"
    return f"{list(codes.values())}[{position}]"

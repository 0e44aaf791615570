"""The columns that links or the owner's word explain, with what is public about them already."""

import datetime as dt
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from liop.owner.code_lists import read_code_list
from liop.owner.drafting import lookups, names, words
from liop.owner.drafting.keys import TableRelation
from liop.owner.drafting.references import ColumnPlace
from liop.owner.drafting.told import Told, columns_named
from liop.owner.drafting.understanding import Opened, UnderstoodColumn
from liop_protocol import limits
from liop_protocol.errors import InputError

# Each listed value is a group with noise of its own, so a longer list is drawn instead.
_MOST_KEYS_TAKEN = 1000

Settled = dict[str, dict[int, UnderstoodColumn]]


def settle_columns(
    tables: Mapping[str, Opened],
    relations: Mapping[str, TableRelation],
    told: Told,
    *,
    private: bool,
) -> Settled:
    """For each private table."""
    settled: Settled = {name: {} for name in relations}
    for name, relation in relations.items():
        table, uses = tables[name], Counter(map(str, relation.lookups.values()))
        for index, target in relation.lookups.items():
            if not table.cells.source.own(table.told_types, index):
                # A vocabulary serves many columns, each with a small part of its keys.
                is_own = uses[str(target)] == 1 and "concept" not in target.stem
                settled[name][index] = _joined(
                    ColumnPlace(table, index), target, private and is_own
                )
    sources = {name: tables[name].cells.source for name in relations}
    public = {name: table for name, table in tables.items() if name not in relations}
    for column, given in told.values.items():
        for name, index in columns_named(column, sources):
            settled[name][index] = _listed(_values(given, public))
    for column, ends in told.ranges.items():
        for name, index in columns_named(column, sources):
            settled[name][index] = _ranged(ColumnPlace(tables[name], index), ends)
    for column in told.forbid:
        for name, index in columns_named(column, sources):
            settled[name][index] = UnderstoodColumn("text", "You forbade it.")
    for name, relation in relations.items():
        for index in relation.others:
            settled[name][index] = UnderstoodColumn("text", "It names people.")
        for index in relation.keys:
            reason = "A key: each of its values is one person's."
            settled[name][index] = UnderstoodColumn("text", reason, is_key=True)
        if relation.person is not None and not relation.belongs_to:
            settled[name][relation.person] = UnderstoodColumn("text", "Says whose row it is.")
    return settled


def with_unit(column: UnderstoodColumn, unit: str | None) -> UnderstoodColumn:
    if not unit or column.kind not in ("integer", "decimal"):
        return column
    return replace(column, declared={**column.declared, "description": f"In {unit}"})


def _joined(place: ColumnPlace, target: ColumnPlace, may_take_keys: bool) -> UnderstoodColumn:
    entry = lookups.public_entry(target)
    is_whole = not place.table.cells.share(place.column, "is_whole").other_rows
    if entry["type"] == "integer" and is_whole and not names.is_code(place.name):
        return UnderstoodColumn("integer", declared=entry, is_joined=True)
    if may_take_keys and (values := lookups.public_values(target, _MOST_KEYS_TAKEN)):
        return _listed(values)
    return UnderstoodColumn("category", is_joined=True)


def _listed(values: Sequence[str] | None) -> UnderstoodColumn:
    """A public table may have too many values to list, and still keep a column readable."""
    if values is None:
        return UnderstoodColumn("category", is_joined=True)
    declared = {"max_bytes": words.max_bytes(8, values), "values": list(values)}
    return UnderstoodColumn("category", declared=declared)


def _values(given: str | Sequence[str], public: Mapping[str, Opened]) -> Sequence[str] | None:
    if not isinstance(given, str):
        return list(dict.fromkeys(map(str, given)))
    if Path(given).exists() or given.partition(".")[0] not in public:
        return read_code_list(Path(given))
    sources = {name: table.cells.source for name, table in public.items()}
    table, index = columns_named(given, sources)[0]
    return lookups.public_values(ColumnPlace(public[table], index), limits.MAX_CATEGORIES)


def _ranged(place: ColumnPlace, ends: tuple[object, object]) -> UnderstoodColumn:
    typed = place.table.types[place.column]
    if typed.question:
        raise InputError(typed.question)
    parsers: dict[str, Any] = {
        "integer": int,
        "decimal": float,
        "date": dt.date.fromisoformat,
        "timestamp": lambda text: dt.datetime.fromisoformat(text).isoformat(),
    }
    if typed.kind not in parsers:
        raise InputError(
            f"--range is for numbers and dates, and {place} is {typed.kind}; see --type"
        )
    try:
        low, high = (parsers[typed.kind](str(end)) for end in ends)
    except ValueError:
        raise InputError(f"--range for {place} needs two values of the type {typed.kind}") from None
    return UnderstoodColumn(typed.kind, declared={"min": low, "max": high})

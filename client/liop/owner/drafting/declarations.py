"""The columns that links or the owner's word explain, with what is public about them already."""

import datetime as dt
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from liop.owner.code_lists import PrivateTable, read_code_list
from liop.owner.drafting import lookups, names, words
from liop.owner.drafting.conventions import sure_markers
from liop.owner.drafting.keys import TableRelation
from liop.owner.drafting.references import ColumnPlace, places_named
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
    public = {name: table for name, table in tables.items() if name not in relations}
    hidden_tables = [_described(tables[name], own) for name, own in relations.items()]
    for place, (flag, column) in _declared_by({n: tables[n] for n in relations}, told).items():
        relation, own = relations[place.table.name], settled[place.table.name]
        if flag == "--forbid":
            own[place.column] = UnderstoodColumn("text", "You forbade it.")
        elif place.column in (relation.person, *relation.keys):
            raise InputError(f"{flag} is given for {place}, but a person or a key is forbidden")
        elif flag == "--values":
            own[place.column] = _listed(
                values := _values(told.values[column], public, hidden_tables)
            )
            _require_not_missing(place, values or ())
        else:
            own[place.column] = _ranged(place, told.ranges[column])
    for table in public.values():
        source, hidden = table.cells.source, dict.fromkeys([*told.forbid, *told.keys], True)
        table.notes.extend(
            f"column {name!r} is not forbidden here, since the table is public"
            for index, name in enumerate(source.names)
            if source.own(hidden, index)
        )
    for name, relation in relations.items():
        for index in relation.others:
            settled[name][index] = UnderstoodColumn("text", "It names people.")
        for index in relation.keys:
            reason = "A key: each of its values is one person's."
            settled[name][index] = UnderstoodColumn("text", reason, is_key=True)
        if relation.person is not None and not relation.belongs_to:
            settled[name][relation.person] = UnderstoodColumn("text", "Says whose row it is.")
    return settled


def _declared_by(tables: Mapping[str, Opened], told: Told) -> dict[ColumnPlace, tuple[str, str]]:
    """For each column, the one flag that settles it, and the name that it was given by."""
    flags: dict[ColumnPlace, tuple[str, str]] = {}
    declared = {"--values": told.values, "--range": told.ranges, "--forbid": told.forbid}
    for flag, columns in declared.items():
        found = {column: places_named(tables, column) for column in columns}
        # TABLE.NAME overrules NAME.
        for column in sorted(found, key=lambda column: -len(found[column])):
            for place in found[column]:
                earlier, other = flags.get(place, (flag, ""))
                if earlier != flag or (found.get(other) == found[column] and flag != "--forbid"):
                    raise InputError(f"give {earlier} {other} or {flag} {column}, not both")
                flags[place] = flag, column
    return flags


def _require_not_missing(place: ColumnPlace, values: Sequence[str]) -> None:
    options, source = place.table.options, place.table.cells.source
    own = source.own(options.missing_by_column, place.column) or ()
    if lost := {*sure_markers(options), *(options.missing or ()), *own} & {*values}:
        hint = "; leave it out, or move it from `missing` to `values` in the draft"
        hint = f"; if it is none, give --missing-in '{place}='" if min(lost) in own else hint
        raise InputError(f"--values lists {min(lost)!r}, which {place} reads as missing{hint}")


def require_heeded(table: Opened, columns: Sequence[UnderstoodColumn], told: Told) -> None:
    """Of the flags that say how to read a column. With a SELECT they may be about its files."""
    source, options = table.cells.source, told.options
    for index, column in enumerate(columns) if options.select is None else ():
        kind, formats = source.own(told.types, index), options.date_format_by_column
        for flag, is_given, kinds in (
            (f"--type {kind}", kind not in (None, "text"), (kind,)),
            ("--unit", source.own(options.units, index), ("integer", "decimal")),
            ("--date-format", source.own(formats, index), ("date", "timestamp")),
        ):
            if is_given and column.identifies:
                name = source.names[index]
                table.notes.append(f"column {name!r} is forbidden, in spite of {flag}")
            elif is_given and column.kind not in kinds:
                place = ColumnPlace(table, index)
                raise InputError(f"{flag} is given for {place}, which is read as {column.kind}")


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
        return replace(_listed(values), is_joined=True)
    return UnderstoodColumn("category", is_joined=True)


def _listed(values: Sequence[str] | None) -> UnderstoodColumn:
    """A public table may have too many values to list, and still keep a column readable."""
    if values is None:
        return UnderstoodColumn("category", is_joined=True)
    declared = {"max_bytes": words.max_bytes(8, values), "values": list(values)}
    return UnderstoodColumn("category", declared=declared)


def _described(table: Opened, relation: TableRelation) -> PrivateTable:
    headings, person = table.cells.source.names, None if relation.belongs_to else relation.person
    return PrivateTable(table.name, headings, None if person is None else headings[person])


def _values(
    given: str | Sequence[str], public: Mapping[str, Opened], private: Sequence[PrivateTable]
) -> Sequence[str] | None:
    if not isinstance(given, str):
        return list(dict.fromkeys(map(str, given)))
    is_file, stem = Path(given).exists(), given.partition(".")[0]
    if not is_file and any(stem == one.name for one in private):
        raise InputError(f"--values would publish {given}, and {stem} is a private table")
    if is_file or stem not in public:
        return read_code_list(Path(given), private)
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

"""What the dictionary says about a public table. Anybody may read it, so that is exact and free."""

import math
import shlex
from collections.abc import Collection, Sequence
from itertools import product
from typing import Any

import numpy as np

from liop.owner.drafting import names
from liop.owner.drafting.ranges import decimal_places, year_bounds
from liop.owner.drafting.references import (
    ColumnPlace,
    compared,
    holds_people,
    holds_values_of,
    own_keys,
    places,
)
from liop.owner.drafting.survey import Entry, Surveyed
from liop.owner.drafting.understanding import Opened
from liop.owner.reading.spellings import LOSES_DIGITS, Spelling, category_spelling, matches, parsed
from liop_protocol import limits
from liop_protocol.errors import InputError
from liop_protocol.stored.dictionary import ColumnType

_MOST_LISTED = 100


def require_about_nobody(
    table: Opened, private: Collection[Opened], persons: Sequence[ColumnPlace]
) -> None:
    own = [place for one in private for place in places(one)]
    people = persons or [place for place in own if names.is_own_id_of_person(place.name)]
    keys = [key for one in private for key in own_keys(one) if _is_named_after_table(key, key)]
    for place, other in product(places(table), [*people, *keys]):
        if _is_about(place, other) if other in people else _is_by_key(place, other):
            raise InputError(
                f"{place} has the ids of the people or rows in {other}, and every analyst may "
                f"read all of a public table. Leave out --public {shlex.quote(table.name)}: "
                "analysts compute on private tables too"
            )


def _is_about(place: ColumnPlace, person: ColumnPlace) -> bool:
    if place.stem == person.stem and not names.is_any_tables_key(place.stem):
        return True
    is_key_of_people = names.is_table_of_people(place.table.name) and place in own_keys(place.table)
    if is_key_of_people and holds_people(person, place):
        return True
    if names.is_own_id_of_person(place.name) and holds_values_of(place, person):
        return True
    return (names.ends_like_key(place.stem) or not place.is_numeric) and holds_people(place, person)


def _is_by_key(place: ColumnPlace, key: ColumnPlace) -> bool:
    """As `labs.visit_id` is, beside a private `visits`."""
    return (
        place.stem != "id" and _is_named_after_table(place, key) and compared(place, key).part > 0.5
    )


def _is_named_after_table(place: ColumnPlace, key: ColumnPlace) -> bool:
    is_named = names.is_named_after(place.stem, key.table.name) and names.ends_like_key(place.stem)
    return is_named or place.stem == "id"


def describe_public(table: Opened) -> Surveyed:
    found = Surveyed({"public": True})
    for place in places(table):
        if table.cells.share(place.column).rows or not names.is_unnamed(place.name):
            found.columns[place.column] = Entry(public_entry(place))
    return found


def public_entry(place: ColumnPlace) -> dict[str, Any]:
    cells, kind = place.table.cells, public_type(place)
    own = f"{cells.values} WHERE col = {place.column}"
    if kind == "boolean" or not cells.share(place.column).rows:
        return {"type": "text" if kind == "category" else kind}
    if kind in ("date", "timestamp"):
        first, last = cells.database.row(f"SELECT year(min(moment)), year(max(moment)) FROM {own}")
        return {"type": kind, **year_bounds(first, last, timed=kind == "timestamp")}
    if kind in ("integer", "decimal"):
        numbers = cells.database.array(f"SELECT number FROM {own}")
        ends = np.clip([numbers.min(), numbers.max()], -limits.MAX_EXACT_INTEGER, 2**53)
        keys = {"type": kind, "min": math.floor(ends[0]), "max": math.ceil(ends[1])}
        return keys | ({"scale": int(decimal_places(numbers).max())} if kind == "decimal" else {})
    values = public_values(place, _MOST_LISTED)
    if values and all(len(value) <= 80 and value.isprintable() for value in values):
        return {"type": "category", "values": values}
    return {"type": "text"}


def public_type(place: ColumnPlace) -> ColumnType:
    """Numeric codes stay numbers, since a public table's numbers need no list."""
    table, typed = place.table, place.table.types[place.column]
    told = table.cells.source.own(table.told_types, place.column)
    if typed.kind != "category" or told:
        return typed.kind
    is_plain = f"is_whole AND NOT {matches('cell', LOSES_DIGITS)}"
    return "integer" if table.cells.share(place.column, is_plain).is_all else "category"


def public_values(place: ColumnPlace, most: int) -> list[str] | None:
    """None if there are more."""
    cells = place.table.cells
    if cells.share(place.column).values > most:
        return None
    rows = cells.database.run(
        f"SELECT {parsed('value', 'category', Spelling())} FROM {cells.values} "
        f"WHERE col = {place.column} ORDER BY number, value"
    )
    return list(dict.fromkeys(category_spelling(value) for (value,) in rows))

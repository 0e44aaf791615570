"""The way to each table's people, from the names of tables and columns and the owner's word.

Those ways are public and have no noise, so nothing here is given a row. A draft has these ways or
none: the rows can only stop it.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from liop.owner.drafting import names

_PLAIN_KEYS = ("id", "uuid", "guid", "key")
_CONTACT = 3  # the rank of an email address or an account


class Heading(NamedTuple):
    table: str
    name: str
    stem: str

    def __str__(self) -> str:
        return f"{self.table}.{self.name}"


class Way(NamedTuple):
    column: Heading
    # The key that it leads to, unless it names the person.
    target: Heading | None = None


def named_ways(columns: Mapping[str, Sequence[str]], told: Iterable[Way]) -> dict[str, Way]:
    """A table is left out if the names give it no way."""
    tables = {
        table: [Heading(table, *one) for one in zip(own, names.stems(own), strict=True)]
        for table, own in columns.items()
    }
    ways = {way.column.table: way for way in told}
    anchors = [way.column for way in ways.values() if way.target is None] or _anchor(tables, ways)
    ways |= {anchor.table: Way(anchor) for anchor in anchors}
    for table, own in tables.items():
        if table not in ways and (person := _person(own, anchors)):
            ways[table] = Way(person)
    reached = {table for table, way in ways.items() if way.target is None}
    for is_loose in (False, True):
        while nearest := _linked(tables, ways, reached, is_loose) - reached:
            reached |= nearest
    return ways


def _linked(
    tables: Mapping[str, list[Heading]], ways: dict[str, Way], reached: set[str], is_loose: bool
) -> set[str]:
    """Adds to `ways` the links to the tables that have been reached, and returns who has one."""
    keys = [
        key
        for name in tables
        if name in reached
        for key in _keys(tables[name], ways[name], is_loose)
    ]
    for table, own in tables.items():
        if table not in ways and (link := _link(own, keys)):
            ways[table] = link
    return {name for name, way in ways.items() if way.target and way.target.table in reached}


def _anchor(tables: Mapping[str, list[Heading]], linked: Mapping[str, Way]) -> list[Heading]:
    """A table of people says who is meant, by the key that the other tables know."""
    everywhere = [one for own in tables.values() for one in own]

    def is_in_register(one: Heading) -> bool:
        return len(tables) > 1 and names.is_table_of_people(one.table)

    def standing(key: Heading) -> tuple[bool, bool, bool]:
        if not is_in_register(key) or names.person_rank(key.name) == _CONTACT:
            return is_in_register(key), False, False
        is_shared = any(one.stem == key.stem and one.table != key.table for one in everywhere)
        is_plain = key.stem in _PLAIN_KEYS
        return True, is_shared and not is_plain, is_plain or _is_own_key(key)

    found = [
        one
        for one in everywhere
        if one.table not in linked
        if names.names_people(one.name, one.table)
        or (is_in_register(one) and names.may_be_key(one.stem) and _is_own_key(one))
    ]
    return [max(sorted(found, key=_rank), key=standing)] if found else []


def _rank(one: Heading) -> tuple[int, bool]:
    """The likeliest first. `subject` may be taught at school."""
    return names.person_rank(one.name) or 0, names.is_bare_noun(one.name)


def _person(own: list[Heading], anchors: Sequence[Heading]) -> Heading | None:
    if link := _link(own, anchors):
        return link.column
    plain = [one for one in own if names.names_people(one.name, one.table)]
    return min(plain, key=_rank, default=None)


def _is_own_key(one: Heading) -> bool:
    return names.is_named_after(one.stem, one.table)


def _keys(own: list[Heading], way: Way, is_loose: bool) -> list[Heading]:
    """Those that may name a row, the likeliest first. If loose, however unlikely."""
    keys = [one for one in own if names.may_be_key(one.stem) or one == own[0]]
    keys += [one for one in own if names.is_code(one.stem) and one not in keys]
    plain = [one for one in keys if one.stem in _PLAIN_KEYS]
    named = [one for one in keys if _is_own_key(one)]
    # Such as `hadm_id` in `admissions`.
    others = [
        one
        for one in keys
        if one != way.column and one not in plain
        if not (names.is_row_number(one.stem) or names.is_setting(one.stem))
    ]
    return plain + (named or others[:1]) + others * is_loose


def _link(own: list[Heading], keys: Sequence[Heading]) -> Way | None:
    def likeness(way: Way) -> tuple[int, bool]:
        (_, name, stem), key = way.column, way.target or way.column
        found = names.refers_to(stem, key.stem, key.table)
        is_short = key.stem in _PLAIN_KEYS and names.is_named_after(stem, key.table)
        found = max(found, is_short)  # as `cust_id` is for `customers.id`
        is_vague = found == 1 and not names.ends_like_key(stem)
        is_nameless = names.is_unnamed(name) or names.is_row_number(stem)
        return found * (not (is_vague or is_nameless)), stem == key.stem

    ways = [Way(column, key) for key in keys for column in own]
    return max((way for way in ways if likeness(way)[0]), key=likeness, default=None)

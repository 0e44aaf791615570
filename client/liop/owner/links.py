"""Follows `belongs_to` to each row's person, and checks that each key is one person's."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from liop.key_columns import key_columns
from liop_protocol.errors import InputError
from liop_protocol.stored.dataset import BelongsTo, Dataset
from liop_protocol.stored.table import MISSING_PSEUDONYM, PERSON, Table, person_array

Pseudonyms = NDArray[np.uint64]
Tables = Mapping[str, Table[memoryview]]
# Of some keys, those of rows that have left with their person, and a person for each.
Gone = Callable[[BelongsTo, Pseudonyms], tuple[Pseudonyms, Pseudonyms]]

# Real exports have a few rows filed under the wrong person. More means that it is no key.
_SHARED_AT_MOST = 0.01


@dataclass(frozen=True)
class People:
    arrays: dict[str, memoryview]
    count: int


def people_of_linked_rows(
    tables: Tables,
    dataset: Dataset,
    sealed: Callable[[str, str], bytes] | None,
    *,
    replaces: bool = False,
    gone: Gone | None = None,
) -> dict[str, People]:
    """For each of `tables` that has `belongs_to`. The enclave then needs to follow no link."""
    found: dict[str, Pseudonyms] = {}

    def array(table: str, name: str) -> Pseudonyms:
        parts = []
        if sealed and not (replaces and table in tables):
            parts.append(np.frombuffer(sealed(table, name), "<u8"))
        if table in tables:
            parts.append(resolve(table) if name == PERSON else pseudonyms_in(tables[table], name))
        return np.concatenate(parts)

    def resolve(table: str) -> Pseudonyms:
        if table in found or not (link := dataset.tables[table].belongs_to):
            return found[table]
        parent = dataset.tables[link.table]
        if parent.person and not parent.columns[parent.person].forbidden:
            raise InputError(
                f"table {table!r} belongs to {link.table!r}, whose `person` must then be forbidden"
            )
        pairs = (
            array(link.table, link.references or link.key),
            array(link.table, str(person_array(dataset.tables[link.table]))),
        )
        own = pseudonyms_in(tables[table], link.key)
        if gone and (lost := gone(link, own))[0].size:
            # A key may have been given to somebody else since.
            is_free = ~np.isin(lost[0], pairs[0][np.isin(pairs[0], lost[0])])
            pairs = np.r_[pairs[0], lost[0][is_free]], np.r_[pairs[1], lost[1][is_free]]
        found[table] = follow(table, link, own, pairs)
        return found[table]

    return {
        name: People({PERSON: resolve(name).view(np.uint8).data}, len(np.unique(resolve(name))))
        for name in tables
        if dataset.tables[name].belongs_to
    }


def check_keys(tables: Tables, dataset: Dataset) -> Iterator[str]:
    """SQL joins and groups by a key within each person, which is wrong if people share it."""
    for table, name in sorted(key_columns(dataset)):
        if table not in tables or not (person := person_array(dataset.tables[table])):
            continue
        pairs = pseudonyms_in(tables[table], name), pseudonyms_in(tables[table], person)
        yield from judge_sharing(table, name, *sharing(*pairs))


def sharing(keys: Pseudonyms, people: Pseudonyms) -> tuple[int, int]:
    """How often people share a key, and of how many distinct pairs."""
    keys, _ = _distinct_pairs(keys, people)
    return int(np.count_nonzero(keys[1:] == keys[:-1])), len(keys)


def judge_sharing(table: str, name: str, shared: int, pairs: int) -> Iterator[str]:
    said = f"table {table!r}, column {name!r}: {shared:,} times, people share a value"
    if shared > _SHARED_AT_MOST * pairs:
        raise InputError(f"{said}; it is no key of one person, so give it `key = false`")
    if shared:
        yield f"{said}; joins on it match only one person's rows"


def follow(
    table: str,
    link: BelongsTo,
    own: Pseudonyms,
    pairs: tuple[Pseudonyms, Pseudonyms],
    numbers: Pseudonyms | None = None,
) -> Pseudonyms:
    """The person for each of the `own` keys. With `numbers`, those are only some rows."""
    if 0 < 8 * own.size < pairs[0].size:  # a few fed rows must not wait for a large table's sort
        wanted = np.unique(own)
        is_wanted = wanted.take(np.searchsorted(wanted, pairs[0]), mode="clip") == pairs[0]
        pairs = pairs[0][is_wanted], pairs[1][is_wanted]
    keys, people = _distinct_pairs(*pairs)
    first, end = (np.searchsorted(keys, own, side) for side in ("left", "right"))
    for wrong, what in ((end == first, "no"), (end - first > 1, "more than one")):
        if (rows := np.flatnonzero(wrong)).size:
            row, about = (rows[0], "") if numbers is None else (numbers[rows[0]], "at least ")
            raise InputError(
                f"table {table!r}, data row {row + 1:,}: its {link.key!r} reaches {what} "
                f"person in {link.table!r} ({about}{rows.size:,} of its rows are like that)"
            )
    return people[first]


def pseudonyms_in(table: Table[memoryview], name: str) -> Pseudonyms:
    return np.frombuffer(table.values[name], "<u8", table.rows)


def _distinct_pairs(keys: Pseudonyms, people: Pseudonyms) -> tuple[Pseudonyms, Pseudonyms]:
    """In the order of their keys."""
    order = np.lexsort((people, keys))
    keys, people = keys[order], people[order]
    kept = (keys != MISSING_PSEUDONYM) & (people != MISSING_PSEUDONYM)
    kept[1:] &= (keys[1:] != keys[:-1]) | (people[1:] != people[:-1])
    return keys[kept], people[kept]

"""Once the people are known: which columns are keys, and which join to a public table.

Both are public and have no noise, so where one person would decide, the owner is asked.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from liop.owner.drafting import names, people
from liop.owner.drafting.cells import MOST
from liop.owner.drafting.crowd import Crowd
from liop.owner.drafting.references import (
    ColumnPlace,
    Reference,
    holds_people,
    is_one_persons,
    is_one_persons_but_for_one,
    is_value_of,
    own_keys,
    places,
    references,
)
from liop.owner.drafting.understanding import Opened
from liop_protocol.errors import InputError


@dataclass
class TableRelation:
    """Of one private table. Columns are given by their places."""

    # Past the columns if it comes through `belongs_to`. None if each row is one person.
    person: int | None = None
    belongs_to: Reference | None = None
    keys: set[int] = field(default_factory=set)
    # Other columns that name people.
    others: set[int] = field(default_factory=set)
    lookups: dict[int, ColumnPlace] = field(default_factory=dict)


def mark_keys(
    table: Opened,
    tables: Mapping[str, Opened],
    found: Mapping[str, TableRelation],
    anchors: Sequence[ColumnPlace],
    told: Collection[ColumnPlace],
) -> None:
    """The owner has settled the `told` columns."""
    own = found[table.name]
    if own.person is None:
        return
    crowd = Crowd(table.cells, own.person)
    for place in places(table) if len(tables) > 1 else ():
        is_free = place.column not in (own.person, *own.lookups)
        if is_free and _vote(
            crowd, place, told, "people", partial(holds_people, source=place, anchors=anchors)
        ):
            own.others.add(place.column)

    def may_be_target(place: ColumnPlace) -> bool:
        person, cells = found[place.table.name].person, place.table.cells
        is_varied = cells.share(place.column).values > cells.rows / 2
        return person is not None and is_varied and is_one_persons_but_for_one(place, person)

    def is_key(place: ColumnPlace) -> bool:
        relation = found[place.table.name]
        if place.column in relation.keys or place in told or relation.person is None:
            return place.column in relation.keys
        return _is_key(place, relation.person)

    others = (other for other in tables.values() if other is not table)
    for one in references(table, [key for n in others for key in own_keys(n, may_be_target)]):
        above, column = found[one.target.table.name], one.source.column
        if column == own.person or one.target.column in (above.person, *above.lookups):
            continue
        if _is_named_as_key(one.source) and _is_named_as_key(one.target):
            continue  # each is judged by itself, below
        if column not in own.lookups and not names.is_code(one.target.name):
            is_apart = _vote(crowd, one.source, told, one.target, partial(_is_mostly_apart, one))
            if not is_apart and is_key(one.source) and is_key(one.target):
                own.keys.add(column)
                above.keys.add(one.target.column)
    for place in places(table):
        is_free = place.column not in (own.person, *own.lookups, *own.others)
        if is_free and _is_named_as_key(place) and is_key(place):
            own.keys.add(place.column)


def _told_type(place: ColumnPlace) -> str | None:
    return place.table.cells.source.own(place.table.told_types, place.column)


def _is_named_as_key(place: ColumnPlace) -> bool:
    is_id = names.is_id(place.stem) or place.stem.endswith("key")
    is_shared = names.is_code(place.name) or names.is_setting(place.stem)
    return is_id and not is_shared and _told_type(place) in (None, "text")


def _is_key(place: ColumnPlace, person: int) -> bool:
    if is_one_persons(place, person):
        return True
    if is_one_persons_but_for_one(place, person):
        raise InputError(
            f"{place.table.cells.source.label}, column {place.name!r}: each value would be one "
            "person's, but for somebody who shares theirs, and the draft would show that. Mend "
            f"those rows, or give --forbid '{place}', with which SQL cannot join on it"
        )
    return False


def possible_lookups(table: Opened, public: Sequence[Opened]) -> list[Reference]:
    """The likeliest last."""
    targets = [key for lookup in public for key in own_keys(lookup)]
    found = [
        one
        for one in references(table, targets, are_public=True)
        # `patient_id` does not stop naming people because a public table has one too.
        if not people.plainly_names_people(table.cells, one.source.column, table.name)
    ]
    return sorted(found, key=lambda one: (one.likeness, one.rows))


def voted_lookups(
    table: Opened, own: TableRelation, public: Sequence[Opened], told: Collection[ColumnPlace]
) -> dict[int, ColumnPlace]:
    """A likeness of names holds unless nearly everybody is against it. Values need most people."""
    crowd, found = Crowd(table.cells, own.person), {}
    for one in possible_lookups(table, public):
        source, index, is_key = one.source, one.source.column, is_value_of(one.target)
        vote = partial(_vote, crowd, source, told, one.target)
        if not one.likeness:
            is_joined = vote(partial(_has_most, index, is_key))
        else:
            is_refuted = partial(Crowd.is_nearly_all, index=index, condition=f"NOT {is_key}")
            is_joined = names.is_code(source.name) or not vote(is_refuted)
        if is_joined and index != own.person:
            found[index] = one.target
    return found


def _has_most(index: int, condition: str, crowd: Crowd) -> bool:
    return crowd.part(index, condition) >= MOST


def _is_mostly_apart(one: Reference, crowd: Crowd) -> bool:
    return crowd.part(one.source.column, f"NOT {is_value_of(one.target)}") >= 0.5


def _vote(
    crowd: Crowd,
    place: ColumnPlace,
    told: Collection[ColumnPlace],
    what: object,
    finds: Callable[[Crowd], bool],
) -> bool:
    """What the crowd finds. If the owner has said what the column is, a doubt counts as no."""
    is_found = finds(crowd)
    if not is_found or finds(crowd.doubting()):
        return is_found
    if place in told or _told_type(place):
        return False
    raise InputError(
        f"one person decides whether {place} is taken to name {what}, and the draft would show "
        f"that. Give --forbid '{place}', or --type '{place}=category' to let analysts compute on it"
    )

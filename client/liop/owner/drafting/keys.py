"""Once the people are known: which columns are keys, and which join to a public table.

Both are public and have no noise, so where one person would decide, the owner is asked.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from liop.owner.drafting import identifiers, names, people
from liop.owner.drafting.cells import MOST
from liop.owner.drafting.crowd import Crowd
from liop.owner.drafting.doubts import ask, questions
from liop.owner.drafting.references import (
    TELLING_PART,
    ColumnPlace,
    Reference,
    holds_people,
    is_one_persons,
    is_telling,
    is_value_of,
    own_keys,
    places,
    possible_keys,
    possible_references,
    seems_telling,
)
from liop.owner.drafting.understanding import Opened
from liop.owner.reading.spellings import LOSES_DIGITS, matches

_IS_MEASURED = "coalesce(number <> trunc(number), moment IS NOT NULL)"
_IS_WORD = (
    f"{matches('cell', LOSES_DIGITS)} OR (number IS NULL AND moment IS NULL "
    f"AND NOT {people.IS_FLAG})"
)


@dataclass
class TableRelation:
    """Of one private table. Columns are given by their places."""

    table: Opened
    # Past the columns if it comes through `belongs_to`. None if each row is one person.
    person: int | None = None
    belongs_to: Reference | None = None
    keys: set[int] = field(default_factory=set)
    # Other columns that name people.
    others: set[int] = field(default_factory=set)
    lookups: dict[int, ColumnPlace] = field(default_factory=dict)

    @cached_property
    def crowd(self) -> Crowd:
        """Only once `person` is known."""
        return Crowd(self.table.cells, self.person)


def mark_others(
    own: TableRelation, anchors: Sequence[tuple[Crowd, ColumnPlace]], told: Collection[ColumnPlace]
) -> None:
    """The owner has settled the `told` columns."""

    def choose() -> dict[ColumnPlace, bool]:
        return {
            place: holds_people(own.crowd, place, anchors)
            for place in places(own.table)
            if place.column not in (own.person, *own.lookups) and place not in told
        }

    ask(questions(choose, partial(_in_doubt, "is taken to name people")))
    own.others = {place.column for place, holds in choose().items() if holds}


def mark_keys(found: Mapping[str, TableRelation], told: Collection[ColumnPlace]) -> None:
    """The owner has settled the `told` columns."""
    free = [
        place
        for own in found.values()
        for place in places(own.table)
        if place.column not in (own.person, *own.lookups, *own.others)
        if place not in told or place.column in own.keys
    ]
    targets = [key for own in found.values() for key in possible_keys(own.table) if key in free]
    pairs = [
        one
        for target in targets
        if not names.is_code(target.name)
        for own in found.values()
        if own.table is not target.table
        for one in possible_references(own.table, [target])
        # Two that are named as keys are each judged by itself.
        if one.source in free and not (_is_named_as_key(one.source) and _is_named_as_key(target))
    ]

    def is_key(place: ColumnPlace) -> bool:
        own = found[place.table.name]
        return place.column in own.keys or is_one_persons(own.crowd, place.column)

    def is_join(one: Reference) -> bool:
        below, above = (found[place.table.name].crowd for place in (one.source, one.target))
        part = partial(below.part_by, one.source.column, above, one.target.column)
        if one.likeness:
            is_held = part(lambda held: f"NOT {held}") < 0.5
        else:
            is_held = part(lambda held: held) >= TELLING_PART
            is_held = is_held and is_telling(below, one.source) and is_telling(above, one.target)
        is_held = is_held and above.part(one.target.column, _IS_MEASURED) < 0.5
        if not (is_held and is_key(one.source) and is_key(one.target)):
            return False
        return above.sharing(one.target.column).hold(lambda values, _, more: values > more)

    def choose(place: ColumnPlace) -> dict[ColumnPlace, bool]:
        joins = (is_join(one) for one in pairs if place in (one.source, one.target))
        return {place: is_key(place) if _is_named_as_key(place) else any(joins)}

    undecided = [place for place in free if place.column not in found[place.table.name].keys]
    ask(one for place in undecided for one in questions(partial(choose, place), _key_in_doubt))
    for place in [place for place in undecided if choose(place)[place]]:
        found[place.table.name].keys.add(place.column)


def _is_named_as_key(place: ColumnPlace) -> bool:
    is_id = names.is_id(place.stem) or place.stem.endswith("key")
    return is_id and not (names.is_code(place.name) or names.is_setting(place.stem))


def possible_lookups(table: Opened, public: Sequence[Opened]) -> list[Reference]:
    targets = [key for lookup in public for key in own_keys(lookup)]
    return [
        one
        for one in possible_references(table, targets)
        if one.likeness or seems_telling(one.target)
    ]


def mark_lookups(
    own: TableRelation, possible: Sequence[Reference], told: Collection[ColumnPlace]
) -> None:
    """The owner has settled the `told` columns."""

    def choose(place: ColumnPlace) -> dict[ColumnPlace, ColumnPlace | None]:
        target = next(_lookups(own.crowd, [n for n in possible if n.source == place]), None)
        return {place: None if target and _names_people(own.crowd, place) else target}

    free = [one for one in places(own.table) if one.column != own.person and one not in told]
    what = partial(_in_doubt, "joins to a public table")
    ask(one for place in free for one in questions(partial(choose, place), what))
    own.lookups = {place.column: target for place in free if (target := choose(place)[place])}


def _lookups(crowd: Crowd, possible: Sequence[Reference]) -> Iterator[ColumnPlace]:
    """The likeliest first. Values need most people, and names only that not all are against."""
    possible = [
        one
        for one in possible
        if not (one.is_loosely_named and crowd.part(one.source.column, "number IS NOT NULL") > 0.5)
    ]
    for likeness in (2, 1, 0):
        alike = [one for one in reversed(possible) if one.likeness == likeness]
        for one in alike if alike[1:] or not likeness else ():
            is_held = crowd.part(one.source.column, is_value_of(one.target)) >= MOST
            if is_held and (likeness or _holds_words(crowd, one.source)):
                yield one.target
        for source, target, _, _ in alike if likeness else ():
            is_other = f"NOT {is_value_of(target)}"
            if names.is_code(source.name) or not crowd.is_nearly_all(source.column, is_other):
                yield target


def _holds_words(crowd: Crowd, place: ColumnPlace) -> bool:
    """Not by its type, which one stray cell decides."""
    return names.is_code(place.name) or crowd.part(place.column, _IS_WORD) > 0.1


def _names_people(crowd: Crowd, place: ColumnPlace) -> bool:
    """`patient_id` does not stop naming people because a public table has one too."""
    return names.names_people(place.name, place.table.name) and (
        not names.is_bare_noun(place.name)
        or crowd.part(place.column, people.HAS_DIGIT) >= MOST
        or identifiers.many_have_personal_names(crowd, place.column)
    )


def _in_doubt(matter: str, place: ColumnPlace) -> str:
    return (
        f"whether {place} {matter}, and the draft would show that. Give --forbid '{place}', or "
        f"--type '{place}=category' to let analysts compute on it"
    )


def _key_in_doubt(place: ColumnPlace) -> str:
    return (
        f"whether {place} is a key, each of whose values is one person's, and the draft would show "
        f"that. Mend the rows that share a value, or give --key-column '{place}', or "
        f"--forbid '{place}', with which SQL cannot join on it"
    )

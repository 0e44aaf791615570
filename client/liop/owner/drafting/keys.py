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
    ColumnPlace,
    Reference,
    holds_people,
    is_named_for,
    is_one_persons,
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
    own: TableRelation, persons: Sequence[ColumnPlace], told: Collection[ColumnPlace]
) -> None:
    """By their names: rows can only stop the draft. The owner has settled the `told` columns."""
    asked = []
    for place in places(own.table):
        if place.column in (own.person, *own.lookups, *own.keys) or place in told:
            continue
        if names.ends_like_key(place.stem) and any(is_named_for(place, n) for n in persons):
            own.others.add(place.column)
        elif not names.is_identifier(place.name) and any(holds_people(place, n) for n in persons):
            asked.append(
                f"{place} seems to hold people's ids, and its name does not say so. Give --forbid "
                f"'{place}', or --type '{place}=category' to let analysts compute on it"
            )
    ask(asked)


def mark_keys(found: Mapping[str, TableRelation], told: Collection[ColumnPlace]) -> None:
    """A key is named as one, and each of its values is one person's."""
    tables = [own.table for own in found.values()]

    def choose(place: ColumnPlace) -> dict[ColumnPlace, bool]:
        crowd = found[place.table.name].crowd
        # `salary` beside a table of salaries is a quantity.
        looks = f"NOT {_IS_MEASURED}" if names.ends_like_key(place.stem) else _IS_WORD
        may_be = _is_named_as_key(place) or crowd.part(place.column, looks) > 0.5
        return {place: may_be and is_one_persons(crowd, place.column)}

    undecided = [
        place
        for own in found.values()
        for place in places(own.table)
        if place.column not in (own.person, *own.lookups, *own.others, *own.keys)
        if not (place in told or names.is_code(place.name) or names.is_setting(place.stem))
        if _is_named_as_key(place) or any(_may_join(place, other) for other in tables)
    ]
    ask(one for place in undecided for one in questions(partial(choose, place), _key_in_doubt))
    for place in [place for place in undecided if choose(place)[place]]:
        found[place.table.name].keys.add(place.column)


def _is_named_as_key(place: ColumnPlace) -> bool:
    return names.is_id(place.stem) or place.stem.endswith("key")


def _may_join(place: ColumnPlace, other: Opened) -> bool:
    """As `encounter` may to `encounters`, and `voucher` to a table that begins with it."""
    if other is place.table or names.is_unnamed(place.name):
        return False
    keys = {key.stem for table in (other, place.table) for key in possible_keys(table)}
    is_shared = place.stem in keys and place.stem in other.stems
    return is_shared or names.refers_to(place.stem, "id", other.name) == 2


def possible_lookups(table: Opened, public: Sequence[Opened]) -> list[Reference]:
    targets = [key for lookup in public for key in own_keys(lookup)]
    # Not by the private column's type, which one person's cell may decide.
    return [*possible_references(table, targets, lambda _, target: seems_telling(target))]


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

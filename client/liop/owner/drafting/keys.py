"""Once the people are known: which columns are keys, and which join to a public table.

Both are public and have no noise, so where one person would decide, the owner is asked.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from liop.owner.drafting import names
from liop.owner.drafting.cells import MOST
from liop.owner.drafting.crowd import Crowd
from liop.owner.drafting.references import (
    ColumnPlace,
    Reference,
    is_one_persons,
    is_one_persons_but_for_one,
    others_among,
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
    if len(tables) > 1:
        own.others = set(others_among(table, own.person, anchors)) - own.lookups.keys()

    def may_be_target(place: ColumnPlace) -> bool:
        person = found[place.table.name].person
        return person is not None and is_one_persons_but_for_one(place, person)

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
        if column not in own.lookups and not names.is_code(one.target.name):
            is_joined = one.part > 0.5 or not table.cells.share(column).rows
            if is_joined and is_key(one.source) and is_key(one.target):
                own.keys.add(column)
                above.keys.add(one.target.column)
    for place in places(table):
        is_id = names.is_id(place.stem) or place.stem.endswith("key")
        is_free = place.column not in (own.person, *own.lookups, *own.others)
        is_typed = table.cells.source.own(table.told_types, place.column) not in (None, "text")
        is_shared = names.is_code(place.name) or names.is_setting(place.stem)
        if is_id and is_free and not (is_typed or is_shared) and is_key(place):
            own.keys.add(place.column)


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


def confirm_lookups(table: Opened, own: TableRelation) -> None:
    """A join that only the values suggest must hold for most people, with or without any one."""
    crowd = Crowd(table.cells, own.person)
    for index, target in list(own.lookups.items()):
        source = ColumnPlace(table, index)
        if names.refers_to(source.stem, target.stem, target.table.name):
            continue
        keys = f"SELECT value FROM {target.table.cells.values} WHERE col = {target.column}"
        is_most = {
            one.part(index, f"value IN ({keys})") >= MOST for one in (crowd, crowd.doubting())
        }
        if is_most == {False}:
            del own.lookups[index]
        elif len(is_most) > 1 and not table.cells.source.own(table.told_types, index):
            raise InputError(
                f"one person decides whether {source} is taken for keys of {target}, and the draft "
                f"would show that. Give --type '{source}=category', and if it holds those keys, "
                f"--values '{source}={target}'"
            )

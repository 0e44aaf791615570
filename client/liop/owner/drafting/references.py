"""Which columns hold another table's keys, by their names and by their values."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from liop.owner.drafting import names
from liop.owner.drafting.cells import MOST
from liop.owner.drafting.crowd import Crowd, is_value_in
from liop.owner.drafting.people import IS_FLAG
from liop.owner.drafting.told import columns_named
from liop.owner.drafting.understanding import Opened

# Without a likeness of names, it takes so many values, and this part of the rows, in common.
_TELLING_VALUES, _TELLING_PART = 5, 0.9
_MOST_SHARED = 0.005  # of a key's values


class ColumnPlace(NamedTuple):
    table: Opened
    column: int

    @property
    def name(self) -> str:
        return self.table.cells.source.names[self.column]

    @property
    def stem(self) -> str:
        return self.table.stems[self.column]

    @property
    def is_numeric(self) -> bool:
        return self.table.cells.share(self.column, "number IS NOT NULL").is_most

    @property
    def is_flag(self) -> bool:
        return self.table.cells.share(self.column, IS_FLAG).is_most

    @property
    def is_unique(self) -> bool:
        cells = self.table.cells
        return cells.share(self.column).values == cells.rows

    def __str__(self) -> str:
        return f"{self.table.name}.{self.name}"


class Reference(NamedTuple):
    source: ColumnPlace
    target: ColumnPlace
    # As names.refers_to has it.
    likeness: int
    # The source's rows whose value the target has.
    rows: int

    @property
    def is_loosely_named(self) -> bool:
        return self.likeness == 1 and not names.ends_like_key(self.source.stem)

    @property
    def part(self) -> float:
        return self.rows / max(self.source.table.cells.share(self.source.column).rows, 1)


def places(table: Opened) -> list[ColumnPlace]:
    return [ColumnPlace(table, index) for index in table.cells.indexes]


def places_named(tables: Mapping[str, Opened], name: str) -> list[ColumnPlace]:
    sources = {own: table.cells.source for own, table in tables.items()}
    return [ColumnPlace(tables[own], index) for own, index in columns_named(name, sources)]


def possible_keys(table: Opened) -> list[ColumnPlace]:
    """The columns that could name a row by their names, the likeliest first."""
    has_first = table.cells.source.optional_keys is None
    found = [
        place
        for place in places(table)
        if (has_first and place.column == 0)
        or names.may_be_key(place.stem)
        or names.is_code(place.stem)
    ]
    return sorted(found, key=lambda place: -names.refers_to(place.stem, "id", table.name))


def own_keys(table: Opened) -> list[ColumnPlace]:
    """Those of them that do."""
    return [
        place
        for place in possible_keys(table)
        if table.types[place.column].kind in ("integer", "category", "text") and place.is_unique
    ]


def possible_references(
    table: Opened,
    targets: Iterable[ColumnPlace],
    may_match: Callable[[ColumnPlace, ColumnPlace], bool],
) -> Iterator[Reference]:
    """Those that the names suggest, and those that `may_match` and have a value in common."""
    for target in targets:
        for source in places(table):
            if source == target or names.is_unnamed(source.name) or names.is_unnamed(target.name):
                continue
            likeness = names.refers_to(source.stem, target.stem, target.table.name)
            if likeness or may_match(source, target):
                found = compared(source, target, likeness)
                if likeness or found.rows:
                    yield found


def _possible_ties(table: Opened, targets: Iterable[ColumnPlace]) -> Iterator[Reference]:
    """A name that may be a flag's or a quantity's counts for nothing, so the values must tell."""
    for one in possible_references(table, targets, lambda *both: all(map(_is_words, both))):
        is_flag = not names.ends_like_key(one.source.stem) and one.source.is_flag
        yield one._replace(likeness=0) if one.is_loosely_named or is_flag else one


def ties(table: Opened, targets: Iterable[ColumnPlace]) -> Iterator[Reference]:
    """The references that are sure enough to say whose a row is."""
    for one in _possible_ties(table, targets):
        is_shown = one.part >= _TELLING_PART and all(map(seems_telling, (one.source, one.target)))
        if (one.likeness or is_shown) and not _may_be_chance(one):
            yield one


def _may_be_chance(reference: Reference) -> bool:
    """A column that counts rows holds any other count's values, so only the names can tell."""
    source, target = reference.source, reference.target
    if names.is_row_number(source.stem) or names.is_row_number(target.stem):
        return True
    if not reference.likeness or not _counts_rows(target):
        return False
    if source.stem == target.stem and names.names_people(source.stem, ""):
        return False
    filled = source.table.cells.share(source.column)
    may_count = filled.values >= _TELLING_PART * filled.rows
    if not names.is_named_after(source.stem, target.table.name):
        return may_count or not names.may_be_key(target.stem)
    if may_count and names.is_named_after(source.stem, source.table.name):
        return True
    # `visit_id` means the key of `visits`, and not another number beside it.
    is_key = target.stem == "id" or names.is_named_after(target.stem, target.table.name)
    return not is_key and len(own_keys(target.table)) > 1


def _counts_rows(place: ColumnPlace) -> bool:
    """In any order, and perhaps with gaps."""
    cells = place.table.cells
    (span,) = cells.database.row(
        f"SELECT max(number) - min(number) FROM {cells.values} WHERE col = {place.column}"
    )
    return place.is_numeric and span < 2 * cells.share(place.column).values


def holds_values_of(source: ColumnPlace, target: ColumnPlace) -> bool:
    """Whatever its name. Numbers from 1 up hold any quantity, so there the name must hint at it."""
    is_from_one = target.table.cells.share(target.column, "number BETWEEN 0 AND 9").values > 2
    is_hinted = names.refers_to(source.stem, target.stem, target.table.name) and not source.is_flag
    return bool(is_hinted or not is_from_one) and compared(source, target).part >= _TELLING_PART


def is_named_for(source: ColumnPlace, person: ColumnPlace) -> bool:
    """`order_id` is not named for `orders.cust_id`."""
    if names.is_table_of_people(person.table.name) and names.refers_to(
        source.stem, "id", person.table.name
    ):
        return True
    return not names.is_any_tables_key(person.stem) and f" {source.stem}".endswith(
        f" {person.stem}"
    )


def holds_people(source: ColumnPlace, person: ColumnPlace) -> bool:
    """Any two columns of small numbers have values in common, so there the name must hint at it."""
    if is_named_for(source, person):
        return not source.is_flag and compared(source, person).part > 0.5
    return not source.is_numeric and seems_telling(person) and compared(source, person).part >= MOST


def is_value_of(target: ColumnPlace) -> str:
    return is_value_in(target.table.cells, target.column)


def compared(source: ColumnPlace, target: ColumnPlace, likeness: int = 0) -> Reference:
    (rows,) = source.table.cells.database.row(
        f"SELECT coalesce(sum(rows), 0) FROM {source.table.cells.values} "
        f"WHERE col = {source.column} AND {is_value_of(target)}"
    )
    return Reference(source, target, likeness, rows)


def is_one_persons(crowd: Crowd, index: int) -> bool:
    """Whether each value is. Stricter than sealing's check, so that it passes."""
    return crowd.sharing(index).hold(lambda values, shared, _: shared <= values * _MOST_SHARED)


def seems_telling(place: ColumnPlace) -> bool:
    """Any two columns of small numbers have values in common."""
    has_enough = place.table.cells.share(place.column).values >= _TELLING_VALUES
    return has_enough and _is_words(place) and not place.is_numeric


def _is_words(place: ColumnPlace) -> bool:
    return place.table.types[place.column].kind in ("text", "category")

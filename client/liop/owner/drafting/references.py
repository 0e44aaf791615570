"""Which columns hold another table's keys, by their names and by their values."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from liop.owner.drafting import names
from liop.owner.drafting.cells import MOST
from liop.owner.drafting.crowd import Crowd
from liop.owner.drafting.understanding import Opened

# Without a likeness of names, it takes so many values, and this part of the rows, in common.
_TELLING_VALUES, _TELLING_PART = 5, 0.9
_LIKELY_PART = 0.5  # against a public table, where the people then vote
_MOST_HOLDERS = 1.005  # of a key's value, on average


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
    def part(self) -> float:
        return self.rows / max(self.source.table.cells.share(self.source.column).rows, 1)


def places(table: Opened) -> list[ColumnPlace]:
    return [ColumnPlace(table, index) for index in table.cells.indexes]


def own_keys(
    table: Opened, is_key: Callable[[ColumnPlace], bool] = lambda place: place.is_unique
) -> list[ColumnPlace]:
    """The columns that could name a row, the likeliest first."""
    found = [
        place
        for place in places(table)
        if table.types[place.column].kind in ("integer", "category", "text")
        if place.column == 0 or names.may_be_key(place.stem) or names.is_code(place.stem)
        if is_key(place)
    ]
    return sorted(found, key=lambda place: -names.refers_to(place.stem, "id", table.name))


def references(
    table: Opened, targets: Iterable[ColumnPlace], *, are_public: bool = False
) -> Iterator[Reference]:
    """Those that the names suggest, whatever their values, and those that the values show."""
    for target in targets:
        for source in places(table):
            if source.table is target.table and source.column == target.column:
                continue
            if names.is_unnamed(source.name) or names.is_unnamed(target.name):
                continue
            likeness = names.refers_to(source.stem, target.stem, target.table.name)
            if likeness:
                yield compared(source, target, likeness)
            # Against a public table, how many different values people have must decide nothing.
            elif _is_telling(target) and (_is_words(source) if are_public else _is_telling(source)):
                found = compared(source, target)
                if found.part >= (_LIKELY_PART if are_public else _TELLING_PART):
                    yield found


def ties(table: Opened, targets: Iterable[ColumnPlace]) -> Iterator[Reference]:
    """The references that are sure enough to say whose a row is."""
    return (one for one in references(table, targets) if not _may_be_chance(one))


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
    """Whatever its name. Numbers from 1 up hold any quantity, and so show nothing."""
    is_from_one = target.table.cells.share(target.column, "number BETWEEN 0 AND 9").values > 2
    return not is_from_one and compared(source, target).part >= _TELLING_PART


def holds_people(crowd: Crowd, source: ColumnPlace, anchors: Iterable[ColumnPlace]) -> bool:
    """Whether most people have some person's id in it."""
    for target in anchors:
        is_alike = names.refers_to(source.stem, target.stem, target.table.name)
        part = (
            crowd.part(source.column, is_value_of(target)) if is_alike or _is_telling(target) else 0
        )
        if part > (0.5 if is_alike else MOST):
            return True
    return False


def is_value_of(target: ColumnPlace) -> str:
    return f"value IN (SELECT value FROM {target.table.cells.values} WHERE col = {target.column})"


def compared(source: ColumnPlace, target: ColumnPlace, likeness: int = 0) -> Reference:
    def values(place: ColumnPlace) -> str:
        return f"(FROM {place.table.cells.values} WHERE col = {place.column})"

    (rows,) = source.table.cells.database.row(
        f"SELECT coalesce(sum(rows), 0) FROM {values(source)} "
        f"SEMI JOIN {values(target)} USING (value)"
    )
    return Reference(source, target, likeness, rows)


def is_one_persons(place: ColumnPlace, person: int) -> bool:
    """Stricter than sealing's check, so that it passes."""
    if place.is_unique:
        return True
    _, values, pairs = place.table.cells.pairs(person, place.column)
    return pairs <= values * _MOST_HOLDERS


def is_one_persons_but_for_one(place: ColumnPlace, person: int) -> bool:
    """Whether it would be, without the person who shares most of its values with others."""
    if place.is_unique:
        return True
    cells = place.table.cells
    _, values, pairs = cells.pairs(person, place.column)
    (shared,) = cells.database.row(
        "SELECT coalesce(max(n), 0) FROM (SELECT count(*) AS n FROM (FROM ("
        f"SELECT DISTINCT c{person} AS who, c{place.column} AS value FROM {cells.table} "
        "WHERE value IS NOT NULL) QUALIFY count(*) OVER (PARTITION BY value) > 1) GROUP BY who)"
    )
    return bool(pairs - shared <= values * _MOST_HOLDERS)


def _is_telling(place: ColumnPlace) -> bool:
    """Any two columns of small numbers have values in common."""
    return _is_words(place) and place.table.cells.share(place.column).values >= _TELLING_VALUES


def _is_words(place: ColumnPlace) -> bool:
    return place.table.types[place.column].kind in ("text", "category") and not place.is_numeric

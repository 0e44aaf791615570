"""Finds the rows that a replacing delivery would leave behind without their people."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from liop.connection.arrays import OneVersion
from liop.connection.sessions import Session
from liop.owner.folding.rows import Rows, link_marks
from liop_protocol.errors import InputError
from liop_protocol.stored import table as layout
from liop_protocol.stored.dataset import Dataset, TableSpec

Tables = Mapping[str, Rows]

# A table of people may list a few of them twice.
_PEOPLE_PER_ROW = 0.99
# It lists only some people if another table has far more.
_MOST_PEOPLE = 0.8
WITHDRAWING = "To take people out of every table, use `liop fold --without FILE_OF_IDS`"


async def fetch_links(session: Session, dataset: Dataset) -> dict[str, Rows]:
    """Each table's people and links. Public sizes alone decide these calls."""
    tables, specs = {}, dataset.private_tables
    links = [(name, spec.belongs_to) for name, spec in specs.items() if spec.belongs_to]
    for name, spec in specs.items():
        if not (person := layout.person_array(spec)):
            continue
        wanted = {person, *(link.key for child, link in links if child == name)}
        wanted |= {link.references or link.key for _, link in links if link.table == name}
        widths = {one: width for one, width in layout.arrays(spec).items() if one in wanted}
        values, strings, rows = {one: bytearray() for one in widths}, {}, 0
        for shard in range(len(session.manifest.data_commitments)):
            version = OneVersion(shard, may_grow=not spec.window_rows)
            own = {one: await version.read(session, name, one) for one in widths}
            count = min(len(own[one]) // width for one, width in widths.items())
            rows += count
            for one, width in widths.items():
                values[one] += own[one][: count * width]
            if spec.person and layout.has_strings(spec.columns[person]):
                strings[person] = memoryview(
                    await version.read(session, name, person, strings=True)
                )
        views = {one: memoryview(cells) for one, cells in values.items()}
        tables[name] = layout.Table(rows, rows, views, strings)
    return tables


def review(new: Tables, served: Tables, dataset: Dataset) -> Iterator[str]:
    """Raises if rows lose what they belong to, or if a table of people loses their person.

    A newer window of events rightly lacks people who stay elsewhere, so that only gets a note.
    """
    others = [name for name in served if name not in new]
    replaced = filter(served.__contains__, new)
    leavers = {name: _leavers(served[name], new[name], dataset.tables[name]) for name in replaced}
    for name, (before, gone) in leavers.items():
        if gone.size and is_table_of_people(before, dataset.tables[name]):
            yield from _review_replaced(name, before.size, gone, new, served, dataset)
    left = {name: _stranded(name, new, served, dataset) for name in others}
    for name, (before, gone) in leavers.items():
        held = {one: np.isin(people_in(served[one], dataset.tables[one]), gone) for one in others}
        if is_table_of_people(before, dataset.tables[name]):
            left = {one: left[one] | held[one] for one in others}
        elif counts := counted(held, [one for one in others if not left[one].any()]):
            yield (
                f"people who are no longer in {name} still have {counts}. If they have "
                "withdrawn, replace those too"
            )
    if counts := counted(left, others):
        raise InputError(
            f"this would leave {counts} in service without the people or rows that they belong "
            f"to in {', '.join(new)}, so nothing was stored. Replace "
            f"{', '.join(one for one in others if left[one].any())} too, in the same delivery. "
            f"{WITHDRAWING}. If those rows should stay, pass --unsafe-leave-related-rows"
        )


def _leavers(old: Rows, new: Rows, spec: TableSpec) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each old row's person, and those of them who have no new row."""
    before = people_in(old, spec)
    return before, np.setdiff1d(before[before != layout.MISSING_PSEUDONYM], people_in(new, spec))


def _review_replaced(
    name: str, rows: int, gone: NDArray[Any], new: Tables, served: Tables, dataset: Dataset
) -> Iterator[str]:
    """A table that lists only some people, such as those now in hospital, rightly loses them."""
    people = {one: people_in(served[one], dataset.tables[one]) for one in new if one in served}
    held = {one: np.isin(people_in(new[one], dataset.tables[one]), gone) for one in people}
    wider = [one for one in people if rows < _MOST_PEOPLE * np.unique(people[one]).size]
    if counts := counted(held, wider):
        yield f"people who are no longer in {name} still have {counts}"
    if counts := counted(held, [one for one in held if one not in wider]):
        raise InputError(
            f"this delivery has {counts} of people who leave {name}, so nothing was stored. Take "
            f"those rows out too. {WITHDRAWING}. If they should stay, pass "
            "--unsafe-leave-related-rows"
        )


def is_table_of_people(people: NDArray[Any], spec: TableSpec) -> bool:
    named = people[people != layout.MISSING_PSEUDONYM]
    return bool(spec.person) and np.unique(named).size >= _PEOPLE_PER_ROW * named.size


def _stranded(name: str, new: Tables, served: Tables, dataset: Dataset) -> NDArray[np.bool_]:
    """Which rows in service belong to one that goes, or that becomes another person's."""
    spec = dataset.tables[name]
    if not (link := spec.belongs_to):
        return np.zeros(served[name].rows, bool)
    parent, key = dataset.tables[link.table], link.references or link.key
    before = link_marks(served[link.table], parent, key)
    if link.table in new:
        after = link_marks(new[link.table], parent, key)
    else:
        after = before[~_stranded(link.table, new, served, dataset)]
    return np.isin(link_marks(served[name], spec, link.key), before[~np.isin(before, after)])


def people_in(table: Rows, spec: TableSpec) -> NDArray[Any]:
    """A number for each row's person, or 0. Only a screened tool lets that be no pseudonym."""
    person = str(layout.person_array(spec))
    column = spec.columns.get(person)
    if not column or column.forbidden:
        return np.frombuffer(table.values[person], "<u8", table.rows)
    cells = np.frombuffer(table.values[person], layout.type_code(column), table.rows)
    if column.type in ("text", "category"):
        texts = column.labels if column.type == "category" else None
        texts = texts or msgspec.json.decode(table.strings[person])
        return np.array([*map(hash, texts), 0]).view("<u8").take(cells, mode="clip")
    return np.where(np.isnan(cells), 0, ~cells.astype("<f8").view("<u8"))


def counted(rows: Mapping[str, NDArray[np.bool_]], names: Collection[str]) -> str:
    counts = {name: np.count_nonzero(rows[name]) for name in names}
    return " and ".join(f"{count:,} rows of {name}" for name, count in counts.items() if count)

"""Carried rows must not outlive their person, or the row that they belong to."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from liop.owner.feeding.leaving import WITHDRAWING, counted, is_table_of_people, people_in
from liop.owner.folding.bookmarks import Side
from liop.owner.folding.rows import Rows
from liop.owner.links import pseudonyms_in
from liop_protocol.errors import InputError
from liop_protocol.stored.policy import Policy
from liop_protocol.stored.table import MISSING_PSEUDONYM, person_array


def review_leavers(
    before: Side, tables: Mapping[str, Rows], policy: Policy, fed: Collection[str]
) -> Iterator[str]:
    """Raises for rows that the owner's files do not show. Of the others, the owner gets a note."""
    gone = {name: _gone(before, tables[name], policy, name) for name in tables if name not in fed}
    for name, rows, whose in _left_behind(before, tables, policy, fed, gone):
        said = f"{counted({name: rows}, [name])} belong to {whose} no longer has"
        if name in fed:
            raise InputError(
                f"{said}, and would stay because rows were fed. {WITHDRAWING}. If the rows should "
                "stay, first replace that table with `liop feed --replace "
                "--unsafe-leave-related-rows`"
            )
        yield f"{said}, and are sealed. {WITHDRAWING}"


def _gone(before: Side, table: Rows, policy: Policy, name: str) -> NDArray[Any]:
    """Who has left it, if it is a table of people."""
    spec, old = policy.tables[name], before.policy.tables.get(name)
    if old and spec.person and (was := old.columns.get(spec.person)):
        people = people_in(before.tables[name], replace(old, person=spec.person, belongs_to=None))
        if was.forbidden == spec.columns[spec.person].forbidden and is_table_of_people(
            people, spec
        ):
            return np.setdiff1d(people[people != MISSING_PSEUDONYM], people_in(table, spec))
    return np.empty(0, "<u8")


def _left_behind(
    before: Side,
    tables: Mapping[str, Rows],
    policy: Policy,
    fed: Collection[str],
    gone: Mapping[str, NDArray[Any]],
) -> Iterator[tuple[str, NDArray[np.bool_], str]]:
    for name, spec in policy.tables.items():
        link, old = spec.belongs_to, before.policy.tables.get(name)
        if name in fed and link and old and link == old.belongs_to:
            key = link.references or link.key
            had, has = (pseudonyms_in(one[link.table], key) for one in (before.tables, tables))
            lost = np.setdiff1d(had, has)
            if (rows := np.isin(pseudonyms_in(tables[name], link.key), lost)).any():
                yield name, rows, f"rows that {link.table}"
        for other, people in gone.items() if person_array(spec) else ():
            if (rows := np.isin(people_in(tables[name], spec), people)).any():
                yield name, rows, f"people whom {other}"

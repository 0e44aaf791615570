"""Where each row is one person, somebody whom one file lists twice would count as two people."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from liop.owner.drafting.names import is_own_id_of_person
from liop.owner.folding.rows import Rows, compared_arrays, marks_of
from liop.owner.links import Pseudonyms, pseudonyms_in
from liop_protocol.errors import InputError
from liop_protocol.stored.dataset import TableSpec
from liop_protocol.stored.policy import Policy
from liop_protocol.stored.table import MISSING_PSEUDONYM

# From here on the ids recur by design, and the owner is told what that means.
_ROWS_PER_ID_BY_DESIGN = 1.5


def id_columns_of(policy: Policy, name: str) -> list[str]:
    spec = policy.tables[name]
    if not (spec.each_row_is_one_person and policy.has_mode("private")):
        return []
    found = [
        one for one in spec.columns if spec.columns[one].forbidden and is_own_id_of_person(one)
    ]
    # Beside `patient_id`, an `id` only numbers the rows.
    return [one for one in found if one.lower() != "id"] or found


def ids_and_rows(table: Rows, spec: TableSpec, columns: list[str]) -> dict[str, Pseudonyms]:
    """Hashes of the ids and of all cells, for each row that has an id."""
    has_id = _has_id(table, columns)
    return {
        "ids": marks_of(table, spec, columns)[has_id],
        "rows": marks_of(table, spec, compared_arrays(spec))[has_id],
    }


def _has_id(table: Rows, columns: list[str]) -> NDArray[np.bool_]:
    present = [pseudonyms_in(table, one) != MISSING_PSEUDONYM for one in columns]
    return np.asarray(np.any(present, axis=0))


def with_recurring_ids(tables: Mapping[str, Rows], policy: Policy) -> tuple[str, ...]:
    """For a seal: the tables whose ids recur by design. It raises if they do by a slip."""
    return tuple(
        name
        for name, table in tables.items()
        if (columns := id_columns_of(policy, name))
        and do_ids_recur([ids_and_rows(table, policy.tables[name], columns)], name, columns)
    )


def do_ids_recur(heaps: Iterable[Mapping[str, Pseudonyms]], name: str, columns: list[str]) -> bool:
    """The rows of one id lie in one heap."""
    rows = ids = different = 0
    for heap in heaps:
        rows += heap["ids"].size
        ids, different = ids + _distinct(heap["ids"]), different + _distinct(heap["rows"])
    if rows > ids and (rows > different or rows < _ROWS_PER_ID_BY_DESIGN * ids):
        raise _listed_twice(name, columns, rows - ids)
    return rows > ids


def recurring_note(name: str) -> str:
    return f"the ids of {name} recur, so its rows are protected and people are not; name a `person`"


def require_each_once(table: Rows, policy: Policy, name: str) -> None:
    """For a delivery to a table whose ids did not recur at the seal."""
    if columns := id_columns_of(policy, name):
        ids = marks_of(table, policy.tables[name], columns)[_has_id(table, columns)]
        if count := ids.size - _distinct(ids):
            raise _listed_twice(name, columns, count)


def _listed_twice(name: str, columns: list[str], count: int) -> InputError:
    return InputError(
        f"each row of {name} is meant to be one person, and {count:,} of them have the "
        f"{columns[0]!r} of another, so those people would count twice. Remove such rows, or "
        f'put person = "{columns[0]}" in the place of `each_row_is_one_person`. If that column '
        "does not say whose row it is, leave it out of the policy"
    )


def _distinct(marks: Pseudonyms) -> int:
    return min(marks.size, 1) + int(np.count_nonzero(np.diff(np.sort(marks))))

"""A bookmark goes into the next bundle if the rows that it stands for do.

A row's *mark* is a hash of its stored cells. Notes hold a fixed number of them, since the operator
sees their size.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from liop.owner.folding.rows import Rows, joined, marks_of
from liop.owner.notes import Followed, Notes, may_be_of
from liop_protocol import limits
from liop_protocol.errors import InputError
from liop_protocol.stored.batch import Bookmark
from liop_protocol.stored.policy import Policy

_SAMPLE_ROWS = 16


@dataclass(frozen=True)
class Side:
    """Before a seal, or after it. With shards, it has no tables."""

    tables: Mapping[str, Rows]
    policy: Policy
    notes: Notes


def with_bookmarks(
    old: Side, new: Side, newer: Iterable[Bookmark], whole: Collection[str], *, drops: bool = False
) -> Notes:
    """The new notes. `newer` came with batches, and the tables in `whole` have lost no row."""
    renewed = {one.source: one for one in newer}
    known = [*(one for one in old.notes.bookmarks if one.source not in renewed), *renewed.values()]
    followed = {}
    for name in new.policy.dataset.private_tables:
        own = [one for one in known if may_be_of(one, name)]
        if not own or name not in old.policy.tables:
            continue
        if name not in old.tables or name not in new.tables:
            is_kept, marks = not drops, Followed()
        else:
            is_passed = all(one.source in renewed for one in own)
            is_kept, marks = _compare(old, new, name, drops=drops, is_passed=is_passed)
        if is_kept or name in whole:
            followed[name] = marks
    kept = [one for one in known if any(may_be_of(one, name) for name in followed)]
    return replace(new.notes, bookmarks=tuple(kept[-limits.MAX_BOOKMARKS :]), followed=followed)


def without_sealed(rows: Rows, policy: Policy, name: str, gained: bytes) -> Rows:
    """Of the first rows after a bookmark, those that a seal has not brought meanwhile."""
    marks = _marks(rows, policy, name)
    if not (found := np.flatnonzero(_are_in(marks, gained))).size:
        return rows
    end = int(found[-1]) + 1
    if _sample(marks[:end]) != gained:
        raise InputError(
            f"some rows that the followed file has gained were sealed into {name} meanwhile, and "
            "would count twice. Add the others with `liop feed`, and then follow with --anew "
            "--from-end"
        )
    return joined([rows], policy, name, end)


def _compare(
    old: Side, new: Side, name: str, *, drops: bool, is_passed: bool
) -> tuple[bool, Followed]:
    """Whether the new table has fed rows of the old one; or, if it had none, any of its rows."""
    earlier = old.notes.followed.get(name, Followed())
    marks, fresh = (_marks(side.tables[name], side.policy, name) for side in (old, new))
    fed = _are_in(marks, earlier.fed)
    if name in old.notes.origin_rows:
        fed[int.from_bytes(old.notes.origin_rows[name]) :] = True
    fed[-1:] |= name in old.notes.fed_tables

    columns = old.policy.tables[name].columns
    shared = [
        field
        for field, column in new.policy.tables[name].columns.items()
        if (was := columns.get(field))
        and (was.type, was.forbidden, was.labels) == (column.type, column.forbidden, column.labels)
    ]
    before, after = (_marks(side.tables[name], side.policy, name, shared) for side in (old, new))
    is_read_anew = old.notes.sources.get(name) != new.notes.sources.get(name)
    if is_read_anew and not np.isin(after, before).any():  # it has given the rows other values
        ids = [field for field in shared if columns[field].forbidden]
        before, after = (_marks(side.tables[name], side.policy, name, ids) for side in (old, new))

    telling = np.setdiff1d(before[fed], before[~fed])
    still_fed, is_old = np.isin(after, telling), np.isin(after, before)
    is_kept = still_fed.any() if telling.size else is_old.any() and not (drops and fed.any())
    gained = ~is_old
    if not is_passed:
        gained |= np.isin(after, before[_are_in(marks, earlier.gained)])
    return bool(is_kept), Followed(_sample(fresh[still_fed]), _sample(fresh[gained]))


def _marks(
    table: Rows, policy: Policy, name: str, fields: Collection[str] | None = None
) -> NDArray[Any]:
    """Sorted, since notes hold these marks and a later policy may order its columns anew."""
    spec = policy.tables[name]
    return marks_of(table, spec, sorted(spec.columns if fields is None else fields))


def _sample(marks: NDArray[Any]) -> bytes:
    if not marks.size:
        return bytes(8 * _SAMPLE_ROWS)
    return marks[np.linspace(0, marks.size - 1, _SAMPLE_ROWS, dtype=int)].tobytes()


def _are_in(marks: NDArray[Any], sample: bytes) -> NDArray[np.bool_]:
    return np.isin(marks, np.frombuffer(sample, "<u8"))

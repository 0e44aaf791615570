"""Tells whether a delivery repeats people in a table where each row is one person.

The node is asked, since only it knows what a failed feed stored, what another machine fed, and
what has been replaced since. A row's *mark* is a hash of its stored cells.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liop.connection.arrays import OneVersion
from liop.connection.sessions import Session
from liop.key_columns import key_columns
from liop.owner.folding.rows import Rows, compared_arrays, marks_of, mixed
from liop.owner.links import pseudonyms_in
from liop_protocol.errors import InputError
from liop_protocol.stored import table as layout
from liop_protocol.stored.policy import Policy

Marks = NDArray[Any]

# Rows may be equal by chance. A likeness counts as a repeat if it is rarer than this.
_CHANCE = 1e-3
# Sorted files are more alike than rows that are drawn one by one.
_CHANCE_OF_A_LOT = 1e-6
_SALT = np.full(1, 0x5851F42D4C957F2D, "<u8")
_LONGEST_RUN, _INNER_RUN = 64, 16
# A forbidden column tells people apart if at most this share of its values has an equal.
_TWINS_AMONG_IDS = 0.02
# A draft gives even these `key = false` where nothing joins on them.
_NAMED_AS_ID = re.compile(r"(?i:(^|[\W_])id)$|[a-z]I[dD]$")


async def fetch_rows(session: Session, policy: Policy, name: str) -> list[Rows]:
    """One part for each shard. Public sizes alone decide these calls."""
    spec, parts = policy.tables[name], []
    widths = compared_arrays(spec)
    for shard in range(len(session.manifest.data_commitments)):
        version = OneVersion(shard, may_grow=not spec.window_rows)
        values = {one: memoryview(await version.read(session, name, one)) for one in widths}
        rows = min((len(values[one]) // width for one, width in widths.items()), default=0)
        parts.append(layout.Table(rows, rows, values, {}))
    return parts


def refuse_repeats(
    new: Rows, served: Sequence[Rows], policy: Policy, name: str, *, was_sent: bool = False
) -> None:
    """With `was_sent`, said of these very files, the rows need not be rare to count as a repeat."""
    # The shards took the rows in turns, and only in that order do a file's runs show.
    order = np.argsort(np.concatenate([np.arange(part.rows) for part in served]), kind="stable")
    spec = policy.tables[name]
    own, *parts = (marks_of(part, spec, layout.arrays(spec)) for part in (new, *served))
    old = np.concatenate(parts)[order]
    if count := new.rows if was_sent and _places(own, old).size else repeated_rows(own, old):
        raise repeat_error(f"{name} already has {count:,} of these {new.rows:,} rows")
    for field, is_key in id_columns(policy, name).items():
        own, *parts = (pseudonyms_in(part, field) for part in (new, *served))
        if count := _repeated_ids(own, np.concatenate(parts)[order], is_key):
            raise repeat_error(
                f"{name} already has the {field!r} of {count:,} of these {new.rows:,} rows"
            )


def id_columns(policy: Policy, name: str) -> dict[str, bool]:
    """The forbidden columns, and whether each is meant to tell all people apart."""
    keys = key_columns(policy.dataset)
    return {
        field: (name, field) in keys or bool(_NAMED_AS_ID.search(field))
        for field, column in policy.tables[name].columns.items()
        if column.forbidden
    }


def repeat_error(what: str) -> InputError:
    return InputError(
        f"{what}, which would count twice, so nothing was stored. Feed only the new rows, or the "
        "whole table with --replace. If they only look like earlier ones, pass "
        "--unsafe-allow-repeats"
    )


def _repeated_ids(new: Marks, old: Marks, is_key: bool) -> int:
    """Two people may have one birthday by chance, but not one key."""
    new, old = (ids[ids != layout.MISSING_PSEUDONYM] for ids in (new, old))
    if not old.size or (twins := _twins(np.sort(old))) > _TWINS_AMONG_IDS * old.size:
        return 0
    if is_key and not twins:
        return _shared(new, old)[0] or new.size - np.unique(new).size
    return repeated_rows(new, old)


def repeated_rows(new: Marks, old: Marks) -> int:
    """How many of `new` are in `old`, or 0 if chance explains that."""
    if not (new.size and old.size):
        return 0
    found, are_too_many = _shared(new, old)
    is_repeat = found and (
        are_too_many
        or _starts_with_a_rare_run(new, old)
        or _shares_runs(new, old)
        or (found == new.size and _is_rare_lot(new, old))
    )
    return found if is_repeat else 0


def _shared(new: Marks, old: Marks) -> tuple[int, bool]:
    """How many of `new` are in `old`, and whether that is more than chance explains."""
    ordered = np.sort(old)
    found = new[ordered[np.searchsorted(ordered, new).clip(max=old.size - 1)] == new]
    expected = new.size * (_twins(ordered) + 2) / (old.size + 2)
    return found.size, found.size > 0 and _are_too_many(np.unique(found).size, expected)


def _places(new: Marks, old: Marks) -> NDArray[np.intp]:
    """Where `old` has just the rows of `new` together, in any order."""
    sums = np.cumsum(np.concatenate([np.zeros(1, "<u8"), mixed(old, _SALT)]))
    return np.flatnonzero(sums[new.size :] - sums[: -new.size] == mixed(new, _SALT).sum())


def _is_rare_lot(new: Marks, old: Marks) -> bool:
    """Whether rows of a few kinds stand together in `old` as often each as in `new`."""
    if not _places(new, old).size:
        return False
    ordered, (kinds, counts) = np.sort(old), np.unique(new, return_counts=True)
    known = np.searchsorted(ordered, kinds, "right") - np.searchsorted(ordered, kinds)
    times, often = np.unique(counts, return_counts=True)
    orders = math.lgamma(new.size + 1) - sum(
        n * math.lgamma(t + 1) for t, n in zip(times, often, strict=True)
    )
    log_chance = orders + float(counts @ np.log(known / old.size))
    return bool(log_chance + math.log(old.size - new.size + 1) < math.log(_CHANCE_OF_A_LOT))


def _shares_runs(new: Marks, old: Marks) -> bool:
    """Whether old rows stand in their order further down, as in a file with the newest first."""
    if min(new.size, old.size) < _INNER_RUN:
        return False
    cut = new[: new.size - new.size % _INNER_RUN].reshape(-1, _INNER_RUN)
    # Sorted files have long runs of equal rows in common by chance.
    is_varied = np.count_nonzero(np.diff(cut), axis=1) > _INNER_RUN // 2
    length = 1
    while length < _INNER_RUN:
        length, new, old = 2 * length, _doubled(new, length), _doubled(old, length)
    return _shared(new[::_INNER_RUN][is_varied], old)[1]


def _doubled(runs: Marks, length: int) -> Marks:
    """From the marks of the runs of `length` rows, those of the runs that are twice as long."""
    return mixed(3 * runs[:-length], runs[length:])


def _twins(ordered: Marks) -> int:
    """How many marks have an equal. A new one is about as likely to have one as these are."""
    is_same = np.r_[False, ordered[1:] == ordered[:-1], False]
    return int(np.count_nonzero(is_same[1:] | is_same[:-1]))


def _are_too_many(found: int, expected: float) -> bool:
    """By Chernoff's bound."""
    log_chance = found * math.log(math.e * expected / found) - expected
    return found > expected and log_chance < math.log(_CHANCE)


def _starts_with_a_rare_run(new: Marks, old: Marks) -> bool:
    """Whether its first rows stand in `old` in their order, as those of a file that grew do."""
    if new[0] not in old:
        return False
    # Each mark comes to stand for the run of `length` rows that begins with it.
    length, first, runs = 1, new[:_LONGEST_RUN], old
    while min(first.size, runs.size) > length:
        doubled = [_doubled(one, length) for one in (first, runs)]
        if doubled[0][0] not in doubled[1]:
            break
        length, (first, runs) = 2 * length, doubled
    # In a table that has repeats already, no run is rare.
    is_varied = np.unique(new[:length]).size > _LONGEST_RUN // 2
    return is_varied or _twins(np.sort(runs)) < _CHANCE * runs.size

"""Tells whether the owner's files stand for a sharded bundle whose rows are no longer the first."""

import contextlib
from collections import Counter
from collections.abc import Collection

from liop.owner.folding.on_disk import StoredBundle
from liop.owner.folding.rows import total_of
from liop.owner.notes import Notes
from liop.owner.sharding.cutting import Shards
from liop_protocol.errors import FormatError, VerificationError
from liop_protocol.stored.policy import Policy


def stand_for(stored: StoredBundle, old: Notes, shards: Shards, new: Notes, policy: Policy) -> bool:
    """Each table's files are those of the seal or the last fold, or have the rows in service."""
    others = [
        name
        for name in policy.tables
        if old.origins.get(name) != new.origins[name] and not _has_same_files(old, new, name)
    ]
    if not others or any(policy.tables[name].public for name in others):
        return not others
    given = Counter[str]()
    for tables in map(shards.tables, range(shards.count)):
        given.update({name: total_of(tables[name], policy.tables[name]) for name in others})
    with contextlib.suppress(FormatError, VerificationError):  # a damaged bundle is not kept
        return given == _totals_in_service(stored, policy, others)
    return False


def _has_same_files(old: Notes, new: Notes, table: str) -> bool:
    before, after = (
        {stem: one.hash for stem, one in notes.lookups.get(table, {}).items()}
        for notes in (old, new)
    )
    return bool(before) and before == after


def _totals_in_service(
    stored: StoredBundle, policy: Policy, names: Collection[str]
) -> Counter[str]:
    totals, (fed, replaced, *_) = Counter[str](), stored.fed_parts(policy)
    for shard in range(len(stored.manifest.shards)):
        sealed = stored.open(lambda pieces: memoryview(b"".join(pieces)), shard).tables
        for name in set(names) - replaced:
            totals[name] += total_of(sealed[name], policy.tables[name])
    for name in names:
        totals[name] += sum(total_of(part, policy.tables[name]) for part in fed.get(name, ()))
    return totals

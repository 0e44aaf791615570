"""Sealing over a bundle: what was fed to it goes into the new one, or the seal is refused."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from liop import limits
from liop.owner.feeding.leaving import WITHDRAWING
from liop.owner.folding.bookmarks import Side, with_bookmarks
from liop.owner.folding.first_private_tool import filled_windows, require_independent
from liop.owner.folding.leavers import review_leavers
from liop.owner.folding.lookups import changed_lookup
from liop.owner.folding.on_disk import StoredBundle
from liop.owner.folding.rows import (
    Rows,
    completed,
    converted,
    encoding_of,
    fingerprint,
    joined,
    relinked,
    require_nothing_lost,
)
from liop.owner.folding.sources import changed_key, require_same_ids
from liop.owner.notes import Notes, decode_notes
from liop_protocol import limits as format_limits
from liop_protocol.errors import FormatError, InputError, VerificationError
from liop_protocol.stored.batch import Bookmark
from liop_protocol.stored.bundle import OpenBundle
from liop_protocol.stored.policy import Policy

# Reads the same data again, as this policy says.
Reread = Callable[[Policy], dict[str, Rows]]


@dataclass(frozen=True)
class Contents:
    """What goes into a bundle. With shards it has no tables, since those wait on the disk."""

    tables: dict[str, Rows]
    notes: Notes
    warnings: list[str] = field(default_factory=list)


def would_drop(reason: str) -> InputError:
    return InputError(
        f"this would drop rows that were fed: {reason}. To keep them, use the same data as "
        "before, or make the bundle with `liop fold`, which takes the rows in service. "
        "To lose them, pass --drop-fed-rows; those that your file has too, as a followed one "
        f"does, are then sealed from it. {WITHDRAWING}"
    )


def descending_from(earlier: dict[str, int], manifest_hash: bytes, batches: int) -> dict[str, int]:
    entries = [*earlier.items(), (manifest_hash.hex(), batches)]
    return dict(entries[-limits.MAX_FOLDED_BUNDLES :])


def glance(stored: StoredBundle) -> OpenBundle[int] | None:
    """Without its rows. None if it is damaged, or was sealed with another key."""
    with contextlib.suppress(FormatError, VerificationError):
        return stored.open(lambda pieces: sum(map(len, pieces)))
    return None


def may_hold_fed_rows(stored: StoredBundle) -> bool:
    """Without its key, nothing shows whether any were folded into it."""
    if stored.was_fed:
        return True
    if not (seen := glance(stored)):
        return stored.manifest.format > 1
    notes = decode_notes(seen.secrets.notes)
    return bool(notes and notes.fed_tables)


def carry(
    stored: StoredBundle, fresh: Contents, policy: Policy, reread: Reread, *, drops_values: bool
) -> Contents:
    """`fresh` has the rows of the owner's files."""
    seen = glance(stored)
    if seen is None or seen.policy.dataset.name != policy.dataset.name:
        if stored.was_fed:
            raise would_drop(f"{stored.path} is damaged, or has another name or key")
        return fresh
    if notes := decode_notes(seen.secrets.notes):
        earlier, fresh = notes.folded, _knowing_withdrawn(fresh, notes)
    else:  # Sealing it dropped what was fed before, as every seal then did.
        earlier = {path.name: format_limits.MAX_BATCHES for path in stored.folder.glob("?" * 64)}
    if notes and not stored.was_fed:
        # It may never have been served, because a feed went on writing to the one before it.
        further = (stored.fed_further(*entry) for entry in reversed(earlier.items()))
        if older := next(filter(None, further), None):
            carried = carry(older, fresh, policy, reread, drops_values=drops_values)
            folded = descending_from(earlier | carried.notes.folded, stored.signed.hash, 0)
            return Contents(carried.tables, replace(carried.notes, folded=folded), carried.warnings)
    if stored.was_fed or (notes and notes.fed_tables):
        return _with_fed_rows(stored, earlier, fresh, policy, reread, drops_values=drops_values)
    folded = descending_from(earlier, stored.signed.hash, 0)
    kept = replace(fresh.notes, folded=folded)
    warnings = list(fresh.warnings)
    has_relatives = len(policy.dataset.private_tables) > 1 and not stored.manifest.shards
    if has_relatives or (notes and notes.bookmarks):
        old, newer, _ = _in_service(stored, fresh)
        same = _from_the_same_files(old.notes, kept)
        kept = with_bookmarks(old, Side(fresh.tables, policy, kept), newer, same)
        if has_relatives and fresh.tables:
            warnings += review_leavers(old, fresh.tables, policy, ())
    return Contents(fresh.tables, kept, warnings)


def carry_bookmarks(stored: StoredBundle, fresh: Contents, policy: Policy) -> Contents:
    """For a seal that drops fed rows. The owner's files may bring the same ones."""
    with contextlib.suppress(FormatError, VerificationError, InputError):
        seen = glance(stored)
        notes = seen and decode_notes(seen.secrets.notes)
        if notes and stored.manifest.dataset.name == policy.dataset.name:
            fresh = _knowing_withdrawn(fresh, notes)
        if stored.was_fed or (notes and notes.bookmarks):
            old, newer, _ = _in_service(stored, fresh)
            if old.policy.dataset.name == policy.dataset.name:
                new = Side(fresh.tables, policy, fresh.notes)
                kept = with_bookmarks(old, new, newer, (), drops=True)
                return Contents(fresh.tables, kept, fresh.warnings)
    return fresh


def _knowing_withdrawn(fresh: Contents, old: Notes) -> Contents:
    """Another machine may have taken them out."""
    notes = replace(fresh.notes, withdrawn=fresh.notes.withdrawn + old.withdrawn)
    return Contents(fresh.tables, notes, fresh.warnings)


def _in_service(stored: StoredBundle, fresh: Contents) -> tuple[Side, list[Bookmark], int]:
    """The tables as the batches leave them, the batches' bookmarks, and how many batches."""
    bundle = stored.open(lambda pieces: memoryview(b"".join(pieces)))
    old, sealed = bundle.policy, bundle.tables
    notes = decode_notes(bundle.secrets.notes) or Notes(
        sources=fresh.notes.sources,
        origins={name: fingerprint(table, old, name) for name, table in sealed.items()},
        origin_rows=counted(sealed),
        lookups=fresh.notes.lookups,
    )
    if stored.manifest.shards:
        return Side({}, old, notes), [], 0
    changed, deliveries, count = stored.replay(bundle)
    notes = replace(notes, fed_tables=tuple(dict.fromkeys([*notes.fed_tables, *changed])))
    return Side({**sealed, **changed}, old, notes), list(deliveries.bookmarks.values()), count


def _from_the_same_files(old: Notes, new: Notes) -> list[str]:
    return [name for name, one in old.origins.items() if new.origins.get(name) == one]


def counted(tables: Mapping[str, Rows]) -> dict[str, bytes]:
    return {name: table.rows.to_bytes(8) for name, table in tables.items()}


def _require_chosen_alike(old: Notes, new: Notes, policy: Policy, name: str) -> None:
    """Whoever is left out of a table is left out of those that belong to it too."""
    require_same_ids(name, old.sources.get(name, {}), new.sources[name])
    table: str | None = name
    while table and table in old.sources:
        before, now = old.sources[table], new.sources[table]
        key = changed_key(before, now) if table == name else None
        key = "select" if before.get("select") != now.get("select") else key
        if key or (file := changed_lookup(old, new, table)):
            what = f"`{key}`" if key else f"file {file}"
            whose = f"its new {what}" if table == name else f"the new {what} of {table}"
            raise InputError(
                f"the rows that were fed to {name} did not pass through {whose}, and "
                "cannot be read again. To keep them, put the earlier one back. To lose them, or "
                "to seal them from your own copy, pass --drop-fed-rows"
            )
        link = policy.tables[table].belongs_to
        table = link.table if link else None


def _with_fed_rows(
    stored: StoredBundle,
    earlier: dict[str, int],
    fresh: Contents,
    policy: Policy,
    reread: Reread,
    *,
    drops_values: bool,
) -> Contents:
    if stored.manifest.shards or not fresh.tables:
        raise InputError(
            f"this would drop rows that were fed to {stored.path}. With shards, only `liop fold` "
            "takes them into a new bundle. To lose them, pass --drop-fed-rows"
        )
    before, newer, count = _in_service(stored, fresh)
    old, notes = before.policy, before.notes
    served = {name: before.tables[name] for name in notes.fed_tables}
    if gone := served.keys() - policy.tables.keys():
        raise would_drop(f"the policy no longer has the table {min(gone)}")
    files = fresh.tables
    if any(encoding_of(old.tables[name]) != encoding_of(policy.tables[name]) for name in served):
        try:
            files = reread(replace(old, table_sources=notes.sources))
        except InputError:
            raise would_drop("the data is not what was sealed") from None

    tables, fed, warnings = dict(fresh.tables), [], list(fresh.warnings)
    for name, table in served.items():
        own = fingerprint(files[name], old, name)
        if own == fingerprint(table, old, name):
            continue  # The owner's files have all of it by now.
        _require_chosen_alike(notes, fresh.notes, policy, name)
        require_independent(before, name, policy)
        if own != notes.origins.get(name):
            raise would_drop(f"the data for {name} is not what was sealed")
        fed.append(name)
        sealed_rows = files[name].rows
        if fingerprint(joined([table], old, name, 0, sealed_rows), old, name) == own:
            only_fed = joined([table], old, name, sealed_rows)
            added = converted(only_fed, name, old, policy)
            tables[name] = joined([fresh.tables[name], added], policy, name)
            warnings.append(f"{name} keeps the {added.rows:,} rows that were fed to it")
        else:
            only_fed, tables[name] = table, converted(table, name, old, policy)
            warnings.append(f"{name} keeps the {table.rows:,} rows that feeding left in it")
        if not drops_values:
            require_nothing_lost(only_fed, name, old, policy)
    tables = relinked(completed(tables, old, policy), policy)
    warnings += review_leavers(before, tables, policy, fed)
    folded = descending_from(earlier, stored.signed.hash, count)
    filled = tuple(name for name in filled_windows(before) if name in fed)
    after = Side(
        tables,
        policy,
        replace(fresh.notes, fed_tables=tuple(fed), filled_windows=filled, folded=folded),
    )
    same = _from_the_same_files(notes, fresh.notes)
    kept = with_bookmarks(before, after, newer, [*served, *same])
    return Contents(tables, kept, warnings)

"""Reads the tables back from the node that serves them."""

import dataclasses
from collections import Counter
from pathlib import Path
from typing import cast

import numpy as np
from msgspec.structs import replace

from liop import extras
from liop.connection.arrays import OneVersion
from liop.connection.sessions import Session
from liop.owner.folding.bookmarks import Side, with_bookmarks
from liop.owner.folding.carrying import Contents, descending_from
from liop.owner.folding.first_private_tool import filled_windows, require_independent
from liop.owner.folding.lookups import (
    require_unchanged,
    with_lookups_as_they_are,
    with_main_files_checked,
)
from liop.owner.folding.rows import (
    Rows,
    completed,
    converted,
    encoding_of,
    fingerprint,
    joined,
    link_marks,
    require_nothing_lost,
    total_of,
)
from liop.owner.folding.sources import changed_key, require_same_ids
from liop.owner.folding.withdrawing import Withdrawal
from liop.owner.links import check_keys
from liop.owner.listed_twice import id_columns_of, with_recurring_ids
from liop.owner.notes import Notes, decode_notes, may_be_of
from liop.owner.reading import SourceOptions, read_table, stored_options
from liop.owner.reading.options import NoRowsError
from liop.owner.reading.pieces import encode_in_pieces
from liop.owner.sharding.cutting import Shards
from liop.owner.tables import (
    empty_table,
    pseudonym_key,
    reading_policy,
    require_people_apart,
    with_source,
)
from liop_protocol.errors import InputError
from liop_protocol.session.messages import AskFeed, FeedPosition
from liop_protocol.stored.dataset import TableSpec
from liop_protocol.stored.manifest import SignedManifest
from liop_protocol.stored.policy import Policy
from liop_protocol.stored.table import Table, arrays, has_strings
from liop_protocol.unmeasured.trusted.secret_key import SecretKey

_STILL_FED = "rows are still being fed; stop the feeds until the new bundle is served"


@dataclasses.dataclass(frozen=True)
class Folding:
    policy: Policy
    owner: SecretKey
    drops_values: bool
    ignores_changed_files: bool
    withdrawal: Withdrawal | None


async def served_contents(session: Session, folding: Folding, shard: int | None = None) -> Contents:
    """What the node serves, or one of its shards, as the new policy seals it."""
    policy = folding.policy
    old, version = reading_policy(session.manifest), OneVersion(shard)
    if absent := policy.tables.keys() - old.tables.keys():
        raise InputError(f"the node has no table {min(absent)}; add it with `liop seal`")
    if left_out := old.tables.keys() - policy.tables.keys():
        raise InputError(f"the policy lacks the table {min(left_out)}, whose rows would be lost")
    position, _ = await session.ask(AskFeed(), FeedPosition)
    notes = decode_notes(position.notes) or Notes(sources={})
    if folding.ignores_changed_files:
        notes = with_lookups_as_they_are(notes)
    else:
        require_unchanged(notes)
    sources, warnings = {}, []
    for name in policy.tables:
        given = stored_options(policy, name).to_table()
        sources[name] = with_source(notes.sources.get(name, {}), given)
        require_same_ids(name, notes.sources.get(name, {}), given)
        if name in notes.sources and (key := changed_key(notes.sources[name], given)):
            raise InputError(
                f"the rows of {name} that are in service were read with another `{key}` than the "
                "policy has, and folding cannot read them again. Put the earlier one back, or "
                "seal all rows from your own copy with `liop seal --drop-fed-rows`"
            )
        if name not in notes.sources and "select" in given:
            warnings.append(
                f"an earlier release sealed {name}, and did not record whether its rows passed "
                "through this `select`; they are kept as they are"
            )
    # The rows came through the sealed `select`, even if the policy no longer has it.
    require_people_apart(replace(policy, source={}, table_sources=sources), policy.tables)
    served = {name: await _table(session, version, name, spec) for name, spec in old.tables.items()}
    if (await session.ask(AskFeed(), FeedPosition))[0].head != position.head:
        raise InputError(_STILL_FED)

    sides = [Side(served, old, notes)]
    for name in served:
        require_independent(sides[0], name, policy)
    if folding.withdrawal:
        sides.append(folding.withdrawal.applied_to(sides[0]))
        served, notes = dict(sides[1].tables), sides[1].notes
    if not folding.ignores_changed_files:
        _require_no_orphans(served, old)

    def is_current(name: str, files: list[Path]) -> bool:
        if folding.ignores_changed_files:
            return True
        is_followed = any(may_be_of(one, name) for one in (*notes.bookmarks, *position.bookmarks))
        as_sealed = replace(old, table_sources=notes.sources)
        for side in sides:  # the files may still have those who withdraw
            table = side.tables[name]
            own = _fingerprint_of(files, table, as_sealed, name, folding.owner, is_followed)
            if own and own in (side.notes.origins.get(name), fingerprint(table, old, name)):
                return True
        return False

    # `served_into` compares the files with all shards together.
    lookups = with_main_files_checked(notes, is_current) if shard is None else notes.lookups
    origins = {
        name: origin
        for name, origin in notes.origins.items()
        if encoding_of(old.tables[name]) == encoding_of(policy.tables[name])
    }
    tables = {name: converted(table, name, old, policy) for name, table in served.items()}
    signed = cast(SignedManifest, session.attested.statement.manifest)
    # Rows that a private tool has had were checked as they came, or let in by a flag.
    is_checked = all(id_columns_of(old, name) == id_columns_of(policy, name) for name in tables)
    kept = Notes(
        recurring_ids=notes.recurring_ids if is_checked else with_recurring_ids(tables, policy),
        sources=sources,
        origins=origins,
        fed_tables=tuple(
            name
            for name, table in served.items()
            if fingerprint(table, old, name) != notes.origins.get(name)
        ),
        filled_windows=filled_windows(sides[0]),
        origin_rows=notes.origin_rows,
        lookups=lookups,
        withdrawn=notes.withdrawn,
        folded=descending_from(notes.folded, signed.hash, position.head.number),
    )
    for name in () if folding.drops_values else kept.fed_tables:
        # One shard never has the fingerprint of the whole table.
        if position.head.number or name in notes.fed_tables:
            require_nothing_lost(served[name], name, old, policy)
    before, after = Side(served if shard is None else {}, old, notes), Side(tables, policy, kept)
    kept = with_bookmarks(before, after, position.bookmarks, tables)
    tables = completed(tables, old, policy)
    if shard is None and policy.has_mode("private") and policy.version > 1:  # as `Shards` does
        warnings += check_keys(tables, policy.dataset)
    return Contents(tables, kept, warnings)


def _require_no_orphans(served: dict[str, Rows], policy: Policy) -> None:
    """A seal of the same rows would refuse them too. A window lets rows go by design."""
    for name, spec in policy.tables.items():
        if not (link := spec.belongs_to) or (parent := policy.tables[link.table]).window_rows:
            continue
        known = link_marks(served[link.table], parent, link.references or link.key)
        if count := np.count_nonzero(~np.isin(link_marks(served[name], spec, link.key), known)):
            raise InputError(
                f"{count:,} rows of {name} belong to rows that {link.table} no longer has, whose "
                "people may have withdrawn. Name them with --without FILE_OF_IDS, or replace "
                f"{name} with `liop feed --replace` and fold then. If the rows in service are "
                "right as they are, pass --unsafe-ignore-changed-files"
            )


def _fingerprint_of(
    files: list[Path], served: Rows, policy: Policy, name: str, owner: SecretKey, is_followed: bool
) -> bytes | None:
    """Of the rows that the files have now. A followed file may be ahead of its table."""
    key = pseudonym_key(owner, policy.dataset.name)
    try:
        read, _ = read_table(files, policy, pseudonym_key=key, table=name)
    except NoRowsError:
        read = empty_table(policy.tables[name])
    except InputError:
        return None
    if read.rows > served.rows and not is_followed:
        return None
    # Only the node has the people of linked rows.
    values, rows = {**served.values, **read.values}, min(read.rows, served.rows)
    return fingerprint(
        joined([Table(rows, rows, values, read.strings)], policy, name), policy, name
    )


async def served_into(shards: Shards, session: Session, folding: Folding) -> Contents:
    """Holds one of the node's shards at a time. The contents have no tables."""
    first, policy, totals = None, folding.policy, Counter[str]()
    for shard in range(len(session.manifest.data_commitments)):
        contents = await served_contents(session, folding, shard)
        first = first or contents.notes
        if contents.notes.folded != first.folded:
            raise InputError(_STILL_FED)
        for name, table in contents.tables.items():
            shards.add(name, table)
            if not (shard and policy.tables[name].public):  # each shard has all of that
                totals[name] += total_of(table, policy.tables[name])
        contents.tables.clear()
    notes, key = first or contents.notes, pseudonym_key(folding.owner, policy.dataset.name)

    def is_current(name: str, files: list[Path]) -> bool:
        options = SourceOptions.from_table(notes.sources[name], "the bundle's notes")
        return folding.ignores_changed_files or totals[name] == _total_in(
            files, policy.tables[name], key, options
        )

    notes = replace(notes, lookups=with_main_files_checked(notes, is_current))
    return Contents({}, notes, [*contents.warnings, *shards.finish()])


def _total_in(files: list[Path], spec: TableSpec, key: bytes, options: SourceOptions) -> int | None:
    extras.require("shards", "pyarrow")
    pieces = encode_in_pieces(files, spec, key, options, notes=[], settled={})
    try:
        return sum(total_of(piece, spec) for piece in pieces)
    except NoRowsError:
        return 0
    except InputError:
        return None


async def _table(session: Session, version: OneVersion, name: str, spec: TableSpec) -> Rows:
    values, strings, rows = {}, {}, 0
    for array, width in arrays(spec).items():
        values[array] = memoryview(await version.read(session, name, array))
        rows = len(values[array]) // width
        if array in spec.columns and has_strings(spec.columns[array]):
            strings[array] = memoryview(await version.read(session, name, array, strings=True))
    return Table(rows, rows, values, strings)

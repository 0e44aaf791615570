"""The files that a table was sealed from. Stored rows cannot pass through them again."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec.structs import replace

from liop.owner.notes import MAIN_FILE, Lookup, Notes
from liop.owner.reading import SourceOptions, stored_options
from liop.owner.reading.across_rows import keeps_order
from liop.owner.reading.bringing_file import bringing_file
from liop.owner.reading.files import file_errors, files_under
from liop.owner.reading.opening import paths_of
from liop.owner.reading.options import plain_name, table_name
from liop.owner.tables import TablesData, data_by_table
from liop_protocol.errors import InputError
from liop_protocol.stored.policy import Policy


def lookups_of(
    data: TablesData, policy: Policy, options: SourceOptions | None
) -> dict[str, dict[str, Lookup]]:
    merged = {name: stored_options(policy, name).overridden_by(options) for name in policy.tables}
    found = {}
    for name, own in data_by_table(data, merged).items():
        files = {table_name(path).lower(): path for path in paths_of(own)}
        main: set[str | None] = set(files)
        if len(files) > 1 and (named := merged[name].rows_from):
            main = {named.lower()}
            if not main <= files.keys():
                raise InputError(f"`rows_from` of {name} must be one of {', '.join(files)}")
        elif len(files) > 1 and merged[name].select:
            main = set()
            with contextlib.suppress(InputError):  # reading judges such files
                main.add(bringing_file(files, policy.tables[name], merged[name]))
        if files:
            found[name] = {
                MAIN_FILE if {stem} == main else stem: _as_it_is(path)
                for stem, path in files.items()
            }
    return found


def changed_lookup(old: Notes, new: Notes, table: str) -> str | None:
    """An earlier release may have taken another file for the main one, and not have recorded it."""
    before, after = _by_stem(old, table), _by_stem(new, table)
    stems = {stem for notes in (old, new) for stem, _ in notes.lookup_hashes(table)} & before.keys()
    changed = (n for n in stems if n not in after or before[n].hash != after[n].hash)
    return min(changed, default=None)


def _by_stem(notes: Notes, table: str) -> dict[str, Lookup]:
    own = notes.lookups.get(table, {})
    return {
        stem or table_name(Path(os.fsdecode(one.path))).lower(): one for stem, one in own.items()
    }


def require_as_sealed(data: TablesData, policy: Policy, notes: Notes) -> None:
    """A delivery with an old list of who has opted out would bring those people in."""
    sources = {name: stored_options(policy, name) for name in policy.tables}
    for table, own in data_by_table(data, sources).items():
        _require_no_list(table, sources, notes)
        sealed, paths = dict(notes.lookup_hashes(table)), paths_of(own)
        files = {table_name(path).lower(): path for path in paths if len(paths) > 1}
        if MAIN_FILE not in notes.lookups.get(table, {}):
            files.pop((sources[table].rows_from or "").lower(), None)
        # Files that are only united all bring rows.
        if not files or keeps_order(sources[table].select or ""):
            continue
        changed = [
            stem for stem in files if stem in sealed and hash_of(files[stem]) != sealed[stem]
        ]
        if changed:
            place = os.fsdecode(notes.lookups[table][changed[0]].path)
            raise InputError(
                f"{files[changed[0]]} differs from the file that {table} was sealed with, which "
                f"was at {place}, so nothing was stored. If it is "
                "an old copy, give the sealed one. If it is newer, seal all rows from your own "
                "copy with it and --drop-fed-rows, so that it holds for the rows in service too. "
                f'If it brings the new rows, set rows_from = "{changed[0]}" beside the `select` '
                "and seal again or give that --policy; or pass --unsafe-allow-changed-lookups"
            )
        for stem in files.keys() & sealed.keys():
            _require_no_newer_list(files[stem], notes.lookups[table][stem])


def _require_no_newer_list(given: Path, lookup: Lookup) -> None:
    place = Path(os.fsdecode(lookup.path))
    if place.exists() and not place.samefile(given) and hash_of(place) != lookup.hash:
        raise InputError(
            f"{given} is a copy of {place} as it was sealed, which has changed since, so nothing "
            "was stored. Seal all rows from your own copy with the new one and --drop-fed-rows; "
            "or pass --unsafe-allow-changed-lookups"
        )


def _require_no_list(table: str, sources: Mapping[str, SourceOptions], notes: Notes) -> None:
    """Other tables' deliveries would go on being chosen by its sealed file."""
    for other, options in sources.items():
        lists = {stem for stem, _ in notes.lookup_hashes(other)} - {
            (options.rows_from or "").lower()
        }
        is_list = plain_name(table) in map(plain_name, lists)
        if other != table and is_list and not keeps_order(options.select or ""):
            raise InputError(
                f"the rows of {other} are chosen by the sealed file of {table}, which would be out "
                f"of date once {table} is fed, so nothing was stored. To feed only {other}, give "
                f"--table {other}. To change {table}, seal all rows from your own copy with "
                "--drop-fed-rows; or pass --unsafe-allow-changed-lookups"
            )


def require_unchanged(notes: Notes) -> None:
    for table, own in notes.lookups.items():
        for lookup in (own[stem] for stem in own if stem != MAIN_FILE):
            path, sealed = find(lookup), os.fsdecode(lookup.path)
            if path is None or hash_of(path) != lookup.hash:
                raise InputError(
                    f"the rows of {table} that are in service were chosen with {path or sealed}, "
                    f"which {'has changed' if path else 'is gone'}, and folding cannot read them "
                    "again. Put the earlier one back, or fold in the folder that it has moved to; "
                    "or seal all rows from your own copy with `liop seal --drop-fed-rows`. If it "
                    "differs only in people who withdraw, name them with --without FILE_OF_IDS "
                    "and pass --unsafe-ignore-changed-files"
                )


def with_lookups_as_they_are(notes: Notes) -> Notes:
    """So that later feeds and seals take the files that this fold was told to accept."""

    def now(stem: str, lookup: Lookup) -> Lookup:
        path = None if stem == MAIN_FILE else find(lookup)
        return _as_it_is(path) if path else lookup

    lookups = {
        table: {stem: now(stem, one) for stem, one in own.items()}
        for table, own in notes.lookups.items()
    }
    return replace(notes, lookups=lookups)


def with_main_files_checked(
    notes: Notes, is_current: Callable[[str, list[Path]], bool]
) -> dict[str, dict[str, Lookup]]:
    """The lookups for a fold. `is_current` judges a table whose main file has changed."""
    lookups = dict(notes.lookups)
    for table, own in notes.lookups.items():
        path = find(own[MAIN_FILE]) if MAIN_FILE in own else None
        if path is None or (now := _as_it_is(path)).hash == own[MAIN_FILE].hash:
            continue
        if not is_current(table, list(filter(None, map(find, own.values())))):
            raise InputError(
                f"{path} has changed since {table} was sealed from it, and a fold takes the rows "
                "in service, with anybody who has left that file. Name such people with --without "
                "FILE_OF_IDS. For other changes, put all rows that should stay, fed ones "
                "included, into service with `liop feed --replace`, and fold then; or "
                "seal them with `liop seal --drop-fed-rows`. If the rows in service are right as "
                "they are, pass --unsafe-ignore-changed-files"
            )
        lookups[table] = own | {MAIN_FILE: now}
    return lookups


def find(lookup: Lookup) -> Path | None:
    """A fold is given no files, so it looks where the seal found them, or else in this folder."""
    sealed = Path(os.fsdecode(lookup.path))
    return next(filter(Path.exists, (sealed, Path(sealed.name))), None)


def _as_it_is(path: Path) -> Lookup:
    return Lookup(os.fsencode(path.absolute()), hash_of(path))


def hash_of(path: Path) -> bytes:
    state = hashlib.sha256()
    with file_errors(path):
        for part in files_under(path):
            with part.open("rb") as file:
                # A folder of Parquet files may hold values in its names.
                state.update(os.fsencode(part.relative_to(path)))
                state.update(hashlib.file_digest(file, "sha256").digest())
    return state.digest()

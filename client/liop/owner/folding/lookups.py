"""The files that a table was sealed from. Stored rows cannot pass through them again."""

import glob
import hashlib
import os
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

from liop.owner.folders import holds_secret
from liop.owner.notes import MAIN_FILE, Lookup, Notes
from liop.owner.reading import SourceOptions, stored_options
from liop.owner.reading.across_rows import main_file
from liop.owner.reading.database import connect
from liop.owner.reading.files import file_errors
from liop.owner.reading.headings import headings_in, parts, starts_with_rows
from liop.owner.reading.opening import open_tables, paths_of
from liop.owner.reading.options import table_name
from liop.owner.reading.source import folded
from liop.owner.reading.workbook import Sheet
from liop.owner.tables import TablesData, data_by_table, table_for
from liop_protocol.errors import InputError
from liop_protocol.stored.dataset import TableSpec
from liop_protocol.stored.dictionary import Column
from liop_protocol.stored.policy import Policy


def lookups_of(
    data: TablesData, policy: Policy, options: SourceOptions | None
) -> dict[str, dict[str, Lookup]]:
    merged = {name: stored_options(policy, name).overridden_by(options) for name in policy.tables}
    found = {}
    for name, own in data_by_table(data, merged).items():
        files = {table_name(path).lower(): path for path in paths_of(own)}
        main = set(files)
        select = merged[name].select
        # In an inner join, either file may be the one that chooses the rows.
        if len(files) > 1 and select and (main := files.keys() & {main_file(select)}):
            main |= {stem for stem, path in files.items() if table_for(path, [name])}
        if files:
            found[name] = {
                MAIN_FILE if {stem} == main else stem: _as_it_is(path)
                for stem, path in files.items()
            }
    return found


def changed_lookup(old: Notes, new: Notes, table: str) -> str | None:
    changed = old.lookup_hashes(table) ^ new.lookup_hashes(table)
    return min(changed)[0] if changed else None


def require_as_sealed(data: TablesData, policy: Policy, notes: Notes) -> None:
    """A delivery with an old list of who has opted out would bring those people in."""
    sources = {name: stored_options(policy, name) for name in policy.tables}
    for table, own in data_by_table(data, sources).items():
        sealed, paths = notes.lookups.get(table, {}), paths_of(own)
        files = {table_name(path).lower(): path for path in paths if len(paths) > 1}
        if main := sealed.get(MAIN_FILE):
            sealed = sealed | {table_name(Path(os.fsdecode(main.path))).lower(): main}
        changed = [n for n in files if n in sealed and _hash(files[n]) != sealed[n].hash]
        if changed and (bringer := _brings_the_rows(files, table, policy)) in changed:
            changed.remove(bringer)
        if changed:
            raise InputError(
                f"{files[changed[0]]} differs from the file that {table} was sealed with, which "
                f"was at {os.fsdecode(sealed[changed[0]].path)}, so nothing was stored. If it is "
                "an old copy, give the sealed one. If it is newer, seal all rows from your own "
                "copy with it and --drop-fed-rows, so that it holds for the rows in service too. "
                "To use it for this delivery alone, pass --unsafe-allow-changed-lookups"
            )


def _brings_the_rows(files: dict[str, Path], table: str, policy: Policy) -> str | None:
    """The one file that may differ. One that gives the table no column of its own is a list."""
    options = stored_options(policy, table)
    with connect() as database:
        sources = open_tables(database, [*files.values()], options, empty_lookups=True)
    names = {stem.lower(): set(map(folded, source.names)) for stem, source in sources.items()}
    wanted = set(map(folded, policy.tables[table].columns))
    givers = [
        stem
        for stem, own in names.items()
        if wanted & own.difference(*(names[other] for other in names if other != stem))
    ]
    if len(givers) == 1:
        return givers[0]
    # The table's name may be an accident, as of a draft's first file, so the two must agree.
    first = main_file(str(options.select), ("LEFT", "SEMI", "ANTI", "INNER"))
    likely = [n for n in givers or files if n == first or table_for(files[n], [table])]
    return likely[0] if len(likely) == 1 else None


def require_unchanged(notes: Notes) -> None:
    for table, own in notes.lookups.items():
        for lookup in (own[stem] for stem in own if stem != MAIN_FILE):
            path, sealed = _found(lookup), os.fsdecode(lookup.path)
            if path is None or _hash(path) != lookup.hash:
                raise InputError(
                    f"the rows of {table} that are in service were chosen with {path or sealed}, "
                    f"which {'has changed' if path else 'is gone'}, and folding cannot read them "
                    "again. Put the earlier one back, or fold in the folder that it has moved to; "
                    "or seal all rows from your own copy with `liop seal --drop-fed-rows`"
                )


def with_main_files_checked(
    notes: Notes, is_current: Callable[[str, list[Path]], bool]
) -> dict[str, dict[str, Lookup]]:
    """The lookups for a fold. `is_current` judges a table whose main file has changed."""
    lookups = dict(notes.lookups)
    for table, own in notes.lookups.items():
        path = _found(own[MAIN_FILE]) if MAIN_FILE in own else None
        if path is None or (now := _as_it_is(path)).hash == own[MAIN_FILE].hash:
            continue
        if not is_current(table, list(filter(None, map(_found, own.values())))):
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


def require_outside_folders(notes: Notes, policy: Policy) -> None:
    """Logic would read in a table's file whatever the policy keeps out of the table."""
    for name, capability in policy.capabilities.items():
        for table, spec in policy.tables.items():
            options = SourceOptions.from_table(notes.sources[table], "the bundle's notes")
            own, folder = notes.lookups.get(table, {}).values(), capability.folder
            held = (one for file in own for one in _held(file, folder))
            telling = (one for one in held if not _is_sealed_whole(one, spec, options))
            if path := next(chain(telling, _with_its_columns(folder, spec, options)), None):
                raise InputError(f"capabilities.{name}: {holds_secret(folder, path)}")


def _with_its_columns(folder: str, spec: TableSpec, options: SourceOptions) -> Iterator[Path]:
    """No bundle records the files that were fed, so their tops must give them away."""
    if not _hides_some(spec, options):
        return
    names = [list(spec.columns), *map(list, (options.types or {}).values())]
    headers = [parts("\n".join(one), options) for one in names]
    layouts = [one for one in _layouts(spec, options) if _is_telling(one, options)]
    with connect() as database:
        for path in sorted(Path(folder).rglob("*")):
            if path.is_file() and not path.is_symlink():
                found = headings_in(database, path, options)
                if any(header <= found for header in headers if header) or any(
                    starts_with_rows(path, columns, options) for columns in layouts
                ):
                    yield path


def _layouts(spec: TableSpec, options: SourceOptions) -> list[dict[str, Column]]:
    """The columns of each file that the table is read from."""
    if not options.select:
        return [spec.columns]
    files = (options.types or {}).values()
    return [{name: Column(type=kind) for name, kind in one.items()} for one in files]


def _is_telling(columns: dict[str, Column], options: SourceOptions) -> bool:
    """Any lines of text would pass for some rows of text."""
    is_typed = any(column.type not in ("text", "category") for column in columns.values())
    return len(options.columns or columns) > 1 and (is_typed or options.columns is not None)


def _hides_some(spec: TableSpec, options: SourceOptions) -> bool:
    is_hidden = any(column.forbidden for column in spec.columns.values())
    return bool(is_hidden or options.select or options.skip_rows_without_person)


def _held(lookup: Lookup, folder: str) -> Iterator[Path]:
    """The file, if the folder has any of it; and copies, since it may have moved after the seal."""
    root, sealed = Path(folder).resolve(), Path(os.fsdecode(lookup.path))
    if path := _found(lookup):
        path = path.resolve()
        if path.is_relative_to(root) or root.is_relative_to(path):
            yield path
    namesakes = root.rglob(glob.escape(sealed.name))
    yield from (one for one in namesakes if not one.is_symlink() and _hash(one) == lookup.hash)


def _is_sealed_whole(path: Path, spec: TableSpec, options: SourceOptions) -> bool:
    if _hides_some(spec, options):
        return False
    with connect() as database:
        (source,) = open_tables(database, path, options, spec.columns).values()
        # A workbook may have other sheets.
        return not isinstance(source, Sheet) and len(source.headings) <= len(spec.columns)


def _found(lookup: Lookup) -> Path | None:
    """A fold is given no files, so it looks where the seal found them, or else in this folder."""
    sealed = Path(os.fsdecode(lookup.path))
    return next(filter(Path.exists, (sealed, Path(sealed.name))), None)


def _as_it_is(path: Path) -> Lookup:
    return Lookup(os.fsencode(path.absolute()), _hash(path))


def _hash(path: Path) -> bytes:
    state = hashlib.sha256()
    with file_errors(path):
        for part in filter(Path.is_file, [path, *sorted(path.rglob("*"))]):
            with part.open("rb") as file:
                # A folder of Parquet files may hold values in its names.
                state.update(os.fsencode(part.relative_to(path)))
                state.update(hashlib.file_digest(file, "sha256").digest())
    return state.digest()

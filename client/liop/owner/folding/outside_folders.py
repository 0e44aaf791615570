"""Keeps a table's files out of the folders that logic may read as they are."""

import contextlib
import glob
import os
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from liop.owner.folders import holds_secret
from liop.owner.folding.lookups import find, hash_of
from liop.owner.notes import Lookup, Notes
from liop.owner.reading import SourceOptions
from liop.owner.reading.database import Database, connect
from liop.owner.reading.headings import headings_in, parts, starts_with_rows
from liop.owner.reading.opening import open_tables
from liop.owner.reading.workbook import Sheet
from liop_protocol.errors import InputError
from liop_protocol.stored.dataset import TableSpec
from liop_protocol.stored.dictionary import Column
from liop_protocol.stored.policy import Policy


def require_outside_folders(notes: Notes, policy: Policy) -> None:
    """Logic would read in a table's file whatever the policy keeps out of the table."""
    for name, capability in policy.capabilities.items():
        for table, spec in policy.tables.items():
            options = SourceOptions.from_table(notes.sources[table], "the bundle's notes")
            own, folder = notes.lookups.get(table, {}).values(), capability.folder
            held = (one for file in own for one in _held(file, folder))
            telling = (one for one in held if not _is_sealed_whole(one, spec, options))
            if path := next(chain(telling, _with_its_columns(folder, spec, options)), None):
                raise InputError(
                    f"capabilities.{name}: {holds_secret(folder, path)}. "
                    f"It looks like a file of the table {table}"
                )


def _with_its_columns(folder: str, spec: TableSpec, options: SourceOptions) -> Iterator[Path]:
    """No bundle records the files that were fed, so their tops must give them away."""
    hides_some = _hides_some(spec, options)
    names = [list(spec.columns), *map(list, (options.types or {}).values())]
    headers = list(filter(None, (parts("\n".join(one), options) for one in names)))
    layouts = [one for one in _layouts(spec, options) if hides_some and _is_telling(one, options)]

    def is_given_away(database: Database, path: Path) -> bool:
        found = headings_in(database, path, options)
        if not any(header <= found for header in headers):
            return any(starts_with_rows(path, columns, options) for columns in layouts)
        with contextlib.suppress(InputError):  # it only mentions those names
            return hides_some or _has_more_columns(database, path, spec, options)
        return False

    with connect() as database:
        for path in sorted(Path(folder).rglob("*")):
            if path.is_file() and not path.is_symlink() and is_given_away(database, path):
                yield path


def _has_more_columns(
    database: Database, path: Path, spec: TableSpec, options: SourceOptions
) -> bool:
    (source,) = open_tables(database, path, options, spec.columns).values()
    return len(source.headings) > len(source.positions(spec.columns))


def _layouts(spec: TableSpec, options: SourceOptions) -> list[dict[str, Column]]:
    """The columns of each file that the table is read from."""
    if not options.select:
        return [spec.columns]
    files = (options.types or {}).values()
    return [{name: Column(type=kind) for name, kind in one.items()} for one in files]


def _is_telling(columns: dict[str, Column], options: SourceOptions) -> bool:
    """Many a log would pass for rows of text, or for a word and a number."""
    is_typed = any(column.type not in ("text", "category") for column in columns.values())
    return len(options.columns or ()) > 1 or (is_typed and len(columns) > 2)


def _hides_some(spec: TableSpec, options: SourceOptions) -> bool:
    is_hidden = any(column.forbidden for column in spec.columns.values())
    return bool(is_hidden or options.select or options.skip_rows_without_person)


def _held(lookup: Lookup, folder: str) -> Iterator[Path]:
    """The file, if the folder has any of it; and copies, since it may have moved after the seal."""
    root, sealed = Path(folder).resolve(), Path(os.fsdecode(lookup.path))
    if path := find(lookup):
        path = path.resolve()
        if path.is_relative_to(root) or root.is_relative_to(path):
            yield path
    namesakes = root.rglob(glob.escape(sealed.name))
    yield from (one for one in namesakes if not one.is_symlink() and hash_of(one) == lookup.hash)


def _is_sealed_whole(path: Path, spec: TableSpec, options: SourceOptions) -> bool:
    if _hides_some(spec, options):
        return False
    with connect() as database:
        (source,) = open_tables(database, path, options, spec.columns).values()
        # A workbook may have other sheets.
        return not isinstance(source, Sheet) and len(source.headings) <= len(spec.columns)

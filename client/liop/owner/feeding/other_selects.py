"""A delivery's `select` must leave out what the sealed one does, and lose no file's rows."""

import functools
import json
import logging
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from liop.owner.folding.lookups import find, hash_of
from liop.owner.notes import MAIN_FILE, Notes
from liop.owner.reading import stored_options
from liop.owner.reading.across_rows import all_nodes, files_read, parsed_or_none, unread_files
from liop.owner.reading.database import connect
from liop.owner.reading.opening import paths_of
from liop.owner.reading.options import Data, table_name
from liop.owner.reading.selection import left_out_note
from liop.owner.reading.unmatched_rows import count_rows
from liop.owner.tables import TablesData, data_by_table
from liop_protocol.errors import InputError
from liop_protocol.stored.policy import Policy


def require_all_read(data: TablesData, policy: Policy, notes: Notes | None) -> None:
    """Whoever feeds `*.csv` may delete those files afterwards."""
    sources = {name: stored_options(policy, name) for name in policy.tables}
    given = data_by_table(data, sources)
    for path in () if isinstance(data, Mapping) else paths_of(data):
        require_no_other_table(path, given, notes)
    for table, own in given.items():
        stems, select = [table_name(path) for path in paths_of(own)], sources[table].select
        if select and (unread := unread_files(select, stems)):
            raise InputError(
                f"the `select` of {table} does not read {', '.join(unread)}, so nothing was "
                "stored. Give only the files that it reads"
            )


def require_no_other_table(path: Path, fed: Collection[str], notes: Notes | None) -> None:
    for table, own in notes.lookups.items() if notes else ():
        main = Path(os.fsdecode(own[MAIN_FILE].path)) if MAIN_FILE in own else None
        if table not in fed and main and table_name(main).lower() == table_name(path).lower():
            others = "".join(f", with {stem}" for stem in sorted(own.keys() - {MAIN_FILE}))
            raise InputError(
                f"{path} also brings the rows of {table}{others}, which this would not feed. Feed "
                "it with all files that it needs, or name the one table that you mean with --table"
            )


def note_unsealed_rows(path: Path, table: str, notes: Notes) -> None:
    """Before a file's rows are passed over, where nothing was fed."""
    if table not in notes.fed_tables and _is_as_sealed(path, table, notes) is False:
        logging.getLogger("liop").warning(
            f"{path} has changed since it was sealed, and --from-end passes over the rows that "
            "came meanwhile. Feed those as a file, or seal again first"
        )


def notes_on_sealed_files(tables: Mapping[str, Data], notes: Notes) -> Iterator[str]:
    for table, own in tables.items():
        if any(_is_as_sealed(path, table, notes) for path in paths_of(own)):
            yield f"{table} was sealed from this very file, so its rows may now count twice"


def _is_as_sealed(path: Path, table: str, notes: Notes) -> bool | None:
    """None unless the table's rows were sealed from this path."""
    sealed = notes.lookups.get(table, {}).get(MAIN_FILE)
    if sealed and (place := find(sealed)) and place.resolve() == path.resolve():
        return hash_of(path) == sealed.hash
    return None


def check_joins(data: TablesData, policy: Policy, notes: Notes, *, skips: bool) -> Iterator[str]:
    """Yields how many rows each `select` over several files leaves out."""
    sources = {name: stored_options(policy, name) for name in policy.tables}
    for table, own in data_by_table(data, sources).items():
        options, stems = sources[table], {table_name(path).lower() for path in paths_of(own)}
        lists = {stem for stem, _ in notes.lookup_hashes(table)}
        mains = {options.rows_from.lower()} if options.rows_from else stems - lists
        if not options.select or len(stems) < 2 or len(mains) != 1:
            continue
        (main,) = mains
        rows, kept, unmatched = count_rows(own, policy.tables[table], options, main, stems - mains)
        if unmatched and not skips:
            raise InputError(
                f"{main} has rows that the `select` would lose ({unmatched:,} of them), because a "
                "file that it joins lacks their keys, or they have none, so nothing was stored. "
                "Fill those in, or seal all rows from your "
                "own copy with that file brought up to date and --drop-fed-rows. To feed "
                "only the other rows, pass --skip-unmatched-rows"
            )
        yield from left_out_note(main, rows, kept)


def types_if_same(table: str, sealed: dict[str, Any], select: str) -> dict[str, Any]:
    """The key `types` for a `select` that is the sealed one, but for its only file's name."""
    if _shape(select) != _shape(sealed["select"]):
        raise InputError(
            f"--select would take the place of the `select` that {table} was sealed with, and "
            "could let in rows or values that the seal left out. Leave it out, and feed one file "
            "at a time under any name. If these rows are final as they are, pass "
            "--unsafe-allow-other-select"
        )
    types = sealed.get("types") or {}
    if len(types) == len(stems := files_read(select) or ()) == 1:
        types = dict(zip(stems, types.values(), strict=True))
    return {"types": types} if types else {}


@functools.lru_cache
def _shape(select: str) -> str:
    with connect() as database:
        if not (query := parsed_or_none(database, select)):
            return select
    stems = files_read(select) or frozenset()
    for node in all_nodes(query) if len(stems) == 1 else ():
        if node["type"] == "BASE_TABLE" and node["table_name"].lower() in stems:
            node |= {"table_name": "", "qualified_name": None}
        elif node["type"] == "COLUMN_REF" and node["column_names"][0].lower() in stems:
            node["column_names"] = node["column_names"][-1:]
    return re.sub(r'"query_location\w*": \d+', "", json.dumps(query))

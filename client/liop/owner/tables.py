"""Reads each of a policy's tables from its own file, and finds whose each row is."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from msgspec.structs import replace

from liop import extras
from liop.key_columns import whose_column
from liop.owner.reading import Data, SourceOptions, read_table, stored_options
from liop.owner.reading.options import (
    Loss,
    NoRowsError,
    NothingKeptError,
    PickedByOrderError,
    plain_name,
    table_name,
)
from liop.owner.reading.source_keys import OF_ONE_SELECT
from liop_protocol import limits
from liop_protocol.errors import InputError
from liop_protocol.stored.dataset import TableSpec
from liop_protocol.stored.manifest import Manifest, dataset_id
from liop_protocol.stored.policy import Policy, Tool
from liop_protocol.stored.table import Table, arrays, has_strings
from liop_protocol.unmeasured.trusted.secret_key import SecretKey

if TYPE_CHECKING:
    from liop.owner.links import Gone

# Files are matched to tables by their names. A mapping names the tables itself.
TablesData: TypeAlias = Data | Mapping[str, Data]
# Gives one array of a table that is in service: its table's name, then its own.
SealedArray = Callable[[str, str], bytes]


@dataclass
class Read:
    tables: dict[str, Table[memoryview]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # For each table: the keys of [source] with which later rows are read as these were.
    sources: dict[str, dict[str, Any]] = field(default_factory=dict)
    losses: list[Loss] = field(default_factory=list)


def pseudonym_key(owner: SecretKey, dataset_name: str) -> bytes:
    """One for all tables and versions, so that an id has the same pseudonym everywhere."""
    return owner.derive("pseudonym key", dataset_id(owner.public_bytes, dataset_name))


def reading_policy(
    manifest: Manifest, sources: Mapping[str, dict[str, Any]] | None = None
) -> Policy:
    """As much of the policy as reading needs. All of that is public, but for `sources`."""
    whole = {
        name: replace(spec, max_rows=min(limits.MAX_ROWS, spec.max_rows * len(manifest.shards)))
        for name, spec in manifest.dataset.private_tables.items()
        if manifest.shards and spec.max_rows
    }
    return Policy(
        version=2 if len(manifest.tables) > 1 else 1,
        dataset=replace(manifest.dataset, tables=manifest.tables | whole),
        tools={tool.mode: Tool(mode=tool.mode) for tool in manifest.tools.values()},
        budget=manifest.budget,
        table_sources=dict(sources or {}),
    )


def with_source(sealed: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that are given go first."""
    is_other = given.get("select", sealed.get("select")) != sealed.get("select")
    dropped = OF_ONE_SELECT if is_other else ()
    merged = {**{key: sealed[key] for key in sealed if key not in dropped}, **given}
    if given.get("skipped_hashes") == () and "skipped_hashes" in sealed:  # only the seal knew them
        merged["skipped_hashes"] = sealed["skipped_hashes"]
    return merged


def require_people_apart(
    policy: Policy, tables: Iterable[str], options: SourceOptions | None = None
) -> None:
    """A private tool protects a person only if nobody else's rows depend on theirs."""
    for name in tables if policy.has_mode("private") else ():
        spec, given = policy.tables[name], options.to_table() if options else {}
        source = with_source(stored_options(policy, name).to_table(), given)
        if spec.public or "select" not in source or source.get("unsafe_trust_select"):
            continue
        from liop.owner.reading.across_people import part_across_people  # DuckDB is slow to import

        if part := part_across_people(source["select"], whose_column(spec)):
            raise InputError(
                f"the `select` of {name} has {part}. One person's rows could then depend on "
                "another's, which voids a private tool's guarantee. Work within each person, and "
                "leave the rest to queries. If you have checked that no row depends on anybody "
                "else, set `unsafe_trust_select = true` beside the `select`, or pass "
                "--unsafe-trust-select"
            )


def read_tables(
    data: TablesData,
    policy: Policy,
    owner: SecretKey,
    options: SourceOptions | None = None,
    *,
    sealed: SealedArray | None = None,
    replaces: bool = False,
    gone: "Gone | None" = None,
) -> Read:
    """With `sealed`, the rows are to be fed, and `data` may leave tables out."""
    extras.require("owner", "duckdb")
    from liop.owner import links  # NumPy is slow to import
    from liop.owner.left_out_people import require_left_out_everywhere, second_copies

    key, read = pseudonym_key(owner, policy.dataset.name), Read()
    merged = {name: stored_options(policy, name).overridden_by(options) for name in policy.tables}
    given = data_by_table(data, merged)
    if not sealed and (absent := [name for name in policy.tables if name not in given]):
        raise InputError(f"no file is named after the table {', '.join(absent)}")
    if sealed and (public := given.keys() - policy.dataset.private_tables.keys()):
        raise InputError(f"{min(public)} is a public table, which only a new seal changes")
    is_delivery = bool(sealed) and not replaces
    emptied, again = [], second_copies(given, merged)
    for name in filter(given.__contains__, policy.tables):
        source = read.sources[name] = merged[name].to_table()
        try:
            read.tables[name], own = read_table(
                given[name],
                policy,
                pseudonym_key=key,
                options=options,
                table=name,
                settled=source,
                is_delivery=is_delivery,
            )
        except PickedByOrderError:
            require_people_apart(policy, [name], options)  # which says more, if it applies
            raise
        except NothingKeptError as error:
            if not sealed or replaces:
                raise
            read.warnings.append(f"table {name!r} gets no row: {error}")
            continue
        except NoRowsError as error:
            if replaces or not sealed:
                require_meant_empty(error, given[name], policy.tables[name], merged[name])
                read.tables[name] = empty_table(policy.tables[name])
                emptied.append(error)
            # Under a private tool, a delivery that does not come would show that nobody did.
            elif not policy.has_mode("private"):
                raise
            read.warnings.append(str(error))
            continue
        read.losses += (note for note in own if isinstance(note, Loss))
        read.warnings += [f"table {name!r}: {note}" for note in own] if len(merged) > 1 else own
    tables = read.tables
    if emptied and not any(tables[one].rows for one in tables if not policy.tables[one].public):
        raise emptied[0]
    require_left_out_everywhere(
        again, merged, policy, key, lambda: [tables], is_delivery=is_delivery
    )
    for name, people in links.people_of_linked_rows(
        tables, policy.dataset, sealed, replaces=replaces, gone=gone
    ).items():
        values = {**tables[name].values, **people.arrays}
        tables[name] = dataclasses.replace(tables[name], values=values, people=people.count)
    if policy.has_mode("private") and policy.version > 1:
        read.warnings += links.check_keys(tables, policy.dataset)
    return read


def require_meant_empty(
    error: NoRowsError, data: Data, spec: TableSpec, options: SourceOptions
) -> None:
    """A file that was cut off must not pass for a table that everybody has left."""
    from liop.owner.reading.opening import can_be_read_again, paths_of  # DuckDB is slow to import
    from liop.owner.reading.source import folded

    if not can_be_read_again(data):
        raise InputError(f"{error}, and may have been read already. For no rows, give []")
    headings = set(filter(None, map(folded, error.headings)))
    if options.select:
        known = folded(" ".join([options.select, *spec.columns]))
        has_header = any(heading in known for heading in headings)
    else:
        has_header = headings.issuperset(map(folded, spec.columns))
    if spec.public or (paths_of(data) and not has_header):
        raise error


def empty_table(spec: TableSpec) -> Table[memoryview]:
    texts = [name for name, column in spec.columns.items() if has_strings(column)]
    values = dict.fromkeys(arrays(spec), memoryview(b""))
    return Table(0, 0, values, dict.fromkeys(texts, memoryview(b"[]")))


def table_for(path: Path, tables: Sequence[str]) -> str | None:
    stem = plain_name(table_name(path))
    return next((name for name in tables if plain_name(name) == stem), None)


def data_by_table(data: TablesData, sources: Mapping[str, SourceOptions]) -> dict[str, Data]:
    names = ", ".join(sources)
    if isinstance(data, Mapping) and data and data.keys() <= sources.keys():
        return dict(data)
    if len(sources) == 1:
        return {next(iter(sources)): cast(Data, data)}
    if isinstance(data, Mapping) and data:
        raise InputError(
            f"{min(map(str, data.keys() - sources.keys()))} is none of the tables {names}"
        )
    listed = [data] if isinstance(data, str | os.PathLike) else data
    if not isinstance(listed, Sequence) or not all(
        isinstance(item, str | os.PathLike) for item in listed
    ):
        raise InputError(
            f"give files named after the tables {names}, "
            "or a mapping from those names to rows or data frames"
        )
    found: dict[str, list[Path]] = {}
    for path in map(Path, cast(Sequence[str], listed)):
        takers = {name for name, source in sources.items() if _is_selected(path, source)}
        own = table_for(path, list(sources))
        if own and not (takers and sources[own].select):
            if own in found and not sources[own].select:
                raise InputError(f"two files are named after the table {own}")
            takers.add(own)
        if not takers:
            raise InputError(f"{path} is named after none of the tables {names}")
        for name in takers:
            found.setdefault(name, []).append(path)
    # A file that a SELECT only looks things up in is no delivery for that SELECT's table.
    return {
        name: paths
        for name, paths in found.items()
        if len(paths) >= len(sources[name].types or ())
        or any(table_for(path, list(sources)) in (name, None) for path in paths)
    }


def _is_selected(path: Path, source: SourceOptions) -> bool:
    stem = table_name(path).lower()
    if source.select and source.types:
        return stem in map(str.lower, source.types)
    return bool(re.search(rf"(?<!\w){re.escape(stem)}(?!\w)", (source.select or "").lower()))

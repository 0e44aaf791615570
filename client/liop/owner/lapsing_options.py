"""A filter or a way of reading that one seal had must not lapse in the next by being left out."""

import json
from collections.abc import Mapping
from typing import Any

from liop import extras
from liop.owner.reading import SourceOptions, stored_options
from liop.owner.reading.source_keys import MAY_LAPSE
from liop.owner.shared_filters import filter_of
from liop_protocol.errors import InputError
from liop_protocol.keys import digest
from liop_protocol.stored.policy import Policy

# By table and key of [source]: what a seal would fall back on if the key were left out.
# It is a hash, because a `select` may name people.
Fallbacks = dict[str, dict[str, str]]

_NOTHING = ""
_FILTER = "select_filter"  # beside those keys: the columns by which a --select chose rows


def fallbacks(policy: Policy, options: SourceOptions | None) -> Fallbacks:
    """For each flag that differs from the policy, and for a `select` wherever it is given."""
    found = {}
    for table in policy.tables:
        stored = stored_options(policy, table).to_table()
        own = {"select": _NOTHING} if "select" in stored else {}
        for key, value in (options.to_table() if options else {}).items():
            if key not in MAY_LAPSE and value != stored.get(key):
                own[key] = _mark(stored.get(key))
        if options and options.select and options.select != stored.get("select"):
            extras.require("owner", "duckdb")
            own[_FILTER] = json.dumps(sorted(filter_of(options.select).columns))
        found[table] = own
    return found


def selects_in(sources: Mapping[str, Mapping[str, Any]]) -> Fallbacks:
    """A bundle's notes do not say which of the other keys were flags."""
    return {
        table: {"select": _NOTHING} if "select" in own else {} for table, own in sources.items()
    }


def refuse_lapses(last: Fallbacks, policy: Policy, options: SourceOptions | None) -> None:
    given = options.to_table() if options else {}
    for table in policy.tables if "select" in given else ():
        _require_filter_kept(table, stored_options(policy, table).select, given["select"])
    new_tables = [table for table in policy.tables if table not in last]
    for earlier, keys in last.items():
        for table in [earlier] if earlier in policy.tables else new_tables:  # it may be renamed
            stored = stored_options(policy, table).to_table()
            for key, fallback in keys.items():
                if (
                    key != _FILTER
                    and key not in given
                    and _mark(stored.get(key)) in (fallback, _NOTHING)
                ):
                    raise InputError(
                        f"{earlier} was last sealed with a `{key}` that this seal lacks, so other "
                        "rows or values could be sealed. Give it again, as a flag or under "
                        "[source] in the policy. To go without it, pass --unsafe-forget-options"
                    )
            if _FILTER in keys and (select := (stored | given).get("select")):
                _require_tested(earlier, json.loads(keys[_FILTER]), select)


def _require_tested(table: str, columns: list[str], select: str) -> None:
    if lost := [name for name in columns if name not in filter_of(select).columns]:
        raise InputError(
            f"the last --select chose the rows of {table} by {', '.join(lost)}, and this seal does "
            "not. Keep that filter. To go without it, pass --unsafe-forget-options"
        )


def _require_filter_kept(table: str, stored: str | None, given: str) -> None:
    """A --select that is meant to unite some files takes the place of the policy's."""
    if stored is None:
        return
    extras.require("owner", "duckdb")
    from liop.owner.reading.across_rows import keeps_order  # DuckDB is slow to import

    old, new = filter_of(stored), filter_of(given)
    # A single file may come under any name.
    lists = old.files - new.files if len(old.files) > 1 and not keeps_order(stored) else set()
    if lost := sorted((old.columns - new.columns) | lists):
        raise InputError(
            f"the policy chooses the rows of {table} by {', '.join(lost)}, and --select would take "
            "its place without that. Put it in the flag too, or edit the policy. To go without "
            "it, pass --unsafe-forget-options"
        )


def _mark(value: object) -> str:
    if value is None:
        return _NOTHING
    return digest("source option", json.dumps(value, sort_keys=True).encode()).hex()

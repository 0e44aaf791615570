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
_FILTER = "select_filter"  # beside those keys: the columns and lists by which a --select chose rows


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
            own[_FILTER] = json.dumps(_chosen_by(options.select))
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
        # A --select that is meant to unite some files takes the place of the policy's.
        if own := stored_options(policy, table).select:
            _require_filter_kept("the policy", table, _chosen_by(own), given["select"])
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
                _require_filter_kept(
                    "the last --select", earlier, json.loads(keys[_FILTER]), select
                )


def _chosen_by(select: str) -> list[str]:
    extras.require("owner", "duckdb")
    from liop.owner.reading.across_rows import keeps_order  # DuckDB is slow to import

    found = filter_of(select)
    # A single file may come under any name.
    lists = found.files if len(found.files) > 1 and not keeps_order(select) else set()
    return sorted(found.columns | lists)


def _require_filter_kept(chooser: str, table: str, names: list[str], select: str) -> None:
    new = filter_of(select)
    if lost := [name for name in names if name not in new.columns | new.keys | new.files]:
        raise InputError(
            f"{chooser} chooses the rows of {table} by {', '.join(lost)}, and this seal's SELECT "
            "would take its place without that. Keep that filter. To go without it, pass "
            "--unsafe-forget-options"
        )


def _mark(value: object) -> str:
    if value is None:
        return _NOTHING
    return digest("source option", json.dumps(value, sort_keys=True).encode()).hex()

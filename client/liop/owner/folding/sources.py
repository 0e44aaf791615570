"""Stored rows cannot be read again, so a stricter [source] would leave them all as they are."""

import json
from collections.abc import Mapping
from typing import Any

from liop.owner.reading import SourceOptions
from liop.owner.reading.source_keys import MAY_CHANGE
from liop_protocol.errors import InputError


def changed_key(sealed: dict[str, Any], given: dict[str, Any]) -> str | None:
    """A key with which `given` would have chosen other rows, or read other values."""
    before = SourceOptions.from_table(sealed, "the bundle's notes").to_table()
    after = SourceOptions.from_table(given, "the policy's [source]").to_table()
    keys = (key for key in after if key not in MAY_CHANGE)
    return next((key for key in keys if not _is_same(key, before.get(key), after[key])), None)


def _is_same(key: str, old: Any, new: Any) -> bool:
    if key == "types":  # those that the seal took from the rows leave out unused columns
        return all(
            kind == (old or {}).get(file, {}).get(column, kind)
            for file, kinds in new.items()
            for column, kind in kinds.items()
        )
    if isinstance(new, dict):
        return new.items() <= (old or {}).items()
    return new == old or not (new or old)


def require_same_ids(table: str, sealed: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """Also for a bundle that recorded no [source], whose ids were read as they are."""
    if (was_loose := sealed.get("loose_ids") or False) != (given.get("loose_ids") or False):
        raise InputError(
            f"the stored rows of {table} were read with another `loose_ids` than the policy has, "
            f"so one person could get two pseudonyms. Set loose_ids = {json.dumps(was_loose)} in "
            "[source], or seal all rows from your own copy with `liop seal --drop-fed-rows`"
        )

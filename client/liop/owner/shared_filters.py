"""A filter on the table of people, such as one on consent, does not reach the other tables."""

import re

from liop.owner.drafting import names
from liop.owner.reading import stored_options
from liop_protocol.errors import InputError
from liop_protocol.stored.policy import Policy

_DROPS_ROWS = re.compile(r"(?i)\b(where|join|qualify|having|except|intersect)\b")


def require_filters_shared(policy: Policy) -> None:
    """It goes by the policy alone, since the first person to say no may be fed later."""
    tables = {name: spec for name, spec in policy.dataset.private_tables.items() if spec.person}
    has_events = any(spec.max_rows_per_person > 1 for spec in tables.values())
    for name, spec in tables.items():
        own = stored_options(policy, name)
        is_of_people = names.is_table_of_people(name) or (
            has_events and spec.max_rows_per_person == 1
        )
        if not (is_of_people and _DROPS_ROWS.search(own.select or "")):
            continue
        for other in (one for one in tables if one != name):
            options = stored_options(policy, other)
            shared = _files(own.select) & _files(options.select) - {other.lower()}
            if not (shared or options.keep_other_people):
                raise InputError(
                    f"the `select` of {name} may leave people out, and their rows of {other} would "
                    f"be sealed all the same. Under [tables.{other}.source], give a `select` that "
                    "goes by the same files; or, to keep those rows, keep_other_people = true"
                )


def _files(select: str | None) -> set[str]:
    if not select:
        return set()
    from liop.owner.reading.across_rows import all_nodes, parsed_or_none  # DuckDB is slow to import
    from liop.owner.reading.database import connect

    with connect() as database:
        nodes = all_nodes(parsed_or_none(database, select) or {})
        return {one["table_name"].lower() for one in nodes if one["type"] == "BASE_TABLE"}

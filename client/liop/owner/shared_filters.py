"""A filter on one table, such as one on consent, does not reach the other tables."""

import functools
import re
from typing import NamedTuple

from liop.owner.reading import stored_options
from liop_protocol.errors import InputError
from liop_protocol.stored.policy import Policy

_CONDITIONS = ("where_clause", "having", "qualify", "condition")
_LEFT_JOIN = re.compile(r"(?i)\bleft\s+(outer\s+)?join\b")
_NEGATES = re.compile(r"(?i)\b(anti|not|except|null)\b|<>|!=")
_DROPS_ROWS = re.compile(r"(?i)\b(where|join|qualify|having|except|intersect)\b")


class Filter(NamedTuple):
    """The files that a SELECT reads, and what stands in its conditions."""

    files: set[str]
    columns: set[str]
    constants: set[str]


def require_filters_shared(policy: Policy) -> None:
    """It goes by the policy alone, since the first person to say no may be fed later."""
    tables = {name: spec for name, spec in policy.dataset.private_tables.items() if spec.person}
    persons = {str(spec.person).lower() for spec in tables.values()}
    for name in tables:
        select = stored_options(policy, name).select or ""
        if not _may_drop_rows(select):
            continue
        for other in (one for one in tables if one != name):
            options = stored_options(policy, other)
            # A filter that only looks for people in the other's file leaves none of those out.
            own = options.select or (None if _NEGATES.search(select) else f'FROM "{other}"')
            if not (
                options.keep_other_people or _repeats_filter(own, select, name, other, persons)
            ):
                raise InputError(
                    f"the `select` of {name} may leave people out, and their rows of {other} would "
                    f"be sealed all the same. Under [tables.{other}.source], give a `select` with "
                    "the same filter; or, to keep those rows, keep_other_people = true"
                )


def _may_drop_rows(select: str) -> bool:
    return bool(_DROPS_ROWS.search(_LEFT_JOIN.sub("", select)))


def _repeats_filter(
    select: str | None, filtering: str, table: str, other: str, persons: set[str]
) -> bool:
    """Whether it names the other files that the filter reads, and its columns and constants."""
    if not select:
        return False
    own, wanted = filter_of(select), filter_of(filtering)
    lists = wanted.files - {table.lower()}
    if lists - {other.lower()} and not _may_drop_rows(select):
        return False
    is_tested = wanted.columns - persons <= own.columns and wanted.constants <= own.constants
    return is_tested and (lists or wanted.files) <= own.files


@functools.lru_cache
def filter_of(select: str) -> Filter:
    from liop.owner.reading.across_rows import all_nodes, parsed_or_none  # these are slow
    from liop.owner.reading.database import connect

    with connect() as database:
        nodes = [*all_nodes([parsed_or_none(database, select)])]
    parts = [*all_nodes([one.get(key) for one in nodes for key in _CONDITIONS])]
    return Filter(
        {one["table_name"].lower() for one in nodes if one["type"] == "BASE_TABLE"},
        {one["column_names"][-1].lower() for one in parts if one["type"] == "COLUMN_REF"},
        {repr(one["literal"]) for one in parts if one["type"] == "VALUE_CONSTANT"},
    )

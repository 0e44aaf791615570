"""A filter on one table, such as one on consent, does not reach the other tables."""

import functools
import re
from typing import NamedTuple

from liop.owner.reading import stored_options
from liop.owner.reading.options import CONDITIONS
from liop_protocol.errors import InputError
from liop_protocol.stored.policy import Policy

_LEFT_JOIN = re.compile(r"(?i)\bleft\s+(outer\s+)?join\b")
_NEGATES = re.compile(r"(?i)\b(anti|not|except|null)\b|<>|!=")
_DROPS_ROWS = re.compile(r"(?i)\b(where|join|qualify|having|except|intersect)\b")


class Filter(NamedTuple):
    """The files that a SELECT reads, and what stands in its conditions."""

    files: set[str]
    columns: set[str]
    constants: set[str]
    keys: set[str]  # those of USING


def require_filters_shared(policy: Policy) -> None:
    """It goes by the policy alone, since the first person to say no may be fed later."""
    tables = {name: spec for name, spec in policy.dataset.private_tables.items() if spec.person}
    persons = {str(spec.person).lower() for spec in tables.values()}
    for name in tables:
        select = stored_options(policy, name).select or ""
        if not (_may_drop_rows(select) or _is_joined_on(name, select)):
            continue
        for other in (one for one in tables if one != name):
            options = stored_options(policy, other)
            # A filter that only looks for people in the other's file leaves none of those out.
            own = options.select or (None if _NEGATES.search(select) else f'FROM "{other}"')
            if not (options.keep_other_people or _repeats_filter(own, select, name, persons)):
                raise InputError(
                    f"the `select` of {name} may leave people out, and their rows of {other} would "
                    f"be sealed all the same. Under [tables.{other}.source], give a `select` with "
                    "the same filter; or, to keep those rows, keep_other_people = true"
                )


def _may_drop_rows(select: str) -> bool:
    return bool(_DROPS_ROWS.search(_LEFT_JOIN.sub("", select)))


def _is_joined_on(table: str, select: str) -> bool:
    """As `patients` is in `agreed LEFT JOIN patients`, which takes only those who agreed."""
    if not _LEFT_JOIN.search(select):
        return False
    return table.lower() in filter_of(select).files - filter_of(select, must_drop=True).files


def _repeats_filter(select: str | None, filtering: str, table: str, persons: set[str]) -> bool:
    """Whether it names the other files that the filter reads, and its columns and constants."""
    if not select:
        return False
    own, wanted = filter_of(select, must_drop=True), filter_of(filtering)
    lists, columns = wanted.files - {table.lower()}, wanted.columns - persons
    is_tested = columns <= own.columns and wanted.constants <= own.constants
    # A WHERE may test the columns of a file that is only joined on.
    return is_tested and (lists or wanted.files) <= (filter_of(select) if columns else own).files


@functools.lru_cache
def filter_of(select: str, *, must_drop: bool = False) -> Filter:
    """With `must_drop`, it leaves out what a LEFT JOIN only adds."""
    from liop.owner.reading.across_rows import all_nodes, drop_left_joins, parsed_or_none  # slow
    from liop.owner.reading.database import connect

    with connect() as database:
        query = parsed_or_none(database, select)
    if query and must_drop:
        drop_left_joins(query)
    nodes = [*all_nodes([query])]
    parts = [*all_nodes([one.get(key) for one in nodes for key in CONDITIONS])]
    return Filter(
        {one["table_name"].lower() for one in nodes if one["type"] == "BASE_TABLE"},
        {one["column_names"][-1].lower() for one in parts if one["type"] == "COLUMN_REF"},
        {repr(one["literal"]) for one in parts if one["type"] == "VALUE_CONSTANT"},
        {name.lower() for one in nodes for name in one.get("using_columns", ())},
    )

"""A list that only adds columns stays as it was sealed, so a join to it loses new people's rows."""

import copy
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from liop.owner.drafting import names
from liop.owner.reading.across_rows import Node, all_nodes, parsed_or_none, unparsed
from liop.owner.reading.database import connect, identifier
from liop.owner.reading.opening import open_source
from liop.owner.reading.options import Data, NoRowsError, SourceOptions
from liop.owner.reading.source import folded
from liop_protocol.stored.dataset import TableSpec

# By the list's side: the join that keeps the other side's rows.
_KEEPING = {"right": "LEFT", "left": "RIGHT"}


def count_rows(
    data: Data, spec: TableSpec, options: SourceOptions, main: str, lists: Collection[str]
) -> tuple[int, int, int]:
    """The main file's rows, the result's, and those that outer joins would add."""
    with connect() as database:
        if not (inner := parsed_or_none(database, str(options.select))):
            return 0, 0, 0
        outer = _with_outer_joins(inner, _adding_columns(inner, spec, options, main), lists)
        counted = [identifier(main), *(f"({unparsed(database, one)})" for one in (inner, outer))]
        # Such rows are meant to be left out.
        blank = _key_columns(inner, options, main) if options.skip_rows_without_person else []
        tests = (f"{identifier(name)} IS NULL" for name in blank)
        counted.append(f"{identifier(main)} WHERE {' OR '.join(['false', *tests])}")
        counts = (f"(SELECT count(*) FROM {one})" for one in counted)
        counting = replace(options, select=f"VALUES ({', '.join(counts)})", rows_from=main)
        try:
            result = open_source(database, data, counting, {})
        except NoRowsError:
            return 0, 0, 0
        rows, kept, most, nobodys = map(int, database.row(result.query))
    return rows, kept, max(most - kept - nobodys, 0)


def _key_columns(query: Node, options: SourceOptions, main: str) -> list[str]:
    nodes = [*all_nodes([query])]
    keys = _names([one.get(part) for one in nodes for part in ("condition", "where_clause")])
    keys |= {folded(name) for one in nodes for name in one.get("using_columns", ())}
    own = (types for stem, types in (options.types or {}).items() if stem.lower() == main)
    return [name for name in next(own, ()) if folded(name) in keys and names.may_hold_ids(name)]


def _adding_columns(query: Node, spec: TableSpec, options: SourceOptions, main: str) -> set[str]:
    """The files that give the result more than their keys. Any other is a filter."""
    nodes = [query, *all_nodes(query)]
    taken = {*map(folded, spec.columns)} | _names([one.get("select_list") for one in nodes])
    taken -= _names([one.get("condition") for one in nodes])
    types: Mapping[str, set[str]] = {
        stem.lower(): set(map(folded, own)) for stem, own in (options.types or {}).items()
    }
    return {stem for stem, own in types.items() if taken & own - types.get(main, set())}


def _names(nodes: list[object]) -> set[str]:
    return {folded(one["column_names"][-1]) for one in all_nodes(nodes) if "column_names" in one}


def _with_outer_joins(query: Node, adding: set[str], lists: Collection[str]) -> Node:
    """A WHERE that tests a list still drops the rows that it lacks, as is meant."""
    query = copy.deepcopy(query)

    steps = {one["key"].lower(): one["value"]["query_node"] for one in query["cte_map"]["map"]}

    def is_list(side: Node) -> bool:
        nodes = [*all_nodes([side])]
        nodes += all_nodes([steps.get(one.get("table_name", "").lower()) for one in nodes])
        stems = {one["table_name"].lower() for one in nodes if one["type"] == "BASE_TABLE"}
        is_whole = not any(one.get("where_clause") for one in nodes)
        return is_whole and stems <= {*lists, *steps} and bool(stems & adding)

    for select in [one for one in all_nodes([query]) if one.get("where_clause")]:
        _join_by_where(select)
    for join in [one for one in all_nodes(query) if one.get("join_type") == "INNER"]:
        is_by_keys = all(map(_is_of_keys, _parts(join["condition"])))
        if is_by_keys and join["ref_type"] in ("REGULAR", "NATURAL"):
            sides = (kind for side, kind in _KEEPING.items() if is_list(join[side]))
            join["join_type"] = next(sides, "INNER")
    return query


def _join_by_where(select: Node) -> None:
    """`FROM a, b WHERE a.id = b.id` becomes a JOIN."""
    parts, join = _parts(select["where_clause"]), select["from_table"]
    if join.get("ref_type") == "CROSS" and (keys := [*filter(_is_of_keys, parts)]):
        join.update(ref_type="REGULAR", condition=_all_of(keys))
        select["where_clause"] = _all_of([one for one in parts if one not in keys])


def _parts(condition: Node | None) -> list[Node]:
    if condition and condition["type"] == "CONJUNCTION_AND":
        return [*condition["children"]]
    return [condition] if condition else []


def _all_of(parts: list[Node]) -> Node | None:
    whole = {"class": "CONJUNCTION", "type": "CONJUNCTION_AND", "alias": "", "children": parts}
    return whole if parts[1:] else next(iter(parts), None)


def _is_of_keys(test: Node) -> bool:
    return test["type"] == "COMPARE_EQUAL" and all(_names([test[side]]) for side in _KEEPING)

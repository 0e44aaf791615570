"""A list that only adds columns stays as it was sealed, so a join to it loses new people's rows."""

import copy
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from liop.owner.reading.across_rows import Node, all_nodes, parsed_or_none, unparsed
from liop.owner.reading.database import connect, identifier, literal
from liop.owner.reading.opening import open_source
from liop.owner.reading.options import Data, NoRowsError, SourceOptions, plain_name
from liop.owner.reading.source import folded
from liop_protocol.stored.dataset import TableSpec

_BY_KEYS = {"COLUMN_REF", "COMPARE_EQUAL", "CONJUNCTION_AND", "FUNCTION", "OPERATOR_CAST"}


def count_rows(
    data: Data, spec: TableSpec, options: SourceOptions, main: str, lists: Collection[str]
) -> tuple[int, int, int]:
    """The main file's rows, the result's, and those that outer joins would add."""
    with connect() as database:
        if not (inner := parsed_or_none(database, str(options.select))):
            return 0, 0, 0
        outer = _with_outer_joins(inner, _adding_columns(inner, spec, options, main), lists)
        person = spec.person if options.skip_rows_without_person else None
        plain = r"regexp_replace(lower(name), '[^\pL\d]', '', 'g')"
        named = f"COLUMNS(lambda name: {plain} = {literal(plain_name(person))})" if person else "*"
        counts = [f"(SELECT count(*) FROM {identifier(main)})"]
        for query in (inner, outer):
            counts.append(f"(SELECT count({named}) FROM ({unparsed(database, query)}))")
        counting = replace(options, select=f"VALUES ({', '.join(counts)})", rows_from=main)
        try:
            result = open_source(database, data, counting, {})
        except NoRowsError:
            return 0, 0, 0
        rows, kept, most = map(int, database.row(result.query))
    return rows, kept, most - kept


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

    def is_list(side: Node) -> bool:
        own = [one for one in all_nodes([side]) if one["type"] in ("BASE_TABLE", "SUBQUERY")]
        stems = {one.get("table_name", "").lower() for one in own}
        return stems <= {*lists} and bool(stems & adding)

    for join in (one for one in all_nodes(query) if one.get("join_type") == "INNER"):
        tests = {one["type"] for one in all_nodes([join["condition"]]) if "class" in one}
        if tests <= _BY_KEYS and join["ref_type"] in ("REGULAR", "NATURAL"):
            sides = [kind for kind in ("right", "left") if is_list(join[kind])]
            join["join_type"] = {"right": "LEFT", "left": "RIGHT"}[sides[0]] if sides else "INNER"
    return query

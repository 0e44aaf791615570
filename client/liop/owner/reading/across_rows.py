"""Finds the part of a SELECT by which one row of a file bears on another row of that file."""

import functools
import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from liop.owner.reading.database import Database, connect

Node = dict[str, Any]
# How often each file is read for one row of the result.
_Reads = Counter[str]

_PLAIN_JOINS = ("REGULAR", "NATURAL", "CROSS", "DEPENDENT")
_MAKE_ROWS_OF_ARGUMENTS = {"unnest", "range", "generate_series", "json_each", "json_tree"}


class _AcrossRowsError(Exception):
    """Names the part of the SELECT."""


@functools.lru_cache
def part_across_rows(select: str) -> str | None:
    return first_part(select, lambda database, _: Walk(database))


def first_part(select: str, walk: Callable[[Database, Node], "Walk"]) -> str | None:
    with connect() as database:
        try:
            query = parsed(database, select)
            walk(database, query).reads(query, {})
        except _AcrossRowsError as error:
            return str(error)
    return None


def main_file(select: str) -> str | None:
    """The file whose rows a SELECT plainly chooses from, in lower case."""
    with connect() as database:
        if not (query := parsed_or_none(database, select)):
            return None
    table = query.get("from_table", {})
    while table.get("join_type") in ("LEFT", "SEMI", "ANTI"):
        table = table["left"]
    name = table.get("table_name", "").lower()
    steps = {entry["key"].lower() for entry in query["cte_map"]["map"]}
    return name if name and name not in steps else None


@functools.lru_cache
def files_read(select: str) -> frozenset[str] | None:
    """Their stems in lower case, unless its form hides them."""
    with connect() as database:
        if not (query := parsed_or_none(database, select)):
            return None
    nodes = [query, *all_nodes(query)]
    if any(one.get("function_name", "").startswith("query") for one in nodes):
        return None
    read = [one["table_name"].lower() for one in nodes if one["type"] == "BASE_TABLE"]
    steps = {
        entry["key"].lower(): entry
        for one in filter(is_query, nodes)
        for entry in one["cte_map"]["map"]
    }
    # A step may be named after the file that it reads.
    return frozenset(
        stem
        for stem in read
        if stem not in steps
        or any(one.get("table_name", "").lower() == stem for one in all_nodes(steps[stem]))
    )


def unread_files(select: str, stems: Collection[str]) -> list[str]:
    read = files_read(select) if len(stems) > 1 else None
    return [] if read is None else [stem for stem in stems if stem.lower() not in read]


def drop_left_joins(query: Node) -> None:
    """Takes out their right sides, unless a test for NULL may make a filter of them."""
    nodes = [query, *all_nodes(query)]
    tested = all_nodes([one.get("where_clause") for one in nodes])
    if any(one["type"] in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL") for one in tested):
        return
    for join in (one for one in nodes if one.get("join_type") == "LEFT"):
        join.update(right=None, condition=None)
    read = {one["table_name"].lower() for one in all_nodes(query) if one["type"] == "BASE_TABLE"}
    for steps in (one["cte_map"] for one in nodes if is_query(one)):
        steps["map"] = [entry for entry in steps["map"] if entry["key"].lower() in read]


def keeps_order(select: str) -> bool:
    """Whether it only filters, changes and unites rows, which then stay in the files' order."""

    def reorders(query: Node) -> bool:
        return any(
            reorders(node) if is_query(node) else node["type"] == "JOIN" or "subquery_type" in node
            for node in own_nodes(query)
        ) or bool(query["modifiers"])

    with connect() as database:
        return part_across_rows(select) is None and not reorders(parsed(database, select))


def picks_among_matches(select: str) -> bool:
    """As an ASOF JOIN does, which breaks ties by a sort of everybody's rows."""
    with connect() as database:
        joins = (one for one in all_nodes(parsed(database, select)) if one["type"] == "JOIN")
        return any(one["ref_type"] not in _PLAIN_JOINS for one in joins)


def takes_columns_by_place(select: str, *, in_unions: bool) -> bool:
    """Whether the order of a file's columns may decide which is which."""
    with connect() as database:
        if not (query := parsed_or_none(database, select)):
            return False
    found = [query, *all_nodes(query)]
    steps = (entry for one in filter(is_query, found) for entry in one["cte_map"]["map"])
    renaming = [
        one for one in found if one.get("column_name_alias") and one["type"] != "TABLE_FUNCTION"
    ]
    is_placed = (
        bool(renaming)
        or any(entry["value"]["aliases"] for entry in steps)
        or (in_unions and any(one.get("setop_type", "_NAME")[-5:] != "_NAME" for one in found))
    )
    kinds = {one["type"] for one in found}
    # DuckDB reads VALUES as a `*` of its own.
    has_star = any(
        node["type"] == "STAR"
        for one in found
        if one.get("from_table", {}).get("type") != "EXPRESSION_LIST"
        for node in own_nodes(one.get("select_list", []))
    )
    is_renamed = any(one["type"] == "BASE_TABLE" for one in renaming)
    return is_renamed or "POSITIONAL_REFERENCE" in kinds or (is_placed and has_star)


def parsed_or_none(database: Database, select: str) -> Node | None:
    """Running it gives the better message."""
    try:
        return parsed(database, select)
    except _AcrossRowsError:
        return None


def parsed(database: Database, select: str) -> Node:
    ((text,),) = database.run("SELECT json_serialize_sql(?)", select)
    tree = json.loads(text)
    if tree["error"] or len(tree["statements"]) != 1:
        raise _AcrossRowsError("a form that is not one plain SELECT")
    node: Node = tree["statements"][0]["node"]
    return node


def unparsed(database: Database, query: Node) -> str:
    tree = json.dumps({"error": False, "statements": [{"node": query}]})
    return str(database.run("SELECT json_deserialize_sql(?)", tree)[0][0])


@functools.cache
def _functions() -> dict[str, list[str | None]]:
    """DuckDB's macros with their definitions, and its aggregates with None. Listing is slow."""
    with connect() as database:
        return dict(
            database.run(
                "SELECT function_name, list(DISTINCT macro_definition) FROM duckdb_functions() "
                "WHERE function_type IN ('aggregate', 'macro') GROUP BY ALL"
            )
        )


class Walk:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._unexpanded = dict(_functions())
        self._aggregates: set[str] = set()

    def reads(self, query: Node, named: Mapping[str, _Reads]) -> _Reads:
        """`named` has the common table expressions that are in scope."""
        if query["type"] not in ("SELECT_NODE", "SET_OPERATION_NODE"):
            raise _AcrossRowsError("recursion")
        for entry in query["cte_map"]["map"]:
            (inner,) = filter(is_query, own_nodes(entry))
            named = {**named, entry["key"].lower(): self.reads(inner, named)}
        own, total = list(own_nodes(query | {"cte_map": None})), _Reads()
        for node in own:
            if is_query(node) and "setop_type" in query:
                total |= self.reads(node, named)
            elif is_query(node):
                total += self.reads(node, named)
            elif node["type"] == "BASE_TABLE":
                name = node["table_name"].lower()
                total += named.get(name, _Reads([name]))
            elif node["type"] == "TABLE_FUNCTION":
                name = node["function"]["function_name"].lower()
                if name not in _MAKE_ROWS_OF_ARGUMENTS:
                    raise _AcrossRowsError(f"the table function {name}")
        # A subquery that reads no file works within one row.
        if total and (part := self.crossing(query, own)):
            raise _AcrossRowsError(part)
        for name, count in total.items():
            if count > 1 and not self.may_read_twice(name):
                raise _AcrossRowsError(f"a join or subquery of {name} with itself")
        return _Reads(set(total))

    def crossing(self, query: Node, own: list[Node]) -> str | None:
        return _clause(query) or next(filter(None, map(self._part, own)), None)

    def may_read_twice(self, file: str) -> bool:
        return False

    def _part(self, node: Node) -> str | None:
        if is_query(node):
            return None
        if node.get("class") == "WINDOW":
            return "a window function"
        if node.get("class") == "FUNCTION" and self._is_aggregate(node["function_name"].lower()):
            return f"the aggregate {node['function_name'].removesuffix('_star')}"
        if node.get("ref_type") == "POSITIONAL":
            return "a POSITIONAL JOIN"
        return "a sample" if node.get("sample") else None

    def _is_aggregate(self, name: str) -> bool:
        """Some, such as geomean, are macros over others."""
        for macro in self._unexpanded.pop(name, ()):
            if macro is None or any(
                map(self._part, own_nodes(parsed(self._database, f"SELECT {macro}")))
            ):
                self._aggregates.add(name)
        return name in self._aggregates


def _clause(query: Node) -> str | None:
    for modifier in query["modifiers"]:
        if modifier["type"] != "ORDER_MODIFIER":
            return "DISTINCT" if modifier["type"] == "DISTINCT_MODIFIER" else "LIMIT or OFFSET"
    if kind := query.get("setop_type"):
        is_union_all = kind.startswith("UNION") and query["setop_all"]
        return None if is_union_all else str(kind).replace("_", " ")
    if query["group_sets"] or query["having"] or query["aggregate_handling"] == "FORCE_AGGREGATES":
        return "GROUP BY"
    return "a sample" if query["sample"] else None


def is_query(node: Node) -> bool:
    return "cte_map" in node


def own_nodes(parent: Node | list[Any]) -> Iterator[Node]:
    """All below `parent`, down to the queries in it and not into them."""
    for child in parent.values() if isinstance(parent, dict) else parent:
        if isinstance(child, dict) and isinstance(child.get("type"), str):
            yield child
        if isinstance(child, list) or (isinstance(child, dict) and not is_query(child)):
            yield from own_nodes(child)


def all_nodes(parent: Node | list[Any]) -> Iterator[Node]:
    for node in own_nodes(parent):
        yield node
        yield from all_nodes(node) if is_query(node) else ()

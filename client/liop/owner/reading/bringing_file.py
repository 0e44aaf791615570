"""Which of a SELECT's files brings a table's rows. The others are lists."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from liop.key_columns import whose_column
from liop.owner.reading.across_rows import Node, all_nodes, is_query, own_nodes, parsed_or_none
from liop.owner.reading.database import Database, connect
from liop.owner.reading.opening import open_tables
from liop.owner.reading.options import SourceOptions
from liop.owner.reading.source import Source, folded
from liop_protocol.stored.dataset import TableSpec


def bringing_file(files: Mapping[str, Path], spec: TableSpec, options: SourceOptions) -> str | None:
    """By its stem in lower case. It is judged on all rows, and where in doubt there is none."""
    with connect() as database:
        query = parsed_or_none(database, options.select or "")
        if not query or "select_list" not in query:  # such as a UNION, whose files all bring rows
            return None
        if any(map(is_query, own_nodes(query["select_list"]))):
            return None
        steps = {one["key"].lower(): one["value"]["query_node"] for one in query["cte_map"]["map"]}
        listed = files.keys() - steps.keys()
        joined = list(_joined(query.get("from_table", {})))
        if len(joined) == 1:  # the others stand only in conditions
            return _only_file(joined[0], steps, listed)
        aliases = {(one.get("alias") or _stem(one)).lower(): _stem(one) for one in joined}
        opened = open_tables(database, [*files.values()], options, empty_lookups=True)
        stems = listed & {*aliases.values()}
        sources = {stem.lower(): one for stem, one in opened.items() if stem.lower() in stems}
        names = {stem: set(map(folded, source.names)) for stem, source in sources.items()}
        person = folded(whose_column(spec) or "")
        given = Counter(_holder(one, aliases, names) for one in _selected(query, spec, person))
        if not stems >= {*aliases.values()}:  # some are subqueries, whose files may give columns
            return next(iter(given)) if len(given) == 1 else None
        del given[None]
        groups = list(_compared(query, person))
        tied, compared = _tied_to(person, groups), set().union(*groups)
        many = {
            stem
            for stem, source in sources.items()
            if _repeats_all(database, source, tied & names[stem] or compared)
        }
    with_person = {stem for stem in names if tied & names[stem]}
    likely = many or (with_person if len(with_person) == 1 else set(filter(None, given)))
    if len(likely) != 1:
        return None
    (stem,), tested = likely, {_holder(one, aliases, names) for one in _tested(query)}
    # A list of consents may repeat people too, with a row for each purpose.
    is_list = len(with_person) > 1 and stem in tested and 2 * given[stem] <= given.total()
    return stem if (given[stem] or not given) and not is_list else None


def _only_file(table: Node, steps: Mapping[str, Node], files: set[str]) -> str | None:
    """Through subqueries and named steps that each take rows from one table."""
    stem = _stem(table)
    inner = table["subquery"]["node"] if table["type"] == "SUBQUERY" else steps.get(stem)
    if inner is None:
        return stem if stem in files else None
    joined = list(_joined(inner.get("from_table", {})))
    is_plain = not (
        inner["cte_map"]["map"] or any(map(is_query, own_nodes(inner.get("select_list", []))))
    )
    others = {name: step for name, step in steps.items() if name != stem}
    return _only_file(joined[0], others, files) if is_plain and len(joined) == 1 else None


def _joined(table: Node) -> Iterator[Node]:
    """What a FROM takes rows from. The right of a SEMI or ANTI join is only a condition."""
    if table.get("type") != "JOIN":
        yield from [table] if table else ()
        return
    yield from _joined(table["left"])
    yield from () if table["join_type"] in ("SEMI", "ANTI") else _joined(table["right"])


def _stem(table: Node) -> str:
    return str(table.get("table_name", "")).lower()


def _repeats_all(database: Database, source: Source, keys: set[str]) -> bool:
    """Whether none of these columns tells its rows apart, as one does in a list."""
    own = [source.text(n) for n, name in enumerate(source.names) if folded(name) in keys]
    tests = " AND ".join(f"count(DISTINCT {one}) < count({one})" for one in own)
    return not own or bool(source.run(database, f"SELECT {tests} FROM ({source.query})")[0][0])


def _selected(query: Node, spec: TableSpec, person: str) -> Iterator[list[str]]:
    """The names of the columns that it takes, but for the person's."""
    for node in own_nodes(query["select_list"]):
        own = [node["column_names"]] if node["type"] == "COLUMN_REF" else []
        if node["type"] == "STAR":
            own = [[*filter(None, [node["relation_name"]]), name] for name in spec.columns]
        yield from (one for one in own if folded(one[-1]) != person)


def _tested(query: Node) -> Iterator[list[str]]:
    """The names of the columns that choose rows, other than by an equality of two columns."""
    conditions = [
        query["where_clause"],
        *(one.get("condition") for one in own_nodes([query["from_table"]])),
    ]
    equal = (one for one in own_nodes(conditions) if one["type"] == "COMPARE_EQUAL")
    keys = [key for one in equal if len(own := _columns_in([one])) > 1 for key in own]
    return (one["column_names"] for one in _columns_in(conditions) if one not in keys)


def _columns_in(nodes: list[Any]) -> list[Node]:
    return [one for one in own_nodes(nodes) if one["type"] == "COLUMN_REF"]


def _holder(
    column: list[str], aliases: Mapping[str, str], names: Mapping[str, set[str]]
) -> str | None:
    """The file that a column is from, if that is plain."""
    *alias, name = column
    holders = [stem for stem, own in names.items() if folded(name) in own]
    if alias:
        holders = [stem for stem in holders if stem == aliases.get(alias[-1].lower())]
    return holders[0] if len(holders) == 1 else None


def _compared(query: Node, person: str) -> Iterator[set[str]]:
    """The names in each equality, and those that become the person."""
    for node in all_nodes(query):
        yield from ({folded(name)} for name in node.get("using_columns", ()))
        if node["type"] == "COMPARE_EQUAL" or folded(node.get("alias", "")) == person != "":
            named = _columns_in([node])
            own = {folded(one["column_names"][-1]) for one in named} | {folded(node["alias"])}
            yield from [own - {""}] if len(named) > 1 or node["alias"] else ()


def _tied_to(person: str, groups: list[set[str]]) -> set[str]:
    """The files' names for the person."""
    tied = {person}
    for _ in groups:
        tied = tied.union(*(group for group in groups if group & tied))
    return tied

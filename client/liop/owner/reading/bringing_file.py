"""Which of a SELECT's files bring a table's rows. The others are lists."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from liop.owner.drafting.names import is_table_of_people
from liop.owner.reading.across_rows import Node, is_query, keeps_order, main_file, own_nodes, parsed
from liop.owner.reading.database import connect
from liop.owner.reading.opening import open_tables
from liop.owner.reading.options import SourceOptions
from liop.owner.reading.source import folded
from liop_protocol.stored.dataset import TableSpec


def bringing_files(files: Mapping[str, Path], spec: TableSpec, options: SourceOptions) -> set[str]:
    """By their stems in lower case. Where it is in doubt, there is none."""
    if not options.select or keeps_order(options.select):  # it only unites them
        return set(files)
    with connect() as database:
        sources = open_tables(database, [*files.values()], options, empty_lookups=True)
        queries = list(_queries(parsed(database, options.select)))
    names = {stem.lower(): set(map(folded, source.names)) for stem, source in sources.items()}
    person = folded(spec.belongs_to.key if spec.belongs_to else spec.person or "")
    likely = _givers(queries, names, set(map(folded, spec.columns)), person) or set(names)
    tied = _tied_to(person, queries)
    if _first_file(queries[0]) in (with_person := {stem for stem in likely if tied & names[stem]}):
        likely = with_person
    if spec.max_rows_per_person > 1:
        likely = {stem for stem in likely if not is_table_of_people(stem)} or likely
    return likely if len(likely) == 1 else likely & {main_file(options.select)}


def _givers(
    queries: list[Node], names: Mapping[str, set[str]], columns: set[str], person: str
) -> set[str]:
    """The files from which a column other than the person's is selected."""
    tables = (
        node for query in queries for node in own_nodes(query) if node["type"] == "BASE_TABLE"
    )
    aliases = {
        (one["alias"] or one["table_name"]).lower(): one["table_name"].lower() for one in tables
    }
    selected = [[name] for name in columns]
    for query in queries:
        for node in own_nodes(query.get("select_list", [])):
            if node["type"] == "COLUMN_REF":
                selected.append(node["column_names"])
            elif node["type"] == "STAR" and (stem := aliases.get(node["relation_name"].lower())):
                selected += [
                    [node["relation_name"], name] for name in names.get(stem, set()) & columns
                ]
    found = set()
    for *alias, name in selected:
        holders = [stem for stem, own in names.items() if folded(name) in own]
        if alias:
            holders = [stem for stem in holders if stem == aliases.get(alias[-1].lower())]
        if len(holders) == 1 and folded(name) != person:
            found.add(holders[0])
    return found


def _tied_to(person: str, queries: list[Node]) -> set[str]:
    """The files' names for the person: those that are compared with it, or that become it."""
    groups = []
    for node in (node for query in queries for node in own_nodes(query)):
        if node.get("class") == "COMPARISON" or folded(node.get("alias", "")) == person:
            named = (one for one in own_nodes([node]) if one["type"] == "COLUMN_REF")
            groups.append({folded(one["column_names"][-1]) for one in named})
            groups[-1] |= {folded(node["alias"])} - {""}
    tied = {person}
    for _ in groups:
        tied = tied.union(*(group for group in groups if group & tied))
    return tied


def _first_file(query: Node) -> str:
    table = query.get("from_table", {})
    while "left" in table:
        table = table["left"]
    return str(table.get("table_name", "")).lower()


def _queries(query: Node) -> Iterator[Node]:
    """All that give it columns, and so none in a condition."""
    yield query
    for node in own_nodes(query | {"where_clause": None, "having": None, "qualify": None}):
        if is_query(node):
            yield from _queries(node)

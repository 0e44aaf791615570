"""Which of a SELECT's files brings a table's rows. The others are lists."""

from collections.abc import Iterator, Mapping
from pathlib import Path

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
        joined = list(_joined(query.get("from_table", {}))) if query else []
        if not query or any(map(is_query, own_nodes(query.get("select_list", [])))):
            return None
        aliases = {(one.get("alias") or _stem(one)).lower(): _stem(one) for one in joined}
        steps = {entry["key"].lower() for entry in query["cte_map"]["map"]}
        is_plain = bool(joined) and set(aliases.values()) <= files.keys() - steps
        if is_plain and len(joined) == 1:  # the others stand only in conditions
            return _stem(joined[0])
        opened = open_tables(database, [*files.values()], options, empty_lookups=True)
        stems = set(aliases.values()) if is_plain else files.keys()
        sources = {stem.lower(): one for stem, one in opened.items() if stem.lower() in stems}
        names = {stem: set(map(folded, source.names)) for stem, source in sources.items()}
        person = folded(whose_column(spec) or "")
        groups = list(_compared(query, person))
        tied, compared = _tied_to(person, groups), set().union(*groups)
        many = {
            stem
            for stem, source in sources.items()
            if _repeats_all(database, source, tied & names[stem] or compared)
        }
    givers = _givers(query, aliases, names, spec, person) if is_plain else set()
    with_person = {stem for stem in names if tied & names[stem]}
    likely = many or (with_person if len(with_person) == 1 else givers)
    return likely.pop() if len(likely) == 1 and likely <= (givers or likely) else None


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


def _givers(
    query: Node,
    aliases: Mapping[str, str],
    names: Mapping[str, set[str]],
    spec: TableSpec,
    person: str,
) -> set[str]:
    """The files from which a column other than the person's is selected."""
    selected = []
    for node in own_nodes(query["select_list"]):
        if node["type"] == "COLUMN_REF":
            selected.append(node["column_names"])
        elif node["type"] == "STAR":
            selected += [[*filter(None, [node["relation_name"]]), name] for name in spec.columns]
    found = set()
    for *alias, name in selected:
        holders = [stem for stem, own in names.items() if folded(name) in own]
        if alias:
            holders = [stem for stem in holders if stem == aliases.get(alias[-1].lower())]
        if len(holders) == 1 and folded(name) != person:
            found.add(holders[0])
    return found


def _compared(query: Node, person: str) -> Iterator[set[str]]:
    """The names in each equality, and those that become the person."""
    for node in all_nodes(query):
        yield from ({folded(name)} for name in node.get("using_columns", ()))
        if node["type"] == "COMPARE_EQUAL" or folded(node.get("alias", "")) == person != "":
            named = [one for one in own_nodes([node]) if one["type"] == "COLUMN_REF"]
            own = {folded(one["column_names"][-1]) for one in named} | {folded(node["alias"])}
            yield from [own - {""}] if len(named) > 1 or node["alias"] else ()


def _tied_to(person: str, groups: list[set[str]]) -> set[str]:
    """The files' names for the person."""
    tied = {person}
    for _ in groups:
        tied = tied.union(*(group for group in groups if group & tied))
    return tied

"""Finds where a SELECT has the person, and the files that it reads twice with no tie on them.

Each column is followed back to the reading of a file that it comes from. It is the person if
equalities that always hold lead from it to the result's person. Two readings are tied if such
equalities lead from the person in one to the same column of the other.
"""

from collections.abc import Iterator, Mapping
from itertools import combinations, count, permutations, product
from typing import NamedTuple

from liop.owner.reading.across_rows import Node, is_query, own_nodes
from liop.owner.reading.source import folded

ANY_COLUMN = "*"
_RESPELLINGS = {"trim", "ltrim", "rtrim", "lower", "upper"}
# Any file may have these.
COMMON_NAMES = ("id", "uuid", "key", "code", "name")


class Reading(NamedTuple):
    file: str
    number: int


# The columns of readings that a column may be.
_Origins = set[tuple[Reading, str]]
_Columns = list[tuple[str, _Origins]]
# By each table's name in the query. Under "" are the columns that need no such name.
_Scope = Mapping[str, _Columns]
_Steps = Mapping[str, "_Step"]


class _Step(NamedTuple):
    """A common table expression, which reads its files anew wherever it is used."""

    definition: Node
    earlier: _Steps


class _Table(NamedTuple):
    readings: set[Reading]
    columns: _Columns


def traced(query: Node, person: str | None) -> "Trace":
    """Without a `person`, the keys of GROUP BY say who the people are."""
    persons = _Origins()
    while True:
        trace = Trace(persons)
        found = trace.persons_in(query, person)
        # Which equalities of an outer join count depends on who the person is.
        if found <= persons:
            return trace
        persons = persons | found


def equalities(condition: Node | None) -> Iterator[Node]:
    """Those that hold wherever `condition` does, unlike one under OR or NOT."""
    if condition and condition["type"] == "CONJUNCTION_AND":
        for child in condition["children"]:
            yield from equalities(child)
    elif condition and condition["type"] == "COMPARE_EQUAL":
        yield condition


class Trace:
    def __init__(self, persons: _Origins) -> None:
        self.untied: set[str] = set()
        self.met: set[tuple[Reading, Reading]] = set()  # in both orders
        self.in_conditions: set[Reading] = set()  # they give the result no rows
        # Each row of the first columns' readings goes with one value of the second columns.
        self.matches: list[tuple[_Origins, _Origins]] = []
        self.equated: list[_Origins] = []  # columns that are compared as they are
        self._persons, self._numbers = persons, count()
        self._equal: dict[tuple[Reading, str], _Origins] = {}
        # Rows that agree on `x` agree on `md5(x)`, so `x` is the person if that is.
        self._arguments: dict[tuple[Reading, str], _Origins] = {}
        self._group_keys = _Origins()
        # By a node's id, whether it is the person in every use of its query.
        self._is_person: dict[int, bool] = {}
        self._joins: list[_Origins] = []  # equalities that hold only where an outer join matches
        self._meanings: dict[int, _Origins] = {}

    @property
    def person_columns(self) -> set[tuple[str, str]]:
        """Files and names. A bare name is listed for each file that may have it."""
        return {(reading.file, name) for reading, name in self._persons}

    def is_person(self, node: Node) -> bool:
        return self._is_person.get(id(node), False)

    def persons_in(self, query: Node, person: str | None) -> _Origins:
        columns = self._query(query, {}, {}).columns
        own = self._named(person, columns) if person else self._group_keys
        return self._with_links(self._persons | own)

    def columns_behind(self, node: Node) -> set[tuple[str, str]]:
        """Files and names, of the columns that it is, equals or is worked out from alone."""
        found = self._with_links(self._with_links(self._meanings.get(id(node), set())))
        for _ in self._joins:
            found = self._with_links(found.union(*(tie for tie in self._joins if tie & found)))
        return {(reading.file, name) for reading, name in found}

    def _with_links(self, found: _Origins) -> _Origins:
        return found.union(
            *(links.get(one, ()) for links in (self._equal, self._arguments) for one in found)
        )

    def _query(self, query: Node, outer: _Scope, steps: _Steps) -> _Table:
        for entry in query["cte_map"]["map"]:
            steps = {**steps, entry["key"].lower(): _Step(entry["value"], steps)}
        own = list(own_nodes(query | {"cte_map": None}))
        if query["type"] != "SELECT_NODE":
            branches = [self._query(node, outer, steps) for node in own if is_query(node)]
            return _united(branches, by_name="BY_NAME" in query.get("setop_type", ""))
        scope = dict(outer)
        tables = self._tables(query["from_table"], scope, steps)
        scope[""] = _joined(tables).columns
        for one in equalities(query.get("where_clause")):
            self._tie(self._sides(one, scope))
        # Before the subqueries, whose equalities bind only their own rows.
        for pair in combinations(tables, 2):
            self._check(*pair)
        for node in own:
            if node.get("class") == "SUBQUERY":
                inner = self._query(node["subquery"]["node"], scope, steps)
                if node["subquery_type"] == "ANY" and node["comparison_type"] == "COMPARE_EQUAL":
                    for _, origins in inner.columns[:1]:
                        self.equated.append(origins | self._origins(node["child"], scope))
                        self._tie(self.equated[-1])
                        self.matches += [(origins, self._spelled(node["child"], scope))]
                        self.matches += [(self._used(node["child"], scope), origins)]
                self._check(_joined(tables), inner)
                self.in_conditions |= inner.readings
                tables.append(inner)
        return _Table(_joined(tables).readings, self._selected(query, own, scope))

    def _selected(self, query: Node, own: list[Node], scope: _Scope) -> _Columns:
        outputs = {id(node): self._outputs(node, scope) for node in query["select_list"]}
        aliases = [outputs[id(node)][0] for node in query["select_list"] if node["alias"]]
        for node in own:
            meanings = [self._origins(node, scope), self._origins(node, {"": aliases})]
            if id(node) in outputs:
                meanings = [origins for _, origins in outputs[id(node)][:1]]
            if node in query["group_expressions"]:
                self._group_keys.update(*meanings)
            self._meanings.setdefault(id(node), set()).update(*meanings)
            is_person = any(map(self._are_persons, meanings))
            self._is_person[id(node)] = self._is_person.get(id(node), True) and is_person
        return self._first_of_each_name([column for each in outputs.values() for column in each])

    def _first_of_each_name(self, columns: _Columns) -> _Columns:
        """Of the columns that `*` gives one name, only the first keeps it."""
        kept, common, seen = _Columns(), _Columns(), set[str]()
        for name, origins in columns:
            if name == ANY_COLUMN and (files := {reading.file for reading, _ in origins}):
                if files <= seen:
                    continue
                if seen and not common:
                    common = [(one, self._named(one, kept)) for one in COMMON_NAMES]
                seen |= files
            kept.append((name, origins))
        return kept + common

    def _are_persons(self, origins: _Origins) -> bool:
        """A bare name is in just one of several files, but a UNION's column is in each branch."""
        names = {name for _, name in origins}
        return bool(names) and names == {name for _, name in origins & self._persons}

    def _tables(self, node: Node, scope: dict[str, _Columns], steps: _Steps) -> list[_Table]:
        """Those of a FROM clause. Their names go into `scope`."""
        if node["type"] == "JOIN":
            left, right = (self._tables(node[side], scope, steps) for side in ("left", "right"))
            shared = self._join(node, _joined(left), _joined(right), scope)
            return [*left, *right, _Table(set(), shared)]
        name = node.get("table_name", "").lower()
        if node["type"] == "SUBQUERY":
            table = self._query(node["subquery"]["node"], scope, steps)
        elif node["type"] == "PIVOT":
            return self._tables(node["source"], scope, steps)
        elif node["type"] != "BASE_TABLE":
            table = _Table(set(), [])
        elif name in steps:
            definition, earlier = steps[name]
            table = self._query(definition["query_node"], {}, earlier)
            table = _renamed(table, definition["aliases"])
        else:
            reading = Reading(name, next(self._numbers))
            table = _Table({reading}, [(ANY_COLUMN, {(reading, ANY_COLUMN)})])
        table = _renamed(table, node.get("column_name_alias", []))
        scope[node["alias"].lower() or name] = table.columns
        return [table]

    def _join(self, node: Node, left: _Table, right: _Table, scope: _Scope) -> _Columns:
        """Returns the columns of USING, whose bare names mean no later table's."""
        scope = {**scope, "": left.columns + right.columns}
        ties = [self._sides(one, scope) for one in equalities(node.get("condition"))]
        shared = [
            (folded(name), self._named(name, left.columns) | self._named(name, right.columns))
            for name in node["using_columns"]
        ]
        ties += [origins for _, origins in shared]
        self.matches += [(origins, origins) for _, origins in shared]
        self.equated += [origins for _, origins in shared]
        if node["join_type"] in ("SEMI", "ANTI"):
            self.in_conditions |= right.readings
        if node["join_type"] != "INNER":
            self._joins += ties
            # Rows stay although the condition fails, so it cannot tie two tables of one side.
            ties = [
                tie
                for tie in ties
                if all(any(one in side.readings for one, _ in tie) for side in (left, right))
                if tie & self._persons
            ][:1]
        for tie in ties:
            self._tie(tie)
        return shared

    def _outputs(self, node: Node, scope: _Scope) -> _Columns:
        if node["type"] != "STAR":
            name = node["alias"] or node.get("column_names", [""])[-1]
            return [(folded(name), self._origins(node, scope) or self._computed(node, scope))]
        columns = scope.get(node["relation_name"].lower(), [])
        changed = [
            (one["key"], self._outputs(one["value"], scope)[0][1]) for one in node["replace_list"]
        ]
        for one in node["rename_list"]:
            changed.append((one["value"], self._named(one["key"]["column"], columns)))
        gone = set(map(folded, node["exclude_list"]))
        return [
            # It stands for the unknown order of the rest.
            *[(ANY_COLUMN, _Origins())] * bool(changed),
            *((folded(name), origins) for name, origins in changed),
            *(column for column in columns if column[0] not in gone),
        ]

    def _computed(self, node: Node, scope: _Scope) -> _Origins:
        """A column of its own, in the reading that it is worked out from."""
        used = [self._origins(one, scope) for one in own_nodes(node) if one["type"] == "COLUMN_REF"]
        reading = min((one for each in used for one, _ in each), default=Reading("", 0))
        origin = reading, f"#{next(self._numbers)}"
        if node["class"] not in ("WINDOW", "SUBQUERY"):
            self._arguments[origin] = _sole(used)
        return {origin}

    def _sides(self, equality: Node, scope: _Scope) -> _Origins:
        left, right = equality["left"], equality["right"]
        for one, other in ((left, right), (right, left)):
            self.matches.append((self._used(one, scope), self._spelled(other, scope)))
        self.equated.append(self._origins(left, scope) | self._origins(right, scope))
        return self.equated[-1]

    def _used(self, node: Node, scope: _Scope) -> _Origins:
        """The one column that it is worked out from, if there is just one."""
        columns = (one for one in own_nodes([node]) if one["type"] == "COLUMN_REF")
        return _sole([self._origins(one, scope) for one in columns])

    def _spelled(self, node: Node, scope: _Scope) -> _Origins:
        """The column that it is, with or without fixed text around it."""
        if node.get("function_name") in ("||", "concat"):
            parts = [one["expression"] for one in node["arguments"]]
            if len(rest := [one for one in parts if one["class"] != "CONSTANT"]) == 1:
                return self._spelled(rest[0], scope)
        return self._origins(node, scope)

    def _origins(self, node: Node, scope: _Scope) -> _Origins:
        if node["type"] == "OPERATOR_CAST":
            return self._origins(node["child"], scope)
        if node.get("function_name") in _RESPELLINGS and len(node["arguments"]) == 1:
            return self._origins(node["arguments"][0]["expression"], scope)
        if node["type"] != "COLUMN_REF":
            return set()
        table, name = ["", *node["column_names"]][-2:]
        return self._named(name, scope.get(table.lower(), []))

    def _named(self, name: str, columns: _Columns) -> _Origins:
        name = folded(name)
        for own, origins in columns:
            if own == name:
                return origins
        stars = [{(one, name) for one, _ in each} for own, each in columns if own == ANY_COLUMN]
        # The name would be ambiguous if a file that is there twice had it.
        return _Origins().union(*stars) - {
            one
            for these, those in permutations(stars, 2)
            for one, other in product(these, those)
            if one[0].file == other[0].file and other not in self._equal.get(one, {one})
        }

    def _tie(self, origins: _Origins) -> None:
        equal = origins.union(*(self._equal.get(one, ()) for one in origins))
        self._equal.update(dict.fromkeys(equal, equal))

    def _check(self, left: _Table, right: _Table) -> None:
        for one, other in product(left.readings, right.readings):
            self.met |= {(one, other), (other, one)}
            if one.file == other.file and not any(
                reading == one and (other, name) in equal and equal & self._persons
                for (reading, name), equal in self._equal.items()
            ):
                self.untied.add(one.file)


def _sole(columns: list[_Origins]) -> _Origins:
    """Empty unless they are all the same column."""
    return columns[0] if columns and all(each == columns[0] for each in columns) else set()


def _joined(tables: list[_Table]) -> _Table:
    readings = {reading for table in tables for reading in table.readings}
    return _Table(readings, [column for table in tables for column in table.columns])


def _united(branches: list[_Table], *, by_name: bool) -> _Table:
    columns = [(name, set(origins)) for name, origins in branches[0].columns]
    for branch in branches[1:]:
        for (name, origins), (own, more) in zip(columns, branch.columns, strict=False):
            if name == own or not (by_name or ANY_COLUMN in (name, own)):
                origins |= more
    return _Table(_joined(branches).readings, columns)


def _renamed(table: _Table, names: list[str]) -> _Table:
    """As by `t(a, b)`. The order of a file's columns is not known."""
    first, rest = table.columns[: len(names)], table.columns[len(names) :]
    if len(first) < len(names) or any(name == ANY_COLUMN for name, _ in first):
        return _Table(table.readings, [(folded(name), set()) for name in names])
    renamed = [(folded(name), origins) for name, (_, origins) in zip(names, first, strict=True)]
    return _Table(table.readings, renamed + rest)

"""Finds the part of a SELECT that plainly makes one person's rows depend on another's.

It does not know the files' columns, and is there to catch an owner's mistake. It is no proof.
"""

from liop.owner.reading.across_rows import Node, Walk, first_part, is_query, own_nodes
from liop.owner.reading.database import Database
from liop.owner.reading.origins import equalities, traced


def part_across_people(select: str, person: str | None) -> str | None:
    """Without a `person`, each row of the result is one."""
    return first_part(select, lambda database, query: _PersonWalk(database, query, person))


def keys_of_people(select: str) -> list[list[set[tuple[str, str]]]]:
    """Where each row is one person: the keys that are taken to say who they are.

    Each grouping has a list of them, and each key is given as the files' columns behind it.
    """
    walks: list[_PersonWalk] = []

    def walk(database: Database, query: Node) -> Walk:
        walks.append(_PersonWalk(database, query, None))
        return walks[0]

    first_part(select, walk)
    return [keys for one in walks for keys in one.keys_of_people]


class _PersonWalk(Walk):
    def __init__(self, database: Database, query: Node, person: str | None) -> None:
        super().__init__(database)
        self._rows_are_people = person is None
        self._trace = traced(query, person)
        self.keys_of_people: list[list[set[tuple[str, str]]]] = []

    def crossing(self, query: Node, own: list[Node]) -> str | None:
        if query.get("sample"):
            return "a sample"
        # A subquery that is tied to the outer row's person sees that person's rows alone.
        if keys := self._correlated_by(query, own):
            if self._rows_are_people and super().crossing(query, own):
                self._take_for_people(keys)
            return None
        for modifier in query["modifiers"]:
            if modifier["type"] == "DISTINCT_MODIFIER":
                if not self._keeps_apart(modifier["distinct_on_targets"] or _outputs(query), query):
                    return "DISTINCT without the person"
            elif modifier["type"] != "ORDER_MODIFIER":
                return "LIMIT or OFFSET"
        if kind := query.get("setop_type"):
            is_union_all = kind.startswith("UNION") and query["setop_all"]
            is_apart = is_union_all or self._keeps_apart(_outputs(query), query)
            return None if is_apart else f"{kind.replace('_', ' ')} without the person"
        groupings = self._groupings(query)
        if not all(self._keeps_apart(keys, query) for keys in groupings):
            return "GROUP BY without the person"
        for node in own:
            if node.get("class") == "WINDOW":
                if not self._is_own_window(node, query):
                    return "a window that is not partitioned by the person"
            elif (part := self._part(node)) and not (groupings and "class" in node):
                return f"{part} over everybody" if "class" in node else part
        return None

    def may_read_twice(self, file: str) -> bool:
        return not self._rows_are_people and file not in self._trace.untied

    def _groupings(self, query: Node) -> list[list[Node]]:
        if query["aggregate_handling"] != "FORCE_AGGREGATES":
            return [[query["group_expressions"][n] for n in one] for one in query["group_sets"]]
        outputs = query["select_list"]
        return [[one for one in outputs if not any(map(self._part, [one, *own_nodes(one)]))]]

    def _keeps_apart(self, keys: list[Node], query: Node) -> bool:
        numbered = {str(n): one for n, one in enumerate(_outputs(query), 1)}  # GROUP BY 1
        keys = [numbered.get(key.get("literal", {}).get("text"), key) for key in keys]
        if self._rows_are_people:
            return self._take_for_people(keys)
        return any(self._trace.is_person(key) or key["type"] == "STAR" for key in keys)

    def _take_for_people(self, keys: list[Node]) -> bool:
        if keys and all(key["type"] != "STAR" for key in keys):
            self.keys_of_people.append(list(map(self._trace.columns_behind, keys)))
        return bool(keys)

    def _is_own_window(self, window: Node, query: Node) -> bool:
        # Choosing one row of each partition says who the people are, as GROUP BY does.
        if self._rows_are_people and window["type"] == "WINDOW_ROW_NUMBER":
            qualify = query["qualify"]
            at_most = qualify and qualify["type"] == "COMPARE_LESSTHANOREQUALTO"
            if any(
                one["left"] is window and one["right"].get("literal", {}).get("text") == "1"
                for one in ([qualify] if at_most else []) + [*equalities(qualify)]
            ):
                return self._take_for_people(window["partitions"])
        return any(map(self._trace.is_person, window["partitions"]))

    def _correlated_by(self, query: Node, own: list[Node]) -> list[Node]:
        sources = {
            (node["alias"] or node.get("table_name", "")).lower()
            for node in own
            if node["type"] in ("BASE_TABLE", "SUBQUERY") and "class" not in node
        }
        pairs = [(one["left"], one["right"]) for one in equalities(query.get("where_clause"))]
        return [
            pair[0]
            for pair in pairs
            if all(side["type"] == "COLUMN_REF" for side in pair)
            and (self._rows_are_people or all(map(self._trace.is_person, pair)))
            and sum(_qualifier(side) not in ("", *sources) for side in pair) == 1
        ]


def _outputs(query: Node) -> list[Node]:
    if "setop_type" in query:
        return _outputs(next(filter(is_query, own_nodes(query | {"cte_map": None}))))
    return list(query["select_list"])


def _qualifier(column: Node) -> str:
    return "".join(column["column_names"][-2:-1]).lower()

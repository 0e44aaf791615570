"""Shares of a table's people. Each has one vote in a column, which is split among their cells.

What a private draft decides without noise it decides by these, so that a person who has many rows
or many different values counts for no more than another. A *doubting* crowd gives each figure as
one person more or less could leave it. Where the two crowds disagree, the draft stops.
"""

import copy
from typing import Self

from liop.owner.drafting.cells import MOST, TALL_ROWS, Cells
from liop.owner.reading.spellings import Spelling, parsed

# A share is of at least so many people, so that one or two are never most of a sparse column.
_QUORUM = 5
# Nearly all leaves room for this part of the people, or for so many of them.
_STRAY_PART, _STRAY_PEOPLE = 0.01, 3


class Crowd:
    def __init__(self, cells: Cells, person: int | None) -> None:
        self.cells, self.source = cells, cells.source
        is_one_each = person is None or cells.share(person).values == cells.rows
        self._person = None if is_one_each else parsed(f"c{person}", "category", Spelling())
        self._tables: set[str] = set()
        self._answers: dict[str, dict[int, tuple[float, ...]]] = {}
        self.doubt = 0  # in people
        self._quorum = min(_QUORUM, cells.rows)
        if self._person:
            (self._quorum,) = cells.database.row(
                f"SELECT count(*) FROM (SELECT DISTINCT c{person} FROM {cells.table} "
                f"WHERE c{person} IS NOT NULL LIMIT {_QUORUM})"
            )

    def doubting(self) -> Self:
        twin = copy.copy(self)
        twin.doubt = 1
        return twin

    def part(self, index: int, condition: str = "true", among: str = "true") -> float:
        met, others = self._votes(index, condition, among)
        one_more = met / max(met + others + self.doubt, self._quorum, 1)
        # In a table that is below the quorum, the quorum shrinks too.
        quorum = self._quorum if self._quorum == _QUORUM else self._quorum - self.doubt
        return min(one_more, max(met - self.doubt, 0) / max(met + others - self.doubt, quorum, 1))

    def is_nearly_all(self, index: int, condition: str, among: str = "true") -> bool:
        met, others = self._votes(index, condition, among)
        is_rest_few = others + self.doubt <= max(_STRAY_PART * (met + others), _STRAY_PEOPLE)
        return is_rest_few and self.part(index, condition, among) >= MOST

    def variety(self, index: int) -> float:
        """The number of different values, if each person has one."""
        return self.totals(index, "sum(largest)")[0] - self.doubt

    def is_nearly_unique(self, index: int) -> bool:
        people, values = self.totals(index, "sum(votes)", "sum(largest)")
        return people + self.doubt <= 1.5 * values

    def is_widely_shared(self, index: int) -> bool:
        people, values = self.totals(index, "sum(votes)", "sum(largest)")
        return people >= 5 * (values + self.doubt) > 0

    def has_one_value_each(self, index: int) -> bool:
        """A tenth of the people may have two."""
        squares, people = self.totals(index, "sum(squares)", "sum(votes)")
        return people - squares + self.doubt <= max(0.05 * people, 1)

    def totals(self, index: int, *aggregates: str) -> tuple[float, ...]:
        query = f"SELECT col, {', '.join(aggregates)} FROM {self.values(index)} GROUP BY col"
        if query not in self._answers:
            rows = self.cells.database.run(query)
            self._answers[query] = {col: tuple(one or 0 for one in rest) for col, *rest in rows}
        return self._answers[query].get(index, (0,) * len(aggregates))

    def values(self, index: int) -> str:
        """The cells' `values`, of this column at least.

        With the sum of each one's `votes`, the `largest` of them and the sum of their `squares`.
        """
        cells, is_tall = self.cells, self.cells.rows > TALL_ROWS
        own = f"(FROM {cells.values} WHERE col = {index})" if is_tall else cells.values
        if self._person is None:
            return f"(SELECT *, rows AS votes, 1 AS largest, rows AS squares FROM {own})"
        table = f"{cells.table}_votes{index if is_tall else ''}"
        if table not in self._tables:
            self._tables.add(table)
            indexes = [index] if is_tall else list(cells.indexes)
            cells.database.run(
                f"CREATE OR REPLACE TABLE {table} AS WITH held AS ("
                f"SELECT person, col, value, count(*) AS n FROM (SELECT {self._person} AS person, "
                f"unnest({indexes}) AS col, unnest([{', '.join(f'c{n}' for n in indexes)}]) "
                f"AS value FROM {cells.table}) WHERE value IS NOT NULL GROUP BY ALL) "
                f"FROM {own} JOIN (SELECT col, value, sum(n / filled) AS votes, "
                "max(n / filled) AS largest, sum((n / filled) ^ 2) AS squares FROM held JOIN ("
                "SELECT person, col, sum(n) AS filled FROM held GROUP BY ALL) USING (person, col) "
                "GROUP BY ALL) USING (col, value)"
            )
        return table

    def _votes(self, index: int, condition: str, among: str) -> tuple[float, ...]:
        """For and against. Most conditions hold of no cell, and then nobody need be counted."""
        if not self.cells.share(index, condition, among).rows:
            return 0, 0
        sides = (f"({among}) AND ({condition}) IS {side}" for side in ("TRUE", "NOT TRUE"))
        return self.totals(index, *(f"sum(CASE WHEN {side} THEN votes END)" for side in sides))

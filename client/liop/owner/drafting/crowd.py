"""Figures about a table's people, for the choices that `doubts` checks.

In a column each person has one vote, which is split among their cells. So whoever has many rows or
many different values counts for no more than another.
"""

from collections.abc import Sequence
from functools import cache, cached_property

from liop.owner.drafting.cells import MOST, TALL_ROWS, Cells
from liop.owner.drafting.doubts import Figures, Test
from liop.owner.reading.spellings import as_id

# A share is of at least so many people, so that one or two are never most of a sparse column.
_QUORUM = 5
# Nearly all leaves room for this part of the people, or for so many of them.
_STRAY_PART, _STRAY_PEOPLE = 0.01, 3


class Part:
    """What meets a condition, out of that and the others, or out of a quorum if it is larger."""

    def __init__(self, figures: Figures) -> None:
        self.figures = figures

    def __gt__(self, bound: float) -> bool:
        return self.figures.hold(lambda *counts: _part(*counts) > bound)

    def __ge__(self, bound: float) -> bool:
        return self.figures.hold(lambda *counts: _part(*counts) >= bound)

    def __lt__(self, bound: float) -> bool:
        return not self >= bound


def _part(met: float, others: float, quorum: float = 0) -> float:
    return met / max(met + others, quorum, 1)


def all_differ(cells: Cells, index: int) -> bool:
    return cells.share(index, f"value = {as_id('value')}").values == cells.rows


def is_value_in(cells: Cells, index: int) -> str:
    own = as_id("value")
    return f"{own} IN (SELECT {own} FROM {cells.values} WHERE col = {index})"


class Crowd:
    def __init__(self, cells: Cells, person: int | None, owners: Cells | None = None) -> None:
        """`person` is a column of `owners`, which has the same rows, or else of `cells`."""
        self.cells, self.source, owners = cells, cells.source, owners or cells
        self.person = person
        self._is_one_each = person is None or all_differ(owners, person)
        named = "NULL" if person is None else as_id(f"c{person}")
        who = f"coalesce({named}, ' ' || rowid) AS person"
        self._rows = f"(SELECT *, {who} FROM {cells.table})"
        if owners is not cells:
            self._rows = f"(FROM {cells.table} POSITIONAL JOIN (SELECT {who} FROM {owners.table}))"
        self._run = cache(cells.database.run)
        self._tables: set[str] = set()
        self._answers: dict[str, dict[int, tuple[float, ...]]] = {}

    @cached_property
    def _size(self) -> tuple[int, int]:
        """The people, and the most rows that one has."""
        if self._is_one_each:
            return self.cells.rows, 1
        people, most = self.cells.database.row(
            f"SELECT count(*), max(n) FROM (SELECT count(*) AS n FROM {self._rows} GROUP BY person)"
        )
        return people, most

    @property
    def people(self) -> int:
        return self._size[0]

    def part(self, index: int, condition: str = "true", among: str = "true") -> Part:
        """By votes."""
        # Most conditions hold of no cell, and then nobody need be counted.
        if not self.cells.share(index, condition, among).rows:
            return Part(Figures((0, 0), (0, 0)))
        return Part(self._votes(index, _sides(condition, among)))

    def _votes(self, index: int, sides: Sequence[str]) -> Figures:
        people, _ = self._size
        votes = self.totals(index, *(f"sum(CASE WHEN {side} THEN votes END)" for side in sides))
        taken = [f"count(*) FILTER ({side}) / greatest(count(value), 1)" for side in sides]
        quorum, shrinks = min(_QUORUM, people), int(people <= _QUORUM)
        query = self._by_person(index, [*taken, str(shrinks)], self._own(index))
        return self._figures((*votes, quorum), (1, 1, shrinks), query)

    def part_of_rows(self, index: int, condition: str = "true", among: str = "true") -> Part:
        share = self.cells.share(index, condition, among)
        return Part(self._counts(index, (share.rows, share.other_rows), _sides(condition, among)))

    def rows(self, index: int, *conditions: str) -> Figures:
        """How many cells meet each."""
        totals = tuple(self.cells.share(index, condition).rows for condition in conditions)
        return self._counts(index, totals, [f"({one}) IS TRUE" for one in conditions])

    def holders(self, index: int, condition: str = "true") -> int:
        """The people who have a `value` that meets it."""
        query = (
            f"SELECT count(DISTINCT person) FROM (SELECT person, c{index} AS value FROM "
            f"{self._rows}) WHERE value IS NOT NULL AND ({condition})"
        )
        return int(self._run(query)[0][0])

    def has_any(self, index: int, condition: str) -> bool:
        return self.rows(index, condition).hold(bool)

    def sharing(self, index: int) -> Figures:
        """The different values, their holders beyond one each, and the rows beyond one each."""
        cells, (_, most) = self.cells, self._size
        values = cells.share(index).values
        holders = (
            f"(SELECT c{index} AS value, count(DISTINCT person) AS holders FROM {self._rows} "
            "WHERE value IS NOT NULL GROUP BY value)"
        )
        shared = 0
        if self._is_one_each:
            shared = cells.share(index).rows - values
        elif values < cells.share(index).rows:
            ((shared,),) = self._run(f"SELECT sum(holders - 1) FROM {holders}")
        alone, beside = (f"count(DISTINCT value) FILTER (holders {n})" for n in ("= 1", "> 1"))
        query = self._by_person(index, [alone, beside, f"count(*) - {alone}"], holders)
        return self._figures((values, shared, cells.rows - values), (most,) * 3, query)

    def is_nearly_all(self, index: int, condition: str, among: str = "true") -> bool:
        def test(met: float, others: float, quorum: float = 0) -> bool:
            is_rest_few = others <= max(_STRAY_PART * (met + others), _STRAY_PEOPLE)
            return is_rest_few and _part(met, others, quorum) >= MOST

        return self.part(index, condition, among).figures.hold(test)

    def holds(self, index: int, test: Test, *aggregates: str) -> bool:
        """Of totals over `values` from each of which one person takes 1 at most."""
        return self._figures(self.totals(index, *aggregates), (1,) * len(aggregates)).hold(test)

    def repeats(self, index: int, test: Test) -> bool:
        """Of the different values, if each person has one, and the people beyond one for each."""
        return self.holds(index, test, "sum(largest)", "sum(votes - largest)")

    def is_nearly_unique(self, index: int) -> bool:
        return self.repeats(index, lambda values, more: more <= values / 2)

    def is_widely_shared(self, index: int) -> bool:
        return self.repeats(index, lambda values, more: more >= 4 * max(values, 1))

    def has_one_value_each(self, index: int) -> bool:
        """A tenth of the people may have two."""
        return self.holds(
            index,
            lambda people, split: split <= max(0.05 * people, 1),
            "sum(votes)",
            "sum(votes - squares)",
        )

    def years(self, *quantiles: tuple[int, float]) -> Figures:
        """For each column and part, the year by which that part of its votes is reached."""
        found = [self._year(index, part) for index, part in quantiles]
        years, most, least = zip(*found, strict=True)
        return Figures(years, most, least=least)

    def _year(self, index: int, part: float) -> tuple[int, int, int]:
        years = self._run(
            "SELECT year(moment) AS year, sum(sum(votes)) OVER (ORDER BY year) "
            f"FROM {self.values(index)} WHERE col = {index} AND year IS NOT NULL "
            "GROUP BY year ORDER BY year"
        )
        (last, total), absent = years[-1], int(self._size[0] > 1)
        usual, early, late = (
            next((year for year, votes in years if votes >= wanted - 1e-6), last)
            for wanted in (part * total, part * (total - absent), part * (total - absent) + absent)
        )
        return usual, usual - early, usual - late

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
        own = self._own(index) if is_tall else cells.values
        if self._is_one_each:
            return f"(SELECT *, rows AS votes, 1 AS largest, rows AS squares FROM {own})"
        table = f"{cells.table}_votes{index if is_tall else ''}"
        if table not in self._tables:
            self._tables.add(table)
            indexes = [index] if is_tall else list(cells.indexes)
            cells.database.run(
                f"CREATE OR REPLACE TABLE {table} AS WITH held AS ("
                f"SELECT person, col, value, count(*) AS n FROM (SELECT person, "
                f"unnest({indexes}) AS col, unnest([{', '.join(f'c{n}' for n in indexes)}]) "
                f"AS value FROM {self._rows}) WHERE value IS NOT NULL GROUP BY ALL) "
                f"FROM {own} JOIN (SELECT col, value, sum(n / filled) AS votes, "
                "max(n / filled) AS largest, sum((n / filled) ^ 2) AS squares FROM held JOIN ("
                "SELECT person, col, sum(n) AS filled FROM held GROUP BY ALL) USING (person, col) "
                "GROUP BY ALL) USING (col, value)"
            )
        return table

    def _own(self, index: int) -> str:
        return f"(FROM {self.cells.values} WHERE col = {index})"

    def _counts(self, index: int, totals: tuple[int, ...], conditions: list[str]) -> Figures:
        taken = [f"count(value) FILTER ({condition})" for condition in conditions]
        query = self._by_person(index, taken, self._own(index))
        return self._figures(totals, (self._size[1],) * len(totals), query)

    def _by_person(self, index: int, aggregates: list[str], values: str) -> str:
        return (
            f"SELECT person, [{', '.join(aggregates)}]::DOUBLE[] AS taken FROM (SELECT person, "
            f"c{index} AS value FROM {self._rows}) LEFT JOIN {values} USING (value) GROUP BY person"
        )

    def _figures(self, totals: Sequence[float], most: Sequence[int], query: str = "") -> Figures:
        # Without them the whole dataset has no rows, and so no draft.
        if self._size[0] == 1 and not (self.source.may_be_empty or self.cells.is_one_of_several):
            return Figures(totals, (0,) * len(totals))
        return Figures(totals, most, (self._run, query) if query else None)


def _sides(condition: str, among: str) -> list[str]:
    """For and against."""
    filled = f"value IS NOT NULL AND ({among})"
    return [f"{filled} AND ({condition}) IS {side}" for side in ("TRUE", "NOT TRUE")]

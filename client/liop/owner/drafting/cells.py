"""A table's text, and counts over its values that are worked out for all columns at once."""

from collections import defaultdict
from typing import NamedTuple

from liop.owner.reading.database import Database
from liop.owner.reading.source import Source
from liop.owner.reading.spellings import narrowed

# A column is taken for what this part of its cells is.
MOST = 0.8
# Past this, a query for each column costs less than counting columns that nobody asks about.
TALL_ROWS = 50_000


class Share(NamedTuple):
    """How many of a column's filled cells meet a condition."""

    rows: int = 0
    values: int = 0
    other_rows: int = 0
    other_values: int = 0
    first_other_row: int | None = None

    @property
    def part(self) -> float:
        return self.rows / max(self.rows + self.other_rows, 1)

    @property
    def is_all(self) -> bool:
        return self.part == 1

    @property
    def is_most(self) -> bool:
        return self.part >= MOST


class Cells:
    """`table` has the text as c0, c1 and so on.

    `values` has a row for each column (`col`) and `value` in it, with the `rows` that have it,
    the `first` of them, and the value in ASCII's digits and signs as `cell`.
    """

    def __init__(self, database: Database, source: Source, table: str) -> None:
        self.database, self.source = database, source
        self.table, self.values = table, f"{table}_values"
        self.rows = source.store_text(database, table)
        self.is_one_of_several = False  # private tables
        self.indexes = range(len(source.names))
        self._shares: dict[tuple[str, str], dict[int, Share]] = {}
        self._commonest: dict[str, dict[int, dict[str, int]]] = {}
        columns = ", ".join(f"c{index}" for index in self.indexes)
        database.run(
            f"CREATE OR REPLACE TABLE {self.values} AS SELECT *, {narrowed('value')} AS cell FROM ("
            "SELECT col, value, count(*) AS rows, min(row) AS first FROM ("
            f"SELECT rowid AS row, unnest(range({len(self.indexes)})) AS col, "
            f"unnest([{columns}]) AS value FROM {table}) WHERE value IS NOT NULL GROUP BY ALL)"
        )

    def add(self, **columns: str) -> None:
        """Give `values` more columns. Each may use those before it."""
        query = f"FROM {self.values}"
        for name, expression in columns.items():
            query = f"SELECT *, {expression} AS {name} FROM ({query})"
        self.database.run(f"CREATE OR REPLACE TABLE {self.values} AS {query}")

    def share(self, index: int, condition: str = "true", among: str = "true") -> Share:
        if self.rows > TALL_ROWS:
            among = f"col = {index} AND ({among})"
        if (condition, among) not in self._shares:
            counts = self.database.run(
                "SELECT col, sum(rows * met::INT), count_if(met), sum(rows * (NOT met)::INT), "
                "count_if(NOT met), min(first) FILTER (NOT met) "
                f"FROM (SELECT *, ({condition}) IS TRUE AS met FROM {self.values} WHERE {among}) "
                "GROUP BY col"
            )
            self._shares[condition, among] = {col: Share(*rest) for col, *rest in counts}
        return self._shares[condition, among].get(index, Share())

    def part(self, index: int, condition: str) -> float:
        return self.share(index, condition).part

    def is_nearly_all(self, index: int, condition: str) -> bool:
        return self.part(index, condition) >= 0.99

    def commonest(self, expression: str) -> dict[int, dict[str, int]]:
        """For each column, up to 30 values of `expression` with their rows, the commonest first."""
        if expression in self._commonest:
            return self._commonest[expression]
        found = self._commonest[expression] = defaultdict(dict)
        for col, value, rows in self.database.run(
            f"SELECT col, {expression} AS what, sum(rows) AS total FROM {self.values} "
            "WHERE what IS NOT NULL GROUP BY col, what "
            "QUALIFY row_number() OVER (PARTITION BY col ORDER BY total DESC, hash(what)) <= 30 "
            "ORDER BY total DESC, what"
        ):
            found[col][value] = rows
        return found

    def pairs(self, one: int, other: int) -> tuple[int, int, int]:
        """Where both columns are filled: each one's different values, and the different pairs."""
        ones, others, pairs = self.database.row(
            "SELECT count(DISTINCT a), count(DISTINCT b), count(*) FROM ("
            f"SELECT DISTINCT c{one} AS a, c{other} AS b FROM {self.table} "
            "WHERE a IS NOT NULL AND b IS NOT NULL)"
        )
        return ones, others, pairs

    def most_beside_one(self, one: int, other: int) -> int:
        """The most different values of `one` that occur with a single value of `other`."""
        (most,) = self.database.row(
            f"SELECT coalesce(max(n), 0) FROM (SELECT count(DISTINCT c{one}) AS n "
            f"FROM {self.table} WHERE c{other} IS NOT NULL GROUP BY c{other})"
        )
        return int(most)

"""A private column's cells as arrays, each with the number of the person who has it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from liop.owner.drafting import identifiers
from liop.owner.drafting.cells import Cells
from liop.owner.drafting.crowd import all_differ
from liop.owner.drafting.tallies import Numbers
from liop.owner.reading.spellings import Spelling, as_id, caseless, has_telling_case, parsed
from liop_protocol import limits

_SPELLED = parsed("value", "category", Spelling())


class Word(NamedTuple):
    text: str
    # What it shares with its spellings in other letter cases.
    caseless: str
    has_telling_case: bool = False


class Words(NamedTuple):
    """For each filled cell."""

    people: Numbers
    # The same for the same text, and below `distinct`.
    codes: Numbers
    sizes_bytes: Numbers
    may_be_listed: NDArray[np.bool_]
    distinct: int


class Held:
    def __init__(self, cells: Cells, person: int | None) -> None:
        self._cells, self._table, self._person = cells, cells.table, "rowid"
        database = cells.database
        if person is not None and not all_differ(cells, person):
            self._table, self._person = f"{cells.table}_held", "person"
            # As in sealing, two spellings that look alike are one person.
            own = as_id(f"c{person}")
            database.run(
                f"CREATE TABLE {self._table} AS FROM {cells.table} JOIN ("
                "SELECT own, row_number() OVER () AS person FROM ("
                f"SELECT DISTINCT {own} AS own FROM {cells.table})) ON own = {own}"
            )
        self.people: Numbers = database.array(f"SELECT {self._person} FROM {self._table}")

    def numbers(self, index: int, expression: str) -> tuple[Numbers, NDArray[np.float64]]:
        own = f"SELECT value, ({expression})::DOUBLE AS x FROM {self._cells.values}"
        people, values = self._by_row(index, "x", f"{own} WHERE col = {index} AND x IS NOT NULL")
        return people, values

    def words(self, index: int, text: str = _SPELLED, *, may_look_personal: bool = False) -> Words:
        """`spelled` then gives the text of its codes."""
        is_fit = (
            f"strlen(text) BETWEEN 1 AND {limits.MAX_SPELLING_BYTES} "
            r"AND NOT regexp_matches(text, '\pC')"
        )
        if not may_look_personal:
            is_fit += f" AND NOT ({identifiers.LOOKS_PERSONAL})"
        self._cells.database.run(
            "CREATE OR REPLACE TABLE words AS SELECT value, text, strlen(text) AS size, "
            f"({is_fit}) AS fit, dense_rank() OVER (ORDER BY text) - 1 AS code FROM ("
            f"SELECT *, {text} AS text FROM {self._cells.values} WHERE col = {index}) "
            "WHERE text IS NOT NULL"
        )
        people, codes, sizes, fit = self._by_row(index, "code, size, fit", "FROM words")
        return Words(people, codes, sizes, fit, int(codes.max(initial=-1)) + 1)

    def spelled(self, codes: list[int]) -> dict[int, Word]:
        rows = self._cells.database.run(
            f"SELECT DISTINCT code, text, {caseless('text')}, {has_telling_case('text')} "
            "FROM words "
            f"WHERE code IN (SELECT unnest({codes}::BIGINT[]))"
        )
        return {code: Word(*rest) for code, *rest in rows}

    def _by_row(self, index: int, wanted: str, values: str) -> list[Any]:
        cells = f"SELECT {self._person} AS person, c{index} AS value FROM {self._table}"
        query = f"SELECT person, {wanted} FROM ({cells}) JOIN ({values}) USING (value)"
        found = self._cells.database.call(lambda database: database.execute(query).fetchnumpy())
        return list(found.values())

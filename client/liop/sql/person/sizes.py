"""How often something happens for one person, in terms of their numbers of rows."""

import math
from collections import Counter
from collections.abc import Mapping

from msgspec import Struct

from liop.sql.refusal import spend

Caps = Mapping[str, int]


class SizeFormula(Struct, frozen=True):
    """A sum of products. Each names the tables whose numbers of rows are multiplied."""

    terms: Mapping[tuple[str, ...], float]

    @classmethod
    def of(cls, count: float, *tables: str) -> "SizeFormula":
        return cls({tables: count})

    def __add__(self, other: "SizeFormula") -> "SizeFormula":
        terms = dict(self.terms)
        for tables, count in other.terms.items():
            terms[tables] = terms.get(tables, 0) + count
        return SizeFormula(terms)

    def __mul__(self, other: "SizeFormula") -> "SizeFormula":
        spend(3 * len(self.terms) * len(other.terms))
        terms: dict[tuple[str, ...], float] = {}
        for tables, count in self.terms.items():
            for others, factor in other.terms.items():
                both = tuple(sorted(tables + others))
                terms[both] = terms.get(both, 0) + count * factor
        return SizeFormula(terms)

    def at(self, caps: Caps) -> int:
        """For a person with so many rows in each table."""
        products = (
            n * math.prod(float(caps[t]) for t in tables) for tables, n in self.terms.items()
        )
        return math.ceil(min(2.0**40, sum(products)))

    def linear(self, caps: Caps, table_rows: Caps) -> Counter[str]:
        """A bound for people within `caps`: so much for each row of each table, and "" besides."""
        bound = Counter[str]()
        for tables, count in self.terms.items():
            real = [table for table in tables if table != SHARING]
            kept = min(real, key=lambda table: table_rows[table] / caps[table], default="")
            others = SizeFormula.of(count, *tables).at({**caps, kept: 1})
            bound[kept] += others * caps.get(kept, 1) ** max(0, tables.count(kept) - 1)
        return bound


ONCE = SizeFormula.of(1)
# Stands in a size as a table does: how many rows share a key that is not their table's own.
SHARING, USUAL_SHARING = "\0sharing", 4

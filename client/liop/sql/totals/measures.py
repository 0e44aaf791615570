"""Packs a query's sums into the plan's measures, and shares its cost among them."""

import math

from msgspec import Struct

from liop.sql.answer.sample import Unit
from liop.sql.person.circuit import Gate, as_float, select
from liop.sql.person.code import Code
from liop_protocol import limits
from liop_protocol.stored.plan import Measure

_SHARE, _BINS_SHARE = 100, 45
# Where a person is expected to count once, the bins are only there in case that is wrong.
_SAFEGUARD_SHARE = 12
_DOUBT_SHARE, _TROUBLE_SHARE = 15, 25
# In bins, two of which make a doubling: how far below and above the expected limit they reach.
_BINS_BELOW, _BINS_ABOVE, _COUNT_BINS_ABOVE = 40, 20, 32
_UNBOUNDED_USUAL = 2.0**20
_VECTOR_BINS_USUAL = 8


class Cell(Struct):
    """Where a sum is in the plan, once that is settled."""

    # What an ordinary row adds to it.
    typical: float = 1
    measure: int = -1
    place: int = 0


class Measures:
    """With `fixed`, each limit comes from the dictionary alone, as a watchdog needs."""

    def __init__(self, code: Code, *, fixed: bool, as_vector: bool = False) -> None:
        self.as_vector = as_vector
        self.measures: list[Measure] = []
        self.units: list[Unit] = []
        self._code = code
        self._fixed = fixed

    def of_counts(
        self, index: Gate, rows: int, values: list[Gate], most: float, share: int = _SHARE
    ) -> int:
        """Whole numbers, of which a person is expected to add at most `most` in all."""
        usual = min(math.ceil(2 * math.log2(max(1, most))), limits.MAX_BINS - _COUNT_BINS_ABOVE)
        bins_share = _SAFEGUARD_SHARE if most <= len(values) else _BINS_SHARE
        shape = usual + _COUNT_BINS_ABOVE, usual, share, bins_share
        return self._add(index, rows, values, Unit(1, most), *shape)

    def of_amounts(self, index: Gate, rows: int, value: Gate, most: float) -> int:
        is_bounded = most < math.inf
        usual = _BINS_BELOW if is_bounded else 2 * _BINS_BELOW - 20
        bins = usual + _BINS_ABOVE if is_bounded else limits.MAX_BINS
        most = min(max(most, 1e-30), 1e30) if is_bounded else _UNBOUNDED_USUAL
        unit = Unit(most / 2 ** (usual / 2), most, is_bounded)
        return self._add(index, rows, [value], unit, bins, usual, _SHARE, _BINS_SHARE)

    def of_vector(self, index: Gate, rows: int, values: list[Gate], most_rows: int) -> int:
        """Sums under one limit, which is at least 1: the query scales them so that few pass that.

        A floor keeps the limit from cutting a group too small to be seen, such as a rare outcome.
        """
        usual = _VECTOR_BINS_USUAL + math.ceil(math.log2(max(1, most_rows)))
        unit = Unit(2**-0.5, 2 ** ((usual - 1) / 2))
        return self._add(index, rows, values, unit, usual + 40, usual, _SHARE, _BINS_SHARE)

    def of_doubts(self) -> int | None:
        if not self._code.has_doubts or self._fixed:
            return None
        index = select(self._code.is_doubted, 0, 1)
        return self._add(index, 1, [as_float(1)], Unit(1, 1), _COUNT_BINS_ABOVE, 0, _DOUBT_SHARE, 0)

    def of_troubles(self, index: Gate, rows: int) -> int:
        return self._add(index, rows, [as_float(1)], Unit(1, 1), 2, 0, _TROUBLE_SHARE, 0)

    def _add(self, index: Gate, rows: int, values: list[Gate], unit: Unit, *shape: int) -> int:
        bins, usual, share, bins_share = shape
        if self._fixed:
            unit, usual, bins_share = (
                Unit(max(unit.most, unit.size), unit.most, unit.is_bounded),
                0,
                0,
            )
        scaled = (as_float(value) * (1 / unit.size) for value in values)
        self._code.emit("sum", len(self.measures), select(self._code.guard, index, -1), *scaled)
        self.units.append(unit)
        self.measures.append(
            Measure(
                rows=rows,
                width=len(values),
                bins=bins,
                usual=usual,
                share=share,
                bins_share=bins_share,
            )
        )
        return len(self.measures) - 1

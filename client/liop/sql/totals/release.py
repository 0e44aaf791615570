"""One aggregate across people: the sums that it asks for, and how each result is read from them."""

import functools
import math

from liop.sql.answer import estimates
from liop.sql.answer.estimates import Estimate, ReleasedAggregate
from liop.sql.person import numbers
from liop.sql.person.circuit import ONE, Gate, all_of, as_float, negate, select
from liop.sql.person.groups import Groups
from liop.sql.person.relations import Relations
from liop.sql.person.scalars import as_number, forbidden
from liop.sql.person.values import NUMERIC, Value
from liop.sql.refusal import UnsupportedError
from liop.sql.totals.histograms import MOST_BINS, Histogram, histogram
from liop.sql.totals.measures import Cell, Measures
from liop.sql.tree import Aggregate, Call
from liop_protocol import limits

_QUANTILES = ("quantile_cont", "quantile_disc", "min", "max")
_HISTOGRAM_SHARE = 150


def release(
    grouped: Aggregate, relations: Relations, measures: Measures, *, is_last: bool
) -> ReleasedAggregate:
    """`is_last` says that nothing but SELECT, HAVING and ORDER BY follows."""
    if grouped.outer_columns:
        raise UnsupportedError(
            "a subquery cannot add people up anew for each row of the query around it. GROUP BY "
            "the columns that the two share, and join the result"
        )
    with (code := relations.code).scope():
        row, size = relations.rows(grouped.input, {})
        scalars = relations.scalars(row)
        keys = {column: scalars.value(expr) for column, expr in grouped.keys.items()}
        groups = Groups(keys, expects_all=grouped.expects_all)

        def arguments(call: Call) -> list[Value]:
            values = map(scalars.value, call.args)
            return [one if call.name == "count" else as_number(code, one) for one in values]

        calls = {
            column: (call, arguments(call), scalars.holds(call.condition))
            for column, call in grouped.calls.items()
            if call.name != "grouping"
        }
        sums = _Sums(groups, size.at(relations.caps), list(calls.values()))
        found = {column: sums.estimate(*parts) for column, parts in calls.items()}
        # Later steps must know which groups are empty, and so must an answer that has only keys.
        if not calls or (grouped.keys and not is_last):
            sums.count(ONE)
        sums.pack(measures)
    return ReleasedAggregate(
        grouped,
        groups.labels,
        groups.is_usual,
        groups.in_order,
        found,
        sums.rows,
        sums.cells,
        is_last,
    )


class _Sums:
    """A sum that two aggregates share is released, and paid for, once."""

    def __init__(
        self, groups: Groups, most_rows: int, calls: list[tuple[Call, list[Value], Gate]]
    ) -> None:
        self._groups, self._most_rows = groups, most_rows
        self._counts: dict[Gate, tuple[Cell, float]] = {}
        self._amounts: dict[Gate, tuple[Cell, float]] = {}
        self._histograms: dict[tuple[Gate, Gate], tuple[Cell, Histogram]] = {}
        self._summed = {
            (args[0].code, included) for call, args, included in calls if call.name == "sum"
        }
        counted = {
            all_of(included, *(arg.known for arg in args)) if included is ONE else included
            for call, args, included in calls
            if call.name in ("count", "avg")
        }
        # Few values are missing, so counting those keeps each person's vector short.
        self._counts_gaps = len(counted) > 1
        ranked = {
            (args[0].code, included) for call, args, included in calls if call.name in _QUANTILES
        }
        room = limits.MAX_RELEASED_NUMBERS // groups.count - 3 * len(calls)
        self._bins = min(MOST_BINS, room // max(1, len(ranked)))

    @property
    def rows(self) -> Cell | None:
        return self._counts[ONE][0] if ONE in self._counts else None

    @property
    def cells(self) -> list[Cell]:
        kinds = self._counts, self._amounts, self._histograms
        return [cell for kind in kinds for cell, _ in kind.values()]

    def estimate(self, call: Call, args: list[Value], included: Gate) -> Estimate:
        known = all_of(*(arg.known for arg in args))
        if call.name == "count":
            once = self._groups.count if call.detail == "once" else math.inf
            return estimates.total(self.count(included, known, once), "integer")
        value, counts = args[0], all_of(included, known)
        if value.kind == "key":
            raise forbidden(value)
        if call.name in _QUANTILES and value.kind in (*NUMERIC, "date", "timestamp"):
            if self._bins < 4:
                raise UnsupportedError(
                    f"{call.text} needs fewer than these {self._groups.count} groups"
                )
            key = counts, value.code
            cell, bins = self._histograms.setdefault(key, (Cell(), histogram(value, self._bins)))
            return estimates.quantile(call, cell, bins.lows, bins.highs, value.kind, value.bounds)
        if call.name not in ("sum", "avg"):
            raise UnsupportedError(
                f"{call.text} would give one person's value. Across people there are counts, sums, "
                "means, variances, regressions and quantiles of numbers and dates"
            )
        if value.kind not in NUMERIC:
            raise UnsupportedError(
                f"{call.text} needs numbers, not values of the type {value.kind}"
                + "; EPOCH(…) gives its seconds" * (value.kind in ("interval", "date", "timestamp"))
            )
        if call.name == "sum":
            kind = "integer" if value.step >= 1 and value.kind != "decimal" else "decimal"
            return estimates.total(self._sum(value, counts, 0), kind, value.step)
        centre = (
            0
            if (value.code, included) in self._summed or _is_small(value)
            else numbers.centre(value)
        )
        summed = self._sum(value, counts, centre)
        return estimates.mean(summed, self.count(included, known), centre, value.bounds)

    def count(self, included: Gate, known: Gate = ONE, at_most: float = math.inf) -> estimates.Sum:
        if self._counts_gaps and known is not ONE and at_most == math.inf:
            return self.count(included) - self._gaps(all_of(included, negate(known)))
        most = min(self._most_rows, at_most)
        return estimates.Sum.of(self._counts.setdefault(all_of(included, known), (Cell(), most))[0])

    def _gaps(self, missing: Gate) -> estimates.Sum:
        return estimates.Sum.of(self._counts.setdefault(missing, (Cell(0), self._most_rows))[0])

    def _sum(self, value: Value, counts: Gate, centre: float) -> estimates.Sum:
        if _is_small(value):
            masked = (
                all_of(counts, value.code)
                if value.kind == "boolean"
                else select(counts, value.code, 0)
            )
            return estimates.Sum.of(self._counts.setdefault(masked, (Cell(), self._most_rows))[0])
        cell = Cell(numbers.centre(value) - centre)
        code = value.code - float(centre) if centre else value.code
        most = self._most_rows * max(centre - value.bounds.low, value.bounds.high - centre)
        return estimates.Sum.of(self._amounts.setdefault(select(counts, code, 0), (cell, most))[0])

    def pack(self, measures: Measures) -> None:
        """In an order that follows from what is summed, and not from how the query was laid out."""
        index, rows = self._groups.index, self._groups.count
        by_digest = functools.partial(sorted, key=lambda one: one.digest)
        if counts := by_digest(self._counts):
            most = sum(most for _, most in self._counts.values())
            number = measures.of_counts(index, rows, list(map(as_float, counts)), most)
            for place, one in enumerate(counts):
                self._counts[one][0].measure, self._counts[one][0].place = number, place
        amounts = by_digest(self._amounts)
        if amounts and measures.as_vector:
            number = measures.of_vector(index, rows, amounts, self._most_rows)
            for place, one in enumerate(amounts):
                self._amounts[one][0].measure, self._amounts[one][0].place = number, place
        for one in () if measures.as_vector else amounts:
            cell, most = self._amounts[one]
            cell.measure = measures.of_amounts(index, rows, one, most)
        for key in sorted(self._histograms, key=lambda key: [one.digest for one in key]):
            (cell, bins), size = self._histograms[key], len(self._histograms[key][1].lows)
            own = select(key[0], index * size + bins.place, -1)
            cell.measure = measures.of_counts(
                own, rows * size, [ONE], self._most_rows, _HISTOGRAM_SHARE
            )


def _is_small(value: Value) -> bool:
    """Such a value is summed together with the counts."""
    return value.step >= 1 and value.bounds.magnitude <= 1

"""Turns the bins' exact totals into a noised answer. It never sees a program or a row.

For each measure it makes two releases. The first is the number of people in each bin, which one
person changes by 1. The limit is chosen from those noised numbers alone. The second is the totals,
with each bin above the limit scaled down to it, so that one person changes them by the limit.
"""

import math
from collections.abc import Sequence
from operator import mul

from liop_enclave.tools.private import noise
from liop_enclave.tools.private.kernel import cell_count
from liop_protocol.privacy_cost import Cost, Noise
from liop_protocol.stored.plan import Measure, NoisedMeasure, NoisedTotals, Plan

_WEIGHT_BITS = 96
_MOST_UNITS = 2**62 - 1
# How often noise alone may make an empty bin seem to have people: up to `usual`, and beyond it.
_CHANCES = (1.5e-3, 3e-6)


class Release:
    """Made before the charge: it raises if OpenDP does not confirm the cost."""

    def __init__(self, plan: Plan, cost: Cost) -> None:
        self._plan, self.cost = plan, cost
        self.noises = [cost.noise(plan, measure) for measure in plan.measures]
        noise.confirm([n for pair in self.noises for n in pair if n], cost.rho or cost.epsilon)

    def noised(self, parts: Sequence[bytes]) -> NoisedTotals:
        """Each part is the bins of some people, and no person is in two. Each call costs anew."""
        # All noise is drawn first. Other threads can sense a draw start, which must follow no sum.
        pairs = list(zip(self._plan.measures, self.noises, strict=True))
        errors = [noise.add(own, [0] * m.numbers) for m, (own, _) in pairs]
        miscounts = [noise.add(own, [0] * (m.bins + 1)) if own else [] for m, (_, own) in pairs]
        measures, start = [], 0
        for place, (measure, (_, of_people)) in enumerate(pairs):
            step = cell_count(measure)
            end = start + step * (measure.bins + 1)
            cells = [memoryview(part).cast("q")[start:end] for part in parts]
            limit, people, start = measure.usual, [], end
            if of_people:
                exact = list(map(sum, zip(*(one[::step] for one in cells), strict=True)))
                people = list(map(_moved, exact, miscounts[place]))
                limit = choose_limit(measure, people, of_people)
            weights = [_weight(number, limit) for number in range(measure.bins)]
            totals = [
                sum(sum(map(mul, one[cell::step], weights)) for one in cells) >> _WEIGHT_BITS
                for cell in range(1, 1 + measure.numbers)
            ]
            measures.append(NoisedMeasure(limit, self._add(totals, errors[place]), people))
        return NoisedTotals(measures)

    def _add(self, totals: list[int], errors: list[int]) -> list[int]:
        return list(map(_moved, totals, errors))


def _moved(exact: int, error: int) -> int:
    """OpenDP cuts noise off at 64 bits. Within these ends that cannot show."""
    return max(-_MOST_UNITS, min(_MOST_UNITS, max(-_MOST_UNITS, min(_MOST_UNITS, exact)) + error))


def choose_limit(measure: Measure, people: list[int], added: Noise) -> int:
    """Any rule would be private. This one reaches past all the people that it can make out."""
    bars, last = [added.bar(chance) for chance in _CHANCES], measure.bins - 1
    seen = [n for n in range(measure.bins) if people[n] > bars[n > measure.usual]]
    top = max(seen, default=measure.usual)
    # A thin tail shows only when several bins are taken together.
    while top < last and any(
        sum(people[top + 1 : last + 1][:width]) > 2.3 * added.deviation * math.sqrt(width)
        for width in ((1, 2, 4) if top != measure.usual else ())
    ):
        top += 1
    return top if top == measure.usual else min(top + 1, last)


def _weight(number: int, limit: int) -> int:
    """From the bin's units to the limit's, times 2^((limit - number) / 2) above the limit."""
    return math.isqrt(1 << (2 * _WEIGHT_BITS + number + number % 2 - max(number, limit)))

"""The released totals, and what they might have been.

Arrays run over draws last. Draw 0 is the answer as it came. Each of the others has fresh noise on
top, and what the limit may have cut, so their spread around draw 0 is that of the answer around
the truth.
"""

import math
import statistics
from collections.abc import Sequence
from functools import cache

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from liop.sql.answer.troubles import Troubles
from liop_protocol.privacy_cost import Cost, Noise
from liop_protocol.stored.plan import LIMIT_UNITS, PERSON_UNITS, Measure, NoisedMeasure, Plan
from liop_protocol.stored.programs import decode_programs

Floats = NDArray[np.float64]

_MOST_DRAWS, _FEWEST_DRAWS, _MOST_NUMBERS = 1000, 200, 2**21
# How often noise alone may seem to be people: in a bin that was expected, and anywhere else.
_EXPECTED_CHANCE, _OTHER_CHANCE = 8e-3, 1e-4
# People just past the limit can hide in the bins' noise. So many deviations of it are added.
_HIDDEN_DEVIATIONS = 0.7


class Unit(Struct, frozen=True):
    """What 1 stands for in a measure, and the most that a person is expected to add to it."""

    size: float
    most: float
    is_bounded: bool = True


class Sample:
    def __init__(
        self,
        plan: Plan,
        units: Sequence[Unit],
        released: Sequence[NoisedMeasure],
        cost: Cost,
        doubts: int | None,
        *,
        draws: int | None = None,
    ) -> None:
        self.draws = draws or min(_MOST_DRAWS, max(_FEWEST_DRAWS, _MOST_NUMBERS // plan.numbers))
        self.notes: list[str] = []
        self._chance = np.random.default_rng(0)  # the same answer always gets the same margins
        self._noises = [cost.noise(plan, measure) for measure in plan.measures]
        self._limits = [
            unit.size * 2 ** (one.limit / 2) for unit, one in zip(units, released, strict=True)
        ]
        self._doubted = 0.0 if doubts is None else self._count_doubts(doubts, released[doubts])
        if plan.programs:
            self._doubted += self._count_troubles(plan, released)
        parts = zip(plan.measures, units, released, strict=True)
        self.cells = [self._simulated(number, *part) for number, part in enumerate(parts)]

    def deviation(self, measure: int) -> float:
        return self._noises[measure][0].deviation * self._limits[measure] / LIMIT_UNITS

    def deviations_for(self, chance: float) -> float:
        """How many deviations one draw passes with this chance."""
        noise = self._noises[0][0]
        return noise.bar(chance) / noise.deviation

    def _count_doubts(self, number: int, released: NoisedMeasure) -> float:
        people, deviation = released.totals[0] / LIMIT_UNITS, self.deviation(number)
        if people < max(0.5, deviation * self.deviations_for(_EXPECTED_CHANCE)):
            return 0
        self.notes.append(
            f"About {people:,.0f} people have a value beyond the dictionary's lists or bounds, on "
            "which the query could not be worked out. The margins allow for that."
        )
        return people + deviation

    def _count_troubles(self, plan: Plan, released: Sequence[NoisedMeasure]) -> float:
        """They are the last measure."""
        counts = [total / LIMIT_UNITS for total in released[-1].totals]
        deviation = self.deviation(-1)
        bar = deviation * self.deviations_for(_EXPECTED_CHANCE / len(counts))
        lacking, notes = Troubles(counts, deviation, bar).read(decode_programs(plan.programs))
        self.notes += notes
        return lacking

    def _simulated(
        self, number: int, measure: Measure, unit: Unit, released: NoisedMeasure
    ) -> Floats:
        """Rows, by width, by draws."""
        (of_totals, of_people), limit = self._noises[number], self._limits[number]
        totals = np.array(released.totals, np.float64).reshape(measure.rows, measure.width, 1)
        totals *= limit / LIMIT_UNITS
        quantiles = np.tile(_quantiles(of_totals.gaussian, self.draws), (*totals.shape[:2], 1))
        spread = self._chance.permuted(quantiles, axis=2) * self.deviation(number)
        cut = np.full(totals.shape, self._doubted * limit)
        if of_people:
            anywhere, evenly = self._cut(measure, unit, released, of_people)
            shares = abs(totals) / np.maximum(abs(totals).sum(axis=0), 1e-300)
            cut += limit * (anywhere + evenly * shares)
        spread += cut * self._chance.choice((-1.0, 1.0), self.draws)
        return np.concatenate([totals, totals + spread], axis=2)

    def _cut(
        self, measure: Measure, unit: Unit, released: NoisedMeasure, noise: Noise
    ) -> tuple[float, float]:
        """In limits: what may be missing from any one total, and from all of them together."""

        def seen(number: int) -> float:
            bar = noise.bar(_EXPECTED_CHANCE if number <= measure.usual else _OTHER_CHANCE / 30)
            people = released.people[number]
            return people / PERSON_UNITS if people > max(bar, PERSON_UNITS / 2**12) else 0

        if left_out := seen(measure.bins):
            note = (
                f"About {max(1, left_out):,.0f} people were left out: they have far more rows "
                "or far larger values than the policy expects. So there are no margins."
            )
            self.notes += [note] * (not any("left out" in other for other in self.notes))
            return math.inf, 0
        if not unit.is_bounded and not any(map(seen, range(measure.bins))):
            return math.inf, 0
        above = range(released.limit + 1, measure.bins)
        anywhere = sum(seen(n) * (2 ** ((n - released.limit) / 2) - 1) for n in above)
        hidden = _HIDDEN_DEVIATIONS * noise.deviation / PERSON_UNITS
        return anywhere, hidden * (released.limit != measure.usual)


def margins(draws: Floats) -> Floats:
    """For each row: how far from draw 0 the others lie, 95% of the time. NaN if unbounded."""
    rank = (draws.shape[1] - 1) * 95 // 100
    distance: Floats = np.partition(np.abs(draws[:, 1:] - draws[:, :1]), rank, axis=1)[:, rank]
    return distance


@cache
def _quantiles(gaussian: bool, count: int) -> Floats:
    """Evenly spread draws of the noise, with a deviation of 1."""
    shares = (np.arange(count) + 0.5) / count
    if gaussian:
        return np.array(list(map(statistics.NormalDist().inv_cdf, shares)))
    return np.asarray(np.sign(shares - 0.5) * -np.log(1 - abs(2 * shares - 1)) / math.sqrt(2))

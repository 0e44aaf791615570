"""The only way from a count of people to the dictionary. The noise is OpenDP's.

Counts are in thousandths of a person. Adding or removing one person must move a question's counts
by at most PERSON in Euclidean length, which tallies.py sees to. docs/drafting.md has the argument.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from opendp import domains, measurements, metrics, mod

from liop_protocol.errors import LiopError

PERSON = 1000
RHO = 0.05
DELTA = 2e-8

Counts = NDArray[np.int64]
_HEADROOM = 1 + 1e-9  # for rounding


class Noisy(NamedTuple):
    people: NDArray[np.float64]
    # The noise's standard deviation.
    sigma: float


class Purse:
    """Shares RHO among questions by their weights, and DELTA evenly among `lists`.

    A question that is passed over leaves its share to those after it.
    """

    def __init__(self, weight: float, lists: int) -> None:
        mod.enable_features("contrib")
        self._weight, self._lists = weight, max(lists, 1)
        self._rho, self._delta = Fraction(RHO), Fraction(DELTA)

    def sigma(self, weight: float) -> float:
        """In people, for a question of this weight."""
        share = min(weight / max(self._weight, weight), 1 / _HEADROOM)
        return _HEADROOM / math.sqrt(2 * float(self._rho) * share)

    def pass_over(self, weight: float) -> None:
        self._weight -= weight

    def counts(self, weight: float, exact: Counts) -> Noisy:
        """For bins that were fixed without the rows."""
        sigma = self.sigma(weight)
        integers = domains.vector_domain(domains.atom_domain(T="i64"))
        gaussian: Any = measurements.make_gaussian(
            integers, metrics.l2_distance(T="f64"), sigma * PERSON
        )
        self._pay(weight, gaussian.map(float(PERSON)), 0)
        return Noisy(np.array(release(gaussian, exact.tolist())) / PERSON, sigma)

    def threshold(self, weight: float, most: int) -> float:
        """About how many people `common` needs to see."""
        return 1 - self.sigma(weight) * NormalDist().inv_cdf(DELTA / self._lists / most)

    def common(self, weight: float, exact: Counts, most: int, discount: int) -> dict[int, float]:
        """For bins that exist only because somebody is in them, each person in `most` at most.

        Gives the places of those that stand out. Taking `discount` people off each first moves no
        two neighbours' counts further apart, and spares the noise for a million rare values.
        """
        keyed = domains.map_domain(domains.atom_domain(T="i64"), domains.atom_domain(T="i64"))
        distance = metrics.l02inf_distance(metrics.absolute_distance(T="f64"))
        scale, threshold = self.sigma(weight) * PERSON, self.threshold(weight, most) * PERSON

        def above(least: int) -> Any:
            return measurements.make_gaussian_threshold(keyed, distance, scale, least)

        while True:
            rho, delta = above(math.ceil(threshold)).map((most, float(PERSON), float(PERSON)))
            if delta * _HEADROOM <= DELTA / self._lists:
                break
            threshold += scale / 100
        self._pay(weight, rho, delta)
        rest = exact - discount * PERSON
        counts = {int(place): int(rest[place]) for place in np.flatnonzero(rest > 0)}
        # OpenDP releases a count that equals the threshold, and prices only those beyond it.
        found = release(above(math.ceil(threshold) + 1), counts) if counts else {}
        return {place: count / PERSON for place, count in found.items() if count > 0}

    def _pay(self, weight: float, rho: float, delta: float) -> None:
        self._weight -= weight
        self._rho -= Fraction(rho)
        self._delta -= Fraction(delta)
        if self._rho < 0 or self._delta < 0:
            raise LiopError("the draft would cost more than it says")


def release(measurement: Callable[[Any], Any], exact: Any) -> Any:
    return measurement(exact)

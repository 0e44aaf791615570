"""Exact counts of people, each of which one person moves by at most noise.PERSON in length."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liop.owner.drafting import grids
from liop.owner.drafting.noise import PERSON, Counts

# For each row, a small whole number.
Numbers = NDArray[np.int64]


def spread(people: Numbers, bins: Numbers, size: int, most: int | None = None) -> Counts:
    """A person with rows in n bins adds 1/√n to each. With `most`, n is cut to that by lot."""
    people, bins = _pairs(people, bins, size, most)
    own = np.bincount(people)
    weights = [math.isqrt(PERSON**2 // max(n, 1)) for n in range(own.max(initial=0) + 1)]
    return np.bincount(bins, np.array(weights)[own[people]], size).astype(np.int64)


def highest(people: Numbers, bins: Numbers, size: int) -> Counts:
    """Each person counts once, in the highest bin that they have a row in."""
    top = np.full(people.max(initial=0) + 1, -1)
    np.maximum.at(top, people, bins)
    return np.bincount(top[top >= 0], minlength=size) * PERSON


def by_rows(people: Numbers, edges: NDArray[Any]) -> Counts:
    """Each person counts once, at the first edge that reaches their number of rows."""
    own = np.bincount(people)
    places = grids.places(edges, own[own > 0])
    return np.bincount(places, minlength=len(edges)) * PERSON


def rows(people: Numbers, most: int) -> Counts:
    """All rows, up to `most` of each person's. So many rows count as one person."""
    return np.array([int(np.minimum(np.bincount(people), most).sum()) * PERSON // most])


def variety(people: Numbers, bins: Numbers, size: int) -> Counts:
    """How many bins are taken if each person takes one of theirs, by lot."""
    return np.array([np.count_nonzero(spread(people, bins, size, 1)) * PERSON])


def _pairs(people: Numbers, bins: Numbers, size: int, most: int | None) -> tuple[Numbers, Numbers]:
    joined = np.sort(people * size + bins)
    people, bins = np.divmod(joined[np.diff(joined, prepend=-1) != 0], max(size, 1))
    own = np.bincount(people)
    if most is None or own.max(initial=0) <= most:
        return people, bins
    lots = np.random.default_rng().integers(2**32, size=len(people))
    bins = bins[np.argsort(people << 32 | lots, kind="stable")]
    kept = np.arange(len(people)) - (np.cumsum(own) - own)[people] < most
    return people[kept], bins[kept]

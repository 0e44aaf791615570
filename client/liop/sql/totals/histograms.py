"""The bins from which quantiles are read. They widen with the value, to suit skewed ones."""

import math

import numpy as np
from msgspec import Struct

from liop.sql.answer.sample import Floats
from liop.sql.person.circuit import Gate, as_float, count_up_to
from liop.sql.person.values import Value

MOST_BINS = 256
_BEYOND = 16  # bins on each side of the bounds, in case those are wrong
_FAR = 2.0**40


class Histogram(Struct, frozen=True):
    # The least and the greatest value in each bin. The first and last bins have no end.
    lows: Floats
    highs: Floats
    place: Gate


def histogram(value: Value, count: int) -> Histogram:
    bounds, is_whole = value.bounds, value.step >= 1
    low, high = max(bounds.low, -_FAR * 64), min(bounds.high, _FAR * 64)
    beyond = min(_BEYOND, count // 8)
    inner, step = max(1, count - 2 * beyond - 2), value.step or max(high - low, 1e-9) / 1e6
    high = max(high, low) + step
    if (high - low) / step <= inner:
        edges = low + step * np.arange(round((high - low) / step) + 1)
    elif value.kind in ("date", "timestamp") and math.isfinite(bounds.magnitude):
        edges = np.linspace(low, high, inner + 1)
    else:
        knee = max(step, min(max(-low, high) / 2000, 100))
        edges = knee * np.sinh(
            np.linspace(math.asinh(low / knee), math.asinh(high / knee), inner + 1)
        )
    further = np.geomspace(max(step, (high - low) / 32), 64 * (high - low), beyond)
    edges = np.concatenate([low - further, edges, high + further])
    if value.step:
        edges = np.round(edges / step) * step
    edges = np.unique(np.round(edges, 12))
    edges = edges[(edges > bounds.least) & (edges <= bounds.most)]
    lows, highs = np.r_[bounds.least, edges], np.r_[edges - is_whole, bounds.most]
    return Histogram(lows, highs, count_up_to(as_float(value.code), edges.tolist()))

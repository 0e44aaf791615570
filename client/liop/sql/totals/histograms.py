"""The bins from which quantiles are read. They widen with the value, to suit skewed ones."""

import math

import numpy as np
from msgspec import Struct

from liop.sql.answer.sample import Floats
from liop.sql.person import shortcuts
from liop.sql.person.circuit import (
    Gate,
    as_float,
    bitwise,
    count_up_to,
    float_bits,
    gate,
    look_up,
    number,
    select,
    smaller,
    unary,
)
from liop.sql.person.values import Value

MOST_BINS = 256
_BEYOND = 16  # bins on each side of the bounds, in case those are wrong
_FAR = 2.0**40
_FEW_EDGES, _KEPT_BITS, _MOST_CELLS = 7, range(3, 11), 2**14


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
    return Histogram(lows, highs, edges_up_to(as_float(value.code), edges))


def edges_up_to(value: Gate, edges: Floats) -> Gate:
    """How many edges are at most `value`. It takes two reads, where a search takes eight.

    The leading bits of a float are nearly its logarithm. Those of the distance from where the edges
    are closest name a cell, and cells are made so small that none holds two edges.
    """
    gaps = np.diff(edges)
    for kept_bits in _KEPT_BITS if len(edges) > _FEW_EDGES and shortcuts.are_taken() else ():
        centre, knee = float(edges[gaps.argmin()]), float(gaps.min()) * 2 ** (kept_bits - 2)
        shift = 52 - kept_bits
        first = float_bits(knee) >> shift
        distances = ((abs(edges - centre) + knee).view(np.int64) >> shift) - first
        reach = int(distances.max()) + 1
        cells = reach + np.where(edges < centre, -distances, distances)
        if 2 * reach < _MOST_CELLS and np.diff(cells).all():
            leading = bitwise("shr_u", gate("bits", unary("abs", value - centre) + knee), shift)
            distance = smaller(leading - first, reach)
            cell = select(value.lt(centre), number(reach) - distance, distance + reach)
            before = look_up(cell, np.searchsorted(cells, np.arange(2 * reach + 1)).tolist())
            return before + look_up(before, [*edges.tolist(), math.nan]).le(value)
    return count_up_to(value, edges.tolist())

"""Reads counts, sums, means and quantiles from the noised totals, as the rows of an aggregate."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from msgspec import Struct

from liop.sql.answer.frames import Cells, Frame, Mask, Noised, stacked_frames
from liop.sql.answer.sample import Floats, Sample
from liop.sql.person.values import Bounds, Rest, Unlisted
from liop.sql.tree import Aggregate, Call, Column

# How often noise alone may make an empty group seem to have people.
_CHANCE = 1e-3
# Under this deviation, a count is as good as exact.
_NEGLIGIBLE = 0.05
_BLOCK_BINS = 8


class Place(Protocol):
    measure: int
    place: int
    typical: float


class Sum(Struct, frozen=True):
    """Released totals, each added or taken away."""

    terms: tuple[tuple[Place, int], ...]

    @classmethod
    def of(cls, cell: Place) -> "Sum":
        return cls(((cell, 1),))

    def __sub__(self, other: "Sum") -> "Sum":
        return Sum((*self.terms, *((cell, -sign) for cell, sign in other.terms)))


class Totals(Struct, frozen=True):
    """For some rows of an answer, each of which adds up some of the plan's groups."""

    sample: Sample
    group_count: int
    members: Sequence[Sequence[int]]

    def of(self, cell: Place) -> Floats:
        """Rows, by bins, by draws."""
        draws = self.sample.cells[cell.measure][:, cell.place]
        draws = draws.reshape(self.group_count, -1, draws.shape[-1])
        if all(len(members) == 1 for members in self.members):
            return np.asarray(draws[[members[0] for members in self.members]])
        return np.array([draws[list(members)].sum(axis=0) for members in self.members])

    def sum(self, summed: Sum) -> Floats:
        return np.asarray(sum(sign * self.of(cell).sum(axis=1) for cell, sign in summed.terms))

    def deviation(self, summed: Sum) -> Floats:
        variance = sum(self.sample.deviation(cell.measure) ** 2 for cell, _ in summed.terms)
        return np.asarray(np.sqrt([[variance * len(one)] for one in self.members])).reshape(-1, 1)

    def stands_out(self, count: Floats, deviation: Floats, chance: float = _CHANCE) -> Mask:
        return count[:, :1] > np.maximum(0.5, deviation * self.sample.deviations_for(chance))


class Estimate(Struct, frozen=True):
    read: Callable[[Totals], Noised]
    # If the result is one released total: that one, and what its values are multiples of.
    total: tuple[Place, float] | None = None
    bounds: Bounds | None = None
    note: str = ""


def total(summed: Sum, kind: str, step: float = 1) -> Estimate:
    """A count may come out below zero. Raising it would bias whatever is computed from it."""

    def read(totals: Totals) -> Noised:
        draws = totals.sum(summed)
        return Noised(np.rint(draws) if kind == "integer" else draws, kind)

    return Estimate(read, (summed.terms[0][0], step) if len(summed.terms) == 1 else None)


def mean(summed: Sum, counted: Sum, centre: float, bounds: Bounds) -> Estimate:
    """NULL where the group seems empty."""

    def read(totals: Totals) -> Noised:
        count = totals.sum(counted)
        means = centre + totals.sum(summed) / np.where(count > 0, count, np.nan)
        means = within(means, bounds.least, bounds.most)
        return Noised(np.where(totals.stands_out(count, totals.deviation(counted)), means, np.nan))

    return Estimate(read, bounds=bounds)


def within(draws: Floats, low: float, high: float) -> Floats:
    """Moves an impossible answer to the nearest possible one, and keeps its spread."""
    return np.asarray((draws - draws[:, :1] + draws[:, :1].clip(low, high)).clip(low, high))


def quantile(
    call: Call, cell: Place, lows: Floats, highs: Floats, kind: str, bounds: Bounds
) -> Estimate:
    def read(totals: Totals) -> Noised:
        counts, deviation = totals.of(cell), totals.deviation(Sum.of(cell))
        is_exact = bool(deviation.size == 0 or deviation.max() < _NEGLIGIBLE)
        counts = np.rint(counts) if is_exact else counts
        if call.name in ("min", "max"):
            bar = np.maximum(0.5, deviation * totals.sample.deviations_for(5 * _CHANCE / len(lows)))
            draws = _extreme(
                counts, bar, lows, highs, None if is_exact else bounds, call.name == "min"
            )
            return Noised(draws, kind)
        near = (
            np.ones(counts.shape[:2], bool)
            if is_exact
            else _near_people(counts[:, :, 0], deviation)
        )
        counts = counts * near[:, :, None]
        draws = _at_share(
            counts, lows, highs, float(str(call.detail)), call.name == "quantile_disc"
        )
        noise = deviation * np.sqrt(near.sum(axis=1, keepdims=True))
        draws = np.where(totals.stands_out(counts.sum(axis=1), noise), draws, np.nan)
        return Noised(
            draws,
            kind if call.name == "quantile_disc" or kind in ("date", "timestamp") else "decimal",
        )

    note = (
        f"{call.text} is a private extreme quantile: the furthest value that enough people have to "
        "stand out from the noise. A few may lie beyond it."
    )
    return Estimate(read, bounds=bounds, note=note if call.name in ("min", "max") else "")


def _near_people(counts: Floats, deviation: Floats) -> Mask:
    """Bins far from any that have people would add only noise."""
    starts = np.arange(0, counts.shape[1], _BLOCK_BINS)
    seen = np.add.reduceat(counts, starts, axis=1) > 3 * deviation * math.sqrt(_BLOCK_BINS)
    first, last = seen.argmax(axis=1), len(starts) - 1 - seen[:, ::-1].argmax(axis=1)
    blocks = np.arange(counts.shape[1]) // _BLOCK_BINS
    # Where the counts are low, more of the people are in blocks that do not stand out.
    signal = np.add.reduceat(counts, starts, axis=1).max(axis=1) / (
        deviation[:, 0] * math.sqrt(_BLOCK_BINS)
    )
    reach = np.where(signal > 12, 2, np.where(signal > 6, 4, len(starts)))
    return np.asarray((blocks >= (first - reach)[:, None]) & (blocks <= (last + reach)[:, None]))


def _at_share(
    counts: Floats, lows: Floats, highs: Floats, share: float, is_discrete: bool
) -> Floats:
    running = counts.cumsum(axis=1)
    rows = running[:, -1]

    def at(rank: Floats) -> Floats:
        # Noise can make a running count fall. Counting bins, unlike searching, copes with that.
        index = (running <= rank[:, None]).sum(axis=1).clip(max=len(lows) - 1)
        inside, upto = (
            np.take_along_axis(one, index[:, None], 1)[:, 0] for one in (counts, running)
        )
        position = ((rank - upto + inside + 0.5) / inside.clip(min=1)).clip(0, 1)
        position[:, 1:] = np.arange(position.shape[1] - 1) % 2  # the truth may lie at either edge
        value = np.where(position < 1, lows[index], highs[index])
        between = lows[index] + (highs[index] - lows[index]) * position
        value[:, 0] = np.nan_to_num(between[:, 0], nan=np.nan, posinf=np.nan, neginf=np.nan)
        return np.asarray(value)

    if is_discrete:
        return at(np.maximum(1, np.ceil(share * rows - 1e-9)) - 1)
    rank, beyond = np.divmod(share * (rows - 1), 1)
    return np.asarray(at(rank) * (1 - beyond) + at(np.minimum(rank + 1, rows - 1)) * beyond)


def _extreme(
    counts: Floats, bar: Floats, lows: Floats, highs: Floats, bounds: Bounds | None, least: bool
) -> Floats:
    """With `bounds`, the margin reaches as far as those."""
    seen = counts[:, :, 0] > bar
    index = seen.argmax(axis=1) if least else len(lows) - 1 - seen[:, ::-1].argmax(axis=1)
    low, high = lows[index], highs[index]
    value = np.where(
        np.isfinite(low + high), (low + high) / 2, np.where(np.isfinite(low), low, high)
    )
    if bounds:
        low, high = (
            (np.minimum(low, bounds.low), high) if least else (low, np.maximum(high, bounds.high))
        )
    draws = np.where(np.arange(counts.shape[2]) % 2, low[:, None], high[:, None])
    draws[:, 0] = value
    return np.where(seen.any(axis=1, keepdims=True), draws, np.nan)


@dataclass(frozen=True)
class ReleasedAggregate:
    """How an aggregate across people is read from an answer."""

    aggregate: Aggregate
    labels: dict[Column, list[Any]]
    is_usual: list[bool]
    in_order: list[int]
    estimates: dict[Column, Estimate]
    rows: Place | None
    cells: Sequence[Place]
    # Nothing is computed from its rows, so an empty group does no harm.
    is_last: bool

    def frame(self, sample: Sample) -> Frame:
        shown = self._shown(sample)
        sets = self.aggregate.sets or [frozenset(self.aggregate.keys)]
        frames = [self._grouped(sample, shown, keys) for keys in sets]
        if len(frames) == 1:
            return frames[0]
        return stacked_frames(frames)

    def notes(self, sample: Sample) -> list[str]:
        shown, found = self._shown(sample), [self.aggregate.note]
        found += (one.note for one in self.estimates.values())
        if self.is_last or self.aggregate.note:
            return list(filter(None, found))
        found += (
            "Some values are beyond the dictionary's lists or bounds, so they made "
            "one group, `other`. What the query then did with its groups took that for one value."
            for labels in self.labels.values()
            if any(isinstance(labels[group], Rest | Unlisted) for group in shown)
        )
        return list(filter(None, found))

    def _shown(self, sample: Sample) -> list[int]:
        """A group that was not expected must stand out from the noise."""
        count = len(self.is_usual)
        totals, shown = Totals(sample, count, [[n] for n in range(count)]), np.array(self.is_usual)
        cells = [self.rows] if self.rows else self.cells
        chance = 2 * _CHANCE / max(1, len(cells) * (count - int(shown.sum())))
        for cell in cells:
            found = abs(totals.of(cell)[:, :, 0])
            bar = sample.deviation(cell.measure) * sample.deviations_for(chance / found.shape[1])
            shown |= (found > max(bar, 0.5 * (cell is self.rows))).any(axis=1)
        if self.rows and self.aggregate.keys and not (self.is_last and self.estimates):
            counted = Sum.of(self.rows)
            if sample.deviation(self.rows.measure) < _NEGLIGIBLE or (
                not self.estimates and self.is_last
            ):
                shown &= totals.stands_out(totals.sum(counted), totals.deviation(counted))[:, 0]
        return [group for group in self.in_order if shown[group]]

    def _grouped(self, sample: Sample, shown: list[int], keys: frozenset[Column]) -> Frame:
        members: dict[tuple[Any, ...], list[int]] = {} if keys else {(): []}
        for group in shown:
            members.setdefault(tuple(self.labels[key][group] for key in keys), []).append(group)
        totals = Totals(sample, len(self.is_usual), list(members.values()))
        columns: dict[Column, Cells] = {
            key: [labels[own[0]] if key in keys else None for own in members.values()]
            for key, labels in self.labels.items()
        }
        for column, call in self.aggregate.calls.items():
            if column in self.estimates:
                columns[column] = self.estimates[column].read(totals)
            else:
                columns[column] = [call.grouping_bits(keys)] * len(members)
        if not (self.rows and keys) or sample.deviation(self.rows.measure) < _NEGLIGIBLE:
            return Frame(len(members), columns)
        counted = Sum.of(self.rows)
        is_sure = totals.stands_out(totals.sum(counted), totals.deviation(counted))
        # A group that does not stand out may have people or not, which every other draw says.
        return Frame(
            len(members), columns, peopled=is_sure | (np.arange(sample.draws + 1) % 2 == 1)
        )

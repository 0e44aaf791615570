"""Draws which values a column of words or codes has, and how long they are."""

import math
from collections.abc import Sequence

import numpy as np

from liop.owner.drafting import grids, tallies
from liop.owner.drafting.held import Held, Words
from liop.owner.drafting.noise import Purse
from liop.owner.drafting.sizes import Size
from liop.owner.reading.spellings import category_spelling
from liop_protocol.limits import MAX_SPELLING_BYTES

# Weights of questions.
LIST, LENGTH, VARIETY, UNIT = 2.5, 0.2, 0.2, 0.5

_MOST_LISTED, _MOST_FOR_A_PERSON, _MOST_SHOWN = 1000, 16, 5
# Noise is drawn for about so many values at most.
_MOST_CANDIDATES = 10_000
_ASSUMED_BYTES = 64
_UNIT = r"nullif(regexp_replace(cell, '[-+]?[\d.,''\p{Zs}]*\d([eE][-+]?\d+)? ?', ''), '')"


def draw_length(purse: Purse, cells: Words) -> int | None:
    """Spends LENGTH. The bytes that nearly all values fit in, unless unknown or too many."""
    edges = np.arange(8.0, MAX_SPELLING_BYTES + 9, 8)
    counts = tallies.highest(cells.people, grids.places(edges, cells.sizes_bytes), len(edges))
    last = grids.last_crowded(purse.counts(LENGTH, counts))
    return None if last in (None, len(edges) - 1) else int(edges[last])


def max_bytes(longest: int | None, values: Sequence[str]) -> int:
    """With room for a rare value that is longer than the listed ones."""
    listed = max((len(value.encode()) for value in values), default=0)
    wanted = max(longest or 0, listed * (1.3 if longest else 2)) or _ASSUMED_BYTES
    return min(8 * math.ceil(wanted / 8), MAX_SPELLING_BYTES)


def draw_distinctiveness(purse: Purse, cells: Words, people: float) -> bool:
    """Spends VARIETY. Whether most of `people` surely differ."""
    (count,), sigma = purse.counts(
        VARIETY, tallies.variety(cells.people, cells.codes, cells.distinct)
    )
    return bool(count > people / 2 + 5 * sigma)


def draw_list(purse: Purse, held: Held, cells: Words, size: Size) -> tuple[list[str], str]:
    """Spends LIST. The values, the commonest first, and an exact account of those left out."""
    most = min(size.rows_per_person, _MOST_FOR_A_PERSON)
    codes = _common(purse, LIST, cells, most, 2 + int(size.people // _MOST_CANDIDATES))
    rows = np.bincount(cells.codes, minlength=cells.distinct)
    commonest = np.argsort(-rows, kind="stable")[: len(codes) + 10 * _MOST_SHOWN].tolist()
    spelled = held.spelled([*codes, *commonest])
    # Sealing takes other letter cases for the listed one, unless their case tells.
    telling = {spelled[code].caseless for code in codes if spelled[code].has_telling_case}
    keys = {
        code: category_spelling(
            word.text if word.has_telling_case or word.caseless in telling else word.caseless
        )
        for code, word in spelled.items()
    }
    listed: dict[str, str] = {}
    for code in codes:
        listed.setdefault(keys[code], spelled[code].text)
    taken = [code for code in spelled if keys[code] in listed]
    pairs = ((spelled[code].text, listed[keys[code]]) for code in taken)
    others = [
        f"{own[:40]!r} as {one[:40]!r}"
        for own, one in pairs
        if own.lower() == one.lower() and own != one
    ]
    told = [f"it seals {', '.join(others[:_MOST_SHOWN])}; list both to keep them apart"] * bool(
        others
    )
    rows[taken] = 0
    if not rows.any():
        return list(listed.values()), "".join(told)
    shown = [spelled[code].text for code in commonest if rows[code]]
    examples = ", ".join(repr(text[:40]) for text in shown[:_MOST_SHOWN])
    count = int(np.count_nonzero(rows))
    missed = (
        f"{count:,} of its {cells.distinct:,} values are too rare to list, in "
        f"{rows.sum():,} of its rows ({examples}{', ...' * (count > _MOST_SHOWN)})"
    )
    return list(listed.values()), "; ".join([missed, *told])


def draw_unit(purse: Purse, held: Held, index: int) -> str | None:
    """Spends UNIT. What many people have beside their numbers."""
    codes = _common(purse, UNIT, held.words(index, _UNIT), 1, 2)[:1]
    return next((word.text for word in held.spelled(codes).values()), None)


def _common(purse: Purse, weight: float, cells: Words, most: int, discount: int) -> list[int]:
    fit = cells.may_be_listed
    counts = tallies.spread(cells.people[fit], cells.codes[fit], cells.distinct, most)
    found = purse.common(weight, counts, most, discount)
    return sorted(found, key=lambda code: (-found[code], code))[:_MOST_LISTED]

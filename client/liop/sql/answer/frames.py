"""Rows on the analyst's machine, whose columns are plain values or noised numbers."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from liop.sql.answer.sample import Floats
from liop.sql.person.values import UNLISTED, code_of, plain_of
from liop.sql.plain.scalars import kind_of, widened
from liop.sql.refusal import UnsupportedError, spend
from liop.sql.tree import Column

Mask = NDArray[np.bool_]
_STEPS_PER_CELL = 0.2


class Noised(Struct, frozen=True):
    """Rows by draws. NULL is NaN, and a date or a time is its code."""

    draws: Floats
    kind: str = "decimal"
    # Whether it is a DECIMAL, whose halves a cast rounds away from zero, and not a DOUBLE.
    is_exact: bool = False


# A tuple of noised columns is a column of lists, as a list of quantiles gives.
Cells = list[Any] | Noised | tuple[Noised, ...]


class Frame(Struct, frozen=True):
    size: int
    columns: dict[Column, Cells]
    # Rows by draws: which rows a condition on noised numbers keeps, and which groups have people.
    kept: Mask | None = None
    peopled: Mask | None = None

    def plain(self, column: Column) -> list[Any]:
        return as_plain(self.columns[column])

    def take(self, rows: Sequence[int]) -> "Frame":
        """The row -1 is all NULL."""
        spend(round(_STEPS_PER_CELL * len(rows) * (1 + len(self.columns))))
        columns = {column: taken(cells, rows) for column, cells in self.columns.items()}
        masks = (None if mask is None else mask[list(rows)] for mask in (self.kept, self.peopled))
        return Frame(len(rows), columns, *masks)

    def settled(self) -> "Frame":
        """Only the rows that the answer as it came keeps."""
        if self.kept is None:
            return self
        return replace(self.take(np.flatnonzero(self.kept[:, 0]).tolist()), kept=None)


def taken(cells: Cells, rows: Sequence[int]) -> Any:
    if isinstance(cells, Noised):
        index = np.array(rows, int)
        draws = np.full((len(index), cells.draws.shape[1]), np.nan)
        draws[index >= 0] = cells.draws[index[index >= 0]]
        return replace(cells, draws=draws)
    if isinstance(cells, tuple):
        return tuple(taken(one, rows) for one in cells)
    return [None if row < 0 else cells[row] for row in rows]


def as_plain(cells: Cells) -> list[Any]:
    """The answer as it came."""
    if isinstance(cells, tuple):
        return list(zip(*map(as_plain, cells), strict=True))
    if not isinstance(cells, Noised):
        return cells
    values = [_plain(cells.kind, number) for number in cells.draws[:, 0].tolist()]
    return [Decimal(repr(one)) if cells.is_exact and one is not None else one for one in values]


def as_noised(cells: Cells) -> Noised:
    if isinstance(cells, Noised):
        return cells
    known = [cell for cell in as_plain(cells) if cell is not None and cell is not UNLISTED]
    kinds = set(map(kind_of, known))
    if kinds & {"text", "list"} or any(getattr(cell, "months", 0) for cell in known):
        raise UnsupportedError("text, lists and months cannot be combined with noised numbers")
    numbers = [np.nan if cell is None or cell is UNLISTED else code_of(cell) for cell in cells]
    kind = "decimal" if "decimal" in kinds else min(kinds, default="null")
    is_exact = kind == "decimal" and not any(isinstance(cell, float) for cell in known)
    return Noised(np.array(numbers, np.float64).reshape(-1, 1), kind, is_exact)


def stacked(parts: Sequence[Cells]) -> Cells:
    if any(isinstance(part, tuple) for part in parts):
        raise UnsupportedError("a list of quantiles can only be selected")
    if not any(isinstance(part, Noised) for part in parts):
        return widened([cell for part in parts for cell in as_plain(part)])
    noised = list(map(as_noised, parts))
    width = max(one.draws.shape[1] for one in noised)
    draws = np.concatenate([np.broadcast_to(one.draws, (len(one.draws), width)) for one in noised])
    return Noised(draws, widest(noised), makes_decimal(noised))


def stacked_frames(frames: Sequence[Frame]) -> Frame:
    columns = {c: stacked([frame.columns[c] for frame in frames]) for c in frames[0].columns}
    return Frame(sum(frame.size for frame in frames), columns)


def widest(values: Sequence[Noised]) -> str:
    kinds = {value.kind for value in values} - {"null"}
    if len(kinds) > 1 and not kinds <= {"integer", "decimal", "boolean"}:
        raise UnsupportedError(f"{' and '.join(sorted(kinds))} values cannot be mixed")
    return "decimal" if "decimal" in kinds or not kinds else max(kinds)


def makes_decimal(values: Sequence[Noised]) -> bool:
    return {value.is_exact for value in values if value.kind == "decimal"} == {True}


def _plain(kind: str, number: float) -> Any:
    try:
        return (
            plain_of(kind, number if kind == "decimal" else round(number))
            if abs(number) < 1e300
            else None
        )
    except OverflowError:
        return None

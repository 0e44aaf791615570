"""A compiled query: what to send, and how to read what comes back."""

import datetime as dt
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from liop.sql.answer.estimates import ReleasedAggregate
from liop.sql.answer.frames import Cells, Frame, Noised, as_plain
from liop.sql.answer.relations import Evaluator, PublicTables
from liop.sql.answer.sample import Sample, Unit, margins
from liop.sql.person.values import REST, UNLISTED, WholeDouble
from liop.sql.plain.moments import DAY_MS, Interval
from liop.sql.plain.scalars import as_text, kind_of
from liop.sql.tree import Aggregate, Relation
from liop_protocol import codec, limits
from liop_protocol.errors import FormatError
from liop_protocol.privacy_cost import Cost
from liop_protocol.stored.dataset import Dataset
from liop_protocol.stored.dictionary import OTHER
from liop_protocol.stored.plan import LIMIT_UNITS, NoisedMeasure, NoisedTotals, Plan


class AnswerRows(Struct, frozen=True):
    values: list[dict[str, Any]]
    # For each row: the 95% margin of each noised column. None where it is NULL, or unbounded.
    margins: list[dict[str, Any]]
    notes: list[str]
    # Each column's type, or that of its items if it holds lists.
    kinds: dict[str, str]


@dataclass(frozen=True)
class CompiledQuery:
    """Made by `compile_query`, `row_function` or `from_module`."""

    plan: Plan
    dataset: Dataset
    tree: Relation
    released: Mapping[Aggregate, ReleasedAggregate]
    units: Sequence[Unit]
    # The measure that counts people for whom the query could not be worked out, if there is one.
    doubts: int | None
    public: PublicTables
    # From trying the plan's programs: what to say with an answer, and with one on mock rows.
    notes: Sequence[str] = ()
    mock_notes: Sequence[str] = ()

    @cached_property
    def logic(self) -> bytes:
        return codec.encode(self.plan)

    @np.errstate(all="ignore")
    def finish(self, output: str, cost: Cost) -> AnswerRows:
        sample = self.sample(self.decode(output), cost)
        frame, names = self.frame(sample), column_names(self.tree)
        columns = dict(
            zip(names, (frame.columns[column] for column in self.tree.columns), strict=True)
        )
        values = {name: list(map(shown, as_plain(cells))) for name, cells in columns.items()}
        spreads = {
            name: margins_of(cells)
            for name, cells in columns.items()
            if not isinstance(cells, list)
        }
        notes = [note for one in self.released.values() for note in one.notes(sample)]
        return AnswerRows(
            [{name: cells[row] for name, cells in values.items()} for row in range(frame.size)],
            [{name: cells[row] for name, cells in spreads.items()} for row in range(frame.size)],
            [*dict.fromkeys(notes), *sample.notes],
            {name: kind_of_cells(cells) for name, cells in columns.items()},
        )

    def sample(
        self, measures: Sequence[NoisedMeasure], cost: Cost, draws: int | None = None
    ) -> Sample:
        return Sample(self.plan, self.units, measures, cost, self.doubts, draws=draws)

    def frame(self, sample: Sample) -> Frame:
        evaluator = Evaluator(self.public, lambda grouped: self.released[grouped].frame(sample))
        return evaluator.frame(self.tree).settled()

    def rehearse(self) -> None:
        """Reads a made-up answer, so that whatever would fail does so before anything is paid."""
        made_up = [
            NoisedMeasure(m.usual, [1000 * LIMIT_UNITS] * m.numbers, [0] * (m.bins + 1))
            for m in self.plan.measures
        ]
        self.frame(self.sample(made_up, Cost(limits.MAX_EPSILON), draws=2))

    def decode(self, output: str) -> list[NoisedMeasure]:
        try:
            measures = msgspec.json.decode(output, type=NoisedTotals).measures
        except msgspec.DecodeError:
            raise FormatError("the output is not a private tool's answer") from None
        shapes = [(len(one.totals), len(one.people)) for one in measures]
        if shapes != [(m.numbers, (m.bins + 1) * bool(m.bins_share)) for m in self.plan.measures]:
            raise FormatError("the output does not have the shape that the plan asked for")
        return measures


def column_names(relation: Relation) -> list[str]:
    names: list[str] = []
    for column in relation.columns:
        choices = (f"{column.name}_{n}" if n else column.name for n in range(len(names) + 1))
        names.append(next(name for name in choices if name not in names))
    return names


def shown(value: Any) -> Any:
    """As JSON has it."""
    if isinstance(value, tuple):
        return list(map(shown, value))
    if isinstance(value, Interval):
        days = abs(value.length) // DAY_MS  # beyond what a timedelta holds, there is no value
        return (
            str(dt.timedelta(milliseconds=value.length)) if days < dt.timedelta.max.days else None
        )
    if isinstance(value, dt.date):
        return as_text(value)
    if value is UNLISTED or value is REST:
        return OTHER
    if isinstance(value, WholeDouble):
        return int(value)
    return float(value) if isinstance(value, Decimal) else value


def kind_of_cells(cells: Cells) -> str:
    if not isinstance(cells, list):
        kinds = {one.kind for one in (cells if isinstance(cells, tuple) else [cells])}
    else:
        items = (one for cell in cells for one in (cell if isinstance(cell, tuple) else [cell]))
        kinds = {
            "integer" if isinstance(one, WholeDouble) else kind_of(one)
            for one in items
            if one is not None and one is not UNLISTED
        }
    if kinds & {"text", "interval", "list"}:
        return "text"
    return next(iter(kinds & {"decimal", "timestamp"}), max(kinds - {"null"}, default="null"))


def margins_of(cells: Cells) -> list[Any]:
    if not isinstance(cells, Noised):
        return [list(row) for row in zip(*map(margins_of, cells), strict=True)]
    draws = cells.draws if cells.draws.shape[1] > 1 else cells.draws.repeat(2, axis=1)
    draws = draws if cells.kind == "decimal" else np.rint(draws)  # as the value is shown
    # A date's margin is in days, and a timestamp's in seconds.
    found = margins(draws) / (1000 if cells.kind == "timestamp" else 1)
    return [margin if math.isfinite(margin) else None for margin in found.tolist()]

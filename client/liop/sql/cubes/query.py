"""A query on a cube: the question to send, and the rows that follow from the totals."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlglot import exp

from liop.sql.answer.frames import Frame, Noised
from liop.sql.answer.relations import Evaluator
from liop.sql.compiler import bound_tree, refusing
from liop.sql.cubes.describing import described
from liop.sql.cubes.totals import Grouping, Part, groupings
from liop.sql.parse.syntax import parse
from liop.sql.query import column_names, kind_of_cells, margins_of, shown
from liop.sql.refusal import UnsupportedError
from liop.sql.tree import Aggregate, Column, Project, Relation, reference
from liop_protocol import codec
from liop_protocol.errors import InputError
from liop_protocol.limits import MAX_PLAN_BYTES
from liop_protocol.proofs import limits
from liop_protocol.proofs.cube import Cube
from liop_protocol.proofs.question import CubeQuestion
from liop_protocol.stored.dataset import Dataset
from liop_protocol.stored.manifest import Manifest

Totals = Sequence[Sequence[int]]
# A number, and how far it may be from the truth.
_Near = tuple[Any, Any]
_DRAWS = 1000


@dataclass(frozen=True)
class ProvedRows:
    values: list[dict[str, Any]]
    # For each row: the most by which each count, sum and mean is off. Formulas have no entry.
    bounds: list[dict[str, Any]]
    kinds: dict[str, str]


class CubeQuery:
    """Raises InputError, with the reason, if the cube does not cover the query."""

    def __init__(self, sql: str, cube: Cube, dataset: Dataset) -> None:
        self.cube = cube
        # Follows each of the aggregate's rows up to the answer.
        self._row = Column("")
        self._above: list[Relation] = []  # from the aggregate upwards
        with refusing():
            self._tree = bound_tree(sql, dataset, ())
            _refuse_schemas(sql)
            self._named = dict(zip(column_names(self._tree), self._tree.columns, strict=True))
            self._sources = self._trace(self._tree)
            self._groupings = groupings(self._aggregate, self._above, cube)
            asked = {part.series for _, part in self._parts()}
            if not asked:
                raise UnsupportedError("it counts or sums no cell")
            ordered = tuple(sorted(asked, key=lambda one: (one.layer, one.members)))
            self.question = CubeQuestion(version=1, cube=cube.name, series=ordered, sql=sql)
            self.logic = codec.encode(self.question)
            if len(asked) > (most := limits.MAX_PROVED_SERIES):
                raise UnsupportedError(f"it has more than {most} different counts and sums")
            if len(self.logic) > MAX_PLAN_BYTES:
                raise UnsupportedError(
                    f"its counts and sums take over {MAX_PLAN_BYTES} bytes on a cube of this size"
                )
        self._numbers = {series: number for number, series in enumerate(ordered)}

    def rows(self, totals: Totals, bounds: Sequence[int]) -> ProvedRows:
        """They depend on no chance, so that every verifier gets the same ones."""
        found = list(self._aggregate_rows(totals, bounds, totals))
        frame = self._finished(found, {})
        named = self._named
        cells = {name: list(map(shown, frame.plain(column))) for name, column in named.items()}
        sources = {name: self._sources[c] for name, c in named.items() if c in self._sources}
        return ProvedRows(
            [{name: own[row] for name, own in cells.items()} for row in range(frame.size)],
            [
                {n: _covering(found[row][c]) for n, c in sources.items()}
                for row in frame.plain(self._row)
            ],
            {name: kind_of_cells(frame.columns[column]) for name, column in named.items()},
        )

    @np.errstate(all="ignore")
    def margins(
        self, totals: Totals, bounds: Sequence[int], deviations: Sequence[float]
    ) -> list[dict[str, float | None]]:
        """For each of the rows: the 95% margins, from the same query under further noise."""
        chance, drawn = np.random.default_rng(0), []
        for own, deviation in zip(totals, deviations, strict=True):
            noise = chance.normal(0, deviation, (len(own), _DRAWS)) * (np.arange(_DRAWS) > 0)
            drawn.append(np.array(own, float)[:, None] + noise)
        found = list(self._aggregate_rows(totals, bounds, drawn))
        noised = {c: _noised([row[c][0] for row in found]) for c in self._groupings[0].parts}
        frame = self._finished(found, noised)
        spreads = {
            name: dict(zip(frame.plain(self._row), margins_of(cells), strict=True))
            for name, column in self._named.items()
            if isinstance(cells := frame.columns[column], Noised)
        }
        rows = self._finished(list(self._aggregate_rows(totals, bounds, totals)), {})
        return [{n: own.get(row) for n, own in spreads.items()} for row in rows.plain(self._row)]

    def numbers(self, totals: Totals, bounds: Sequence[int]) -> Iterator[dict[str, Any]]:
        """Every number that is proved, whether or not the rows show it."""
        for grouping, part in self._parts():
            cells = dict(zip(part.places, described(self.cube, part.series), strict=True))
            for group, labels in enumerate(grouping.labels):
                near = self._read(part, group, totals, bounds)
                pairs = zip(grouping.keys, labels, strict=True)
                own = [f"{key.name} = {'NULL' if v is None else shown(v)}" for key, v in pairs]
                proved = {
                    "value": near[0],
                    "bound": _covering(near),
                    "adds_up": cells.get(group, "no cell"),
                }
                yield proved | {"total": part.text, "group": ", ".join(own)}

    @property
    def _own_columns(self) -> list[Column]:
        return [*self._aggregate.keys, *self._aggregate.calls]

    def _finished(self, found: list[dict[Column, _Near]], noised: dict[Column, Noised]) -> Frame:
        plain: dict[Column, Any] = {c: [row[c][0] for row in found] for c in self._own_columns}
        released = Frame(len(found), plain | noised | {self._row: list(range(len(found)))})
        with refusing():
            return Evaluator({}, lambda _: released).frame(self._tree).settled()

    def _parts(self) -> Iterator[tuple[Grouping, Part]]:
        for grouping in self._groupings:
            yield from ((grouping, part) for parts in grouping.parts.values() for part in parts)

    def _trace(self, relation: Relation) -> dict[Column, Column]:
        """For each column that only passes on a count, a sum or a mean: which one."""
        if isinstance(relation, Aggregate) and relation.is_across_people:
            self._aggregate = relation
            relation.columns = [*relation.columns, self._row]
            return {c: c for c, call in relation.calls.items() if call.name != "grouping"}
        if len(relation.inputs) != 1 or isinstance(relation, Aggregate) or relation.subqueries():
            raise UnsupportedError("it joins, unites or regroups totals, or has them in a subquery")
        sources = self._trace(relation.inputs[0])
        self._above.append(relation)
        relation.columns = [*relation.columns, self._row]
        if not isinstance(relation, Project):
            return sources
        relation.outputs[self._row] = reference(self._row)
        passed = {c: e.detail for c, e in relation.outputs.items() if e.op == "column"}
        return {column: sources[inner] for column, inner in passed.items() if inner in sources}

    def _aggregate_rows(
        self, totals: Totals, bounds: Sequence[int], values: Sequence[Any]
    ) -> Iterator[dict[Column, _Near]]:
        """`totals` decide what is shown, and `values`, which have their shape, fill it in."""
        for grouping in self._groupings:
            for group, labels in enumerate(grouping.labels):
                proved = {
                    column: [self._read(part, group, totals, bounds) for part in parts]
                    for column, parts in grouping.parts.items()
                }
                seen = (near for own in proved.values() for near in own)
                if not grouping.is_usual[group] and not any(map(_stands_out, seen)):
                    continue
                row: dict[Column, _Near] = dict.fromkeys(self._own_columns, (None, None))
                row |= {key: (one, None) for key, one in zip(grouping.keys, labels, strict=True)}
                for column, call in self._aggregate.calls.items():
                    parts = grouping.parts.get(column, ())
                    near = [self._read(part, group, values, bounds) for part in parts]
                    if call.name == "grouping":
                        row[column] = call.grouping_bits(grouping.keys), None
                    elif call.name != "avg":
                        row[column] = near[0]
                    elif proved[column][1][0] > proved[column][1][1]:  # it is proved to have rows
                        row[column] = _mean(*near)
                yield row

    def _read(self, part: Part, group: int, totals: Sequence[Any], bounds: Sequence[int]) -> _Near:
        if group not in part.places:
            return 0, 0
        number, unit = self._numbers[part.series], 10**part.layer.places
        total, bound = totals[number][part.places[group]], bounds[number]
        return (total / unit, bound / unit) if part.layer.places else (total, bound)


def _refuse_schemas(sql: str) -> None:
    """Elsewhere any schema will do. Here `y2024.patients` would pass for another table."""
    for node in parse(sql).find_all(exp.Table, exp.Column):
        if node.text("catalog") or node.text("db").lower() not in ("", "main"):
            raise UnsupportedError("it names a schema")


def _noised(values: list[Any]) -> Noised:
    rows = [np.broadcast_to(np.nan if value is None else value, _DRAWS) for value in values]
    return Noised(np.array(rows, float).reshape(-1, _DRAWS))


def _covering(near: _Near) -> Any:
    """The bound, and what rounding to floats may add."""
    value, bound = near
    return bound + 4 * math.ulp(abs(value) + bound) if isinstance(value, float) else bound


def _stands_out(near: _Near) -> bool:
    return bool(0 < near[1] <= 2 * abs(near[0]))


def _mean(summed: _Near, counted: _Near) -> _Near:
    (total, total_off), (count, count_off) = summed, counted
    mean = total / count
    return mean, (total_off + abs(mean) * count_off) / (count - count_off)


def cubes_in(manifest: Manifest) -> Mapping[str, Cube]:
    return {name: Cube(name, spec, manifest.dataset) for name, spec in manifest.proofs.items()}


def on_smallest_cube(sql: str, manifest: Manifest) -> CubeQuery:
    """Raises InputError, which says what each cube would cover."""
    if not manifest.proofs:
        raise InputError("nothing can be proved here: the owner's policy has no [proofs]")
    with refusing():
        bound_tree(sql, manifest.dataset, ())  # a mistake in the SQL is no cube's fault
    reasons = []
    for cube in sorted(cubes_in(manifest).values(), key=lambda cube: cube.cells):
        try:
            return CubeQuery(sql, cube, manifest.dataset)
        except InputError as error:
            reasons.append(f"The cube {cube.name} covers {coverage(cube)}, but {error}")
    raise InputError(". ".join(["no cube covers this query, and nothing was charged", *reasons]))


def coverage(cube: Cube) -> str:
    sums = f", and COUNT, SUM and AVG of {', '.join(cube.sums)}," if cube.sums else ""
    keys = f"filtered and grouped by {', '.join(cube.keys)}" if cube.keys else "as a whole"
    return f"COUNT(*){sums} on {cube.table}, {keys}"

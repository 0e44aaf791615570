"""The shape of a cube, which follows from the manifest alone.

A cube has a cell for each combination of its keys' slots; the last key varies fastest. Each layer
has one total for each cell. In the bundle a layer is its openings, and then its commitments.
"""

import math
import struct
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from liop_protocol.errors import InputError
from liop_protocol.keys import digest
from liop_protocol.limits import MAX_EXACT_INTEGER, MAX_ROWS
from liop_protocol.proofs import limits
from liop_protocol.stored.dataset import Dataset
from liop_protocol.stored.dictionary import Column
from liop_protocol.stored.policy import CubeSpec, Policy

# A cell's total plus the offset, and its blinder. Python would be quicker to add small totals.
OPENING, OFFSET = struct.Struct("<Q32s"), 2**63
COMMITMENT_BYTES = 32
# To read a layer's commitments from a node, name this table, and the array CUBE/LAYER.
COMMITMENTS_TABLE = "cube commitments"


@dataclass(frozen=True)
class Layer:
    # It counts the rows, counts those that have a value in `column`, or adds that column up.
    kind: Literal["rows", "known", "sum"]
    column: str = ""
    # A sum's values are whole numbers of 10^-places.
    places: int = 0
    # What one row may add.
    low: int = 0
    high: int = 1


class Cube:
    """Raises InputError if the dictionary does not allow it."""

    def __init__(self, name: str, spec: CubeSpec, dataset: Dataset) -> None:
        self.name, tables = name, dataset.private_tables
        self.table = spec.table or next(iter(tables), "")
        if self.table not in tables or (spec.table is None and len(tables) > 1):
            raise self._error(f"`table` must name one of the private tables: {', '.join(tables)}")
        self.spec = tables[self.table]
        self.rows_per_person = spec.max_rows_per_person or self.spec.max_rows_per_person
        if self.spec.each_row_is_one_person:
            self.rows_per_person = 1
        self.keys, self.sums = self._columns(spec.keys), self._columns(spec.sums)
        # The last slot of each key is for rows that have no value.
        self.shape = tuple(self._values(*key) + 1 for key in self.keys.items())
        self.cells = math.prod(self.shape)
        if self.cells > limits.MAX_CUBE_CELLS:
            raise self._error(f"it has {self.cells:,} cells; the most is {limits.MAX_CUBE_CELLS:,}")
        self.layers = [Layer("rows")]
        for summed, column in self.sums.items():
            self.layers += [Layer("known", summed), self._sum(summed, column)]

    def sensitivity(self, layer: int) -> int:
        """The most that one person adds to all of the layer's cells together."""
        return self.rows_per_person * max(1, -self.layers[layer].low, self.layers[layer].high)

    def _columns(self, names: tuple[str, ...]) -> dict[str, Column]:
        for name in names:
            if name not in self.spec.columns or self.spec.columns[name].forbidden:
                raise self._error(f"{name!r} is forbidden, or is no column of {self.table}")
            if names.count(name) > 1:
                raise self._error(f"it lists {name!r} twice")
        return {name: self.spec.columns[name] for name in names}

    def _values(self, name: str, column: Column) -> int:
        low, high = column.bounds
        if column.values or column.type == "boolean":
            return len(column.labels) if column.values else 2
        if column.type in ("integer", "date") and math.isfinite(high - low):
            return int(high - low) + 1
        raise self._error(
            f"the key {name!r} must be a category with `values`, a boolean, "
            "or an integer or a date with `min` and `max`"
        )

    def _sum(self, name: str, column: Column) -> Layer:
        is_exact = column.type == "integer" or column.scale is not None
        if not is_exact or not all(map(math.isfinite, column.bounds)):
            raise self._error(
                f"the sum {name!r} must be an integer, or a decimal with a `scale`, "
                "and have `min` and `max`"
            )
        places = column.scale or 0
        low, high = (Fraction(repr(bound)) * 10**places for bound in column.bounds)
        most, rows = math.ceil(max(-low, high)), self.spec.max_rows or MAX_ROWS
        if most * self.rows_per_person > MAX_EXACT_INTEGER or most * rows > limits.MAX_TOTAL_UNITS:
            raise self._error(
                f"totals of {name!r} could be too large, above 2^62 or one person's above 2^53; "
                "lower its bounds or `scale`"
            )
        return Layer("sum", name, places, math.floor(low), math.ceil(high))

    def _error(self, reason: str) -> InputError:
        return InputError(f"proofs.{self.name}: {reason}")


def cubes_of(policy: Policy) -> dict[str, Cube]:
    """Raises InputError unless the policy can have its proofs."""
    if policy.proofs and not policy.has_mode("private"):
        raise InputError("[proofs] are for the answers of a private tool, and there is none")
    if policy.proofs and policy.budget.delta is None:
        raise InputError(
            "[proofs] need `budget.delta`, such as 1e-6: a proof shows that the noise stayed "
            "within a bound, and no bounded noise is private with epsilon alone"
        )
    cubes = {name: Cube(name, spec, policy.dataset) for name, spec in policy.proofs.items()}
    if sum(cube.cells * len(cube.layers) for cube in cubes.values()) > limits.MAX_CUBE_TOTALS:
        raise InputError(f"all [proofs] together have at most {limits.MAX_CUBE_TOTALS:,} totals")
    return cubes


def layer_digest(commitments: bytes) -> bytes:
    """The manifest has one for each layer, so the owner's signature covers every commitment."""
    return digest("cube layer", commitments)

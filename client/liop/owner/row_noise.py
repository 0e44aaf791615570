"""Hides a number of rows where a feed must act on it: in a batch's size, and when a table is full.

docs/live-data.md has the argument.
"""

import functools
from collections.abc import Callable

from liop import extras
from liop_protocol.stored.dataset import TableSpec
from liop_protocol.stored.policy import Policy

# One row changes the odds of a draw by e^(1/scale), and so one person's by e^0.5 at most.
_LEAST_SCALE, _SCALE_PER_ROW_OF_A_PERSON = 20, 2
# A draw is cut off with a chance of about 1e-7.
_SCALES_IN_THE_MEAN = 16
# Every draft has so many. The spare ones would be too large a part of a smaller table.
_LEAST_MAX_ROWS = 10_000


def spare_rows(scale: int = _LEAST_SCALE) -> int:
    mean = _SCALES_IN_THE_MEAN * scale
    return min(max(_laplace(scale)(mean), 0), 2 * mean)


def scale_for(spec: TableSpec) -> int:
    return max(_LEAST_SCALE, _SCALE_PER_ROW_OF_A_PERSON * spec.max_rows_per_person)


def spare_by_table(policy: Policy, shards: int = 1) -> dict[str, bytes]:
    """How many of each table's `max_rows` appending leaves free, in bytes that all look alike."""
    tables = policy.dataset.private_tables if policy.has_mode("private") else {}
    return {
        name: spare_rows(min(scale_for(spec), rows * _LEAST_SCALE // _LEAST_MAX_ROWS)).to_bytes(4)
        for name, spec in tables.items()
        if (rows := (spec.max_rows or 0) * shards) >= _LEAST_MAX_ROWS
    }


@functools.cache
def _laplace(scale: int) -> Callable[[int], int]:
    extras.require("owner", "opendp")
    from opendp import domains, measurements, metrics, mod  # slow to import

    mod.enable_features("contrib")
    space = domains.atom_domain(T="i64"), metrics.absolute_distance(T="i64")
    laplace: Callable[[int], int] = measurements.make_laplace(*space, float(scale))
    return laplace

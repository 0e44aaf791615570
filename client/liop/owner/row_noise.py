"""Hides a number of rows where a feed must act on it: in a batch's size, and when a table is full.

docs/live-data.md has the argument.
"""

import functools
from collections.abc import Callable

from liop import extras
from liop_protocol.stored.policy import Policy

# One row changes the odds of a draw by e^(1/20). A draw is cut off with a chance below 1e-7.
_SCALE, _MEAN = 20, 320
# Every draft has so many. The spare ones would be too large a part of a smaller table.
_LEAST_MAX_ROWS = 10_000


def spare_rows() -> int:
    return min(max(_laplace()(_MEAN), 0), 2 * _MEAN)


def spare_by_table(policy: Policy, shards: int = 1) -> dict[str, bytes]:
    """How many of each table's `max_rows` appending leaves free, in bytes that all look alike."""
    tables = policy.dataset.private_tables if policy.has_mode("private") else {}
    return {
        name: spare_rows().to_bytes(2)
        for name, spec in tables.items()
        if (spec.max_rows or 0) * shards >= _LEAST_MAX_ROWS
    }


@functools.cache
def _laplace() -> Callable[[int], int]:
    extras.require("owner", "opendp")
    from opendp import domains, measurements, metrics, mod  # slow to import

    mod.enable_features("contrib")
    space = domains.atom_domain(T="i64"), metrics.absolute_distance(T="i64")
    laplace: Callable[[int], int] = measurements.make_laplace(*space, float(_SCALE))
    return laplace

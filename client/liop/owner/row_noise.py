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


def scale_when_full(spec: TableSpec, shards: int = 1) -> int:
    """Or 0, for a table that is full at exactly its `max_rows`."""
    rows = (spec.max_rows or 0) * shards
    most = rows * _LEAST_SCALE // _LEAST_MAX_ROWS
    return min(scale_for(spec), most) if rows >= _LEAST_MAX_ROWS else 0


def usually_left_free(spec: TableSpec, room_in_all_shards: int) -> int:
    """In each shard. Adding it to their room may lift the scale, so this is for the highest."""
    return 2 * _SCALES_IN_THE_MEAN * scale_for(spec) * (room_in_all_shards >= _LEAST_MAX_ROWS)


def left_free(spec: TableSpec, shards: int = 1) -> bytes:
    """Rows that appending must leave free, in bytes that all look alike.

    A bundle draws once, and each append adds its own draw: the sparse vector technique.
    """
    scale = scale_when_full(spec, shards)
    return spare_rows(scale).to_bytes(4) if scale else b""


def spare_by_table(policy: Policy, shards: int = 1) -> dict[str, bytes]:
    tables = policy.dataset.private_tables if policy.has_mode("private") else {}
    return {name: free for name, spec in tables.items() if (free := left_free(spec, shards))}


@functools.cache
def _laplace(scale: int) -> Callable[[int], int]:
    extras.require("owner", "opendp")
    from opendp import domains, measurements, metrics, mod  # slow to import

    mod.enable_features("contrib")
    space = domains.atom_domain(T="i64"), metrics.absolute_distance(T="i64")
    laplace: Callable[[int], int] = measurements.make_laplace(*space, float(scale))
    return laplace

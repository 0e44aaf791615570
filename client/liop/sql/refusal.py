"""Why a query cannot be compiled, and the limit on the work of finding out."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from liop import limits

_steps_left: ContextVar[list[int]] = ContextVar("steps left")


class UnsupportedError(Exception):
    """It suggests other SQL only where that is sure to mean the same."""


@contextlib.contextmanager
def limited_effort() -> Iterator[None]:
    token = _steps_left.set([limits.MAX_SQL_COMPILE_STEPS])
    try:
        yield
    finally:
        _steps_left.reset(token)


def spend(steps: int) -> None:
    """A step is about a microsecond. A short query can mean a great deal of work."""
    if left := _steps_left.get(None):
        left[0] -= steps
        if left[0] < 0:
            raise UnsupportedError(
                f"the query is too complex to compile in {limits.MAX_SQL_COMPILE_STEPS:,} steps: "
                "it nests too deeply, repeats a subquery too often, "
                "or works through too many values, such as the rows of a large public table"
            )

"""Rewrites that make a plan quicker and leave its meaning. A receipt's plan may lack them."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

_are_taken = ContextVar("shortcuts are taken", default=True)


def are_taken() -> bool:
    return _are_taken.get()


@contextlib.contextmanager
def taken(*, wanted: bool) -> Iterator[None]:
    token = _are_taken.set(wanted)
    try:
        yield
    finally:
        _are_taken.reset(token)

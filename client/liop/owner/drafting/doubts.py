"""Stops the draft where one person would tip a choice that has no noise.

A choice is a function that learns about the rows only through `Figures.hold`. It is made with
everybody, and then again for each other way in which those tests could fall without one person. If
all ways agree, the draft is also that of every dataset that lacks one of these people.
"""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from liop.owner.reading.database import literals
from liop_protocol.errors import InputError

K = TypeVar("K")
Test = Callable[..., bool]
_MOST_QUESTIONS = 10


class Figures(NamedTuple):
    """Totals over people."""

    totals: Sequence[float]
    # What one person's absence takes from each, at most.
    most: Sequence[float]
    # What runs it, and a query for each `person` and the list of what their absence has `taken`.
    # Without these, any of them is supposed to take anything up to `most`.
    exact: tuple[Callable[[str], list[tuple[Any, ...]]], str] | None = None
    # What it takes at least, if that may be below 0.
    least: Sequence[float] = ()

    def hold(self, test: Test) -> bool:
        """`test` takes the totals, and must only rise or only fall with each."""
        nothing = (0,) * len(self.totals)
        found, way = self._without(nothing, test), _way.get()
        corners = itertools.product(*map(set, zip(self.least or nothing, self.most, strict=True)))
        if way is None or all(self._without(corner, test) == found for corner in corners):
            return found
        if self.exact is None:
            return found != way.turns(None)
        run, query = self.exact
        kinds = run(f"SELECT DISTINCT taken, taken::TEXT FROM ({query}) ORDER BY ALL")
        turning = [text for taken, text in kinds if self._without(taken, test) != found]
        if not turning:
            return found
        people = run(f"SELECT person FROM ({query}) WHERE taken::TEXT IN ({literals(turning)})")
        return found != way.turns({person for (person,) in people})

    def _without(self, taken: Sequence[float], test: Test) -> bool:
        # Split votes must add up to whole ones, in any order.
        left = (
            round(max(total - own, 0), 6) for total, own in zip(self.totals, taken, strict=True)
        )
        return bool(test(*left))


class _Way:
    """One run of a choice, with whether each test that is in doubt falls the other way."""

    def __init__(self, planned: list[bool]) -> None:
        self._planned, self._turns = planned, list[bool]()
        # Who may be the absent one, if a turn has narrowed that, and who cannot be.
        self._suspects: set[object] | None = None
        self._cleared = set[object]()
        self.branches = list[list[bool]]()

    def turns(self, people: set[object] | None) -> bool:
        """Of a test that falls the other way without any of these people. None stands for some."""
        if people is not None:
            people = people - self._cleared
            if self._suspects is not None:
                people &= self._suspects
            if not people or people == self._suspects:
                return bool(people)
        if len(self._turns) < len(self._planned):
            is_turned = self._planned[len(self._turns)]
        else:
            is_turned = False
            self.branches.append([*self._turns, True])
        self._turns.append(is_turned)
        if people and is_turned:
            self._suspects = people
        elif people:
            self._cleared |= people
            self._suspects = self._suspects and self._suspects - people
        return is_turned


_way = ContextVar[_Way | None]("way", default=None)


def questions(choose: Callable[[], Mapping[K, object]], what: Callable[[K], str]) -> list[str]:
    """One for each matter that one person decides. `what` names it, and the flags that settle it.

    `choose` gives each matter its answer, and leaves out those that concern nobody who is there.
    """
    plans, first = [list[bool]()], None
    while plans:
        token = _way.set(way := _Way(plans.pop()))
        try:
            answers = choose()
        finally:
            _way.reset(token)
        first = answers if first is None else first
        if tipped := [matter for matter, answer in answers.items() if first.get(matter) != answer]:
            return [f"one person decides {what(matter)}" for matter in tipped]
        plans += way.branches
    return []


def ask(asked: Iterable[str]) -> None:
    if lines := list(dict.fromkeys(filter(None, asked))):
        more = len(lines) - _MOST_QUESTIONS
        raise InputError("\n".join(lines[:_MOST_QUESTIONS] + [f"and {more} more"] * (more > 0)))

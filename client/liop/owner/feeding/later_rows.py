"""Tells whether a stream's later deliveries repeat people, without reading the table for each.

A stream makes very many small deliveries, so a likeness must be far rarer here than in a file.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from liop.owner.feeding.in_service import Marks, id_columns, refuse_repeats, repeat_error
from liop.owner.folding.rows import Rows, marks_of
from liop.owner.links import pseudonyms_in
from liop_protocol.errors import InputError
from liop_protocol.stored import table as layout
from liop_protocol.stored.policy import Policy

_CHANCE = 1e-9
_MOST_RECENT_MARKS, _MOST_CARRIED_MARKS = 2**16, 256


class KnownRows:
    """The rows that were in service, and those that one source has brought since."""

    def __init__(
        self, fetch: Callable[[Policy], Sequence[Rows]], policy: Policy, name: str
    ) -> None:
        self._fetch, self._name = fetch, name
        self._is_first = True  # that delivery is compared as a file is
        self._runs: dict[str, Marks] = {}
        # The marks by which the last delivery was refused.
        self._telling: str | None = None
        self.read_table(policy)

    def read_table(self, policy: Policy) -> None:
        self._policy, self._unsorted = policy, list(self._fetch(policy))
        self._served = self._unsorted[:] if self._is_first else []
        self._seen: defaultdict[str, _Seen] = defaultdict(_Seen)

    def take_in(
        self, new: Rows, policy: Policy, was_sent: Callable[[], bool] = lambda: False
    ) -> None:
        """Raises if these rows repeat people. Otherwise they count as stored."""
        if policy != self._policy:  # a new bundle has come
            self.read_table(policy)
        if self._is_first:
            refuse_repeats(new, self._served, policy, self._name, was_sent=was_sent())
        else:
            marked = list(self._marks(new))
            if self._finding(marked):
                # Those rows may have left a window, have been replaced, or never have arrived.
                self.read_table(policy)
                self._refuse(self._finding(marked), new)
            self._runs = {field: self._run(field, marks)[1] for field, marks, _ in marked}
        self._is_first, self._served = False, []
        self._unsorted.append(new)

    def take_in_again(self, new: Rows) -> None:
        """After the table was read anew, while these rows were on their way."""
        self._refuse(self._finding(self._marks(new)), new)
        self._unsorted.append(new)

    def refuse_any_known(self, part: Rows) -> None:
        """For a part of a refused delivery. Even the first row of a repeated run must not pass."""
        finding = self._finding(self._marks(part), by_runs=False)
        for field, marks, _ in self._marks(part):
            if field == self._telling and (found := np.count_nonzero(self._seen[field].has(marks))):
                finding = finding or (field, int(found))
        if finding:
            raise self._error(finding, part)

    def _refuse(self, finding: tuple[str, int] | None, new: Rows) -> None:
        if finding:
            self._telling = finding[0]
            raise self._error(finding, new)

    def _error(self, finding: tuple[str, int], new: Rows) -> InputError:
        field, found = finding
        whose = f"the {field!r} of " if field else ""
        return repeat_error(f"{self._name} already has {whose}{found:,} of these {new.rows:,} rows")

    def _finding(
        self, marked: Iterable[tuple[str, Marks, bool]], *, by_runs: bool = True
    ) -> tuple[str, int] | None:
        """The field that shows a repeat, and in how many rows."""
        while self._unsorted:  # only now, since most sources deliver once
            self._add(self._unsorted.pop())
        for field, marks, is_key in marked:
            seen = self._seen[field]
            found = np.count_nonzero(seen.has(marks))
            if is_key and seen.all_differ:
                found += marks.size - np.unique(marks).size
            elif not (by_runs and seen.is_rare(self._run(field, marks)[0])):
                continue
            if found:
                return field, int(found)
        return None

    def _run(self, field: str, marks: Marks) -> tuple[int, Marks]:
        return self._seen[field].longest_run(self._runs.get(field, marks[:0]), marks)

    def _add(self, rows: Rows) -> None:
        for field, marks, _ in self._marks(rows):
            self._seen[field].add(marks)

    def _marks(self, rows: Rows) -> Iterator[tuple[str, Marks, bool]]:
        """Of whole rows under the empty name, and of each forbidden column; and which are keys."""
        spec = self._policy.tables[self._name]
        yield "", marks_of(rows, spec, layout.arrays(spec)), False
        for field, is_key in id_columns(self._policy, self._name).items():
            ids = pseudonyms_in(rows, field)
            yield field, ids[ids != layout.MISSING_PSEUDONYM], is_key


class _Seen:
    """A set of marks. The recent ones lie apart, so that adding a few copies only a few."""

    def __init__(self) -> None:
        self._older: Marks = np.empty(0, "<u8")
        self._recent: Marks = self._older
        self._count = 0

    @property
    def all_differ(self) -> bool:
        return self._count > 0 and not self._repeats

    @property
    def _repeats(self) -> int:
        return self._count - self._older.size - self._recent.size

    def has(self, marks: Marks) -> Marks:
        found = np.zeros(marks.size, bool)
        for known in (self._older, self._recent):
            if known.size:
                found |= known.take(np.searchsorted(known, marks), mode="clip") == marks
        return found

    def add(self, marks: Marks) -> None:
        self._count += marks.size
        ordered = np.sort(marks)
        is_new = ~self.has(ordered)
        is_new[1:] &= ordered[1:] != ordered[:-1]
        self._recent = _merged(self._recent, ordered[is_new])
        if self._recent.size > _MOST_RECENT_MARKS:
            self._older, self._recent = _merged(self._older, self._recent), self._recent[:0]

    def longest_run(self, earlier: Marks, marks: Marks) -> tuple[int, Marks]:
        """Of different known marks, where `earlier` is the run so far; and the run at the end."""
        both = np.concatenate([earlier, marks])
        both = both[np.sort(np.unique(both, return_index=True)[1])]
        ends = np.r_[-1, np.flatnonzero(~self.has(both)), both.size]
        return int(np.diff(ends).max()) - 1, both[ends[-2] + 1 :][-_MOST_CARRIED_MARKS:]

    def is_rare(self, run: int) -> bool:
        """A new mark is about as likely to have an equal as a known one, and this errs upwards."""
        return run * math.log((2 * self._repeats + 2) / (self._count + 2)) < math.log(_CHANCE)


def _merged(first: Marks, second: Marks) -> Marks:
    """A stable sort finds the two runs, and only merges them."""
    return np.sort(np.concatenate([first, second]), kind="stable")

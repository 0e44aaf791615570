"""Lists the markers of a missing value that a private table's files do not have yet.

Otherwise one person's `NA` would decide how the rows that are fed later are read.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from liop.owner.drafting.conventions import gap_in_doubt, gaps, later_gaps, sure_markers
from liop.owner.drafting.crowd import Crowd
from liop.owner.drafting.doubts import ask, questions
from liop.owner.drafting.told import Told
from liop.owner.drafting.understanding import Opened, UnderstoodColumn, crowds_of_files
from liop.owner.reading.source import folded
from liop.owner.reading.spellings import DOUBTFUL_MARKERS


class _Column(NamedTuple):
    """Of a file."""

    crowd: Crowd
    place: int
    has_words: bool
    # The values that the owner has declared for what it may become.
    declared: set[str]


def with_later_markers(
    table: Opened, crowd: Crowd, columns: Sequence[UnderstoodColumn], told: Told
) -> Opened:
    options = table.options
    sure = sure_markers(options).union(options.missing or ())
    own = _by_column(table, crowd, columns, told)
    # What all columns share is listed once. A SELECT's files also have columns of other types.
    if own and not (options.select or told.options.missing_by_column):
        sure |= set.intersection(*own.values())
    listed = dict(options.missing_by_column or {})
    for name, words in own.items():
        if more := words - sure:
            listed[name] = tuple(sorted(more.union(listed.get(name, ()))))
    options = replace(options, missing=tuple(sorted(sure)), missing_by_column=listed or None)
    return dataclasses.replace(table, options=options)


def _by_column(
    table: Opened, crowd: Crowd, columns: Sequence[UnderstoodColumn], told: Told
) -> dict[str, set[str]]:
    """Among numbers and dates a word is missing or refused, so only the other columns matter."""
    namesakes = defaultdict[str, list[_Column]](list)
    for file, own in crowds_of_files(table, crowd).items():
        for index, name in enumerate(own.source.names):
            if table.options.select is None:
                kind = None if columns[index].is_dropped else columns[index].kind
                results = [columns[index]]
            else:
                kind = own.source.own((table.options.types or {}).get(file), index)
                results = list(columns)
            declared = {word for one in results for word in one.declared.get("values", ())}
            namesakes[folded(name)].append(
                _Column(own, index, kind in ("category", "text"), declared)
            )
    found, asked = dict[str, set[str]](), list[str]()
    for alike in namesakes.values():
        if words := [one for one in alike if one.has_words]:
            choose = partial(_markers, alike, told)
            asked += questions(choose, partial(gap_in_doubt, words[0].crowd, words[0].place))
            markers = {word for word, is_gap in choose().items() if is_gap}
            found |= {one.crowd.source.names[one.place]: markers for one in alike}
    ask(asked)
    return found


def _markers(alike: Sequence[_Column], told: Told) -> dict[str, bool]:
    """All that [source] will have for a name, which the files behind a SELECT share."""
    present = [gaps(one.crowd, one.place, told) for one in alike]
    later = [later_gaps(one.crowd, one.place, told) for one in alike if one.has_words]
    return {
        word: any(own.get(word) for own in present)
        or (all(own.get(word) for own in later) and word not in alike[0].declared)
        for word in DOUBTFUL_MARKERS
    }

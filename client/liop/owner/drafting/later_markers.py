"""Lists the markers of a missing value that a private table's files do not have yet.

Otherwise one person's `NA` would decide how the rows that are fed later are read.
"""

import dataclasses
from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from liop.owner.drafting.conventions import gap_in_doubt, later_gaps, sure_markers
from liop.owner.drafting.crowd import Crowd
from liop.owner.drafting.doubts import ask, questions
from liop.owner.drafting.told import Told
from liop.owner.drafting.understanding import Opened, UnderstoodColumn, crowds_of_files


def with_later_markers(
    table: Opened, crowd: Crowd, columns: Sequence[UnderstoodColumn], told: Told
) -> Opened:
    options = table.options
    values = {one for column in columns for one in column.declared.get("values", ())}
    sure = (sure_markers(options) - values).union(options.missing or ())
    own = {name: words - values for name, words in _by_column(table, crowd, columns, told).items()}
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
    found, asked = dict[str, set[str]](), list[str]()
    for file, own in crowds_of_files(table, crowd).items():
        for index, name in enumerate(own.source.names):
            if table.options.select is None:
                kind = None if columns[index].is_dropped else columns[index].kind
            else:
                kind = own.source.own((table.options.types or {}).get(file), index)
            if kind in ("category", "text"):
                choose = partial(later_gaps, own, index, told)
                asked += questions(choose, partial(gap_in_doubt, own, index))
                words = {word for word, is_gap in choose().items() if is_gap}
                found[name] = words & found.get(name, words)
    ask(asked)
    return found

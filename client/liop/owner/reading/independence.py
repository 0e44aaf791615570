"""Runs a private table's SELECT again, to see whether one person's rows depend on another's.

Unlike across_people.py it knows the files, so it finds what the text alone does not show. It tries
the rows that are there, and is no proof.
"""

import math
import re
from collections.abc import Mapping

from liop.owner.reading.across_people import keys_of_people
from liop.owner.reading.across_rows import all_nodes, parsed, part_across_rows, picks_among_matches
from liop.owner.reading.database import Database
from liop.owner.reading.options import PickedByOrderError, Whose
from liop.owner.reading.ordered_sums import with_ordered_sums
from liop.owner.reading.origins import COMMON_NAMES, traced
from liop.owner.reading.selected_files import File, digest, digest_of_select, run_select
from liop.owner.reading.source import Source, folded
from liop.owner.reading.spellings import as_id
from liop_protocol.errors import InputError
from liop_protocol.stored.dictionary import Column

_ALL_DIGITS = 12
_IF_CHECKED = (
    "If you have checked that no row depends on anybody else, set `unsafe_trust_select = true` "
    "beside the `select`, or pass --unsafe-trust-select"
)


def keep_apart(
    database: Database,
    select: str,
    files: list[File],
    result: Source,
    dictionary: Mapping[str, Column],
    whose: Whose | None,
) -> None:
    """It may make `result`, which is main.selected, anew."""
    is_trusted, crosses_rows = result.options.unsafe_trust_select, part_across_rows(select)
    if not is_trusted and (crosses_rows or picks_among_matches(select)):
        _refuse_chance(database, select, files, result, dictionary)
    if crosses_rows and (ordered := with_ordered_sums(database, select)) != select:
        for file in files:
            file.show(database)
        database.run("DROP TABLE main.selected")
        run_select(database, ordered, "main.selected", files)
    else:
        ordered = select
    if is_trusted or not whose:
        return
    if crosses_rows and not whose.column:
        _require_one_row_each(database, select, files)
    if len(people := _person_columns(database, select, files, whose)) > 1:
        whole = digest(database, result, dictionary, _ALL_DIGITS)
        _refuse_mixing(database, ordered, files, people, whole, dictionary)


def _refuse_chance(
    database: Database,
    select: str,
    files: list[File],
    result: Source,
    dictionary: Mapping[str, Column],
) -> None:
    # Few digits, since a sum in another order differs in its last ones.
    forwards = digest(database, result, dictionary, digits=7)
    for file in files:
        file.show(database, backwards=True)
    if digest_of_select(database, select, files, dictionary, digits=7) != forwards:
        raise PickedByOrderError(
            "the SELECT's result depends on the order in which rows reach it, and other people's "
            "rows can change that order. Give each first, any_value, list, DISTINCT ON and window "
            "an ORDER BY that leaves no ties, such as one that ends with the values that it takes"
            + ". An ASOF JOIN needs one row for each key and time on its right"
            * picks_among_matches(select)
        )


def _require_one_row_each(database: Database, select: str, files: list[File]) -> None:
    """A group whose total is copied to several rows is no person, whatever it was taken for."""

    def values(key: set[tuple[str, str]]) -> float:
        cells = " UNION ALL ".join(
            f"SELECT c{index} AS cell FROM {file.table}"
            for file in files
            for index, name in enumerate(file.source.names)
            if (file.name.lower(), folded(name)) in key
        )
        counted = f"SELECT count(DISTINCT cell) + count(*) - count(cell) FROM ({cells})"
        return database.row(counted)[0] if cells else math.inf

    groups = [math.prod(map(values, keys)) for keys in keys_of_people(select)]
    is_united = any("setop_type" in one for one in all_nodes([parsed(database, select)]))
    (rows,) = database.row("SELECT count(*) FROM main.selected")
    if groups and rows > (most := sum(groups) if is_united else min(groups)):
        raise InputError(
            f"each row is meant to be one person, and the SELECT makes {rows:,} rows of what it "
            f"works out for {most:,} groups. One person could then change many rows, which voids "
            "a private tool's guarantee. Name a `person`, and work within each person. "
            + _IF_CHECKED
        )


def _person_columns(
    database: Database, select: str, files: list[File], whose: Whose
) -> dict[str, int]:
    """By file: the column that the SELECT takes for the person, or else one that is so named."""
    taken = traced(parsed(database, select), whose.column).person_columns
    namesakes = {folded(whose.column or ""), *(name for _, name in taken)} - {"", *COMMON_NAMES}
    found = {}
    for file in files:
        stem, names = file.name.lower(), list(map(folded, file.source.names))
        # As `id` in `patients` is, beside a `patient_id`.
        one_of_them = re.compile(re.escape(folded(stem).removesuffix("s")) + "(id)?")
        choices = [
            *(name for name in names if (stem, name) in taken),
            *([folded(whose.in_files[stem])] if stem in whose.in_files else []),
            *sorted(namesakes),
            *["id"] * any(map(one_of_them.fullmatch, namesakes)),
        ]
        if places := [names.index(name) for name in choices if name in names]:
            found[file.name] = places[0]
    return found


def _refuse_mixing(
    database: Database,
    select: str,
    files: list[File],
    people: Mapping[str, int],
    whole: tuple[int, ...],
    dictionary: Mapping[str, Column],
) -> None:
    """Each half of the people, with the others absent, must get the rows that they get now."""
    halves = []
    for half in (0, 1):
        for file in files:
            own = f"{_half(people[file.name])} = {half}" if file.name in people else "true"
            file.show(database, where=own)
        halves.append(digest_of_select(database, select, files, dictionary, _ALL_DIGITS) or ())
    if tuple(map(sum, zip(*halves, strict=False))) != whole:
        named = ", ".join(
            f"{one.name}.{one.source.names[people[one.name]]}"
            for one in files
            if one.name in people
        )
        raise InputError(
            "the SELECT gives some people other rows when others are absent, which voids a private "
            f"tool's guarantee. Make each join and subquery go by the person ({named}). "
            + _IF_CHECKED
        )


def _half(index: int) -> str:
    """By what an id keeps through the casts, trims and changes of case that may join it."""
    plain = f"regexp_replace(lower({as_id(f'trim(c{index})')}), '[^\\pL1-9]', '', 'g')"
    return f"hash({plain}) % 2"

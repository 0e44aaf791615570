"""Runs a private table's SELECT again, to see whether one person's rows depend on another's.

Unlike across_people.py it knows the files, so it finds what the text alone does not show. It tries
the rows that are there, and is no proof.
"""

import math
import shlex
from collections.abc import Mapping

from liop.owner.reading.across_people import keys_of_people
from liop.owner.reading.across_rows import all_nodes, parsed, part_across_rows, picks_among_matches
from liop.owner.reading.database import Database
from liop.owner.reading.options import PickedByOrderError, Whose
from liop.owner.reading.ordered_sums import with_ordered_sums
from liop.owner.reading.person_columns import plain_id
from liop.owner.reading.selected_files import File, digest, digest_of_select, run_select
from liop.owner.reading.source import Source, folded
from liop.owner.reading.unnamed_people import file_of_unknown_people
from liop_protocol.errors import InputError
from liop_protocol.stored.dictionary import Column

_ALL_DIGITS = 12
_IF_CHECKED = (
    "A dictionary that was drawn through it may show somebody, so draft again. If you have "
    "checked that no row depends on anybody else, set `unsafe_trust_select = true` beside the "
    "`select`, or pass --unsafe-trust-select"
)


def keep_apart(
    database: Database,
    select: str,
    files: list[File],
    people: Mapping[File, int],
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
    if len(people) > 1:
        _refuse_mixing(database, ordered, files, people, dictionary)
    if unknown := file_of_unknown_people(database, select, files, people, whose):
        raise InputError(
            f"the SELECT joins {unknown.name} neither by the person nor by a key that is one "
            "person's. If its rows are about people, one of them could change the rows of many, "
            "which voids a private tool's guarantee, so join it by the person. If it is a list "
            f"that is about nobody, pass --about-nobody {shlex.quote(unknown.name)}, or add it to "
            "`about_nobody` beside the `select`"
        )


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


def _refuse_mixing(
    database: Database,
    select: str,
    files: list[File],
    people: Mapping[File, int],
    dictionary: Mapping[str, Column],
) -> None:
    """Each half of the people, with the others absent, must get the rows that they get together."""

    def digest_of(halves: str) -> tuple[int, ...]:
        for file in files:
            own = "true"
            if (index := people.get(file)) is not None:
                # The SELECT may itself make P-007 and 7 alike.
                bare = rf"regexp_replace({plain_id(index)}, '^\pL+0*(\d)', '\1')"
                own = f"c{index} IS NOT NULL AND hash({bare}) % 2 IN ({halves})"
            file.show(database, where=own)
        return digest_of_select(database, select, files, dictionary, _ALL_DIGITS) or (0, 0)

    if tuple(map(sum, zip(digest_of("0"), digest_of("1"), strict=True))) != digest_of("0, 1"):
        named = (f"{one.name}.{one.source.names[people[one]]}" for one in files if one in people)
        raise InputError(
            "the SELECT gives some people other rows when others are absent, which voids a private "
            f"tool's guarantee. Make each join and subquery go by the person ({', '.join(named)}). "
            + _IF_CHECKED
        )

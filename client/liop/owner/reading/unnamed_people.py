"""A SELECT's file in which no person was found may still be about people, under other ids.

It passes if the owner says that it is about nobody, or if the SELECT matches each of its rows to a
key that is one person's.
"""

from collections.abc import Iterable, Mapping

from liop.owner.reading.across_rows import parsed
from liop.owner.reading.database import Database
from liop.owner.reading.options import Whose
from liop.owner.reading.origins import ANY_COLUMN, Reading, Trace, traced
from liop.owner.reading.person_columns import plain_id
from liop.owner.reading.selected_files import File
from liop.owner.reading.source import folded


def file_of_unknown_people(
    database: Database, select: str, files: list[File], people: Mapping[File, int], whose: Whose
) -> File | None:
    """`people` has the files that name the person, and their columns."""
    if len(private := files_about_people(files, whose)) < 2:
        return None
    trace = traced(parsed(database, select), whose.column)
    readings = {one for one, other in trace.met if {one.file, other.file} <= private.keys()}
    if not readings:
        return None
    known = {one.name.lower(): plain_id(index) for one, index in people.items()}
    if not (whose.column and known):
        stem, person = _file_of_the_result(database, trace, readings, private)
        known = known if stem in known else {stem: person}
    # For each reading, what tells its rows' people apart.
    owners = {one: known[one.file] for one in readings if one.file in known}
    while found := _matched(database, trace, readings - owners.keys(), owners, private):
        owners |= found
    return next((private[one.file] for one in sorted(readings - owners.keys())), None)


def files_about_people(files: list[File], whose: Whose) -> dict[str, File]:
    """By their stems in lower case."""
    said = {name.lower() for name in files[0].source.options.about_nobody or ()}
    said |= {name.partition(".")[0] for name in said} | whose.public
    return {one.name.lower(): one for one in files if one.name.lower() not in said}


def _file_of_the_result(
    database: Database, trace: Trace, readings: set[Reading], files: Mapping[str, File]
) -> tuple[str, str]:
    """Where each row is one person: the file with the groups' key, or else with the most rows."""
    stems = sorted({one.file for one in readings - trace.in_conditions or readings})
    stems.sort(key=lambda stem: -database.row(f"SELECT count(*) FROM {files[stem].table}")[0])
    for stem in stems:
        keys = {place_of(files[stem], name) for file, name in trace.person_columns if file == stem}
        if cells := [plain_id(index) for index in keys if index is not None]:
            return stem, f"row({', '.join(cells)})"
    return stems[0], "rowid"


def _matched(
    database: Database,
    trace: Trace,
    unknown: set[Reading],
    owners: Mapping[Reading, str],
    files: Mapping[str, File],
) -> dict[Reading, str]:
    def columns(origins: set[tuple[Reading, str]], among: set[Reading]) -> dict[Reading, int]:
        places = ((one, place_of(files[one.file], name)) for one, name in origins if one in among)
        return {one: index for one, index in places if index is not None}

    return {
        reading: plain_id(index)
        for used, keys in trace.matches
        for reading, index in columns(used, unknown).items()
        for other, key in columns(keys, {*owners}).items()
        if _is_one_persons(database, files[other.file], key, owners[other])
    }


def place_of(file: File, name: str) -> int | None:
    """`IN (FROM file)` compares a file's only column."""
    places = (n for n, own in enumerate(file.source.names) if name in (folded(own), ANY_COLUMN))
    return next(places, None)


def columns_in(
    files: Mapping[str, File], origins: Iterable[tuple[Reading, str]]
) -> set[tuple[File, int]]:
    """Those of `origins` that these files really have."""
    named = ((files.get(one.file), name) for one, name in origins)
    places = ((file, place_of(file, name)) for file, name in named if file)
    return {(file, index) for file, index in places if index is not None}


def _is_one_persons(database: Database, file: File, key: int, person: str) -> bool:
    return not database.run(
        f"SELECT 1 FROM {file.table} WHERE c{key} IS NOT NULL "
        f"GROUP BY {plain_id(key)} HAVING count(DISTINCT {person}) > 1 LIMIT 1"
    )

"""A SELECT compares ids as they are written, so a list of who has opted out may miss people."""

from collections.abc import Iterator, Mapping

from liop.owner.reading.across_rows import parsed
from liop.owner.reading.database import Database
from liop.owner.reading.options import Whose
from liop.owner.reading.origins import traced
from liop.owner.reading.person_columns import person_columns
from liop.owner.reading.selected_files import File, digest_of_select
from liop.owner.reading.spellings import as_loose_id
from liop.owner.reading.unnamed_people import files_about_people, place_of
from liop_protocol.errors import InputError
from liop_protocol.stored.dictionary import Column

_Columns = set[tuple[File, int]]


def refuse_missed_matches(
    database: Database,
    select: str,
    files: list[File],
    dictionary: Mapping[str, Column],
    whose: Whose,
) -> None:
    """It must give the same rows when each id that it compares has one spelling in all files."""
    people = {*person_columns(database, select, files, whose).items()}
    groups = [people, *_compared(database, select, files_about_people(files, whose))]
    ids = {one for group in groups if _has_two_spellings(database, group) for one in group}
    if not ids:
        return
    readable = {name: column for name, column in dictionary.items() if not column.forbidden}

    def rows(loose: _Columns) -> tuple[int, ...]:
        for file in files:
            file.show(database, loose_ids=[index for own, index in loose if own is file])
        found = digest_of_select(database, select, files, readable) or ()
        return found if readable else found[:1]

    if rows(ids) not in (rows(set()), ()):
        named = ", ".join(sorted(f"{one.name}.{one.source.names[n]}" for one, n in ids))
        raise InputError(
            f"some ids in {named} differ only in capitals, leading zeros or a final .0, and the "
            "SELECT takes them for different people. Compare them with lower(), or give "
            "--zero-padded COLUMN=DIGITS. If they are different people, pass --unsafe-trust-select"
        )


def _compared(database: Database, select: str, files: Mapping[str, File]) -> Iterator[_Columns]:
    """A list may name people by any of their ids, such as an email address."""
    for sides in traced(parsed(database, select), None).matches if len(files) > 1 else ():
        named = ((files.get(one.file), name) for side in sides for one, name in side)
        places = ((file, place_of(file, name)) for file, name in named if file)
        yield {(file, index) for file, index in places if index is not None}


def _has_two_spellings(database: Database, columns: _Columns) -> bool:
    if len({file for file, _ in columns}) < 2:
        return False
    ids = " UNION ".join(f"SELECT c{index} AS id FROM {file.table}" for file, index in columns)
    spellings, loosely = database.row(
        f"SELECT count(id), count(DISTINCT {as_loose_id('id')}) FROM ({ids})"
    )
    return bool(spellings > loosely)

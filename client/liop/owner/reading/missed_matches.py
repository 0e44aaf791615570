"""A SELECT compares ids as they are written, so a list of who has opted out may miss people."""

from collections.abc import Mapping

from liop.owner.reading.database import Database
from liop.owner.reading.options import Whose
from liop.owner.reading.person_columns import person_columns
from liop.owner.reading.selected_files import File, digest_of_select
from liop.owner.reading.spellings import as_loose_id
from liop_protocol.errors import InputError
from liop_protocol.stored.dictionary import Column


def refuse_missed_matches(
    database: Database,
    select: str,
    files: list[File],
    dictionary: Mapping[str, Column],
    whose: Whose,
) -> None:
    """It must give the same rows when each person's id has one spelling in all files."""
    people = person_columns(database, select, files, whose)
    if len(people) < 2 or not _has_two_spellings(database, people):
        return
    readable = {name: column for name, column in dictionary.items() if not column.forbidden}

    def rows(ids: Mapping[File, int]) -> tuple[int, ...]:
        for file in files:
            file.show(database, loose_id=ids.get(file))
        found = digest_of_select(database, select, files, readable) or ()
        return found if readable else found[:1]

    if rows(people) not in (rows({}), ()):
        named = ", ".join(f"{one.name}.{one.source.names[n]}" for one, n in people.items())
        raise InputError(
            f"some ids in {named} differ only in capitals, leading zeros or a final .0, and the "
            "SELECT takes them for different people. Compare them with lower(), or give "
            "--zero-padded COLUMN=DIGITS. If they are different people, pass --unsafe-trust-select"
        )


def _has_two_spellings(database: Database, people: Mapping[File, int]) -> bool:
    ids = " UNION ".join(f"SELECT c{index} AS id FROM {one.table}" for one, index in people.items())
    spellings, loosely = database.row(
        f"SELECT count(id), count(DISTINCT {as_loose_id('id')}) FROM ({ids})"
    )
    return bool(spellings > loosely)

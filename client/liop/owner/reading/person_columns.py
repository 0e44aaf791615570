"""Which of a SELECT's files name the person, and in which column."""

import re
from collections import Counter

from liop.owner.drafting.names import is_own_id_of_person
from liop.owner.reading.across_rows import parsed
from liop.owner.reading.database import Database
from liop.owner.reading.options import Whose
from liop.owner.reading.origins import COMMON_NAMES, traced
from liop.owner.reading.selected_files import File
from liop.owner.reading.source import folded
from liop.owner.reading.spellings import as_id

_SAMPLE_ROWS = 1000


def person_columns(
    database: Database, select: str, files: list[File], whose: Whose
) -> dict[File, int]:
    """Those that the SELECT takes for the person, and in other files one that has the same ids."""
    person = folded(whose.column or _usual_id(files))
    found = _taken(database, select, files, whose.column) or _first_with(person, files)
    if not found or len(found) == len(files):
        return found
    own_names = {_names(file)[index] for file, index in found.items()}
    # A crosswalk also has the id that the person's replaces, under any name.
    other_ids = {name for file in found for name in _names(file)} - own_names - {"id"}
    namesakes = {person, *own_names} - {"", *COMMON_NAMES}
    first, own = next(iter(found.items()))
    ids = f"SELECT DISTINCT {plain_id(own)} FROM {first.table} WHERE c{own} IS NOT NULL"
    database.run(f"CREATE TABLE main.ids AS {ids}")
    for file in (one for one in files if one not in found):
        named, names = _named_columns(file, namesakes, whose), _names(file)
        places = (
            n for n in dict.fromkeys([*named, *range(len(names))]) if names[n] not in other_ids
        )
        for index in places:
            if _holds_ids(database, file, index, is_named=index in named):
                found[file] = index
                break
    database.run("DROP TABLE main.ids")
    return found


def _names(file: File) -> list[str]:
    return list(map(folded, file.source.names))


def _taken(
    database: Database, select: str, files: list[File], person: str | None
) -> dict[File, int]:
    taken = traced(parsed(database, select), person).person_columns if person else ()
    return {
        file: index
        for file in files
        for index, name in reversed(list(enumerate(_names(file))))
        if (file.name.lower(), name) in taken
    }


def _first_with(name: str, files: list[File]) -> dict[File, int]:
    own = [file for file in files if name in _names(file) and name not in ("", *COMMON_NAMES)]
    return {file: _names(file).index(name) for file in own[:1]}


def _named_columns(file: File, namesakes: set[str], whose: Whose) -> list[int]:
    """Those whose names suggest the person, with the likeliest first."""
    stem, names = file.name.lower(), _names(file)
    # As `id` in `patients` is, beside a `patient_id`.
    one_of_them = re.compile(re.escape(folded(stem).removesuffix("s")) + "(id)?")
    choices = [folded(whose.in_files.get(stem, "")), *sorted(namesakes)]
    choices += ["id"] * any(map(one_of_them.fullmatch, namesakes))
    others = map(folded, filter(is_own_id_of_person, file.source.names))
    choices += (name for name in others if name not in COMMON_NAMES)
    return [names.index(name) for name in choices if name and name in names]


def _usual_id(files: list[File]) -> str:
    """Where each row is one person: the name for a person's id that most files have."""
    names = (name for file in files for name in file.source.names if is_own_id_of_person(name))
    counts = Counter(name for name in map(folded, names) if name not in COMMON_NAMES)
    return max(sorted(counts), key=counts.__getitem__, default="")


def _holds_ids(database: Database, file: File, index: int, *, is_named: bool) -> bool:
    """Any two columns of numbers overlap, so under another name it takes ids with letters."""
    cells = f"SELECT {plain_id(index)} AS id FROM {file.table} WHERE c{index} IS NOT NULL"
    sample = cells if is_named else f"{cells} LIMIT {_SAMPLE_ROWS}"
    is_id = "id IN (FROM main.ids)" + r" AND regexp_matches(id, '\pL')" * (not is_named)
    found, filled = database.row(f"SELECT count(*) FILTER ({is_id}), count(*) FROM ({sample})")
    return bool(found > (0 if is_named else filled / 2))


def plain_id(index: int) -> str:
    """What an id keeps through the casts, trims and changes of case that may join it."""
    return rf"regexp_replace(lower({as_id(f'trim(c{index})')}), '[^\pL\d]|\b0+', '', 'g')"

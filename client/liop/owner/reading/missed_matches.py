"""A SELECT compares ids as they are written, so a list of who has opted out may miss people."""

from collections.abc import Collection, Iterator, Mapping

from liop.owner.drafting import names
from liop.owner.reading.across_rows import all_nodes, keeps_order, parsed
from liop.owner.reading.database import Database, literals
from liop.owner.reading.idle_lists import judge_lists_of_strangers, refuse_idle_lists
from liop.owner.reading.missed_words import refuse_missed_words, text_of
from liop.owner.reading.options import Whose
from liop.owner.reading.origins import traced
from liop.owner.reading.selected_files import File, digest_of_select
from liop.owner.reading.source import is_named
from liop.owner.reading.spellings import as_stored_id
from liop.owner.reading.unnamed_people import columns_in, files_about_people
from liop_protocol.errors import InputError
from liop_protocol.stored.dictionary import Column

_Columns = Collection[tuple[File, int]]
_Respelled = Mapping[tuple[File, int], str]


def refuse_missed_matches(
    database: Database,
    select: str,
    files: list[File],
    people: Mapping[File, int],
    dictionary: Mapping[str, Column],
    whose: Whose,
) -> list[str]:
    """It must give the same rows when all that it compares has one spelling. Returns notes."""
    readable = {name: column for name, column in dictionary.items() if not column.forbidden}

    def rows(query: str, respelled: _Respelled) -> tuple[int, ...] | None:
        for file in files:
            file.show(
                database, respelled={n: sql for (own, n), sql in respelled.items() if own is file}
            )
        found = digest_of_select(database, query, files, readable)
        return found if readable or not found else found[:1]

    private = files_about_people(files, whose)
    if files[0].source.options.loose_ids is not False:
        for respelled in filter(None, _respellings(database, select, files, people, private)):
            if rows(select, respelled) not in (rows(select, {}), None):
                raise _missed(respelled)
    refuse_missed_words(database, select, files, lambda query: rows(query, {}))
    if len(files) == 1:
        return []
    refuse_idle_lists(database, select, files, private, whose)
    return [] if whose.is_delivery else judge_lists_of_strangers(database, select, private, whose)


def _respellings(
    database: Database,
    select: str,
    files: list[File],
    people: Mapping[File, int],
    private: Mapping[str, File],
) -> list[_Respelled]:
    trials = [_as_written(database, select, files)]
    if len(files) > 1 or not keeps_order(select):
        compared = _compared(database, select, private)
        # Each group costs a pass over its files.
        groups = set(map(frozenset, [people.items(), *compared]))
        ids = (one for group in groups if _has_two_spellings(database, group) for one in group)
        trials.append({(file, n): _spelled(file, f"c{n}") for file, n in ids})
    return trials


def _spelled(file: File, text: str) -> str:
    """At least as loosely as the ids are stored."""
    return as_stored_id(text, file.source.options.loose_ids or True)


def _missed(columns: _Columns) -> InputError:
    named = ", ".join(sorted(f"{file.name}.{file.source.names[n]}" for file, n in columns))
    return InputError(
        f"the SELECT compares ids in {named} with others that differ only in capitals, "
        "punctuation, leading zeros, unseen characters or a final .0, and takes them for different "
        "people. Mend them, compare them with lower(), or give --zero-padded COLUMN=DIGITS. If "
        "they are different people, set loose_ids = false in [source], as "
        "`liop init --exact-ids` does"
    )


def _as_written(database: Database, select: str, files: list[File]) -> _Respelled:
    """Ids as the SELECT spells them, as in `patient_id NOT IN ('007')` once an export has 7."""
    texts = {text for one in all_nodes(parsed(database, select)) if (text := text_of(one))}
    listed = f"[{literals(sorted(texts))}]"
    loose = f"list_transform({listed}, lambda id: {_spelled(files[0], 'id')})"
    found = {}
    for file in files if texts else ():
        for index, name in enumerate(file.source.names):
            is_text = file.kinds.get(index, "text") == "text"
            if not (is_text and names.may_hold_ids(name) and is_named(select, file.source, index)):
                continue
            cell = f"c{index}"
            if database.run(
                f"SELECT 1 FROM {file.table} WHERE {cell} NOT IN (SELECT unnest({listed})) AND "
                f"{_spelled(file, cell)} IN (SELECT unnest({loose})) LIMIT 1"
            ):
                written = f"{listed}[list_position({loose}, {_spelled(file, cell)})]"
                found[file, index] = f"coalesce({written}, {cell})"
    return found


def _compared(database: Database, select: str, files: Mapping[str, File]) -> Iterator[_Columns]:
    """A list may name people by any of their ids, such as an email address."""
    for sides in traced(parsed(database, select), None).matches:
        if len(columns := columns_in(files, sides[0] | sides[1])) > 1:
            yield columns


def _has_two_spellings(database: Database, columns: _Columns) -> bool:
    if not columns:
        return False
    ids = " UNION ".join(
        f"SELECT DISTINCT c{index} AS id FROM {file.table}" for file, index in columns
    )
    file, _ = next(iter(columns))
    spellings, loosely = database.row(
        f"SELECT count(id), count(DISTINCT {_spelled(file, 'id')}) FROM ({ids})"
    )
    return bool(spellings > loosely)

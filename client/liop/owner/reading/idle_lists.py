"""A list of who has consented, or who has opted out, must really decide whose rows are taken."""

import shlex
from collections.abc import Iterator, Mapping
from itertools import permutations

from liop.owner.drafting import names
from liop.owner.reading.across_rows import parsed
from liop.owner.reading.database import Database
from liop.owner.reading.origins import Trace, traced
from liop.owner.reading.selected_files import File, digest_of_select
from liop.owner.reading.spellings import (
    ROUNDED_ID,
    UNPUNCTUATED_ID,
    as_loose_id,
    matches,
    rounded_id,
)
from liop.owner.reading.unnamed_people import columns_in
from liop_protocol.errors import InputError

# What an export may also leave of an id such as P-007.
_UNPADDED = r"regexp_replace(id, '^(\pL+\W?)0+', '\1')"
_UNLETTERED = r"regexp_replace(id, '^\pL+\W?0*', '')"
# Marks by which a spreadsheet is told that it is text, as in '007 and ="007".
_UNQUOTED = r"regexp_replace(id, '^[''`\x{2019}=\x22#]+0*|[''\x{2019}\x22]+$', '', 'g')"
# What the ids of one system have in common, but for their length.
_SYSTEM = r"CASE WHEN contains(id, '@') THEN '@' WHEN regexp_full_match(id, '\pL{0,4}[\d\W]+') "
_SYSTEM += r"THEN regexp_extract(id, '^\pL*') ELSE '*' END"
_FEWEST_TO_JUDGE = 5


def refuse_idle_lists(
    database: Database, select: str, files: list[File], private: Mapping[str, File]
) -> None:
    """`private` has the files that may be about people, by their stems in lower case."""
    trace = traced(parsed(database, select), None)
    has_exact_ids = files[0].source.options.loose_ids is False
    for (file, index), (other, place) in _equated_ids(trace, private):
        for (row,) in database.run(
            f"SELECT rowid FROM {file.table} WHERE {matches(f'c{index}', ROUNDED_ID)} LIMIT 1"
        ):
            raise rounded_id(file.source.place(row), file.source.names[index])
        if not has_exact_ids and _has_plainer_ids(database, file, index, other, place):
            raise InputError(
                f"the SELECT compares {file.name}.{file.source.names[index]} with "
                f"{other.name}.{other.source.names[place]}, which has some of its ids without "
                "their punctuation, zeros or first letters, and takes them for different people. "
                "Write them alike, in the files or in the SELECT. If they are different people, "
                "set loose_ids = false in [source], as `liop init --exact-ids` does"
            )
    for stem in sorted({one.file for one in trace.in_conditions} & private.keys()):
        if _admits_anybody(database, select, files, private[stem], trace):
            name = private[stem].name
            raise InputError(
                f"the SELECT takes the same rows whomever {name} lists, so a column's name in it "
                "probably means another file's. Put the file before each name, as in "
                f"{name}.{private[stem].source.names[0]}. If it is a list that is about nobody, "
                f"pass --about-nobody {shlex.quote(name)}"
            )


def _equated_ids(
    trace: Trace, files: Mapping[str, File]
) -> Iterator[tuple[tuple[File, int], tuple[File, int]]]:
    for origins in set(map(frozenset, trace.equated)):
        columns = columns_in(files, origins)
        if any(names.may_hold_ids(file.source.names[index]) for file, index in columns):
            yield from permutations(columns, 2)


def _has_plainer_ids(database: Database, file: File, index: int, other: File, place: int) -> bool:
    # An email address with other points is another's.
    near = (
        f"SELECT {plainer} FROM (FROM own EXCEPT FROM theirs) WHERE NOT contains(id, '@') "
        "INTERSECT (FROM theirs EXCEPT FROM own)"
        for plainer in (UNPUNCTUATED_ID, _UNPADDED, _UNQUOTED, _UNLETTERED)
    )
    numbers = r"FROM own WHERE regexp_full_match(id, '\d+')"
    *alike, unlettered, own_numbers = _counts(
        database, (file, index), (other, place), *near, numbers
    )
    # A guest G1 may stand beside a customer 1.
    return any(alike) or bool(unlettered and not own_numbers)


def judge_lists_of_strangers(
    database: Database, select: str, private: Mapping[str, File]
) -> list[str]:
    """A list that names nobody in the data may be in other ids. Returns notes."""
    trace, notes = traced(parsed(database, select), None), []
    lists = {one.file for one in trace.in_conditions}
    looks = [
        f"SELECT DISTINCT {_SYSTEM} AS kind, length(id) AS size FROM {one}"
        for one in ("own", "theirs")
    ]
    alike = (
        f"FROM ({looks[0]}) a JOIN ({looks[1]}) b USING (kind) "
        "WHERE kind IN ('@', '*') OR abs(a.size - b.size) < 3"
    )
    for own, theirs in _equated_ids(trace, private):
        if own[0].name.lower() not in lists or theirs[0].name.lower() in lists:
            continue
        queries = ("FROM own", "FROM own INTERSECT FROM theirs", alike)
        listed, shared, is_alike = _counts(database, own, theirs, *queries)
        named = [f"{file.name}.{file.source.names[index]}" for file, index in (own, theirs)]
        finding = f"{named[0]} has none of the ids in {named[1]}"
        if (
            listed >= _FEWEST_TO_JUDGE
            and not is_alike
            and own[0].source.options.loose_ids is not False
        ):
            raise InputError(
                f"{finding}, and its own look like another system's, so the SELECT would miss "
                "everybody whom it lists. Give both the same ids. If they are meant so, set "
                "loose_ids = false in [source], as `liop init --exact-ids` does"
            )
        notes += [finding] * bool(listed and not shared)
    return notes


def _counts(
    database: Database, own: tuple[File, int], theirs: tuple[File, int], *queries: str
) -> tuple[int, ...]:
    """The rows of each query, which knows the two columns' ids by those names."""
    first, second = (
        f"SELECT DISTINCT {as_loose_id(f'c{n}')} AS id FROM {file.table} WHERE c{n} IS NOT NULL"
        for file, n in (own, theirs)
    )
    counts = ", ".join(f"(SELECT count(*) FROM ({one}))" for one in queries)
    return database.row(
        f"WITH own AS MATERIALIZED ({first}), theirs AS MATERIALIZED ({second}) SELECT {counts}"
    )


def _admits_anybody(
    database: Database, select: str, files: list[File], listing: File, trace: Trace
) -> bool:
    """If a list's ids decide, each half of it admits rows of its own and not all of them."""

    def rows(where: str) -> int:
        for file in files:
            file.show(database, where=where if file is listing else "true")
        return (digest_of_select(database, select, files, {}) or (0,))[0]

    def values(key: int) -> str:
        return f"(SELECT DISTINCT c{key} AS cell FROM {listing.table} WHERE c{key} IS NOT NULL)"

    def half(key: int, which: int) -> str:
        taken = f"FROM {values(key)} QUALIFY row_number() OVER (ORDER BY cell) % 2 = {which}"
        return f"c{key} IN ({taken})"

    # Not one that is compared with a constant, as `consent` is, which decides without saying who.
    compared = (one for these, those in trace.matches if these and those for one in these | those)
    keys = {n for _, n in columns_in({listing.name.lower(): listing}, compared)} | {
        n
        for n, name in enumerate(listing.source.names)
        if names.may_hold_ids(name) and database.run(f"FROM {values(n)} LIMIT 1 OFFSET 1")
    }
    none = rows("false")
    admitted = rows("true") - none
    return admitted > 0 and all(
        sum(rows(half(key, which)) - none for which in (0, 1)) > 1.5 * admitted
        for key in keys or {0}
    )

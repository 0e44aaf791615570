"""A list of who has consented, or who has opted out, must really decide whose rows are taken."""

import math
import shlex
from collections.abc import Iterator, Mapping
from itertools import permutations

from liop.owner.drafting import names
from liop.owner.reading.across_rows import parsed
from liop.owner.reading.database import Database
from liop.owner.reading.options import Whose
from liop.owner.reading.origins import Trace, traced
from liop.owner.reading.selected_files import File, digest_of_select
from liop.owner.reading.source import folded
from liop.owner.reading.spellings import (
    UNPUNCTUATED_ID,
    as_loose_id,
)
from liop.owner.reading.unnamed_people import columns_in
from liop_protocol.errors import InputError

_Column = tuple[File, int]

# What an export may also leave of an id such as P-007.
_UNPADDED = r"regexp_replace(id, '^(\pL+\W?)0+', '\1')"
_UNLETTERED = r"regexp_replace(id, '^\pL+\W?0*', '')"
# Marks by which a spreadsheet is told that it is text, as in '007 and ="007".
_UNQUOTED = r"regexp_replace(id, '^[''`\x{2019}=\x22#]+0*|[''\x{2019}\x22]+$', '', 'g')"
# As a list that is kept by hand has them, in `P4; P5` and `P6 (by phone)`.
_UNLISTED = r"trim(unnest(regexp_split_to_array(id, '[;,(]')))"
_ADDRESSES = r"unnest(regexp_extract_all(id, '[^\s<>(),;:\x22]+@[\pL\d.-]*[\pL\d]'))"
# A telephone number without its country.
_DIALLED = (
    r"CASE WHEN regexp_full_match(id, '\+?(\W*\d){9,15}') "
    r"THEN right(regexp_replace(id, '\D', '', 'g'), 9) END"
)
# What the ids of one system have in common, but for their length.
_SYSTEM = (
    r"CASE WHEN contains(id, '@') THEN '@' WHEN regexp_full_match(id, '\pL*[\d\W]+') "
    r"THEN regexp_extract(id, '^\pL*') ELSE '*' END"
)
_FEWEST_TO_JUDGE = 5


def refuse_idle_lists(
    database: Database, select: str, files: list[File], private: Mapping[str, File], whose: Whose
) -> None:
    """`private` has the files that may be about people, by their stems in lower case."""
    trace = traced(parsed(database, select), None)
    has_exact_ids = files[0].source.options.loose_ids is False
    for own, theirs in _equated_ids(trace, private, whose):
        (file, index), (other, place) = own, theirs
        file.source.refuse_rounded_ids(database, file.table, index)
        if not has_exact_ids and _has_plainer_ids(database, own, theirs):
            raise InputError(
                f"the SELECT compares {file.name}.{file.source.names[index]} with "
                f"{other.name}.{other.source.names[place]}, which has some of its ids without "
                "their punctuation, zeros or first letters, or the words beside them, and takes "
                "them for different people. Write them alike, in the files or in the SELECT. If "
                "they are different people, set loose_ids = false in [source], as "
                "`liop init --exact-ids` does"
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
    trace: Trace, files: Mapping[str, File], whose: Whose
) -> Iterator[tuple[_Column, _Column]]:
    for origins in set(map(frozenset, trace.equated)):
        columns = columns_in(files, origins)
        own = [file.source.names[index] for file, index in columns]
        if any(map(names.may_hold_ids, own)) or folded(whose.column or "") in map(folded, own):
            yield from permutations(columns, 2)


def _has_plainer_ids(database: Database, own: _Column, theirs: _Column) -> bool:
    unmatched = "(FROM own EXCEPT FROM theirs)", "(FROM theirs EXCEPT FROM own)"
    # An email address with other points is another's.
    plainer = [(_ADDRESSES, "true"), (_UNQUOTED, "true"), (_UNLISTED, "true")]
    plainer += [(one, "NOT contains(id, '@')") for one in (UNPUNCTUATED_ID, _UNPADDED, _UNLETTERED)]
    near = [
        f"SELECT {_DIALLED} FROM {unmatched[0]} WHERE regexp_matches(id, '[+(]') "
        f"INTERSECT SELECT {_DIALLED} FROM {unmatched[1]} EXCEPT SELECT NULL",
        *(
            f"SELECT {one} FROM {unmatched[0]} WHERE {test} INTERSECT {unmatched[1]}"
            for one, test in plainer
        ),
    ]
    numbers = r"FROM own WHERE regexp_full_match(id, '\d+')"
    sizes = (numbers, "FROM own", "FROM theirs", "FROM own INTERSECT FROM theirs")
    *alike, unlettered, plain, ids, their_ids, shared = _counts(
        database, own, theirs, *near, *sizes
    )
    # A guest G1 may stand beside a customer 1.
    is_lettered = 100 * plain <= ids
    fewest = 1 if is_lettered else math.inf if shared else min(3, their_ids)
    return any(alike) or unlettered >= max(fewest, 1)


def judge_lists_of_strangers(
    database: Database, select: str, private: Mapping[str, File], whose: Whose
) -> list[str]:
    """A list that names nobody in the data may be in other ids. Returns notes."""
    trace, notes = traced(parsed(database, select), None), []
    lists = {one.file for one in trace.in_conditions}
    looks = f"SELECT DISTINCT {_SYSTEM} AS kind, length(id) AS size FROM"
    alike = (
        f"FROM ({looks} own) a JOIN ({looks} theirs) b USING (kind) "
        "WHERE kind = '@' OR abs(a.size - b.size) < 3"
    )
    for own, theirs in _equated_ids(trace, private, whose):
        sizes = ("FROM own", "FROM theirs", "FROM own INTERSECT FROM theirs")
        listed, others, shared, is_alike = _counts(database, own, theirs, *sizes, alike)
        # The list is the one in a condition, or else the smaller.
        first, second = (
            (file.name.lower() not in lists, size, file.name)
            for (file, _), size in ((own, listed), (theirs, others))
        )
        if shared or not listed or first >= second:
            continue
        named = [f"{file.name}.{file.source.names[index]}" for file, index in (own, theirs)]
        notes.append(f"{named[0]} has none of the ids in {named[1]}")
        if listed >= _FEWEST_TO_JUDGE and not is_alike:
            raise InputError(
                f"{notes[-1]}, and its own look like another system's, so the SELECT would miss "
                "everybody whom it lists. Give both the same ids. If it lists none of your "
                "people, as one of test accounts does, pass --about-nobody "
                + shlex.quote(own[0].name)
            )
    return notes


def _counts(database: Database, own: _Column, theirs: _Column, *queries: str) -> tuple[int, ...]:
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

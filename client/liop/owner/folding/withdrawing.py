"""Takes people out of every table by their pseudonyms, and keeps them out from then on."""

import io
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import get_args

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from liop import limits
from liop.disk.files import PathLike, read_text
from liop.owner.feeding.leaving import counted
from liop.owner.folding.bookmarks import Side
from liop.owner.folding.rows import Rows, fingerprint, joined, without
from liop.owner.folding.withdrawn_keys import keys_of
from liop.owner.links import Pseudonyms, pseudonyms_in
from liop.owner.reading import SourceOptions, loose_ids
from liop.owner.reading.encoding import encode_table
from liop_protocol.errors import InputError
from liop_protocol.keys import digest
from liop_protocol.stored.dataset import TableSpec
from liop_protocol.stored.dictionary import ColumnType
from liop_protocol.stored.policy import Policy
from liop_protocol.stored.table import MISSING_PSEUDONYM, person_array

_ANY_TABLE = "*"
_LOOSE: dict[object, str] = {True: "loose", "bare": "bare"}  # by the value of `loose_ids`
_OTHERWISE = "Feed the rows that should stay with `liop feed --replace`"


class Withdrawal:
    """The people whom a file lists, one id on each line. It sees the shards one by one."""

    def __init__(self, path: PathLike, policy: Policy, key: bytes, earlier: bytes) -> None:
        columns = {}
        for name, spec in policy.dataset.private_tables.items():
            if spec.person and (column := spec.columns[spec.person]).forbidden:
                columns[column.type] = column
            elif not spec.belongs_to:
                raise InputError(
                    f"--without finds people by a forbidden `person` column, and {name} has none. "
                    f"{_OTHERWISE}"
                )
        text = io.StringIO(read_text(path, limits.MAX_IDS_BYTES), newline=None)
        lines = enumerate(map(str.strip, text), 1)
        headers = {spec.person for spec in policy.tables.values()}
        listed = ((n, line) for n, line in lines if line and not (n == 1 and line in headers))
        ids = dict(islice(listed, limits.MAX_WITHDRAWN_PEOPLE + 1))
        _require_room(len(ids))
        if not ids:
            raise InputError(f"{path} lists nobody")
        rows, spelled = [{"id": one} for one in ids.values()], []
        options = SourceOptions(loose_ids=loose_ids(policy))
        for column in columns.values():
            spec = TableSpec(columns={"id": column})
            try:
                read, _ = encode_table(rows, spec, key, options, private=False, settled={})
            except InputError as error:
                raise InputError(f"{path} must have one id on each line: {error}") from None
            spelled.append(pseudonyms_in(read, "id"))
        self._path, self._lines, self._people = path, np.array(list(ids)), np.array(spelled)
        self._earlier = np.frombuffer(earlier, "<u8")
        self._is_known = np.isin(self._people, self._earlier)
        self._dropped, self._is_screened = Counter[str](), policy.has_mode("screened")
        people = ((name, spec.person) for name, spec in policy.tables.items() if spec.person)
        marks = [_mark_of(table, column) for own, column in people for table in (own, _ANY_TABLE)]
        marks += map(_mark_of_type, [*columns, *filter(None, [_LOOSE.get(options.loose_ids)])])
        self._columns = np.array(marks, "<u8")
        self.keys = b""  # of the rows that have gone so far

    def applied_to(self, served: Side) -> Side:
        """Its notes then expect files that lack these people too."""
        policy, tables = served.policy, dict(served.tables)
        origins, counts = dict(served.notes.origins), dict(served.notes.origin_rows)
        self._is_known |= np.isin(self._people, np.frombuffer(served.notes.withdrawn, "<u8"))
        found = _rows_of(self._people, served.tables, policy)
        self.keys += keys_of(found, served.tables, policy)
        for name, rows in found.items():
            table, end = tables[name], int.from_bytes(counts.get(name, b""))
            self._is_known |= np.isin(self._people, _people_in(table, policy.tables[name])[rows])
            self._dropped[name] += int(np.count_nonzero(rows))
            tables[name] = without(table, rows, policy, name)
            if fingerprint(joined([table], policy, name, 0, end), policy, name) == origins.get(
                name
            ):
                left = joined([tables[name]], policy, name, 0, int(np.sum(~rows[:end])))
                origins[name], counts[name] = fingerprint(left, policy, name), left.rows.to_bytes(8)
        return Side(tables, policy, replace(served.notes, origins=origins, origin_rows=counts))

    def finish(self) -> tuple[bytes, list[str]]:
        """Everybody who has withdrawn so far, and what the owner should know."""
        if (unknown := self._lines[~self._is_known.any(axis=0)]).size:
            raise InputError(
                f"{self._path}, line {unknown[0]:,}: no table has that person ({unknown.size:,} of "
                "its ids are like that). Correct or remove them; nothing was sealed"
            )
        everybody = np.union1d(self._earlier, self._people[self._is_known])
        _require_room(np.setdiff1d(everybody, self._columns).size)
        notes = [f"{name} loses {count:,} rows" for name, count in self._dropped.items()]
        notes.append("remove these people from your own files too")
        notes.append("earlier bundles and batches hold them, so delete those once this is served")
        if self._is_screened:
            notes.append("a screened tool's totals before and after this differ by their values")
        return np.union1d(everybody, self._columns).tobytes(), notes


def _mark_of(table: str, column: str) -> np.uint64:
    """It stands among the pseudonyms, and says in which column they were found."""
    return np.uint64(int.from_bytes(digest("withdrawn by", f"{table}.{column}".encode())[:8]))


def _former_people(policy: Policy, withdrawn: Pseudonyms) -> dict[str, list[str]]:
    """For each table, its forbidden columns that named the person when somebody withdrew."""

    def marked(is_renamed: bool) -> dict[str, list[str]]:
        return {
            name: [
                field
                for field, column in spec.columns.items()
                if column.forbidden
                and _mark_of(_ANY_TABLE if is_renamed else name, field) in withdrawn
            ]
            for name, spec in policy.tables.items()
        }

    found = marked(is_renamed=False)
    return found if any(found.values()) else marked(is_renamed=True)


def _mark_of_type(kind: str) -> np.uint64:
    """The same for how their ids were read, which 007 and 1.0 tell apart."""
    return _mark_of("", kind)


def require_recognisable(withdrawn: bytes, policy: Policy) -> None:
    """Under a policy that stores their ids otherwise, or not at all, they would pass unseen."""
    marks = np.frombuffer(withdrawn, "<u8")
    kinds = [kind for kind in get_args(ColumnType) if _mark_of_type(kind) in marks]
    tables = policy.dataset.private_tables if withdrawn else {}
    was_loose = next(
        (value for value, name in _LOOSE.items() if _mark_of_type(name) in marks), False
    )
    if withdrawn and was_loose != (loose_ids(policy) or False):
        raise InputError(
            "`liop fold --without` took people out under another `loose_ids`, so they could "
            "pass unseen. Set that key of [source] as it was; or remove them from your files, "
            "and pass --unsafe-forget-withdrawn"
        )
    marked = _former_people(policy, marks)
    # All tables' people are one set of ids. The first lists of withdrawn people had no marks.
    is_same_person = not kinds or any(spec.person in marked[name] for name, spec in tables.items())
    for name, spec in tables.items():
        hidden = {field: column.type for field, column in spec.columns.items() if column.forbidden}
        own = marked[name] or [
            one for one in hidden if is_same_person and spec.person in (one, None)
        ]
        if not (spec.belongs_to or any(hidden[one] in kinds or not kinds for one in own)):
            raise InputError(
                f"`liop fold --without` took people out, and {name} has no forbidden column "
                f"{f'of type {kinds[0]} ' if kinds else ''}that would show them. Keep their id as "
                "it was; or remove them from your files, and pass --unsafe-forget-withdrawn"
            )


def _require_room(people: int) -> None:
    if people > (most := limits.MAX_WITHDRAWN_PEOPLE):
        raise InputError(f"--without keeps at most {most:,} people out. {_OTHERWISE}")


def require_absent(withdrawn: bytes, shards: Iterable[Mapping[str, Rows]], policy: Policy) -> None:
    people = np.frombuffer(withdrawn, "<u8")
    people = people[people != MISSING_PSEUDONYM]
    for tables in shards if withdrawn else ():
        if rows := _rows_of(people, tables, policy) | _rows_with_their_ids(people, tables, policy):
            raise InputError(
                f"{counted(rows, rows)} belong to people whom `liop fold --without` took out. "
                "Remove them from your files, or fold with --without again if they are in "
                "service. If they may come back, pass --unsafe-forget-withdrawn to `liop seal` or "
                "`liop fold`"
            )


def left_out(
    withdrawn: bytes, tables: Mapping[str, Rows], policy: Policy
) -> tuple[dict[str, Rows], list[str], bytes]:
    """The tables without those people, a note if they had any, and the keys of their rows."""
    found = _rows_of(np.frombuffer(withdrawn, "<u8"), tables, policy)
    kept = {name: without(tables[name], rows, policy, name) for name, rows in found.items()}
    note = f"left out {counted(found, found)}, of people whom `liop fold --without` took out"
    return {**tables, **kept}, [note] if found else [], keys_of(found, tables, policy)


def _rows_of(
    people: Pseudonyms, tables: Mapping[str, Rows], policy: Policy
) -> dict[str, NDArray[np.bool_]]:
    """Only for the tables that have any."""
    people = people[people != MISSING_PSEUDONYM]
    found = {
        name: np.isin(_people_in(table, policy.tables[name]), people)
        for name, table in tables.items()
    }
    return {name: rows for name, rows in found.items() if rows.any()}


def _rows_with_their_ids(
    people: Pseudonyms, tables: Mapping[str, Rows], policy: Policy
) -> dict[str, NDArray[np.bool_]]:
    """A later policy may name another person or none, and still store the ids."""
    found, former = {}, _former_people(policy, people)
    for name, table in tables.items():
        spec = policy.tables[name]
        for field in (field for field, column in spec.columns.items() if column.forbidden):
            was_person = field != spec.person and field in former[name]
            if person_array(spec) and not was_person:
                continue
            if (rows := np.isin(pseudonyms_in(table, field), people)).any():
                found[name] = rows
    return found


def _people_in(table: Rows, spec: TableSpec) -> Pseudonyms:
    if spec.belongs_to or (spec.person and spec.columns[spec.person].forbidden):
        return pseudonyms_in(table, str(person_array(spec)))
    return np.empty(0, "<u8")

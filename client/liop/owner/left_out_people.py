"""Whom one table's SELECT leaves out, no other table may have. See also shared_filters.py."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
from msgspec.structs import replace

from liop.owner.drafting import names
from liop.owner.links import Pseudonyms, pseudonyms_in
from liop.owner.reading.across_rows import main_file, parsed_or_none
from liop.owner.reading.database import connect
from liop.owner.reading.encoding import encode_table
from liop.owner.reading.opening import paths_of
from liop.owner.reading.options import (
    Data,
    SourceOptions,
    plain_name,
    table_name,
)
from liop.owner.reading.origins import traced
from liop_protocol.errors import InputError
from liop_protocol.stored.dataset import TableSpec
from liop_protocol.stored.policy import Policy
from liop_protocol.stored.table import Table

# Gives all tables, once for each shard.
Parts = Callable[[], Iterable[Mapping[str, Table[memoryview]]]]

_RANGE = re.compile(r"(?i)<(?!>)|(?<![<-])>|\bbetween\b")
_NOBODY = np.empty(0, "<u8")


def second_copies(given: dict[str, Data], options: Mapping[str, SourceOptions]) -> dict[str, Data]:
    """For the check below. A generator in `given` is replaced, since it can be read only once."""
    copies = dict(given)
    for name, data in copies.items():
        if isinstance(data, Iterator) and options[name].select and len(given) > 1:
            given[name], copies[name] = itertools.tee(data)
    return copies


def require_left_out_everywhere(
    given: Mapping[str, Data],
    options: Mapping[str, SourceOptions],
    policy: Policy,
    key: bytes,
    parts: Parts,
    *,
    is_delivery: bool = False,
) -> None:
    """Two filters can read alike and differ, as over a stale copy of `consent`."""
    specs = {name: spec for name, spec in policy.tables.items() if name in given}
    persons = {n: s.person for n, s in specs.items() if s.person and s.columns[s.person].forbidden}

    def people_of(name: str) -> Iterable[Pseudonyms]:
        return (pseudonyms_in(part[name], persons[name]) for part in parts() if name in part)

    for name in persons:
        others = [one for one in persons if one != name and not options[one].keep_other_people]
        select, is_of_people = options[name].select, names.is_table_of_people(name)
        # Among events, a filter may choose rows. A few rows cannot show whether it does.
        if not (others and select) or (not is_of_people and (is_delivery or _RANGE.search(select))):
            continue
        offered = _offered(name, given[name], specs[name], options[name], key)
        left_out, partly = _left_out(offered, np.concatenate([_NOBODY, *people_of(name)]))
        if not is_of_people and 10 * partly > left_out.size:
            continue
        for other in others if left_out.size else ():
            if count := sum(np.intersect1d(left_out, own).size for own in people_of(other)):
                raise InputError(
                    f"the `select` of {name} leaves out people who have rows in {other} "
                    f"({count:,} of them), so nothing was stored. Under [tables.{other}.source], "
                    f"give a `select` that takes its people from the file of {name}; or, to keep "
                    "those rows, keep_other_people = true"
                )


def _offered(
    name: str, data: Data, spec: TableSpec, options: SourceOptions, key: bytes
) -> Pseudonyms:
    """The person of each row of the table's own file, before its SELECT."""
    select, person = str(options.select), str(spec.person)
    with connect() as database:
        query = parsed_or_none(database, select)
    taken = traced(query, person).person_columns if query else set()
    files = {table_name(path).lower(): path for path in paths_of(data)}
    if len(files) > 1:
        named = [stem for stem in files if plain_name(stem) == plain_name(name)]
        stems = [*named, (options.rows_from or "").lower(), main_file(select)]
        stem = next((one for one in stems if one in files), "")
        data, taken = files.get(stem or "", data), {one for one in taken if one[0] == stem}
    plain = replace(options, select=None, types=None, skip_rows_without_person=True)
    for _, column in sorted(taken):
        ids = TableSpec(columns={column: replace(spec.columns[person], type="text")}, person=column)
        with contextlib.suppress(InputError):  # the name is another file's, or there are no rows
            table, _ = encode_table(data, ids, key, plain, private=False, settled={})
            return pseudonyms_in(table, column)
    return _NOBODY


def _left_out(offered: Pseudonyms, taken: Pseudonyms) -> tuple[Pseudonyms, int]:
    """Those who have no row left, and how many others have lost some."""
    people, rows = np.unique(offered, return_counts=True)
    taken = np.sort(taken)
    kept = np.searchsorted(taken, people, "right") - np.searchsorted(taken, people, "left")
    return people[kept == 0], int(np.count_nonzero((kept > 0) & (kept < rows)))

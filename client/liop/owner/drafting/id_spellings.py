"""One person under two spellings of an id would be two people, and could withdraw only as one."""

from collections.abc import Mapping

from liop.owner.drafting.understanding import Opened
from liop.owner.reading.spellings import as_id, as_loose_id, matches
from liop_protocol.errors import InputError


def require_one_spelling(people: Mapping[Opened, int]) -> None:
    """`people` has each table that names the person, with that column."""
    if all(table.cells.source.own(table.told_types, n) for table, n in people.items()):
        return
    ids = " UNION ".join(
        f"SELECT {as_id('value')} AS id FROM {table.cells.values} WHERE col = {person}"
        for table, person in people.items()
    )
    database = next(iter(people)).cells.database
    spellings, loosely, longest = database.row(
        f"SELECT count(DISTINCT id), count(DISTINCT {as_loose_id('id')}), "
        f"max(length(id)) FILTER ({matches('id', '0[0-9]+')}) FROM ({ids})"
    )
    if spellings > loosely:
        names = dict.fromkeys(table.cells.source.names[n] for table, n in people.items())
        padding = " ".join(f"--zero-padded '{name}={longest}'" for name in names)
        raise InputError(
            f"{', '.join(table.cells.source.label for table in people)}: some people's ids differ "
            "only in capitals or leading zeros. If they are one person's, write them alike"
            + f", or give {padding}" * bool(longest)
            + ". If they are not, give "
            + " ".join(f"--type '{name}=text'" for name in names)
        )


def padding_of(table: Opened, person: int | None) -> dict[str, int]:
    """If all ids have as many digits, and some begin with 0, later ones may have lost that."""
    if person is None or person not in table.cells.indexes:
        return {}
    cells, name = table.cells, table.cells.source.names[person]
    is_digits = matches("value", "[0-9]{2,64}")
    shortest, longest, are_digits, has_zeros = cells.database.row(
        f"SELECT min(length(value)), max(length(value)), bool_and({is_digits}), "
        f"bool_or(prefix(value, '0')) FROM {cells.values} WHERE col = {person}"
    )
    in_files = (cells.source.own(own, person) for own in (table.options.types or {}).values())
    is_text = all(kind in (None, "text") for kind in in_files)
    return {name: longest} if are_digits and has_zeros and shortest == longest and is_text else {}

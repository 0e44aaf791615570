"""A draft's policy reads ids without capitals and leading zeros, so none may depend on those."""

from collections.abc import Mapping

from liop.owner.drafting import names
from liop.owner.drafting.understanding import Understood
from liop.owner.reading.spellings import as_id, as_loose_id, matches
from liop_protocol.errors import InputError


def require_one_spelling(tables: Mapping[str, Understood]) -> None:
    """Among all tables' people together, and within each other column of ids."""
    people = []
    for table in tables.values():
        for index, column in enumerate(table.columns):
            is_id = column.is_key or names.is_like_id(table.cells.source.names[index])
            if index == table.person:
                people.append((table, index))
            elif is_id and column.identifies:
                _require_alike([(table, index)])
    if people:
        _require_alike(people)


def _require_alike(columns: list[tuple[Understood, int]]) -> None:
    ids = " UNION ".join(
        f"SELECT {as_id('value')} AS id FROM {table.cells.values} WHERE col = {index}"
        for table, index in columns
    )
    spellings, loosely, longest = columns[0][0].cells.database.row(
        f"SELECT count(DISTINCT id), count(DISTINCT {as_loose_id('id')}), "
        f"max(length(id)) FILTER ({matches('id', '0[0-9]+')}) FROM ({ids})"
    )
    if spellings > loosely:
        headings = {table.name: table.cells.source.names[index] for table, index in columns}
        padding = (f"--zero-padded '{name}={longest}'" for name in dict.fromkeys(headings.values()))
        raise InputError(
            f"some ids in {', '.join(map('.'.join, headings.items()))} differ only in capitals or "
            "leading zeros. If they mean the same, write them alike"
            + f", or give {' '.join(padding)}" * bool(longest)
            + ". If they do not, give --exact-ids"
        )

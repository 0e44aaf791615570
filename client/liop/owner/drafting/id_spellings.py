"""A draft's policy reads ids in one spelling, so none may depend on it."""

from collections.abc import Mapping

from liop.owner.drafting import names
from liop.owner.drafting.understanding import Understood
from liop.owner.reading.spellings import UNPUNCTUATED_ID, as_bare_id, as_id, as_loose_id, matches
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
        _require_same_punctuation(people)


def require_exact_ids_apart(tables: Mapping[str, Understood]) -> None:
    """The draft takes an email address or a UUID for one person in any case, as the seal must."""
    for table in tables.values():
        if table.person is not None:
            cells, exact = table.cells, as_id("value", is_caseless=False)
            if cells.database.row(
                f"SELECT count(DISTINCT {exact}) > count(DISTINCT {as_id('value')}) "
                f"FROM {cells.values} WHERE col = {table.person}"
            )[0]:
                raise InputError(
                    f"some email addresses or UUIDs in {table.name} differ only in capitals, and "
                    "--exact-ids would make two people of one. Write them alike"
                )


def _require_alike(columns: list[tuple[Understood, int]]) -> None:
    ids = " UNION ".join(
        f"SELECT {as_id('value')} AS id FROM {table.cells.values} WHERE col = {index}"
        for table, index in columns
    )
    spellings, loosely, longest = columns[0][0].cells.database.row(
        f"SELECT count(DISTINCT id), count(DISTINCT {as_bare_id('id')}), "
        f"max(length(id)) FILTER ({matches('id', '0[0-9]+')}) FROM ({ids})"
    )
    if spellings > loosely:
        headings = {table.name: table.cells.source.names[index] for table, index in columns}
        padding = (f"--zero-padded '{name}={longest}'" for name in dict.fromkeys(headings.values()))
        raise InputError(
            f"some ids in {', '.join(map('.'.join, headings.items()))} differ only in capitals, "
            "punctuation or leading zeros. If they mean the same, write them alike"
            + f", or give {' '.join(padding)}" * bool(longest)
            + ". If they do not, give --exact-ids"
        )


def _require_same_punctuation(columns: list[tuple[Understood, int]]) -> None:
    """A seal would take 12-345 and 12345 for two people, and a withdrawal would leave one."""
    ids = " UNION ALL ".join(
        f"SELECT {as_loose_id('value')} AS id FROM {table.cells.values} WHERE col = {index}"
        for table, index in columns
    )
    # 1-23 and 12-3 may be two sites' people, so only other marks in the same places count too.
    marked = r"regexp_replace(id, '\b[^\pL\d]+\b|_', '-', 'g')"
    plainer = f"SELECT id, unnest([{', '.join((UNPUNCTUATED_ID, marked))}]) AS plainer FROM ids"
    if columns[0][0].cells.database.run(
        f"WITH ids AS MATERIALIZED (SELECT DISTINCT id FROM ({ids}) WHERE NOT contains(id, '@')) "
        f"FROM ({plainer}) WHERE plainer <> id AND plainer IN (FROM ids) LIMIT 1"
    ):
        named = ", ".join(f"{table.name}.{table.cells.source.names[n]}" for table, n in columns)
        raise InputError(
            f"some ids in {named} differ only in punctuation. If "
            "they mean the same, write them alike. If they do not, give --exact-ids"
        )

"""Stops a private draft where a stray cell would decide a public name or type."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from liop.owner.drafting import identifiers, names
from liop.owner.drafting.column_types import YES_OR_NO
from liop.owner.drafting.crowd import Crowd
from liop.owner.drafting.doubts import ask
from liop.owner.reading.source import folded

if TYPE_CHECKING:
    from liop.owner.drafting.understanding import Opened, UnderstoodColumn

# Among so few, no cell is a stray.
_FEW_PEOPLE = 10
_ZERO_OR_ONE = "value IN ('0', '1')"


def ask_about_strays(
    table: "Opened", crowd: Crowd, settled: Mapping[int, "UnderstoodColumn"]
) -> None:
    indexes = table.cells.indexes
    ask(_own_column(table, crowd, index) for index in indexes)
    ask(_outvoted(table, crowd, index) for index in indexes if index not in settled)
    joined = [n for n, one in settled.items() if one.kind == "category" and one.is_joined]
    ask(_stray_among_keys(table, crowd, index) for index in joined)


def _own_column(table: "Opened", crowd: Crowd, index: int) -> str:
    """Asks if one person's cells are all that a column has, and so decide its name or type."""
    cells, name = table.cells, table.cells.source.names[index]
    if cells.source.own(table.told_types, index):
        return ""
    optional = {folded(n) for one in table.files.values() for n in one.source.optional_keys or ()}
    filled = cells.share(index).rows
    if folded(cells.source.headings[index]) in optional:
        is_theirs = crowd.holders(index) < 2
    else:
        # An empty column is text, unless it is named for a time.
        is_typed = table.types[index].kind != "text" or names.is_time_of_event(name)
        shows = names.is_unnamed(name) or (is_typed and crowd.people > _FEW_PEOPLE)
        is_theirs = shows and 0 < filled < cells.rows and crowd.holders(index) == 1
    return is_theirs * (
        f"{cells.source.label}: at most one person has a value under {name!r}, and a column's "
        f"name and type are public. Remove it, or give --type '{name}=TYPE' if you would have "
        "declared that without them"
    )


def _outvoted(table: "Opened", crowd: Crowd, index: int) -> str:
    """Asks if a few people's cells make text of numbers or dates, since rare text is forbidden."""
    cells, name = table.cells, table.cells.source.names[index]
    is_settled = cells.source.own(table.told_types, index) or names.is_identifier(name)
    kind = table.types[index].kind
    may_be_dates = kind in ("integer", "decimal") and not (is_settled or names.is_label(name))
    if may_be_dates and crowd.part(index, "year(moment) BETWEEN 1880 AND 2100") >= 0.9:
        return (
            f"{cells.source.label}, column {name!r}: nearly all people have dates here, and a few "
            f"have many other numbers. Mend those, or give --type '{name}={kind}'"
        )
    if cells.source.own(table.told_types, index) or kind not in ("text", "category"):
        return ""
    # A name that speaks of a code or an id excuses no stray in `has_id`.
    flags = {YES_OR_NO: "yes or no"} | ({_ZERO_OR_ONE: "0 or 1"} if kind == "text" else {})
    for condition, what in flags.items():
        if _is_one_stray_among(crowd, index, condition):
            row = cells.share(index, condition).first_other_row or 0
            return (
                f"{cells.source.place(row)}, column {name!r}: everybody else has {what} here, and "
                f"the type would show that somebody has not. Mend that, give --missing-in "
                f"'{name}=WORD', or give --type '{name}=category' if you would have declared that"
            )
    if is_settled:
        return ""
    if kind == "category" and crowd.part(index, "moment IS NOT NULL AND number IS NULL") < 0.9:
        return ""
    if crowd.part(index, "moment IS NOT NULL") >= 0.9:
        what, is_forbidden = "dates", identifiers.is_named_birth_date(crowd, index)
    elif crowd.part(index, "number IS NOT NULL") >= 0.9 and not names.is_label(name):
        is_dialled = identifiers.holds_long_numbers(crowd, index) and crowd.is_nearly_unique(index)
        what, is_forbidden = "numbers", is_dialled
    else:
        return ""
    row = cells.share(index, "coalesce(number, year(moment)) IS NOT NULL").first_other_row or 0
    return (not is_forbidden) * (
        f"{cells.source.place(row)}, column {name!r}: nearly all people have {what} here. Mend the "
        f"other cells; --type '{name}=text' takes the column as it is"
    )


def _stray_among_keys(table: "Opened", crowd: Crowd, index: int) -> str:
    """Whole numbers that join a public table are drafted as integers, and else as codes."""
    cells, name = table.cells, table.cells.source.names[index]
    numbers = cells.share(index, "number IS NOT NULL")
    if not (numbers.other_rows and numbers.rows > _FEW_PEOPLE) or names.is_code(name):
        return ""
    words = f"FROM {cells.values} WHERE col = {index} AND number IS NULL"
    return (crowd.holders(index, f"value IN (SELECT value {words})") == 1) * (
        f"{cells.source.place(numbers.first_other_row or 0)}, column {name!r}: everybody else "
        "has a number here, and the type would show that somebody has not. Mend that, or give "
        f"--type '{name}=category' if you would have declared that"
    )


def _is_one_stray_among(crowd: Crowd, index: int, usual: str) -> bool:
    if not crowd.cells.share(index, usual).rows:
        return False
    return crowd.holders(index, f"NOT {usual}") == 1 and crowd.holders(index) > _FEW_PEOPLE

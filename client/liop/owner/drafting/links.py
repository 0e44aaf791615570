"""Checks the ways to a table's people that had to be guessed before those were known."""

from collections.abc import Sequence

from liop.owner.drafting import names
from liop.owner.drafting.crowd import Crowd
from liop.owner.drafting.doubts import ask, questions
from liop.owner.drafting.keys import TableRelation
from liop.owner.drafting.references import (
    TELLING_PART,
    ColumnPlace,
    Reference,
    is_telling,
    is_value_of,
    possible_keys,
    possible_ties,
)
from liop.owner.drafting.understanding import Opened
from liop_protocol.errors import InputError


def ask_about_person(own: TableRelation, anchors: Sequence[tuple[Crowd, ColumnPlace]]) -> None:
    """Under an unfamiliar name, a column is the person's for what nearly all of its rows hold."""
    found = [(n, one) for n, key in anchors for one in possible_ties(own.table, [key])]
    if any(one.likeness for _, one in found):
        return

    def choose() -> dict[Reference, bool]:
        return {
            one: own.crowd.part_of_rows(one.source.column, is_value_of(one.target)) >= TELLING_PART
            and _is_shown(one, own.crowd, above)
            for above, one in found
        }

    ask(questions(choose, lambda one: f"whether {one.source} says whose a row is. {_flags(own)}"))


def ask_about_link(link: Reference, own: TableRelation, parents: Sequence[TableRelation]) -> None:
    """It must be the first that would do in an order which the names fix, whoever is absent."""
    targets = [key for one in parents for key in possible_keys(one.table)]
    links = [
        one
        for one in possible_ties(own.table, targets)
        if not (names.is_row_number(one.source.stem) or names.is_row_number(one.target.stem))
    ]
    # A table is linked as soon as it can be, so without somebody's gap a shorter way would win.
    above = {one.table: one for one in parents}

    def steps(table: Opened) -> int:
        onward = above[table].belongs_to
        return 1 + steps(onward.target.table) if onward else 0

    links.sort(key=lambda one: (steps(one.target.table), -one.likeness))

    def would_do(one: Reference) -> bool:
        column, target, crowd = one.source.column, one.target, above[one.target.table].crowd
        return (
            not own.crowd.has_gap(column)
            and not own.crowd.has_any(column, f"NOT {is_value_of(target)}")
            and crowd.sharing(target.column).hold(lambda *counts: not counts[-1])
            and bool(one.likeness or _is_shown(one, own.crowd, crowd))
        )

    def choose() -> dict[Reference, Reference]:
        """With no way to the people, there is no draft to differ from."""
        return {link: one} if (one := next(filter(would_do, links), None)) else {}

    if (other := choose().get(link, link)) != link:
        raise InputError(f"both {other.source} and {link.source} lead to people. {_flags(own)}")
    ask(questions(choose, lambda _: f"whose the rows of {own.table.name} are. {_flags(own)}"))


def _is_shown(reference: Reference, below: Crowd, above: Crowd) -> bool:
    return is_telling(below, reference.source) and is_telling(above, reference.target)


def _flags(own: TableRelation) -> str:
    name, link = own.table.name, own.belongs_to
    known = f"{link.source}={link.target} or another link" if link else f"{name}.KEY=TABLE.KEY"
    return f"Give --belongs-to {known}, or name the column with --person {name}.COLUMN"

"""Finds the person whom several tables share, and how the tables join. Doubt stops it."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from functools import partial

from liop.owner.drafting import names, people
from liop.owner.drafting.cells import MOST
from liop.owner.drafting.keys import (
    TableRelation,
    mark_keys,
    mark_lookups,
    mark_others,
    possible_lookups,
)
from liop.owner.drafting.lookups import require_about_nobody
from liop.owner.drafting.named_ways import Heading, Way, named_ways
from liop.owner.drafting.references import (
    ColumnPlace,
    Reference,
    compared,
    holds_values_of,
    is_one_persons,
    is_value_of,
    own_keys,
    places,
    places_named,
    ties,
)
from liop.owner.drafting.told import Told
from liop.owner.drafting.understanding import Opened, ask_about_reading, type_questions
from liop.owner.reading.spellings import as_id
from liop_protocol.errors import InputError

_FLAGS = (
    "Name the column that does with --person {0}.COLUMN, or the table that its rows belong to "
    "with --belongs-to {0}.KEY=TABLE.KEY; if it is about nobody, give --public {0}"
)


def relate(
    private: Mapping[str, Opened], public: Sequence[Opened], told: Told
) -> dict[str, TableRelation]:
    for table in private.values():
        for cells in (table.cells, *table.files.values()):
            cells.is_one_of_several = len(private) > 1
    possible = {name: possible_lookups(table, public) for name, table in private.items()}
    found = {
        name: TableRelation(table, lookups=_likely_lookups(table, possible[name]))
        for name, table in private.items()
    }
    named = partial(places_named, private)
    if told.each_row_is_one_person:
        if len(private) > 1:
            raise InputError("several private tables need --person, to find a person in each")
        for table in private.values():
            table.notes.extend(people.doubts_about_rows(table.cells))
    else:
        _find_people(private, found, told, public)
    persons = [
        ColumnPlace(own.table, own.person)
        for own in found.values()
        if own.person is not None and not own.belongs_to
    ]
    for table in public:
        require_about_nobody(table, private.values(), persons)
    for place in (place for name in told.keys for place in named(name)):
        found[place.table.name].keys.add(place.column)
    typed = [
        place
        for table in private.values()
        for place in places(table)
        if table.cells.source.own(table.told_types, place.column) not in (None, "text")
    ]
    declared = (*told.keys, *told.forbid, *told.values, *told.ranges)
    settled = [*typed, *(place for name in declared for place in named(name))]
    for name, own in found.items():
        ask_about_reading(own.table, own.crowd, told.for_reading(name))
        mark_lookups(own, possible[name], settled)
        if len(private) > 1:
            mark_others(own, persons, settled)
    if persons:
        mark_keys(found, settled)
    return found


def _find_people(
    private: Mapping[str, Opened],
    found: Mapping[str, TableRelation],
    told: Told,
    public: Sequence[Opened],
) -> None:
    """Gives each table its person."""
    named, links = partial(places_named, private), dict[str, Reference]()
    for key, target in told.belongs_to.items():
        link = compared(_sole(key, named(key)), _sole(target, named(target)))
        if links.setdefault(link.source.table.name, link) != link:
            raise InputError(f"whose rows {link.source.table.name} has is given twice")
    persons: dict[str, ColumnPlace] = {}
    given = [named(name) for name in told.person]
    settled = {*links, *(one[0].table.name for one in given if len(one) == 1)}
    meant = [_meant(one, settled) for one in given]
    for place in (place for one in meant for place in one):
        if place.table.name in links or persons.setdefault(place.table.name, place) != place:
            raise InputError(f"whose rows {place.table.name} has is given twice")
    unlinked = [table for name, table in private.items() if name not in links]
    if not unlinked:
        raise InputError("--belongs-to must lead to a table that names the person")
    if not persons:
        anchor = _anchor(unlinked, found, alone=len(private) + len(public) == 1)
        persons[anchor.table.name] = anchor
    anchors = list(persons.values())
    for table in unlinked:
        own = found[table.name]
        if person := persons.get(table.name) or _same_person(table, anchors, own):
            own.person = person.column
            if not told.person or (meant != given and table.name not in settled):
                _refuse_rivals(person, own)
    _link(private, found, links)
    for table in unlinked:
        _refuse_own_people(table, found[table.name], anchors)
    declared = [
        Way(_heading(place))
        for one, own in zip(given, meant, strict=True)
        for place in (own if _is_each_tables_own(one) else one)
    ]
    _require_named(found, [*declared, *(_way(found[name]) for name in links)])


def _sole(name: str, found: list[ColumnPlace]) -> ColumnPlace:
    if len(found) > 1:
        raise InputError(f"several tables have a column {name!r}; write it as TABLE.COLUMN")
    return found[0]


def _heading(place: ColumnPlace) -> Heading:
    return Heading(place.table.name, place.name, place.stem)


def _way(own: TableRelation) -> Way:
    if link := own.belongs_to:
        return Way(_heading(link.source), _heading(link.target))
    return Way(_heading(ColumnPlace(own.table, own.person or 0)))


def _require_named(found: Mapping[str, TableRelation], told: Sequence[Way]) -> None:
    """What only the rows show, one person's rows could decide."""
    named = named_ways({name: own.table.cells.source.names for name, own in found.items()}, told)
    ways = {name: _way(own) for name, own in found.items()}
    if unnamed := [name for name, way in ways.items() if way != named.get(name)]:
        flags = (
            f"--belongs-to {shlex.quote(f'{column}={target}')}"
            if target
            else f"--person {shlex.quote(str(column))}"
            for column, target in ways.values()
        )
        raise InputError(
            f"the names do not say whose the rows of {', '.join(unnamed)} are. That is public, so "
            f"the rows may not decide it. If the data was designed so, give {' '.join(flags)}"
        )


def _says_whose(found: list[ColumnPlace]) -> bool:
    """Of the columns that have a name given with --person."""
    is_named = any(names.is_named_after(one.stem, one.table.name) for one in found)
    return len(found) == 1 or is_named or names.person_rank(found[0].name) == 0


def _is_each_tables_own(found: list[ColumnPlace]) -> bool:
    """As `id` is."""
    return not _says_whose(found) and names.is_any_tables_key(found[0].stem)


def _meant(found: list[ColumnPlace], settled: Collection[str]) -> list[ColumnPlace]:
    """Those that need no further check. Any column that is unique in several may number rows."""
    is_unique = not _says_whose(found) and sum(one.is_unique for one in found) > 1
    if not (is_unique or _is_each_tables_own(found)):
        return found
    left = [one for one in found if one.table.name not in settled]
    registers = [one for one in left if names.is_table_of_people(one.table.name)]
    if len(registers) != 1 or not registers[0].is_unique:
        raise InputError(
            f"which column names the people, {' or '.join(map(str, found))}? "
            "Name it with --person TABLE.COLUMN, for each table that has one"
        )
    return registers


def _likely_lookups(table: Opened, possible: Sequence[Reference]) -> dict[int, ColumnPlace]:
    """A first guess, of the columns that need not be taken for people."""
    return {
        one.source.column: one.target
        for one in possible
        if one.rows
        or not table.cells.share(one.source.column).rows
        or names.is_code(one.source.name)
        if one.likeness or one.part >= MOST
        if not people.plainly_names_people(table.cells, one.source.column, table.name)
    }


def _anchor(
    tables: Sequence[Opened], found: Mapping[str, TableRelation], *, alone: bool
) -> ColumnPlace:
    """The column that the other tables' people are sought by."""
    plain, doubtful = [], []
    for table in tables:
        is_register = not alone and names.is_table_of_people(table.name)
        keys = _register_keys(table) if is_register else []
        ignored = {*found[table.name].lookups, *(_settings(table) if keys else ())}
        index = people.find_person(table.cells, table.name, ignored, [key.column for key in keys])
        if index is not None:
            plain.append(ColumnPlace(table, index))
        elif keys or _plain(table, found[table.name]):
            doubtful.append(table)
    registers = [
        _most_used(list(dict.fromkeys([*_register_keys(one.table), one])), tables)
        for one in plain
        if not alone and names.is_table_of_people(one.table.name) and one.is_unique
    ]
    if len(registers) > 1 and len({key.stem for key in registers} - {"id"}) != 1:
        raise InputError(
            f"which people are to be protected, {' or '.join(map(str, registers))}? "
            "Name them with --person TABLE.COLUMN"
        )
    if registers:
        # A table of people says who is meant, though their visits name doctors too.
        plain = registers
        doubtful = [table for table in doubtful if names.is_table_of_people(table.name)]
    if len(found) == 1 or not registers:
        doubtful += [
            table
            for table, person in plain
            if people.possible_subjects(table.cells, person, found[table.name].lookups)
        ]
    if plain and not doubtful:
        return max(plain, key=lambda place: place.table.cells.share(place.column).values)
    first = (doubtful or tables)[0]
    question = people.whose_rows(first.cells, first.name, found[first.name].lookups)
    if len(found) > 1:
        raise InputError(f"{question}. {_FLAGS.format(first.name)}")
    raise InputError(
        f"{question}. Name the column that does with --person COLUMN or, if nobody has two rows, "
        "give --each-row-is-one-person" + "".join(f"\n{one}" for one in type_questions(first)[:1])
    )


def _register_keys(table: Opened) -> list[ColumnPlace]:
    """Of a table of people, those that are named for the people and not for the rows."""
    return [
        key
        for key in own_keys(table)
        if names.is_named_after(key.stem, table.name)
        or people.plainly_names_people(table.cells, key.column, table.name)
    ]


def _most_used(keys: list[ColumnPlace], tables: Sequence[Opened]) -> ColumnPlace:
    """Each of the keys tells the same people apart."""

    def uses(key: ColumnPlace) -> tuple[int, bool]:
        found = [one for table in tables if table is not key.table for one in ties(table, [key])]
        return sum(one.rows for one in found), any(one.source.stem == key.stem for one in found)

    if not keys[1:]:
        return keys[0]
    used = {key: uses(key) for key in keys}
    best, second, *_ = sorted(keys, key=used.__getitem__, reverse=True)
    if 2 * used[second][0] > used[best][0]:
        raise InputError(
            f"the other tables know people by both {best} and {second}; say which is their id "
            "with --person COLUMN"
        )
    return best


def _settings(table: Opened) -> list[int]:
    return [place.column for place in places(table) if names.is_setting(place.stem)]


def _plain(table: Opened, own: TableRelation) -> list[ColumnPlace]:
    return [
        place
        for place in places(table)
        if place.column not in own.lookups
        if people.plainly_names_people(table.cells, place.column, table.name)
        if people.could_name_people(table.cells, place.column)
    ]


def _refuse_rivals(person: ColumnPlace, own: TableRelation) -> None:
    """Any table may show that one person has several ids, or that its rows are other people's."""
    table = person.table
    ignored = {*own.lookups, *_settings(table)}
    if not names.is_table_of_people(table.name):
        ignored |= {n for n in table.cells.indexes if people.is_only_a_code(table.cells, n)}
    if people.has_rival(table.cells, person.column, ignored):
        question = people.whose_rows(table.cells, table.name, own.lookups)
        raise InputError(f"{question}. {_FLAGS.format(table.name)}")


def _refuse_own_people(table: Opened, own: TableRelation, anchors: Sequence[ColumnPlace]) -> None:
    """A link that was only guessed must not pass over a column that may say whose a row is."""
    if own.belongs_to is None or own.person is None:
        return
    source, target = own.belongs_to.source, own.belongs_to.target
    explained = {source.column, *own.lookups, *_settings(table)}
    rivals = [
        repr(place.name)
        for place in places(table)
        if place.column not in explained
        if any(holds_values_of(place, anchor) for anchor in anchors)
        or (
            people.could_name_people(table.cells, place.column)
            and not people.is_only_a_code(table.cells, place.column)
            and not people.counts_within(table.cells, own.person, place.column)
            and not is_one_persons(own.crowd, place.column)
        )
    ]
    if rivals:
        raise InputError(
            f"{table.cells.source.label}: whose are its rows? {source} leads to {target}, but "
            f"{' or '.join(rivals)} could name people. Give --belongs-to {source}={target}, or "
            f"name the column with --person {table.name}.COLUMN"
        )


def _same_person(
    table: Opened, anchors: Sequence[ColumnPlace], own: TableRelation
) -> ColumnPlace | None:
    found = [one for one in ties(table, anchors) if one.source.column not in own.lookups]
    plain = _plain(table, own)
    if not found:
        # Numbers under another name may well be other people's.
        found = [compared(place, anchor) for place in plain for anchor in anchors]
        found = [one for one in found if one.rows and not one.source.is_numeric]
    best = max((one.likeness for one in found), default=0)
    sources = {one.source.column: one.source for one in found if one.likeness == best and one.rows}
    is_chance = best == 1 and not any(_is_mostly_held(one) for one in found if one.likeness == 1)
    if len(sources) == 1 and not is_chance:
        return sources.popitem()[1]
    if len(sources) == 1:
        doubt = f"Only some values of {sources.popitem()[1]} are found in {anchors[0]}"
    elif sources:
        doubt = f"Both {' and '.join(repr(one.name) for one in sources.values())} name people"
    elif found and best == 2:
        doubt = f"{found[0].source} has no value in common with {found[0].target}"
    elif plain:
        doubt = f"{plain[0]} may name other people than {anchors[0]} does"
    else:
        return None
    raise InputError(
        f"{table.cells.source.label}: which column says whose its rows are? {doubt}. "
        + _FLAGS.format(table.name)
    )


def _is_mostly_held(reference: Reference) -> bool:
    """Two numberings of the people share some numbers by chance."""
    cells, column = reference.source.table.cells, reference.source.column
    return (
        2 * cells.share(column, is_value_of(reference.target)).values > cells.share(column).values
    )


def _link(
    tables: Mapping[str, Opened], found: Mapping[str, TableRelation], told: Mapping[str, Reference]
) -> None:
    while waiting := [name for name, own in found.items() if own.person is None]:
        targets = [key for name in tables if name not in waiting for key in own_keys(tables[name])]
        nearest: dict[str, Reference] = {}
        for name in waiting:
            own = [told[name]] if name in told else list(ties(tables[name], targets))
            own = [one for one in own if one.target.table.name not in waiting]
            if own := [one for one in own if one.rows or name in told]:
                nearest[name] = _best_link(own)
        whole = [one for one in nearest.values() if one.rows == one.source.table.cells.rows]
        if not whole:
            raise InputError(_why_unlinked(tables[waiting[0]], nearest.get(waiting[0]), found))
        for link in whole:
            _follow(link, found)


def _best_link(links: list[Reference]) -> Reference:
    """Such as a transfer from one account to another, a row with two is two people's."""
    best = max(links, key=lambda one: (one.rows, one.likeness))
    for other in links:
        if other.target == best.target and other != best and other[2:] == best[2:]:
            raise InputError(
                f"both {best.source} and {other.source} lead to {best.target}; say whose a row is "
                f"with --belongs-to {best.source.table.name}.KEY={best.target}"
            )
    return best


def _why_unlinked(table: Opened, link: Reference | None, found: Mapping[str, TableRelation]) -> str:
    if link is None:
        question = people.whose_rows(table.cells, table.name, found[table.name].lookups)
        return f"{question}. {_FLAGS.format(table.name)}"
    return (
        f"{table.cells.source.label}: {table.cells.rows - link.rows:,} of its rows reach no "
        f"person, because {link.target} lacks their {link.source.name!r}. Mend or remove them, "
        f"or give --person {table.name}.COLUMN or --belongs-to {table.name}.KEY=TABLE.KEY"
    )


def _follow(link: Reference, found: Mapping[str, TableRelation]) -> None:
    """Gives the source's cells one more column, with each row's person."""
    cells, parent = link.source.table.cells, link.target.table.cells
    own, above = found[link.source.table.name], found[link.target.table.name]
    own.person, own.belongs_to = len(cells.indexes), link
    key, person = as_id(f"c{link.target.column}"), as_id(f"c{above.person}")
    (shared,) = cells.database.row(
        f"SELECT count(*) FROM (SELECT 1 FROM {parent.table} WHERE {key} IS NOT NULL "
        f"GROUP BY {key} HAVING min({person}) <> max({person}))"
    )
    if shared:
        raise InputError(f"people share {shared:,} values of {link.target}, so it is no key")
    cells.database.run(
        f"CREATE OR REPLACE TABLE {cells.table} AS SELECT own.*, person AS c{own.person} "
        f"FROM {cells.table} own LEFT JOIN (SELECT DISTINCT {key} AS key, {person} AS person "
        f"FROM {parent.table}) ON key = {as_id(f'c{link.source.column}')} ORDER BY own.rowid"
    )
    own.keys.add(link.source.column)
    above.keys.add(link.target.column)

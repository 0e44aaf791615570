"""From the owner's data to a draft, and to what the owner should hear about it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, cast

from liop.owner.drafting import declarations, identifiers, names, people
from liop.owner.drafting.id_spellings import require_exact_ids_apart, require_one_spelling
from liop.owner.drafting.keys import TableRelation
from liop.owner.drafting.later_markers import with_later_markers
from liop.owner.drafting.layout import TOOLS, policy_text
from liop.owner.drafting.lookups import describe_public
from liop.owner.drafting.references import own_keys
from liop.owner.drafting.relations import relate
from liop.owner.drafting.survey import survey
from liop.owner.drafting.told import Told, columns_named, table_named
from liop.owner.drafting.understanding import (
    Opened,
    Understood,
    open_table,
    require_every_person,
    understand_columns,
)
from liop.owner.reading import stored_options, whose
from liop.owner.reading.database import connect
from liop.owner.reading.opening import open_source, paths_of
from liop.owner.reading.options import Data, table_name
from liop.owner.reading.spellings import as_id
from liop.owner.tables import TablesData, require_people_apart, table_for
from liop_protocol import limits
from liop_protocol.errors import InputError
from liop_protocol.stored.dataset import NAME
from liop_protocol.stored.policy import Policy
from liop_protocol.unmeasured.trusted.policy_text import parse_policy


class DraftedPolicy(NamedTuple):
    text: str
    # The rest is exact, and so is for the owner's terminal alone.
    rows: dict[str, str]
    notes: list[str]
    left_out: list[str]


def write_draft(
    data: TablesData, mode: str, name: str | None, told: Told, unsafe_any_logic: bool
) -> DraftedPolicy:
    if unsafe_any_logic and mode != "screened":
        raise InputError("--unsafe-any-logic is for a screened tool, so add --mode screened")
    if told.keys and mode == "screened":
        raise InputError("--key-column is for a private tool's SQL; --forbid hides a column")
    if mode not in TOOLS:
        raise InputError(f"the mode is 'private' or 'screened', not {mode!r}")
    if name is not None and not re.fullmatch(NAME, name):
        raise InputError("a name is a letter, then up to 63 letters, digits, '_' or '-'")
    given, private = _by_table(data, told), mode == "private"
    public = {table_named(one, given) for one in told.public}
    if len(public) == len(given):
        raise InputError("every table is --public, so there is nothing to protect")
    with connect() as database:
        identifiers.store_given_names(database)
        tables = {
            own: open_table(database, own, one, told.for_reading(own), number=number)
            for number, (own, one) in enumerate(given.items())
        }
        _check_columns(tables, told)
        relations = relate(
            {own: table for own, table in tables.items() if own not in public},
            [table for own, table in tables.items() if own in public],
            told,
        )
        if not (told.person or told.each_row_is_one_person):
            _refuse_hidden_people(tables, relations)
        understood = _understand(tables, relations, told, private)
        found = {own: describe_public(tables[own]) for own in public}
        found |= survey(understood, private=private)
        name = name or _dataset_name(relations)
        if private:
            for own, relation in relations.items():
                columns, reading = understood[own].columns, told.for_reading(own)
                tables[own] = with_later_markers(tables[own], relation.crowd, columns, reading)
        text = policy_text(name, mode, unsafe_any_logic, tables, relations, found)
        rows = {own: _one_row(table, relations.get(own)) for own, table in tables.items()}
        notes = {
            own: [*_notes(table, understood.get(own)), *found[own].warnings]
            for own, table in tables.items()
        }
    policy = parse_policy(text, "the draft")
    require_people_apart(policy, policy.tables)
    for own in relations:
        _try_select(policy, own if len(given) > 1 else next(iter(policy.tables)), given[own])
    return DraftedPolicy(text, rows, _flat(notes), _flat({own: found[own].notes for own in tables}))


def _try_select(policy: Policy, table: str, data: Data) -> None:
    """As a seal does. What was drawn through one that mixes people must never be written."""
    options = stored_options(policy, table)
    if options.select:
        with connect() as database:
            columns, private = policy.tables[table].columns, policy.has_mode("private")
            open_source(
                database, data, options, columns, private=private, whose=whose(policy, table)
            )


def _by_table(data: TablesData, told: Told) -> dict[str, Data]:
    paths = [] if isinstance(data, Mapping) else paths_of(data)
    found: dict[str, Data] = {}
    if isinstance(data, Mapping) and all(map(_is_table, data.values())):
        found = dict(data)
        if not found or not all(isinstance(n, str) and re.fullmatch(NAME, n) for n in found):
            raise InputError(
                "a table's name is a letter, then up to 63 letters, digits, '_' or '-'"
            )
    elif len(paths) < 2 or told.options.select is not None:
        found = {_name_for(next(map(table_name, paths), ""), "data_"): cast(Data, data)}
    for path in () if found else paths:
        name = _name_for(table_name(path), "_")
        if table_for(path, list(found)):
            raise InputError(f"two files are named after the table {name}; --select can unite them")
        if not table_for(path, [name]):
            raise InputError(f"{path}: its name is its table's, so use ASCII letters and digits")
        found[name] = path
    if len(found) > limits.MAX_TABLES:
        raise InputError(f"a dataset has at most {limits.MAX_TABLES} tables")
    # Rows are read more than once.
    return {name: list(one) if isinstance(one, Iterator) else one for name, one in found.items()}


def _is_table(data: object) -> bool:
    """Unlike a column's values."""
    if isinstance(data, Sequence) and not paths_of(data):
        return all(isinstance(row, Mapping) for row in data[:1])
    return not isinstance(data, int | float)


def _name_for(stem: str, prefix: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", stem).strip("_-")
    return (name if name[:1].isalpha() else f"{prefix}{name}".rstrip("_"))[:64]


def _check_columns(tables: Mapping[str, Opened], told: Told) -> None:
    sources = {name: table.cells.source for name, table in tables.items()}
    if sum(len(source.names) for source in sources.values()) > limits.MAX_COLUMNS:
        raise InputError(f"all tables together have at most {limits.MAX_COLUMNS} columns")
    for table in tables.values():
        _refuse_telling_names(table, told)
    for column in told.read_columns:
        # With a SELECT, these flags may be about the files' columns too.
        files = [cells for table in tables.values() for cells in table.files.values()]
        if not any(cells.source.own({column: True}, n) for cells in files for n in cells.indexes):
            columns_named(column, sources)


def _refuse_telling_names(table: Opened, told: Told) -> None:
    """Without AS, `patient_id IN ('P17', 'P99')` is the column's name."""
    own = {name for cells in table.files.values() for name in cells.source.names}
    ids = "|".join(map(re.escape, [*filter(names.is_identifier, own), *told.person]))
    select = table.options.select
    for number, name in enumerate(table.cells.source.names if select else (), 1):
        is_given = name in own or f'"{name}"' in str(select)
        has_value = re.search(r"'|[ (]\d", name)
        if has_value and not is_given and ids and re.search(rf"(?i)\b({ids})\b", name):
            raise InputError(
                f"column {number} of the SELECT is named by its own text, and names are public. "
                "Give it a name with AS"
            )


def _understand(
    tables: Mapping[str, Opened], relations: Mapping[str, TableRelation], told: Told, private: bool
) -> dict[str, Understood]:
    settled = declarations.settle_columns(tables, relations, told, private=private)
    if "" in told.max_rows and len(relations) > 1:
        raise InputError("with several tables, write --max-rows TABLE=ROWS")
    bounds = {table_named(n or min(relations), relations): told.max_rows[n] for n in told.max_rows}
    if len(bounds) < len(told.max_rows):
        raise InputError("--max-rows is given twice for one table")
    understood = {}
    for name, relation in relations.items():
        table, person = tables[name], relation.person
        columns = understand_columns(table, relation.crowd, settled[name], private=private)
        if person is not None and not relation.belongs_to:
            require_every_person(table, person, private=private)
        declarations.require_heeded(table, columns, told.for_reading(name))
        units = told.for_reading(name).options.units
        columns = [
            declarations.with_unit(column, table.cells.source.own(units, index))
            for index, column in enumerate(columns)
        ]
        understood[name] = Understood(
            name, table.cells, person, columns, bounds.get(name), bool(table.options.select)
        )
    if told.options.loose_ids is False:
        require_exact_ids_apart(understood)
    else:
        require_one_spelling(understood)
    return understood


def _refuse_hidden_people(
    tables: Mapping[str, Opened], relations: Mapping[str, TableRelation]
) -> None:
    """A SELECT that leaves out the patient's id leaves the nurse's to be taken for the person."""
    for name, relation in relations.items():
        table, selected = tables[name], tables[name].cells.source.names
        if table.options.select is None or relation.person is None or relation.belongs_to:
            continue
        person = selected[relation.person]
        for stem, file in table.files.items():
            if rival := people.hidden_rival(file, stem, person, selected):
                raise InputError(
                    f"whose are the rows of {stem}? The SELECT keeps {person!r}, and leaves out "
                    f"{rival!r}. Keep the column that says, which is never shown, and name it "
                    "with --person COLUMN"
                )


def _dataset_name(relations: Mapping[str, TableRelation]) -> str:
    """It identifies the budgets, so the order of the files must not change it."""
    return min(relations, key=lambda name: (not names.is_table_of_people(name), name))


def _one_row(table: Opened, relation: TableRelation | None) -> str:
    cells = table.cells
    rows = f"{cells.rows:,} rows"
    if relation is None:
        return f"{rows}, public: every analyst may read all of it"
    if relation.person is None:
        return f"{rows}, each taken for one person"
    link, people = relation.belongs_to, cells.share(relation.person).values
    if link:
        (people,) = cells.database.row(
            f"SELECT count(DISTINCT {as_id(f'c{relation.person}')}) FROM {cells.table}"
        )
    whose = f"through {link.target}" if link else f"by {cells.source.names[relation.person]}"
    if people == cells.rows:
        return f"{rows}, one for each person, known {whose}"
    own = [key.name for key in own_keys(table) if key.column in relation.keys]
    each = f"one for each {own[0]}, " if own else ""
    return f"{rows}, {each}of {people:,} people, who are known {whose}"


def _notes(table: Opened, understood: Understood | None) -> Iterator[str]:
    yield from table.notes
    cells, lost = table.cells, []
    for index, name in enumerate(cells.source.names):
        if understood is None:
            if question := table.types[index].question:
                yield f"column {name!r} is read as {table.types[index].kind}: {question}"
            continue
        column = understood.columns[index]
        if column.note and not column.is_dropped:
            yield f"column {name!r}: {column.note}"
        is_explained = column.is_key or index == understood.person or "--type" in column.note
        if column.kind == "text" and not is_explained:
            lost += [name] * cells.share(index, "number IS NOT NULL").is_most
    if lost:
        yield (
            f"analysts cannot compute on the numbers in {', '.join(map(repr, lost))}; "
            "if one is a quantity, give --type COLUMN=integer or COLUMN=decimal"
        )


def _flat(notes: Mapping[str, list[str]]) -> list[str]:
    return [
        f"table {name!r}: {note}" if len(notes) > 1 else note
        for name, own in notes.items()
        for note in own
    ]

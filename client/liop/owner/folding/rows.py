"""Cuts, joins, compares and converts tables that are encoded already."""

import dataclasses
import graphlib
import hashlib
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from liop.owner.links import follow, people_of_linked_rows, pseudonyms_in
from liop.owner.reading.spellings import category_spelling
from liop_protocol.errors import InputError
from liop_protocol.stored import table as layout
from liop_protocol.stored.dataset import TableSpec
from liop_protocol.stored.dictionary import OTHER, Column
from liop_protocol.stored.policy import Policy
from liop_protocol.stored.table import Table

Rows = Table[memoryview]

_MIXER = np.uint64(0x9E3779B97F4A7C15)


def texts_kept(policy: Policy, table: str) -> list[str]:
    """No private tool reads a private table's text, so without a screened one none is sealed."""
    spec = policy.tables[table]
    is_kept = spec.public or policy.has_mode("screened")
    return [name for name, column in spec.columns.items() if is_kept and layout.has_strings(column)]


def encoding_of(spec: TableSpec) -> object:
    """Equal for two tables that encode the same file alike."""
    columns = {
        name: (column.type, column.forbidden or column.labels, column.max_bytes)
        for name, column in spec.columns.items()
    }
    return columns, spec.person, spec.belongs_to


def fingerprint(table: Rows, policy: Policy, name: str) -> bytes:
    spec, kept, state = policy.tables[name], texts_kept(policy, name), hashlib.sha256()
    for array, width in sorted(layout.arrays(spec).items()):
        if array in kept:
            state.update(table.strings[array])
        elif array in table.strings:
            continue
        state.update(table.values[array][: table.rows * width])
    return state.digest()


def mixed(marks: NDArray[Any], cells: NDArray[Any]) -> NDArray[Any]:
    """Each row's hash, with one more of its cells taken in."""
    product: NDArray[Any] = (marks ^ cells) * _MIXER
    product ^= product >> np.uint64(32)
    return product


def compared_arrays(spec: TableSpec) -> dict[str, int]:
    """Free text is left out: each table numbers its own, may not have kept it, and pads none."""
    texts = [field for field, column in spec.columns.items() if layout.has_strings(column)]
    return {array: width for array, width in layout.arrays(spec).items() if array not in texts}


def marks_of(table: Rows, spec: TableSpec, arrays: Iterable[str]) -> NDArray[Any]:
    """A hash of each row's cells in those of `arrays` that are compared, in that order."""
    marks, widths = np.ones(table.rows, "<u8"), compared_arrays(spec)
    for array in filter(widths.__contains__, arrays):
        marks = mixed(marks, np.frombuffer(table.values[array], f"<u{widths[array]}", table.rows))
    return marks


def total_of(table: Rows, spec: TableSpec) -> int:
    """Adds up alike however rows are ordered and split. No file has a linked row's person."""
    marks = marks_of(table, spec, (one for one in layout.arrays(spec) if one != layout.PERSON))
    return sum(marks.tolist()) + (table.rows << 128)


def cut_short(table: Rows, field: str, column: Column) -> NDArray[np.bool_]:
    """Which rows have a value that is longer than the column's `max_bytes`."""
    last = np.frombuffer(table.values[layout.spelling_arrays(field, column)[-1]], "<u8", table.rows)
    return np.asarray(last >> np.uint64(56) == layout.CUT_SHORT)


def link_marks(table: Rows, spec: TableSpec, key: str) -> NDArray[Any]:
    """Equal for a linked row and the row that it belongs to: a hash of the key and the person."""
    return marks_of(table, spec, (key, str(layout.person_array(spec))))


def joined(
    parts: Sequence[Rows], policy: Policy, name: str, start: int = 0, end: int | None = None
) -> Rows:
    """Those rows of the parts, one after another. Their people are not counted."""
    values, strings, kept = {}, {}, texts_kept(policy, name)
    rows = len(range(sum(part.rows for part in parts))[start:end])
    for array, width in layout.arrays(policy.tables[name]).items():
        cells = [np.frombuffer(part.values[array], f"<u{width}", part.rows) for part in parts]
        if array in kept:
            lists = [msgspec.json.decode(part.strings[array]) for part in parts]
            whole, texts = _renumbered(cells, lists, slice(start, end))
            strings[array] = memoryview(msgspec.json.encode(texts))
        else:
            whole = np.concatenate(cells)[start:end]
            if array in parts[0].strings:
                strings[array] = memoryview(b"[]")
        values[array] = whole.view(np.uint8).data
    return Table(rows, rows, values, strings)


def without(table: Rows, unwanted: NDArray[np.bool_], policy: Policy, name: str) -> Rows:
    """Their text goes with them. The people are not counted."""
    values, rows = {}, int(np.count_nonzero(~unwanted))
    for array, width in layout.arrays(policy.tables[name]).items():
        cells = np.frombuffer(table.values[array], f"<u{width}", table.rows)
        values[array] = cells[~unwanted].view(np.uint8).data
    return joined([Table(rows, rows, values, table.strings)], policy, name)


def _renumbered(
    cells: list[NDArray[Any]], lists: list[list[str]], wanted: slice
) -> tuple[NDArray[Any], list[str]]:
    """Numbers the strings in the order in which they first appear, as reading a file does."""
    numbers: dict[str, int] = {}
    shared = []
    for codes, texts in zip(cells, lists, strict=True):
        own = [numbers.setdefault(text, len(numbers)) + 1 for text in texts]
        shared.append(np.array([*own, 0], "<u4")[np.minimum(codes, len(texts))])
    whole, known = np.concatenate(shared)[wanted], ["", *numbers]
    used, firsts = np.unique(whole, return_index=True)
    order = [int(code) for code in used[np.argsort(firsts)] if code]
    final = np.full(len(known), layout.MISSING_TEXT, "<u4")
    final[order] = range(len(order))
    return final[whole], [known[code] for code in order]


def converted(table: Rows, name: str, old: Policy, new: Policy) -> Rows:
    """The rows as `new` would have sealed them. Refuses if that needs what `old` did not keep."""
    before, spec = old.tables[name], new.tables[name]
    values, strings = {}, {}
    for field, column in spec.columns.items():
        lack = _lack(before.columns.get(field), column)
        if field in texts_kept(new, name) and field not in texts_kept(old, name):
            lack = lack or "its text was not kept, because no tool was screened"
        if not lack and column.type == "category" and not column.forbidden:
            values[field], lack = _relabelled(table, field, before.columns[field], column)
        if lack:
            raise InputError(
                f"the rows in service cannot have the column {field!r} of {name!r} as this policy "
                f"has it: {lack}. Leave the column out, with --drop-fed-values; or seal all "
                "rows from files of your own, with --drop-fed-rows"
            )
        was = before.columns[field]
        if column.max_bytes > was.max_bytes and cut_short(table, field, was).any():
            raise InputError(
                f"the column {field!r} of {name!r} cannot have a larger `max_bytes`, because some "
                "stored values were cut short. If only sealed ones were, fold with the earlier "
                "policy, and then run `liop seal` on your files with this one, into the same "
                "bundle. Or seal all rows from files of your own, with --drop-fed-rows"
            )
        values.setdefault(field, table.values[field])
        for array in layout.spelling_arrays(field, column):
            is_new = array not in table.values
            values[array] = memoryview(bytes(8 * table.rows)) if is_new else table.values[array]
        if layout.has_strings(column):
            strings[field] = table.strings[field]
    if spec.belongs_to:  # `completed` finds these anew if a link has changed
        values[layout.PERSON] = table.values.get(layout.PERSON, memoryview(bytes(8 * table.rows)))
    return Table(table.rows, table.rows, values, strings)


def require_nothing_lost(fed: Rows, name: str, old: Policy, new: Policy) -> None:
    """Fed rows may exist nowhere else, and `converted` keeps only what `new` stores."""
    if lost := list(_losses(fed, name, old, new)):
        raise InputError(
            f"{name} has rows that were fed, and this policy would discard {'; '.join(lost)}. To "
            "keep that, put the earlier policy back. To lose only that, pass --drop-fed-values"
        )


def _losses(table: Rows, name: str, old: Policy, new: Policy) -> Iterator[str]:
    before, spec = old.tables[name], new.tables[name]
    had_text, has_text = texts_kept(old, name), texts_kept(new, name)
    for field, was in before.columns.items():
        if not (column := spec.columns.get(field)):
            if field in had_text or was.max_bytes or not layout.has_strings(was):
                yield f"the column {field!r}"
            continue
        is_spelled = field not in has_text
        if field in had_text and is_spelled:
            yield f"the text of {field!r}, which only a screened tool keeps"
        if was.type == "category" and not was.forbidden:
            used = np.unique(np.frombuffer(table.values[field], "<u2", table.rows)).tolist()
            labels = {was.labels[code] for code in used if code != layout.MISSING_CATEGORY}
            is_spelled = OTHER in labels
            if gone := labels.difference(column.labels):
                yield f"{len(gone):,} of the `values` of {field!r}"
        if is_spelled and column.max_bytes < was.max_bytes:
            yield f"the text that `max_bytes` kept of {field!r}"
    if before.belongs_to and not spec.belongs_to:
        yield "the person whom `belongs_to` found for each row"
    if spec.window_rows and spec.window_rows < min(table.rows, before.window_rows or table.rows):
        yield f"all but the newest {spec.window_rows:,} rows"


def _lack(old: Column | None, new: Column) -> str | None:
    if old is None:
        return "they were stored without it"
    if old.forbidden != new.forbidden:
        return "a forbidden column is stored as pseudonyms, and any other as values"
    if old.type != new.type and (old.forbidden or (old.type, new.type) != ("integer", "decimal")):
        return f"they were stored with the type {old.type}"
    if new.max_bytes and not 0 < old.max_bytes <= new.max_bytes:
        return "they were stored with a larger `max_bytes`, or with none"
    return None


def _relabelled(table: Rows, field: str, old: Column, new: Column) -> tuple[memoryview, str | None]:
    codes = np.frombuffer(table.values[field], "<u2", table.rows)
    places = {label: code for code, label in enumerate(new.labels)}
    renamed = np.full(layout.MISSING_CATEGORY + 1, layout.MISSING_CATEGORY, "<u2")
    renamed[: len(old.labels)] = [places.get(label, places[OTHER]) for label in old.labels]
    relabelled, added = renamed[codes], places.keys() - old.labels
    others = np.flatnonzero(codes == old.labels.index(OTHER))
    lack = f'some were stored as "{OTHER}", and may have one of the new `values`'
    if added and others.size:
        if not old.max_bytes or cut_short(table, field, old)[others].any():
            return relabelled.view(np.uint8).data, lack
        texts, which = np.unique(_texts(table, field, old)[others], return_inverse=True)
        exact = {category_spelling(label): places[label] for label in added}
        found = [text.decode() for text in texts.tolist()]
        # A seal would also respell those that differ from a new value in their letters' case.
        if {*map(_plain, exact)} & {_plain(text) for text in found if text not in exact}:
            return relabelled.view(np.uint8).data, lack
        relabelled[others] = np.array([exact.get(text, places[OTHER]) for text in found])[which]
    return relabelled.view(np.uint8).data, None


def _texts(table: Rows, field: str, column: Column) -> NDArray[np.bytes_]:
    parts = layout.spelling_arrays(field, column)
    words = np.column_stack([np.frombuffer(table.values[one], "<u8", table.rows) for one in parts])
    return words.view(f"S{column.max_bytes}").ravel()


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()


def completed(tables: Mapping[str, Rows], old: Policy, new: Policy) -> dict[str, Rows]:
    """With each row's person, and the number of people."""
    done = dict(tables)
    if any(
        (spec.person, spec.belongs_to) != (before.person, before.belongs_to)
        for name, spec in new.tables.items()
        if (before := old.tables.get(name))
    ):
        for name, people in people_of_linked_rows(tables, new.dataset, None).items():
            done[name] = dataclasses.replace(
                done[name], values={**done[name].values, **people.arrays}
            )
    for name, spec in new.tables.items():
        if person := layout.person_array(spec):
            table = done[name]
            cells = np.frombuffer(
                table.values[person], f"<u{layout.arrays(spec)[person]}", table.rows
            )
            if new.has_mode("private") and (cells == layout.MISSING_PSEUDONYM).any():
                raise InputError(f"a private tool must know whose each row of {name!r} is")
            done[name] = dataclasses.replace(table, people=len(np.unique(cells)))
    return done


def relinked(tables: Mapping[str, Rows], policy: Policy) -> dict[str, Rows]:
    """A row goes with the one that it belongs to, if that has become another person's."""
    done = dict(tables)
    links = {name: spec.belongs_to for name, spec in policy.tables.items() if spec.belongs_to}
    order = graphlib.TopologicalSorter({name: [link.table] for name, link in links.items()})
    for name in filter(links.__contains__, order.static_order()):
        link, table = links[name], done[name]
        parent, spec, key = done[link.table], policy.tables[link.table], link.references or link.key
        own, keys = pseudonyms_in(table, link.key), pseudonyms_in(parent, key)
        marks = link_marks(table, policy.tables[name], link.key)
        moved = np.flatnonzero(np.isin(own, keys) & ~np.isin(marks, link_marks(parent, spec, key)))
        if moved.size:
            people = pseudonyms_in(table, layout.PERSON).copy()
            pairs = keys, pseudonyms_in(parent, str(layout.person_array(spec)))
            people[moved] = follow(name, link, own[moved], pairs, moved.astype("<u8"))
            values = {**table.values, layout.PERSON: people.view(np.uint8).data}
            done[name] = Table(table.rows, len(np.unique(people)), values, table.strings)
    return done

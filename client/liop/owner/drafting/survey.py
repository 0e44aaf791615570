"""What the dictionary says about private tables, beyond names and types.

Each key here is declared by the owner, taken from a public table, or worked out from what the
purse returns. Exact figures go only into notes and warnings, for the owner's terminal.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from liop.owner.drafting import grids, names, ranges, sizes, words
from liop.owner.drafting.held import Held
from liop.owner.drafting.noise import Purse
from liop.owner.drafting.understanding import Understood, UnderstoodColumn

# A table's size has this weight or, among many columns, its part of this share of theirs.
_SIZE, _SIZES_SHARE = 3.0, 0.18
# Nothing is asked about fewer people than so many sigmas.
_HOPELESS = 4
_RARE = "Its values are rare enough to point at people."


class Entry(NamedTuple):
    keys: dict[str, Any]
    comment: str = ""


@dataclass
class Surveyed:
    keys: dict[str, Any] = field(default_factory=dict)
    columns: dict[int, Entry] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def survey(tables: Mapping[str, Understood], *, private: bool) -> dict[str, Surveyed]:
    """Costs at most noise.RHO and noise.DELTA, for one person's rows in all of the tables."""
    surveys = [_Survey(table, private) for table in tables.values()]
    asked = [(own, index) for own in surveys for index in own.cells.indexes]
    weight = sum(own.weight(index) for own, index in asked)
    size = max(_SIZE, weight * _SIZES_SHARE / len(surveys))
    lists = sum(own.has_list(index) + own.has_unit(index) for own, index in asked)
    purse = Purse(weight + size * len(surveys), lists)
    for own in surveys:
        own.draw_size(purse, size)
    # Lists need the most, so they go last and get what the others had no use for.
    for own, index in sorted(asked, key=lambda pair: pair[0].has_list(pair[1])):
        own.draw_column(purse, index)
    return {name: own.found for name, own in zip(tables, surveys, strict=True)}


class _Survey:
    def __init__(self, table: Understood, private: bool) -> None:
        self.cells, self.found = table.cells, Surveyed()
        self._table, self._private = table, private
        self._held = Held(table.cells, table.person)
        self._size = sizes.Size(0, 1, None, 0)

    def has_list(self, index: int) -> bool:
        column = self._table.columns[index]
        return column.is_open and column.kind in ("text", "category")

    def has_unit(self, index: int) -> bool:
        column = self._table.columns[index]
        is_number = column.kind in ("integer", "decimal") and not column.identifies
        is_declared = "description" in column.declared
        return is_number and not is_declared and bool(self.cells.source.spelling(index).unit)

    def weight(self, index: int) -> float:
        column, unit = self._table.columns[index], words.UNIT * self.has_unit(index)
        if self.has_list(index):
            return words.LENGTH + words.VARIETY + words.LIST
        if not column.is_open or column.kind == "boolean":
            return unit
        if column.kind in ("date", "timestamp"):
            return ranges.RANGE
        return ranges.RANGE + ranges.CLOSER_LOOK + ranges.SCALE * (column.kind == "decimal") + unit

    def draw_size(self, purse: Purse, weight: float) -> None:
        table, keys, people = self._table, self.found.keys, self._held.people
        is_register = names.is_table_of_people(table.name) and not table.is_selected
        one_each = table.person is None or is_register
        self._size = size = sizes.draw_size(purse, weight, people, likely_one_each=one_each)
        if table.person is not None:
            keys["max_rows_per_person"] = size.rows_per_person
        if not (self._private or table.max_rows):
            return
        if size.typical_rows and self._private:
            keys["typical_rows"] = min(size.typical_rows, table.max_rows or size.typical_rows)
        keys["max_rows"] = table.max_rows or size.max_rows
        if self.cells.rows > keys["max_rows"]:
            self.found.warnings.append(
                f"it cannot be sealed yet: `max_rows` is {keys['max_rows']:,}, and it has "
                f"{self.cells.rows:,} rows. The draft hides the few people with most rows, so "
                "put in a bound that you can make public"
            )

    def draw_column(self, purse: Purse, index: int) -> None:
        column = self._table.columns[index]
        if column.is_dropped:
            return
        if column.identifies:
            entry = self._forbidden(column.identifies, is_key=column.is_key)
        elif self.has_list(index):
            entry = self._words(purse, index, column)
        else:
            keys = {"type": column.kind, **column.declared}
            if column.is_open and column.kind != "boolean":
                keys |= self._range(purse, index, column)
            if self.has_unit(index) and (unit := words.draw_unit(purse, self._held, index)):
                keys["description"] = f"In {unit}"
            entry = Entry(keys)
        self.found.columns[index] = entry

    def _forbidden(self, reason: str, *, is_key: bool = False) -> Entry:
        key = {"key": is_key} if self._private else {}
        return Entry({"type": "text", "tier": "forbidden", **key}, reason)

    def _range(self, purse: Purse, index: int, column: UnderstoodColumn) -> dict[str, Any]:
        name, keys = self.cells.source.names[index], dict[str, Any]()
        is_number = column.kind in ("integer", "decimal")
        people, values = self._held.numbers(index, "number" if is_number else "year(moment)")
        if self._size.people < _HOPELESS * purse.sigma(ranges.RANGE):
            purse.pass_over(self.weight(index) - words.UNIT * self.has_unit(index))
        elif not is_number:
            keys = ranges.draw_years(purse, people, values, timed=column.kind == "timestamp")
        elif column.kind == "decimal":
            keys = ranges.draw_numbers(purse, people, values, grids.DECIMALS, whole=False)
            keys |= ranges.draw_scale(purse, people, values)
        else:
            edges = grids.INTEGERS_OR_YEARS if names.is_year(name) else grids.INTEGERS
            keys = ranges.draw_numbers(purse, people, values, edges, whole=True)
        if "min" not in keys:
            if values.size:
                self._note(index, f"too few people for a range; give --range '{name}=LOW..HIGH'")
            return keys
        low, high = (keys[end] if is_number else int(str(keys[end])[:4]) for end in ("min", "max"))
        if outside := np.count_nonzero((values < low) | (values > high)):
            self._note(
                index,
                f"{outside:,} of its rows lie outside {low} to {high}; they are sealed as they are",
            )
        return keys

    def _words(self, purse: Purse, index: int, column: UnderstoodColumn) -> Entry:
        name = self.cells.source.names[index]
        is_code, is_prose = column.kind == "category", column.is_free_text
        cells = self._held.words(index, may_look_personal=column.is_joined)
        longest = words.draw_length(purse, cells)
        is_distinctive = words.draw_distinctiveness(purse, cells, self._size.people)
        values: list[str] = []
        if is_prose or (is_distinctive and not is_code):
            purse.pass_over(words.LIST)
            if not (is_prose and longest):
                return self._forbidden("Free text can hold anything." if is_prose else _RARE)
        else:
            values, missed = words.draw_list(purse, self._held, cells, self._size)
            if not values and names.is_label(name) and not is_code:
                self._note(index, f"forbidden; if it names nobody, give --type '{name}=category'")
                return self._forbidden(_RARE)
            if missed:
                self._note(index, f"{missed}; --values '{name}=FILE' declares a list")
        # Only a listed value may be a key of a screened result.
        if not (self._private or values or column.is_told):
            return Entry({"type": "text", "tier": "sensitive"})
        keys: dict[str, Any] = {"type": "category", "max_bytes": words.max_bytes(longest, values)}
        if is_prose:
            return Entry(keys, "REVIEW: private SQL can search this free text.")
        return Entry(keys | ({"values": sorted(values)} if values else {}))

    def _note(self, index: int, text: str) -> None:
        self.found.notes.append(f"column {self.cells.source.names[index]!r}: {text}")

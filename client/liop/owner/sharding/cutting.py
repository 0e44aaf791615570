"""Takes tables piece by piece, and hands them back shard by shard."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from liop.key_columns import key_columns
from liop.owner import links
from liop.owner.sharding.room import shard_rows
from liop.owner.sharding.spill import Arrays, Spill
from liop_protocol.errors import InputError
from liop_protocol.stored.policy import Policy
from liop_protocol.stored.table import PERSON, Table, arrays, has_strings, person_array

Rows = Table[memoryview]

_ROW = "\0row"  # a row's number in its source


class Shards(contextlib.ExitStack[None]):
    """Add every table, then `finish`. The rows wait in `folder`, encrypted."""

    def __init__(self, policy: Policy, count: int, folder: Path) -> None:
        super().__init__()
        self.count, self.room = count, shard_rows(policy, count)
        self.public: dict[str, Rows] = {}
        self._policy, self._dataset = policy, policy.dataset
        self._folder = next(filter(Path.is_dir, (folder, *folder.parents)))
        tables = self._dataset.private_tables
        self._by_person = {name: self._spill(arrays(tables[name]) | {_ROW: 8}) for name in tables}
        self._seen = dict.fromkeys(tables, 0)
        # Rows that have yet to find their person, by the key that leads there.
        self._by_link: dict[str, Spill] = {}

    @property
    def counts(self) -> dict[str, list[int]]:
        return {name: spill.counts for name, spill in self._by_person.items()}

    @property
    def rows(self) -> int:
        return sum(self._seen.values()) + sum(table.rows for table in self.public.values())

    def add(self, name: str, piece: Rows) -> None:
        spec = self._dataset.tables[name]
        if spec.public:
            self.public[name] = piece
            return
        widths = {one: width for one, width in arrays(spec).items() if one in piece.values}
        cells: Arrays = {
            # No private tool reads text, and a piece numbers its strings in its own way.
            one: np.zeros(piece.rows, "<u4")
            if one in spec.columns and has_strings(spec.columns[one])
            else np.frombuffer(piece.values[one], f"<u{width}", piece.rows)
            for one, width in widths.items()
        }
        cells[_ROW] = np.arange(self._seen[name], self._seen[name] + piece.rows, dtype="<u8")
        self._seen[name] += piece.rows
        if self._seen[name] > (spec.max_rows or 0):
            raise InputError(f"the table {name} has more rows than its `max_rows`")
        if spec.belongs_to and PERSON not in cells:
            if name not in self._by_link:
                self._by_link[name] = self._spill(widths | {_ROW: 8})
            self._by_link[name].add(cells, cells[spec.belongs_to.key])
        else:  # as liop_protocol.stored.placement does
            self._by_person[name].add(cells, cells[person_array(spec) or _ROW])
            self._check_room(name)

    def finish(self) -> list[str]:
        """Returns what the owner should know."""
        while self._by_link:
            self._link(next(iter(self._by_link)))
        warnings = [note for name in self._by_person for note in self._over_the_cap(name)]
        for name, key in sorted(key_columns(self._dataset)) if self._policy.version > 1 else ():
            if name in self._by_person and person_array(self._dataset.tables[name]):
                found = [links.sharing(*pairs) for pairs in self._pairs(name, key)]
                warnings += links.judge_sharing(name, key, *map(sum, zip(*found, strict=True)))
        return warnings

    def fingerprint(self, name: str) -> bytes:
        """Equal for the same rows, in the same number of shards."""
        state = hashlib.sha256()
        for shard in range(self.count):
            for cells in self._table(name, shard).values.values():
                state.update(cells)
        return state.digest()

    def tables(self, shard: int) -> Mapping[str, Rows]:
        return self.public | {name: self._table(name, shard) for name in self._by_person}

    def heaps(
        self, name: str, make: Callable[[Rows], Arrays], names: Sequence[str]
    ) -> Iterator[Arrays]:
        """Arrays of 64 bits that are made from a table, heap by heap of the first of them."""
        with contextlib.closing(Spill(self._folder, dict.fromkeys(names, 8), self.count)) as spill:
            for shard in range(self.count):
                cells = make(self._table(name, shard))
                spill.add(cells, cells[names[0]])
            yield from map(spill.take, range(self.count))

    def _spill(self, widths: Mapping[str, int]) -> Spill:
        spill = Spill(self._folder, widths, self.count)
        self.callback(spill.close)
        return spill

    def _table(self, name: str, shard: int) -> Rows:
        cells = self._by_person[name].take(shard)
        numbers = cells.pop(_ROW)
        if self._dataset.tables[name].belongs_to:  # linking has shuffled them
            order = np.argsort(numbers)
            cells = {one: array[order] for one, array in cells.items()}
        values = {one: array.view(np.uint8).data for one, array in cells.items()}
        return Table(len(numbers), len(numbers), values, {})

    def _check_room(self, name: str) -> None:
        if max(self._by_person[name].counts) > self.room[name]:
            raise InputError(
                f"one shard of {name} would have more than its {self.room[name]:,} rows, because "
                "some people have far more rows than `max_rows_per_person`. Raise that, or "
                "`max_rows`; nothing was sealed"
            )

    def _pairs(self, name: str, key: str) -> Iterator[tuple[links.Pseudonyms, links.Pseudonyms]]:
        """A table's keys and their people, heap by heap of the keys."""
        person = str(person_array(self._dataset.tables[name]))

        def named(table: Rows) -> Arrays:
            """Rows without a key would all fall on one heap."""
            has_key = links.pseudonyms_in(table, key) != 0
            return {one: links.pseudonyms_in(table, one)[has_key] for one in (key, person)}

        return ((heap[key], heap[person]) for heap in self.heaps(name, named, (key, person)))

    def _link(self, name: str) -> None:
        link = self._dataset.tables[name].belongs_to
        if link and link.table in self._by_link:
            self._link(link.table)
        with contextlib.closing(self._by_link.pop(name)) as waiting:
            if link is None:
                return
            for heap, pairs in enumerate(self._pairs(link.table, link.references or link.key)):
                cells = waiting.take(heap)
                cells[PERSON] = links.follow(name, link, cells[link.key], pairs, cells[_ROW])
                self._by_person[name].add(cells, cells[PERSON])
                self._check_room(name)

    def _over_the_cap(self, name: str) -> Iterator[str]:
        spec, over = self._dataset.tables[name], 0
        for shard in range(self.count if spec.person else 0):
            _, rows = np.unique(
                self._by_person[name].take(shard)[str(spec.person)], return_counts=True
            )
            over += int(np.count_nonzero(rows > spec.max_rows_per_person))
        if over:
            who = "1 person has" if over == 1 else f"{over:,} people have"
            cap = f"`max_rows_per_person` ({spec.max_rows_per_person})"
            yield f"table {name!r}: {who} more rows than {cap}"

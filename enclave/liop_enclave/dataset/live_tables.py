"""The tables as deliveries change them. A delivery is only noted; a reader joins what was noted."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.data.version import Tables, Version
from liop_protocol import limits
from liop_protocol.errors import FormatError, InputError
from liop_protocol.stored.batch import Mark, Rows
from liop_protocol.stored.dataset import TableSpec
from liop_protocol.stored.policy import Policy
from liop_protocol.stored.table import Table, arrays

_ZEROS = memoryview(bytes(64 * limits.KIB))


class LiveTables:
    def __init__(
        self, policy: Policy, sealed: Tables, start: Mark, spare: Mapping[str, bytes]
    ) -> None:
        self.batch = start
        self._policy = policy
        # They are secret, and so hide how many rows a table has when it refuses more.
        self.spare_rows = {name: int.from_bytes(spare.get(name, b"")) for name in policy.tables}
        self._tables = {n: LiveTable(spec, sealed[n], policy) for n, spec in policy.tables.items()}
        self.joined = Version(sealed, start, dict.fromkeys(sealed, 0))
        self._joining = asyncio.Lock()

    @property
    def rows(self) -> int:
        return sum(table.rows for table in self._tables.values())

    @property
    def fed_rows(self) -> int:
        return sum(table.fed_rows for table in self._tables.values())

    def check(self, rows: Rows, earlier: Sequence[Rows]) -> None:
        """Raise unless `rows` can follow the `earlier` parts of the same delivery."""
        if rows.count:
            self.table_of(rows).check_layout(rows)
        for name, parts in self._by_table([part for part in (*earlier, rows) if part.values]):
            table, delivered = self._tables[name], sum(part.count for part in parts)
            spare = self.spare_rows[name] + int.from_bytes(parts[0].spare)
            held = 0 if rows.more or rows.replaces else table.rows + spare
            most = table.spec.max_rows or limits.MAX_ROWS
            if table.kept(held + delivered) > most or delivered > limits.MAX_ROWS:
                raise InputError(
                    f"the table would have more than {most:,} rows, spare ones included; seal a "
                    "bundle with a larger `max_rows`, or replace the table"
                )

    def deliver(self, delivery: Sequence[Rows], batch: Mark) -> None:
        for name, parts in self._by_table(delivery):
            self._tables[name].note(parts, replaces=delivery[-1].replaces)
        self.batch = batch

    async def version(self) -> Version:
        """Holds every delivery made before the call."""
        wanted = self.batch.number
        async with self._joining:
            old, tables = self.joined, self._tables
            fits = all(one.rows == tables[name].kept(one.rows) for name, one in old.tables.items())
            if old.batch.number >= wanted and fits:
                return old
            batch, fed = self.batch, {name: table.fed_rows for name, table in tables.items()}
            joins = {name: (list(table.noted), table.rows) for name, table in tables.items()}
            joined = await self._unseen(
                lambda: {name: tables[name].join(old.tables[name], *joins[name]) for name in tables}
            )
            self.joined = Version(joined, batch, fed)
            for name, table in tables.items():
                table.forget_beyond(table.fed_rows - fed[name])
            return self.joined

    own_version = version  # of the rows that this enclave holds, which for a shard are not all

    def table_of(self, rows: Rows) -> "LiveTable":
        return self._tables[self.name_of(rows)]

    def name_of(self, rows: Rows) -> str:
        name = next(iter(self._tables)) if len(self._tables) == 1 else rows.table
        if name not in self._policy.dataset.private_tables:
            raise InputError("the batch is for no table that can be fed")
        return name

    def _by_table(self, parts: Sequence[Rows]) -> Iterable[tuple[str, list[Rows]]]:
        for name in dict.fromkeys(map(self.name_of, parts)):
            yield name, [part for part in parts if self.name_of(part) == name]

    async def _unseen(self, join: Callable[[], Tables]) -> Tables:
        if not self._policy.has_mode("private"):
            return await asyncio.to_thread(join)
        from liop_enclave.tools.private import deadline

        sizes = deadline.public_sizes(self._policy.dataset)
        seconds = deadline.arranging_seconds(self._policy.dataset, sizes)
        async with deadline.held_for(seconds):
            return await deadline.busy_for(seconds / 2, join, in_python=False)


class LiveTable:
    """The table is the newest `rows` of: the rows that were last joined, then the noted ones."""

    def __init__(self, spec: TableSpec, sealed: Table[SharedBuffer], policy: Policy) -> None:
        self.spec = spec
        self.screened = None
        if policy.has_mode("screened"):
            from liop_enclave.dataset.screened_rows import ScreenedRows

            self.screened = ScreenedRows(spec, policy)
        self._noted_rows = 0
        self.noted: deque[Rows] = deque()
        self.rows = self.kept(sealed.rows)
        self.fed_rows = 0

    def check_layout(self, rows: Rows) -> None:
        sizes = {name: rows.count * width for name, width in arrays(self.spec).items()}
        if sizes != {name: len(data) for name, data in rows.values.items()}:
            raise FormatError("the batch does not hold rows of the bundle's columns")
        if self.screened:
            self.screened.check_strings(rows)

    def note(self, parts: Sequence[Rows], *, replaces: bool) -> None:
        count = sum(part.count for part in parts)
        self.rows = self.kept(count if replaces else self.rows + count)
        self.fed_rows += count
        self.noted += parts
        self._noted_rows += count
        self.forget_beyond(self.rows)

    def kept(self, rows: int) -> int:
        return min(rows, self.spec.window_rows or rows)

    def forget_beyond(self, rows: int) -> None:
        while self.noted and self._noted_rows - self.noted[0].count >= rows:
            self._noted_rows -= self.noted.popleft().count

    def join(self, old: Table[SharedBuffer], noted: list[Rows], rows: int) -> Table[SharedBuffer]:
        if not noted and rows == old.rows and (self.screened or self.spec.public):
            return old
        values, strings = {}, dict(old.strings)
        dropped = old.rows + sum(part.count for part in noted) - rows
        # With private tools alone, the memory in use must not show the number of rows.
        padding = 0 if self.screened else (self.spec.max_rows or rows) - rows
        for name, width in arrays(self.spec).items():
            whole = [old.values[name].view()[: old.rows * width]]
            whole += (memoryview(part.values[name]) for part in noted)
            pieces = without_first(whole, dropped * width)
            if self.screened and name in self.screened.texts:
                pieces, strings[name] = self.screened.join_strings(name, pieces, old, noted)
            values[name] = buffer = SharedBuffer.empty()
            for piece in pieces:
                buffer.append(piece)
            for done in range(0, padding * width, len(_ZEROS)):
                buffer.append(_ZEROS[: padding * width - done])
            buffer.freeze()
        people = self.screened.people(values, rows) if self.screened else rows
        return Table(rows, people, values, strings)


def without_first(pieces: list[memoryview], skip: int) -> list[memoryview]:
    kept = []
    for piece in pieces:
        kept.append(piece[skip:])
        skip = max(0, skip - len(piece))
    return kept

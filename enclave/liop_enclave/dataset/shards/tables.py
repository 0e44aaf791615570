"""One shard's part of the tables. It reads the whole chain of batches, and keeps its own rows.

So a delivery reaches all shards or none, and no parent learns where a fed row went.
"""

import array
import asyncio
import time
from collections import Counter, deque
from collections.abc import Sequence
from itertools import compress

from msgspec.structs import replace

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.data.version import Version
from liop_enclave.dataset.live_tables import LiveTables
from liop_protocol import limits
from liop_protocol.errors import InputError
from liop_protocol.stored.batch import Mark, Rows
from liop_protocol.stored.bundle import OpenBundle
from liop_protocol.stored.placement import places
from liop_protocol.stored.table import arrays

# So long, a delivery is kept apart, for a ticket that was issued just before it.
_APART_SECONDS = 60.0
_CODES = {array.array(code).itemsize: code for code in "BHIQ"}


class ShardTables(LiveTables):
    """To a feed it shows the counts of all shards together. Rows come only from `own`."""

    def __init__(self, bundle: OpenBundle[SharedBuffer], shard: int, start: Mark) -> None:
        self._own = LiveTables(bundle.policy, bundle.tables, start, bundle.secrets.spare_rows)
        self._public = {n: bundle.tables[n] for n, t in bundle.policy.tables.items() if t.public}
        super().__init__(bundle.policy, bundle.tables, start, bundle.secrets.spare_rows)
        self.joined = Version(self._public, start, self.joined.fed)
        self._shard, self._shards = shard, len(bundle.manifest.shards)
        self._counts = {
            name: list(memoryview(counts).cast("Q"))
            for name, counts in bundle.secrets.shard_counts.items()
        }
        self._apart: deque[tuple[float, list[Rows], Mark]] = deque()
        self._turn = asyncio.Lock()
        self._apart_seconds = 0.0  # while the chain is first read, no ticket can be waiting

    @property
    def rows(self) -> int:
        return sum(map(sum, self._counts.values())) + sum(t.rows for t in self._public.values())

    @property
    def fed_rows(self) -> int:
        return sum(self.joined.fed.values())

    def check(self, rows: Rows, earlier: Sequence[Rows]) -> None:
        parts = [part for part in (*earlier, rows) if part.values]
        if rows.count:
            self.table_of(rows).check_layout(rows)
        if sum(part.count for part in parts) > limits.MAX_ROWS:
            raise InputError(f"one delivery has at most {limits.MAX_ROWS:,} rows")
        # Only the last batch says whether the delivery replaces.
        counts, _ = self._place([] if rows.more else parts, replaces=rows.replaces)
        for name, held in counts.items():
            room = self._policy.tables[name].max_rows or 0
            own = next(int.from_bytes(one.spare) for one in parts if self.name_of(one) == name)
            spare = 0 if rows.replaces else self.spare_rows[name] + own
            # Rows that take turns fill all shards at once, and older batches left no room in each.
            in_each = spare if own and not self._policy.tables[name].each_row_is_one_person else 0
            if max(held) + in_each > room or sum(held) + spare > room * len(held):
                raise InputError(
                    f"one shard of {name} would have more than its {room:,} rows, spare ones "
                    "included, so none were added; seal a bundle with a larger `max_rows` "
                    "(see `liop fold`)"
                )

    def deliver(self, delivery: Sequence[Rows], batch: Mark) -> None:
        fed = Counter(self.joined.fed)
        counts, mine = self._place(delivery, replaces=any(one.replaces for one in delivery[-1:]))
        own = list(map(self._share, delivery, mine))
        for part in delivery:
            fed[self.name_of(part)] += part.count
        self._counts |= counts
        self.batch, self.joined = batch, Version(self._public, batch, dict(fed))
        now = time.monotonic()
        self._apart.append((now + self._apart_seconds, own, batch))
        while self._apart and self._apart[0][0] <= now and not self._turn.locked():
            self._own.deliver(*self._apart.popleft()[1:])

    async def version(self) -> Version:
        return self.joined

    async def own_version(self) -> Version:
        return await self._own.version()

    async def own(self, batch: Mark) -> Version | None:
        """This shard's rows as of exactly that batch, unless it has moved on or lacks it."""
        self._apart_seconds = _APART_SECONDS
        async with self._turn:
            while self._apart and self._apart[0][2].number <= batch.number:
                self._own.deliver(*self._apart.popleft()[1:])
            return await self._own.version() if self._own.batch == batch else None

    def _place(
        self, parts: Sequence[Rows], *, replaces: bool
    ) -> tuple[dict[str, list[int]], list[bytes]]:
        """The rows that each shard would then have; and for each row, whether it is ours."""
        counts: dict[str, list[int]] = {}
        mine = []
        for part in parts:
            name = self.name_of(part)
            held = counts.setdefault(name, [0 if replaces else n for n in self._counts[name]])
            rows = range(sum(held), sum(held) + part.count)
            found = places(self._policy.tables[name], part.values, rows, self._shards)
            for shard, count in Counter(found).items():
                held[shard] += count
            mine.append(bytes(map(self._shard.__eq__, found)))
        return counts, mine

    def _share(self, part: Rows, mine: bytes) -> Rows:
        values = {}
        for name, width in arrays(self._policy.tables[self.name_of(part)]).items():
            cells = array.array(_CODES[width], part.values[name])
            values[name] = array.array(_CODES[width], compress(cells, mine)).tobytes()
        others = sum(map(len, part.values.values())) - sum(map(len, values.values()))
        # As large as the whole, so that the memory in use does not show our share.
        return replace(part, count=sum(mine), values=values, padding=(*part.padding, bytes(others)))

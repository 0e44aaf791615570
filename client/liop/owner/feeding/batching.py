"""Cuts tables into the batches of one delivery.

Under a private tool they are padded: to `max_rows` if they replace, and else by a random number of
rows and then to a power of two. A table with no rows is padded like any other.
"""

import array
import secrets
from collections import deque
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from liop import limits as client_limits
from liop.owner.row_noise import left_free, scale_for, spare_rows
from liop_protocol import codec, limits
from liop_protocol.errors import InputError
from liop_protocol.stored.batch import Bookmark, Rows
from liop_protocol.stored.padding import padded
from liop_protocol.stored.policy import Policy
from liop_protocol.stored.table import MISSING_TEXT, Table, arrays, has_strings

# Besides the rows: their delivery's fields, the header, the signature and the tag.
_FRAMING_BYTES = 1024
_FIELDS_BYTES = 512  # the delivery's fields alone, with a bookmark
_TEXT_BYTES = 64  # that a slot has for each text column, until a batch needs more


class Delivery:
    """Hands out one batch at a time. With no tables, it is one batch that holds the bookmark."""

    def __init__(
        self,
        tables: Mapping[str, Table[memoryview]],
        policy: Policy,
        *,
        replaces: bool = False,
        bookmark: Bookmark | None = None,
    ) -> None:
        self.bookmark = bookmark
        self.rows = sum(table.rows for table in tables.values())
        self.tables = dict(tables)
        self.parts_stored = 0
        self._replaces = replaces
        self._name = secrets.token_bytes(8)
        self._tables = deque(_Remaining(*one, policy, replaces) for one in tables.items())
        self._slots = 0
        self._step_bytes = client_limits.BATCH_PLAINTEXT_BYTES

    def next_batch(self) -> Rows:
        rows, size = Rows(count=0, values={}), 0
        if self._tables:
            rows, self._slots, size = self._tables[0].first(self._step_bytes)
            rows = replace(rows, empties=self._replaces and self._tables[0].is_empty)
        more = len(self._tables) > 1 or self._slots < sum(table.left for table in self._tables)
        if more or self.parts_stored:
            rows = replace(rows, delivery=self._name, part=self.parts_stored, more=more)
        if not more:
            rows = replace(rows, replaces=self._replaces, bookmark=self.bookmark)
        return padded(rows, size) if size else rows

    def was_stored(self) -> None:
        """The batch that was handed out last."""
        self.parts_stored += 1
        self._step_bytes = min(self._step_bytes * 5 // 4, client_limits.BATCH_PLAINTEXT_BYTES)
        self._tables[0].left -= self._slots
        if not self._tables[0].left:
            self._tables.popleft()

    def lost_its_place(self) -> None:
        """A large batch is long on its way, and would lose to a frequent feed every time."""
        least = min(client_limits.LEAST_BATCH_PLAINTEXT_BYTES, self._step_bytes)
        self._step_bytes = max(self._step_bytes // 2, least)

    def abandonment(self) -> Rows:
        """Lets the node forget the parts that it has."""
        return Rows(count=0, values={}, delivery=self._name)


class _Remaining:
    """Counts in slots, each of which has room for a row. Only a private tool leaves some empty."""

    def __init__(self, name: str, table: Table[memoryview], policy: Policy, replaces: bool) -> None:
        self._name = name if len(policy.tables) > 1 else ""
        self._table, self.is_empty = table, not table.rows
        self._widths = arrays(policy.tables[name])
        self._row_bytes = sum(self._widths.values())
        self._texts = {
            column: msgspec.json.decode(table.strings.get(column, b"[]"), type=list[str])
            for column, spec in policy.tables[name].columns.items()
            if has_strings(spec)
        }
        # No private tool reads text.
        self._keeps_text = policy.has_mode("screened")
        self._pads = policy.has_mode("private")
        self._slots = table.rows
        self._spare = left_free(policy.tables[name]) if self._pads and not replaces else b""
        if self._pads:
            most = policy.tables[name].max_rows or table.rows
            spare = 0 if replaces else spare_rows(scale_for(policy.tables[name]))
            coarse = most if replaces else 1 << (table.rows + spare).bit_length()
            self._slots = max(table.rows, min(coarse, most))
        self.left = self._slots

    def first(self, step_bytes: int) -> tuple[Rows, int, int]:
        """The next rows, the slots that they take, and the size to pad them to, if any."""
        return self._first_padded(step_bytes) if self._pads else self._first_bare(step_bytes)

    def _first_bare(self, step_bytes: int) -> tuple[Rows, int, int]:
        start = self._table.rows - self.left
        count = min(self.left, max(1, step_bytes // self._row_bytes))
        while True:
            rows = self._cut(start, start + count)
            size = len(codec.encode(rows))
            # Text is not in the widths, so it may make a batch much larger than the step.
            if size + _FRAMING_BYTES <= limits.MAX_BATCH_BYTES and (
                count == 1 or size <= 2 * step_bytes + _FRAMING_BYTES
            ):
                return rows, count, 0
            if count == 1:
                raise _too_long(start)
            count = max(1, min(count // 2, count * step_bytes // size))

    def _first_padded(self, step_bytes: int) -> tuple[Rows, int, int]:
        """The rows are spread evenly, so that the last batch has some and all cost about alike."""
        done, most = self._slots - self.left, limits.MAX_BATCH_BYTES - _FRAMING_BYTES
        names = len(codec.encode(self._cut(0, 0))) + 8 * (1 + len(self._widths))
        text_bytes = _TEXT_BYTES * len(self._texts) * self._keeps_text
        while True:
            slot_bytes = self._row_bytes + text_bytes
            slots = max(1, min(self.left, min(step_bytes, most - names) // slot_bytes))
            start, end = (n * self._table.rows // (self._slots or 1) for n in (done, done + slots))
            rows, room = self._cut(start, end), min(names + slots * slot_bytes, most)
            if len(codec.encode(rows)) <= room:
                return rows, slots, room + _FIELDS_BYTES
            if room == most and slots == 1:
                raise _too_long(start)
            text_bytes *= 2

    def _cut(self, start: int, end: int) -> Rows:
        values = {
            name: bytes(self._table.values[name][start * width : end * width])
            for name, width in self._widths.items()
        }
        strings = {}
        for name, known in self._texts.items():
            values[name], strings[name] = _own_strings(values[name], known, self._keeps_text)
        return Rows(
            table=self._name, count=end - start, values=values, strings=strings, spare=self._spare
        )


def _own_strings(cells: bytes, known: list[str], keeps_text: bool) -> tuple[bytes, list[str]]:
    if not keeps_text:
        return MISSING_TEXT.to_bytes(4) * (len(cells) // 4), []
    numbers: dict[int, int] = {}
    codes = array.array(
        "I",
        (
            numbers.setdefault(code, len(numbers)) if code != MISSING_TEXT else MISSING_TEXT
            for code in memoryview(cells).cast("I")
        ),
    )
    return codes.tobytes(), [known[code] for code in numbers]


def _too_long(row: int) -> InputError:
    return InputError(f"row {row + 1} is over the limit of {limits.MAX_BATCH_BYTES:,} bytes")

"""Cuts text that arrives in pieces into small files of whole rows, each under the same header."""

import codecs
import contextlib
import csv
import functools
import io
import json
import logging
import os
import re
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, BinaryIO

from liop import limits
from liop.owner.reading.options import END_OF_FILE, InMemoryFile, NoRowsError, SourceOptions
from liop_protocol.errors import InputError
from liop_protocol.stored.batch import Bookmark

if TYPE_CHECKING:
    from liop.owner.reading.layout import Layout

log = logging.getLogger(__name__)

_NOT_LINES = (b"PAR1", b"[{", b"PK\x03\x04", b"\x1f\x8b", codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# A carriage return at the very end may be half of a line break.
_LINE_END = rb"(?:\r?\n|\r(?=[^\n]))"
_LINES = re.compile(rb"(?:[^\r\n]*+%b)*+" % _LINE_END)


@dataclass(frozen=True)
class Lines(InMemoryFile):
    """Whole rows of `source`, from its byte `start` on. The content begins with `head`."""

    head: bytes
    source: str
    start: int
    whole_rows: re.Pattern[bytes]

    @classmethod
    def of(
        cls, rows: bytes, head: bytes, source: str, start: int, whole_rows: re.Pattern[bytes]
    ) -> "Lines":
        name = f"{source} (the rows from byte {start:,})"
        return cls(name, head + rows, head, source, start, whole_rows)

    def split(self, size: int) -> tuple["Lines | None", "Lines"]:
        """The rows that end within the first `size` bytes of the content, and the others."""
        rows = self.content[len(self.head) :]
        end = _matched(self.whole_rows, rows[: max(0, size - len(self.head))])
        if not rows[:end].strip():
            return None, self
        first, rest = (
            self.of(part, self.head, self.source, self.start + offset, self.whole_rows)
            for part, offset in ((rows[:end], 0), (rows[end:], end))
        )
        return first, rest


# What a source hands on. A pipe has no bookmark, and without lines a step only sets one.
Step = tuple[Lines | None, Bookmark | None]


class Cutter:
    """Takes one file's bytes as they come. `wanted` names the columns that it must have."""

    def __init__(self, name: str, options: SourceOptions, wanted: Collection[str]) -> None:
        # Where the bytes that have not been handed out begin.
        self.offset = 0
        self.rest = b""
        # All that stands above the first row. It is known once that row has come.
        self.head: bytes | None = None
        # The columns of this file, and of the one whose place it took.
        self.headings: list[str] = []
        self.earlier_headings: list[str] = []
        self._name = name
        self._options = options
        self._wanted = wanted
        self._delimiter: str | None = None
        self._rows = _LINES
        self._has_grown = False
        self._waiting_since: float | None = None

    def add(self, data: bytes) -> None:
        self.rest += data
        self._has_grown |= bool(data)

    def take(self, data: bytes = b"") -> Lines | None:
        self.add(data)
        has_grown, self._has_grown = self._has_grown, False
        if self.head is None and has_grown:
            self._find_head()
        start, rows = self.offset, b""
        if self.head is not None:
            rows = self._advance(_matched(self._rows, self.rest))
        if len(self.rest) > limits.MAX_SOURCE_LINE_BYTES:
            raise InputError(
                f"{self._name}: the row at byte {self.offset:,} is over "
                f"{limits.MAX_SOURCE_LINE_BYTES:,} bytes long; is a quote left open? "
                + self._unstored()
            )
        if has_grown and (rows or self._waiting_since is None):
            self._waiting_since = time.monotonic()
        if self.head is None or not rows.strip():
            return None
        return Lines.of(rows, self.head, self._name, start, self._rows)

    def finish(self, *, is_whole: bool) -> Lines | None:
        """The last row, if no line break ends it. A writer that died leaves one like that too."""
        start = self.offset
        is_ended = self.rest.endswith(END_OF_FILE.encode())  # which the reader names
        is_ended |= is_whole or self.rest.endswith((b"\r", b"\n")) or _is_json(self.rest)
        if self.rest.strip() and not is_ended:
            raise InputError(
                f"{self._name} ends in the middle of a line, which may be cut short and was not "
                "stored. Every line before it was; end each row with a line break"
            )
        last = self.take(b"\n")
        if self.head is not None and self.rest.strip():
            raise InputError(
                f"{self._name}: a quote in the row at byte {start:,} is never closed. "
                + self._unstored()
            )
        # The file lacks that line break, and may still grow.
        self.offset, self.rest = self.offset - (not self.rest), self.rest[:-1]
        return last

    def _unstored(self) -> str:
        lines = len(self.rest.strip().splitlines())
        return f"The {lines:,} line(s) that were read from there on were not stored"

    def cells(self, rows: InMemoryFile) -> Iterator[dict[str, str]]:
        """Enough to know a row again in another layout. The reader judges whether it is valid."""
        head, encoding = self.head or b"", self._options.encoding or "utf-8"
        text = rows.content[len(head) :].decode(encoding, "replace").lstrip("\ufeff")
        if self._delimiter is None:
            yield from map(_json_cells, filter(str.strip, text.split("\n")))
            return
        above = list(_records(head.decode(encoding, "replace").lstrip("\ufeff"), self._delimiter))
        names = [name.casefold() for name in self._options.columns or (above or [[]])[-1]]
        if len(set(names)) < len(names):
            names = []
        for record in _records(text, self._delimiter):
            names += map(str, range(len(names), len(record)))
            yield dict(zip(names, record, strict=False))

    def go_on_after(self, file: BinaryIO, offset: int) -> None:
        """It needs the file's top for the header."""
        self.take(os.pread(file.fileno(), min(offset, limits.MAX_SOURCE_LINE_BYTES), 0))
        if self.head is not None:
            self.offset, self.rest = offset, b""

    def report_waiting(self) -> None:
        """Say, once, that a row is being held back."""
        since = self._waiting_since
        if since and time.monotonic() > since + limits.UNFINISHED_ROW_SECONDS:
            self._waiting_since = None
            if self.head is not None and self.rest.strip():
                lack = "a closing quote" if b"\n" in self.rest else "its line break"
                log.warning(f"{self._name}: the row at byte {self.offset:,} waits for {lack}")

    def _find_head(self) -> None:
        from liop.owner.reading.layout import find_layout  # DuckDB is slow to import

        start = b"".join(self.rest[:4096].removeprefix(codecs.BOM_UTF8).split())
        if start.startswith(_NOT_LINES) or b"\0" in start:
            raise InputError(f"{self._name} must be CSV or JSON Lines, and not packed or in UTF-16")
        if start.startswith(b"{"):
            self.head = b""
            return
        top = self.rest[: limits.MAX_SOURCE_LINE_BYTES]
        lines = top[: _matched(_LINES, top)].splitlines(keepends=True)
        text = b"".join(line.rstrip(b"\r\n") + b"\n" for line in lines)
        try:
            decoded = text.decode(self._options.encoding or "utf-8", "replace").lstrip("\ufeff")
            layout = find_layout(self._name, decoded, self._options, self._wanted)
        except NoRowsError:
            return
        self._check_header(layout)
        above = decoded.count("\n", 0, layout.sample[0].start)
        self.head = self._advance(sum(map(len, lines[:above])))
        self._rows, self._delimiter = _delimited_rows(layout.delimiter), layout.delimiter

    def _check_header(self, layout: "Layout") -> None:
        """A writer goes on with no header in a file that was emptied under it."""
        self.headings = [name.casefold() for name in layout.headings]
        if layout.header is None and self.earlier_headings not in ([], self.headings):
            raise InputError(
                f"{self._name} has no header, and the file before it had other columns or another "
                "order. Name them in their order with --columns and --no-header"
            )

    def _advance(self, size: int) -> bytes:
        taken, self.rest = self.rest[:size], self.rest[size:]
        self.offset += size
        return taken


@functools.cache
def _delimited_rows(delimiter: str) -> re.Pattern[bytes]:
    """A quote opens a quoted field only at the field's start, as the reader has it."""
    mark, pad = re.escape(delimiter).encode(), b"" if delimiter == " " else b" *+"
    field = rb'%b(?:"[^"]*+(?:""[^"]*+)*+"|(?!"))[^%b\r\n]*+' % (pad, mark)
    return re.compile(
        rb'(?:(?:[^"\r\n]*+(?!")|%b(?:%b%b)*+)%b)*+' % (field, mark, field, _LINE_END)
    )


def _records(text: str, delimiter: str) -> Iterator[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    while True:
        try:
            if record := next(reader):
                yield list(map(str.strip, record))
        except csv.Error:  # a field is longer than this module takes
            continue
        except StopIteration:
            return


def _json_cells(line: str) -> dict[str, str]:
    with contextlib.suppress(ValueError, RecursionError, AttributeError):
        return {name.casefold(): str(value) for name, value in json.loads(line).items()}
    return {"": line}


def _matched(pattern: re.Pattern[bytes], data: bytes) -> int:
    found = pattern.match(data)
    return found.end() if found else 0


def _is_json(line: bytes) -> bool:
    """Such a line shows for itself that it is whole."""
    with contextlib.suppress(ValueError, RecursionError):
        return isinstance(json.loads(line), dict)
    return False

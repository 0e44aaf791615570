"""Comma-, semicolon- and tab-separated text, in one pass.

Every row is checked here on its way to DuckDB, which therefore sees only well-formed CSV.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain

import numpy as np
from msgspec.structs import replace

from liop import limits
from liop.owner.reading.database import PIPE, literal
from liop.owner.reading.later_headers import LaterHeaders
from liop.owner.reading.layout import Row, find_layout, split_row
from liop.owner.reading.options import SourceOptions
from liop.owner.reading.source import Source
from liop_protocol.errors import InputError

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
_ROWS_BY_CHANCE = 2
# Twice as quick as trimming every cell.
_TRIMMED = (
    "CASE WHEN strlen(@) = length(@) AND NOT prefix(@, ' ') AND NOT suffix(@, ' ') THEN @ "
    "ELSE trim(@) END"
).replace("@", "COLUMNS(*)")


class _RegularRows:
    """Finds runs of rows that need no tidying, each on one line. Most files are one run."""

    def __init__(self, delimiter: str, width: int, header_line: str | None) -> None:
        mark = re.escape(delimiter)
        field = rf'(?:"[^"\n]*+(?:""[^"\n]*+)*+"|[^{mark}"\n]*+)'
        no_row = rf'[ \t"{mark}]*+\n' + (f"|{re.escape(header_line)}" if header_line else "")
        self._rows = re.compile(rf"(?:(?!{no_row}){field}(?:{mark}{field}){{{width - 1}}}+\n)++")
        self._no_row = re.compile(rf"\n(?:{no_row})")
        self._skeleton = (delimiter * (width - 1) + "\n").encode()
        self._flesh = bytes(set(range(256)) - set(self._skeleton + b'"' + delimiter.encode()))

    def end(self, block: str, start: int) -> int | None:
        """Where the run that begins at `start` ends."""
        # For a whole block without quotes, counting delimiters is three times as quick.
        if not start and '"' not in block and block.endswith("\n"):
            bones = block.encode().translate(None, self._flesh)
            is_even = bones == self._skeleton * (len(bones) // len(self._skeleton))
            if is_even and not self._no_row.search("\n" + block):
                return len(block)
        found = self._rows.match(block, start)
        return found.end() if found else None


class DelimitedText(Source):
    def __init__(
        self,
        label: str,
        text: Callable[[], Iterator[str]],
        options: SourceOptions,
        wanted: Collection[str],
    ) -> None:
        self._text, told = text, options
        if options.delimiter == "spaces":
            self._text, told = lambda: map(_tabbed, text()), replace(options, delimiter="\t")
        start = next(self._text(), "")
        self.layout = layout = find_layout(label, start, told, wanted)
        header = layout.header
        self._header_line = start[header.start : header.end] if header else None
        self._rows = 0
        # From each of these rows on, how far a row's line is from its number.
        self._shifts: list[tuple[int, int]] = []
        types = ", ".join(f"c{index}: 'VARCHAR'" for index in range(len(layout.headings)))
        self._untrimmed = (
            f"FROM read_csv({PIPE}, columns = {{{types}}}, delim = {literal(layout.delimiter)}, "
            f"max_line_size = {limits.MAX_SOURCE_LINE_BYTES}, quote = '\"', escape = '\"', "
            "header = false, auto_detect = false, compression = 'none', hive_partitioning = false)"
        )
        query = f"SELECT {_TRIMMED} {self._untrimmed}"
        super().__init__(label, layout.headings, query, options, blocks=self._checked_blocks)
        self.is_trimmed = True
        if layout.title_lines:
            line = layout.title_lines + 1
            self.notes.append(f"{label}: skipped what stands above the header on line {line}")
        if not header and not options.columns:
            naming = (
                "taken in the policy's order" if wanted else "called column1, column2 and so on"
            )
            self.notes.append(
                f"{label} has no header, so its columns are {naming}; --columns names them"
            )

    def place(self, row: int) -> str:
        _, shift = self._shifts[bisect_right(self._shifts, row, key=lambda pair: pair[0]) - 1]
        return f"{super().place(row)} (line {row + shift})"

    def confirm(self, rows: int) -> None:
        if rows != self._rows:
            raise InputError(f"{self.label} has {self._rows:,} rows, but DuckDB found {rows:,}")
        if len(self.names) == 1 and any(row < rows for row, _ in self._shifts[1:]):
            self.notes.append(f"{self.label}: empty lines are skipped, not read as missing values")

    def pieces(self, rows: int, characters: int, max_rows: int | None) -> Iterator[Source]:
        """Runs of whole rows, each of which ends soon after it has reached either size."""
        blocks, size, first_row, is_full = list[str](), 0, 0, False
        for block in filter(None, self._checked_blocks()):
            self.require_room(self._rows, max_rows)
            # DuckDB would take that character for the mark at the start of a file.
            if is_full and not block.startswith("\ufeff"):
                yield self._piece(blocks)
                blocks, size = [], 0
            blocks.append(block)
            size += len(block)
            first_row = first_row if len(blocks) > 1 else self._rows
            is_full = size >= characters or self._rows - first_row >= rows
        if blocks:
            yield self._piece(blocks)

    def _piece(self, blocks: list[str]) -> Source:
        is_bare = all(_is_bare(block, self.layout.delimiter) for block in blocks)
        query = self._untrimmed if is_bare else self.query
        return Source(
            self.label, self.headings, query, self.options, blocks=lambda: blocks, is_trimmed=True
        )

    def _checked_blocks(self) -> Iterator[str]:
        regular = _RegularRows(self.layout.delimiter, len(self.headings), self._header_line).end
        blocks, later = self._text(), LaterHeaders(self.layout)
        first, top = next(blocks), self.layout.sample[0].start
        line = top_line = first.count("\n", 0, top) + 1
        self._rows, self._shifts, last = 0, [(0, line)], ""
        for block in chain([first[top:]], blocks):
            pieces, start, first_line = [], 0, line
            while start < len(block):
                if end := regular(block, start):
                    pieces.append(block[start:end])
                    rows = lines = block.count("\n", start, end)
                    last = block[block.rfind("\n", 0, end - 1) + 1 : end]
                elif row := split_row(block, start, self.layout.delimiter):
                    self._refuse_swallowed_rows(block[start : row.end], line)
                    if rows := int(bool(row.filled)):
                        pieces.append(last := self._tidied(row, line))
                    end, lines = row.end, block.count("\n", start, row.end)
                elif len(block) - start < limits.MAX_SOURCE_LINE_BYTES and (
                    more := next(blocks, "")
                ):
                    block += more
                    continue
                else:
                    raise InputError(
                        f"{self.label}, line {line}: a quote is never closed or is not doubled"
                        + _about_backslashes(block[start:].partition("\n")[0])
                    )
                start, line, self._rows = end, line + lines, self._rows + rows
                if lines != rows:
                    self._shifts.append((self._rows, line - self._rows))
            offset = later.line_in(block, is_first=first_line == top_line)
            if offset is not None and not self.options.multiline_cells:
                raise InputError(
                    f"{self.label}, line {first_line + offset} repeats the header, in another "
                    "order or spelling. Give each export as a file of its own"
                )
            yield "".join(pieces)
        self._refuse_total(split_row(last, 0, self.layout.delimiter))

    def _refuse_swallowed_rows(self, text: str, line: int) -> None:
        """Two stray quotes make one cell of all the rows between them."""
        lines = [one for one in text.split("\n") if one.strip()]
        if len(lines) < 2 or self.options.multiline_cells:
            return
        if _are_rows([one.split(self.layout.delimiter) for one in lines], len(self.headings)):
            raise InputError(
                f"{self.label}, line {line}: a quote makes one row of {len(lines):,} lines that "
                "each look like a row. Remove or double it, and the quote that ends them; or, if "
                "they are one cell, give --multiline-cells"
            )

    def _tidied(self, row: Row, line: int) -> str:
        cells, width, delimiter = row.cells, len(self.headings), self.layout.delimiter
        where, header = f"{self.label}, line {line}", self.layout.header
        if row.end - row.start >= limits.MAX_SOURCE_LINE_BYTES:
            raise InputError(f"{where} is over {limits.MAX_SOURCE_LINE_BYTES:,} bytes long")
        if any(cells[width:]) or len(cells) < (self._named_width() if header else width):
            raise InputError(
                f"{where}: the table has {width} columns, separated by {delimiter!r}, and this "
                f"line has {len(cells)}; look for a note, a row cut short or a delimiter in an "
                "unquoted value" + _about_backslashes(delimiter.join(row.fields))
            )
        if header and row.filled == header.filled:
            raise InputError(f"{where} repeats the header")
        return csv_line(row.fields[:width] + [""] * (width - len(cells)), delimiter)

    def _named_width(self) -> int:
        width = len(self.headings)
        while width and not self.headings[width - 1]:
            width -= 1
        return width

    def _refuse_total(self, last: Row | None) -> None:
        first = last.filled[0] if last and last.filled else ""
        is_a_value = any(first in row.cells for row in self.layout.sample[:-1])
        if _TOTAL.fullmatch(first) and not is_a_value:
            raise InputError(f"{self.label}: the last row looks like a row of totals; remove it")


def _about_backslashes(text: str) -> str:
    if not re.search(r'\\["\t,;|]', text):
        return ""
    return '. A backslash escapes nothing here: write a quote inside quotes as "", and not as \\"'


def _are_rows(lines: Sequence[Sequence[str]], width: int) -> bool:
    """Prose has delimiters too, but not as many in each line, nor numbers in one place."""
    rows = [cells[:width] for cells in lines if len(cells) >= width and not any(cells[width:])]
    # The two cells with the quotes may have delimiters of their own.
    if len(rows) < max(2, 0.8 * (len(lines) - 2)):
        return False
    shapes = ({re.sub(r"\d+", "0", cell) for cell in column} for column in zip(*rows, strict=True))
    is_numbered = any(len(own) == 1 and "0" in min(own) for own in shapes)
    return is_numbered or (width > 1 and len(rows) > _ROWS_BY_CHANCE)


def _is_bare(block: str, delimiter: str) -> bool:
    """Whether trimming would change no cell of these whole lines."""
    if not block.isascii():
        return False
    if " " not in block:
        return True
    text = np.frombuffer(block.encode(), np.uint8)
    spaces = np.flatnonzero(text == ord(" "))
    beside = text[np.concatenate([spaces - 1, spaces + 1])].tobytes()
    return not any(edge.encode() in beside for edge in (delimiter, '"', "\n"))


def _tabbed(block: str) -> str:
    lines = (re.findall(r'(?:"[^"]*")+|\S+', line) for line in block.split("\n"))
    return "\n".join(map("\t".join, lines))


def csv_line(cells: Sequence[str], delimiter: str) -> str:
    return '"' + f'"{delimiter}"'.join([cell.replace('"', '""') for cell in cells]) + '"\n'

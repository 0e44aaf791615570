"""Splits delimited text into cells, and finds where the table in it begins.

What [source] leaves open is looked up by the policy's column names. DuckDB's sniffer cannot be
told which names to look for, and it drops rows that do not fit its guess.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

from liop.owner.reading.options import SourceOptions
from liop.owner.reading.source import folded, no_rows
from liop_protocol.errors import InputError
from liop_protocol.keys import digest

NUMBER_OR_DATE = re.compile(r"[+-]?\.?\d[\d.,:/ TZeE+-]*")
_DELIMITERS = ("\t", ";", ",", "|")
_SAMPLE_ROWS = 200
# Of a title's lines that are as wide as the table, and of those that are like rows with gaps.
_MOST_TITLE_LINES, _MOST_SPARSE_LINES = 20, 2


class Row(NamedTuple):
    # Offsets into the text.
    start: int
    end: int
    fields: list[str]
    # The fields, trimmed.
    cells: list[str]

    @property
    def filled(self) -> tuple[str, ...]:
        return tuple(filter(None, self.cells))


@dataclass(frozen=True)
class Layout:
    delimiter: str
    headings: Sequence[str]
    header: Row | None
    # The first rows of data.
    sample: Sequence[Row]
    # The lines above the header, if any of them is filled.
    title_lines: int = 0
    # Of the lines that were passed over, where no header follows.
    skipped_words: Sequence[str] = ()

    @property
    def skipped_hash(self) -> str:
        return digest("skipped lines", " ".join(self.skipped_words).encode()).hex()


def split_row(text: str, start: int, delimiter: str) -> Row | None:
    """None where a quote is not closed, or text follows the closing one."""
    fields, end, field = [], start, _field(delimiter)
    while found := field.match(text, end):
        quoted, plain, follower = found.groups()
        fields.append(plain if quoted is None else quoted.replace('""', '"'))
        end = found.end()
        if follower != delimiter:
            return Row(start, end, fields, [field.strip() for field in fields])
    return None


@cache
def _field(delimiter: str) -> re.Pattern[str]:
    mark, pad = re.escape(delimiter), "" if delimiter == " " else " *+"
    quoted = r'"([^"]*+(?:""[^"]*+)*+)"'
    return re.compile(rf'{pad}(?:{quoted}{pad}|(?!")([^{mark}\n]*+))({mark}|\n|\Z)')


def find_layout(label: str, text: str, options: SourceOptions, wanted: Collection[str]) -> Layout:
    """`text` is the file's start. `wanted` names the policy's columns, if it must have them all."""
    keys = {folded(name) for name in options.columns or wanted}
    samples = {
        delimiter: list(islice(_filled_rows(text, delimiter, options.skip_lines), _SAMPLE_ROWS))
        for delimiter in options.delimiter or _DELIMITERS
    }
    delimiter = max(samples, key=lambda delimiter: _fitness(samples[delimiter], keys))
    if not (rows := samples[delimiter]):
        raise no_rows(label)
    width = _usual_width(rows)
    top = _title_rows(rows, keys, width) if options.skip_lines is None else 0
    header, sample = rows[top], rows[top + 1 :]
    _refuse_rows_above(label, rows[:top], sample, width, options)

    has_header, known = options.header, _known(header, keys)
    if has_header is None and options.columns:
        has_header = known == len(keys)
        if not has_header and (known > 1 or (not is_data(header, sample) and _has_number(sample))):
            raise InputError(
                f"{label}: the first row looks like a header, with other names than --columns "
                "gives; say whether it is one with --header or --no-header"
            )
    elif has_header is None:
        has_header = bool(known or top) or not is_data(header, sample)
    if options.columns and len(options.columns) != width and (options.header or not has_header):
        raise InputError(f"{label} has {width} columns, but --columns names {len(options.columns)}")
    if not has_header:
        if options.needs_header and wanted and not options.columns:
            raise InputError(
                f"{label} seems to have no header, and the policy has its columns in another order "
                "than the sealed file. Give it a header, or name its columns with --columns"
            )
        names = options.columns or _by_position(label, width, wanted)
        skipped = text[: header.start]
        layout = Layout(delimiter, names, None, rows, skipped_words=re.findall(r"\w+", skipped))
        known_lines = options.skipped_hashes
        is_meant = options.header is False and (
            known_lines is None or layout.skipped_hash in known_lines
        )
        if options.skip_lines and not is_meant:
            _require_a_title(label, skipped, delimiter, names, rows, options)
        return layout

    is_renamed = options.header and options.columns and known < len(keys)
    if is_renamed and _is_like_a_row(header, sample, options):
        raise InputError(
            f"{label}: its first line would be passed over as a header, and looks like a "
            "row. Give --no-header; if it is a header, add --skip-lines 1"
        )
    if sample and sample[0].filled == options.units_row:
        sample = sample[1:]
    headings = [" ".join(cell.split()) for cell in header.cells]
    renamed = options.columns if options.header else None
    if not sample:
        raise no_rows(label, renamed or headings)
    while len(headings) > min(len(row.cells) for row in sample) and not headings[-1]:
        headings.pop()
    title_lines = text.count("\n", 0, header.start) if top else 0
    return Layout(delimiter, renamed or headings, header, sample, title_lines)


def is_data(first: Row, rest: Sequence[Row]) -> bool:
    """Whether a cell is a number or a date, or comes again in its column."""
    others = (row.cells for row in rest if row.cells != first.cells)
    return _has_number([first]) or any(
        cell and cell == own for row in others for cell, own in zip(row, first.cells, strict=False)
    )


def _is_like_a_row(header: Row, rest: Sequence[Row], options: SourceOptions) -> bool:
    """Whether it has no word above a column of numbers or dates, or else is data."""
    rest = [row for row in rest if row.filled != options.units_row]
    blanks = {"", *(options.missing or ()), *chain(*(options.missing_by_column or {}).values())}
    columns = zip(header.cells, *(row.cells for row in rest), strict=False)
    filled = ((own, set(cells) - blanks) for own, *cells in columns)
    above = [own for own, cells in filled if cells and all(map(NUMBER_OR_DATE.fullmatch, cells))]
    if above:
        # pandas leaves the name of its index empty.
        is_an_index = above == header.cells[:1] == [""]
        if not is_an_index:
            return all(own in blanks or NUMBER_OR_DATE.fullmatch(own) for own in above)
    return is_data(header, rest)


def _refuse_rows_above(
    label: str, above: Sequence[Row], below: Sequence[Row], width: int, options: SourceOptions
) -> None:
    """Sorting puts a header among the rows, and so does a writer that starts again."""
    fitting = [row for row in above if len(row.cells) == width and not row.filled[0].endswith(":")]
    alike = [
        row
        for row in fitting
        if is_data(row, [*fitting, *below]) and _is_like_a_row(row, below or fitting, options)
    ]
    is_long = len(fitting) > _MOST_TITLE_LINES or len(alike) > _MOST_SPARSE_LINES
    if is_long or any(2 * len(row.filled) > width for row in alike):
        raise InputError(
            f"{label}: what stands above its header looks like rows. Move the header to the top; "
            "or, if that is a title, pass over it with --skip-lines"
        )


def _require_a_title(
    label: str,
    skipped: str,
    delimiter: str,
    names: Sequence[str],
    rows: Sequence[Row],
    options: SourceOptions,
) -> None:
    """A later file may lack the title that `skip_lines` was set for, and would lose its top."""
    keys = [folded(name) for name in names]
    for line in _filled_rows(skipped, delimiter, None):
        own = [folded(cell) for cell in line.cells]
        is_other_header = own != keys and sorted(own) == sorted(keys) and not options.columns
        is_full = len(own) == len(keys) < 2 * len(line.filled)
        if is_other_header or (is_full and _is_like_a_row(line, rows, options)):
            raise InputError(
                f"{label}: `skip_lines` would pass over its header or a row. Give "
                "--skip-lines 0 if this file has no title, or --no-header to pass over those lines"
            )


def _has_number(rows: Sequence[Row]) -> bool:
    return any(NUMBER_OR_DATE.fullmatch(cell) for row in rows[:1] for cell in row.cells)


def _filled_rows(text: str, delimiter: str, skip_lines: int | None) -> Iterator[Row]:
    start = len(text) - len("".join(text.split("\n", skip_lines)[skip_lines:])) if skip_lines else 0
    while start < len(text):
        # A title may hold any quotes. In a row of data, the reader will refuse them.
        end = text.find("\n", start) + 1 or len(text)
        whole = [text[start:end]]
        row = split_row(text, start, delimiter) or Row(start, end, whole, whole)
        start = row.end
        if row.filled:
            yield row


def _usual_width(rows: Sequence[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _fitness(rows: Sequence[Row], keys: set[str]) -> tuple[int, bool, int]:
    """A delimiter is better if it uncovers known names, then if it splits the rows evenly."""
    width = _usual_width(rows)
    known = max((_known(row, keys) for row in rows[:20] if len(row.cells) >= width), default=0)
    # A header may lack the separator that ends each row, or have one more.
    even = sum(len(row.cells) == width or len(row.filled) == width - 1 > 1 for row in rows)
    return known, width > 1, even


def _known(row: Row, keys: set[str]) -> int:
    return len(keys & {folded(cell) for cell in row.cells}) if keys else 0


def _title_rows(rows: Sequence[Row], keys: set[str], width: int) -> int:
    """A title stands above the known names or, failing those, fills few of the columns."""
    for position, row in enumerate(rows):
        if keys and _known(row, keys) == len(keys) and len(row.cells) >= width:
            return position
        if len(row.filled) >= width:
            break
    # pandas leaves the first name empty.
    half = max(len(row.filled) for row in rows if len(row.cells) == width) // 2
    full = (len(row.filled) > half or (width == 2 and any(row.cells[1:])) for row in rows)
    return next(position for position, is_full in enumerate(full) if is_full)


def _by_position(label: str, width: int, wanted: Collection[str]) -> list[str]:
    if wanted and len(wanted) != width:
        raise InputError(
            f"{label} seems to have no header, and has {width} columns where the policy has "
            f"{len(wanted)}; name them with --columns, or pass over a title with --skip-lines"
        )
    return list(wanted) or [""] * width

"""Settles what the top of a file is: its title, its header and a row of units."""

import re
from collections.abc import Collection, Sequence

from liop.owner.drafting import identifiers, names
from liop.owner.drafting.cells import Cells
from liop.owner.reading.delimited import DelimitedText
from liop.owner.reading.layout import NUMBER_OR_DATE, Row, is_data
from liop.owner.reading.options import SourceOptions
from liop.owner.reading.source import Source
from liop.owner.reading.spellings import DOUBTFUL_MARKERS, SURE_MARKERS
from liop.owner.reading.workbook import Sheet
from liop_protocol.errors import InputError

_MARKERS = {"", *SURE_MARKERS, *DOUBTFUL_MARKERS}
_IN_PLACE_OF_A_NUMBER = re.compile(
    r"(?i)[<>≤≥~=]+ ?[\d.,]+|[\d.,]+\+|unk|un(known|available|recorded)|refused|declined|missing"
    r"|pending|tb[acd]|withheld|redacted|not .+"
)


def settle_layout(sources: Collection[Source], told: SourceOptions) -> SourceOptions:
    """The keys of [source] that the files agree on. Raises where a header is in doubt."""
    texts = [source for source in sources if isinstance(source, DelimitedText)]
    for text in texts if told.delimiter is None else ():
        widths = {len(row.cells[0].split()) for row in text.layout.sample}
        # Beside other files, one word above such lines heads a list, as of telephone numbers.
        is_list = texts[1:] and text.layout.header and " " not in text.headings[0]
        is_one_column = is_list or isinstance(text, Sheet)
        if len(text.names) == len(widths) == 1 and widths != {1} and not is_one_column:
            raise InputError(
                f"{text.label}: its columns seem to be separated by spaces; "
                "if so, give --delimiter spaces, and if it has just one, --delimiter tab"
            )
    if told.header is None and not told.columns:
        for text in texts:
            _require_plain_header(text)
    layouts = {_layout_keys(text) for text in texts}
    settled = layouts.pop() if len(layouts) == 1 else SourceOptions()
    repeats = any(len({*map(str.casefold, one.names)}) < len(one.names) for one in sources)
    return settled.overridden_by(SourceOptions(number_repeated_names=repeats or None))


def skipped_hashes(sources: Collection[Source]) -> tuple[str, ...]:
    """Of the skipped lines that are about nobody. From a row's hash, its cells can be guessed."""
    texts = (one for one in sources if isinstance(one, DelimitedText) and one.layout.skipped_words)
    return tuple(sorted({text.layout.skipped_hash for text in texts if _only_names_columns(text)}))


def _only_names_columns(text: DelimitedText) -> bool:
    """With words of the policy's names, or numbers that count up, as 0,1,2 and years do."""
    named = re.findall(r"\w+", " ".join(text.names).casefold())
    rest = [word for word in text.layout.skipped_words if word.casefold() not in named]
    if len(rest) < 2 or not re.fullmatch(r"\d{1,4}", rest[0]):
        return not rest
    return rest == [str(int(rest[0]) + step) for step in range(len(rest))]


def _layout_keys(text: DelimitedText) -> SourceOptions:
    layout = text.layout
    delimiter = None if layout.delimiter == "," or isinstance(text, Sheet) else layout.delimiter
    if layout.header is None:
        return SourceOptions(delimiter=delimiter, columns=tuple(text.names))
    if layout.title_lines and not text.options.columns:
        return SourceOptions(delimiter=delimiter, skip_lines=layout.title_lines, header=True)
    return SourceOptions(delimiter=delimiter)


def _require_plain_header(text: DelimitedText) -> None:
    """A header becomes public, so a person's row must never pass for one."""
    header, sample = text.layout.header, text.layout.sample
    if header is None:
        is_plain = not _standing_out(sample[0], sample[1:])
    else:
        is_plain = not (is_data(header, sample) or _is_like_its_column(header, sample)) and (
            any(map(names.is_familiar, header.cells)) or _differs_from_rows(header, sample)
        )
    if not is_plain:
        raise InputError(
            f"{text.label}: line {text.layout.title_lines + 1} could be a header or data; "
            "say which with --header or --no-header, and pass over a title with --skip-lines"
        )


def _is_like_its_column(first: Row, rest: Sequence[Row]) -> bool:
    """Whether a cell is an identifier, or a name or a numbered thing above others of its kind."""
    for index, cell in enumerate(first.cells):
        below = [row.cells[index] for row in rest if index < len(row.cells)]
        kind = _kind(cell)
        if re.search(identifiers.PERSONAL, cell) or (
            kind and 2 * sum(_kind(one) == kind for one in below) > len(below)
        ):
            return True
    return False


def _kind(cell: str) -> str:
    if re.search(r"\d", cell):
        return re.sub(r"\d+", "0", cell)
    is_name = identifiers.is_full_name(cell) and not names.is_familiar(cell)
    return "name" if is_name else ""


def _differs_from_rows(first: Row, rest: Sequence[Row]) -> bool:
    """One word above numbers may be a person's own, such as `TBD`, if the rest fits in."""
    words = _standing_out(first, rest)
    if len(words) != 1:
        return bool(words)
    if any(names.is_amount(word) or names.is_time(word) for word in words):
        return True
    pairs = [pair for row in rest for pair in zip(first.cells, row.cells, strict=False)]
    # As programs write headers, and as one person's login and rare values may be written.
    if all(re.fullmatch(r"[a-z_]+", cell) for cell in first.cells):
        is_heading = any(map(names.is_usual_heading, first.cells))
        return is_heading and all(cell != below for cell, below in pairs)
    return all(_shape(cell) != _shape(below) for cell, below in pairs if cell not in words)


def _shape(cell: str) -> list[tuple[bool, bool, bool]]:
    return [(word.islower(), word.isupper(), word.isalpha()) for word in cell.split()]


def _standing_out(first: Row, rest: Sequence[Row]) -> set[str]:
    """The words that stand on top of a column of numbers, dates or numbered things."""
    found = set()
    for index, cell in enumerate(first.cells):
        below = [row.cells[index] for row in rest if index < len(row.cells)]
        below = [value for value in below if value not in _MARKERS]
        if cell in _MARKERS or cell in below or NUMBER_OR_DATE.fullmatch(cell) or not below:
            continue
        if _IN_PLACE_OF_A_NUMBER.fullmatch(cell):
            continue
        if re.search(r"\d", cell):
            numbered = sum(bool(NUMBER_OR_DATE.fullmatch(value)) for value in below)
        else:
            numbered = sum(bool(re.search(r"\d", value)) for value in below)
        if numbered >= len(below) - max(len(below) // 10, len(below) > 2):
            found.add(cell)
    return found


def has_units_row(cells: Cells) -> bool:
    """Whether the first row has words above numbers and dates, and nothing else."""
    on_top = "first = 0 AND NOT is_marker"
    filled = [index for index in cells.indexes if cells.share(index, on_top).rows]
    for index in filled:
        digits = cells.share(index, r"regexp_matches(cell, '^\W?\d')", "NOT is_marker")
        is_alone = cells.share(index, on_top).rows == 1
        if not (digits.first_other_row == 0 and digits.is_most and is_alone):
            return False
    # One word alone is as likely a stray one.
    return len(filled) > 1 and all(cells.source.headings)

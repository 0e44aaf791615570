"""Exports that were joined end to end have a header each, perhaps with another order of columns."""

import re
from collections import Counter

from liop.owner.reading.layout import Layout

_PROBES, _TIMES_OF_A_VALUE = 4, 4


class LaterHeaders:
    def __init__(self, layout: Layout) -> None:
        self._mark = layout.delimiter.encode()
        self._ignored = b' ._-"'.replace(self._mark, b"")
        self._names = [*map(self._plain, layout.header.cells if layout.header else layout.headings)]
        # An export of tick boxes has some of its names as values.
        seen = Counter(cell for row in layout.sample for cell in {*map(self._plain, row.cells)})
        self._telling = {name for name in self._names if name and seen[name] < _TIMES_OF_A_VALUE}
        # Looking for a few names is quick.
        named = sorted(self._telling, key=lambda name: (-len(name), name))[:_PROBES]
        probes = (self._mark + name + self._mark for name in named if not name.isdigit())
        self._probes = [re.compile(re.escape(probe)) for probe in probes]

    def line_in(self, block: str, *, is_first: bool) -> int | None:
        """The first line that is a header, counted from 0."""
        text = b"\n" + self._plain(block)
        flat = text.replace(b"\n", self._mark)
        found = (one.start() for probe in self._probes for one in probe.finditer(flat))
        for start in sorted({text.rfind(b"\n", 0, place + 1) for place in found}):
            cells = text[start + 1 : text.find(b"\n", start + 1)].split(self._mark)
            is_row_of_labels = is_first and not start and not self._is_moved(cells)
            if self._is_header(cells) and not is_row_of_labels:
                return text.count(b"\n", 0, start)
        return None

    def _plain(self, text: str) -> bytes:
        return text.lower().encode().translate(None, self._ignored)

    def _is_header(self, cells: list[bytes]) -> bool:
        names = {*self._names} - {b""}
        found = [cell for cell in cells if cell in names]
        has_data = any(re.search(rb"\d", cell) for cell in cells if cell not in names)
        return len(found) == len({*found}) > max(1, len(names) / 2) and not has_data

    def _is_moved(self, cells: list[bytes]) -> bool:
        pairs = zip(cells, self._names, strict=False)
        return any(cell in self._telling and cell != name for cell, name in pairs)

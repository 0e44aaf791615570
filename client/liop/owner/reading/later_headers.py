"""Exports that were joined end to end have a header each, perhaps with another order of columns."""

import re

from liop.owner.reading.layout import Layout, split_row
from liop.owner.reading.source import folded

_PROBES = 3


class LaterHeaders:
    def __init__(self, layout: Layout) -> None:
        self._delimiter = layout.delimiter
        headings = layout.header.cells if layout.header else layout.headings
        self._names = [*map(folded, headings)]
        # Looking for a few names is quick. An export of tick boxes has its names as values.
        values = {folded(cell) for row in layout.sample[:20] for cell in row.cells}
        named = sorted(filter(None, headings), key=lambda one: (folded(one) in values, -len(one)))
        end = rf'(?=[ "]*[\n{re.escape(layout.delimiter)}])'
        self._probes = [
            re.compile(r"[ _-]*".join(map(re.escape, re.split(r"[\s_-]+", one.lower()))) + end)
            for one in named[:_PROBES]
            if one.strip("-_ 0123456789.")
        ]

    def line_in(self, block: str) -> int | None:
        """The first line that is a header, counted from 0."""
        text = block.lower()
        ends = (found.start() for probe in self._probes for found in probe.finditer(text))
        starts = sorted({text.rfind("\n", 0, end) + 1 for end in ends})
        return next((text.count("\n", 0, n) for n in starts if self._is_header(text, n)), None)

    def _is_header(self, text: str, start: int) -> bool:
        row = split_row(text, start, self._delimiter)
        cells, names = [*map(folded, row.cells if row else ())], {*self._names} - {""}
        found = names.intersection(cells)
        is_moved = any(
            one in names and one != own for one, own in zip(cells, self._names, strict=False)
        )
        return len(found) > 1 and (found == names or (is_moved and 2 * len(found) > len(names)))

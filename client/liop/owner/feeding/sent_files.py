"""Knows a file that was fed before, even if it is too short for its rows to show that."""

import contextlib
import os
from collections.abc import Mapping

from liop.owner.ledger_memory import LedgerMemory
from liop.owner.reading.options import Data
from liop_protocol.errors import LiopError
from liop_protocol.keys import digest
from liop_protocol.stored.manifest import Manifest


class SentFiles:
    """A delivery's files, by when they were written. Two days' files may have the same bytes."""

    def __init__(
        self, memory: LedgerMemory, manifest: Manifest, tables: Mapping[str, Data]
    ) -> None:
        from liop.owner.reading.opening import paths_of  # DuckDB is slow to import

        self._memory, self._manifest, self._stamps = memory, manifest, {}
        for name, data in tables.items():
            with contextlib.suppress(OSError):  # reading reports that
                if files := sorted(
                    (one.st_mtime_ns, one.st_size) for one in map(os.stat, paths_of(data))
                ):
                    self._stamps[name] = digest("sent files", repr((name, files)).encode())[
                        :8
                    ].hex()

    def has(self, table: str) -> bool:
        return table in self._stamps and self._memory.was_sent(self._manifest, self._stamps[table])

    def note(self) -> None:
        with contextlib.suppress(LiopError):  # a machine that only feeds may have nowhere to write
            for stamp in self._stamps.values():
                self._memory.note_sent(self._manifest, stamp)

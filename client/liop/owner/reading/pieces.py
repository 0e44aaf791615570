"""Reads a source in pieces of some rows each, so that memory does not grow with it."""

import contextlib
import re
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

import duckdb

from liop.owner.reading.database import Database, connect
from liop.owner.reading.encoding import encode_source
from liop.owner.reading.opening import open_source
from liop.owner.reading.options import Data, NothingKeptError, SourceOptions, Whose
from liop.owner.reading.source import Source, no_rows
from liop_protocol import limits
from liop_protocol.errors import InputError
from liop_protocol.stored.dataset import TableSpec
from liop_protocol.stored.table import Table

PIECE_CELLS = 2_000_000
_COUNT = re.compile(r"(?<!\S)([\d,]+) (?:rows have|row has|(?=of the rows))")


@dataclass(kw_only=True)
class _Piece(Source):
    whole: Source
    first_row: int

    def place(self, row: int) -> str:
        return self.whole.place(self.first_row + row)


def encode_in_pieces(
    data: Data,
    spec: TableSpec,
    pseudonym_key: bytes,
    options: SourceOptions,
    *,
    notes: list[str],
    settled: dict[str, Any],
    whose: Whose | None = None,
) -> Iterator[Table[memoryview]]:
    """As `encode_table` does for a private tool. `notes` are complete after the last piece."""
    rows, found, kept_any = 0, list[str](), False
    with connect() as reading, connect() as staging:
        source = open_source(
            reading,
            data,
            options,
            spec.columns,
            spec.max_rows,
            private=not spec.public,
            whose=whose,
            settled=settled,
        )
        with contextlib.closing(_batches(reading, source)) as batches:
            for batch in batches:
                staging.call(lambda connection: connection.register("piece", batch))  # noqa: B023
                piece = _Piece(
                    source.label,
                    source.headings,
                    "FROM piece",
                    source.options,
                    is_trimmed=source.is_trimmed,
                    whole=source,
                    first_row=rows,
                )
                rows += batch.num_rows
                if options.select and rows > limits.MAX_ROWS:  # where its result is cut off
                    raise InputError(f"a SELECT may give {limits.MAX_ROWS:,} rows at most")
                try:
                    table, own = encode_source(staging, piece, spec, pseudonym_key, private=True)
                except NothingKeptError:
                    found.append(f"{batch.num_rows} of the rows have no person, and are left out")
                    continue
                # Only a whole shard shows how many rows a person has.
                found += [note for note in own if "max_rows_per_person" not in note]
                kept_any = True
                yield table
        source.confirm(rows)
    if not kept_any:
        raise no_rows(source.label, () if rows else source.headings)
    notes += [*source.notes, *_added_up(found)]


def _batches(database: Database, source: Source) -> Generator[Any, None, None]:
    size = max(1, PIECE_CELLS // len(source.headings))
    with database.piping(source.blocks()) if source.blocks else contextlib.nullcontext():
        try:
            reader: Any = database.call(lambda one: one.sql(source.query).to_arrow_reader(size))
            try:
                while (batch := database.call(lambda _: next(reader, None))) is not None:
                    yield batch
            finally:
                reader.close()
                database.run("SELECT 1")  # which ends a query that is under way
        except duckdb.OutOfMemoryException:
            raise
        except (duckdb.Error, OSError) as error:  # Arrow passes DuckDB's errors on as OSError
            raise source.failure(duckdb.Error(str(error))) from None


def _added_up(notes: list[str]) -> Iterator[str]:
    """Each piece has counted its own rows."""
    counts = Counter[tuple[str, str]]()
    for note in notes:
        before, number, after = _COUNT.split(note, 1) if _COUNT.search(note) else (note, "0", "")
        counts[before, after] += int(number.replace(",", ""))
    for (before, after), count in counts.items():
        verb = "" if after.startswith("of the") else "row has" if count == 1 else "rows have"
        yield f"{before}{count:,} {verb}{after}" if count else before

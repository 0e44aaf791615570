"""The default ledger store: records that the enclave authenticates, in SQLite files."""

import sqlite3
from pathlib import Path

from liop_parent import limits
from liop_protocol.errors import LiopError, VerificationError
from liop_protocol.link.parent_calls import AppendRecords, Blob, ReadRecords
from liop_protocol.stored.ledger import GENESIS, record_hash, unauthenticated_entry
from liop_protocol.stored.screened_policy import is_ledger_path

FORMAT = 1

_DAMAGED = "the file is damaged or cut short, or is not a ledger; put back a whole copy"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS records (
    dataset TEXT NOT NULL,
    position INTEGER NOT NULL,
    record BLOB NOT NULL,
    PRIMARY KEY (dataset, position)
)"""
# Checkpoints and kept answers. A release that does not know them can do without, so FORMAT stays.
_BLOBS = "CREATE TABLE IF NOT EXISTS blobs (dataset, name, blob, PRIMARY KEY (dataset, name))"
_FROM = (
    "SELECT position, CAST(record AS BLOB) FROM records "
    "WHERE dataset = ? AND position >= ? ORDER BY position"
)
_LAST_ROWS = """
SELECT ifnull((SELECT max(rowid) FROM records), 0) + ifnull((SELECT max(rowid) FROM blobs), 0)"""


class LedgerFile:
    """Blocking, for one thread at a time. Several processes may share the file."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        was_left_open = Path(f"{path}-wal").exists()
        self._db = sqlite3.connect(path, timeout=20, isolation_level=None, check_same_thread=False)
        try:
            self._check_whole(path, was_left_open)
            self._prepare()
        except (sqlite3.Error, LiopError) as error:
            self._db.close()
            if getattr(error, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
                raise LiopError(_DAMAGED) from None
            raise LiopError(str(error)) from None

    def _check_whole(self, path: Path, was_left_open: bool) -> None:
        """SQLite notices missing pages itself, unless a journal lies beside the file."""
        if path.stat().st_size % self._one("PRAGMA page_size"):
            raise LiopError(_DAMAGED)
        if was_left_open and self._db.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
            raise LiopError(_DAMAGED)

    def _prepare(self) -> None:
        if (found := self._one("PRAGMA user_version")) not in (0, FORMAT):
            raise LiopError(f"the ledger has format {found}; this release reads format {FORMAT}")
        tables = self._db.execute("SELECT name FROM sqlite_master").fetchall()
        if tables and ("records",) not in tables:
            raise LiopError("this database is not a ledger")
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = FULL")
        if not found:
            self._db.execute(_SCHEMA)
            self._db.execute(f"PRAGMA user_version = {FORMAT}")
        self._db.execute(_BLOBS)
        self._checked = self._one("PRAGMA data_version"), self._one(_LAST_ROWS)

    def read(self, dataset: str, start: int) -> list[bytes]:
        page, size = [], 0
        for _, record in self._db.execute(_FROM, (dataset, start)):
            page.append(record)
            size += len(record)
            if size >= limits.LEDGER_PAGE_BYTES:
                break
        return page

    def append(self, dataset: str, start: int, previous: bytes, records: tuple[bytes, ...]) -> bool:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            version = self._one("PRAGMA data_version")
            self._notice_edits(dataset, version)
            tail = self._db.execute(_FROM + " LIMIT 2", (dataset, start - 1)).fetchall()
            found = [(position, record_hash(record)) for position, record in tail]
            if found != ([(start - 1, previous)] if start else []):
                return False
            rows = [(dataset, position, record) for position, record in enumerate(records, start)]
            self._db.executemany("INSERT INTO records VALUES (?, ?, ?)", rows)
            state = version, self._one(_LAST_ROWS)
        self._checked = state
        return True

    def read_blob(self, dataset: str, name: str) -> bytes:
        query = "SELECT CAST(blob AS BLOB) FROM blobs WHERE dataset = ? AND name = ?"
        found = self._db.execute(query, (dataset, name)).fetchone()
        return bytes(found[0] or b"") if found else b""

    def write_blob(self, dataset: str, name: str, blob: bytes) -> None:
        self._db.execute("REPLACE INTO blobs VALUES (?, ?, ?)", (dataset, name, blob))

    def close(self) -> None:
        self._db.close()

    def _notice_edits(self, dataset: str, version: int) -> None:
        """The enclave would notice only at its next start, when more would be lost."""
        checked_version, checked_rows = self._checked
        if version == checked_version or self._one(_LAST_ROWS) > checked_rows:
            return  # nobody else wrote, or another node appended
        previous = GENESIS
        for position, record in self._db.execute(_FROM, (dataset, 0)):
            if unauthenticated_entry(record).previous != previous.hex():
                raise VerificationError(f"the ledger was edited at or before record {position}")
            previous = record_hash(record)

    def _one(self, sql: str) -> int:
        return int(self._db.execute(sql).fetchone()[0] or 0)


class SqliteStore:
    """The node's ledger, and beside it any that the policy's tools name."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._files: dict[str, LedgerFile] = {}

    def read(self, request: ReadRecords) -> list[bytes]:
        return self._file(request.chain.name).read(request.chain.dataset_id.hex(), request.start)

    def append(self, request: AppendRecords) -> bool:
        return self._file(request.chain.name).append(
            request.chain.dataset_id.hex(), request.start, request.previous, request.records
        )

    def read_blob(self, blob: Blob) -> bytes:
        return self._file(blob.chain.name).read_blob(blob.chain.dataset_id.hex(), blob.name)

    def write_blob(self, blob: Blob) -> None:
        self._file(blob.chain.name).write_blob(blob.chain.dataset_id.hex(), blob.name, blob.data)

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def _file(self, chain: str) -> LedgerFile:
        if self._path is None:
            raise LiopError("this parent keeps no ledger; start it with --ledger FILE")
        if chain not in self._files:
            path = self._path.parent / chain if chain else self._path
            if chain and (not is_ledger_path(chain) or path == self._path):
                raise LiopError("a tool's `ledger_path` must name a file beside the node's ledger")
            self._files[chain] = LedgerFile(path)
        return self._files[chain]

"""A checkpoint stands for a run of batches, with their rows merged, so that a start is quick.

Its key derives from the feed's key and the batch before the run, so it opens in that place alone.
It only saves time: where one is missing or does not open, the node reads the batches themselves.
"""

import secrets
from collections.abc import Iterable

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec.structs import replace

from liop_enclave.dataset.live_tables import LiveTable, LiveTables, without_first
from liop_protocol import codec, limits
from liop_protocol.codec import Record
from liop_protocol.keys import derive
from liop_protocol.stored.batch import Bookmark, Mark, Rows
from liop_protocol.stored.padding import padded
from liop_protocol.stored.table import arrays

_SALT_BYTES = 32
_NONCE = bytes(12)  # each key seals one checkpoint


class FeedCheckpoint(Record, frozen=True):
    hashes: bytes  # of the run's batches
    steps: list[Rows]
    last_change: Mark
    bookmarks: list[Bookmark]
    padding: tuple[bytes, ...] = ()


def seal_checkpoint(checkpoint: FeedCheckpoint, feed_key: bytes, after: Mark, size: int) -> bytes:
    """`size` is that of the run's batches, if merging them must not show what was padding."""
    if size:
        checkpoint = padded(checkpoint, size + limits.BOOKMARKS_BYTES)
    salt = secrets.token_bytes(_SALT_BYTES)
    return salt + _cipher(feed_key, after, salt).encrypt(_NONCE, codec.encode(checkpoint), None)


def open_checkpoint(sealed: bytes, feed_key: bytes, after: Mark) -> FeedCheckpoint | None:
    salt, ciphertext = sealed[:_SALT_BYTES], sealed[_SALT_BYTES:]
    try:
        plaintext = _cipher(feed_key, after, salt).decrypt(_NONCE, ciphertext, None)
    except InvalidTag:
        return None
    return codec.decode(plaintext, FeedCheckpoint, "the checkpoint")


def merged(tables: LiveTables, steps: Iterable[Rows]) -> list[Rows]:
    """Fewer batches, which leave the tables as these do."""
    runs: list[list[Rows]] = []
    growing: dict[str, list[Rows]] = {}
    for rows in steps:
        if rows.more or rows.part or not rows.count:
            runs.append([rows])
            growing = {}
        elif rows.table in growing:
            growing[rows.table][0 if rows.replaces else len(growing[rows.table]) :] = [rows]
        else:
            runs.append(growing.setdefault(rows.table, [rows]))
    return [_as_one(tables.table_of(run[0]), run) if run[1:] else run[0] for run in runs]


def _as_one(table: LiveTable, parts: list[Rows]) -> Rows:
    count = sum(part.count for part in parts)
    values, strings = {}, {}
    for name, width in arrays(table.spec).items():
        whole = [memoryview(part.values[name]) for part in parts]
        pieces = without_first(whole, (count - table.kept(count)) * width)
        if table.screened and name in table.screened.texts:
            pieces, strings[name] = table.screened.merge_strings(name, pieces, parts)
        values[name] = b"".join(pieces)
    return replace(parts[0], count=table.kept(count), values=values, strings=strings)


def _cipher(feed_key: bytes, after: Mark, salt: bytes) -> AESGCM:
    return AESGCM(derive(feed_key, "feed checkpoint 1", after.hash, salt))

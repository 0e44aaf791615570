"""Batches: rows that the owner adds to a bundle's table, encrypted, signed and chained.

A delivery is one or more batches, and changes the tables only once its last one is there.
docs/live-data.md has the details.
"""

import hashlib
from typing import Annotated, Literal, TypeVar

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Meta

from liop_protocol import codec, limits
from liop_protocol.codec import Bytes32, Bytes64, Count, Record
from liop_protocol.errors import FormatError, InputError, VerificationError
from liop_protocol.keys import derive, digest, verify_signature

T = TypeVar("T")

FORMAT: Literal[3] = 3
WOULD_DROP_ROWS = (
    "this bundle lacks rows that were fed to the one before it. Stop the feeds, and make the "
    "bundle with `liop fold`; or, to lose those rows, seal it with --drop-fed-rows"
)
SUPERSEDED = (
    "a later bundle has taken this one's place, and has fed rows that this one lacks. Serve the "
    "later one; or, to go without those rows, unlock with --drop-fed-rows"
)

BATCH_NONCE = bytes(12)  # each key seals one batch


class Mark(Record, frozen=True):
    """A place in a bundle's chain of batches. Number 0 is the bundle, with its manifest's hash."""

    number: Count
    hash: Bytes32


class Bookmark(Record, frozen=True):
    """How far a file has been fed, so that another process can go on from there."""

    source: Bytes32
    file: Bytes32
    offset: Count
    inode: bytes = b""
    sample: bytes = b""  # hashes of a few rows, by which an edited file is known


class Rows(Record, frozen=True, kw_only=True):
    """A batch's plaintext. The arrays are laid out as in table.py."""

    table: str = ""  # empty if the dataset has only one
    count: Count
    values: dict[str, bytes]
    strings: dict[str, list[str]] = {}
    # Keeps a delivery's batches together while those of other deliveries come between them.
    delivery: bytes = b""
    # 0 starts a delivery, and abandons an unfinished one of the same name.
    part: Count = 0
    more: bool = False
    # Both count on a delivery's last batch alone. It replaces every table that it has rows for.
    replaces: bool = False
    bookmark: Bookmark | None = None
    empties: bool = False  # no mere padding: its table is replaced, though with no row
    spare: bytes = b""  # how many rows this append leaves free, besides the bundle's spare ones
    padding: tuple[bytes, ...] = ()


class Deliveries:
    """Gathers a chain's batches into deliveries."""

    def __init__(self) -> None:
        self.bookmarks: dict[bytes, Bookmark] = {}
        self._unfinished: dict[bytes, list[Rows]] = {}

    def before(self, rows: Rows) -> list[Rows]:
        most = limits.MAX_UNFINISHED_DELIVERIES
        if rows.part and rows.part != len(self._unfinished.get(rows.delivery, [])):
            raise InputError(f"the batch continues none of the last {most} unfinished deliveries")
        return self._unfinished[rows.delivery] if rows.part else []

    def take(self, rows: Rows) -> list[Rows]:
        """The parts that change a table, if this is a delivery's last one."""
        parts = [*self.before(rows), rows]
        self._unfinished.pop(rows.delivery, None)
        if rows.more:
            _put_last(self._unfinished, rows.delivery, parts, limits.MAX_UNFINISHED_DELIVERIES)
            return []
        if rows.bookmark:
            _put_last(self.bookmarks, rows.bookmark.source, rows.bookmark, limits.MAX_BOOKMARKS)
        return [part for part in parts if part.count or part.empties]


def _put_last(entries: dict[bytes, T], key: bytes, value: T, most: int) -> None:
    entries.pop(key, None)
    entries[key] = value
    if len(entries) > most:
        del entries[next(iter(entries))]


class Header(Record, frozen=True, kw_only=True):
    format: Literal[1, 2, 3]
    manifest_hash: Bytes32
    number: Count
    previous: Bytes32
    salt: Bytes32
    ciphertext_hash: Bytes32


class Batch(Record, frozen=True):
    header: bytes
    signature: Bytes64
    ciphertext: bytes

    @property
    def hash(self) -> bytes:
        return digest("batch", self.header)


class Heartbeat(Record, frozen=True, kw_only=True):
    """The owner's word that `head` was the newest batch. Times are on the enclave's clock."""

    format: Literal[1]
    manifest_hash: Bytes32
    head: Mark
    time_ms: Count
    # By when the next one is due. A feed that stops says so with a time that has passed.
    until_ms: Count


class SignedHeartbeat(Record, frozen=True):
    body: Annotated[bytes, Meta(max_length=limits.MAX_HEARTBEAT_BYTES)]
    signature: Bytes64


def feed_key(data_key: bytes) -> bytes:
    """From one bundle's key, so an image that was denied a later bundle reads no later rows."""
    return derive(data_key, "feed key")


def verify_batch(data: bytes, owner_key: bytes, manifest_hash: bytes) -> tuple[Header, Batch]:
    """The batch, if the owner signed it for this bundle. The caller checks its place."""
    if len(data) > limits.MAX_BATCH_BYTES:
        raise FormatError(f"the batch is over the limit of {limits.MAX_BATCH_BYTES} bytes")
    batch = codec.decode(data, Batch, "the batch")
    verify_signature(owner_key, batch.signature, "batch", batch.header)
    header = codec.decode(batch.header, Header, "the batch's header")
    if header.manifest_hash != manifest_hash:
        raise VerificationError("the batch belongs to another bundle")
    if hashlib.sha256(batch.ciphertext).digest() != header.ciphertext_hash:
        raise VerificationError("the batch's rows are not those that the owner signed")
    return header, batch


def decrypt_rows(header: Header, batch: Batch, key: bytes) -> Rows:
    try:
        plaintext = batch_cipher(key, header.salt).decrypt(BATCH_NONCE, batch.ciphertext, None)
        return codec.decode(plaintext, Rows, "the rows")
    except (InvalidTag, FormatError):  # a parser's message may quote them
        raise FormatError("the batch's rows cannot be read") from None


def verify_heartbeat(data: bytes, owner_key: bytes, manifest_hash: bytes) -> Heartbeat:
    signed = codec.decode(data, SignedHeartbeat, "the heartbeat")
    verify_signature(owner_key, signed.signature, "heartbeat", signed.body)
    heartbeat = codec.decode(signed.body, Heartbeat, "the heartbeat")
    if heartbeat.manifest_hash != manifest_hash:
        raise VerificationError("the heartbeat belongs to another bundle")
    return heartbeat


def batch_cipher(key: bytes, salt: bytes) -> AESGCM:
    return AESGCM(derive(key, "batch key", salt))

"""The bundle: a dataset and its policy, encrypted under a fresh key and signed by the owner.

    "LIOPBNDL" | u16 format | u32 header length | header | chunks

The chunks hold: u32 length of the secrets | each table's u64 rows and u64 people | secrets | each
table's arrays, each with its strings if it has any | each capability's folder | each cube.
"""

import hashlib
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from liop_protocol import codec, limits
from liop_protocol.codec import Bytes32, Count, Record
from liop_protocol.errors import FormatError, VerificationError
from liop_protocol.keys import derive, digest, labelled
from liop_protocol.stored.manifest import Manifest, SignedManifest
from liop_protocol.stored.policy import Draft, Policy, decode_policy
from liop_protocol.stored.table import Table, arrays, has_strings

MAGIC = b"LIOPBNDL"
FORMAT = 3

PREFIX = struct.Struct(">8sHI")
_CHUNK = limits.BUNDLE_CHUNK_BYTES
TAG_BYTES = 16

Buffer = TypeVar("Buffer")


class Readable(Protocol):
    def read(self, size: int, /) -> bytes:
        """Fewer than `size` bytes only at the end."""


class WrappedKey(Record, frozen=True):
    key_arn: str
    ciphertext: bytes


class Header(Record, frozen=True):
    manifest: SignedManifest
    kms: WrappedKey | None = None
    shard: Count = 0


class DynamoTable(Record, frozen=True, kw_only=True):
    """The owner's ledger table, with credentials that the operator never sees."""

    name: str
    region: str
    access_key_id: str
    secret_access_key: str


class Secrets(Record, frozen=True, kw_only=True):
    salt: Bytes32
    policy: bytes
    ledger_key: Bytes32
    string_bytes: dict[str, Count]
    dynamodb: DynamoTable | None = None
    folder_bytes: dict[str, Count] = {}
    cube_bytes: dict[str, Count] = {}
    # For earlier bundles, by their manifests' hashes in hex: how many batches this one takes in.
    # None if it may drop fed rows, as every bundle of format 1 does.
    folded: dict[str, Count] | None = None
    notes: bytes = b""  # for the owner's own tools. The enclave only hands them back
    shard_counts: dict[str, bytes] = {}  # for each private table: each shard's rows, as u64
    spare_rows: dict[str, bytes] = {}  # by table: how many of `max_rows` appending leaves free
    drafts: tuple[Draft, ...] = ()  # of earlier bundles that no node is known to have loaded


@dataclass(frozen=True)
class OpenBundle(Generic[Buffer]):
    manifest: Manifest
    policy: Policy
    secrets: Secrets
    tables: Mapping[str, Table[Buffer]]
    # By capability, laid out as folder.py says.
    folders: Mapping[str, Buffer]
    cubes: Mapping[str, Buffer]


def shard_key(key: bytes, shard: int) -> bytes:
    """A chunk's nonce is its number, so two shards must not share a key."""
    return derive(key, "shard key", shard.to_bytes(4, "big"))


def counts_layout(tables: int) -> struct.Struct:
    """Fixed-width, so that the bundle's size says nothing about the counts."""
    return struct.Struct(">I" + "QQ" * tables)


def read_header(stream: Readable) -> Header:
    prefix = stream.read(PREFIX.size)
    if len(prefix) < PREFIX.size or not prefix.startswith(MAGIC):
        raise FormatError("this is not a bundle")
    _, version, length = PREFIX.unpack(prefix)
    if not 1 <= version <= FORMAT:
        raise FormatError(f"the bundle has format {version}; this release reads up to {FORMAT}")
    if length > limits.MAX_BUNDLE_HEADER_BYTES:
        raise FormatError(f"the bundle's header claims {length} bytes, which is over the limit")
    return codec.decode(stream.read(length), Header, "the bundle's header")


def open_bundle(
    stream: Readable,
    header: Header,
    key: bytes,
    store: Callable[[Iterable[bytes]], Buffer],
) -> OpenBundle[Buffer]:
    """Read what follows the header. `store` turns each column's pieces into a buffer.

    The values still have their padding: skipping it would be quicker than storing rows, and
    whoever feeds the stream could time that and count them.
    """
    manifest = header.manifest.open()
    if header.shard >= len(manifest.data_commitments):
        raise VerificationError("the manifest has no such shard")
    key = key if manifest.format == 1 else shard_key(key, header.shard)
    plain = _Plaintext(_decrypt(stream, key, header.manifest.hash))
    shape = counts_layout(len(manifest.tables))
    length, *counts = shape.unpack(b"".join(plain.take(shape.size)))
    if length > limits.MAX_BUNDLE_HEADER_BYTES:
        raise FormatError("the bundle's counts are over the limits")
    hidden = codec.decode(b"".join(plain.take(length)), Secrets, "the bundle's secrets")
    if digest("policy", hidden.salt, hidden.policy) != manifest.policy_commitment:
        raise VerificationError("the bundle's policy is not the one that the owner signed")
    policy, tables = decode_policy(hidden.policy), {}
    if policy.dataset != manifest.dataset:
        raise VerificationError("the bundle's tables are not those of its manifest")
    for number, (table, spec) in enumerate(policy.tables.items()):
        rows, people = counts[2 * number : 2 * number + 2]
        if not people <= rows <= (spec.max_rows or limits.MAX_ROWS):
            raise FormatError("the bundle's counts are over the limits")
        values, strings = {}, {}
        for name, width in arrays(spec).items():
            values[name] = store(plain.take((spec.max_rows or rows) * width))
            if name in spec.columns and has_strings(spec.columns[name]):
                size = hidden.string_bytes.get(policy.dataset.field(table, name), 0)
                strings[name] = store(plain.take(size))
        tables[table] = Table(rows, people, values, strings)
    folders = {
        name: store(plain.take(hidden.folder_bytes.get(name, 0))) for name in policy.capabilities
    }
    cubes = {name: store(plain.take(hidden.cube_bytes.get(name, 0))) for name in policy.proofs}
    if plain.finish() != manifest.data_commitments[header.shard]:
        raise VerificationError("the bundle's data is not what the owner signed")
    return OpenBundle(manifest, policy, hidden, tables, folders, cubes)


def chunk_nonce(index: int, *, last: bool) -> bytes:
    """The STREAM construction: chunks cannot be moved, dropped or cut off at the end."""
    return index.to_bytes(11, "big") + bytes([last])


def _decrypt(stream: Readable, key: bytes, context: bytes) -> Iterator[bytes]:
    cipher, index, last = AESGCM(key), 0, False
    while not last:
        sealed = stream.read(_CHUNK + TAG_BYTES)
        last = len(sealed) < _CHUNK + TAG_BYTES
        try:
            yield cipher.decrypt(chunk_nonce(index, last=last), sealed, context)
        except InvalidTag:
            raise VerificationError(
                "the bundle does not decrypt: it is damaged, or belongs to another manifest or key"
            ) from None
        index += 1


class _Plaintext:
    """Hands out the decrypted bytes in order, and hashes all of them."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")
        self._hash = hashlib.sha256(labelled("data"))

    def take(self, size: int) -> Iterator[bytes]:
        while size:
            if not self._rest:
                chunk = next(self._chunks, b"")
                if not chunk:
                    raise FormatError("the bundle ends before its last column")
                self._hash.update(chunk)
                self._rest = memoryview(chunk)
            piece, self._rest = self._rest[:size], self._rest[size:]
            size -= len(piece)
            yield bytes(piece)

    def finish(self) -> bytes:
        if self._rest or any(self._chunks):
            raise FormatError("the bundle goes on after its last column")
        return self._hash.digest()

"""Writes the bundle that liop_protocol.stored.bundle describes and opens."""

import hashlib
import itertools
import secrets
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec.structs import replace

from liop.owner.row_noise import spare_by_table
from liop_protocol import codec, limits
from liop_protocol.aws import kms_key_commitment
from liop_protocol.errors import InputError
from liop_protocol.keys import digest, labelled
from liop_protocol.stored import bundle
from liop_protocol.stored.bundle import DynamoTable, Header, Secrets, WrappedKey
from liop_protocol.stored.dictionary import Column
from liop_protocol.stored.manifest import Manifest
from liop_protocol.stored.policy import Capability, Draft, Policy
from liop_protocol.stored.table import Table, arrays, has_strings
from liop_protocol.unmeasured.shard_file import file_start
from liop_protocol.unmeasured.trusted.sealing import Kms, data_key, ledger_key, sign_manifest
from liop_protocol.unmeasured.trusted.secret_key import SecretKey

if TYPE_CHECKING:
    from liop.owner.cubes import SealedCube

Tables = Mapping[str, Table[memoryview]]

_CHUNK = limits.BUNDLE_CHUNK_BYTES


class Sharded(Protocol):
    """Gives each shard's tables when asked, so that they need not all be in memory."""

    count: int

    @property
    def counts(self) -> Mapping[str, Sequence[int]]: ...

    def tables(self, shard: int) -> Tables: ...


@dataclass(frozen=True)
class SealedBundle:
    header: Header
    size_bytes: int
    pieces: Iterator[bytes]


def as_sealed(policy: Policy) -> Policy:
    """Without what speaks of the owner's machine, or of the values in a forbidden column."""
    tables = {
        name: replace(
            spec, columns={field: _public_part(one) for field, one in spec.columns.items()}
        )
        for name, spec in policy.tables.items()
    }
    pathless = {
        name: Capability(description=capability.description)
        for name, capability in policy.capabilities.items()
    }
    dataset = replace(policy.dataset, tables=tables)
    return replace(policy, dataset=dataset, source={}, table_sources={}, capabilities=pathless)


def _public_part(column: Column) -> Column:
    """An owner who forbids a drafted column may leave its list or its range in the file."""
    if not column.forbidden:
        return column
    return replace(column, values=(), min=None, max=None, typical=None)


def seal_bundle(
    tables: Tables,
    policy: Policy,
    owner: SecretKey,
    version: int,
    *,
    kms: Kms | None = None,
    dynamodb: DynamoTable | None = None,
    folders: Mapping[str, memoryview] | None = None,
    folded: dict[str, int] | None = None,
    notes: bytes = b"",
    shards: Sharded | None = None,
    drafts: Sequence[Draft] = (),
) -> SealedBundle:
    """With `shards`, `tables` are only the public ones, and `policy` is that of one shard."""
    if kms and not dynamodb:
        raise InputError(
            "KMS needs the DynamoDB ledger: the operator could restart the enclave on an old "
            "SQLite file, and every budget would refill"
        )
    folders = folders or {}
    if folders.keys() != policy.capabilities.keys():
        raise InputError("each capability of the policy needs its folder")
    described = {name: capability.description for name, capability in policy.capabilities.items()}
    policy = as_sealed(policy)
    strings = _strings(tables, policy)
    cubes = _cubes(tables, policy)
    hidden = Secrets(
        salt=secrets.token_bytes(32),
        policy=codec.encode(policy),
        ledger_key=ledger_key(owner, policy.dataset.name),
        string_bytes={field: len(text) for field, text in strings.items()},
        dynamodb=dynamodb,
        folder_bytes={name: len(folder) for name, folder in folders.items()},
        cube_bytes={name: len(cube.data) for name, cube in cubes.items()},
        folded=folded,
        notes=notes,
        shard_counts={
            name: struct.pack(f"<{len(rows)}Q", *rows)
            for name, rows in (shards.counts if shards else {}).items()
        },
        spare_rows=spare_by_table(policy, shards.count if shards else 1),
        drafts=tuple(drafts),
    )

    def parts(shard: int) -> Iterator[memoryview]:
        yield from _plaintext(shards.tables(shard) if shards else tables, strings, policy, hidden)
        yield from (folders[name] for name in described)
        yield from (cube.data for cube in cubes.values())

    numbers = range(shards.count if shards else 1)
    commitments, sizes = zip(*(_commitment(parts(shard)) for shard in numbers), strict=True)
    manifest = Manifest(
        format=2,
        owner_key=owner.public_bytes,
        dataset=policy.dataset,
        dataset_version=version,
        tools={name: tool.public() for name, tool in policy.tools.items()},
        budget=policy.budget,
        draft=policy.draft,
        ledger="dynamodb" if dynamodb else "sqlite",
        policy_commitment=digest("policy", hidden.salt, hidden.policy),
        data_commitments=commitments,
        kms_key_commitment=kms_key_commitment(kms.key_arn) if kms else None,
        capabilities=described,
        proofs=policy.proofs,
        cube_digests={name: cube.digests for name, cube in cubes.items()},
    )
    signed = sign_manifest(manifest, owner)
    if len(signed.body) > limits.MAX_MANIFEST_BYTES:
        raise InputError(f"the policy's public part is over {limits.MAX_MANIFEST_BYTES} bytes")
    key = data_key(owner, signed)
    header = Header(signed, WrappedKey(kms.key_arn, kms.wrap(key, signed.hash)) if kms else None)
    start = file_start(header)
    size = len(start) + sum(one + (one // _CHUNK + 1) * bundle.TAG_BYTES for one in sizes)
    chunks = (
        _encrypt(b"" if n else start, parts(n), bundle.shard_key(key, n), signed.hash)
        for n in numbers
    )
    return SealedBundle(header, size, itertools.chain.from_iterable(chunks))


def _cubes(tables: Tables, policy: Policy) -> "dict[str, SealedCube]":
    if not policy.proofs:
        return {}
    from liop.owner.cubes import seal_cubes  # NumPy is slow to import

    return seal_cubes(tables, policy)


def _commitment(parts: Iterator[memoryview]) -> tuple[bytes, int]:
    """And how many bytes it covers."""
    state, size = hashlib.sha256(labelled("data")), 0
    for part in parts:
        state.update(part)
        size += len(part)
    return state.digest(), size


def _strings(tables: Tables, policy: Policy) -> dict[str, memoryview]:
    """No private tool reads a private table's strings, and their size would show its rows."""
    return {
        policy.dataset.field(table, name): (
            tables[table].strings[name]
            if spec.public or policy.has_mode("screened")
            else memoryview(b"[]")
        )
        for table, spec in policy.tables.items()
        for name, column in spec.columns.items()
        if has_strings(column)
    }


def _plaintext(
    tables: Tables, strings: dict[str, memoryview], policy: Policy, hidden: Secrets
) -> Iterator[memoryview]:
    encoded = codec.encode(hidden)
    counts = [n for name in policy.tables for n in (tables[name].rows, tables[name].people)]
    yield memoryview(bundle.counts_layout(len(policy.tables)).pack(len(encoded), *counts) + encoded)
    zeros = memoryview(bytes(_CHUNK))
    for table, spec in policy.tables.items():
        rows = tables[table].rows
        if rows > (spec.max_rows or rows):
            raise InputError(f"the table {table} has more rows than its `max_rows`")
        for name, width in arrays(spec).items():
            yield tables[table].values[name][: rows * width]
            padding = ((spec.max_rows or rows) - rows) * width
            yield from (zeros[: padding - done] for done in range(0, padding, _CHUNK))
            if (field := policy.dataset.field(table, name)) in strings:
                yield strings[field]


def _encrypt(
    start: bytes, parts: Iterable[memoryview], key: bytes, context: bytes
) -> Iterator[bytes]:
    yield start
    cipher, chunk, index = AESGCM(key), bytearray(), 0
    for part in parts:
        while part:
            room = _CHUNK - len(chunk)
            chunk += part[:room]
            part = part[room:]
            if len(chunk) == _CHUNK:
                yield cipher.encrypt(bundle.chunk_nonce(index, last=False), chunk, context)
                chunk.clear()
                index += 1
    yield cipher.encrypt(bundle.chunk_nonce(index, last=True), chunk, context)

"""The manifest: a policy's public part and the dataset's version, signed by the owner."""

import functools
from typing import Annotated, Any, Literal

from msgspec import Meta

from liop_protocol import codec, limits
from liop_protocol.codec import Bytes32, Bytes64, Count, Record
from liop_protocol.keys import digest, verify_signature
from liop_protocol.stored.dataset import Dataset, Name, TableSpec, with_tables
from liop_protocol.stored.dictionary import Column, Description
from liop_protocol.stored.policy import Budget, CubeSpec, Draft, PublicTool

LedgerKind = Literal["sqlite", "dynamodb"]


class Manifest(Record, frozen=True, kw_only=True, dict=True):
    format: Literal[1, 2]
    owner_key: Bytes32
    dataset: Dataset
    dataset_version: Count
    tools: dict[Name, PublicTool]
    budget: Budget
    draft: Draft | None = None
    ledger: LedgerKind
    # Both are salted with a secret, so they confirm no guess about the policy or the rows.
    policy_commitment: Bytes32
    # One for each shard. With several, a private table's `max_rows` is that of each.
    data_commitments: Annotated[tuple[Bytes32, ...], Meta(min_length=1)]
    kms_key_commitment: Bytes32 | None = None
    capabilities: dict[Name, Description] = {}
    proofs: dict[Name, CubeSpec] = {}
    cube_digests: dict[Name, tuple[Bytes32, ...]] = {}  # of each layer's commitments

    @property
    def shards(self) -> tuple[bytes, ...]:
        return self.data_commitments if len(self.data_commitments) > 1 else ()

    @property
    def tables(self) -> dict[str, TableSpec]:
        return self.dataset.tables

    @property
    def columns(self) -> dict[str, Column]:
        return self.dataset.columns

    @functools.cached_property
    def dataset_id(self) -> bytes:
        return dataset_id(self.owner_key, self.dataset.name)

    def has_mode(self, mode: str) -> bool:
        return any(tool.mode == mode for tool in self.tools.values())


class SignedManifest(Record, frozen=True, dict=True):
    body: Annotated[bytes, Meta(max_length=limits.MAX_MANIFEST_BYTES)]
    signature: Bytes64

    @functools.cached_property
    def hash(self) -> bytes:
        return digest("manifest", self.body)

    def open(self) -> Manifest:
        """The manifest, if the key that it names signed it. The caller decides whose that is."""
        raw = codec.decode(self.body, dict[str, Any], "the manifest")
        if raw.get("format") == 1:
            raw["data_commitments"] = [raw.pop("data_commitment", None)]
        manifest = codec.convert(with_tables(raw), Manifest, "the manifest")
        verify_signature(manifest.owner_key, self.signature, "manifest", self.body)
        return manifest


def dataset_id(owner_key: bytes, name: str) -> bytes:
    """The same for every version, so that sealing again refills no budget."""
    return digest("dataset id", owner_key, name.encode())

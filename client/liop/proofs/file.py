"""The proof as a file."""

import json
from typing import Any, Literal, Self

import msgspec

from liop import limits
from liop.disk import kinds, outputs
from liop.disk.files import PathLike, read_bytes
from liop_protocol.codec import Record
from liop_protocol.errors import FormatError
from liop_protocol.proofs.question import Bound
from liop_protocol.stored.manifest import SignedManifest


class Proof(Record, frozen=True, kw_only=True):
    """It holds the query and the answer in clear. Believe it only through `verify_proof`."""

    liop_proof: Literal[1]
    sql: str
    result: list[dict[str, Any]]
    cube: str
    # For each series of the query: its noised totals, and the most that each is off.
    totals: list[list[int]]
    bounds: list[Bound]
    manifest: SignedManifest
    # Each cell's, for each layer that the query reads, in the layers' order.
    commitments: list[bytes]
    proof: bytes

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        _refuse_many_values(text)
        try:
            written = json.loads(text, object_pairs_hook=_without_repeats)
            proof = msgspec.convert(written, cls)
            is_plain = msgspec.json.decode(msgspec.json.encode(proof)) == written
        except (msgspec.MsgspecError, ValueError, OverflowError, RecursionError) as error:
            raise FormatError(f"this is not a proof of version 1: {str(error)[:200]!a}") from None
        if not is_plain:
            raise FormatError("the proof has a value that is not in its one valid form")
        return proof

    @classmethod
    def load(cls, path: PathLike) -> Self:
        return cls.from_json(read_bytes(path, limits.MAX_PROOF_FILE_BYTES))

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode() + "\n"

    def save(self, path: PathLike) -> None:
        outputs.write(path, kinds.PROOF, self.to_json())

    def __repr__(self) -> str:
        return f"<Proof of {self.sql!r}>"


def _refuse_many_values(text: str | bytes) -> None:
    """Before any is built. One of these marks comes before each value, and base64 has none."""
    marks = map(text.count, ",[{") if isinstance(text, str) else map(text.count, b",[{")
    if sum(marks) > (most := limits.MAX_PROOF_FILE_VALUES):
        raise FormatError(f"the proof has more than {most:,} values")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Otherwise a reader might see one `result`, and the verifier another."""
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("an object has a key twice")
    return found

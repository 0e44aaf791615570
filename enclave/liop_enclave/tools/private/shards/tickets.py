"""What enclaves of one bundle say to each other. Holding its data key is what vouches for them."""

import secrets

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from liop_protocol import codec
from liop_protocol.codec import Count, Record
from liop_protocol.errors import VerificationError
from liop_protocol.keys import derive
from liop_protocol.session.messages import ReadArray
from liop_protocol.stored.batch import Mark

_SALT_BYTES = 32
_NONCE = bytes(12)  # each key seals one message
SEALING_BYTES = _SALT_BYTES + 16


class ScanOrder(Record, frozen=True, tag="scan"):
    plan: bytes
    epsilon: float
    delta: float | None


class Ticket(Record, frozen=True, kw_only=True):
    """Issued only once a scan is paid for, or for a read by the owner."""

    batch: Mark
    expires_ms: Count
    task: ScanOrder | ReadArray


def ticket_id(sealed: bytes) -> bytes:
    """Random, and part of the ticket's key, so a copy under another id does not open."""
    return sealed[:_SALT_BYTES]


class Seals:
    def __init__(self, data_key: bytes, manifest_hash: bytes) -> None:
        self._key = derive(data_key, "shard messages 1", manifest_hash)

    def seal_ticket(self, ticket: Ticket) -> bytes:
        return self._seal(codec.encode(ticket), "ticket")

    def open_ticket(self, sealed: bytes) -> Ticket:
        return codec.decode(self._open(sealed, "ticket"), Ticket, "the ticket")

    def seal_partial(self, partial: bytes, ticket: bytes, shard: int) -> bytes:
        """Under a key of its own each time, since a replica may answer the same ticket."""
        return self._seal(partial, "partial", ticket_id(ticket), shard.to_bytes(8, "big"))

    def open_partial(self, sealed: bytes, ticket: bytes, shard: int) -> bytes:
        return self._open(sealed, "partial", ticket_id(ticket), shard.to_bytes(8, "big"))

    def _seal(self, plaintext: bytes, label: str, *context: bytes) -> bytes:
        salt = secrets.token_bytes(_SALT_BYTES)
        cipher = AESGCM(derive(self._key, label, salt, *context))
        return salt + cipher.encrypt(_NONCE, plaintext, None)

    def _open(self, sealed: bytes, label: str, *context: bytes) -> bytes:
        cipher = AESGCM(derive(self._key, label, sealed[:_SALT_BYTES], *context))
        try:
            return cipher.decrypt(_NONCE, sealed[_SALT_BYTES:], None)
        except InvalidTag:
            raise VerificationError(f"the {label} is not genuine, or belongs elsewhere") from None

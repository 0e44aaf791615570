"""Looks where a node's ledgers end, so that no older copy of them can pass afterwards."""

import contextlib
from collections.abc import Iterator

from liop.connection.profile import Profile
from liop.connection.sessions import Session
from liop.connection.trust import require_same
from liop.owner.ledger_memory import LedgerMemory, RewoundLedgerError, rewound
from liop_protocol.errors import RefusedError, Rule
from liop_protocol.session.messages import AskHeads
from liop_protocol.stored.ledger import SeenHead
from liop_protocol.stored.receipt import Head
from liop_protocol.unmeasured.trusted.receipt_signature import verify_signed


class Lookout:
    """With `afresh`, what was seen before does not count."""

    def __init__(self, profile: Profile, memory: LedgerMemory) -> None:
        self._profile, self._memory = profile, memory

    def seen(self, afresh: bool) -> dict[str, SeenHead]:
        known = None if afresh else self._memory.recall(self._profile.dataset)
        return known.heads if known else {}

    async def look(self, session: Session, afresh: bool = False) -> list[Head]:
        """The ledgers' heads, which the enclave signs only if they follow from the known ones."""
        with self.explaining_rewind(afresh):
            signed, _ = await session.ask(AskHeads(self.seen(afresh)), list[bytes])
        heads = [_verified(session, head) for head in signed]
        seen = {head.chain: SeenHead(head.length, head.hash) for head in heads}
        self._memory.remember(session.manifest, seen, afresh=afresh)
        return heads

    @contextlib.contextmanager
    def explaining_rewind(self, afresh: bool) -> Iterator[None]:
        try:
            yield
        except RefusedError as error:
            if error.rule is not Rule.LEDGER_REWOUND:
                raise
            finding = f"for {self._profile.dataset} at {self._profile.address}, {error}"
            if afresh:
                raise RewoundLedgerError(f"{finding}; restart the enclave first") from None
            raise rewound(finding) from None


def _verified(session: Session, signed_head: bytes) -> Head:
    head = verify_signed(session.attested.statement.receipt_key, signed_head, Head)
    require_same(
        session=(head.statement_hash, session.attested.statement_hash),
        dataset=(head.dataset_id, session.manifest.dataset_id),
    )
    return head

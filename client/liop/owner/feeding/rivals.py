"""Notices other feeds' batches, which may have brought the people of a delivery on its way."""

from collections.abc import Callable

from liop.owner.feeding.chain import BatchChain
from liop.owner.tables import Read


class Rivals:
    """For one source. It goes by batches, which the operator sees, and never by their rows."""

    def __init__(self, chain: BatchChain, look_again: Callable[[Read], None]) -> None:
        self._look_again = look_again
        self._bundle, self._batches = chain.signed_manifest.hash, chain.position.head.number

    def note_own_batch(self) -> None:
        self._batches += 1

    def check(self, chain: BatchChain, read: Read) -> None:
        """Before a delivery's last batch, which the node takes only if no other has come since."""
        now = chain.signed_manifest.hash, chain.position.head.number
        if now != (self._bundle, self._batches):
            self._look_again(read)
            self._bundle, self._batches = now

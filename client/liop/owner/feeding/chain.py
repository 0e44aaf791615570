"""What a feed knows of the bundle in service, and of its batches."""

import time
from dataclasses import dataclass
from typing import cast

from liop.connection.sessions import Session
from liop.owner.feeding import claims
from liop.owner.notes import Notes, decode_notes
from liop_protocol.session.messages import AskFeed, FeedPosition
from liop_protocol.stored.batch import Bookmark, Mark
from liop_protocol.stored.manifest import Manifest, SignedManifest


@dataclass
class BatchChain:
    """One bundle's batches, as far as we know them."""

    signed_manifest: SignedManifest
    manifest: Manifest
    notes: Notes | None
    position: FeedPosition
    learned_at: float
    is_remembered: bool = False
    # The newest head that a heartbeat's reply named, which may be another feed's work.
    heard_head: Mark | None = None

    @property
    def newest_head(self) -> Mark:
        own, heard = self.position.head, self.heard_head
        return heard if heard and heard.number > own.number else own

    @property
    def bookmarks(self) -> dict[bytes, Bookmark]:
        """The newest last."""
        own = {one.source: one for one in self.position.bookmarks if one.source != claims.SOURCE}
        sealed = self.notes.bookmarks if self.notes else ()
        return {one.source: one for one in sealed if one.source not in own} | own

    def gained_since(self, bookmark: Bookmark, table: str) -> bytes:
        """Hashes of rows that a seal has brought since this file was last fed."""
        is_renewed = any(one.source == bookmark.source for one in self.position.bookmarks)
        followed = self.notes.followed.get(table) if self.notes else None
        return followed.gained if followed and not is_renewed else b""

    def learn(self, position: FeedPosition) -> None:
        self.position, self.learned_at = position, time.monotonic()


async def find_chain(session: Session) -> BatchChain:
    manifest, signed = session.manifest, session.attested.statement.manifest
    position, _ = await session.ask(AskFeed(), FeedPosition)
    notes = decode_notes(position.notes)
    return BatchChain(cast(SignedManifest, signed), manifest, notes, position, time.monotonic())

"""A shard's side of a ticket: it runs each one once, and returns only ciphertext."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field

from liop_enclave.data.version import Version
from liop_enclave.dataset.feed import Feed
from liop_enclave.dataset.shards.tables import ShardTables
from liop_enclave.tools.private.engine import admit
from liop_enclave.tools.private.shards import sums
from liop_enclave.tools.private.shards.tickets import ScanOrder, Seals, Ticket, ticket_id
from liop_enclave.tools.private.tool import PrivateMode
from liop_enclave.workers import Pool
from liop_protocol import codec
from liop_protocol.errors import RefusedError, VerificationError
from liop_protocol.link.frames import Call, Fault, FaultError, Method
from liop_protocol.link.shard_calls import MOVED_ON, PARTIAL_PIECE_BYTES, RunTicket, WritePiece
from liop_protocol.privacy_cost import Cost
from liop_protocol.session.array_page import ArrayPage
from liop_protocol.session.messages import ReadArray
from liop_protocol.stored.dataset import Dataset
from liop_protocol.stored.plan import decode_plan
from liop_protocol.stored.table import arrays


@dataclass
class TicketServer:
    number: int
    dataset: Dataset
    seals: Seals
    feed: Feed
    tables: ShardTables
    mode: PrivateMode
    pool: Pool
    parent: Call
    now_ms: Callable[[], int]
    _seen: set[bytes] = field(default_factory=set)
    _expiries: list[tuple[int, bytes]] = field(default_factory=list)  # a heap

    async def run(self, body: bytes) -> None:
        """The parent reads what this raises, so all of it follows from public facts."""
        try:
            request = codec.decode(body, RunTicket, "the call")
            ticket = self.seals.open_ticket(request.ticket)
        except VerificationError as error:
            raise FaultError(Fault.BAD_REQUEST, str(error)) from None
        self._punch(ticket_id(request.ticket), ticket.expires_ms)
        try:
            partial = await self._work(ticket)
        except RefusedError as error:
            raise FaultError(Fault.FAILED, f"the shard refuses, by the rule {error.rule}") from None
        sealed = self.seals.seal_partial(partial, request.ticket, self.number)
        for start in range(0, len(sealed), PARTIAL_PIECE_BYTES):
            piece = WritePiece(request.handle, sealed[start : start + PARTIAL_PIECE_BYTES])
            await self.parent(Method.PARTIAL_WRITE, codec.encode(piece))

    def _punch(self, name: bytes, expires_ms: int) -> None:
        now = self.now_ms()
        if now > expires_ms:
            raise FaultError(Fault.BAD_REQUEST, "the ticket has expired")
        if name in self._seen:
            raise FaultError(Fault.BAD_REQUEST, "this enclave has run the ticket before")
        while self._expiries and self._expiries[0][0] < now:
            self._seen.remove(heapq.heappop(self._expiries)[1])
        self._seen.add(name)
        heapq.heappush(self._expiries, (expires_ms, name))

    async def _work(self, ticket: Ticket) -> bytes:
        if self.feed.head.number < ticket.batch.number:
            await self.feed.look()
        version = await self.tables.own(ticket.batch)
        if version is None:
            is_ahead = self.tables.batch.number > ticket.batch.number
            raise FaultError(Fault.FAILED, MOVED_ON if is_ahead else "the shard lacks that batch")
        if isinstance(ticket.task, ScanOrder):
            return await self._scan(ticket.task, version)
        return codec.encode(self._page(ticket.task, version))

    async def _scan(self, scan: ScanOrder, version: Version) -> bytes:
        cost = Cost(scan.epsilon, scan.delta)
        question = await admit(decode_plan(scan.plan), cost, self.dataset, self.pool)
        engine = await self.mode.engine(version)
        return await engine.scan(question, sums.add_cells, is_noised=False)

    def _page(self, request: ReadArray, version: Version) -> ArrayPage:
        table = version.tables[request.table]
        found = (table.strings if request.strings else table.values)[request.name]
        width = arrays(self.dataset.tables[request.table])[request.name]
        used = found.size if request.strings else table.rows * width
        return ArrayPage.of(found.view(), request.start, used, version.batch)

"""The enclave that holds the session: it requires one partial from each shard, and noises once."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from liop_enclave.tools.private import deadline
from liop_enclave.tools.private.engine import Question
from liop_enclave.tools.private.shards import sums
from liop_enclave.tools.private.shards.tickets import SEALING_BYTES, ScanOrder, Seals, Ticket
from liop_protocol import codec, limits
from liop_protocol.errors import RefusedError, Rule, UnavailableError, VerificationError
from liop_protocol.link.frames import Call, Method
from liop_protocol.link.shard_calls import TICKET_SECONDS, Arrival, Roll, SendTicket
from liop_protocol.session.messages import ReadArray
from liop_protocol.stored.batch import Mark
from liop_protocol.stored.manifest import Manifest
from liop_protocol.stored.plan import NoisedTotals

T = TypeVar("T")

_MOST_NAMED = 8
_MOST_WAITING_BYTES = 16 * limits.MIB
_NO_SCHEDULER = "the node cannot reach the scheduler of its shards"
# For adding one partial. Sums of long integers take longer if their top cells are not zero.
_ADDING_SECONDS, _ADDING_BYTE_SECONDS = 5e-4, 2e-8


class ShardsError(RefusedError):
    def __init__(self, message: str, *, moved_on: bool = False) -> None:
        super().__init__(Rule.INTERNAL, message)
        self.moved_on = moved_on  # on the parent's word alone


@dataclass(frozen=True)
class Fleet:
    """All the shards, as of one batch."""

    manifest: Manifest
    seals: Seals
    parent: Call
    now_ms: Callable[[], int]
    batch: Mark

    async def call_the_roll(self) -> None:
        """Spares an honest operator's analysts a charge. Nothing rests on its answer."""
        roll = codec.encode(Roll(self.manifest.dataset_version))
        present = await self._call(Method.SHARD_ROLL, roll, set[int])
        if absent := set(range(len(self.manifest.shards))) - present:
            raise ShardsError(f"no node holds {self._named(absent)}")

    async def answer(self, question: Question) -> NoisedTotals:
        # A caller who could cut it short would learn how long adding or noising had taken.
        return await asyncio.shield(self._answer(question))

    async def _answer(self, question: Question) -> NoisedTotals:
        kernel, cost, shards = question.kernel, question.release.cost, len(self.manifest.shards)
        sizes = deadline.public_sizes(self.manifest.dataset)
        size, people = kernel.compiled.totals_bytes, sum(sizes.values())
        release = sums.WideRelease(kernel.plan, cost, shards * people)
        scan = ScanOrder(codec.encode(kernel.plan), cost.epsilon, cost.delta)
        # Which shards share a part must not matter, so each part takes as many as always fit.
        per_part, came = max(1, sums.PEOPLE_PER_PART // people), list[bytes]()
        parts: list[bytes] = []

        async def add_up() -> None:
            seconds = _ADDING_SECONDS + len(came) * size * _ADDING_BYTE_SECONDS
            async with deadline.held_for(seconds * deadline.slowness()):
                came[:] = [await deadline.busy_for(seconds / 2, lambda: sums.add_cells(came))]

        count = 0
        async for partial in self.ask(scan, range(shards), size):
            came.append(partial)
            count += 1
            is_full = count % per_part == 0 or count == shards
            if len(came) > 1 and (is_full or len(came) * size > _MOST_WAITING_BYTES):
                await add_up()
            if is_full:
                parts.append(came.pop())
        no_rows = {one.table: 0 for one in kernel.plan.inputs}
        seconds = deadline.answer_seconds(kernel, no_rows, len(parts))
        async with deadline.held_for(seconds * deadline.slowness()):
            busy = deadline.release_seconds(kernel, len(parts)) * deadline.slowness()
            return await deadline.busy_for(busy, lambda: release.noised(parts))

    async def ask(
        self, task: ScanOrder | ReadArray, shards: Iterable[int], most_bytes: int
    ) -> AsyncIterator[bytes]:
        """Yields exactly one partial from each of `shards`, or raises."""
        expires_ms, owing = self.now_ms() + 1000 * TICKET_SECONDS, set(shards)
        ticket = self.seals.seal_ticket(Ticket(batch=self.batch, expires_ms=expires_ms, task=task))
        handle, sealed = secrets.token_bytes(16), bytearray()
        sending = SendTicket(handle, self.manifest.dataset_version, tuple(sorted(owing)), ticket)
        await self._call(Method.TICKET_SEND, codec.encode(sending), bool)
        while owing:
            arrival = await self._call(Method.PARTIAL_READ, handle, Arrival)
            sealed += arrival.data
            if arrival.kind in ("failed", "moved_on") or self.now_ms() > expires_ms:
                silent = self._named({arrival.shard} & owing or owing)
                raise ShardsError(f"{silent} did not answer", moved_on=arrival.kind == "moved_on")
            if len(sealed) > most_bytes + SEALING_BYTES:
                raise ShardsError("the scheduler or a parent brought a partial that is too long")
            if arrival.kind == "last":
                yield self._open(bytes(sealed), ticket, arrival.shard, owing)
                owing.remove(arrival.shard)
                sealed.clear()

    def _open(self, sealed: bytes, ticket: bytes, shard: int, owing: set[int]) -> bytes:
        if shard not in owing:
            raise ShardsError("the scheduler or a parent brought a partial that was not owed")
        try:
            return self.seals.open_partial(sealed, ticket, shard)
        except VerificationError:
            raise ShardsError(
                f"the scheduler or a parent brought a partial that is not {self._named({shard})}'s "
                "answer to this request"
            ) from None

    async def _call(self, method: Method, body: bytes, shape: type[T]) -> T:
        try:
            return codec.decode(await self.parent(method, body), shape, "the parent's reply")
        except (UnavailableError, VerificationError):
            raise ShardsError(_NO_SCHEDULER) from None

    @staticmethod
    def _named(shards: set[int]) -> str:
        numbers = ", ".join(map(str, sorted(shards)[:_MOST_NAMED]))
        others = f" and {len(shards) - _MOST_NAMED} more" * (len(shards) > _MOST_NAMED)
        return f"shard{'s' * (len(shards) > 1)} {numbers}{others}"

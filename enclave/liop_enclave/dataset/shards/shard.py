"""This enclave as one of the shards. To the request path, it is a private tool like any other."""

import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Self, TypeVar

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.data.version import Version
from liop_enclave.dataset.feed import Feed
from liop_enclave.dataset.shards.serving import TicketServer
from liop_enclave.dataset.shards.tables import ShardTables
from liop_enclave.tools.interface import AdmittedQuery, AdmittedWatchdog, Output, Paid
from liop_enclave.tools.private.deadline import public_sizes
from liop_enclave.tools.private.shards.asking import Fleet, ShardsError
from liop_enclave.tools.private.shards.sums import PEOPLE_PER_PART
from liop_enclave.tools.private.shards.tickets import Seals
from liop_enclave.tools.private.tool import PrivateMode
from liop_enclave.workers import Pool
from liop_protocol import codec, limits
from liop_protocol.errors import RefusedError, Rule
from liop_protocol.link.frames import Call
from liop_protocol.session.array_page import ArrayPage
from liop_protocol.session.messages import Query, ReadArray
from liop_protocol.stored.bundle import Header, OpenBundle
from liop_protocol.stored.plan import decode_plan
from liop_protocol.stored.policy import Tool
from liop_protocol.stored.table import arrays

T = TypeVar("T")

_MOST_TICKETS = 3
_FREE = "Nothing was charged"


class Shard:
    def __init__(
        self,
        bundle: OpenBundle[SharedBuffer],
        header: Header,
        data_key: bytes,
        feed: Feed,
        parent: Call,
        now_ms: Callable[[], int],
    ) -> None:
        """`feed` must not have read any batch yet."""
        if bundle.policy.has_mode("screened"):
            raise RefusedError(Rule.BAD_REQUEST, "a screened tool cannot run on shards")
        self._policy, self._number, self._feed = bundle.policy, header.shard, feed
        self._tables = feed.table = ShardTables(bundle, header.shard, feed.head)
        people = len(bundle.manifest.shards) * sum(public_sizes(bundle.policy.dataset).values())
        self._is_wide = people >= PEOPLE_PER_PART
        seals = Seals(data_key, header.manifest.hash)
        self._fleet = Fleet(bundle.manifest, seals, parent, now_ms, feed.head)

    async def start(self, pool: Pool) -> Self:
        fleet, version = self._fleet, await self._tables.own(self._tables.batch)
        if version is None:
            raise RefusedError(Rule.INTERNAL, "the shard's rows changed while it was loading")
        self._mode = await PrivateMode.create(self._policy, version, pool)
        self._mode.answers = self._fleet_at
        self._server = TicketServer(
            self._number,
            self._policy.dataset,
            fleet.seals,
            self._feed,
            self._tables,
            self._mode,
            pool,
            fleet.parent,
            fleet.now_ms,
        )
        return self

    async def run_ticket(self, body: bytes) -> bytes:
        await self._server.run(body)
        return b""

    async def call_the_roll(self) -> None:
        with _adding(_FREE):
            await self._fleet.call_the_roll()

    async def guard(self, tool: Tool, agent: str, query: Query) -> AdmittedQuery:
        admitted = await self._mode.guard(tool, agent, query)
        if query.mock:
            return admitted

        async def check() -> None:
            if admitted.check:
                await admitted.check()
            await self.call_the_roll()

        async def run(paid: Paid) -> Output:
            with _adding("The query was charged, and a charge is never refunded"):
                output, version = await self._on_one_version(paid, admitted.run)
            # Totals of over 2^30 people may have three more digits than a plan leaves room for.
            room = decode_plan(query.logic).most_output_bytes * 8 // 7 if self._is_wide else 0
            return replace(output, text=output.text.ljust(room), batch=version.batch)

        return replace(admitted, check=check, run=run)

    async def guard_watchdog(self, tool: Tool, query: Query) -> AdmittedWatchdog:
        admitted = await self._mode.guard_watchdog(tool, query)
        await self.call_the_roll()

        async def wake(paid: Paid, _: object) -> list[Output]:
            run = functools.partial(_wake, admitted)
            with _adding("The watchdog has ended, and what registering cost is not refunded"):
                outputs, version = await self._on_one_version(paid, run)
            return [replace(output, batch=version.batch) for output in outputs]

        return replace(admitted, wake=wake)

    async def read(self, request: ReadArray) -> ArrayPage:
        """One shard's part of a private table. Only for the owner, who has just sent AskFeed."""
        known = request.name in arrays(self._policy.tables[request.table])
        if not known or request.shard >= len(self._fleet.manifest.shards):
            raise RefusedError(Rule.BAD_REQUEST, "there is no such column or shard")
        fleet = replace(self._fleet, batch=request.batch or self._tables.batch)
        (page,) = [one async for one in fleet.ask(request, [request.shard], 2 * limits.MIB)]
        return codec.decode(page, ArrayPage, "the page")

    async def _fleet_at(self, version: Version) -> Fleet:
        return replace(self._fleet, batch=version.batch)

    async def _on_one_version(
        self, paid: Paid, run: Callable[[Paid], Awaitable[T]]
    ) -> tuple[T, Version]:
        """A later ticket may overtake ours. Nothing was released then, so we ask again."""
        for _ in range(_MOST_TICKETS - 1):
            try:
                return await run(paid), paid.rows
            except ShardsError as error:
                if error.moved_on:
                    with contextlib.suppress(RefusedError):
                        await self._feed.look()
                if not error.moved_on or self._tables.batch == paid.rows.batch:
                    raise
                paid = replace(paid, version=await self._tables.version())
        return await run(paid), paid.rows


async def _wake(admitted: AdmittedWatchdog, paid: Paid) -> list[Output]:
    return await admitted.wake(paid, {})


@contextlib.contextmanager
def _adding(cost: str) -> Iterator[None]:
    try:
        yield
    except ShardsError as error:
        raise RefusedError(error.rule, f"{error}. {cost}") from None

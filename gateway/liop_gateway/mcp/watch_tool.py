"""LiopWatch: a watchdog outlasts any client's patience, so it is collected over several calls."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Any

import msgspec
from mcp import types

import liop
from liop_gateway import limits
from liop_gateway.mcp.continuations import Continuations, next_call
from liop_gateway.quoting import quoted
from liop_gateway.sources.interface import Caller
from liop_gateway.sources.results import NEXT_SCHEMA, structured
from liop_gateway.sources.watchdogs import DEFAULT_SECONDS, Update, Watch

DESCRIPTION = (
    "Leaves a call to a node's tool standing as a watchdog, and waits for its events. It wakes "
    "whenever the owner feeds rows. JavaScript sees the new rows as env.batch, keeps what it likes "
    "in env.state, and returns a value to send an event or nothing to stay silent. On a private "
    "tool, give one COUNT or SUM over the whole table, and `above` or `below`. A registration "
    "costs about as much as a query, and so does each further event of JavaScript. An `epsilon` "
    "that you name may cost many times what it does in a query. "
    "LiopDictionary gives the columns. "
    f"The call returns within {limits.MAX_WAIT_SECONDS:g} seconds. If the result has `next`, the "
    "watchdog still stands: make that call to go on waiting for free, and do not register again."
)
ARGUMENTS = {
    "type": "object",
    "properties": {
        "tool": {"type": "string", "description": "The name of one of a node's tools"},
        "arguments": {"type": "object", "description": "Exactly what that tool takes"},
        "seconds": {
            "type": "number",
            "description": "End the watch after this long",
            "minimum": 0.001,
            "maximum": limits.MAX_GATEWAY_WATCH_SECONDS,
            "default": DEFAULT_SECONDS,
        },
        "events": {
            "type": "integer",
            "description": "End it after so many. On a private tool they share the epsilon",
            "minimum": 1,
            "maximum": limits.MAX_GATEWAY_WATCH_EVENTS,
            "default": 1,
        },
        "above": {"type": "number", "description": "Private tools: alert above this total"},
        "below": {"type": "number", "description": "Private tools: alert below this total"},
    },
    "required": ["tool", "arguments"],
    "additionalProperties": False,
}
RESULT = {
    "type": "object",
    "required": ["updates"],
    "properties": {
        "updates": {
            "type": "array",
            "items": {"type": "object"},
            "description": 'Events, and notices such as "gap" and "feed_stopped", in order',
        },
        "ended_by": {"type": "string", "description": "Why it ended. Absent while it stands"},
        "next": NEXT_SCHEMA,
    },
}

_UPDATE_CHARACTERS = 20_000  # roughly, with its receipt


class StandingWatch:
    def __init__(
        self, watch: Watch, following: Coroutine[Any, Any, str], continuations: Continuations
    ) -> None:
        self._watch = watch
        self._continuations = continuations
        self._key: str | None = None
        self._task = asyncio.create_task(following)
        self._task.add_done_callback(self._ended)

    @property
    def characters(self) -> int:
        return _UPDATE_CHARACTERS * (1 + len(self._watch.updates))

    async def begin(self, caller: Caller) -> types.CallToolResult:
        try:
            return await self.resume(0, caller)
        except BaseException:
            await self.stop()  # the caller has no cursor, so nobody could collect its events
            raise

    async def resume(self, position: int, caller: Caller) -> types.CallToolResult:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(limits.MAX_WAIT_SECONDS):
                await self._report_until_ended(position, caller)
        updates, count = self._watch.updates[position:], len(self._watch.updates)
        content: dict[str, Any] = {"updates": [*map(_describe, updates)]}
        if self._task.done():
            content["ended_by"] = "stop" if self._task.cancelled() else self._task.result()
        else:
            if self._key is None:
                seconds = self._watch.seconds
                self._key = await self._continuations.keep(self, caller, busy_seconds=seconds)
            content["next"] = next_call(self._key, count)
        receipts = [one.receipt for one in updates if isinstance(one, liop.Result)]
        meta = {"liop/attested": True, "liop/receipts": msgspec.to_builtins(receipts)}
        return await self._continuations.first_page(structured(content, meta), caller)

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _report_until_ended(self, position: int, caller: Caller) -> None:
        while True:
            while position < len(self._watch.updates):
                position += 1
                if caller.notify:
                    text = quoted(_describe(self._watch.updates[position - 1]))
                    await caller.notify(position, None, text)
            if self._task.done():
                return
            self._watch.changed.clear()
            await self._watch.changed.wait()

    def _ended(self, task: asyncio.Task[str]) -> None:
        if not task.cancelled():
            task.exception()  # nobody may come to ask
        self._watch.changed.set()


def _describe(update: Update) -> dict[str, Any]:
    if isinstance(update, liop.Notice):
        return {"notice": update.kind, "message": update.message}
    batch = update.claims.batch
    return {"event": update.value, "batch": batch and batch.number, "simulated": update.simulated}

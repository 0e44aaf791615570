"""The request path: authorize, guard, check, charge, run. The node opens, signs and seals."""

import asyncio
import contextlib
import weakref
from dataclasses import astuple, dataclass
from typing import Any

import msgspec

from liop_enclave.dataset.served import ServedDataset
from liop_enclave.requests.charging import FREE, Payer
from liop_enclave.session.identity import Identity, authorize
from liop_enclave.tools.interface import Output, Paid
from liop_protocol.session.messages import Query
from liop_protocol.stored.batch import Mark
from liop_protocol.stored.policy import Tool
from liop_protocol.stored.receipt import LedgerMark

_being_answered = weakref.WeakValueDictionary[object, asyncio.Lock]()


@dataclass(frozen=True)
class Released:
    """An output, and what its receipt is to say."""

    agent: str
    output: str
    privacy: dict[str, Any]
    mark: LedgerMark
    batch: Mark | None


async def answer(
    dataset: ServedDataset, identity: Identity, session: str, query: Query
) -> Released:
    work, tool = _answer(dataset, identity, session, query), dataset.policy.tools.get(query.tool)
    # A caller who hangs up has paid all the same, so the answer is finished and kept.
    return await (asyncio.shield(work) if tool and tool.mode == "private" else work)


async def _answer(
    dataset: ServedDataset, identity: Identity, session: str, query: Query
) -> Released:
    payer = Payer(dataset, identity, session, query.tool)
    async with payer.recording_refusals(), contextlib.AsyncExitStack() as held:
        tool, agent = authorize(identity, dataset.policy, query.tool)
        held.enter_context(dataset.in_use())
        held.enter_context(dataset.pool.admit(agent))
        admitted = await dataset.modes[tool.mode].guard(tool, agent, query)
        repeat_key = None if query.mock else admitted.repeat_key
        if repeat_key:
            # By the caller's own name: those who share `anyone` must not find each other's.
            asked = identity.name, astuple(admitted.price), repeat_key, dataset.manifest_hash
            await held.enter_async_context(_being_answered.setdefault(asked, asyncio.Lock()))
            batch = await payer.last_batch()
            if earlier := await dataset.ledger_for(None).kept_answer(*asked, batch).read():
                output = msgspec.json.decode(earlier, type=Output)
                return for_receipt(payer, tool, await payer.charge("repeated"), output, batch)
        if admitted.check:
            await admitted.check()
        price = FREE if query.mock else admitted.price
        paid = await payer.charge("trial" if query.mock else "charged", price)
        output = await admitted.run(paid)
        if repeat_key:
            kept = dataset.ledger_for(None).kept_answer(*asked, output.batch or paid.rows.batch)
            await kept.write(msgspec.json.encode(output))
        return for_receipt(payer, tool, paid, output)


def for_receipt(
    payer: Payer, tool: Tool, paid: Paid, output: Output, batch: Mark | None = None
) -> Released:
    privacy = {"mode": tool.mode, **output.privacy, **payer.figures}
    if tool.mode == "private":
        privacy["screened_tools_can_bypass"] = payer.dataset.policy.has_mode("screened")
    batch = output.batch or (paid.version.batch if paid.version else batch)
    fed = batch if batch and batch.number else None
    return Released(payer.agent, output.text, privacy, paid.entry, fed)

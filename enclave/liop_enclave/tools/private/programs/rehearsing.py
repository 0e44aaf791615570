"""Two free questions about programs. Neither is given a row."""

import asyncio
import json

import msgspec

from liop_enclave.tools.interface import AdmittedQuery, Output, Paid, Price
from liop_enclave.tools.private import deadline, engine
from liop_enclave.tools.private.kernel import RUN_KERNEL
from liop_enclave.tools.private.programs import running
from liop_enclave.tools.private.programs.admitted import admit_program
from liop_enclave.workers import Pool
from liop_protocol import codec, limits
from liop_protocol.errors import FormatError, RefusedError, Rule
from liop_protocol.privacy_cost import Cost
from liop_protocol.session.messages import Query
from liop_protocol.stored import programs as shared
from liop_protocol.stored.dataset import Dataset
from liop_protocol.stored.plan import decode_plan


def guard(query: Query, dataset: Dataset, pool: Pool) -> AdmittedQuery:
    answer = {shared.ASK_TRIAL: trial, shared.ASK_DEADLINE: deadline_of}.get(query.inputs)
    if answer is None:
        raise RefusedError(Rule.BAD_REQUEST, "a private tool takes no inputs")

    async def run(_: Paid) -> Output:
        try:
            return Output(await answer(query.logic, dataset, pool), {})
        except FormatError as error:
            raise RefusedError(Rule.GUARDIAN, str(error)) from None

    return AdmittedQuery(Price(), run)


async def trial(logic: bytes, dataset: Dataset, pool: Pool) -> str:
    """A Report, as JSON. The people are the analyst's own inventions."""
    asked = codec.decode_request(logic, shared.Trial, "the trial", 4 * limits.MAX_PLAN_STEPS)
    one, _ = await asyncio.gather(admit_program(asked.program, dataset, pool), _start_workers(pool))
    widths = [shared.CELL_BYTES * len(codes) for codes in one.codes]
    for person in asked.people:
        expected = [rows * width for (rows, _), width in zip(person, widths, strict=False)]
        if len(person) != len(widths) or expected != [len(cells) for _, cells in person]:
            raise FormatError("a person of the trial does not have whole rows of each table")
    reply = await pool.call(
        running.try_people, logic, [one.native_code], timeout=shared.TRIAL_SECONDS
    )
    return msgspec.json.encode(codec.decode(reply, shared.Report, "the report")).decode()


async def _start_workers(pool: Pool) -> None:
    """The last program ended them, and the query that follows a trial would wait for each."""
    async with pool.lease_up_to(pool.cores) as workers:
        for handler in (RUN_KERNEL, running.run_people):
            await asyncio.gather(*(one.prepare(handler) for one in workers), return_exceptions=True)


async def deadline_of(logic: bytes, dataset: Dataset, pool: Pool) -> str:
    """In seconds, if no other question holds a worker."""
    question = await engine.admit(decode_plan(logic), Cost(1.0), dataset, pool)
    sizes = deadline.public_sizes(dataset)
    timed, counts = question.programs or deadline, range(1, pool.cores + 1)
    seconds = min(timed.answer_seconds(question.kernel, sizes, count) for count in counts)
    return json.dumps(seconds * deadline.slowness(pool.cores))

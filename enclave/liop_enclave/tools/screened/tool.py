"""A screened tool, as the request path sees it."""

import contextlib
import dataclasses
from collections.abc import Mapping
from typing import Self

import msgspec

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.data.mock import mock_tables
from liop_enclave.data.version import Tables
from liop_enclave.tools.interface import AdmittedQuery, AdmittedWatchdog, Output, Paid, Price
from liop_enclave.tools.screened import limits
from liop_enclave.tools.screened.folders import Folder, check_granted
from liop_enclave.tools.screened.sandbox import Run, Sandbox, WakeInput
from liop_enclave.tools.screened.selection import charged_fields
from liop_enclave.tools.screened.shield import Clearance, Shield
from liop_enclave.workers import Pool, WorkerFailure
from liop_protocol.errors import RefusedError, Rule
from liop_protocol.limits import MAX_ROWS
from liop_protocol.session.messages import Query
from liop_protocol.stored.ledger import ROW_COUNT_FIELD, WAKE_FIELD
from liop_protocol.stored.policy import Policy, Tool, capability_field


class ScreenedMode:
    def __init__(
        self, policy: Policy, pool: Pool, public: Tables, folders: Mapping[str, SharedBuffer]
    ) -> None:
        self._dataset = policy.dataset
        self._folders = {name: Folder.of(buffer) for name, buffer in folders.items()}
        self._mock = {**mock_tables(policy.dataset), **public}
        public_texts = [
            text
            for table in public.values()
            for strings in table.strings.values()
            for text in msgspec.json.decode(strings.view(), type=list[str])
        ]
        self._shield = Shield(policy, pool, public_texts)
        self._sandbox = Sandbox(pool, policy.workers, policy.dataset, self._mock)

    async def warmed_up(self, tables: Tables) -> Self:
        """Spares a large table's first script the seconds that the engine takes to compile."""
        # The parent times this, so it must not depend on how much of a table is padding.
        rows = sum(spec.max_rows or tables[n].rows for n, spec in self._dataset.tables.items())
        if rows >= limits.MIN_WARMED_UP_ROWS:
            nothing = Query(tool="", logic=b"return 0", mock=True)
            with contextlib.suppress(RefusedError, WorkerFailure):  # a query will say what is wrong
                await self._admit(Tool(mode="screened"), nothing, watchdog=False)
        return self

    async def guard(self, tool: Tool, agent: str, query: Query) -> AdmittedQuery:
        check_granted(tool, query.capabilities)
        folders = {n: self._folders[n] for n in tool.capabilities if n in query.capabilities}
        clearance = await self._admit(tool, query, watchdog=False)

        async def run(paid: Paid) -> Output:
            tables = self._mock if query.mock else paid.rows.tables
            run = dataclasses.replace(_run(clearance, tables), folders=folders)
            if query.mock:
                run = run.trial(self._mock)
            return self._release(clearance, run, (await self._sandbox.run(run)).text)

        return AdmittedQuery(Price(self._fields(clearance, *map(capability_field, folders))), run)

    async def guard_watchdog(self, tool: Tool, query: Query) -> AdmittedWatchdog:
        """A watchdog pays in advance, as a query does, for the next thing that it lets out.

        That is a wake's events, its failure, or its running late. Silence uses nothing up, since
        it tells only that the thing paid for has not happened yet.
        """
        clearance = await self._admit(tool, query, watchdog=True)
        full_price = Price((*self._fields(clearance), WAKE_FIELD))
        state, is_paid_ahead = b"", True

        async def wake(paid: Paid, new_rows: Mapping[str, int]) -> list[Output]:
            nonlocal state, is_paid_ahead
            run = _run(clearance, paid.rows.tables)
            is_paid_ahead = True
            if not any(new_rows[name] for name in run.selection):
                return []
            # The batch is each table's last rows, as far as it still has them.
            batch_rows = {n: min(new_rows[n], run.tables[n].rows) for n in run.selection}
            # Logic that nobody has read could spell out values by how long it takes.
            silence = limits.BASE_SILENCE_SECONDS + limits.PER_ROW_SILENCE_SECONDS * run.rows
            given = WakeInput(batch_rows, state, silence if tool.unsafe_any_logic else 0)
            is_paid_ahead = False
            result = await self._sandbox.run(dataclasses.replace(run, wake=given))
            state, is_paid_ahead = result.state, not (result.events or result.was_late)
            # One wake's events share the allowance of one answer.
            share = tool.max_values // max(1, len(result.events))
            each = dataclasses.replace(
                clearance, tool=msgspec.structs.replace(tool, max_values=share)
            )
            return [self._release(each, run, event) for event in result.events]

        return AdmittedWatchdog(
            full_price, wake, lambda: Price((WAKE_FIELD,)) if is_paid_ahead else full_price
        )

    async def _admit(self, tool: Tool, query: Query, *, watchdog: bool) -> Clearance:
        if query.epsilon is not None:
            raise RefusedError(Rule.BAD_REQUEST, "a screened tool takes no epsilon")
        files = bool(query.capabilities)
        clearance = await self._shield.admit(
            tool,
            query.logic,
            query.inputs,
            query.columns,
            watchdog=watchdog,
            files=files,
            mock=query.mock,
        )
        await self._sandbox.check(
            clearance.logic, inputs=clearance.inputs, watchdog=watchdog, files=files
        )
        return clearance

    def _fields(self, clearance: Clearance, *capabilities: str) -> tuple[str, ...]:
        fields = *charged_fields(self._dataset, clearance.selection), *capabilities
        return fields or (ROW_COUNT_FIELD,)

    def _release(self, clearance: Clearance, run: Run, text: str) -> Output:
        private = (name for name in run.selection if not self._dataset.tables[name].public)
        sizes = [(run.tables[name].rows, run.tables[name].people) for name in private]
        if not run.is_trial:  # a line of a file counts as a row and as a person
            sizes += ((folder.lines, folder.lines) for folder in run.folders.values())
        # The smallest source decides whether the result needs noise.
        screened = self._shield.release(
            clearance,
            text,
            rows=min((rows for rows, _ in sizes), default=MAX_ROWS),
            people=min((people for _, people in sizes), default=MAX_ROWS),
            other_sizes={size for pair in sizes for size in pair},
        )
        privacy: dict[str, object] = {
            "columns": clearance.columns,
            "small_table_noise": screened.noise,
            "unsafe_any_logic": clearance.tool.unsafe_any_logic,
        }
        if clearance.logic.kind == "javascript":
            privacy["taint_checked"] = clearance.taint_checked
        if run.folders:
            privacy["capabilities"] = tuple(run.folders)
        return Output(screened.output, privacy)


def _run(clearance: Clearance, tables: Tables) -> Run:
    return Run(
        logic=clearance.logic,
        inputs=clearance.inputs,
        tables=tables,
        selection=clearance.selection,
        max_output_bytes=clearance.tool.max_output_bytes,
    )

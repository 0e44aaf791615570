"""The analyst's client."""

import functools
import json
import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import msgspec

from liop.analyst.costs import Tariff, check_epsilon
from liop.analyst.preparing import CompiledElsewhere, SqlElsewhere, compile_at
from liop.analyst.public_table import PublicTable, fetch_table
from liop.analyst.reading import Reading
from liop.analyst.receipts import Receipt, check_claims
from liop.analyst.result import Result
from liop.analyst.watching import Notice, Watcher
from liop.connection.forks import CopiedApart
from liop.connection.profile import Profile, as_profile
from liop.connection.sessions import DEFAULT_TIMEOUT_SECONDS, Connection, Session, unlocked_manifest
from liop.connection.tokens import TokenManager
from liop.connection.trust import require_same
from liop.disk.files import PathLike, read_bytes
from liop.disk.key_file import as_key
from liop_attestation import Document
from liop_protocol import limits
from liop_protocol.errors import InputError
from liop_protocol.logic import WASM_MAGIC
from liop_protocol.privacy_cost import Cost
from liop_protocol.session import v1
from liop_protocol.session.messages import Answer, AskRemaining, Query, Remaining
from liop_protocol.stored import receipt
from liop_protocol.stored.manifest import Manifest
from liop_protocol.unmeasured.trusted.secret_key import SecretKey

if TYPE_CHECKING:
    from liop.analyst.programs.tables import Tables
    from liop.analyst.within import Purchase
    from liop.sql import CompiledQuery

# Text is JavaScript or SQL, by the tool's mode; bytes may also be wasm; a path is read.
Logic: TypeAlias = "str | bytes | os.PathLike[str] | CompiledQuery"


class AsyncClient(CopiedApart):
    """Attests the node before it sends anything, and verifies a receipt for every answer."""

    def __init__(
        self,
        profile: Profile | PathLike,
        *,
        key: SecretKey | PathLike | None = None,
        token: str | TokenManager | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        secret = as_key(key) if key else None
        self._connection = Connection(as_profile(profile), secret, timeout, token)

    async def run(
        self,
        tool: str,
        logic: Logic = "",
        *,
        inputs: Mapping[str, Any] | None = None,
        columns: Sequence[str] | None = None,
        epsilon: float | None = None,
        mock: bool = False,
        capabilities: Sequence[str] = (),
        parameters: Sequence[Any] = (),
        within: str | float | None = None,
        tables: "Tables | None" = None,
    ) -> Result:
        """Run logic on the table, or with `mock` on made-up rows and free of charge.

        `capabilities` names the owner's folders that a WASI module is to read. `parameters`
        are the values of an SQL query's `?` marks. With `within`, such as "5%", a private tool
        is paid what that accuracy takes, and `epsilon` is the most to spend. `tables` gives
        the SQL further tables, each made by a program that runs afresh for each person.
        """
        if not isinstance(parameters, tuple | list):
            raise InputError("`parameters` is a list or a tuple, with one value for each `?`")
        if parameters or tables:
            logic = await self.compile(tool, logic, parameters=parameters, tables=tables)
        if within is not None:
            if inputs or columns is not None or capabilities:
                raise InputError("`within` takes no inputs, column list or capability")
            purchase = await self._purchase(tool, logic, within, epsilon)
            if not mock:
                return await purchase.answer()
        given, inputs_text = _load(logic), json_text(dict(inputs or {}))
        check_epsilon(epsilon)

        async def work(session: Session) -> Result:
            public = session.manifest.tools.get(tool)
            plan: CompiledQuery | CompiledElsewhere | None = None
            if public and public.mode == "private":
                if isinstance(given, SqlElsewhere):
                    plan = await given.compile_at(session)
                else:
                    plan = await _compile(given, session)
            query = Query(
                tool=tool,
                logic=plan.logic if plan else _bytes(given),
                inputs=inputs_text,
                columns=None if columns is None else tuple(columns),
                epsilon=None if epsilon is None else float(epsilon),
                mock=mock,
                capabilities=tuple(capabilities),
            )
            return _verified(session, query, *await session.ask(query, Answer), plan)

        return await self._connection.in_session(work)

    async def prove(self, tool: str, sql: Logic, *, epsilon: float | None = None) -> Result:
        """Ask a private tool for totals of a cube that the owner signed, with a `proof` of them."""
        check_epsilon(epsilon)
        if not isinstance(given := _load(sql), bytes) or given.startswith(WASM_MAGIC):
            raise InputError("only SQL text can be proved")

        async def work(session: Session) -> Result:
            from liop.analyst.proving import prove

            async def ask(query: Query) -> Result:
                return _verified(session, query, *await session.ask(query, Answer), None)

            return await prove(session, tool, given, epsilon, ask)

        return await self._connection.in_session(work)

    def watch(
        self,
        tool: str,
        logic: Logic = "",
        *,
        inputs: Mapping[str, Any] | None = None,
        columns: Sequence[str] | None = None,
        seconds: float | None = None,
        retry_seconds: float = 300.0,
        epsilon: float | None = None,
        above: float | None = None,
        below: float | None = None,
        alerts: int = 1,
        pay_again: int = 0,
    ) -> AsyncGenerator[Result | Notice, None]:
        """Leave logic at the node, to wake when rows arrive. Closing the generator ends it.

        On a private tool the logic is one COUNT or SUM, and `epsilon` pays for up to `alerts`
        alerts that it is `above` or `below` a threshold. The default costs about one question. A
        watch that is cut registers again; on a private tool that costs `epsilon` again, and so
        happens only `pay_again` times.
        """
        given, inputs_text = _load(logic), json_text(dict(inputs or {}))
        check_epsilon(epsilon)

        async def make_query(session: Session, events: int) -> Query:
            query = Query(
                tool=tool,
                logic=_bytes(given),
                inputs=inputs_text,
                columns=None if columns is None else tuple(columns),
                epsilon=None if epsilon is None else float(epsilon),
            )
            if (public := session.manifest.tools.get(tool)) is None:
                return query
            if public.mode != "private":
                if (above, below, alerts) != (None, None, 1):
                    raise InputError("thresholds and alerts are for private tools alone")
                return query
            from liop.sql.threshold import threshold_for, with_fixed_limits

            if inputs:
                raise InputError("a private tool takes no inputs")
            plan = with_fixed_limits(await _compile(given, session, for_watchdog=True))
            threshold = threshold_for(plan, above=above, below=below, alerts=alerts - events)
            threshold_text = msgspec.json.encode(threshold).decode()
            paid = query.epsilon or Tariff.of(session.manifest, tool).watchdog_epsilon
            return msgspec.structs.replace(
                query, logic=plan.logic, inputs=threshold_text, epsilon=paid
            )

        return Watcher(
            self._connection,
            make_query,
            functools.partial(_verified, plan=None),
            seconds=seconds,
            retry_seconds=retry_seconds,
            pay_again=pay_again,
            alerts=alerts,
        ).updates()

    async def explain(
        self,
        tool: str,
        logic: Logic,
        *,
        epsilon: float | None = None,
        within: str | float | None = None,
        tables: "Tables | None" = None,
    ) -> dict[str, Any]:
        """What a query on a private tool would cost, and its noise.

        The query is not sent, unless it has programs: the node then says how long it would take.
        """
        if tables:
            logic = await self.compile(tool, logic, tables=tables)
        if within is not None:
            return (await self._purchase(tool, logic, within, epsilon)).explain()
        check_epsilon(epsilon)
        given = _load(logic)

        async def work(session: Session) -> dict[str, Any]:
            from liop.sql.forecast import explain

            public = Tariff.of(session.manifest, tool).tool
            if (spent := epsilon or public.default_epsilon) is None:
                raise InputError("this tool has no default epsilon, so give one")
            query = await _compile(given, session)
            explained = explain(query, Cost(spent, session.manifest.budget.delta))
            if query.plan.programs:
                from liop.analyst.programs.tables import asking, explain_programs

                explained |= await explain_programs(query.plan, asking(session, tool))
            return explained

        return await self._connection.in_session(work)

    async def quote(
        self,
        tool: str,
        logic: Logic,
        *,
        within: str | float,
        epsilon: float | None = None,
        tables: "Tables | None" = None,
    ) -> dict[str, Any]:
        """The price of an accuracy. This pays for the pilot, which `run` then gets for free."""
        if tables:
            logic = await self.compile(tool, logic, tables=tables)
        return await (await self._purchase(tool, logic, within, epsilon)).quote()

    async def compile(
        self,
        tool: str,
        logic: Logic,
        *,
        parameters: Sequence[Any] = (),
        as_vector: bool = False,
        tables: "Tables | None" = None,
    ) -> "CompiledQuery":
        """For a private tool. It costs nothing, and can be given wherever SQL can."""
        given = _load(logic)
        if (parameters or tables) and (
            not isinstance(given, bytes) or given.startswith(WASM_MAGIC)
        ):
            raise InputError("only SQL text takes parameters or tables")

        async def work(session: Session) -> "CompiledQuery":
            Tariff.of(session.manifest, tool)
            options: dict[str, Any] = {"parameters": parameters, "as_vector": as_vector}
            if tables:
                from liop.analyst.programs.tables import asking, tried

                ask = asking(session, tool)
                options["tried"] = await tried(tables, session.manifest.dataset, ask)
            return await _compile(given, session, **options)

        return await self._connection.in_session(work)

    async def fetch(self, table: str) -> PublicTable:
        """A public table, whole and free of charge."""
        return await self._connection.in_session(lambda session: fetch_table(session, table))

    async def _purchase(
        self, tool: str, logic: Logic, within: str | float, ceiling: float | None
    ) -> "Purchase":
        from liop.analyst.within import Purchase

        check_epsilon(ceiling)
        query, tariff = await self.compile(tool, logic), Tariff.of(await self.manifest(), tool)
        return Purchase(
            query, within, ceiling, tariff, lambda epsilon: self.run(tool, query, epsilon=epsilon)
        )

    async def manifest(self, *, fresh: bool = True) -> Manifest:
        """The dictionary, tools and budgets that the owner signed, from a fresh attestation.

        Without `fresh`, it is that of the session which the next query will use.
        """

        async def work(session: Session) -> Manifest:
            return session.manifest

        if not fresh:
            return await self._connection.in_session(work)
        attested, _ = await self._connection.attest()
        return unlocked_manifest(attested)

    async def remaining(self) -> list[Remaining]:
        """What is left to spend, on each tool that admits this caller."""
        return await self._connection.ask(AskRemaining(), list[Remaining])

    async def attest(self) -> Document:
        attested, _ = await self._connection.attest()
        return attested.document

    async def close(self) -> None:
        self._connection.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _verified(
    session: Session,
    query: Query,
    answer: Answer,
    sequence: int,
    plan: "CompiledQuery | CompiledElsewhere | None",
) -> Result:
    tool = session.manifest.tools.get(query.tool)
    saved = Receipt(
        liop_receipt=2 if session.attested.image_list_bytes else 1,
        image_list=session.attested.image_list_bytes,
        attestation_document=session.attested.document_bytes,
        statement=session.attested.statement_bytes,
        signed_receipt=answer.signed_receipt,
        inputs=query.inputs,
        output=answer.output,
        plan=query.logic if tool and tool.mode == "private" else None,
    )
    verified = check_claims(saved, session.attested)
    claims = verified.claims
    require_same(
        call=(claims.sequence, sequence),
        tool=(claims.tool, query.tool),
        table=(claims.mock, query.mock),
        grant=(set(claims.privacy.get("capabilities", ())), set(query.capabilities)),
        program=(
            claims.image_id,
            receipt.image_id(verified.manifest.tools[claims.tool], query.logic),
        ),
    )
    v1.verify_hmac_receipt(session.hmac_key, answer.hmac_receipt, claims.image_id, answer.output)
    if plan:
        cost = Cost(claims.privacy["epsilon"], session.manifest.budget.delta)
        rows = plan.finish(answer.output, cost)
        return Result(
            rows.values,
            rows.margins,
            verified.simulated,
            claims,
            saved.with_reading(Reading(rows.values, rows.margins, rows.notes, rows.kinds)),
            (*rows.notes, *(plan.mock_notes if query.mock else plan.notes)),
            rows.kinds,
        )
    saved = saved.with_script(verified.manifest.tools[claims.tool], query.logic)
    return Result(json.loads(answer.output), None, verified.simulated, claims, saved)


def json_text(value: object) -> str:
    try:
        return json.dumps(value, separators=(",", ":"), allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the inputs are not JSON: {error}") from None


def _load(logic: Logic) -> "bytes | CompiledQuery":
    if isinstance(logic, os.PathLike):
        return read_bytes(logic, limits.MAX_WASM_BYTES)
    return logic.encode(errors="replace") if isinstance(logic, str) else logic


def _bytes(logic: "bytes | CompiledQuery") -> bytes:
    return bytes(logic) if isinstance(logic, bytes) else logic.logic


async def _compile(
    logic: "bytes | CompiledQuery", session: Session, **options: Any
) -> "CompiledQuery":
    if not isinstance(logic, bytes):
        return logic
    return await compile_at(session, logic, **options)

"""Turns what an analyst gives a private tool into the plan that the enclave runs."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict

from liop.sql import CompiledQuery, compile_query, from_module
from liop.sql.answer.relations import PublicTables
from liop.sql.compiler import public_columns
from liop.sql.parse.parameters import from_account
from liop.sql.person import shortcuts
from liop_protocol.errors import InputError
from liop_protocol.logic import WASM_MAGIC
from liop_protocol.privacy_cost import Cost
from liop_protocol.stored.dataset import Dataset
from liop_protocol.stored.programs import Program, with_programs


class HeldQuery:
    """For a caller in another process, to which only plain values go back."""

    _query: CompiledQuery

    def needs(self, logic: bytes, dataset: Dataset) -> dict[str, set[str]]:
        return needed_public_columns(logic, dataset)

    def compile(self, logic: bytes, dataset: Dataset, public: PublicTables) -> bytes:
        self._query = compile_logic(logic, dataset, public)
        return self._query.logic

    def finish(self, output: str, cost: Cost) -> dict[str, Any]:
        return asdict(self._query.finish(output, cost))


def needed_public_columns(
    logic: bytes,
    dataset: Dataset,
    parameters: Sequence[Any] = (),
    programs: Sequence[Program] = (),
) -> dict[str, set[str]]:
    if logic.startswith(WASM_MAGIC):
        return {}
    sql, parameters = from_account(as_sql(logic), parameters)
    return public_columns(sql, with_programs(dataset, programs), parameters)


def compiled_as(plan: bytes, logic: bytes, dataset: Dataset, **options: Any) -> CompiledQuery:
    """The form of the logic that is `plan`, or if there is none, its usual form."""
    usual = compile_logic(logic, dataset, {}, **options)
    if usual.logic == plan:
        return usual
    with shortcuts.taken(wanted=False):
        plain = compile_logic(logic, dataset, {}, **options)
    return plain if plain.logic == plan else usual


def compile_logic(
    logic: bytes,
    dataset: Dataset,
    public: PublicTables,
    *,
    parameters: Sequence[Any] = (),
    for_watchdog: bool = False,
    as_vector: bool = False,
    programs: Sequence[Program] = (),
) -> CompiledQuery:
    if logic.startswith(WASM_MAGIC):
        if programs:
            raise InputError("only SQL can read a table that a program makes")
        query = from_module(logic, dataset, dataset.columns)
        if not for_watchdog:
            return query
        from liop.sql.threshold import with_fixed_limits  # it loads the session's formats

        return with_fixed_limits(query)
    sql, parameters = from_account(as_sql(logic), parameters)
    return compile_query(
        sql,
        dataset,
        public,
        parameters=parameters,
        for_watchdog=for_watchdog,
        as_vector=as_vector,
        programs=programs,
    )


def as_sql(logic: bytes) -> str:
    try:
        return logic.decode("utf-8-sig").replace("\r\n", "\n").strip()
    except UnicodeDecodeError:
        raise InputError("the query is not UTF-8 text; save it as UTF-8") from None

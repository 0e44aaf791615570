"""Compiles a query for a session's dataset, with what it reads of public tables, which is free."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from liop.connection.arrays import OneVersion
from liop.connection.public_tables import read_public_column
from liop.connection.sessions import Session
from liop_protocol.privacy_cost import Cost

if TYPE_CHECKING:
    from liop.analyst.programs.trials import Tried
    from liop.sql import CompiledQuery


async def compile_at(
    session: Session,
    logic: bytes,
    *,
    parameters: Sequence[Any] = (),
    tried: Sequence["Tried"] = (),
    **options: bool,
) -> "CompiledQuery":
    # sqlglot is slow to import
    from liop.analyst.compiling import compile_logic, needed_public_columns

    dataset, programs = session.manifest.dataset, [one.program for one in tried]
    public = await _fetch(session, needed_public_columns(logic, dataset, parameters, programs))
    query = compile_logic(
        logic, dataset, public, parameters=parameters, programs=programs, **options
    )
    return dataclasses.replace(
        query,
        notes=[note for one in tried for note in one.notes(in_full=False)],
        mock_notes=[note for one in tried for note in one.notes(in_full=True)],
    )


class SqlElsewhere(bytes):
    """SQL that `run` has compiled by another process. `call` reaches a `HeldQuery` there."""

    _call: Callable[..., Any]

    def __new__(cls, text: bytes, call: Callable[..., Any]) -> Self:
        sql = super().__new__(cls, text)
        sql._call = call
        return sql

    async def compile_at(self, session: Session) -> "CompiledElsewhere":
        text, dataset = bytes(self), session.manifest.dataset
        public = await _fetch(session, self._call("needs", text, dataset))
        return CompiledElsewhere(self._call("compile", text, dataset, public), self._call)


class _Rows(NamedTuple):
    values: list[dict[str, Any]]
    margins: list[dict[str, Any]]
    notes: list[str]
    kinds: dict[str, str]


class CompiledElsewhere:
    """As much of a `CompiledQuery` as `run` uses."""

    notes = mock_notes = ()

    def __init__(self, logic: bytes, call: Callable[..., Any]) -> None:
        self.logic = logic
        self._call = call

    def finish(self, output: str, cost: Cost) -> _Rows:
        return _Rows(**self._call("finish", output, cost))


async def _fetch(
    session: Session, needed: Mapping[str, set[str]]
) -> dict[str, dict[str, list[Any]]]:
    reader = OneVersion()
    return {
        table: {name: await read_public_column(reader, session, table, name) for name in names}
        for table, names in needed.items()
    }

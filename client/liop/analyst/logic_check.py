"""Compares a file of logic with what a receipt says ran."""

import contextlib
from enum import StrEnum
from typing import TYPE_CHECKING

import msgspec

from liop.connection.trust import require_same
from liop_protocol import codec
from liop_protocol.errors import FormatError, InputError, VerificationError
from liop_protocol.logic import WASM_MAGIC, parse_logic
from liop_protocol.stored import receipt
from liop_protocol.stored.manifest import Manifest
from liop_protocol.stored.plan import SQL_EDITION
from liop_protocol.stored.programs import decode_programs

if TYPE_CHECKING:
    from liop.analyst.programs.tables import Tables


class LogicCheck(StrEnum):
    RAN = "this logic is what ran"
    OLD_PLAN = (
        "the plan that ran carries this logic, but is of version 1, so it was not compiled again"
    )
    OTHER_EDITION = (
        "the plan that ran carries this SQL, but is from another release, "
        "and this one does not compile it to that plan"
    )
    PUBLIC_TABLES = (
        "the plan that ran carries this SQL, but was not compiled again, "
        "because that needs the node's public tables"
    )


class _Carried(msgspec.Struct):
    """What a plan of any version says of its source."""

    version: int
    sql: str | None = None
    function: bytes | None = None
    cube: str | None = None
    programs: tuple[bytes, ...] = ()


def claimed_sql(plan: bytes) -> str | None:
    """It is the analyst's word. Only compiling it again shows that it gives the plan."""
    try:
        return codec.decode(plan, _Carried, "the plan").sql
    except FormatError:
        return None


def check_logic(
    logic: bytes,
    manifest: Manifest,
    claims: receipt.Claims,
    plan: bytes | None,
    tables: "Tables | None" = None,
) -> LogicCheck:
    """`plan` is the one that the claims name. Raises VerificationError."""
    if plan is None:
        if tables:
            raise VerificationError("no program made a table for this receipt's tool")
        require_same(program=(claims.image_id, parse_logic(logic).image_id))
        return LogicCheck.RAN
    from liop.analyst.compiling import as_sql, compiled_as, needed_public_columns

    carried = codec.decode(plan, _Carried, "the plan")
    programs = decode_programs(carried.programs)
    if programs or tables:
        from liop.analyst.programs.tables import as_in

        require_same(program=(programs, as_in(programs, tables or {}, manifest.dataset)))
    if carried.cube and carried.cube in manifest.proofs:
        from liop.sql.cubes.query import CubeQuery, cubes_in

        try:
            asked = CubeQuery(as_sql(logic), cubes_in(manifest)[carried.cube], manifest.dataset)
        except InputError:
            raise VerificationError("the receipt's cube does not cover this logic") from None
        require_same(program=(plan, asked.logic))
        return LogicCheck.RAN
    # The node signs the edition, so an analyst cannot choose the weaker check.
    is_own_edition = claims.privacy.get("sql_edition") == SQL_EDITION
    found = LogicCheck.OLD_PLAN
    if carried.version > 1:
        found, is_watchdog = LogicCheck.OTHER_EDITION, claims.event is not None
        with contextlib.suppress(*() if is_own_edition else (InputError, VerificationError)):
            if needed_public_columns(logic, manifest.dataset, (), programs):
                found = LogicCheck.PUBLIC_TABLES
            else:
                options = {"for_watchdog": is_watchdog, "programs": programs}
                query = compiled_as(plan, logic, manifest.dataset, **options)
                require_same(program=(plan, query.logic))
                return LogicCheck.RAN
    is_wasm = logic.startswith(WASM_MAGIC)
    require_same(program=(carried.function, logic) if is_wasm else (carried.sql, as_sql(logic)))
    return found

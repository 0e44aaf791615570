"""The table that an analyst made of a private tool's totals, as a receipt carries it.

Nobody signs it. A release that gets other figures from the same plan and totals must therefore
give receipts a new version, and stop comparing the readings of earlier ones.
"""

import math
from enum import StrEnum
from typing import Any

import msgspec

from liop_protocol.errors import FormatError, InputError, VerificationError
from liop_protocol.privacy_cost import Cost
from liop_protocol.stored.manifest import Manifest
from liop_protocol.stored.plan import decode_plan
from liop_protocol.stored.programs import decode_programs
from liop_protocol.stored.receipt import Claims

# Machines differ in the last bits of a float, and versions of NumPy in the draws behind a margin.
_VALUE_TOLERANCE, _MARGIN_TOLERANCE = 1e-9, 0.25


class Reading(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    rows: list[dict[str, Any]]
    margins: list[dict[str, Any]]
    notes: list[str]
    kinds: dict[str, str]


class ReadingCheck(StrEnum):
    FOLLOWS = "the SQL or module gives the plan that ran, and the table follows from its totals"
    NO_SQL = "not checked, because the plan has no SQL; give its module as the logic"
    PUBLIC_TABLES = "not checked, because that needs the node's public tables"
    OTHER_PLAN = "not checked, because the SQL alone does not compile to the plan that ran"


def check_reading(
    carried: str, logic: bytes | None, plan: bytes, output: str, manifest: Manifest, claims: Claims
) -> tuple[ReadingCheck, Reading | None]:
    """Returns the reading as it was worked out again, never the one that the file carried."""
    from liop.analyst.compiling import compiled_as, needed_public_columns

    if logic is None:
        return ReadingCheck.NO_SQL, None
    try:
        programs = decode_programs(decode_plan(plan).programs)
        if needed_public_columns(logic, manifest.dataset, programs=programs):
            return ReadingCheck.PUBLIC_TABLES, None
        queries = (
            compiled_as(plan, logic, manifest.dataset, programs=programs, as_vector=as_vector)
            for as_vector in (False, True)
        )
        query = next((one for one in queries if one.logic == plan), None)
    except (FormatError, InputError):
        query = None
    if query is None:
        return ReadingCheck.OTHER_PLAN, None
    rows = query.finish(output, Cost(claims.privacy["epsilon"], manifest.budget.delta))
    own = _decoded(msgspec.json.encode(Reading(rows.values, rows.margins, rows.notes, rows.kinds)))
    given = _decoded(carried)
    if not (
        _is_close(given.rows, own.rows, _VALUE_TOLERANCE)
        and _is_close(given.margins, own.margins, _MARGIN_TOLERANCE)
    ):
        raise VerificationError("the receipt's table does not follow from the signed totals")
    return ReadingCheck.FOLLOWS, own


def _decoded(text: str | bytes) -> Reading:
    try:
        return msgspec.json.decode(text, type=Reading)
    except (msgspec.DecodeError, RecursionError):
        raise FormatError("the receipt's reading is not a table") from None


def _is_close(given: object, own: object, tolerance: float) -> bool:
    if isinstance(given, dict) and isinstance(own, dict):
        return _is_close([*map(list, given.items())], [*map(list, own.items())], tolerance)
    if isinstance(given, list) and isinstance(own, list):
        pairs = zip(given, own, strict=False)
        return len(given) == len(own) and all(_is_close(*pair, tolerance) for pair in pairs)
    if isinstance(given, float) and isinstance(own, float):
        return math.isclose(given, own, rel_tol=tolerance)
    return type(given) is type(own) and given == own

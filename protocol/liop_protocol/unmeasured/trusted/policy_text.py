"""Reads a policy from TOML. The enclave gets it as CBOR, inside the bundle."""

import tomllib
from typing import Any

import msgspec

from liop_protocol import limits
from liop_protocol.errors import InputError
from liop_protocol.proofs.cube import cubes_of
from liop_protocol.stored.dataset import TableSpec, with_tables
from liop_protocol.stored.dictionary import Column
from liop_protocol.stored.issuer import Issuer
from liop_protocol.stored.policy import Capability, CubeSpec, Policy, Tool
from liop_protocol.unmeasured import file_limits

POLICY_VERSION = 2


def parse_policy(text: str, origin: str = "the policy") -> Policy:
    if len(text) > file_limits.MAX_POLICY_BYTES:
        raise InputError(f"{origin} is larger than {file_limits.MAX_POLICY_BYTES} bytes")
    try:
        raw = msgspec.to_builtins(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{origin} is not valid TOML: {error}") from None
    if raw.get("version", POLICY_VERSION) not in range(1, POLICY_VERSION + 1):
        raise InputError(
            f"{origin} has version {raw['version']!r}; "
            f"this release reads versions up to {POLICY_VERSION}"
        )
    if ("tables" in raw) == ("columns" in raw):
        raise InputError(f"{origin} needs either `[columns]`, for one table, or `[tables.NAME]`")
    # Entry by entry first, because msgspec's own messages leave out a table's keys.
    shapes = {"columns": Column, "tools": Tool, "issuers": Issuer, "capabilities": Capability}
    for section, shape in (shapes | {"proofs": CubeSpec}).items():
        for name, entry in _entries(raw, section).items():
            _convert(entry, shape, f"{origin}: {section}.{name}")
    if len(_entries(raw, "tables")) > limits.MAX_TABLES:
        raise InputError(f"{origin}: a dataset has at most {limits.MAX_TABLES} tables")
    for name, table in _entries(raw, "tables").items():
        if isinstance(table, dict) and isinstance(table.get("source"), dict):
            raw.setdefault("table_sources", {})[name] = table.pop("source")
        for column, entry in _entries(table, "columns").items():
            _convert(entry, Column, f"{origin}: tables.{name}.columns.{column}")
        _convert(table, TableSpec, f"{origin}: tables.{name}")
    if "tables" in raw:
        raw["dataset"] = _entries(raw, "dataset") | {"tables": raw.pop("tables")}
    policy: Policy = _convert(with_tables(raw), Policy, origin)
    if len({t.columns[t.person].type for t in policy.tables.values() if t.person}) > 1:
        raise InputError(f"{origin}: give every `person` one type, or 007 and 7 are two people")
    try:
        cubes_of(policy)
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    return policy


def _entries(raw: object, section: str) -> dict[str, Any]:
    found = raw.get(section) if isinstance(raw, dict) else None
    return found if isinstance(found, dict) else {}


def _convert(raw: object, shape: type, where: str) -> Any:
    try:
        return msgspec.convert(raw, shape)
    except msgspec.ValidationError as error:
        reason = str(error).replace("`$.", "`").replace("dataset.tables[...]", "dataset")
        raise InputError(f"{where}: {reason}") from None

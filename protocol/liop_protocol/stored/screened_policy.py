"""What only a policy's screened tools need: their checks, and the spelling of approved inputs."""

import json
import re
from pathlib import PurePosixPath

from liop_protocol.limits import MAX_EXACT_INTEGER
from liop_protocol.stored.policy import ANYONE, Policy, Tool


def check_screened_tool(policy: Policy, tool: Tool) -> None:
    if tool.legacy_clients and ANYONE not in tool.allow:
        raise ValueError(f"`legacy_clients` prove no identity, so `allow` needs '{ANYONE}'")
    if unknown := set(tool.sensitive_fields) - policy.columns.keys():
        raise ValueError(f"`sensitive_fields` names no column: {sorted(unknown)}")
    if unknown := set(tool.capabilities) - policy.capabilities.keys():
        raise ValueError(f"`capabilities` names {sorted(unknown)}, not in [capabilities]")
    if tool.capabilities and tool.logic is not None:
        raise ValueError("`logic` is JavaScript, which cannot read `capabilities`")
    if (tool.logic is not None) + (tool.approved_logic is not None) + tool.unsafe_any_logic > 1:
        raise ValueError("choose one of `logic`, `approved_logic` and `unsafe_any_logic`")
    if tool.ledger_path is not None and not is_ledger_path(tool.ledger_path):
        raise ValueError("`ledger_path` must be a relative path ending in .db, without '..'")


def plain_inputs(text: str) -> str:
    """One spelling for equal JSON, so that its spelling cannot steer logic that reads the text."""

    def number(digits: str) -> float:
        value = float(digits)
        return int(value) if value.is_integer() and abs(value) <= MAX_EXACT_INTEGER else value

    inputs = json.loads(text, parse_float=number)
    return json.dumps(inputs, sort_keys=True, separators=(",", ":"), allow_nan=False)


def is_ledger_path(path: str) -> bool:
    """The parent opens this path, so it must stay inside the folder of the node's ledger."""
    plain = re.fullmatch(r"[\w-][\w./-]{0,200}\.db", path, re.ASCII)
    return bool(plain) and ".." not in path and str(PurePosixPath(path)) == path

"""A revocation ends with a grant, and not with the next seal of a policy that predates it."""

import contextlib
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from liop.disk.state import state_folder
from liop_protocol.keys import digest
from liop_protocol.stored.policy import Policy

EVERY_TOOL = "*"
# By agent and then by tool, the time of the last revocation in nanoseconds.
Revocations = Mapping[str, Mapping[str, int]]


def note_grant(dataset: str, agent: str, tools: Iterable[str]) -> None:
    """A grant needs no key, so it cannot reach the key's memory. It dates an empty file."""
    for path in (_mark(dataset, agent, tool) for tool in tools):
        with contextlib.suppress(OSError):  # a revoked agent then stays out, and the seal says so
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            path.touch()
            os.utime(path, ns=(time.time_ns(),) * 2)


def without_revoked(policy: Policy, revocations: Revocations) -> tuple[Policy, list[str]]:
    """And a warning for each entry of `allow` that this leaves out."""

    def is_out(agent: str, tool: str) -> bool:
        times = revocations.get(agent, {})
        revoked = max(times.get(tool, 0), times.get(EVERY_TOOL, 0))
        return revoked > _granted_at(_mark(policy.dataset.name, agent, tool))

    out = [
        (one, name)
        for name, tool in policy.tools.items()
        for one in tool.allow
        if is_out(one, name)
    ]
    tools = {
        name: replace(tool, allow=tuple(one for one in tool.allow if (one, name) not in out))
        for name, tool in policy.tools.items()
    }
    return replace(policy, tools=tools), [
        f"you revoked {agent}, and it stays out of {tool} although the policy lists it. To admit "
        "it again, run `liop grant` on this machine and seal again"
        for agent, tool in out
    ]


def _mark(dataset: str, agent: str, tool: str) -> Path:
    name = digest("grant", dataset.encode(), agent.encode(), tool.encode())
    return state_folder() / "grants" / name.hex()


def _granted_at(mark: Path) -> int:
    with contextlib.suppress(OSError):
        return mark.stat().st_mtime_ns
    return 0

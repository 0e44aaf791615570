"""The policy on disk. Edits keep the owner's comments and layout, and wait for each other."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import tomlkit

from liop.disk import kinds, outputs
from liop.disk.files import PathLike, read_text
from liop.disk.locking import locked
from liop.owner.code_lists import expand_code_lists
from liop.owner.policy_issuers import expand_issuers
from liop.owner.readmitting import note_grant
from liop_protocol.errors import FormatError, InputError
from liop_protocol.logic import parse_logic
from liop_protocol.stored.policy import ANYONE, Policy
from liop_protocol.stored.screened_policy import plain_inputs
from liop_protocol.unmeasured.trusted.policy_text import parse_policy


def load_policy(path: PathLike) -> Policy:
    """A capability's folder and a column's `values_from` are taken relative to the file."""
    policy, base = _parse(read_text(path), str(path), path), Path(path).absolute().parent
    capabilities = {
        name: msgspec.structs.replace(given, folder=given.folder and str(base / given.folder))
        for name, given in policy.capabilities.items()
    }
    return msgspec.structs.replace(policy, capabilities=capabilities)


def grant(policy: PathLike, agent: str, tools: Sequence[str] = ()) -> list[str]:
    """Admit `agent` to these tools, or to the only one. Returns the tools that changed."""
    chosen = _chosen(policy, tools)
    changed = _edit(policy, chosen, "allow", lambda listed: _add(listed, agent))
    note_grant(load_policy(policy).dataset.name, agent, chosen)
    return changed


def revoke(
    policy: PathLike, agent: str, tools: Sequence[str] = (), *, missing_ok: bool = False
) -> list[str]:
    """Remove `agent` from these tools, or from all. Returns the tools that changed.

    This edits the file alone. `Owner.revoke` acts on a running node.
    """

    def remove(listed: list[str]) -> None:
        while agent in listed:
            listed.remove(agent)

    changed = _edit(policy, tools or list(load_policy(policy).tools), "allow", remove)
    if not changed and not missing_ok:
        raise InputError(f"no tool in question lists that agent; {policy} is unchanged")
    return changed


def approve(
    policy: PathLike,
    logic: bytes,
    tools: Sequence[str] = (),
    *,
    inputs: Mapping[str, Any] | None = None,
) -> str:
    """From here on these tools take only approved logic. Returns this logic's image id.

    With `inputs`, it is approved with exactly those. Otherwise it takes what a tool's
    `input_schema` allows, or none.
    """
    try:
        image_id = parse_logic(logic).image_id.hex()
    except FormatError as error:
        raise InputError(str(error)) from None
    try:
        entry = f"{image_id} {plain_inputs(json.dumps(dict(inputs)))}" if inputs else image_id
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the inputs are not JSON: {error}") from None
    _edit(policy, _chosen(policy, tools), "approved_logic", lambda listed: _add(listed, entry))
    return image_id


def _parse(text: str, origin: str, path: PathLike) -> Policy:
    text = expand_code_lists(text, origin, Path(path).parent)
    return parse_policy(expand_issuers(text, origin), origin)


def _chosen(policy: PathLike, tools: Sequence[str]) -> Sequence[str]:
    known = list(load_policy(policy).tools)
    if not tools and len(known) > 1:
        raise InputError(f"{policy} has several tools, so name one: {', '.join(known)}")
    return tools or known


def _add(listed: list[str], item: str) -> None:
    if item not in listed:
        listed.append(item)


def _edit(
    path: PathLike, tools: Sequence[str], key: str, change: Callable[[list[str]], None]
) -> list[str]:
    with locked(path):
        known = load_policy(path).tools
        document: Any = tomlkit.parse(read_text(path))
        changed = []
        for name in tools:
            if name not in known:
                raise InputError(f"{path} has no tool {name!r}; it has {', '.join(known)}")
            table = document["tools"][name]
            listed = table.get(key, tomlkit.array())
            before = list(listed)
            change(listed)
            if key == "approved_logic":
                table.pop("unsafe_any_logic", None)
            elif ANYONE in before and ANYONE not in listed:  # whom such clients count as
                table.pop("legacy_clients", None)
            if list(listed) != before:
                table[key] = listed.multiline(bool(listed))
                changed.append(name)
        text = tomlkit.dumps(document)
        _parse(text, f"{path}, with that change", path)
        outputs.write(path, kinds.POLICY, text)
    return changed

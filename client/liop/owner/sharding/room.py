"""How many rows each shard has room for. It follows from the policy alone, so it may be public."""

import math

from msgspec.structs import replace

from liop.owner.row_noise import usually_left_free
from liop_protocol import limits
from liop_protocol.errors import InputError
from liop_protocol.link.shard_calls import MAX_SHARDS
from liop_protocol.stored.dataset import TableSpec
from liop_protocol.stored.policy import Policy

# A full table overflows a given shard with a chance below e to the minus this: one in a billion.
_SURETY = 21


def shard_rows(policy: Policy, shards: int) -> dict[str, int]:
    """Empty for one shard. Raises if the policy cannot be sealed as so many."""
    if not 1 <= shards <= MAX_SHARDS:
        raise InputError(f"--shards must be from 1 to {MAX_SHARDS}")
    tables = policy.dataset.private_tables
    if shards > 1:
        _check_tools(policy)
        if sum(spec.max_rows or 0 for spec in tables.values()) > limits.MAX_SHARDED_ROWS:
            raise InputError(f"all tables' `max_rows` may add up to {limits.MAX_SHARDED_ROWS:,}")
    for name, spec in policy.tables.items():
        if spec.public and (spec.max_rows or 0) > limits.MAX_ROWS:
            raise InputError(f"{name} is public, so its `max_rows` is {limits.MAX_ROWS:,} at most")
        if not spec.public and _room(spec, shards) > limits.MAX_ROWS:
            enough = (n for n in range(2, MAX_SHARDS + 1) if _room(spec, n) <= limits.MAX_ROWS)
            raise InputError(
                f"one enclave holds {limits.MAX_ROWS:,} rows of a table, and `max_rows` of {name} "
                f"is {spec.max_rows:,}; lower it, or give --shards {next(enough)} or more"
            )
    return {name: _room(spec, shards) for name, spec in tables.items() if shards > 1}


def for_one_shard(policy: Policy, shards: int) -> Policy:
    """As it is sealed: each private table's `max_rows` is its room in one shard."""
    own = {n: replace(policy.tables[n], max_rows=r) for n, r in shard_rows(policy, shards).items()}
    return replace(policy, dataset=replace(policy.dataset, tables=policy.tables | own))


def _room(spec: TableSpec, shards: int) -> int:
    """Bernstein's inequality, for people of `max_rows_per_person` rows who fall at random."""
    whole = spec.max_rows or 0
    share, most = whole / shards, spec.max_rows_per_person
    if spec.each_row_is_one_person:  # they take turns
        return math.ceil(share)
    spare = math.sqrt(2 * _SURETY * share * most) + 2 * _SURETY * most / 3
    room = min(whole, math.ceil(share + spare))
    return room + (usually_left_free(spec, room * shards) if shards > 1 else 0)


def _check_tools(policy: Policy) -> None:
    for name, tool in policy.tools.items():
        if tool.mode == "screened":
            raise InputError(
                f"the tool {name} is screened, and cannot run on shards: its logic is given the "
                "whole table at once, which no enclave would hold. Make it private, or remove it"
            )
    if policy.proofs:
        raise InputError(
            "[proofs] cannot go with shards: one prover needs every row, and no enclave has them"
        )

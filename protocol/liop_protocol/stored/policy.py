"""The owner's policy: what the columns are, which tools exist, and who may spend what."""

import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from liop_protocol import codec, limits
from liop_protocol.codec import Count, Record
from liop_protocol.keys import PUBLIC_KEY_TEXT
from liop_protocol.stored.dataset import NAME, Dataset, TableSpec, with_tables
from liop_protocol.stored.dataset import Name as Name
from liop_protocol.stored.dictionary import Column, Description
from liop_protocol.stored.issuer import Issuer
from liop_protocol.stored.ledger import WAKE_FIELD

ANYONE = "anyone"

Epsilon = Annotated[float, Meta(ge=limits.MIN_EPSILON, le=limits.MAX_EPSILON)]
Positive = Annotated[int, Meta(ge=1, le=limits.MAX_EXACT_INTEGER)]
Seconds = Annotated[float, Meta(gt=0, le=86_400)]
Approval = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}( \{[ -~]*\})?\Z")]

_AGENT = re.compile(rf"{ANYONE}|{PUBLIC_KEY_TEXT}|oauth:(?P<issuer>{NAME}):[!-~]{{1,255}}")


class Budget(Record, frozen=True, kw_only=True):
    epsilon: Epsilon | None = None
    epsilon_per_agent: Epsilon | None = None
    # With it, noise is Gaussian and costs add up under zCDP.
    delta: Annotated[float, Meta(ge=1e-30, le=1e-3)] | None = None


class Draft(Record, frozen=True, kw_only=True):
    """What drawing the dictionary from the rows cost. Each `id` is charged once."""

    id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    rho: Annotated[float, Meta(gt=0, le=limits.MAX_EPSILON)]
    delta: Annotated[float, Meta(ge=0, le=1e-3)] = 0.0
    people: dict[Name, str] = {}  # by table: whom its noise protects, which sealing checks


class Workers(Record, frozen=True, kw_only=True):
    count: Annotated[int, Meta(ge=1, le=256)] | None = None  # None: one per core
    heap_mb: Annotated[int, Meta(ge=1, le=3072)] = 64
    idle_seconds: Seconds = 30.0
    queue: Annotated[int, Meta(ge=0, le=limits.MAX_LINK_CALLS // 2)] = 256
    fuel: Positive | None = None  # None: grows with the row count
    timeout_seconds: Seconds | None = None  # None: grows with the row count
    unsafe_inline: bool = False


class Shield(Record, frozen=True, kw_only=True):
    forbidden_keys: tuple[str, ...] | None = None  # None: the usual ones


class Capability(Record, frozen=True, kw_only=True):
    """A folder that is sealed with the table, for the tools that grant it."""

    description: Description = ""
    # On the owner's machine. It is never sealed.
    folder: Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")] = ""


class CubeSpec(Record, frozen=True, kw_only=True):
    table: Name | None = None
    keys: tuple[str, ...] = ()
    sums: tuple[str, ...] = ()
    max_rows_per_person: Positive | None = None  # None: the table's


def capability_field(name: str) -> str:
    """What a use of the capability is charged to."""
    return f"capability:{name}"


class PublicTool(Record, frozen=True, kw_only=True):
    """What the manifest tells everybody about a tool."""

    mode: Literal["screened", "private"]
    description: Description = ""
    clearance_tier: Count | None = None
    max_watchdogs: Count = 16  # at one time, for each agent on each node
    max_watch_seconds: Annotated[float, Meta(gt=0, le=limits.MAX_WATCH_SECONDS)] = 86_400.0

    legacy_clients: bool = False
    query_budget_per_field: Count | None = None
    total_query_budget_per_field: Count | None = None
    wake_budget: Count = 100_000  # for each agent
    budget_scope: Literal["identity", "session"] = "identity"
    sensitive_fields: tuple[str, ...] = ()
    capabilities: tuple[Name, ...] = ()
    max_values: Annotated[int, Meta(ge=1, le=10_000)] = 100
    max_output_bytes: Annotated[int, Meta(ge=2, le=limits.MAX_OUTPUT_BYTES)] = 8192
    output_schema: dict[str, Any] | None = None
    input_schema: dict[str, Any] | None = None
    small_table_threshold: Count = 50
    noise_epsilon: Epsilon = 1.0
    noise_sensitivity: Annotated[float, Meta(gt=0, le=1e15)] = 1.0
    # Image ids in hex. A space and the only inputs that the entry approves may follow each.
    approved_logic: tuple[Approval, ...] | None = None
    # Runs logic that the owner has not read, which can export whole columns.
    unsafe_any_logic: bool = False
    # The owner's own JavaScript. Callers then send inputs alone.
    logic: str | None = None

    default_epsilon: Epsilon | None = None
    max_epsilon: Epsilon | None = None

    @property
    def capability_fields(self) -> tuple[str, ...]:
        return tuple(map(capability_field, self.capabilities))


class Tool(PublicTool, frozen=True, kw_only=True):
    allow: tuple[str, ...] = ()
    ledger_path: str | None = None

    def public(self) -> PublicTool:
        return PublicTool(**{name: getattr(self, name) for name in PublicTool.__struct_fields__})


_PRIVATE_KEYS = {"default_epsilon", "max_epsilon"}
_COMMON_KEYS = {
    "mode",
    "description",
    "clearance_tier",
    "allow",
    "max_watchdogs",
    "max_watch_seconds",
}


class Policy(Record, frozen=True, kw_only=True):
    version: Literal[1, 2] = 1
    dataset: Dataset
    tools: Annotated[dict[Name, Tool], Meta(min_length=1, max_length=limits.MAX_TOOLS)]
    budget: Budget = Budget()
    draft: Draft | None = None
    workers: Workers = Workers()
    shield: Shield = Shield()
    issuers: dict[Name, Issuer] = {}
    capabilities: Annotated[dict[Name, Capability], Meta(max_length=limits.MAX_CAPABILITIES)] = {}
    proofs: dict[Name, CubeSpec] = {}  # proofs/cube.py checks them
    # How to read the owner's files. The SDK checks it; it is never sealed.
    source: dict[str, Any] = {}
    table_sources: dict[Name, dict[str, Any]] = {}

    def __post_init__(self) -> None:
        for name in self.columns.keys() & {WAKE_FIELD, *map(capability_field, self.capabilities)}:
            raise ValueError(f"{name!r} cannot be a column's name")
        for name, tool in self.tools.items():
            try:
                self._check_tool(tool)
            except ValueError as error:
                raise ValueError(f"tools.{name}: {error}") from None
        if self.has_mode("private"):
            self._check_private()

    @property
    def tables(self) -> dict[str, TableSpec]:
        return self.dataset.tables

    @property
    def columns(self) -> dict[str, Column]:
        return self.dataset.columns

    def has_mode(self, mode: str) -> bool:
        return any(tool.mode == mode for tool in self.tools.values())

    def _check_tool(self, tool: Tool) -> None:
        for key in msgspec.to_builtins(tool).keys() - _COMMON_KEYS:
            if (key in _PRIVATE_KEYS) != (tool.mode == "private"):
                raise ValueError(f"`{key}` does not apply to a {tool.mode} tool")
        for position, agent in enumerate(tool.allow, 1):
            match = _AGENT.fullmatch(agent)
            if not match:
                raise ValueError(
                    f"entry {position} of `allow` is not a public key, "
                    f"'oauth:ISSUER:SUBJECT' or '{ANYONE}'; "
                    "`liop keygen --show FILE` prints a key file's public key"
                )
            if match["issuer"] and match["issuer"] not in self.issuers:
                raise ValueError(f"`allow` names the issuer {match['issuer']!r}, not in [issuers]")
        if tool.mode == "screened":
            from liop_protocol.stored.screened_policy import check_screened_tool

            check_screened_tool(self, tool)

    def _check_private(self) -> None:
        dataset = self.dataset
        if not dataset.private_tables:
            raise ValueError("a private tool needs a table that is not public")
        for name, table in dataset.private_tables.items():
            where = "dataset" if len(dataset.tables) == 1 else f"tables.{name}"
            if table.owners_named != 1:
                raise ValueError(
                    f"a private tool needs either `{where}.person` "
                    f"or `{where}.each_row_is_one_person = true`; "
                    "one of several tables may have `belongs_to` or `public = true` instead"
                )
            if table.each_row_is_one_person and len(dataset.private_tables) > 1:
                raise ValueError(f"`{where}.person` is needed, to find a person in other tables")
            if table.person is not None and not table.columns[table.person].forbidden:
                raise ValueError(f'a private tool needs `{where}.person`\'s tier to be "forbidden"')
            if table.max_rows is None:
                raise ValueError(f"a private tool needs `{where}.max_rows`, a public bound on rows")
            if table.window_rows is not None:
                raise ValueError(
                    f"a private tool cannot have `{where}.window_rows`: one person's rows would "
                    "push other people's out of the table, and the noise does not cover that"
                )
        if self.budget.epsilon is None:
            raise ValueError("a private tool needs `budget.epsilon`")
        if self.draft and self.draft.delta >= (self.budget.delta or 0):
            raise ValueError("`budget.delta` must be above what [draft] has spent of it")
        if self.has_mode("screened") and not dataset.unsafe_mix_screened_and_private:
            raise ValueError(
                "a screened tool can bypass a private one on the same table; "
                "to have both, set `dataset.unsafe_mix_screened_and_private = true`"
            )


def decode_policy(data: bytes) -> Policy:
    what = "the bundle's policy"
    return codec.convert(with_tables(codec.decode(data, dict[str, Any], what)), Policy, what)

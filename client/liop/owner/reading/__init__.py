"""Reads the owner's files, rows or data frame against a policy. Internal."""

from typing import TYPE_CHECKING, Any, Literal

from liop import extras
from liop.key_columns import whose_column
from liop.owner.reading.options import Data, SourceOptions, Whose
from liop_protocol.errors import InputError

if TYPE_CHECKING:
    from liop_protocol.stored.policy import Policy
    from liop_protocol.stored.table import Table

__all__ = ["Data", "SourceOptions", "read_table", "stored_options", "whose"]


def read_table(
    data: Data,
    policy: "Policy",
    *,
    pseudonym_key: bytes,
    options: SourceOptions | None = None,
    table: str | None = None,
    settled: dict[str, Any] | None = None,
    is_delivery: bool = False,
) -> "tuple[Table[memoryview], list[str]]":
    """One table's columns, in file order, and notes for the owner.

    `table` may be left out if the policy has only one. `options` override its [source].
    `settled` gets the keys of [source] that were left open, and that the rows decided.
    Every problem is an InputError, and neither errors nor notes quote a value from the data.
    """
    extras.require("owner", "duckdb")
    # DuckDB and NumPy are slow to import, and analysts need neither.
    from liop.owner.reading.encoding import encode_table

    if not table and len(policy.tables) > 1:
        raise InputError(f"name one of the tables {', '.join(policy.tables)}")
    name = table or next(iter(policy.tables))
    spec = policy.tables[name]
    merged = stored_options(policy, name).overridden_by(options)
    return encode_table(
        data,
        spec,
        pseudonym_key,
        merged,
        private=policy.has_mode("private"),
        whose=whose(policy, name, is_delivery=is_delivery),
        settled={} if settled is None else settled,
    )


def stored_options(policy: "Policy", table: str) -> SourceOptions:
    """A table's own [source] goes before the one that all tables share."""
    merged = policy.source | policy.table_sources.get(table, {})
    if (is_loose := loose_ids(policy)) is not None:
        merged["loose_ids"] = is_loose
    if merged.get("skip_lines") and merged.get("header") is False:
        merged.setdefault("skipped_hashes", ())  # a policy is also for files that lack those lines
    return SourceOptions.from_table(merged, "the policy's [source]")


def loose_ids(policy: "Policy") -> bool | Literal["bare"] | None:
    """What one table says holds for all, or a person would have two pseudonyms."""
    sources = (policy.source, *policy.table_sources.values())
    said = [own["loose_ids"] for own in sources if "loose_ids" in own]
    if any(one != said[0] for one in said):
        raise InputError("the policy's tables differ in `loose_ids`; give all the same value")
    return said[0] if said else None


def whose(policy: "Policy", table: str, *, is_delivery: bool = False) -> Whose:
    spec, tables = policy.tables[table], policy.dataset.private_tables
    others = {
        name.lower(): one.person
        for name, one in tables.items()
        if one.person and spec.person and name != table
    }
    public = frozenset(name.lower() for name in policy.tables if name not in tables)
    return Whose(whose_column(spec), others, public, is_delivery)

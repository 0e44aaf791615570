"""Drafts a policy from the owner's data, for the owner to review. Internal."""

from collections.abc import Mapping, Sequence
from typing import Literal

from liop import extras
from liop.owner.reading import SourceOptions
from liop.owner.tables import TablesData
from liop_protocol.stored.dictionary import ColumnType

__all__ = ["draft_policy"]


def draft_policy(
    data: TablesData,
    *,
    mode: Literal["private", "screened"] = "private",
    name: str | None = None,
    person: str | Sequence[str] | None = None,
    each_row_is_one_person: bool = False,
    public: str | Sequence[str] = (),
    belongs_to: Mapping[str, str] | None = None,
    types: Mapping[str, ColumnType] | None = None,
    forbid: str | Sequence[str] = (),
    key_columns: str | Sequence[str] = (),
    values: Mapping[str, str | Sequence[str]] | None = None,
    ranges: Mapping[str, tuple[object, object]] | None = None,
    max_rows: int | Mapping[str, int] | None = None,
    units_row: bool = False,
    options: SourceOptions | None = None,
    unsafe_any_logic: bool = False,
) -> str:
    """A policy as commented TOML, with one tool that nobody may call yet.

    `data` is one table, several files, or a mapping from names to tables. The dictionary will be
    public, so the owner must review its names and types. The rest is declared here, or drawn with
    differential privacy, afresh at each call. Where the data leaves the person, a link or a
    column's type in doubt, an InputError says what settles it.
    """
    extras.require("owner", "duckdb")
    extras.require("owner", "opendp")
    # DuckDB and NumPy are slow to import, and analysts need neither.
    from liop.owner.drafting.draft import write_draft
    from liop.owner.drafting.told import Told

    told = Told(
        options=options or SourceOptions(),
        person=_listed(person or ()),
        each_row_is_one_person=each_row_is_one_person,
        public=_listed(public),
        forbid=_listed(forbid),
        keys=_listed(key_columns),
        belongs_to=belongs_to or {},
        types=types or {},
        units_row=units_row,
        values=values or {},
        ranges=ranges or {},
        max_rows={"": max_rows} if isinstance(max_rows, int) else max_rows or {},
    )
    return write_draft(data, mode, name, told, unsafe_any_logic).text


def _listed(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names

"""Lists of codes that are public knowledge, from the owner's files."""

import csv
import io
import re
import tomllib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit

from liop.disk.files import read_text
from liop.owner.reading.options import plain_name, table_name
from liop_protocol import limits
from liop_protocol.errors import InputError

_TOP_LINES = 20  # a header may stand below a title, and JSON may have a key on each line


class PrivateTable(NamedTuple):
    name: str
    columns: Collection[str]
    person: str | None


def read_code_list(
    path: Path, private: Collection[PrivateTable], column: str | None = None
) -> list[str]:
    """One value on each line, or else this column of a CSV file."""
    text = read_text(path).removeprefix("\ufeff")
    cells = text.splitlines()
    for table in private:
        if _may_hold(table, path, cells[:_TOP_LINES]):
            raise InputError(
                f"{path} seems to hold rows of the private table {table.name}, and a list of "
                "values is published. Give a list that is public knowledge, in a file of its own"
            )
    if column is not None:
        try:
            rows = csv.DictReader(io.StringIO(text, newline=""), skipinitialspace=True)
            if column not in (rows.fieldnames or ()):
                raise InputError(f"{path} has no column {column!r} among its comma-separated ones")
            cells = [row[column] or "" for row in rows]
        except csv.Error as error:
            raise InputError(f"{path} is not CSV: {error}") from None
    values = list(dict.fromkeys(filter(None, map(str.strip, cells))))
    if not 0 < len(values) <= limits.MAX_CATEGORIES:
        raise InputError(f"{path} must list from 1 to {limits.MAX_CATEGORIES:,} values")
    return values


def _may_hold(table: PrivateTable, path: Path, top: list[str]) -> bool:
    """By its name, or by a header with the person or with most of the table's columns."""
    found = {plain_name(cell) for line in top for cell in re.split(r'[,;|\t":]', line)}
    own = set(map(plain_name, table.columns))
    has_person = plain_name(table.person or "id") in found - {"id"}
    is_named = plain_name(table_name(path)) == plain_name(table.name)
    return is_named or has_person or len(own & found) > max(2, len(own) / 2)


def expand_code_lists(text: str, origin: str, folder: Path) -> str:
    """The policy with `values` for each `values_from`. Other faults are left to its parser."""
    try:
        policy = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError):
        return text
    wanting = [pair for pair in _columns(policy) if "values_from" in pair[1]]
    private = list(_private_tables(policy)) if wanting else []
    for name, column in wanting:
        match column.pop("values_from"):
            case _ if "values" in column:
                raise InputError(f"{origin}: column {name!r} has both `values` and `values_from`")
            case str(file):
                column["values"] = read_code_list(folder / file, private)
            case {"file": str(file), "column": str(own), **others} if not others:
                column["values"] = read_code_list(folder / file, private, own)
            case _:
                raise InputError(
                    f"{origin}: column {name!r}: `values_from` is a file's path, "
                    'or { file = "...", column = "..." }'
                )
    return tomlkit.dumps(policy) if wanting else text


def _private_tables(policy: dict[str, Any]) -> Iterator[PrivateTable]:
    tables = _sections(policy, "tables")
    if not tables and isinstance(dataset := policy.get("dataset"), dict):
        tables = {str(dataset.get("name")): dataset | {"columns": policy.get("columns")}}
    for name, table in tables.items():
        if not table.get("public"):
            yield PrivateTable(name, _sections(table, "columns"), str(table.get("person", "")))


def _columns(policy: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for table in (policy, *_sections(policy, "tables").values()):
        yield from _sections(table, "columns").items()


def _sections(table: dict[str, Any], key: str) -> dict[str, dict[str, Any]]:
    entries = table[key].items() if isinstance(table.get(key), dict) else ()
    return {name: entry for name, entry in entries if isinstance(entry, dict)}

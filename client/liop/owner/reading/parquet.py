"""A Parquet file, or a folder of them as Spark and Hive write it."""

from itertools import groupby
from pathlib import Path
from urllib.parse import unquote

import duckdb

from liop.owner.reading.database import Database, file_literal, identifier, literal
from liop.owner.reading.files import files_under
from liop.owner.reading.options import SourceOptions
from liop.owner.reading.source import Source, typed_source
from liop_protocol.errors import InputError

_Schema = frozenset[tuple[str, str]]

_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def parquet_file(database: Database, path: Path, options: SourceOptions) -> Source:
    relation = f"read_parquet({file_literal(database, path)}, hive_partitioning = false)"
    return _opened(database, path, relation, options)


def parquet_folder(database: Database, folder: Path, options: SourceOptions) -> Source:
    parts = files_under(folder)
    for place in {
        folder,
        *(one for path in parts for one in path.parents if folder in one.parents),
    }:
        if any((place / log).exists() for log in ("_delta_log", ".hoodie", "metadata")):
            raise InputError(f"{place} has a log, and its files may hold deleted rows; export it")
    if not parts or not all(map(_is_parquet, parts)):
        raise InputError(f"{folder} is not a file, nor a folder that holds only Parquet files")
    # DuckDB's own reading of KEY=VALUE would take in the folders above this one too.
    partitions = [
        dict(name.split("=", 1) for name in path.relative_to(folder).parent.parts if "=" in name)
        for path in parts
    ]
    if any(partition.keys() != partitions[0].keys() for partition in partitions):
        raise InputError(f"{folder}: its files are not all partitioned by the same columns")
    schemas = _schemas(database, folder, parts)
    # Each file is read by its own types, or one of them would respell the others' cells.
    runs = groupby(zip(parts, partitions, schemas, strict=True), lambda part: part[2])
    texts = [_as_text(database, folder, [*run], options) for _, run in runs]
    whole = f"({' UNION ALL BY NAME '.join(texts)})"
    # As with JSON, the first file must not decide the order of everybody's columns.
    names = ", ".join(map(identifier, sorted(_opened(database, folder, whole, options).headings)))
    source = _opened(database, folder, f"(SELECT {names} FROM {whole})", options)
    own = [{name for name, _ in schema} for schema in schemas]
    source.optional_keys = set().union(*own) - own[0].intersection(*own)
    source.shapes = set(map(frozenset, own))
    return source


def _schemas(database: Database, folder: Path, parts: list[Path]) -> list[_Schema]:
    """Each file's columns, with their types."""
    files = ", ".join(file_literal(database, path) for path in parts)
    query = (
        "SELECT file_name, list((name, [type, converted_type, logical_type, scale::TEXT]::TEXT)) "
        f"FROM parquet_schema([{files}]) GROUP BY file_name"
    )
    try:
        found = {Path(name).resolve(): frozenset(own) for name, own in database.run(query)}
    except duckdb.Error:
        raise _damaged(folder) from None
    return [found[path.resolve()] for path in parts]


def _as_text(
    database: Database,
    folder: Path,
    parts: list[tuple[Path, dict[str, str], _Schema]],
    options: SourceOptions,
) -> str:
    """A query for files of one schema."""
    files = ", ".join(file_literal(database, path) for path, _, _ in parts)
    relation = f"read_parquet([{files}], hive_partitioning = false, union_by_name = true)"
    own, columns = _opened(database, folder, relation, options).headings, ["*"]
    for key in parts[0][1]:
        if unquote(key) not in own:
            values = ", ".join(_value(partition[key]) for _, partition, _ in parts)
            columns.append(f"[{values}][file_index::INT + 1] AS {identifier(unquote(key))}")
    source = _opened(database, folder, f"(SELECT {', '.join(columns)} FROM {relation})", options)
    return f"FROM ({source.query}) AS part({', '.join(map(identifier, source.headings))})"


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _value(text: str) -> str:
    return "NULL" if text == _NO_PARTITION else literal(unquote(text))


def _opened(database: Database, path: Path, relation: str, options: SourceOptions) -> Source:
    try:
        return typed_source(database, str(path), relation, options)
    except duckdb.Error:
        raise _damaged(path) from None


def _damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged or encrypted Parquet")

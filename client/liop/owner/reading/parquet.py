"""A Parquet file, or a folder of them as Spark and Hive write it."""

from pathlib import Path
from urllib.parse import unquote

import duckdb

from liop.owner.reading.database import Database, file_literal, identifier, literal
from liop.owner.reading.options import SourceOptions
from liop.owner.reading.source import Source, typed_source
from liop_protocol.errors import InputError

_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def parquet_file(database: Database, path: Path, options: SourceOptions) -> Source:
    relation = f"read_parquet({file_literal(database, path)}, hive_partitioning = false)"
    return _opened(database, path, relation, options)


def parquet_folder(database: Database, folder: Path, options: SourceOptions) -> Source:
    if any((folder / log).exists() for log in ("_delta_log", ".hoodie", "metadata")):
        raise InputError(f"{folder} has a log, and its files may hold deleted rows; export it")
    # Writers keep their marks, checksums and unfinished files under names like these.
    parts = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and not any(name[0] in "._" and "=" not in name for name in path.relative_to(folder).parts)
    ]
    if not parts or not all(map(_is_parquet, parts)):
        raise InputError(f"{folder} is not a file, nor a folder that holds only Parquet files")
    # DuckDB's own reading of KEY=VALUE would take in the folders above this one too.
    partitions = [
        dict(name.split("=", 1) for name in path.relative_to(folder).parent.parts if "=" in name)
        for path in parts
    ]
    if any(partition.keys() != partitions[0].keys() for partition in partitions):
        raise InputError(f"{folder}: its files are not all partitioned by the same columns")
    files = ", ".join(file_literal(database, path) for path in parts)
    relation = f"read_parquet([{files}], hive_partitioning = false, union_by_name = true)"
    own = _opened(database, folder, relation, options).headings
    # As with JSON, the first file must not decide the order of everybody's columns.
    columns = list(map(identifier, sorted(own)))
    for key in partitions[0]:
        if unquote(key) not in own:
            values = ", ".join(_value(partition[key]) for partition in partitions)
            columns.append(f"[{values}][file_index::INT + 1] AS {identifier(unquote(key))}")
    source = _opened(database, folder, f"(SELECT {', '.join(columns)} FROM {relation})", options)
    counts = database.run(f"SELECT name, count(*) FROM parquet_schema([{files}]) GROUP BY name")
    source.optional_keys = {name for name, count in counts if count < len(parts)}
    return source


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _value(text: str) -> str:
    return "NULL" if text == _NO_PARTITION else literal(unquote(text))


def _opened(database: Database, path: Path, relation: str, options: SourceOptions) -> Source:
    try:
        return typed_source(database, str(path), relation, options)
    except duckdb.Error:
        raise InputError(f"{path} is damaged or encrypted Parquet") from None

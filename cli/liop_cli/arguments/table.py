"""--table NAME=FILE"""

from argparse import ArgumentParser
from pathlib import Path

from liop_protocol.errors import InputError


def add_table_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--table",
        metavar="NAME=FILE",
        action="append",
        default=[],
        help="a table for the SQL, made by a .js or .wasm program for each person; repeatable",
    )


def read_tables(pairs: list[str]) -> dict[str, Path]:
    tables: dict[str, Path] = {}
    for pair in pairs:
        name, _, path = pair.partition("=")
        if not (name and path):
            raise InputError("--table takes NAME=FILE, such as care=episodes.js")
        if name in tables:
            raise InputError(f"--table {name} is given twice")
        tables[name] = Path(path).expanduser()  # a shell leaves ~ alone after =
    return tables

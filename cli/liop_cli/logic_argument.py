"""LOGIC on the command line: a file, SQL itself, or standard input."""

import os
import re
import sys
from argparse import ArgumentParser
from pathlib import Path

from liop_protocol import limits
from liop_protocol.errors import InputError

_SQL_START = re.compile(r"[\s(]*(--|/\*|(select|with|from)[\s(*\"])", re.IGNORECASE)


def add_logic_argument(parser: ArgumentParser, what: str) -> None:
    explained = f"{what}; none for a tool that carries the owner's logic"
    # With nargs="?", Python 3.11 takes it for absent once an option follows TOOL.
    parser.add_argument("logic", metavar="LOGIC", help=explained).required = False


def looks_like_sql(word: str) -> bool:
    return word.lower().endswith(".sql") or bool(_SQL_START.match(word))


def read_logic(given: str | None) -> str | bytes | Path:
    """Text is SQL, or empty if there is no logic."""
    if not given:
        return ""
    if given == "-":
        logic = sys.stdin.buffer.read(limits.MAX_WASM_BYTES + 1)
        if not logic.strip() or len(logic) > limits.MAX_WASM_BYTES:
            raise InputError(f"standard input is empty, or over {limits.MAX_WASM_BYTES} bytes")
        return logic
    if os.path.exists(given):  # noqa: PTH110 (Path raises on long text)
        return Path(given)
    if _SQL_START.match(given):
        return given
    if " " in given:
        raise InputError("no file has that name, and LOGIC does not start as SQL does")
    return Path(given)

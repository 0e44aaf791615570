"""The arguments of every command that reads the owner's files."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from liop_cli.arguments.once import Once
from liop_protocol.errors import InputError

if TYPE_CHECKING:
    from liop.owner.reading import SourceOptions

T = TypeVar("T")


def add_source_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "data",
        metavar="DATA",
        nargs="+",
        type=Path,
        help="a CSV, JSON, JSON Lines, Parquet or xlsx file, or a folder of Parquet",
    )
    add = parser.add_argument_group(
        "reading DATA", "Each of these overrides the same key in the policy's [source] table."
    ).add_argument
    add(
        "--select",
        action=Once,
        metavar="SQL",
        help="a SELECT over the files, each named by its stem",
    )
    add(
        "--about-nobody",
        metavar="FILE",
        action="append",
        help="no row of this file of the SELECT is about a person; repeatable",
    )
    add(
        "--unsafe-trust-select",
        action="store_true",
        default=None,
        help="you have checked that the SELECT makes nobody's rows depend on another's",
    )
    add("--encoding", metavar="NAME", help="of text that is not UTF-8, such as cp1252")
    add("--sheet", action=Once, metavar="NAME", help="of a spreadsheet that has several")
    add(
        "--read-hidden-rows",
        action="store_true",
        default=None,
        help="take also the rows that a spreadsheet or its filter hides",
    )
    add("--columns", metavar="A,B,C", type=_names, help="names for a headerless file's columns")
    add("--header", action=BooleanOptionalAction, help="whether the first row is a header")
    add("--skip-lines", metavar="N", type=int, help="lines to pass over at the top")
    add("--delimiter", metavar="CHAR", type=_delimiter, help="one character, tab or spaces")
    add(
        "--multiline-cells",
        action="store_true",
        default=None,
        help="a quoted cell may hold lines that look like rows",
    )
    add("--missing", metavar="TEXT", action="append", help="marks a missing value; repeatable")
    add(
        "--missing-in",
        metavar="COLUMN=[TEXT]",
        type=_marker,
        action="append",
        help="the same for one column, in which no other word is then guessed to be one",
    )
    add("--decimal-comma", action=BooleanOptionalAction, help="whether 1,5 is one and a half")
    add("--thousands", metavar="CHAR", help="the separator in 1,000,000")
    add("--unit", metavar="COLUMN=UNIT", type=assignment, action="append", help="as in 70 kg")
    add(
        "--zero-padded",
        metavar="COLUMN=DIGITS",
        type=_width,
        action="append",
        help="give ids back the leading zeros that a spreadsheet has dropped",
    )
    add(
        "--date-format",
        metavar="[COLUMN=]FORMAT",
        action="append",
        help="for example %%d/%%m/%%Y, or excel for serial numbers; repeatable",
    )
    add("--timestamp-format", metavar="FORMAT", help="for example '%%d/%%m/%%Y %%Hh%%M'")
    add("--number-repeated-names", action=BooleanOptionalAction, help="a second NAME is NAME_2")
    add("--skip-rows-without-person", action=BooleanOptionalAction, help="leave such rows out")


def add_drop_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--drop-fed-rows",
        action="store_true",
        help="hold the rows of DATA alone, and lose all that `liop feed` has added",
    )
    add_drop_values_argument(parser)
    parser.add_argument(
        "--unsafe-forget-options",
        action="store_true",
        help="go without a SELECT, or a flag for reading DATA, that the last seal had",
    )


def add_drop_values_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--drop-fed-values",
        action="store_true",
        help="keep fed rows, and lose what the policy no longer stores of them, such as a column",
    )


def source_options(arguments: Namespace) -> "SourceOptions":
    from liop.owner.reading import SourceOptions

    given = {key: getattr(arguments, key, None) for key in SourceOptions.__struct_fields__}
    pairs = (spelled.rpartition("=") for spelled in arguments.date_format or ())
    formats = once_each("--date-format", ((column, spelled) for column, _, spelled in pairs))
    given["date_format"] = formats.pop("", None)
    given["date_format_by_column"] = formats or None
    given["units"] = once_each("--unit", arguments.unit or ()) or None
    given["zero_padded"] = once_each("--zero-padded", arguments.zero_padded or ()) or None
    markers: dict[str, list[str]] = {}
    for column, marker in arguments.missing_in or ():
        markers.setdefault(column, []).extend(filter(None, [marker]))
    given["missing_by_column"] = markers or None
    given["units_row"] = None  # `liop init` has a flag of this name, and finds the cells itself.
    return SourceOptions.from_table(given, "the arguments")


def assignment(text: str) -> tuple[str, str]:
    column, _, value = text.rpartition("=")
    if not column or not value:
        raise ArgumentTypeError("write the column's name, then =, then the value")
    return column, value


def _width(text: str) -> tuple[str, int]:
    column, digits = assignment(text)
    if not digits.isdecimal():
        raise ArgumentTypeError("write the column's name, then =, then a number of digits")
    return column, int(digits)


def once_each(flag: str, pairs: Iterable[tuple[str, T]]) -> dict[str, T]:
    found: dict[str, T] = {}
    for name, value in pairs:
        if found.setdefault(name, value) != value:
            raise InputError(f"{flag} is given twice" + f" for {name!r}" * bool(name))
    return found


def _marker(text: str) -> tuple[str, str]:
    return (text[:-1], "") if text[1:].endswith("=") else assignment(text)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _delimiter(text: str) -> str:
    return "\t" if text in ("tab", "\\t") else text

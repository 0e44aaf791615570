"""`liop init`: draft a policy from the data."""

import io
import sys
from argparse import ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from liop_cli.arguments.source import add_source_arguments, assignment, once_each, source_options
from liop_cli.commands import Commands
from liop_cli.printing import warn
from liop_protocol.errors import InputError

if TYPE_CHECKING:
    from liop_protocol.stored.dataset import TableSpec

_ADVICE = {
    "private": "Filters still find every value. GROUP BY puts unlisted ones under `other`, and "
    "needs a range\nfor numbers. Declare only what is public knowledge, by those flags or in the "
    "policy.\n",
    "screened": "Logic sees a category's unlisted values as `other`, and only listed ones may be "
    "keys\nof a result. Declare only what is public knowledge, by those flags or in the policy.\n",
}
_HINT = "; --force replaces it"
_NAMES = (
    ("--public", "TABLE", "a lookup table about nobody, all of which analysts may read"),
    ("--forbid", "COLUMN", "it points at people, and is sealed only as keyed hashes"),
    ("--key-column", "COLUMN", "forbidden too, and each value is one person's, so SQL joins on it"),
)
_ASSIGNMENTS = (
    ("--belongs-to", "TABLE.KEY=TABLE.KEY", "the first table's rows are the second's people's"),
    ("--type", "COLUMN=TYPE", "integer, decimal, boolean, category, text, date or timestamp"),
    ("--values", "COLUMN=LIST", "its public values: A,B,C, a file of lines, or a public COLUMN"),
    ("--range", "COLUMN=LOW..HIGH", "where its numbers or dates are publicly known to lie"),
)


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "init",
        help="draft a policy from your data",
        description="Draft a policy with one tool that nobody may call yet. Review it, then seal. "
        "Each file is a table. A COLUMN is a name, or TABLE.NAME; flags with one are repeatable.",
    )
    parser.add_argument(
        "-o", "--output", metavar="POLICY", type=Path, required=True, help="the file to write"
    )
    parser.add_argument(
        "--mode",
        choices=("private", "screened"),
        default="private",
        help="private (the default): SQL with differential privacy; "
        "screened: JavaScript or WebAssembly that you approve, with its output screened",
    )
    parser.add_argument(
        "--unsafe-any-logic",
        action="store_true",
        help="let the screened tool run logic that you have not read, which can export columns",
    )
    parser.add_argument("--name", help="the dataset's name (default: that of its people's table)")
    whose = parser.add_mutually_exclusive_group().add_argument
    whose("--person", metavar="COLUMN", action="append", help="says whose row it is")
    whose("--each-row-is-one-person", action="store_true", help="nobody has two rows")
    for flag, metavar, meaning in _NAMES:
        parser.add_argument(flag, metavar=metavar, action="append", default=[], help=meaning)
    for flag, metavar, meaning in _ASSIGNMENTS:
        parser.add_argument(
            flag, metavar=metavar, type=assignment, action="append", default=[], help=meaning
        )
    parser.add_argument(
        "--max-rows",
        metavar="[TABLE=]ROWS",
        type=_rows,
        action="append",
        default=[],
        help="a public bound on a table's rows",
    )
    parser.add_argument(
        "--units-row", action="store_true", help="the first row below the header is no data"
    )
    parser.add_argument(
        "--exact-ids",
        dest="loose_ids",
        action="store_false",
        default=None,
        help="capitals and leading zeros tell ids apart",
    )
    parser.add_argument("--force", action="store_true", help="replace an earlier policy")
    add_source_arguments(parser)
    parser.set_defaults(handler=_init)


def _init(arguments: Namespace) -> None:
    from liop.disk import kinds, outputs
    from liop.owner.drafting.draft import write_draft
    from liop.owner.drafting.told import Told
    from liop_protocol.unmeasured.trusted.policy_text import parse_policy

    output: Path = arguments.output
    outputs.check((output, kinds.POLICY))
    if output.exists() and not arguments.force:
        raise InputError(f"{output} exists{_HINT}")
    values, ranges = once_each("--values", arguments.values), once_each("--range", arguments.range)
    told = Told(
        options=source_options(arguments),
        person=arguments.person or (),
        each_row_is_one_person=arguments.each_row_is_one_person,
        public=arguments.public,
        belongs_to=once_each("--belongs-to", arguments.belongs_to),
        types=once_each("--type", arguments.type),
        forbid=arguments.forbid,
        keys=arguments.key_column,
        units_row=arguments.units_row,
        values={column: _list(given) for column, given in values.items()},
        ranges={column: given.partition("..")[::2] for column, given in ranges.items()},
        max_rows=once_each("--max-rows", arguments.max_rows),
    )
    draft = write_draft(
        arguments.data, arguments.mode, arguments.name, told, arguments.unsafe_any_logic
    )
    if arguments.force:
        outputs.write(output, kinds.POLICY, draft.text)
    else:
        outputs.create(output, draft.text, if_taken=_HINT)
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal may lack the data's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    tables = parse_policy(draft.text).tables
    for (name, table), rows in zip(tables.items(), draft.rows.values(), strict=True):
        print(f"{name}: {rows}")
        _print_columns(table)
    if draft.left_out:
        print("Left out of the dictionary. This is exact, so keep it to yourself:")
        print(*(f"  {line}" for line in draft.left_out), sep="\n")
        print(_ADVICE[arguments.mode])
    for note in draft.notes:
        warn(note)
    print(
        f"Wrote {output}. Check each line marked REVIEW before you seal.\n"
        "Its dictionary will be public: names and types as they are, and sizes, ranges and values\n"
        "as drawn with differential privacy. Each draft that you seal is charged to the budget.\n"
        "Nobody may call its tool until you run `liop grant`."
    )


def _print_columns(table: "TableSpec") -> None:
    width = max(map(len, ["COLUMN", *table.columns]))
    print(f"  {'COLUMN':<{width}}  {'TYPE':<9}  TIER")
    for name, column in table.columns.items():
        role = " (the person)" if name == table.person else " (a key)" * bool(column.key)
        print(f"  {name:<{width}}  {column.type:<9}  {column.tier}{role}")
    print()


def _list(given: str) -> str | list[str]:
    if "," in given:
        return list(filter(None, map(str.strip, given.split(","))))
    return given


def _rows(text: str) -> tuple[str, int]:
    table, _, rows = text.rpartition("=")
    if not rows.isdecimal() or not int(rows):
        raise ArgumentTypeError("write a number of rows above 0, after TABLE= if there are several")
    return table, int(rows)

"""liop fetch"""

import json
from argparse import Namespace

from liop_cli.arguments.node import add_node_arguments, open_client
from liop_cli.commands import Commands
from liop_cli.printing import print_csv
from liop_protocol.errors import InputError


def register(commands: Commands) -> None:
    fetch = commands.add_parser("fetch", help="print a public table whole, free of charge")
    add_node_arguments(fetch)
    fetch.add_argument("table", metavar="TABLE")
    fetch.add_argument("--csv", action="store_true", help="print CSV, for spreadsheets")
    fetch.set_defaults(handler=_fetch)


def _fetch(arguments: Namespace) -> None:
    from liop.showing.text import as_text

    if arguments.csv and arguments.json:
        raise InputError("give --csv or --json, and not both")
    with open_client(arguments) as client:
        table = client.fetch(arguments.table)
    if arguments.json:
        print(json.dumps({"result": table.rows}, default=str))
    elif arguments.csv:
        print_csv(table.to_csv())
    else:
        print(as_text(table.as_table()))

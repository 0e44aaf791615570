"""liop watch"""

import contextlib
import sys
from argparse import Namespace
from pathlib import Path

from liop_cli.arguments.logic import add_logic_argument, read_logic
from liop_cli.arguments.node import add_node_arguments, open_client
from liop_cli.commands import Commands
from liop_cli.commands.run import parse_inputs, print_result
from liop_cli.printing import print_json, warn
from liop_protocol.errors import InputError


def register(commands: Commands) -> None:
    watch = commands.add_parser("watch", help="leave logic at a node, and print its events")
    add_node_arguments(watch)
    add = watch.add_argument
    add("tool", metavar="TOOL")
    add_logic_argument(watch, "a .js, .wasm or .sql file, or SQL itself")
    add("--input", metavar="NAME=JSON", action="append", default=[])
    add("--column", metavar="NAME", action="append", help="a column that it reads; repeatable")
    add("--seconds", metavar="N", type=float, help="stop then (default: the tool's limit)")
    add("--events", metavar="N", type=int, help="stop after so many")
    add("--receipts", metavar="FOLDER", type=Path, help="save each event's receipt there")
    add(
        "--retry-seconds",
        metavar="N",
        type=float,
        default=300.0,
        help="how long to wait for a node that has gone away (default: %(default)g)",
    )
    add = watch.add_argument_group("on a private tool").add_argument
    add("--above", metavar="X", type=float, help="alert when the COUNT or SUM is above this")
    add("--below", metavar="X", type=float, help="alert when it is below this")
    add(
        "--epsilon",
        metavar="E",
        type=float,
        help="paid in advance, for all the alerts (default: what costs about one question)",
    )
    add("--alerts", metavar="N", type=int, default=1, help="default: %(default)s")
    add(
        "--pay-again",
        metavar="N",
        type=int,
        default=0,
        help="register and pay up to so many more times, if the watch is cut (default: never)",
    )
    watch.set_defaults(handler=_watch)


def _watch(arguments: Namespace) -> None:
    import liop
    from liop.disk import kinds, outputs

    if arguments.events is not None and arguments.events < 1:
        raise InputError("--events must be at least 1")
    if arguments.receipts:
        outputs.check((arguments.receipts / "0-0.json", kinds.RECEIPT))
        arguments.receipts.mkdir(parents=True, exist_ok=True)
    options = ("epsilon", "above", "below", "alerts", "seconds", "retry_seconds", "pay_again")
    events = 0
    with open_client(arguments) as client:
        updates = client.watch(
            arguments.tool,
            read_logic(arguments.logic),
            inputs=parse_inputs(arguments.input),
            columns=arguments.column,
            **{name: getattr(arguments, name) for name in options},
        )
        with contextlib.closing(updates):
            for update in updates:
                if isinstance(update, liop.Notice):
                    if arguments.json:
                        print_json({"notice": update.kind, "message": update.message})
                    else:
                        warn(update.message)
                    continue
                print_result(update, as_json=arguments.json)
                sys.stdout.flush()
                if arguments.receipts:
                    stem = f"{update.claims.ledger.position}-{update.claims.event}"
                    outputs.create_numbered(
                        arguments.receipts / f"{stem}.json", update.receipt.to_json()
                    )
                events += 1
                if events == arguments.events:
                    return

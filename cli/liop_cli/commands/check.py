"""liop check"""

import dataclasses
from argparse import Namespace

from liop_cli.arguments.node import add_node_arguments, node_profile
from liop_cli.commands import Commands


def register(commands: Commands) -> None:
    check = commands.add_parser("check", help="try a node from end to end, free of charge")
    add_node_arguments(check)
    check.set_defaults(handler=_check)


def _check(arguments: Namespace) -> None:
    import liop
    from liop_cli.printing import print_json, print_table

    checked = liop.check(node_profile(arguments), key=arguments.key)
    if arguments.json:
        return print_json(dataclasses.asdict(checked))
    lines = [
        ("attestation", "verified, but SIMULATED" if checked.simulated else "verified"),
        ("dataset", f"{checked.dataset}, version {checked.dataset_version}"),
        ("ledger", f"written and read ({checked.ledger})"),
        ("workers", "able to start"),
        *((f"tool {name}", "answered a mock query") for name in checked.tried),
        *((f"tool {name}", f"not tried: {why}") for name, why in checked.not_tried.items()),
    ]
    return print_table((), lines)

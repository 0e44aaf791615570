"""liop publish"""

from argparse import Namespace
from pathlib import Path

from liop_cli.arguments.node import add_accept_ledger_argument, add_json_argument
from liop_cli.commands import Commands
from liop_cli.printing import print_fields, print_json


def register(commands: Commands) -> None:
    publish = commands.add_parser(
        "publish",
        help="put a bundle into service on AWS",
        description="Upload the bundle, which running nodes then load, and stop every earlier "
        "version from answering.",
    )
    add = publish.add_argument
    add("bundle", metavar="BUNDLE", type=Path)
    add("--key", metavar="FILE", type=Path, required=True, help="the owner's key")
    add("--aws", metavar="FILE", type=Path, required=True, help="as given to `liop seal`")
    add_accept_ledger_argument(publish)
    add_json_argument(publish)
    publish.set_defaults(handler=_publish)


def _publish(arguments: Namespace) -> None:
    from liop.owner.publishing import publish

    manifest = publish(
        arguments.bundle,
        arguments.key,
        aws_outputs=arguments.aws,
        unsafe_accept_ledger=arguments.unsafe_accept_ledger,
    )
    summary = {"published": manifest.dataset.name, "version": manifest.dataset_version}
    (print_json if arguments.json else print_fields)(summary)

"""The arguments of every command that talks to a node."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import liop


def add_node_arguments(parser: ArgumentParser, *, profile_required: bool = True) -> None:
    parser.add_argument("--profile", metavar="FILE", type=Path, required=profile_required)
    parser.add_argument("--key", metavar="FILE", type=Path, help="in place of the profile's key")
    parser.add_argument("--address", metavar="HOST:PORT", help="in place of the profile's address")
    add_json_argument(parser)


def add_json_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for programs")


def add_accept_ledger_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--unsafe-accept-ledger",
        action="store_true",
        help="go on with a ledger that is new or lacks what you saw in it, or with a policy that "
        "renames its accounts; this refills budgets",
    )


def node_profile(arguments: Namespace) -> "liop.Profile":
    import liop

    profile = liop.Profile.load(arguments.profile)
    return profile.replace(address=arguments.address or profile.address)


def open_client(arguments: Namespace) -> "liop.Client":
    import liop

    return liop.Client(node_profile(arguments), key=arguments.key)


def open_owner(arguments: Namespace) -> "liop.Owner":
    import liop

    return liop.Owner(node_profile(arguments), key=arguments.key)

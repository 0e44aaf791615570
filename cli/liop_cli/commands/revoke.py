"""liop revoke"""

from argparse import Namespace
from pathlib import Path

from liop_cli.arguments.node import add_node_arguments, node_profile, open_owner
from liop_cli.arguments.once import Once
from liop_cli.commands import Commands
from liop_cli.commands.access import AGENT_HELP
from liop_cli.printing import print_json, warn
from liop_protocol.errors import InputError, LiopError
from liop_protocol.stored.ledger import listed_as
from liop_protocol.stored.policy import ANYONE


def register(commands: Commands) -> None:
    revoke = commands.add_parser(
        "revoke",
        help="shut an agent out",
        description="Take the agent out of the policy. With --profile, the owner's, also shut it "
        "out of the running node or fleet at once, open sessions and watchdogs included.",
    )
    revoke.register("action", None, Once)  # a second node or policy would keep the agent
    revoke.add_argument("agent", metavar="AGENT", help=AGENT_HELP)
    revoke.add_argument("--policy", metavar="FILE", type=Path, required=True)
    revoke.add_argument(
        "--tool", metavar="NAME", action="append", default=[], help="repeatable; default: all"
    )
    add_node_arguments(revoke, profile_required=False)
    revoke.set_defaults(handler=_revoke)


def _revoke(arguments: Namespace) -> None:
    import liop

    if not arguments.profile and (arguments.key or arguments.address):
        raise InputError("--key and --address go with --profile")
    if arguments.profile:
        own, served = (
            liop.load_policy(arguments.policy).dataset.name,
            node_profile(arguments).dataset,
        )
        if own != served:
            raise InputError(f"the policy is for {own}, and the profile for {served}")
    # With a node, the policy need not list the agent: this may be a second try.
    edited = liop.revoke(
        arguments.policy, arguments.agent, arguments.tool, missing_ok=bool(arguments.profile)
    )
    if edited and not arguments.json:
        print(f"removed the agent from {', '.join(edited)} in {arguments.policy}", flush=True)
    _warn_of_other_ways_in(arguments)
    if arguments.profile:
        _revoke_on_node(arguments, edited)
    elif arguments.json:
        print_json({"removed_from": edited, "in_effect": False})
    else:
        print(
            "NOT IN EFFECT YET: a running node still serves this agent. To stop that now, run "
            "this again with --profile and the owner's profile; or seal, and unlock or publish"
        )


def _revoke_on_node(arguments: Namespace, edited: list[str]) -> None:
    try:
        with open_owner(arguments) as owner:
            revoked = owner.revoke(arguments.agent, arguments.tool)
    except LiopError:
        warn("NOT IN EFFECT: the node may still serve this agent. Run this again once it answers")
        raise
    if not revoked.tools and not edited:
        raise InputError(
            f"nobody was shut out: no tool in question lists that agent, in {arguments.policy} "
            "or on the node"
        )
    if arguments.json:
        print_json({"removed_from": edited, "in_effect": True} | vars(revoked))
    elif revoked.tools:
        print(
            f"revoked {', '.join(revoked.tools)}: in effect now on every node of this ledger, "
            f"for dataset versions up to {revoked.through_version}"
        )
    else:
        print(
            "the version in service does not list this agent; those that are sealed already, "
            f"up to {revoked.through_version}, are closed to it too"
        )
    with open_owner(arguments) as owner:
        owner.check_ledger()  # a revocation lasts only as long as the ledger that holds it


def _warn_of_other_ways_in(arguments: Namespace) -> None:
    import liop

    for name, tool in liop.load_policy(arguments.policy).tools.items():
        if ANYONE in tool.allow:
            warn(f"the tool {name} still admits anyone, so also this agent without its key")
        entry = listed_as(arguments.agent, tool.allow)
        if entry != arguments.agent and entry in tool.allow and not arguments.profile:
            warn(f"the tool {name} still admits {entry}, so only --profile shuts this agent out")

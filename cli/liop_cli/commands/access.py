"""liop keygen, grant, approve and profile: who may ask what."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from liop_cli.arguments.network import PRESET_HELP
from liop_cli.arguments.node import add_json_argument
from liop_cli.commands import Commands
from liop_cli.commands.images import add_image_arguments, named_images
from liop_cli.commands.run import parse_inputs
from liop_cli.printing import print_json, warn
from liop_protocol import limits
from liop_protocol.errors import InputError
from liop_protocol.session import scopes

AGENT_HELP = "a public key, oauth:ISSUER:SUBJECT or oauth:ISSUER:*"
_NEXT_STEP = "this takes effect once you seal again, and unlock or publish"


def register(commands: Commands) -> None:
    keygen = commands.add_parser("keygen", help="make a secret key, and print its public half")
    where = keygen.add_mutually_exclusive_group(required=True)
    where.add_argument("-o", "--output", metavar="FILE", type=Path, help="where to write the key")
    where.add_argument("--show", metavar="FILE", type=Path, help="print this key's public half")
    add_json_argument(keygen)
    keygen.set_defaults(handler=_keygen)

    grant = commands.add_parser("grant", help="admit an agent to a tool")
    grant.add_argument("agent", metavar="AGENT", help=AGENT_HELP)
    _add_policy_arguments(grant)
    grant.set_defaults(handler=_grant)

    approve = commands.add_parser("approve", help="let a tool take only logic that you have read")
    approve.add_argument("logic", metavar="LOGIC", type=Path, help="a .js or .wasm file")
    approve.add_argument(
        "--input",
        metavar="NAME=JSON",
        action="append",
        default=[],
        help="approve it with exactly these inputs (default: with those that the tool's "
        "input_schema allows, or none)",
    )
    _add_policy_arguments(approve)
    approve.set_defaults(handler=_approve)

    profile = commands.add_parser(
        "profile",
        help="issue a profile",
        description="Write what a client needs to reach and verify your node. It holds no secret. "
        "Give --bundle, --address, and --image-list or --measurements; "
        "or start --from another profile.",
    )
    profile.add_argument("-o", "--output", metavar="FILE", type=Path, required=True)
    profile.add_argument("--from", dest="base", metavar="PROFILE", type=Path)
    profile.add_argument(
        "--bundle", metavar="FILE", type=Path, help="gives the owner, dataset and oldest version"
    )
    profile.add_argument("--address", metavar="HOST:PORT")
    add_image_arguments(profile)
    profile.add_argument(
        "--image-list",
        metavar="FILE",
        type=Path,
        help="from `liop images`: follow your signed list, and so outlive a rollout",
    )
    profile.add_argument(
        "--key-file",
        metavar="PATH",
        help="where its user keeps their key, seen from the profile "
        "(default: agent.key, unless --from has [oauth], which is then kept)",
    )
    profile.add_argument("--no-key", action="store_true", help="for a caller with no key")
    oauth = profile.add_argument_group("OAuth client credentials, in place of a key")
    oauth.add_argument("--token-endpoint", metavar="URL")
    oauth.add_argument("--client-id", metavar="ID")
    oauth.add_argument("--issuer-preset", metavar="NAME", help=PRESET_HELP)
    oauth.add_argument(
        "--client-secret-file",
        metavar="PATH",
        default="client.secret",
        help="where its user keeps the secret, seen from the profile (default: %(default)s)",
    )
    oauth.add_argument(
        "--resource",
        metavar="URI",
        default=scopes.DEFAULT_AUDIENCE,
        help="the policy's `audience` (default: %(default)s)",
    )
    profile.set_defaults(handler=_profile)


def _add_policy_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--policy", metavar="FILE", type=Path, required=True)
    parser.add_argument("--tool", metavar="NAME", action="append", default=[], help="repeatable")


def _keygen(arguments: Namespace) -> None:
    import liop

    key = liop.load_key(arguments.show) if arguments.show else liop.create_key(arguments.output)
    if arguments.json:
        print_json({"public": key.public})
    else:
        print(key.public)


def _grant(arguments: Namespace) -> None:
    import liop

    changed = liop.grant(arguments.policy, arguments.agent, arguments.tool)
    print(f"granted {', '.join(changed)}; {_NEXT_STEP}" if changed else "already granted")


def _approve(arguments: Namespace) -> None:
    import liop
    from liop.disk.files import read_bytes

    logic = read_bytes(arguments.logic, limits.MAX_WASM_BYTES)
    inputs = parse_inputs(arguments.input)
    image_id = liop.approve(arguments.policy, logic, arguments.tool, inputs=inputs)
    print(f"approved {image_id}{' with these inputs' * bool(inputs)}; {_NEXT_STEP}")
    warn(
        "totals from before and after a feed or a withdrawal differ by those people's exact "
        "values. If the rows will change by a few people at a time, use a private tool"
    )


def _profile(arguments: Namespace) -> None:
    import liop
    from liop.owner.issuing import issue_profile

    images = named_images(arguments)
    if images and arguments.image_list:
        raise InputError("a profile pins images or follows --image-list, not both")
    if not arguments.base and not (arguments.bundle and (images or arguments.image_list)):
        raise InputError(
            "give --bundle with --measurements or --pcr0 or --image-list, or --from a profile"
        )
    if bool(arguments.token_endpoint) != bool(arguments.client_id):
        raise InputError("--token-endpoint and --client-id go together")
    oauth = None
    if arguments.client_id:
        oauth = liop.OAuthClient(
            token_endpoint=arguments.token_endpoint,
            client_id=arguments.client_id,
            client_secret_file=arguments.client_secret_file,
            resource=arguments.resource,
            preset=arguments.issuer_preset,
        )
    notes = issue_profile(
        arguments.output,
        base=arguments.base,
        bundle=arguments.bundle,
        address=arguments.address,
        images=images,
        image_list=arguments.image_list,
        key_file=arguments.key_file,
        no_key=arguments.no_key,
        oauth=oauth,
    )
    for note in notes:
        warn(note)
    print(f"wrote {arguments.output}")

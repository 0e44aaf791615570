"""The flags that say where to look for tools."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from liop_gateway import limits
from liop_protocol.errors import InputError

if TYPE_CHECKING:
    from liop_gateway import Network

PRESET_HELP = "auth0, cognito, entra or keycloak"


def add_mesh_arguments(parser: ArgumentParser, prefix: str = "", mesh: str = "the mesh") -> None:
    parser.add_argument(
        f"--{prefix}bootstrap",
        metavar="MULTIADDR",
        nargs="+",
        action="extend",
        default=[],
        help=f"a peer of {mesh}: /ip4/ADDRESS/tcp/PORT/p2p/PEER_ID",
    )
    parser.add_argument(f"--{prefix}swarm-key", metavar="FILE", help=f"the key of {mesh}, if any")


def add_network_arguments(parser: ArgumentParser) -> None:
    add_mesh_arguments(parser)
    add = parser.add_argument_group("another gateway").add_argument
    add("--gateway", metavar="URL", help="use its tools, and the mesh that it names")
    add("--gateway-token-file", metavar="FILE", help="its own token, if it has no OAuth")
    add("--authorization-server", metavar="URL", help="the issuer of tokens for it")
    add("--authorization-preset", metavar="NAME", help=PRESET_HELP)
    add("--client-id", metavar="ID")
    add("--client-secret-file", metavar="FILE")
    add("--gateway-audience", metavar="URI", help="if it is not the gateway's own URL")
    add("--gateway-ca", metavar="PEM", help="the CA of its TLS certificate, and of the issuer's")
    add("--client-certificate", metavar="PEM")
    add("--client-key", metavar="PEM")
    parser.add_argument(
        "--probe-timeout",
        metavar="SECONDS",
        type=float,
        default=limits.PROBE_SECONDS,
        help="default: %(default)g",
    )


def network_of(arguments: Namespace) -> "Network | None":
    """None if no flag was given."""
    from liop.connection.profile import Tls
    from liop.disk.files import read_text
    from liop_gateway import Network

    tls = Tls(
        ca_file=arguments.gateway_ca,
        certificate_file=arguments.client_certificate,
        key_file=arguments.client_key,
    )
    if "?" in (arguments.gateway or ""):
        raise InputError(
            "every user can read a command line; give --gateway without its query, "
            "and the token in --gateway-token-file"
        )
    secret_file, token_file = arguments.client_secret_file, arguments.gateway_token_file
    given = {
        "gateway": arguments.gateway,
        "gateway_token": token_file and read_text(token_file).strip(),
        "authorization_server": arguments.authorization_server,
        "authorization_preset": arguments.authorization_preset,
        "client_id": arguments.client_id,
        "client_secret": secret_file and read_text(secret_file).strip(),
        "audience": arguments.gateway_audience,
        "swarm_key_file": arguments.swarm_key,
    }
    if all(value is None for value in given.values()) and not arguments.bootstrap and tls == Tls():
        return None
    return Network(**given, bootstrap=arguments.bootstrap, tls=tls, timeout=arguments.probe_timeout)

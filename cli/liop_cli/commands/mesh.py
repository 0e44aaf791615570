"""liop probe, liop mesh, liop border"""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from liop_cli.arguments.network import add_mesh_arguments, add_network_arguments, network_of
from liop_cli.commands import Commands
from liop_cli.printing import print_json, print_table, warn
from liop_protocol.errors import InputError

if TYPE_CHECKING:
    from liop_gateway.mesh.peer import PeerSettings
    from liop_gateway.mesh.service import PeerTask


def register(commands: Commands) -> None:
    probe = commands.add_parser("probe", help="find what a gateway or a mesh offers")
    add_network_arguments(probe)
    probe.add_argument("--json", action="store_true", help="print one JSON object")
    probe.set_defaults(handler=_probe)

    mesh = commands.add_parser(
        "mesh",
        help="run a bootstrap peer, or announce a node",
        description="It prints its own address, for others' --bootstrap, once it listens.",
    )
    _add_peer_arguments(mesh, "the mesh")
    add = mesh.add_argument
    add("--node", metavar="HOST:PORT", help="announce this parent, which is on the same host")
    add("--node-ca", metavar="PEM", help="reach the parent over TLS, trusting this CA")
    add("--node-certificate", metavar="PEM", help="if the parent demands a client certificate")
    add("--node-key", metavar="PEM")
    add("--new-swarm-key", metavar="FILE", help="only write the key for a new private mesh")
    mesh.set_defaults(handler=_mesh)

    border = commands.add_parser("border", help="offer a private mesh's nodes to another mesh")
    _add_peer_arguments(border, "the consortium's mesh")
    add_mesh_arguments(border, "private-", "the private mesh")
    add = border.add_argument
    add(
        "--export",
        metavar="PROFILE=PORT",
        type=_export,
        action="append",
        required=True,
        help="offer this profile's dataset on this port (repeatable)",
    )
    add("--tls-certificate", metavar="PEM", required=True, help="it must name the border's IP")
    add("--tls-key", metavar="PEM", required=True)
    add("--tls-client-ca", metavar="PEM", required=True, help="the CA of callers' certificates")
    add("--clearance-tier", metavar="N", type=int, required=True, help="the least that may cross")
    border.set_defaults(handler=_border)


def _add_peer_arguments(parser: ArgumentParser, mesh: str) -> None:
    add = parser.add_argument
    add(
        "--listen",
        metavar="MULTIADDR",
        default="/ip4/127.0.0.1/tcp/4001",
        help="default: %(default)s",
    )
    add("--identity", metavar="FILE", type=Path, help="the peer's key; made if it is missing")
    add_mesh_arguments(parser, mesh=mesh)


def _export(text: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"(.+)=([0-9]{1,5})", text)) or int(match[2]) > 65_535:
        raise ArgumentTypeError(f"{text!r} is not PROFILE=PORT")
    return match[1], int(match[2])


def _probe(arguments: Namespace) -> None:
    import asyncio

    from liop_gateway.routing.probe import probe

    if (network := network_of(arguments)) is None:
        raise InputError("there is nowhere to look; give --gateway or --bootstrap")
    found = asyncio.run(probe(network)).describe()
    if arguments.json:
        print_json(found)
        return
    print(f"mode: {found['mode']}")
    rows = [(name, "gateway", "") for name in found["gateway_tools"] or ()]
    for peer in found["peers"]:
        datasets = ", ".join(dataset["name"] for dataset in peer["datasets"])
        rows += [(name, peer["address"], datasets) for name in peer["tools"]]
    print_table(("advertised tool", "at", "dataset"), sorted(rows))
    for problem in found["problems"]:
        warn(problem)


def _mesh(arguments: Namespace) -> None:
    from liop.connection.profile import Tls
    from liop_gateway.mesh.swarm_key import create_swarm_key

    if arguments.new_swarm_key:
        create_swarm_key(arguments.new_swarm_key)
        return
    tls = Tls(
        ca_file=arguments.node_ca,
        certificate_file=arguments.node_certificate,
        key_file=arguments.node_key,
    )
    settings = _peer_settings(arguments)
    from liop_gateway.mesh.service import announcing

    node = arguments.node
    _serve(settings, announcing(node, None if tls == Tls() else tls) if node else None)


def _border(arguments: Namespace) -> None:
    import liop
    from liop_gateway import Network, ServerTls
    from liop_gateway.routing.discovery import Discovery

    private = Network(
        bootstrap=arguments.private_bootstrap, swarm_key_file=arguments.private_swarm_key
    )
    exports = [(liop.Profile.load(path), port) for path, port in arguments.export]
    settings = _peer_settings(arguments)
    from liop_gateway.border import Border

    border = Border(
        exports,
        Discovery(private.bootstrap_peers, private.swarm_key),
        ip=settings.listen.ip,
        tls=ServerTls(arguments.tls_certificate, arguments.tls_key, arguments.tls_client_ca),
        clearance_tier=arguments.clearance_tier,
    )
    _serve(settings, border.run)


def _peer_settings(arguments: Namespace) -> "PeerSettings":
    import liop
    from liop_gateway.mesh import require_libp2p
    from liop_gateway.mesh.addresses import Bootstrap, listen_endpoint
    from liop_gateway.mesh.swarm_key import load_swarm_key

    if (identity := arguments.identity) is None:
        raise InputError("give --identity FILE, so that the peer keeps its id when it restarts")
    listen, peers = listen_endpoint(arguments.listen), [*map(Bootstrap.parse, arguments.bootstrap)]
    swarm_key = None if arguments.swarm_key is None else load_swarm_key(arguments.swarm_key)
    require_libp2p()
    from liop_gateway.mesh.peer import PeerSettings

    key = liop.load_key(identity) if identity.exists() else liop.create_key(identity)
    return PeerSettings(key, listen, peers, swarm_key)


def _serve(settings: "PeerSettings", job: "PeerTask | None") -> None:
    import asyncio
    import logging

    from liop_gateway.mesh.service import serve

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)a")
    logging.getLogger("liop_gateway").setLevel(logging.INFO)
    asyncio.run(serve(settings, job, lambda address: print(address, flush=True)))

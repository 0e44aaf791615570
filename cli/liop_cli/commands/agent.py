"""liop agent, liop gateway: MCP on stdio, and on HTTP."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from liop_cli.arguments.network import PRESET_HELP, add_network_arguments, network_of
from liop_cli.arguments.once import Once
from liop_cli.commands import Commands
from liop_protocol.errors import InputError

if TYPE_CHECKING:
    from liop_gateway import Gateway

_IMPORT_PATH = "MODULE:NAME"
_TOKEN_SHAPE = ("token_type", "access_claim", "audience_claim", "scope_claims", "scope_prefix")
# A flag that does nothing without another is refused, since it may have been meant to protect.
_NEEDS = {
    "audience": "issuer",
    "jwks_uri": "issuer",
    "issuer_ca": "issuer",
    "issuer_preset": "issuer",
    **dict.fromkeys(_TOKEN_SHAPE, "issuer"),
    "tls_certificate": "tls_key",
    "tls_key": "tls_certificate",
    "tls_client_ca": "tls_certificate",
    "interceptor_timeout_ms": "interceptor",
    "interceptor_fail_mode": "interceptor",
}


def register(commands: Commands) -> None:
    agent = commands.add_parser("agent", help="serve nodes' tools to an MCP client, on stdio")
    _add_source_arguments(agent)
    agent.set_defaults(handler=_agent)

    gateway = commands.add_parser(
        "gateway",
        help="serve nodes' tools to a team, as MCP over HTTP",
        description="Whoever runs the gateway sees its callers' queries, answers and tokens.",
    )
    _add_source_arguments(gateway)
    add = gateway.add_argument
    add("--listen", metavar="HOST:PORT", default="127.0.0.1:3000", help="default: %(default)s")
    add("--public-url", metavar="URL", help="where clients reach it; needed off loopback")
    add("--requests-per-minute", metavar="N", type=int, help="per caller (default: 600)")

    add = gateway.add_argument_group(
        "authentication",
        "With neither --issuer nor --tls-client-ca, it listens only on loopback, and prints a URL "
        "with a new token that every caller needs.",
    ).add_argument
    add("--token-file", metavar="FILE", help="keep that token here; it is made if it is missing")
    add("--issuer", action=Once, metavar="URL", help="accept this OAuth server's access tokens")
    add("--audience", metavar="URI", help="default: the gateway's own URL, which ends in /mcp")
    add("--jwks-uri", metavar="URL", help="default: from the issuer's metadata")
    add("--issuer-ca", metavar="PEM", help="the CA of the issuer's TLS certificate")
    add("--tls-certificate", metavar="PEM")
    add("--tls-key", metavar="PEM")
    add("--tls-client-ca", metavar="PEM", help="demand client certificates from this CA")
    add(
        "--unsafe-share-credential",
        action="store_true",
        help="let every caller act with the profiles' credentials, and spend their budgets",
    )

    add = gateway.add_argument_group("an issuer whose tokens are not RFC 9068's").add_argument
    add("--issuer-preset", metavar="NAME", help=PRESET_HELP)
    add("--token-type", choices=("at+jwt", "JWT"), help="default: at+jwt")
    add(
        "--access-claim",
        action=Once,
        metavar="NAME[=VALUE]",
        help="a claim that its ID tokens never have",
    )
    add("--audience-claim", metavar="NAME", help="default: aud")
    add("--scope-claims", metavar="NAME", nargs="+", help="default: scope")
    add("--scope-prefix", metavar="TEXT", help="what stands before each of LIOP's scopes")

    add = gateway.add_argument_group("admission").add_argument
    add(
        "--interceptor",
        action=Once,
        metavar=_IMPORT_PATH,
        help="a function that admits or denies each request",
    )
    add("--interceptor-timeout-ms", metavar="N", type=float, help="default: 2500")
    add("--interceptor-fail-mode", choices=("closed", "open"), help="default: closed")
    gateway.set_defaults(handler=_gateway)


def _add_source_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--profile",
        metavar="FILE",
        type=Path,
        nargs="+",
        action="extend",
        default=[],
        help="one for each node",
    )
    parser.add_argument(
        "--servers",
        metavar="FILE",
        type=Path,
        help='also serve, unattested, the tools of this JSON file\'s "mcpServers"',
    )
    parser.add_argument(
        "--function",
        metavar=_IMPORT_PATH,
        action="append",
        default=[],
        help="also serve this Python function, unattested; MODULE may be a .py file",
    )
    add_network_arguments(parser)


def _build(arguments: Namespace) -> "Gateway":
    if not (arguments.profile or arguments.servers or arguments.function or arguments.gateway):
        raise InputError("there is nothing to serve; give --profile")
    from liop_gateway import Gateway
    from liop_gateway.logs import log_to_stderr
    from liop_gateway.sources.unattested import read_servers

    log_to_stderr()
    servers = read_servers(arguments.servers) if arguments.servers else None
    return Gateway(
        arguments.profile,
        functions=arguments.function,
        servers=servers,
        network=network_of(arguments),
    )


def _agent(arguments: Namespace) -> None:
    import asyncio
    import contextlib
    import sys

    with contextlib.redirect_stdout(sys.stderr):  # a module may print as it is imported
        gateway = _build(arguments)
    asyncio.run(gateway.serve_stdio())


def _gateway(arguments: Namespace) -> None:
    import asyncio
    import signal

    for flag, needed in _NEEDS.items():
        if getattr(arguments, flag) is not None and not getattr(arguments, needed):
            raise InputError(f"--{flag} needs --{needed}".replace("_", "-"))
    gateway, options = _build(arguments), _http_options(arguments)

    async def serve() -> None:
        stop = asyncio.Event()
        async with gateway.serve_http(arguments.listen, **options) as url:
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
            print(url, flush=True)  # not in the log, since it may hold the token
            await stop.wait()

    asyncio.run(serve())


def _http_options(arguments: Namespace) -> dict[str, Any]:
    from liop_gateway import Interceptor, OAuth, ServerTls

    def given(**flags: str) -> dict[str, Any]:
        values = {name: getattr(arguments, flag) for name, flag in flags.items()}
        return {name: value for name, value in values.items() if value is not None}

    options = given(
        public_url="public_url",
        token_file="token_file",  # noqa: S106
        requests_per_minute="requests_per_minute",
        unsafe_share_credential="unsafe_share_credential",
    )
    if arguments.issuer is not None:
        details = given(audience="audience", jwks_uri="jwks_uri", ca_file="issuer_ca")
        shape = given(**{name: name for name in _TOKEN_SHAPE})
        options["oauth"] = OAuth(
            arguments.issuer, **details, preset=arguments.issuer_preset, token_shape=shape
        )
    if arguments.tls_certificate is not None:
        files = (arguments.tls_certificate, arguments.tls_key, arguments.tls_client_ca)
        options["tls"] = ServerTls(*files)
    if arguments.interceptor is not None:
        details = given(timeout_ms="interceptor_timeout_ms", fail_mode="interceptor_fail_mode")
        options["interceptor"] = Interceptor(arguments.interceptor, **details)
    return options

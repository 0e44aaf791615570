"""Runs the parent until SIGTERM or SIGINT, then lets the calls in flight finish."""

import asyncio
import contextlib
import logging
import math
import pkgutil
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from liop_parent import logs, places
from liop_parent.aws import Role, is_kms_host
from liop_parent.batches import BatchServer, folder_beside, keep_fed
from liop_parent.bundles import keep_loaded, source_at
from liop_parent.cluster import require_dask
from liop_parent.enclave_link import EnclaveLink, parse_address
from liop_parent.grpc_service import GrpcService
from liop_parent.health import NodeHealth
from liop_parent.image_list import ImageList
from liop_parent.metrics import Metrics
from liop_parent.monitoring import start_http
from liop_parent.outbound_tls import Relay, Route
from liop_parent.storage import BundleServer, LedgerServer
from liop_protocol import limits
from liop_protocol.descriptors import raise_descriptor_limit
from liop_protocol.errors import InputError, LiopError
from liop_protocol.link.frames import Method
from liop_protocol.unmeasured.address import split_address
from liop_protocol.unmeasured.rate_limit import SlidingWindow

if TYPE_CHECKING:
    from liop_parent.cluster.member import Member

log = logging.getLogger("liop_parent")

_GRPC_OPTIONS = [
    ("grpc.max_receive_message_length", limits.MAX_MESSAGE_BYTES),
    # A fixed window. To adjust one, gRPC pings the caller at every call.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", limits.MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),  # or a second parent would silently share the port
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 30_000),
]


@dataclass(frozen=True, kw_only=True)
class Settings:
    listen: str
    enclave: str
    bundle: str
    ledger: str  # a file, or places.DYNAMODB
    audit_log: str | None = None
    http_listen: str | None = None
    tls_certificate: str | None = None
    tls_key: str | None = None
    tls_client_ca: str | None = None
    calls_per_second: float = 200.0
    grace_seconds: float = 30.0
    # Each is "HOST[:PORT][=ADDRESS[:PORT]]". Allowing KMS also turns on loading with it.
    allow_hosts: tuple[str, ...] = ()
    poll_seconds: float = 5.0
    # Each is "module:function"; see logs.Sink.
    log_sinks: tuple[str, ...] = ()
    audit_sinks: tuple[str, ...] = ()
    # All three, for a sharded bundle.
    shard: int | None = None
    scheduler: str | None = None
    cluster_key: str | None = None


def run(settings: Settings) -> None:
    raise_descriptor_limit()
    log.setLevel(logging.INFO)
    for sink in (logs.print_line, *map(_import_sink, settings.log_sinks)):
        logging.getLogger().addHandler(logs.SinkHandler(sink))
    asyncio.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    audit_sinks = [*map(_import_sink, settings.audit_sinks)]
    if settings.audit_log:
        audit_log = places.audit_log(settings.audit_log, settings.bundle, settings.ledger)
        audit_sinks.append(logs.append_to(audit_log))

    parse_address(settings.enclave)
    limiter = _rate_limit(settings.calls_per_second)
    source, routes = (
        source_at(settings.bundle, settings.shard),
        [*map(Route.parse, settings.allow_hosts)],
    )
    member = _member(settings)
    uses_kms = any(is_kms_host(route.asked[0]) for route in routes)
    if not settings.poll_seconds > 0:
        raise InputError("--poll-seconds must be above zero")
    # With KMS the parent may start before the owner has published, and logs that it waits.
    if not (uses_kms and settings.bundle.startswith("s3://")):
        places.check_bundle(source, settings.bundle, settings.ledger, settings.shard)

    with contextlib.ExitStack() as stack:
        bundles, relay = BundleServer(source.open), Relay(routes)
        ledger = LedgerServer(places.ledger_store(settings.ledger), audit_sinks)
        stack.callback(bundles.close)
        stack.callback(ledger.close)
        stack.callback(relay.close)
        handlers = bundles.handlers | ledger.handlers | relay.handlers
        handlers |= BatchServer(folder_beside(settings.bundle)).handlers
        if uses_kms:
            handlers[Method.AWS_CREDENTIALS] = Role().lend
        handlers |= member.handlers if member else {}
        enclave = EnclaveLink(settings.enclave, handlers)
        metrics = Metrics()
        health = NodeHealth(enclave, metrics)
        chores = [
            enclave.maintain(),
            health.keep_watch(),
            health.keep_checking(settings.poll_seconds),
            keep_fed(enclave, settings.poll_seconds),
        ]
        if uses_kms:
            chores.append(keep_loaded(source, enclave, settings.poll_seconds))
        for chore in chores:
            stack.callback(asyncio.create_task(chore).cancel)

        image_list = ImageList(settings.bundle, settings.poll_seconds)
        service = GrpcService(enclave, health, limiter, metrics, image_list)
        server = grpc.aio.server(handlers=service.handlers(), options=_GRPC_OPTIONS)
        ports = {"port": _bind(server, settings)}
        if settings.http_listen:
            host, port = split_address(settings.http_listen)
            http = await start_http(host.strip("[]"), port, health, metrics)
            stack.callback(http.close)
            ports["http_port"] = http.sockets[0].getsockname()[1]
        await server.start()
        log.info("listening", extra={"fields": ports})
        async with member.taking_part(enclave) if member else contextlib.nullcontext():
            await stop.wait()
            log.info("stopping")
            service.end_streams()
            await server.stop(settings.grace_seconds)


def _member(settings: Settings) -> "Member | None":
    shard, scheduler, key = settings.shard, settings.scheduler, settings.cluster_key
    if (shard, scheduler, key) == (None, None, None):
        return None
    if shard is None or not scheduler or not key:
        raise InputError("--shard, --scheduler and --cluster-key go together")
    require_dask()
    from liop_parent.cluster.member import Member

    return Member(shard, scheduler, key)


def _rate_limit(calls_per_second: float) -> SlidingWindow:
    if not 0 < calls_per_second < math.inf:
        raise InputError("--calls-per-second must be a number above zero")
    burst = max(int(2 * calls_per_second), 3)  # a first query takes three calls
    return SlidingWindow(burst, burst / calls_per_second)


def _bind(server: grpc.aio.Server, settings: Settings) -> int:
    split_address(settings.listen)
    credentials = _tls(settings)
    try:
        if credentials:
            return server.add_secure_port(settings.listen, credentials)
        return server.add_insecure_port(settings.listen)
    except RuntimeError:
        cause = "the port is taken" + (", or the TLS files are wrong" if credentials else "")
        raise LiopError(f"cannot listen on {settings.listen}: perhaps {cause}") from None


def _tls(settings: Settings) -> grpc.ServerCredentials | None:
    if not (settings.tls_certificate or settings.tls_key or settings.tls_client_ca):
        return None
    if not (settings.tls_certificate and settings.tls_key):
        raise InputError("TLS needs both a certificate and its key")
    pair = (Path(settings.tls_key).read_bytes(), Path(settings.tls_certificate).read_bytes())
    client_ca = Path(settings.tls_client_ca).read_bytes() if settings.tls_client_ca else None
    return grpc.ssl_server_credentials([pair], client_ca, require_client_auth=client_ca is not None)


def _import_sink(name: str) -> logs.Sink:
    try:
        sink: logs.Sink = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the sink {name!r}: {error}") from None
    if not callable(sink):
        raise InputError(f"the sink {name!r} is not a function")
    return sink

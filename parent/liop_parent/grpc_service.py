"""liop.v1.LogicMesh and gRPC health. Messages pass through as the bytes that came.

All that the parent adds is the owner's list of images, after each offer of a session.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any, TypeAlias

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from liop_parent.enclave_link import EnclaveLink
from liop_parent.health import NodeHealth, State
from liop_parent.image_list import ImageList
from liop_parent.metrics import Metrics
from liop_protocol.errors import UnavailableError
from liop_protocol.link.frames import Fault, FaultError, Method
from liop_protocol.liop_pb2 import LogicResponse
from liop_protocol.unmeasured.rate_limit import SlidingWindow
from liop_protocol.unmeasured.single_reply import SINGLE_REPLY

SERVICE = "liop.v1.LogicMesh"
# Healthy as soon as the enclave answers. The other names need a node that can serve queries.
ENCLAVE_HEALTH = "enclave"

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

_WATCH_SECONDS = 1.0
_STATUS = {
    Fault.FAILED: grpc.StatusCode.INTERNAL,
    Fault.BAD_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    Fault.NO_SESSION: grpc.StatusCode.UNAUTHENTICATED,
    Fault.BUSY: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Fault.NOT_STARTED: grpc.StatusCode.UNAVAILABLE,
}


class _SingleReplies(grpc.GenericRpcHandler):
    """A stream of one reply takes three trips to gRPC's own thread, and a unary reply takes one."""

    def __init__(self, handler: "grpc.RpcMethodHandler[Any, Any]") -> None:
        self._handler = handler

    def service(self, call: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        is_execute = call.method == f"/{SERVICE}/ExecuteLogic"
        return self._handler if is_execute and SINGLE_REPLY in call.invocation_metadata else None


class GrpcService:
    def __init__(
        self,
        enclave: EnclaveLink,
        health: NodeHealth,
        limiter: SlidingWindow,
        metrics: Metrics,
        image_list: ImageList,
    ) -> None:
        self._enclave = enclave
        self._node_health = health
        self._limiter = limiter
        self._metrics = metrics
        self._image_list = image_list
        self._awaited_parts: set[asyncio.Task[bytes]] = set()
        self._stopping = False

    def end_streams(self) -> None:
        """A watchdog's stream would outlast any grace. Its client registers again elsewhere."""
        self._stopping = True
        for part in self._awaited_parts:
            part.cancel()

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        unary, stream = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
        codecs = (HealthCheckRequest.FromString, HealthCheckResponse.SerializeToString)
        mesh: dict[str, Any] = {
            "NegotiateIntent": unary(self._negotiate),
            "OpenSession": unary(self._open_session),
            "ExecuteLogic": stream(self._execute),
            "ExecuteEach": grpc.stream_stream_rpc_method_handler(self._execute_each),
        }
        health: dict[str, Any] = {
            "Check": unary(self._check, *codecs),
            "Watch": stream(self._watch, *codecs),
        }
        return [
            _SingleReplies(unary(self._execute_once)),
            grpc.method_handlers_generic_handler(SERVICE, mesh),
            grpc.method_handlers_generic_handler("grpc.health.v1.Health", health),
        ]

    async def _negotiate(self, request: bytes, context: Context) -> bytes:
        offer = await self._relay(Method.NEGOTIATE, request, context)
        return offer + await self._image_list.field()

    async def _open_session(self, request: bytes, context: Context) -> bytes:
        return await self._relay(Method.OPEN_SESSION, request, context)

    async def _execute_once(self, request: bytes, context: Context) -> bytes:
        return await self._relay(Method.EXECUTE, request, context)

    async def _execute_each(self, requests: AsyncIterator[bytes], context: Context) -> None:
        async for request in requests:
            await context.write(await self._execute_once(request, context))
            if self._stopping:
                return

    async def _execute(self, request: bytes, context: Context) -> AsyncIterator[bytes]:
        reply = await self._execute_once(request, context)
        while (handle := _continuation(reply)) and not self._stopping:
            # Asked for at once, so that there is a call to cancel if the client leaves.
            part = asyncio.create_task(self._enclave.call(Method.NEXT_PART, handle))
            self._awaited_parts.add(part)
            try:
                yield reply
                await asyncio.wait([part])
            finally:
                self._awaited_parts.remove(part)
                part.cancel()
            if part.cancelled() or part.exception():
                await context.abort(grpc.StatusCode.UNAVAILABLE, "the stream was cut")
            reply = part.result()
        yield reply

    async def _relay(self, method: Method, request: bytes, context: Context) -> bytes:
        began, status = time.monotonic(), grpc.StatusCode.CANCELLED
        try:
            self._limit_rate(context)
            reply = await self._enclave.call(method, request)
            status = grpc.StatusCode.OK
            return reply
        except UnavailableError as error:
            status = grpc.StatusCode.UNAVAILABLE
            if isinstance(error, FaultError):
                status = _STATUS[error.fault]
            await context.abort(status, str(error))
        finally:
            self._metrics.observe(method.name.lower(), status.name, time.monotonic() - began)

    def _limit_rate(self, context: Context) -> None:
        host = context.peer().rpartition(":")[0]
        if self._limiter.wait_seconds(host):
            raise FaultError(Fault.BUSY, "LIOP_RATE_LIMITED: too many calls from this address")

    async def _check(self, request: HealthCheckRequest, context: Context) -> HealthCheckResponse:
        try:
            self._limit_rate(context)
        except FaultError as error:
            await context.abort(_STATUS[error.fault], str(error))
        response = await self._health(request.service)
        if response.status == HealthCheckResponse.SERVICE_UNKNOWN:
            await context.abort(grpc.StatusCode.NOT_FOUND, "unknown service")
        return response

    async def _watch(
        self, request: HealthCheckRequest, _: Context
    ) -> AsyncIterator[HealthCheckResponse]:
        last = None
        while True:
            if (response := await self._health(request.service)) != last:
                yield (last := response)
            await asyncio.sleep(_WATCH_SECONDS)

    async def _health(self, service: str) -> HealthCheckResponse:
        if service not in ("", SERVICE, ENCLAVE_HEALTH):
            return HealthCheckResponse(status=HealthCheckResponse.SERVICE_UNKNOWN)
        state = await self._node_health.state()
        answers = state not in (State.UNREACHABLE, State.NOT_STARTED)
        if state is State.SERVING or (service == ENCLAVE_HEALTH and answers):
            return HealthCheckResponse(status=HealthCheckResponse.SERVING)
        return HealthCheckResponse(status=HealthCheckResponse.NOT_SERVING)


def _continuation(reply: bytes) -> bytes:
    try:
        return LogicResponse.FromString(reply).continuation
    except DecodeError:
        return b""

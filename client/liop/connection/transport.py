"""gRPC to a parent. Nothing that it says by itself, errors included, is trusted."""

from dataclasses import dataclass
from typing import Any, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from liop.connection.forks import PerProcess
from liop.connection.lanes import Lanes, waker
from liop.connection.profile import Tls
from liop.connection.streaming import Replies
from liop.disk.files import read_bytes
from liop_protocol import limits
from liop_protocol.errors import BusyError, FormatError, UnavailableError
from liop_protocol.link.frames import printable
from liop_protocol.liop_pb2 import LogicRequest
from liop_protocol.unmeasured import file_limits
from liop_protocol.unmeasured.address import split_address
from liop_protocol.unmeasured.single_reply import SINGLE_REPLY

Response = TypeVar("Response", bound=Message)

_OPTIONS = [
    ("grpc.max_receive_message_length", limits.MAX_MESSAGE_BYTES),
    # A fixed window. To adjust one, gRPC pings the parent at every call.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", limits.MAX_MESSAGE_BYTES),
    # Its own connection, so that a balancer keeps a session on one enclave.
    ("grpc.use_local_subchannel_pool", 1),
    # A call that may have been charged is never sent again behind the caller's back.
    ("grpc.enable_retries", 0),
    # Under the 350 s after which an AWS network load balancer forgets a flow.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2000),
]


class SessionLostError(UnavailableError):
    """The node says that it does not know the session, and so has not opened the request."""


@dataclass(frozen=True)
class _Line:
    channel: grpc.Channel
    lanes: Lanes


@dataclass
class _Current:
    line: _Line | None = None


class Transport:
    """Bridges gRPC's blocking channel, because grpc.aio hangs in a forked child."""

    def __init__(self, address: str, tls: Tls | None, timeout: float) -> None:
        split_address(address)
        self.address = address
        if tls:
            channel_credentials(tls)  # a missing file is reported now
        self._tls = tls
        self._timeout = timeout
        self._current = PerProcess(_Current)

    async def call(
        self,
        method: str,
        request: Message,
        response: type[Response],
        *,
        metadata: tuple[tuple[str, str], ...] = (),
    ) -> Response:
        body, reply = request.SerializeToString(), None
        try:
            # Only a sealed request is safe to send again, as a lane's may have to be.
            if isinstance(request, LogicRequest) and request.sealed_request:
                reply = await self._connect().lanes.ask(body, self._timeout)
            if reply is None:
                reply = await self._call_once(method, body, metadata)
            return response.FromString(reply)
        except (grpc.RpcError, grpc.FutureCancelledError, TimeoutError) as error:
            failure = self._translate(error)
            if isinstance(failure, UnavailableError):
                # Whatever the status says: the parent writes it.
                failure.may_be_charged = method == "ExecuteLogic"
            raise failure from None
        except DecodeError:
            raise FormatError("the node's reply is not valid protobuf") from None

    def stream(self, request: Message) -> Replies:
        """An ExecuteLogic call that stays open, with no deadline."""
        stub: Any = self._connect().channel.unary_stream("/liop.v1.LogicMesh/ExecuteLogic")

        def translate(error: grpc.RpcError) -> Exception:
            failure = self._translate(error)
            if isinstance(failure, UnavailableError):
                failure.may_be_charged = True
            return failure

        return Replies(stub(request.SerializeToString()), translate)

    def close(self) -> None:
        current = self._current.own
        if current.line:
            current.line.channel.close()
            current.line = None

    async def _call_once(
        self, method: str, body: bytes, metadata: tuple[tuple[str, str], ...]
    ) -> bytes:
        # ExecuteLogic streams exactly one message, which on the wire is a unary reply.
        stub: Any = self._connect().channel.unary_unary(f"/liop.v1.LogicMesh/{method}")
        done, wake = waker()
        call = stub.future(body, timeout=self._timeout, metadata=(*metadata, SINGLE_REPLY))
        call.add_done_callback(wake)
        try:
            await done.wait()
            return bytes(call.result() or b"")
        finally:
            call.cancel()

    def _connect(self) -> _Line:
        current = self._current.own
        if current.line is None:
            target = f"dns:///{self.address}"
            channel = (
                grpc.secure_channel(target, channel_credentials(self._tls), _OPTIONS)
                if self._tls
                else grpc.insecure_channel(target, _OPTIONS)
            )
            current.line = _Line(channel, Lanes(channel))
        return current.line

    def _translate(
        self, error: grpc.RpcError | grpc.FutureCancelledError | TimeoutError
    ) -> Exception:
        if isinstance(error, TimeoutError):
            return UnavailableError(f"{self.address} gave no answer (deadline_exceeded)")
        if isinstance(error, grpc.FutureCancelledError):
            return UnavailableError("the client was closed during the call")
        code, details = error.code(), printable((error.details() or "")[:300])
        message = f"{self.address} gave no answer ({code.name.lower()}: {details})"
        if code is grpc.StatusCode.UNAUTHENTICATED:
            return SessionLostError(message)
        if code is grpc.StatusCode.RESOURCE_EXHAUSTED:
            return BusyError(f"the parent at {self.address} says it is busy: {details}")
        if code is grpc.StatusCode.UNAVAILABLE:
            # A fresh channel dials at once; this one would sit out its back-off. Calls in
            # flight keep the old one alive until they end.
            self._current.own.line = None
            if "Connection refused" in details:
                message = f"{self.address} gave no answer: connection refused. Is the node running?"
        return UnavailableError(message)


def channel_credentials(tls: Tls) -> grpc.ChannelCredentials:
    def pem(path: str | None) -> bytes | None:
        return read_bytes(path, file_limits.MAX_POLICY_BYTES) if path else None

    return grpc.ssl_channel_credentials(
        pem(tls.ca_file), pem(tls.key_file), pem(tls.certificate_file)
    )

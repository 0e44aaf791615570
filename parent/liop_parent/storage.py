"""What the enclave, which has no disk, asks the parent to keep: the bundle and the ledger."""

import asyncio
import logging
import math
import sqlite3
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from liop_parent import logs
from liop_parent.bundles import Stream
from liop_parent.limits import AUDIT_GAP_SECONDS
from liop_parent.serial_thread import SerialThread
from liop_parent.sqlite_store import SqliteStore
from liop_protocol import codec, limits
from liop_protocol.errors import LiopError
from liop_protocol.link.frames import Fault, FaultError, Handler, Method
from liop_protocol.link.parent_calls import (
    AppendRecords,
    Blob,
    ReadBundle,
    ReadRecords,
)

log = logging.getLogger(__name__)

T = TypeVar("T")


class BundleServer:
    """Streams the bundle piece by piece. Opening it again ends the stream before."""

    def __init__(self, open_bundle: Callable[[], Stream]) -> None:
        self._open_bundle = open_bundle
        self._handle = 0
        self._stream: Stream | None = None
        self.handlers: dict[Method, Handler] = {
            Method.BUNDLE_OPEN: self._open,
            Method.BUNDLE_READ: self._read,
        }

    def close(self) -> None:
        if self._stream:
            self._stream.close()

    async def _open(self, _: bytes) -> bytes:
        stream = await blocking(None, "the parent cannot open its bundle", self._open_bundle)
        self.close()
        self._stream = stream
        self._handle += 1
        return codec.encode(self._handle)

    async def _read(self, body: bytes) -> bytes:
        request, stream = codec.decode(body, ReadBundle, "the call"), self._stream
        if stream is None or request.handle != self._handle:
            raise FaultError(Fault.FAILED, "the bundle was opened again while it was being read")
        size = min(request.size, limits.MAX_MESSAGE_BYTES)
        return await blocking(None, "the parent cannot read its bundle", lambda: stream.read(size))


class LedgerServer:
    def __init__(self, store: SqliteStore, audit_sinks: Sequence[logs.Sink]) -> None:
        self._store = store
        self._audit_sinks = audit_sinks
        self._thread = SerialThread("ledger")
        self._audit_thread = ThreadPoolExecutor(1, "audit")
        self._unaudited: deque[bytes] = deque()
        self._next_audit: asyncio.TimerHandle | None = None
        self._audited_at = -math.inf
        self.handlers: dict[Method, Handler] = {
            Method.LEDGER_READ: self._read,
            Method.LEDGER_APPEND: self._append,
            Method.BLOB_READ: self._read_blob,
            Method.BLOB_WRITE: self._write_blob,
            Method.AUDIT: self._audit,
        }

    def close(self) -> None:
        self._thread.shutdown()
        self._copy_to_audit_log()
        self._audit_thread.shutdown()
        self._store.close()

    async def _read(self, body: bytes) -> bytes:
        request = codec.decode(body, ReadRecords, "the call")
        page = await blocking(self._thread, "read failed", lambda: self._store.read(request))
        return codec.encode(page)

    async def _append(self, body: bytes) -> bytes:
        request = codec.decode(body, AppendRecords, "the call")

        def append() -> bool:
            if written := self._store.append(request):
                self._unaudited.extend(request.records)
            return written

        try:
            return codec.encode(await blocking(self._thread, "write failed", append))
        finally:
            self._plan_audit()

    async def _read_blob(self, body: bytes) -> bytes:
        read = partial(self._store.read_blob, codec.decode(body, Blob, "the call"))
        return codec.encode(await blocking(self._thread, "read failed", read))

    async def _write_blob(self, body: bytes) -> bytes:
        request = codec.decode(body, Blob, "the call")
        await blocking(self._thread, "write failed", partial(self._store.write_blob, request))
        return b""

    async def _audit(self, body: bytes) -> bytes:
        """Records that the enclave wrote to a store of its own."""
        self._unaudited.extend(codec.decode(body, tuple[bytes, ...], "the call"))
        self._plan_audit()
        return b""

    def _plan_audit(self) -> None:
        """After the reply, and under load in batches, so that its thread holds up no query."""
        if self._next_audit is None:
            loop = asyncio.get_running_loop()
            when = max(loop.time(), self._audited_at + AUDIT_GAP_SECONDS)
            self._next_audit, self._audited_at = loop.call_at(when, self._copy_to_audit_log), when

    def _copy_to_audit_log(self) -> None:
        self._next_audit = None
        if records := [self._unaudited.popleft() for _ in range(len(self._unaudited))]:
            self._audit_thread.submit(logs.audit, records, self._audit_sinks)


async def blocking(thread: SerialThread | None, failure: str, work: Callable[[], T]) -> T:
    try:
        return await (thread.run(work) if thread else asyncio.to_thread(work))
    except (OSError, sqlite3.Error, LiopError) as error:
        log.error(failure, extra={"fields": {"reason": str(error)}})
        # The reason reaches callers, who have no need of this machine's paths.
        reason = getattr(error, "strerror", None) or error
        raise FaultError(Fault.FAILED, f"{failure}: {reason}") from None

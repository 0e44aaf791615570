"""Hands clients the owner's signed list of accepted images. The enclave never sees it."""

import asyncio
import contextlib
import logging
import time

from liop_parent.bundles import source_at
from liop_protocol.aws import IMAGE_LIST_SUFFIX
from liop_protocol.errors import FormatError, LiopError
from liop_protocol.liop_pb2 import IntentResponse
from liop_protocol.unmeasured import file_limits

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 0.5


class ImageList:
    def __init__(self, bundle: str, poll_seconds: float) -> None:
        self._source = source_at(bundle + IMAGE_LIST_SUFFIX)
        self._fresh_seconds = poll_seconds if bundle.startswith("s3://") else 0
        self._stale_at: float | None = None
        self._reading: asyncio.Task[None] | None = None
        self._field = b""
        self._failure: str | None = None

    async def field(self) -> bytes:
        """To put after an IntentResponse, which protobuf reads as one message with it."""
        if self._stale_at is None or time.monotonic() >= self._stale_at:
            if self._reading is None or self._reading.done():
                self._reading = asyncio.create_task(asyncio.to_thread(self._read))
            # Once there has been one reading, a slow bucket holds up no handshake.
            patience = None if self._stale_at is None else _PATIENCE_SECONDS
            await asyncio.wait([self._reading], timeout=patience)
        return self._field

    def _read(self) -> None:
        try:
            with contextlib.closing(self._source.open()) as stream:
                signed = stream.read(file_limits.MAX_IMAGE_LIST_BYTES + 1)
            if len(signed) > (most := file_limits.MAX_IMAGE_LIST_BYTES):
                raise FormatError(f"the list is over the limit of {most} bytes")
            self._field, self._failure = IntentResponse(image_list=signed).SerializeToString(), None
        except (LiopError, OSError) as error:
            # No error: an owner whose profiles pin their images has no list.
            if str(error) != self._failure:
                log.info("cannot read a list of images", extra={"fields": {"reason": str(error)}})
            self._failure = str(error)
        self._stale_at = time.monotonic() + self._fresh_seconds

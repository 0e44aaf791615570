"""Reads a table's arrays from a node: any table for its owner, and public ones for analysts."""

from msgspec.structs import replace

from liop.connection.sessions import Session
from liop_protocol.errors import UnavailableError
from liop_protocol.session.array_page import ArrayPage
from liop_protocol.session.messages import ReadArray
from liop_protocol.stored.batch import Mark


class OneVersion:
    """All that it reads is of the version that it read first. With `shard`, of that one alone.

    With `may_grow` it goes on in a later version, whose arrays may be longer.
    """

    def __init__(self, shard: int | None = None, *, may_grow: bool = False) -> None:
        self._shard, self._may_grow = shard, may_grow
        self._batch: Mark | None = None

    async def read(
        self, session: Session, table: str, name: str, *, strings: bool = False
    ) -> bytes:
        """The array without its padding, or with `strings` a text column's JSON list of them."""
        manifest, shards = session.manifest, [self._shard or 0]
        if self._shard is None and not strings and table in manifest.dataset.private_tables:
            shards = list(range(len(manifest.data_commitments)))
        request = ReadArray(table=table, name=name, strings=strings)
        return b"".join([await self._read(session, replace(request, shard=n)) for n in shards])

    async def _read(self, session: Session, array: ReadArray) -> bytes:
        data, table = bytearray(), array.table
        while True:
            request = replace(array, start=len(data), batch=self._batch)
            page, _ = await session.ask(request, ArrayPage)
            if self._batch not in (None, page.batch) and not self._may_grow:
                raise UnavailableError(f"the table {table} changed while it was being read")
            self._batch = page.batch
            data += page.data
            if len(data) >= page.padded_bytes:
                return bytes(data[: int.from_bytes(page.used_bytes, "big")])


async def read_array(session: Session, table: str, name: str, *, strings: bool = False) -> bytes:
    return await OneVersion().read(session, table, name, strings=strings)

"""Streams a bundle from the parent, and decides whether it may replace the one in service."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.dataset.feed import Feed
from liop_enclave.dataset.served import ServedDataset
from liop_enclave.ledger.budgets import charge_draft
from liop_enclave.ledger.chain import Books
from liop_enclave.ledger.stores import ParentStore, Store
from liop_enclave.nitro.clock import AttestedClock
from liop_enclave.session.identity import Identity, require_owner
from liop_protocol import codec, limits
from liop_protocol.errors import FormatError, LiopError, RefusedError, Rule
from liop_protocol.link.frames import Call, Fault, FaultError, Method
from liop_protocol.link.parent_calls import ReadBundle
from liop_protocol.session.messages import Unlock
from liop_protocol.stored.bundle import Header, OpenBundle, open_bundle, read_header
from liop_protocol.stored.ledger import SeenHead
from liop_protocol.stored.manifest import Manifest

if TYPE_CHECKING:
    from liop_enclave.network.https import Relay


class Loader:
    """Network code is imported on use, so that a policy that needs none loads none."""

    def __init__(self, parent: Call, clock: AttestedClock) -> None:
        self.dataset: ServedDataset | None = None
        self._parent = parent
        self._clock = clock
        self._parents_books: dict[str, Books] = {}
        self._lock = asyncio.Lock()
        self._retiring: set[asyncio.Task[None]] = set()

    @functools.cached_property
    def relay(self) -> "Relay":
        from liop_enclave.network.https import Relay

        return Relay(self._parent)

    async def unlock(self, identity: Identity, request: Unlock) -> None:
        if self.dataset:
            require_owner(identity, self.dataset.manifest.owner_key)

        def check(header: Header, manifest: Manifest) -> None:
            if header.manifest.hash != request.manifest_hash:
                raise RefusedError(
                    Rule.BAD_REQUEST,
                    f"the parent holds another bundle (version {manifest.dataset_version}) "
                    "than the one being unlocked; give the operator the new file first",
                )
            require_owner(identity, manifest.owner_key)

        async def owners_key(_: Header) -> bytes:
            return request.data_key

        await self._load(owners_key, check, request.seen, drops_rows=request.drops_fed_rows)

    async def load_with_kms(self) -> None:
        """The parent may call this at any time, with any bundle, and reads what it raises.

        That gains it nothing. An enclave keeps to its first dataset, so one that has run the
        operator's own bundle never gets the owner's key. It never goes back a version, and the
        ledger turns a superseded one away even after a restart. A failure changes nothing.
        """

        async def kms_key(header: Header) -> bytes:
            from liop_enclave.network.aws.kms import release_key

            return await release_key(header, self._clock, self.relay, self._parent)

        def check(header: Header, _: Manifest) -> None:
            if header.kms is None and not self._serves(header):
                raise RefusedError(Rule.LOCKED, "the bundle names no KMS key; see `liop unlock`")

        try:
            await self._load(kms_key, check, seen={}, drops_rows=False)
        except LiopError as error:
            raise FaultError(Fault.FAILED, str(error)) from None

    async def close(self) -> None:
        if self.dataset:
            await self.dataset.pool.close()

    async def _load(
        self,
        get_key: Callable[[Header], Awaitable[bytes]],
        check: Callable[[Header, Manifest], None],
        seen: Mapping[str, SeenHead],
        *,
        drops_rows: bool,
    ) -> None:
        async with self._lock:
            handle = codec.decode(await self._parent(Method.BUNDLE_OPEN, b""), int, "a handle")
            stream = _BundleStream(self._parent, handle)
            header = await asyncio.to_thread(read_header, stream)
            manifest = header.manifest.open()
            self._check_successor(manifest)
            check(header, manifest)
            if self._serves(header):
                return
            key = await get_key(header)
            bundle = await asyncio.to_thread(_decrypt, stream, header, key)
            store = await self._store(header, bundle)
            feed = Feed(bundle, header.manifest.hash, key, self._parent, self._clock.now_ms)
            shard = None
            if manifest.shards:
                from liop_enclave.dataset.shards.shard import Shard

                shard = Shard(bundle, header, key, feed, self._parent, self._clock.now_ms)
            # If a batch that the ledger names is missing, every query says so.
            with contextlib.suppress(LiopError):
                await feed.restore()
            with contextlib.suppress(RefusedError):
                await feed.look()
            dataset = ServedDataset(header.manifest, bundle, store, feed, self._clock.now_ms, shard)
            try:
                await dataset.prepare()
                await self._open_ledgers(dataset, seen)
                await feed.take_over(dataset.ledger_for(None), drops_rows=drops_rows)
            except BaseException:
                await dataset.pool.close()
                raise
            self._replace(dataset)

    def _serves(self, header: Header) -> bool:
        return self.dataset is not None and self.dataset.manifest_hash == header.manifest.hash

    def _check_successor(self, manifest: Manifest) -> None:
        if self.dataset is None:
            return
        serving = self.dataset.manifest
        if manifest.dataset_id != serving.dataset_id:
            raise RefusedError(
                Rule.NOT_ALLOWED, "this enclave serves another dataset until it is restarted"
            )
        if manifest != serving and manifest.dataset_version <= serving.dataset_version:
            raise RefusedError(
                Rule.NOT_ALLOWED,
                f"the parent's bundle has version {manifest.dataset_version}, which is not newer "
                f"than the one in service, {serving.dataset_version}",
            )

    async def _store(self, header: Header, bundle: OpenBundle[SharedBuffer]) -> Store:
        table = bundle.secrets.dynamodb
        if bundle.manifest.ledger == "sqlite" and header.kms is None:
            return ParentStore(self._parent, bundle.manifest.dataset_id)
        if bundle.manifest.ledger != "dynamodb" or table is None:
            raise RefusedError(Rule.LEDGER, "the bundle needs a DynamoDB table, and names none")
        from liop_enclave.network.aws.dynamodb import DynamoStore

        store = DynamoStore(table, header.manifest, self.relay, self._parent)
        await store.check_served()
        return store

    async def _open_ledgers(self, dataset: ServedDataset, seen: Mapping[str, SeenHead]) -> None:
        # The parent may hide what another version wrote, even while this one loads.
        kept = self._parents_books if dataset.manifest.ledger == "sqlite" else {}
        for chain, ledger in dataset.ledgers.items():
            ledger.books = kept.get(chain, ledger.books)
            await ledger.resume(seen.get(chain))
        for draft in filter(None, dataset.drafts):
            await charge_draft(draft, dataset.ledger_for(None))
        # Only now: a load that fails may be of the operator's own dataset.
        kept.update((chain, ledger.books) for chain, ledger in dataset.ledgers.items())

    def _replace(self, dataset: ServedDataset) -> None:
        if self.dataset:
            self.dataset.feed.is_superseded = True
            task = asyncio.create_task(self.dataset.retire())
            self._retiring.add(task)
            task.add_done_callback(self._retiring.discard)
        self.dataset = dataset


class _BundleStream:
    """The parent's bundle as a blocking stream, to be read from a thread."""

    def __init__(self, parent: Call, handle: int) -> None:
        self._parent = parent
        self._handle = handle
        self._loop = asyncio.get_running_loop()

    def read(self, size: int) -> bytes:
        return asyncio.run_coroutine_threadsafe(self._read(size), self._loop).result(
            2 * limits.PARENT_CALL_SECONDS
        )

    async def _read(self, size: int) -> bytes:
        piece = await self._parent(Method.BUNDLE_READ, codec.encode(ReadBundle(self._handle, size)))
        return piece[:size]


def _decrypt(stream: _BundleStream, header: Header, key: bytes) -> OpenBundle[SharedBuffer]:
    try:
        bundle = open_bundle(stream, header, key, _into_buffer)
    except FormatError:
        # Its text may quote the policy, which the parent is not to read.
        raise FormatError(
            "the bundle decrypts, but this image cannot read it; did a newer release seal it?"
        ) from None
    # With private tools alone it stays, so that the memory in use does not show the row count.
    if bundle.policy.has_mode("screened"):
        from liop_enclave.dataset.screened_rows import drop_padding

        drop_padding(bundle)
    arrays = [part for table in bundle.tables.values() for part in (table.values, table.strings)]
    for buffers in (*arrays, bundle.folders, bundle.cubes):
        for buffer in buffers.values():
            buffer.freeze()
    return bundle


def _into_buffer(pieces: Iterable[bytes]) -> SharedBuffer:
    buffer = SharedBuffer.empty()
    for piece in pieces:
        buffer.append(piece)
    return buffer

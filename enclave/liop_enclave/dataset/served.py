"""One version of the owner's dataset, unlocked and ready to be queried."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from liop_enclave.data.buffers import SharedBuffer
from liop_enclave.dataset.feed import Feed
from liop_enclave.ledger.chain import Ledger
from liop_enclave.ledger.stores import Store
from liop_enclave.tools.interface import Mode
from liop_enclave.workers import Pool
from liop_protocol.stored.bundle import OpenBundle
from liop_protocol.stored.manifest import SignedManifest

if TYPE_CHECKING:
    from liop_enclave.dataset.shards.shard import Shard
    from liop_enclave.tools.private.proving import ProvingMode

MAIN_CHAIN = ""


class ServedDataset:
    def __init__(
        self,
        signed_manifest: SignedManifest,
        bundle: OpenBundle[SharedBuffer],
        store: Store,
        feed: Feed,
        now_ms: Callable[[], int],
        shard: "Shard | None" = None,
    ) -> None:
        self.signed_manifest = signed_manifest
        self.manifest_hash = signed_manifest.hash
        self.manifest = bundle.manifest
        self.policy = bundle.policy
        self.store, self.drafts = store, (*bundle.secrets.drafts, bundle.policy.draft)
        self.pool = Pool(self.policy.workers)
        self.modes: dict[str, Mode] = {}
        chains = {MAIN_CHAIN, *(self._chain(tool) for tool in self.policy.tools)}
        version = self.manifest.dataset_version
        self.ledgers = {
            chain: Ledger(store, bundle.secrets.ledger_key, chain, version, now_ms)
            for chain in sorted(chains)
        }
        self.feed, self.shard = feed, shard
        # So many watchdogs may be awake at one time.
        self.wakes = asyncio.Semaphore(2 * self.pool.size)
        self.is_retired = False
        self.prover: ProvingMode | None = None
        self._folders, self._cubes = bundle.folders, bundle.cubes
        self._public = {n: bundle.tables[n] for n, t in self.policy.tables.items() if t.public}
        self._users = 0
        self._idle = asyncio.Event()

    async def prepare(self) -> None:
        # Imported here, so that the process that holds the keys loads only what its policy uses.
        if self.policy.has_mode("screened"):
            from liop_enclave.tools.screened.tool import ScreenedMode

            mode = ScreenedMode(self.policy, self.pool, self._public, self._folders)
            self.modes["screened"] = await mode.warmed_up(self.feed.table.joined.tables)
        if self.shard:
            self.modes["private"] = await self.shard.start(self.pool)
        elif self.policy.has_mode("private"):
            from liop_enclave.tools.private.tool import PrivateMode

            version = await self.feed.table.version()
            self.modes["private"] = await PrivateMode.create(self.policy, version, self.pool)
        if self.policy.proofs:
            from liop_enclave.tools.private.proving import ProvingMode

            given = self.modes["private"], self.policy, self.manifest_hash, self._cubes, self.pool
            self.modes["private"] = self.prover = ProvingMode(*given, lambda: self.feed.table.batch)

    def ledger_for(self, tool: str | None) -> Ledger:
        return self.ledgers[self._chain(tool)]

    def _chain(self, tool: str | None) -> str:
        known = self.policy.tools.get(tool or "")
        return known.ledger_path if known and known.ledger_path else MAIN_CHAIN

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                self._idle.set()

    async def retire(self) -> None:
        """Let the queries that were charged finish, then release the workers."""
        self.is_retired = True
        self.feed.stir()
        while self._users:
            self._idle.clear()
            await self._idle.wait()
        await self.pool.close()

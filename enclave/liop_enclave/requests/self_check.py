"""Tries what every query needs, apart from any query. So the parent may read how that went."""

from collections import Counter

from liop_enclave.dataset.served import ServedDataset
from liop_enclave.workers import WorkerFailure
from liop_protocol import limits
from liop_protocol.errors import RefusedError, Rule
from liop_protocol.link.parent_calls import OWN_RULES, Health
from liop_protocol.stored.ledger import Event

_PING = "liop_enclave.workers.ping:ping"


class SelfCheck:
    def __init__(self) -> None:
        self._refusals: Counter[Rule] = Counter()
        self._workers_passed_at: int | None = None  # after how many internal failures

    def count(self, rule: Rule) -> None:
        if rule in OWN_RULES:
            self._refusals[rule] += 1

    def health(self, dataset: ServedDataset | None) -> Health:
        if dataset is None:
            return Health(refusals=dict(self._refusals))
        failure = next((each.failure for each in dataset.ledgers.values() if each.failure), None)
        return Health(dataset.manifest.dataset_version, failure, dict(self._refusals))

    async def run(self, dataset: ServedDataset, *, thorough: bool = False) -> None:
        """Raises RefusedError. Unless `thorough`, it only reads, and tries again what failed."""
        for ledger in dataset.ledgers.values():
            if thorough or ledger.failure:
                await ledger.record(lambda _: Event(decision="trial"))
        await dataset.feed.agree_with(dataset.ledgers.values())
        if thorough and dataset.shard:
            await dataset.shard.call_the_roll()
        # No more often than this: the wait for a worker tells how long other queries run.
        failures = self._refusals[Rule.INTERNAL]
        if (thorough or failures) and failures != self._workers_passed_at:
            try:
                with dataset.in_use():
                    await dataset.pool.call(_PING, b"", timeout=limits.WORKER_START_SECONDS)
            except WorkerFailure:
                raise RefusedError(Rule.INTERNAL, "the node cannot start a worker") from None
            self._workers_passed_at = failures

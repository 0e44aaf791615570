"""Compares deliveries with the rows in service, which it reads back from the node."""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass

from liop.connection import loop
from liop.connection.retries import patiently
from liop.connection.sessions import Connection
from liop.owner.feeding import schedule
from liop.owner.feeding.chain import BatchChain
from liop.owner.feeding.rivals import Rivals
from liop.owner.tables import Read
from liop_protocol.errors import InputError
from liop_protocol.stored.manifest import Manifest
from liop_protocol.stored.policy import Policy
from liop_protocol.stored.table import Table


@dataclass(frozen=True)
class Check:
    """It takes at most `seconds`, whatever the rows."""

    run: Callable[[Read], None] = lambda _: None
    seconds: float = 0
    # Once `run` has raised: does so for any part of those rows that has the fault, and notes none.
    search: Callable[[Read], None] = lambda _: None
    rivals: Rivals | None = None


UNCHECKED = Check()


@dataclass(frozen=True)
class Checker:
    """Each check fetches its tables at once, whether or not a delivery turns out to have rows."""

    connection: Connection
    retry_seconds: float
    # These follow the node to a new bundle.
    chain: Callable[[], BatchChain]
    policy: Callable[[], Policy]

    def for_repeats(self, name: str, was_sent: Callable[[], bool] = lambda: False) -> Check:
        """For all deliveries of one source. `was_sent` tells if these files were fed before."""
        from liop.owner.feeding import in_service, later_rows  # NumPy is slow to import

        def served(policy: Policy) -> list[Table[memoryview]]:
            fetch = functools.partial(in_service.fetch_rows, policy=policy, name=name)
            return loop.wait(patiently(self.connection, fetch, self.retry_seconds))

        chain = self.chain()
        is_private = chain.manifest.has_mode("private")
        seconds = schedule.comparing_seconds(chain.manifest, name) * is_private

        def look_again(read: Read) -> None:
            known.read_table(self.policy())
            start = time.monotonic()
            if name in read.tables:
                known.take_in_again(read.tables[name])
            if is_private:
                schedule.wait_out(start, schedule.LEAST_COMPARING_SECONDS + seconds)

        rivals = Rivals(chain, look_again)
        known = later_rows.KnownRows(served, self.policy(), name)

        def check(read: Read) -> None:
            if name in read.tables and read.tables[name].rows:
                self._require_each_once(read, name)
                known.take_in(read.tables[name], self.policy(), was_sent)
                if not self.chain().manifest.has_mode("private"):  # there every append has had it
                    refuse_sealed_people(read, self.policy(), self.chain())

        def search(read: Read) -> None:
            if name in read.tables:
                self._require_each_once(read, name)
                known.refuse_any_known(read.tables[name])

        return Check(check, seconds, search, rivals)

    def within_a_replacement(self, name: str) -> Check:
        seconds = schedule.comparing_seconds(self.chain().manifest, name)
        return Check(functools.partial(self._require_each_once, name=name), seconds)

    def _require_each_once(self, read: Read, name: str) -> None:
        from liop.owner.listed_twice import require_each_once  # NumPy is slow to import

        if not ((notes := self.chain().notes) and name in notes.recurring_ids):
            require_each_once(read.tables[name], self.policy(), name)

    def for_related_rows(self) -> Check:
        from liop.owner.feeding import leaving  # NumPy is slow to import

        dataset = self.policy().dataset
        fetch = functools.partial(leaving.fetch_links, dataset=dataset)
        served = loop.wait(patiently(self.connection, fetch, self.retry_seconds))
        return Check(
            lambda read: read.warnings.extend(leaving.review(read.tables, served, dataset)),
            schedule.relating_seconds(self.chain().manifest),
        )


def may_repeat_people(manifest: Manifest, table: str) -> bool:
    """Where a column names the person, a row that came twice is still within their bound."""
    return manifest.tables[table].each_row_is_one_person


def refuse_sealed_people(read: Read, policy: Policy, chain: BatchChain) -> None:
    """Where each row is one person, a second copy of their rows would halve their protection."""
    from liop.owner.folding.rows import fingerprint  # NumPy is slow to import

    origins = chain.notes.origins if chain.notes else {}
    for name, rows in read.tables.items():
        is_one_each = policy.tables[name].each_row_is_one_person and rows.rows > 1
        if is_one_each and name in origins and origins[name] == fingerprint(rows, policy, name):
            raise InputError(
                f"these are the very rows that were sealed as {name}, so everybody would count "
                "twice. Feed only new rows, or pass --replace"
            )

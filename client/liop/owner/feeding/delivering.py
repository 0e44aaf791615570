"""Reads rows as the sealed ones were read, and has them sent as one delivery."""

import contextlib
import functools
import importlib
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from liop import extras
from liop.connection import loop
from liop.connection.forks import PerProcess
from liop.connection.retries import patiently
from liop.connection.sessions import Connection
from liop.disk.key_file import StoredKey
from liop.disk.locking import locked
from liop.owner.feeding import schedule
from liop.owner.feeding.batching import Delivery
from liop.owner.feeding.chain import BatchChain
from liop.owner.feeding.sending import NewBundleError, Sender
from liop.owner.notes import Notes
from liop.owner.reading import SourceOptions, stored_options
from liop.owner.reading.options import Data
from liop.owner.row_noise import spare_rows
from liop.owner.tables import (
    Read,
    SealedArray,
    TablesData,
    data_by_table,
    empty_table,
    read_tables,
    reading_policy,
    require_people_apart,
    with_source,
)
from liop_protocol.errors import InputError
from liop_protocol.stored.batch import Bookmark
from liop_protocol.stored.policy import Policy
from liop_protocol.stored.table import Table
from liop_protocol.unmeasured.trusted.secret_key import SecretKey


@dataclass(frozen=True)
class Delivered:
    """Rows that the node has stored durably."""

    rows: int
    table_rows: int
    # The delivery's last batch, which receipts name.
    batch: int
    warnings: list[str]


@dataclass(frozen=True)
class Following:
    """A delivery's place in a followed file."""

    bookmark: Bookmark | None = None
    after: Bookmark | None = None
    anew: bool = False


_UNFOLLOWED = Following()


@dataclass(frozen=True)
class Check:
    """Compares a delivery with the rows in service, in at most `seconds` whatever they are."""

    run: Callable[[Read], None] = lambda _: None
    seconds: float = 0
    # What is quick enough for the deliveries after the first rows.
    later: Callable[[Read], None] = lambda _: None

    def afterwards(self) -> "Check":
        """It takes as long, or it would show that the first rows had come."""
        return Check(self.later, self.seconds, self.later)


UNCHECKED = Check()


@dataclass(frozen=True)
class Courier:
    connection: Connection
    sender: Sender
    owner: SecretKey
    options: SourceOptions | None
    given_policy: Policy | None
    retry_seconds: float
    allows_changed_lookups: bool
    # By bundle and table, once dicts were appended: what the next such call goes through.
    _checks_of_dicts: PerProcess[dict[tuple[bytes, str], Check]] = field(
        default_factory=lambda: PerProcess(dict)
    )

    @property
    def is_private(self) -> bool:
        return self.sender.chain.manifest.has_mode("private")

    def warm_up(self) -> None:
        """Loads what reading needs, or the first delivery that has rows would be late."""
        extras.require("owner", "duckdb")
        for module in (
            "reading.encoding",
            "folding.bookmarks",
            "folding.lookups",
            "feeding.row_by_row",
        ):
            importlib.import_module(f"liop.owner.{module}")
        if self.is_private:
            spare_rows()

    def deliver_now(
        self,
        data: TablesData,
        *,
        replaces: bool = False,
        allows_repeats: bool = False,
        leaves_related: bool = False,
    ) -> Delivered:
        self.warm_up()
        policy, manifest = self.reading_policy(), self.sender.chain.manifest
        tables = data_by_table(data, {name: stored_options(policy, name) for name in policy.tables})
        compared = self._compared(() if replaces or allows_repeats else tables)
        # Dicts may come one by one, and reading the table back for each call is too slow.
        streamed = [name for name in compared if _are_python_rows(tables[name])]
        # Taken out, so that a call after a failure or a replacement reads the table anew.
        kept, bundle = self._checks_of_dicts.own, self.sender.chain.signed_manifest.hash
        earlier = {one: kept.pop((bundle, one), None) for one in (tables if replaces else compared)}
        checks = {name: check for name in streamed if (check := earlier[name])}
        unread = [name for name in compared if name not in checks]
        private = manifest.dataset.private_tables
        seconds = sum(schedule.reading_seconds(manifest, name) for name in private)

        has_others = replaces and not leaves_related and private.keys() - tables.keys()
        related = self._related_check() if has_others else UNCHECKED

        def run_checks(read: Read) -> None:
            related.run(read)
            for name, one in checks.items():
                one.run(read)
                if name in read.tables and read.tables[name].rows:
                    checks[name] = one.afterwards()

        with contextlib.ExitStack() as turn:
            # Two feeds of one file must not both look before either has stored it.
            if unread and isinstance(self.owner, StoredKey):
                with contextlib.suppress(InputError):  # the key's file may be read-only
                    turn.enter_context(locked(self.owner.path))
            checks.update({name: self._fetched_check(name) for name in unread})
            seconds += sum(one.seconds for one in (related, *checks.values()))
            keys = self.served_keys(() if replaces else tables)
            wait = functools.partial(schedule.wait_out, time.monotonic(), seconds)
            delivered = self.deliver(
                [data],
                replaces=replaces,
                keys=keys,
                check=run_checks,
                wait=wait if self.is_private else lambda: None,
            )
        kept.update({(bundle, name): checks[name] for name in streamed})
        return delivered

    def _compared(self, tables: Iterable[str]) -> list[str]:
        """Where a column names the person, a row that came twice is still within their bound."""
        specs = self.sender.chain.manifest.tables
        return [name for name in tables if specs[name].each_row_is_one_person]

    def repeat_check(self, table: str) -> Check:
        return self._fetched_check(table) if self._compared([table]) else UNCHECKED

    def _fetched_check(self, name: str) -> Check:
        """Fetches the table now, whether or not the delivery turns out to have rows for it."""
        policy = self.reading_policy()
        extras.require("owner", "duckdb")
        from liop.owner.feeding import in_service  # NumPy is slow to import

        fetch = functools.partial(in_service.fetch, policy=policy, name=name)
        served = loop.wait(patiently(self.connection, fetch, self.retry_seconds))

        def check(read: Read) -> None:
            if self.reading_policy() != policy:  # a new bundle has come while no row did
                self.repeat_check(name).run(read)
            elif name in read.tables and read.tables[name].rows:
                in_service.refuse_repeats(read.tables[name], served, policy, name)

        def later(read: Read) -> None:
            if not self.is_private:  # where `deliver` sees to it, whatever the flags
                _refuse_sealed_people(read, self.reading_policy(), self.sender.chain)

        seconds = schedule.comparing_seconds(self.sender.chain.manifest, name)
        return Check(check, seconds if self.is_private else 0, later)

    def _related_check(self) -> Check:
        from liop.owner.feeding import leaving  # NumPy is slow to import

        dataset = self.reading_policy().dataset
        fetch = functools.partial(leaving.fetch, dataset=dataset)
        served = loop.wait(patiently(self.connection, fetch, self.retry_seconds))
        return Check(
            lambda read: read.warnings.extend(leaving.review(read.tables, served, dataset)),
            schedule.relating_seconds(self.sender.chain.manifest),
        )

    def reading_policy(self) -> Policy:
        chain = self.sender.chain
        if chain.notes is None and self.given_policy is None and self.options is None:
            raise InputError(
                "an earlier release sealed this bundle, and did not record how its rows were "
                "read and chosen. Give the policy with --policy, or seal again"
            )
        sealed = chain.notes.sources if chain.notes else {}
        sources = {
            name: with_source(sealed.get(name, {}), self._given_source(name))
            for name in chain.manifest.tables
        }
        return reading_policy(chain.manifest, sources)

    def _given_source(self, table: str) -> dict[str, Any]:
        """The keys of [source] that go before the sealed ones: the policy's, then the options."""
        own = stored_options(self.given_policy, table).to_table() if self.given_policy else {}
        told = self.options.to_table() if self.options else {}
        # Said of these very files, --no-header passes over any line.
        return own | told | ({"skipped_hashes": None} if "header" in told else {})

    def served_keys(self, tables: Iterable[str] = ()) -> SealedArray:
        """The rows in service, as linked rows need them. Those for `tables` are fetched now."""
        policy = self.reading_policy()
        keys = self.sender.served_keys.own.reader(
            self.connection, policy.dataset, self.retry_seconds
        )
        _fetch_links(keys, policy, tables)
        return keys

    def read(
        self,
        lots: Sequence[TablesData],
        tables: Iterable[str] = (),
        *,
        keys: SealedArray,
        replaces: bool = False,
    ) -> Read:
        """Under a private tool, each of `tables` is part of the result, with rows or without."""
        from liop.owner.folding.lookups import require_as_sealed  # these are slow to import
        from liop.owner.folding.rows import joined

        policy, whole, meant = self.reading_policy(), Read(), list(tables)
        for lot in lots:
            if (notes := self.sender.chain.notes) and not self.allows_changed_lookups:
                require_as_sealed(lot, policy, notes)
            read = read_tables(lot, policy, self.owner, sealed=keys, replaces=replaces)
            (require_people_apart if replaces else require_appendable)(policy, read.sources)
            if not read.sources:
                raise InputError("name the table that has no rows, as in {'visits': []}")
            whole.warnings += read.warnings
            meant += read.sources
            for name, rows in read.tables.items():
                parts = [whole.tables[name], rows] if name in whole.tables else []
                whole.tables[name] = joined(parts, policy, name) if parts else rows
        if policy.has_mode("private") and not replaces:
            _fetch_links(keys, policy, meant)
            whole.tables = {
                name: whole.tables.get(name) or empty_table(policy.tables[name]) for name in meant
            }
        return whole

    def deliver(
        self,
        lots: Sequence[TablesData],
        tables: Sequence[str] = (),
        *,
        replaces: bool = False,
        place: Following = _UNFOLLOWED,
        keys: SealedArray | None = None,
        check: Callable[[Read], None] = UNCHECKED.run,
        wait: Callable[[], None] = lambda: None,
    ) -> Delivered:
        """`check` and then `wait` are called once, between reading and sending."""
        read, read_with, is_first = Read(), None, True
        while True:
            chain, policy = self.sender.chain, self.reading_policy()
            # A new bundle may leave out people whom a lookup file did not yet name.
            notes = chain.notes or Notes(sources={})
            rules = policy, [notes.lookup_hashes(name) for name in policy.tables]
            if rules != read_with:
                if read_with and any(isinstance(lot, Iterator) for lot in lots):
                    raise InputError(
                        "the node now serves a bundle with other columns or limits, which holds "
                        "none of these rows; feed them again"
                    )
                keys = keys if keys and is_first else self.served_keys()
                read, read_with = self.read(lots, tables, keys=keys, replaces=replaces), rules
            if self.is_private and not replaces:
                _refuse_sealed_people(read, policy, chain)
            after = None if place.anew else place.after
            fresh = read.tables if replaces else _unsealed(read, policy, chain, after)
            delivery = Delivery(fresh, policy, replaces=replaces, bookmark=place.bookmark)
            if is_first:
                is_first = False
                check(Read(fresh, read.warnings))
                wait()
            with contextlib.suppress(NewBundleError):
                last = (
                    self.sender.send_all(chain, delivery, place.after)
                    if fresh or place.bookmark
                    else chain.position.head
                )
                return Delivered(delivery.rows, chain.position.rows, last.number, read.warnings)


def require_appendable(policy: Policy, tables: Iterable[str]) -> None:
    for name in tables:
        if select := stored_options(policy, name).select:
            extras.require("owner", "duckdb")
            from liop.owner.feeding.row_by_row import require_row_by_row  # DuckDB is slow to import

            require_row_by_row(select, name)


def _are_python_rows(data: Data) -> bool:
    from liop.owner.reading.opening import paths_of  # DuckDB is slow to import

    return isinstance(data, Iterable) and not (hasattr(data, "columns") or paths_of(data))


def _fetch_links(keys: SealedArray, policy: Policy, tables: Iterable[str]) -> None:
    """Whether or not a table has rows, so that the operator cannot tell from our calls."""
    for name in tables if policy.has_mode("private") else ():
        if link := policy.tables[name].belongs_to:
            keys(link.table, link.references or link.key)


def _refuse_sealed_people(read: Read, policy: Policy, chain: BatchChain) -> None:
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


def _unsealed(
    read: Read, policy: Policy, chain: BatchChain, after: Bookmark | None
) -> dict[str, Table[memoryview]]:
    from liop.owner.folding.bookmarks import without_sealed  # NumPy is slow to import

    tables = dict(read.tables)
    for name, rows in tables.items():
        if after and (gained := chain.gained_since(after, name)):
            tables[name] = without_sealed(rows, policy, name, gained)
    return {name: rows for name, rows in tables.items() if rows.rows or policy.has_mode("private")}

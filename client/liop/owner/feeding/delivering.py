"""Reads rows as the sealed ones were read, and has them sent as one delivery."""

import contextlib
import functools
import importlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from liop import extras
from liop.connection.forks import PerProcess
from liop.connection.sessions import Connection
from liop.disk.key_file import StoredKey
from liop.disk.locking import locked
from liop.owner.feeding import schedule
from liop.owner.feeding.batching import Delivery
from liop.owner.feeding.chain import BatchChain
from liop.owner.feeding.checks import (
    UNCHECKED,
    Check,
    Checker,
    may_repeat_people,
    refuse_sealed_people,
)
from liop.owner.feeding.sending import NewBundleError, Sender
from liop.owner.feeding.sent_files import SentFiles
from liop.owner.folding.sources import changed_key, require_same_ids
from liop.owner.notes import Notes
from liop.owner.reading import SourceOptions, stored_options
from liop.owner.reading.options import NOT_STORED, Data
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
from liop_protocol.errors import InputError, LiopError
from liop_protocol.stored.batch import Bookmark
from liop_protocol.stored.dataset import BelongsTo
from liop_protocol.stored.policy import Policy
from liop_protocol.stored.table import Table
from liop_protocol.unmeasured.trusted.secret_key import SecretKey

if TYPE_CHECKING:
    from liop.owner.links import Pseudonyms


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
    """A delivery's place in a stream. Only a followed file has bookmarks."""

    bookmark: Bookmark | None = None
    after: Bookmark | None = None
    anew: bool = False


@dataclass(frozen=True)
class Courier:
    connection: Connection
    sender: Sender
    owner: SecretKey
    options: SourceOptions | None
    given_policy: Policy | None
    retry_seconds: float
    allows_changed_lookups: bool
    allows_other_select: bool
    drops_values: bool
    skips_unmatched: bool
    # By bundle and table, once dicts were appended: what the next such call goes through.
    _checks_of_dicts: PerProcess[dict[tuple[bytes, str], Check]] = field(
        default_factory=lambda: PerProcess(dict)
    )
    _said: set[str] = field(default_factory=set)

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
            "folding.withdrawing",
            "feeding.later_rows",
            "feeding.long_values",
            "feeding.other_selects",
            "left_out_people",
            "listed_twice",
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
        if not _can_be_read_again(data):  # so it must be read for the bundle that is in service
            self.sender.look_for_new_bundle()
        policy, manifest = self.reading_policy(), self.sender.chain.manifest
        tables = data_by_table(data, {name: stored_options(policy, name) for name in policy.tables})
        looks = not (replaces or allows_repeats)
        compared = [name for name in tables if looks and may_repeat_people(manifest, name)]
        # Dicts may come one by one, and reading the table back for each call is too slow.
        streamed = [name for name in compared if _are_python_rows(tables[name])]
        # Taken out, so that a call after a failure or a replacement reads the table anew.
        kept, bundle = self._checks_of_dicts.own, self.sender.chain.signed_manifest.hash
        earlier = {one: kept.pop((bundle, one), None) for one in tables}
        checks = {name: check for name in streamed if (check := earlier[name])}
        unread = [name for name in compared if name not in checks]
        others = self._checks_of_a_replacement(tables, leaves_related) if replaces else []
        with self._in_turn() if unread else contextlib.nullcontext():
            noted = [name for name in tables if looks and name not in checks]
            sent = SentFiles(self.sender.memory, manifest, {one: tables[one] for one in noted})
            again = [name for name in noted if name not in unread and sent.has(name)]
            for name in unread:
                checks[name] = self._checker.for_repeats(name, functools.partial(sent.has, name))
            # Last, so that files which a check refuses do not count as sent.
            others = [*others, *checks.values(), Check(lambda _: sent.note())]
            delivered = self._deliver_on_time(data, tables, others, replaces)
        delivered.warnings.extend(
            f"this very file was given for {name} before. If it was stored then, its rows now "
            "count twice; --replace mends that"
            for name in again
        )
        if looks and (notes := self.sender.chain.notes):
            from liop.owner.feeding.other_selects import notes_on_sealed_files  # it loads DuckDB

            delivered.warnings.extend(notes_on_sealed_files(tables, notes))
        kept.update({(bundle, name): checks[name] for name in streamed})
        return delivered

    def _checks_of_a_replacement(self, tables: Iterable[str], leaves_related: bool) -> list[Check]:
        manifest = self.sender.chain.manifest
        one_each = [name for name in tables if may_repeat_people(manifest, name)]
        checks = [self._checker.within_a_replacement(name) for name in one_each]
        if len(manifest.dataset.private_tables) > 1 and not leaves_related:
            checks.append(self._checker.for_related_rows())
        return checks

    def _deliver_on_time(
        self, data: TablesData, tables: Iterable[str], checks: Sequence[Check], replaces: bool
    ) -> Delivered:
        manifest = self.sender.chain.manifest
        reading = (
            schedule.reading_seconds(manifest, one) for one in manifest.dataset.private_tables
        )
        seconds = sum(reading) + sum(one.seconds for one in checks)
        keys = self.served_keys(() if replaces else tables)
        wait = functools.partial(schedule.wait_out, time.monotonic(), seconds)
        return self.deliver(
            [data],
            replaces=replaces,
            keys=keys,
            checks=checks,
            wait=wait if self.is_private else lambda: None,
        )

    @contextlib.contextmanager
    def _in_turn(self) -> Iterator[None]:
        """Two feeds of one file must not both look before either has stored it."""
        with contextlib.ExitStack() as turn:
            if isinstance(self.owner, StoredKey):
                with contextlib.suppress(InputError):  # the key's file may be read-only
                    turn.enter_context(locked(self.owner.path))
            yield

    @property
    def _checker(self) -> Checker:
        return Checker(
            self.connection, self.retry_seconds, lambda: self.sender.chain, self.reading_policy
        )

    def repeat_check(self, table: str) -> Check:
        is_needed = may_repeat_people(self.sender.chain.manifest, table)
        return self._checker.for_repeats(table) if is_needed else UNCHECKED

    def reading_policy(self) -> Policy:
        chain = self.sender.chain
        if chain.notes is None and self.given_policy is None and self.options is None:
            raise InputError(
                "an earlier release sealed this bundle, and did not record how its rows were "
                "read and chosen. Give the policy with --policy, or seal again"
            )
        sealed = chain.notes.sources if chain.notes else {}
        sources = {
            name: with_source(sealed.get(name, {}), self._given_source(name, sealed.get(name, {})))
            for name in chain.manifest.tables
        }
        return reading_policy(chain.manifest, sources)

    def _given_source(self, table: str, sealed: dict[str, Any]) -> dict[str, Any]:
        """The keys of [source] that go before the sealed ones: the policy's, then the options."""
        own = stored_options(self.given_policy, table).to_table() if self.given_policy else {}
        told = self.options.to_table() if self.options else {}
        choice = {key: value for key, value in own.items() if key in ("select", "types")}
        if "select" in sealed and "select" not in told and (key := changed_key(sealed, choice)):
            raise InputError(
                f"the policy has another `{key}` for {table} than the bundle in service, so it "
                "could let in rows that the seal left out. Leave out --policy, or give the one "
                "that was sealed"
            )
        is_other = told.get("select", sealed.get("select")) != sealed.get("select")
        if is_other and "select" in sealed and not self.allows_other_select:
            from liop.owner.feeding.other_selects import types_if_same  # DuckDB is slow to import

            told = types_if_same(table, sealed, told["select"]) | told
        require_same_ids(table, sealed, sealed | own | told)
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
        from liop.owner.feeding.long_values import require_whole  # these are slow to import
        from liop.owner.feeding.other_selects import check_joins, require_all_read
        from liop.owner.folding.lookups import require_as_sealed
        from liop.owner.folding.rows import joined

        policy, whole, meant = self.reading_policy(), Read(), list(tables)
        for lot in lots:
            require_all_read(lot, policy, self.sender.chain.notes)
            if (notes := self.sender.chain.notes) and not self.allows_changed_lookups:
                require_as_sealed(lot, policy, notes)
            read = read_tables(
                lot, policy, self.owner, sealed=keys, replaces=replaces, gone=self._gone
            )
            (require_people_apart if replaces else require_appendable)(policy, read.sources)
            if not read.sources:
                raise InputError("name the table that has no rows, as in {'visits': []}")
            if not (self.drops_values or (replaces and _are_on_disk(lot))):
                require_whole(self._without_withdrawn(read, policy)[0].tables, policy)
                if read.losses:
                    raise InputError(
                        f"{read.losses[0]}. If that is one column, give it one name. If not, write "
                        "null for what a row lacks, or pass --drop-fed-values"
                    )
            if notes and not replaces:
                whole.warnings += check_joins(lot, policy, notes, skips=self.skips_unmatched)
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

    def _gone(self, link: BelongsTo, own: "Pseudonyms") -> "tuple[Pseudonyms, Pseudonyms]":
        from liop.owner.folding.withdrawn_keys import pairs_among  # NumPy is slow to import

        chain = self.sender.chain
        if not (chain.notes and chain.notes.withdrawn):
            return own[:0], own[:0]
        keys = self.sender.memory.withdrawn_keys(chain.manifest.dataset.name)
        return pairs_among(keys, chain.notes.withdrawn, link, own)

    def _without_withdrawn(self, read: Read, policy: Policy) -> tuple[Read, bytes]:
        """And the keys of the rows that this leaves out."""
        from liop.owner.folding.withdrawing import left_out  # NumPy is slow to import

        if not ((notes := self.sender.chain.notes) and notes.withdrawn):
            return read, b""
        tables, warnings, keys = left_out(notes.withdrawn, read.tables, policy)
        return Read(tables, [*read.warnings, *warnings]), keys

    def deliver(
        self,
        lots: Sequence[TablesData],
        tables: Sequence[str] = (),
        *,
        replaces: bool = False,
        place: Following | None = None,
        keys: SealedArray | None = None,
        checks: Sequence[Check] = (),
        wait: Callable[[], None] = lambda: None,
    ) -> Delivered:
        """`checks` and then `wait` are run once, between reading and sending."""
        read, read_with, is_first = Read(), None, True
        is_stream, place = place is not None, place or Following()
        rivals = [check.rivals for check in checks if check.rivals]
        while True:
            chain, policy = self.sender.chain, self.reading_policy()
            # A new bundle may leave out people whom a lookup file did not yet name.
            notes = chain.notes or Notes(sources={})
            rules = policy, [notes.lookup_hashes(name) for name in policy.tables]
            if rules != read_with:
                if read_with and not all(map(_can_be_read_again, lots)):
                    raise InputError(
                        "the node now serves a bundle with other columns or limits, which holds "
                        "none of these rows; feed them again"
                    )
                keys = keys if keys and is_first else self.served_keys()
                read, read_with = self.read(lots, tables, keys=keys, replaces=replaces), rules
            if self.is_private and not replaces:
                refuse_sealed_people(read, policy, chain)
            # A stream must go on, although somebody who has withdrawn may be in it again and again.
            if is_stream:
                read, gone = self._without_withdrawn(read, policy)
                with contextlib.suppress(LiopError):  # a row that belongs to these then stops
                    self.sender.memory.note_withdrawn_keys(policy.dataset.name, gone)
            _require_nobody_withdrawn(read, policy, chain)
            after = None if place.anew else place.after
            fresh = read.tables if replaces else _unsealed(read, policy, chain, after)
            delivery = Delivery(fresh, policy, replaces=replaces, bookmark=place.bookmark)
            if is_first:
                is_first = False
                for check in checks:
                    check.run(Read(fresh, read.warnings))
                wait()
            with contextlib.suppress(NewBundleError):
                last = (
                    self.sender.send_all(chain, delivery, place.after, rivals)
                    if fresh or place.bookmark
                    else chain.position.head
                )
                rows = chain.position.rows - _public_rows(policy, notes)
                return Delivered(delivery.rows, rows, last.number, self._news(read.warnings))

    def _news(self, notes: list[str]) -> list[str]:
        """A stream would name the columns that it leaves out at every turn."""
        news = [note for note in notes if note not in self._said]
        self._said.update(note for note in notes if note.endswith(NOT_STORED))
        return news


def _public_rows(policy: Policy, notes: Notes) -> int:
    public = (name for name, spec in policy.tables.items() if spec.public)
    return sum(int.from_bytes(notes.origin_rows.get(name, b"")) for name in public)


def _are_on_disk(data: TablesData) -> bool:
    from liop.owner.reading.opening import paths_of  # DuckDB is slow to import

    return all(map(paths_of, _parts(data)))


def _can_be_read_again(data: TablesData) -> bool:
    from liop.owner.reading.opening import can_be_read_again  # DuckDB is slow to import

    return all(map(can_be_read_again, _parts(data)))


def _parts(data: TablesData) -> Iterable[Data]:
    return data.values() if isinstance(data, Mapping) else [data]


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


def _require_nobody_withdrawn(read: Read, policy: Policy, chain: BatchChain) -> None:
    from liop.owner.folding.withdrawing import require_absent  # NumPy is slow to import

    if chain.notes and chain.notes.withdrawn:
        require_absent(chain.notes.withdrawn, [read.tables], policy)


def _unsealed(
    read: Read, policy: Policy, chain: BatchChain, after: Bookmark | None
) -> dict[str, Table[memoryview]]:
    from liop.owner.folding.bookmarks import without_sealed  # NumPy is slow to import

    tables = dict(read.tables)
    for name, rows in tables.items():
        if after and (gained := chain.gained_since(after, name)):
            tables[name] = without_sealed(rows, policy, name, gained)
    return {name: rows for name, rows in tables.items() if rows.rows or policy.has_mode("private")}

"""Adds rows to a running node's table."""

import functools
import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Self

from liop import limits
from liop.connection.forks import CopiedApart
from liop.connection.loop import wait
from liop.connection.profile import Profile, as_profile
from liop.connection.retries import patiently
from liop.connection.sessions import Connection
from liop.disk.files import PathLike
from liop.disk.key_file import as_key
from liop.owner.feeding import piping
from liop.owner.feeding.chain import find_chain
from liop.owner.feeding.checks import UNCHECKED
from liop.owner.feeding.cutting import Cutter
from liop.owner.feeding.delivering import Courier, Delivered, require_appendable
from liop.owner.feeding.following import followed
from liop.owner.feeding.schedule import passing_seconds, wait_out
from liop.owner.feeding.sending import Sender
from liop.owner.feeding.streaming import Stream
from liop.owner.policy_file import load_policy
from liop.owner.reading import SourceOptions, stored_options
from liop.owner.tables import TablesData, table_for
from liop_protocol.errors import InputError
from liop_protocol.stored.policy import Policy
from liop_protocol.unmeasured.trusted.secret_key import SecretKey

_CALL_SECONDS = 120.0


class Feed(CopiedApart):
    """The owner's way to append rows, or to replace them all. Each call takes full effect or none.

    Rows are read as the sealed ones were; `policy`'s [source], and then `options`, go before that.
    With `heartbeat_seconds`, watchers are told when this feed stops. While the node is away, a
    call is repeated for `retry_seconds`; no row is ever applied twice by that. Under a private
    tool, `follow` and `pipe` deliver on a schedule, whose pauses `every_seconds` can fix.
    A file that a `select` looks things up in must be the sealed one, unless
    `unsafe_allow_changed_lookups`, and so must the `select`, unless `unsafe_allow_other_select`.
    A value that is longer than its column's `max_bytes` is refused, or with `drop_fed_values`
    cut short. So is a row that a join would lose, or with `skip_unmatched_rows` left out.
    """

    def __init__(
        self,
        profile: Profile | PathLike,
        *,
        key: SecretKey | PathLike | None = None,
        options: SourceOptions | None = None,
        policy: Policy | PathLike | None = None,
        heartbeat_seconds: float | None = None,
        retry_seconds: float = 60.0,
        every_seconds: float | None = None,
        unsafe_allow_changed_lookups: bool = False,
        unsafe_allow_other_select: bool = False,
        drop_fed_values: bool = False,
        skip_unmatched_rows: bool = False,
    ) -> None:
        longest = limits.MAX_HEARTBEAT_SECONDS
        if heartbeat_seconds is not None and not 0 < heartbeat_seconds <= longest:
            raise InputError(f"heartbeats must be more than 0 and at most {longest:g} s apart")
        longest = limits.MAX_FEED_PAUSE_SECONDS
        if every_seconds is not None and not 0 < every_seconds <= longest:
            raise InputError(f"deliveries must be more than 0 and at most {longest:g} s apart")
        profile = as_profile(profile)
        self._connection = Connection(profile, as_key(key) if key else None, _CALL_SECONDS)
        owner = self._connection.require_owner("feeding")
        policy = policy if policy is None or isinstance(policy, Policy) else load_policy(policy)
        self._retry_seconds, self._every_seconds = retry_seconds, every_seconds
        try:
            self._sender = Sender(self._connection, owner, retry_seconds)
            self._courier = Courier(
                self._connection,
                self._sender,
                owner,
                options,
                policy,
                retry_seconds,
                unsafe_allow_changed_lookups,
                unsafe_allow_other_select,
                drop_fed_values,
                skip_unmatched_rows,
            )
            if heartbeat_seconds:
                wait(self._sender.start_beating(heartbeat_seconds))
        except BaseException:
            self._connection.close()
            raise

    @property
    def stored_rows(self) -> int:
        """Over all calls, one that a KeyboardInterrupt ended included."""
        return self._sender.stored_rows

    @property
    def rows_in_doubt(self) -> int:
        """Those whose last batch was sent, and got no answer."""
        return self._sender.rows_in_doubt

    def append(self, data: TablesData, *, unsafe_allow_repeats: bool = False) -> Delivered:
        """Takes files, rows, a data frame, or a mapping from tables to those, as `seal` does.

        A table where each row is one person is read back first, and this raises if it has these
        people already. So it does for anybody whom `fold` took out.
        """
        return self._courier.deliver_now(data, allows_repeats=unsafe_allow_repeats)

    def replace(self, data: TablesData, *, unsafe_leave_related_rows: bool = False) -> Delivered:
        """In each table that `data` names, its rows take the place of all others.

        A table may be given no rows if another has some.
        It raises if other tables would keep rows that belong to the people or rows that go.
        """
        return self._courier.deliver_now(
            data, replaces=True, leaves_related=unsafe_leave_related_rows
        )

    def follow(
        self,
        path: PathLike,
        *,
        from_start: bool | None = None,
        table: str | None = None,
        anew: bool = False,
        unsafe_allow_repeats: bool = False,
    ) -> Iterator[Delivered]:
        """Append each line that is written to a CSV or JSON Lines file, without end.

        It goes on where the last feed of this file stopped. If there was none, and the file has
        rows, `from_start` must say whether to feed those. `anew` makes it so for a file that was
        followed before, as is needed after an edit.
        """
        chain = self._sender.chain = wait(
            patiently(self._connection, find_chain, self._retry_seconds)
        )
        tables, known = list(chain.manifest.tables), chain.bookmarks
        name = self.table_named(table or table_for(Path(path), tables))
        if table is None and len(tables) > 1:
            self._courier.warm_up()
            from liop.owner.feeding.other_selects import require_no_other_table  # it loads DuckDB

            require_no_other_table(Path(path), [name], chain.notes)
        if from_start is False and chain.notes and not chain.position.head.number:
            self._courier.warm_up()
            from liop.owner.feeding.other_selects import note_unsealed_rows  # it loads DuckDB

            note_unsealed_rows(Path(path), name, chain.notes)
        cutter = functools.partial(self._cutter, str(path), name)
        columns = chain.manifest.tables[name].columns
        steps = followed(Path(path), name, cutter, list(known.values()), from_start, anew, columns)
        if self._courier.is_private:
            start, steps = time.monotonic(), itertools.chain([next(steps)], steps)
            wait_out(start, passing_seconds(chain.manifest, name))
        yield from Stream(
            self._courier,
            name,
            self._every_seconds,
            UNCHECKED if unsafe_allow_repeats else self._courier.repeat_check(name),
            known,
            anew=anew,
            from_start=bool(from_start),
        ).run(steps)

    def pipe(
        self, stream: BinaryIO, *, table: str | None = None, unsafe_allow_repeats: bool = False
    ) -> Iterator[Delivered]:
        """Append the lines of CSV or JSON Lines as they arrive, until the stream ends."""
        name = self.table_named(table)
        cutter = self._cutter(piping.NAME, name)
        unread = functools.partial(piping.waiting, stream, cutter)
        check = UNCHECKED if unsafe_allow_repeats else self._courier.repeat_check(name)
        yield from Stream(self._courier, name, self._every_seconds, check).run(
            piping.piped(stream, cutter), unread
        )

    def close(self) -> None:
        wait(self._sender.stop_beating())
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def table_named(self, name: str | None) -> str:
        """A table that can be fed. None stands for the only one."""
        tables = self._sender.chain.manifest.dataset.private_tables
        if name is None and len(self._sender.chain.manifest.tables) == len(tables) == 1:
            return next(iter(tables))
        if name not in tables:
            raise InputError(f"name the table to feed with --table: one of {', '.join(tables)}")
        return name

    def _cutter(self, label: str, table: str) -> Cutter:
        policy = self._courier.reading_policy()
        options = stored_options(policy, table)
        require_appendable(policy, [table])
        if len(files := options.types or ()) > 1:
            raise InputError(
                f"the `select` of {table} reads {', '.join(files)}, and a pipe or a followed file "
                "brings only one. Feed each lot of rows as a file, together with the others"
            )
        return Cutter(label, options, () if options.select else policy.tables[table].columns)

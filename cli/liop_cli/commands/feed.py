"""liop feed"""

import logging
import signal
import sys
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from liop_cli.arguments.node import add_node_arguments, node_profile
from liop_cli.arguments.once import Once
from liop_cli.arguments.source import add_source_arguments, source_options
from liop_cli.commands import Commands
from liop_cli.printing import print_json, warn
from liop_protocol.errors import InputError

if TYPE_CHECKING:
    import liop

_STDIN = [Path("-")]


def register(commands: Commands) -> None:
    feed = commands.add_parser(
        "feed",
        help="add rows to a running node's table",
        epilog="With - as DATA, CSV or JSON Lines are sent as they come on standard input.",
    )
    add_node_arguments(feed)
    add_source_arguments(feed)
    add = feed.add_argument
    add("--policy", metavar="FILE", type=Path, help="its [source] goes before the sealed one")
    add(
        "--table",
        action=Once,
        metavar="NAME",
        help="of several, the one to feed, if DATA is not named after it",
    )
    how = feed.add_mutually_exclusive_group().add_argument
    how("--replace", action="store_true", help="put these rows in the place of all others")
    how("--follow", action="store_true", help="keep sending the lines that are added to the file")
    add(
        "--unsafe-allow-repeats",
        action="store_true",
        help="where each row is one person, do not look whether the table has these people",
    )
    add(
        "--unsafe-leave-related-rows",
        action="store_true",
        help="with --replace, let other tables keep the rows of the people or rows that go",
    )
    add(
        "--unsafe-allow-changed-lookups",
        action="store_true",
        help="let the SELECT join or look things up in files that differ from the sealed ones",
    )
    add(
        "--unsafe-allow-other-select",
        action="store_true",
        help="let --select take the place of the sealed one, and of its filters",
    )
    add(
        "--drop-fed-values",
        action="store_true",
        help="store only the start of a value that is longer than its column's `max_bytes`",
    )
    add(
        "--skip-unmatched-rows",
        action="store_true",
        help="leave out rows whose keys a file that the SELECT joins does not have",
    )
    where = feed.add_mutually_exclusive_group().add_argument
    for flag, value, text in (("start", True, "feed"), ("end", False, "pass over")):
        where(
            f"--from-{flag}",
            dest="from_start",
            action="store_const",
            const=value,
            help=f"when a file is first followed, {text} the rows that it has",
        )
    add("--anew", action="store_true", help="follow the file as if for the first time")
    add(
        "--heartbeat-seconds",
        metavar="N",
        type=float,
        default=30.0,
        help="between heartbeats, with --follow or standard input (default: %(default)g)",
    )
    add(
        "--every-seconds",
        metavar="N",
        type=float,
        help="between deliveries to a private tool, with --follow or standard input "
        "(default: 1 at first, and 30 after a quarter of an hour)",
    )
    add(
        "--retry-seconds",
        metavar="N",
        type=float,
        default=60.0,
        help="how long to wait for a node that has gone away (default: %(default)g)",
    )
    feed.set_defaults(handler=_feed)


def _feed(arguments: Namespace) -> None:
    import liop

    from_stdin = arguments.data == _STDIN
    if arguments.follow and (from_stdin or len(arguments.data) > 1):
        raise InputError("--follow takes one file")
    if (arguments.from_start is not None or arguments.anew) and not arguments.follow:
        raise InputError("--from-start, --from-end and --anew go with --follow")
    options = source_options(arguments)
    keeps_running = arguments.follow or (from_stdin and not arguments.replace)
    logging.basicConfig(format="liop: note: %(message)s")
    # So that rows which wait for their turn are sent, and watchers are told at once.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    feed = None
    try:
        with liop.Feed(
            node_profile(arguments),
            key=arguments.key,
            options=options if options.to_table() else None,
            policy=arguments.policy,
            heartbeat_seconds=arguments.heartbeat_seconds if keeps_running else None,
            retry_seconds=arguments.retry_seconds,
            every_seconds=arguments.every_seconds,
            unsafe_allow_changed_lookups=arguments.unsafe_allow_changed_lookups,
            unsafe_allow_other_select=arguments.unsafe_allow_other_select,
            drop_fed_values=arguments.drop_fed_values,
            skip_unmatched_rows=arguments.skip_unmatched_rows,
        ) as feed:
            for delivered in _deliveries(feed, arguments):
                _report(delivered, as_json=arguments.json)
    except KeyboardInterrupt:
        stored, unsure = (feed.stored_rows, feed.rows_in_doubt) if feed else (0, 0)
        doubt = f"; {unsure:,} more were sent, and may or may not be stored" if unsure else ""
        print(f"liop: interrupted; rows stored: {stored:,}{doubt}", file=sys.stderr)
        raise


def _deliveries(feed: "liop.Feed", arguments: Namespace) -> Iterable["liop.Delivered"]:
    from liop.owner.feeding.piping import whole

    table, from_stdin = arguments.table, arguments.data == _STDIN
    allows_repeats = arguments.unsafe_allow_repeats
    if arguments.follow:
        return feed.follow(
            arguments.data[0],
            from_start=arguments.from_start,
            table=table,
            anew=arguments.anew,
            unsafe_allow_repeats=allows_repeats,
        )
    if from_stdin and not arguments.replace:
        return feed.pipe(sys.stdin.buffer, table=table, unsafe_allow_repeats=allows_repeats)
    data = whole(sys.stdin.buffer) if from_stdin else arguments.data
    named = {feed.table_named(table): data} if table or from_stdin else data
    if arguments.replace:
        return [feed.replace(named, unsafe_leave_related_rows=arguments.unsafe_leave_related_rows)]
    return [feed.append(named, unsafe_allow_repeats=allows_repeats)]


def _report(delivered: "liop.Delivered", *, as_json: bool) -> None:
    for warning in delivered.warnings:
        warn(warning)
    batch, rows, table_rows = delivered.batch, delivered.rows, delivered.table_rows
    if as_json:
        print_json({"batch": batch, "rows": rows, "table_rows": table_rows})
    else:
        print(f"batch {batch}: {rows:,} stored, {table_rows:,} in service", flush=True)

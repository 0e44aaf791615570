"""liop budget, liop audit"""

import datetime as dt
import json
from argparse import Namespace
from pathlib import Path

import msgspec

from liop_cli.arguments.node import (
    add_accept_ledger_argument,
    add_node_arguments,
    node_profile,
    open_client,
    open_owner,
)
from liop_cli.arguments.once import Once
from liop_cli.commands import Commands
from liop_cli.printing import print_json, print_table
from liop_protocol.errors import InputError
from liop_protocol.stored.ledger import EPSILON_UNITS, Entry
from liop_protocol.unmeasured import file_limits
from liop_protocol.zcdp import RHO_UNITS

_ALL_AGENTS = "all"


def register(commands: Commands) -> None:
    budget = commands.add_parser(
        "budget",
        help="show spending, or raise a limit",
        description="With the owner's key, shows who spent what. With another, what is left.",
    )
    add_node_arguments(budget)
    action = budget.add_mutually_exclusive_group()
    action.add_argument(
        "--top-up",
        action=Once,
        metavar="AGENT",
        help=f"raise an agent's limit, or the total ('{_ALL_AGENTS}')",
    )
    action.add_argument("--export", metavar="FILE", type=Path, help="save counts as LIOP's JSON")
    action.add_argument(
        "--import",
        action=Once,
        dest="source",
        metavar="FILE",
        type=Path,
        help="raise spending to these counts",
    )
    top_up = budget.add_argument_group("with --top-up")
    top_up.add_argument("--tool", metavar="NAME")
    top_up.add_argument("--field", metavar="NAME", help="default: every field")
    top_up.add_argument("--queries", metavar="N", type=int, default=0)
    top_up.add_argument("--epsilon", metavar="E", type=float)
    budget.set_defaults(handler=_budget)

    audit = commands.add_parser("audit", help="fetch the audit log, and check it end to end")
    add_node_arguments(audit)
    add_accept_ledger_argument(audit)
    audit.set_defaults(handler=_audit)


def _budget(arguments: Namespace) -> None:
    if arguments.top_up:
        _top_up(arguments)
    elif arguments.tool or arguments.field or arguments.queries or arguments.epsilon:
        raise InputError("--tool, --field, --queries and --epsilon go with --top-up")
    elif arguments.export:
        _export(arguments)
    elif arguments.source:
        _import(arguments)
    elif _is_owner(arguments):
        _show_spending(arguments)
    else:
        _show_remaining(arguments)


def _is_owner(arguments: Namespace) -> bool:
    import liop

    profile = node_profile(arguments)
    key_file = arguments.key or profile.key_file
    return key_file is not None and liop.load_key(key_file).public == profile.owner_key


def _top_up(arguments: Namespace) -> None:
    with open_owner(arguments) as owner:
        owner.top_up(
            None if arguments.top_up == _ALL_AGENTS else arguments.top_up,
            tool=arguments.tool,
            field=arguments.field,
            queries=arguments.queries,
            epsilon=arguments.epsilon,
        )
    _show_spending(arguments)


def _export(arguments: Namespace) -> None:
    from liop.disk import kinds, outputs

    outputs.check((arguments.export, kinds.COUNTS))
    with open_owner(arguments) as owner:
        counts = owner.export_counts()
    outputs.write(arguments.export, kinds.COUNTS, json.dumps(counts, indent=2) + "\n")


def _import(arguments: Namespace) -> None:
    from liop.disk.files import read_text

    try:
        counts = json.loads(read_text(arguments.source, file_limits.MAX_IMPORT_FILE_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{arguments.source} is not JSON: {error}") from None
    with open_owner(arguments) as owner:
        added = owner.import_counts(counts)
    if arguments.json:
        print_json({"queries_added": added})
    else:
        print(f"raised spending by {added} queries")


def _show_spending(arguments: Namespace) -> None:
    with open_owner(arguments) as owner:
        spending = owner.spending()
    if arguments.json:
        print_json({"spending": spending})
        return
    rows = [
        (
            row.agent or _ALL_AGENTS,
            row.tool or "",
            row.field or "epsilon",
            f"{row.spent:.12g}",
            "none" if row.limit is None else f"{row.limit:.12g}",
            "" if row.questions is None else row.questions,
        )
        for row in spending
    ]
    header = ["agent", "tool", "field", "spent", "limit"]
    header += ["questions left"] * any(row.questions is not None for row in spending)
    print_table(header, sorted(row[: len(header)] for row in rows))


def _show_remaining(arguments: Namespace) -> None:
    with open_client(arguments) as client:
        remaining = client.remaining()
    if arguments.json:
        print_json({"remaining": remaining})
        return
    rows = []
    for balance in remaining:
        private = {"questions": balance.questions, "epsilon": balance.epsilon}
        left = balance.queries or private
        rows += [(balance.tool, *item) for item in left.items() if item[1] is not None]
    print_table(("tool", "field", "left"), rows)


def _audit(arguments: Namespace) -> None:
    with open_owner(arguments) as owner:
        logs = owner.audit(unsafe_accept_ledger=arguments.unsafe_accept_ledger)
    if arguments.json:
        ledgers = [
            {"chain": log.chain, "head": log.head, "entries": msgspec.to_builtins(log.entries)}
            for log in logs
        ]
        print_json({"ledgers": ledgers})
        return
    for log in logs:
        header = ("entry", "time", "decision", "agent", "tool", "detail")
        print_table(header, map(_audit_row, log.entries))
        print(
            f"{log.chain or 'the ledger'}: {len(log.entries)} entries hold, "
            f"up to the enclave's signed head {log.head.hex()}\n"
        )


def _audit_row(entry: Entry) -> tuple[object, ...]:
    event = entry.event
    details = [*event.fields, event.rule]
    if event.epsilon_millionths:
        details.append(f"epsilon {event.epsilon_millionths / EPSILON_UNITS}")
    if event.rho_billionths:
        details.append(f"rho {event.rho_billionths / RHO_UNITS}")
    if event.delta:
        details.append(f"delta {event.delta}")
    if event.draft_id:
        details.append(f"draft {event.draft_id}")
    if queries := event.queries + sum(raised.count for raised in event.adjustments):
        details.append(f"{queries} queries")
    if event.decision == "revoked":
        details.append(f"through version {event.through_version}")
    time = dt.datetime.fromtimestamp(entry.time_ms / 1000, dt.UTC).isoformat(timespec="seconds")
    detail = ", ".join(filter(None, details))
    return entry.position, time, event.decision, event.agent, event.tool, detail

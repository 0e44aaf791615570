"""`liop verify receipt`: its arguments and its report."""

import datetime as dt
import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from liop_cli.arguments.logic import read_logic
from liop_cli.arguments.node import add_json_argument
from liop_cli.arguments.once import Once
from liop_cli.arguments.table import add_table_argument, read_tables
from liop_cli.printing import cell, print_fields, print_json
from liop_protocol import limits
from liop_protocol.errors import VerificationError
from liop_protocol.keys import public_key_text

if TYPE_CHECKING:
    import liop
    from liop.analyst.reading import Reading


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("receipts", metavar="FILE", type=Path, nargs="+")
    parser.add_argument("--profile", metavar="FILE", type=Path, required=True)
    parser.add_argument(
        "--logic", action=Once, help="check that this file, or this SQL, is what ran"
    )
    add_table_argument(parser)
    add_json_argument(parser)


def verify_files(arguments: Namespace) -> None:
    try:
        _verify_files(arguments)
    except VerificationError as error:
        if arguments.json:
            print_json({"verified": False, "message": str(error)})
        raise


def _verify_files(arguments: Namespace) -> None:
    import liop
    from liop.disk.files import read_bytes

    profile = liop.Profile.load(arguments.profile)
    given = read_logic(arguments.logic)
    logic = read_bytes(given, limits.MAX_WASM_BYTES) if isinstance(given, Path) else given or None
    tables, verified = read_tables(arguments.table), []
    for path in arguments.receipts:
        try:
            saved = liop.Receipt.load(path)
            verified.append(liop.verify_receipt(saved, profile, logic=logic, tables=tables))
        except VerificationError as error:
            raise VerificationError(f"{path}: {error}") from None
    liop.check_ledger_order(verified)
    for path, receipt in zip(arguments.receipts, verified, strict=True):
        report = {"file": str(path)} | _report(receipt)
        if arguments.json:
            print_json({"verified": True} | report | {"reading": receipt.reading})
        else:
            print_fields(report | {"logic": _quoted(report["logic"])})
            if receipt.reading:
                _print_reading(receipt.reading)
            trial = " as a TRIAL on made-up rows" * receipt.claims.mock
            print(
                f"verified{trial}"
                + " (simulated: the root is not AWS's)" * receipt.simulated
                + "\n"
            )


def _quoted(logic: Any) -> dict[str, object]:
    """On one line, a line break would look like a typed backslash, and a comment like code."""
    return {
        name: json.dumps(value) if isinstance(value, str) and {*value} & {*"\\\r\n"} else value
        for name, value in logic.items()
    }


def _print_reading(reading: "Reading") -> None:
    from liop.showing.table import ShownTable
    from liop.showing.text import as_text

    table = ShownTable.of_rows(reading.kinds, reading.rows, reading.margins, reading.notes)
    print("", as_text(table), *map(cell, reading.notes), "", sep="\n")


def _report(receipt: "liop.VerifiedReceipt") -> dict[str, object]:
    claims, ledger = receipt.claims, receipt.claims.ledger
    from liop.analyst.logic_check import LogicCheck

    logic: dict[str, object] = {
        "image_id": claims.image_id.hex(),
        "checked_against_file": receipt.logic_check is not None,
        **({"what_was_checked": receipt.logic_check} if receipt.logic_check else {}),
    }
    if receipt.sql is not None:
        # The enclave ran the plan, and only compiling this text again shows that it gives it.
        was_compiled = receipt.logic_check == LogicCheck.RAN or receipt.reading is not None
        logic["sql" if was_compiled else "sql_as_claimed"] = receipt.sql
    if receipt.script is not None:
        logic["script"] = receipt.script
    return {
        "simulated": receipt.simulated,
        "time": dt.datetime.fromtimestamp(claims.time_ms / 1000, dt.UTC).isoformat(),
        "enclave": {"id": receipt.document.module_id, "pcr0": receipt.document.pcrs[0].hex()},
        "dataset": {
            "name": receipt.manifest.dataset.name,
            "version": claims.dataset_version,
            "batch": claims.batch
            and {"number": claims.batch.number, "hash": claims.batch.hash.hex()},
            "owner": public_key_text(receipt.manifest.owner_key),
            "policy_commitment": claims.policy_commitment.hex(),
        },
        "tool": claims.tool,
        "event": claims.event,
        "agent": claims.agent,
        "logic": logic,
        "inputs": receipt.inputs,
        "output": receipt.output,
        "mock": claims.mock,
        "privacy": claims.privacy,
        "ledger": {
            "kind": ledger.kind,
            "position": ledger.position,
            "hash": ledger.hash.hex(),
            "budget_trusts_operator": ledger.budget_trusts_operator,
        },
        **({"reading_check": receipt.reading_check} if receipt.reading_check else {}),
    }

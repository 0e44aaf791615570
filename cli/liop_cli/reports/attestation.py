"""`liop verify attestation`: its flags, and its reports."""

from __future__ import annotations

import argparse
import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from liop_protocol.errors import InputError, VerificationError

if TYPE_CHECKING:
    from liop_attestation import Document, Policy

_OPTIONAL_PCRS = ("pcr1", "pcr2", "pcr3", "pcr4", "pcr8")
_FIELDS = ("nonce", "user_data", "public_key")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="raw, base64 or hex; - reads standard input")
    trust = parser.add_mutually_exclusive_group(required=True).add_argument
    trust("--pcr0", action="append", metavar="HEX", help="an accepted image; may be repeated")
    trust("--profile", type=Path, metavar="FILE", help="take the images and root from a profile")
    trust(
        "--show-unverified",
        action="store_true",
        help="check nothing, print what FILE claims, and exit with 4",
    )
    for name in _OPTIONAL_PCRS:
        text = f"pin {name.upper()} too: once for all images, or once for each --pcr0"
        add(f"--{name}", action="append", metavar="HEX", help=text)
    add("--nonce", type=_nonce, metavar="HEX", help="the nonce that the document must carry")
    add(
        "--at",
        choices=("now", "document"),
        default="now",
        help="check now (the default), or at the document's own time, which shows no freshness",
    )
    add(
        "--unsafe-allow-debug",
        action="store_true",
        help="accept an enclave in debug mode, which may run any code",
    )
    add("--json", action="store_true", help="print one JSON object, also if a check fails")


def verify_file(arguments: argparse.Namespace) -> None:
    from liop_attestation import AttestationError

    if arguments.profile and (
        arguments.unsafe_allow_debug or any(getattr(arguments, name) for name in _OPTIONAL_PCRS)
    ):
        raise InputError("--profile says what to accept: drop --pcrN and --unsafe-allow-debug")
    try:
        if arguments.show_unverified:
            _show_unverified(arguments)
            document = None
        else:
            document = (
                _attest_node(arguments) if arguments.file is None else _verify_saved(arguments)
            )
    except (AttestationError, VerificationError) as error:
        failure = _failure(error)
        if arguments.json:
            print(json.dumps(failure))
        stored = failure["check"] == "age" and arguments.file is not None
        hint = ". To check a stored document at its own time, add --at document" if stored else ""
        raise VerificationError(f"{error}{hint}") from None
    if document is None:
        raise VerificationError("nothing was checked, because of --show-unverified")
    print_document(document, as_json=arguments.json)


def print_document(document: Document, *, as_json: bool) -> None:
    report = _report(document)
    _print(report, _lines(report), as_json=as_json)


def _print(report: dict[str, Any], lines: list[str], *, as_json: bool) -> None:
    from liop_protocol.link.frames import printable

    print(json.dumps(report) if as_json else "\n".join(map(printable, lines)))


def _failure(error: Exception) -> dict[str, Any]:
    from liop_attestation import AttestationError

    failure = {"verified": False, "message": str(error)}
    cause = error if isinstance(error, AttestationError) else error.__cause__
    if isinstance(cause, AttestationError):
        return failure | {"check": cause.check, "expected": cause.expected, "actual": cause.actual}
    return failure | {"check": "node", "expected": None, "actual": None}


def _show_unverified(arguments: argparse.Namespace) -> None:
    """The claims stand under a key of their own, where no reader of a passing report looks."""
    from liop_attestation import unsafe_read_claims

    checks = ("nonce", "unsafe_allow_debug", *_OPTIONAL_PCRS)
    if arguments.file is None or arguments.at != "now" or any(map(vars(arguments).get, checks)):
        raise InputError("--show-unverified checks nothing, and takes only FILE and --json")
    claims = unsafe_read_claims(_read(arguments.file))
    lines = ["Nothing was checked. Anyone can write a document that says this.", ""]
    _print(
        {"verified": False, "unverified_claims": claims},
        [f"UNVERIFIED  {line}".rstrip() for line in lines + _field_lines(claims)],
        as_json=arguments.json,
    )


def _read(name: str) -> bytes:
    from liop_attestation import decode_saved, limits

    with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
        return decode_saved(file.read(limits.SAVED_BYTES + 1))


def _attest_node(arguments: argparse.Namespace) -> Document:
    if not arguments.profile:
        raise InputError("name a FILE, or - for standard input; --profile alone attests its node")
    if arguments.nonce or arguments.at != "now":
        raise InputError("--nonce and --at need a FILE: a node is attested now, with a new nonce")
    import liop

    return liop.attest(liop.Profile.load(arguments.profile))


def _verify_saved(arguments: argparse.Namespace) -> Document:
    from liop_attestation import verify_archived, verify_live

    policy, document = _policy(arguments), _read(arguments.file)
    if arguments.at == "document":
        return verify_archived(document, policy, nonce=arguments.nonce)
    return verify_live(document, policy, nonce=arguments.nonce, now=datetime.now(UTC))


def _policy(arguments: argparse.Namespace) -> Policy:
    from liop_attestation import Image, Policy

    if arguments.profile:
        import liop

        return liop.Profile.load(arguments.profile).attestation_policy

    count = len(arguments.pcr0)
    columns = [arguments.pcr0]
    for name in _OPTIONAL_PCRS:
        values = getattr(arguments, name) or [None]
        if len(values) not in (1, count):
            raise InputError(f"give --{name} once, or once for each --pcr0")
        columns.append(values * count if len(values) == 1 else values)
    try:
        images = [Image(*pcrs) for pcrs in zip(*columns, strict=True)]
    except ValueError as error:
        raise InputError(f"--{error}") from None
    return Policy(images, unsafe_allow_debug=arguments.unsafe_allow_debug)


def _nonce(text: str) -> bytes:
    try:
        nonce = bytes.fromhex(text.strip().lower().removeprefix("0x"))
    except ValueError:
        raise argparse.ArgumentTypeError("must be hex, two digits for each byte") from None
    if not nonce:
        raise argparse.ArgumentTypeError("is empty")
    return nonce


def _report(document: Document) -> dict[str, Any]:
    from liop_attestation.describing import describe

    return {
        "verified": True,
        "simulated": document.simulated,
        "debug": document.debug,
        "live": "age" in document.checks,
        **describe(document),
        "checks": dict(document.checks),
    }


def _lines(report: dict[str, Any]) -> list[str]:
    lines = [
        "Verified now."
        if report["live"]
        else "Verified at the document's own time. This says nothing about the present."
    ]
    if report["simulated"]:
        lines.append("SIMULATED: the root is not AWS's, so no hardware vouches for this.")
    if report["debug"]:
        lines.append("DEBUG MODE: the enclave may run any code, and its parent reads its console.")
    lines += ["", *_field_lines(report), "", "Checks"]
    return lines + [f"  ok  {name:<11}{detail}" for name, detail in report["checks"].items()]


def _field_lines(report: dict[str, Any]) -> list[str]:
    lines = ["Document"]
    for name in ("module_id", "timestamp", *_FIELDS):
        lines.append(f"  {name:<12}{'none' if report[name] is None else report[name] or 'empty'}")
    lines += ["", "PCRs (those not listed are zero or absent)"]
    lines += [
        f"  PCR{index:<3}{value}"
        for index, value in report["pcrs"].items()
        if index == "0" or value.strip("0")
    ]
    lines += ["", "Chain"]
    for certificate in report["chain"]:
        if certificate["subject"] is None:
            lines.append("  a certificate that cannot be read")
        else:
            lines.append(f"  {certificate['subject']}")
            lines.append(f"    {certificate['not_before']} to {certificate['not_after']}")
    return lines

"""`liop verify proof`: its arguments and its report."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path

from liop_cli.arguments.node import add_json_argument
from liop_cli.printing import print_fields, print_json, print_table
from liop_protocol.errors import VerificationError
from liop_protocol.link.frames import printable

_MOST_CHARACTERS = 60


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("proof", metavar="FILE", type=Path)
    parser.add_argument(
        "--owner", metavar="KEY", required=True, help="the owner's public key, ed25519:..."
    )
    add_json_argument(parser)


def verify_file(arguments: Namespace) -> None:
    import liop
    from liop.proofs.verifier import NOT_PROVED

    try:
        verified = liop.verify_proof(liop.Proof.load(arguments.proof), arguments.owner)
    except VerificationError as error:
        if arguments.json:
            print_json({"verified": False, "message": str(error)})
        raise
    manifest = verified.manifest
    about = {
        "dataset": {
            "name": manifest.dataset.name,
            "version": manifest.dataset_version,
            "owner": arguments.owner,
        },
        "cube": verified.cube,
        "sql": verified.sql,
    }
    proved = (
        "each number is within its bound of the true total in the cube that the owner signed, "
        "and the result follows from those numbers by this SQL, once small groups of NULL or "
        "unlisted values are left out, and means of too few rows are NULL"
    )
    if arguments.json:
        answer = {"result": verified.result, "bounds": verified.bounds, "numbers": verified.numbers}
        scope = {"proved": proved, "cube_holds": verified.meaning, "not_proved": NOT_PROVED}
        print_json({"verified": True} | about | answer | scope)
        return
    print_fields(about | {"sql": verified.sql.replace("  ", " \\u0020")})
    # The prover chose the names and the texts, so they are quoted, and cannot hold a ±.
    print("\nresult")
    bounded = (
        [_with_bound(value, bounds.get(name)) for name, value in row.items()]
        for row, bounds in zip(verified.result, verified.bounds, strict=True)
    )
    print_table([*map(_quoted, next(iter(verified.result), ()))], bounded, "  ")
    print("\nnumbers")
    numbers = (
        [one["value"], one["bound"], _quoted(one["total"]), _quoted(one["group"]), one["adds_up"]]
        for one in verified.numbers
    )
    print_table(["value", "bound", "total", "group", "adds_up"], numbers, "  ")
    print("\nA value without ± is a key, or a formula, which has no proved bound.")
    print(f"proved: {proved}")
    print(f"the cube holds: {printable(verified.meaning)}")
    print(*(f"not proved: {line}" for line in NOT_PROVED), "verified", sep="\n")


def _with_bound(value: object, bound: object) -> object:
    if value is None or isinstance(value, int | float):
        return value if value is None or bound is None else f"{value} ± {bound}"
    return _quoted(value)


def _quoted(value: object) -> str:
    """Short and without runs of spaces, so that it cannot wrap into lines that look like ours."""
    text = json.dumps(value).replace("  ", " \\u0020")
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."

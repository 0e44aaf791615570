"""liop verify"""

from liop_cli.commands import Commands
from liop_cli.reports import attestation as attestation_report
from liop_cli.reports import proof as proof_report
from liop_cli.reports import receipt as receipt_report


def register(commands: Commands) -> None:
    verify = commands.add_parser("verify", help="check an attestation, a receipt or a proof")
    kinds = verify.add_subparsers(title="what to verify", metavar="KIND", required=True)

    attestation = kinds.add_parser(
        "attestation",
        help="check an attestation document, or attest a running node",
        description="Check a Nitro attestation document against the images that you accept. "
        "With --profile and no FILE, ask the profile's node for a fresh one.",
    )
    attestation_report.add_arguments(attestation)
    attestation.set_defaults(handler=attestation_report.verify_file)

    receipt = kinds.add_parser(
        "receipt",
        help="check saved receipts, offline",
        description="Check what ran, where and on what. Several receipts are also checked "
        "against each other, for a ledger that was forked or rewound.",
    )
    receipt_report.add_arguments(receipt)
    receipt.set_defaults(handler=receipt_report.verify_files)

    proof = kinds.add_parser(
        "proof",
        help="check a zero-knowledge proof, offline",
        description="Check that an answer is near the true totals of a cube that the owner signed. "
        "It trusts no hardware and no enclave.",
    )
    proof_report.add_arguments(proof)
    proof.set_defaults(handler=proof_report.verify_file)

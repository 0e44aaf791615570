"""liop seal, liop unlock"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from liop_cli.arguments.node import (
    add_accept_ledger_argument,
    add_json_argument,
    add_node_arguments,
    open_owner,
)
from liop_cli.arguments.source import add_drop_argument, add_source_arguments, source_options
from liop_cli.commands import Commands
from liop_cli.printing import print_fields, print_json, warn

if TYPE_CHECKING:
    from liop.owner.pending_bundle import Sealed


def register(commands: Commands) -> None:
    seal = commands.add_parser("seal", help="encrypt and sign a table with its policy")
    add_source_arguments(seal)
    seal.add_argument("--policy", metavar="FILE", type=Path, required=True)
    seal.add_argument("--key", metavar="FILE", type=Path, required=True, help="the owner's key")
    add_bundle_arguments(seal)
    add_shards_argument(seal)
    add_drop_argument(seal)
    seal.add_argument(
        "--unsafe-forget-drafts",
        action="store_true",
        help="do not charge earlier drafts that were sealed and never unlocked",
    )
    add_json_argument(seal)
    seal.set_defaults(handler=_seal)

    unlock = commands.add_parser("unlock", help="attest a node, then send it a bundle's key")
    unlock.add_argument("bundle", metavar="BUNDLE", type=Path, help="your copy of the parent's")
    add_node_arguments(unlock)
    unlock.add_argument(
        "--unsafe-allow-simulated",
        action="store_true",
        help="send the key although the profile's root is not AWS's",
    )
    add_accept_ledger_argument(unlock)
    unlock.add_argument(
        "--drop-fed-rows",
        action="store_true",
        help="serve BUNDLE although it lacks rows that were fed to another",
    )
    unlock.add_argument(
        "--unsafe-serve-older",
        action="store_true",
        help="serve BUNDLE although a later version has been served",
    )
    unlock.add_argument(
        "--unsafe-serve-withdrawn",
        action="store_true",
        help="serve BUNDLE although it is from before `liop fold --without` took people out",
    )
    unlock.set_defaults(handler=_unlock)


def add_bundle_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="BUNDLE", type=Path, required=True)
    add("--dataset-version", metavar="N", type=int, help="default: the time in milliseconds")
    add(
        "--aws",
        metavar="FILE",
        type=Path,
        help="the Terraform owner module's `sealing` output: use its KMS key and DynamoDB ledger",
    )
    add("--kms-key", metavar="ARN", help="with --aws, in place of the key it names")
    add(
        "--unsafe-forget-withdrawn",
        action="store_true",
        help="let in again everybody whom `liop fold --without` took out",
    )
    add(
        "--unsafe-new-draft",
        action="store_true",
        help="seal a new draft of a dataset that has been in service, whatever budget is left",
    )


def add_shards_argument(parser: ArgumentParser, default: int | None = 1) -> None:
    usual = default or "as many as the node has"
    text = f"cut the tables by person, for so many enclaves (default: {usual})"
    parser.add_argument("--shards", metavar="N", type=int, default=default, help=text)


def _seal(arguments: Namespace) -> None:
    import liop
    from liop_cli.progress import progress_bar

    with progress_bar("reading", "sealing") as progress:
        sealed = liop.seal(
            arguments.data,
            arguments.policy,
            arguments.key,
            arguments.output,
            options=source_options(arguments),
            version=arguments.dataset_version,
            aws_outputs=arguments.aws,
            kms_key=arguments.kms_key,
            progress=progress,
            drop_fed_rows=arguments.drop_fed_rows,
            drop_fed_values=arguments.drop_fed_values,
            unsafe_forget_withdrawn=arguments.unsafe_forget_withdrawn,
            unsafe_new_draft=arguments.unsafe_new_draft,
            shards=arguments.shards,
            unsafe_forget_drafts=arguments.unsafe_forget_drafts,
            unsafe_forget_options=arguments.unsafe_forget_options,
        )
    report_sealed(sealed, as_json=arguments.json)


def report_sealed(sealed: "Sealed", *, as_json: bool) -> None:
    for warning in sealed.warnings:
        warn(warning)
    summary = {
        "dataset": sealed.manifest.dataset.name,
        "version": sealed.manifest.dataset_version,
        "rows": sealed.rows,
        "bytes": sealed.size_bytes,
    } | ({"shards": len(sealed.manifest.shards)} if sealed.manifest.shards else {})
    (print_json if as_json else print_fields)(summary)


def _unlock(arguments: Namespace) -> None:
    with open_owner(arguments) as owner:
        manifest = owner.unlock(
            arguments.bundle,
            unsafe_allow_simulated=arguments.unsafe_allow_simulated,
            unsafe_accept_ledger=arguments.unsafe_accept_ledger,
            unsafe_serve_older=arguments.unsafe_serve_older,
            unsafe_serve_withdrawn=arguments.unsafe_serve_withdrawn,
            drop_fed_rows=arguments.drop_fed_rows,
        )
    if len(manifest.shards) > 1:
        warn("this unlocked one shard's node; queries need each of the others unlocked too")
    summary = {"unlocked": manifest.dataset.name, "version": manifest.dataset_version}
    (print_json if arguments.json else print_fields)(summary)

"""liop fold"""

from argparse import Namespace
from pathlib import Path

from liop_cli.arguments.node import add_node_arguments, node_profile
from liop_cli.arguments.once import Once
from liop_cli.arguments.source import add_drop_values_argument
from liop_cli.commands import Commands
from liop_cli.commands.seal import add_bundle_arguments, add_shards_argument, report_sealed
from liop_cli.printing import warn


def register(commands: Commands) -> None:
    fold = commands.add_parser(
        "fold",
        help="seal the rows that a node serves, fed ones included, into a new bundle",
        description="Stop the feeds first, and start them again once the new bundle is served.",
    )
    add_node_arguments(fold)
    fold.add_argument("--policy", metavar="FILE", type=Path, required=True)
    add_bundle_arguments(fold)
    add_shards_argument(fold, default=None)
    fold.add_argument(
        "--drop-fed-rows",
        action="store_true",
        help="replace BUNDLE even if it is another owner's or dataset's, and may hold fed rows",
    )
    add_drop_values_argument(fold)
    fold.add_argument(
        "--without",
        action=Once,
        metavar="FILE_OF_IDS",
        type=Path,
        help="take these people out of every table; one id on each line",
    )
    fold.add_argument(
        "--unsafe-ignore-changed-files",
        action="store_true",
        help="keep the rows in service although a file that they were sealed from has changed, "
        "or the rows that they belong to are gone",
    )
    fold.set_defaults(handler=_fold)


def _fold(arguments: Namespace) -> None:
    import liop
    from liop_cli.progress import progress_bar

    with progress_bar("reading", "sealing") as progress:
        sealed = liop.fold(
            node_profile(arguments),
            arguments.policy,
            arguments.output,
            key=arguments.key,
            version=arguments.dataset_version,
            aws_outputs=arguments.aws,
            kms_key=arguments.kms_key,
            progress=progress,
            shards=arguments.shards,
            drop_fed_rows=arguments.drop_fed_rows,
            drop_fed_values=arguments.drop_fed_values,
            without=arguments.without,
            unsafe_forget_withdrawn=arguments.unsafe_forget_withdrawn,
            unsafe_new_draft=arguments.unsafe_new_draft,
            unsafe_ignore_changed_files=arguments.unsafe_ignore_changed_files,
        )
    report_sealed(sealed, as_json=arguments.json)
    if arguments.without:
        warn("NOT IN EFFECT YET: the node serves those people until you unlock or publish this")

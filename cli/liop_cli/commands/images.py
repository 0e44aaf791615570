"""liop images"""

import datetime as dt
from argparse import ArgumentParser, Namespace
from pathlib import Path

from liop_cli.arguments.node import add_json_argument
from liop_cli.commands import Commands
from liop_cli.printing import print_fields, print_json, warn


def register(commands: Commands) -> None:
    images = commands.add_parser(
        "images",
        help="sign the list of images that analysts accept",
        description="Profiles that were issued with --image-list accept the images named here, "
        "and no others, until the list expires. With no image named, renew the last list.",
    )
    add = images.add_argument
    add("--bundle", metavar="FILE", type=Path, required=True, help="gives the dataset")
    add("--key", metavar="FILE", type=Path, required=True, help="the owner's key")
    add_image_arguments(images)
    add("--days", metavar="N", type=float, help="until it expires (default: 30)")
    add("-o", "--output", metavar="FILE", type=Path, help="default: the bundle's name + .images")
    add("--aws", metavar="FILE", type=Path, help="as given to `liop seal`: upload the list too")
    add_json_argument(images)
    images.set_defaults(handler=_images)


def add_image_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--pcr0", metavar="HEX", action="append", help="repeat it for a rollout")
    parser.add_argument(
        "--measurements",
        metavar="FILE",
        type=Path,
        action="append",
        help="a build's measurements.json: stricter than --pcr0, as it pins PCR1 and PCR2 too",
    )


def named_images(arguments: Namespace) -> list[dict[str, str]]:
    from liop.owner.issuing import read_measurements

    pcr0s = [{"pcr0": pcr0} for pcr0 in arguments.pcr0 or ()]
    return [*pcr0s, *map(read_measurements, arguments.measurements or ())]


def _images(arguments: Namespace) -> None:
    from liop.owner.listing import DEFAULT_DAYS, list_images

    listed = list_images(
        arguments.bundle,
        arguments.key,
        named_images(arguments),
        days=DEFAULT_DAYS if arguments.days is None else arguments.days,
        output=arguments.output,
        aws_outputs=arguments.aws,
    )
    current, previous = listed.current, listed.previous
    pcr0s = [image["pcr0"] for image in current.images]
    if previous and previous.expires > dt.datetime.now(dt.UTC):
        for withdrawn in sorted({image["pcr0"] for image in previous.images} - set(pcr0s)):
            warn(
                f"the image {withdrawn[:16]}... is withdrawn, but an operator can offer an "
                f"earlier list until that expires; the last does at {previous.expires.isoformat()}"
            )
    summary = {
        "file": str(listed.path),
        "uploaded": bool(arguments.aws),
        "version": current.version,
        "expires": current.expires.isoformat(),
        "pcr0": pcr0s,
    }
    (print_json if arguments.json else print_fields)(summary)

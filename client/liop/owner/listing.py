"""Signs the list of images that analysts are to accept."""

import datetime as dt
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from liop import limits as client_limits
from liop.connection.image_list import ImageList, open_image_list, sign_image_list
from liop.connection.known_lists import IMAGE_LIST, newest_list
from liop.disk import outputs
from liop.disk.files import PathLike, read_bytes
from liop.disk.key_file import as_key
from liop.owner.bundle_files import bundle_header
from liop.owner.publishing import read_outputs, upload_image_list
from liop_protocol.aws import IMAGE_LIST_SUFFIX
from liop_protocol.errors import InputError, VerificationError
from liop_protocol.unmeasured import file_limits
from liop_protocol.unmeasured.trusted.secret_key import SecretKey

DEFAULT_DAYS = 30.0


@dataclass(frozen=True)
class Listed:
    path: Path
    current: ImageList
    # The one that it replaced, which an operator can go on offering until that expires.
    previous: ImageList | None


def list_images(
    bundle: PathLike,
    key: SecretKey | PathLike,
    images: Sequence[dict[str, str]] = (),
    *,
    days: float = DEFAULT_DAYS,
    output: PathLike | None = None,
    aws_outputs: PathLike | None = None,
) -> Listed:
    """Accept these images, and no others, for so many days. With none, renew the last list.

    `output` defaults to where a parent looks: the bundle's name and ".images".
    """
    if not 0 < days <= client_limits.MAX_IMAGE_LIST_DAYS:
        raise InputError(f"a list lasts above 0 and up to {client_limits.MAX_IMAGE_LIST_DAYS} days")
    owner, manifest = as_key(key), bundle_header(bundle).manifest.open()
    if manifest.owner_key != owner.public_bytes:
        raise InputError(f"{bundle} was sealed with another key")
    path, name = Path(output or f"{bundle}{IMAGE_LIST_SUFFIX}"), manifest.dataset.name
    outputs.check((path, IMAGE_LIST))
    aws = read_outputs(aws_outputs) if aws_outputs else None
    # The newest that is known here: renewing a stale file must not bring a withdrawn image back.
    held = _read(path, owner.public, name) if path.exists() and path.stat().st_size else None
    last = newest_list(owner.public, name, held)
    previous = open_image_list(last, owner.public, name) if last else None
    images = images or (previous.images if previous else ())
    if not images:
        raise InputError(f"there is no {path} to renew; name images with --measurements or --pcr0")
    version = max(time.time_ns() // 1_000_000, previous.version + 1 if previous else 0)
    expires = dt.datetime.now(dt.UTC) + dt.timedelta(days=days)
    signed = sign_image_list(owner, name, images, version, expires)
    outputs.write(path, IMAGE_LIST, signed)
    newest_list(owner.public, name, signed)  # so that no key of ours goes to a withdrawn image
    if aws:
        upload_image_list(signed, aws)
    return Listed(path, open_image_list(signed, owner.public, name), previous)


def read_image_list(path: PathLike, owner_key: str, dataset: str) -> ImageList:
    return open_image_list(_read(path, owner_key, dataset), owner_key, dataset)


def _read(path: PathLike, owner_key: str, dataset: str) -> bytes:
    data = read_bytes(path, file_limits.MAX_IMAGE_LIST_BYTES)
    try:
        open_image_list(data, owner_key, dataset)
    except VerificationError as error:
        raise InputError(f"{path} is not this owner's list for {dataset}: {error}") from None
    return data

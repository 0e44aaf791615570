"""Makes the profile that an owner hands to an analyst."""

import contextlib
import json
from collections.abc import Sequence
from os.path import realpath
from pathlib import Path
from typing import Any

import msgspec

from liop.connection.profile import OAuthClient, Profile, Tls
from liop.disk import kinds, outputs
from liop.disk.files import PathLike, read_text
from liop.disk.key_file import load_key
from liop.owner.bundle_files import bundle_header
from liop.owner.listing import read_image_list
from liop_protocol.errors import InputError
from liop_protocol.keys import public_key_text

DEFAULT_KEY_FILE = "agent.key"


def read_measurements(path: PathLike) -> dict[str, str]:
    """PCR0, 1 and 2, from what `liop eif build` or `nitro-cli build-enclave` wrote."""
    try:
        measured = json.loads(read_text(path))["Measurements"]
        return {f"pcr{index}": measured[f"PCR{index}"] for index in range(3)}
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} is not the JSON of an image's measurements") from None


def issue_profile(
    output: PathLike,
    *,
    base: PathLike | None,
    bundle: PathLike | None,
    address: str | None,
    images: Sequence[dict[str, str]],
    image_list: PathLike | None,
    key_file: str | None,
    no_key: bool,
    oauth: OAuthClient | None,
) -> list[str]:
    """What the other arguments leave open comes from `base`. Returns what the issuer should know.

    A key or a client certificate never does: the first profile is usually the owner's own.
    """
    fields, notes = _inherited(base, output) if base else ({}, [])
    if bundle:
        manifest = bundle_header(bundle).manifest.open()
        fields["dataset"] = manifest.dataset.name
        fields["owner_key"] = public_key_text(manifest.owner_key)
        fields["min_dataset_version"] = manifest.dataset_version
    if address:
        fields["address"] = address
    if images:
        fields |= {"images": tuple(images), "min_image_list_version": None}
    if image_list:
        listed = read_image_list(image_list, fields["owner_key"], fields["dataset"])
        fields |= {"images": (), "min_image_list_version": listed.version}
    if oauth or key_file or no_key:
        fields["oauth"] = oauth
    if not (no_key or fields.get("oauth")):
        fields["key_file"] = key_file or DEFAULT_KEY_FILE
    issued = Profile(**fields)
    outputs.check((output, kinds.PROFILE))
    is_in_place = base is not None and realpath(base) == realpath(output)
    _require_credentials_kept(output, issued, is_in_place and not (oauth or key_file or no_key))
    issued.save(output)
    return notes


def _require_credentials_kept(output: PathLike, new: Profile, is_unasked: bool) -> None:
    """The owner's profile never becomes another's, and no profile does by default."""
    try:
        old = Profile.load(output) if Path(output).is_file() else None
    except InputError:
        return  # it is empty or unusable, so no credential is lost
    if not (old and (is_unasked or _is_owners(old))):
        return
    key = new.key_file and Path(output).parent / Path(new.key_file).expanduser()
    if old.key_file and not (key and realpath(key) == realpath(old.key_file)):
        raise InputError(
            f"{output} is the profile for the key {old.key_file}, which the new one would not "
            "name. Give -o another file; or, to update this one, name that key with --key-file"
        )
    if old.tls and old.tls.certificate_file:
        raise InputError(
            f"{output} names a client certificate, which the new profile would not. Give -o "
            "another file, or edit this one"
        )


def _is_owners(profile: Profile) -> bool:
    with contextlib.suppress(InputError):
        if profile.key_file and Path(profile.key_file).is_file():
            return load_key(profile.key_file).public == profile.owner_key
    return False


def _inherited(path: PathLike, output: PathLike) -> tuple[dict[str, Any], list[str]]:
    written = Profile.load(path, keep_relative_paths=True)
    # A CA's file is found from the profile's folder, so its path holds only in the same one.
    stays = Path(path).absolute().parent.resolve() == Path(output).absolute().parent.resolve()
    base = written if stays else Profile.load(path)
    fields = msgspec.structs.asdict(base) | {"key_file": None}
    fields["tls"] = base.tls and Tls(ca_file=base.tls.ca_file)
    if base.oauth and written.oauth:  # like a key, the secret is wherever its user keeps it
        secret_file = written.oauth.client_secret_file
        fields["oauth"] = msgspec.structs.replace(base.oauth, client_secret_file=secret_file)
    if base.tls and base.tls.certificate_file:
        return fields, [f"the client certificate of {path} is left out; add one under [tls]"]
    return fields, []

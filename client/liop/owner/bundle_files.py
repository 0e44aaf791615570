"""Reads a sealed bundle's header, or opens it without its rows."""

from pathlib import Path

from liop.disk.files import PathLike
from liop_protocol.errors import FormatError, InputError, VerificationError
from liop_protocol.stored.bundle import Header, OpenBundle, open_bundle, read_header
from liop_protocol.unmeasured.shard_file import open_shard
from liop_protocol.unmeasured.trusted.sealing import data_key
from liop_protocol.unmeasured.trusted.secret_key import SecretKey


def bundle_header(path: PathLike) -> Header:
    try:
        with Path(path).open("rb") as file:
            return read_header(file)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except FormatError as error:
        raise InputError(f"{path}: {error}") from None


def look_into(path: PathLike, owner: SecretKey) -> OpenBundle[int]:
    """Of a sharded bundle, it reads only the first shard."""
    try:
        with Path(path).open("rb") as file:
            header = read_header(shard := open_shard(file, 0))
            key = data_key(owner, header.manifest)
            return open_bundle(shard, header, key, lambda pieces: sum(map(len, pieces)))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (FormatError, VerificationError) as error:
        raise InputError(f"{path}: {error}") from None

"""The kinds of file that we write, and how each is known by its content."""

import json
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from liop_protocol.keys import PUBLIC_KEY_TEXT
from liop_protocol.stored import bundle

KEY_FILE_START = "# A secret key for liop."
PLOT_MAKER = "A plot by liop-enclave"

_PICTURE_STARTS = (b"\x89PNG", b"%PDF", b"%!PS", b"<?xml", b"\xff\xd8\xff", b"II*\0", b"GIF8")
_AGENT = re.compile(rf"anyone|{PUBLIC_KEY_TEXT}|oauth:[^:]+:.+")


@dataclass(frozen=True)
class Kind:
    # With its article, as in "a receipt".
    name: str
    # Gets a file's first bytes: all of it, if it is small. A ValueError means no.
    recognises: Callable[[bytes], bool]


def json_object(name: str, *keys: str, value: str | None = None) -> Kind:
    """A kind that is one JSON object, and has these keys of its own, each within the last."""

    def recognises(data: bytes) -> bool:
        found = json.loads(data)
        for key in keys:
            found = msgspec.convert(found, dict).get(key)
        return found is not None and value in (None, found)

    return Kind(name, recognises)


def never_replaced(name: str) -> Kind:
    """For what cannot be made again, or cannot be told from a file that the user wrote."""
    return Kind(name, lambda _: False)


def _toml(data: bytes) -> dict[str, Any]:
    return tomllib.loads(data.decode("utf-8-sig"))


def _is_policy(data: bytes) -> bool:
    fields = _toml(data)
    tools = msgspec.convert(fields.get("tools"), dict[str, dict[str, Any]]).values()
    has_mode = any(tool.get("mode") in ("private", "screened") for tool in tools)
    return has_mode and isinstance(fields.get("dataset"), dict)


def _is_profile(data: bytes) -> bool:
    fields = _toml(data)
    has_key = bool(re.fullmatch(PUBLIC_KEY_TEXT, str(fields.get("owner_key"))))
    return has_key and not fields.keys().isdisjoint({"images", "min_image_list_version"})


def _is_counts(data: bytes) -> bool:
    counts = msgspec.convert(json.loads(data), dict[str, dict[str, dict[str, int]]])
    return all(map(_AGENT.fullmatch, counts))


def _is_plot(data: bytes) -> bool:
    # A report may hold one of our plots, and with it the name of that one's maker.
    is_picture = data.startswith(_PICTURE_STARTS) or data[8:12] in (b"WEBP", b"avif")
    makers = data.count(b"/Producer") + data.count(b"<svg") + data.count(b"%!PS")
    return is_picture and makers <= 1 and PLOT_MAKER.encode() in data


BUNDLE = Kind("a bundle", lambda data: data.startswith(bundle.MAGIC))
COUNTS = Kind("an export of query counts", _is_counts)
PLOT = Kind("a plot", _is_plot)
POLICY = Kind("a policy", _is_policy)
PROFILE = Kind("a profile", _is_profile)
# By its start, since a large one is not read whole.
PROOF = Kind("a proof", lambda data: b"".join(data[:64].split()).startswith(b'{"liop_proof":'))
RECEIPT = json_object("a receipt", "liop_receipt")

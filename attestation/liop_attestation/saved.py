"""Documents as people save them: raw, base64 or hex."""

import base64
import codecs
import re

from liop_attestation import limits
from liop_attestation.errors import AttestationError, quoted
from liop_attestation.parse import COSE_SIGN1_TAG, first_item

_ARRAY_OF_FOUR = b"\x84"


def decode_saved(saved: bytes | str) -> bytes:
    """The raw document in a file's content. This verifies nothing."""
    data = saved.encode(errors="replace") if isinstance(saved, str) else saved
    if len(data) > limits.SAVED_BYTES:
        expected = f"at most {limits.SAVED_BYTES} bytes"
        raise AttestationError("format", "the input is too large", expected, "more")
    if data.startswith((_ARRAY_OF_FOUR, COSE_SIGN1_TAG)):
        # A signature can end in a newline's byte, so only what follows the item is dropped.
        _, rest = first_item("the document", data)
        return data.removesuffix(rest) if rest.isspace() else data

    text = b"".join(data.removeprefix(codecs.BOM_UTF8).split())
    try:
        # No document's base64 looks like hex: it starts with "h" or "0o".
        if digits := re.fullmatch(rb"(?:0[xX])?([0-9a-fA-F]+)", text):
            return bytes.fromhex(digits[1].decode())
        unpadded = text.rstrip(b"=") or text  # padding alone is no base64
        padded = unpadded + b"=" * (-len(unpadded) % 4)
        return base64.b64decode(padded, altchars=b"-_", validate=True)
    except ValueError:
        raise AttestationError(
            "format",
            "the input is not a whole document",
            "raw CBOR, or base64 or hex saved as UTF-8",
            f"{len(data)} bytes that start with {quoted(data[:16])}",
        ) from None

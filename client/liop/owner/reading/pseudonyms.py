"""A forbidden value's pseudonym: its BLAKE2b of eight bytes, under the dataset's key."""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from liop_protocol.stored.table import MISSING_PSEUDONYM

_VALUES_AT_ONCE, _SAMPLE = 2**15, 512

Pseudonyms = NDArray[np.uint64]


def pseudonyms(texts: Sequence[str], key: bytes) -> Pseudonyms:
    """Empty text is a missing value."""
    found = np.empty(len(texts), "<u8")
    for start in range(0, len(texts), _VALUES_AT_ONCE):
        some, own = texts[start : start + _VALUES_AT_ONCE], found[start : start + _VALUES_AT_ONCE]
        # Looking a value up is quicker than hashing it again, if most are repeats.
        if len(set(some[:_SAMPLE])) < _SAMPLE // 2:
            distinct = list(set(some))
            known = dict(zip(distinct, _hashed(distinct, key).tolist(), strict=True))
            own[:] = np.fromiter(map(known.__getitem__, some), "<u8", len(some))
        else:
            own[:] = _hashed(some, key)
    return found


def _hashed(texts: Sequence[str], key: bytes) -> Pseudonyms:
    keyed, digests = hashlib.blake2b(key=key, digest_size=8), bytearray()
    for text in texts:
        state = keyed.copy()
        state.update(text.encode())
        digests += state.digest()
    found = np.frombuffer(digests, "<u8")
    found[found == MISSING_PSEUDONYM] = 2**64 - 1
    found[~np.fromiter(map(bool, texts), bool, len(texts))] = MISSING_PSEUDONYM
    return found

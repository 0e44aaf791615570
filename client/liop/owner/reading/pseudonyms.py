"""A forbidden value's pseudonym: its BLAKE2b of eight bytes, under the dataset's key."""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from liop_protocol.stored.table import MISSING_PSEUDONYM

# Loading the compiled loop takes about as long as hashlib does for so many values.
_MANY = 50_000
_VALUES_AT_ONCE, _MOST_BYTES_AT_ONCE = 2**15, 2**24
_SAMPLE = 512

Pseudonyms = NDArray[np.uint64]


def pseudonyms(texts: Sequence[str], key: bytes) -> Pseudonyms:
    """Empty text is a missing value."""
    hashed, found = _one_by_one if len(texts) < _MANY else _at_once, np.empty(len(texts), "<u8")
    for start in range(0, len(texts), _VALUES_AT_ONCE):
        some, own = texts[start : start + _VALUES_AT_ONCE], found[start : start + _VALUES_AT_ONCE]
        # Looking a value up is quicker than hashing it again, if most are repeats.
        if len(set(some[:_SAMPLE])) < _SAMPLE // 2:
            distinct = list(set(some))
            known = dict(zip(distinct, hashed(distinct, key).tolist(), strict=True))
            own[:] = np.fromiter(map(known.__getitem__, some), "<u8", len(some))
        else:
            own[:] = hashed(some, key)
    return found


def _one_by_one(texts: Sequence[str], key: bytes) -> Pseudonyms:
    keyed, digests = hashlib.blake2b(key=key, digest_size=8), bytearray()
    for text in texts:
        state = keyed.copy()
        state.update(text.encode())
        digests += state.digest()
    return _marked(np.frombuffer(digests, "<u8"), np.fromiter(map(len, texts), np.intp))


def _at_once(texts: Sequence[str], key: bytes) -> Pseudonyms:
    from liop.owner.reading.blake2b import keyed_digests  # wasmtime is slow to import

    joined = ("\0".join(texts) + "\0").encode()
    ends = np.flatnonzero(np.frombuffer(joined, np.uint8) == 0)
    if len(ends) != len(texts) or len(joined) > _MOST_BYTES_AT_ONCE:
        return _one_by_one(texts, key)
    lengths = np.diff(ends, prepend=-1) - 1
    digests = _marked(keyed_digests(joined, lengths, key), lengths)
    # Rows whose pseudonyms were wrong would silently belong to other people than later rows do.
    longest = int(lengths.argmax())
    if digests[longest] != _one_by_one([texts[longest]], key)[0]:
        raise RuntimeError("the compiled BLAKE2b disagrees with hashlib")
    return digests


def _marked(digests: Pseudonyms, lengths: NDArray[np.intp]) -> Pseudonyms:
    digests[digests == MISSING_PSEUDONYM] = 2**64 - 1
    digests[lengths == 0] = MISSING_PSEUDONYM
    return digests

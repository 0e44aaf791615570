"""The keys of rows that left with their person, by which a later linked row is known as theirs.

The owner's key remembers them. In a bundle, their number would show how many rows those people had.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liop.owner.folding.rows import Rows
from liop.owner.links import Pseudonyms, pseudonyms_in
from liop_protocol.keys import digest
from liop_protocol.stored.dataset import BelongsTo
from liop_protocol.stored.policy import Policy
from liop_protocol.stored.table import MISSING_PSEUDONYM


def keys_of(
    unwanted: Mapping[str, NDArray[np.bool_]], tables: Mapping[str, Rows], policy: Policy
) -> bytes:
    """Of those rows, each key that another table's `belongs_to` leads to."""
    found = []
    for link in filter(None, (spec.belongs_to for spec in policy.tables.values())):
        if link.table in unwanted:
            own = pseudonyms_in(tables[link.table], link.references or link.key)
            own = np.unique(own[unwanted[link.table]])
            found.append(_salted(own[own != MISSING_PSEUDONYM], link).tobytes())
    return b"".join(found)


def pairs_among(
    keys: bytes, withdrawn: bytes, link: BelongsTo, own: Pseudonyms
) -> tuple[Pseudonyms, Pseudonyms]:
    """Those of `own` that are among `keys`, each with somebody who has withdrawn as its person."""
    found = own[np.isin(_salted(own, link), np.frombuffer(keys, "<u8"))]
    return found, np.full_like(found, np.frombuffer(withdrawn, "<u8").max())


def _salted(keys: Pseudonyms, link: BelongsTo) -> NDArray[Any]:
    """Visit 7 and order 7 have the same pseudonym."""
    salt = digest("withdrawn key", link.table.encode(), (link.references or link.key).encode())
    return keys ^ np.uint64(int.from_bytes(salt[:8]))

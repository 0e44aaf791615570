"""A seal may cut a value at `max_bytes`, since the file stays. A fed one may exist nowhere else."""

from collections.abc import Mapping

import numpy as np

from liop.owner.folding.rows import Rows, cut_short, texts_kept
from liop_protocol.errors import InputError
from liop_protocol.limits import MAX_SPELLING_BYTES
from liop_protocol.stored.dictionary import OTHER
from liop_protocol.stored.policy import Policy


def require_whole(tables: Mapping[str, Rows], policy: Policy) -> None:
    for name, table in tables.items():
        for field, column in policy.tables[name].columns.items():
            if not column.max_bytes or field in texts_kept(policy, name):
                continue
            is_lost = cut_short(table, field, column)
            if column.type == "category":  # a listed value is known by its code
                codes = np.frombuffer(table.values[field], "<u2", table.rows)
                is_lost &= codes == column.labels.index(OTHER)
            if (rows := np.flatnonzero(is_lost)).size:
                raise InputError(
                    f"table {name!r}, data row {rows[0] + 1:,}: its {field!r} is longer than "
                    f"`max_bytes` ({column.max_bytes}), and the rest would be lost ({rows.size:,} "
                    f"of its rows are like that). Raise `max_bytes`, to at most "
                    f"{MAX_SPELLING_BYTES}, and seal again. To store only the start of such "
                    "values, pass --drop-fed-values"
                )

"""Has a SELECT add up fractions in the order of their values.

The last digits of such a sum depend on the order of its rows, which other people's rows can change.
"""

import re

from liop.owner.reading.across_rows import Node, all_nodes, parsed
from liop.owner.reading.database import Database
from liop.owner.reading.selected_files import rewritten

_ADDS_FRACTIONS = re.compile(
    r"sum|fsum|kahan_sum|sumkahan|f?avg|mean|product|sem|corr|skewness|"
    r"(stddev|var|variance|covar|kurtosis|regr)(_\w+)?"
)


def with_ordered_sums(database: Database, select: str) -> str:
    query = parsed(database, select)
    if not [node for node in list(all_nodes(query)) if _order(node)]:
        return select
    return rewritten(database, query)


def _order(node: Node) -> bool:
    """Whether it is such a sum, which it then gives an order."""
    if not _ADDS_FRACTIONS.fullmatch(node.get("function_name", "").lower()):
        return False
    orders = node["arg_orders"] if node["class"] == "WINDOW" else node["order_bys"]["orders"]
    arguments = (one["expression"] for one in node["arguments"])
    values = [one for one in arguments if one["class"] not in ("CONSTANT", "STAR")]
    orders += [{"type": "ASCENDING", "null_order": "NULLS LAST", "expression": n} for n in values]
    return bool(values)

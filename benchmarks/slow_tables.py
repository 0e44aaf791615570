"""The table on which the prices of private scans are tried."""

import time

import numpy as np

from liop_enclave.data.buffers import SharedBuffer
from liop_protocol.privacy_cost import Cost
from liop_protocol.stored.table import Table

COST = Cost(1.0, 1e-7)
FLOATS = [f"x{number}" for number in range(8)]
COLUMNS = "".join(f'{name} = {{ type = "decimal" }}\n' for name in FLOATS)
COLUMNS += 'key = { type = "text", tier = "forbidden" }\nday = { type = "date" }\n'


def table_of(most_rows, rows):
    """People have from 1 to so many rows, which lie scattered. Values are of every size."""
    rng = np.random.default_rng(1)
    counts = rng.integers(1, most_rows + 1, 4 * rows // most_rows)
    people = np.repeat(np.arange(1, len(counts) + 1), counts)
    made = {
        "id": rng.permutation(people[:rows]).astype("<u8") * np.uint64(0x9E3779B97F4A7C15),
        "key": rng.integers(1, 2**63, rows),
        "day": rng.integers(0, 2**31, rows, np.int32),
    }
    made |= dict.fromkeys(FLOATS, 2 ** rng.uniform(-5, 45, rows))
    return Table(rows, rows, {name: SharedBuffer.of(memoryview(v)) for name, v in made.items()}, {})


def cpu_seconds(work, *arguments):
    start = time.thread_time()
    work(*arguments)
    return time.thread_time() - start

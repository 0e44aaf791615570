"""A plan as a worker compiled it, and the calls that scan.py serves in a worker."""

from liop_protocol.codec import Record
from liop_protocol.stored.plan import Measure, Plan

COMPILE_KERNEL = "liop_enclave.tools.private.scan:compile_kernel"
KEEP_COLUMNS = "liop_enclave.tools.private.scan:keep_columns"
RUN_KERNEL = "liop_enclave.tools.private.scan:run_kernel"

# Arithmetic on subnormal floats is slow enough to be timed. This leaves every float a multiple of
# 2^-453, so that no sum or product of two is subnormal, and changes none above 2^-346.
TINY = 2.0**-400
TAME = f"f64.const {TINY.hex()} f64.add f64.const {TINY.hex()} f64.sub"


class Source(Record, frozen=True):
    plan: Plan
    # For each input: the element types of its arrays, as `struct` spells them.
    codes: list[list[str]]
    euclidean: bool


class Compiled(Record, frozen=True, kw_only=True):
    """It follows from public facts alone."""

    code: bytes  # native
    constants: list[tuple[int, bytes]]
    totals_bytes: int
    # Whether it takes two rows at a time, from columns that were mapped beforehand.
    is_paired: bool
    # The most that the scan takes, whatever the rows hold.
    fuel_per_slice: int
    fuel_per_person: int
    fuel_per_row: list[int]


class Kernel(Record, frozen=True):
    plan: Plan
    compiled: Compiled
    is_gaussian: bool


class Scan(Record, frozen=True):
    compiled: Compiled
    arguments: list[int]
    seconds: float


def cell_count(measure: Measure) -> int:
    """In one bin: its count of people, its totals, and a spare row for an index out of range."""
    return 1 + (measure.rows + 1) * measure.width

"""What an analyst asks of a private tool: a program that is run on one person at a time.

The program is a list of steps for a stack machine; steps.py names them. It reads the person's
rows, and adds values to measures. docs/plans.md describes both.
"""

from typing import Annotated, Literal

from msgspec import Meta

from liop_protocol import codec, limits
from liop_protocol.codec import Count, Record
from liop_protocol.errors import FormatError
from liop_protocol.stored.dataset import TableSpec
from liop_protocol.stored.table import spelling_arrays, type_code

PLAN_VERSION: Literal[3] = 3
# It rises with each release that compiles some SQL to another plan than before. Receipts have it.
SQL_EDITION = 3
# A measure's limit, in the units of its released totals.
LIMIT_UNITS = 2**32
# One person, in the units of a measure's released counts of people.
PERSON_UNITS = 2**28

_Size = Annotated[int, Meta(ge=1, le=limits.MAX_RELEASED_NUMBERS)]
_Rows = Annotated[int, Meta(ge=1, le=limits.MAX_ROWS)]
_Fuel = Annotated[int, Meta(ge=0, le=2**32)]
Step = tuple[str, Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]]


class Input(Record, frozen=True, kw_only=True):
    table: str
    arrays: tuple[str, ...]
    # A person with more rows than this is left out.
    most_rows: _Rows
    fuel_per_row: _Fuel = 0


class Constants(Record, frozen=True):
    code: Literal["B", "H", "i", "q", "d"]  # each element's type, as `struct` spells it
    data: bytes


class Scratch(Record, frozen=True):
    """A list that is empty at the start of each person."""

    floats: bool
    capacity: _Rows


class Measure(Record, frozen=True, kw_only=True):
    """A table of totals. Bin b has the people whose own table is at most 2^(b/2) long."""

    rows: _Size
    width: Annotated[int, Meta(ge=1, le=limits.MAX_PLAN_SUMS)]
    bins: Annotated[int, Meta(ge=1, le=limits.MAX_BINS)]
    # The highest bin that the dictionary leads the analyst to expect.
    usual: Count
    # Parts of the query's cost: for the totals, and for counting the people in each bin.
    share: Annotated[int, Meta(ge=1, le=10_000)]
    bins_share: Annotated[int, Meta(ge=0, le=10_000)] = 0

    def __post_init__(self) -> None:
        if self.usual >= self.bins:
            raise ValueError("`usual` must be one of the bins")

    @property
    def numbers(self) -> int:
        return self.rows * self.width


class Plan(Record, frozen=True, kw_only=True):
    version: Literal[2, 3]
    # It runs for each row of the first input, each person in that input, or each person at all.
    each: Literal["row", "person", "anyone"]
    inputs: Annotated[tuple[Input, ...], Meta(min_length=1, max_length=limits.MAX_PLAN_INPUTS)]
    programs: tuple[bytes, ...] = ()  # see programs.py
    constants: tuple[Constants, ...] = ()
    lists: tuple[Scratch, ...] = ()
    # From version 3 on it may be negative: a first row needs less than others, as in a sort.
    fuel: Annotated[int, Meta(ge=-(2**32), le=2**32)] = 0
    steps: Annotated[tuple[Step, ...], Meta(max_length=limits.MAX_PLAN_STEPS)]
    measures: Annotated[tuple[Measure, ...], Meta(min_length=1, max_length=limits.MAX_PLAN_SUMS)]
    # The sender's own account of the plan. The enclave neither reads nor vouches for it.
    sql: Annotated[str, Meta(max_length=limits.MAX_SQL_BYTES)] | None = None

    def __post_init__(self) -> None:
        lists = sum(8 * scratch.capacity for scratch in self.lists)
        may_take_back = self.version > 2 and self.each == "person"
        for what, size, most in (
            ("released numbers", self.numbers, limits.MAX_RELEASED_NUMBERS),
            ("sums", sum(measure.width for measure in self.measures), limits.MAX_PLAN_SUMS),
            ("columns", sum(len(one.arrays) for one in self.inputs), limits.MAX_PLAN_COLUMNS),
            ("lists", len(self.lists) + len(self.constants), limits.MAX_PLAN_LISTS),
            ("bytes of lists", lists, limits.MAX_PLAN_LIST_BYTES),
            ("fuel to take back", -self.fuel, self.inputs[0].fuel_per_row * may_take_back),
            ("tables to run by row", len(self.inputs) * (self.each == "row"), 1),
        ):
            if size > most:
                raise ValueError(f"a plan has at most {most:,} {what}")

    @property
    def numbers(self) -> int:
        return sum(measure.numbers for measure in self.measures)

    @property
    def most_output_bytes(self) -> int:
        """An output is padded to this with spaces, so that its size tells the parent nothing."""
        return sum(64 + 21 * (m.numbers + (m.bins + 1) * bool(m.bins_share)) for m in self.measures)


class NoisedMeasure(Record, frozen=True):
    # The bin to whose upper edge longer people were scaled down.
    limit: int
    totals: list[int]
    # For each bin, and last for those who were left out. Empty without a `bins_share`.
    people: list[int]


class NoisedTotals(Record, frozen=True):
    """A private tool's output, as JSON."""

    measures: list[NoisedMeasure]


def decode_plan(logic: bytes) -> Plan:
    if len(logic) > limits.MAX_PLAN_BYTES:
        raise FormatError(f"the plan is larger than {limits.MAX_PLAN_BYTES} bytes")
    return codec.decode_request(logic, Plan, "the plan", most_items=4 * limits.MAX_PLAN_STEPS)


def readable_arrays(spec: TableSpec) -> dict[str, str]:
    """What a plan may read, with each element's type as `struct` spells it.

    Pseudonyms and the codes of free text are not among them, since they depend on more than one
    person's rows. In place of a pseudonym there is its rank among the person's own, or 0.
    """
    found: dict[str, str] = {}
    for name, column in spec.columns.items():
        if column.forbidden and name != spec.person:
            found[name] = "I"
        elif not column.forbidden and column.type != "text":
            found[name] = type_code(column)
        found |= dict.fromkeys(spelling_arrays(name, column), "q")
    return found

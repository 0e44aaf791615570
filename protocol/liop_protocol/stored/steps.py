"""The steps of a plan, and the fuel that each costs. The compiler and the enclave count alike.

A unit of fuel is a tenth of a nanosecond of the deadline. The costs are upper bounds:
`benchmarks/private.py` and `price_search.py` hold them against the slowest plans that they find.
"""

from collections.abc import Iterable, Iterator
from itertools import pairwise

from liop_protocol.errors import FormatError
from liop_protocol.stored.plan import Measure, Plan

INTEGER_OPERATIONS = (
    *("add", "sub", "mul", "and", "or", "xor", "shl", "shr_s", "shr_u", "rotl", "rotr"),
    *("clz", "ctz", "popcnt"),
)
INTEGER_TESTS = ("eq", "ne", "lt_s", "lt_u", "gt_s", "gt_u", "le_s", "le_u", "ge_s", "ge_u")
DIVISIONS = ("div_s", "div_u", "rem_s", "rem_u")
FLOAT_OPERATIONS = ("add", "sub", "abs", "neg", "sqrt", "floor", "ceil", "trunc", "nearest")
ROUNDINGS = ("f.floor", "f.ceil", "f.trunc", "f.nearest")
FLOAT_TESTS = ("eq", "ne", "lt", "gt", "le", "ge")

_VARIABLE_STEPS = ("get", "set", "f.get", "f.set")
_FUEL = {
    **dict.fromkeys(("const", "f.const", "counter", "length", "rows", *_VARIABLE_STEPS), 1),
    **dict.fromkeys((*INTEGER_OPERATIONS, "select", "clear"), 6),
    **dict.fromkeys(INTEGER_TESTS, 11),
    **dict.fromkeys(("mul", "clz", "ctz", "popcnt", "bits"), 14),
    **dict.fromkeys(("f.abs", "f.neg", "f.add", "f.sub"), 14),
    **dict.fromkeys((*ROUNDINGS, "f.convert", "f.select"), 28),
    **dict.fromkeys((f"f.{name}" for name in FLOAT_TESTS), 20),
    **dict.fromkeys(DIVISIONS, 50),
    "f.mul": 42,
    "f.div": 100,
    "f.sqrt": 80,
    "at": 12,
    "push": 20,
    "put": 20,
    "sum": 0,
    # A loop's end is a branch that the processor may guess wrongly.
    "repeat": 90,
    "end": 6,
    "sort": 200,
}
# Where a chain of them, or lengths that are not in registers, take longer than the fuel says.
_TIME = {**dict.fromkeys(INTEGER_TESTS, 13), **dict.fromkeys(ROUNDINGS, 34)}
_TIME |= {"push": 40, "rotl": 16, "rotr": 16}
_FAR_FUEL = 1200  # for a read that misses every cache
_FAR_WAIT_FUEL, _FAR_WAIT_TIME = 1600, 2500  # and for one that also waits for the one before it
_SHARED_CACHE_BYTES = 2**21  # other cores may take the rest of the last cache
_LOOKUP_BYTES = 8192  # of the table in which a length finds its bin
_TRUE_DIVISION_FUEL = 350  # an optimiser multiplies instead
_LONG_CONSTANT_FUEL, _LEAST_TURN_FUEL = 6, 14  # without one, too
_TAMING_FUEL, _MARKED_FUEL, _LENGTH_FUEL = 28, 45, 45
_NEAR_INDEXES = 8
# More of either can be laid out so that they push each other out of one set of a cache.
_FEW_LISTS, _COLLIDING_PUSH_TIME = 6, 55
_FEW_PLACES, _COLLIDING_READ_TIME = 6, 30
_STREAMS = 16  # the processor reads ahead in so many arrays at once
_SORT_FUEL = 50  # for each pair and each pass
# The processor works on several rows at once, as long as each is shorter than this.
_OVERLAPPED_FUEL = 1100
_MOST_OVERLAP = 3.5


def may_be_optimised(plan: Plan) -> bool:
    """An optimiser moves work out of loops and copies it, to where no fuel has paid for it."""
    return not any(name in ("repeat", "sort") for name, _ in plan.steps)


def loop_fuel(plan: Plan, *, for_time: bool = False) -> list[int]:
    """For one run of the steps outside loops, then for one turn of each loop, in their order.

    `for_time` gives what the deadline must allow, which may be more than the steps use up.
    """
    long_constant = _LONG_CONSTANT_FUEL if for_time and not may_be_optimised(plan) else 1
    jump_for, most_wait = (jump_time, _FAR_WAIT_TIME) if for_time else (jump_fuel, _FAR_WAIT_FUEL)
    costs, moves, open_loops, is_near = [0], [0], [0], False
    variables = len(plan.lists) + len({n for name, n in plan.steps if name in _VARIABLE_STEPS})
    move = 1 if variables <= 16 else 3 if variables <= 64 else 10  # few fit in registers
    prices = _FUEL | dict.fromkeys(_VARIABLE_STEPS, move) | {"f.const": long_constant}
    if for_time:
        prices |= _TIME | {"length": 3 * move}
        prices["push"] += _COLLIDING_PUSH_TIME * (len(plan.lists) > _FEW_LISTS)
    prices |= dict.fromkeys(() if may_be_optimised(plan) else DIVISIONS, _TRUE_DIVISION_FUEL)
    jump, columns = jump_for(_list_bytes(plan)), sum(len(one.arrays) for one in plan.inputs)
    float_constants = {n for n, one in enumerate(plan.constants, columns) if one.code == "d"}
    total = jump_fuel(sum(8 * (measure.bins + 2) * measure.numbers for measure in plan.measures))
    bin_miss, unhidden = miss_time(bounding_bytes(plan.measures)), 0
    has_large_people = (
        sum(8 * i.most_rows * len(i.arrays) for i in plan.inputs) > _SHARED_CACHE_BYTES
    )
    places = _near_places(plan) if for_time and not may_be_optimised(plan) else 0
    streams = max(places, columns + len(plan.lists) + len(plan.constants))
    for name, number in plan.steps:
        if name not in _FUEL or (name == "end" and len(open_loops) == 1):
            raise FormatError(f"the step {name[:32]!a} is unknown or out of place")
        cost = long_constant if name == "const" and abs(number) > 2**31 else prices[name]
        cost += _TAMING_FUEL * (name == "at" and number in float_constants)
        # Even at a known place, a list's read waits for its length, and so for the last push.
        cost += _LENGTH_FUEL * (
            name == "at" and is_near and number >= columns + len(plan.constants)
        )
        miss = _FAR_FUEL if number < columns and plan.each != "row" else jump
        if name == "put" or (name == "at" and not is_near):
            # A read may have to wait for the one before it, which in a column needs many rows.
            waits = name == "at" and (number >= columns or (for_time and has_large_people))
            cost += min(miss * 5 // 2, most_wait) if waits else miss
        elif name in ("at", "push"):
            colliding = _COLLIDING_READ_TIME * (name == "at" and places > _FEW_PLACES)
            cost += max(colliding, miss // 8 * (streams > _STREAMS))
        elif name == "sum":
            if not 0 <= number < len(plan.measures):
                raise FormatError(f"the plan has no measure {number}")
            cost = plan.measures[number].width * ((30 if plan.each == "row" else 55) + total // 4)
            # Each may mark another row, which the bounding then visits twice.
            cost += _MARKED_FUEL * (plan.each != "row" and plan.measures[number].rows > 1)
            waiting = for_time * plan.measures[number].width * bin_miss
            cost, unhidden = cost + waiting, unhidden + waiting
        costs[open_loops[-1]] += cost
        moves[open_loops[-1]] += move * name.endswith(("set", "push", "clear"))
        if name == "repeat":
            open_loops.append(len(costs))
            costs.append(0)
            moves.append(0)
        elif name == "end":  # what a loop changes may be moved around it, even if it has no turn
            changed = moves[open_loops.pop()]
            moves[open_loops[-1]] += changed
            costs[open_loops[-1]] += 2 * changed
        is_near = name == "counter" or (name == "const" and 0 <= number < _NEAR_INDEXES)
    if len(open_loops) > 1:
        raise FormatError("a loop has no end")
    if len(costs) == 1 and plan.each == "row" and not plan.lists:
        own = costs[0] - unhidden
        costs[0] = unhidden + round(own * min(1, max(1 / _MOST_OVERLAP, own / _OVERLAPPED_FUEL)))
    return costs


def _near_places(plan: Plan) -> int:
    """Each loop's counter can stand at another place of an array, while a loop inside it turns."""
    reads = ((index, step) for index, step in pairwise(plan.steps) if step[0] == "at")
    near = ((index, read) for index, read in reads if index[0] in ("counter", "const"))
    return len({(read, index if index[0] == "counter" else None) for index, read in near})


def time_for_fuel(plan: Plan) -> tuple[float, list[int]]:
    """How much longer than usual a unit of this plan's fuel may take, and what each row adds.

    Plans hold their fuel, so what a step uses is part of their format, and this makes up the rest.
    Any loop may get all of the fuel, but for one that turns once for each row of an input.
    """
    least = 1 if may_be_optimised(plan) else _LEAST_TURN_FUEL
    slowing, added = 1.0, [0] * len(plan.inputs)
    loops = zip(
        loop_fuel(plan), loop_fuel(plan, for_time=True), _inputs_of_loops(plan), strict=True
    )
    for used, needed, number in loops:
        if number is None:
            slowing = max(slowing, max(needed, least) / max(used, 1))
        else:
            added[number] += max(needed, least) - used
    return slowing, added


def _inputs_of_loops(plan: Plan) -> Iterator[int | None]:
    """In the order of `loop_fuel`: over whose rows each loop goes, if it is inside no other."""
    yield None
    depth = 0
    for (before, number), (name, _) in pairwise((("", 0), *plan.steps)):
        if name == "repeat":
            yield number if before == "rows" and not depth else None
        depth += (name == "repeat") - (name == "end")


def sort_fuel(plan: Plan) -> int:
    """For each pair and each pass."""
    return _SORT_FUEL + jump_fuel(_list_bytes(plan)) // 20


def _list_bytes(plan: Plan) -> int:
    constants = sum(len(constants.data) for constants in plan.constants)
    return constants + sum(8 * scratch.capacity for scratch in plan.lists)


def jump_fuel(size: int) -> int:
    """What a read out of order may cost, by the slowest cache that so many bytes can miss."""
    return 15 if size < 2**15 else 50 if size < 2**19 else 300 if size < 2**23 else _FAR_FUEL


def jump_time(size: int) -> int:
    """The same for the deadline, where it rises with the bytes until every cache is missed."""
    return min(jump_fuel(size) * max(size, _SHARED_CACHE_BYTES) // _SHARED_CACHE_BYTES, _FAR_FUEL)


def bounding_bytes(measures: Iterable[Measure]) -> int:
    """What a scan may touch to put vectors of any length into these measures' bins."""
    return sum(_LOOKUP_BYTES + 8 * (m.bins + 2) * (1 + m.numbers + m.width) for m in measures)


def miss_time(size: int) -> int:
    """What the caches add to changing one of so many bytes of totals, however rows overlap."""
    return (jump_time(size) - jump_time(0)) // 2

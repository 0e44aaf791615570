"""How workers share one scan. Each person is in exactly one slice, wherever the cuts fall."""

from bisect import bisect_left
from collections.abc import Mapping
from itertools import pairwise

from liop_enclave.tools.private.arrangement import Arrangement
from liop_enclave.tools.private.kernel import Kernel


def cut(
    kernel: Kernel, arranged: Arrangement, sizes: Mapping[str, int], count: int
) -> list[list[int]]:
    """The arguments of `scan` for each slice, cut so that each has the same share of the fuel."""
    plan = kernel.plan
    tables = [arranged.tables[one.table] for one in plan.inputs]
    if plan.each == "row":  # with the padding, so that the work is the same for every table
        pairs = sizes[plan.inputs[0].table] // 2 + 1
        ends = [2 * (pairs * part // count) for part in range(count + 1)]
        return [[first, end, 0] for first, end in pairwise(ends)]

    people = [table.people.view().cast("I") for table in tables]
    starts = [table.starts.view().cast("I") for table in tables]
    per_person, per_row = kernel.compiled.fuel_per_person, kernel.compiled.fuel_per_row
    led = plan.each == "person"
    whole = range(tables[0].person_count + 1) if led else range(1, arranged.person_count + 2)

    def cursors(turn: int) -> list[int]:
        person = people[0][turn] if led else turn
        return [bisect_left(listed, person) for listed in people]

    def fuel_before(turn: int) -> int:
        rows = (first[cursor] - 1 for first, cursor in zip(starts, cursors(turn), strict=True))
        return turn * per_person + sum(n * fuel for n, fuel in zip(rows, per_row, strict=True))

    shares = (fuel_before(whole[-1]) * part // count for part in range(1, count))
    # Over a public range, so that the search takes as many steps for any number of people.
    everyone, last = range(whole[0], sum(sizes.values()) + 2), whole[-1]
    found = (bisect_left(everyone, one, key=lambda n: fuel_before(min(n, last))) for one in shares)
    ends = [whole[0], *(everyone[place] for place in found), last]
    return [[first, end, *(4 * at for at in cursors(first))] for first, end in pairwise(ends)]

"""Totals of ten billion people, which no 64-bit cell holds."""

import random
import statistics
import struct
from types import SimpleNamespace

import pytest

from liop_enclave.tools.private import engine
from liop_enclave.tools.private.kernel import cell_count
from liop_enclave.tools.private.release import Release
from liop_enclave.tools.private.shards import sums
from liop_enclave.tools.private.shards.asking import Fleet
from liop_protocol.privacy_cost import Cost
from liop_protocol.stored.plan import LIMIT_UNITS, PERSON_UNITS
from tests.support.inline_pool import InlinePool
from tests.support.private import measure, plan_of, private_policy
from tests.support.shards import without_noise


def test_cells_add_up_with_their_signs_and_never_touch_a_neighbour():
    draw = random.Random(1)
    edges = (0, -1, 1, 2**63 - 1, -(2**63))
    parts = [
        [draw.choice((*edges, draw.randrange(-(2**62), 2**62))) for _ in range(200)]
        for _ in range(5)
    ]
    total = sums.add_cells([struct.pack("<200q", *part) for part in parts])
    assert struct.unpack("<200Q", total) == tuple(
        sum(one) % 2**64 for one in zip(*parts, strict=True)
    )


@pytest.mark.parametrize("sign", [1, -1])
async def test_a_hundred_full_shards_add_up_exactly(monkeypatch, sign):
    people, columns = 100_000_000, 'x = { type = "integer" }'
    only = measure(bins=1, bins_share=100)
    plan = plan_of("const:0 f.const:1 sum", measures=[only])
    question = await engine.admit(
        plan, Cost(1), private_policy(columns).dataset, InlinePool(count=1)
    )
    cells = [people * PERSON_UNITS, sign * people * LIMIT_UNITS] + [0] * (2 * cell_count(only) - 2)

    async def ask(_, task, shards, size):
        for _ in shards:
            yield struct.pack(f"<{size // 8}q", *cells)

    monkeypatch.setattr(Fleet, "ask", ask)
    dataset = private_policy(columns, max_rows=people).dataset
    fleet = Fleet(SimpleNamespace(dataset=dataset, shards=[b""] * 100), None, None, None, None)
    with without_noise():
        (released,) = (await fleet.answer(question)).measures
    assert released.totals == [sign * 10**10 * LIMIT_UNITS]
    assert released.people[0] == 10**10 * PERSON_UNITS


@pytest.mark.parametrize("cost", [Cost(1), Cost(1, 1e-9)])
def test_their_noise_is_as_large_as_on_a_small_table(cost):
    only = measure(rows=2000, bins=1)
    plan = plan_of("const:0 f.const:1 sum", measures=[only])
    (released,) = (
        sums.WideRelease(plan, cost, 10**10).noised([bytes(16 * cell_count(only))]).measures
    )
    usual = Release(plan, cost).noises[0][0].deviation
    assert statistics.pstdev(released.totals) == pytest.approx(usual, rel=0.15)

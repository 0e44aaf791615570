"""Adds up bins, which are arrays of 64-bit cells, without letting a cell overflow."""

from collections.abc import Sequence

from liop_enclave.tools.private import noise
from liop_enclave.tools.private.release import Release
from liop_protocol.privacy_cost import Cost, Noise
from liop_protocol.stored.plan import LIMIT_UNITS, Plan

# One person adds at most LIMIT_UNITS to a cell, so the bins of this many fit with a bit to spare.
PEOPLE_PER_PART = 2**62 // LIMIT_UNITS


def add_cells(parts: Sequence[bytes]) -> bytes:
    """Cell by cell, in two's complement. The top bits go apart, so no carry leaves its cell."""
    size = len(parts[0])
    tops = int.from_bytes((bytes(7) + b"\x80") * (size // 8), "little")
    # With a bit above all cells, no integer is shorter, and so quicker, for ending in zeros.
    above = 1 << 8 * size
    rest, total = tops ^ (2 * above - 1), above
    for part in parts:
        cells = int.from_bytes(part + b"\1", "little")
        signs = ((total | 2 * above) ^ cells) & (tops | 2 * above)
        total = ((total & rest) + (cells & rest)) ^ signs | above
    return total.to_bytes(size + 1, "little")[:size]


class WideRelease(Release):
    """Noise is added in 64 bits, so the totals of over 2^30 people lose their lowest bits first."""

    def __init__(self, plan: Plan, cost: Cost, people: int) -> None:
        super().__init__(plan, cost)
        self._bits = (people // PEOPLE_PER_PART).bit_length()
        if self._bits:
            self.noises = [(self._coarser(totals), counts) for totals, counts in self.noises]
            noise.confirm([n for pair in self.noises for n in pair if n], cost.rho or cost.epsilon)

    def _coarser(self, fine: Noise) -> Noise:
        """Rounding down moves each number by less than one more unit."""
        moved = (fine.sensitivity >> self._bits) + 1 + self._plan.numbers
        return Noise(fine.gaussian, moved, fine.scale * (moved / fine.sensitivity))

    def _add(self, totals: list[int], errors: list[int]) -> list[int]:
        coarse = super()._add([total >> self._bits for total in totals], errors)
        return [total << self._bits for total in coarse]

"""What an answer costs, and how much noise that buys. All of it follows from public facts."""

import math
import statistics
from dataclasses import dataclass

from liop_protocol.stored.plan import LIMIT_UNITS, PERSON_UNITS, SQL_EDITION, Measure, Plan
from liop_protocol.zcdp import rho_for

# The most that one person moves a measure's totals. The second term covers all rounding.
TOTALS_SENSITIVITY = LIMIT_UNITS + 2**15

# OpenDP rounds each cost up, so a scale that is exact on paper could show as overspending.
_HEADROOM = 1 + 2**-30


@dataclass(frozen=True)
class Noise:
    """Discrete Gaussian or Laplace noise, for numbers that one person moves by `sensitivity`."""

    gaussian: bool
    sensitivity: int
    scale: float

    @property
    def deviation(self) -> float:
        return self.scale * (1 if self.gaussian else math.sqrt(2))

    def bar(self, chance: float) -> float:
        """What one draw passes with this chance."""
        if self.gaussian:
            return -self.scale * statistics.NormalDist().inv_cdf(chance)
        return -self.scale * math.log(2 * chance)


@dataclass(frozen=True)
class Cost:
    """With a delta, lengths are Euclidean and costs add up as rho. Without, both are plain sums."""

    epsilon: float
    delta: float | None = None

    @property
    def rho(self) -> float | None:
        return None if self.delta is None else rho_for(self.epsilon, self.delta)

    @property
    def for_receipt(self) -> dict[str, object]:
        own: dict[str, object] = {"mechanism": "discrete_laplace", "delta": 0}
        if self.delta:
            own = {"mechanism": "discrete_gaussian", "delta": self.delta, "rho": self.rho}
        return {"unit": "person", "epsilon": self.epsilon, **own, "sql_edition": SQL_EDITION}

    def noise(self, plan: Plan, measure: Measure) -> tuple[Noise, Noise | None]:
        """For the measure's totals, and for its counts of people."""
        shares = sum(one.share + one.bins_share for one in plan.measures)
        totals = self._noise(TOTALS_SENSITIVITY, measure.share / shares)
        if not measure.bins_share:
            return totals, None
        return totals, self._noise(PERSON_UNITS, measure.bins_share / shares)

    def _noise(self, sensitivity: int, share: float) -> Noise:
        rho = self.rho
        divisor = self.epsilon * share if rho is None else math.sqrt(2 * rho * share)
        return Noise(rho is not None, sensitivity, _HEADROOM * sensitivity / divisor)

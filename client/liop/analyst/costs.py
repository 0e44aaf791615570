"""Costs in the unit that adds up: rho where the policy has a delta, and epsilon where not."""

import math
from dataclasses import dataclass

from liop_protocol import limits
from liop_protocol.errors import InputError
from liop_protocol.privacy_cost import Cost
from liop_protocol.stored.ledger import EPSILON_UNITS
from liop_protocol.stored.manifest import Manifest
from liop_protocol.stored.policy import PublicTool
from liop_protocol.zcdp import epsilon_for


@dataclass(frozen=True)
class Tariff:
    tool: PublicTool
    delta: float | None

    @classmethod
    def of(cls, manifest: Manifest, name: str) -> "Tariff":
        tool = manifest.tools.get(name)
        if tool is None or tool.mode != "private":
            raise InputError(f"the node has no private tool {name!r}; see `liop tools`")
        return cls(tool, manifest.budget.delta)

    @property
    def question(self) -> float | None:
        """What one query at the default epsilon costs."""
        return self.tool.default_epsilon and self.amount(self.tool.default_epsilon)

    @property
    def watchdog_epsilon(self) -> float | None:
        """What costs one question. A watchdog's epsilon is pure: a rho of half its square."""
        if not (self.delta and self.question):
            return self.tool.default_epsilon
        epsilon = math.floor(math.sqrt(2 * self.question) * EPSILON_UNITS) / EPSILON_UNITS
        return max(epsilon, limits.MIN_EPSILON)

    def amount(self, epsilon: float) -> float:
        return Cost(epsilon, self.delta).rho or epsilon

    def epsilon(self, amount: float) -> float:
        """Rounded down to what the ledger counts in."""
        epsilon = epsilon_for(amount, self.delta) if self.delta else amount
        epsilon = math.floor(epsilon * EPSILON_UNITS + 1e-3) / EPSILON_UNITS
        return min(max(epsilon, limits.MIN_EPSILON), limits.MAX_EPSILON)

    def for_noise(self, amount: float, noise_share: float) -> float:
        """What it costs to have this share of the noise that `amount` buys."""
        return amount / noise_share ** (2 if self.delta else 1)

    def describe(self, amount: float) -> str:
        words = f"epsilon {self.epsilon(amount):.4g}"
        if not self.question:
            return words
        return f"{words} ({amount / self.question:,.2f} default questions)"


def check_epsilon(epsilon: float | None) -> None:
    if epsilon is not None and not limits.MIN_EPSILON <= epsilon <= limits.MAX_EPSILON:
        raise InputError(f"epsilon must be between {limits.MIN_EPSILON} and {limits.MAX_EPSILON:g}")

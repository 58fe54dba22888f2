"""Options and formulas that several agents share."""

from collections.abc import Collection

import jax.numpy as jnp
from jaxtyping import Array

from euler_jax import checks
from euler_jax.agents.base import TIE_BREAKS, Agent, CountAgent, Setting

DELTA = 0.05
CAPS = ("steps_left", "horizon")
NO_GUARANTEE = "no guarantee"
MOST_SAMPLES = 4096  # in an ensemble


def check_scale(bonus_scale: float) -> None:
    """Refuse a `bonus_scale` that is negative or absurdly large."""
    checks.option("bonus_scale", bonus_scale, least=0, most=1e6)


class Optimist(Agent):
    """A built-in agent with a failure probability `delta` and a factor `bonus_scale` on its bonus."""

    delta: float = DELTA
    bonus_scale: float = 1.0

    knows_discount = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.option("delta", self.delta, least=1e-30, most=1, strict=True)
        check_scale(self.bonus_scale)

    def caveat(self) -> str | None:
        return NO_GUARANTEE if self.bonus_scale < 1 else None

    def _log(self, *factors: Array | float) -> Array:
        """Return ln(product of the factors / delta). It adds logarithms, since the product can overflow float32."""
        logs = (jnp.log(float(factor) if isinstance(factor, int) else factor) for factor in factors)
        return sum(logs, -jnp.log(self.delta))


class OptimisticPlanner(Optimist, CountAgent):
    """An optimistic count-based agent whose rule for argmax ties is an option."""

    tie_break: str = "unclipped"

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("tie_break", self.tie_break, TIE_BREAKS)


class ChosenBonus(Optimist):
    """An optimistic agent with a choice of bonuses, of which "simplified" is that of the UCBMQ paper's experiments."""

    bonus: str = "hoeffding"

    def caveat(self) -> str | None:
        return NO_GUARANTEE if self.bonus == "simplified" else super().caveat()

    def _check_bonus(self, known: Collection[str]) -> None:
        if checks.choice("bonus", self.bonus, known) == "simplified" and self.delta != DELTA:
            raise checks.InputError(f"delta is {self.delta!r}, but the simplified bonus has none; leave it out")


def simplified_bonus(visits: Array, steps_left: Array) -> Array:
    """Return min(1 / sqrt(n) + (H - t + 1) / n, H - t + 1), for n of at least 1."""
    return jnp.minimum(1 / jnp.sqrt(visits) + steps_left / visits, steps_left)


def cap_of(cap: str, steps_left: Array, setting: Setting) -> Array:
    """Return the largest value allowed at a step, under the rule `cap`, which is one of `CAPS`."""
    return steps_left if cap == "steps_left" else jnp.zeros_like(steps_left) + setting.value_range

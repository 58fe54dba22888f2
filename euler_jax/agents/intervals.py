"""The two plug-ins of EULER's Algorithm 2: a confidence interval on the transitions, and a reward bonus.

Throughout, `log` is L = ln(4 S A T / delta') and `visits` is n, at least 2. `horizon` is the range of the values: H, or
a traced number on a model with a discount or a terminal reward. Equation numbers are the paper's.
"""

import math
from abc import abstractmethod
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from euler_jax.agents.component import Component


class Constants(NamedTuple):
    """What the correction bonus must know about an interval.

    Attributes:
        j: J, the bound on the lower-order coefficient (equation 42).
        b_v: B_v, how fast the leading coefficient can change with the values (equation 43).
        b_p: B_p, how fast it converges with the counts (equation 45).
    """

    j: Array | float
    b_v: Array | float
    b_p: Array | float


class Interval(Component):
    """A bound on |(p_hat - p) . V*| of the form `leading / sqrt(n) + lower_order` (Assumption 1).

    `admissible` says whether it meets Assumptions 1 and 2, so that Theorem 2 holds.
    """

    admissible: ClassVar[bool] = True

    @abstractmethod
    def leading(self, variance: Array, log: Array, horizon: Array | int) -> Array:
        """Return g(p, V), from the variance of V under p."""

    @abstractmethod
    def lower_order(self, visits: Array, log: Array, horizon: Array | int) -> Array:
        """Return the term that falls like 1 / n."""

    @abstractmethod
    def constants(self, log: Array, horizon: Array | int) -> Constants:
        """Return J, B_v and B_p."""


class Bernstein(Interval):
    """Bernstein's inequality with the constants of Algorithm 1: sqrt(2 Var L / n) + H L / (3 (n - 1))."""

    def leading(self, variance: Array, log: Array, horizon: Array | int) -> Array:
        return jnp.sqrt(2 * log * variance)

    def lower_order(self, visits: Array, log: Array, horizon: Array | int) -> Array:
        return horizon * log / (3 * (visits - 1))

    def constants(self, log: Array, horizon: Array | int) -> Constants:
        return Constants(j=horizon * log / 3, b_v=jnp.sqrt(2 * log), b_p=horizon * jnp.sqrt(2 * log))


class StrictBernstein(Bernstein):
    """Bernstein with B_p = 2 sqrt(2) H L.

    Proposition 2's B_p leaves out a factor sqrt(2 L) that its own g carries, so Assumption 2 can fail with it.
    """

    def constants(self, log: Array, horizon: Array | int) -> Constants:
        return super().constants(log, horizon)._replace(b_p=2 * math.sqrt(2) * horizon * log)


class Hoeffding(Interval):
    """Hoeffding's inequality, H sqrt(L / (2 n)): a control that cannot see the variance.

    The bounds still bracket V*, but Theorem 2 does not apply: equation 44 needs g to vanish on constant values.
    """

    admissible: ClassVar[bool] = False

    def leading(self, variance: Array, log: Array, horizon: Array | int) -> Array:
        return horizon * jnp.sqrt(log / 2)

    def lower_order(self, visits: Array, log: Array, horizon: Array | int) -> Array:
        return jnp.zeros_like(visits)

    def constants(self, log: Array, horizon: Array | int) -> Constants:
        return Constants(j=0.0, b_v=0.0, b_p=0.0)


class RewardBonus(Component):
    """A bound b_r on |r_hat - r|."""

    @abstractmethod
    def width(self, visits: Array, variance: Array, log: Array) -> Array:
        """Return b_r, from the sample variance of the rewards (divisor n - 1)."""


class BernsteinReward(RewardBonus):
    """The empirical Bernstein bound of Algorithm 1: sqrt(2 var L / n) + 7 L / (3 (n - 1))."""

    name = "bernstein"

    def width(self, visits: Array, variance: Array, log: Array) -> Array:
        return jnp.sqrt(2 * variance * log / visits) + 7 * log / (3 * (visits - 1))


class HoeffdingReward(RewardBonus):
    """Hoeffding's inequality: sqrt(L / (2 n))."""

    name = "hoeffding"

    def width(self, visits: Array, variance: Array, log: Array) -> Array:
        return jnp.sqrt(log / (2 * visits))


INTERVALS = {kind.name: kind for kind in (Bernstein, StrictBernstein, Hoeffding)}
REWARD_BONUSES = {kind.name: kind for kind in (BernsteinReward, HoeffdingReward)}

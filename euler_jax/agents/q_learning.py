"""Q-learning with UCB: Jin, Allen-Zhu, Bubeck and Jordan, "Is Q-learning provably efficient?", NeurIPS 2018."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from euler_jax import checks
from euler_jax.agents.empirical import Spread, Sum
from euler_jax.agents.options import CAPS, ChosenBonus, cap_of, simplified_bonus
from euler_jax.agents.protocols import Setting
from euler_jax.agents.visits import Visit, VisitAgent


class _Entries(NamedTuple):
    visits: Array
    estimate: Sum
    targets: Spread
    q: Array


class QLearning(ChosenBonus, VisitAgent):
    """Model-free optimism: one update of Q for each step played.

    At the n-th visit of a pair at step t, with alpha = (H + 1) / (H + n) and iota = ln(S A T / delta):

        Q = (1 - alpha) Q + alpha (r + V_{t+1}(s') + b_n)          V = min(cap, max Q)
        "hoeffding":   b_n = sqrt(H^3 iota / n)
        "bernstein":   b_n = (beta_n - (1 - alpha) beta_{n-1}) / (2 alpha), with v the variance of the V(s') seen:
                       beta_n = min(sqrt(H (v + H) iota / n) + sqrt(H^7 S A) iota / n, sqrt(H^3 iota / n))
        "simplified":  b_n = 0, and `UCBVI`'s simplified bonus is added outside the average (OptQL in the UCBMQ paper)

    The paper gives no values for the constants in front of its bonuses. Here they are `bonus_scale`.

    Args:
        delta, bonus_scale: As for `Euler`. Ties go to the lowest index.
        bonus: "hoeffding", "bernstein" or "simplified".
        cap: Q starts at, and V is at most, the "steps_left", or the "horizon" as in the paper.
    """

    name = "q_learning"

    cap: str = "steps_left"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_bonus(("hoeffding", "bernstein", "simplified"))
        checks.choice("cap", self.cap, CAPS)

    def first_entries(self, steps_left: Array, setting: Setting) -> _Entries:
        return _Entries(jnp.int32(0), Sum.zeros(()), Spread.zeros(()), cap_of(self.cap, steps_left, setting))

    def at_visit(self, entries: _Entries, visit: Visit, setting: Setting) -> _Entries:
        horizon, pairs = setting.horizon, setting.states * setting.actions
        iota = self._log(pairs * horizon, setting.planned_episodes)
        visits, targets = (entries.visits + 1).astype(float), entries.targets
        value_range = setting.value_range
        inside, outside = jnp.sqrt(float(horizon) * value_range**2 * iota / visits), 0
        if self.bonus == "bernstein":
            # The b_n telescope to beta_n / 2. Adding that outside the average avoids their cancellation.
            targets = targets.with_sample(visit.next_value, visits)
            leading = jnp.sqrt(horizon * (targets.variance(visits) + value_range) * iota / visits)
            lower_order = horizon**2.5 * value_range * pairs**0.5 * iota / visits
            inside, outside = 0, jnp.minimum(leading + lower_order, inside) / 2
        elif self.bonus == "simplified":
            inside, outside = 0, simplified_bonus(visits, visit.steps_left)
        error = visit.reward + visit.next_value + self.bonus_scale * inside - entries.estimate.value
        estimate = entries.estimate.add((horizon + 1) / (horizon + visits) * error)
        return _Entries(entries.visits + 1, estimate, targets, estimate.value + self.bonus_scale * outside)

    def state_value(self, best: Array, kept: None, steps_left: Array, setting: Setting) -> Array:
        return jnp.minimum(best, cap_of(self.cap, steps_left, setting))

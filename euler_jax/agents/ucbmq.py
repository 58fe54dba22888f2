"""UCBMQ: Menard, Domingues, Shang and Valko, "UCB momentum Q-learning ...", ICML 2021."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from euler_jax.agents.empirical import Spread, Sum
from euler_jax.agents.options import ChosenBonus, simplified_bonus
from euler_jax.agents.protocols import Setting
from euler_jax.agents.visits import Visit, VisitAgent


class _Entries(NamedTuple):
    visits: Array
    estimate: Sum
    bias: Sum  # B
    targets: Spread
    correction: Sum
    q: Array


class UCBMQ(ChosenBonus, VisitAgent):
    """Q-learning with a step of 1 / n, and a momentum that corrects the bias of old targets.

    At the n-th visit of a pair at step t, with U the next step's values, alpha = 1 / n and
    gamma = H (n - 1) / (n (H + n)):

        Q      = (1 - alpha) Q + alpha (r + U(s')) + gamma (U(s') - B(s'))
        U_t(s) = clip(max (Q + b), 0, U_t(s))
        B      = (alpha + gamma) U + (1 - alpha - gamma) B
        "bernstein":  b = 2 sqrt(v zeta / n) + 53 H^3 zeta ln(K) / n + C / (H ln(K) n)

    Here zeta = ln(32 e H S A (2K + 1) / delta), v is the variance of the U(s') seen, and C sums
    n gamma (B(s') - U(s')) over the visits. Q + b, U and B start at H - t + 1. B has a number for each successor.

    Args:
        delta, bonus_scale: As for `Euler`. Ties go to the lowest index.
        bonus: The theorem's, "bernstein", or that of the paper's experiments, "simplified" (see `UCBVI`).
    """

    bonus: str = "bernstein"

    by_successor = ("bias",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_bonus(("bernstein", "simplified"))

    def first_entries(self, steps_left: Array, setting: Setting) -> _Entries:
        zero = Sum.zeros(())
        return _Entries(jnp.int32(0), zero, zero.add(steps_left), Spread.zeros(()), zero, steps_left)

    def at_visit(self, entries: _Entries, visit: Visit, setting: Setting) -> _Entries:
        _, estimate, bias, targets, correction, _ = entries
        horizon, visits, onward = setting.horizon, (entries.visits + 1).astype(float), visit.next_value
        alpha, gamma = 1 / visits, horizon / (horizon + visits) * (visits - 1) / visits
        stale = jnp.where(visit.is_last, 0, visit.reached(bias.value) - onward)
        estimate = estimate.add(alpha * (visit.reward + onward - estimate.value) - gamma * stale)
        bias = bias.add((alpha + gamma) * (visit.successor_values - bias.value))
        if self.bonus == "simplified":
            bonus = simplified_bonus(visits, visit.steps_left)
        else:
            targets, correction = targets.with_sample(onward, visits), correction.add(visits * gamma * stale)
            bonus = self._bernstein(visits, targets.variance(visits), correction.value, setting)
        q = estimate.value + self.bonus_scale * bonus
        return _Entries(entries.visits + 1, estimate, bias, targets, correction, q)

    def first_kept(self, steps_left: Array, setting: Setting) -> Array:
        """U."""
        return steps_left

    def kept_after_visit(self, kept: Array, best: Array, setting: Setting) -> Array:
        return jnp.clip(best, 0, kept)

    def state_value(self, best: Array, kept: Array, steps_left: Array, setting: Setting) -> Array:
        return kept

    def _bernstein(self, visits: Array, variance: Array, correction: Array, setting: Setting) -> Array:
        horizon, episodes = setting.horizon, setting.planned_episodes
        zeta = self._log(32 * jnp.e * horizon * setting.states * setting.actions, 2 * episodes + 1)
        log = jnp.maximum(jnp.log(episodes), 1)
        return (
            2 * jnp.sqrt(variance * zeta / visits)
            + (53.0 * horizon**2 * setting.value_range * zeta * log + correction / (horizon * log)) / visits
        )

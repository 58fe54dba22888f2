"""UCBMQ: Menard, Domingues, Shang and Valko, "UCB momentum Q-learning ...", ICML 2021."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from euler_jax.agents.empirical import Spread, Sum, ends, offered, reached, revise, shifted, steps_left_of
from euler_jax.agents.options import ChosenBonus, simplified_bonus
from euler_jax.agents.protocols import Episode, GeneralAgent, Proposal, Setting


class _Entries(NamedTuple):
    """Each is a table [horizon, states, actions], or its entries along an episode. An unavailable Q is -inf."""

    visits: Int[Array, "..."]
    estimate: Sum
    bias: Sum  # B, with a further axis of next states
    targets: Spread
    correction: Sum
    q: Float[Array, "..."]


class _Memory(NamedTuple):
    entries: _Entries
    upper: Float[Array, "horizon states"]


class UCBMQ(ChosenBonus, GeneralAgent):
    """Q-learning with a step of 1 / n, and a momentum that corrects the bias of old targets.

    At the n-th visit of a pair at step t, with U the next step's values, alpha = 1 / n and
    gamma = H (n - 1) / (n (H + n)):

        Q      = (1 - alpha) Q + alpha (r + U(s')) + gamma (U(s') - B(s'))
        U_t(s) = clip(max (Q + b), 0, U_t(s))
        B      = (alpha + gamma) U + (1 - alpha - gamma) B
        "bernstein":  b = 2 sqrt(v zeta / n) + 53 H^3 zeta ln(K) / n + C / (H ln(K) n)

    Here zeta = ln(32 e H S A (2K + 1) / delta), v is the variance of the U(s') seen, and C sums
    n gamma (B(s') - U(s')) over the visits. Q + b, U and B start at H - t + 1. B makes its memory H S^2 A.

    Args:
        delta, bonus_scale: As for `Euler`. Ties go to the lowest index.
        bonus: The theorem's, "bernstein", or that of the paper's experiments, "simplified" (see `UCBVI`).
    """

    bonus: str = "bernstein"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_bonus(("bernstein", "simplified"))

    def start(self, setting: Setting) -> _Memory:
        shape = setting.horizon, setting.states, setting.actions
        q, zeros = jnp.full(shape, steps_left_of(setting)[:, None, None]), Sum.zeros(shape)
        bias = Sum.zeros((*shape, setting.states)).add(q[..., None])
        entries = _Entries(jnp.zeros(shape, jnp.int32), zeros, bias, Spread.zeros(shape), zeros, offered(q, setting))
        return _Memory(entries, q[..., 0])

    def plan(self, memory: _Memory, setting: Setting, key: PRNGKeyArray) -> Proposal:
        return Proposal(memory.entries.q.argmax(axis=-1), upper=memory.upper)

    def update(self, memory: _Memory, episode: Episode, setting: Setting) -> _Memory:
        """Step t reads only the values of step t + 1, from before their update, so all steps go at once."""
        horizon, onward = setting.horizon, reached(memory.upper, episode, setting)

        def learn(old: _Entries) -> _Entries:
            visits, targets, correction = (old.visits + 1).astype(float), old.targets, old.correction
            alpha, gamma = 1 / visits, horizon / (horizon + visits) * (visits - 1) / visits
            stale = jnp.where(ends(episode), 0, old.bias.value[jnp.arange(horizon), episode.states[1:]] - onward)
            estimate = old.estimate.add(alpha * (episode.rewards + onward - old.estimate.value) - gamma * stale)
            bias = old.bias.add((alpha + gamma)[:, None] * (shifted(memory.upper) - old.bias.value))
            if self.bonus == "simplified":
                bonus = simplified_bonus(visits, steps_left_of(setting))
            else:
                targets, correction = targets.with_sample(onward, visits), correction.add(visits * gamma * stale)
                bonus = self._bernstein(visits, targets.variance(visits), correction.value, setting)
            q = estimate.value + self.bonus_scale * bonus
            return _Entries(old.visits + 1, estimate, bias, targets, correction, q)

        entries = revise(memory.entries, episode, learn)
        return _Memory(entries, jnp.clip(entries.q.max(axis=-1), 0, memory.upper))

    def _bernstein(self, visits: Array, variance: Array, correction: Array, setting: Setting) -> Array:
        horizon, episodes = setting.horizon, setting.planned_episodes
        zeta = self._log(32 * jnp.e * horizon * setting.states * setting.actions, 2 * episodes + 1)
        log = jnp.maximum(jnp.log(episodes), 1)
        return (
            2 * jnp.sqrt(variance * zeta / visits)
            + (53.0 * horizon**3 * zeta * log + correction / (horizon * log)) / visits
        )

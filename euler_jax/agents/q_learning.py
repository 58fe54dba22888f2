"""Q-learning with UCB: Jin, Allen-Zhu, Bubeck and Jordan, "Is Q-learning provably efficient?", NeurIPS 2018."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from euler_jax import checks
from euler_jax.agents.empirical import Spread, Sum, offered, reached, revise, steps_left_of
from euler_jax.agents.options import CAPS, ChosenBonus, cap_of, simplified_bonus
from euler_jax.agents.protocols import Episode, GeneralAgent, Proposal, Setting


class _Entries(NamedTuple):
    """Each is a table [horizon, states, actions], or its entries along an episode. An unavailable Q is -inf."""

    visits: Int[Array, "..."]
    estimate: Sum
    targets: Spread
    q: Float[Array, "..."]


class QLearning(ChosenBonus, GeneralAgent):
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

    def start(self, setting: Setting) -> _Entries:
        shape = setting.horizon, setting.states, setting.actions
        q = jnp.full(shape, cap_of(self.cap, steps_left_of(setting), setting)[:, None, None])
        return _Entries(jnp.zeros(shape, jnp.int32), Sum.zeros(shape), Spread.zeros(shape), offered(q, setting))

    def plan(self, memory: _Entries, setting: Setting, key: PRNGKeyArray) -> Proposal:
        return Proposal(memory.q.argmax(axis=-1), upper=self._values(memory, setting))

    def update(self, memory: _Entries, episode: Episode, setting: Setting) -> _Entries:
        """Step t reads only the values of step t + 1, from before their update, so all steps go at once."""
        horizon, pairs = setting.horizon, setting.states * setting.actions
        iota = self._log(pairs * horizon, setting.planned_episodes)
        onward = reached(self._values(memory, setting), episode, setting)

        def learn(old: _Entries) -> _Entries:
            visits, targets = (old.visits + 1).astype(float), old.targets
            inside, outside = jnp.sqrt(float(horizon**3) * iota / visits), 0
            if self.bonus == "bernstein":
                # The b_n telescope to beta_n / 2. Adding that outside the average avoids their cancellation.
                targets = targets.with_sample(onward, visits)
                leading = jnp.sqrt(horizon * (targets.variance(visits) + horizon) * iota / visits)
                inside, outside = 0, jnp.minimum(leading + horizon**3.5 * pairs**0.5 * iota / visits, inside) / 2
            elif self.bonus == "simplified":
                inside, outside = 0, simplified_bonus(visits, steps_left_of(setting))
            error = episode.rewards + onward + self.bonus_scale * inside - old.estimate.value
            estimate = old.estimate.add((horizon + 1) / (horizon + visits) * error)
            return _Entries(old.visits + 1, estimate, targets, estimate.value + self.bonus_scale * outside)

        return revise(memory, episode, learn)

    def _values(self, memory: _Entries, setting: Setting) -> Float[Array, "horizon states"]:
        return jnp.minimum(memory.q.max(axis=-1), cap_of(self.cap, steps_left_of(setting), setting)[:, None])

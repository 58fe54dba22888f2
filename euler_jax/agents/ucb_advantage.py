"""UCB-Advantage: Zhang, Zhou and Ji, "Almost optimal model-free reinforcement learning via reference-advantage
decomposition", NeurIPS 2020.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from euler_jax import checks
from euler_jax.agents.empirical import Spread, Sum
from euler_jax.agents.options import NO_GUARANTEE, Optimist, cap_of
from euler_jax.agents.protocols import Setting
from euler_jax.agents.visits import Visit, VisitAgent


class _Stage(NamedTuple):
    """What is forgotten when a stage ends."""

    visits: Array
    value: Sum  # the mean of V'
    advantage: Spread  # of V' - W'


class _Entries(NamedTuple):
    visits: Array
    reward: Sum  # the mean
    reference: Spread  # of W'
    stage: _Stage
    length: Array  # of the stage under way
    q: Array


class _Kept(NamedTuple):
    visits: Array
    reference: Array


class UCBAdvantage(Optimist, VisitAgent):
    """Q-learning in stages, on the advantage of the next value V' over a reference W' that settles early.

    A pair's stages have lengths e_1 = H and e_{i+1} = floor((1 + 1 / H) e_i), and Q changes only when one ends. With
    n visits in all, m in that stage, and iota = ln(2 / delta):

        Q = min(Q,  r + mean_m(V') + 2 H sqrt(iota / m),  r + mean_n(W') + mean_m(V' - W') + b)          V = max Q
        b = 2 sqrt(var_n(W') iota / n) + 2 sqrt(var_m(V' - W') iota / m)
            + 5 H (iota / n + iota / m + (iota / n)^0.75 + (iota / m)^0.75)

    Q starts at H - t + 1 and W at H. A state's W is set to its V once, at its N0-th visit. The paper takes the reward
    as known; here r = r_hat + sqrt(iota / 2n). Both bonuses and their constants are recalled, not checked.

    Args:
        delta: The paper's p, the probability with which each one of its events may fail. Its Proposition 4 fails
            with probability 4 T (H^2 T^3 + 3) p, so the usual values give no guarantee, and results say so.
        bonus_scale: As for `Euler`. Ties go to the lowest index.
        reference_visits: N0. By default it is the paper's S A H^6 iota, with 1 for the constant that it leaves open.
    """

    name = "ucb_advantage"

    reference_visits: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reference_visits is not None:
            self._set(reference_visits=checks.real("reference_visits", self.reference_visits, least=1, most=1e30))

    def caveat(self) -> str:
        if self.bonus_scale < 1 or self.reference_visits is not None:
            return NO_GUARANTEE
        return f"{NO_GUARANTEE}: delta is for one event"

    def first_entries(self, steps_left: Array, setting: Setting) -> _Entries:
        stage = _Stage(jnp.int32(0), Sum.zeros(()), Spread.zeros(()))
        return _Entries(jnp.int32(0), Sum.zeros(()), Spread.zeros(()), stage, jnp.int32(setting.horizon), steps_left)

    def at_visit(self, entries: _Entries, visit: Visit, setting: Setting) -> _Entries:
        horizon, iota, old = setting.horizon, self._log(2), entries.stage
        n, m = (entries.visits + 1).astype(float), (old.visits + 1).astype(float)
        onward = jnp.where(visit.is_last, visit.next_value, setting.discount * visit.next_kept.reference)
        reward, reference = entries.reward.with_sample(visit.reward, n), entries.reference.with_sample(onward, n)
        value = old.value.with_sample(visit.next_value, m)
        advantage = old.advantage.with_sample(visit.next_value - onward, m)

        def width(spread: Spread, count: Array) -> Array:
            rate = iota / count
            lower_order = 5 * setting.value_range * (rate + jnp.sqrt(rate * jnp.sqrt(rate)))
            return 2 * jnp.sqrt(spread.variance(count) * rate) + lower_order

        plain = value.value + self.bonus_scale * 2 * setting.value_range * jnp.sqrt(iota / m)
        split = reference.mean.value + advantage.mean.value
        split += self.bonus_scale * (width(reference, n) + width(advantage, m))
        q = reward.value + self.bonus_scale * jnp.sqrt(iota / (2 * n)) + jnp.minimum(plain, split)

        over = old.visits + 1 == entries.length
        stage = jax.tree.map(lambda part: jnp.where(over, 0, part), _Stage(old.visits + 1, value, advantage))
        longer = entries.length + ((m + 0.5) / horizon).astype(jnp.int32)  # the half keeps rounding off the floor
        q = jnp.where(over, jnp.minimum(entries.q, q), entries.q)
        return _Entries(entries.visits + 1, reward, reference, stage, jnp.where(over, longer, entries.length), q)

    def first_kept(self, steps_left: Array, setting: Setting) -> _Kept:
        return _Kept(jnp.int32(0), cap_of("horizon", steps_left, setting))

    def kept_after_visit(self, kept: _Kept, best: Array, setting: Setting) -> _Kept:
        paper = float(setting.states * setting.actions * setting.horizon**6) * self._log(2)
        due = paper if self.reference_visits is None else self.reference_visits
        return _Kept(kept.visits + 1, jnp.where((kept.visits < due) & (kept.visits + 1 >= due), best, kept.reference))

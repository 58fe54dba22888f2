"""Model-free agents, which update one action value at each step that they play."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from euler_jax import checks
from euler_jax.agents.base import Setting
from euler_jax.agents.empirical import KahanSum, RunningVariance
from euler_jax.agents.options import CAPS, MOST_SAMPLES, NO_GUARANTEE, ChosenBonus, Optimist, cap_of, simplified_bonus
from euler_jax.agents.visits import Visit, VisitAgent


class _QEntries(NamedTuple):
    visits: Array
    estimate: KahanSum
    targets: RunningVariance
    q: Array


class QLearning(ChosenBonus, VisitAgent):
    """Model-free optimism: one update of Q for each step played.

    Jin, Allen-Zhu, Bubeck and Jordan, "Is Q-learning provably efficient?", NeurIPS 2018.

    At the n-th visit of a pair at step t, with alpha = (H + 1) / (H + n) and iota = ln(S A T / delta):

        Q = (1 - alpha) Q + alpha (r + V_{t+1}(s') + b_n)          V = min(cap, max Q)
        "hoeffding":   b_n = sqrt(H^3 iota / n)
        "bernstein":   b_n = (beta_n - (1 - alpha) beta_{n-1}) / (2 alpha), with v the variance of the V(s') seen:
                       beta_n = min(sqrt(H (v + H) iota / n) + sqrt(H^7 S A) iota / n, sqrt(H^3 iota / n))
        "simplified":  b_n = 0, and `UCBVI`'s simplified bonus is added outside the average (OptQL in the UCBMQ paper)

    The paper gives no values for the constants in front of its bonuses. Here they are `bonus_scale`.

    Ties go to the lowest index.

    Args:
        delta: The probability with which the guarantee may fail.
        bonus_scale: A factor on the bonus. Below 1 it gives up the guarantee.
        bonus: "hoeffding", "bernstein" or "simplified".
        cap: Q starts at, and V is at most, the "steps_left", or the "horizon" as in the paper.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.QLearning(bonus="bernstein").label
        'q_learning(bonus=bernstein)'
    """

    name = "q_learning"

    cap: str = "steps_left"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_bonus(("hoeffding", "bernstein", "simplified"))
        checks.choice("cap", self.cap, CAPS)

    def first_entries(self, steps_left: Array, setting: Setting) -> _QEntries:
        return _QEntries(
            jnp.int32(0), KahanSum.zeros(()), RunningVariance.zeros(()), cap_of(self.cap, steps_left, setting)
        )

    def at_visit(self, entries: _QEntries, visit: Visit, setting: Setting) -> _QEntries:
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
        return _QEntries(entries.visits + 1, estimate, targets, estimate.value + self.bonus_scale * outside)

    def state_value(self, best: Array, kept: None, steps_left: Array, setting: Setting) -> Array:
        return jnp.minimum(best, cap_of(self.cap, steps_left, setting))


class _MomentumEntries(NamedTuple):
    visits: Array
    estimate: KahanSum
    bias: KahanSum  # B
    targets: RunningVariance
    correction: KahanSum
    q: Array


class UCBMQ(ChosenBonus, VisitAgent):
    """Q-learning with a step of 1 / n, and a momentum that corrects the bias of old targets.

    Menard, Domingues, Shang and Valko, "UCB momentum Q-learning: correcting the bias without forgetting", ICML 2021.
    The paper takes rewards as known, and starts U, B and an unvisited pair's bonus at H.

    At the n-th visit of a pair at step t, with U the next step's values, alpha = 1 / n and
    gamma = H (n - 1) / (n (H + n)):

        Q      = (1 - alpha) Q + alpha (r + U(s')) + gamma (U(s') - B(s'))
        U_t(s) = clip(max (Q + b), 0, U_t(s))
        B      = (alpha + gamma) U + (1 - alpha - gamma) B
        "bernstein":  b = 2 sqrt(v zeta / n) + 53 H^3 zeta ln(K) / n + C / (H ln(K) n)

    Here zeta = ln(32 e H S A (2K + 1) / delta), v is the variance of the U(s') seen, and C sums
    n gamma (B(s') - U(s')) over the visits. Q + b, U and B start at H - t + 1. B has a number for each successor.

    Ties go to the lowest index.

    Args:
        delta: The probability with which the guarantee may fail.
        bonus_scale: A factor on the bonus. Below 1 it gives up the guarantee.
        bonus: The theorem's, "bernstein", or that of the paper's experiments, "simplified" (see `UCBVI`).

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.UCBMQ(bonus="simplified").caveat()
        'no guarantee'
    """

    bonus: str = "bernstein"

    by_successor = ("bias",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_bonus(("bernstein", "simplified"))

    def first_entries(self, steps_left: Array, setting: Setting) -> _MomentumEntries:
        zero = KahanSum.zeros(())
        return _MomentumEntries(jnp.int32(0), zero, zero.add(steps_left), RunningVariance.zeros(()), zero, steps_left)

    def at_visit(self, entries: _MomentumEntries, visit: Visit, setting: Setting) -> _MomentumEntries:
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
        return _MomentumEntries(entries.visits + 1, estimate, bias, targets, correction, q)

    def first_kept(self, steps_left: Array, setting: Setting) -> Array:
        """Return the first value of U."""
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


class _Stage(NamedTuple):
    """The statistics that UCB-Advantage forgets when a stage ends."""

    visits: Array
    value: KahanSum  # the mean of V'
    advantage: RunningVariance  # of V' - W'


class _AdvantageEntries(NamedTuple):
    visits: Array
    reward: KahanSum  # the mean
    reference: RunningVariance  # of W'
    stage: _Stage
    length: Array  # of the stage under way
    q: Array


class _Kept(NamedTuple):
    visits: Array
    reference: Array


class UCBAdvantage(Optimist, VisitAgent):
    """Q-learning in stages, on the advantage of the next value V' over a reference W' that settles early.

    Zhang, Zhou and Ji, "Almost optimal model-free reinforcement learning via reference-advantage decomposition",
    NeurIPS 2020.

    A pair's stages have lengths e_1 = H and e_{i+1} = floor((1 + 1 / H) e_i), and Q changes only when one ends. With
    n visits in all, m in that stage, and iota = ln(2 / delta):

        Q = min(Q,  r + mean_m(V') + 2 H sqrt(iota / m),  r + mean_n(W') + mean_m(V' - W') + b)          V = max Q
        b = 2 sqrt(var_n(W') iota / n) + 2 sqrt(var_m(V' - W') iota / m)
            + 5 H (iota / n + iota / m + (iota / n)^0.75 + (iota / m)^0.75)

    Q starts at H - t + 1 and W at H. A state's W is set to its V once, at its N0-th visit. The paper takes the reward
    as known; here r = r_hat + sqrt(iota / 2n). Both bonuses and their constants are recalled, not checked.

    Ties go to the lowest index.

    Args:
        delta: The paper's p, the probability with which each one of its events may fail. Its Proposition 4 fails
            with probability 4 T (H^2 T^3 + 3) p, so the usual values give no guarantee, and results say so.
        bonus_scale: A factor on the bonus. Below 1 it gives up the guarantee.
        reference_visits: N0. By default it is the paper's S A H^6 iota, with 1 for the constant that it leaves open.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.UCBAdvantage().caveat()
        'no guarantee: delta is for one event'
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

    def first_entries(self, steps_left: Array, setting: Setting) -> _AdvantageEntries:
        stage = _Stage(jnp.int32(0), KahanSum.zeros(()), RunningVariance.zeros(()))
        return _AdvantageEntries(
            jnp.int32(0), KahanSum.zeros(()), RunningVariance.zeros(()), stage, jnp.int32(setting.horizon), steps_left
        )

    def at_visit(self, entries: _AdvantageEntries, visit: Visit, setting: Setting) -> _AdvantageEntries:
        horizon, iota, old = setting.horizon, self._log(2), entries.stage
        n, m = (entries.visits + 1).astype(float), (old.visits + 1).astype(float)
        onward = jnp.where(visit.is_last, visit.next_value, setting.discount * visit.next_kept.reference)
        reward, reference = entries.reward.with_sample(visit.reward, n), entries.reference.with_sample(onward, n)
        value = old.value.with_sample(visit.next_value, m)
        advantage = old.advantage.with_sample(visit.next_value - onward, m)

        def width(spread: RunningVariance, count: Array) -> Array:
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
        return _AdvantageEntries(
            entries.visits + 1, reward, reference, stage, jnp.where(over, longer, entries.length), q
        )

    def first_kept(self, steps_left: Array, setting: Setting) -> _Kept:
        return _Kept(jnp.int32(0), cap_of("horizon", steps_left, setting))

    def kept_after_visit(self, kept: _Kept, best: Array, setting: Setting) -> _Kept:
        paper = float(setting.states * setting.actions * setting.horizon**6) * self._log(2)
        due = paper if self.reference_visits is None else self.reference_visits
        return _Kept(kept.visits + 1, jnp.where((kept.visits < due) & (kept.visits + 1 >= due), best, kept.reference))


class _EnsembleEntries(NamedTuple):
    visits: Array
    ensemble: KahanSum
    q: Array


class RandQL(VisitAgent):
    """Q-learning with no bonus: an ensemble learns at random rates, and its best member is played.

    Tiapkin et al., "Model-free posterior sampling via learning rate randomization", NeurIPS 2023.

    Q and its J copies start at c = H - t + 1. At the n-th visit, with m = n + kappa n0, each copy draws its own:

        u ~ Beta(m, n0),   w ~ Beta((H + 1) / kappa, m / kappa)
        Q_j = (1 - w) Q_j + w (u (r + V') + (1 - u) c)          Q = min(Q, max Q_j)          V = min(c, max Q)

    The defaults are those of the paper's experiments, for which it has no guarantee. Ties go to the lowest index.

    Args:
        copies: J.
        inflation: kappa.
        prior_visits: n0. By default it is 1 / S.

    Example:
        >>> import euler_jax as ej
        >>> ej.agents.RandQL(copies=4).label
        'rand_ql(copies=4)'
    """

    name = "rand_ql"

    copies: int = 10
    inflation: float = 1.0
    prior_visits: float | None = None

    by_copy = ("ensemble",)
    has_upper = False
    knows_discount = True

    def __post_init__(self) -> None:
        self._set(copies=checks.whole("copies", self.copies, most=MOST_SAMPLES))
        checks.option("inflation", self.inflation, least=1e-6, most=1e6)
        if self.prior_visits is not None:
            self._set(prior_visits=checks.real("prior_visits", self.prior_visits, least=1e-6, most=1e9))

    def caveat(self) -> str:
        return NO_GUARANTEE

    def first_entries(self, steps_left: Array, setting: Setting) -> _EnsembleEntries:
        return _EnsembleEntries(jnp.int32(0), KahanSum.zeros(()).add(steps_left), steps_left)

    def at_visit(self, entries: _EnsembleEntries, visit: Visit, setting: Setting) -> _EnsembleEntries:
        prior = 1 / setting.states if self.prior_visits is None else self.prior_visits
        weight, seen = (entries.visits + 1).astype(float) + self.inflation * prior, visit.reward + visit.next_value
        target = seen + visit.beta(prior, weight) * (visit.steps_left - seen)  # 1 - u keeps its digits when it is small
        rate = visit.beta((setting.horizon + 1) / self.inflation, weight / self.inflation)
        ensemble = entries.ensemble.add(rate * (target - entries.ensemble.value))
        return _EnsembleEntries(entries.visits + 1, ensemble, jnp.minimum(entries.q, visit.highest(ensemble.value)))

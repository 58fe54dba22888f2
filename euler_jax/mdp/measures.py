"""How hard a model is, by the quantities in the bounds of Zanette and Brunskill (2019)."""

import math
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike, NDArray

from euler_jax import checks
from euler_jax.mdp.model import MDP, require_mdp
from euler_jax.mdp.outcomes import Outcomes
from euler_jax.mdp.played import as_played, played_range, weights
from euler_jax.mdp.solution import induction

# Each term's source in the paper, and its formula. T = K H.
TERMS = {
    "variance": ("Theorem 1, eq. 3", "sqrt(Q* S A T)"),
    "return": ("Theorem 1, eq. 4", "sqrt(G^2 S A T / H)"),
    "worst_case": ("Corollary 1.1", "sqrt(H S A T)"),
    "successor_range": ("Corollary 1.2", "sqrt((1 + Phi^2) S A T)"),
    "lower_order": ("added to each", "S^1.5 A H^2 (sqrt(S) + sqrt(H))"),
    "theorem": ("Theorem 1", "min(eq. 3, eq. 4) + lower order"),
    "deterministic": ("Proposition 1", "S A H^2"),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Measures:
    """Hardness over a set of states and steps (s, t), with every available action, in the model's own reward units.

    Attributes:
        q_star: Q*, the largest Var R(s, a) + Var V*_{t+1}(s') (equation 1).
        reward_variance: The largest Var R(s, a).
        max_return: G, the most that the H steps of an episode can pay, under any policy and luck (Definition 1).
            It is infinite under Gaussian noise.
        successor_range: Phi, the largest range of V*_{t+1} over the successors of one pair (equation 15).
        value_range: The largest range of V*_t over states, at one step.
        min_gap: The least positive V*_t(s) - Q*_t(s, a); infinite if every action is optimal.
        max_gap: The largest.
        deterministic: Whether each pair has one successor and one reward.
    """

    q_star: float
    reward_variance: float
    max_return: float
    successor_range: float
    value_range: float
    min_gap: float
    max_gap: float
    deterministic: bool
    _mdp: MDP = field(repr=False)
    _counted: Bool[np.ndarray, "horizon states"] = field(repr=False)

    @cached_property
    def gaps(self) -> Float[np.ndarray, "horizon states actions"]:
        """Every V*_t(s) - Q*_t(s, a): NaN where (s, t) is outside the set, and infinite where a is unavailable."""
        mdp = self._mdp
        checks.memory("the table of gaps", 8 * self._counted.size * mdp.actions, "use min_gap and max_gap")
        table = np.empty((mdp.horizon, mdp.states, mdp.actions))
        for step, _, gaps in induction(mdp, mdp.outcomes.reward):
            table[step] = np.where(self._counted[step, :, None], gaps, np.nan)
        return table

    def terms(self, episodes: ArrayLike) -> dict[str, NDArray[np.float64]]:
        """The terms of the regret bounds after K episodes. They are shapes: constants and logarithms are left out.

        The paper takes rewards in [0, 1], so each term is worked out in those units and then scaled as regret is.
        Corollary 1.2 prints Phi where its proof gives sqrt(1 + Phi^2); a noisy bandit has Phi = 0 and some regret.
        Where agents learn each step apart, the H S A triples take the place of the S A pairs.

        Returns:
            "variance" and "return" (the leading terms of Theorem 1), "worst_case" (Corollary 1.1), "successor_range"
            (Corollary 1.2), "lower_order" (which each of those four is added to), "theorem" (all of Theorem 1) and,
            only for a deterministic model, "deterministic" (Proposition 1). Each has the shape of `episodes`.
        """
        count = checks.floats("episodes", episodes)
        checks.entries("episodes", count, np.isfinite(count) & (count >= 0), "it must be a finite number, at least 0")
        mdp = self._mdp
        states, horizon, bounds = mdp.states, mdp.horizon, played_range(mdp)
        pairs, low, span = states * mdp.actions * (horizon if learnt_by_step(mdp) else 1), bounds.low, bounds.span
        root, flat = np.sqrt(pairs * horizon * count), np.full(count.shape, float(pairs * horizon**2))
        terms = {
            "variance": math.sqrt(self.q_star) / span * root,
            "return": np.where(root > 0, max(self.max_return - horizon * low, 0), 0) / span / math.sqrt(horizon) * root,
            "worst_case": math.sqrt(horizon) * root,
            "successor_range": math.hypot(1, self.successor_range / span) * root,
            "lower_order": math.sqrt(states) * (math.sqrt(states) + math.sqrt(horizon)) * flat,
        }
        terms["theorem"] = np.minimum(terms["variance"], terms["return"]) + terms["lower_order"]
        if self.deterministic:
            terms["deterministic"] = flat
        return {name: span * term for name, term in terms.items()}


@dataclass(frozen=True, eq=False, kw_only=True)
class Hardness(Measures):
    """`Measures` over all (s, t), as the paper defines them.

    Attributes:
        reachable: The same over the (s, t) that some policy can reach from the start.
    """

    reachable: Measures


def hardness(mdp: MDP) -> Hardness:
    """Measure a model exactly, in float64: over all states and steps, and over those that can be reached."""
    require_mdp("hardness", mdp)
    checks.memory("the table of reachable states", mdp.horizon * mdp.states, "use a shorter horizon or fewer states")
    if mdp.terminal_reward is not None:
        mdp = as_played(mdp)
    reached, weight = reachable_states(mdp), weights(mdp)
    sets = np.broadcast_to(True, reached.shape), reached
    noise = np.broadcast_to(np.square(0.0 if mdp.reward_sd is None else mdp.reward_sd), mdp.horizon)

    @lru_cache(1)
    def tables(layer: int) -> tuple[Any, ...]:
        outcomes, _ = mdp.outcomes.layer(layer)
        variance = _reward_variance(mdp, outcomes)
        branches = (np.diff(outcomes.offsets) > 1).reshape(mdp.states, -1).any(axis=1)
        return outcomes, variance, variance.max(axis=1), _best_reward(mdp, outcomes), branches

    # An unavailable pair copies an available one, so only its gap has to be left out.
    peaks = np.full((len(sets), 7), -np.inf)
    following = returns = np.zeros(mdp.states)
    for step, values, gaps in induction(mdp, mdp.outcomes.reward):
        outcomes, reward_variance, noisiest, best_reward, branches = tables(step % mdp.outcomes.layers)
        reward_variance, noisiest = (weight[step] ** 2 * (each + noise[step]) for each in (reward_variance, noisiest))
        gaps = gaps if mdp.available is None else np.where(np.isinf(gaps), 0, gaps)
        variance, spread = _dispersion(outcomes, following[outcomes.successor])
        by_state = (reward_variance + variance, spread, gaps, np.where(gaps > 0, -gaps, -np.inf))
        for peak, counted in zip(peaks, sets, strict=True):
            here = counted[step]
            now = [quantity.max(where=here[:, None], initial=-np.inf) for quantity in by_state]
            np.maximum(peak, [*now, np.ptp(values[here]), noisiest[here].max(), branches[here].any()], out=peak)
        best_reward = best_reward if mdp.discount == 1 else weight[step] * best_reward
        returns = outcomes.reduce(np.maximum, best_reward + returns[outcomes.successor]).max(axis=1)
        following = values

    def measured(peak: list[float], counted: NDArray[np.bool_]) -> dict:
        q_star, successor_range, max_gap, negative_min_gap, value_range, largest_reward_variance, branches = peak
        return {
            "q_star": q_star,
            "reward_variance": largest_reward_variance,
            "max_return": math.inf if noise.any() else float(returns[counted[0]].max()),
            "successor_range": successor_range,
            "value_range": value_range,
            "min_gap": -negative_min_gap,
            "max_gap": max_gap,
            "deterministic": not (branches or largest_reward_variance),
            "_mdp": mdp,
            "_counted": counted,
        }

    everywhere, reachable = map(measured, peaks.tolist(), sets)
    return Hardness(**everywhere, reachable=Measures(**reachable))


def learnt_by_step(mdp: MDP) -> bool:
    """Whether the model that agents play is stage-dependent."""
    return mdp.horizon > 1 and (mdp.stage_dependent or mdp.discount < 1 or mdp.terminal_reward is not None)


def reachable_states(mdp: MDP) -> Bool[np.ndarray, "horizon states"]:
    """Whether some policy is in a state at a step with positive probability, however small."""

    @lru_cache(1)
    def leads_to(layer: int) -> Any:
        outcomes, _ = mdp.outcomes.layer(layer)
        return outcomes.matrix(np.ones(len(outcomes.successor))).T

    reached = np.empty((mdp.horizon, mdp.states), bool)
    reached[0] = mdp.start > 0
    for step in range(1, mdp.horizon):
        reached[step] = leads_to((step - 1) % mdp.outcomes.layers) @ np.repeat(reached[step - 1], mdp.actions) > 0
    return reached


def _dispersion(
    outcomes: Outcomes, values: Float[np.ndarray, " outcomes"]
) -> tuple[Float[np.ndarray, "states actions"], Float[np.ndarray, "states actions"]]:
    """Each pair's variance and range of a quantity. Measuring from its least value makes a constant give exactly 0."""
    above = values - outcomes.reduce(np.minimum, values).ravel()[outcomes.pair]
    centred = above - outcomes.expect(above).ravel()[outcomes.pair]
    return outcomes.expect(centred**2), outcomes.reduce(np.maximum, above)


def _reward_variance(mdp: MDP, outcomes: Outcomes) -> Float[np.ndarray, "states actions"]:
    """Var R(s, a) in one layer, from the successor and from a coin. Gaussian noise adds to it."""
    if mdp.reward_noise != "bernoulli":
        return _dispersion(outcomes, outcomes.reward)[0]
    share = mdp.reward_range.rescale(outcomes.reward)
    return mdp.reward_range.span**2 * outcomes.expect(share) * outcomes.expect(1 - share)


def _best_reward(mdp: MDP, outcomes: Outcomes) -> Float[np.ndarray, " outcomes"]:
    """The most that each outcome of one layer can pay, before any Gaussian noise."""
    low, high = mdp.reward_range
    return np.where(outcomes.reward > low, high, low) if mdp.reward_noise == "bernoulli" else outcomes.reward

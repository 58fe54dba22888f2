"""Measure how hard a model is, by its gaps and the quantities in the bounds of Zanette and Brunskill (2019)."""

import math
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Generic, overload

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike, NDArray

from euler_jax import checks
from euler_jax.mdp.batch import MDPBatch, stacked
from euler_jax.mdp.model import MDP
from euler_jax.mdp.outcomes import Outcomes
from euler_jax.mdp.settings import RewardRange
from euler_jax.mdp.solution import Number, induction, max_over_actions, reachable_states
from euler_jax.mdp.stack import Stack

# Each term's source, and its formula. T = K H. A source without an author is Zanette and Brunskill (2019).
TERMS = {
    "variance": ("Theorem 1, eq. 3", "sqrt(Q* S A T)"),
    "return": ("Theorem 1, eq. 4", "sqrt(G^2 S A T / H)"),
    "worst_case": ("Corollary 1.1", "sqrt(H S A T)"),
    "successor_range": ("Corollary 1.2", "sqrt((1 + Phi^2) S A T)"),
    "lower_order": ("added to each", "S^1.5 A H^2 (sqrt(S) + sqrt(H))"),
    "theorem": ("Theorem 1", "min(eq. 3, eq. 4) + lower order"),
    "deterministic": ("Proposition 1", "S A H^2"),
    "inverse_gaps": ("reachable gaps", "sum(1 / gap) ln K"),
    "gap_dependent": ("Simchowitz and Jamieson, recalled", "(sum(H^3 / gap) + ...) ln(M T / delta)"),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class Measures(Generic[Number]):
    """Hardness over a set of states and steps (s, t), with every available action, in the model's own reward units.

    Rewards and values are as seen from step 0, so those of step t are weighed by discount^t. V* after the last step
    is the terminal reward. For a batch, each field is an array with an entry for each model.

    Attributes:
        q_star: Q*, the largest Var R(s, a) + Var V*_{t+1}(s') (equation 1).
        reward_variance: The largest Var R(s, a).
        max_return: G, the most that an episode can pay, under any policy and any luck (Definition 1). It is infinite
            under Gaussian noise.
        successor_range: Phi, the largest range of V*_{t+1} over the successors of one pair (equation 15).
        value_range: The largest range of V*_t over states, at one step.
        min_gap: The least positive V*_t(s) - Q*_t(s, a). It is infinite if every action is optimal.
        max_gap: The largest V*_t(s) - Q*_t(s, a).
        deterministic: Whether each pair has one successor and one reward.
    """

    q_star: Number
    reward_variance: Number
    max_return: Number
    successor_range: Number
    value_range: Number
    min_gap: Number
    max_gap: Number
    deterministic: Any
    _mdp: MDP | MDPBatch = field(repr=False)
    _reachable_only: bool = field(repr=False)

    @cached_property
    def gaps(self) -> Float[np.ndarray, "*models horizon states actions"]:
        """Every V*_t(s) - Q*_t(s, a): NaN where (s, t) is outside the set, and infinite where a is unavailable."""
        models = stacked("gaps", self._mdp)
        shape = len(models), models.horizon, models.states, models.actions
        checks.memory("the table of gaps", 8 * math.prod(shape), "use min_gap and max_gap")
        table = np.empty(shape)
        for members, chunk in models.chunks():
            weights = chunk.weights[..., None, None]
            for step, _, gaps in induction(chunk):
                table[members, step] = np.multiply(weights[:, step], gaps, out=gaps, where=gaps < np.inf)
            if self._reachable_only:
                table[members][~reachable_states(chunk)] = np.nan
        return table[0] if isinstance(self._mdp, MDP) else table

    def terms(self, episodes: ArrayLike, *, delta: float = 0.05) -> dict[str, NDArray[np.float64]]:
        """Compute the terms of the regret bounds after K episodes. They are shapes, with no constants.

        The papers take rewards in [0, 1], so each term is worked out in those units and then scaled as regret is.
        Corollary 1.2 prints Phi where its proof gives sqrt(1 + Phi^2); a noisy bandit has Phi = 0 and some regret.
        On a stage-dependent model, the H S A triples take the place of the S A pairs. With a discount or a terminal
        reward, the range of the return takes the place of H where H is a range.

        Args:
            episodes: K, as a number or an array.
            delta: The failure probability in the logarithm of "gap_dependent".

        Returns:
            Arrays with the shape of `episodes`, after a leading axis for a batch. "variance" and "return" are the
            leading terms of Theorem 1, "worst_case" is Corollary 1.1 and "successor_range" is Corollary 1.2. Each of
            those four is added to "lower_order", and "theorem" is all of Theorem 1. "deterministic" (Proposition 1) is
            there only for a deterministic model, and is NaN for the other members of its batch. "inverse_gaps" and
            "gap_dependent" are always over reachable pairs, and are the only terms that keep their logarithms. The
            second is Corollary 2.1 of Simchowitz and Jamieson (2019), as recalled and not checked against the paper.

        Example:
            >>> import euler_jax as ej
            >>> ej.hardness(ej.envs.fork(actions=3, horizon=4)).terms([1, 100])["worst_case"]
            array([ 12., 120.])
        """
        count = checks.floats("episodes", episodes)
        checks.entries("episodes", count, np.isfinite(count) & (count >= 0), "it must be a finite number, at least 0")
        delta = checks.real("delta", delta, least=0, most=1, strict=True)
        models = stacked("terms", self._mdp)

        def by_model(values: Any) -> NDArray[Any]:
            return np.reshape(values, (-1,) + (1,) * count.ndim)

        states, horizon = models.states, models.horizon
        pairs = states * models.actions * models.outcomes.layers
        span = by_model(models.span)
        return_range = by_model(models.value_ranges[:, 0])
        return_above_least = np.maximum(by_model(self.max_return - models.least_values[:, 0]), 0)
        root = np.sqrt(pairs * horizon * count)
        flat = pairs * horizon * return_range * np.ones(count.shape)
        terms = {
            "variance": np.sqrt(by_model(self.q_star)) / span * root,
            "return": np.where(root > 0, return_above_least, 0) / span / math.sqrt(horizon) * root,
            "worst_case": return_range / math.sqrt(horizon) * root,
            "successor_range": np.hypot(1, by_model(self.successor_range) / span) * root,
            "lower_order": math.sqrt(states) * (math.sqrt(states) + math.sqrt(horizon)) * flat,
        }
        terms["theorem"] = np.minimum(terms["variance"], terms["return"]) + terms["lower_order"]
        if np.any(self.deterministic):
            terms["deterministic"] = np.where(by_model(self.deterministic), flat, np.nan)
        inverse_gaps, gap_dependent = map(by_model, self._gap_factors)
        events = (pairs * horizon) ** 2 * float(horizon) * count / delta
        terms["inverse_gaps"] = inverse_gaps * np.log(np.maximum(count, 1))
        terms["gap_dependent"] = gap_dependent * np.log(np.maximum(events, 1))
        member = 0 if isinstance(self._mdp, MDP) else slice(None)
        return {name: (span * term)[member] for name, term in terms.items()}

    @cached_property
    def _gap_factors(self) -> Float[np.ndarray, "2 models"]:
        return np.hstack([_gap_factors(chunk) for _, chunk in stacked("terms", self._mdp).chunks()])


@dataclass(frozen=True, eq=False, kw_only=True)
class Hardness(Measures[Number]):
    """`Measures` over all (s, t), as the paper defines them.

    Attributes:
        reachable: The same over the (s, t) that some policy can reach from the start.

    Example:
        >>> import euler_jax as ej
        >>> hard = ej.hardness(ej.envs.chain(states=10))
        >>> hard.max_return, hard.reachable.max_return
        (10.0, 1.0)
    """

    reachable: Measures[Number]


@overload
def hardness(mdp: MDP) -> Hardness[float]: ...
@overload
def hardness(mdp: MDPBatch) -> Hardness[NDArray[np.float64]]: ...
def hardness(mdp: MDP | MDPBatch) -> Hardness[Any]:
    """Measure the quantities that regret bounds depend on, exactly and in float64.

    Args:
        mdp: A model, or a batch of models.

    Returns:
        The measures over all states and steps and, as `reachable`, over those that some policy can reach.

    Example:
        >>> import euler_jax as ej
        >>> hard = ej.hardness(ej.envs.chain(states=10))
        >>> round(hard.q_star, 4), round(hard.reachable.q_star, 4)
        (0.4429, 0.09)
    """
    models = stacked("hardness", mdp)
    size = models.horizon * models.states
    checks.memory("the table of reachable states", size, "use a shorter horizon or fewer states")
    measured = [_measure(chunk) for _, chunk in models.chunks()]
    joined = {name: np.hstack([part[name] for part in measured]) for name in measured[0]}

    def fields(row: int) -> dict[str, Any]:
        own = {name: both[row].item() if isinstance(mdp, MDP) else both[row] for name, both in joined.items()}
        return own | {"_mdp": mdp, "_reachable_only": bool(row)}

    return Hardness(**fields(0), reachable=Measures(**fields(1)))


def _measure(models: Stack) -> dict[str, NDArray[Any]]:
    """Return each field of `Measures` as an array [2, models]: over all (s, t), and over the reachable ones."""
    reached = reachable_states(models)
    weights = models.weights[..., None]
    noise_variance = np.square(models.reward_sd)[:, None, None]

    @lru_cache(1)
    def tables(layer: int) -> tuple[Any, ...]:
        outcomes, _ = models.outcomes.layer(layer)
        variance, best_reward = _reward_variance_and_maximum(models, outcomes)
        variance = variance + noise_variance
        is_random = (np.diff(outcomes.offsets).reshape(outcomes.shape) > 1) | (variance > 0)
        return outcomes, variance, max_over_actions(variance), best_reward, max_over_actions(is_random)

    # An unavailable pair copies an available one, so only its gap has to be left out.
    peaks = np.full((7, 2, len(models)), -np.inf)
    following = returns = models.terminal_reward
    for step, values, gaps in induction(models):
        outcomes, reward_variance, noisiest, best_reward, is_random = tables(step % models.outcomes.layers)
        weight, next_weight = weights[:, step], weights[:, step + 1]
        gaps = weight[..., None] * np.where(np.isinf(gaps), 0, gaps)
        value_variance, spread = _dispersion(outcomes, (next_weight * following).ravel()[outcomes.target])
        by_state = np.stack(
            [
                max_over_actions(weight[..., None] ** 2 * reward_variance + value_variance),
                weight**2 * noisiest,
                max_over_actions(spread),
                max_over_actions(gaps),
                max_over_actions(np.where(gaps > 0, -gaps, -np.inf)),
                is_random,
                weight * values,
                -weight * values,
            ]
        )
        now = np.stack([by_state, np.where(reached[:, step], by_state, -np.inf)], axis=1).max(axis=-1)
        now[-2] += now[-1]  # the greatest value less the least
        peaks = np.maximum(peaks, now[:-1])
        onward = (models.discount[:, None] * returns).ravel()[outcomes.target]
        returns = max_over_actions(outcomes.reduce(np.maximum, best_reward + onward))
        following = values

    q_star, reward_variance, successor_range, max_gap, negative_min_gap, is_random, value_range = peaks
    max_return = np.stack([returns, np.where(reached[:, 0], returns, -np.inf)]).max(axis=-1)
    return {
        "q_star": q_star,
        "reward_variance": reward_variance,
        "max_return": np.where(models.reward_sd > 0, np.inf, max_return),
        "successor_range": successor_range,
        "value_range": value_range,
        "min_gap": -negative_min_gap,
        "max_gap": max_gap,
        "deterministic": is_random == 0,
    }


def _gap_factors(models: Stack) -> Float[np.ndarray, "2 models"]:
    """Return what multiplies the logarithm in "inverse_gaps" and in "gap_dependent", for rewards in [0, 1].

    An agent must resolve a gap in the units of its own step, and each mistake then costs discount^t times that gap.
    """
    reached = reachable_states(models)
    horizon, weights = models.horizon, models.weights
    inverse_gaps = np.zeros(len(models))
    smallest = np.full(len(models), np.inf)
    # Each pair's least gap over the steps. It stays infinite for a pair that can never be played.
    least = np.full((len(models), models.outcomes.layers, models.states * models.actions), np.inf)
    for step, _, gaps in induction(models):
        gaps = np.where(reached[:, step, :, None], gaps, np.inf).reshape(len(models), -1) / models.span[:, None]
        positive = np.where(gaps > 0, gaps, np.inf)
        inverse_gaps += (weights[:, step, None] / positive).sum(axis=1)
        smallest = np.minimum(smallest, positive.min(axis=1))
        layer = least[:, step % models.outcomes.layers]
        np.minimum(layer, gaps, out=layer)

    least = least.reshape(len(models), -1)
    pairs = least.shape[1]
    # A pair that is optimal at some step counts with the smallest gap of all.
    leading = horizon**3 * (1 / np.where(least > 0, least, smallest[:, None])).sum(axis=1)
    logarithm = np.log(np.maximum(float(pairs * horizon) ** 2 * horizon / smallest, 1))
    return np.stack([inverse_gaps, leading + float(horizon**4 * pairs * max(models.states, horizon)) * logarithm])


def _dispersion(outcomes: Outcomes, values: Float[np.ndarray, " outcomes"]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return each pair's variance and range of a quantity. Measuring from its least value makes a constant give 0."""
    above = values - outcomes.reduce(np.minimum, values).ravel()[outcomes.pair]
    centred = above - outcomes.expect(above).ravel()[outcomes.pair]
    return outcomes.expect(centred**2), outcomes.reduce(np.maximum, above)


def _reward_variance_and_maximum(models: Stack, outcomes: Outcomes) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return Var R(s, a) in one layer, and the most that each of its outcomes can pay, before any Gaussian noise."""
    if models.reward_noise != "bernoulli":
        return _dispersion(outcomes, outcomes.reward)[0], outcomes.reward
    ranges = RewardRange(outcomes.per_outcome(models.low), outcomes.per_outcome(models.high))
    share = ranges.rescale(outcomes.reward)
    variance = models.span[:, None, None] ** 2 * outcomes.expect(share) * outcomes.expect(1 - share)
    return variance, np.where(outcomes.reward > ranges.low, ranges.high, ranges.low)

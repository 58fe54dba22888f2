"""Families of random MDPs, in which `seed` picks the instance."""

import numpy as np
from jaxtyping import Int

from euler_jax import checks
from euler_jax.envs.catalogue import family
from euler_jax.envs.parts import generator, tabled
from euler_jax.mdp import MDP
from euler_jax.mdp.model import assemble
from euler_jax.mdp.outcomes import check_size


@family
def garnet(
    states: int = 50,
    actions: int = 4,
    branching: int = 5,
    horizon: int = 20,
    *,
    rewarded: float = 1.0,
    reward_noise: str = "none",
    reward_sd: float | None = None,
    seed: int = 0,
) -> MDP:
    """A Garnet (Archibald, McKinnon and Thomas, 1995): each pair leads to `branching` random states.

    Their probabilities are uniform on the simplex. Each pair, with probability `rewarded`, has a mean reward uniform
    on [0, 1], and otherwise pays nothing. Episodes start in state 0.
    """
    states, actions = checks.whole("states", states), checks.whole("actions", actions)
    branching = checks.whole("branching", branching, most=states)
    check_size(states * actions * branching)
    rng = generator(seed)
    outcomes = tabled(
        successor=_subsets(rng, states * actions, branching, states).reshape(states, actions, branching),
        probability=np.diff(np.sort(rng.random((states, actions, branching - 1))), prepend=0, append=1),
        reward=_rewards(rng, states, actions, rewarded),
    )
    return assemble(outcomes, horizon=horizon, reward_noise=reward_noise, reward_sd=reward_sd)


@family
def dirichlet(
    states: int = 10,
    actions: int = 5,
    horizon: int = 10,
    *,
    concentration: float = 1.0,
    rewarded: float = 1.0,
    random_start: bool = False,
    reward_noise: str = "none",
    reward_sd: float | None = None,
    seed: int = 0,
) -> MDP:
    """A dense random MDP, whose rows are Dirichlet: a small `concentration` makes them nearly deterministic.

    Rewards are as in `garnet`. Episodes start in state 0, or if `random_start` in a distribution drawn as a row is.
    """
    states, actions = checks.whole("states", states), checks.whole("actions", actions)
    check_size(states * actions * states)
    weights = np.full(states, checks.real("concentration", concentration, least=0, strict=True))
    rng = generator(seed)
    outcomes = tabled(
        successor=np.arange(states),
        probability=rng.dirichlet(weights, (states, actions)),
        reward=_rewards(rng, states, actions, rewarded),
    )
    start = rng.dirichlet(weights) if checks.flag("random_start", random_start) else 0
    return assemble(outcomes, horizon=horizon, start=start, reward_noise=reward_noise, reward_sd=reward_sd)


def _rewards(rng: np.random.Generator, states: int, actions: int, rewarded: float) -> np.ndarray:
    rewarded = checks.real("rewarded", rewarded, least=0, most=1)
    return rng.random((states, actions, 1)) * (rng.random((states, actions, 1)) < rewarded)


def _subsets(rng: np.random.Generator, count: int, size: int, population: int) -> Int[np.ndarray, "count size"]:
    """Uniform subsets of range(population), by whichever method does less work."""
    if size * size > 8 * population:
        return np.stack([rng.choice(population, size, replace=False) for _ in range(count)])
    chosen = np.empty((count, size), np.int64)
    for filled, top in enumerate(range(population - size, population)):  # Floyd's algorithm, on all rows at once
        draw = rng.integers(top + 1, size=count)
        chosen[:, filled] = np.where((chosen[:, :filled] == draw[:, None]).any(axis=1), top, draw)
    return chosen

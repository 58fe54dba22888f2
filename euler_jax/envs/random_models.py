"""Families of random MDPs, in which `seed` picks the instance.

Each function is written for a range of seeds (see `random_family`). It draws from one generator for each seed, and does
everything else on all the instances at once. Stored sweeps name models by their seeds, so the order of draws is fixed.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Int
from numpy.typing import NDArray

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.envs.catalogue import random_family
from euler_jax.mdp.batch import MDPBatch, batch_from_tables
from euler_jax.mdp.outcomes import check_size, divisor, frozen


@random_family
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
) -> MDPBatch:
    """Build a Garnet (Archibald, McKinnon and Thomas, 1995), in which each pair leads to a few random states.

    The probabilities of a pair's successors are uniform on the simplex. Episodes start in state 0.

    Args:
        states: S.
        actions: A.
        branching: The number of successors of each pair.
        horizon: H.
        rewarded: The probability that a pair has a mean reward, which is then uniform on [0, 1].
        reward_noise: "none", "bernoulli" or "gaussian".
        reward_sd: The standard deviation of Gaussian noise.
        seed: The instance.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> ej.envs.garnet(states=10, seed=3)
        <MDP garnet(states=10, seed=3): 10 states, 4 actions, horizon 20>
    """
    states, actions = checks.whole("states", states), checks.whole("actions", actions)
    branching = checks.whole("branching", branching, most=states)
    pairs = states * actions
    check_size(pairs * branching)
    uniforms = pairs * (branching + 1)
    if branching * branching <= 8 * states:  # Floyd's algorithm then does less work than a shuffle
        picks, uniform = _integers_then_uniforms(seed, np.arange(states)[-branching:].repeat(pairs) + 1, uniforms)
        successor = _floyd_subsets(picks.reshape(-1, branching, pairs), states)
    else:
        successor, uniform = _draw(
            seed,
            lambda rng: ([rng.choice(states, branching, replace=False) for _ in range(pairs)], rng.random(uniforms)),
        )
    cuts = uniform[:, : -2 * pairs].reshape(len(uniform), states, actions, branching - 1)
    return batch_from_tables(
        successor.reshape(-1, states, actions, branching),
        np.diff(np.sort(cuts), prepend=0, append=1),
        _rewards(uniform[:, -2 * pairs :].reshape(-1, 2, states, actions), rewarded),
        horizon=horizon,
        reward_noise=reward_noise,
        reward_sd=reward_sd,
    )


@random_family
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
) -> MDPBatch:
    """Build a dense random MDP, whose transition probabilities are drawn from a symmetric Dirichlet distribution.

    Args:
        states: S.
        actions: A.
        horizon: H.
        concentration: The distribution's parameter. A small one makes the transitions nearly deterministic.
        rewarded: The probability that a pair has a mean reward, which is then uniform on [0, 1].
        random_start: Whether the start distribution is drawn in the same way. Otherwise episodes start in state 0.
        reward_noise: "none", "bernoulli" or "gaussian".
        reward_sd: The standard deviation of Gaussian noise.
        seed: The instance.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> ej.envs.dirichlet(concentration=0.5)
        <MDP dirichlet(concentration=0.5): 10 states, 5 actions, horizon 10>
    """
    states, actions = checks.whole("states", states), checks.whole("actions", actions)
    check_size(states * actions * states)
    weights = np.full(states, checks.real("concentration", concentration, least=0, strict=True))
    random_start = checks.flag("random_start", random_start)
    first_state = np.eye(1, states)[0]

    def draw(rng: np.random.Generator) -> tuple[Any, ...]:
        rows = rng.dirichlet(weights, (states, actions))
        return rows, rng.random((2, states, actions)), rng.dirichlet(weights) if random_start else first_state

    rows, uniform, start = _draw(seed, draw)
    rewards = _rewards(uniform, rewarded)
    batch = batch_from_tables(
        np.arange(states), rows, rewards, horizon=horizon, reward_noise=reward_noise, reward_sd=reward_sd
    )
    return replace(batch, start=frozen(start / divisor(start.sum(axis=1, keepdims=True))))


@random_family
def deterministic(
    states: int = 10, actions: int = 2, horizon: int = 10, *, gap: float = 0.1, seed: int = 0
) -> MDPBatch:
    """Build a random deterministic MDP (Proposition 1 of the EULER paper), in which every wrong action loses `gap`.

    Successors are random, except that one action in each state leads to the next state, so that all are connected.
    Episodes start in state 0.

    Args:
        states: S.
        actions: A.
        horizon: H.
        gap: In each state one random action pays (1 + gap) / 2, and the others pay (1 - gap) / 2.
        seed: The instance.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> ej.solve(ej.envs.deterministic(horizon=4, gap=0.5)).start_value
        3.0
    """
    states, actions = checks.whole("states", states), checks.whole("actions", actions)
    check_size(states * actions)

    def draw(rng: np.random.Generator) -> tuple[Any, ...]:
        return rng.integers(states, size=(states, actions)), rng.integers(actions, size=(2, states, 1))

    successor, chosen = _draw(seed, draw)
    onward = np.roll(np.arange(states), -1)[:, None]
    successor = np.where(np.arange(actions) == chosen[:, 0], onward, successor)
    return batch_from_tables(successor[..., None], 1.0, _arms(chosen[:, 1], actions, gap)[..., None], horizon=horizon)


@random_family
def contextual_bandit(
    contexts: int = 4,
    actions: int = 4,
    horizon: int = 8,
    *,
    gap: float = 0.1,
    spread: float = 0.0,
    trap: bool = False,
    reward_noise: str = "bernoulli",
    reward_sd: float | None = None,
    seed: int = 0,
) -> MDPBatch:
    """Build a contextual bandit as an MDP (appendix A.2 of the EULER paper), whose next context is always uniform.

    Args:
        contexts: The number of contexts, each of which is a state.
        actions: The number of arms.
        horizon: H.
        gap: In each context one random action has the mean reward (1 + gap) / 2, and the others (1 - gap) / 2.
        spread: The contexts' rewards are then shifted evenly over this width, which is the range of V* and the
            successor range.
        trap: Whether to add a last action that leads to a last state, which pays nothing for ever. The range of V*
            then grows with the horizon while the successor range stays as it was, which is the case of Corollary 1.2.
        reward_noise: "none", "bernoulli" or "gaussian".
        reward_sd: The standard deviation of Gaussian noise.
        seed: The instance.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> round(ej.hardness(ej.envs.contextual_bandit(spread=0.25)).successor_range, 6)
        0.25
    """
    contexts, actions = checks.whole("contexts", contexts), checks.whole("actions", actions)
    extra = int(checks.flag("trap", trap))
    check_size((contexts + extra) * (actions + extra) * contexts)
    (best,) = _draw(seed, lambda rng: (rng.integers(actions, size=(contexts, 1)),))
    means = _arms(best, actions, gap)
    spread = checks.real("spread", spread, least=0, most=1 if contexts > 1 else 0)
    if spread + gap > 1:
        raise InputError(f"spread is {spread:g} and gap is {gap:g}; together they must be at most 1")
    means = np.clip(means + spread * np.linspace(-0.5, 0.5, contexts)[:, None], 0, 1)
    successor = np.full((contexts + extra, actions + extra, contexts), contexts)
    successor[:contexts, :actions] = np.arange(contexts)
    return batch_from_tables(
        successor,
        np.where(successor < contexts, 1 / contexts, np.arange(contexts) == 0),
        np.pad(means, ((0, 0), (0, extra), (0, extra)))[..., None],
        horizon=horizon,
        start=np.pad(np.full(contexts, 1 / contexts), (0, extra)),
        reward_noise=reward_noise,
        reward_sd=reward_sd,
    )


@random_family
def deep_sea(size: int = 10, *, stochastic: bool = False, shuffle: bool = True, seed: int = 0) -> MDPBatch:
    """Build DeepSea (Osband et al., 2020), where only N moves to the right in a row, each at a cost, find the treasure.

    The diver sinks a row at each of N steps. Moving right costs 0.01 / N, and pays 1 in the last column. The cell in
    a given row and column is state row (row + 1) / 2 + column, and the last state is the sea bed.

    Args:
        size: N, which is also the horizon.
        stochastic: Whether a move to the right fails with probability 1 / N, and leaves the column as it was.
        shuffle: Whether a coin for each cell says which action moves right. Otherwise action 1 does.
        seed: The instance, which decides those coins.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> round(ej.solve(ej.envs.deep_sea(5)).start_value, 6)
        0.99
    """
    size = checks.whole("size", size, least=2)
    cells = size * (size + 1) // 2
    check_size(4 * (cells + 1))
    seeds: Any = seed
    if not checks.flag("shuffle", shuffle) and any(seeds):
        raise InputError(f"seed is {seeds[-1]}, but without shuffle there is only one instance; leave one of them out")
    (coins,) = _draw(seed, lambda rng: (rng.integers(2, size=(cells, 1, 1)),))
    row, column = (index[:, None, None] for index in np.tril_indices(size))
    right = np.arange(2)[:, None] == (coins if shuffle else np.ones_like(coins))
    moved = np.where(right, column + np.array([1, 0]), np.maximum(column - 1, 0))
    successor = np.where(row < size - 1, (row + 1) * (row + 2) // 2 + moved, cells)
    failure = 1 / size if checks.flag("stochastic", stochastic) else 0.0
    cost = 0.01 / size
    sea_bed = ((0, 0), (0, 1), (0, 0), (0, 0))
    return batch_from_tables(
        np.pad(successor, sea_bed, constant_values=cells),
        [1 - failure, failure],
        np.pad(right * ((column == size - 1) - cost), sea_bed),
        horizon=size,
        reward_range=(-cost, 1 - cost),
    )


def _draw(seeds: Any, draw: Callable[[np.random.Generator], tuple[Any, ...]]) -> list[NDArray[Any]]:
    """Call `draw` with a new generator for each seed, and stack each of its results along a leading axis."""
    return list(map(np.array, zip(*(draw(np.random.default_rng(seed)) for seed in seeds), strict=True)))


def _integers_then_uniforms(seeds: Any, limits: Int[np.ndarray, " draws"], uniforms: int) -> list[NDArray[Any]]:
    """Return `rng.integers(limits)` and then `rng.random(uniforms)` for the generator of each seed.

    Calling `integers` costs more than all the rest of a small model. So each generator gives only its raw words, and
    they are converted together as NumPy converts them: integers by Lemire's multiplication, from 32 bits each.
    """
    drawn = limits > 1  # NumPy uses no bits where there is no choice
    words = -(-drawn.sum() // 2)
    raw = np.array([np.random.PCG64(seed).random_raw(words + uniforms) for seed in seeds], "<u8")
    products = raw.view("<u4")[:, : drawn.sum()] * limits[drawn]
    integers = np.zeros((len(raw), len(limits)), np.int64)
    integers[:, drawn] = products >> 32
    uniform = (raw[:, words:] >> 11) * 2.0**-53
    for member in np.flatnonzero(((products & 0xFFFFFFFF) < limits[drawn]).any(axis=1)):  # a draw may be rejected
        rng = np.random.default_rng(seeds[member])
        integers[member] = rng.integers(limits)
        uniform[member] = rng.random(uniforms)
    return [integers, uniform]


def _rewards(uniform: NDArray[np.float64], rewarded: float) -> NDArray[np.float64]:
    """Turn two uniform draws for each pair, [models, 2, S, A], into mean rewards [models, S, A, 1]."""
    rewarded = checks.real("rewarded", rewarded, least=0, most=1)
    return (uniform[:, 0] * (uniform[:, 1] < rewarded))[..., None]


def _arms(best: Int[np.ndarray, "models states 1"], actions: int, gap: float) -> NDArray[np.float64]:
    """Return mean rewards [models, S, A] around 1/2, where the best action of each state is `gap` above the others."""
    gap = checks.real("gap", gap, least=0, most=1)
    return np.where(np.arange(actions) == best, 1 + gap, 1 - gap) / 2


def _floyd_subsets(
    picks: Int[np.ndarray, "models size pairs"], population: int
) -> Int[np.ndarray, "models pairs size"]:
    """Turn draws into uniform subsets of range(population), by Floyd's algorithm on all the pairs at once."""
    size = picks.shape[1]
    for filled, top in enumerate(range(population - size, population)):
        repeated = (picks[:, :filled] == picks[:, filled, None]).any(axis=1)
        picks[:, filled] = np.where(repeated, top, picks[:, filled])
    return picks.swapaxes(1, 2)

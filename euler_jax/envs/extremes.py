"""The two ends of randomness in section 6.3 of the paper: none at all, and a successor that ignores the action."""

import numpy as np

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.envs.catalogue import family
from euler_jax.envs.parts import generator, tabled
from euler_jax.mdp import MDP
from euler_jax.mdp.model import assemble
from euler_jax.mdp.outcomes import check_size


@family
def deterministic(states: int = 10, actions: int = 2, horizon: int = 10, *, gap: float = 0.1, seed: int = 0) -> MDP:
    """A random deterministic MDP (Proposition 1), in which every wrong action loses exactly `gap`.

    In each state one random action pays (1 + gap) / 2 and the others (1 - gap) / 2. Successors are random, except
    that one action in each state leads to the next, so that all are connected. Episodes start in state 0.
    """
    states, actions = checks.whole("states", states), checks.whole("actions", actions)
    check_size(states * actions)
    rng = generator(seed)
    successor = rng.integers(states, size=(states, actions, 1))
    successor[np.arange(states), rng.integers(actions, size=states), 0] = np.roll(np.arange(states), -1)
    return assemble(tabled(successor, 1.0, _arms(rng, states, actions, gap)[..., None]), horizon=horizon)


@family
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
) -> MDP:
    """A contextual bandit as an MDP (appendix A.2): the next context is uniform, whatever the action.

    In each context one random action has mean reward (1 + gap) / 2 and the others (1 - gap) / 2. The contexts are
    then shifted evenly over a width of `spread`, which is the range of V* and the successor range.

    `trap` adds a last action that leads to a last state, which pays nothing for ever. The range of V* then grows with
    the horizon while the successor range stays as it was, which is the case of Corollary 1.2.
    """
    contexts, actions = checks.whole("contexts", contexts), checks.whole("actions", actions)
    extra = int(checks.flag("trap", trap))
    check_size((contexts + extra) * (actions + extra) * contexts)
    means = _arms(generator(seed), contexts, actions, gap)
    spread = checks.real("spread", spread, least=0, most=1 if contexts > 1 else 0)
    if spread + gap > 1:
        raise InputError(f"spread is {spread:g} and gap is {gap:g}; together they must be at most 1")
    means = np.clip(means + spread * np.linspace(-0.5, 0.5, contexts)[:, None], 0, 1)
    successor = np.full((contexts + extra, actions + extra, contexts), contexts)
    successor[:contexts, :actions] = np.arange(contexts)
    probability = np.where(successor < contexts, 1 / contexts, np.arange(contexts) == 0)
    outcomes = tabled(successor, probability, np.pad(means, (0, extra))[..., None])
    start = np.pad(np.full(contexts, 1 / contexts), (0, extra))
    return assemble(outcomes, horizon=horizon, start=start, reward_noise=reward_noise, reward_sd=reward_sd)


def _arms(rng: np.random.Generator, states: int, actions: int, gap: float) -> np.ndarray:
    """Mean rewards [states, actions] about 1/2, with one in each state `gap` above the others."""
    gap = checks.real("gap", gap, least=0, most=1)
    return np.where(np.arange(actions) == rng.integers(actions, size=(states, 1)), 1 + gap, 1 - gap) / 2

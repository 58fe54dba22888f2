"""What several families share."""

import numpy as np
from numpy.typing import ArrayLike

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.mdp.outcomes import Outcomes


def generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(checks.whole("seed", seed, least=0))


def tabled(successor: ArrayLike, probability: ArrayLike, reward: ArrayLike) -> Outcomes:
    """Outcomes from three arrays that broadcast to [states, actions, outcomes], after any axis of steps."""
    *steps, states, actions, _ = np.broadcast_shapes(*map(np.shape, (successor, probability, reward)))
    layers = steps[0] if steps else 1
    step, state, action, _ = np.ogrid[:layers, :states, :actions, :1]
    return Outcomes.gather(
        states,
        actions,
        layers,
        step=step,
        state=state,
        action=action,
        successor=successor,
        probability=probability,
        reward=reward,
    )


def one_better(count: int, chance: float, gap: float, best: int | None) -> np.ndarray:
    """`count` probabilities of `chance`, of which one is `gap` higher.

    By default it is the last, since agents break ties towards the first and would find that one for free.
    """
    chance = checks.real("chance", chance, least=0, most=1)
    gap = checks.real("gap", gap, least=0, most=1)
    if chance + gap > 1:
        raise InputError(f"gap is {gap:g}, which lifts the probability {chance:g} above 1; use a smaller gap")
    best = count - 1 if best is None else checks.whole("best", best, least=0, most=count - 1)
    return chance + gap * (np.arange(count) == best)

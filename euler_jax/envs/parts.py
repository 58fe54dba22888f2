"""Building blocks that several families share."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from euler_jax.mdp import MDPBatch
from euler_jax.mdp.model import assemble
from euler_jax.mdp.outcomes import Outcomes


def tabled(successor: ArrayLike, probability: ArrayLike, reward: ArrayLike) -> Outcomes:
    """Gather outcomes from three arrays that broadcast to [states, actions, outcomes], after any axis of steps."""
    *steps, states, actions, _ = np.broadcast_shapes(*map(np.shape, (successor, probability, reward)))
    layers = steps[0] if steps else 1
    step, state, action, _ = np.ogrid[:layers, :states, :actions, :1]
    columns = {"successor": successor, "probability": probability, "reward": reward}
    return Outcomes.gather(states, actions, layers, step=step, state=state, action=action, **columns)


def tabled_batch(successor: ArrayLike, probability: ArrayLike, reward: ArrayLike, **settings: Any) -> MDPBatch:
    """Build stationary models from three arrays that broadcast to [models, states, actions, outcomes].

    The `settings` are those of `assemble`. They are checked on the first model, and all the models share them.
    """
    models, states, actions, _ = np.broadcast_shapes(*map(np.shape, (successor, probability, reward)))
    model, state, action, _ = np.ogrid[:models, :states, :actions, :1]
    columns = {"successor": successor, "probability": probability, "reward": reward}
    outcomes = Outcomes.gather(states, actions, 1, models, model=model, state=state, action=action, **columns)
    first = assemble(replace(outcomes.take(np.array([0])), models=None), **settings)
    return MDPBatch.like(first, outcomes)

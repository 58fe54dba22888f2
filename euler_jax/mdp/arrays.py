"""Outcome lists from a user's transition and reward arrays."""

import numpy as np
from numpy.typing import ArrayLike

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.mdp.outcomes import Outcomes, check_size


def outcomes_from_arrays(transitions: ArrayLike, rewards: ArrayLike) -> Outcomes:
    """Read transitions [S, A, S] and rewards [S, A] or [S, A, S]."""
    chances, pays = checks.floats("transitions", transitions), checks.floats("rewards", rewards)
    shape = chances.shape
    if len(shape) == 3 and shape[0] != shape[1] == shape[2]:
        raise InputError(
            f"transitions has shape {shape}, which looks like [A, S, S]; pass transitions.transpose(1, 0, 2), "
            "which is [S, A, S]"
        )
    if len(shape) != 3 or shape[0] != shape[2] or not chances.size:
        raise InputError(f"transitions has shape {shape}; it must be [S, A, S], with at least one state and action")
    if pays.shape not in (shape[:2], shape):
        raise InputError(f"rewards has shape {pays.shape}; it must be [S, A] = {shape[:2]} or [S, A, S] = {shape}")
    check_size(int(np.count_nonzero(chances)))
    checks.entries("transitions", chances, chances >= 0, "a probability must be a number from 0 to 1")
    checks.entries("rewards", pays, np.isfinite(pays), "a reward must be a finite number")
    where = state, action, successor = np.nonzero(chances)
    return Outcomes.gather(
        shape[0],
        shape[1],
        state=state,
        action=action,
        successor=successor,
        probability=chances[where],
        reward=pays[where[: pays.ndim]],
    )

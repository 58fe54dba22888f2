"""Benchmarks that hide their largest reward."""

import numpy as np

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.envs.catalogue import family
from euler_jax.envs.parts import generator, tabled
from euler_jax.mdp import MDP
from euler_jax.mdp.model import assemble
from euler_jax.mdp.outcomes import check_size

_ARM_CHANCES = (1, 0.15, 0.10, 0.05, 0.03, 0.01)
_ROOM_PAYS = (50, 133, 300, 800, 1660, 6000)


@family
def six_arms(horizon: int = 20) -> MDP:
    """SixArms (Strehl and Littman, 2008): the rooms that are hardest to enter pay the most.

    In the hub, state 0, action i enters room i + 1 with probability 1, 0.15, 0.1, 0.05, 0.03 or 0.01. There it stays
    and pays 50, 133, 300, 800, 1660 or 6000, and any other action returns to the hub; in room 1, only action 4 does.
    """
    stays = np.eye(6, dtype=bool)
    stays[0] = np.arange(6) != 4
    rooms = np.arange(1, 7)
    onward = np.vstack([rooms, np.where(stays, rooms[:, None], 0)])
    chance = np.vstack([_ARM_CHANCES, np.ones((6, 6))])
    pay = np.vstack([np.zeros(6), stays * np.array(_ROOM_PAYS)[:, None]])
    outcomes = tabled(np.dstack([onward, 0 * onward]), np.dstack([chance, 1 - chance]), pay[..., None])
    return assemble(outcomes, horizon=horizon, reward_range=None)


@family
def deep_sea(size: int = 10, *, stochastic: bool = False, shuffle: bool = True, seed: int = 0) -> MDP:
    """DeepSea (Osband et al., 2020): only N moves to the right in a row, each at a small cost, find the treasure.

    The diver sinks a row at each of N steps. Right costs 0.01 / N, and pays 1 in the last column. If `stochastic`, it
    fails with probability 1 / N and the column stays the same. If `shuffle`, a coin for each cell says which action
    is right; otherwise action 1 is. State row (row + 1) / 2 + column is a cell, and the last state is the sea bed.
    """
    size = checks.whole("size", size, least=2)
    cells = size * (size + 1) // 2
    check_size(4 * (cells + 1))
    rng = generator(seed)
    if not checks.flag("shuffle", shuffle) and seed:
        raise InputError(f"seed is {seed}, but without shuffle there is only one instance; leave one of them out")
    row, column = (index[:, None, None] for index in np.tril_indices(size))
    right = np.arange(2)[:, None] == (rng.integers(2, size=(cells, 1, 1)) if shuffle else 1)
    moved = np.where(right, column + np.array([1, 0]), np.maximum(column - 1, 0))
    successor = np.where(row < size - 1, (row + 1) * (row + 2) // 2 + moved, cells)
    failure, cost = checks.flag("stochastic", stochastic) / size, 0.01 / size
    below = ((0, 1), (0, 0), (0, 0))
    outcomes = tabled(
        successor=np.pad(successor, below, constant_values=cells),
        probability=[1 - failure, failure],
        reward=np.pad(right * ((column == size - 1) - cost), below),
    )
    return assemble(outcomes, horizon=size, reward_range=(-cost, 1 - cost))

"""Ready-made environments. Each is a function that returns an `MDP` and needs no arguments."""

from euler_jax.envs.catalogue import instances, make, names
from euler_jax.envs.chains import chain, river_swim, river_swim_original, six_arms
from euler_jax.envs.domains import inventory, mountain_car, pinball, taxi
from euler_jax.envs.goals import fork, hard_stage_dependent, single_goal, tree, two_state
from euler_jax.envs.grids import bottleneck, four_rooms, gridworld, open_grid, red_herring
from euler_jax.envs.random_models import contextual_bandit, deep_sea, deterministic, dirichlet, garnet

__all__ = [
    "bottleneck",
    "chain",
    "contextual_bandit",
    "deep_sea",
    "deterministic",
    "dirichlet",
    "fork",
    "four_rooms",
    "garnet",
    "gridworld",
    "hard_stage_dependent",
    "instances",
    "inventory",
    "make",
    "mountain_car",
    "names",
    "open_grid",
    "pinball",
    "red_herring",
    "river_swim",
    "river_swim_original",
    "single_goal",
    "six_arms",
    "taxi",
    "tree",
    "two_state",
]

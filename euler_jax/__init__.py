"""Batched simulation of EULER, with exact regret, on finite-horizon tabular MDPs."""

import importlib
from importlib import metadata
from types import ModuleType
from typing import TYPE_CHECKING

from euler_jax import agents, envs, stats
from euler_jax.checks import InputError
from euler_jax.learner import Learner, Plan
from euler_jax.mdp import MDP, Hardness, Solution, hardness, solve
from euler_jax.progress import Progress
from euler_jax.results import load, save
from euler_jax.simulation import simulate

if TYPE_CHECKING:
    from euler_jax import plots

__version__ = metadata.version("euler-jax")
__all__ = [
    "MDP",
    "Hardness",
    "InputError",
    "Learner",
    "Plan",
    "Progress",
    "Solution",
    "agents",
    "envs",
    "hardness",
    "load",
    "plots",
    "save",
    "simulate",
    "solve",
    "stats",
]


def __getattr__(name: str) -> ModuleType:
    """`plots` is imported on first use, because Matplotlib is slow to load."""
    if name == "plots":
        return importlib.import_module("euler_jax.plots")
    raise AttributeError(f"module 'euler_jax' has no attribute {name!r}")

"""Batched simulation of EULER, with exact regret, on finite-horizon tabular MDPs."""

import importlib
from importlib import metadata
from types import ModuleType
from typing import TYPE_CHECKING

from euler_jax import agents, core, envs, stats
from euler_jax.analysis.bias import check_leaping
from euler_jax.analysis.tuning import Tuning, tune
from euler_jax.analysis.worst import WorstCase, worst_mdp
from euler_jax.checks import InputError
from euler_jax.contracts import check_agent, check_interval
from euler_jax.learner import Learner, Plan
from euler_jax.loading import load
from euler_jax.mdp import MDP, Evaluation, Hardness, Solution, evaluate, hardness, solve
from euler_jax.progress import Progress
from euler_jax.results import save
from euler_jax.simulation import simulate

if TYPE_CHECKING:
    from euler_jax import plots, sweep

__version__ = metadata.version("euler-jax")
__all__ = [
    "MDP",
    "Evaluation",
    "Hardness",
    "InputError",
    "Learner",
    "Plan",
    "Progress",
    "Solution",
    "Tuning",
    "WorstCase",
    "agents",
    "check_agent",
    "check_interval",
    "check_leaping",
    "core",
    "envs",
    "evaluate",
    "hardness",
    "load",
    "plots",
    "save",
    "simulate",
    "solve",
    "stats",
    "sweep",
    "tune",
    "worst_mdp",
]


def __getattr__(name: str) -> ModuleType:
    """`plots` and `sweep` are imported on first use, because their libraries are slow to load."""
    if name in ("plots", "sweep"):
        return importlib.import_module(f"euler_jax.{name}")
    raise AttributeError(f"module 'euler_jax' has no attribute {name!r}")

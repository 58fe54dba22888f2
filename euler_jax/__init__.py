"""Batched simulation of EULER, with exact regret, on finite-horizon tabular MDPs."""

import importlib
import importlib.util
import os
import sys
from importlib import metadata
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from euler_jax import agents, core, envs, plots, stats, sweep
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
_OFFERED_BY = {
    "analysis.bias": ("check_leaping",),
    "analysis.tuning": ("Tuning", "tune"),
    "analysis.worst": ("WorstCase", "worst_mdp"),
    "checks": ("InputError",),
    "contracts": ("check_agent", "check_interval"),
    "learner": ("Learner", "Plan"),
    "loading": ("load",),
    "mdp": ("MDP", "Evaluation", "Hardness", "Solution", "evaluate", "hardness", "solve"),
    "progress": ("Progress",),
    "results": ("save",),
    "simulation": ("simulate",),
}


def __getattr__(name: str) -> Any:
    """Each name and submodule is imported on first use, so a program loads only the libraries that it needs."""
    for module, names in _OFFERED_BY.items():
        if name in names:
            return globals().setdefault(name, getattr(importlib.import_module(f"{__name__}.{module}"), name))
    if name.isidentifier() and not name.startswith("_") and importlib.util.find_spec(f"{__name__}.{name}"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}", name=name, obj=sys.modules[__name__])


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _guard_fork() -> None:
    """The engine must know of a fork even if the parent started JAX for its own ends, and never loaded the engine."""
    if "jax" in sys.modules:
        importlib.import_module("euler_jax.engine.devices")._note_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_guard_fork)

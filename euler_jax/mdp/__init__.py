"""The model, its checks and loaders, and its exact solution."""

from euler_jax.mdp.model import MDP
from euler_jax.mdp.solution import Solution, solve

__all__ = ["MDP", "Solution", "solve"]

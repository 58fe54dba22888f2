"""The model, its checks and loaders, its exact solution and its hardness."""

from euler_jax.mdp.evaluation import Evaluation, evaluate
from euler_jax.mdp.measures import Hardness, hardness
from euler_jax.mdp.model import MDP
from euler_jax.mdp.solution import Solution, solve

__all__ = ["MDP", "Evaluation", "Hardness", "Solution", "evaluate", "hardness", "solve"]

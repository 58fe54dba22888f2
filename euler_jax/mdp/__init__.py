"""Models and batches of models, their exact solutions and their hardness."""

from euler_jax.mdp.batch import MDPBatch
from euler_jax.mdp.measures import Hardness, hardness
from euler_jax.mdp.model import MDP
from euler_jax.mdp.solution import Evaluation, Solution, evaluate, solve

__all__ = ["MDP", "Evaluation", "Hardness", "MDPBatch", "Solution", "evaluate", "hardness", "solve"]

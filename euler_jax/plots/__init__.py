"""Figures. Each function draws on the Axes that it is given, or on a new one, and returns it."""

from euler_jax.plots.canvas import paper
from euler_jax.plots.curves import bounds, regret, regret_against
from euler_jax.plots.models import policy, theory, values
from euler_jax.plots.records import bonus_terms, mistakes, regret_by_pair, stopping_time
from euler_jax.plots.styles import style

__all__ = [
    "bonus_terms",
    "bounds",
    "mistakes",
    "paper",
    "policy",
    "regret",
    "regret_against",
    "regret_by_pair",
    "stopping_time",
    "style",
    "theory",
    "values",
]

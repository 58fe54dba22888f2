"""Figures. Each function draws on the Axes that it is given, or on a new one, and returns it."""

from euler_jax.plots.curves import bounds, regret
from euler_jax.plots.models import policy, theory, values
from euler_jax.plots.printing import paper
from euler_jax.plots.records import bonus_terms, mistakes, regret_by_pair
from euler_jax.plots.styles import style

__all__ = [
    "bonus_terms",
    "bounds",
    "mistakes",
    "paper",
    "policy",
    "regret",
    "regret_by_pair",
    "style",
    "theory",
    "values",
]

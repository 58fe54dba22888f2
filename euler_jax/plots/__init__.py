"""Figures. Each function draws on the Axes that it is given, or on a new one, and returns it."""

from euler_jax.plots.curves import bounds, regret
from euler_jax.plots.models import policy, theory, values
from euler_jax.plots.styles import style

__all__ = ["bounds", "policy", "regret", "style", "theory", "values"]

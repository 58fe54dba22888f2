"""Figures. Each function draws on the Axes that it is given, or on a new one, and returns it."""

from euler_jax.plots.curves import bounds, regret

__all__ = ["bounds", "regret"]

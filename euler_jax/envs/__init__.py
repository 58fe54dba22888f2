"""Ready-made environments. Each is a function that returns an `MDP` and needs no arguments."""

from euler_jax.envs.catalogue import make, names
from euler_jax.envs.chains import chain, river_swim
from euler_jax.envs.random_models import garnet

__all__ = ["chain", "garnet", "make", "names", "river_swim"]

"""An agent with no model, for logged episodes or a live environment."""

from euler_jax.learner.learner import Learner, Plan

__all__ = ["Learner", "Plan"]

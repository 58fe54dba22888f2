"""Run a grid of agents, environments and seeds into a folder, on one machine or many. `ej.load` reads the folder."""

from euler_jax.sweep.estimation import Estimate, estimate
from euler_jax.sweep.execution import run
from euler_jax.sweep.store import Status, status
from euler_jax.sweep.summaries import summary

__all__ = ["Estimate", "Status", "estimate", "run", "status", "summary"]

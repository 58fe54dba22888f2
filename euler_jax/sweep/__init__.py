"""Sweeps: a grid of runs, done shard by shard into a folder, on one machine or many. `ej.load` reads the folder."""

from euler_jax.sweep.execute.estimates import Estimate, estimate
from euler_jax.sweep.execute.running import run
from euler_jax.sweep.report.summaries import summary
from euler_jax.sweep.store.stock import Status, status

__all__ = ["Estimate", "Status", "estimate", "run", "status", "summary"]

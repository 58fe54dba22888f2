"""Sweeps: a grid of runs, done shard by shard into a folder, on one machine or many. `ej.load` reads the folder."""

from euler_jax.sweep.estimates import Estimate, estimate
from euler_jax.sweep.running import run
from euler_jax.sweep.stock import Status, status
from euler_jax.sweep.summaries import summary

__all__ = ["Estimate", "Status", "estimate", "run", "status", "summary"]

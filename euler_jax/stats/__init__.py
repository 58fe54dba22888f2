"""Summaries and comparisons of runs. Intervals are pointwise: each holds at one checkpoint, not along a whole curve.

Each interval takes `over`, the independent unit: "seed", or "instance" where the instances were sampled from a family.
An instance then counts as the mean of its seeds. A statistic of runs of which any is missing is NaN.
"""

from euler_jax.stats.bands import confidence_band, quantile_band, tail_probability
from euler_jax.stats.comparison import paired_difference, ranking, slope
from euler_jax.stats.tables import table
from euler_jax.stats.terms import regret_terms
from euler_jax.stats.worst import WorstCase, worst_case

__all__ = [
    "WorstCase",
    "confidence_band",
    "paired_difference",
    "quantile_band",
    "ranking",
    "regret_terms",
    "slope",
    "table",
    "tail_probability",
    "worst_case",
]

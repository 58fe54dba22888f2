"""Summaries and comparisons of runs, with intervals.

Each function takes one variable of a result, such as `result["regret"]`. `over` names the independent unit: "seed", or
"instance" if the instances were sampled from a family. NaN is a missing value, and makes a statistic NaN. Infinity is
a censored value: the run ended before the event. Intervals are pointwise: each holds at one checkpoint on one
instance, not along a whole curve.
"""

from euler_jax.stats.bands import confidence_band, quantile_band, stopping_time, tail_probability
from euler_jax.stats.comparison import WorstCase, paired_difference, ranking, slope, worst_case
from euler_jax.stats.ranges import within
from euler_jax.stats.tables import table
from euler_jax.stats.terms import regret_terms
from euler_jax.stats.unseen import scatter_only

__all__ = [
    "WorstCase",
    "confidence_band",
    "paired_difference",
    "quantile_band",
    "ranking",
    "regret_terms",
    "scatter_only",
    "slope",
    "stopping_time",
    "table",
    "tail_probability",
    "within",
    "worst_case",
]

"""Experiments on what the paper does not claim."""

from experiments.studies import departures, long_runs, rivals

STUDIES = (departures.EXPERIMENT, rivals.EXPERIMENT, long_runs.EXPERIMENT)

"""Experiments on what the paper does not claim."""

from experiments.studies import correction, departures, long_runs, onset, rivals, roots, stopping

STUDIES = tuple(module.EXPERIMENT for module in (onset, correction, roots, departures, rivals, long_runs, stopping))

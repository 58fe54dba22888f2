"""Experiments on what the paper does not claim."""

from experiments.studies import departures, rivals

STUDIES = (departures.EXPERIMENT, rivals.EXPERIMENT)

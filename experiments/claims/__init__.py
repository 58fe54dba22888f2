"""A file for each claim of Zanette and Brunskill (ICML 2019)."""

from experiments.claims import (
    admissible,
    benchmark_variance,
    bracket_closes,
    bracket_holds,
    chain,
    contextual_bandit,
    decomposition,
    deterministic,
    horizon_free,
    largest_return,
    sample_complexity,
    square_root,
    successor_range,
    total_variance,
    variance,
    worst_case,
)

_IN_ORDER = (
    *(square_root, variance, largest_return, worst_case, horizon_free, successor_range, benchmark_variance, chain),
    *(deterministic, contextual_bandit, sample_complexity, bracket_holds, bracket_closes, decomposition),
    *(total_variance, admissible),
)
CLAIMS = tuple(module.EXPERIMENT for module in _IN_ORDER)

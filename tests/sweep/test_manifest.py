"""Sets of runs as ranges, against Python's own sets."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from euler_jax.sweep.manifest import Coverage, RunSet, seed_array, seed_ranges, split_seeds

SEEDS = st.sets(st.integers(0, 12), min_size=1).map(sorted)
KEYS = st.lists(st.sampled_from("abc"), min_size=1, unique=True).map(tuple)
RUN_SETS = st.builds(RunSet, KEYS, KEYS, SEEDS.map(lambda seeds: seed_ranges(np.array(seeds))))


def runs_of(runs):
    return list(itertools.product(runs.agents, runs.instances, (s for span in runs.seeds for s in range(*span))))


@given(st.lists(RUN_SETS, max_size=6), RUN_SETS)
def test_what_is_missing_is_the_difference_of_sets_with_no_run_twice(held, wanted):
    missing = [run for part in Coverage(held).missing(wanted) for run in runs_of(part)]
    assert sorted(missing) == sorted(set(runs_of(wanted)).difference(*map(runs_of, held)))
    assert Coverage(held).overlap(wanted) == len(runs_of(wanted)) - len(missing)


@given(SEEDS, st.integers(1, 14))
def test_cutting_seeds_is_slicing_them(seeds, size):
    pieces = [seed_array(piece).tolist() for piece in split_seeds(seed_ranges(np.array(seeds)), size)]
    assert pieces == [seeds[start : start + size] for start in range(0, len(seeds), size)]

"""Sets of runs as ranges, against Python's own sets."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from euler_jax.sweep.store import boxes
from euler_jax.sweep.store.boxes import Box, Coverage

SEEDS = st.sets(st.integers(0, 12), min_size=1).map(sorted)
KEYS = st.lists(st.sampled_from("abc"), min_size=1, unique=True).map(tuple)
BOXES = st.builds(Box, KEYS, KEYS, SEEDS.map(lambda seeds: boxes.spans_of(np.array(seeds))))


def runs_of(box):
    return list(itertools.product(box.agents, box.instances, (s for span in box.seeds for s in range(*span))))


@given(st.lists(BOXES, max_size=6), BOXES)
def test_what_is_missing_is_the_difference_of_sets_with_no_run_twice(held, wanted):
    missing = [run for part in Coverage(held).missing(wanted) for run in runs_of(part)]
    assert sorted(missing) == sorted(set(runs_of(wanted)).difference(*map(runs_of, held)))
    assert Coverage(held).shared(wanted) == len(runs_of(wanted)) - len(missing)


@given(SEEDS, st.integers(1, 14))
def test_cutting_seeds_is_slicing_them(seeds, size):
    pieces = [boxes.seeds_of(piece).tolist() for piece in boxes.cut(boxes.spans_of(np.array(seeds)), size)]
    assert pieces == [seeds[start : start + size] for start in range(0, len(seeds), size)]

"""One contract for every backend, in each mode."""

import contextlib

import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from euler_jax.engine.devices import Machine, pinned_settings
from euler_jax.engine.interface import BACKENDS
from euler_jax.engine.state import RecordFlags, blank_state
from euler_jax.runtime.batching import Instances, Job
from euler_jax.runtime.options import RunOptions
from tests.models import noisy
from tests.support.cards import EULER, cards

STOPS, SEEDS = np.array([3, 40, 200]), 5


class Loaded:
    """One batch on one backend."""

    def __init__(self, backend, leap):
        self._machine = Machine.local(1)
        options = RunOptions.checked(STOPS[-1], STOPS, leap=leap, backend=backend)
        job = Job({"euler": EULER}, Instances.of(noisy()), np.arange(SEEDS), options, self._machine.platform)
        (self.group,) = job.groups
        self.engine = self.group.backend.on(self._machine, self.group.workload)
        self.batch = self.group.pack(range(SEEDS), self.engine.layout, STOPS[-1]).batch

    def runner(self, state=None):
        self._machine.free_cards.put(self._machine.devices[0])  # these tests hold two runners at once
        return self.engine.load(self.batch, state or self.engine.blank(self.batch))


CASES = [
    pytest.param((name, leap), marks=() if (name, leap) == ("fused", None) else pytest.mark.slow)
    for name in BACKENDS
    for leap in (None, 0.2)
]


@pytest.fixture(params=CASES, ids=str)
def loaded(request):
    backend, leap = request.param
    with cards() if backend == "cuda" else contextlib.nullcontext(), pinned_settings(x64=leap is not None):
        yield Loaded(backend, leap)


def finish(runner, budget):
    """The number of calls that it takes."""
    calls = 0
    while (ahead := STOPS[runner.state().episode.min() < STOPS]).size:
        runner.advance(ahead, budget)
        calls += 1
    return calls


def test_the_budget_bounds_a_call_and_changes_no_bit(loaded):
    at_once, by_sevens = loaded.runner(), loaded.runner()
    assert finish(at_once, 1000) == 1
    plans = STOPS[-1] if at_once.state().plans is None else at_once.state().plans.max()
    assert finish(by_sevens, 7) == -(-plans // 7) > 1
    chex.assert_trees_all_equal(at_once.state(), by_sevens.state())


def test_a_saved_state_goes_on_and_is_a_copy(loaded):
    first = loaded.runner()
    first.advance(STOPS, 9)
    saved = first.state()
    kept = jax.tree.map(np.copy, saved)
    second = loaded.runner(saved)
    finish(first, 1000), finish(second, 1000)
    chex.assert_trees_all_equal(first.state(), second.state())
    chex.assert_trees_all_equal(saved, kept)


def test_the_state_keeps_the_form_that_all_backends_share(loaded):
    runner, workload = loaded.runner(), loaded.group.workload
    runner.advance(STOPS, 2)
    blank = blank_state(loaded.batch, workload.shape, workload.mode, RecordFlags(), {}, is_random=False)
    chex.assert_trees_all_equal_shapes_and_dtypes(runner.state(), blank)


def test_each_stop_is_read_and_the_counts_hold_every_step(loaded):
    runner = loaded.runner()
    readings = runner.advance(STOPS, 1000).readings
    runs = runner.state().runs
    assert (readings.episode[:3] == STOPS[:, None, None]).all()
    assert_array_equal(readings.totals.regret[2], runs.totals.regret)
    assert (np.diff(readings.totals.regret[:3], axis=0) >= 0).all()
    assert (runs.counts.outcomes.sum(axis=(1, 2, 3)) == STOPS[-1] * noisy().horizon).all()

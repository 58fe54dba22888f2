"""A run that stops is the run that does not, up to the plan whose certificate is small enough."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax import agents
from tests.models import Accountant, noisy
from tests.support.planning import Thorough, assert_same_runs, discounted

EPISODES = 60
RECORD = ["certificate", "simple_regret", "visits", "policy", "episode_regret"]


class Tiring(Accountant):
    """A general agent whose certificate falls as it collects reward."""

    def certificate(self, bounds, carried, setting):
        return 200 - bounds.upper

    def report(self, memory, setting):
        return {"collected": memory["reward"]}


@pytest.mark.parametrize(
    ("agent", "mdp", "backend"),
    [
        pytest.param(Thorough(), discounted(), "jax", marks=pytest.mark.slow),
        (Thorough(), discounted(), "fused"),
        pytest.param(Tiring(), noisy(), "jax", marks=pytest.mark.slow),
    ],
)
def test_a_stopped_run_repeats_its_last_reading(agent, mdp, backend):
    record = [*RECORD, "reports"] if isinstance(agent, Tiring) else RECORD
    options = {"checkpoints": range(1, EPISODES + 1), "record": record, "backend": backend}
    free = ej.simulate(agent, mdp, EPISODES, 8, **options).isel(agent=0, instance=0)
    stop_at = float(np.median(free["certificate"].min("episode")))
    result = ej.simulate(agent, mdp, EPISODES, 8, stop_at=stop_at, **options).isel(agent=0, instance=0)
    met = free["certificate"].values <= stop_at
    assert_array_equal(result["stopped_at"], np.where(met.any(axis=1), met.argmax(axis=1), np.inf))
    assert 0 < met.any(axis=1).sum() < 8
    for seed, played in enumerate(np.minimum(result["stopped_at"].values, EPISODES).astype(int)):
        of_play = {"regret", "visits", "episode_regret", "violations"} | {name for name in free if "collected" in name}
        for name in of_play | {"certificate", "simple_regret", "policy", "upper"}:
            rows = np.minimum(np.arange(EPISODES), played - (name in of_play))
            assert_allclose(result[name][seed], free[name][seed].values[rows], rtol=1e-5, atol=1e-5, err_msg=name)


@pytest.mark.slow
def test_the_backends_stop_leaping_runs_alike():
    agent = agents.BPIUCRL()
    options = {"leap": 0.1, "stop_at": 0.2, "record": RECORD, "epsilons": [0.2, 1.0]}
    results = [ej.simulate(agent, noisy(), 10**9, 8, backend=backend, **options) for backend in ("jax", "fused")]
    assert_same_runs(*results)
    run = results[0].isel(agent=0, instance=0, episode=-1)
    assert_array_equal(run["visits"].sum([dim for dim in run["visits"].dims if dim != "seed"]), 4 * run["stopped_at"])
    assert_array_equal(run["certified_at"].sel(epsilon=0.2), run["stopped_at"] + 1)

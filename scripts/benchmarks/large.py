"""Large models: simulating Taxi, and loading and solving a sparse model."""

import tempfile
from functools import partial
from pathlib import Path

import scipy.sparse

import euler_jax as ej
from benchmarks.measure import BACKENDS, alone, euler, header, rate, row, seconds

TAXI_RUNS = 256


def taxi(duration: float) -> None:
    """Measure the episodes a second on Taxi, and the peak memory of a whole process."""
    mdp = ej.envs.taxi(horizon=200)
    header(f"Taxi S={mdp.states} A={mdp.actions} H={mdp.horizon}, {TAXI_RUNS} runs", "episodes a second", "peak memory")
    for backend in BACKENDS:
        run = partial(euler, mdp, seeds=TAXI_RUNS, backend=backend)
        speed = rate(run, duration, TAXI_RUNS)
        _, peak = alone(run, max(1, round(duration * speed / TAXI_RUNS)))
        row(backend, f"{speed:,.0f}", f"{peak:.2f} GB")


def sparse(duration: float) -> None:
    """Time each way of loading a Garnet with 100,000 states, and then solving it and measuring its hardness."""
    mdp = ej.envs.garnet(states=100_000, actions=4, branching=5, horizon=100)
    outcomes = mdp.outcomes
    transitions = scipy.sparse.csr_array(outcomes.matrix(outcomes.probability), copy=True)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("model.npz", "model.csv")]
        for path in paths:
            mdp.to_file(path)
        works = {
            "from sparse arrays": partial(
                ej.MDP.from_arrays, transitions, outcomes.expect(outcomes.reward), mdp.horizon, layout="SAS"
            ),
            **{f"from {path.suffix}": partial(ej.MDP.from_file, path) for path in paths},
            "solve": partial(ej.solve, mdp),
            "hardness": partial(ej.hardness, mdp),
        }
        header(
            f"S={mdp.states:,} A={mdp.actions} H={mdp.horizon}, {len(outcomes.reward):,} outcomes",
            "time",
            "peak memory",
        )
        for name, work in works.items():
            taken, peak = alone(work)
            best = min(taken, seconds(work)) if taken < duration else taken
            row(name, f"{best:.1f} s", f"{peak:.2f} GB")

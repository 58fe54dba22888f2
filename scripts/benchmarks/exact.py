"""The exact engines: their speed beside C, and how their time and memory grow."""

from functools import partial

import numpy as np

import euler_jax as ej
from benchmarks import yardstick
from benchmarks.measure import (
    BACKENDS,
    CASES,
    RUNS,
    alone,
    bold,
    episodes_for,
    euler,
    first_result,
    header,
    rate,
    rates,
    river_swim,
    row,
    seconds,
)

_OURS = "fused", "fused with a small bonus", "JAX"


def speed(duration: float) -> None:
    """Episodes a second on the four cases, beside C."""
    lanes, table = yardstick.vector_lanes(), []
    header("episodes a second", "fused", "JAX", "vector C", "scalar C", *(f"{each} / vector C" for each in _OURS))
    for name, build in CASES.items():
        mdp = build()
        ours = partial(euler, mdp, backend="fused"), partial(bold, mdp), partial(euler, mdp, backend="jax")
        *found, vector, scalar = rates([*ours, *(yardstick.build(mdp, each, RUNS) for each in (lanes, 1))], duration)
        table.append(np.divide(found, vector))
        row(name, *(f"{each:,.0f}" for each in (*found[::2], vector, scalar)), *(f"{each:.2f}" for each in table[-1]))
    row("geometric mean", *[""] * 4, *(f"{each:.2f}" for each in np.exp(np.log(table).mean(axis=0))))


def latency(duration: float) -> None:
    """What batching cannot help: one run alone, and the wait for a first result."""
    header("RiverSwim", "one run alone, episodes a second", "first result", "again", "first leapt result", "again")
    for backend in BACKENDS:
        call = f"ej.simulate(ej.agents.Euler(), ej.envs.river_swim(), 1, 1, backend={backend!r}, leap={{}})"
        waits = (f"{each:.1f} s" for leap in (None, 0.01) for each in first_result(call.format(leap)))
        row(backend, f"{rate(partial(euler, river_swim(), seeds=1, backend=backend), duration, 1):,.0f}", *waits)


def instances(duration: float) -> None:
    """Many Garnets with one seed each, against one Garnet with many seeds."""
    garnets = [ej.envs.garnet(50, 4, 5, 20, reward_noise="bernoulli", seed=seed) for seed in range(RUNS)]
    header("backend", "episodes", "1 Garnet, 1,024 seeds", "1,024 Garnets, 1 seed", "ratio")
    for backend in BACKENDS:
        one, many = partial(euler, garnets[0], backend=backend), partial(euler, garnets, seeds=1, backend=backend)
        many(1)
        episodes = episodes_for(one, 2 * duration)
        shared, mixed = (seconds(run, episodes, repeats=2) for run in (one, many))
        row(backend, f"{episodes:,}", f"{shared:.1f} s", f"{mixed:.1f} s", f"{mixed / shared:.2f}")


def scaling(duration: float) -> None:
    """Time at ten times the runs and the episodes, and on one core."""
    header(
        "RiverSwim, time against 1,024 runs", "episodes", "ten times the runs", "ten times the episodes", "one worker"
    )
    for backend in BACKENDS:
        run = partial(euler, river_swim(), backend=backend)
        episodes = episodes_for(run, duration / 2)
        base = seconds(run, episodes, repeats=3)
        others = (
            seconds(partial(run, seeds=10 * RUNS), episodes),
            seconds(run, 10 * episodes),
            seconds(partial(run, workers=1), episodes, repeats=3),
        )
        row(backend, f"{episodes:,}", *(f"{each / base:.2f}" for each in others))


def memory(duration: float) -> None:
    """Peak memory of a whole process."""
    header("RiverSwim", "peak memory")
    episodes = round(1000 * duration)
    for runs, length in ((RUNS, episodes), (RUNS, 10 * episodes), (100_000, episodes // 10)):
        row(f"{runs:,} runs of {length:,} episodes", f"{alone(euler, river_swim(), length, runs)[1]:.2f} GB")

"""The exact engine: its speed beside C, and how its time and memory grow."""

from functools import partial

import euler_jax as ej
from benchmarks import yardstick
from benchmarks.measure import CASES, RUNS, alone, episodes_for, euler, header, rate, river_swim, row, seconds


def speed(duration: float) -> None:
    """Episodes a second on the four cases, beside C."""
    header("episodes a second", "JAX", "scalar C", "vector C", "JAX / scalar", "JAX / vector", "compiling")
    for name, build in CASES.items():
        mdp = build()
        run = partial(euler, mdp)
        compiling = seconds(run, 1) - seconds(run, 1)
        ours = rate(run, duration)
        scalar, vector = (rate(yardstick.build(mdp, lanes, RUNS), duration) for lanes in (1, yardstick.vector_lanes()))
        rates = (f"{each:,.0f}" for each in (ours, scalar, vector))
        row(name, *rates, f"{ours / scalar:.1f}", f"{ours / vector:.2f}", f"{compiling:.1f} s")


def instances(duration: float) -> None:
    """Many Garnets with one seed each, against one Garnet with many seeds."""
    garnets = [ej.envs.garnet(50, 4, 5, 20, reward_noise="bernoulli", seed=seed) for seed in range(RUNS)]
    one, many = partial(euler, garnets[0]), partial(euler, garnets, seeds=1)
    one(1)
    compiling = seconds(many, 1) - seconds(many, 1)
    episodes = episodes_for(one, 2 * duration)
    shared, mixed = (seconds(run, episodes, repeats=2) for run in (one, many))
    header("episodes", "1 Garnet, 1,024 seeds", "1,024 Garnets, 1 seed", "ratio", "compiling")
    row(f"{episodes:,}", f"{shared:.1f} s", f"{mixed:.1f} s", f"{mixed / shared:.2f}", f"{compiling:.1f} s")


def scaling(duration: float) -> None:
    """Time at ten times the runs and the episodes, and on one core."""
    run = partial(euler, river_swim())
    run(1)
    episodes = episodes_for(run, duration / 2)
    base = seconds(run, episodes, repeats=3)
    header(f"RiverSwim, against 1,024 runs of {episodes:,} episodes", "time")
    row("ten times the runs", f"{seconds(partial(run, seeds=10 * RUNS), episodes) / base:.2f}")
    row("ten times the episodes", f"{seconds(run, 10 * episodes) / base:.2f}")
    row("one worker", f"{seconds(partial(run, workers=1), episodes, repeats=3) / base:.2f}")


def memory(duration: float) -> None:
    """Peak memory of a whole process."""
    header("RiverSwim", "peak memory")
    episodes = round(1000 * duration)
    for runs, length in ((RUNS, episodes), (RUNS, 10 * episodes), (100_000, episodes // 10)):
        row(f"{runs:,} runs of {length:,} episodes", f"{alone(euler, river_swim(), length, runs)[1]:.2f} GB")

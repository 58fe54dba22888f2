"""The exact engines: their speed beside C, and how their time and memory grow."""

from collections.abc import Callable, Mapping
from functools import cache, partial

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


def speed(duration: float) -> None:
    """Time the default backend on the four cases beside vector C, which plans every state whether reachable or not."""
    variants = {
        "default": euler,
        'check_bounds="everywhere"': partial(euler, check_bounds="everywhere"),
        "with a small bonus": bold,
    }
    _beside_c(variants, duration)


def jax_speed(duration: float) -> None:
    """Time the JAX backend and scalar C on the four cases, beside vector C."""
    variants = {
        "JAX": partial(euler, backend="jax"),
        "scalar C": lambda mdp, episodes: _compiled_c(mdp, 1)(episodes),
    }
    _beside_c(variants, duration)


@cache
def _compiled_c(mdp: ej.MDP, lanes: int) -> Callable[[int], object]:
    return yardstick.build(mdp, lanes, RUNS)


def _beside_c(variants: Mapping[str, Callable[..., object]], duration: float) -> None:
    header("episodes a second", "vector C", next(iter(variants)), *(f"{name} / vector C" for name in variants))
    table = []
    for name, build in CASES.items():
        mdp = build()
        runs = [_compiled_c(mdp, yardstick.vector_lanes()), *(partial(run, mdp) for run in variants.values())]
        vector, *found = rates(runs, duration)
        table.append(np.divide(found, vector))
        row(name, f"{vector:,.0f}", f"{found[0]:,.0f}", *(f"{each:.2f}" for each in table[-1]))
    row("geometric mean", "", "", *(f"{each:.2f}" for each in np.exp(np.log(table).mean(axis=0))))


def latency(duration: float) -> None:
    """Time what batching cannot help: one run alone, and the wait for a first result."""
    header("RiverSwim", "one run alone, episodes a second", "first result", "again", "first leapt result", "again")
    for backend in BACKENDS:
        call = f"ej.simulate(ej.agents.Euler(), ej.envs.river_swim(), 1, 1, backend={backend!r}, leap={{}})"
        waits = (f"{each:.1f} s" for leap in (None, 0.01) for each in first_result(call.format(leap)))
        row(backend, f"{rate(partial(euler, river_swim(), seeds=1, backend=backend), duration, 1):,.0f}", *waits)


def large_instances(duration: float) -> None:
    """Time many Garnets of 50 states with one seed each, against one Garnet with many seeds, on each backend."""
    garnets = ej.envs.instances("garnet", RUNS, reward_noise="bernoulli")
    header("backend", "episodes", "1 Garnet, 1,024 seeds", "1,024 Garnets, 1 seed", "ratio")
    for backend in BACKENDS:
        one, many = partial(euler, garnets[0], backend=backend), partial(euler, garnets, seeds=1, backend=backend)
        many(1)
        episodes = episodes_for(one, 2 * duration)
        shared, mixed = (seconds(run, episodes, repeats=2) for run in (one, many))
        row(backend, f"{episodes:,}", f"{shared:.1f} s", f"{mixed:.1f} s", f"{mixed / shared:.2f}")


def scaling(duration: float) -> None:
    """Time ten times the runs, ten times the episodes, and one core."""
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
    """Measure the peak memory of a whole process."""
    header("RiverSwim", "peak memory")
    episodes = round(1000 * duration)
    for runs, length in ((RUNS, episodes), (RUNS, 10 * episodes), (100_000, episodes // 10)):
        row(f"{runs:,} runs of {length:,} episodes", f"{alone(euler, river_swim(), length, runs)[1]:.2f} GB")

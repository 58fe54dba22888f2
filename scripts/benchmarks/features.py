"""What the optional parts cost: records, models that change with the step, and the pure core."""

from functools import partial

import jax
import numpy as np

import euler_jax as ej
from benchmarks.measure import (
    BACKENDS,
    RUNS,
    best_times,
    euler,
    header,
    ratios,
    river_swim,
    row,
    scaled,
    stage_dependent,
)
from euler_jax import core

_STAGED = ("euler", "ucbvi", "ucrl2", "mvp", "q_learning", "psrl")


def records(duration: float) -> None:
    """Time each record against no record."""
    options = {f"{count} epsilons": {"epsilons": np.geomspace(0.01, 1, count)} for count in (3, 20)}
    options = {"none": {}, **options, **{name: {"record": name} for name in ("switches", "regret_by_pair")}}
    header("RiverSwim, time against no record", *list(options)[1:])
    for backend in BACKENDS:
        runs = [partial(euler, river_swim(), backend=backend, **each) for each in options.values()]
        row(backend, *ratios(runs, duration))


def readings(duration: float) -> None:
    """Time runs that are read after every episode, against runs that are read once."""
    header("RiverSwim", "read once", "read at every episode", "ratio")
    for runs, episodes, record in ((100_000, 50, ()), (RUNS, 1000, ("episode_regret",))):
        runs = scaled(runs, duration)
        run = partial(euler, river_swim(), episodes, runs)
        every = partial(run, checkpoints=range(1, episodes + 1), record=record)
        once, often = best_times(partial(run, checkpoints=[episodes]), every)
        name = " with ".join([f"{runs:,} runs of {episodes:,} episodes", *(f"`{each}`" for each in record)])
        row(name, f"{once:.2f} s", f"{often:.2f} s", f"{often / once:.2f}")


def stages(duration: float) -> None:
    """Time RiverSwim with its tables repeated for each step, against RiverSwim."""
    plain = river_swim()
    staged = stage_dependent(plain)
    header("RiverSwim, time with steps against stationary", *BACKENDS)
    for agent in map(ej.agents.make, _STAGED):
        cells = []
        for backend in BACKENDS:
            play = partial(ej.simulate, agent, seeds=RUNS, backend=backend, progress=False)
            cells += ratios([partial(play, plain), partial(play, staged)], duration)
        row(agent.label, *cells)


def pure(duration: float) -> None:
    """Time a plain `vmap` of a `scan` of `core.step`, against the JAX backend."""
    agent, model = ej.agents.Euler(), core.Model.of(river_swim())

    @partial(jax.jit, static_argnums=0)
    def regrets(episodes: int) -> jax.Array:
        def run(seed: jax.Array) -> jax.Array:
            state = core.init(agent, model, seed, planned_episodes=episodes)
            return jax.lax.scan(lambda state, _: core.step(agent, model, state), state, length=episodes)[1].regret

        return jax.vmap(run)(jax.numpy.arange(RUNS))

    header("RiverSwim, 1,024 runs", 'core.step, time against backend="jax"')
    runs = [partial(euler, river_swim(), backend="jax"), lambda episodes: regrets(episodes).block_until_ready()]
    row("vmap of scan", *ratios(runs, duration))

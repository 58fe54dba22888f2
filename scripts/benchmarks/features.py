"""What the optional parts cost: records, models that change with the step, and the pure core."""

from functools import partial

import jax
import numpy as np

import euler_jax as ej
from benchmarks.measure import BACKENDS, RUNS, euler, header, ratios, river_swim, row
from euler_jax import core

_STAGED = ("euler", "ucbvi", "ucrl2", "mvp", "q_learning", "psrl")


def records(duration: float) -> None:
    """The time with each record, against the time with none."""
    options = {f"{count} epsilons": {"epsilons": np.geomspace(0.01, 1, count)} for count in (3, 20)}
    options = {"none": {}, **options, **{name: {"record": name} for name in ("switches", "regret_by_pair")}}
    header("RiverSwim, time against no record", *list(options)[1:])
    for backend in BACKENDS:
        runs = [partial(euler, river_swim(), backend=backend, **each) for each in options.values()]
        row(backend, *ratios(runs, duration))


def stages(duration: float) -> None:
    """RiverSwim with its tables repeated for each step, against RiverSwim."""
    plain = river_swim()
    moves, rewards = (np.stack([table] * plain.horizon) for table in plain.to_arrays())
    staged = ej.MDP.from_arrays(moves, rewards, layout="HSAS", reward_noise="bernoulli")
    header("RiverSwim, time with steps against stationary", *BACKENDS)
    for agent in map(ej.agents.make, _STAGED):
        cells = []
        for backend in BACKENDS:
            play = partial(ej.simulate, agent, seeds=RUNS, backend=backend, progress=False)
            cells += ratios([partial(play, plain), partial(play, staged)], duration)
        row(agent.label, *cells)


def pure(duration: float) -> None:
    """A plain `vmap` of a `scan` of `core.step`, against the JAX backend."""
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

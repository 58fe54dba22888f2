"""What the optional parts cost: records, models that change with the step, and the pure core."""

from collections.abc import Callable, Mapping
from functools import partial

import jax
import numpy as np

import euler_jax as ej
from benchmarks.measure import BACKENDS, RUNS, episodes_for, euler, header, river_swim, row, seconds
from euler_jax import core

_STAGED = ("euler", "ucbvi", "ucrl2", "mvp", "q_learning", "psrl")


def _ratios(runs: Mapping[str, Callable[[int], object]], duration: float) -> list[str]:
    """Each one's time against the first's, for the same episodes. They take turns, and each has its best of five."""
    episodes = episodes_for(next(iter(runs.values())), duration)
    base, *others = np.min([[seconds(run, episodes) for run in runs.values()] for _ in range(5)], axis=0)
    return [f"{each / base:.2f}" for each in others]


def records(duration: float) -> None:
    """The time with each record, against the time with none."""
    options = {f"{count} epsilons": {"epsilons": np.geomspace(0.01, 1, count)} for count in (3, 20)}
    options = {"none": {}, **options, **{name: {"record": name} for name in ("switches", "regret_by_pair")}}
    header("RiverSwim, time against no record", *list(options)[1:])
    for backend in BACKENDS:
        runs = {name: partial(euler, river_swim(), backend=backend, **each) for name, each in options.items()}
        row(backend, *_ratios(runs, duration))


def stages(duration: float) -> None:
    """RiverSwim with its tables repeated for each step, against RiverSwim."""
    plain = river_swim()
    moves, rewards = (np.stack([table] * plain.horizon) for table in plain.to_arrays())
    mdps = {"plain": plain, "staged": ej.MDP.from_arrays(moves, rewards, layout="HSAS", reward_noise="bernoulli")}
    header("RiverSwim, time with steps against stationary", *BACKENDS)
    for agent in map(ej.agents.make, _STAGED):
        cells = []
        for backend in BACKENDS:
            play = partial(ej.simulate, agent, seeds=RUNS, backend=backend, progress=False)
            applies = backend == "jax" or isinstance(agent, ej.agents.CountAgent)
            cells += _ratios({name: partial(play, mdp) for name, mdp in mdps.items()}, duration) if applies else [""]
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
    runs = {"jax": partial(euler, river_swim(), backend="jax"), "core": lambda k: regrets(k).block_until_ready()}
    row("vmap of scan", *_ratios(runs, duration))

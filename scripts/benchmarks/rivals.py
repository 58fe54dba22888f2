"""Every agent's speed, beside EULER's, and what a few seeds cost."""

from functools import partial

import euler_jax as ej
from benchmarks.measure import BACKENDS, RUNS, header, rate, ratios, river_swim, row

_VARIANTS = (
    ej.agents.UCBVI(bonus="bernstein"),
    ej.agents.UCBVI(bonus="simplified"),
    ej.agents.ORLC(bonus="tight"),
    ej.agents.QLearning(bonus="bernstein"),
)


def agents(duration: float) -> None:
    """Episodes a second of each agent on RiverSwim, on each backend that can run it."""
    everyone = [*map(ej.agents.make, ej.agents.names()), *_VARIANTS]
    header("RiverSwim, episodes a second", "fused", "time / EULER's", "JAX", "time / EULER's")
    eulers = {}
    for agent in sorted(everyone, key=lambda agent: ej.agents.names().index(agent.name)):
        cells = []
        for backend in BACKENDS:
            if backend == "fused" and isinstance(agent, ej.agents.PolicyGradient):
                cells += "", ""
                continue
            ours = rate(
                partial(ej.simulate, agent, river_swim(), seeds=RUNS, backend=backend, progress=False), duration
            )
            cells += f"{ours:,.0f}", f"{eulers.setdefault(backend, ours) / ours:.1f}"
        row(agent.label, *cells)


def seeds(duration: float) -> None:
    """The time of a few seeds against that of 128, on the default backend and every core."""
    mdp, few = ej.envs.garnet(20, 4, 5, 20, reward_noise="bernoulli"), (1, 4, 8)
    header("Garnet S=20 A=4 b=5 H=20, time against 128 seeds", *(f"{count} seed{'s' * (count > 1)}" for count in few))
    for agent in (ej.agents.Euler(), ej.agents.UCBMQ(), ej.agents.PSRL()):
        runs = [partial(ej.simulate, agent, mdp, seeds=count, progress=False) for count in (128, *few)]
        row(agent.label, *ratios(runs, duration))

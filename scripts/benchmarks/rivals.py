"""Every agent's speed, beside EULER's."""

from functools import partial

import euler_jax as ej
from benchmarks.measure import BACKENDS, RUNS, header, rate, river_swim, row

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
            if backend == "fused" and not isinstance(agent, ej.agents.CountAgent):
                cells += "", ""
                continue
            ours = rate(
                partial(ej.simulate, agent, river_swim(), seeds=RUNS, backend=backend, progress=False), duration
            )
            cells += f"{ours:,.0f}", f"{eulers.setdefault(backend, ours) / ours:.1f}"
        row(agent.label, *cells)

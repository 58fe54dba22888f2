"""Every agent's speed, beside EULER's."""

from functools import partial

import euler_jax as ej
from benchmarks.measure import RUNS, header, rate, river_swim, row, seconds

_VARIANTS = (
    ej.agents.UCBVI(bonus="bernstein"),
    ej.agents.UCBVI(bonus="simplified"),
    ej.agents.ORLC(bonus="tight"),
    ej.agents.QLearning(bonus="bernstein"),
)


def agents(duration: float) -> None:
    """Episodes a second of each agent on RiverSwim."""
    everyone = [*map(ej.agents.make, ej.agents.names()), *_VARIANTS]
    header("RiverSwim S=6 H=20", "kind", "episodes a second", "time / EULER's", "compiling")
    rates = {}
    for agent in sorted(everyone, key=lambda agent: ej.agents.names().index(agent.name)):
        run = partial(ej.simulate, agent, river_swim(), seeds=RUNS, progress=False)
        compiling = seconds(run, 1) - seconds(run, 1)
        rates[agent.label] = ours = rate(run, duration)
        kind = "count-based" if isinstance(agent, ej.agents.CountAgent) else "general"
        row(agent.label, kind, f"{ours:,.0f}", f"{rates['euler'] / ours:.1f}", f"{compiling:.1f} s")

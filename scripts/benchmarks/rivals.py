"""Every agent's speed, beside EULER's, and what a few seeds cost."""

import os
import tempfile
from functools import partial

import euler_jax as ej
from benchmarks import measure
from benchmarks.measure import BACKENDS, RUNS, header, rate, rates, ratios, river_swim, row

_VARIANTS = (
    ej.agents.UCBVI(bonus="bernstein"),
    ej.agents.UCBVI(bonus="simplified"),
    ej.agents.ORLC(bonus="tight"),
    ej.agents.QLearning(bonus="bernstein"),
)


def agents(duration: float) -> None:
    """Time each agent on RiverSwim, on each backend that can run it."""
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
    """Time a few seeds against 128, on the default backend and every core."""
    mdp, few = ej.envs.garnet(20, 4, 5, 20, reward_noise="bernoulli"), (1, 4, 8)
    header("Garnet S=20 A=4 b=5 H=20, time against 128 seeds", *(f"seeds={count}" for count in few))
    for agent in (ej.agents.Euler(), ej.agents.UCBMQ(), ej.agents.PSRL()):
        runs = [partial(ej.simulate, agent, mdp, seeds=count, progress=False) for count in (128, *few)]
        row(agent.label, *ratios(runs, duration))


def stopping(duration: float) -> None:
    """Time the agents that have a stopping rule against EULER, on a model where all of them count by step."""
    mdp = measure.stage_dependent(river_swim())
    everyone = ej.agents.Euler(), ej.agents.BPIUCBVI(), ej.agents.RFExpress(), ej.agents.BPIUCRL()
    speeds = rates([partial(ej.simulate, agent, mdp, seeds=RUNS, progress=False) for agent in everyone], duration)
    header("Stage-dependent RiverSwim", "episodes a second", "time / EULER's")
    for agent, speed in zip(everyone, speeds, strict=True):
        row(agent.label, f"{speed:,.0f}", f"{speeds[0] / speed:.2f}")


def compiling(duration: float) -> None:
    """Time the compilation of KL-UCRL, whose backup is a bisection of 12 rounds, against that of EULER."""
    names = "euler", "kl_ucrl"
    times = [min(measure.in_new_process(_compile_time, name) for _ in range(2)) for name in names]
    header("RiverSwim, with an empty cache", "compile time", "time / EULER's")
    for name, taken in zip(names, times, strict=True):
        row(name, f"{taken:.2f} s", f"{taken / times[0]:.2f}")


def _compile_time(name: str) -> float:
    """Time an agent's first episode. Another agent runs first, so that imports are not counted."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ["EULER_JAX_CACHE"] = cache
        play = partial(ej.simulate, mdps=river_swim(), episodes=1, backend="fused", progress=False)
        play(ej.agents.EpsilonGreedy())
        return measure.seconds(play, ej.agents.make(name))

"""The cases, and how time and memory are measured."""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np

import euler_jax as ej

RUNS = 1024
BACKENDS = ("fused", "jax")
CASES: dict[str, Callable[[], ej.MDP]] = {
    "RiverSwim S=6 H=20": lambda: ej.envs.river_swim(6, 20, reward_noise="bernoulli"),
    "chain N=10": lambda: ej.envs.chain(10, left_reward=1 / 40, reward_noise="bernoulli"),
    "Garnet S=50 A=4 b=5 H=20": lambda: ej.envs.garnet(50, 4, 5, 20, reward_noise="bernoulli"),
    "dense S=32 A=4 H=10": lambda: ej.envs.garnet(32, 4, 32, 10, reward_noise="bernoulli"),
}


def river_swim() -> ej.MDP:
    return CASES["RiverSwim S=6 H=20"]()


def stage_dependent(mdp: ej.MDP) -> ej.MDP:
    """Repeat a model's tables for each step, so that agents must learn each step apart."""
    moves, rewards = (np.stack([table] * mdp.horizon) for table in mdp.to_arrays())
    return ej.MDP.from_arrays(moves, rewards, layout="HSAS", reward_noise=mdp.reward_noise)


def euler(mdps: Any, episodes: int, seeds: int = RUNS, **options: Any) -> Any:
    """Make the call that is timed: all of `simulate`, with its default checkpoints."""
    return ej.simulate(ej.agents.Euler(), mdps, episodes, seeds, progress=False, **options)


def bold(mdps: Any, episodes: int, seeds: int = RUNS, **options: Any) -> Any:
    """Run EULER with a small bonus. Its lower bounds soon leave 0, so the kernel can skip none of their sums."""
    return ej.simulate(ej.agents.Euler(bonus_scale=0.001), mdps, episodes, seeds, progress=False, **options)


def seconds(work: Callable[..., object], *arguments: Any, repeats: int = 1) -> float:
    """Return the best of some timings."""

    def once() -> float:
        began = time.perf_counter()
        work(*arguments)
        return time.perf_counter() - began

    return min(once() for _ in range(repeats))


def best_times(*works: Callable[[], object], repeats: int = 3) -> list[float]:
    """Return the best time of each job. They take turns, after a round that compiles them."""
    return np.min([list(map(seconds, works)) for _ in range(1 + repeats)], axis=0).tolist()


def scaled(size: int, duration: float) -> int:
    """Return the size of a job that has a fixed size. A duration under a second shrinks it, for a quick trial."""
    return max(1, round(size * min(duration, 1)))


def episodes_for(run: Callable[[int], object], duration: float) -> int:
    """Estimate how many episodes keep `run` busy for that long. The first call compiles it."""
    run(1)
    episodes = 4
    while (taken := seconds(run, episodes)) < duration / 2:
        episodes *= 3
    return max(4, round(episodes * duration / taken))


def rates(each: Sequence[Callable[[int], object]], duration: float, runs: int = RUNS) -> list[float]:
    """Return the episodes a second over all runs, from the best of three timings that are taken in turns."""
    lengths = [episodes_for(run, duration) for run in each]
    best = np.min([list(map(seconds, each, lengths)) for _ in range(3)], axis=0)
    return list(runs * np.array(lengths) / best)


def rate(run: Callable[[int], object], duration: float, runs: int = RUNS) -> float:
    return rates([run], duration, runs)[0]


def ratios(runs: Sequence[Callable[[int], object]], duration: float) -> list[str]:
    """Return each job's time over the first's, for the same episodes, as the best of five that are taken in turns."""
    episodes = episodes_for(runs[0], duration)
    base, *others = np.min([[seconds(run, episodes) for run in runs] for _ in range(5)], axis=0)
    return [f"{each / base:.2f}" for each in others]


def in_new_process(work: Callable[..., Any], *arguments: Any) -> Any:
    """Return what `work` gives in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(work, *arguments).result()


def alone(work: Callable[..., object], *arguments: Any) -> tuple[float, float]:
    """Return the seconds and the peak gigabytes that `work` takes in a new process, compiling included."""
    return in_new_process(_measured, work, *arguments)


def first_result(call: str) -> tuple[float, float]:
    """Time a new interpreter up to the end of a call: with an empty cache of kernels, and then again."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", f"import euler_jax as ej; {call}"]
        run = partial(subprocess.run, command, env=os.environ | {"EULER_JAX_CACHE": cache}, check=True)
        return seconds(run), seconds(run)


def _measured(work: Callable[..., object], *arguments: Any) -> tuple[float, float]:
    taken = seconds(work, *arguments)
    return taken, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    """Begin a Markdown table."""
    print()
    row(*cells)
    row(*["---"] * len(cells))

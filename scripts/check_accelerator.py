"""Check this machine's GPUs or TPU cores against its CPU, exact and leaping, and time them over batch sizes.

With no accelerator, eight simulated CPU devices stand in. The exit status is 1 if a check fails.
"""

import argparse
import os
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr
from benchmarks import kernels, yardstick
from benchmarks.measure import RUNS, header, rate, river_swim, row
from jax.experimental import topologies

import euler_jax as ej

SIMULATED_DEVICES = 8
MOST_ERRORS = 5  # standard errors, at any checkpoint of any curve
ROUNDING = 1e-4
TARGET = 50  # times vector C on two cores
_COUNTED_TILES = 2048
_RUNS_A_SECOND = 200_000  # wide batches are timed for longer, since the host takes a while to set them up


def cases(quick: bool, leaps: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    """Numbers of runs that do not fill the last tile or the last device."""
    euler, river = ej.agents.Euler(bonus_scale=0.02), river_swim()
    yield "RiverSwim", {"agents": euler, "mdps": river, "episodes": 100 if quick else 2000, "seeds": 1000}
    if leaps:
        length = {"episodes": 300, "leap": 0.3} if quick else {"episodes": 1e9, "leap": 0.05}
        yield "RiverSwim, leaping", {"agents": euler, "mdps": river, "seeds": 250} | length
    if not quick:
        garnets = ej.envs.instances("garnet", 100, states=12, actions=3, branching=4, horizon=8)
        yield "100 Garnets", {"agents": euler, "mdps": garnets, "episodes": 500, "seeds": 3}
        yield "dense S=32", {"agents": euler, "mdps": ej.envs.dirichlet(32, 4, 10), "episodes": 300, "seeds": 300}
        for agent in (ej.agents.UBEV(), ej.agents.PSRL(), ej.agents.QLearning()):
            yield agent.label, {"agents": agent, "mdps": river, "episodes": 300, "seeds": 300}


def errors_apart(one: xr.Dataset, other: xr.Dataset) -> float:
    """The largest distance between two mean curves, beyond rounding, in standard errors of the paired difference."""
    worst = 0.0
    for name in ("regret", "upper", "lower"):
        ours, theirs = (each[name].values.reshape(-1, each.sizes["episode"]) for each in (one, other))
        if not np.array_equal(np.isnan(ours), np.isnan(theirs)):
            return np.inf
        ours, theirs = np.nan_to_num(ours), np.nan_to_num(theirs)
        excess = np.abs((ours - theirs).mean(axis=0)) - ROUNDING * np.abs(theirs).mean(axis=0)
        error = (ours - theirs).std(axis=0, ddof=1) / len(ours) ** 0.5
        worst = max(worst, float(np.max(excess / np.maximum(error, 1e-300))))
    return worst


def check(quick: bool) -> bool:
    """Rounding may flip a tie and so change a run, but not the mean. On the same devices, no bit may change."""
    header("against one CPU core", "runs that agree", "standard errors apart", "same bits again", "in a smaller batch")
    platform, passed = jax.default_backend(), True
    for name, arguments in cases(quick, leaps=platform != "tpu"):
        run = partial(ej.simulate, **arguments, backend="jax", progress=False)
        here = run()
        with jax.default_device(jax.devices("cpu")[0]):
            there = run(workers=1)
        few = here["seed"].values[-2:]
        same = here.equals(run()), run(seeds=few, workers=1)["upper"].equals(here["upper"].sel(seed=few))
        agreeing = np.isclose(here["regret"], there["regret"], rtol=ROUNDING).all(axis=-1).mean()
        apart = errors_apart(here, there)
        passed &= all(same) and apart <= MOST_ERRORS
        row(name, f"{agreeing:.1%}", f"{apart:.1f}", *("yes" if each else "NO" for each in same))
    return passed


def count_kernels(device: Any) -> bool:
    launches = kernels.episode(river_swim(), device, 1 if device.platform == "cpu" else _COUNTED_TILES)
    header("a RiverSwim episode, compiled for", "kernels", "waits for the host")
    row(device.device_kind, launches.kernels, launches.waits)
    return launches.waits == 0


def benchmark(sizes: list[int], duration: float, peak: float | None) -> None:
    """Whole calls of `simulate`, with one checkpoint, so that wide batches time the device and not the host."""
    mdp, vector = river_swim(), None
    if shutil.which("cc"):
        os.environ["OMP_NUM_THREADS"] = "2"
        vector = rate(yardstick.build(mdp, yardstick.vector_lanes(), RUNS), duration)
    needed = None if peak is None else kernels.operations(mdp)
    header("RiverSwim runs", "episodes a second", f"times vector C on two cores (target {TARGET})", "of the peak")
    for runs in sizes:

        def run(episodes: int, runs: int = runs) -> None:
            ej.simulate(ej.agents.Euler(), mdp, episodes, runs, checkpoints=[episodes], backend="jax", progress=False)

        run(1)
        speed = rate(run, duration + runs / _RUNS_A_SECOND, runs)
        ratio = "no C compiler" if vector is None else f"{speed / vector:.2f}"
        share = "give --peak" if peak is None or needed is None else f"{speed * needed / (peak * 1e12):.2%}"
        row(f"{runs:,}", f"{speed:,.0f}", ratio, share)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer and smaller cases, as in the tests")
    parser.add_argument("--peak", type=float, metavar="TFLOPS", help="the float32 peak of all the devices together")
    parser.add_argument(
        "--compile-for",
        type=Path,
        metavar="FILE",
        help="only count kernels, for the absent GPU that one of XLA's .txtpb target files describes",
    )
    options = parser.parse_args()
    if options.compile_for:
        if options.quick or options.peak is not None:
            parser.error("--compile-for runs nothing; drop --quick and --peak")
        target = options.compile_for.read_text(encoding="utf-8")
        absent = topologies.get_topology_desc("absent", "cuda", target_config=target, topology="1x1x1")
        return int(not count_kernels(absent.devices[0]))
    if options.peak is not None and not options.peak > 0:
        parser.error("--peak must be above 0")
    jax.config.update("jax_num_cpu_devices", SIMULATED_DEVICES)
    devices = jax.local_devices()
    simulated = devices[0].platform == "cpu"
    print(
        f"jax {jax.__version__}, {len(devices)} x {devices[0].device_kind}", "(NO ACCELERATOR: simulated)" * simulated
    )
    passed = check(options.quick) & count_kernels(devices[0])
    powers = (10,) if options.quick else (10, 12, 14) if simulated else range(10, 22, 2)
    benchmark([2**power for power in powers], 0.2 if options.quick else 3, options.peak)
    print("\nAll checks passed." if passed else "\nA check FAILED.")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())

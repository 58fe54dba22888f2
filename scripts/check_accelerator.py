"""Check this machine's GPUs or TPU cores against its CPU, and time them. It prints tables as it goes.

On NVIDIA cards it covers both backends. With no accelerator, eight simulated CPU devices stand in for the JAX backend.
Every check runs, however long it takes, and the exit status is 1 if one fails.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr
from benchmarks import cards, kernels
from benchmarks.measure import CASES, RUNS, header, river_swim, row, seconds
from jax.experimental import topologies

import euler_jax as ej
from euler_jax.compiler import cpu

SIMULATED_DEVICES = 8
MOST_ERRORS = 5  # standard errors, at any checkpoint of any curve
ROUNDING = 1e-4
TIMING_SECONDS = 150  # after which no further timing is begun; every check is always run
_COUNTED_TILES = 2048
_SMALL_BATCHES, _LARGE_BATCHES = (RUNS, 2**14, 2**18), (RUNS, 2**14)  # by the size of the model


def cases(quick: bool, backend: str, leaps: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the jobs to check. Their numbers of runs fill neither the last tile nor the last device."""
    euler, river = ej.agents.Euler(bonus_scale=0.02), river_swim()
    few = quick and backend == "cuda"
    yield (
        "RiverSwim",
        {"agents": euler, "mdps": river, "episodes": 100 if quick else 2000, "seeds": 40 if few else 1000},
    )
    if leaps:
        length = {"episodes": 300, "leap": 0.3} if quick else {"episodes": 1e9, "leap": 0.05}
        yield "RiverSwim, leaping", {"agents": euler, "mdps": river, "seeds": 40 if few else 250} | length
    if not quick:
        garnets = ej.envs.instances("garnet", 100, states=12, actions=3, branching=4, horizon=8)
        yield "100 Garnets", {"agents": euler, "mdps": garnets, "episodes": 500, "seeds": 3}
        yield "dense S=32", {"agents": euler, "mdps": ej.envs.dirichlet(32, 4, 10), "episodes": 300, "seeds": 300}
        short = {"agents": euler, "mdps": river, "episodes": 300, "seeds": 300}
        names = ["ubev", "psrl", "q_learning"]
        if backend == "cuda":
            names += ["ucrl2", "rlsvi", "mvp", "bpi_ucbvi", "bpi_ucrl"]
            discounted = ej.MDP.from_arrays(*river.to_arrays(), river.horizon, discount=0.9)
            yield "discounted, every record", short | {"mdps": discounted, "record": "all", "checkpoints": [10, 300]}
            yield "stopping", short | {"stop_at": 19}
        for name in names:
            yield name, short | {"agents": ej.agents.make(name)}


def errors_apart(one: xr.Dataset, other: xr.Dataset) -> float:
    """Find the largest distance between two mean curves, beyond rounding, in standard errors of their difference."""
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


def on_cpu(run: Callable[..., xr.Dataset], **options: Any) -> xr.Dataset:
    with jax.default_device(jax.devices("cpu")[0]):
        return run(**options)


def check(backend: str, listed: Iterator[tuple[str, dict[str, Any]]]) -> bool:
    """Compare each job with a CPU's, and tell whether all pass.

    The mean curves must agree. The cuda backend must also repeat its own bits, and give the CPU's. The
    JAX backend need not on an accelerator, where rounding may flip an argmax tie, so there its bits are only shown.
    """
    header(
        f"{backend} against a CPU",
        "same bits",
        "runs that agree",
        "standard errors apart",
        "same bits again",
        "in a smaller batch",
    )
    passed = True
    for name, arguments in listed:
        run = partial(ej.simulate, **arguments, backend=backend, progress=False)
        try:
            here = run()
        except (ej.InputError, OSError) as error:
            row(name, f"FAILED: {error}")
            passed = False
            continue
        there = on_cpu(run, backend="fused") if backend == "cuda" else on_cpu(run, workers=1)
        few = here["seed"].values[-2:]
        same = here.equals(run()), run(seeds=few, workers=1)["upper"].equals(here["upper"].sel(seed=few))
        bits = here.reset_coords(drop=True).equals(there.reset_coords(drop=True))
        agreeing = np.isclose(here["regret"], there["regret"], rtol=ROUNDING).all(axis=-1).mean()
        apart = errors_apart(here, there)
        must_repeat = backend == "cuda" or here.attrs["device"] == "cpu"
        must_match = backend == "cuda" and cpu.has_fma()
        passed &= apart <= MOST_ERRORS and (all(same) or not must_repeat) and (bits or not must_match)
        row(
            name,
            "yes" if bits else "no",
            f"{agreeing:.1%}",
            f"{apart:.1f}",
            *("yes" if each else "NO" if must_repeat else "no" for each in same),
        )
    return passed


def count_kernels(device: Any) -> bool:
    """Count the kernels of one episode of the JAX backend, and tell whether the host never waits within it."""
    launches = kernels.episode(river_swim(), device, 1 if device.platform == "cpu" else _COUNTED_TILES)
    header("a RiverSwim episode of the jax backend, compiled for", "kernels", "waits for the host")
    row(device.device_kind, launches.kernels, launches.waits)
    return launches.waits == 0


def pace(mdp: ej.MDP, backend: str, runs: int, duration: float) -> tuple[float, int, float]:
    """Return the episodes a second over all runs without their setup, the episodes timed, and their mean regret."""
    regrets = []

    def run(episodes: int) -> None:
        result = ej.simulate(
            ej.agents.Euler(), mdp, episodes, runs, checkpoints=[episodes], backend=backend, progress=False
        )
        regrets.append(float(result["regret"].mean()))

    run(1)
    setup, episodes = seconds(run, 1), 8
    while (taken := seconds(run, episodes) - setup) < max(duration, setup):
        episodes *= 4
    return runs * (episodes - 1) / taken, episodes, regrets[-1]


def benchmark(backends: list[str], quick: bool, peak: float | None) -> None:
    """Time each backend. Every case comes at 1,024 runs first, so a slow machine loses only the widest batches."""
    header(
        "episodes a second",
        "runs",
        *backends,
        "cuda / jax",
        "cuda / best jax",
        "hand-written CUDA",
        "cuda / that",
        "of the peak",
    )
    mdps = {name: build() for name, build in list(CASES.items())[: 1 if quick else None]}
    sizes = {name: _SMALL_BATCHES if mdp.states <= 16 else _LARGE_BATCHES for name, mdp in mdps.items()}
    trials = [(64, *mdps)] if quick else sorted((runs, name) for name in mdps for runs in sizes[name])
    best_jax, yardsticks = dict.fromkeys(mdps, 0.0), {}
    deadline = time.monotonic() + TIMING_SECONDS
    with tempfile.TemporaryDirectory() as folder:
        for runs, name in trials:
            if time.monotonic() > deadline:
                row(name, f"{runs:,}", "not timed, for lack of time")
                continue
            mdp, cells = mdps[name], [""] * 4
            paces = {backend: pace(mdp, backend, runs, 0.05 if quick else 0.4) for backend in backends}
            best_jax[name] = max(best_jax[name], paces["jax"][0])
            speed, episodes, regret = paces.get("cuda", paces["jax"])
            if "cuda" in paces:
                cells[:2] = f"{speed / paces['jax'][0]:.1f}", f"{speed / best_jax[name]:.1f}"
                if name not in yardsticks:
                    yardsticks[name] = [] if quick else cards.build_yardsticks(mdp, Path(folder))
                if found := cards.best_yardstick(yardsticks[name], runs, episodes):
                    cells[2:] = f"{found[0]:,.0f} (regret {found[1] / regret:.2f} of ours)", f"{speed / found[0]:.2f}"
            share = "give --peak" if peak is None else f"{speed * kernels.operations(mdp) / (peak * 1e12):.2%}"
            row(name, f"{runs:,}", *(f"{each[0]:,.0f}" for each in paces.values()), *cells, share)


def time_a_sweep(runs: int) -> None:
    """Time a sweep on the cards beside one call of `simulate`."""
    header(f"{runs:,} RiverSwim runs of 1,000 episodes on cuda", "simulate", "sweep", "sweep / simulate")
    shared = {"episodes": 1000, "seeds": runs, "checkpoints": [10, 100, 1000], "backend": "cuda"}
    spec = shared | {"agents": [{"name": "euler"}], "envs": [{"name": "river_swim", "reward_noise": "bernoulli"}]}
    whole = seconds(partial(ej.simulate, ej.agents.Euler(), river_swim(), **shared, progress=False))
    try:
        with tempfile.TemporaryDirectory() as folder:
            swept = seconds(partial(ej.sweep.run, spec, folder, progress=False))
    except ImportError as error:
        return row("", f"{whole:.1f} s", f"needs {error.name}", "")
    return row("", f"{whole:.1f} s", f"{swept:.1f} s", f"{swept / whole:.2f}")


def check_and_time(backends: list[str], quick: bool, peak: float | None) -> bool:
    """Run every check and then the timings, and tell whether all the checks passed."""
    device = jax.local_devices()[0]
    passed = {backend: check(backend, cases(quick, backend, leaps=device.platform != "tpu")) for backend in backends}
    never_waits = count_kernels(device)
    if passed.get("cuda") and not quick:
        time_a_sweep(10**6)
    benchmark([backend for backend in backends if passed[backend] or backend == "jax"], quick, peak)
    return all(passed.values()) and never_waits


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer and smaller cases, as in the tests")
    parser.add_argument("--peak", type=float, metavar="TFLOPS", help="the float32 peak of all the devices together")
    absent = parser.add_mutually_exclusive_group()
    absent.add_argument(
        "--ptx", type=Path, metavar="DIR", help="only write the cuda backend's kernels, and assemble them"
    )
    absent.add_argument(
        "--compile-for",
        type=Path,
        metavar="FILE",
        help="only count the jax backend's kernels, for the absent GPU that one of XLA's .txtpb target files describes",
    )
    options = parser.parse_args()
    if (options.ptx or options.compile_for) and (options.quick or options.peak is not None):
        parser.error("--ptx and --compile-for run nothing; drop --quick and --peak")
    if options.ptx:
        return int(not cards.write_ptx(options.ptx))
    if options.compile_for:
        target = options.compile_for.read_text(encoding="utf-8")
        topology = topologies.get_topology_desc("absent", "cuda", target_config=target, topology="1x1x1")
        return int(not count_kernels(topology.devices[0]))
    if options.peak is not None and not options.peak > 0:
        parser.error("--peak must be above 0")
    jax.config.update("jax_num_cpu_devices", SIMULATED_DEVICES)
    devices = jax.local_devices()
    simulated = "(NO ACCELERATOR: simulated)" if devices[0].platform == "cpu" else ""
    print(f"jax {jax.__version__}, {len(devices)} x {devices[0].device_kind}", simulated, flush=True)
    is_nvidia = "cuda" in devices[0].client.platform_version
    backends = ["cuda", "jax"] if is_nvidia else ["jax"]
    passed = check_and_time(backends, options.quick, options.peak)
    which = "The quick checks" if options.quick else "All checks"
    print(f"\n{which} of {' and '.join(backends)} passed." if passed else "\nA check FAILED.")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())

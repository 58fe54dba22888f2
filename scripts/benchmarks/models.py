"""How the cost of a job follows its models: their number, their reachable states and their outcome lists."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

import euler_jax as ej
from benchmarks.measure import alone, best_times, euler, header, rates, row, scaled

_GARNET: dict[str, Any] = {"states": 10, "actions": 3, "branching": 3, "horizon": 10}


def _on_garnets(count: int, episodes: int) -> object:
    return euler(ej.envs.instances("garnet", count, **_GARNET), episodes, seeds=1)


def instances(duration: float) -> None:
    """Time many small Garnets with one seed each, building included, against one Garnet with as many seeds."""
    count, episodes = scaled(8192, duration), 1000
    build = partial(ej.envs.instances, "garnet", count, **_GARNET)
    one, many, setup, building = best_times(
        partial(euler, ej.envs.garnet(**_GARNET), episodes, count),
        partial(_on_garnets, count, episodes),
        partial(_on_garnets, count, 1),
        build,
    )
    episode = one / (count * episodes)
    header("Garnets, S=10 A=3 b=3 H=10", "time", "ratio")
    row(f"One model, {count:,} seeds, {episodes:,} episodes", f"{one:.2f} s", "1")
    row(f"{count:,} models, one seed, building included", f"{many:.2f} s", f"{many / one:.2f}")
    for name, taken in (("Building and setting up one model", setup), ("Of which building", building)):
        row(name, f"{taken / count * 1e6:.0f} µs", f"{taken / count / episode:,.0f} episodes of the first row")


def instance_memory(duration: float) -> None:
    """Measure the peak memory of a process that builds and simulates many Garnets, beside their own size."""
    episodes, few = 10, 1000
    batch = ej.envs.instances("garnet", few, **_GARNET)
    outcomes = batch.outcomes
    arrays = outcomes.offsets, outcomes.successor, outcomes.probability, outcomes.reward, *batch.per_model().values()
    own = (sum(array.nbytes for array in arrays) + euler(batch, episodes, seeds=1).nbytes) / few
    header(f"Garnets, one seed, {episodes} episodes", "time", "peak memory", "per further model", "over its arrays")
    counts = [scaled(count, duration) for count in (25_000, 50_000, 100_000)]
    previous = None
    for count in counts:
        taken, peak = alone(_on_garnets, count, episodes)
        growth = "", ""
        if previous:
            each = 1e9 * (peak - previous[1]) / (count - previous[0])
            growth = f"{each / 1e3:.1f} kB", f"{each / own:.1f}"
        row(f"{count:,} models", f"{taken:.1f} s", f"{peak:.2f} GB", *growth)
        previous = count, peak
    print(f"\nThe arrays of one model and of its result take {own / 1e3:.1f} kB.")


def reachable(duration: float) -> None:
    """Time DeepSea when only its reachable states are planned, against planning all of them."""
    mdp, runs = ej.envs.deep_sea(30), 128
    share = np.isfinite(ej.hardness(mdp).reachable.gaps).mean()
    default, everywhere = rates(
        [partial(euler, mdp, seeds=runs, check_bounds=where) for where in ("reachable", "everywhere")], duration, runs
    )
    header(f"episodes a second, {runs} runs", "share reachable", "default", 'check_bounds="everywhere"', "ratio")
    row(mdp.label, f"{share:.1%}", f"{default:,.0f}", f"{everywhere:,.0f}", f"{default / everywhere:.1f}")


def _ring(states: int, dense_row: bool) -> ej.MDP:
    """Build a ring whose actions move back, stay and move on. Episodes start anywhere, so every state is reachable."""
    pair = np.arange(3 * states)
    moves = scipy.sparse.csr_array((np.ones(len(pair)), (pair, (pair // 3 + pair % 3 - 1) % states))).tolil()
    if dense_row:
        moves[0, :] = np.full(states, 1 / states)
    rewards = np.random.default_rng(0).random((states, 3))
    return ej.MDP.from_arrays(moves.tocsr(), rewards, 8, layout="SAS", start=np.full(states, 1 / states))


def ragged(duration: float) -> None:
    """Time a ring in which one pair leads to every state, against the ring without that pair."""
    states, seeds, episodes = scaled(2000, duration), 16, 100
    runs = [partial(euler, _ring(states, dense_row), episodes, seeds) for dense_row in (False, True)]
    times = best_times(*runs, repeats=5)
    header(f"A ring, S={states:,} A=3 H=8, {seeds} seeds, {episodes} episodes", "time", "ratio", "peak memory")
    for name, run, taken in zip(("No dense row", "One dense row"), runs, times, strict=True):
        row(name, f"{taken:.3f} s", f"{taken / times[0]:.2f}", f"{alone(run)[1]:.2f} GB")

"""A sweep of a million short runs, beside the same work through `simulate`."""

import shutil
import tempfile
from pathlib import Path

import euler_jax as ej
from benchmarks.measure import alone, euler, header, river_swim, row, scaled

REPEATS = 2


def _spec(episodes: int, runs: int) -> dict[str, object]:
    environment = {"name": "river_swim", "reward_noise": "bernoulli"}
    return {"episodes": episodes, "seeds": runs, "agents": [{"name": "euler"}], "envs": [environment]}


def _sweep(episodes: int, runs: int, folder: Path) -> None:
    ej.sweep.run(_spec(episodes, runs), folder, progress=False)


def _summary(folder: Path) -> None:
    ej.sweep.summary(folder)


def _estimate(episodes: int, runs: int) -> float:
    return ej.sweep.estimate(_spec(episodes, runs)).seconds


def sweeps(duration: float) -> None:
    """Time each job in a new process, as the better of two. At the default duration a run has 300 episodes."""
    runs, episodes = scaled(10**6, duration), max(1, round(100 * duration))
    euler(river_swim(), 1)  # so that both find the kernel compiled
    direct, swept = [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "sweep")
        for _ in range(REPEATS):
            shutil.rmtree(folder, ignore_errors=True)
            direct.append(alone(euler, river_swim(), episodes, runs))
            swept.append(alone(_sweep, episodes, runs, folder))
        rows = {
            "`simulate`": min(direct),
            "sweep": min(swept),
            "the sweep again, which checks every shard": alone(_sweep, episodes, runs, folder),
            "`summary`": alone(_summary, folder),
            "`load`": alone(ej.load, folder),
        }
        sizes = [path.stat().st_size for path in folder.glob("shards/*")]
    header(f"{runs:,} RiverSwim runs of {episodes:,} episodes", "time", "time / `simulate`'s", "peak memory")
    for name, (taken, peak) in rows.items():
        row(name, f"{taken:.1f} s", f"{taken / min(direct)[0]:.2f}", f"{peak:.2f} GB")
    foreseen = _estimate(episodes, runs) / min(swept)[0]
    print(f"\n{len(sizes):,} shards took {sum(sizes) / 1e9:.2f} GB.")
    print(f"A dry run foresaw {foreseen:.2f} times the sweep's time.")

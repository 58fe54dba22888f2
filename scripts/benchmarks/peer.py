"""rlberry's UCBVI against ours with the same bonus, on one core."""

import os
import subprocess
import sys
import tempfile
import venv
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

import euler_jax as ej
from benchmarks.measure import CASES, first_result, header, rate, row, seconds

_PINS = (
    "rlberry-scool==0.7.3 rlberry==0.7.3 gymnasium==0.29.1 numpy==2.4.6 scipy==1.17.1 pandas==3.1.2 numba==0.68.1 "
    "scikit-fda==0.9.1"
)
_OPTIONS: dict[str, Any] = {"bonus": "simplified", "cap": "horizon"}
_PLANNERS = ("released", "numba")
_RUNS = 128


def rlberry(duration: float) -> None:
    """Time rlberry's UCBVI. This installs about 850 MB in an environment of its own, which is kept for next time."""
    python = _environment()
    header("episodes a second", "rlberry", "with Numba", "ours, one run", "ratio", f"ours, {_RUNS} runs", "ratio")
    with tempfile.TemporaryDirectory() as folder:
        models = [Path(folder, f"{index}.npz") for index in range(len(CASES))]
        for model, (name, build) in zip(models, CASES.items(), strict=True):
            transitions, rewards = build().to_arrays()
            mdp = ej.MDP.from_arrays(transitions, rewards, build().horizon)  # rlberry pays the mean reward
            np.savez(model, P=transitions, R=rewards, H=mdp.horizon)
            theirs = [_theirs(python, model, planner, duration) for planner in _PLANNERS]
            cells = [f"{each:,.0f}" for each in theirs]
            for runs in (1, _RUNS):
                run = partial(ej.simulate, ej.agents.UCBVI(**_OPTIONS), mdp, seeds=runs, workers=1, progress=False)
                ours = rate(run, duration, runs)
                cells += f"{ours:,.0f}", f"{ours / max(theirs):,.0f}"
            row(name, *cells)
        header("one episode of RiverSwim in a new process", "rlberry", "with Numba", "ours", "ours, compiled before")
        times = [seconds(_theirs, python, models[0], planner, 0, repeats=2) for planner in _PLANNERS]
        times += first_result(f"ej.simulate(ej.agents.UCBVI(**{_OPTIONS}), ej.envs.river_swim(), 1, 1)")
        row("time", *(f"{each:.1f} s" for each in times))


def _theirs(python: Path, model: Path, planner: str, duration: float) -> float:
    command = [python, Path(__file__).with_name("rlberry_side.py"), model, planner, str(duration)]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return float(subprocess.run(command, env=one_thread, stdout=subprocess.PIPE, check=True).stdout)


def _environment() -> Path:
    if sys.version_info >= (3, 13):
        raise SystemExit("rlberry 0.7.3 needs Python 3.11 or 3.12; run this part with one of those")
    folder = platformdirs.user_cache_path("euler-jax", appauthor=False) / "rlberry"
    print(f"\nrlberry's environment is in {folder}", file=sys.stderr)
    venv.create(folder, with_pip=True)
    python = folder / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", *_PINS.split()], check=True)
    return python

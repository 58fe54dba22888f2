"""EULER in hand-written C, scalar and vectorised: the speed to match. It needs a C compiler with OpenMP.

Every episode is planned, played and given its exact regret. Rewards are Bernoulli, and episodes start in state 0.
The C code cuts corners that the package may not (float counts, a weak generator), and does not check the bounds.
"""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import euler_jax as ej

_FLAGS = ["-O3", "-march=native", "-fno-math-errno", "-fopenmp", "-shared", "-fPIC", "-Wno-psabi"]


def vector_lanes() -> int:
    macros = subprocess.run(["cc", "-march=native", "-dM", "-E", "-"], input=b"", capture_output=True, check=True)
    return 16 if b"__AVX512F__" in macros.stdout else 8


def outcome_lists(mdp: ej.MDP) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each pair's successors, likeliest first, their probabilities, and its reward."""
    transitions, rewards = mdp.to_arrays()
    successors = np.argsort(-transitions, axis=-1, kind="stable")[..., : (transitions > 0).sum(-1).max()]
    return successors, np.take_along_axis(transitions, successors, -1), rewards


def build(mdp: ej.MDP, lanes: int, runs: int) -> Callable[[int], np.ndarray]:
    """Compile for these sizes. The result takes a number of episodes and gives each run's total regret."""
    successors, probabilities, rewards = outcome_lists(mdp)
    sizes = zip("SAMHW", (*successors.shape, mdp.horizon, lanes), strict=True)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(__file__).with_suffix(".c"), f"{folder}/yardstick.so"
        subprocess.run(["cc", *_FLAGS, *(f"-D{k}={v}" for k, v in sizes), source, "-o", target, "-lm"], check=True)
        library = ctypes.CDLL(target)
    tables = [np.ascontiguousarray(x, t) for x, t in ((successors, "i4"), (probabilities, "f4"), (rewards, "f4"))]
    optimal = ctypes.c_float(ej.solve(mdp).start_value)

    def run(episodes: int) -> np.ndarray:
        regret = np.zeros(runs + -runs % lanes)
        library.run(*(table.ctypes for table in tables), optimal, len(regret), episodes, regret.ctypes)
        return regret[:runs]

    return run

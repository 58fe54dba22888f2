"""How long the package and its command take to start."""

import subprocess
import sys
from functools import partial

from benchmarks.measure import header, row, seconds

_STARTS = {
    "import jax": ["-c", "import jax"],
    "import euler_jax": ["-c", "import euler_jax"],
    "euler-jax --help": ["-m", "euler_jax", "--help"],
    "from euler_jax import agents, envs, simulate": ["-c", "from euler_jax import agents, envs, simulate"],
}


def startup(duration: float) -> None:
    """Time each start in a new interpreter. They take turns, so that a busy moment slows none alone."""
    run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    turns = range(max(3, round(2 * duration)))
    rounds = [{name: seconds(run, [sys.executable, *words]) for name, words in _STARTS.items()} for _ in turns]
    best = {name: min(each[name] for each in rounds) for name in _STARTS}
    header("start", "seconds", "times `import jax`")
    for name, taken in best.items():
        row(f"`{name}`", f"{taken:.2f}", f"{taken / best['import jax']:.2f}")

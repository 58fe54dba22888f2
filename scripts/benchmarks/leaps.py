"""The leaping engine: what a long run costs, and its bias."""

from functools import partial

import euler_jax as ej
from benchmarks import yardstick
from benchmarks.measure import BACKENDS, CASES, RUNS, euler, header, rate, river_swim, row, seconds

_BATCH = 128
_PROBLEMS = {
    "RiverSwim": river_swim,
    "chain": CASES["chain N=10"],
    "Garnet": partial(ej.envs.garnet, 6, 2, 3, 8, reward_noise="bernoulli"),
    "fork": ej.envs.fork,
}
_MORE_SEEDS = {"ucrl2": 512, "ubev_s": 2048}


def leaping(duration: float) -> None:
    """Time a RiverSwim run of 10^12 episodes, in the episodes that vector C plays in the same time."""
    vector = rate(yardstick.build(river_swim(), yardstick.vector_lanes(), RUNS), duration)
    header("backend", "a run takes", "in vector C episodes", "plans", "lanes busy", "mean regret")
    for backend in BACKENDS:
        run = partial(euler, river_swim(), 10**12, _BATCH, leap=0.01, backend=backend)
        final = run().isel(episode=-1).squeeze()
        each, plans = seconds(run) / _BATCH, final["plans"].values.reshape(-1, final["width"].item())
        cost, busy = (f"{each:.3f} s", f"{each * vector:,.0f}"), plans.mean() / plans.max(axis=1).mean()
        row(backend, *cost, f"{plans.mean():,.0f}", f"{busy:.0%}", f"{final['regret'].mean():,.0f}")


def bias(duration: float) -> None:
    """Compare mean regret under leaping with the exact engine's, for EULER and every other agent that can leap."""
    header("agent", "problem", "seeds", "exact regret", "bias at 0.001", "at 0.01", "at 0.1", "spread at 0.01 / exact")
    for problem in _PROBLEMS:
        _compare(ej.agents.Euler(), problem, 30_000, (0.001, 0.01, 0.1))
    others = [agent for agent in map(ej.agents.make, ej.agents.names()[1:]) if agent.why_not_leap() is None]
    # At their published constants these three have hardly begun to learn by the end.
    others += [ej.agents.make(name, bonus_scale=0.02) for name in ("ucbvi", "orlc", "strong_euler")]
    for agent in others:
        _compare(agent, "Garnet", 20_000, (0.01, 0.1))


def _compare(agent: ej.agents.Agent, problem: str, episodes: int, tolerances: tuple[float, ...]) -> None:
    """Print one row. Agents whose runs differ much get more seeds."""
    seeds, mdp = _MORE_SEEDS.get(agent.label, 128), _PROBLEMS[problem]()
    table = ej.check_leaping(agent, mdp, episodes, seeds, tolerances=tolerances, progress=False).squeeze()
    biases = [f"{table['bias'].sel(leap=leap):+.2%} ± {table['bias_error'].sel(leap=leap):.2%}" for leap in tolerances]
    spread = table["deviation"].sel(leap=0.01) / table["deviation"].sel(leap=0)
    row(agent.label, problem, seeds, f"{table['regret'][0]:,.0f}", *[""] * (3 - len(biases)), *biases, f"{spread:.2f}")

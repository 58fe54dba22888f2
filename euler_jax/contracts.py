"""Checks that a user can run on an agent or an interval of their own."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # which imports its slow `stats` on first use
import xarray as xr

from euler_jax import checks
from euler_jax.agents import PSRL, Agent, Constants, CountAgent, Episode, GeneralAgent, Interval, Setting
from euler_jax.checks import InputError
from euler_jax.engine import noise
from euler_jax.engine.devices import pinned_settings
from euler_jax.engine.scan import trial
from euler_jax.engine.tables import tabulate
from euler_jax.learner.experience import Memory, Tally
from euler_jax.learner.task import Task
from euler_jax.mdp import MDP
from euler_jax.simulation import simulate

__all__ = ["check_agent", "check_interval"]

_STATES, _ACTIONS, _HORIZON, _EPISODES, _SEED = 5, 2, 3, 60, 7
_LEAST_AGREEMENT = 0.97  # of two plans' probabilities: rounding may flip a few ties


def check_agent(agent: Agent) -> None:
    """Try the contract that the package's own agents keep, on a small model. Raises `InputError` at the first breach.

    - Shapes: a memory keeps its form, actions exist, probabilities sum to 1, and declared bounds are numbers.
    - Purity: tracing the agent twice gives the same program, which never calls back into Python.
    - Batch independence: a seed's run is the same whatever runs beside it.
    - No sight of the true model: given that run's episodes and no model at all, the agent makes the same plans.
    """
    if not isinstance(agent, CountAgent | GeneralAgent):
        raise InputError(f"agent is {agent!r:.60}; it must be a CountAgent or a GeneralAgent, such as agents.Euler()")
    for name, value in agent.options.items():
        if isinstance(value, MDP):
            raise InputError(f"{agent.name}'s option {name} is an MDP; an agent must learn from its episodes alone")
    mdp = _model()
    with pinned_settings(x64=False), jax.default_device("cpu"):
        _check_purity(agent)
    alone, among = (_run(agent, mdp, seeds) for seeds in ([_SEED], range(2 * _SEED)))
    if not alone.equals(among):
        raise InputError(f"{agent.name}'s run changed with the runs beside it; keep every formula elementwise")
    with pinned_settings(x64=False):
        _check_replay(agent, mdp, alone)


def _model() -> MDP:
    """Each state belongs to one step, so that the visits of an episode tell its path."""
    rng, transitions = np.random.default_rng(0), np.zeros((_STATES, _ACTIONS, _STATES))
    transitions[0, :, 1:3], transitions[1:3, :, 3:] = rng.dirichlet([2, 2], 2), rng.dirichlet([2, 2], (2, 2))
    transitions[3:, :, 0] = 1
    return MDP.from_arrays(transitions, rng.random((_STATES, _ACTIONS)), horizon=_HORIZON)


def _setting(episode: int) -> Setting:
    planned, number = jnp.float32(_EPISODES), jnp.int32(episode)
    return Setting(states=_STATES, actions=_ACTIONS, horizon=_HORIZON, planned_episodes=planned, episode=number)


def _episode(path: tuple[np.ndarray, ...], rewards: np.ndarray) -> Episode:
    """From the states and actions of its steps. Every episode ends in state 0."""
    parts = np.append(path[0], 0), path[1], rewards, np.ones(_HORIZON, bool), False, np.float32(0)
    return Episode(*map(jnp.asarray, parts))


def _run(agent: Agent, mdp: MDP, seeds: Any) -> xr.Dataset:
    backend = (
        "jax" if isinstance(agent, PSRL) else "auto"
    )  # the replay is on JAX, and the kernel's PSRL draws otherwise
    every = range(1, _EPISODES + 1)
    result = simulate(agent, mdp, _EPISODES, seeds, checkpoints=every, record="all", backend=backend, progress=False)
    return result.isel(agent=0, instance=0).sel(seed=_SEED)


def _check_purity(agent: CountAgent | GeneralAgent) -> None:
    program = trial.lowered(agent, _setting(1))
    if "python_cpu_callback" in program or program != trial.lowered(agent, _setting(1)):
        raise InputError(
            f"{agent.name} is not pure; it must not use Python's state, NumPy's random numbers or callbacks"
        )


def _check_replay(agent: CountAgent | GeneralAgent, mdp: MDP, run: xr.Dataset) -> None:
    key = noise.run_keys(mdp.instance_key[:, None], np.array([_SEED]))[noise.Stream.AGENT, :, 0]
    is_counted = isinstance(agent, CountAgent)
    task = Task(
        _STATES, _ACTIONS, _HORIZON, mean_rewards=mdp.to_arrays()[1] if is_counted and agent.known_rewards else None
    )
    blind = Tally(agent, _setting(1), task) if is_counted else Memory(agent, _setting(1), task)
    rewards = np.asarray(tabulate(mdp, np.float32)[0].reward)[..., 0]
    agreement, same_bounds = 0.0, True
    for index, visits in enumerate(np.diff(run["visits"], axis=0, prepend=0)):
        setting, played = _setting(index + 1), run.isel(episode=index)
        (bounds, policy, *_), _ = jax.device_get(blind.plan(setting, key))
        chances = policy if policy.ndim == 3 else np.eye(_ACTIONS)[policy]
        agreement += np.isclose(chances, played["action_probabilities"], atol=1e-4).mean() / _EPISODES
        same_bounds &= np.allclose(bounds, [played["lower_values"], played["upper_values"]], 1e-4, 1e-4, equal_nan=True)
        path = np.nonzero(visits)
        blind.observe(
            jax.tree.map(lambda part: part[None], _episode(path, rewards[path])), setting, np.float32([_EPISODES]), key
        )
    if agreement < _LEAST_AGREEMENT or not same_bounds:
        raise InputError(
            f"{agent.name} planned otherwise from the same episodes without the model; it must use only the values "
            "that it is given, and not their shapes or sums across runs"
        )


def check_interval(interval: Interval, *, horizon: int = 10, log: float = 15.0) -> None:
    """Try equations 41 to 45 of the EULER paper on an interval. Raises `InputError`, naming each one that fails.

    The values take two levels, 0 and H, and the probabilities are exact binomial sums for n from 2 to 10,000. Each
    event may have its share of the union bound, delta' / (S A T) = 4 exp(-L). Passing is evidence, and not a proof.

    Args:
        interval: The interval to try.
        horizon: H.
        log: L = ln(4 S A T / delta').
    """
    if not isinstance(interval, Interval):
        raise InputError(f"interval is {interval!r:.60}; it must be an Interval, such as agents.StrictBernstein()")
    horizon, log = checks.whole("horizon", horizon), checks.real("log", log, least=2, most=500)
    with pinned_settings(x64=True), jax.default_device("cpu"):

        def on_arrays(formula: Callable[..., Any]) -> Callable[[Any], np.ndarray]:
            return lambda x: np.broadcast_to(formula(jnp.asarray(x, float), jnp.asarray(log), horizon), np.shape(x))

        constants = Constants(*map(float, interval.constants(jnp.asarray(log), horizon)))
        faults = _faults(on_arrays(interval.leading), on_arrays(interval.lower_order), constants, horizon, log)
    if faults:
        raise InputError(f"{interval.label} fails {'; '.join(faults)}; mend it, or set admissible = False")


def _faults(
    g: Callable[[Any], np.ndarray], rest: Callable[[Any], np.ndarray], constants: Constants, horizon: int, log: float
) -> list[str]:
    """Every test is written so that a NaN fails it."""
    sizes = np.unique(np.geomspace(2, 10_000, 16).astype(int))
    chance, slack, allowed = np.geomspace(1e-5, 0.5, 40)[:, None], 1 + 1e-9, 4 * math.exp(-log)
    shares = np.concatenate([np.arange(size + 1) / size for size in sizes])
    estimates = np.split(g(horizon**2 * shares * (1 - shares)), np.cumsum(sizes + 1)[:-1])
    true, lower_order = g(horizon**2 * chance * (1 - chance)), rest(sizes)
    missed = drifted = 0.0
    for size, estimated, small in zip(sizes, estimates, lower_order, strict=True):
        hits, root = np.arange(size + 1), math.sqrt(size)
        weight = scipy.stats.binom.pmf(hits, size, chance)
        covered = horizon * abs(hits / size - chance) <= slack * (true / root + small)
        missed = max(missed, (weight * ~covered).sum(axis=1).max())
        drifted = max(drifted, (weight * ~(abs(estimated - true) <= slack * constants.b_p / root)).sum(axis=1).max())
    # Two centred, proportional vectors of values are as far apart as their deviations, and no others are nearer.
    deviations = np.append(0, np.geomspace(1e-4, horizon / 2, 200))
    along = g(deviations**2)
    # Algorithm 1 divides the lower-order term by n - 1 where equation 42 has n.
    slope, j = (abs(np.diff(along)) / np.diff(deviations)).max(), (lower_order * (sizes - 1)).max()
    tests = (
        (missed <= allowed, f"41 (it misses with probability {missed:.2g}, above {allowed:.2g})"),
        (j <= slack * constants.j, f"42 (its lower-order coefficient reaches {j:.4g}, above J = {constants.j:.4g})"),
        (slope <= slack * constants.b_v, f"43 (g has slope {slope:.4g}, above B_v = {constants.b_v:.4g})"),
        (along[0] == 0, f"44 (g is {along[0]:.4g} on constant values)"),
        (drifted <= allowed, f"45 (g strays past B_p / sqrt(n) with probability {drifted:.2g}, above {allowed:.2g})"),
    )
    return [f"equation {fault}" for holds, fault in tests if not holds]

"""Checks that a user can run on an agent or an interval of their own."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # which imports its slow `stats` on first use
import xarray as xr

from euler_jax import checks
from euler_jax.agents import PSRL, Agent, Constants, CountAgent, GeneralAgent, Interval
from euler_jax.checks import InputError
from euler_jax.engine import noise, probe
from euler_jax.engine.devices import pinned_settings
from euler_jax.engine.scan import trial
from euler_jax.learner.experience import no_experience
from euler_jax.learner.task import Task
from euler_jax.mdp import MDP
from euler_jax.simulation import simulate

__all__ = ["check_agent", "check_interval"]

_STATES, _ACTIONS, _HORIZON = 5, 2, 3
_EPISODES, _SEED, _BATCH = 60, 7, 14  # of the run that is repeated in a batch, and replayed
_BOUND_EPISODES, _BOUND_SEEDS = 5000, 64  # of the runs whose bounds are counted
_LEAST_AGREEMENT = 0.97  # of two plans' probabilities: rounding may flip a few ties


def check_agent(agent: Agent) -> None:
    """Check that an agent keeps the contract of the built-in ones, on a small model, and print what was found.

    The report also says how often the agent's declared bounds held. A broken bound is not an error, since an agent may
    give up its guarantee on purpose.

    Args:
        agent: An agent of any kind.

    Raises:
        InputError: At the first breach of the contract.

    Example:
        >>> import euler_jax as ej
        >>> ej.check_agent(ej.agents.Euler())  # doctest: +SKIP
        euler keeps the contract, on a model with 5 states, 2 actions and 3 steps:
        ...
    """
    if not isinstance(agent, CountAgent | GeneralAgent):
        raise InputError(f"agent is {agent!r:.60}; it must be a CountAgent or a GeneralAgent, such as agents.Euler()")
    for name, value in agent.options.items():
        if isinstance(value, MDP):
            raise InputError(f"{agent.name}'s option {name} is an MDP; an agent must learn from its episodes alone")
    mdp = _model()
    is_told_rewards = isinstance(agent, CountAgent) and agent.known_rewards
    task = Task(_STATES, _ACTIONS, _HORIZON, mean_rewards=mdp.to_arrays()[1] if is_told_rewards else None)
    with pinned_settings(x64=False), jax.default_device("cpu"):
        _check_purity(agent, task)
    # The replay is on JAX, whose PSRL draws other numbers than the kernel's.
    alone = _recorded_run(agent, mdp, [_SEED], "jax" if isinstance(agent, PSRL) else "auto")
    if not alone.equals(_recorded_run(agent, mdp, range(_BATCH), alone.attrs["backend"])):
        raise InputError(f"{agent.name}'s run changed with the runs beside it; keep every formula elementwise")
    with pinned_settings(x64=False):
        _check_replay(agent, mdp, task, alone)

    backend = "auto" if isinstance(agent, PSRL) else alone.attrs["backend"]  # so a slow backend is explained only once
    noisy = simulate(agent, _model("bernoulli"), _BOUND_EPISODES, _BOUND_SEEDS, backend=backend, progress=False)
    obstacle = agent.why_not_leap()
    lines = [
        f"{agent.label} keeps the contract, on a model with {_STATES} states, {_ACTIONS} actions and {_HORIZON} steps:",
        "  shapes: its policies are valid, and its declared bounds are numbers",
        "  purity: two traces give the same program, with no callback into Python",
        f"  batching: a seed's {_EPISODES} episodes are the same alone and among {_BATCH - 1} others",
        "  no sight of the model: a replay of those episodes without the model leads to the same plans",
        f'It runs on the "{noisy.attrs["backend"]}" backend.',
        f"It cannot leap: {obstacle}." if obstacle else "It can leap.",
        *_describe_bounds(noisy.isel(agent=0, instance=0)),
    ]
    print("\n".join(lines))


def _model(reward_noise: str = "none") -> MDP:
    """Build a model in which each state belongs to one step, so that an episode's visits tell its path."""
    rng = np.random.default_rng(0)
    transitions = np.zeros((_STATES, _ACTIONS, _STATES))
    transitions[0, :, 1:3] = rng.dirichlet([2, 2], 2)
    transitions[1:3, :, 3:] = rng.dirichlet([2, 2], (2, 2))
    transitions[3:, :, 0] = 1
    return MDP.from_arrays(transitions, rng.random((_STATES, _ACTIONS)), horizon=_HORIZON, reward_noise=reward_noise)


def _recorded_run(agent: Agent, mdp: MDP, seeds: Iterable[int], backend: str) -> xr.Dataset:
    """Run these seeds, and return every plan of one of them."""
    record = ["visits", "action_probabilities", "upper_values", "lower_values"]
    options: dict[str, Any] = {"checkpoints": range(1, _EPISODES + 1), "record": record, "backend": backend}
    result = simulate(agent, mdp, _EPISODES, list(seeds), progress=False, **options)
    return result.isel(agent=0, instance=0).sel(seed=_SEED)


def _check_purity(agent: CountAgent | GeneralAgent, task: Task) -> None:
    setting = task.setting(_EPISODES, 1)
    probe.refuse_host_randomness(agent, setting)
    if "python_cpu_callback" in trial.lowered(agent, setting):
        raise InputError(f"{agent.name} is not pure: it calls back into Python; use jax.numpy alone")


def _check_replay(agent: CountAgent | GeneralAgent, mdp: MDP, task: Task, run: xr.Dataset) -> None:
    """Show a run's episodes to the agent with no model at hand, and compare its plans with the run's."""
    key = noise.run_keys(mdp.instance_key[:, None], np.array([_SEED]))[noise.Stream.AGENT, :, 0]
    experience = no_experience(agent, task.setting(_EPISODES, 1), task)
    rewards = mdp.to_arrays()[1].astype(np.float32)
    visits = run["visits"].sum("step") if "step" in run["visits"].dims else run["visits"]
    agreement, same_bounds = 0.0, True
    for index, added in enumerate(np.diff(visits, axis=0, prepend=0)):
        setting, played = task.setting(_EPISODES, index + 1), run.isel(episode=index)
        plan, _ = jax.device_get(experience.plan(setting, key))
        probabilities = plan.policy if plan.policy.ndim == 3 else np.eye(_ACTIONS)[plan.policy]
        agreement += np.isclose(probabilities, played["action_probabilities"], atol=1e-4).mean() / _EPISODES
        bounds = [played["lower_values"], played["upper_values"]]
        same_bounds &= np.allclose(plan.bounds, bounds, rtol=1e-4, atol=1e-4, equal_nan=True)
        states, actions = np.nonzero(added)
        episode = task.episodes(np.append(states, 0), actions, rewards[states, actions], None, None)
        experience.observe(episode, setting, np.full(1, _EPISODES, np.float32), key)
    if agreement < _LEAST_AGREEMENT or not same_bounds:
        raise InputError(
            f"{agent.name} planned otherwise from the same episodes without the model; it must use only the values "
            "that it is given, and not their shapes or sums across runs"
        )


def _describe_bounds(runs: xr.Dataset) -> list[str]:
    """Say how often the declared bounds held in these runs, and how near to V* they came."""
    last = runs.isel(episode=-1)
    declared = [name for name in ("upper", "lower") if last[name].notnull().any()]
    if not declared:
        return ["It declares no bounds on V*."]
    violations = last["violations"].values
    lines = [
        f"Its bounds, in {_BOUND_SEEDS} runs of {_BOUND_EPISODES:,} episodes with Bernoulli rewards:",
        f"  held at every reachable state throughout {(violations == 0).sum()} of {_BOUND_SEEDS} runs",
    ]
    if violations.any():
        share, worst = violations.mean() / _BOUND_EPISODES, float(last["worst_violation"].max())
        lines.append(f"  failed in {100 * share:.3g}% of all episodes, by at most {worst:.3g}")
    for name in declared:
        if (runs[name] == runs[name].isel(episode=0)).all():
            lines.append(
                f"  the {name} bound at the start never moved from {float(last[name][0]):.3g}, so this shows little"
            )
        else:
            lines.append(f"  the {name} bound at the start ended at {float(last[name].mean()):.3g} on average")
    return [*lines, f"  V* at the start is {float(runs['optimal_value']):.3g}"]


def check_interval(interval: Interval, *, horizon: int = 10, log: float = 15.0) -> None:
    """Check an interval against equations 41 to 45 of the EULER paper.

    The values take two levels, 0 and H, and the probabilities are exact binomial sums for n from 2 to 10,000. Each
    event may have its share of the union bound, delta' / (S A T) = 4 exp(-L). Passing is evidence, and not a proof.

    Args:
        interval: The interval to try.
        horizon: H.
        log: L = ln(4 S A T / delta').

    Raises:
        InputError: If any equation fails. The message names each one.

    Example:
        >>> import euler_jax as ej
        >>> ej.check_interval(ej.agents.StrictBernstein())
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
    """Describe each equation that fails. Every test is written so that a NaN fails it."""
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

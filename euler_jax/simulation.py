"""Run agents on models over many seeds, and return one labelled result."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from euler_jax import checks
from euler_jax.agents import Agent
from euler_jax.checks import InputError
from euler_jax.engine.devices import Machine
from euler_jax.engine.interface import warn
from euler_jax.progress import Listener, reporter
from euler_jax.results.dataset import only_by_step
from euler_jax.runtime.batching import Instances, Job, Models, labelled_agents
from euler_jax.runtime.options import (
    EACH,
    MOST_PLANNED,
    RunOptions,
    checked_checkpoints,
    checked_seeds,
    no_reports,
    standard_checkpoints,
)
from euler_jax.runtime.runner import Task

Agents = Agent | Iterable[Agent] | Mapping[str, Agent]


def simulate(
    agents: Agents,
    mdps: Models | Instances,
    episodes: int | float = 100_000,
    seeds: ArrayLike = 1024,
    *,
    checkpoints: ArrayLike | None = None,
    planned_episodes: int | float | str | None = None,
    record: str | Iterable[str] = (),
    epsilons: ArrayLike | None = None,
    stop_at: float | None = None,
    check_bounds: str = "reachable",
    leap: float | None = None,
    backend: str = "auto",
    workers: int | None = None,
    progress: bool | Listener = True,
) -> xr.Dataset:
    """Run every agent on every MDP with every seed, and measure the exact regret of each policy played.

    Args:
        agents: One agent, a list, or a dict whose keys become their labels.
        mdps: One MDP, an `MDPBatch`, a list of either, or a dict of MDPs by label. They may differ in size.
        episodes: The length of a run.
        seeds: A count n, which means seeds 0 to n - 1, or the seeds themselves.
        checkpoints: The episode counts at which to report. Runs end at the last. By default there are 20 a decade,
            and `episodes`.
        planned_episodes: The K that agents are told, which is inside EULER's logarithm. By default it is `episodes`.
            With "each", checkpoint k is the end of a run of its own that was told K = k.
        record: Further arrays to keep at each checkpoint: any of "upper_values", "lower_values", "policy",
            "action_probabilities", "visits", "transitions", "mean_reward", "reward_variance", "reward",
            "episode_regret", "switches", "regret_by_pair", "simple_regret", "certificate" and "reports"; or "all" for
            every one that applies.
        epsilons: Accuracies, in the MDPs' own units. The result then has `mistakes`, the episodes so far whose regret
            was above each, and `certified_at`, the first episode whose certificate was at most each.
        stop_at: An accuracy, in the MDPs' own units. A run stops once its agent's certificate is at most this, and
            later checkpoints repeat its last reading. The result then has `stopped_at`.
        check_bounds: "reachable" checks the agent's bounds at each step and state that some policy can reach.
            "everywhere" checks them all, which can be much slower.
        leap: None plans before every episode. A tolerance such as 0.01 plays each plan until some count is expected
            to have grown by that share, which reaches 10^12 episodes in thousands of plans, at a small bias.
        backend: "fused" is a compiled kernel on the CPU, "cuda" is the same on NVIDIA GPUs, and "jax" runs every agent
            on every device. "auto" takes a kernel for each agent that can use one, and warns of any that cannot.
        workers: How many cores or accelerators to use. By default all are used. It changes no result.
        progress: Whether to draw a bar on a terminal; or a function to call with a `Progress`.

    Returns:
        A Dataset over (agent, instance, seed, episode), in each MDP's own reward units. `regret` at k is the sum
        over episodes 1 to k. `upper` and `lower` are the bounds on the optimal start value in the plan of episode k.
        `violations`, `first_violation` and `worst_violation` describe the episodes in which lower <= V* <= upper
        failed. A leaping result also has `plans`. The attributes say how to get the same numbers again.

    Example:
        >>> import euler_jax as ej
        >>> result = ej.simulate(ej.agents.Euler(), ej.envs.river_swim(), 100, seeds=8, checkpoints=[10, 100])
        >>> dict(result["regret"].sizes)
        {'agent': 1, 'instance': 1, 'seed': 8, 'episode': 2}
        >>> int(result["violations"].sum())
        0
    """
    runs = labelled_agents(agents), Instances.of(mdps), checked_seeds(seeds)
    options = RunOptions.checked(
        episodes, checkpoints, planned_episodes, record, leap, backend, epsilons, check_bounds, stop_at
    )
    machine = Machine.local(workers, options.backend)
    task = Task(_first_job(*runs, options, machine), machine)
    return _finished(task, progress)


class Simulation:
    """Runs that can be lengthened, and that go on after Ctrl-C.

    It keeps the state of every run in memory. In exact mode, a result has the bits of one call of `simulate` with the
    same `planned_episodes`.

    Args:
        agents: One agent, a list, or a dict whose keys become their labels.
        mdps: One MDP, an `MDPBatch`, a list of either, or a dict of MDPs by label.
        seeds: A count n, which means seeds 0 to n - 1, or the seeds themselves.
        planned_episodes: The K that agents are told, and so the most episodes that the runs can play; or "each".
            By default it is the length that the first `run` asks for.
        checkpoints: The episode counts at which to report as the runs pass them. By default there are 20 a decade.
        workers: How many cores or accelerators to use.
        progress: Whether to draw a bar on a terminal; or a function to call with a `Progress`.
        options: `record`, `epsilons`, `stop_at`, `check_bounds`, `leap` and `backend`, as for `simulate`.

    Example:
        >>> import euler_jax as ej
        >>> simulation = ej.Simulation(ej.agents.Euler(), ej.envs.river_swim(), seeds=8, planned_episodes=1000)
        >>> short = simulation.run(100)
        >>> long = simulation.run(1000)  # plays only the 900 episodes that are left
        >>> long["regret"].sel(episode=100).equals(short["regret"].sel(episode=100))
        True
    """

    def __init__(
        self,
        agents: Agents,
        mdps: Models,
        seeds: ArrayLike = 1024,
        *,
        planned_episodes: int | float | str | None = None,
        checkpoints: ArrayLike | None = None,
        workers: int | None = None,
        progress: bool | Listener = True,
        **options: Any,
    ) -> None:
        checks.options("Simulation", options, ("record", "epsilons", "stop_at", "check_bounds", "leap", "backend"))
        self._runs = labelled_agents(agents), Instances.of(mdps), checked_seeds(seeds)
        self._options = RunOptions.checked(1, None, planned_episodes, **options)
        self._planned = None if planned_episodes is None else self._options.planned_episodes
        most = self._planned if isinstance(self._planned, int) else MOST_PLANNED
        self._schedule = None if checkpoints is None else checked_checkpoints(checkpoints, most)
        self._kept = np.zeros(0, np.int64)  # the checkpoints so far, but for those that only ended a call
        self._machine = Machine.local(workers, self._options.backend)
        self._progress = progress
        self._task: Task | None = None

    def run(self, episodes: int | float, checkpoints: ArrayLike | None = None) -> xr.Dataset:
        """Play every run up to `episodes` in all, from wherever it is.

        Args:
            episodes: The length that the runs will then have. It can only grow from one call to the next.
            checkpoints: Where to report among the episodes that are left, in place of the simulation's own choice.

        Returns:
            The result so far, as `simulate` gives it: at the checkpoints of every call up to now, and at `episodes`.
            Later calls leave it unchanged.

        Example:
            >>> import euler_jax as ej
            >>> simulation = ej.Simulation(ej.agents.Euler(), ej.envs.river_swim(), seeds=8, planned_episodes=1000)
            >>> simulation.run(100, checkpoints=[10])["episode"].values.tolist()
            [10, 100]
        """
        episodes = checks.whole("episodes", episodes, most=MOST_PLANNED)
        planned = episodes if self._planned is None else self._planned
        if planned != EACH and episodes > int(planned):
            raise InputError(
                f"episodes is {episodes:,}, but the agents were told that planned_episodes is {planned:,}, and their "
                "bonuses depend on it; make a Simulation with a larger planned_episodes"
            )
        if checkpoints is not None:
            added = checked_checkpoints(checkpoints, episodes)
        else:
            added = standard_checkpoints(episodes) if self._schedule is None else self._schedule
            added = added[added > (0 if self._task is None else self._task.episodes_played)]
        kept = np.union1d(self._kept, added)
        kept = kept[kept <= episodes]
        stops = np.union1d(kept, [episodes]).tolist()
        options = self._options._replace(episodes=episodes, checkpoints=stops, planned_episodes=planned)

        if self._task is None:
            self._task = Task(_first_job(*self._runs, options, self._machine), self._machine, keep_state=True)
        elif stops != self._task.job.options.checkpoints:
            task = Task(Job(*self._runs, options, self._machine.platform), self._machine, keep_state=True)
            task.restore(self._task.snapshot())
            self._task = task
        self._planned, self._kept = planned, kept
        return _finished(self._task, self._progress).copy(deep=True)


def _first_job(
    agents: Mapping[str, Agent], instances: Instances, seeds: np.ndarray, options: RunOptions, machine: Machine
) -> Job:
    """Set up a job, and say once for each kind of agent why it cannot use a kernel."""
    job = Job(agents, instances, seeds, options, machine.platform)
    if "reports" in options.record and not any(group.backend.reports for group in job.groups):
        raise no_reports()
    reasons = {group.label: group.why_not_kernel for group in job.groups if group.why_not_kernel}
    for label, reason in reasons.items():
        warn(f"{label} runs on the slower JAX backend, since the kernel cannot run it: {reason}")
    return job


def _finished(task: Task, progress: bool | Listener) -> xr.Dataset:
    with reporter(progress) as report:
        task.finish(report)
    result = task.result()
    return only_by_step(result) if all(group.by_step for group in task.job.groups) else result

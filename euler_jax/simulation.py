"""`simulate`: agents on instances over seeds, as one labelled result."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from euler_jax import results
from euler_jax.agents import Agent
from euler_jax.agents.catalogue import full_caveat, recipe
from euler_jax.checks import InputError
from euler_jax.engine.devices import Machine
from euler_jax.mdp import MDP
from euler_jax.progress import Listener, reporter
from euler_jax.results.dataset import labelled_dataset, with_options
from euler_jax.runtime.options import RunOptions, checked_seeds, require_reports
from euler_jax.runtime.task import Task, threads_for

Item = TypeVar("Item", Agent, MDP)
Agents = Agent | Iterable[Agent] | Mapping[str, Agent]
Instances = MDP | Iterable[MDP] | Mapping[str, MDP]


def simulate(
    agents: Agents,
    mdps: Instances,
    episodes: int | float = 100_000,
    seeds: ArrayLike = 1024,
    *,
    checkpoints: ArrayLike | None = None,
    planned_episodes: int | float | None = None,
    record: str | Iterable[str] = (),
    epsilons: ArrayLike | None = None,
    leap: float | None = None,
    backend: str = "auto",
    workers: int | None = None,
    progress: bool | Listener = True,
) -> xr.Dataset:
    """Run every agent on every MDP with every seed, and measure the exact regret of each policy played.

    Args:
        agents: One agent, a list, or a dict whose keys become their labels.
        mdps: The same for MDPs, which may differ in size.
        episodes: The length of a run.
        seeds: A count n, which means seeds 0 to n - 1, or the seeds themselves.
        checkpoints: The episode counts at which to report. Runs end at the last. By default 20 a decade, and
            `episodes`.
        planned_episodes: The K that agents are told, which EULER's logarithm holds. By default `episodes`.
        record: Further arrays to keep at each checkpoint: any of "upper_values", "lower_values", "policy",
            "action_probabilities", "visits", "transitions", "mean_reward", "reward_variance" and "reward"; or "all" for
            those. By name there are also "episode_regret", "switches", "regret_by_pair" and "reports".
        epsilons: Accuracies, in the MDPs' own units. The result then has `mistakes`, the episodes so far whose regret
            was above each, and `certified_at`, the first episode with `upper - lower` at most that.
        leap: None plans before every episode. A tolerance such as 0.01 plays each plan until some count is expected
            to have grown by that share, which reaches 10^12 episodes in thousands of plans, at a small bias.
        backend: "jax" runs every agent on every device. "fused" is a faster kernel for most agents on a CPU,
            and "auto" takes that for each agent to which it applies. "cuda" is that kernel on NVIDIA cards.
        workers: How many cores or accelerators to use. By default all. It changes no result.
        progress: Whether to draw a bar on a terminal; or a function to call with a `Progress`.

    Returns:
        A Dataset over (agent, instance, seed, episode), in each MDP's own reward units. `regret` at k is the sum
        over episodes 1 to k. `upper` and `lower` are the bounds on the optimal start value in the plan played in
        episode k. `violations`, `first_violation` and `worst_violation` tell of episodes in which
        lower <= V* <= upper failed at any step and state. A leapt result also has `plans`, and the attribute
        `leap`. The attributes say how to get the same numbers again.
    """
    by_agent, by_instance = labelled(agents, mdps)
    options = RunOptions.checked(episodes, checkpoints, planned_episodes, record, leap, backend, epsilons)
    machine = Machine.local(workers)
    simulation = Simulation(by_agent, by_instance, checked_seeds(seeds), options, machine)
    require_reports(options, simulation.task.groups)
    with reporter(progress) as report:
        simulation.task.finish(threads_for(simulation.task.groups, machine), report)
    return simulation.result()


class Simulation:
    """A task whose agents and instances have labels, and which ends in a Dataset."""

    def __init__(
        self,
        agents: Mapping[str, Agent],
        mdps: Mapping[str, MDP],
        seeds: NDArray[np.int64],
        options: RunOptions,
        machine: Machine,
    ) -> None:
        self._agents, self._mdps, self._options, self._device = agents, mdps, options, machine.kind
        self.task = Task(options.job(agents, mdps, seeds, machine.platform), machine)

    def result(self) -> xr.Dataset:
        job, recorder = self.task.job, self.task.recorder
        width = np.zeros((len(job.agents), len(job.mdps)), np.int64)
        backend = np.empty(width.shape, object)
        for group in self.task.groups:
            cells = np.ix_(group.agents, group.instances)
            width[cells], backend[cells] = group.width, group.backend.name
        noises = {mdp.reward_noise for mdp in self._mdps.values()}
        dataset = labelled_dataset(
            recorder.variables,
            recorder.arrays,
            caveats={label: full_caveat(agent, noises) for label, agent in self._agents.items()},
            instances=list(self._mdps),
            sizes=[(mdp.states, mdp.actions, mdp.horizon) for mdp in self._mdps.values()],
            seeds=job.seeds,
            episodes=job.checkpoints,
            epsilons=job.epsilons,
            optimal_value=recorder.optimal_value,
            backend=backend,
            width=width,
            planned_episodes=self._options.planned_episodes,
            leap=self._options.leap,
        )
        described = attributes(
            self._options,
            agents={label: recipe(agent) for label, agent in self._agents.items()},
            instances={label: instance_recipe(mdp) for label, mdp in self._mdps.items()},
            backends=set(backend.flat),
            devices={self._device},
            versions=results.versions(),
        )
        return with_options(dataset.assign_attrs(described))


def instance_recipe(mdp: MDP) -> dict[str, Any]:
    return {**mdp.recipe, "fingerprint": mdp.fingerprint}


def attributes(
    options: RunOptions,
    *,
    agents: Mapping[str, Any],
    instances: Mapping[str, Any],
    backends: Iterable[str],
    devices: Iterable[str],
    versions: Mapping[str, str],
) -> dict[str, Any]:
    """How to get a result again. `agents` and `instances` hold each label's recipe."""
    described = {
        "episodes": options.checkpoints[-1],  # where the runs end
        "planned_episodes": options.planned_episodes,
        "backend": ", ".join(sorted(backends)),
        "device": ", ".join(sorted(devices)),
        "settings": json.dumps({"agents": agents, "instances": instances, "record": options.record}, default=repr),
        "versions": json.dumps(versions),
    }
    return results.stamp("result") | described | ({} if options.leap is None else {"leap": options.leap})


def labelled(agents: Agents, mdps: Instances) -> tuple[dict[str, Agent], dict[str, MDP]]:
    return _by_label("agents", agents, Agent), _by_label("mdps", mdps, MDP)


def _by_label(name: str, given: Any, kind: type[Item]) -> dict[str, Item]:
    """Items under unique labels."""
    example = "agents.Euler()" if kind is Agent else "envs.river_swim()"
    several = isinstance(given, Iterable) and not isinstance(given, str)
    items: list[Any] = list(given.values() if isinstance(given, Mapping) else given if several else [given])
    if not items:
        raise InputError(f"{name} is empty; pass at least one, such as {example}")
    for item in items:
        if not isinstance(item, kind):
            raise InputError(f"{name} holds {item!r:.60}; it needs an {kind.__name__}, such as {example}")
    wanted = map(str, given) if isinstance(given, Mapping) else (item.label for item in items)
    return dict(zip(numbered(wanted), items, strict=True))


def numbered(labels: Iterable[str]) -> list[str]:
    """The labels, made unique. One that is repeated is numbered: "euler", "euler #2"."""
    found: dict[str, None] = {}
    uses: Counter[str] = Counter()
    for label in labels:
        unique = label
        while unique in found:
            uses[label] += 1
            unique = f"{label} #{uses[label] + 1}"
        found[unique] = None
    return list(found)

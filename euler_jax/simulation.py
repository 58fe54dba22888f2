"""`simulate`: agents on instances over seeds, as one labelled result."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from euler_jax import checks, results
from euler_jax.agents import Agent
from euler_jax.agents.catalogue import recipe
from euler_jax.checks import InputError
from euler_jax.engine import faults, probe
from euler_jax.engine.backends import CHOICES
from euler_jax.engine.devices import Machine
from euler_jax.engine.state import EXACT, LEAPING
from euler_jax.mdp import MDP
from euler_jax.progress import Listener, reporter
from euler_jax.results.dataset import labelled_dataset
from euler_jax.results.variables import ON_REQUEST
from euler_jax.runtime.packing import Job
from euler_jax.runtime.task import Task, threads_for

Item = TypeVar("Item", Agent, MDP)
Agents = Agent | Iterable[Agent] | Mapping[str, Agent]
Instances = MDP | Iterable[MDP] | Mapping[str, MDP]
MOST_SEEDS = 100_000_000
MOST_PLANNED = 10**18
_CHECKPOINTS_A_DECADE = 20


def simulate(
    agents: Agents,
    mdps: Instances,
    episodes: int | float = 100_000,
    seeds: ArrayLike = 1024,
    *,
    checkpoints: ArrayLike | None = None,
    planned_episodes: int | float | None = None,
    record: str | Iterable[str] = (),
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
            "action_probabilities", "visits", "transitions", "mean_reward", "reward_variance" and "reward"; or "all".
        leap: None plans before every episode. A tolerance such as 0.01 plays each plan until some count is expected
            to have grown by that share, which reaches 10^12 episodes in thousands of plans, at a small bias.
        backend: "jax" runs every agent on every device. "fused" is a faster kernel for count-based agents on a CPU.
            "auto" takes that for each agent to which it applies.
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
    options = RunOptions.checked(episodes, checkpoints, planned_episodes, record, leap, backend)
    machine = Machine.local(workers)
    simulation = Simulation(by_agent, by_instance, checked_seeds(seeds), options, machine)
    with reporter(progress) as report:
        simulation.task.finish(threads_for(simulation.task.groups, machine), report)
    return simulation.result()


class RunOptions(NamedTuple):
    """What all the runs of a simulation share."""

    episodes: int
    checkpoints: list[int]
    planned_episodes: int
    record: list[str]
    leap: float | None
    backend: str

    @classmethod
    def checked(
        cls, episodes: Any, checkpoints: Any, planned_episodes: Any, record: Any, leap: Any, backend: Any
    ) -> "RunOptions":
        episodes = checks.whole("episodes", episodes)
        leap = None if leap is None else checked_tolerance("leap", leap)
        if episodes > MOST_PLANNED:
            _check_length(episodes, 1, leap)
        planned = episodes if planned_episodes is None else planned_episodes
        return cls(
            episodes=episodes,
            checkpoints=_checkpoints(checkpoints, episodes).tolist(),
            planned_episodes=checks.whole("planned_episodes", planned, least=episodes, most=MOST_PLANNED),
            record=_extras(record),
            leap=leap,
            backend=checks.choice("backend", backend, CHOICES),
        )

    def job(self, agents: Mapping[str, Agent], mdps: Mapping[str, MDP], seeds: NDArray[np.int64], platform: str) -> Job:
        """These runs as the runtime takes them, if it can."""
        mode = EXACT if self.leap is None else LEAPING
        for agent in agents.values():
            faults.check_settings(agent, mode.floats)
        if self.leap is not None:
            _check_leaping(agents, mdps, platform)
        _check_length(self.episodes, max(mdp.horizon for mdp in mdps.values()), self.leap)
        probe.check_integers(agents, mdps.values(), mode, self.checkpoints[-1], self.planned_episodes)
        return Job(
            agents=list(agents.values()),
            mdps=list(mdps.values()),
            seeds=seeds,
            checkpoints=np.array(self.checkpoints),
            planned_episodes=self.planned_episodes,
            leap=self.leap,
            backend=self.backend,
            labels=(list(agents), list(mdps)),
        )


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
        self.task = Task(options.job(agents, mdps, seeds, machine.platform), options.record, machine)

    def result(self) -> xr.Dataset:
        job, recorder = self.task.job, self.task.recorder
        width = np.zeros((len(job.agents), len(job.mdps)), np.int64)
        backend = np.empty(width.shape, object)
        for group in self.task.groups:
            cells = np.ix_(group.agents, group.instances)
            width[cells], backend[cells] = group.width, group.backend.name
        dataset = labelled_dataset(
            recorder.variables,
            recorder.arrays,
            caveats={label: agent.caveat() or "" for label, agent in self._agents.items()},
            instances=self._mdps,
            seeds=job.seeds,
            episodes=job.checkpoints,
            optimal_value=recorder.optimal_value,
            backend=backend,
            width=width,
        )
        described = attributes(
            self._options,
            agents={label: recipe(agent) for label, agent in self._agents.items()},
            instances={label: instance_recipe(mdp) for label, mdp in self._mdps.items()},
            backends=set(backend.flat),
            devices={self._device},
            versions=results.versions(),
        )
        return dataset.assign_attrs(described)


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


def checked_tolerance(name: str, leap: Any) -> float:
    tolerance = checks.real(name, leap, most=1)
    if tolerance <= 0:
        raise InputError(f"{name} is {leap!r}; it must be above 0, such as 0.01 (exact runs need no tolerance)")
    return tolerance


def _check_leaping(agents: Mapping[str, Agent], mdps: Mapping[str, MDP], platform: str) -> None:
    for label, agent in agents.items():
        if (reason := agent.why_not_leap()) is not None:
            raise InputError(f"{label} cannot leap, because {reason}; run it without leap")
    for label, mdp in mdps.items():
        if mdp.start_sequence is not None:
            raise InputError(
                f"{label} has a start_sequence, but the episodes of a leap must be alike; use a start distribution"
            )
    if platform not in ("cpu", "gpu"):
        raise InputError(f"leaping needs float64, which a {platform} lacks; use a CPU or GPU (set JAX_PLATFORMS=cpu)")


def _check_length(episodes: int, horizon: int, leap: float | None) -> None:
    most = (EXACT if leap is None else LEAPING).most_steps // horizon
    if episodes > most:
        cure = "leap (leap=0.01 in Python or a spec, --leap 0.01 in a command)" if leap is None else "ask for fewer"
        raise InputError(f"episodes is {episodes:,}, but at horizon {horizon} the counts hold at most {most:,}; {cure}")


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


def checked_seeds(seeds: Any) -> NDArray[np.int64]:
    # A key from `jax.random.PRNGKey` is a plain array of two words.
    if checks.is_key(seeds) or (isinstance(seeds, jax.Array) and seeds.dtype == np.uint32 and seeds.shape[-1:] == (2,)):
        raise InputError(
            "seeds is a JAX random key, and each run makes its own keys from its seed; pass a count, as seeds=100, "
            "or a list of whole numbers, as seeds=[42]"
        )
    if isinstance(seeds, Iterator):
        seeds = list(itertools.islice(seeds, MOST_SEEDS + 1))
    if not np.iterable(seeds):
        return np.arange(checks.whole("seeds", seeds, most=MOST_SEEDS))
    checks.whole("the number of seeds", len(seeds), most=MOST_SEEDS)  # type: ignore[arg-type]
    listed = checks.wholes("seeds", seeds, most=2**63 - 1)
    if listed.ndim != 1:
        raise InputError(f"seeds has shape {listed.shape}; it must be a count or a flat list")
    distinct, uses = np.unique(listed, return_counts=True)
    if uses.max() > 1:
        raise InputError(f"seeds lists {distinct[uses.argmax()]} more than once, which repeats a run; list it once")
    return listed


def _checkpoints(checkpoints: ArrayLike | None, episodes: int) -> NDArray[np.int64]:
    if checkpoints is None:
        exponents = np.arange(math.ceil(math.log10(episodes) * _CHECKPOINTS_A_DECADE)) / _CHECKPOINTS_A_DECADE
        return np.unique(np.append(np.rint(10**exponents).astype(np.int64), episodes))
    listed = checks.wholes("checkpoints", checkpoints, least=1, most=episodes)
    if listed.ndim != 1 or not listed.size:
        raise InputError(f"checkpoints is {checkpoints!r:.60}; it must list one or more episode counts, as [10, 100]")
    return np.unique(listed)


def _extras(record: str | Iterable[str]) -> list[str]:
    wanted = record if isinstance(record, Iterable) and not isinstance(record, str) else [record]
    names = {checks.choice("record", name, [*ON_REQUEST, "all"]) for name in wanted}
    return [name for name in ON_REQUEST if name in names or "all" in names]

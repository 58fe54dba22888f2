"""What all the runs of a simulation share, checked before any work."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from euler_jax import checks
from euler_jax.agents import Agent
from euler_jax.checks import InputError
from euler_jax.engine import faults, probe
from euler_jax.engine.backends import CHOICES
from euler_jax.engine.state import EXACT, LEAPING
from euler_jax.mdp import MDP
from euler_jax.results.variables import IN_ALL, RECORDS
from euler_jax.runtime.packing import Group, Job

MOST_SEEDS = 100_000_000
MOST_PLANNED = 10**18
_CHECKPOINTS_A_DECADE = 20
MOST_EPSILONS = 1000


class RunOptions(NamedTuple):
    """What all the runs of a simulation share."""

    episodes: int
    checkpoints: list[int]
    planned_episodes: int
    record: list[str]
    leap: float | None
    backend: str
    epsilons: Sequence[float] = ()

    @classmethod
    def checked(
        cls,
        episodes: Any,
        checkpoints: Any,
        planned_episodes: Any,
        record: Any,
        leap: Any,
        backend: Any,
        epsilons: Any = None,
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
            epsilons=() if epsilons is None else _epsilons(epsilons),
        )

    @property
    def shared(self) -> dict[str, Any]:
        """What a sweep's folder is keyed by. Later options add nothing at their defaults, so old folders go on."""
        options = self._asdict().items()
        return {
            name: value for name, value in options if name != "backend" and value != self._field_defaults.get(name, ...)
        }

    def job(self, agents: Mapping[str, Agent], mdps: Mapping[str, MDP], seeds: NDArray[np.int64], platform: str) -> Job:
        """These runs as a job, if they can be run."""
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
            record=self.record,
            epsilons=self.epsilons,
        )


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
    names = {checks.choice("record", name, [*RECORDS, "all"]) for name in wanted}
    return [name for name in RECORDS if name in names or (name in IN_ALL and "all" in names)]


def _epsilons(epsilons: Any) -> list[float]:
    listed = np.atleast_1d(checks.floats("epsilons", epsilons))
    if listed.ndim != 1 or not 1 <= len(listed) <= MOST_EPSILONS:
        raise InputError(f"epsilons has shape {listed.shape}; it must list from 1 to {MOST_EPSILONS:,} numbers")
    checks.entries("epsilons", listed, (listed > 0) & np.isfinite(listed), "each must be a finite number above 0")
    if len(set(listed)) < len(listed):
        raise InputError("epsilons lists a number more than once; list it once")
    return listed.tolist()


def require_reports(options: RunOptions, groups: Iterable[Group]) -> None:
    if "reports" in options.record and not any(group.backend.reports for group in groups):
        raise InputError('record has "reports", but no agent here reports anything; give one a `report` method')

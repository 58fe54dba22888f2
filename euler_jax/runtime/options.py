"""The settings that all the runs of a simulation share, and the checks that refuse a job before any work."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from euler_jax import checks
from euler_jax.agents import Agent, CountAgent, GeneralAgent
from euler_jax.checks import InputError
from euler_jax.engine.interface import CHOICES
from euler_jax.engine.shapes import Shape
from euler_jax.engine.state import EXACT, LEAPING, Mode, counts_per_step
from euler_jax.results.variables import RECORDS, all_records

MOST_SEEDS = 100_000_000
MOST_PLANNED = 10**18
MOST_EPSILONS = 1000
EACH = "each"
_CHECKPOINTS_A_DECADE = 20


class RunOptions(NamedTuple):
    """What all the runs of a simulation share, as plain data. `simulate` describes the fields."""

    episodes: int
    checkpoints: list[int]
    planned_episodes: int | str
    record: list[str]
    leap: float | None
    backend: str
    epsilons: Sequence[float] = ()
    check_bounds: str = "reachable"
    stop_at: float | None = None

    @classmethod
    def checked(
        cls,
        episodes: Any,
        checkpoints: Any = None,
        planned_episodes: Any = None,
        record: Any = (),
        leap: Any = None,
        backend: Any = "auto",
        epsilons: Any = None,
        check_bounds: Any = "reachable",
        stop_at: Any = None,
    ) -> "RunOptions":
        """Validate a user's arguments, and fill in their defaults."""
        episodes = checks.whole("episodes", episodes)
        leap = None if leap is None else checked_tolerance("leap", leap)
        if episodes > MOST_PLANNED:
            _check_length(episodes, 1, leap)
        record = _record_names(record)
        if leap is not None and "switches" in record:
            raise InputError(
                'record has "switches", but a leaping run replans only once in each leap and would miss most of them; '
                "run without leap"
            )
        return cls(
            episodes=episodes,
            checkpoints=checked_checkpoints(checkpoints, episodes).tolist(),
            planned_episodes=_planned(planned_episodes, episodes),
            record=record,
            leap=leap,
            backend=checks.choice("backend", backend, CHOICES),
            epsilons=() if epsilons is None else _epsilons(epsilons),
            check_bounds=checks.choice("check_bounds", check_bounds, ("reachable", "everywhere")),
            stop_at=None if stop_at is None else _accuracy(stop_at),
        )

    @property
    def mode(self) -> Mode:
        return EXACT if self.leap is None else LEAPING

    @property
    def run_lengths(self) -> dict[int, int]:
        """Each K that agents are told, and the length of the runs that are told it."""
        if self.planned_episodes == EACH:
            return {episodes: episodes for episodes in self.checkpoints}
        return {int(self.planned_episodes): self.checkpoints[-1]}

    def resolved(self, agents: Iterable[Agent], shapes: Iterable[Shape]) -> "RunOptions":
        """Spell out `record="all"` for these agents and models, and refuse a record that they cannot give."""
        agents = list(agents)
        leaps = self.leap is not None
        reports = any(map(_has_reports, agents))
        # A leap draws the noise of a pair's rewards for all steps at once, so it cannot discount each by its step.
        noisy = [shape for shape in shapes if leaps and shape.discounted and shape.reward_noise != "none"]
        lacks_reward = not all(counts_per_step(agent, shape) for shape in noisy for agent in agents)
        if "reward" in self.record and lacks_reward:
            raise InputError(
                'record has "reward", but a leaping run does not know at which step each noisy reward was paid, which '
                "a discount or a terminal reward needs; run without leap, or record regret alone"
            )
        if "all" not in self.record:
            return self
        if "reports" in self.record and not reports:
            raise no_reports()
        names = all_records(leaps=leaps, reports=reports)
        return self._replace(record=[name for name in names if name != "reward" or not lacks_reward])


def no_reports() -> InputError:
    return InputError('record has "reports", but no agent here reports anything; give one a `report` method')


def _has_reports(agent: Agent) -> bool:
    return getattr(type(agent), "report", None) not in (CountAgent.report, GeneralAgent.report)


def checked_tolerance(name: str, leap: Any) -> float:
    """Validate a leaping tolerance."""
    tolerance = checks.real(name, leap, most=1)
    if tolerance <= 0:
        raise InputError(f"{name} is {leap!r}; it must be above 0, such as 0.01 (exact runs need no tolerance)")
    return tolerance


def check_runs(options: RunOptions, agents: Mapping[str, Agent], shapes: Mapping[str, Shape], platform: str) -> None:
    """Refuse runs that are too long, or that cannot leap. Each shape comes under the label of one of its models."""
    _check_length(options.episodes, max(shape.horizon for shape in shapes.values()), options.leap)
    if options.leap is None:
        return
    for label, agent in agents.items():
        if (reason := agent.why_not_leap()) is not None:
            raise InputError(f"{label} cannot leap, because {reason}; run it without leap")
    for label, shape in shapes.items():
        if shape.sequence:
            raise InputError(
                f"{label} has a start_sequence, but the episodes of a leap must be alike; use a start distribution"
            )
    if platform not in ("cpu", "gpu"):
        raise InputError(f'leaping needs float64, which a {platform} lacks; use backend="fused", which runs on the CPU')


def _check_length(episodes: int, horizon: int, leap: float | None) -> None:
    most = (EXACT if leap is None else LEAPING).most_steps // horizon
    if episodes > most:
        cure = "leap (leap=0.01 in Python or a spec, --leap 0.01 in a command)" if leap is None else "ask for fewer"
        raise InputError(f"episodes is {episodes:,}, but at horizon {horizon} the counts hold at most {most:,}; {cure}")


def _planned(planned_episodes: Any, episodes: int) -> int | str:
    if isinstance(planned_episodes, str):
        if planned_episodes != EACH:
            raise InputError(f'planned_episodes is {planned_episodes!r}; it must be a whole number or "{EACH}"')
        return EACH
    planned = episodes if planned_episodes is None else planned_episodes
    return checks.whole("planned_episodes", planned, least=episodes, most=MOST_PLANNED)


def _accuracy(stop_at: Any) -> float:
    accuracy = checks.real("stop_at", stop_at)
    if not 0 < accuracy < math.inf:
        raise InputError(f"stop_at is {stop_at!r}; it must be a finite accuracy above 0, in the model's reward units")
    return accuracy


def checked_seeds(seeds: Any) -> NDArray[np.int64]:
    """Turn a count or a list of seeds into an array."""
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


def standard_checkpoints(episodes: int) -> NDArray[np.int64]:
    """List the default checkpoints up to `episodes`, which is itself among them only if it falls on their grid."""
    exponents = np.arange(math.ceil(math.log10(episodes) * _CHECKPOINTS_A_DECADE) + 1) / _CHECKPOINTS_A_DECADE
    grid = np.unique(np.rint(10**exponents).astype(np.int64))
    return grid[grid <= episodes]


def checked_checkpoints(checkpoints: ArrayLike | None, episodes: int) -> NDArray[np.int64]:
    """Validate and sort the checkpoints, or make the default ones."""
    if checkpoints is None:
        return np.union1d(standard_checkpoints(episodes), [episodes])
    listed = checks.wholes("checkpoints", checkpoints, least=1, most=episodes)
    if listed.ndim != 1 or not listed.size:
        raise InputError(f"checkpoints is {checkpoints!r:.60}; it must list one or more episode counts, as [10, 100]")
    return np.unique(listed)


def _record_names(record: str | Iterable[str]) -> list[str]:
    wanted = record if isinstance(record, Iterable) and not isinstance(record, str) else [record]
    names = {checks.choice("record", name, [*RECORDS, "all"]) for name in wanted}
    return [name for name in (*RECORDS, "all") if name in names]


def _epsilons(epsilons: Any) -> list[float]:
    listed = np.atleast_1d(checks.floats("epsilons", epsilons))
    if listed.ndim != 1 or not 1 <= len(listed) <= MOST_EPSILONS:
        raise InputError(f"epsilons has shape {listed.shape}; it must list from 1 to {MOST_EPSILONS:,} numbers")
    checks.entries("epsilons", listed, (listed > 0) & np.isfinite(listed), "each must be a finite number above 0")
    if len(set(listed)) < len(listed):
        raise InputError("epsilons lists a number more than once; list it once")
    return listed.tolist()

"""Checking a user's agent before any work, on every backend: for frozen random draws, and for integer overflow."""

import dataclasses
import functools
import hashlib
import itertools
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from euler_jax import checks
from euler_jax.agents import Agent, CountAgent, Moments, Pair, Setting
from euler_jax.agents.catalogue import is_built_in
from euler_jax.engine import faults, overflow
from euler_jax.engine.devices import pinned_settings
from euler_jax.engine.scan import trial
from euler_jax.engine.shapes import by_shape
from euler_jax.engine.state import Mode
from euler_jax.mdp import MDP, MDPBatch

_EPISODES_TRIED = 64
_TRACES = 3  # that are compared to find an agent's random draws
_compiled: dict[Any, Any] = {}  # by a hash of the program's text, since a sweep asks again for each shard


def check_agents(
    agents: Mapping[str, Agent], mdps: Iterable[MDP | MDPBatch], mode: Mode, episodes: int, planned: int
) -> None:
    """Refuse a user's agent that draws on the host, or a count-based one whose integers can overflow in the job."""
    kinds: dict[Any, dict[str, Any]] = defaultdict(dict)
    for label, agent in agents.items():
        if not is_built_in(agent):
            kinds[jax.tree.structure(agent)][label] = agent
    shapes = [part.shape for part in by_shape(mdps)] if kinds else []
    for alike, shape in itertools.product(kinds.values(), shapes):
        setting = shape.setting(mode.floats, mode.whole_numbers)
        with pinned_settings(x64=mode.leaps):
            first = next(iter(alike.values()))
            if shape == shapes[0]:
                refuse_host_randomness(first, setting)
            if isinstance(first, CountAgent):
                told = dataclasses.replace(setting, planned_episodes=mode.floats(planned), mask=np.True_)
                _check_integers(alike, told, episodes)


def refuse_host_randomness(agent: Agent, setting: Setting) -> None:
    """Refuse an agent that draws from `numpy.random` or `random`. Such a draw is made once, when the agent is traced.

    The draws show as a global generator that moves on, or as a program that differs from one trace to the next.
    """
    if is_built_in(agent):
        return
    stand_in = jax.tree.map(lambda _: np.ones((), setting.planned_episodes.dtype), agent)
    programs, moved, began = set(), [], time.perf_counter()
    for _ in range(_TRACES):
        before = _global_generators()
        programs.add(trial.lowered(stand_in, setting))
        moved.append(_global_generators() != before)
    if len(programs) == 1 and all(moved):  # the draws may be another thread's, which would go on without the agent
        before = _global_generators()
        time.sleep(time.perf_counter() - began)
        moved.append(_global_generators() == before)
    if len(programs) > 1 or all(moved):
        raise checks.InputError(
            f"{agent.name} is not pure: it draws from numpy.random or random, or reads other state that changes. Its "
            "code runs only once, so every seed and episode would get the same draw; use jax.random with the key that "
            'it is given or, in a count-based agent, extras.noise() or tie_break="random"'
        )


def _global_generators() -> tuple[Any, ...]:
    return random.getstate(), *(np.asarray(part).tobytes() for part in np.random.get_state())


def _check_integers(alike: Mapping[str, CountAgent], setting: Setting, episodes: int) -> None:
    """Try the formulas on the largest numbers that the job can give them. The agents differ only in their floats."""
    floats = setting.planned_episodes.dtype
    lanes = {label: jax.tree.map(lambda number: np.full(1, number, floats), one) for label, one in alike.items()}
    first = next(iter(lanes.values()))
    by_step = setting.stage_dependent or (first.per_step and not first.pools_steps)
    points = _points(episodes, setting.horizon, 1 if by_step else setting.horizon)
    columns = [
        np.array(column, kind) for column, kind in zip(points.T, (setting.episode.dtype, *[floats] * 3), strict=True)
    ]

    def wraps(agent: CountAgent, setting: Setting, columns: list[Array]) -> Array:
        return lax.map(lambda point: overflow.watched(lambda: _formulas(agent, setting, *point))[1], columns)

    with faults.tracing(first):
        traced = jax.make_jaxpr(lambda *inputs: _formulas(*inputs))(first, setting, *(each[0] for each in columns))
        checks.readable(f"a constant of {first.name}", traced.consts)
        if not overflow.can_wrap(traced.jaxpr):
            return
        lowered = jax.jit(wraps).lower(first, setting, columns)
    name = hashlib.sha256(lowered.as_text().encode()).hexdigest()
    program = _compiled.get((name, lowered.in_tree)) or _compiled.setdefault((name, lowered.in_tree), lowered.compile())
    for label, agent in lanes.items():
        if (wrapped := np.asarray(program(agent, setting, columns))).any():
            episode, visits, *_ = points[wrapped.argmax()]
            when = f"a trial of episode {episode:,}, with {visits:,} visits to a pair"
            raise faults.refusal(label, when, faults.Cause.OVERFLOW, setting.actions)


def _points(episodes: int, horizon: int, visits_each: int) -> np.ndarray:
    """Return rows of an episode number, a count, the steps left and a mean reward.

    Small values are tried too, since a formula may guard against only the large ones.
    """
    tried = {*np.geomspace(1, episodes, _EPISODES_TRIED)[:-1].astype(int).tolist(), episodes}
    rows = (itertools.product([k], {0, min(k - 1, 1), (k - 1) * visits_each}, {1, horizon}, (0, 1)) for k in tried)
    return np.array(sorted(itertools.chain.from_iterable(rows)))


def _formulas(
    agent: CountAgent, setting: Setting, episode: Array, visits: Array, steps_left: Array, mean: Array
) -> Any:
    setting = dataclasses.replace(setting, episode=episode)
    table = functools.partial(jnp.full, (setting.states, setting.actions, 1), dtype=visits.dtype)
    pair = Pair(visits=table(visits), mean_reward=table(mean), reward_variance=table(0))
    upper, zero, extras = table(mean * (steps_left - 1)), table(0), _Extras(table, visits, episode, mean)
    moments: Any = {"upper_mean": upper, "upper_variance": zero, "lower_mean": zero, "lower_variance": zero}
    moments |= {"distance": upper, "steps_left": steps_left, "extras": extras}
    return agent.backup(agent.prepare(pair, setting), Moments(**moments)), agent.limits(steps_left, setting)


@dataclasses.dataclass(frozen=True)
class _Extras:
    """A stand-in for `Extras`. Its counts are as large as they can be, and one number stands for everything else."""

    table: Callable[[Any], Array]
    visits: Array
    episode: Array
    other: Array

    def mean_over_arrivals(self, function: Callable[[Array], Array]) -> Array:
        return self.table(function(self.table(self.episode - 1.0)[:, 0])[:1])

    def expect(self, function: Callable[[Array, Array], Array]) -> Array:
        return self.table(function(self.table(self.other), self.table(0)))

    def over_successors(self, function: Callable[[Array, Array, Array], Array]) -> Array:
        return self.table(function(self.table(1), self.table(self.other), self.table(0)))

    def mean(self, name: str) -> Array:
        return self.table(self.other)

    def fewest_visits(self) -> Array:
        return self.visits[None]

    def __getattr__(self, name: str) -> Callable[..., Array]:
        return lambda *given: self.table(sum(given, self.other))

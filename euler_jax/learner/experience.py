"""Learning with no model: one run's evidence, gathered from episodes that are handed in, and the plan from it."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import lax
from jaxtyping import Array, UInt32

from euler_jax import checks
from euler_jax.agents import Agent, Bracket, CountAgent, Episode, GeneralAgent, Pair, Setting
from euler_jax.agents.empirical import table_shape
from euler_jax.engine import faults
from euler_jax.engine.layout import memory_bytes
from euler_jax.engine.scan import trial
from euler_jax.engine.scan.backward import plan_alone
from euler_jax.engine.scan.estimates import Ending, Estimates, Steps
from euler_jax.engine.scan.general import first_memory, propose, updated, watched
from euler_jax.engine.state import frozen, thawed


class Tally:
    """A count-based agent's evidence, in int64 and float64. Successor number S stands for "the episode ended"."""

    def __init__(self, agent: CountAgent, setting: Setting, idle_reward: float) -> None:
        self._agent, self._idle_reward = agent, idle_reward
        self._shape = table_shape(setting, per_step=agent.per_step)
        pairs = math.prod(self._shape)
        checks.memory("the table of counts", 64 * pairs, "use a shorter horizon or fewer states")
        self._moves = scipy.sparse.csr_array((pairs, setting.states + 1), dtype=np.int64)
        self._mean, self._squares = np.zeros(pairs), np.zeros(pairs)  # squares: about the mean
        self._plan = _compiled(_plan_from_counts, trial.signature(agent, setting))

    def observe(self, episodes: Episode, setting: Setting, key: UInt32[np.ndarray, "2"]) -> None:
        """Add episodes, stacked on a first axis."""
        states, actions, rewards, taken, terminated, _ = map(np.asarray, episodes)
        ends = terminated[:, None] & (np.arange(setting.horizon) == taken.sum(axis=1, keepdims=True) - 1)
        successor = np.where(ends, setting.states, states[:, 1:])[taken]
        where = np.nonzero(taken)[1], states[:, :-1][taken], actions[taken]
        pair, rewards = np.ravel_multi_index(where[-len(self._shape) :], self._shape), rewards[taken]
        # Chan's rule merges the mean and the squares about it, without the cancellation of raw second moments.
        seen, slot, added = np.unique(pair, return_inverse=True, return_counts=True)
        mean, before = np.bincount(slot, rewards) / added, self._moves.sum(axis=1)[seen]
        shift, share = mean - self._mean[seen], added / (before + added)
        self._squares[seen] += np.bincount(slot, (rewards - mean[slot]) ** 2) + shift**2 * before * share
        self._mean[seen] += shift * share
        self._moves += scipy.sparse.csr_array((np.ones_like(pair), (pair, successor)), self._moves.shape)

    def plan(self, setting: Setting, key: UInt32[np.ndarray, "2"]) -> tuple[Bracket, Array, Array]:
        moves, visits = self._moves.tocoo(), self._moves.sum(axis=1)
        # A pair has one list of successors for all steps: those seen at any of them.
        pairs, targets = setting.states * setting.actions, setting.states + 1
        edges, edge = np.unique(moves.row.astype(np.int64) % pairs * targets + moves.col, return_inverse=True)
        owner = edges // targets
        slot = np.arange(len(edges)) - np.searchsorted(owner, owner)
        width = 1 << int(slot.max(initial=3)).bit_length()  # a power of two, so that it seldom compiles anew
        checks.memory("the table of successors", 64 * len(visits) * width, "use fewer states")
        successor, counts = np.zeros((pairs, width), np.int32), np.zeros((len(visits), width))
        successor[owner, slot], counts[moves.row, slot[edge]] = edges % targets, moves.data
        counts = counts.reshape(*self._shape, width)
        mean, squares = self._mean.reshape(self._shape), self._squares.reshape(self._shape)
        tables, by_step = _statistics(counts, mean, squares), None
        if len(self._shape) == 3:
            weight = counts.sum(axis=-1)
            overall = (weight * mean).sum(axis=0) / np.maximum(weight.sum(axis=0), 1)
            pooled = _statistics(counts.sum(axis=0), overall, (squares + weight * (mean - overall) ** 2).sum(axis=0))
            arrived = moves.row.astype(np.int64) // pairs * targets + moves.col
            arrivals = np.bincount(arrived, moves.data, setting.horizon * targets).astype(float).reshape(-1, targets, 1)
            tables, by_step = pooled, (tables, arrivals)
        successor = successor.reshape(setting.states, setting.actions, width, 1)
        ending = Ending(jnp.asarray(self._idle_reward), jnp.asarray((moves.col == setting.states).any()))
        return self._plan(self._agent, setting, successor, tables, by_step, ending, key)

    def arrays(self) -> dict[str, np.ndarray]:
        moves = self._moves.tocoo()
        return {
            "pair": moves.row,
            "successor": moves.col,
            "count": moves.data,
            "mean_reward": self._mean,
            "reward_squares": self._squares,
        }

    def restore(self, arrays: Mapping[Any, np.ndarray]) -> None:
        _check_form([arrays["mean_reward"]], [self._mean], self._agent)
        self._moves = scipy.sparse.csr_array(
            (arrays["count"], (arrays["pair"], arrays["successor"])), self._moves.shape
        )
        self._mean, self._squares = arrays["mean_reward"], arrays["reward_squares"]


def _statistics(counts: np.ndarray, mean: np.ndarray, squares: np.ndarray) -> list[np.ndarray]:
    """Frequencies, visits, and the mean and variance of rewards, each with one lane."""
    visits = counts.sum(axis=-1)
    divisor = np.maximum(visits, 1)
    return [table[..., None] for table in (counts / divisor[..., None], visits, mean, squares / divisor)]


def _plan_from_counts(
    agent: CountAgent,
    setting: Setting,
    successor: Array,
    tables: list[Array],
    by_step: tuple[list[Array], Array] | None,
    ending: Ending,
    key: Array,
) -> tuple[Bracket, Array, Array]:
    def read(statistics: list[Array]) -> Estimates:
        frequency, visits, mean, variance = statistics
        return Estimates(successor, frequency, Pair(visits=visits, mean_reward=mean, reward_variance=variance))

    steps = Steps(by_step[0], read, by_step[1]) if by_step else None
    estimates = read(tables)._replace(steps=steps, ending=ending)
    (bounds, policy, fault), wrapped = watched(agent, lambda: plan_alone(agent, estimates, setting, key))
    return bounds, policy, fault if wrapped is None else jnp.maximum(fault, wrapped)


class Memory:
    """A general agent's own memory, in the precision that it has in `simulate`."""

    def __init__(self, agent: GeneralAgent, setting: Setting) -> None:
        what = f"{agent.name} with {setting.states:,} states"
        checks.memory(what, memory_bytes(agent, setting), "use a smaller model, or a count-based agent")
        signature = trial.signature(agent, setting)
        start, self._update, self._propose = (_compiled(each, signature) for each in (first_memory, _update, _propose))
        self._agent, self._memory = agent, start(agent, setting)

    def observe(self, episodes: Episode, setting: Setting, key: UInt32[np.ndarray, "2"]) -> None:
        """Add episodes, stacked on a first axis. The first has number `setting.episode`."""
        memory, causes = self._update(self._agent, setting, self._memory, episodes, key)
        if causes is not None and (causes := np.asarray(causes)).any():
            when = f"in episode {int(setting.episode) + causes.argmax():,}"
            raise faults.refusal(self._agent.label, when, causes.max(), setting.actions)
        self._memory = memory

    def plan(self, setting: Setting, key: UInt32[np.ndarray, "2"]) -> tuple[Bracket, Array, Array]:
        return self._propose(self._agent, setting, self._memory, key)

    def arrays(self) -> dict[str, np.ndarray]:
        return {f"memory_{index}": leaf for index, leaf in enumerate(frozen(self._memory))}

    def restore(self, arrays: Mapping[Any, np.ndarray]) -> None:
        leaves = [arrays[f"memory_{index}"] for index in range(sum(name.startswith("memory_") for name in arrays))]
        _check_form(leaves, frozen(self._memory), self._agent)
        self._memory = thawed(leaves, self._memory)


def _propose(agent: GeneralAgent, setting: Setting, memory: Any, key: Array) -> tuple[Bracket, Array, Array]:
    return propose(agent, memory, setting, key)


def _update(
    agent: GeneralAgent, setting: Setting, memory: Any, episodes: Episode, key: Array
) -> tuple[Any, Array | None]:
    def one(memory: Any, numbered: tuple[Array, Episode]) -> tuple[Any, Array | None]:
        now = dataclasses.replace(setting, episode=numbered[0])
        return watched(agent, lambda: updated(agent, memory, numbered[1], now, key))

    return lax.scan(one, memory, (setting.episode + jnp.arange(len(episodes.states)), episodes))


@functools.lru_cache(256)
def _compiled(function: Callable[..., Any], signature: str) -> Callable[..., Any]:
    """Each signature has programs of its own. Inputs of a new shape trace the agent again, and it must be as it was."""

    def unchanged(agent: Agent, setting: Setting, *inputs: Any) -> Any:
        if trial.signature(agent, setting) != signature:
            raise checks.InputError(
                f"{agent.name}'s code or constants have changed since this Learner was made; make a new one"
            )
        return function(agent, setting, *inputs)

    return jax.jit(unchanged)


def _check_form(saved: list[np.ndarray], own: list[np.ndarray], agent: Agent) -> None:
    then, now = ([f"{array.dtype}{array.shape}" for array in arrays] for arrays in (saved, own))
    if then != now:
        raise checks.InputError(
            f"the file holds tables of {then}, and {agent.label} keeps {now}; pass the agent that it was saved with"
        )

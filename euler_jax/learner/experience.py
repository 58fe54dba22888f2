"""What a `Learner` has learnt: counts or an agent's own memory, and the plan that follows from them."""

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
from euler_jax.agents import Agent, CountAgent, Episode, GeneralAgent, Pair, Setting
from euler_jax.agents.empirical import table_shape
from euler_jax.engine import faults
from euler_jax.engine.layout import memory_bytes
from euler_jax.engine.scan import general, planner, trial
from euler_jax.engine.scan.estimates import Estimates
from euler_jax.engine.scan.planner import Knowledge, Planner, Step, Termination
from euler_jax.engine.state import from_numpy, stores_anything, to_numpy
from euler_jax.learner.sequential import Evidence, migrated, told_in_advance
from euler_jax.learner.task import Task

Key = UInt32[np.ndarray, "2"]


class Tally:
    """A count-based agent's evidence, in int64 and float64. Successor number S stands for "the episode ended"."""

    def __init__(self, agent: CountAgent, setting: Setting, task: Task) -> None:
        self._agent = agent
        self._task = task
        self._shape = table_shape(setting, per_step=agent.per_step)
        pairs = math.prod(self._shape)
        checks.memory("the table of counts", 64 * pairs, "use a shorter horizon or fewer states")
        self._moves = scipy.sparse.csr_array((pairs, setting.states + 1), dtype=np.int64)
        self._mean = np.zeros(pairs)
        self._squares = np.zeros(pairs)  # the sum of squared deviations from the mean
        self._signature = trial.signature(agent, setting)

    def observe(self, episodes: Episode, setting: Setting, planned: np.ndarray, key: Key) -> None:
        """Add episodes, stacked on a first axis."""
        states, actions, rewards, taken, terminated, _ = map(np.asarray, episodes)
        ends = terminated[:, None] & (np.arange(setting.horizon) == taken.sum(axis=1, keepdims=True) - 1)
        successor = np.where(ends, setting.states, states[:, 1:])[taken]
        where = np.nonzero(taken)[1], states[:, :-1][taken], actions[taken]
        pair = np.ravel_multi_index(where[-len(self._shape) :], self._shape)
        rewards = rewards[taken]
        # Chan's rule merges the mean and the squares about it, without the cancellation of raw second moments.
        seen, slot, added = np.unique(pair, return_inverse=True, return_counts=True)
        mean = np.bincount(slot, rewards) / added
        before = self._moves.sum(axis=1)[seen]
        shift = mean - self._mean[seen]
        share = added / (before + added)
        self._squares[seen] += np.bincount(slot, (rewards - mean[slot]) ** 2) + shift**2 * before * share
        self._mean[seen] += shift * share
        self._moves += scipy.sparse.csr_array((np.ones_like(pair), (pair, successor)), self._moves.shape)

    def plan(self, setting: Setting, key: Key) -> tuple[Step, Array]:
        """Return the plan at every step, and its certificate."""
        moves, task, arrivals = self._moves.tocoo(), self._task, None
        if len(self._shape) == 3:
            targets = setting.states + 1
            arrived = moves.row.astype(np.int64) // (setting.states * setting.actions) * targets + moves.col
            arrivals = np.bincount(arrived, moves.data, setting.horizon * targets).astype(float).reshape(-1, targets)
        tables = self._estimates(moves, setting), arrivals, None, task.value_range, task.terminal_value
        termination: Any = task.ended_value, (moves.col == setting.states).any()
        knowledge = Knowledge(
            *jax.tree.map(lambda table: table[..., None], tables), termination=Termination(*termination)
        )
        return _compiled(_plan_from_counts, self._signature)(self._agent, setting, knowledge, task.start, key)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to be saved."""
        moves = self._moves.tocoo()
        return {
            "pair": moves.row,
            "successor": moves.col,
            "count": moves.data,
            "mean_reward": self._mean,
            "reward_squares": self._squares,
        }

    def restore(self, arrays: Mapping[Any, np.ndarray]) -> None:
        """Replace the evidence by saved arrays."""
        _check_form([arrays["mean_reward"]], [self._mean], self._agent)
        self._moves = scipy.sparse.csr_array(
            (arrays["count"], (arrays["pair"], arrays["successor"])), self._moves.shape
        )
        self._mean = arrays["mean_reward"]
        self._squares = arrays["reward_squares"]

    def _estimates(self, moves: Any, setting: Setting) -> Estimates:
        """Lay the counts out as outcome lists. A pair has one list for all steps: the successors seen at any."""
        pairs, targets = setting.states * setting.actions, setting.states + 1
        edges, edge = np.unique(moves.row.astype(np.int64) % pairs * targets + moves.col, return_inverse=True)
        owner = edges // targets
        slot = np.arange(len(edges)) - np.searchsorted(owner, owner)
        width = 1 << int(slot.max(initial=3)).bit_length()  # a power of two, so that it seldom compiles anew
        checks.memory("the table of successors", 64 * len(self._mean) * width, "use fewer states")
        successor = np.zeros((pairs, width), np.int32)
        successor[owner, slot] = edges % targets
        counts = np.zeros((len(self._mean), width))
        counts[moves.row, slot[edge]] = moves.data
        counts = counts.reshape(*self._shape, width)
        mean, squares = self._mean.reshape(self._shape), self._squares.reshape(self._shape)
        if len(self._shape) == 3 and self._agent.pools_steps and not setting.stage_dependent:
            weight = counts.sum(axis=-1)
            overall = (weight * mean).sum(axis=0) / np.maximum(weight.sum(axis=0), 1)
            squares = (squares + weight * (mean - overall) ** 2).sum(axis=0)
            counts, mean = counts.sum(axis=0), overall
        if self._task.mean_rewards is not None:
            mean = np.broadcast_to(self._task.reward_range.rescale(self._task.mean_rewards), mean.shape)
            squares = np.zeros_like(squares)
        visits = counts.sum(axis=-1)
        divisor = np.maximum(visits, 1)
        lists: Any = successor.reshape(setting.states, setting.actions, width), counts / divisor[..., None]
        statistics: Any = {"visits": visits, "mean_reward": mean, "reward_variance": squares / divisor}
        return Estimates(lists[0], lists[1], Pair(**statistics))


class SequentialTally:
    """The evidence of a count-based agent that stores estimates or bounds. It takes in its episodes one by one."""

    def __init__(self, agent: CountAgent, setting: Setting, task: Task) -> None:
        self._agent = agent
        self._task = task
        self._signature = trial.signature(agent, setting)
        self._evidence = Evidence.empty(agent, setting)

    def observe(self, episodes: Episode, setting: Setting, planned: np.ndarray, key: Key) -> None:
        """Add episodes, stacked on a first axis. The first has number `setting.episode`, and each is told its K."""
        given = self._evidence, told_in_advance(self._task), episodes, planned, key
        evidence, causes = _compiled(_add_in_order, self._signature)(self._agent, setting, *given)
        _refuse_faults(self._agent, setting, causes)
        self._evidence = jax.device_get(evidence)  # a JAX array would come out of a pickle as float32

    def plan(self, setting: Setting, key: Key) -> tuple[Step, Array]:
        """Return the plan at every step, and its certificate."""
        given = self._evidence, told_in_advance(self._task), self._task.start, key
        return _compiled(_plan_from_evidence, self._signature)(self._agent, setting, *given)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to be saved."""
        return {name: np.asarray(table) for name, table in self._evidence._asdict().items() if table is not None}

    def restore(self, arrays: Mapping[Any, np.ndarray]) -> None:
        """Replace the evidence by saved arrays."""
        if "memory_0" in arrays:
            arrays = migrated(arrays, self._evidence)
        own = self.arrays()
        _check_form([arrays[name] for name in own if name in arrays], list(own.values()), self._agent)
        self._evidence = Evidence(**{name: arrays[name] for name in own})  # type: ignore[arg-type]


class Memory:
    """A general agent's own memory, in the precision that it has in `simulate`."""

    def __init__(self, agent: GeneralAgent, setting: Setting, task: Task) -> None:
        what = f"{agent.name} with {setting.states:,} states"
        size = memory_bytes(agent, general.presented(agent, setting))
        checks.memory(what, size, "use a smaller model, or a count-based agent")
        self._agent = agent
        self._task = task
        self._signature = trial.signature(agent, setting)
        self._memory = _compiled(general.first_memory, self._signature)(agent, setting)

    def observe(self, episodes: Episode, setting: Setting, planned: np.ndarray, key: Key) -> None:
        """Add episodes, stacked on a first axis. The first has number `setting.episode`, and each is told its K."""
        memory, causes = _compiled(_update, self._signature)(self._agent, setting, self._memory, episodes, planned, key)
        _refuse_faults(self._agent, setting, causes)
        self._memory = memory

    def plan(self, setting: Setting, key: Key) -> tuple[Step, Array]:
        """Return the plan at every step, and its certificate."""
        given = self._memory, self._task.idle_reward, self._task.start, key
        return _compiled(_plan_from_memory, self._signature)(self._agent, setting, *given)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to be saved."""
        return {f"memory_{index}": leaf for index, leaf in enumerate(to_numpy(self._memory))}

    def restore(self, arrays: Mapping[Any, np.ndarray]) -> None:
        """Replace the memory by saved arrays."""
        leaves = [arrays[f"memory_{index}"] for index in range(sum(name.startswith("memory_") for name in arrays))]
        _check_form(leaves, to_numpy(self._memory), self._agent)
        self._memory = from_numpy(leaves, self._memory)


def no_experience(agent: CountAgent | GeneralAgent, setting: Setting, task: Task) -> Tally | SequentialTally | Memory:
    """Return what an agent knows before its first episode, in the form that suits its kind."""
    if isinstance(agent, GeneralAgent):
        return Memory(agent, setting, task)
    return SequentialTally(agent, setting, task) if stores_anything(agent) else Tally(agent, setting, task)


def _plan_from_counts(
    agent: CountAgent, setting: Setting, knowledge: Knowledge, start: Array | None, key: Array
) -> tuple[Step, Array]:
    def plan() -> tuple[Step, Array]:
        in_a_lane = dataclasses.replace(setting, mask=None if setting.mask is None else setting.mask[..., None])
        parts = Planner(agent, knowledge, in_a_lane, key[:, None])
        first, steps, _ = planner.plan(parts)
        steps, carried = jax.tree.map(lambda table: table[..., 0], (steps, first.carried))
        return steps, _certificate(agent, parts.setting, steps, carried, start)

    (steps, certificate), wrapped = general.watched(agent, plan)
    return steps if wrapped is None else steps._replace(fault=jnp.maximum(steps.fault, wrapped)), certificate


def _plan_from_evidence(
    agent: CountAgent, setting: Setting, evidence: Evidence, told: Any, start: Array | None, key: Array
) -> tuple[Step, Array]:
    return _plan_from_counts(agent, setting, evidence.knowledge(*told), start, key)


def _add_in_order(
    agent: CountAgent, setting: Setting, evidence: Evidence, told: Any, episodes: Episode, planned: Array, key: Array
) -> tuple[Evidence, Array | None]:
    """Count each episode. An agent that stores bounds first makes the plan that it would have played."""

    def one(evidence: Evidence, row: tuple[Array, Array, Episode]) -> tuple[Evidence, Array | None]:
        number, planned, episode = row
        if agent.stores is None:
            return evidence.with_counts(episode), None
        now = dataclasses.replace(setting, episode=number, planned_episodes=planned)
        steps, _ = _plan_from_evidence(agent, now, evidence, told, None, key)
        assert steps.stored is not None
        return evidence.with_bounds(steps.stored, episode).with_counts(episode), steps.fault.max()

    return lax.scan(one, evidence, (setting.episode + jnp.arange(len(planned)), planned, episodes))


def _refuse_faults(agent: Agent, setting: Setting, causes: Any) -> None:
    """Raise for the first of the episodes from `setting.episode` on that has a `Cause`."""
    if causes is not None and (causes := np.asarray(causes)).any():
        first = np.flatnonzero(causes)[0]
        raise faults.refusal(
            agent.label, f"in episode {int(setting.episode) + first:,}", causes[first], setting.actions
        )


def _plan_from_memory(
    agent: GeneralAgent, setting: Setting, memory: Any, idle_reward: Array, start: Array | None, key: Array
) -> tuple[Step, Array]:
    steps = general.propose(agent, setting, memory, key, idle_reward)
    return steps, _certificate(agent, setting, steps, {}, start)


def _certificate(agent: Agent, setting: Setting, steps: Step, carried: Any, start: Any) -> Array:
    """Return the certificate under the start distribution or, without one, the largest from any first state."""
    values: Any = jax.tree.map(lambda bound: bound[0], steps.bounds), carried
    if start is not None:
        values = jax.tree.map(lambda value: jnp.where(start > 0, start * value, 0).sum(keepdims=True), values)
    bounds, carried = values
    return jnp.max(agent.certificate(bounds, carried, setting))


def _update(
    agent: GeneralAgent, setting: Setting, memory: Any, episodes: Episode, planned: Array, key: Array
) -> tuple[Any, Array | None]:
    def one(memory: Any, row: tuple[Array, Array, Episode]) -> tuple[Any, Array | None]:
        number, planned, episode = row
        now = dataclasses.replace(setting, episode=number, planned_episodes=planned)
        return general.watched(agent, lambda: general.update(agent, now, memory, episode, key))

    return lax.scan(one, memory, (setting.episode + jnp.arange(len(planned)), planned, episodes))


@functools.lru_cache(256)
def _compiled(function: Callable[..., Any], signature: str) -> Callable[..., Any]:
    """Compile a function for one signature. Inputs of a new shape trace the agent again, so it must be unchanged."""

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

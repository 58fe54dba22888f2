"""Tools for general agents: accurate running sums, a dense empirical model, and the backward pass over it.

An episode can terminate, in a `Learner` or at a known end. That is successor number S, whose value is known exactly.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from euler_jax.agents.base import Episode, Pair, Setting

Tables = TypeVar("Tables")


class KahanSum(NamedTuple):
    """A compensated sum. `error` is what rounding has added, which the next increment takes back.

    Without it, a float32 estimate with step 1 / n stops moving after about a million visits.
    """

    value: Array
    error: Array

    @classmethod
    def zeros(cls, shape: tuple[int, ...]) -> "KahanSum":
        return cls(jnp.zeros(shape), jnp.zeros(shape))

    def add(self, amount: Array) -> "KahanSum":
        owed = amount - self.error
        value = self.value + owed
        return KahanSum(value, (value - self.value) - owed)

    def with_sample(self, sample: Array, count: Array) -> "KahanSum":
        """Update the sum as a running mean. `count` includes the sample."""
        return self.add((sample - self.value) / count)


class RunningVariance(NamedTuple):
    """Running means, and the sums of squared deviations from them (Welford's method)."""

    mean: KahanSum
    squares: KahanSum

    @classmethod
    def zeros(cls, shape: tuple[int, ...]) -> "RunningVariance":
        return cls(KahanSum.zeros(shape), KahanSum.zeros(shape))

    def with_sample(self, sample: Array, count: Array) -> "RunningVariance":
        """Add one sample to every entry. `count` includes it."""
        mean = self.mean.with_sample(sample, count)
        return RunningVariance(mean, self.squares.add((sample - self.mean.value) * (sample - mean.value)))

    def add(self, where: tuple[Array, ...], samples: Array, taken: Array, count: Array) -> "RunningVariance":
        """Add the samples that were `taken` to their entries. The table `count` includes them."""
        zero = jnp.zeros_like(self.mean.value)
        offset = jnp.where(taken, samples - self.mean.value[where], 0)
        mean = self.mean.add(zero.at[where].add(offset) / jnp.maximum(count, 1))
        return RunningVariance(mean, self.squares.add(zero.at[where].add(offset * (samples - mean.value[where]))))

    def variance(self, count: Array) -> Array:
        return jnp.maximum(self.squares.value, 0) / jnp.maximum(count, 1)


class Empirical(NamedTuple):
    """Counts and rewards of every pair, pooled or with a leading axis of steps."""

    moves: Int[Array, "*horizon states actions states+1"]
    visits: Int[Array, "*horizon states actions"]
    rewards: RunningVariance
    idle_reward: Float[Array, ""]

    @classmethod
    def empty(cls, setting: Setting) -> "Empirical":
        """Return a model with no data. It is kept by step on a stage-dependent model."""
        shape = table_shape(setting)
        moves = jnp.zeros((*shape, setting.states + 1), jnp.int32)
        return cls(moves, jnp.zeros(shape, jnp.int32), RunningVariance.zeros(shape), jnp.zeros(()))

    @property
    def pair(self) -> Pair:
        mean, variance = self.rewards.mean.value, self.rewards.variance(self.visits)
        return Pair(visits=self.visits.astype(mean.dtype), mean_reward=mean, reward_variance=variance)

    def add(self, episode: Episode) -> "Empirical":
        where, taken = visited(episode)[-self.visits.ndim :], episode.taken.astype(jnp.int32)
        visits = self.visits.at[where].add(taken)
        rewards = self.rewards.add(where, episode.rewards, episode.taken, visits)
        moves = self.moves.at[*where, successors(episode, self.moves.shape[-1] - 1)].add(taken)
        return Empirical(moves, visits, rewards, episode.idle_reward)


def table_shape(setting: Setting, *, per_step: bool = False) -> tuple[int, ...]:
    """Return the shape of a table with an entry for each pair to be learnt."""
    pairs = setting.states, setting.actions
    return (setting.horizon, *pairs) if per_step or setting.stage_dependent else pairs


def at_step(tables: Tables, step: Array) -> Tables:
    """Take one step's part of a pytree of tables that are kept by step. A single number serves all steps."""
    return jax.tree.map(lambda table: table[step] if table.ndim else table, tables)


def mask_unavailable(
    values: Float[Array, "*horizon states actions"], setting: Setting, step: Array | None = None
) -> Array:
    """Set the values of unavailable actions to minus infinity, at one step or at all."""
    if setting.mask is None:
        return values
    mask = setting.mask if step is None or setting.mask.ndim == 2 else setting.mask[step]
    return jnp.where(mask, values, -jnp.inf)


def backward(backup: Callable[..., tuple[Array, Any]], setting: Setting, estimates: Any, idle_reward: Array) -> Any:
    """Stack the outputs of `backup(next values, step, steps left, estimates) -> (values, output)`, last step first.

    The next values are discounted, and have one more entry, for an episode that terminates. On a stage-dependent model
    the estimates are kept by step, and each step is given its own.
    """

    def one_step(values: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Any]:
        step, steps_left, ended = row
        following = jnp.append(setting.discount * values, ended)
        return backup(following, step, steps_left, at_step(estimates, step) if setting.stage_dependent else estimates)

    rows = jnp.arange(setting.horizon), value_caps(setting), after_end(setting, idle_reward)
    return lax.scan(one_step, terminal_values(setting), rows, reverse=True)[1]


def update_played(tables: Tables, episode: Episode, learn: Callable[[Tables], Tables]) -> Tables:
    """In a pytree of tables [horizon, states, actions, ...], replace the entries played by `learn` of them."""
    step, *pair = visited(episode)
    learnt = learn(jax.tree.map(lambda table: table[step, *pair], tables))
    step = jnp.where(episode.taken, step, len(step))  # out of range, so dropped
    return jax.tree.map(lambda table, entries: table.at[step, *pair].set(entries, mode="drop"), tables, learnt)


def value_caps(setting: Setting) -> Float[Array, " horizon"]:
    """Return the largest possible value at each step. Without a discount or terminal reward it is H - t + 1."""
    return 1 + _onward_value(setting, 1, terminal_values(setting).max())


def after_end(setting: Setting, idle_reward: Array) -> Float[Array, " horizon"]:
    """Return the discounted value of the rest of an episode that terminates at each step."""
    return _onward_value(setting, idle_reward, setting.end_terminal_value)


def _onward_value(setting: Setting, reward: Array | float, terminal: Array | float) -> Float[Array, " horizon"]:
    """Return the discounted value, from each step, of `reward` at every later step and `terminal` after the last."""
    later = jnp.arange(setting.horizon - 1, -1, -1, dtype=float)
    if setting.largest_value is None:
        return reward * later
    weight = setting.discount**later
    return reward * lax.cumsum(jnp.where(later > 0, weight, 0), reverse=True) + setting.discount * weight * terminal


def terminal_values(setting: Setting) -> Float[Array, " states"]:
    """Return each state's value after the last step."""
    return jnp.zeros(setting.states) if setting.terminal_value is None else setting.terminal_value


def visited(episode: Episode) -> tuple[Array, Array, Array]:
    """Return the step, state and action of each move, as an index."""
    return jnp.arange(len(episode.actions)), episode.states[:-1], episode.actions


def ends(episode: Episode) -> Bool[Array, " horizon"]:
    """Mark the step at which the episode terminated, if it did."""
    return episode.terminated & (jnp.arange(len(episode.taken)) == episode.taken.sum() - 1)


def successors(episode: Episode, states: int) -> Int[Array, " horizon"]:
    """Return the state that each step led to, with S where the episode terminated."""
    return jnp.where(ends(episode), states, episode.states[1:])


def shifted(values: Float[Array, "horizon states"]) -> Float[Array, "horizon states"]:
    """Return, for each step, the entries of the step after it, with 0 after the last."""
    return jnp.concatenate([values[1:], jnp.zeros_like(values[:1])])


def next_values(values: Float[Array, "horizon states"], setting: Setting) -> Float[Array, "horizon states"]:
    """Return, for each step, the discounted values of the step after it."""
    return setting.discount * jnp.concatenate([values[1:], terminal_values(setting)[None]])


def reached(values: Float[Array, "horizon states"], episode: Episode, setting: Setting) -> Float[Array, " horizon"]:
    """Return the discounted value of the state that each step of the episode led to."""
    onward = next_values(values, setting)[jnp.arange(setting.horizon), episode.states[1:]]
    return jnp.where(ends(episode), after_end(setting, episode.idle_reward), onward)

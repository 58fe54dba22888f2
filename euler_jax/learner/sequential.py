"""The evidence of a count-based agent that stores estimates or bounds, for which the order of episodes matters."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from euler_jax import checks
from euler_jax.agents import Bracket, CountAgent, Episode, Pair, Setting
from euler_jax.agents.empirical import successors, table_shape, visited
from euler_jax.engine import rules
from euler_jax.engine.scan.estimates import Estimates
from euler_jax.engine.scan.planner import Knowledge, Termination
from euler_jax.engine.state import Stored
from euler_jax.learner.task import Task


class Evidence(NamedTuple):
    """Dense tables, in which successor number S stands for "the episode ended". A part that is not needed is None.

    Attributes:
        mean, squares: The mean of each pair's rewards, and the sum of squared deviations from it. With
            `refresh_on_doubling` they cover the rewards since the last refresh.
        frozen_moves, frozen_mean, frozen_variance: The estimates as of the last refresh.
        arrivals: The episodes that were in each state after each step.
        action_values, lower, upper: As in `Stored`.
    """

    moves: Int[Array, "*horizon states actions states+1"]
    mean: Float[Array, "*horizon states actions"]
    squares: Float[Array, "*horizon states actions"]
    arrivals: Int[Array, "horizon states+1"]
    frozen_moves: Int[Array, "*horizon states actions states+1"] | None = None
    frozen_mean: Float[Array, "*horizon states actions"] | None = None
    frozen_variance: Float[Array, "*horizon states actions"] | None = None
    action_values: Float[Array, "horizon states actions"] | None = None
    lower: Float[Array, "horizon states"] | None = None
    upper: Float[Array, "horizon states"] | None = None

    @classmethod
    def empty(cls, agent: CountAgent, setting: Setting) -> "Evidence":
        """Return the evidence before the first episode, as NumPy arrays."""
        pairs = table_shape(setting, per_step=agent.per_step and not agent.pools_steps)
        lists, table = (*pairs, setting.states + 1), (setting.horizon, setting.states)
        checks.memory(f"{agent.name} with {setting.states:,} states", 64 * math.prod(lists), "use a smaller model")
        arrays: dict[str, Any] = {
            "moves": np.zeros(lists, np.int64),
            "mean": np.zeros(pairs),
            "squares": np.zeros(pairs),
        }
        arrays["arrivals"] = np.zeros((setting.horizon, setting.states + 1), np.int64)
        if agent.refresh_on_doubling:
            arrays |= {
                "frozen_moves": arrays["moves"],
                "frozen_mean": arrays["mean"],
                "frozen_variance": arrays["mean"],
            }
        if agent.stores == "action_values":
            arrays["action_values"] = np.full((*table, setting.actions), np.inf)
        if agent.stores == "state_values":
            arrays |= {"lower": np.full(table, -np.inf), "upper": np.full(table, np.inf)}
        return cls(**arrays)

    def knowledge(self, told: Knowledge, mean_rewards: Array | None) -> Knowledge:
        """Complete what the agent was `told` in advance with its estimates and stored bounds."""
        moves = self.moves if self.frozen_moves is None else self.frozen_moves
        visits = moves.sum(axis=-1).astype(float)
        divisor = jnp.maximum(visits, 1)
        mean, variance = self.frozen_mean, self.frozen_variance
        if mean_rewards is not None:
            mean, variance = jnp.broadcast_to(mean_rewards, visits.shape), jnp.zeros_like(visits)
        elif mean is None or variance is None:
            mean, variance = self.mean, self.squares / divisor
        successor = lax.broadcasted_iota(jnp.int32, moves.shape[-3:], 2)
        pair = Pair(visits=visits, mean_reward=mean, reward_variance=variance)
        bounds = None if self.lower is None or self.upper is None else Bracket(self.lower, self.upper)
        estimates, arrivals, stored = jax.tree.map(
            lambda table: table[..., None],
            (
                Estimates(successor, moves / divisor[..., None], pair),
                self.arrivals.astype(float),
                Stored(action_values=self.action_values, state_values=bounds),
            ),
        )
        assert told.termination
        termination = Termination(told.termination.value, self.moves[..., -1].any())
        return told._replace(estimates=estimates, arrivals=arrivals, stored=stored, termination=termination)

    def with_bounds(self, planned: Stored, episode: Episode) -> "Evidence":
        """Store the bounds that a plan gave: every action value, but state values only where the episode went."""
        if planned.state_values is None or self.lower is None or self.upper is None:
            return self._replace(action_values=planned.action_values)
        is_visited = jnp.zeros(self.upper.shape, bool).at[visited(episode)[:2]].set(episode.taken)
        lower, upper = planned.state_values
        return self._replace(
            lower=jnp.where(is_visited, lower, self.lower), upper=jnp.where(is_visited, upper, self.upper)
        )

    def with_counts(self, episode: Episode) -> "Evidence":
        """Count an episode, one step at a time."""
        steps = visited(episode), successors(episode, self.moves.shape[-1] - 1), episode.rewards, episode.taken
        return lax.scan(lambda evidence, step: (evidence._with_step(*step), None), self, steps)[0]

    def _with_step(self, place: tuple[Array, ...], successor: Array, reward: Array, taken: Array) -> "Evidence":
        pair = place[-self.mean.ndim :]
        moves = self.moves[pair].at[successor].add(1)
        frozen_visits = jnp.zeros((), moves.dtype) if self.frozen_moves is None else self.frozen_moves[pair].sum()
        samples, deviation = moves.sum() - frozen_visits, reward - self.mean[pair]
        mean = self.mean[pair] + deviation / samples
        entries = {"moves": moves, "mean": mean, "squares": self.squares[pair] + deviation * (reward - mean)}
        if self.frozen_moves is not None:
            is_due = rules.has_doubled(moves.sum(), frozen_visits)
            frozen = {"frozen_moves": moves, "frozen_mean": mean, "frozen_variance": entries["squares"] / samples}
            entries |= {name: jnp.where(is_due, new, getattr(self, name)[pair]) for name, new in frozen.items()}
            entries |= {name: jnp.where(is_due, 0, entries[name]) for name in ("mean", "squares")}
        tables = {name: getattr(self, name) for name in entries}
        return self._replace(
            arrivals=self.arrivals.at[place[0], successor].add(taken.astype(self.arrivals.dtype)),
            **{
                name: table.at[pair].set(jnp.where(taken, entries[name], table[pair])) for name, table in tables.items()
            },
        )


def told_in_advance(task: Task) -> tuple[Knowledge, Any]:
    """Return the parts of `Knowledge` that come from the task, and the true mean rewards if the agent knows them."""
    value_range, terminal_value = jax.tree.map(lambda table: table[..., None], (task.value_range, task.terminal_value))
    parts: Any = None, None, None, value_range, terminal_value, Termination(task.ended_value, False)  # type: ignore[arg-type]
    return Knowledge(*parts), None if task.mean_rewards is None else task.reward_range.rescale(task.mean_rewards)


def migrated(arrays: Mapping[str, np.ndarray], empty: Evidence) -> dict[str, np.ndarray]:
    """Convert the memory of MVP, monotone UCBVI or a greedy agent, which formats 1 and 2 stored by position."""
    old = [arrays[f"memory_{index}"] for index in range(len(arrays))]
    new: dict[str, Any] = {"arrivals": np.zeros_like(empty.arrivals)}
    if empty.frozen_moves is not None:
        moves, reward_sum, _, frozen_moves, frozen_mean, _ = old
        mean = reward_sum / np.maximum((moves - frozen_moves).sum(axis=-1), 1)
        unread = np.zeros_like(mean)  # MVP kept no variance of its rewards, and reads none
        new |= {"moves": moves, "mean": mean, "squares": unread, "frozen_variance": unread}
        new |= {"frozen_moves": frozen_moves, "frozen_mean": frozen_mean}
    else:
        moves, _, mean, _, squares, _, _, *rest = old
        new |= {"moves": moves, "mean": mean, "squares": np.maximum(squares, 0)}
        new |= zip(
            ("lower", "upper") if empty.action_values is None else ("arrivals", "action_values"), rest, strict=False
        )
    return {name: array.astype(getattr(empty, name).dtype) for name, array in new.items()}

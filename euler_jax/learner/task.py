"""A `Learner`'s task as its user describes it: checking the description and the episodes, and converting units."""

import math
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from euler_jax import checks
from euler_jax.agents import Episode, Setting
from euler_jax.checks import InputError
from euler_jax.mdp.outcomes import SUM_TOLERANCE, check_size
from euler_jax.mdp.settings import LONGEST_HORIZON, RewardRange, States

_LARGEST_NOISE = 1e12  # in widths of the reward range: sums of their squares must fit in float32


class Task:
    """The checked arguments of a `Learner` that describe its task, and what follows from them for the agent.

    Attributes:
        idle_reward: The rescaled reward of a step after the episode has terminated.
        ended_value: The rescaled value of a terminated episode after each step.
        terminal_value, value_range: As in `Tables`. Both are None if the task is a plain sum of rewards.
    """

    def __init__(
        self,
        states: int,
        actions: int,
        horizon: int,
        *,
        reward_range: tuple[float, float] = (0, 1),
        stage_dependent: bool = False,
        available: ArrayLike | None = None,
        reward_noise: str | None = None,
        discount: float = 1.0,
        terminal_reward: Any = None,
        start: Any = None,
        mean_rewards: ArrayLike | None = None,
    ) -> None:
        self.states = checks.whole("states", states)
        self.actions = checks.whole("actions", actions)
        self.horizon = checks.whole("horizon", horizon, most=LONGEST_HORIZON)
        self.reward_range = RewardRange.checked(reward_range)
        check_size(self.states * self.actions)
        checks.memory("a plan", 64 * self.horizon * self.states, "use a shorter horizon or fewer states")
        if reward_noise is not None and not (isinstance(reward_noise, str) and reward_noise == "gaussian"):
            raise InputError(
                f'reward_noise is {reward_noise!r:.60}; pass "gaussian" for unbounded rewards, or leave it out for '
                "any that stay within reward_range"
            )
        self.reward_noise = reward_noise
        self.discount = checks.real("discount", discount, least=0, most=1)
        self.available = None if available is None else self._checked_mask(available)
        self.mean_rewards = None if mean_rewards is None else self._checked_mean_rewards(mean_rewards)
        per_step = any(table is not None and table.ndim == 3 for table in (self.available, self.mean_rewards))
        self.stage_dependent = checks.flag("stage_dependent", stage_dependent) or per_step
        by_state = States(self.states, None)
        self.start = None if start is None else by_state.distribution(start, SUM_TOLERANCE)
        self.terminal_reward = None if terminal_reward is None else by_state.amounts("terminal_reward", terminal_reward)

        terminal = np.zeros(self.states) if self.terminal_reward is None else self.terminal_reward
        terminal_value = (terminal - terminal.min()) / self.reward_range.span
        self._terminal_range = terminal.min(), terminal.max()
        self._weights = self.discount ** np.arange(self.horizon + 1.0)
        self._end_terminal_value = float(np.clip(-terminal.min() / self.reward_range.span, 0, terminal_value.max()))
        self.idle_reward = float(self.reward_range.rescale(0))
        self.ended_value = self._steady_values(self.idle_reward, self._end_terminal_value)[1:]
        is_plain = self.discount == 1 and not terminal_value.any()
        self.terminal_value = None if is_plain else terminal_value
        self.value_range = None if is_plain else self._steady_values(1, terminal_value.max())[:-1]

    def setting(self, planned_episodes: float, episode: int) -> Setting:
        """Return what the agent knows before an episode, in JAX's current precision."""
        numbers: dict[str, Any] = {"planned_episodes": np.float64(planned_episodes), "episode": np.int64(episode)}
        ceiling = 0
        if self.value_range is not None:
            numbers["discount"] = np.float64(self.discount)
            numbers["terminal_value"] = self.terminal_value
            numbers["end_terminal_value"] = np.float64(self._end_terminal_value)
            numbers["largest_value"] = self.value_range.max()
            ceiling = max(self.horizon, math.ceil(self.value_range.max().round(9)))
        return Setting(
            states=self.states,
            actions=self.actions,
            horizon=self.horizon,
            stage_dependent=self.stage_dependent,
            ceiling=ceiling,
            **jax.device_put(numbers | {"mask": self.available}),
        )

    def in_own_units(self, bounds: Float[np.ndarray, "horizon states"]) -> Float[np.ndarray, "horizon+1 states"]:
        """Convert an agent's bounds to the user's units, as seen from step 0, and add the row after the last step."""
        last = 0 if self.terminal_value is None else self.terminal_value
        rescaled = np.vstack([bounds, np.where(np.isnan(bounds[-1]), np.nan, last)])
        least = self._steady_values(self.reward_range.low, self._terminal_range[0])
        return self._weights[:, None] * (self.reward_range.span * rescaled + least[:, None])

    def episodes(self, states: Any, actions: Any, rewards: Any, lengths: Any, terminated: Any) -> Episode:
        """Check the user's episodes, and return them rescaled, padded to the horizon and stacked on one axis."""
        given = {"states": states, "actions": actions, "rewards": rewards}
        states, actions, rewards = (
            np.atleast_1d(checks.floats(name, array, read=False)) for name, array in given.items()
        )
        *batch, steps = actions.shape
        if states.shape != (*batch, steps + 1) or rewards.shape != actions.shape or not 1 <= steps <= self.horizon:
            raise InputError(
                f"states, actions and rewards have shapes {states.shape}, {actions.shape} and {rewards.shape}; they "
                f"must be [..., n + 1], [..., n] and [..., n], with n from 1 to the horizon, {self.horizon}"
            )

        def for_each(name: str, values: Any, least: int, most: int) -> np.ndarray:
            array = checks.wholes(name, values, least=least, most=most)
            if array.shape not in ((), tuple(batch)):
                raise InputError(f"{name} has shape {array.shape}; it must be one value, or {tuple(batch)}")
            return np.broadcast_to(array, batch)

        lengths = for_each("lengths", steps if lengths is None else lengths, 1, steps)
        ended = lengths < self.horizon if terminated is None else for_each("terminated", terminated, 0, 1) == 1
        if ended.any():
            self._check_termination()
        reached = np.arange(steps + 1) <= lengths[..., None]
        taken = reached[..., 1:]
        for (name, array), read in zip(given.items(), (reached, taken, taken), strict=True):
            checks.readable(name, array, read)
        states = checks.wholes("states", np.where(reached, states, 0), most=self.states - 1)
        actions = checks.wholes("actions", np.where(taken, actions, 0), most=self.actions - 1)
        self._check_available(states, actions, taken)
        fields: list[Any] = [
            np.pad(array.reshape(-1, array.shape[-1]), ((0, 0), (0, self.horizon - steps)))
            for array in (states, actions, self._rescaled(rewards, taken), taken)
        ]
        return Episode._make([*fields, ended.ravel(), np.full(ended.size, self.idle_reward)])

    def _steady_values(self, reward: float, terminal: float) -> Float[np.ndarray, " horizon+1"]:
        """Return the value at each step, discounted to that step, of one reward at every step and then another."""
        return (reward * np.append(0, self._weights[:-1].cumsum()) + terminal * self._weights)[::-1]

    def _check_termination(self) -> None:
        if not self.reward_range.covers(np.zeros(())):
            raise InputError(f"an episode terminated, after which each step pays 0; {self.reward_range.cure}")
        least, most = self._terminal_range
        if not least <= 0 <= most:
            raise InputError(
                f"an episode terminated, so it gets no terminal reward, but terminal_reward is from {least:g} to "
                f"{most:g}; give the terminal state a terminal_reward of 0"
            )

    def _check_available(self, states: np.ndarray, actions: np.ndarray, taken: np.ndarray) -> None:
        if self.available is None:
            return
        mask = np.broadcast_to(self.available, (self.horizon, self.states, self.actions))
        wrong = taken & ~mask[np.arange(actions.shape[-1]), states[..., :-1], actions]
        if wrong.any():
            index = np.unravel_index(wrong.argmax(), wrong.shape)
            step, state = index[-1], states[index]
            raise InputError(
                f"{checks.place('actions', index)} is {actions[index]}, which is unavailable in state {state} at step "
                f"{step}; it must be one of {np.flatnonzero(mask[step, state]).tolist()!r:.60}, or correct available"
            )

    def _rescaled(self, rewards: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """Return the rewards as agents see them, with 0 for the padding."""
        bounds = self.reward_range
        if self.reward_noise is None:
            checks.entries("rewards", rewards, ~taken | bounds.covers(rewards), bounds.cure)
            return np.where(taken, bounds.rescale(rewards), 0)
        offsets = np.where(taken, rewards - bounds.low, 0)
        most = _LARGEST_NOISE * bounds.span
        checks.entries("rewards", rewards, abs(offsets) <= most, f"it must be within {most:.3g} of reward_range")
        return offsets / bounds.span

    def _by_pair(self, name: str, given: ArrayLike) -> Float[np.ndarray, "*horizon states actions"]:
        table, sizes = checks.floats(name, given), (self.horizon, self.states, self.actions)
        if table.shape not in (sizes[1:], sizes):
            raise InputError(f"{name} has shape {table.shape}; it must be [S, A] = {sizes[1:]} or [H, S, A] = {sizes}")
        return table

    def _checked_mask(self, given: ArrayLike) -> Bool[np.ndarray, "*horizon states actions"] | None:
        """Check the option `available`, and return None if it rules nothing out."""
        mask = self._by_pair("available", given)
        checks.entries("available", mask, (mask == 0) | (mask == 1), "it must be true or false")
        if len(bare := np.argwhere(~mask.any(axis=-1))):
            raise InputError(f"{checks.place('available', bare[0])} has no action; give every state at least one")
        return None if mask.ndim == 2 and mask.all() else mask == 1

    def _checked_mean_rewards(self, given: ArrayLike) -> Float[np.ndarray, "*horizon states actions"]:
        """Check the option `mean_rewards`. The entries of actions that are never available are not read."""
        rewards = self._by_pair("mean_rewards", given)
        if (read := self.available) is not None:
            rewards = np.where(read.any(axis=0) if read.ndim > rewards.ndim else read, rewards, self.reward_range.low)
        checks.entries("mean_rewards", rewards, self.reward_range.covers(rewards), self.reward_range.cure)
        return rewards + 0.0

"""`Learner`: an agent with no model, for logged episodes or a live environment."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from typing import Any

import jax
import numpy as np
import xarray as xr
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from euler_jax import checks, results
from euler_jax.agents import Agent, CountAgent, Episode, GeneralAgent, Setting, catalogue, identity
from euler_jax.checks import InputError
from euler_jax.engine import faults, noise
from euler_jax.engine.devices import pinned_settings
from euler_jax.engine.rules import is_random
from euler_jax.engine.scan import trial
from euler_jax.engine.scan.rollout import sample_policy
from euler_jax.files import PathLike
from euler_jax.learner.experience import Memory, Tally
from euler_jax.mdp.model import LONGEST_HORIZON
from euler_jax.mdp.outcomes import check_size
from euler_jax.mdp.units import RewardRange

_LARGEST_NOISE = 1e12  # in widths of the reward range: sums of their squares must fit in float32


@dataclass(frozen=True, eq=False)
class Plan:
    """What to do in the next episode, and what the agent believes. Row t has H - t steps to go.

    Attributes:
        policy: The action to take. For a random policy it is a draw from `probabilities`.
        upper, lower: Bounds on V*, in the user's reward units; NaN where the agent keeps none.
    """

    policy: Int[np.ndarray, "horizon states"]
    upper: Float[np.ndarray, "horizon+1 states"]
    lower: Float[np.ndarray, "horizon+1 states"]
    _actions: int
    _random: np.ndarray | None

    @cached_property
    def probabilities(self) -> Float[np.ndarray, "horizon states actions"]:
        """The probability of each action."""
        certain = self.policy[..., None] == np.arange(self._actions)
        return (certain if self._random is None else self._random).astype(np.float64)


class Learner:
    """One run of an agent on episodes that you supply. It runs on the CPU.

    Args:
        agent: Any agent that `simulate` takes.
        states, actions, horizon: S, A and H. States and actions are numbered from 0.
        episodes: K, the planned number of episodes. More can be observed, but EULER's guarantee ends at K.
        seed: For the agent's own random choices.
        reward_range: Bounds on one step's reward, or with `reward_noise` on its mean.
        stage_dependent: Whether the task changes with the step, so that the agent must learn each step apart.
        available: Booleans [S, A]: the actions that each state has. As [H, S, A] they make the task stage-dependent.
        reward_noise: "gaussian" if rewards can fall outside `reward_range`. They are then learnt from as they are.
    """

    def __init__(
        self,
        agent: Agent,
        states: int,
        actions: int,
        horizon: int,
        episodes: int | float,
        *,
        seed: int = 0,
        reward_range: tuple[float, float] = (0, 1),
        stage_dependent: bool = False,
        available: ArrayLike | None = None,
        reward_noise: str | None = None,
    ) -> None:
        agent = _checked_agent(agent)
        faults.check_settings(agent, np.float64 if isinstance(agent, CountAgent) else np.float32)
        self._agent = agent
        self._states, self._actions = checks.whole("states", states), checks.whole("actions", actions)
        self._horizon = checks.whole("horizon", horizon, most=LONGEST_HORIZON)
        self._episodes = checks.whole("episodes", episodes, most=10**18)
        self._seed = checks.whole("seed", seed, least=0, most=2**63 - 1)
        self._range = RewardRange.checked(reward_range)
        self._observed = 0
        check_size(self._states * self._actions)
        checks.memory("a plan", 64 * self._horizon * self._states, "use a shorter horizon or fewer states")
        self._mask = None if available is None else _checked_mask(available, self._horizon, self._states, self._actions)
        mask_by_step = self._mask is not None and self._mask.ndim == 3
        self._stage_dependent = checks.flag("stage_dependent", stage_dependent) or mask_by_step
        if reward_noise is not None and not (isinstance(reward_noise, str) and reward_noise == "gaussian"):
            raise InputError(
                f'reward_noise is {reward_noise!r:.60}; pass "gaussian" for unbounded rewards, or leave it out for '
                "any that stay within reward_range"
            )
        self._reward_noise = reward_noise
        self._keys = noise.run_keys(np.zeros((2, 1), np.uint32), np.array([self._seed]))[..., 0]
        self._idle_reward = float(self._range.rescale(0))
        with self._computing() as setting:
            self._knowledge = (
                Tally(agent, setting, self._idle_reward) if isinstance(agent, CountAgent) else Memory(agent, setting)
            )
            # Counts serve any formulas, but a memory serves only the code that made it.
            self._signature = None
            if isinstance(agent, GeneralAgent) and not catalogue.is_built_in(agent):
                self._signature = trial.memory_signature(agent, setting)

    @property
    def observed(self) -> int:
        """The number of episodes seen so far."""
        return self._observed

    def observe(
        self,
        states: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        *,
        lengths: ArrayLike | None = None,
        terminated: ArrayLike | None = None,
    ) -> None:
        """Learn from one episode or many. If any part is refused, nothing is learnt.

        Args:
            states: [..., n + 1], where n is at most the horizon.
            actions, rewards: [..., n].
            lengths: [...], the steps in each episode when they are padded to n. The padding is not read.
            terminated: [...], whether the episode reached a terminal state, after which every step pays 0. By default
                those shorter than the horizon did. Pass False for a log that was merely cut off.
        """
        episodes = self._checked(states, actions, rewards, lengths, terminated)
        if len(episodes.states):
            with self._computing() as setting:
                self._knowledge.observe(episodes, setting, self._keys[noise.Stream.AGENT])
            self._observed += len(episodes.states)

    def plan(self) -> Plan:
        """The plan for the next episode. It stays the same until more is observed."""
        with self._computing() as setting:
            bounds, policy, fault = self._knowledge.plan(setting, self._keys[noise.Stream.AGENT])
            if cause := int(np.max(fault)):
                raise faults.refusal(
                    self._agent.label, f"in episode {self._observed + 1:,} of seed {self._seed}", cause, self._actions
                )
            random = np.asarray(policy) if is_random(policy) else None
            if random is not None:
                policy = sample_policy(policy, self._keys[noise.Stream.ACTIONS], setting.episode)
        steps_left = np.arange(self._horizon, -1, -1)[:, None]
        lower, upper = (self._range.restore(np.vstack([b, 0 * b[-1]]), steps_left) for b in jax.device_get(bounds))
        return Plan(np.asarray(policy, np.int64), upper, lower, self._actions, random)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write all that has been learnt to a netCDF file."""
        sizes = {"states": self._states, "actions": self._actions, "horizon": self._horizon, "episodes": self._episodes}
        extras = {"stage_dependent": self._stage_dependent, "reward_noise": self._reward_noise}
        extras = {name: value for name, value in extras.items() if value}
        settings = {
            "agent": catalogue.recipe(self._agent, marked=False),
            "built_in": catalogue.is_built_in(self._agent),
            "learner": sizes | {"seed": self._seed, "reward_range": self._range} | extras,
        }
        if self._signature:
            settings["code"] = {"signature": self._signature, "libraries": _libraries()}
        tables = self._knowledge.arrays() | ({} if self._mask is None else {"available": self._mask.astype(np.int8)})
        arrays = {name: ([f"{name}_{axis}" for axis in range(array.ndim)], array) for name, array in tables.items()}
        attributes = {"settings": json.dumps(settings), "versions": json.dumps(results.versions())}
        dataset = xr.Dataset(arrays, attrs=attributes | {"observed": self._observed})
        version = 2 if extras or self._mask is not None else 1
        results.write(dataset, path, "learner", overwrite=overwrite, version=version)

    @classmethod
    def load(cls, path: PathLike, *, agent: Agent | None = None) -> "Learner":
        """Go on from a saved learner. A file holds no code, so an agent of your own must be passed again."""
        dataset = results.read(path, "learner")
        settings = json.loads(dataset.attrs["settings"])
        saved = settings["agent"]
        if agent is None and not settings["built_in"]:
            raise InputError(f"{path} was saved with your own agent or plug-in ({saved['name']}); pass it as agent=")
        if agent is not None:
            agent = _checked_agent(agent)
            if not _has_settings(agent, saved):
                raise InputError(f"{path} was saved with {saved}, not {agent.label}; pass that agent")
            if settings["built_in"] != catalogue.is_built_in(agent):
                whose = "the built-in" if settings["built_in"] else "your own"
                raise InputError(f"{path} was saved with {whose} {saved['name']}, not its namesake; pass that agent")
        tables = {name: array.values for name, array in dataset.items()}
        agent = agent or catalogue.make(saved["name"], **saved["options"])
        learner = cls(agent, **settings["learner"], available=tables.pop("available", None))
        if (code := settings.get("code")) and code["signature"] != learner._signature:
            other = f"{path} was saved with a {saved['name']} that learns otherwise"
            if code["libraries"] == _libraries():
                raise InputError(f"{other}: its start, update, optimiser or a constant has changed; pass that agent")
            warnings.warn(
                f"{other}, or only under other libraries ({code['libraries']}); check the agent", stacklevel=2
            )
        learner._knowledge.restore(tables)
        learner._observed = int(dataset.attrs["observed"])
        return learner

    @contextmanager
    def _computing(self) -> Iterator[Setting]:
        """JAX's settings for this agent, and what the agent knows before the next episode."""
        x64 = isinstance(self._agent, CountAgent)
        with pinned_settings(x64=x64), jax.default_device("cpu"), faults.tracing(self._agent):
            numbers: Any = jax.device_put((np.float64(self._episodes), np.int64(self._observed + 1), self._mask))
            yield Setting(
                states=self._states,
                actions=self._actions,
                horizon=self._horizon,
                planned_episodes=numbers[0],
                episode=numbers[1],
                stage_dependent=self._stage_dependent,
                mask=numbers[2],
            )

    def _checked(self, states: Any, actions: Any, rewards: Any, lengths: Any, terminated: Any) -> Episode:
        """The user's episodes, rescaled, padded to the horizon and stacked on one axis."""
        given = {"states": states, "actions": actions, "rewards": rewards}
        states, actions, rewards = (
            np.atleast_1d(checks.floats(name, array, read=False)) for name, array in given.items()
        )
        *batch, steps = actions.shape
        if states.shape != (*batch, steps + 1) or rewards.shape != actions.shape or not 1 <= steps <= self._horizon:
            raise InputError(
                f"states, actions and rewards have shapes {states.shape}, {actions.shape} and {rewards.shape}; they "
                f"must be [..., n + 1], [..., n] and [..., n], with n from 1 to the horizon, {self._horizon}"
            )

        def for_each(name: str, values: Any, least: int, most: int) -> np.ndarray:
            array = checks.wholes(name, values, least=least, most=most)
            if array.shape not in ((), tuple(batch)):
                raise InputError(f"{name} has shape {array.shape}; it must be one value, or {tuple(batch)}")
            return np.broadcast_to(array, batch)

        lengths = for_each("lengths", steps if lengths is None else lengths, 1, steps)
        short = lengths < self._horizon
        ended = short if terminated is None else for_each("terminated", terminated, 0, 1) == 1
        if ended.any() and not self._range.covers(np.zeros(())):
            raise InputError(f"an episode terminated, after which each step pays 0; {self._range.cure}")
        reached = np.arange(steps + 1) <= lengths[..., None]
        taken = reached[..., 1:]
        for (name, array), read in zip(given.items(), (reached, taken, taken), strict=True):
            checks.readable(name, array, read)
        states = checks.wholes("states", np.where(reached, states, 0), most=self._states - 1)
        actions = checks.wholes("actions", np.where(taken, actions, 0), most=self._actions - 1)
        self._check_available(states, actions, taken)
        rewards = self._rescaled(rewards, taken)
        stacked: list[Any] = [
            np.pad(array.reshape(-1, array.shape[-1]), ((0, 0), (0, self._horizon - steps)))
            for array in (states, actions, rewards, taken)
        ]
        return Episode(*stacked, *(ended.ravel(), np.full(ended.size, self._idle_reward)))  # type: ignore[arg-type]

    def _check_available(self, states: np.ndarray, actions: np.ndarray, taken: np.ndarray) -> None:
        if self._mask is None:
            return
        mask = np.broadcast_to(self._mask, (self._horizon, self._states, self._actions))
        wrong = taken & ~mask[np.arange(actions.shape[-1]), states[..., :-1], actions]
        if wrong.any():
            index = np.unravel_index(wrong.argmax(), wrong.shape)
            step, state = index[-1], states[index]
            raise InputError(
                f"{checks.place('actions', index)} is {actions[index]}, which is unavailable in state {state} at step "
                f"{step}; it must be one of {np.flatnonzero(mask[step, state]).tolist()!r:.60}, or mend available"
            )

    def _rescaled(self, rewards: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """The rewards as agents see them, and 0 for the padding."""
        if self._reward_noise is None:
            checks.entries("rewards", rewards, ~taken | self._range.covers(rewards), self._range.cure)
            return np.where(taken, self._range.rescale(rewards), 0)
        offsets, most = np.where(taken, rewards - self._range.low, 0), _LARGEST_NOISE * self._range.span
        checks.entries("rewards", rewards, abs(offsets) <= most, f"it must be within {most:.3g} of reward_range")
        return offsets / self._range.span


def _checked_mask(given: ArrayLike, *sizes: int) -> Bool[np.ndarray, "*horizon states actions"] | None:
    """The option `available`, for sizes H, S and A. It is None if it says nothing."""
    mask = checks.floats("available", given)
    if mask.shape not in (sizes[1:], sizes):
        raise InputError(f"available has shape {mask.shape}; it must be [S, A] = {sizes[1:]} or [H, S, A] = {sizes}")
    checks.entries("available", mask, (mask == 0) | (mask == 1), "it must be true or false")
    if len(bare := np.argwhere(~mask.any(axis=-1))):
        raise InputError(f"{checks.place('available', bare[0])} has no action; give every state at least one")
    return None if mask.ndim == 2 and mask.all() else mask == 1


def _checked_agent(agent: Any) -> CountAgent | GeneralAgent:
    if not isinstance(agent, CountAgent | GeneralAgent):
        raise InputError(f"agent is {agent!r:.60}; it must be an Agent, such as agents.Euler()")
    return agent


def _libraries() -> dict[str, str]:
    """Those on which the text of a traced program depends."""
    return {name: metadata.version(name) for name in ("euler-jax", "jax", "jaxlib", "optax")}


def _has_settings(agent: Agent, saved: dict[str, Any]) -> bool:
    """An option that did not exist when the file was saved is no difference. An older file has an array's `repr`."""

    def text(value: Any) -> str:
        return identity.without_addresses(json.dumps(value, sort_keys=True))

    recipe = catalogue.recipe(agent, marked=False)
    now, then = (each["options"] | each.get("attributes", {}) for each in (recipe, saved))
    return recipe["name"] == saved["name"] and all(
        name in now and (value == now[name] or text(value) in (text(now[name]), text(repr(getattr(agent, name)))))
        for name, value in then.items()
    )

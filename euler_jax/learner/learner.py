"""`Learner`: an agent with no model, for logged episodes or a live environment."""

import json
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from typing import Any

import jax
import numpy as np
import xarray as xr
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from euler_jax import checks, results
from euler_jax.agents import Agent, CountAgent, GeneralAgent, Setting, catalogue, identity
from euler_jax.checks import InputError
from euler_jax.engine import faults, noise, probe
from euler_jax.engine.devices import pinned_settings
from euler_jax.engine.rules import is_random
from euler_jax.engine.scan import trial
from euler_jax.engine.scan.rollout import sample_policy
from euler_jax.files import PathLike
from euler_jax.learner.experience import no_experience
from euler_jax.learner.task import Task

# The options of the task that a file holds as settings, and as arrays.
_SETTINGS = ("states", "actions", "horizon", "reward_range", "stage_dependent", "reward_noise", "discount")
_ARRAYS = ("available", "terminal_reward", "start", "mean_rewards")


@dataclass(frozen=True, eq=False)
class Plan:
    """What to do in the next episode, and what the agent believes, in the user's reward units.

    Attributes:
        policy: The action to take at each step and state. For a random policy it is a draw from `probabilities`.
        upper, lower: Bounds on V*, as seen from step 0 like `solve(mdp).values`; NaN where the agent keeps none.
        recommendation: The actions that the agent would return as its answer. Most agents recommend `policy`.
        certificate: The agent's own bound on the error of its recommendation; NaN if it has none.

    Example:
        >>> import euler_jax as ej
        >>> plan = ej.Learner(ej.agents.Euler(), states=3, actions=2, horizon=4, episodes=10).plan()
        >>> plan.policy.shape, plan.upper.shape
        ((4, 3), (5, 3))
    """

    policy: Int[np.ndarray, "horizon states"]
    upper: Float[np.ndarray, "horizon+1 states"]
    lower: Float[np.ndarray, "horizon+1 states"]
    recommendation: Int[np.ndarray, "horizon states"]
    certificate: float
    _actions: int
    _random: np.ndarray | None

    @cached_property
    def probabilities(self) -> Float[np.ndarray, "horizon states actions"]:
        """The probability of each action."""
        certain = self.policy[..., None] == np.arange(self._actions)
        return (certain if self._random is None else self._random).astype(np.float64)


class Learner:
    """One run of an agent on episodes that you supply. It runs on the CPU, and can be pickled.

    Args:
        agent: Any agent that `simulate` takes.
        states: S. States are numbered from 0.
        actions: A. Actions are numbered from 0.
        horizon: H.
        episodes: K, the planned number of episodes. Once more are observed, the agent is told a K that covers them.
        seed: For the agent's own random choices.
        reward_range: Bounds on one step's reward, or with `reward_noise` on its mean.
        stage_dependent: Whether the task changes with the step, so that the agent must learn each step apart.
        available: Booleans [S, A]: the actions that each state has. As [H, S, A] they make the task stage-dependent.
        reward_noise: "gaussian" if rewards can fall outside `reward_range`. They are then learnt from as they are.
        discount: The factor on the next step's value. Give `observe` the rewards without it.
        terminal_reward: [S] or {state: reward}, paid on the state after the last step. Leave it out of the rewards.
        start: The first state, or its distribution, for the certificate. Without it, that covers every first state.
        stop_at: The certificate at which `stopped_at` is set. It needs `start`.
        mean_rewards: The true mean rewards, [S, A] or [H, S, A], for an agent with `known_rewards`.

    Example:
        >>> import euler_jax as ej
        >>> learner = ej.Learner(ej.agents.Euler(bonus_scale=0), states=1, actions=2, horizon=1, episodes=10)
        >>> learner.observe([[0, 0]] * 4, actions=[[0], [0], [1], [1]], rewards=[[0.25], [0.25], [1.0], [0.5]])
        >>> plan = learner.plan()
        >>> plan.policy.tolist(), float(plan.upper[0, 0])
        ([[1]], 0.75)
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
        discount: float = 1.0,
        terminal_reward: ArrayLike | Mapping[int, float] | None = None,
        start: ArrayLike | Mapping[int, float] | None = None,
        stop_at: float | None = None,
        mean_rewards: ArrayLike | None = None,
    ) -> None:
        self._agent = agent = _checked_agent(agent)
        faults.check_settings(agent, np.float64 if isinstance(agent, CountAgent) else np.float32)
        self._task = task = Task(
            states,
            actions,
            horizon,
            reward_range=reward_range,
            stage_dependent=stage_dependent,
            available=available,
            reward_noise=reward_noise,
            discount=discount,
            terminal_reward=terminal_reward,
            start=start,
            mean_rewards=mean_rewards,
        )
        self._episodes = checks.whole("episodes", episodes, most=10**18)
        self._seed = checks.whole("seed", seed, least=0, most=2**63 - 1)
        self._stop_at = None if stop_at is None else checks.real("stop_at", stop_at, least=0, strict=True)
        self._observed = 0
        self._stopped_at = math.inf
        self._keys = noise.run_keys(np.zeros((2, 1), np.uint32), np.array([self._seed]))[..., 0]
        _check_known_rewards(agent, task)
        with self._computing() as setting:
            probe.refuse_host_randomness(agent, setting)
            if stop_at is not None and not trial.has_certificate(agent, setting):
                raise InputError(f"stop_at needs a certificate, and {agent.label} has none; use an agent such as Euler")
            if stop_at is not None and start is None:
                raise InputError("stop_at needs the first state or its distribution; pass it as start=")
            self._knowledge = no_experience(agent, setting, task)
            # Counts serve any formulas, but a memory serves only the code that made it.
            self._signature = None
            if isinstance(agent, GeneralAgent) and not catalogue.is_built_in(agent):
                self._signature = trial.memory_signature(agent, setting)

    @property
    def observed(self) -> int:
        """The number of episodes seen so far."""
        return self._observed

    @property
    def stopped_at(self) -> float:
        """The episodes seen when `plan` first gave a certificate of at most `stop_at`; infinite until it does."""
        return self._stopped_at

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
            actions: [..., n].
            rewards: [..., n].
            lengths: [...], the steps in each episode when they are padded to n. The padding is not read.
            terminated: [...], whether the episode reached a terminal state, after which nothing more is paid. By
                default those shorter than the horizon did. Pass False for a log that was merely cut off.

        Example:
            >>> import euler_jax as ej
            >>> learner = ej.Learner(ej.agents.Euler(), states=2, actions=2, horizon=2, episodes=10)
            >>> learner.observe([0, 1, 1], actions=[1, 0], rewards=[0.0, 1.0])
            >>> learner.observed
            1
        """
        episodes = self._task.episodes(states, actions, rewards, lengths, terminated)
        if count := len(episodes.states):
            planned = _planned_episodes(self._episodes, self._observed + np.arange(1, count + 1))
            with self._computing() as setting:
                self._knowledge.observe(episodes, setting, planned, self._keys[noise.Stream.AGENT])
            self._observed += count

    def plan(self) -> Plan:
        """Plan the next episode, and apply the stopping rule if there is one.

        Returns:
            The plan, which stays the same until more is observed.

        Example:
            >>> import euler_jax as ej
            >>> ej.Learner(ej.agents.Euler(), states=1, actions=2, horizon=1, episodes=10).plan().certificate
            1.0
        """
        task = self._task
        with self._computing() as setting:
            steps, certificate = jax.device_get(self._knowledge.plan(setting, self._keys[noise.Stream.AGENT]))
            if cause := int(steps.fault.max()):
                when = f"in episode {self._observed + 1:,} of seed {self._seed}"
                raise faults.refusal(self._agent.label, when, cause, task.actions)
            random = steps.policy if is_random(steps.policy) else None
            policy = steps.policy
            if random is not None:
                policy = sample_policy(random, self._keys[noise.Stream.ACTIONS], setting.episode)
        certificate = task.reward_range.span * float(certificate)
        if self._stop_at is not None and certificate <= self._stop_at:
            self._stopped_at = min(self._stopped_at, self._observed)
        lower, upper = map(task.in_own_units, steps.bounds)
        recommendation = np.array(policy if steps.recommended is None else steps.recommended, np.int64)
        return Plan(np.array(policy, np.int64), upper, lower, recommendation, certificate, task.actions, random)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write all that has been learnt to a netCDF file.

        Args:
            path: The file to write.
            overwrite: Whether an existing file may be replaced.

        Example:
            >>> learner.save("learner.nc")  # doctest: +SKIP
        """
        options = {name: getattr(self._task, name) for name in _SETTINGS}
        settings = {
            "agent": catalogue.recipe(self._agent, marked=False),
            "built_in": catalogue.is_built_in(self._agent),
            "learner": options | {"episodes": self._episodes, "seed": self._seed, "stop_at": self._stop_at},
        }
        if self._signature:
            settings["code"] = {"signature": self._signature, "libraries": _libraries()}
        if self._stopped_at < math.inf:
            settings["stopped_at"] = self._stopped_at
        tables = {name: table for name in _ARRAYS if (table := getattr(self._task, name)) is not None}
        tables = {name: table.astype(np.int8) if table.dtype == bool else table for name, table in tables.items()}
        tables |= self._knowledge.arrays()
        arrays = {name: ([f"{name}_{axis}" for axis in range(array.ndim)], array) for name, array in tables.items()}
        attributes = {"settings": json.dumps(settings), "versions": json.dumps(results.versions())}
        dataset = xr.Dataset(arrays, attrs=attributes | {"observed": self._observed})
        results.write(dataset, path, "learner", overwrite=overwrite)

    @classmethod
    def load(cls, path: PathLike, *, agent: Agent | None = None) -> "Learner":
        """Read a learner that `save` wrote, in this release or an earlier one.

        Args:
            path: The file.
            agent: The agent that it was saved with. A file holds no code, so an agent of your own must be passed.

        Returns:
            A learner that goes on from where the saved one was.

        Example:
            >>> learner = ej.Learner.load("learner.nc")  # doctest: +SKIP
        """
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
        learner = cls(agent, **settings["learner"] | {name: tables.pop(name, None) for name in _ARRAYS})
        if (code := settings.get("code")) and code["signature"] != learner._signature:
            other = f"{path} was saved with a {saved['name']} that learns otherwise"
            # A signature can cover this package's own code, which has changed since the older formats.
            if code["libraries"] == _libraries() and dataset.attrs["format_version"] >= 3:
                raise InputError(f"{other}: its start, update, optimiser or a constant has changed; pass that agent")
            warnings.warn(
                f"{other}, or only under other libraries ({code['libraries']}); check the agent", stacklevel=2
            )
        learner._knowledge.restore(tables)
        learner._observed = int(dataset.attrs["observed"])
        learner._stopped_at = settings.get("stopped_at", math.inf)
        return learner

    @contextmanager
    def _computing(self) -> Iterator[Setting]:
        """Set JAX up for this agent, and yield what the agent knows before the next episode."""
        x64 = isinstance(self._agent, CountAgent)
        with pinned_settings(x64=x64), jax.default_device("cpu"), faults.tracing(self._agent):
            yield self._task.setting(float(_planned_episodes(self._episodes, self._observed)), self._observed + 1)


def _planned_episodes(planned: int, observed: Any) -> Any:
    """Return the K that the agent is told once it has observed that many episodes.

    A bound that is told K holds for K episodes, by a union bound. Those in (2^(j-1) K, 2^j K] are told j (j + 1) 2^j K,
    so they fail with probability at most delta / (j (j + 1)), and those sum to delta.
    """
    doublings = np.ceil(np.log2(np.maximum(observed / planned, 1)))
    return planned * 2**doublings * np.maximum(doublings * (doublings + 1), 1)


def _check_known_rewards(agent: Agent, task: Task) -> None:
    is_needed = isinstance(agent, CountAgent) and agent.known_rewards
    if is_needed and task.mean_rewards is None:
        raise InputError(
            f"{agent.label} has known_rewards=True, and a Learner has no model to read them from; pass them as "
            "mean_rewards=, or give the agent known_rewards=False"
        )
    if not is_needed and task.mean_rewards is not None:
        raise InputError(
            f"mean_rewards was given, but {agent.label} would not use it; leave it out, or use a count-based agent "
            "with known_rewards=True"
        )


def _checked_agent(agent: Any) -> CountAgent | GeneralAgent:
    if not isinstance(agent, CountAgent | GeneralAgent):
        raise InputError(f"agent is {agent!r:.60}; it must be an Agent, such as agents.Euler()")
    return agent


def _libraries() -> dict[str, str]:
    """Return the versions of the libraries on which the text of a traced program depends."""
    return {name: metadata.version(name) for name in ("euler-jax", "jax", "jaxlib", "optax")}


def _has_settings(agent: Agent, saved: dict[str, Any]) -> bool:
    """Tell whether the agent has the saved options.

    An option that did not exist when the file was saved is no difference. An older file has an array's `repr`.
    """

    def text(value: Any) -> str:
        return identity.without_addresses(json.dumps(value, sort_keys=True))

    recipe = catalogue.recipe(agent, marked=False)
    now, then = (each["options"] | each.get("attributes", {}) for each in (recipe, saved))
    return recipe["name"] == saved["name"] and all(
        name in now and (value == now[name] or text(value) in (text(now[name]), text(repr(getattr(agent, name)))))
        for name, value in then.items()
    )

"""The two basic kinds of agent, and what the engine tells them.

Agents see rewards in [0, 1], to which Gaussian noise may be added, and never the true model.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from euler_jax import checks
from euler_jax.agents.component import Component

TIE_BREAKS = ("unclipped", "first", "random", "shared")
NO_ACTION = -(2**31)  # in the policy of an agent that shows no bounds, where its values were NaN


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Setting:
    """What an agent knows in advance.

    Attributes:
        states, actions, horizon: S, A and H, as Python ints.
        planned_episodes: K.
        episode: The number of the episode being planned, from 1.
        stage_dependent: Whether the model changes with the step, so that estimates must be kept by step.
        ceiling: A whole number that no value exceeds, if the horizon is not one.
        mask: `available`, or None if every state has every action.
        key: In a general agent's `update`, a random key that is fresh for each run and episode.
        discount: The factor on the next step's value.
        terminal_value: For a general agent, each state's value after the last step. None stands for zeros.
        end_terminal_value: For a general agent, the value after the last step of an episode that has terminated.
        largest_value: `value_range`, or None on a model with no discount and no terminal reward.
    """

    states: int = dataclasses.field(metadata={"static": True})
    actions: int = dataclasses.field(metadata={"static": True})
    horizon: int = dataclasses.field(metadata={"static": True})
    planned_episodes: Array
    episode: Array
    stage_dependent: bool = dataclasses.field(default=False, metadata={"static": True})
    ceiling: int = dataclasses.field(default=0, metadata={"static": True})
    mask: Array | None = None
    key: PRNGKeyArray | None = None
    discount: Array | float = 1.0
    terminal_value: Array | None = None
    end_terminal_value: Array | float = 0.0
    largest_value: Array | None = None

    @property
    def value_range(self) -> Array | int:
        """The largest value that any state can have at any step. Without a discount or terminal reward it is H."""
        return self.horizon if self.largest_value is None else self.largest_value

    @property
    def available(self) -> Array:
        """Which actions each state has: [states, actions], after an axis of steps if that matters.

        In a `CountAgent`'s `prepare` it broadcasts against the pair's numbers, and the engine does the choosing.
        """
        return jnp.ones((self.states, self.actions), bool) if self.mask is None else self.mask

    @property
    def pairs(self) -> int:
        """How many pairs there are to learn, for a union bound: S A, or H S A if each step has its own."""
        return self.states * self.actions * (self.horizon if self.stage_dependent else 1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Pair:
    """What has been seen of one state-action pair. All three are floats, and 0 before the first visit.

    Attributes:
        visits: n.
        mean_reward: The mean of the n rewards.
        reward_variance: Their variance, with divisor n.
    """

    visits: Array
    mean_reward: Array
    reward_variance: Array


class Extras(ABC):
    """What a backup can ask for beyond the moments. Each is worked out only if it is called.

    U and W are the next step's upper and lower bounds. Every answer broadcasts against the moments.
    """

    @abstractmethod
    def highest(self) -> Array:
        """The largest U of any state."""

    @abstractmethod
    def lowest(self) -> Array:
        """The smallest U of any state."""

    @abstractmethod
    def average(self) -> Array:
        """The mean of U over all states."""

    @abstractmethod
    def best_mean(self, radius: Array) -> Array:
        """The largest p . U over the distributions p within that L1 distance of p_hat, for a pair that has one."""

    @abstractmethod
    def total_gap(self) -> Array:
        """The sum of U - W over all states."""

    @abstractmethod
    def root_weighted_gap(self) -> Array:
        """sqrt(p_hat) . (U - W)."""

    def expect(self, function: Callable[[Array, Array], Array]) -> Array:
        """p_hat . function(U, W), for an elementwise function. What it gives at a successor never seen is left out."""
        raise NotImplementedError

    def over_successors(self, function: Callable[[Array, Array, Array], Array]) -> Array:
        """The sum of function(p_hat, U, W) over the successors with p_hat above 0, for an elementwise function."""
        raise NotImplementedError

    def mean(self, name: str) -> Array:
        """p_hat . X, where X is the value that the next step's backups carried under this name. See `Backup`."""
        raise NotImplementedError

    @abstractmethod
    def mean_over_arrivals(self, function: Callable[[Array], Array]) -> Array:
        """p_hat . function(N), where N counts the episodes in each state after this step. It needs `per_step`."""

    @abstractmethod
    def fewest_visits(self) -> Array:
        """The fewest visits of a pair that the plan plays at a later step, or infinity. It needs `tracks_visits`."""

    @abstractmethod
    def noise(self) -> Array:
        """A standard normal draw, fresh for each pair, step and episode. It needs `perturbs`."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Moments:
    """The next step's bounds, under one pair's empirical distribution of successors (all 0 if it has none).

    Attributes:
        upper_mean, upper_variance, lower_mean, lower_variance: Their means and variances.
        distance: The root mean square of upper - lower.
        steps_left: The steps to go, this one included: H - t + 1.
        extras: Rarer quantities, on demand.
    """

    upper_mean: Array
    upper_variance: Array
    lower_mean: Array
    lower_variance: Array
    distance: Array
    steps_left: Array
    extras: Extras


class Bracket(NamedTuple):
    """A lower and an upper bound on a value."""

    lower: Array
    upper: Array

    @classmethod
    def up_to(cls, upper: Array) -> "Bracket":
        """The backup of an agent that keeps no lower bound."""
        return cls(jnp.zeros_like(upper), upper)


class Backup(NamedTuple):
    """What `CountAgent.backup` may return in place of a `Bracket`, to say more about a pair.

    Attributes:
        bounds: The bounds on the pair's value.
        carried: Further values, by name. A state takes each from the action that it plays, without a clip, and
            `Extras.mean` gives its mean at the step before. Each is 0 after the last step.
        best_lower: Whether a state's lower bound is the highest over its actions, and not that of the action played.
        preference: What the recommended action maximises. None recommends the action played.
    """

    bounds: Bracket
    carried: dict[str, Array] = {}  # noqa: RUF012 (it is never changed)
    best_lower: bool = False
    preference: Array | None = None


class Proposal(NamedTuple):
    """A general agent's plan for one episode: actions or their probabilities, and any bounds on V* that it keeps."""

    policy: Int[Array, "horizon states"] | Float[Array, "horizon states actions"]
    upper: Float[Array, "horizon states"] | None = None
    lower: Float[Array, "horizon states"] | None = None


class Episode(NamedTuple):
    """What one run saw in one episode.

    Episodes can be short, in a `Learner` or on a model with `known_end`: `taken` marks the steps that happened, and the
    others hold zeros. If the episode `terminated`, the state after its last step means nothing and each step left is
    worth `idle_reward`.
    """

    states: Int[Array, " horizon+1"]
    actions: Int[Array, " horizon"]
    rewards: Float[Array, " horizon"]
    taken: Bool[Array, " horizon"]
    terminated: Bool[Array, ""]
    idle_reward: Float[Array, ""]


class Agent(Component):
    """What all agents share. Subclass `CountAgent`, `VisitAgent` or `GeneralAgent`.

    Attributes:
        assumes_bounded_rewards: Whether results on a model with Gaussian noise carry a caveat for this agent.
        knows_discount: Whether it reads `Setting.discount` and `Setting.value_range`. Otherwise the engine presents
            a discounted model in terms that a finite-horizon agent already handles.
    """

    assumes_bounded_rewards = True
    knows_discount = False

    def __post_init__(self) -> None:
        """Check the options. A subclass that defines this method should call it too."""

    def certificate(self, bounds: Bracket, carried: dict[str, Array], setting: Setting) -> Array:
        """Return the agent's own bound on the error of its recommendation, from a plan's values at the start."""
        return bounds.upper - bounds.lower

    def caveat(self) -> str | None:
        """Why these settings give up the algorithm's guarantee, if they do. Results and figures repeat it."""
        return None

    def why_not_leap(self) -> str | None:
        """None if the plan is a function of the counts and the episode number alone, and otherwise the reason."""
        return "a general agent's plan can depend on its history and its own draws, not only on the counts"


class CountAgent(Agent):
    """An agent whose plan is a backward pass over its counts. It supplies elementwise `jnp` formulas for one pair.

    The engine keeps the counts, takes the moments, plays the action with the highest upper bound, and clips both
    bounds to their `limits`. These attributes steer it. A subclass may set each, or declare it as an option.

    Attributes:
        tie_break: The rule for ties, one of `TIE_BREAKS`.
        per_step: Whether each step has counts of its own. Otherwise they are pooled over the steps, unless the
            model is stage-dependent.
        pools_steps: With `per_step`, whether pairs and moments are pooled all the same, leaving only arrivals by step.
        exploration: The probability of a uniformly random action, or None.
        has_lower, has_upper: Whether the values are bounds on V*. Results hold NaN for those that are not, and
            without `has_lower` the lower values count as 0.
        tracks_visits, perturbs: Whether it needs `Extras.fewest_visits`, and `Extras.noise`.
    """

    known_rewards: bool = False

    tie_break = "unclipped"
    per_step = False
    pools_steps = False
    exploration = cast(float | None, None)
    has_lower = True
    has_upper = True
    tracks_visits = False
    perturbs = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(known_rewards=checks.flag("known_rewards", self.known_rewards))

    def limits(self, steps_left: Array, setting: Setting) -> tuple[Array | float, Array | float]:
        """The floor and the cap of a state's values."""
        return 0, steps_left

    def why_not_leap(self) -> str | None:
        if self.tie_break == "random":
            return "with random ties it draws its plan, and short leaps would be tied to the draws that explore"
        if self.perturbs:
            return "it draws its plan, and short leaps would be tied to the draws that explore"
        return None

    @abstractmethod
    def prepare(self, pair: Pair, setting: Setting) -> Any:
        """Work out, once an episode, what does not depend on the step. `backup` gets the result."""

    @abstractmethod
    def backup(self, prepared: Any, following: Moments) -> Bracket | Backup:
        """Bounds on the pair's value, before the clip. They may be infinite, but never NaN."""

    def report(self, prepared: Any, following: Moments) -> dict[str, Array]:
        """Named numbers of one pair at one step, which `record="reports"` keeps from the plan of each checkpoint."""
        return {}


class GeneralAgent(Agent):
    """An agent given as three pure functions of one run's memory, which is any pytree of arrays."""

    @abstractmethod
    def start(self, setting: Setting) -> Any:
        """The memory before the first episode."""

    @abstractmethod
    def plan(self, memory: Any, setting: Setting, key: PRNGKeyArray) -> Proposal:
        """The plan for the next episode. `key` is fresh for each run and episode."""

    @abstractmethod
    def update(self, memory: Any, episode: Episode, setting: Setting) -> Any:
        """The memory after an episode."""

    def report(self, memory: Any, setting: Setting) -> dict[str, Array]:
        """Named arrays of any shape, which `record="reports"` keeps from the memory after each checkpoint."""
        return {}

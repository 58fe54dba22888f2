"""The base classes of agents, and what the engine tells them.

Agents see rewards in [0, 1], to which Gaussian noise may be added, and never the true model. The third kind of agent,
`VisitAgent`, is in `visits.py`.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from typing_extensions import TypeVar

from euler_jax import checks
from euler_jax.agents.component import Component

Leaf = TypeVar("Leaf", bound=Any, default=Array)  # what a record holds: arrays, or the buffers of a kernel

TIE_BREAKS = ("unclipped", "first", "random", "shared")
NO_ACTION = -(2**31)  # in the policy of an agent that shows no bounds, where its values were NaN


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Setting:
    """What an agent knows in advance.

    Attributes:
        states: S, as a Python int.
        actions: A, as a Python int.
        horizon: H, as a Python int.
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

    Example:
        >>> import euler_jax as ej
        >>> setting = ej.agents.Setting(states=3, actions=2, horizon=5, planned_episodes=100, episode=1)
        >>> setting.pairs, setting.value_range
        (6, 5)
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
        """The number of pairs to learn, for a union bound: S A, or H S A on a stage-dependent model."""
        return self.states * self.actions * (self.horizon if self.stage_dependent else 1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, kw_only=True)
class Pair:
    """The statistics of one state-action pair. All three are floats, and 0 before the first visit.

    Attributes:
        visits: n.
        mean_reward: The mean of the n rewards. With `known_rewards` it is the true mean, also before the first visit.
        reward_variance: The variance of the rewards, with divisor n. With `known_rewards` it is 0.
    """

    visits: Array
    mean_reward: Array
    reward_variance: Array


class Extras(ABC):
    """What a backup can ask for beyond the moments. Each quantity is computed only if it is asked for.

    U and W are the next step's upper and lower bounds, times the discount. Every answer broadcasts against the moments.
    """

    @abstractmethod
    def highest(self) -> Array:
        """Return the largest U of any state."""

    @abstractmethod
    def lowest(self) -> Array:
        """Return the smallest U of any state."""

    @abstractmethod
    def average(self) -> Array:
        """Return the mean of U over all states."""

    @abstractmethod
    def best_mean(self, radius: Array) -> Array:
        """Return the largest p . U over the distributions p within that L1 distance of p_hat, for a visited pair."""

    @abstractmethod
    def total_gap(self) -> Array:
        """Return the sum of U - W over all states."""

    @abstractmethod
    def root_weighted_gap(self) -> Array:
        """Return sqrt(p_hat) . (U - W)."""

    def expect(self, function: Callable[[Array, Array], Array]) -> Array:
        """Return p_hat . function(U, W), for an elementwise function. Successors never seen are left out."""
        raise NotImplementedError

    def over_successors(self, function: Callable[[Array, Array, Array], Array]) -> Array:
        """Return the sum of function(p_hat, U, W) over the successors seen, for an elementwise function."""
        raise NotImplementedError

    def mean(self, name: str) -> Array:
        """Return p_hat . X, where X is the discounted value that the next step carried under this name."""
        raise NotImplementedError

    @abstractmethod
    def mean_over_arrivals(self, function: Callable[[Array], Array]) -> Array:
        """Return p_hat . function(N), where N counts the visits to each state at the next step. It needs `per_step`."""

    @abstractmethod
    def fewest_visits(self) -> Array:
        """Return the fewest visits of a pair that the plan plays later, or infinity. It needs `tracks_visits`."""

    @abstractmethod
    def noise(self) -> Array:
        """Return a standard normal draw, fresh for each pair, step and episode. It needs `perturbs`."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Moments:
    """Moments of the next step's discounted bounds under one pair's p_hat. They are 0 before its first visit.

    Attributes:
        upper_mean: The mean of the upper bound.
        upper_variance: Its variance.
        lower_mean: The mean of the lower bound.
        lower_variance: Its variance.
        distance: The root mean square of upper - lower.
        steps_left: The most that this step and those after it can pay. It is H - t + 1 if there is no discount and no
            terminal reward. In every case the next step's discounted values lie in [0, steps_left - 1].
        extras: Rarer quantities, on demand.
    """

    upper_mean: Array
    upper_variance: Array
    lower_mean: Array
    lower_variance: Array
    distance: Array
    steps_left: Array
    extras: Extras


class Bracket(NamedTuple, Generic[Leaf]):
    """A lower and an upper bound on a value.

    Example:
        >>> import euler_jax as ej
        >>> float(ej.agents.Bracket.up_to(3.0).lower)
        0.0
    """

    lower: Leaf
    upper: Leaf

    @staticmethod
    def up_to(upper: Array) -> "Bracket":
        """Return the bracket from 0 to `upper`, for an agent that keeps no lower bound."""
        return Bracket(jnp.zeros_like(upper), upper)


class Backup(NamedTuple):
    """What `CountAgent.backup` may return in place of a `Bracket`, to say more about a pair.

    Attributes:
        bounds: The bounds on the pair's value.
        carried: Further values, by name. A state takes each from the action that it plays, without a clip, and
            `Extras.mean` gives its mean at the step before. Each is 0 after the last step and at a known end.
        best_lower: Whether a state's lower bound is the highest over its actions, and not that of the action played.
        preference: What the recommended action maximises. None recommends the action played.
    """

    bounds: Bracket
    carried: dict[str, Array] = {}  # noqa: RUF012 (it is never changed)
    best_lower: bool = False
    preference: Array | None = None


class Proposal(NamedTuple):
    """A general agent's plan for one episode.

    Attributes:
        policy: The actions, or their probabilities.
        upper: Upper bounds on V*, if the agent keeps them.
        lower: Lower bounds on V*, if the agent keeps them.
    """

    policy: Int[Array, "horizon states"] | Float[Array, "horizon states actions"]
    upper: Float[Array, "horizon states"] | None = None
    lower: Float[Array, "horizon states"] | None = None


class Episode(NamedTuple):
    """What one run saw in one episode. It can be short, in a `Learner` or on a model with `known_end`.

    Attributes:
        states: The states, the last one included.
        actions: The actions played.
        rewards: The rewards received.
        taken: Which steps happened. The others hold zeros.
        terminated: Whether the episode ended for good, in which case the state after its last step means nothing.
        idle_reward: What each step after such an end pays.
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
        """Say why these options give up the algorithm's guarantee, if they do. Results and figures repeat it."""
        return None

    def why_not_leap(self) -> str | None:
        """Say why the agent cannot leap. Return None if its plan follows from its counts and the episode number."""
        return "a general agent's plan can depend on its history and its own draws, not only on the counts"


class CountAgent(Agent):
    """An agent whose plan is a backward pass over its counts. It supplies elementwise `jnp` formulas for one pair.

    The engine keeps the counts, takes the moments, plays the action with the highest upper bound, and clips both
    bounds to their `limits`. The attributes below steer it. A subclass may set each, or declare it as an option.

    Args:
        known_rewards: Whether `Pair` holds the true mean reward. The formulas should then drop their reward bonus.

    Attributes:
        tie_break: The rule for argmax ties: "unclipped", "first", "random" or "shared".
        per_step: Whether each step has counts of its own. Otherwise they are pooled over the steps, unless the
            model is stage-dependent.
        pools_steps: With `per_step`, whether pairs and moments are pooled all the same, leaving only arrivals by step.
        exploration: The probability of a uniformly random action, or None.
        has_lower: Whether the lower values are bounds on V*. Otherwise they count as 0, and results hold NaN.
        has_upper: Whether the upper values are bounds on V*. Otherwise results hold NaN.
        tracks_visits: Whether it needs `Extras.fewest_visits`.
        perturbs: Whether it needs `Extras.noise`.
        refresh_on_doubling: Whether a pair's estimates change only when its count reaches a power of two. Its rewards
            are then estimated from the visits since the refresh before.
        stores: Which bounds are kept from one episode to the next, so that they only ever tighten. With
            "action_values", no upper bound of a pair rises above that of the episode before. With "state_values" there
            is no backward pass: each step looks one step ahead to the stored bounds, and a state's bounds change only
            when an episode visits it.

    Example:
        >>> import jax.numpy as jnp
        >>> import euler_jax as ej
        >>> class Hopeful(ej.agents.CountAgent):
        ...     has_lower = False
        ...
        ...     def prepare(self, pair, setting):
        ...         return pair.mean_reward + setting.horizon / jnp.sqrt(pair.visits)
        ...
        ...     def backup(self, prepared, following):
        ...         return ej.agents.Bracket.up_to(prepared + following.upper_mean)
        >>> ej.simulate(Hopeful(), ej.envs.chain(3), episodes=10, seeds=2)["regret"].sizes["seed"]
        2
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
    refresh_on_doubling = False
    stores = cast(str | None, None)

    def _validate(self) -> None:
        self._set(known_rewards=checks.flag("known_rewards", self.known_rewards))
        if self.stores is not None:
            checks.choice(f"{self.name}'s stores", self.stores, ("action_values", "state_values"))
        if self.stores == "action_values" and self.exploration is not None:
            raise checks.InputError(f"{self.name} stores action values, so it cannot have an exploration rate too")
        if self.refresh_on_doubling and self.per_step and self.pools_steps:
            raise checks.InputError(f"{self.name} refreshes on doubling, so it cannot count per step and pool them too")

    def limits(self, steps_left: Array, setting: Setting) -> tuple[Array | float, Array | float]:
        """Return the floor and the cap of a state's values."""
        return 0, steps_left

    def why_not_leap(self) -> str | None:
        if self.stores is not None:
            return "its bounds are the tightest of those of all earlier episodes, which the counts do not tell"
        if self.tie_break == "random":
            return "with random ties it draws its plan, and short leaps would be tied to the draws that explore"
        if self.perturbs:
            return "it draws its plan, and short leaps would be tied to the draws that explore"
        return None

    @abstractmethod
    def prepare(self, pair: Pair, setting: Setting) -> Any:
        """Compute, once an episode, what does not depend on the step. `backup` is given the result."""

    @abstractmethod
    def backup(self, prepared: Any, following: Moments) -> Bracket | Backup:
        """Return bounds on the pair's value, before the clip. They may be infinite, but never NaN."""

    def report(self, prepared: Any, following: Moments) -> dict[str, Array]:
        """Return named numbers of one pair at one step, which `record="reports"` keeps at each checkpoint."""
        return {}


class GeneralAgent(Agent):
    """An agent given as three pure functions of one run's memory, which is any pytree of arrays."""

    @abstractmethod
    def start(self, setting: Setting) -> Any:
        """Return the memory before the first episode."""

    @abstractmethod
    def plan(self, memory: Any, setting: Setting, key: PRNGKeyArray) -> Proposal:
        """Return the plan for the next episode. `key` is fresh for each run and episode."""

    @abstractmethod
    def update(self, memory: Any, episode: Episode, setting: Setting) -> Any:
        """Return the memory after an episode."""

    def report(self, memory: Any, setting: Setting) -> dict[str, Array]:
        """Return named arrays of any shape, which `record="reports"` keeps after each checkpoint's episode."""
        return {}

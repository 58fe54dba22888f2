"""What a batch of runs is given, what it carries from plan to plan, and what is read from it at a checkpoint.

These are plain records, whose leaves are arrays or, while a kernel is written, its buffers.
In a batch, every array has a first axis of tiles before those that are shown.
"""

import functools
import math
from collections.abc import Mapping
from typing import Any, Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from euler_jax import checks
from euler_jax.agents import Agent, Bracket, CountAgent
from euler_jax.agents.base import Leaf
from euler_jax.engine.faults import Failure
from euler_jax.engine.rewards import LAWS
from euler_jax.engine.shapes import Shape
from euler_jax.engine.tables import Tables


class Mode(NamedTuple):
    """Whether a plan is played for one episode or for many.

    Attributes:
        window: The most checkpoints that one call can pass, unless a backend allows more.
        most_steps: The limit on episodes times horizon, which is the most that one pair's count can reach.
    """

    leaps: bool
    floats: type
    whole_numbers: type
    window: int
    most_steps: int

    def padded(self, stops: np.ndarray, size: int) -> np.ndarray:
        """Pad the stops to a fixed size by repeating the last."""
        return np.pad(stops, (0, size - len(stops)), mode="edge").astype(self.whole_numbers)

    def share_done(self, episode: np.ndarray, episodes: int) -> float:
        """Estimate the share of a batch's work that is done. The number of leaps grows like ln(episodes)."""
        if self.leaps:
            return float(np.log1p(episode.min() / 100) / np.log1p(episodes / 100))
        return float(episode.mean()) / episodes


EXACT = Mode(False, np.float32, np.int32, window=32, most_steps=2**31 - 1)
# float64 is exact up to 2^53 and, unlike int64, mixes with probabilities in vector instructions.
LEAPING = Mode(True, np.float64, np.float64, window=64, most_steps=2**53 - 1)


class Tile(NamedTuple, Generic[Leaf]):
    """The constants of a tile. The agent's numbers are arrays over the lanes, so one tile can hold a whole grid."""

    agent: Agent
    tables: Tables[Leaf]
    keys: UInt32[Leaf, "streams 2 lanes"]
    planned_episodes: Float[Leaf, ""]
    tolerance: Float[Leaf, ""] | None  # of a leap

    @property
    def lanes(self) -> int:
        return self.keys.shape[-1]


class Batch(NamedTuple):
    """The constants of several tiles, on the host. Each instance's tables are held once, on a first axis of their own.

    Attributes:
        owner: Which tables each lane plays on. A last axis of 1 serves all the lanes of a tile.
    """

    constants: Tile[Any]
    owner: Int[np.ndarray, "tiles #lanes"]

    def tiles(self) -> Tile:
        """Return the constants with a copy of its tables in each tile."""
        tables = jax.tree.map(lambda table: np.moveaxis(table[self.owner], 1, -1), self.constants.tables)
        return self.constants._replace(tables=tables)

    def part(self, tiles: slice) -> "Batch":
        """Select some of the tiles, with only the tables that they need."""
        owner = self.owner[tiles]
        tables = jax.tree.map(lambda table: table[owner.min() : owner.max() + 1], self.constants.tables)
        constants = jax.tree.map(lambda array: array[tiles], self.constants._replace(tables=None))
        return Batch(constants._replace(tables=tables), owner - owner.min())

    def zeros(self, dtype: Any, *shape: int) -> Any:
        return np.zeros((len(self.owner), *shape, self.constants.lanes), dtype)


class Counts(NamedTuple, Generic[Leaf]):
    """How often each outcome has happened, and the tallies of the reward's law.

    Sums of rewards follow from these, so nothing is ever rounded. Counts kept per step have a leading axis of steps.
    """

    outcomes: Int[Leaf, "*horizon states actions outcomes lanes"]
    tallies: tuple[Int[Leaf, "... lanes"], ...]

    @property
    def per_step(self) -> bool:
        return len(self.outcomes.shape) == 5


class RegretTotals(NamedTuple, Generic[Leaf]):
    """Running totals over episodes. Regret is `regret + regret_error`: two floats, for twice the digits."""

    regret: Float[Leaf, " lanes"]
    regret_error: Float[Leaf, " lanes"]
    violations: Int[Leaf, " lanes"]
    first_violation: Int[Leaf, " lanes"]
    worst_violation: Float[Leaf, " lanes"]

    def add(self, regret: Array, violation: Array, episode: Array, episodes: Array | int = 1) -> "RegretTotals":
        """Add a plan that was played in `episodes` episodes, from number `episode` on."""
        rounded, error = _two_sum(self.regret, regret)
        rounded, error = _two_sum(rounded, error + self.regret_error)
        broken = violation > 0
        return RegretTotals(
            regret=rounded,
            regret_error=error,
            violations=jnp.where(broken, self.violations + episodes, self.violations),
            first_violation=jnp.where(broken & (self.violations == 0), episode, self.first_violation),
            worst_violation=jnp.maximum(self.worst_violation, violation),
        )


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Return the rounded sum and its exact rounding error (Knuth's TwoSum)."""
    rounded = a + b
    from_b = rounded - a
    return rounded, (a - (rounded - from_b)) + (b - from_b)


class Thresholds(NamedTuple, Generic[Leaf]):
    """For each epsilon: how many episodes had more regret, and the first whose certificate was that small (or 0)."""

    mistakes: Int[Leaf, "epsilons lanes"]
    certified_at: Int[Leaf, "epsilons lanes"]

    def add(self, epsilon: Array, mistakes: Array, certificate: Array, episode: Array) -> "Thresholds":
        certified = (self.certified_at == 0) & (certificate <= epsilon)
        return Thresholds(self.mistakes + mistakes, jnp.where(certified, episode, self.certified_at))


class Records(NamedTuple, Generic[Leaf]):
    """The optional parts of a run's state. Each is None unless `RecordFlags` asks for it.

    Attributes:
        regret: The regret of the last episode played.
        policy: The last policy played, with which the next is compared to count `switches`.
        by_step: The counts at each step. Leaping keeps no tallies here.
        certificate, simple_regret: Those of the last plan.
        stopped_in: The episode whose plan met the stopping rule, and which was not played; or 0.
    """

    thresholds: Thresholds[Leaf] | None = None
    regret: Float[Leaf, " lanes"] | None = None
    switches: Int[Leaf, " lanes"] | None = None
    policy: Leaf | None = None
    by_step: Counts[Leaf] | None = None
    reports: dict[str, Leaf] | None = None
    certificate: Float[Leaf, " lanes"] | None = None
    simple_regret: Float[Leaf, " lanes"] | None = None
    stopped_in: Int[Leaf, " lanes"] | None = None


class RecordFlags(NamedTuple):
    """Which optional parts a state and its readings have. A part that is not asked for is not compiled.

    Attributes:
        plan: Whether to keep the bounds and the policy at every step and state.
        epsilons: The number of accuracies in `Thresholds`.
        counts: Whether readings hold the agent's counts.
        stops: Whether runs stop once their certificate is at most `Tables.stop_at`.
    """

    plan: bool = False
    epsilons: int = 0
    episode_regret: bool = False
    switches: bool = False
    counts_by_step: bool = False
    reports: bool = False
    counts: bool = False
    certificate: bool = False
    simple_regret: bool = False
    stops: bool = False


class Stored(NamedTuple, Generic[Leaf]):
    """What a count-based agent keeps beside its counts. A part that it does not ask for is None.

    Attributes:
        frozen: Each pair's counts when their total last reached a power of two.
        recent: The part of `frozen` that was added after the power of two before.
        action_values: The least upper bound that each pair has had at each step.
        state_values: The tightest bounds that a visit has given each step and state.
    """

    frozen: Counts[Leaf] | None = None
    recent: Counts[Leaf] | None = None
    action_values: Float[Leaf, "horizon states actions lanes"] | None = None
    state_values: Bracket[Leaf] | None = None


class Runs(NamedTuple, Generic[Leaf]):
    """The state of a tile of runs.

    Attributes:
        memory: A general agent's own memory.
        first: The last plan's bounds at the first step.
        plan: The last plan's bounds and policy at every step, if they are recorded.
    """

    counts: Counts[Leaf]
    memory: Any
    totals: RegretTotals[Leaf]
    first: Bracket[Leaf]
    plan: tuple[Bracket[Leaf], Leaf] | None
    failure: Failure[Leaf]
    records: Records[Leaf]
    stored: Stored[Leaf] | None = None


class State(NamedTuple):
    """The state of a batch. Exact runs share one episode counter. Leaping runs have one each, and count their plans."""

    episode: Any
    runs: Runs
    plans: Int[Array, " lanes"] | None = None

    def part(self, tiles: slice) -> "State":
        """Select some of the tiles."""
        return jax.tree.map(lambda array: array[tiles] if array.ndim else array, self)


class Reading(NamedTuple, Generic[Leaf]):
    """Everything that a result needs of a tile after `episode` episodes.

    `bounds` are those on the start value. The other fields are parts of the state, under the same names.
    """

    episode: Int[Leaf, " lanes"]
    bounds: Bracket[Leaf]
    plans: Int[Leaf, " lanes"] | None
    totals: RegretTotals[Leaf]
    counts: Counts[Leaf] | None
    plan: tuple[Bracket[Leaf], Leaf] | None
    records: Records[Leaf]


def observe(runs: Runs[Leaf], episode: Any, bounds: Bracket[Any], plans: Leaf | None, *, counts: bool) -> Reading[Leaf]:
    """Select the parts of a state that are recorded at a checkpoint. Nothing is copied."""
    records = runs.records._replace(policy=None)
    return Reading(episode, bounds, plans, runs.totals, runs.counts if counts else None, runs.plan, records)


def counts_per_step(agent: Agent, shape: Shape) -> bool:
    """Tell whether each step has counts of its own."""
    return shape.stage_dependent or (isinstance(agent, CountAgent) and agent.per_step)


def stores_anything(agent: Agent) -> bool:
    """Tell whether the agent's runs have a `Stored`."""
    return isinstance(agent, CountAgent) and bool(agent.refresh_on_doubling or agent.stores)


def stored_bytes(agent: Agent, shape: Shape) -> int:
    """Return about the size, in 32 bits, of one run's `Stored` and of a working copy."""
    if not isinstance(agent, CountAgent):
        return 0
    counts = 6 * shape.entries * (shape.horizon if counts_per_step(agent, shape) else 1)
    bounds = shape.horizon * shape.states * max(shape.actions, 2)
    return 8 * ((counts if agent.refresh_on_doubling else 0) + (bounds if agent.stores else 0))


def blank_state(
    batch: Batch,
    shape: Shape,
    mode: Mode,
    flags: RecordFlags,
    reports: Mapping[str, tuple[int, ...]],
    *,
    is_random: bool,
    per_step: bool = False,
) -> State:
    """Make the state before the first episode, on the host. The caller adds a general agent's memory."""
    floats, whole = (functools.partial(batch.zeros, dtype) for dtype in (mode.floats, mode.whole_numbers))
    table, law = (shape.horizon, shape.states), LAWS[shape.reward_noise]
    lists = shape.lists

    def counts(*steps: int, tallies: int = law.tallies) -> Counts:
        if (size := math.prod((*steps, *lists, batch.constants.lanes))) >= 2**31:  # they are indexed in int32
            raise checks.InputError(f"a tile needs {size:,} counts, past 2^31; use a smaller model or pooled counts")
        tallied = lists if law.by_outcome else (shape.states, shape.actions)
        return Counts(whole(*steps, *lists), tuple(whole(*steps, *tallied) for _ in range(tallies)))

    def policy() -> Array:
        return floats(*table, shape.actions) if is_random else batch.zeros(np.int32, *table)

    records = Records(
        thresholds=Thresholds(whole(flags.epsilons), whole(flags.epsilons)) if flags.epsilons else None,
        regret=floats() if flags.episode_regret else None,
        switches=whole() if flags.switches else None,
        policy=policy() if flags.switches else None,
        by_step=counts(shape.horizon, tallies=0 if mode.leaps else law.tallies) if flags.counts_by_step else None,
        reports={name: floats(*size) for name, size in reports.items()} or None,
        certificate=floats() if flags.certificate else None,
        simple_regret=floats() if flags.simple_regret else None,
        stopped_in=whole() if flags.stops else None,
    )
    agent, stored = batch.constants.agent, Stored()
    steps = [shape.horizon] if per_step or counts_per_step(agent, shape) else []
    if isinstance(agent, CountAgent):
        if agent.refresh_on_doubling:
            stored = stored._replace(frozen=counts(*steps), recent=counts(*steps))
        if agent.stores == "action_values":
            stored = stored._replace(action_values=floats(*table, shape.actions) + np.inf)
        if agent.stores == "state_values":
            stored = stored._replace(state_values=Bracket(floats(*table) - np.inf, floats(*table) + np.inf))
    runs = Runs(
        counts=counts(*steps),
        memory=None,
        totals=RegretTotals(floats(), floats(), whole(), whole(), floats()),
        first=Bracket(floats(shape.states), floats(shape.states)),
        plan=(Bracket(floats(*table), floats(*table)), policy()) if flags.plan else None,
        failure=Failure(batch.zeros(np.int32), whole()),
        records=records,
        stored=stored if stores_anything(agent) else None,
    )
    return State(whole(), runs, batch.zeros(np.int64)) if mode.leaps else State(mode.whole_numbers(0), runs)


def to_numpy(tree: Any) -> list[np.ndarray]:
    """Return the leaves as NumPy arrays. An agent's memory may hold random keys, which NumPy cannot."""
    return [np.array(jax.random.key_data(leaf) if checks.is_key(leaf) else leaf) for leaf in jax.tree.leaves(tree)]


def from_numpy(leaves: list[np.ndarray], like: Any) -> Any:
    """Undo `to_numpy`, given another tree of the same form."""

    def restore(stored: np.ndarray, leaf: Any) -> Any:
        if checks.is_key(leaf):
            return jax.random.wrap_key_data(jnp.asarray(stored), impl=jax.random.key_impl(leaf))
        return stored.view(leaf.dtype).copy()  # a file forgets types such as bfloat16

    return jax.tree.map(restore, jax.tree.unflatten(jax.tree.structure(like), leaves), like)

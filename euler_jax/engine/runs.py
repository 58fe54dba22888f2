"""What a tile of runs is given, what it carries from plan to plan, and what is read from it at a checkpoint."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from euler_jax.agents import Agent, Bracket, CountAgent, GeneralAgent, Setting
from euler_jax.engine import general
from euler_jax.engine.counts import Counts
from euler_jax.engine.lanes import total
from euler_jax.engine.noise import Stream
from euler_jax.engine.planner import backward_step
from euler_jax.engine.survey import Survey, survey
from euler_jax.engine.tables import Tables


class Tile(NamedTuple):
    """The constants of a tile. The agent's numbers are arrays over the lanes, so one tile can hold a whole grid."""

    agent: Agent
    tables: Tables
    keys: UInt32[Array, "streams 2 lanes"]
    planned_episodes: Float[Array, ""]
    tolerance: Float[Array, ""] | None  # of a leap

    @property
    def lanes(self) -> int:
        return self.keys.shape[-1]

    def setting(self, episode: Array) -> Setting:
        horizon, states, actions, _ = self.tables.gaps.shape
        return Setting(
            states=states, actions=actions, horizon=horizon, planned_episodes=self.planned_episodes, episode=episode
        )

    def plan(self, counts: Counts, memory: Any, episode: Array, *, keep_bounds: bool, unroll: int = 1) -> Survey:
        """Have the agent plan an episode, and score the plan."""
        agent, setting, key = self.agent, self.setting(episode), self.keys[Stream.AGENT]
        if isinstance(agent, CountAgent):
            plan_step = backward_step(agent, counts.evidence(self.tables), setting, key)
        else:
            assert isinstance(agent, GeneralAgent)
            plan_step = general.plan_step(agent, memory, setting, key)
        return survey(plan_step, self.tables, self.lanes, keep_bounds=keep_bounds, unroll=unroll)


def over_tiles(function: Callable[..., Any], batch: Tile, *rest: Any) -> Any:
    """`vmap` over the tiles of a batch. A lone tile goes without, since a batch axis slows every lookup."""
    if len(batch.keys) > 1:
        return jax.vmap(function)(batch, *rest)
    return jax.tree.map(lambda leaf: leaf[None], function(*jax.tree.map(lambda leaf: leaf[0], (batch, *rest))))


class Ledger(NamedTuple):
    """Running totals over episodes. Regret is `regret + regret_error`: two floats, for twice the digits."""

    regret: Float[Array, " lanes"]
    regret_error: Float[Array, " lanes"]
    violations: Int[Array, " lanes"]
    first_violation: Int[Array, " lanes"]
    worst_violation: Float[Array, " lanes"]

    @classmethod
    def empty(cls, lanes: int, floats: Any, integers: Any) -> "Ledger":
        return cls(*(jnp.zeros(lanes, dtype) for dtype in (floats, floats, integers, integers, floats)))

    def add(self, regret: Array, violation: Array, episode: Array, episodes: Array | int = 1) -> "Ledger":
        """Enter a plan that was played in `episodes` episodes, from number `episode` on."""
        rounded, error = _two_sum(self.regret, regret)
        rounded, error = _two_sum(rounded, error + self.regret_error)
        broken = violation > 0
        return Ledger(
            regret=rounded,
            regret_error=error,
            violations=jnp.where(broken, self.violations + episodes, self.violations),
            first_violation=jnp.where(broken & (self.violations == 0), episode, self.first_violation),
            worst_violation=jnp.maximum(self.worst_violation, violation),
        )


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum and, exactly, what rounding took from it (Knuth)."""
    rounded = a + b
    from_b = rounded - a
    return rounded, (a - (rounded - from_b)) + (b - from_b)


class Runs(NamedTuple):
    """The state of a tile. `first` and `plan` are of the last plan played; `plan` is kept only to be recorded."""

    counts: Counts
    memory: Any
    ledger: Ledger
    first: Bracket
    plan: tuple[Bracket, Array] | None

    @classmethod
    def fresh(cls, tile: Tile, whole_numbers: Any, *, keep_plan: bool) -> "Runs":
        """The state before the first episode."""
        agent, episode = tile.agent, jnp.ones((), whole_numbers)
        per_step = isinstance(agent, CountAgent) and agent.per_step
        counts = Counts.empty(tile.tables, tile.lanes, whole_numbers, per_step=per_step)
        memory = general.start(agent, tile.setting(episode), tile.lanes) if isinstance(agent, GeneralAgent) else None
        shapes = jax.eval_shape(lambda: tile.plan(counts, memory, episode, keep_bounds=keep_plan))
        blank = jax.tree.map(jnp.zeros_like, shapes)
        ledger = Ledger.empty(tile.lanes, blank.regret.dtype, whole_numbers)
        return cls(counts, memory, ledger, blank.first, (blank.bounds, blank.policy) if keep_plan else None)


class Reading(NamedTuple):
    """A tile's totals after `episode` episodes, and the bounds on the start value from the last plan played."""

    episode: Int[Array, " lanes"]
    ledger: Ledger
    bounds: Bracket
    plans: Int[Array, " lanes"] | None = None


def at_start(bounds: Bracket, tables: Tables) -> Bracket:
    """Bounds at the first step, averaged over the start distribution."""
    return Bracket(*(total(jnp.multiply, bound, tables.start) for bound in bounds))

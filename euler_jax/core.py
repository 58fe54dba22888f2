"""One episode as a pure function, for use inside your own `jit`, `scan` and `vmap`.

It is the code that the JAX backend of `simulate` runs, so a seed plays the same episodes until rounding breaks a tie.
"""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jaxtyping import Array, Float, Int, UInt32

from euler_jax import checks
from euler_jax.agents import Agent, CountAgent, GeneralAgent
from euler_jax.checks import InputError
from euler_jax.engine import faults, noise
from euler_jax.engine.devices import pinned_settings
from euler_jax.engine.scan import exact, general
from euler_jax.engine.scan.backward import at_start
from euler_jax.engine.scan.flows import subkey
from euler_jax.engine.scan.lanes import pick
from euler_jax.engine.scan.rollout import trajectory
from euler_jax.engine.state import EXACT, Batch, RecordFlags, Runs, Tile, blank_state
from euler_jax.engine.tables import Shape, Tables, tabulate
from euler_jax.mdp import MDP
from euler_jax.mdp.model import require_mdp

__all__ = ["Info", "Model", "State", "init", "step"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Model:
    """An MDP as a pytree of arrays."""

    _tables: Tables
    _key: UInt32[Array, "2"]
    _low: Float[Array, ""]
    _span: Float[Array, ""]
    _shape: Shape = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, mdp: MDP) -> "Model":
        require_mdp("Model.of", mdp)
        return cls._padded(mdp, Shape.of(mdp))

    @classmethod
    def stack(cls, mdps: Iterable[MDP]) -> "Model":
        """Models of one size and kind, on a leading axis for `vmap`. Their outcome lists may differ in length."""
        listed = list(mdps) if isinstance(mdps, Iterable) else []
        if not listed:
            raise InputError(f"Model.stack got {mdps!r:.60}; it needs a list of one or more MDPs")
        for mdp in listed:
            require_mdp("Model.stack", mdp)
        shapes = list(map(Shape.of, listed))
        common = shapes[0]._replace(outcomes=max(shape.outcomes for shape in shapes))
        for mdp, shape in zip(listed, shapes, strict=True):
            for name, own, first in zip(Shape._fields, shape._replace(outcomes=common.outcomes), common, strict=True):
                if own != first:
                    raise InputError(
                        f"{mdp.label} has {name} = {own}, and {listed[0].label} has {first}; stack only like models"
                    )
        return jax.tree.map(lambda *each: np.stack(each), *(cls._padded(mdp, common) for mdp in listed))

    @classmethod
    def _padded(cls, mdp: MDP, shape: Shape) -> "Model":
        low, span = np.float32([mdp.reward_range.low, mdp.reward_range.span])  # type: ignore[misc]
        return cls(tabulate(mdp, EXACT.floats, shape=shape)[0], mdp.instance_key, low, span, shape)  # type: ignore


class State(NamedTuple):
    """One run between episodes, as plain arrays. `episode` counts those played. The rest is the engine's own."""

    episode: Int[Array, ""]
    planned_episodes: Float[Array, ""]
    keys: UInt32[Array, "streams 2"]
    runs: Any


class Info(NamedTuple):
    """One episode, in the model's own units.

    Attributes:
        regret: That of this episode's policy. Nothing can be raised under `jit`, so it is NaN from the first plan
            that `simulate` would refuse, and once the counts could overflow.
        policy: Actions [horizon, states], or for a random policy their probabilities [horizon, states, actions].
        upper, lower: The bounds on the optimal start value; NaN where the agent keeps none.
    """

    regret: Float[Array, ""]
    policy: Array
    upper: Float[Array, ""]
    lower: Float[Array, ""]
    states: Int[Array, " horizon+1"]
    actions: Int[Array, " horizon"]
    rewards: Float[Array, " horizon"]


def init(agent: Agent, model: Model, seed: Int[Array, ""] | int, *, planned_episodes: Array | int | float) -> State:
    """The state before the first episode. `seed` is an integer, and `planned_episodes` the K that the agent is told."""
    _check(agent, model)
    if not isinstance(planned_episodes, Tracer):
        planned_episodes = float(checks.whole("planned_episodes", planned_episodes, most=10**18))
    words = _words(seed)
    with pinned_settings(x64=False), faults.tracing(agent):
        keys = jnp.asarray(noise.stream_keys(jnp.asarray(model._key), *words, subkey))
        planned, shape = jnp.asarray(planned_episodes, EXACT.floats), model._shape
        tile = Tile(agent, model._tables, keys[..., None], planned, None)
        runs = blank_state(Batch(tile, np.zeros((1, 1), int)), shape, EXACT, RecordFlags(), {}, is_random=False).runs
        runs = jax.tree.map(lambda array: jnp.asarray(array[0, ..., 0]), runs)
        if isinstance(agent, GeneralAgent):
            setting = dataclasses.replace(shape.setting(), planned_episodes=planned, mask=_mask(model))
            runs = runs._replace(memory=general.first_memory(_numbers(agent), setting))
        return State(jnp.int32(0), planned, keys, runs)


def step(agent: Agent, model: Model, state: State) -> tuple[State, Info]:
    """Plan, score, play and count one episode."""
    _check(agent, model)
    if not isinstance(state, State) or np.ndim(state.episode):
        raise InputError("state must be one run's, from core.init or core.step; use jax.vmap for several")
    if (found := np.shape(state.runs.counts.outcomes)[-3:]) != model._shape[:3]:
        raise InputError(
            f"state is of a model with (states, actions, outcomes) = {found}; use the model that it began with"
        )
    with pinned_settings(x64=False), faults.tracing(agent):
        episode, agent = jnp.asarray(state.episode) + 1, _numbers(agent)
        shared = agent, model._tables, episode, state.planned_episodes
        own = state.keys, state.runs._replace(memory=None)
        shared, own = jax.tree.map(lambda array: jnp.asarray(array)[..., None], (shared, own))
        memory = jax.tree.map(lambda array: jnp.asarray(array)[None], state.runs.memory)
        played, memory = _in_lanes()(shared, own, memory)
        runs, info = jax.tree.map(lambda array: array[..., 0], played)
        low, span, horizon = model._low, model._span, model._shape.horizon
        sound = (runs.failure.cause == 0) & (episode <= EXACT.most_steps // horizon)
        info = info._replace(
            regret=jnp.where(sound, span * info.regret, jnp.nan),
            upper=span * info.upper + horizon * low,
            lower=span * info.lower + horizon * low,
            rewards=span * info.rewards + low,
        )
        runs = runs._replace(memory=jax.tree.map(lambda array: array[0], memory))
        return state._replace(episode=episode, runs=runs), info


def _in_lanes() -> Any:
    """An episode of a tile. A caller's `vmap` widens the tile, since runs on the last axis are several times as fast.

    `shared` and `own` have their lanes last, and `shared` may have one for all. A memory has its lanes first.
    """

    @jax.custom_batching.custom_vmap
    def play(shared: Any, own: tuple[Array, Runs], memory: Any) -> Any:
        (agent, tables, *numbers), (keys, runs) = shared, own
        episode, planned = (number[0] if len(number) == 1 else number for number in numbers)
        agent = jax.tree.map(lambda number: jnp.broadcast_to(number, keys.shape[-1:]), agent)
        tile = Tile(agent, tables, keys, planned, None)
        runs, plan, path = exact.play_episode(tile, runs._replace(memory=memory), episode)
        lower, upper = at_start(plan.first, tables)
        info = Info(pick(plan.regret, path.start), plan.policy, upper, lower, *trajectory(tables, path))
        return (runs._replace(memory=None), info), runs.memory

    @play.def_vmap
    def widened(size: int, batched: Any, shared: Any, own: Any, memory: Any) -> Any:
        lanes = own[0].shape[-1]

        def merged(array: Array, is_batched: bool, axis: int) -> Array:
            array = array if is_batched else jnp.broadcast_to(array, (size, *array.shape))
            if axis == 0:
                return array.reshape(size * lanes, *array.shape[2:])
            array = jnp.broadcast_to(array, (*array.shape[:-1], lanes))
            return jnp.moveaxis(array, 0, -2).reshape(*array.shape[1:-1], size * lanes)

        def merged_unless_shared(arrays: Any, flags: Any) -> Any:
            if not any(jax.tree.leaves(flags)) and all(array.shape[-1] == 1 for array in jax.tree.leaves(arrays)):
                return arrays
            return jax.tree.map(last, arrays, flags)

        last, first = (functools.partial(merged, axis=axis) for axis in (-1, 0))
        shared = tuple(map(merged_unless_shared, shared, batched[0]))
        with pinned_settings(x64=False):
            played, memory = _in_lanes()(
                shared, jax.tree.map(last, own, batched[1]), jax.tree.map(first, memory, batched[2])
            )
        played = jax.tree.map(lambda array: jnp.moveaxis(array.reshape(*array.shape[:-1], size, lanes), -2, 0), played)
        result = played, jax.tree.map(lambda array: array.reshape(size, lanes, *array.shape[1:]), memory)
        return result, jax.tree.map(lambda _: True, result)

    return play


def _check(agent: Any, model: Any) -> None:
    if not isinstance(agent, CountAgent | GeneralAgent):
        raise InputError(f"agent is {agent!r:.60}; it must be an Agent, such as agents.Euler()")
    if not isinstance(model, Model):
        raise InputError(f"model is {model!r:.60}; make one with core.Model.of(mdp)")
    if np.ndim(model._low):
        raise InputError("model is a stack of several; map over it with jax.vmap")
    if not any(isinstance(number, Tracer) for number in jax.tree.leaves(agent)):
        faults.check_settings(agent, EXACT.floats)


def _words(seed: Any) -> tuple[Any, Any]:
    """A seed's low and high 32 bits."""
    if not isinstance(seed, Tracer):
        return tuple(np.uint32([(whole := checks.whole("seed", seed, least=0, most=2**63 - 1)) % 2**32, whole >> 32]))  # type: ignore
    if seed.shape or not jnp.issubdtype(seed.dtype, jnp.integer):
        raise InputError(f"seed is an array {seed.dtype}{list(seed.shape)}; it must be one integer, not a random key")
    return seed.astype(jnp.uint32), (seed >> 16 >> 16).astype(jnp.uint32)


def _numbers(agent: Any) -> Any:
    return jax.tree.map(lambda number: jnp.asarray(number, EXACT.floats), agent)


def _mask(model: Model) -> Array | None:
    return None if model._tables.available is None else model._tables.available > 0

"""One episode as a pure function, for use inside your own `jit`, `scan` and `vmap`.

It is the code that the JAX backend of `simulate` runs, so a seed plays the same episodes until rounding breaks a tie.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, UInt32

from euler_jax import checks
from euler_jax.agents import Agent, CountAgent, GeneralAgent
from euler_jax.checks import InputError
from euler_jax.engine import faults, noise, probe
from euler_jax.engine.devices import pinned_settings
from euler_jax.engine.scan import traced
from euler_jax.engine.scan.episode import Options, at_start, first_memories, plan_and_score, play_episode
from euler_jax.engine.scan.rollout import trajectory
from euler_jax.engine.scan.vector_ops import gather
from euler_jax.engine.shapes import Part, Shape, by_shape
from euler_jax.engine.state import EXACT, Batch, RecordFlags, Runs, Tile, blank_state
from euler_jax.engine.tables import Tables, tabulate, value_units
from euler_jax.mdp import MDP, MDPBatch
from euler_jax.mdp.batch import stacked
from euler_jax.mdp.settings import LONGEST_HORIZON, RewardRange, States

__all__ = ["Info", "Model", "Plan", "State", "init", "plan", "step"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Model:
    """An MDP as a pytree of arrays. Make one with `Model.of`, `Model.stack` or `Model.from_arrays`.

    Example:
        >>> import euler_jax as ej
        >>> model = ej.core.Model.of(ej.envs.river_swim())
    """

    _tables: Tables
    _key: UInt32[Array, "2"]
    # A rescaled reward r at step t adds _scale[t] r + _least[t] to the return, in the model's own units.
    _scale: Float[Array, " horizon"]
    _least: Float[Array, " horizon"]
    _shape: Shape = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, mdp: MDP | MDPBatch) -> "Model":
        """Convert an MDP.

        Args:
            mdp: Any MDP. A batch gives a stack, as `Model.stack` does.

        Returns:
            The model, on which a seed has the random numbers that it has in `simulate`.

        Example:
            >>> import euler_jax as ej
            >>> model = ej.core.Model.of(ej.envs.river_swim())
        """
        stacked("Model.of", mdp)
        return cls._tabulated(mdp, Shape.of(mdp)) if isinstance(mdp, MDP) else cls.stack(mdp)

    @classmethod
    def stack(cls, mdps: MDPBatch | Iterable[MDP]) -> "Model":
        """Convert models of one size and kind.

        Args:
            mdps: A batch or a list. The models' outcome lists and discounts may differ.

        Returns:
            The models on a leading axis, for `jax.vmap`.

        Example:
            >>> import euler_jax as ej
            >>> models = ej.core.Model.stack(ej.envs.instances("garnet", 3))
        """
        listed = [mdps] if isinstance(mdps, MDPBatch) else list(mdps) if isinstance(mdps, Iterable) else []
        if not listed:
            raise InputError(f"Model.stack got {mdps!r:.60}; it needs a list of one or more MDPs, or an MDPBatch")
        for item in listed:
            stacked("Model.stack", item)
        parts = by_shape(listed)
        shape = _common_shape(parts)
        order = np.concatenate([part.indices for part in parts]).argsort()
        models = (cls._tabulated(part.batch, shape) for part in parts)
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[order], *models)

    @classmethod
    def from_arrays(
        cls,
        transitions: ArrayLike,
        rewards: ArrayLike,
        horizon: int,
        *,
        start: ArrayLike = 0,
        discount: ArrayLike = 1.0,
        reward_range: tuple[float, float] = (0, 1),
        terminal_reward: Any = None,
        reward_noise: str = "none",
    ) -> "Model":
        """Build one model from dense arrays, which may be traced by `jit` or `vmap`.

        The model is solved in float32. Nothing can be raised for a traced array, so if one holds a bad probability,
        reward or discount, every result on the model is NaN. Arrays that are not traced are checked.

        Args:
            transitions: P [S, A, S].
            rewards: The mean rewards, [S, A] or [S, A, S].
            horizon: H, which cannot be traced.
            start: The first state, or its distribution [S].
            discount: The factor on the next step's value.
            reward_range: Bounds on one step's reward. They cannot be traced.
            terminal_reward: [S], paid on the state after the last step. It cannot be traced.
            reward_noise: "none" or "bernoulli".

        Returns:
            The model. Its random numbers follow from its arrays, and are not those of `Model.of`.

        Example:
            >>> import jax
            >>> import euler_jax as ej
            >>> def random_model(key):
            ...     transitions = jax.nn.softmax(jax.random.normal(key, (3, 2, 3)))
            ...     return ej.core.Model.from_arrays(transitions, transitions[..., 0], horizon=4)
            >>> models = jax.jit(jax.vmap(random_model))(jax.random.split(jax.random.key(0), 8))
        """
        horizon = checks.whole("horizon", horizon, most=LONGEST_HORIZON)
        bounds = RewardRange.checked(reward_range)
        checks.choice("reward_noise", reward_noise, ("none", "bernoulli"))
        with pinned_settings(x64=False):
            given = traced.checked(transitions, rewards, start, discount, bounds)
            states, actions, _ = given.transitions.shape
            terminal = np.zeros(states)
            if terminal_reward is not None:
                if any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(terminal_reward)):
                    raise InputError("terminal_reward is traced; it sets the range of the values, so it must be fixed")
                terminal = States(states, None).amounts("terminal_reward", terminal_reward)
            terminal_value = (terminal - terminal.min()) / bounds.span
            discounted = isinstance(discount, Tracer) or bool(np.asarray(discount) < 1 or terminal_value.any())
            shape = Shape(states, actions, states, horizon, reward_noise, 0, False, None, False, discounted)
            shape = shape._replace(extra_range=math.ceil(terminal_value.max()))
            weight = given.discount ** jnp.arange(horizon + 1, dtype=EXACT.floats)
            tables = traced.tabulate(given, jnp.asarray(terminal_value, EXACT.floats), weight, shape)
            least = (bounds.low * weight[:-1]).at[-1].add(float(terminal.min()) * weight[-1])
            scale = jnp.where(given.is_valid, bounds.span * weight[:-1], jnp.nan)
            return cls(tables, traced.instance_key(given), scale, least, shape)

    @classmethod
    def _tabulated(cls, mdp: MDP | MDPBatch, shape: Shape) -> "Model":
        scale, offset = value_units(mdp)
        key = mdp.instance_key if isinstance(mdp, MDP) else mdp.instance_keys
        arrays: Any = key, scale.astype(EXACT.floats), -np.diff(offset, append=0).astype(EXACT.floats)
        return cls(tabulate(mdp, EXACT.floats, shape=shape)[0], *arrays, _shape=shape)

    def _in_own_units(self, bounds: Float[Array, "steps ..."]) -> Array:
        """Convert an agent's bounds at the first steps to the model's own units, as seen from step 0."""
        scale, offset = jnp.asarray(self._scale), lax.cumsum(jnp.asarray(self._least), reverse=True)
        return (scale[: len(bounds)] * bounds.T + offset[: len(bounds)]).T


class State(NamedTuple):
    """One run between episodes, as plain arrays. `episode` counts those played. The rest is the engine's own.

    Example:
        >>> import euler_jax as ej
        >>> agent, model = ej.agents.Euler(), ej.core.Model.of(ej.envs.river_swim(horizon=2))
        >>> float(ej.core.init(agent, model, seed=0, planned_episodes=100).planned_episodes)
        100.0
    """

    episode: Int[Array, ""]
    planned_episodes: Float[Array, ""]
    keys: UInt32[Array, "streams 2"]
    runs: Any


class Info(NamedTuple):
    """One episode, in the model's own units.

    Attributes:
        regret: The regret of this episode's policy, from its first state. Nothing can be raised under `jit`, so it is
            NaN from the first plan that `simulate` would refuse, and once the counts could overflow.
        policy: Actions [horizon, states], or for a random policy their probabilities [horizon, states, actions].
        upper, lower: The bounds on the optimal start value; NaN where the agent keeps none.
        states, actions, rewards: What was played. The rewards include the discount and the terminal reward.
        certificate: The agent's own bound on the error of its recommendation; NaN if it has none.

    Example:
        >>> import jax
        >>> import euler_jax as ej
        >>> agent, model = ej.agents.Euler(), ej.core.Model.of(ej.envs.river_swim(horizon=2))
        >>> _, info = jax.jit(ej.core.step)(agent, model, ej.core.init(agent, model, 0, planned_episodes=100))
        >>> info.states.shape, info.rewards.shape
        ((3,), (2,))
    """

    regret: Float[Array, ""]
    policy: Array
    upper: Float[Array, ""]
    lower: Float[Array, ""]
    states: Int[Array, " horizon+1"]
    actions: Int[Array, " horizon"]
    rewards: Float[Array, " horizon"]
    certificate: Float[Array, ""]


class Plan(NamedTuple):
    """The plan for the next episode, in the model's own units.

    Attributes:
        policy: Actions [horizon, states], or for a random policy their probabilities [horizon, states, actions].
        upper, lower: The bounds on V*, as seen from step 0 like `solve(mdp).values`; NaN where the agent keeps none.
        recommendation: The policy that the agent recommends. Most agents recommend `policy`.
        certificate: The agent's own bound on `simple_regret`; NaN if it has none.
        simple_regret: V* less the exact value of the recommendation, under the start distribution. It is NaN where
            `Info.regret` would be.

    Example:
        >>> import jax
        >>> import euler_jax as ej
        >>> agent, model = ej.agents.Euler(), ej.core.Model.of(ej.envs.river_swim(horizon=2))
        >>> jax.jit(ej.core.plan)(agent, model, ej.core.init(agent, model, 0, planned_episodes=100)).policy.shape
        (2, 6)
    """

    policy: Array
    upper: Float[Array, "horizon states"]
    lower: Float[Array, "horizon states"]
    recommendation: Array
    certificate: Float[Array, ""]
    simple_regret: Float[Array, ""]


def init(agent: Agent, model: Model, seed: Int[Array, ""] | int, *, planned_episodes: Array | int | float) -> State:
    """Start a run.

    Args:
        agent: Any agent. Its float options may be traced.
        model: One model. Map over a stack with `jax.vmap`.
        seed: An integer, not a random key.
        planned_episodes: The K that the agent is told.

    Returns:
        The state before the first episode.

    Example:
        >>> import euler_jax as ej
        >>> model = ej.core.Model.of(ej.envs.river_swim())
        >>> int(ej.core.init(ej.agents.Euler(), model, seed=0, planned_episodes=100).episode)
        0
    """
    _check(agent, model)
    if not isinstance(planned_episodes, Tracer):
        planned_episodes = float(checks.whole("planned_episodes", planned_episodes, most=10**18))
    words, shape = _seed_words(seed), model._shape
    with pinned_settings(x64=False), faults.tracing(agent):
        probe.refuse_host_randomness(agent, shape.setting())
        keys = jnp.asarray(noise.stream_keys(jnp.asarray(model._key), *words, noise.subkey))
        planned = jnp.asarray(planned_episodes, EXACT.floats)
        tile = Tile._make((*_with_a_lane((_as_floats(agent), model._tables, keys)), planned, None))
        runs = blank_state(Batch(tile, np.zeros((1, 1), int)), shape, EXACT, RecordFlags(), {}, is_random=False).runs
        runs = jax.tree.map(lambda array: jnp.asarray(array[0, ..., 0]), runs)
        if isinstance(agent, GeneralAgent):
            runs = runs._replace(memory=jax.tree.map(lambda array: array[0], first_memories(tile, Options.of(shape))))
        return State(jnp.int32(0), planned, keys, runs)


def step(agent: Agent, model: Model, state: State) -> tuple[State, Info]:
    """Plan, score, play and count one episode.

    Args:
        agent: The agent that the run began with.
        model: The model that the run began with.
        state: From `init` or an earlier `step`.

    Returns:
        The next state, and what happened.

    Example:
        >>> import jax
        >>> import euler_jax as ej
        >>> agent, model = ej.agents.Euler(), ej.core.Model.of(ej.envs.river_swim(horizon=2))
        >>> state, info = jax.jit(ej.core.step)(agent, model, ej.core.init(agent, model, 0, planned_episodes=100))
        >>> int(state.episode), float(info.upper)
        (1, 2.0)
    """
    runs, info = _for_one_run(_play, agent, model, state)
    with pinned_settings(x64=False):
        state = state._replace(episode=jnp.asarray(state.episode) + 1, runs=runs)
        scale = jnp.asarray(model._scale)
        return state, info._replace(
            regret=jnp.where(_is_sound(model, runs, state.episode), scale[0] * info.regret, jnp.nan),
            upper=model._in_own_units(info.upper[None])[0],
            lower=model._in_own_units(info.lower[None])[0],
            rewards=scale * info.rewards + model._least,
            certificate=scale[0] * info.certificate,
        )


def plan(agent: Agent, model: Model, state: State) -> Plan:
    """Compute the plan that the next `step` would play, without playing it.

    Args:
        agent: The agent that the run began with.
        model: The model that the run began with. The agent plans from its counts; the model only scores the plan.
        state: From `init` or `step`.

    Returns:
        The policy and the bounds at every step and state, and the agent's recommendation.

    Example:
        >>> import jax
        >>> import euler_jax as ej
        >>> agent, model = ej.agents.Euler(), ej.core.Model.of(ej.envs.river_swim(horizon=2))
        >>> first = jax.jit(ej.core.plan)(agent, model, ej.core.init(agent, model, 0, planned_episodes=100))
        >>> first.upper[:, 0].tolist()  # with no data, the most that the steps left can pay
        [2.0, 1.0]
    """
    runs, planned = _for_one_run(_plan, agent, model, state)
    with pinned_settings(x64=False):
        span = jnp.asarray(model._scale)[0]
        return planned._replace(
            upper=model._in_own_units(planned.upper),
            lower=model._in_own_units(planned.lower),
            certificate=span * planned.certificate,
            simple_regret=jnp.where(_is_sound(model, runs, state.episode + 1), span * planned.simple_regret, jnp.nan),
        )


# From one run to a tile of runs, and back

_OnTile = Callable[[Tile, Runs, Array, Options], tuple[Runs, Any]]


def _play(tile: Tile, runs: Runs, episode: Array, options: Options) -> tuple[Runs, Info]:
    tables = tile.tables
    runs, scored, path = play_episode(tile, runs, episode, options)
    lower, upper = at_start(scored.first, tables)
    states, actions, rewards = trajectory(tables, path)
    if tables.terminal_value is not None and tables.discount is not None:
        rewards = rewards.at[-1].add(tables.discount * gather(tables.terminal_value, states[-1]))
    regret = gather(scored.score.regret, path.start)
    return runs, Info(regret, scored.steps.policy, upper, lower, states, actions, rewards, scored.certificate)


def _plan(tile: Tile, runs: Runs, episode: Array, options: Options) -> tuple[Runs, Plan]:
    scored = plan_and_score(tile, runs, episode, options, keep_all=True)
    bounds, policy, recommended = scored.steps.bounds, scored.steps.policy, scored.steps.recommended
    simple_regret = at_start(scored.score.simple_regret, tile.tables)
    recommendation = policy if recommended is None else recommended
    planned = Plan(policy, bounds.upper, bounds.lower, recommendation, scored.certificate, simple_regret)
    return runs._replace(failure=runs.failure.add(scored.fault, episode)), planned


def _for_one_run(function: _OnTile, agent: Agent, model: Model, state: State) -> tuple[Runs, Any]:
    """Call a function of a tile of runs, for the next episode of one run."""
    _check(agent, model)
    if not isinstance(state, State) or np.ndim(state.episode):
        raise InputError("state must be one run's, from core.init or core.step; use jax.vmap for several")
    if (found := np.shape(state.runs.counts.outcomes)[-3:]) != model._shape.lists:
        raise InputError(
            f"state is of a model whose outcome lists have shape {found}; use the model that it began with"
        )
    with pinned_settings(x64=False), faults.tracing(agent):
        shared = _as_floats(agent), model._tables, jnp.asarray(state.episode) + 1, state.planned_episodes
        own = state.keys, state.runs._replace(memory=None)
        memory = jax.tree.map(lambda array: jnp.asarray(array)[None], state.runs.memory)
        result, memory = _batched_by_lanes(function, Options.of(model._shape))(*_with_a_lane((shared, own)), memory)
        runs, output = jax.tree.map(lambda array: array[..., 0], result)
        return runs._replace(memory=jax.tree.map(lambda array: array[0], memory)), output


def _batched_by_lanes(function: _OnTile, options: Options) -> Any:
    """Wrap a function so that a caller's `vmap` widens the tile, since runs on the last axis are much faster.

    The wrapper's `shared` and `own` have their lanes last, and `shared` may have one lane for all. A memory has its
    lanes first.
    """

    @jax.custom_batching.custom_vmap
    def call(shared: Any, own: tuple[Array, Runs], memory: Any) -> Any:
        (agent, tables, *numbers), (keys, runs) = shared, own
        episode, planned = (number[0] if len(number) == 1 else number for number in numbers)
        agent = jax.tree.map(lambda number: jnp.broadcast_to(number, keys.shape[-1:]), agent)
        runs, output = function(
            Tile(agent, tables, keys, planned, None), runs._replace(memory=memory), episode, options
        )
        return (runs._replace(memory=None), output), runs.memory

    @call.def_vmap
    def widened(size: int, batched: Any, shared: Any, own: Any, memory: Any) -> Any:
        lanes = own[0].shape[-1]

        def merge(array: Array, is_batched: bool, axis: int) -> Array:
            array = array if is_batched else jnp.broadcast_to(array, (size, *array.shape))
            if axis == 0:
                return array.reshape(size * lanes, *array.shape[2:])
            array = jnp.broadcast_to(array, (*array.shape[:-1], lanes))
            return jnp.moveaxis(array, 0, -2).reshape(*array.shape[1:-1], size * lanes)

        def merge_unless_shared(arrays: Any, flags: Any) -> Any:
            if not any(jax.tree.leaves(flags)) and all(array.shape[-1] == 1 for array in jax.tree.leaves(arrays)):
                return arrays
            return jax.tree.map(into_last, arrays, flags)

        into_last, into_first = (functools.partial(merge, axis=axis) for axis in (-1, 0))
        shared = tuple(map(merge_unless_shared, shared, batched[0]))
        with pinned_settings(x64=False):
            result, memory = _batched_by_lanes(function, options)(
                shared, jax.tree.map(into_last, own, batched[1]), jax.tree.map(into_first, memory, batched[2])
            )
        result = jax.tree.map(lambda array: jnp.moveaxis(array.reshape(*array.shape[:-1], size, lanes), -2, 0), result)
        outputs = result, jax.tree.map(lambda array: array.reshape(size, lanes, *array.shape[1:]), memory)
        return outputs, jax.tree.map(lambda _: True, outputs)

    return call


def _with_a_lane(arrays: Any) -> Any:
    return jax.tree.map(lambda array: jnp.asarray(array)[..., None], arrays)


def _as_floats(agent: Any) -> Any:
    return jax.tree.map(lambda number: jnp.asarray(number, EXACT.floats), agent)


def _is_sound(model: Model, runs: Runs, episode: Array) -> Array:
    return (runs.failure.cause == 0) & (episode <= EXACT.most_steps // model._shape.horizon)


def _check(agent: Any, model: Any) -> None:
    if not isinstance(agent, CountAgent | GeneralAgent):
        raise InputError(f"agent is {agent!r:.60}; it must be an Agent, such as agents.Euler()")
    if not isinstance(model, Model):
        raise InputError(f"model is {model!r:.60}; make one with core.Model.of(mdp)")
    if np.ndim(model._key) > 1:
        raise InputError("model is a stack of several; map over it with jax.vmap")
    if not any(isinstance(number, Tracer) for number in jax.tree.leaves(agent)):
        faults.check_settings(agent, EXACT.floats)


def _seed_words(seed: Any) -> tuple[Any, Any]:
    """Return a seed's low and high 32 bits."""
    if not isinstance(seed, Tracer):
        high, low = divmod(checks.whole("seed", seed, least=0, most=2**63 - 1), 2**32)
        return np.uint32(low), np.uint32(high)
    if seed.shape or not jnp.issubdtype(seed.dtype, jnp.integer):
        raise InputError(f"seed is an array {seed.dtype}{list(seed.shape)}; it must be one integer, not a random key")
    return seed.astype(jnp.uint32), (seed >> 16 >> 16).astype(jnp.uint32)


def _common_shape(parts: list[Part]) -> Shape:
    """Return a shape that has room for all these models, or refuse models that are not alike."""
    shapes = [part.shape for part in parts]
    room = {name: max(getattr(shape, name) for shape in shapes) for name in ("outcomes", "discounted", "extra_range")}
    room |= {"rows": 0, "longest": 0}
    if ragged := [shape for shape in shapes if shape.rows]:
        width = max(shape.outcomes for shape in ragged)
        rows = max(shape.rows or shape.states * shape.actions * math.ceil(shape.outcomes / width) for shape in shapes)
        room |= {"outcomes": width, "rows": rows, "longest": max(shape.widest for shape in shapes) + width}
    common = shapes[0]._replace(**room)
    for part in parts:
        for name, own, first in zip(Shape._fields, part.shape._replace(**room), common, strict=True):
            if own != first:
                raise InputError(
                    f"{part.batch.labels[0]} has {name} = {own}, and {parts[0].batch.labels[0]} has {first}; "
                    "stack only like models"
                )
    return common

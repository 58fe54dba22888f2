"""One step of the backward pass of a count-based agent. It sees the evidence, and nothing of the true model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from euler_jax import checks
from euler_jax.agents import Bracket, CountAgent, Moments, Pair, Setting
from euler_jax.agents.protocols import TIE_BREAKS
from euler_jax.engine import noise
from euler_jax.engine.extras import StepExtras, minimum
from euler_jax.engine.lanes import Arrays, fold, is_shared, pick, sums, together

# From the bounds [states, lanes] after a step, and that step's index, to its own bounds and its policy.
PlanStep = Callable[[Bracket, Array], tuple[Bracket, Array]]

_MOST_INLINED = 8  # outcomes of one state, over all its actions, for which LLVM still vectorises a single loop


class Ending(NamedTuple):
    """A `Learner`'s extra successor, number S: the episode is over, and each step left pays `idle_reward`."""

    idle_reward: Float[Array, ""]
    seen: Bool[Array, ""]


class Steps(NamedTuple):
    """The record of an agent that counts per step.

    Attributes:
        tables: Any arrays with a leading axis of steps.
        read: From one step's row of each, that step's evidence.
        arrivals: The episodes that were in each state after each step.
    """

    tables: Any
    read: Callable[[Any], "Evidence"]
    arrivals: Float[Array, "horizon successors lanes"]


class Evidence(NamedTuple):
    """The empirical model of all steps: p_hat as outcome lists, and each pair's statistics [states, actions, lanes]."""

    successor: Int[Array, "states actions outcomes #lanes"]
    frequency: Float[Array, "states actions outcomes lanes"]
    pair: Pair
    steps: Steps | None = None
    ending: Ending | None = None


class _Values(NamedTuple):
    """What one step hands to the step before it."""

    bounds: Bracket
    fewest_visits: Float[Array, " lanes"] | None = None


class _Row(NamedTuple):
    """One step's own counts and noise, for the agents that need them."""

    counted: Any = None
    noise: Array | None = None


def backward_step(agent: CountAgent, evidence: Evidence, setting: Setting, key: UInt32[Array, "2 lanes"]) -> PlanStep:
    """The body of the scan over steps. `key` serves the agent's own draws."""
    by_step, steps = None if agent.pools_steps else evidence.steps, jnp.arange(setting.horizon, dtype=jnp.int32)
    step, dtype = _backup(agent, evidence, setting, key, by_step), evidence.frequency.dtype

    def declared(bounds: Bracket, policy: Array) -> tuple[Bracket, Array]:
        kept = zip(bounds, (agent.has_lower, agent.has_upper), strict=True)
        return Bracket(*(bound if keep else jnp.full_like(bound, jnp.nan) for bound, keep in kept)), policy

    def plain_step(following: Bracket, index: Array) -> tuple[Bracket, Array]:
        values, policy = step(_Values(following), _Row(), index)
        return declared(values.bounds, policy)

    if agent.has_upper and not (by_step or agent.tracks_visits or agent.perturbs):
        return plain_step

    # The caller's scan carries only the declared bounds, so an agent that needs more plans in a scan of its own.
    def row(index: Array) -> _Row:
        counted = jax.tree.map(lambda table: table[index], by_step.tables) if by_step else None
        return _Row(counted, _normals(setting, key, index).astype(dtype) if agent.perturbs else None)

    def own_step(after: tuple[_Values, _Row], index: Array) -> tuple[tuple[_Values, _Row], tuple[Bracket, Array]]:
        values, policy = step(*after, index)
        # Fetched a step ahead: a loop that also slices tables or draws numbers is not vectorised.
        return (values, row(index - 1)), (values.bounds, policy)

    zero = jnp.zeros((setting.states, evidence.frequency.shape[-1]), dtype)
    end = _Values(Bracket(zero, zero), zero[0] + jnp.inf if agent.tracks_visits else None)
    _, plan = lax.scan(own_step, (end, row(steps[-1])), steps, reverse=True)
    return handed_over(declared(*plan))


def handed_over(plan: tuple[Bracket, Array]) -> PlanStep:
    """A plan that was made whole, a step at a time."""
    return lambda following, index: jax.tree.map(lambda table: table[index], plan)


def bracket_of(agent: CountAgent, prepared: Any, following: Moments) -> Bracket:
    values = agent.backup(prepared, following)
    if not isinstance(values, Bracket):
        raise checks.InputError(f"{agent.name}'s backup gave a {type(values).__name__}; return a Bracket")
    return values


def _backup(
    agent: CountAgent, evidence: Evidence, setting: Setting, key: UInt32[Array, "2 lanes"], by_step: Steps | None
) -> Callable[[_Values, _Row, Array], tuple[_Values, Array]]:
    once = None if by_step else agent.prepare(evidence.pair, setting)
    checks.choice("tie_break", agent.tie_break, TIE_BREAKS)

    def step(after: _Values, row: _Row, index: Array) -> tuple[_Values, Array]:
        steps_left = (setting.horizon - index).astype(evidence.frequency.dtype)
        now = by_step.read(row.counted) if by_step else evidence
        following = after.bounds if agent.has_lower else Bracket.up_to(after.bounds.upper)
        candidates = following.upper
        if evidence.ending is not None:
            ended = jnp.full((1, 1), evidence.ending.idle_reward * (steps_left - 1))  # known, so it has no bonus
            candidates = jnp.concatenate([candidates, jnp.where(evidence.ending.seen, ended, candidates[:1])])
            following = Bracket(*(jnp.concatenate([bound, ended]) for bound in following))
        extras = StepExtras(
            successor=now.successor,
            frequency=now.frequency,
            following=following,
            candidates=candidates,
            arrivals=evidence.steps.arrivals[index] if evidence.steps else None,
            fewest=after.fewest_visits,
            normal=row.noise,
        )
        prepared = agent.prepare(now.pair, setting) if by_step else once
        values = bracket_of(agent, prepared, _moments(now, following, steps_left, extras))
        values = Bracket(*(jnp.broadcast_to(bound, now.pair.visits.shape).astype(steps_left.dtype) for bound in values))
        limits = agent.limits(steps_left, setting)
        if agent.tie_break == "shared":
            bounds, policy = _share(values, *limits)
        else:
            bounds, policy = _choose(agent.tie_break, values, *limits, lambda: _draws(setting, key, index))
        if agent.exploration is None and after.fewest_visits is None:
            return _Values(bounds), policy

        actions = jnp.arange(setting.actions, dtype=jnp.int32)[:, None]
        chances = policy if agent.tie_break == "shared" else (policy[:, None] == actions).astype(steps_left.dtype)
        fewest = after.fewest_visits
        if fewest is not None:
            fewest = jnp.minimum(fewest, minimum(minimum(jnp.where(chances > 0, now.pair.visits, jnp.inf))))
        if agent.exploration is not None:
            policy = (1 - agent.exploration) * chances + agent.exploration / setting.actions
        return _Values(bounds, fewest), policy

    return step


def _choose(
    tie_break: str, values: Bracket, floor: Array | float, cap: Array | float, draws: Callable[[], Array]
) -> tuple[Bracket, Int[Array, "states lanes"]]:
    """Each state's bounds and its one best action."""
    actions = values.upper.shape[1]
    score = values.upper if tie_break == "unclipped" else jnp.minimum(values.upper, cap)
    rank = lax.broadcasted_iota(jnp.int32, score.shape, 1)
    if tie_break == "random":  # random multiples of the number of actions order them at random
        rank += (draws() >> actions.bit_length()).astype(jnp.int32) * actions
    score, rank, lower = fold(_better, (-jnp.inf, 2**31 - 1, 0), (score, rank, values.lower))
    action = rank % actions if tie_break == "random" else rank
    return Bracket(jnp.clip(lower, floor, cap), jnp.clip(score, floor, cap)), action


def _share(
    values: Bracket, floor: Array | float, cap: Array | float
) -> tuple[Bracket, Float[Array, "states actions lanes"]]:
    """Each state's bounds, and equal chances for all its best actions."""
    lower, upper = (jnp.clip(bound, floor, cap) for bound in values)
    # One reduction gathers the tied actions as bits. Comparing with the maximum afterwards would not do: XLA may work
    # the values out twice, and round them differently.
    word, bit = np.divmod(np.arange(upper.shape[1], dtype=np.uint32), 32)
    masks = [np.where(word == each, 1 << bit, 0)[:, None] for each in range(word[-1] + 1)]

    def pool(one: Arrays, other: Arrays) -> Arrays:
        best = lax.max(one[0], other[0])
        kept = ([jnp.where(side[0] == best, part, jnp.zeros_like(part)) for part in side[1:]] for side in (one, other))
        return best, *map(lax.add, *kept)

    parts = upper, jnp.ones_like(upper), lower, *map(jnp.asarray, masks)
    best, count, lower, *words = fold(pool, (-jnp.inf, *[0] * (len(parts) - 1)), parts)
    tied = (jnp.stack(words, axis=1).repeat(32, axis=1)[:, : len(bit)] >> bit[:, None]) & 1
    return Bracket(lower / count, best), jnp.where(tied == 1, 1 / count[:, None], 0)


def _moments(evidence: Evidence, following: Bracket, steps_left: Array, extras: StepExtras) -> Moments:
    """Variances take a second pass, about the mean: E[x^2] - E[x]^2 cancels to noise in float32."""
    _, actions, outcomes, _ = evidence.frequency.shape
    inline = actions * outcomes <= _MOST_INLINED

    if is_shared(evidence.successor):
        # Each pass looks up the bounds as it goes. `abs` changes nothing, but keeps XLA from storing one shared lookup.
        sources = evidence.successor, evidence.successor if inline else jnp.abs(evidence.successor)

        def bounds(successor: Array) -> Arrays:
            return tuple(pick(bound, successor) for bound in following)

    else:
        # With an instance in each lane every lookup is dear, so one fetches both bounds for both passes.
        sources = (pick(lax.complex(*following), evidence.successor),) * 2

        def bounds(successor: Array) -> Arrays:
            return successor.real, successor.imag

    def first_pass(weight: Array, source: Array) -> Arrays:
        lower, upper = bounds(source)
        return weight * lower, weight * upper, weight * (upper - lower) ** 2

    def second_pass(weight: Array, source: Array, *means: Array) -> Arrays:
        return tuple(weight * (bound - mean) ** 2 for bound, mean in zip(bounds(source), means, strict=True))

    lower_mean, upper_mean, spread = sums(3, first_pass, evidence.frequency, sources[0], inline=inline)
    means = lower_mean[:, :, None], upper_mean[:, :, None]
    lower_variance, upper_variance = sums(2, second_pass, evidence.frequency, sources[1], *means, inline=inline)
    return Moments(
        upper_mean=upper_mean,
        upper_variance=upper_variance,
        lower_mean=lower_mean,
        lower_variance=lower_variance,
        distance=jnp.sqrt(spread),
        steps_left=steps_left,
        extras=extras,
    )


def _better(one: Arrays, other: Arrays) -> Arrays:
    """Of two actions, each (score, rank, lower bound), the one with the higher score, or else the lower rank."""
    wins = (other[0] > one[0]) | ((other[0] == one[0]) & (other[1] < one[1]))
    return tuple(lax.select(wins, b, a) for a, b in zip(one, other, strict=True))


def _draws(setting: Setting, key: UInt32[Array, "2 lanes"], index: Array) -> UInt32[Array, "states actions lanes"]:
    """A draw for each pair at this step, to break ties."""
    pairs = setting.states * setting.actions
    position = index * pairs + jnp.arange(pairs, dtype=jnp.int32).reshape(setting.states, setting.actions)
    return noise.draws(key, setting.episode, position)[0]


def _normals(setting: Setting, key: UInt32[Array, "2 lanes"], index: Array) -> Float[Array, "states actions lanes"]:
    """A normal draw for each pair at this step. The first of each two that a counter gives go to the first pairs."""
    pairs = setting.states * setting.actions
    counters = noise.normal_counters(pairs)
    position = noise.NORMALS + (index * counters + jnp.arange(counters, dtype=jnp.int32)).astype(jnp.uint32)
    both = together(noise.normals(*together(noise.words(key, setting.episode, position))))
    return jnp.concatenate(both)[:pairs].reshape(setting.states, setting.actions, -1)

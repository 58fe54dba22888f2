"""One step of the backward pass of a count-based agent. It sees the evidence, and nothing of the true model."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from euler_jax import checks
from euler_jax.agents import Bracket, CountAgent, Moments, Pair, Setting
from euler_jax.agents.protocols import TIE_BREAKS
from euler_jax.engine import noise
from euler_jax.engine.lanes import Arrays, fold, is_shared, pick, sums

# From the bounds [states, lanes] after a step, and that step's index, to its own bounds and its policy.
PlanStep = Callable[[Bracket, Array], tuple[Bracket, Array]]

_MOST_INLINED = 8  # outcomes of one state, over all its actions, for which LLVM still vectorises a single loop


class Evidence(NamedTuple):
    """The empirical model: p_hat as outcome lists, and each pair's statistics [states, actions, lanes].

    For an agent that counts per step, all but `successor` have a leading axis of steps.
    """

    successor: Int[Array, "states actions outcomes #lanes"]
    frequency: Float[Array, "*horizon states actions outcomes lanes"]
    pair: Pair

    def at(self, index: Array) -> "Evidence":
        """One step's evidence, from that of all steps."""
        pair = Pair(**{name: table[index] for name, table in vars(self.pair).items()})
        return Evidence(self.successor, self.frequency[index], pair)


def backward_step(agent: CountAgent, evidence: Evidence, setting: Setting, key: UInt32[Array, "2 lanes"]) -> PlanStep:
    """The body of the scan over steps. `key` serves random ties."""
    pooled = None if agent.per_step else agent.prepare(evidence.pair, setting)
    tie_break = checks.choice("tie_break", agent.tie_break, TIE_BREAKS)

    def step(following: Bracket, index: Array) -> tuple[Bracket, Array]:
        steps_left = (setting.horizon - index).astype(evidence.frequency.dtype)
        now = evidence.at(index) if agent.per_step else evidence
        prepared = agent.prepare(now.pair, setting) if agent.per_step else pooled
        lower, upper = agent.backup(prepared, _moments(now, following, steps_left))
        score = upper if tie_break == "unclipped" else jnp.minimum(upper, steps_left)
        rank = lax.broadcasted_iota(jnp.int32, now.pair.visits.shape, 1)
        if tie_break == "random":
            rank += _shuffle(setting, key, index)
        score, rank, lower = fold(_better, (-jnp.inf, 2**31 - 1, 0), (score, rank, lower))
        action = rank % setting.actions if tie_break == "random" else rank
        bounds = Bracket(jnp.clip(lower, 0, steps_left), jnp.clip(score, 0, steps_left))
        if agent.exploration is None:
            return bounds, action
        greedy = jax.nn.one_hot(action, setting.actions, dtype=score.dtype, axis=1)
        return bounds, (1 - agent.exploration) * greedy + agent.exploration / setting.actions

    return step


def _moments(evidence: Evidence, following: Bracket, steps_left: Array) -> Moments:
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
    )


def _better(one: Arrays, other: Arrays) -> Arrays:
    """Of two actions, each (score, rank, lower bound), the one with the higher score, or else the lower rank."""
    wins = (other[0] > one[0]) | ((other[0] == one[0]) & (other[1] < one[1]))
    return tuple(lax.select(wins, b, a) for a, b in zip(one, other, strict=True))


def _shuffle(setting: Setting, key: UInt32[Array, "2 lanes"], index: Array) -> Int[Array, "states actions lanes"]:
    """Random multiples of the number of actions. Added to the actions, they order them at random."""
    pairs = setting.states * setting.actions
    position = index * pairs + jnp.arange(pairs, dtype=jnp.int32).reshape(setting.states, setting.actions)
    draw, _ = noise.draws(key, setting.episode, position)
    return (draw >> setting.actions.bit_length()).astype(jnp.int32) * setting.actions

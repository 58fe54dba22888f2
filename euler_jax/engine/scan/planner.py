"""Planning by backward induction: Algorithm 1 of Zanette and Brunskill (2019), as one `lax.scan` over steps.

The last axis of every array holds independent runs. The planner sees nothing of the true model.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt32

from euler_jax.agents import Backup, Bracket, CountAgent, Moments, Setting
from euler_jax.engine import noise, rules
from euler_jax.engine.faults import Cause
from euler_jax.engine.scan.choice import action_probabilities, best_action, share_ties
from euler_jax.engine.scan.estimates import Estimates, StepExtras, successor_moments
from euler_jax.engine.scan.vector_ops import in_one_loop, maximum, minimum
from euler_jax.engine.state import Stored


class Values(NamedTuple):
    """The state values that one step hands to the step before it. Each is [states, lanes], but for the last field."""

    bounds: Bracket
    carried: dict[str, Array] | None
    fewest_visits: Float[Array, " lanes"] | None = None


class Step(NamedTuple):
    """One step of a plan. A `Scorer` puts None for the parts that it does not keep.

    Attributes:
        bounds: The bounds on V* that the agent claims, with NaN for one that it does not keep.
        policy: Actions [states, lanes], or their probabilities [states, actions, lanes].
        fault: For each state, a `Cause` if the plan is unsound there, and otherwise 0.
        recommended: The actions that the agent recommends, or None if it recommends its policy.
        stored: The bounds to be stored for the next episode. State values are stored only where this episode goes.
    """

    bounds: Bracket
    policy: Array
    fault: Int[Array, "states lanes"]
    recommended: Int[Array, "states lanes"] | None = None
    reports: dict[str, Array] | None = None
    stored: Stored | None = None


class Scorer(Protocol):
    """What follows a plan backward while it is made, to evaluate it in the true model."""

    def start(self) -> Any:
        """Return the score after the last step."""
        ...

    def add(self, score: Any, step: Step, t: Array) -> tuple[Any, Step]:
        """Return the score from step t on, and the parts of the step that are to be kept."""
        ...


def plan(planner: "Planner", scorer: Scorer | None = None, unroll: int = 1) -> tuple[Values, Step, Any]:
    """Plan one episode of a count-based agent (Algorithm 1, lines 3 to 15).

    Returns:
        The values at the first step, the plan with a leading axis of steps, and its score.
    """

    def step(following: Values, t: Array) -> tuple[Values, Step]:
        inputs = planner.inputs_at(t)  # p_hat, r_hat and the counts that step t uses
        prepared = planner.prepare(inputs)  # the bonus terms that depend on those alone
        moments = planner.moments(following, inputs)  # means and variances of the next bounds under p_hat
        backup = rules.backup_of(planner.agent, prepared, moments)  # upper and lower action values
        values, chosen = planner.choose(backup, following, inputs)  # the greedy action, and its clipped values
        return values, chosen._replace(reports=planner.report(prepared, moments))

    return backward_scan(step, planner.terminal_values(), planner.horizon, scorer, unroll)


def backward_scan(
    step: Callable[[Values, Array], tuple[Values, Step]],
    terminal: Values,
    horizon: int,
    scorer: Scorer | None,
    unroll: int = 1,
) -> tuple[Values, Step, Any]:
    """Call `step` for t = H - 1, ..., 0, and score each step as soon as it is planned."""

    def body(carry: tuple[Values, Any], t: Array) -> tuple[tuple[Values, Any], Step]:
        following, score = carry
        values, planned = step(following, t)
        score, kept = scorer.add(score, planned, t) if scorer else (None, planned)
        return (values, score), kept

    last = terminal, scorer.start() if scorer else None
    (first, score), steps = lax.scan(body, last, jnp.arange(horizon, dtype=jnp.int32), reverse=True, unroll=unroll)
    return first, steps, score


class Termination(NamedTuple):
    """A `Learner`'s extra successor, number S, which stands for "the episode is over".

    Attributes:
        value: Its exact value after each step, before the discount.
        seen: Whether any episode has terminated.
    """

    value: Float[Array, " horizon"]
    seen: Bool[Array, ""]


class Knowledge(NamedTuple):
    """What a count-based agent plans from: its estimates, and what it was told in advance.

    Attributes:
        arrivals: For an agent that counts per step, the episodes that were in each state after each step.
        end_value, value_range, terminal_value: As in `Tables`.
        stored: The bounds that the agent has kept from earlier episodes.
    """

    estimates: Estimates
    arrivals: Float[Array, "horizon successors lanes"] | None = None
    end_value: Float[Array, "horizon states #lanes"] | None = None
    value_range: Float[Array, "horizon #lanes"] | None = None
    terminal_value: Float[Array, "states #lanes"] | None = None
    termination: Termination | None = None
    stored: Stored = Stored()


class StepInputs(NamedTuple):
    """What step t plans from, beside the next step's values. A field is None if it does not apply."""

    t: Array
    steps_left: Array
    estimates: Estimates
    mask: Bool[Array, "states actions #lanes"] | None
    arrivals: Float[Array, "successors lanes"] | None
    end_value: Float[Array, "states #lanes"] | None
    normal: Float[Array, "states actions lanes"] | None
    stored: Stored


class Planner:
    """The parts of one step of `plan`, for one agent in one episode.

    Args:
        agent: The agent, whose numbers may differ by lane.
        knowledge: What it plans from.
        setting: What it knows in advance. The arrays that come from the model have an axis of lanes.
        key: The key of its own random draws.
        reports: Whether to keep the agent's reports.
    """

    def __init__(
        self,
        agent: CountAgent,
        knowledge: Knowledge,
        setting: Setting,
        key: UInt32[Array, "2 lanes"],
        *,
        reports: bool = False,
    ) -> None:
        self.agent = agent
        self.horizon = setting.horizon
        self._knowledge = knowledge
        self.setting = setting
        if not agent.knows_discount:  # it takes the horizon for the range of the values
            self.setting = dataclasses.replace(setting, horizon=max(setting.horizon, setting.ceiling))
        self._key = key
        self._reports = reports
        self._pairs = knowledge.estimates.pair.visits.shape[-3:]
        self._dtype = knowledge.estimates.frequency.dtype
        mask_per_step = setting.mask is not None and setting.mask.ndim == 4
        self._same_at_every_step = not (knowledge.estimates.per_step or mask_per_step)
        self._prepared = self._prepare(knowledge.estimates, setting.mask) if self._same_at_every_step else None
        # All steps' draws are made at once, since XLA does not vectorise a backup that also draws numbers.
        steps = jnp.arange(self.horizon, dtype=jnp.int32)
        self._normals = lax.map(self._normal_draws, steps) if agent.perturbs else None

    def terminal_values(self) -> Values:
        """Return the values after the last step. One abstract backup finds the names of the carried values."""
        zero = jnp.zeros((self._pairs[0], self._pairs[-1]), self._dtype)
        terminal = zero if self._knowledge.terminal_value is None else zero + self._knowledge.terminal_value
        values = Values(Bracket(terminal, terminal), None, zero[0] + jnp.inf if self.agent.tracks_visits else None)

        def carried() -> dict[str, Array]:
            inputs = self.inputs_at(jnp.int32(0))
            return rules.backup_of(self.agent, self.prepare(inputs), self.moments(values, inputs)).carried

        return values._replace(carried=dict.fromkeys(jax.eval_shape(carried), zero))

    def inputs_at(self, t: Array) -> StepInputs:
        """Select step t of whatever differs between steps."""
        knowledge, mask = self._knowledge, self.setting.mask
        tables = knowledge.arrivals, knowledge.end_value, knowledge.value_range, self._normals, knowledge.stored
        arrivals, end_value, value_range, normal, stored = jax.tree.map(lambda table: table[t], tables)
        return StepInputs(
            t=t,
            steps_left=(self.horizon - t).astype(self._dtype) if value_range is None else value_range,
            estimates=knowledge.estimates.at_step(t) if knowledge.estimates.per_step else knowledge.estimates,
            mask=mask[t] if mask is not None and mask.ndim == 4 else mask,
            arrivals=arrivals,
            end_value=end_value,
            normal=normal,
            stored=stored,
        )

    def prepare(self, inputs: StepInputs) -> Any:
        """Return what the agent's `prepare` gives. Pooled estimates are prepared once, before the scan."""
        return self._prepared if self._same_at_every_step else self._prepare(inputs.estimates, inputs.mask)

    def moments(self, following: Values, inputs: StepInputs) -> Moments:
        """Discount the next step's values, and take their moments under p_hat."""
        bounds = following.bounds if self.agent.has_lower else Bracket.up_to(following.bounds.upper)
        carried, candidates = following.carried, bounds.upper
        if (termination := self._knowledge.termination) is not None:
            ended = termination.value[inputs.t].reshape(1, 1)
            candidates = jnp.concatenate([candidates, jnp.where(termination.seen, ended, candidates[:1])])
            bounds = Bracket(*(jnp.concatenate([bound, ended]) for bound in bounds))
            carried = jax.tree.map(lambda value: jnp.pad(value, ((0, 1), (0, 0))), carried)
        if self._knowledge.value_range is not None:
            discount = self.setting.discount
            bounds, carried, candidates = jax.tree.map(lambda value: discount * value, (bounds, carried, candidates))
        extras = StepExtras(
            estimates=inputs.estimates,
            following=bounds,
            carried=carried,
            candidates=candidates,
            arrivals=inputs.arrivals,
            fewest=following.fewest_visits,
            normal=inputs.normal,
        )
        return successor_moments(extras, inputs.steps_left, per_step=self._knowledge.estimates.per_step)

    def choose(self, backup: Backup, following: Values, inputs: StepInputs) -> tuple[Values, Step]:
        """Take each state's best action and its values, and clip the bounds to the agent's limits."""
        agent, mask = self.agent, inputs.mask
        (lower, upper), carried, preference = self._by_pair((backup.bounds, backup.carried, backup.preference))
        floor, cap = agent.limits(inputs.steps_left, self.setting)
        stored, second_score = inputs.stored, None
        if stored.action_values is not None:
            second_score = upper if agent.tie_break == "unclipped" else None
            upper = jnp.minimum(jnp.minimum(stored.action_values, cap), upper)
            stored = stored._replace(action_values=upper)
        if agent.tie_break == "shared":
            lower = rules.clip(lower, floor, cap)
            policy, upper, chosen = share_ties(rules.clip(upper, floor, cap), (lower, *carried.values()), mask)
        else:
            draws = self._tie_draws(inputs.t) if agent.tie_break == "random" else None
            score = rules.score(upper, cap, agent.tie_break)
            policy, upper, chosen = best_action(score, (lower, *carried.values()), mask, draws, second_score)
        lower = maximum(lower if mask is None else jnp.where(mask, lower, -jnp.inf)) if backup.best_lower else chosen[0]
        upper = jnp.where(rules.any_nan(floor, cap), jnp.nan, rules.clip(upper, floor, cap))
        bounds = Bracket(rules.clip(lower, floor, cap), upper)
        carried = dict(zip(carried, chosen[1:], strict=True))
        checked = [bounds.upper, bounds.lower] if agent.has_lower else [bounds.upper]
        if stored.state_values is not None:  # the backup takes effect only once an episode has come here
            backed_up, bounds = bounds, Bracket(*(rules.clip(bound, floor, cap) for bound in stored.state_values))
            tightened = Bracket(jnp.maximum(bounds.lower, backed_up.lower), jnp.minimum(bounds.upper, backed_up.upper))
            stored = stored._replace(state_values=tightened)
        if inputs.end_value is not None:
            bounds = Bracket(*(rules.apply_end_value(bound, inputs.end_value) for bound in bounds))
            carried = {name: jnp.where(jnp.isnan(inputs.end_value), value, 0) for name, value in carried.items()}

        checked += carried.values()
        recommended = None
        if preference is not None:
            recommended, best_preference, _ = best_action(preference, (), mask)
            checked.append(best_preference)
        fault = jnp.where(rules.any_nan(*checked), Cause.NAN, 0)
        values = Values(bounds, carried, self._fewest_visits(following, policy, inputs))
        return values, Step(self.claimed(bounds), self._explore(policy, mask), fault, recommended, stored=stored)

    def report(self, prepared: Any, moments: Moments) -> dict[str, Array] | None:
        """Return the agent's report for every pair, if reports are kept."""
        return self._by_pair(rules.report_of(self.agent, prepared, moments)) if self._reports else None

    def claimed(self, bounds: Bracket) -> Bracket:
        """Put NaN in place of each value that the agent does not claim to be a bound on V*."""
        claims = zip(bounds, (self.agent.has_lower, self.agent.has_upper), strict=True)
        return Bracket(*(bound if is_claimed else jnp.full_like(bound, jnp.nan) for bound, is_claimed in claims))

    def _prepare(self, estimates: Estimates, mask: Array | None) -> Any:
        setting = dataclasses.replace(self.setting, mask=np.True_ if mask is None else mask)
        return self.agent.prepare(estimates.pair, setting)

    def _by_pair(self, numbers: Any) -> Any:
        return jax.tree.map(lambda number: jnp.broadcast_to(number, self._pairs).astype(self._dtype), numbers)

    def _fewest_visits(self, following: Values, policy: Array, inputs: StepInputs) -> Array | None:
        """Return the fewest visits of a pair that the greedy policy plays at this step or a later one."""
        if following.fewest_visits is None:
            return None
        played = action_probabilities(policy, self.setting.actions, self._dtype) > 0
        if inputs.end_value is not None:
            played &= jnp.isnan(inputs.end_value)[:, None]
        visits = jnp.where(played, inputs.estimates.pair.visits, jnp.inf)
        return jnp.minimum(following.fewest_visits, minimum(minimum(visits)))

    def _explore(self, policy: Array, mask: Array | None) -> Array:
        """Mix the greedy policy with the uniform one, if the agent explores at random."""
        if self.agent.exploration is None:
            return policy
        greedy = action_probabilities(policy, self.setting.actions, self._dtype)
        if mask is None:
            return rules.explore(greedy, self.agent.exploration, self.setting.actions)
        available = mask.sum(axis=1, keepdims=True).astype(self._dtype)
        return jnp.where(mask, rules.explore(greedy, self.agent.exploration, available), 0)

    def _tie_draws(self, t: Array) -> UInt32[Array, "states actions lanes"]:
        states, actions, _ = self._pairs
        pair = jnp.arange(states * actions, dtype=jnp.int32).reshape(states, actions, 1)
        return noise.tie_draw(self._key, self.setting.episode, t, pair, pair.size)

    def _normal_draws(self, t: Array) -> Float[Array, "states actions lanes"]:
        pairs = self.setting.states * self.setting.actions
        counter = jnp.arange(noise.normal_counters(pairs), dtype=jnp.int32)[:, None]
        words = in_one_loop(noise.normal_words(self._key, self.setting.episode, t, counter, pairs))
        return jnp.concatenate(in_one_loop(noise.normals(*words)))[:pairs].reshape(self._pairs).astype(self._dtype)

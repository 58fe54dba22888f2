"""Evaluating a plan exactly in the true model, one step at a time, within the planner's own scan."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from euler_jax.engine import rules
from euler_jax.engine.scan.choice import expect_under_policy
from euler_jax.engine.scan.planner import Step
from euler_jax.engine.scan.vector_ops import ListIndex, gather, is_shared, maximum, minimum, total
from euler_jax.engine.tables import Tables

_MOST_UNROLLED = 24  # outcomes of one state, over all its actions, for which `fold` over the actions is vectorised


class Score(NamedTuple):
    """What a plan is worth from one step on.

    Attributes:
        regret: The regret of the policy from each state.
        simple_regret: The same for the recommended policy, if it is wanted.
        worst: For each state, the largest violation of its bounds so far, or minus a `Cause` if the plan is unsound.
            Causes in an array of their own would cost a loop.
        next_tables: The tables of the next step to be scored, fetched ahead: a loop that slices them is not vectorised.
    """

    regret: Float[Array, "states lanes"]
    simple_regret: Float[Array, "states lanes"] | None
    worst: Float[Array, "states lanes"]
    next_tables: dict[str, Array]

    @property
    def violation(self) -> Float[Array, " lanes"]:
        """The most by which lower <= V* <= upper fails where it is checked, or 0 if it holds."""
        return maximum(self.worst)

    @property
    def fault(self) -> Int[Array, " lanes"]:
        """A `Cause` if the plan is unsound, and otherwise 0."""
        return jnp.maximum(-minimum(self.worst).astype(jnp.int32), 0)


class ExactScorer:
    """The `Scorer` of a tile of runs. It keeps each step's policy and reports, and its bounds if `keep_bounds`."""

    def __init__(self, tables: Tables, lanes: int, *, keep_bounds: bool, simple_regret: bool) -> None:
        self._tables = tables
        self._lanes = lanes
        self._keep_bounds = keep_bounds
        self._simple_regret = simple_regret
        self._optimal = jnp.where(tables.reachable > 0, tables.optimal, jnp.nan)  # no bound can miss a NaN

    def start(self) -> Score:
        """Return the score after the last step."""
        zero = jnp.zeros((len(self._tables.start), self._lanes), self._optimal.dtype)
        return Score(zero, zero if self._simple_regret else None, zero, self._tables_at(-1))

    def add(self, score: Score, step: Step, t: Array) -> tuple[Score, Step]:
        """Return the score from step t on, and the parts of the step that are to be kept."""
        tables = self._tables._replace(**score.next_tables)
        regret = _regret(tables, step.policy, score.regret)
        simple_regret = score.simple_regret
        if simple_regret is not None:
            simple_regret = regret if step.recommended is None else _regret(tables, step.recommended, simple_regret)
        given = rules.loosest(step.bounds), self._optimal[t], len(self._optimal) - t
        if tables.weight is None:
            worst = rules.violation(score.worst, *given)
        else:
            miss = tables.weight[t] * rules.violation(jnp.zeros_like(regret), *given)
            worst = jnp.where(miss > score.worst, miss, score.worst)
        worst = jnp.where(score.worst < 0, score.worst, jnp.where(step.fault > 0, -step.fault, worst))
        kept = step._replace(fault=None)
        if not self._keep_bounds:
            kept = kept._replace(bounds=None, recommended=None)
        return Score(regret, simple_regret, worst, self._tables_at(t - 1)), kept

    def _tables_at(self, t: Array | int) -> dict[str, Array]:
        names = ("gaps", "probability", "successor") if self._tables.stage_dependent else ("gaps",)
        return {name: getattr(self._tables, name)[t] for name in names}


def _regret(tables: Tables, policy: Array, following: Array) -> Float[Array, "states lanes"]:
    """Compute D_t(s) = gap_t(s, pi) + p . D_{t+1}, from one step's tables. The gaps already hold the discount.

    Unlike V* - V^pi it is never negative, is exactly 0 for an optimal policy, and keeps its relative precision.
    """

    def term(probability: Array, successor: Array) -> Array:
        return probability * gather(following, successor)

    # Three orders of one sum. They differ only in speed, since choosing an action adds exact zeros.
    index, lists, shared = ListIndex.of(tables), (tables.probability, tables.successor), is_shared(tables.successor)
    if index.is_ragged or rules.is_random(policy) or (shared and tables.successor[0].size > _MOST_UNROLLED):
        return expect_under_policy(policy, tables.gaps + index.total(term, *lists))[0]
    if shared:
        return jnp.add(*expect_under_policy(policy, tables.gaps, total(term, *lists)))
    chosen = expect_under_policy(policy[:, None], *(jnp.swapaxes(table, 1, 2) for table in lists))
    return expect_under_policy(policy, tables.gaps)[0] + total(term, *chosen)

"""The true model as the arrays that the engine reads. Agents never see them."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, Shaped, UInt32
from numpy.typing import NDArray

from euler_jax.agents.base import Leaf
from euler_jax.checks import InputError
from euler_jax.engine import noise
from euler_jax.engine.rewards import LAWS, Law, law_of
from euler_jax.engine.shapes import Shape, members_by_shape, slots_needed
from euler_jax.mdp import MDP, MDPBatch
from euler_jax.mdp.batch import stacked
from euler_jax.mdp.solution import at_start, induction, reachable_states, worst_values
from euler_jax.mdp.stack import Stack

_VALUE_ROUNDINGS = 1000  # A value below this many rounding errors has fewer than three correct digits.
_REWARD_ROUNDINGS = 16  # A difference of rewards below this many has about one.
# Two rewards are allowed to merge in rounding if they are within either of these distances.
_RELATIVE_DISTANCE, _ABSOLUTE_DISTANCE = 1e-3, 1e-12


class Tables(NamedTuple, Generic[Leaf]):
    """One instance's model, with rewards rescaled to [0, 1]. A field that does not apply is None.

    The last axis is 1 where all lanes of a tile share one instance. The outcome lists have the shape `Shape.lists`,
    after an axis of steps on a stage-dependent model. A draw picks the first outcome whose `threshold` is above it.
    Values are discounted to their own step, and the terminal reward is measured from its least value.

    Attributes:
        parameter: The parameter of each reward's law.
        gaps: V* - Q*, weighed by discount^t.
        available: 1 for an action that a state has, and otherwise 0.
        end_value: The value of each state that agents know to end the episode, and otherwise NaN.
        reachable: 1 where bounds are checked.
        weight: discount^t.
        value_range: The most that each step and those after it can pay.
        first_row, row_count: The consecutive rows that each pair of a ragged model owns, at every step.
        row_pair: The pair, s A + a, of each row. Spare rows are padding, and have the last pair.
    """

    successor: Int[Leaf, "*steps states actions outcomes #lanes"]
    probability: Float[Leaf, "*steps states actions outcomes #lanes"]
    threshold: UInt32[Leaf, "*steps states actions outcomes #lanes"]
    reward: Float[Leaf, "*steps states actions outcomes #lanes"]
    parameter: Shaped[Leaf, "*steps states actions outcomes #lanes"] | None
    gaps: Float[Leaf, "horizon states actions #lanes"]
    optimal: Float[Leaf, "horizon states #lanes"]
    start: Float[Leaf, "states #lanes"]
    start_threshold: UInt32[Leaf, "states #lanes"]
    sequence: Int[Leaf, "length #lanes"] | None
    sequence_length: Int[Leaf, " #lanes"] | None
    available: Int[Leaf, "*steps states actions #lanes"] | None
    end_value: Float[Leaf, "horizon states #lanes"] | None
    epsilons: Float[Leaf, "epsilons #lanes"] | None
    stop_at: Float[Leaf, " #lanes"] | None
    reachable: Int[Leaf, "horizon states #lanes"]
    discount: Float[Leaf, " #lanes"] | None = None
    terminal_value: Float[Leaf, "states #lanes"] | None = None
    weight: Float[Leaf, "horizon #lanes"] | None = None
    value_range: Float[Leaf, "horizon #lanes"] | None = None
    first_row: Int[Leaf, "states actions #lanes"] | None = None
    row_count: Int[Leaf, "states actions #lanes"] | None = None
    row_pair: Int[Leaf, "rows #lanes"] | None = None

    @property
    def stage_dependent(self) -> bool:
        """Whether the outcome lists have an axis of steps."""
        return len(self.successor.shape) > len(self.gaps.shape)

    @property
    def law(self) -> type[Law]:
        """The law of the rewards."""
        return law_of(self.parameter)

    def at_step(self, step: Any, row: Callable[[Any, Any], Any] = operator.getitem) -> "Tables[Leaf]":
        """Select one step of the outcome lists and of `available`, where they have an axis of steps."""
        names = ["successor", "probability", "threshold", "reward", "parameter"] if self.stage_dependent else []
        if self.available is not None and len(self.available.shape) == len(self.gaps.shape):
            names.append("available")
        return self._replace(
            **{name: jax.tree.map(lambda table: row(table, step), getattr(self, name)) for name in names}
        )


class ListLayout:
    """Where the outcomes of some models lie in lists of a given shape. Every array has a leading axis of models."""

    def __init__(self, models: Stack, shape: Shape) -> None:
        outcomes, count = models.outcomes, len(models)
        self.shape = (*outcomes.shape[:-2], *shape.lists)
        needed = slots_needed(models)
        self.row_count = -(-needed // shape.outcomes) if shape.rows else np.ones_like(needed)
        self.first_row = self.row_count.cumsum(axis=1) - self.row_count
        layer_starts = shape.entries * np.arange(count * outcomes.layers).reshape(count, -1, 1)
        first_entry = (layer_starts + shape.outcomes * self.first_row[:, None]).ravel()
        shift = np.repeat(first_entry - outcomes.offsets[:-1], np.diff(outcomes.offsets))
        self._positions = shift + np.arange(len(shift))

    @property
    def row_pair(self) -> Int[np.ndarray, "models rows"]:
        """The pair, s A + a, that owns each row. Lists that are not ragged have one row for each pair."""
        begins = np.zeros((len(self.first_row), self.shape[-3] * self.shape[-2]), np.int64)
        np.put_along_axis(begins, self.first_row[:, 1:], 1, axis=1)
        return begins.cumsum(axis=1)

    def arrange(self, values: Any, dtype: Any, padding: Any = 0) -> NDArray[Any]:
        """Put a quantity that is given per outcome into the lists."""
        table = np.full(math.prod(self.shape), padding, dtype)
        table[self._positions] = values
        return table.reshape(self.shape)


def tabulate(
    mdp: MDP | MDPBatch,
    dtype: Any,
    epsilons: Sequence[float] = (),
    shape: Shape | None = None,
    *,
    stop_at: float | None = None,
    check_bounds: str = "reachable",
) -> tuple[Tables, Any]:
    """Build the tables of a model, or of a batch along a leading axis, as NumPy arrays with no axis of lanes.

    Args:
        mdp: A model, or a batch whose members have one shape.
        dtype: The type of the floats.
        epsilons: Accuracies, in each model's own units.
        shape: The shape to lay the tables out in, which may be larger than the model's own.
        stop_at: The certificate at which runs stop, in each model's own units.
        check_bounds: "reachable" or "everywhere".

    Returns:
        The tables, and the optimal start value in each model's own units.
    """
    models = stacked("tabulate", mdp)
    if shape is None:
        (shape,) = members_by_shape(models)
    arrays: dict[str, Any] = dict.fromkeys(Tables._fields)
    start_values = np.empty(len(models))
    for members, chunk in models.chunks():
        solved, start_values[members] = _solution_tables(chunk, shape, dtype, check_bounds)
        for name, table in (solved | _model_tables(chunk, shape, dtype)).items():
            kind = dtype if table.dtype.kind == "f" else table.dtype
            if len(chunk) == len(models):  # the tables of one large model are not held twice
                arrays[name] = np.require(table, kind, ["C_CONTIGUOUS", "WRITEABLE"])
                continue
            if arrays[name] is None:
                arrays[name] = np.empty((len(models), *table.shape[1:]), kind)
            arrays[name][members] = table
    if (unresolved := _lost_in_rounding(models, start_values, np.finfo(dtype))).size:
        for member in [mdp] if isinstance(mdp, MDP) else mdp[unresolved]:
            _check_precision(member, np.finfo(dtype))
    if len(epsilons):
        arrays["epsilons"] = np.divide(epsilons, models.span[:, None]).astype(dtype)
    if stop_at is not None:
        arrays["stop_at"] = (stop_at / models.span).astype(dtype)
    start_values = start_values * models.span + models.least_values[:, 0]
    tables = Tables(**arrays)
    if isinstance(mdp, MDP):
        return jax.tree.map(operator.itemgetter(0), tables), float(start_values[0])
    return tables, start_values


def value_units(
    mdp: MDP | MDPBatch,
) -> tuple[Float[np.ndarray, "*models horizon"], Float[np.ndarray, "*models horizon"]]:
    """Return `scale` and `offset`, by which an agent's bound at step t is `scale[t] * bound + offset[t]` for users.

    That is in the model's own units and as seen from step 0, like `solve(mdp).values`. A difference of values at the
    first step, such as a regret or a certificate, is converted by `scale[0]` alone.
    """
    models = stacked("value_units", mdp)
    member = 0 if isinstance(mdp, MDP) else slice(None)
    return (models.span[:, None] * models.weights[:, :-1])[member], models.least_values[member]


def largest_regret(models: MDPBatch, tables: Tables) -> Float[np.ndarray, " models"]:
    """Compute the most that any policy can lose in one episode, from any first state, in each model's own units."""
    worst = np.concatenate([worst_values(chunk) for _, chunk in models.chunks()])
    best = np.nextafter(tables.optimal[:, 0], np.inf)  # V* may have been rounded down
    return models.span * np.where(models.start > 0, best - worst, 0).max(axis=1)


def _solution_tables(models: Stack, shape: Shape, dtype: Any, check_bounds: str) -> tuple[dict[str, Any], Any]:
    """Return the tables that come from solving the models, and their optimal start values in rescaled units."""
    optimal = np.empty((len(models), shape.horizon, shape.states))
    gaps = np.empty((*optimal.shape, shape.actions), dtype)
    weights = models.weights[..., None, None]
    for step, best, gap in induction(models, rescaled=True):
        optimal[:, step] = best
        gaps[:, step] = weights[:, step] * np.where(gap < np.inf, gap, 0)  # an unavailable action is never played
    checked = reachable_states(models) if check_bounds == "reachable" else np.ones(optimal.shape, bool)
    tables = {"optimal": optimal, "gaps": gaps, "reachable": checked.astype(np.int32)}
    if shape.known_end:
        tables["end_value"] = np.where(models.ends, optimal, np.nan)
    return tables, at_start(models, optimal[:, 0])


def _model_tables(models: Stack, shape: Shape, dtype: Any) -> dict[str, Any]:
    """Return the tables of the models' transitions, rewards and starts."""
    outcomes, layout = models.outcomes, ListLayout(models, shape)
    reward = layout.arrange(models.rescaled_rewards, np.float64)
    reward_sd = (models.reward_sd / models.span).reshape(-1, *[1] * (reward.ndim - 1))
    tables = {
        "successor": layout.arrange(outcomes.successor, np.int32),
        "probability": layout.arrange(outcomes.probability, dtype),
        "threshold": layout.arrange(noise.thresholds(outcomes.cumulative_probability()), np.uint32, noise.CERTAIN),
        "reward": reward,
        "parameter": LAWS[shape.reward_noise].parameter(reward_sd, reward, dtype),
        "start": models.start,
        "start_threshold": noise.thresholds(models.start.cumsum(axis=1)),
        "available": None if models.available is None else models.available.astype(np.int32),
    }
    if (sequences := models.start_sequence) is not None:
        tables["sequence"] = np.array([np.resize(sequence, shape.sequence) for sequence in sequences], np.int32)
        tables["sequence_length"] = np.array(list(map(len, sequences)), np.int32)
    if shape.discounted:
        tables["discount"] = models.discount
        tables["terminal_value"] = models.rescaled_terminal_reward
        tables["weight"] = models.weights[:, :-1]
        tables["value_range"] = models.value_ranges
    if shape.rows:
        tables["first_row"] = layout.first_row.reshape(-1, shape.states, shape.actions).astype(np.int32)
        tables["row_count"] = layout.row_count.reshape(-1, shape.states, shape.actions).astype(np.int32)
        tables["row_pair"] = layout.row_pair.astype(np.int32)
    return {name: table for name, table in tables.items() if table is not None}


def _rounding(span: Any, rescaled: Any, kind: np.finfo) -> Any:
    """Return the rounding error of a rescaled number, in the model's own units."""
    return span * np.maximum(float(kind.eps) * rescaled, float(kind.tiny))


def _lost_in_rounding(models: Stack, start_values: NDArray[Any], kind: np.finfo) -> Int[np.ndarray, " members"]:
    """Find the models whose optimal value has under three digits, once it is converted to their own units."""
    own_units = start_values * models.span + models.least_values[:, 0]
    return np.flatnonzero(abs(own_units) <= _VALUE_ROUNDINGS * _rounding(models.span, start_values, kind))


def _check_precision(mdp: MDP, kind: np.finfo) -> None:
    """Refuse a model whose range of rewards, or of terminal rewards, is so wide that distinct rewards merge."""
    bounds = mdp.reward_range
    terminal = 0.0 if mdp.terminal_reward is None else np.ptp(mdp.terminal_reward) / bounds.span
    rewards = np.unique(mdp.outcomes.reward)
    apart = np.diff(rewards)
    sizes = np.maximum(abs(rewards[:-1]), abs(rewards[1:]))
    distinct = apart > np.maximum(_RELATIVE_DISTANCE * sizes, _ABSOLUTE_DISTANCE * min(bounds.span, 1))
    rounding = _rounding(bounds.span, bounds.rescale(rewards[1:]) + terminal, kind)
    if (merged := distinct & (apart < _REWARD_ROUNDINGS * rounding)).any():
        one, other = rewards[merged.argmax() :][:2]
        wide = "range of terminal_reward" if terminal > 1 else f"reward_range ({bounds.low:g}, {bounds.high:g})"
        raise InputError(
            f"{mdp.label}'s {wide} is so wide that {kind.dtype} cannot tell the rewards {one:g} and {other:g} apart; "
            "narrow it, and forbid an action with `available`, not a penalty"
        )

"""Read a model, or a batch of models, from arrays of transitions and rewards."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.io.source import Moves, Source, checked_mask, checked_tolerance, is_isolated, unmasked
from euler_jax.mdp import MDP, MDPBatch
from euler_jax.mdp.batch import batch_like, build_in_chunks
from euler_jax.mdp.outcomes import (
    ROUNDING_BELOW_ZERO,
    SUM_TOLERANCE,
    TO_FORBID,
    Outcomes,
    check_size,
    divisor,
    sums_to_one,
)
from euler_jax.mdp.settings import RewardRange

# The axes of each layout. N is the next state. An array without that axis holds next states, not probabilities.
LAYOUTS = {"SAS": "SAN", "ASS": "ASN", "SSA": "SNA", "HSAS": "HSAN", "SA": "SA"}
_AXIS_NAMES = {"H": "step", "S": "state", "A": "action", "N": "next state"}
_END = -1  # The next state of a move that ends the episode.


class _Entries(NamedTuple):
    """The nonzero entries of an array, as increasing row-major positions and their values."""

    name: str
    shape: tuple[int, ...]
    positions: NDArray[np.int64]
    values: NDArray[np.float64]

    def at(self, positions: NDArray[Any]) -> "_Entries":
        """Select the entries at the given positions, which may be zeros."""
        slot = np.searchsorted(self.positions, positions)
        values = np.where(np.append(self.positions, -1)[slot] == positions, np.append(self.values, 0)[slot], 0)
        return self._replace(positions=positions, values=values)

    def require(self, good: NDArray[np.bool_], cure: str) -> None:
        """Refuse the first entry that is not `good`."""
        if not good.all():
            first = np.argmin(good)
            place = checks.place(self.name, np.unravel_index(self.positions[first], self.shape))
            raise InputError(f"{place} is {self.values[first]:.10g}; {cure}")


def read(P: Any, R: Any, layout: str | None, settings: Mapping[str, Any]) -> Source:
    """Read the arrays that `MDP.from_arrays` describes. Of the `settings`, it needs the mask and the tolerance."""
    transitions, rewards = _entries("transitions", P), _entries("rewards", R)
    is_flat = scipy.sparse.issparse(P) and len(transitions.shape) == 2
    if layout is None:
        layout = _default_layout(P, transitions)
        if layout == "SAS":
            _refuse_ambiguity(transitions, rewards, is_flat, settings)
    return Source(_moves(transitions, rewards, checks.choice("layout", layout, LAYOUTS), is_flat, settings), {})


def _default_layout(P: Any, transitions: _Entries) -> str:
    if _is_sparse_list(P):
        return "ASS"
    if scipy.sparse.issparse(P) or len(transitions.shape) != 2 or np.asarray(P).dtype.kind not in "iu":
        return "SAS"
    if (transitions.values == 1).all() and (np.sum(P, axis=1) == 1).all():
        raise InputError(
            f"transitions has shape {transitions.shape} and a single 1 in each row, so it may hold next states or "
            "probabilities; pass layout='SA' for next states [S, A], or give probabilities the shape [S, A, S]"
        )
    return "SA"


def _refuse_ambiguity(transitions: _Entries, rewards: _Entries, is_flat: bool, settings: Mapping[str, Any]) -> None:
    """Ask for the layout if the arrays make a valid model in another layout than "SAS", and not the same model."""
    fitting = [name for name in ("SAS", "ASS", "SSA") if _fitted_shape(transitions.shape, name, is_flat)]
    if len(fitting) < 2:
        return
    tolerance = checked_tolerance(settings)
    models = {}
    for layout in fitting:
        try:
            moves = _moves(transitions, rewards, layout, is_flat, settings)
            mask = _pairs_read(moves, settings)
            outcomes, _ = moves.to_outcomes(mask, tolerance)
        except InputError:
            continue
        models[layout] = outcomes.offsets, outcomes.successor, outcomes.probability, outcomes.reward
    if "SAS" in models and all(all(map(np.array_equal, model, models["SAS"])) for model in models.values()):
        return
    if models:
        choices = ", or ".join(f"layout={name!r} if {_described(name, is_flat)}" for name in models)
        raise InputError(f"transitions has shape {transitions.shape}, which fits several layouts; pass {choices}")


def _described(layout: str, is_flat: bool) -> str:
    if is_flat:
        return "row s * A + a is the pair (s, a)" if layout == "SAS" else "it stacks a matrix [S, S] for each action"
    return f"its axes are [{', '.join(_AXIS_NAMES[axis] for axis in LAYOUTS[layout])}]"


def _moves(transitions: _Entries, rewards: _Entries, layout: str, is_flat: bool, settings: Mapping[str, Any]) -> Moves:
    """List the moves of the arrays in a given layout."""
    axes = LAYOUTS[layout]
    shape = _fitted_shape(transitions.shape, layout, is_flat)
    if shape is None:
        raise InputError(f"transitions has shape {transitions.shape}{_shape_advice(transitions.shape, layout)}")
    size = dict(zip(axes, shape, strict=True))
    layers, states, actions = size.get("H", 1), size["S"], size["A"]
    check_size(layers * states * actions)
    has_probabilities = "N" in axes
    if not has_probabilities:
        transitions = transitions.at(np.arange(states * actions))
    index = dict(zip(axes, np.unravel_index(transitions.positions, shape), strict=True))
    values = transitions.values
    is_state = np.isin(values, np.arange(states)) if not has_probabilities else None

    forms = {tuple(size[axis] for axis in form): form for form in ("S", "SA", "HSA", axes) if set(form) <= set(axes)}
    if rewards.shape in forms:
        rewards = rewards.at(np.ravel_multi_index([index[axis] for axis in forms[rewards.shape]], rewards.shape))
    elif rewards.shape == transitions.shape:
        rewards = rewards.at(transitions.positions)
    else:
        allowed = " or ".join(f"{_written(form)} = {each}" for each, form in forms.items())
        raise InputError(f"rewards has shape {rewards.shape}; it must be {allowed}")

    def name_pair(*pair: int) -> str:
        at = dict(zip("HSA", pair, strict=True))
        return f"transitions[{', '.join(str(at.get(axis, ':')) for axis in axes).removesuffix(', :')}]"

    moves = Moves(
        steps=size.get("H"),
        offered=np.ones((layers, states, actions), bool),
        step=index.get("H", np.zeros_like(index["S"])),
        state=index["S"],
        action=index["A"],
        successor=index["N"] if is_state is None else np.where(is_state, values, 0).astype(np.int64),
        probability=values if has_probabilities else np.ones_like(values),
        reward=rewards.values,
        terminated=np.zeros(len(values), bool) if has_probabilities else values == _END,
        name_pair=name_pair,
    )
    # Bad entries would be refused later too, but only here can they be named by their index in the caller's arrays.
    unread = ~_pairs_read(moves, settings)[moves.step, moves.state, moves.action]
    if is_state is None:
        transitions.require(unread | (values >= -ROUNDING_BELOW_ZERO), "a probability must be a number from 0 to 1")
    else:
        cure = f"a next state must be a whole number from 0 to {states - 1}, or {_END} to end the episode"
        transitions.require(unread | is_state | moves.terminated, cure)
    unread |= moves.probability <= 0
    rewards.require(unread | np.isfinite(moves.reward), f"it must be a finite number, {TO_FORBID}")
    return moves


def _pairs_read(moves: Moves, settings: Mapping[str, Any]) -> NDArray[np.bool_]:
    """Mark the pairs of the arrays that are available at some step, as [layers, states, actions]."""
    if settings.get("available") is None:
        return moves.offered
    mask = checked_mask(settings["available"], moves)
    return moves.offered & (mask.any(axis=0) if mask.ndim == 3 and moves.steps is None else mask)


def _written(axes: str) -> str:
    return f"[{', '.join(axes.replace('N', 'S'))}]"


def _fitted_shape(shape: tuple[int, ...], layout: str, is_flat: bool) -> tuple[int, ...] | None:
    """Return the sizes of a layout's axes, or None if it does not fit. A flat matrix has the first two joined."""
    axes = LAYOUTS[layout]
    if not all(shape):
        return None
    if is_flat:
        actions, remainder = divmod(*shape)
        fits = layout in ("SAS", "ASS") and not remainder
        return tuple(actions if axis == "A" else shape[1] for axis in axes) if fits else None
    fits = len(shape) == len(axes) and len({size for size, axis in zip(shape, axes, strict=True) if axis in "SN"}) == 1
    return shape if fits else None


def _shape_advice(shape: tuple[int, ...], layout: str) -> str:
    """Complete the message for a shape that does not fit its layout."""
    fitting = [name for name in LAYOUTS if name != "SA" and _fitted_shape(shape, name, is_flat=False)]
    if fitting == ["HSAS"]:
        return (
            "; if its first axis counts the steps of one model, pass layout='HSAS', "
            "and if it counts models, use MDPBatch.from_arrays"
        )
    if fitting:
        return f", which looks like {_written(fitting[0])}; pass layout={fitting[0]!r}"
    others = ", a sparse [S * A, S], or integer next states [S, A]" if layout in ("SAS", "ASS") else ""
    return f"; it must be {_written(layout)}{others}, with no empty axis"


def _is_sparse_list(given: Any) -> bool:
    listed = isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.dtype == object and given.ndim)
    return bool(listed) and any(map(scipy.sparse.issparse, given))


def _entries(name: str, given: Any) -> _Entries:
    """Find the nonzero entries of a dense array, a sparse array or a list of sparse arrays."""
    if _is_sparse_list(given):
        check_size(sum(getattr(part, "nnz", 0) for part in given))
        parts = [_entries(f"{name}[{index}]", part) for index, part in enumerate(given)]
        shape = parts[0].shape
        for index, part in enumerate(parts):
            if part.shape != shape:
                raise InputError(f"{name}[{index}] has shape {part.shape} and {name}[0] has {shape}; they must agree")
        positions = np.concatenate([part.positions + index * math.prod(shape) for index, part in enumerate(parts)])
        return _Entries(name, (len(parts), *shape), positions, np.concatenate([part.values for part in parts]))
    if scipy.sparse.issparse(given):
        check_size(max(given.nnz, *given.shape))
        stored = given.tocoo()
        positions, slot = np.unique(np.ravel_multi_index(stored.coords, stored.shape), return_inverse=True)
        values = np.bincount(slot, checks.floats(name, stored.data))  # SciPy reads repeated entries as their sum.
        return _Entries(name, stored.shape, positions, values.astype(np.float64, copy=False))
    dense = checks.floats(name, unmasked(name, given))
    check_size(int(np.count_nonzero(dense)))
    positions = np.flatnonzero(dense)
    return _Entries(name, dense.shape, positions, dense.flat[positions])


def batch_from_arrays(P: Any, R: Any, horizon: int | None, options: Mapping[str, Any]) -> MDPBatch:
    """Implement `MDPBatch.from_arrays`.

    The first member is built alone, which checks the shapes and the options. All are then built together. If that
    finds a fault, they are built one by one until the loader of a single model names it.
    """
    P, R = _dense("P", P), _dense("R", R)
    if P.ndim < 4 or not len(P):
        raise InputError(f"P has shape {P.shape}; it must be [N, S, A, S], with N at least 1")
    if options.get("layout") is None and P.ndim == 4 and P.shape[1] == P.shape[2] == P.shape[3] > 1:
        raise InputError(
            f"P has shape {P.shape}, which fits several layouts; pass layout='SAS' if the axes after the first are "
            "[state, action, next state], or layout='ASS' or 'SSA'"
        )
    if R.ndim < 2 or len(R) != len(P):
        raise InputError(f"R has shape {R.shape}; it must be [N, S, A], with the N = {len(P):,} of P")
    mask_shape = np.asarray(options.get("available"), object).shape
    if len(mask_shape) > 2 and mask_shape[0] == len(P) > 1:
        raise InputError(
            f"available has shape {mask_shape}, so it may hold a mask for each member, but members share one; "
            "build each with MDP.from_arrays, and pass the list"
        )
    rows = {key: _dense(key, options[key]) for key in ("start", "terminal_reward") if _has_rows(options.get(key))}
    for key, table in rows.items():
        if len(table) != len(P):
            raise InputError(f"{key} has shape {table.shape}; it must be [S] or [N, S], with N = {len(P):,}")

    def alone(index: int) -> MDP:
        try:
            own = {key: table[index] for key, table in rows.items()}
            return MDP.from_arrays(P[index], R[index], horizon, **{**options, **own})
        except InputError as error:
            raise type(error)(f"member {index} of the batch: {error}") from error

    def together(members: range) -> MDPBatch:
        own = slice(members.start, members.stop)
        try:
            return _members(first, P[own], R[own], {key: table[own] for key, table in rows.items()}, options)
        except InputError:
            return MDPBatch.from_models(map(alone, members))

    first = alone(0)
    copies = first.outcomes.layers if P.ndim == 4 else 1
    batch = build_in_chunks(len(P), first, together, entries=int(np.count_nonzero(P)) * copies)
    if first.name is None:
        return batch
    return batch.renamed((f"{first.name}[{index}]" for index in range(len(P))), batch.recipes)


def _dense(name: str, given: Any) -> NDArray[Any]:
    """Return an array of numbers. One that is already such an array is not copied to float64 all at once."""
    if any(map(scipy.sparse.issparse, given if isinstance(given, list | tuple) else [given])):
        raise InputError(f"{name} is sparse; build each model with MDP.from_arrays, and pass the list")
    checks.readable(name, given)
    return np.asarray(given) if getattr(given, "dtype", None) == np.float32 else checks.floats(name, given)


def _has_rows(given: Any) -> bool:
    return not isinstance(given, Mapping) and np.asarray(given, object).ndim == 2


def _members(
    first: MDP, P: NDArray[Any], R: NDArray[Any], rows: Mapping[str, NDArray[Any]], options: Mapping[str, Any]
) -> MDPBatch:
    """Build members that are like `first`. Raise an `InputError` if any of them is faulty."""
    axes = LAYOUTS[options.get("layout") or "SAS"]
    reward_axes = axes if R.ndim == P.ndim else ("S", "SA", "HSA")[R.ndim - 2]
    layers = first.outcomes.layers
    model, *positions = nonzero = np.nonzero(P)
    index = dict(zip(axes, positions, strict=True))
    tolerance = SUM_TOLERANCE if options.get("tolerance") is None else options["tolerance"]
    outcomes = Outcomes.gather(
        first.states,
        first.actions,
        layers,
        len(P),
        model=model,
        step=index.get("H", np.arange(layers)[:, None]),
        state=index["S"],
        action=index["A"],
        successor=index["N"],
        probability=P[nonzero],
        reward=R[model, *(index[axis] for axis in reward_axes)],
        available=first.available,
        tolerance=tolerance,
    )
    fields = {key: table.astype(np.float64) + 0.0 for key, table in rows.items()}
    valid = all(np.isfinite(table).all() for table in fields.values())
    if valid and "start" in fields:
        start = np.maximum(fields["start"], 0)
        totals = start.sum(axis=1, keepdims=True)
        valid = (fields["start"] >= -ROUNDING_BELOW_ZERO).all() and sums_to_one(totals, tolerance).all()
        fields["start"] = start / divisor(totals) if valid else start
    if options.get("start") is None and options.get("start_sequence") is None:
        valid = valid and not is_isolated(outcomes, 0, first.states)
    least, most = (outcomes.reduce_by_model(how, outcomes.reward) for how in (np.minimum, np.maximum))
    bounds = first.reward_range
    if "reward_range" in options and options["reward_range"] is None:
        bounds = RewardRange.between(least, most)
        fields |= {"low": bounds.low, "high": bounds.high}
        valid = valid and np.isfinite(bounds.span).all()
    if valid and (bounds.covers(least) & bounds.covers(most)).all():
        batch = batch_like(first, outcomes, **fields)
        if not first.known_end or batch.ends.any(axis=(1, 2)).all():
            return batch
    raise InputError("a member of the batch is faulty")

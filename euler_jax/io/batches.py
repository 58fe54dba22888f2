"""Build a batch of models from dense arrays with a leading axis."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.io.arrays import LAYOUTS
from euler_jax.io.source import is_isolated
from euler_jax.mdp import MDP, MDPBatch
from euler_jax.mdp.batch import batch_like, build_in_chunks
from euler_jax.mdp.outcomes import DUST, SUM_TOLERANCE, Outcomes, divisor, sums_to_one
from euler_jax.mdp.units import RewardRange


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
        valid = (fields["start"] >= -DUST).all() and sums_to_one(totals, tolerance).all()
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

"""Outcome lists from a user's transition and reward arrays, dense or sparse."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.mdp.outcomes import Outcomes, check_size

LAYOUTS = {"SAS": "[S, A, S]", "ASS": "[A, S, S]"}


class _Entries(NamedTuple):
    """The nonzero entries of an array, as increasing row-major positions and their values."""

    shape: tuple[int, ...]
    positions: NDArray[np.int64]
    values: NDArray[np.float64]

    def refuse(self, name: str, good: NDArray[np.bool_], cure: str) -> None:
        if not good.all():
            at = np.argmin(good)
            place = checks.place(name, np.unravel_index(self.positions[at], self.shape))
            raise InputError(f"{place} is {self.values[at]:.10g}; {cure}")

    def at(self, positions: NDArray[Any]) -> NDArray[np.float64]:
        slot = np.searchsorted(self.positions, positions)
        return np.where(np.append(self.positions, -1)[slot] == positions, np.append(self.values, 0)[slot], 0)


def outcomes_from_arrays(transitions: Any, rewards: Any, layout: str | None = None) -> Outcomes:
    """Read the arrays that `MDP.from_arrays` describes."""
    if layout is None:
        layout = "ASS" if _is_sparse_list(transitions) else "SAS"
    by_action = checks.choice("layout", layout, LAYOUTS) == "ASS"
    chances, pays = _entries("transitions", transitions), _entries("rewards", rewards)
    shape = _cube(chances.shape, layout, flat=scipy.sparse.issparse(transitions))
    states, actions = shape[2], shape[0 if by_action else 1]
    chances.refuse("transitions", chances.values >= 0, "a probability must be a number from 0 to 1")
    pays.refuse("rewards", np.isfinite(pays.values), "a reward must be a finite number")
    first, second, successor = np.unravel_index(chances.positions, shape)
    state, action = (second, first) if by_action else (first, second)
    if pays.shape == (states, actions):
        paid_at = state * actions + action
    elif pays.shape in (shape, chances.shape):
        paid_at = chances.positions
    elif pays.shape == (states,):
        paid_at = state
    else:
        raise InputError(
            f"rewards has shape {pays.shape}; it must be [S] = ({states},), [S, A] = {states, actions} "
            f"or {LAYOUTS[layout]} = {shape}"
        )
    return Outcomes.gather(
        states,
        actions,
        state=state,
        action=action,
        successor=successor,
        probability=chances.values,
        reward=pays.at(paid_at),
        name_pair=lambda *pair: checks.place("transitions", pair[::-1] if by_action else pair),
    )


def _cube(shape: tuple[int, ...], layout: str, flat: bool) -> tuple[int, ...]:
    """The three axes of the transitions. A `flat` matrix has the first two joined."""
    if flat and len(shape) == 2 and all(shape) and shape[0] % shape[1] == 0:
        states, actions = shape[1], shape[0] // shape[1]
        return (states, actions, states) if layout == "SAS" else (actions, states, states)
    fitting = [name for name in LAYOUTS if len(shape) == 3 and all(shape) and shape[name.index("S")] == shape[2]]
    if layout in fitting:
        return shape
    if fitting:
        raise InputError(
            f"transitions has shape {shape}, which looks like {LAYOUTS[fitting[0]]}; pass layout={fitting[0]!r}"
        )
    raise InputError(
        f"transitions has shape {shape}; it must be {LAYOUTS[layout]}, or a sparse [S * A, S], "
        "with at least one state and action"
    )


def _is_sparse_list(given: Any) -> bool:
    listed = isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.dtype == object and given.ndim)
    return bool(listed) and any(map(scipy.sparse.issparse, given))


def _entries(name: str, given: Any) -> _Entries:
    if _is_sparse_list(given):
        check_size(sum(getattr(part, "nnz", 0) for part in given))
        parts = [_entries(f"{name}[{index}]", part) for index, part in enumerate(given)]
        shape = parts[0].shape
        for index, part in enumerate(parts):
            if part.shape != shape:
                raise InputError(f"{name}[{index}] has shape {part.shape} and {name}[0] has {shape}; they must agree")
        positions = np.concatenate([part.positions + index * math.prod(shape) for index, part in enumerate(parts)])
        return _Entries((len(parts), *shape), positions, np.concatenate([part.values for part in parts]))
    if scipy.sparse.issparse(given):
        check_size(max(given.nnz, *given.shape))
        stored = given.tocoo()
        positions, slot = np.unique(np.ravel_multi_index(stored.coords, stored.shape), return_inverse=True)
        values = np.bincount(slot, checks.floats(name, stored.data))  # SciPy reads repeated entries as their sum
        return _Entries(stored.shape, positions, values.astype(np.float64, copy=False))
    dense = checks.floats(name, given)
    check_size(int(np.count_nonzero(dense)))
    positions = np.flatnonzero(dense)
    return _Entries(dense.shape, positions, dense.flat[positions])

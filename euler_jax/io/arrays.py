"""Moves from a user's transition and reward arrays, dense or sparse."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.io.moves import Moves
from euler_jax.io.source import Source, checked_mask, unmasked
from euler_jax.mdp.outcomes import DUST, TO_FORBID, check_size

# The axes of each layout. N is the next state.
LAYOUTS = {"SAS": "SAN", "ASS": "ASN", "SSA": "SNA", "HSAS": "HSAN"}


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


def read(transitions: Any, rewards: Any, layout: str | None, available: Any) -> Source:
    """Read the arrays that `MDP.from_arrays` describes."""
    assumed = layout is None and not _is_sparse_list(transitions)
    layout = checks.choice("layout", ("SAS" if assumed else "ASS") if layout is None else layout, LAYOUTS)
    chances, pays = _entries("transitions", transitions), _entries("rewards", rewards)
    axes, shape = LAYOUTS[layout], _shape(chances.shape, layout, flat=scipy.sparse.issparse(transitions))
    size = dict(zip(axes, shape, strict=True))
    index = dict(zip(axes, np.unravel_index(chances.positions, shape), strict=True))
    layers, states, actions = size.get("H", 1), size["S"], size["A"]
    check_size(layers * states * actions)

    def name_pair(*pair: int) -> str:
        at = dict(zip("HSA", pair, strict=True))
        return f"transitions[{', '.join(str(at.get(axis, ':')) for axis in axes).removesuffix(', :')}]"

    forms = {tuple(size[axis] for axis in form): form for form in ("S", "SA", "HSA", axes) if set(form) <= set(axes)}
    if pays.shape in forms:
        paid_at = np.ravel_multi_index([index[axis] for axis in forms[pays.shape]], pays.shape)
    elif pays.shape == chances.shape:
        paid_at = chances.positions
    else:
        allowed = " or ".join(f"{_written(form)} = {each}" for each, form in forms.items())
        raise InputError(f"rewards has shape {pays.shape}; it must be {allowed}")
    moves = Moves(
        steps=size.get("H"),
        offered=np.ones((layers, states, actions), bool),
        step=index.get("H", np.zeros_like(index["S"])),
        state=index["S"],
        action=index["A"],
        successor=index["N"],
        probability=chances.values,
        reward=pays.at(paid_at),
        terminated=np.zeros(len(paid_at), bool),
        name_pair=name_pair,
    )
    # These entries would be refused later too, but only here can they be named as the caller holds them.
    read = np.ones(len(paid_at), bool)
    if available is not None:
        mask = checked_mask(available, moves).reshape(-1, states, actions)
        mask = mask if len(mask) == layers else np.logical_or.reduce(mask, keepdims=True)
        read = mask[moves.step % len(mask), moves.state, moves.action]
    chances.refuse("transitions", ~read | (chances.values >= -DUST), "a probability must be a number from 0 to 1")
    finite = ~read | (chances.values <= 0) | np.isfinite(moves.reward)
    _Entries(pays.shape, paid_at, moves.reward).refuse("rewards", finite, f"it must be a finite number, {TO_FORBID}")
    doubt = (
        f"transitions has shape {shape}, which fits several layouts, and is read as [state, action, next state]; "
        "pass layout='SAS' to confirm that, or layout='ASS' or 'SSA'"
    )
    return Source(moves, {}, doubt=doubt * (assumed and states == actions > 1))


def _written(axes: str) -> str:
    return f"[{', '.join(axes.replace('N', 'S'))}]"


def _shape(shape: tuple[int, ...], layout: str, flat: bool) -> tuple[int, ...]:
    """The axes of the transitions. A `flat` matrix has the first two joined."""
    if flat and layout in ("SAS", "ASS") and len(shape) == 2 and all(shape) and shape[0] % shape[1] == 0:
        states, actions = shape[1], shape[0] // shape[1]
        return (states, actions, states) if layout == "SAS" else (actions, states, states)
    fitting = [
        name
        for name, axes in LAYOUTS.items()
        if len(shape) == len(axes) and all(shape) and shape[axes.index("S")] == shape[axes.index("N")]
    ]
    if layout in fitting:
        return shape
    if fitting:
        raise InputError(
            f"transitions has shape {shape}, which looks like {_written(fitting[0])}; pass layout={fitting[0]!r}"
        )
    sparse = ", or a sparse [S * A, S]" * (layout in ("SAS", "ASS"))
    raise InputError(f"transitions has shape {shape}; it must be {_written(layout)}{sparse}, with no empty axis")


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
    dense = checks.floats(name, unmasked(name, given))
    check_size(int(np.count_nonzero(dense)))
    positions = np.flatnonzero(dense)
    return _Entries(dense.shape, positions, dense.flat[positions])

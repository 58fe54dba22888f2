"""The forms in which a user says where episodes begin."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.mdp.names import Names
from euler_jax.mdp.outcomes import SUM_TOLERANCE, divisor

Start = ArrayLike | Mapping[Any, float]
_SHOWN_NAMES = 8


def by_label(start: Any, sequence: Any, names: Any) -> tuple[Any, Any]:
    """A start and a start sequence for a file's states. If it calls any by a number, a number is a name."""
    if not any(str(name).removeprefix("-").isdecimal() for name in (names if np.iterable(names) else ())):
        return start, sequence

    def label(state: Any) -> Any:
        return str(state) if isinstance(state, int | np.integer) else state

    start = {label(state): chance for state, chance in start.items()} if isinstance(start, Mapping) else label(start)
    return start, list(map(label, sequence)) if np.iterable(sequence) and not isinstance(sequence, str) else sequence


class Starts:
    """Checks start states, given by number or by name, against a model's states."""

    def __init__(self, states: int, names: Names | None) -> None:
        self._states = states
        self._index = {name: index for index, name in enumerate(names or ())}

    def distribution(self, start: Start) -> NDArray[np.float64]:
        """From a state, a mapping of states to probabilities, or all the probabilities."""
        if isinstance(start, str) or not np.iterable(start):
            start = {self._state("start", start): 1.0}
        if isinstance(start, Mapping):
            listed = [self._state("start", state) for state in start]
            chances = [checks.real(f"start[{state!r}]", chance) for state, chance in start.items()]
            start = np.bincount(np.array(listed, np.int64), chances, self._states)
        given, states = checks.floats("start", start), self._states
        other = "for a list of first states, use start_sequence"
        if given.shape != (states,):
            raise InputError(f"start has shape {given.shape}; it must be a state or {states} probabilities ({other})")
        checks.entries("start", given, given >= 0, "a probability must be a number from 0 to 1")
        if abs(given.sum() - 1) > SUM_TOLERANCE:
            raise InputError(f"start sums to {given.sum():.7g}, not 1; correct its probabilities ({other})")
        return given / divisor(given.sum()) + 0.0

    def sequence(self, given: ArrayLike) -> NDArray[np.int64]:
        if isinstance(given, list | tuple) and any(isinstance(state, str) for state in given):
            given = [self._state("start_sequence", state) for state in given]
        sequence = checks.wholes("start_sequence", given, most=self._states - 1)
        if sequence.ndim != 1 or not sequence.size:
            raise InputError(f"start_sequence has shape {sequence.shape}; it must be a list of one or more states")
        return sequence

    def _state(self, option: str, state: Any) -> int:
        if not (isinstance(state, str) and self._index):
            return checks.whole(option, state, least=0, most=self._states - 1)
        if state not in self._index:
            shown = ", ".join(list(self._index)[:_SHOWN_NAMES]) + ", ..." * (self._states > _SHOWN_NAMES)
            raise InputError(f"{option} has {state!r}, which names no state; choose from {shown}")
        return self._index[state]

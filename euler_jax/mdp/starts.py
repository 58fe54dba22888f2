"""The forms in which a user says where episodes begin, or what each state is worth."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.mdp.names import Names, spelt
from euler_jax.mdp.outcomes import DUST, divisor, sums_to_one

ByState = ArrayLike | Mapping[Any, float]
_SHOWN_NAMES = 8


def by_label(options: Mapping[str, Any], names: Any) -> dict[str, Any]:
    """Options with each state in them as its source calls it. If that calls any by a number, a number is a name."""
    known = set(map(str, names)) if np.iterable(names) else set()
    numbered = any(name.removeprefix("-").isdecimal() for name in known)

    def label(state: Any) -> Any:
        if isinstance(state, int | np.integer):
            return str(int(state)) if numbered else state
        return spelt(state) if not isinstance(state, list | np.ndarray) and spelt(state) in known else state

    def labelled(option: str, given: Any) -> Any:
        if option == "start_sequence" and np.iterable(given) and not isinstance(given, str):
            return list(map(label, given))
        if option in ("start", "terminal_reward") and isinstance(given, Mapping):
            return {label(state): amount for state, amount in given.items()}
        return label(given) if option == "start" and given is not None else given

    return {option: labelled(option, given) if known else given for option, given in options.items()}


class States:
    """Checks states, given by number or by name, against a model's."""

    def __init__(self, states: int, names: Names | None) -> None:
        self._states = states
        self._index = {name: index for index, name in enumerate(names or ())}

    def amounts(self, option: str, given: ByState, otherwise: str = "") -> NDArray[np.float64]:
        """A number for each state, from all of them or from a mapping that leaves out zeros."""
        if isinstance(given, Mapping):
            listed = np.array([self._state(option, state) for state in given], np.int64)
            given = np.bincount(listed, [checks.real(f"{option}[{key!r}]", given[key]) for key in given], self._states)
        amounts = checks.floats(option, given)
        if amounts.shape != (self._states,):
            raise InputError(
                f"{option} has shape {amounts.shape}; it must be {self._states} numbers or {{state: number}}{otherwise}"
            )
        checks.entries(option, amounts, np.isfinite(amounts), "it must be a finite number")
        return amounts + 0.0

    def distribution(self, start: ByState, tolerance: float) -> NDArray[np.float64]:
        """From a state, a mapping of states to probabilities, or all the probabilities."""
        if isinstance(start, str) or not np.iterable(start):
            start = {self._state("start", start): 1.0}
        other = "for a list of first states, use start_sequence"
        given = self.amounts("start", start, f", or one state ({other})")
        checks.entries("start", given, given >= -DUST, "a probability must be a number from 0 to 1")
        given = np.maximum(given, 0)
        if not (given.any() and sums_to_one(given.sum(), tolerance)):
            raise InputError(
                f"start sums to {given.sum():.7g}, not 1; correct its probabilities, or pass a tolerance if they were "
                f"rounded ({other})"
            )
        return given / divisor(given.sum())

    def sequence(self, given: ArrayLike) -> NDArray[np.int64]:
        if isinstance(given, list | tuple) and any(isinstance(state, str) for state in given):
            given = [self._state("start_sequence", state) for state in given]
        sequence = checks.wholes("start_sequence", given, most=self._states - 1)
        if sequence.ndim != 1 or not sequence.size:
            raise InputError(f"start_sequence has shape {sequence.shape}; it must be a list of one or more states")
        return sequence

    def _state(self, option: str, state: Any) -> int:
        if not (isinstance(state, str) and self._index):
            number = int(state) if isinstance(state, str) and state.isdecimal() else state  # TOML's keys are text
            return checks.whole(option, number, least=0, most=self._states - 1)
        if state not in self._index:
            shown = ", ".join(list(self._index)[:_SHOWN_NAMES]) + ", ..." * (self._states > _SHOWN_NAMES)
            raise InputError(f"{option} has {state!r}, which names no state; choose from {shown}")
        return self._index[state]

"""Validate the settings of a model, such as its start and its reward range, against its outcomes."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike, NDArray

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.mdp import names
from euler_jax.mdp.outcomes import ROUNDING_BELOW_ZERO, SUM_TOLERANCE, Outcomes, divisor, frozen, sums_to_one

_ROUNDING = float(np.finfo(np.float32).eps)
_NEGLIGIBLE = 1e-5  # of the span: what `rescale` may clip
REWARD_NOISES = ("none", "bernoulli", "gaussian")  # a digest holds the position, so add only at the end
LONGEST_HORIZON = 1_000_000
ByState = ArrayLike | Mapping[Any, float]
_SHOWN_NAMES = 8


class RewardRange(NamedTuple):
    """The least and the most that one step can pay. For many models at once, both ends are arrays."""

    low: Any
    high: Any

    @classmethod
    def checked(cls, given: Any) -> "RewardRange":
        """Validate the option `reward_range`."""
        ends = checks.floats("reward_range", given)
        if ends.shape != (2,) or not 0 < float(ends[1]) - float(ends[0]) < math.inf:
            raise InputError(f"reward_range is {given!r}; it must be two finite numbers (low, high) with low < high")
        return cls(float(ends[0]), float(ends[1]))

    @classmethod
    def around(cls, rewards: NDArray[np.float64]) -> "RewardRange":
        """Return (0, 1) if that covers these rewards, and otherwise their least and their greatest."""
        return cls.checked(tuple(map(float, cls.between(rewards.min(), rewards.max()))))

    @classmethod
    def between(cls, least: Any, most: Any) -> "RewardRange":
        """Apply the rule of `around` to arrays of least and greatest rewards. Where they are equal, include 0."""
        unit = cls(0.0, 1.0).covers(least) & cls(0.0, 1.0).covers(most)
        low = np.where(least < most, least, np.minimum(least, 0.0))
        high = np.where(least < most, most, np.maximum(most, 0.0))
        return cls(np.where(unit, 0.0, low), np.where(unit, 1.0, high))

    @property
    def span(self) -> Any:
        """The width of the range."""
        return self.high - self.low

    @property
    def cure(self) -> str:
        """The advice for a user whose reward is outside the range."""
        ends = f"{self.low:.10g}, {self.high:.10g}"
        return f"that is outside reward_range ({ends}), so pass a reward_range that covers it"

    def covers(self, rewards: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Tell which rewards are in range. An end rounded to float32 counts, if the error is small beside the span."""
        below, above = (np.minimum(_ROUNDING * abs(end), _NEGLIGIBLE * self.span) for end in self)
        return (rewards >= self.low - below) & (rewards <= self.high + above)

    def rescale(self, rewards: ArrayLike) -> NDArray[np.float64]:
        """Map rewards to [0, 1], as agents see them."""
        return np.clip((np.asarray(rewards, np.float64) - self.low) / self.span, 0, 1)

    def restore(self, total: ArrayLike, steps: ArrayLike) -> NDArray[np.float64]:
        """Convert a sum of `steps` rescaled rewards to the user's units."""
        return np.asarray(total, np.float64) * self.span + np.asarray(steps, np.float64) * self.low


def checked_fields(
    outcomes: Outcomes,
    *,
    horizon: int,
    start: ByState | None = None,
    start_sequence: ArrayLike | None = None,
    reward_noise: str = "none",
    reward_sd: float | None = None,
    reward_range: tuple[float, float] | None = (0, 1),
    available: Bool[np.ndarray, "layers states actions"] | None = None,
    tolerance: float = SUM_TOLERANCE,
    discount: float = 1.0,
    terminal_reward: ByState | None = None,
    known_end: bool = False,
    name: str | None = None,
    state_names: Iterable[str] | None = None,
    action_names: Iterable[str] | None = None,
    grid: names.Grid | None = None,
) -> dict[str, Any]:
    """Return the fields of an `MDP`, each in its canonical form. The outcomes were made with the mask `available`."""
    state_names = names.checked("state_names", state_names, outcomes.states)
    action_names = names.checked("action_names", action_names, outcomes.actions)
    bounds = RewardRange.around(outcomes.reward) if reward_range is None else RewardRange.checked(reward_range)
    if not (covered := bounds.covers(outcomes.reward)).all():
        real = True if available is None else available.ravel()[outcomes.pair]
        at = np.argmax(~covered & real)
        pair = np.unravel_index(outcomes.pair[at], outcomes.shape)
        place = checks.place("rewards", pair)
        if state_names or action_names:
            place = f"the reward of {names.describe_pair(state_names, action_names, *map(int, pair))}"
        raise InputError(f"{place} is {outcomes.reward[at]:.10g}; {bounds.cure}")
    if name is not None and not isinstance(name, str):
        raise InputError(f"name is {name!r}; it must be text")
    states = States(outcomes.states, state_names)
    if start_sequence is None:
        sequence, distribution = None, states.distribution(0 if start is None else start, tolerance)
    elif start is not None:
        raise InputError("both start and start_sequence were given; pass only one")
    else:
        sequence = frozen(states.sequence(start_sequence))
        distribution = np.bincount(sequence, minlength=outcomes.states) / len(sequence)
    last = None if terminal_reward is None else states.amounts("terminal_reward", terminal_reward)
    return {
        "outcomes": outcomes,
        "horizon": checks.whole("horizon", horizon, most=LONGEST_HORIZON),
        "start": frozen(distribution),
        "start_sequence": sequence,
        "reward_noise": checks.choice("reward_noise", reward_noise, REWARD_NOISES),
        "reward_sd": _reward_sd(reward_noise, reward_sd),
        "reward_range": bounds,
        "available": None if available is None or available.all() else by_step_if_needed(available),
        "discount": checks.real("discount", discount, least=0, most=1),
        "terminal_reward": frozen(last) if last is not None and last.any() else None,
        "known_end": checks.flag("known_end", known_end),
        "name": name,
        "state_names": state_names,
        "action_names": action_names,
        "grid": grid,
    }


def by_step_if_needed(layered: Bool[np.ndarray, "layers ..."]) -> Bool[np.ndarray, "..."]:
    """Return a read-only copy, without its first axis if nothing changes along it."""
    return frozen((layered[0] if (layered == layered[0]).all() else layered).copy())


def _reward_sd(noise: str, given: Any) -> float | None:
    if noise == "gaussian":
        if given is None:
            raise InputError("reward_noise is 'gaussian'; pass its standard deviation too, as reward_sd=0.1")
        return checks.real("reward_sd", given, least=0)
    if given is not None:
        raise InputError(f"reward_sd is {given!r:.40}, but reward_noise is {noise!r}; pass reward_noise='gaussian'")
    return None


def by_label(options: Mapping[str, Any], state_names: Any) -> dict[str, Any]:
    """Rewrite the states in these options as names. If any state's name is a number, numbers are read as names."""
    known = set(map(str, state_names)) if np.iterable(state_names) else set()
    numbered = any(name.removeprefix("-").isdecimal() for name in known)

    def label(state: Any) -> Any:
        if isinstance(state, int | np.integer):
            return str(int(state)) if numbered else state
        return (
            names.as_name(state)
            if not isinstance(state, list | np.ndarray) and names.as_name(state) in known
            else state
        )

    def labelled(option: str, given: Any) -> Any:
        if option == "start_sequence" and np.iterable(given) and not isinstance(given, str):
            return list(map(label, given))
        if option in ("start", "terminal_reward") and isinstance(given, Mapping):
            return {label(state): amount for state, amount in given.items()}
        return label(given) if option == "start" and given is not None else given

    return {option: labelled(option, given) if known else given for option, given in options.items()}


class States:
    """A validator for the options that refer to a model's states, by number or by name."""

    def __init__(self, states: int, state_names: names.Names | None) -> None:
        self._states = states
        self._index = {name: index for index, name in enumerate(state_names or ())}

    def amounts(self, option: str, given: ByState, otherwise: str = "") -> NDArray[np.float64]:
        """Read a number for each state, from an array or from a mapping that leaves out zeros."""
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
        """Read a start distribution from a state, a mapping of states to probabilities, or an array."""
        if isinstance(start, str) or not np.iterable(start):
            start = {self._state("start", start): 1.0}
        other = "for a list of first states, use start_sequence"
        given = self.amounts("start", start, f", or one state ({other})")
        checks.entries("start", given, given >= -ROUNDING_BELOW_ZERO, "a probability must be a number from 0 to 1")
        given = np.maximum(given, 0)
        if not (given.any() and sums_to_one(given.sum(), tolerance)):
            raise InputError(
                f"start sums to {given.sum():.7g}, not 1; correct its probabilities, or pass a tolerance if they were "
                f"rounded ({other})"
            )
        return given / divisor(given.sum())

    def sequence(self, given: ArrayLike) -> NDArray[np.int64]:
        """Read a sequence of first states."""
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
            shown = ", ".join(list(self._index)[:_SHOWN_NAMES])
            if self._states > _SHOWN_NAMES:
                shown += ", ..."
            raise InputError(f"{option} has {state!r}, which names no state; choose from {shown}")
        return self._index[state]

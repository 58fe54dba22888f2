"""The rest of a model, checked against its outcomes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.mdp import names
from euler_jax.mdp.outcomes import SUM_TOLERANCE, Outcomes, frozen
from euler_jax.mdp.starts import ByState, States
from euler_jax.mdp.units import RewardRange

REWARD_NOISES = ("none", "bernoulli", "gaussian")  # a digest holds the position, so add only at the end
LONGEST_HORIZON = 1_000_000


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
    """The fields of an `MDP`, each in one canonical form. `available` is the mask that the outcomes were made with."""
    state_names = names.checked("state_names", state_names, outcomes.states)
    action_names = names.checked("action_names", action_names, outcomes.actions)
    bounds = RewardRange.around(outcomes.reward) if reward_range is None else RewardRange.checked(reward_range)
    if not (covered := bounds.covers(outcomes.reward)).all():
        real = True if available is None else available.ravel()[outcomes.pair]
        at = np.argmax(~covered & real)
        pair = np.unravel_index(outcomes.pair[at], outcomes.shape)
        place = checks.place("rewards", pair)
        if state_names or action_names:
            place = f"the reward of {names.word_pair(state_names, action_names, *map(int, pair))}"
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
    """A read-only copy, without its first axis if nothing changes along it."""
    return frozen((layered[0] if (layered == layered[0]).all() else layered).copy())


def _reward_sd(noise: str, given: Any) -> float | None:
    if noise == "gaussian":
        if given is None:
            raise InputError("reward_noise is 'gaussian'; pass its standard deviation too, as reward_sd=0.1")
        return checks.real("reward_sd", given, least=0)
    if given is not None:
        raise InputError(f"reward_sd is {given!r:.40}, but reward_noise is {noise!r}; pass reward_noise='gaussian'")
    return None

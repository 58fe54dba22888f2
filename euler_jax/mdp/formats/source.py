"""What a loader hands over: outcomes, and the settings that came with them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from euler_jax.checks import InputError
from euler_jax.mdp.outcomes import Outcomes

FORMAT, FORMAT_VERSION = "euler_jax model", 1


class Source(NamedTuple):
    """A model before the caller's own settings replace those that came with it.

    Attributes:
        settings: Arguments of `assemble`.
        recipe: Where it came from, and with what `options`.
        ends: Whether a last state was added, for episodes that are over.
    """

    outcomes: Outcomes
    settings: dict[str, Any]
    recipe: dict[str, Any]
    ends: bool = False


def check_version(found: Any) -> None:
    if found != FORMAT_VERSION:
        raise InputError(f"its format version is {found!r}, and this is {FORMAT_VERSION}; upgrade euler-jax")


def gather_episodic(
    states: int,
    actions: int,
    *,
    terminated: NDArray[np.bool_],
    name_pair: Callable[[int, int], str],
    **columns: NDArray[Any],
) -> Outcomes:
    """`Outcomes.gather` for flat columns. Outcomes that end the episode lead to a new last state, which pays 0."""
    if terminated.any():
        columns["successor"] = np.where(terminated, states, columns["successor"])
        resting = {"state": states, "action": np.arange(actions), "successor": states, "probability": 1, "reward": 0}
        columns = {key: np.append(columns[key], np.broadcast_to(last, actions)) for key, last in resting.items()}
        states += 1
    return Outcomes.gather(states, actions, name_pair=name_pair, **columns)

"""What a loader hands over, and how the caller's options replace what came with it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool
from numpy.typing import NDArray

from euler_jax import checks, naming
from euler_jax.checks import InputError
from euler_jax.io.moves import Moves
from euler_jax.mdp import names
from euler_jax.mdp.model import MDP, Options
from euler_jax.mdp.outcomes import SUM_TOLERANCE
from euler_jax.mdp.settings import by_label

FORMAT, FORMAT_VERSIONS = "euler_jax model", (1, 2)
REPLACEABLE = ("horizon", "start", "start_sequence", "reward_noise", "reward_range")


SETTINGS = (*REPLACEABLE, *Options.__annotations__)


class Source(NamedTuple):
    """A model before the caller's own settings replace those that came with it.

    Attributes:
        settings: Arguments of `assemble`.
        recipe: Where it came from, and with what `options`; None if it has no address, and numbers states from 0.
        doubt: A warning for the caller.
    """

    moves: Moves
    settings: dict[str, Any]
    recipe: dict[str, Any] | None = None
    doubt: str = ""

    def under(self, name: str | None, given: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of `assemble`. What the caller has given goes in the label and the recipe."""
        settings: dict[str, Any] = {"reward_range": None} | self.settings
        if given.keys() & {"start", "start_sequence"}:
            settings |= {"start": None, "start_sequence": None}
        if given.get("reward_noise", "gaussian") != "gaussian":
            settings |= {"reward_sd": None}
        if self.recipe is not None:
            given = by_label(given, settings.get("state_names"))
            options = self.recipe["options"] | given
            if name is None and settings.get("name") is not None:
                shown, implied = ({key: names.brief(each[key]) for key in each} for each in (options, settings))
                name = naming.label(settings["name"], shown, implied)
            settings["recipe"] = self.recipe | {"options": _plain(options)}
        return _settled(self.moves, settings | dict(given) | {"name": name})


def _settled(moves: Moves, settings: dict[str, Any]) -> dict[str, Any]:
    mask = None if settings.get("available") is None else checked_mask(settings["available"], moves)
    if mask is not None and mask.ndim == 3 and moves.steps is None:
        moves = moves.at_each(len(mask))
    horizon = settings.get("horizon", moves.steps)
    if horizon is None:
        raise InputError("this model sets no horizon; pass one, as horizon=20 or, in a command, -e horizon=20")
    if moves.steps not in (None, checks.whole("horizon", horizon)):
        raise InputError(
            f"horizon is {horizon!r}, but the model has {moves.steps:,} steps; leave horizon out, or change its steps"
        )
    tolerance = checks.real("tolerance", settings.get("tolerance", SUM_TOLERANCE), least=0, most=0.5)
    outcomes, available = moves.settle(mask, tolerance)
    if settings.get("start") is None and settings.get("start_sequence") is None:
        settings["start"] = int(moves.offered[0].any(axis=1).argmax())
    if outcomes.states > moves.states:
        for key in ("start", "terminal_reward"):
            if np.asarray(settings.get(key), object).shape == (moves.states,):
                settings[key] = [*settings[key], 0]
        if np.shape(settings.get("state_names") or ()) == (moves.states,):
            settings["state_names"] = names.with_terminal(settings["state_names"])
    return settings | {"outcomes": outcomes, "horizon": horizon, "available": available, "tolerance": tolerance}


def checked_mask(given: Any, moves: Moves) -> Bool[np.ndarray, "*steps states actions"]:
    """The option `available`. It may have a row for the state that terminated moves lead to."""
    mask, (layers, states, actions) = checks.floats("available", given), moves.offered.shape
    if moves.terminated.any() and mask.shape[-2:] == (states + 1, actions):
        mask = mask[..., :-1, :]
    by_step = mask.ndim == 3 and len(mask) > 0 and moves.steps in (None, len(mask))
    if mask.shape[by_step:] != (states, actions):
        steps = f"({'H' if moves.steps is None else layers}, {states}, {actions})"
        raise InputError(f"available has shape {mask.shape}; it must be [S, A] = {states, actions} or {steps}")
    checks.entries("available", mask, (mask == 0) | (mask == 1), "it must be true or false")
    return mask == 1


def unmasked(name: str, given: Any) -> Any:
    """The value, unless it or one of its parts has masked entries, whose mask NumPy would drop."""
    parts = given.values() if isinstance(given, Mapping) else given if isinstance(given, list | tuple) else [given]
    if any(np.ma.is_masked(part) for part in parts):
        raise InputError(f"{name} has masked entries; fill them in, and say with available which pairs do not exist")
    return given


def departures(mdp: "MDP") -> dict[str, Any]:
    """The fields that format 1 lacks, where they are not at their defaults."""
    every = {
        "steps": mdp.horizon if mdp.stage_dependent else None,
        "available": mdp.available,
        "reward_sd": mdp.reward_sd,
        "discount": mdp.discount if mdp.discount < 1 else None,
        "terminal_reward": mdp.terminal_reward,
        "known_end": mdp.known_end or None,
    }
    return {key: value for key, value in every.items() if value is not None}


def listing(mdp: "MDP") -> tuple[int, dict[str, Any], dict[str, NDArray[Any]]]:
    """For a file: the lowest format version that holds a model, the settings that only version 2 has, and columns."""
    outcomes, extra = mdp.outcomes, departures(mdp)
    version, (step, state, action) = 2 if extra else 1, outcomes.indices()
    columns = {"step": step} if extra.pop("steps", None) else {}
    columns |= {"state": state, "action": action, "next_state": outcomes.successor}
    columns |= {"probability": outcomes.probability, "reward": outcomes.reward}
    if "available" in extra:
        columns["available"] = np.broadcast_to(extra.pop("available"), outcomes.shape).ravel()[outcomes.pair]
    return version, extra, columns


def check_version(found: Any) -> None:
    if found not in FORMAT_VERSIONS:
        raise InputError(f"its format version is {found!r}, and this is {FORMAT_VERSIONS[-1]}; upgrade euler-jax")


@contextmanager
def placed(place: Any) -> Iterator[None]:
    """Say where bad input was found."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error


def _plain(option: Any) -> Any:
    """An option in a form that JSON can hold."""
    if isinstance(option, Mapping):
        return {str(key): _plain(value) for key, value in option.items()}
    return np.asarray(option).tolist() if hasattr(option, "__array__") else option

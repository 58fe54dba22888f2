"""What every reader returns, how the caller's options apply to it, and what both file formats store."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import NDArray

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.mdp import names
from euler_jax.mdp.model import MDP, Options, assemble
from euler_jax.mdp.outcomes import SUM_TOLERANCE, NamePair, Outcomes, check_size
from euler_jax.mdp.settings import by_label

SETTINGS = ("horizon", "start", "start_sequence", "reward_noise", "reward_range", *Options.__annotations__)
FORMAT = "euler_jax model"
FORMAT_VERSION = 3  # Version 2 added steps, masks and several settings. Version 3 added the count of rows.
ROW_COUNT = "rows_written"
_MOVE_FIELDS = ("step", "state", "action", "successor", "probability", "reward")


@dataclass(frozen=True, eq=False, kw_only=True)
class Moves:
    """Transitions as a reader found them: unchecked and in any order, but with indices in range.

    Attributes:
        steps: How many steps they describe; None if they hold at every step, when `step` is all 0.
        offered: The pairs that the source has. Any other is unavailable, and a state with none ends the episode.
        terminated: The moves that end the episode, whose successors are not read.
        name_pair: Names a step, a state and an action for an error message, in the source's own terms.
    """

    steps: int | None
    offered: Bool[np.ndarray, "layers states actions"]
    step: Int[np.ndarray, " moves"]
    state: Int[np.ndarray, " moves"]
    action: Int[np.ndarray, " moves"]
    successor: Int[np.ndarray, " moves"]
    probability: Float[np.ndarray, " moves"]
    reward: Float[np.ndarray, " moves"]
    terminated: Bool[np.ndarray, " moves"]
    name_pair: NamePair

    @property
    def states(self) -> int:
        return self.offered.shape[1]

    def repeated(self, steps: int) -> "Moves":
        """Repeat stationary moves for each of so many steps."""
        check_size(steps * max(len(self.state), self.offered.size))
        tiled: dict[str, Any] = {key: np.tile(getattr(self, key), steps) for key in (*_MOVE_FIELDS[1:], "terminated")}
        step, offered = np.arange(steps).repeat(len(self.state)), self.offered.repeat(steps, axis=0)
        return replace(self, steps=steps, offered=offered, step=step, **tiled)

    def to_outcomes(
        self, available: Bool[np.ndarray, "*steps states actions"] | None, tolerance: float
    ) -> tuple[Outcomes, Bool[np.ndarray, "layers states actions"]]:
        """Check the moves, and return them as outcomes, with the mask of available pairs.

        A state with no moves stays as it is and pays 0. A last state of that kind is added for episodes that cannot
        rest where they end: after a terminated move, or in a state that has moves again at a later step.
        """
        layers, states, actions = self.offered.shape
        columns = {key: getattr(self, key) for key in _MOVE_FIELDS}
        idle = ~np.logical_or.reduce(self.offered, axis=2)
        paused = idle & ~np.logical_and.accumulate(idle[::-1])[::-1]  # Idle now, but with moves at a later step.
        allowed = self.offered if available is None else self.offered & available
        if (stuck := ~idle & ~allowed.any(axis=2)).any():
            place = checks.place("available", np.argwhere(stuck[0] if layers == 1 else stuck)[0])
            raise InputError(
                f"{place} leaves that state no action; allow one, which may stay put and pay 0 to end the episode"
            )
        if self.terminated.any() or paused.any():
            entered = np.roll(paused, -1, axis=0) & (np.arange(layers) < layers - 1)[:, None]
            ended = self.terminated | entered[self.step, np.where(self.terminated, 0, self.successor)]
            columns["successor"] = np.where(ended, states, self.successor)
            idle = np.pad(idle, ((0, 0), (0, 1)), constant_values=True)
            paused = np.pad(paused, ((0, 0), (0, 1)))
            allowed = np.pad(allowed, ((0, 0), (0, 1), (0, 0)))
        if idle.any():
            step, state, action = np.nonzero(np.broadcast_to(idle[..., None], allowed.shape))
            resting = step, state, action, np.where(paused[step, state], states, state), 1.0, 0.0
            for key, more in zip(_MOVE_FIELDS, np.broadcast_arrays(*resting), strict=True):
                columns[key] = np.append(columns[key], more)
            allowed = allowed | idle[..., None]
        options: dict[str, Any] = {"available": allowed, "tolerance": tolerance, "name_pair": self.name_pair}
        return Outcomes.gather(allowed.shape[1], actions, layers, **columns, **options), allowed


@dataclass(frozen=True)
class Source:
    """A model as a reader found it, before the caller's settings replace its own.

    Attributes:
        moves: Its transitions.
        settings: Arguments of `assemble`.
        recipe: Where it came from, and with what "options". It is None for arrays, whose states count from 0.
    """

    moves: Moves
    settings: dict[str, Any]
    recipe: dict[str, Any] | None = None

    def build(self, name: str | None, given: Mapping[str, Any]) -> MDP:
        """Build the model under the caller's settings, which also go into its label and its recipe."""
        settings: dict[str, Any] = {"reward_range": None} | self.settings
        if given.keys() & {"start", "start_sequence"}:
            settings |= {"start": None, "start_sequence": None}
        if given.get("reward_noise", "gaussian") != "gaussian":
            settings["reward_sd"] = None
        if self.recipe is not None:
            given = by_label(given, settings.get("state_names"))
            options = self.recipe["options"] | given
            if name is None and settings.get("name") is not None:
                shown, implied = ({key: names.brief(each[key]) for key in each} for each in (options, settings))
                name = names.label_with_options(settings["name"], shown, implied)
            settings["recipe"] = self.recipe | {"options": _jsonable(options)}
        return _build(self.moves, settings | dict(given) | {"name": name})


def _build(moves: Moves, settings: dict[str, Any]) -> MDP:
    mask = None if settings.get("available") is None else checked_mask(settings["available"], moves)
    if mask is not None and mask.ndim == 3 and moves.steps is None:
        moves = moves.repeated(len(mask))
    horizon = settings.get("horizon", moves.steps)
    if horizon is None:
        raise InputError("this model sets no horizon; pass one, as horizon=20 or, in a command, -e horizon=20")
    if moves.steps not in (None, checks.whole("horizon", horizon)):
        raise InputError(
            f"horizon is {horizon!r}, but the model has {moves.steps:,} steps; leave horizon out, or change its steps"
        )
    tolerance = checked_tolerance(settings)
    outcomes, available = moves.to_outcomes(mask, tolerance)
    has_start = settings.get("start") is not None or settings.get("start_sequence") is not None
    first = int(moves.offered[0].any(axis=1).argmax())
    if not has_start:
        settings["start"] = first
    if outcomes.states > moves.states:  # A terminal state was added, which the caller need not know of.
        for key in ("start", "terminal_reward"):
            if np.asarray(settings.get(key), object).shape == (moves.states,):
                settings[key] = [*settings[key], 0]
        if np.shape(settings.get("state_names") or ()) == (moves.states,):
            settings["state_names"] = names.with_terminal(settings["state_names"])
    settings |= {"horizon": horizon, "available": available, "tolerance": tolerance}
    mdp = assemble(outcomes, **settings)
    if not has_start and is_isolated(outcomes, first, moves.states):
        default = names.describe_states(mdp.state_names, np.array([first]))
        raise InputError(
            f"no start was given, and the default, {default}, leads to no other state; "
            "say where episodes begin with the option start, even if it is there"
        )
    return mdp


def is_isolated(outcomes: Outcomes, state: int, states: int) -> bool:
    """Tell whether, in some model, no move leads from `state` to another of the first `states` states."""
    leaves = (outcomes.successor != state) & (outcomes.successor < states)
    by_model = outcomes.reduce(np.maximum, leaves)[..., state, :].reshape(outcomes.models or 1, -1)
    return states > 1 and not by_model.any(axis=1).all()


def checked_tolerance(settings: Mapping[str, Any]) -> float:
    """Return the option `tolerance`, or its default."""
    return checks.real("tolerance", settings.get("tolerance", SUM_TOLERANCE), least=0, most=0.5)


def checked_mask(given: Any, moves: Moves) -> Bool[np.ndarray, "*steps states actions"]:
    """Return the option `available` as booleans. It may have a row for the state that terminated moves lead to."""
    mask = checks.floats("available", given)
    layers, states, actions = moves.offered.shape
    if moves.terminated.any() and mask.shape[-2:] == (states + 1, actions):
        mask = mask[..., :-1, :]
    has_steps = mask.ndim == 3 and len(mask) > 0 and moves.steps in (None, len(mask))
    if (mask.shape[1:] if has_steps else mask.shape) != (states, actions):
        with_steps = f"({'H' if moves.steps is None else layers}, {states}, {actions})"
        raise InputError(f"available has shape {mask.shape}; it must be [S, A] = {states, actions} or {with_steps}")
    checks.entries("available", mask, (mask == 0) | (mask == 1), "it must be true or false")
    return mask == 1


def unmasked(name: str, given: Any) -> Any:
    """Return a value, and refuse it if it or one of its parts has masked entries, whose mask NumPy would drop."""
    parts = given.values() if isinstance(given, Mapping) else given if isinstance(given, list | tuple) else [given]
    if any(np.ma.is_masked(part) for part in parts):
        raise InputError(f"{name} has masked entries; fill them in, and say with available which pairs do not exist")
    return given


def _jsonable(option: Any) -> Any:
    if isinstance(option, Mapping):
        return {str(key): _jsonable(value) for key, value in option.items()}
    return np.asarray(option).tolist() if hasattr(option, "__array__") else option


def stored_settings(mdp: MDP) -> dict[str, Any]:
    """Return the settings that a file stores. The mask is stored as a column instead."""
    settings = {key: getattr(mdp, key) for key in ("name", *SETTINGS) if key not in ("available", "tolerance")}
    if mdp.start_sequence is not None:
        del settings["start"]
    return {key: value for key, value in settings.items() if value is not None}


def stored_columns(mdp: MDP) -> dict[str, NDArray[Any]]:
    """Return the columns that a file stores, with a row for each outcome."""
    outcomes = mdp.outcomes
    step, state, action = outcomes.indices()
    columns = {"step": step} if mdp.stage_dependent else {}
    columns |= {"state": state, "action": action, "next_state": outcomes.successor}
    columns |= {"probability": outcomes.probability, "reward": outcomes.reward}
    if mdp.available is not None:
        columns["available"] = np.broadcast_to(mdp.available, outcomes.shape).ravel()[outcomes.pair]
    return columns


def check_stored(version: Any, written: int | None, found: int) -> None:
    """Refuse a file of `to_file`'s that is too new, or that has fewer rows than were written.

    Args:
        version: Its format version, or None if it has none.
        written: The count of rows that it states, or None.
        found: The count of rows that it has.
    """
    if version not in (None, *range(1, FORMAT_VERSION + 1)):
        raise InputError(f"its format version is {version!r}, and this is {FORMAT_VERSION}; upgrade euler-jax")
    if written is None and version is not None and version >= 3:
        raise InputError(
            f"it has lost the count of rows that to_file puts last, so it may have been cut short; copy or write it "
            f"again. If you removed that on purpose, put back {ROW_COUNT} with the value {found}"
        )
    if written is not None and found < written:
        raise InputError(
            f"it was written with {written:,} rows and has lost {written - found:,}; copy or write it again. "
            f"If you removed them on purpose, set its {ROW_COUNT} to {found}"
        )

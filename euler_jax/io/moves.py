"""Transitions as a loader found them, and the rules for what they leave out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.mdp.outcomes import NamePair, Outcomes, check_size

_COLUMNS = ("step", "state", "action", "successor", "probability", "reward")


@dataclass(frozen=True, eq=False, kw_only=True)
class Moves:
    """Unchecked outcomes in any order, with indices in range.

    Attributes:
        steps: How many steps they describe; None if they hold at every step, when `step` is all 0.
        offered: The pairs that the source has. Any other is unavailable, and a state with none ends the episode.
        terminated: The moves that end the episode, whose successors are not read.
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

    def at_each(self, steps: int) -> "Moves":
        """Moves that hold at every step, listed for each."""
        check_size(steps * max(len(self.state), self.offered.size))
        tiled: dict[str, Any] = {key: np.tile(getattr(self, key), steps) for key in (*_COLUMNS[1:], "terminated")}
        step, offered = np.arange(steps).repeat(len(self.state)), self.offered.repeat(steps, axis=0)
        return replace(self, steps=steps, offered=offered, step=step, **tiled)

    def settle(
        self, available: Bool[np.ndarray, "*steps states actions"] | None, tolerance: float
    ) -> tuple[Outcomes, Bool[np.ndarray, "layers states actions"]]:
        """The outcomes, and which pairs are available.

        A state with no moves stays as it is and pays 0. A last state of that kind is added for episodes that cannot
        rest where they end: after a terminated move, or in a state that has moves again at a later step.
        """
        layers, states, actions = self.offered.shape
        columns = {key: getattr(self, key) for key in _COLUMNS}
        idle = ~np.logical_or.reduce(self.offered, axis=2)
        paused = idle & ~np.logical_and.accumulate(idle[::-1])[::-1]
        allowed = self.offered if available is None else self.offered & available
        if (stuck := ~idle & ~allowed.any(axis=2)).any():
            place = checks.place("available", np.argwhere(stuck)[0][layers == 1 :])
            raise InputError(
                f"{place} leaves that state no action; allow one, which may stay put and pay 0 to end the episode"
            )
        if self.terminated.any() or paused.any():
            entered = np.roll(paused, -1, axis=0) & (np.arange(layers) < layers - 1)[:, None]
            ended = self.terminated | entered[self.step, np.where(self.terminated, 0, self.successor)]
            columns["successor"] = np.where(ended, states, self.successor)
            idle, paused = np.pad(idle, ((0, 0), (0, 1)), constant_values=True), np.pad(paused, ((0, 0), (0, 1)))
            allowed = np.pad(allowed, ((0, 0), (0, 1), (0, 0)))
        if idle.any():
            step, state, action = np.nonzero(np.broadcast_to(idle[..., None], allowed.shape))
            resting = step, state, action, np.where(paused[step, state], states, state), 1.0, 0.0
            for key, more in zip(_COLUMNS, np.broadcast_arrays(*resting), strict=True):
                columns[key] = np.append(columns[key], more)
            allowed = allowed | idle[..., None]
        options: dict[str, Any] = {"available": allowed, "tolerance": tolerance, "name_pair": self.name_pair}
        return Outcomes.gather(allowed.shape[1], actions, layers, **columns, **options), allowed

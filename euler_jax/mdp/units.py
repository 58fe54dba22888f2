"""The map between a user's rewards and the interval [0, 1] that agents see."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from euler_jax import checks
from euler_jax.checks import InputError

_ROUNDING = float(np.finfo(np.float32).eps)
_NEGLIGIBLE = 1e-5  # of the span: what `rescale` may clip


class RewardRange(NamedTuple):
    """The least and the most that one step can pay."""

    low: float
    high: float

    @classmethod
    def checked(cls, given: Any) -> "RewardRange":
        ends = checks.floats("reward_range", given)
        if ends.shape != (2,) or not 0 < float(ends[1]) - float(ends[0]) < math.inf:
            raise InputError(f"reward_range is {given!r}; it must be two finite numbers (low, high) with low < high")
        return cls(float(ends[0]), float(ends[1]))

    @classmethod
    def around(cls, rewards: NDArray[np.float64]) -> "RewardRange":
        """(0, 1) if it will do, and otherwise the least and the most of these rewards."""
        if cls(0.0, 1.0).covers(rewards).all():
            return cls(0.0, 1.0)
        low, high = float(rewards.min()), float(rewards.max())
        return cls.checked((low, high) if low < high else (min(low, 0.0), max(high, 0.0)))

    @property
    def span(self) -> float:
        return self.high - self.low

    @property
    def cure(self) -> str:
        """What to tell a user whose reward is not in the range."""
        ends = f"{self.low:.10g}, {self.high:.10g}"
        return f"that is outside reward_range ({ends}), so pass a reward_range that covers it"

    def covers(self, rewards: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Which rewards are in range. An end that was rounded to float32 counts as in, unless the span would notice."""
        below, above = (min(_ROUNDING * abs(end), _NEGLIGIBLE * self.span) for end in self)
        return (rewards >= self.low - below) & (rewards <= self.high + above)

    def rescale(self, rewards: ArrayLike) -> NDArray[np.float64]:
        """Rewards as agents see them."""
        return np.clip((np.asarray(rewards, np.float64) - self.low) / self.span, 0, 1)

    def restore(self, total: ArrayLike, steps: ArrayLike) -> NDArray[np.float64]:
        """A sum of `steps` rescaled rewards, in the user's units."""
        return np.asarray(total, np.float64) * self.span + np.asarray(steps, np.float64) * self.low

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
        """Return `around` for models with these least and greatest rewards. A lone reward is joined with 0."""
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
        """What to tell a user whose reward is not in the range."""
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

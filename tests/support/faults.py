"""A bandit, and an agent whose plan becomes unsound."""

import jax.numpy as jnp
import numpy as np

import euler_jax as ej
from euler_jax.agents import Bracket
from tests.models import Simple


def bandit(rewards=(0.2, 0.8), **options):
    return ej.MDP.from_arrays(np.ones((1, len(rewards), 1)), [rewards], 1, name="bandit", **options)


def final(result, name="regret"):
    return result[name].isel(episode=-1).item()


class Spoilt(Simple):
    """From episode `since` on, one of its numbers is NaN. Upper bounds are spoilt only where the reward is `paying`."""

    since: float = 7.0
    paying: float = 0.8
    part: str = "upper"
    tie_break: str = "unclipped"

    def prepare(self, pair, setting):
        return super().prepare(pair, setting), self._spoiler(setting)

    def backup(self, prepared, following):
        (lower, upper), (reward, _), spoiler = super().backup(prepared[0], following), *prepared
        if self.part == "upper":
            return Bracket(lower, upper + jnp.where(abs(reward - self.paying) < 0.01, spoiler, 0))
        return Bracket(lower + spoiler if self.part == "lower" else lower, upper)

    def limits(self, steps_left, setting):
        return 0, steps_left + self._spoiler(setting) if self.part == "cap" else steps_left

    def _spoiler(self, setting):
        return jnp.where(setting.episode >= self.since, jnp.nan, 0)

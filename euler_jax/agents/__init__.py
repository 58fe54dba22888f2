"""The agents, and the parts from which to build another."""

from euler_jax.agents.catalogue import make, names
from euler_jax.agents.euler import Euler
from euler_jax.agents.intervals import (
    Bernstein,
    BernsteinReward,
    Constants,
    Hoeffding,
    HoeffdingReward,
    Interval,
    RewardBonus,
    StrictBernstein,
)
from euler_jax.agents.protocols import (
    Agent,
    Bracket,
    CountAgent,
    Episode,
    GeneralAgent,
    Moments,
    Pair,
    Proposal,
    Setting,
)

__all__ = [
    "Agent",
    "Bernstein",
    "BernsteinReward",
    "Bracket",
    "Constants",
    "CountAgent",
    "Episode",
    "Euler",
    "GeneralAgent",
    "Hoeffding",
    "HoeffdingReward",
    "Interval",
    "Moments",
    "Pair",
    "Proposal",
    "RewardBonus",
    "Setting",
    "StrictBernstein",
    "make",
    "names",
]

"""The agents, and the parts from which to build another."""

from euler_jax.agents.base import (
    Agent,
    Backup,
    Bracket,
    CountAgent,
    Episode,
    Extras,
    GeneralAgent,
    Moments,
    Pair,
    Proposal,
    Setting,
)
from euler_jax.agents.baselines import EpsilonGreedy, PolicyGradient
from euler_jax.agents.best_policy import BPIUCBVI, BPIUCRL
from euler_jax.agents.catalogue import make, names
from euler_jax.agents.euler import Euler, EulerGP, StrongEuler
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
from euler_jax.agents.kl_ucrl import KLUCRL
from euler_jax.agents.posterior import OPSRL, PSRL, RLSVI
from euler_jax.agents.q_learning import UCBMQ, QLearning, RandQL, UCBAdvantage
from euler_jax.agents.rf_express import RFExpress
from euler_jax.agents.ubev import ORLC, UBEV, UBEVS
from euler_jax.agents.ucbvi import EQO, MVP, UCBVI, GreedyUCBVI, MonotoneUCBVI
from euler_jax.agents.ucrl2 import UCRL2
from euler_jax.agents.visits import Visit, VisitAgent

__all__ = [
    "BPIUCBVI",
    "BPIUCRL",
    "EQO",
    "KLUCRL",
    "MVP",
    "OPSRL",
    "ORLC",
    "PSRL",
    "RLSVI",
    "UBEV",
    "UBEVS",
    "UCBMQ",
    "UCBVI",
    "UCRL2",
    "Agent",
    "Backup",
    "Bernstein",
    "BernsteinReward",
    "Bracket",
    "Constants",
    "CountAgent",
    "Episode",
    "EpsilonGreedy",
    "Euler",
    "EulerGP",
    "Extras",
    "GeneralAgent",
    "GreedyUCBVI",
    "Hoeffding",
    "HoeffdingReward",
    "Interval",
    "Moments",
    "MonotoneUCBVI",
    "Pair",
    "PolicyGradient",
    "Proposal",
    "QLearning",
    "RFExpress",
    "RandQL",
    "RewardBonus",
    "Setting",
    "StrictBernstein",
    "StrongEuler",
    "UCBAdvantage",
    "Visit",
    "VisitAgent",
    "make",
    "names",
]

"""Small benchmarks of exploration, with a small reward near the start and a large one that is hard to reach."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from euler_jax import checks
from euler_jax.envs.catalogue import family
from euler_jax.envs.parts import tabled
from euler_jax.mdp import MDP
from euler_jax.mdp.model import assemble
from euler_jax.mdp.outcomes import MOST_OUTCOMES, Outcomes

LEFT, RIGHT = 0, 1
_ACTIONS = ("left", "right")
_MOST_STATES = MOST_OUTCOMES // 6
_ARM_CHANCES = (1, 0.15, 0.10, 0.05, 0.03, 0.01)
_ROOM_PAYS = (50, 133, 300, 800, 1660, 6000)


@family
def river_swim(
    states: int = 6, horizon: int = 20, *, reward_noise: str = "none", reward_sd: float | None = None
) -> MDP:
    """RiverSwim as in Osband, Russo and Van Roy (2013): swim against the current for a reward of 1.

    Left always succeeds, and pays 0.005 in the first state. Right goes back, stays or goes forward with probability
    0.05, 0.6 and 0.35; it advances from the first state with 0.6, and holds the last with 0.6, where it pays 1.
    """
    right = np.tile([0.05, 0.6, 0.35], (checks.whole("states", states, least=2, most=_MOST_STATES), 1))
    right[0], right[-1] = (0, 0.4, 0.6), (0.4, 0.6, 0)
    outcomes = _line(right, left_reward=0.005)
    return assemble(outcomes, horizon=horizon, reward_noise=reward_noise, reward_sd=reward_sd, action_names=_ACTIONS)


@family
def river_swim_original(states: int = 6, horizon: int = 20) -> MDP:
    """RiverSwim as in Strehl and Littman (2008), with its rewards of 5 and 10,000.

    Left always succeeds, and pays 5 in the first state. Right goes back, stays or goes forward with probability 0.1,
    0.6 and 0.3; it advances from the first state with 0.3, and holds the last with 0.3, when it pays 10,000.
    Episodes start in state 1 or 2.
    """
    right = np.tile([0.1, 0.6, 0.3], (checks.whole("states", states, least=3, most=_MOST_STATES), 1))
    right[0], right[-1] = (0, 0.7, 0.3), (0.7, 0.3, 0)
    outcomes = _line(right, left_reward=5, right_reward=(0, 10_000, 0))
    return assemble(outcomes, horizon=horizon, start={1: 0.5, 2: 0.5}, reward_range=None, action_names=_ACTIONS)


@family
def chain(
    states: int = 10,
    horizon: int | None = None,
    *,
    left_reward: float = 0.0,
    reward_noise: str = "none",
    slip: float | None = None,
    failure: str = "back",
    reward_sd: float | None = None,
) -> MDP:
    """The chain of the EULER paper (section 6.2): only N moves to the right in a row earn the reward of 1.

    With N states, right fails with probability `slip`, by default 1/N. Right pays 1 in the last state and left pays
    `left_reward` in the first. The horizon is N by default. The paper's text does not say where a failed move leads:
    `failure` is "back", as in Osband and Van Roy (2017), whose chain it cites, or "stay".
    """
    states = checks.whole("states", states, least=2, most=_MOST_STATES)
    slip = 1 / states if slip is None else checks.real("slip", slip, least=0, most=1)
    back = checks.choice("failure", failure, ("back", "stay")) == "back"
    right = np.tile([slip * back, slip * (not back), 1 - slip], (states, 1))
    outcomes = _line(right, checks.real("left_reward", left_reward, least=0, most=1))
    horizon = states if horizon is None else horizon
    return assemble(outcomes, horizon=horizon, reward_noise=reward_noise, reward_sd=reward_sd, action_names=_ACTIONS)


@family
def six_arms(horizon: int = 20) -> MDP:
    """SixArms (Strehl and Littman, 2008): the rooms that are hardest to enter pay the most.

    In the hub, state 0, action i enters room i + 1 with probability 1, 0.15, 0.1, 0.05, 0.03 or 0.01. There it stays
    and pays 50, 133, 300, 800, 1660 or 6000, and any other action returns to the hub; in room 1, only action 4 does.
    """
    stays = np.eye(6, dtype=bool)
    stays[0] = np.arange(6) != 4
    rooms = np.arange(1, 7)
    onward = np.vstack([rooms, np.where(stays, rooms[:, None], 0)])
    chance = np.vstack([_ARM_CHANCES, np.ones((6, 6))])
    pay = np.vstack([np.zeros(6), stays * np.array(_ROOM_PAYS)[:, None]])
    outcomes = tabled(np.dstack([onward, 0 * onward]), np.dstack([chance, 1 - chance]), pay[..., None])
    return assemble(outcomes, horizon=horizon, reward_range=None)


def _line(right: Float[np.ndarray, "states 3"], left_reward: float, right_reward: ArrayLike = 1) -> Outcomes:
    """`right` holds each state's probabilities of going back, staying and going forward."""
    states = len(right)
    state, action, move = np.ogrid[:states, :2, -1:2]
    rewards = np.zeros((states, 2, 3))
    rewards[0, LEFT], rewards[-1, RIGHT] = left_reward, right_reward
    return tabled(np.clip(state + move, 0, states - 1), np.where(action == RIGHT, right[:, None], move == -1), rewards)

"""Small benchmarks of exploration, with a small reward near the start and a large one that is hard to reach."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from euler_jax import checks
from euler_jax.envs.catalogue import family
from euler_jax.mdp import MDP
from euler_jax.mdp.model import assemble
from euler_jax.mdp.outcomes import MOST_OUTCOMES, Outcomes, tabled

LEFT, RIGHT = 0, 1
_ACTIONS = ("left", "right")
_MOST_STATES = MOST_OUTCOMES // 6
_ARM_CHANCES = (1, 0.15, 0.10, 0.05, 0.03, 0.01)
_ROOM_PAYS = (50, 133, 300, 800, 1660, 6000)


@family
def river_swim(
    states: int = 6, horizon: int = 20, *, reward_noise: str = "none", reward_sd: float | None = None
) -> MDP:
    """Build RiverSwim as in Osband, Russo and Van Roy (2013), where swimming against the current earns a reward of 1.

    Left always succeeds, and pays 0.005 in the first state. Right goes back, stays or goes forward with probability
    0.05, 0.6 and 0.35. It advances from the first state with 0.6, and holds the last with 0.6, where it pays 1.

    Args:
        states: S.
        horizon: H.
        reward_noise: "none", "bernoulli" or "gaussian".
        reward_sd: The standard deviation of Gaussian noise.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> round(ej.solve(ej.envs.river_swim()).start_value, 4)
        3.3973
    """
    right = np.tile([0.05, 0.6, 0.35], (checks.whole("states", states, least=2, most=_MOST_STATES), 1))
    right[0], right[-1] = (0, 0.4, 0.6), (0.4, 0.6, 0)
    outcomes = _line(right, left_reward=0.005)
    return assemble(outcomes, horizon=horizon, reward_noise=reward_noise, reward_sd=reward_sd, action_names=_ACTIONS)


@family
def river_swim_original(states: int = 6, horizon: int = 20) -> MDP:
    """Build RiverSwim as in Strehl and Littman (2008), with its rewards of 5 and 10,000.

    Left always succeeds, and pays 5 in the first state. Right goes back, stays or goes forward with probability 0.1,
    0.6 and 0.3. It advances from the first state with 0.3, and holds the last with 0.3, when it pays 10,000.
    Episodes start in state 1 or 2.

    Args:
        states: S.
        horizon: H.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> round(ej.solve(ej.envs.river_swim_original()).start_value)
        6511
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
    """Build the chain of the EULER paper (section 6.2), where only N moves to the right in a row earn the reward of 1.

    Args:
        states: N. Right pays 1 in the last state.
        horizon: H, by default N.
        left_reward: What left pays in the first state.
        slip: The probability that a move to the right fails, by default 1 / N.
        failure: Where a failed move leads, which the paper does not say: "back", as in the chain of Osband and Van Roy
            (2017) that it cites, or "stay".
        reward_noise: "none", "bernoulli" or "gaussian".
        reward_sd: The standard deviation of Gaussian noise.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> round(ej.solve(ej.envs.chain(states=5)).start_value, 4)
        0.4096
    """
    states = checks.whole("states", states, least=2, most=_MOST_STATES)
    slip = 1 / states if slip is None else checks.real("slip", slip, least=0, most=1)
    back = checks.choice("failure", failure, ("back", "stay")) == "back"
    right = np.tile([slip, 0, 1 - slip] if back else [0, slip, 1 - slip], (states, 1))
    outcomes = _line(right, checks.real("left_reward", left_reward, least=0, most=1))
    horizon = states if horizon is None else horizon
    return assemble(outcomes, horizon=horizon, reward_noise=reward_noise, reward_sd=reward_sd, action_names=_ACTIONS)


@family
def six_arms(horizon: int = 20) -> MDP:
    """Build SixArms (Strehl and Littman, 2008), where the rooms that are hardest to enter pay the most.

    In the hub, state 0, action i enters room i + 1 with probability 1, 0.15, 0.1, 0.05, 0.03 or 0.01. There it stays
    and pays 50, 133, 300, 800, 1660 or 6000, and any other action returns to the hub. In room 1, only action 4 does.

    Args:
        horizon: H.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> round(ej.solve(ej.envs.six_arms()).start_value)
        10744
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
    """Build a line of states. `right` holds each state's probabilities of going back, staying and going forward."""
    states = len(right)
    state, action, move = np.ogrid[:states, :2, -1:2]
    rewards = np.zeros((states, 2, 3))
    rewards[0, LEFT], rewards[-1, RIGHT] = left_reward, right_reward
    return tabled(np.clip(state + move, 0, states - 1), np.where(action == RIGHT, right[:, None], move == -1), rewards)

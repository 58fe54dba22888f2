"""States in a line, with a small reward at the start and a large one at the far end."""

import numpy as np
from jaxtyping import Float

from euler_jax import checks
from euler_jax.envs.catalogue import family
from euler_jax.mdp import MDP
from euler_jax.mdp.model import assemble
from euler_jax.mdp.outcomes import MOST_OUTCOMES, Outcomes

LEFT, RIGHT = 0, 1
_MOST_STATES = MOST_OUTCOMES // 6


@family
def river_swim(states: int = 6, horizon: int = 20, *, reward_noise: str = "none") -> MDP:
    """RiverSwim as in Osband, Russo and Van Roy (2013): swim against the current for a reward of 1.

    Left always succeeds, and pays 0.005 in the first state. Right goes back, stays or goes forward with probability
    0.05, 0.6 and 0.35; it advances from the first state with 0.6, and holds the last with 0.6, where it pays 1.
    """
    right = np.tile([0.05, 0.6, 0.35], (checks.whole("states", states, least=2, most=_MOST_STATES), 1))
    right[0], right[-1] = (0, 0.4, 0.6), (0.4, 0.6, 0)
    return assemble(_line(right, left_reward=0.005), horizon=horizon, reward_noise=reward_noise)


@family
def chain(states: int = 10, horizon: int | None = None, *, left_reward: float = 0.0, reward_noise: str = "none") -> MDP:
    """The chain of the EULER paper (section 6.2): only N moves to the right in a row earn the reward of 1.

    With N states, right succeeds with probability 1 - 1/N and otherwise goes left. Right pays 1 in the last state
    and left pays `left_reward` in the first. The horizon is N by default. The paper's text does not say where a
    failed move leads; this follows Osband and Van Roy (2017), whose chain it cites.
    """
    states = checks.whole("states", states, least=2, most=_MOST_STATES)
    right = np.tile([1 / states, 0, 1 - 1 / states], (states, 1))
    outcomes = _line(right, checks.real("left_reward", left_reward, least=0, most=1))
    return assemble(outcomes, horizon=states if horizon is None else horizon, reward_noise=reward_noise)


def _line(right: Float[np.ndarray, "states 3"], left_reward: float) -> Outcomes:
    """`right` holds each state's probabilities of going back, staying and going forward."""
    states = len(right)
    state, action, move = np.ogrid[:states, :2, -1:2]
    rewards = np.zeros((states, 2, 1))
    rewards[0, LEFT], rewards[-1, RIGHT] = left_reward, 1
    return Outcomes.gather(
        states,
        2,
        state=state,
        action=action,
        successor=np.clip(state + move, 0, states - 1),
        probability=np.where(action == RIGHT, right[:, None], move == -1),
        reward=rewards,
    )

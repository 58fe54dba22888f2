"""A model as the engine plays it: a plain sum of rewards, with no discount and nothing after the last step."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from euler_jax import checks
from euler_jax.mdp.outcomes import Outcomes, check_size, frozen
from euler_jax.mdp.units import RewardRange

if TYPE_CHECKING:
    from euler_jax.mdp.model import MDP

_BYTES_AN_OUTCOME = 160  # at the peak of sorting them


def as_played(mdp: "MDP") -> "MDP":
    """The model itself, or a stage-dependent one with its label and values, whose rewards hold their own weights.

    Bernoulli rewards become two outcomes, since they no longer pay the ends of the range. `reward_sd` becomes [H].
    """
    return mdp if mdp.discount == 1 and mdp.terminal_reward is None else mdp._folded


def weights(mdp: "MDP") -> Float[np.ndarray, " horizon+1"]:
    """What the reward of each step is multiplied by, and then the terminal reward."""
    return mdp.discount ** np.arange(mdp.horizon + 1.0)


def final_values(mdp: "MDP") -> Float[np.ndarray, " states"]:
    """What each state is worth after the last step."""
    return np.zeros(mdp.states) if mdp.terminal_reward is None else weights(mdp)[-1] * mdp.terminal_reward


def played_range(mdp: "MDP") -> RewardRange:
    """The least and the most that one step of `as_played` can pay."""
    ends, final, weight = np.array(mdp.reward_range), final_values(mdp), weights(mdp)
    earlier = np.outer(weight[: mdp.horizon - 1], ends)
    last = weight[-2] * ends + (final.min(), final.max())
    return RewardRange(float(earlier.min(initial=last[0])), float(earlier.max(initial=last[1])))


def fold(mdp: "MDP") -> "MDP":
    """Build what `as_played` gives. The model keeps it."""
    outcomes, horizon, weight = mdp.outcomes, mdp.horizon, weights(mdp)
    coins = mdp.reward_noise == "bernoulli"
    size = len(outcomes.reward) * (horizon // outcomes.layers) * (1 + coins)
    check_size(size)
    checks.memory("a copy of the model for each step", _BYTES_AN_OUTCOME * size, "use a shorter horizon")
    layer, state, action = outcomes.indices()
    step = layer if mdp.stage_dependent else np.arange(horizon)[:, None]
    probability, reward = outcomes.probability, outcomes.reward
    if coins:
        over = False if mdp.ends is None else np.broadcast_to(mdp.ends, (outcomes.layers, mdp.states))[layer, state]
        share = mdp.reward_range.rescale(reward)
        probability = (probability * np.stack([1 - share, share]))[:, None]
        reward = np.where(over, 0.0, np.array(mdp.reward_range)[:, None, None])
    folded = Outcomes.gather(
        mdp.states,
        mdp.actions,
        horizon,
        step=step,
        state=state,
        action=action,
        successor=outcomes.successor,
        probability=probability,
        reward=weight[step] * reward + (step == horizon - 1) * final_values(mdp)[outcomes.successor],
    )
    return replace(
        mdp,
        outcomes=folded,
        name=mdp.label,
        discount=1.0,
        terminal_reward=None,
        reward_range=played_range(mdp),
        reward_noise="none" if coins else mdp.reward_noise,
        reward_sd=None if mdp.reward_sd is None else frozen(mdp.reward_sd * weight[:-1]),
    )

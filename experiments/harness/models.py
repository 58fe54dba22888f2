"""Models that several experiments share, with parameters that the package's own families lack."""

import numpy as np
from jaxtyping import Float

import euler_jax as ej


def forks(wins: Float[np.ndarray, "forks actions"], horizon: int = 2) -> ej.MDP:
    """Build independent forks, any of which starts an episode with equal probability.

    `wins` holds each action's probability of reaching a state that pays 1 once.
    """
    count, actions = wins.shape
    transitions, rewards = _tables_with_terminal_states(count, actions)
    transitions[:count, :, -2:] = np.stack([wins, 1 - wins], axis=-1)
    start = np.pad(np.full(count, 1 / count), (0, 2))
    return ej.MDP.from_arrays(transitions, rewards, horizon, start=start, layout="SAS")


def tree(wins: Float[np.ndarray, " choices"], horizon: int) -> ej.MDP:
    """Build a full binary tree. Each action at a leaf is a choice, which is paid 1 once with its probability in `wins`.

    The tree has one state more than it has choices, and its return is at most 1 whatever its depth.
    """
    nodes, inner = len(wins) - 1, len(wins) // 2 - 1
    transitions, rewards = _tables_with_terminal_states(nodes, 2)
    node, action = np.ogrid[:inner, :2]
    transitions[node, action, 2 * node + action + 1] = 1
    transitions[inner:nodes, :, -2:] = np.stack([wins, 1 - wins], axis=-1).reshape(-1, 2, 2)
    return ej.MDP.from_arrays(transitions, rewards, horizon, start=0, layout="SAS")


def _tables_with_terminal_states(states: int, actions: int) -> tuple[np.ndarray, np.ndarray]:
    """Return tables with two more states: one that pays 1, and an absorbing state after it that pays nothing."""
    transitions, rewards = np.zeros((states + 2, actions, states + 2)), np.zeros((states + 2, actions))
    transitions[-2:, :, -1], rewards[-2] = 1, 1
    return transitions, rewards


def chances(choices: int, gap: float, better: int = 1) -> Float[np.ndarray, " choices"]:
    """Return probabilities of 1/2, with the last `better` raised by the gap. Agents break ties towards the first."""
    return 0.5 + gap * (np.arange(choices) >= choices - better)


def bandit(
    means: Float[np.ndarray, "contexts actions"], shares: Float[np.ndarray, " contexts"], horizon: int
) -> ej.MDP:
    """Build Bernoulli arms in contexts that are drawn with the probabilities `shares`, whatever is played."""
    transitions = np.broadcast_to(shares, (*means.shape, len(shares)))
    return ej.MDP.from_arrays(transitions, means, horizon, start=shares, reward_noise="bernoulli", layout="SAS")

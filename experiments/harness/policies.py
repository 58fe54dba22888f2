"""Exact expectations under a policy [step, state] on a small model."""

import numpy as np
from jaxtyping import Float, Int

import euler_jax as ej

Policy = Int[np.ndarray, "horizon states"]


def expected_cost_to_go(mdp: ej.MDP, policy: Policy, costs: Float[np.ndarray, "*horizon states actions"]) -> np.ndarray:
    """Return the expected sum of costs from each step and state, [H + 1, S]. With the mean rewards, this is V^pi."""
    transitions, states = mdp.to_arrays()[0], np.arange(mdp.states)
    costs = np.broadcast_to(costs, (mdp.horizon, mdp.states, mdp.actions))
    totals = np.zeros((mdp.horizon + 1, mdp.states))
    for step in reversed(range(mdp.horizon)):
        totals[step] = costs[step, states, policy[step]] + transitions[states, policy[step]] @ totals[step + 1]
    return totals


def variances(mdp: ej.MDP, values: Float[np.ndarray, "horizon+1 states"]) -> np.ndarray:
    """Return the variance of the next step's value for each step, state and action, [H, S, A]."""
    transitions = mdp.to_arrays()[0]
    following = values[1:, None, None, :]
    means = (transitions * following).sum(axis=-1, keepdims=True)
    return (transitions * (following - means) ** 2).sum(axis=-1)


def policy_values(mdp: ej.MDP, policy: Policy) -> np.ndarray:
    """Return V^pi, [H + 1, S]."""
    return expected_cost_to_go(mdp, policy, mdp.to_arrays()[1])

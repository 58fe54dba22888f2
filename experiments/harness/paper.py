"""The paper's constants, for the inequalities that are stated with them."""

import math

import euler_jax as ej

DELTA = ej.agents.Euler().delta


def logarithm(mdp: ej.MDP, episodes: int, delta: float = DELTA) -> float:
    """Return L = ln(4 S A T / delta'), with delta' = delta / 7."""
    return math.log(4 * mdp.states * mdp.actions * mdp.horizon * episodes / (delta / 7))

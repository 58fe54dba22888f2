"""Small random models for property tests."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

quick = settings(derandomize=True, deadline=None, max_examples=40, database=None)


@st.composite
def tables(draw):
    """Sparse P [S, A, S], R [S, A, S] in [-2, 3], and the options of a model."""
    states, actions = draw(st.integers(1, 4)), draw(st.integers(1, 3))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    weights = rng.random((states, actions, states))
    weights[(weights < draw(st.sampled_from([0, 0.6, 1]))) & (weights < weights.max(axis=-1, keepdims=True))] = 0
    rewards = rng.uniform(-2, 3, weights.shape)
    rewards = rng.choice([-2.0, 0.0, 3.0], weights.shape) if draw(st.booleans()) else rewards
    options = {
        "horizon": draw(st.integers(1, 4)),
        "start": draw(st.sampled_from([0, states - 1, rng.dirichlet(np.ones(states))])),
        "reward_noise": draw(st.sampled_from(["none", "bernoulli"])),
        "reward_range": (-2, 3),
    }
    return weights / weights.sum(axis=-1, keepdims=True), rewards, options

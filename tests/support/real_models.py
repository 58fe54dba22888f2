"""Models that change with the step, lack actions, end early or pay Gaussian rewards, and an agent that shows them."""

import jax
import jax.numpy as jnp
import numpy as np

import euler_jax as ej
from euler_jax import agents
from euler_jax.engine.scan.general import blank_episode
from tests.models import Accountant, H

S, A = 4, 3
ALLOWED = np.array([[0, 1, 1], [1, 0, 1], [0, 0, 1], [1, 1, 1]], bool)


def arrays(seed=0, deterministic=False):
    """P [H, S, A, S] and R [H, S, A]. The last state ends the episode."""
    rng = np.random.default_rng(seed)
    P = np.eye(S)[rng.integers(S - 1, size=(H, S, A))]
    if not deterministic:
        P = 0.5 * P + 0.5 * rng.dirichlet(np.ones(S), (H, S, A)) * (rng.random((H, S, A, 1)) < 0.8)
    P, R = P / P.sum(axis=-1, keepdims=True), rng.random((H, S, A))
    P[:, -1], R[:, -1] = np.eye(S)[-1], 0
    return P, R


def staged(seed=0, **options):
    return ej.MDP.from_arrays(*arrays(seed), layout="HSAS", **options)


def everything(seed=0):
    noise = {"reward_noise": "gaussian", "reward_sd": 0.3, "reward_range": (-1, 1)}
    return staged(seed, available=ALLOWED, known_end=True, **noise)


def stationary(**options):
    return ej.MDP.from_arrays(*(table[0] for table in arrays()), H, **options)


class Witness(Accountant):
    """Plays the last action that each state has, and reports its last episode."""

    def start(self, setting):
        return jax.tree.map(jnp.zeros_like, blank_episode(setting))

    def plan(self, memory, setting, key):
        last = A - 1 - setting.available[..., ::-1].argmax(axis=-1)
        return agents.Proposal(jnp.broadcast_to(last, (H, S)))

    def update(self, memory, episode, setting):
        return episode

    def report(self, memory, setting):
        return memory._asdict()

"""Small models, and the means to show a NumPy reference the very episodes and draws that a run had."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

import euler_jax as ej
from euler_jax.compiler import draws
from euler_jax.engine import noise
from tests.support import references

H, K = 4, 5000
_GAMMAS = jax.jit(draws.gammas)


class World(NamedTuple):
    """A model as arrays [H, S, A, S] in the user's units, which always starts in state 0."""

    P: np.ndarray
    R: np.ndarray
    by_step: bool = False
    discount: float = 1.0
    terminal: tuple = (0, 0, 0)
    allowed: np.ndarray | None = None
    end: int | None = None
    reward_range: tuple = (0, 1)

    @property
    def options(self):
        """What both `MDP.from_arrays` and `Learner` are told."""
        options = {"reward_range": self.reward_range, "available": self.allowed}
        return options | ({"discount": self.discount, "terminal_reward": self.terminal} if any(self.terminal) else {})

    @property
    def mdp(self):
        if self.by_step:
            return ej.MDP.from_arrays(self.P, self.R, layout="HSAS", known_end=self.end is not None, **self.options)
        return ej.MDP.from_arrays(self.P[0], self.R[0], H, layout="SAS", **self.options)

    def rescaled(self, reward):
        low, high = self.reward_range
        return (reward - low) / (high - low)

    def in_agents_units(self, values):
        """Convert bounds [H, S], as seen from step 0 and in the user's units."""
        (low, high), weight = self.reward_range, self.discount ** np.arange(H + 1.0)
        offset = low * weight[:H][::-1].cumsum()[::-1] + weight[H] * min(self.terminal)
        return (values[:H] - offset[:, None]) / ((high - low) * weight[:H, None])

    def reference(self, name, planned=K, **options):
        _, S, A, _ = self.P.shape
        told = {
            "by_step": self.by_step,
            "discount": self.discount,
            "terminal": np.subtract(self.terminal, min(self.terminal)) / np.ptp(self.reward_range),
            "true_rewards": self.rescaled((self.P * self.R).sum(axis=-1)),
            "end": self.end,
            "idle": self.rescaled(0),
        }
        if self.allowed is not None:
            told["allowed"] = self.allowed
        return getattr(references, name)(S, A, H, planned, **told, **options)

    def play(self, probabilities, for_actions, for_moves):
        """Return the states, actions and rewards of an episode, from a uniform number for each action and move."""
        states, actions, rewards = [0], [], []
        for t in range(H):
            s = states[-1]
            actions.append(a := (for_actions[t] >= probabilities[t, s].cumsum()[:-1]).sum())
            states.append(y := (for_moves[t] >= self.P[t, s, a].cumsum()[:-1]).sum())
            rewards.append(self.R[t, s, a, y])
        return states, actions, np.array(rewards)


def _worlds():
    rng = np.random.default_rng(1)
    P, R = np.tile(rng.dirichlet(np.ones(3), (3, 2)), (H, 1, 1, 1)), np.tile(rng.random((3, 2, 3)), (H, 1, 1, 1))
    plain = World(P, R)
    P, R = rng.dirichlet([3, 3, 1], (H, 3, 3)), rng.uniform(-0.25, 1, (H, 3, 3, 3))
    P[:, 2], R[:, 2] = [0, 0, 1], 0
    allowed = np.ones((H, 3, 3), bool)
    allowed[:, 0, 0] = allowed[1::2, 1, 2] = False
    rich = World(P, R, True, 0.9, (-1, 3, 0), allowed, end=2, reward_range=(-0.25, 1))
    return plain, plain._replace(discount=0.7, terminal=(0, 2, 1)), rich


# The last changes with the step, lacks actions, has a known end, and has values that can exceed H.
PLAIN, DISCOUNTED, RICH = _worlds()


class SameDraws:
    """The random numbers that a run's key gives each place. All that is made of them is in float64."""

    def __init__(self, instance, seed=0):
        self.keys = noise.run_keys(np.uint32(instance).reshape(2, 1), np.array([seed]))

    def by_step(self, stream, episode):
        return noise.draws(self.keys[stream], np.array([episode]), np.arange(H))[0] / 2**31

    def key(self, episode, use):
        return np.array(noise.words(self.keys[noise.Stream.AGENT], np.array([episode]), np.array([use])))

    def log_gammas(self, key, shapes, first_row=0):
        rows, columns = np.indices(shapes.shape)
        factor, power = map(np.float64, _GAMMAS(key[:, 0], first_row + rows, columns, np.float32(shapes)))
        return np.log(factor, out=np.full(shapes.shape, -np.inf), where=shapes > 0) - power

    def uniform(self, episode, step):
        return noise.draws(self.key(episode, noise.Use.UPDATE), np.array([step]), np.array([0]))[0].item() / 2**31

    @functools.lru_cache(1)  # noqa: B019 (it holds one small object)
    def normals(self, episode, H, S, A):
        half = -(-S * A // 2)
        places = 2**31 + np.arange(H * half, dtype=np.uint32).reshape(H, half)
        words = noise.threefry(self.keys[noise.Stream.AGENT], np.uint32([episode]), places)
        return np.hstack(jax.jit(noise.normals)(*map(jnp.asarray, words)))[:, : S * A].reshape(H, S, A).astype(float)

    def rates(self, episode, step, copies, for_u, for_w):
        shapes = np.tile([*for_u[::-1], *for_w], (copies, 1))
        logs = self.log_gammas(self.key(episode, noise.Use.UPDATE), shapes, step * copies)
        return _softmax(logs[:, :2])[:, 1], _softmax(logs[:, 2:])[:, 0]

    def models(self, episode, samples, moves, ones, zeros):
        shapes = np.concatenate([moves, ones[..., None], zeros[..., None]], axis=-1).reshape(ones.size, -1)
        logs = self.log_gammas(self.key(episode, noise.Use.PLAN), shapes.repeat(samples, axis=0))
        logs = np.moveaxis(logs.reshape(*ones.shape, samples, -1), -2, 0)
        return _softmax(logs[..., :-2]), _softmax(logs[..., -2:])[..., 0]


def _softmax(logs):
    return references.shares(np.exp(logs - logs.max(axis=-1, keepdims=True)))


def assert_same_plan(agent, world, reference, probabilities, upper, lower, tolerance=2e-5):
    """Compare a plan with the reference's, at every state but a known end."""
    probabilities = probabilities[:, : world.end]
    if hasattr(reference, "probabilities"):
        assert_allclose(probabilities, reference.probabilities()[:, : world.end], atol=tolerance)
        assert np.isnan(upper[:H]).all() and np.isnan(lower[:H]).all()
        return
    Q, *expected = reference.plan()
    Q = Q[:, : world.end]
    assert_allclose(np.take_along_axis(Q, probabilities.argmax(-1)[..., None], -1)[..., 0], Q.max(-1), atol=tolerance)
    if not getattr(agent, "has_upper", False):
        expected[0] = None
    for found, bound in zip((upper, lower), expected, strict=True):
        if bound is None:
            assert np.isnan(found[:H]).all()
        else:
            assert_allclose(world.in_agents_units(found)[:, : world.end], bound[:H, : world.end], atol=tolerance)


def assert_left_the_clips(world, reference):
    """Make sure that the caps and floors were not all that was compared."""
    if not hasattr(reference, "probabilities"):
        _, upper, lower = reference.plan()
        assert upper is None or upper[0, 0] < reference.caps[0] - 0.1
        assert lower is None or lower[0, 0] > 0

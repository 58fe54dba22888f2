"""EQO, UCB-Advantage, OPSRL and RandQL in plain float64 NumPy, written from their formulas and not from our code.

They follow `references`. The two that draw are handed their random numbers, by place, by an object such as `OwnDraws`.
To all but EQO, state S is the end of an episode, where each step left is worth `idle`.
"""

from collections import defaultdict
from fractions import Fraction
from math import floor, inf, log, sqrt

import numpy as np

from tests.agents.references import Reference


class EQO(Reference):
    def __init__(self, *sizes, cap="horizon", **options):
        super().__init__(*sizes, cap=cap, **options)

    def q(self, t, n, r, var_r, p, U, W):
        H, K, pairs = self.H, self.K, self.S * self.A * (self.H if self.stage_dependent else 1)
        l1, l2 = log(24 * H * pairs / self.delta), log(1 + K * H / pairs)
        c = max(7 * H * l1, 1.4 * H * sqrt(K * l1 / (pairs * l2)))
        return r + p @ U + self.scale * c / n if n else inf


class Ending(Reference):
    idle = 0.0

    def observe(self, states, actions, rewards):
        for t, move in enumerate(zip(states, actions, rewards, states[1:], strict=False)):
            self.learn(t, *move)
        self.k += 1


class ModelFree(Ending):
    def begin(self):
        self.Q, self.V = np.tile(self.caps[:-1, None, None], (self.S, self.A)), np.tile(self.caps[:, None], self.S + 1)
        self.V[:, self.S] *= self.idle

    def plan(self):
        return np.where(self.allowed, self.Q, -inf), self.V[:, : self.S], None


class UCBAdvantage(ModelFree):
    """`winners` counts which of the old Q, the plain target and the advantage's target was least when a stage ended."""

    reference_visits = None

    def begin(self):
        super().begin()
        self.W = self.V.copy()
        self.W[: self.H, : self.S] = self.H
        self.stage, self.length = defaultdict(list), defaultdict(lambda: self.H)
        self.visits, self.winners = np.zeros((self.H, self.S)), [0, 0, 0]

    def learn(self, t, s, a, r, y):
        H, at, iota = self.H, (t, s, a), log(2 / self.delta)
        self.seen[at].append((r, self.W[t + 1, y]))
        self.stage[at].append((self.V[t + 1, y], self.V[t + 1, y] - self.W[t + 1, y]))
        if len(self.stage[at]) == self.length[at]:
            (rewards, W), (V, advantage) = np.transpose(self.seen[at]), np.transpose(self.stage.pop(at))
            n, m = len(W), len(V)
            reward = rewards.mean() + self.scale * sqrt(iota / (2 * n))
            b = 2 * sqrt(W.var() * iota / n) + 2 * sqrt(advantage.var() * iota / m)
            b += 5 * H * (iota / n + iota / m + (iota / n) ** 0.75 + (iota / m) ** 0.75)
            plain = reward + V.mean() + self.scale * 2 * H * sqrt(iota / m)
            targets = [self.Q[at], plain, reward + W.mean() + advantage.mean() + self.scale * b]
            self.winners[np.argmin(targets)] += 1
            self.Q[at], self.length[at] = min(targets), floor((1 + Fraction(1, H)) * m)
            self.V[t, s] = self.Q[t, s, self.allowed[t, s]].max()
        self.visits[t, s] += 1
        N0 = self.S * self.A * H**6 * iota if self.reference_visits is None else self.reference_visits
        if self.visits[t, s] - 1 < N0 <= self.visits[t, s]:
            self.W[t, s] = self.V[t, s]


class RandQL(ModelFree):
    copies, inflation, prior_visits = 10, 1.0, None

    def begin(self):
        super().begin()
        self.ensemble, self.n = np.repeat(self.Q[..., None], self.copies, axis=-1), np.zeros_like(self.Q)

    def learn(self, t, s, a, r, y):
        at, c, kappa = (t, s, a), self.H - t, self.inflation
        n0 = 1 / self.S if self.prior_visits is None else self.prior_visits
        self.n[at] += 1
        m = self.n[at] + kappa * n0
        u, w = self.draws.rates(self.k, t, self.copies, (m, n0), ((self.H + 1) / kappa, m / kappa))
        self.ensemble[at] = (1 - w) * self.ensemble[at] + w * (u * (r + self.V[t + 1, y]) + (1 - u) * c)
        self.Q[at] = min(self.Q[at], self.ensemble[at].max())
        self.V[t, s] = min(c, self.Q[t, s, self.allowed[t, s]].max())


class OPSRL(Ending):
    """State S + 1 is the one that pays 1 for ever."""

    samples, prior_visits = 8, 1.0

    def begin(self):
        pairs = (self.H if self.stage_dependent else 1, self.S, self.A)
        self.moves, self.ones, self.zeros = np.zeros((*pairs, self.S + 2)), np.zeros(pairs), np.zeros(pairs)
        self.moves[..., self.S + 1] = self.prior_visits

    def learn(self, t, s, a, r, y):
        at = (t * self.stage_dependent, s, a)
        self.moves[at][y] += 1
        (self.ones if self.draws.uniform(self.k, t) < r else self.zeros)[at] += 1

    def plan(self):
        p, r = self.draws.models(self.k, self.samples, self.moves, 1 + self.ones, 1 + self.zeros)
        Q, V = np.zeros((self.H, self.S, self.A)), np.zeros((self.H + 1, self.S))
        for t in reversed(range(self.H)):
            model, following = t * self.stage_dependent, [*V[t + 1], self.idle * (self.H - t - 1), self.H - t - 1]
            Q[t] = np.where(self.allowed[t], (r[:, model] + p[:, model] @ following).max(axis=0), -inf)
            V[t] = np.minimum(self.H, Q[t].max(axis=1))
        return Q, None, None


class OwnDraws:
    """From NumPy's generator, whatever the place."""

    def __init__(self, rng):
        self.rng = rng

    def uniform(self, episode, step):
        return self.rng.random()

    def rates(self, episode, step, copies, *shapes):
        return [self.rng.beta(a, b, copies) for a, b in shapes]

    def models(self, episode, samples, moves, ones, zeros):
        weights = self.rng.gamma(moves, size=(samples, *moves.shape))
        return weights / weights.sum(axis=-1, keepdims=True), self.rng.beta(ones, zeros, (samples, *ones.shape))

"""Every built-in agent in slow, dense, float64 NumPy, written from its formulas. No code is shared with the package.

Steps are numbered from 0. `plan` returns (Q [H, S, A], upper, lower), with None for a bound that is not kept. An agent
that draws is handed its random numbers by `draws`, which is an `OwnDraws` or the like.
"""

from collections import defaultdict
from fractions import Fraction
from math import e, floor, inf, log, sqrt

import numpy as np
from scipy.optimize import brentq, linprog


class Reference:
    """Keeps every transition. `q` returns one pair's upper value, or its upper and lower values.

    Attributes:
        by_step: Whether the model changes with the step.
        true_rewards: The mean rewards [H, S, A], which are read if `known_rewards`.
        end, idle: A state that is known to end the episode, and what each step there pays.
        left, C: The largest possible value at each step, and at any step.
    """

    has_upper, has_lower, best_lower, stage_dependent, known_rewards = True, False, False, False, False
    cap, delta, bonus_scale = "steps_left", 0.05, 1.0
    by_step, discount, terminal, true_rewards, end, idle = False, 1.0, 0.0, None, None, 0.0

    def __init__(self, S, A, H, K, **options):
        self.S, self.A, self.H, self.K, self.allowed = S, A, H, K, np.ones((H, S, A), bool)
        vars(self).update(options)
        self.scale, self.terminal = self.bonus_scale, self.terminal + np.zeros(S)
        self.stage_dependent |= self.by_step
        self.pairs = S * A * (H if self.by_step else 1)
        self.left = self.to_go(1, self.terminal.max())
        self.C = self.left[:H].max()
        self.caps = self.left if self.cap == "steps_left" else np.full(H + 1, self.C)
        self.seen, self.arrivals, self.k = defaultdict(list), np.zeros((H + 1, S)), 1
        self.begin()

    def to_go(self, reward, last):
        values = [last]
        for _ in range(self.H):
            values.insert(0, reward + self.discount * values[0])
        return np.array(values, float)

    def values(self, by_step):
        """A table [H + 1, S] that starts at `by_step`, and is exact after the last step and at the end."""
        return self.exact(np.tile(np.zeros(self.H + 1)[:, None] + np.reshape(by_step, (-1, 1)), self.S))

    def exact(self, V):
        V[self.H] = self.terminal
        if self.end is not None:
            V[:, self.end] = self.to_go(self.idle, self.terminal[self.end])
        return V

    def begin(self):
        pass

    def observe(self, states, actions, rewards):
        for t, (s, a, r, y) in enumerate(zip(states, actions, rewards, states[1:], strict=False)):
            self.arrivals[t + 1, y] += 1
            if s != self.end:
                self.learn(t, s, a, r, y)
        self.k += 1

    def learn(self, t, s, a, r, y):
        self.seen[t * self.stage_dependent, s, a].append((r, y))

    def evidence(self, t, s, a):
        """The rewards and the successors that the estimates are made from."""
        seen = self.seen[t * self.stage_dependent, s, a]
        return [r for r, _ in seen], [y for _, y in seen]

    def estimate(self, t, s, a):
        """n, the mean and the biased variance of the rewards, and p_hat."""
        rewards, successors = self.evidence(t, s, a)
        n = len(successors)
        p = np.bincount(successors, None, self.S) / n if n else np.zeros(self.S)
        if self.known_rewards:
            return n, self.true_rewards[t, s, a], 0, p
        return (n, np.mean(rewards), np.var(rewards), p) if n else (0, 0, 0, p)

    def row(self, t, s, U, W):
        """The upper and lower values [A] of a state's actions."""
        following = self.discount * U[t + 1], self.discount * W[t + 1]
        values = np.reshape([self.q(t, *self.estimate(t, s, a), *following) for a in range(self.A)], (self.A, -1))
        return np.where(self.allowed[t, s], values.T, -inf)[[0, -1]]

    def plan(self):
        Q, U, W = np.zeros((self.H, self.S, self.A)), self.values(0), self.values(0)
        self.lower_Q = Q.copy()
        for t in reversed(range(self.H)):
            for s in set(range(self.S)) - {self.end}:
                Q[t, s], self.lower_Q[t, s] = upper, lower = self.row(t, s, U, W)
                U[t, s] = min(self.caps[t], upper.max())
                W[t, s] = max(0, lower.max() if self.best_lower else lower[upper.argmax()]) if self.has_lower else 0
            self.chosen(t, Q[t].argmax(axis=1), U)
        self.U, self.W = U, W
        return Q, U if self.has_upper else None, W if self.has_lower else None

    def chosen(self, t, actions, U):
        pass

    def for_rewards(self, bonus):
        return 0 if self.known_rewards else bonus


def var(p, V):
    return p @ (V - p @ V) ** 2


def simplified(n, left):
    return min(1 / sqrt(n) + left / n, left)


class Euler(Reference):
    has_lower, correction, logarithm = True, True, "planned"

    def q(self, t, n, r, var_r, p, U, W):
        if n < 2:
            return inf, -inf
        C, L = self.C, log(4 * self.pairs * (n if self.logarithm == "visits" else self.K * self.H) / (self.delta / 7))
        b = self.for_rewards(sqrt(2 * var_r * L / (n - 1)) + 7 * L / (3 * (n - 1))) + C * L / (3 * (n - 1))
        b += self.correction * ((4 * C * L / 3 + C * sqrt(2 * L)) / n + sqrt(2 * L * (p @ (U - W) ** 2) / n))
        return [r + p @ V + sign * self.scale * (b + sqrt(2 * var(p, V) * L / n)) for V, sign in ((U, 1), (W, -1))]


class UCBVI(Reference):
    bonus = "hoeffding"

    def q(self, t, n, r, var_r, p, U, W):
        H, C = self.H, self.C
        if self.bonus == "simplified":
            return r + (p @ U + self.scale * simplified(n, self.left[t]) if n else self.left[t] + U.mean())
        if not n:
            return inf
        L = log(5 * self.pairs * self.K * H / self.delta)
        m = [min(100**2 * H * C**2 * self.S * self.pairs * L**2 / N, C**2) if N else C**2 for N in self.arrivals[t + 1]]
        bernstein = sqrt(8 * L * var(p, U) / n) + 14 * C * L / (3 * n) + sqrt(8 * (p @ m) / n)
        b = 7 * C * L / sqrt(n) if self.bonus == "hoeffding" else bernstein
        return r + p @ U + self.scale * (b + self.for_rewards(sqrt(L / (2 * n))))


class MonotoneUCBVI(UCBVI):
    def begin(self):
        self.Q = np.tile(self.caps[:-1, None, None], (self.S, self.A))
        super().plan()

    def row(self, t, s, U, W):
        self.Q[t, s] = np.minimum(self.Q[t, s], super().row(t, s, U, W)[0])
        return self.Q[t, s], self.Q[t, s]

    def observe(self, *episode):
        super().observe(*episode)
        self.plan()


def best_in_ball(p, V, radius):
    """The largest x . V within an L1 distance of p, by linear programming over x and its distances from p."""
    eye, one, zero = np.eye(len(p)), np.ones(len(p)), np.zeros(len(p))
    limits = np.vstack([np.hstack([eye, -eye]), np.hstack([-eye, -eye]), np.hstack([zero, one])])
    return -linprog(np.hstack([-V, zero]), limits, [*p, *-p, radius], [np.hstack([one, zero])], [1]).fun


class UCRL2(Reference):
    widths = "jaksch"

    def q(self, t, n, r, var_r, p, U, W):
        if not n:
            return inf
        S, tau = self.S, max(1, (self.k - 1) * self.H)
        d_r = sqrt(7 * log(2 * self.pairs * tau / self.delta) / (2 * n))
        d_p = sqrt(14 * S * log(2 * self.pairs / S * tau / self.delta) / n)
        if self.widths == "osband":
            d_r, d_p = (sqrt(4 * size * log(2 * self.pairs * (self.k + 1) / self.delta) / n) for size in (1, S))
        return r + self.scale * self.for_rewards(d_r) + best_in_ball(p, U, self.scale * d_p)


def best_in_kl_ball(p, V, radius):
    """The largest x . V with KL(p, x) <= radius, from the maximiser that Filippi et al. construct."""
    q, seen, M = p[p > 0], V[p > 0], V.max()

    def f(u):
        return q @ np.log(u - seen) + log(q @ (1 / (u - seen)))

    u, unseen = M + 1e-12, 0
    if f(u) < radius:
        unseen = 1 - np.exp(f(u) - radius)
    else:
        u = brentq(lambda u: f(u) - radius, u, M + 1e6, xtol=1e-14)
    x = q / (u - seen)
    return (1 - unseen) * (x @ seen) / x.sum() + unseen * M


def kl_threshold(n, S):
    return (S - 1) * log(e * (1 + n / (S - 1)))


class KLUCRL(Reference):
    def q(self, t, n, r, var_r, p, U, W):
        if not n:
            return inf
        L = log(2 * self.pairs / self.delta)
        d_r = self.for_rewards(sqrt((L + log(e * (1 + n))) / (2 * n)))
        return r + self.scale * d_r + best_in_kl_ball(p, U, self.scale**2 * (L + kl_threshold(n, self.S)) / n)


class UBEV(Reference):
    stage_dependent, form = True, "code"

    def phi(self, n):
        c = 18 if self.form == "paper" else 27
        return self.scale * sqrt((2 * log(log(max(e, n))) + log(c * self.events() / self.delta)) / n)

    def events(self):
        return self.S * self.A * self.H

    def width(self, t, U):
        return self.left[t] - 1 if self.form == "paper" else np.ptp(U)

    def q(self, t, n, r, var_r, p, U, W):
        if not self.known_rewards:
            r = min(1, r + self.phi(n)) if n else 1
        return r + (min(U.max(), p @ U + self.width(t, U) * self.phi(n)) if n else U.max())


class UBEVS(UBEV):
    stage_dependent = False

    def plan(self):
        self.plus = 0
        return super().plan()

    def events(self):
        return self.pairs * self.H

    def width(self, t, U):
        return min(self.left[t] - 1, np.ptp(U) + self.plus)

    def chosen(self, t, actions, U):
        for s in set(range(self.S)) - {self.end}:
            n = self.estimate(t, s, actions[s])[0]
            self.plus = max(self.plus, 4 * sqrt(self.S) * self.H * self.C * self.phi(n) if n else inf)


class ORLC(Reference):
    has_lower, bonus = True, "simple"

    def q(self, t, n, r, var_r, p, U, W):
        if not n:
            return inf, -inf
        S, H, D, M, one = self.S, self.H, U - W, self.left[t] - 1, self.for_rewards(1)
        events = self.pairs * (26 * (H + 1 + S) if self.bonus == "simple" else 5.2 * (5 * H + 4 + 4 * S))
        phi = min(1, sqrt(0.52 / n * (1.4 * log(log(max(e, n))) + log(events / self.delta))))
        sd, sd2, g = sqrt(var(p, U)), sqrt(var(p, U) + p @ D**2), np.sqrt(p) @ D
        up = low = (one + sqrt(12) * sd) * phi + 45 * S * H * self.C * phi**2 + p @ D / H
        if self.bonus == "tight":
            up = min((M + one) * phi, (one + sqrt(12) * sd2) * phi + 8.13 * M * phi**2)
            low = min(
                (2 * sqrt(S) * M + one) * phi,
                (M + one + 2 * g) * phi + 4.66 * D.sum() * phi**2,
                (one + sqrt(12) * sd2 + 2 * g) * phi + (8.13 * M + 4.66 * D.sum()) * phi**2,
                (one + sqrt(12) * sd) * phi + p @ D / H + (8.13 * M + (32 * H + 4.66) * D.sum()) * phi**2,
            )
        return r + p @ U + self.scale * up, r + p @ W - self.scale * low


class StrongEuler(Reference):
    has_lower = True

    def q(self, t, n, r, var_r, p, U, W):
        if not n:
            return inf, -inf
        S, C, D = self.S, self.C, sqrt(p @ (U - W) ** 2)
        L = 2 * log(10 * (self.pairs * self.H) ** 2 * n / self.delta)
        b_rw = min(1, sqrt(2 * var_r * L / n) + 8 * L / (3 * (n - 1))) if n > 1 else 1
        b_prob = min(C, sqrt(2 * var(p, U) * L / n) + 8 * C * L / (3 * (n - 1)) + D * sqrt(2 * L / n)) if n > 1 else C
        b = self.scale * (self.for_rewards(b_rw) + b_prob + D * sqrt(S * L / n) + 8 / 3 * S * C * L / n)
        return r + p @ U + b, r + p @ W - b


class EQO(Reference):
    cap = "horizon"

    def q(self, t, n, r, var_r, p, U, W):
        H, K, pairs = self.H, self.K, self.pairs
        l1, l2 = log(24 * H * pairs / self.delta), log(1 + K * H / pairs)
        c = max(7 * self.C * l1, 1.4 * self.C * sqrt(K * l1 / (pairs * l2)))
        return r + p @ U + self.scale * c / n if n else inf


class MVP(Reference):
    def evidence(self, t, s, a):
        rewards, successors = super().evidence(t, s, a)
        n = 2 ** len(rewards).bit_length() // 2
        return rewards[n // 2 : n], successors[:n]

    def q(self, t, n, r, var_r, p, U, W):
        if not n:
            return inf
        C, iota = self.C, log(200 * self.pairs * self.H**2 * self.K**2 / self.delta)
        b = 460 / 9 * sqrt(var(p, U) * iota / n) + 544 / 9 * C * iota / n
        return r + p @ U + self.scale * (b + self.for_rewards(2 * sqrt(2) * sqrt(C * max(r, 0) * iota / n)))


class EpsilonGreedy(Reference):
    has_upper, epsilon = False, 0.1

    def q(self, t, n, r, var_r, p, U, W):
        return r + (p @ U if n else U.mean())

    def probabilities(self):
        Q = self.plan()[0]
        best = np.isclose(Q, Q.max(axis=-1, keepdims=True), rtol=1e-12)
        return (1 - self.epsilon) * shares(best) + self.epsilon * shares(self.allowed)


def shares(weights):
    return weights / weights.sum(axis=-1, keepdims=True)


class RLSVI(Reference):
    has_upper, stage_dependent, bonus, cap = False, True, "paper", "horizon"

    def begin(self):
        if self.bonus == "paper":
            self.caps = self.caps + inf

    def row(self, t, s, U, W):
        self.noise = iter(self.draws.normals(self.k, self.H, self.S, self.A)[t, s])
        return super().row(t, s, U, W)

    def q(self, t, n, r, var_r, p, U, W):
        sigma = sqrt(self.S * self.H * self.C**2 * log(2 * self.H * self.S * self.A * self.k) / 2 / (n + 1))
        if self.bonus == "simplified":
            sigma = 1 / sqrt(n + 1) + self.left[t] / (n + 1)
        return r + p @ U + self.scale * sigma * next(self.noise)


class Greedy(Reference):
    """Counts are frozen during an episode, and the bounds change as it goes."""

    def begin(self):
        self.U, self.W = self.values(self.caps), self.values(0)

    def observe(self, states, actions, rewards):
        for t, s in enumerate(states[: len(actions)]):
            if s != self.end:
                upper, lower = self.row(t, s, self.U, self.W)
                self.U[t, s], self.W[t, s] = min(self.U[t, s], upper.max()), max(self.W[t, s], lower[upper.argmax()])
        super().observe(states, actions, rewards)

    def plan(self):
        Q = np.array([[self.row(t, s, self.U, self.W)[0] for s in range(self.S)] for t in range(self.H)])
        return Q, self.U, self.W if self.has_lower else None


class GreedyUCBVI(Greedy, UCBVI):
    stage_dependent, bonus = True, "simplified"


class EulerGP(Greedy):
    has_lower = True

    def q(self, t, n, r, var_r, p, U, W):
        if not n:
            return inf, -inf
        C, L = self.C, log(4 * self.pairs * self.K * self.H / (self.delta / 9))
        b = self.for_rewards(sqrt(2 * var_r * L / max(n - 1, 1)) + 14 * L / (3 * n)) + 2 * C * L / (3 * n)
        b += C * (8 * L / 3 + sqrt(2 * L)) / n + sqrt(p @ (U - W) ** 2) * sqrt(2 * L / n)
        return [r + p @ V + sign * self.scale * (b + sqrt(2 * var(p, V) * L / n)) for V, sign in ((U, 1), (W, -1))]


class PureExploration(Reference):
    """After `plan`, `certificate(start)` bounds the error. G is a further recursion, at the action played."""

    stage_dependent = True

    def plan(self):
        self.G = np.zeros((self.H + 1, self.S))
        return super().plan()

    def betas(self, n):
        L = log(3 * self.S * self.A * self.H / self.delta)
        return L + self.S * log(8 * e * (n + 1)), L + log(8 * e * (n + 1))


class BPIUCBVI(PureExploration):
    has_lower, best_lower, known_rewards, cap = True, True, True, "horizon"

    def q(self, t, n, r, var_r, p, U, W):
        if not n:
            return inf, -inf
        beta, star = self.betas(n)
        b = 3 * sqrt(var(p, U) * star / n) + 14 * self.H * self.C * beta / n + self.for_rewards(sqrt(star / (2 * n)))
        b = self.scale * b + p @ (U - W) / self.H
        return r + p @ U + b, r + p @ W - b

    def chosen(self, t, actions, U):
        for s in set(range(self.S)) - {self.end}:
            n, _, _, p = self.estimate(t, s, actions[s])
            self.G[t, s] = self.C
            if n:
                beta, star = self.betas(n)
                b = 6 * sqrt(var(p, self.discount * U[t + 1]) * star / n) + 36 * self.H * self.C * beta / n
                b += self.for_rewards(2 * sqrt(star / (2 * n)))
                self.G[t, s] = min(self.C, self.scale * b + (1 + 3 / self.H) * self.discount * p @ self.G[t + 1])

    def certificate(self, start):
        return start @ self.G[0]


class RFExpress(PureExploration):
    has_upper, cap = False, "horizon"

    def q(self, t, n, r, var_r, p, U, W):
        if not n:
            return inf
        bonus = 15 * self.C * max(self.C, self.H) * self.betas(n)[0] / n
        return self.scale * bonus + (1 + 1 / self.H) * self.discount * p @ self.G[t + 1]

    def chosen(self, t, actions, U):
        self.G[t] = np.where(np.arange(self.S) == self.end, 0, U[t])

    def certificate(self, start):
        return 2 * (3 * e * sqrt(start @ self.G[0]) + start @ self.G[0])


class BPIUCRL(PureExploration):
    has_lower, best_lower = True, True

    def q(self, t, n, r, var_r, p, U, W):
        if not n:
            return inf, -inf
        L = log(3 * self.S * self.A * self.H / self.delta)
        b_r, b_p = self.for_rewards((L + log(e * (1 + n))) / 2), L + kl_threshold(n, self.S)
        b = self.scale * self.left[t] * min(1, sqrt((sqrt(b_r) + sqrt(2 * b_p)) ** 2 / n))
        return r + p @ U + b, r + p @ W - b

    def certificate(self, start):
        return start @ (self.U[0] - self.W[0])


class ModelFree(Reference):
    def begin(self):
        self.Q, self.V = np.tile(self.caps[:-1, None, None], (self.S, self.A)), self.values(self.caps)
        self.plain = np.zeros_like(self.Q)

    def best(self, t, s):
        return self.Q[t, s, self.allowed[t, s]].max()

    def plan(self):
        return np.where(self.allowed, self.Q, -inf), self.V, None


class QLearning(ModelFree):
    bonus = "hoeffding"

    def begin(self):
        super().begin()
        self.beta = np.zeros_like(self.Q)

    def learn(self, t, s, a, r, y):
        H, C, at, iota = self.H, self.C, (t, s, a), log(self.S * self.A * self.K * self.H / self.delta)
        self.seen[at].append(onward := self.discount * self.V[t + 1, y])
        n = len(self.seen[at])
        alpha, b = (H + 1) / (H + n), sqrt(H * C**2 * iota / n)
        if self.bonus == "bernstein":
            beta = sqrt(H * (np.var(self.seen[at]) + C) * iota / n) + sqrt(H**5 * C**2 * self.S * self.A) * iota / n
            beta = min(beta, b)
            b, self.beta[at] = (beta - (1 - alpha) * self.beta[at]) / (2 * alpha), beta
        self.Q[at] = (1 - alpha) * self.Q[at] + alpha * (r + onward + self.scale * b)
        if self.bonus == "simplified":
            self.plain[at] = (1 - alpha) * self.plain[at] + alpha * (r + onward)
            self.Q[at] = self.plain[at] + self.scale * simplified(n, self.left[t])
        self.V[t, s] = min(self.caps[t], self.best(t, s))


class UCBMQ(ModelFree):
    bonus = "bernstein"

    def begin(self):
        super().begin()
        self.B, self.correction = np.repeat(self.Q[..., None], self.S, axis=-1), np.zeros_like(self.Q)

    def learn(self, t, s, a, r, y):
        H, K, at, U = self.H, self.K, (t, s, a), self.discount * self.V[t + 1]
        self.seen[at].append(U[y])
        n = len(self.seen[at])
        alpha, gamma = 1 / n, H / (H + n) * (n - 1) / n
        self.plain[at] = (1 - alpha) * self.plain[at] + alpha * (r + U[y]) + gamma * (U[y] - self.B[at][y])
        self.correction[at] += H * (n - 1) / (n + H) * (self.B[at][y] - U[y])
        zeta = log(32 * e * H * self.S * self.A * (2 * K + 1) / self.delta)
        b = 2 * sqrt(np.var(self.seen[at]) * zeta / n) + 53 * H**2 * self.C * zeta * log(K) / n
        b += self.correction[at] / (H * log(K) * n)
        self.Q[at] = self.plain[at] + self.scale * (simplified(n, self.left[t]) if self.bonus == "simplified" else b)
        self.V[t, s] = np.clip(self.best(t, s), 0, self.V[t, s])
        self.B[at] = (alpha + gamma) * U + (1 - alpha - gamma) * self.B[at]


class UCBAdvantage(ModelFree):
    """`winners` counts which of the old Q, the plain target and the advantage's target was least when a stage ended."""

    reference_visits = None

    def begin(self):
        super().begin()
        self.W, self.stage, self.length = self.values(self.C), defaultdict(list), defaultdict(lambda: self.H)
        self.visits, self.winners = np.zeros((self.H, self.S)), [0, 0, 0]

    def learn(self, t, s, a, r, y):
        H, C, at, iota = self.H, self.C, (t, s, a), log(2 / self.delta)
        value, reference = self.discount * self.V[t + 1, y], self.discount * self.W[t + 1, y]
        self.seen[at].append((r, reference))
        self.stage[at].append((value, value - reference))
        if len(self.stage[at]) == self.length[at]:
            (rewards, W), (V, advantage) = np.transpose(self.seen[at]), np.transpose(self.stage.pop(at))
            n, m = len(W), len(V)
            reward = rewards.mean() + self.scale * sqrt(iota / (2 * n))
            b = 2 * sqrt(W.var() * iota / n) + 2 * sqrt(advantage.var() * iota / m)
            b += 5 * C * (iota / n + iota / m + (iota / n) ** 0.75 + (iota / m) ** 0.75)
            plain = reward + V.mean() + self.scale * 2 * C * sqrt(iota / m)
            targets = [self.Q[at], plain, reward + W.mean() + advantage.mean() + self.scale * b]
            self.winners[np.argmin(targets)] += 1
            self.Q[at], self.length[at] = min(targets), floor((1 + Fraction(1, H)) * m)
            self.V[t, s] = self.best(t, s)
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
        at, c, kappa = (t, s, a), self.left[t], self.inflation
        n0 = 1 / self.S if self.prior_visits is None else self.prior_visits
        self.n[at] += 1
        m = self.n[at] + kappa * n0
        u, w = self.draws.rates(self.k, t, self.copies, (m, n0), ((self.H + 1) / kappa, m / kappa))
        target = u * (r + self.discount * self.V[t + 1, y]) + (1 - u) * c
        self.ensemble[at] = (1 - w) * self.ensemble[at] + w * target
        self.Q[at] = min(self.Q[at], self.ensemble[at].max())
        self.V[t, s] = min(c, self.best(t, s))


class OPSRL(Reference):
    """Successor S is the end of an episode, and S + 1 the state that pays all that it can."""

    samples, prior_visits = 8, 1.0

    def begin(self):
        pairs = (self.H if self.stage_dependent else 1, self.S, self.A)
        self.moves, self.ones, self.zeros = np.zeros((*pairs, self.S + 2)), np.zeros(pairs), np.zeros(pairs)
        self.moves[..., self.S + 1] = self.prior_visits

    def learn(self, t, s, a, r, y):
        at = (t * self.stage_dependent, s, a)
        self.moves[at][self.S if y == self.end else y] += 1
        (self.ones if self.draws.uniform(self.k, t) < r else self.zeros)[at] += 1

    def plan(self):
        p, r = self.draws.models(self.k, self.samples, self.moves, 1 + self.ones, 1 + self.zeros)
        Q, V = np.zeros((self.H, self.S, self.A)), self.values(0)
        for t in reversed(range(self.H)):
            model, following = t * self.stage_dependent, [*V[t + 1], V[t + 1, self.end or 0], self.left[t + 1]]
            q = r[:, model] + self.discount * p[:, model] @ following
            Q[t] = np.where(self.allowed[t], q.max(axis=0), -inf)
            V[t] = np.minimum(self.C, Q[t].max(axis=1))
            self.exact(V)
        return Q, None, None


class PSRL(Reference):
    """For a model that is the same at every step and has no known end."""

    prior_visits, reward_prior = 1.0, "normal_gamma"

    def policies(self, rng, draws):
        """The optimal policies [draws, H, S] of models drawn from the posterior."""
        S, A = self.S, self.A
        estimates = [[self.estimate(0, s, a) for a in range(A)] for s in range(S)]
        n, r, variance, p = (np.array([[pair[part] for pair in row] for row in estimates]) for part in range(4))
        moves = shares(rng.gamma(n[..., None] * p + self.prior_visits / S, size=(draws, S, A, S)))
        if self.reward_prior == "normal":
            rewards = rng.normal(n * r / (n + 1), (n + 1) ** -0.5, (draws, S, A))
        else:  # the mean's marginal is Student's t
            rate = 1 + n * variance / 2 + n * (r - 1) ** 2 / (2 * (n + 1))
            spread = np.sqrt(rate / (1 + n / 2) / (n + 1))
            rewards = (1 + n * r) / (n + 1) + spread * rng.standard_t(2 + n, (draws, S, A))
        V, policies = np.tile(self.terminal, (draws, 1)), np.zeros((draws, self.H, S), int)
        for t in reversed(range(self.H)):
            Q = rewards + self.discount * np.einsum("dsay,dy->dsa", moves, V)
            V, policies[:, t] = Q.max(axis=-1), Q.argmax(axis=-1)
        return policies


class PolicyGradient(Reference):
    """Plain gradient ascent."""

    learning_rate = 0.1

    def begin(self):
        self.logits = np.zeros((self.H, self.S, self.A))

    def observe(self, states, actions, rewards):
        policy, gain = self.probabilities(), self.terminal[states[-1]]
        for t in reversed(range(len(actions))):
            s, a, gain = states[t], actions[t], rewards[t] + self.discount * gain
            if s != self.end:
                earlier = self.seen[t, s]
                advantage = gain - (np.mean(earlier) if earlier else 0)
                self.logits[t, s] += self.learning_rate * advantage * (np.eye(self.A)[a] - policy[t, s])
                earlier.append(gain)

    def probabilities(self):
        return shares(self.allowed * np.exp(self.logits))


class OwnDraws:
    """Random numbers from NumPy's generator, whatever they are for."""

    def __init__(self, rng):
        self.rng = rng

    def uniform(self, episode, step):
        return self.rng.random()

    def rates(self, episode, step, copies, *shapes):
        return [self.rng.beta(a, b, copies) for a, b in shapes]

    def models(self, episode, samples, moves, ones, zeros):
        weights = self.rng.gamma(moves, size=(samples, *moves.shape))
        return shares(weights), self.rng.beta(ones, zeros, (samples, *ones.shape))

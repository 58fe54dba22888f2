"""The rivals in slow, dense, float64 NumPy, a step at a time as their papers have them. No code is shared with ours.

Steps are numbered from 0, so H - t steps are left at step t. Each `plan` gives (Q [H, S, A], upper, lower), with None
for a bound that is not kept.
"""

from collections import defaultdict
from math import e, inf, log, sqrt

import numpy as np
from scipy.optimize import linprog


class Reference:
    """Keeps every transition. `q` gives one pair's upper value, or its upper and lower values."""

    has_upper, has_lower, stage_dependent = True, False, False

    def __init__(self, S, A, H, K, *, delta=0.05, bonus_scale=1.0, cap="steps_left", **options):
        self.S, self.A, self.H, self.K, self.delta, self.scale = S, A, H, K, delta, bonus_scale
        self.caps = np.array([H - t if cap == "steps_left" else H for t in range(H)] + [0.0])
        self.seen, self.arrivals, self.k = defaultdict(list), np.zeros((H + 1, S)), 1
        self.allowed = np.ones((H, S, A), bool)
        vars(self).update(options)
        self.begin()

    def begin(self):
        pass

    def observe(self, states, actions, rewards):
        for t, (s, a, r, y) in enumerate(zip(states, actions, rewards, states[1:], strict=False)):
            self.learn(t, s, a, r, y)
            self.arrivals[t + 1, y] += 1
        self.k += 1

    def learn(self, t, s, a, r, y):
        self.seen[t * self.stage_dependent, s, a].append((r, y))

    def estimate(self, t, s, a):
        """n, the mean and the biased variance of the rewards, and p_hat."""
        if not (seen := self.seen[t * self.stage_dependent, s, a]):
            return 0, 0, 0, np.zeros(self.S)
        rewards, successors = np.array(seen).T
        return len(seen), rewards.mean(), rewards.var(), np.bincount(successors.astype(int), None, self.S) / len(seen)

    def plan(self):
        Q, U, W = np.zeros((self.H, self.S, self.A)), np.zeros((self.H + 1, self.S)), np.zeros((self.H + 1, self.S))
        for t in reversed(range(self.H)):
            for s in range(self.S):
                values = np.array([self.q(t, *self.estimate(t, s, a), U[t + 1], W[t + 1]) for a in range(self.A)])
                Q[t, s] = np.where(self.allowed[t, s], values[:, 0] if self.has_lower else values, -inf)
                U[t, s] = min(self.caps[t], Q[t, s].max())
                W[t, s] = max(0, values[Q[t, s].argmax(), 1]) if self.has_lower else 0
            self.chosen(t, Q[t].argmax(axis=1))
        return Q, U if self.has_upper else None, W if self.has_lower else None

    def chosen(self, t, actions):
        pass


def var(p, V):
    return p @ (V - p @ V) ** 2


def simplified(n, left):
    return min(1 / sqrt(n) + left / n, left)


class Euler(Reference):
    has_lower, correction, logarithm = True, True, "planned"

    def q(self, t, n, r, var_r, p, U, W):
        if n < 2:
            return inf, -inf
        H = self.H
        L = log(4 * self.S * self.A * (n if self.logarithm == "visits" else self.K * H) / (self.delta / 7))
        b = sqrt(2 * var_r * L / (n - 1)) + (7 + H) * L / (3 * (n - 1))
        b += self.correction * ((4 * H * L / 3 + H * sqrt(2 * L)) / n + sqrt(2 * L * (p @ (U - W) ** 2) / n))
        return [r + p @ V + sign * self.scale * (b + sqrt(2 * var(p, V) * L / n)) for V, sign in ((U, 1), (W, -1))]


class UCBVI(Reference):
    bonus = "hoeffding"

    def q(self, t, n, r, var_r, p, U, W):
        S, A, H = self.S, self.A, self.H
        if self.bonus == "simplified":
            return r + p @ U + self.scale * simplified(n, H - t) if n else H - t + U.mean()
        if not n:
            return inf
        L = log(5 * S * A * self.K * H / self.delta)
        m = [min(100**2 * H**3 * S**2 * A * L**2 / N, H**2) if N else H**2 for N in self.arrivals[t + 1]]
        bernstein = sqrt(8 * L * var(p, U) / n) + 14 * H * L / (3 * n) + sqrt(8 * (p @ m) / n)
        b = 7 * H * L / sqrt(n) if self.bonus == "hoeffding" else bernstein
        return r + p @ U + self.scale * (b + sqrt(L / (2 * n)))


class MonotoneUCBVI(UCBVI):
    def begin(self):
        self.Q, self.U = np.tile(self.caps[:-1, None, None], (self.S, self.A)), np.tile(self.caps[:, None], self.S)
        self.Q[~self.allowed] = -inf

    def observe(self, *episode):
        super().observe(*episode)
        for t in reversed(range(self.H)):
            for s, a in np.ndindex(self.S, self.A):
                self.Q[t, s, a] = min(self.Q[t, s, a], self.q(t, *self.estimate(t, s, a), self.U[t + 1], None))
            self.U[t] = self.Q[t].max(axis=1)

    def plan(self):
        return self.Q, self.U, None


def best_in_ball(p, V, radius):
    """By linear programming over x and its distances d from p."""
    eye, one, zero = np.eye(len(p)), np.ones(len(p)), np.zeros(len(p))
    limits = np.vstack([np.hstack([eye, -eye]), np.hstack([-eye, -eye]), np.hstack([zero, one])])
    return -linprog(np.hstack([-V, zero]), limits, [*p, *-p, radius], [np.hstack([one, zero])], [1]).fun


class UCRL2(Reference):
    widths = "jaksch"

    def q(self, t, n, r, var_r, p, U, W):
        if not n:
            return inf
        S, A, tau = self.S, self.A, max(1, (self.k - 1) * self.H)
        d_r = sqrt(7 * log(2 * S * A * tau / self.delta) / (2 * n))
        d_p = sqrt(14 * S * log(2 * A * tau / self.delta) / n)
        if self.widths == "osband":
            d_r, d_p = (sqrt(4 * size * log(2 * S * A * (self.k + 1) / self.delta) / n) for size in (1, S))
        return r + self.scale * d_r + best_in_ball(p, U, self.scale * d_p)


class UBEV(Reference):
    stage_dependent, form = True, "code"

    def phi(self, n):
        c = 18 if self.form == "paper" else 27
        return self.scale * sqrt((2 * log(log(max(e, n))) + log(c * self.S * self.A * self.H / self.delta)) / n)

    def width(self, t, U):
        return self.H - t - 1 if self.form == "paper" else np.ptp(U)

    def q(self, t, n, r, var_r, p, U, W):
        return min(1, r + self.phi(n)) + min(U.max(), p @ U + self.width(t, U) * self.phi(n)) if n else 1 + U.max()


class UBEVS(UBEV):
    stage_dependent = False

    def plan(self):
        self.plus = 0
        return super().plan()

    def width(self, t, U):
        return min(self.H - t - 1, np.ptp(U) + self.plus)

    def chosen(self, t, actions):
        for s, a in enumerate(actions):
            n = self.estimate(t, s, a)[0]
            self.plus = max(self.plus, 4 * sqrt(self.S) * self.H**2 * self.phi(n) if n else inf)


class ORLC(Reference):
    has_lower, bonus = True, "simple"

    def q(self, t, n, r, var_r, p, U, W):
        if not n:
            return inf, -inf
        S, A, H, D, M = self.S, self.A, self.H, U - W, self.H - t - 1
        events = (
            26 * S * A * (H + 1 + S) if self.bonus == "simple" else 5.2 * (5 * S * A * H + 4 * S * A + 4 * S * S * A)
        )
        phi = min(1, sqrt(0.52 / n * (1.4 * log(log(max(e, n))) + log(events / self.delta))))
        sd, sd2, g = sqrt(var(p, U)), sqrt(var(p, U) + p @ D**2), np.sqrt(p) @ D
        up = low = (1 + sqrt(12) * sd) * phi + 45 * S * H**2 * phi**2 + p @ D / H
        if self.bonus == "tight":
            up = min((M + 1) * phi, (1 + sqrt(12) * sd2) * phi + 8.13 * M * phi**2)
            low = min(
                (2 * sqrt(S) * M + 1) * phi,
                (M + 1 + 2 * g) * phi + 4.66 * D.sum() * phi**2,
                (1 + sqrt(12) * sd2 + 2 * g) * phi + (8.13 * M + 4.66 * D.sum()) * phi**2,
                (1 + sqrt(12) * sd) * phi + p @ D / H + (8.13 * M + (32 * H + 4.66) * D.sum()) * phi**2,
            )
        return r + p @ U + self.scale * up, r + p @ W - self.scale * low


class StrongEuler(Reference):
    has_lower = True

    def q(self, t, n, r, var_r, p, U, W):
        if not n:
            return inf, -inf
        S, H, D = self.S, self.H, sqrt(p @ (U - W) ** 2)
        L = 2 * log(10 * (S * self.A * H) ** 2 * n / self.delta)
        b_rw = min(1, sqrt(2 * var_r * L / n) + 8 * L / (3 * (n - 1))) if n > 1 else 1
        b_prob = min(H, sqrt(2 * var(p, U) * L / n) + 8 * H * L / (3 * (n - 1)) + D * sqrt(2 * L / n)) if n > 1 else H
        b = self.scale * (b_rw + b_prob + D * sqrt(S * L / n) + 8 / 3 * S * H * L / n)
        return r + p @ U + b, r + p @ W - b


class EpsilonGreedy(Reference):
    has_upper = False

    def q(self, t, n, r, var_r, p, U, W):
        return r + p @ U if n else U.mean()


class RLSVI(Reference):
    """It takes its normal draws from `noise` [H, S, A]."""

    has_upper, stage_dependent, bonus = False, True, "paper"

    def plan(self):
        S, A, H = self.S, self.A, self.H
        Q, V = np.zeros((H, S, A)), np.zeros(S)
        for t in reversed(range(H)):
            for s, a in np.ndindex(S, A):
                n, r, _, p = self.estimate(t, s, a)
                sigma = sqrt(S * H**3 * log(2 * H * S * A * self.k) / 2 / (n + 1))
                if self.bonus == "simplified":
                    sigma = 1 / sqrt(n + 1) + (H - t) / (n + 1)
                Q[t, s, a] = r + p @ V + self.scale * sigma * self.noise[t, s, a]
            V = Q[t].max(axis=1).clip(max=H if self.bonus == "simplified" else inf)
        return Q, None, None


class Greedy(Reference):
    """Counts are frozen during an episode, and the bounds change as it goes."""

    def begin(self):
        self.U, self.W = np.tile(self.caps[:, None], self.S), np.zeros((self.H + 1, self.S))

    def row(self, t, s):
        values = [self.q(t, *self.estimate(t, s, a), self.U[t + 1], self.W[t + 1]) for a in range(self.A)]
        return np.where(self.allowed[t, s, :, None], np.reshape(values, (self.A, -1)), -inf)

    def observe(self, states, actions, rewards):
        for t, s in enumerate(states[: len(actions)]):
            row = self.row(t, s)
            best = row[row[:, 0].argmax()]
            self.U[t, s], self.W[t, s] = min(self.U[t, s], best[0]), max(self.W[t, s], best[-1])
        super().observe(states, actions, rewards)

    def plan(self):
        Q = np.array([[self.row(t, s)[:, 0] for s in range(self.S)] for t in range(self.H)])
        return Q, self.U, self.W if self.has_lower else None


class GreedyUCBVI(Greedy, UCBVI):
    stage_dependent, bonus = True, "simplified"


class EulerGP(Greedy):
    has_lower = True

    def q(self, t, n, r, var_r, p, U, W):
        if not n:
            return inf, -inf
        H, L = self.H, log(4 * self.S * self.A * self.K * self.H / (self.delta / 9))
        b = sqrt(2 * var_r * L / max(n - 1, 1)) + 14 * L / (3 * n) + 2 * H * L / (3 * n)
        b += H * (8 * L / 3 + sqrt(2 * L)) / n + sqrt(p @ (U - W) ** 2) * sqrt(2 * L / n)
        return [r + p @ V + sign * self.scale * (b + sqrt(2 * var(p, V) * L / n)) for V, sign in ((U, 1), (W, -1))]


class MVP(Reference):
    def estimate(self, t, s, a):
        if not (seen := self.seen[t * self.stage_dependent, s, a]):
            return 0, 0, 0, None
        n = 2 ** (len(seen).bit_length() - 1)
        rewards, successors = np.array(seen[:n]).T
        return n, rewards[n // 2 :].mean(), None, np.bincount(successors.astype(int), None, self.S) / n

    def q(self, t, n, r, var_r, p, U, W):
        if not n:
            return inf
        H, iota = self.H, log(200 * self.S * self.A * self.H**2 * self.K**2 / self.delta)
        b = 460 / 9 * sqrt(var(p, U) * iota / n) + 2 * sqrt(2) * sqrt(H * max(r, 0) * iota / n) + 544 / 9 * H * iota / n
        return r + p @ U + self.scale * b


class QLearning(Reference):
    bonus = "hoeffding"

    def begin(self):
        self.Q, self.V = np.tile(self.caps[:-1, None, None], (self.S, self.A)), np.tile(self.caps[:, None], self.S)
        self.plain, self.beta = np.zeros_like(self.Q), np.zeros_like(self.Q)

    def learn(self, t, s, a, r, y):
        H, at, iota = self.H, (t, s, a), log(self.S * self.A * self.K * self.H / self.delta)
        self.seen[at].append(self.V[t + 1, y])
        n = len(self.seen[at])
        alpha, b = (H + 1) / (H + n), sqrt(H**3 * iota / n)
        if self.bonus == "bernstein":
            beta = min(sqrt(H * (np.var(self.seen[at]) + H) * iota / n) + sqrt(H**7 * self.S * self.A) * iota / n, b)
            b, self.beta[at] = (beta - (1 - alpha) * self.beta[at]) / (2 * alpha), beta
        self.Q[at] = (1 - alpha) * self.Q[at] + alpha * (r + self.V[t + 1, y] + self.scale * b)
        if self.bonus == "simplified":
            self.plain[at] = (1 - alpha) * self.plain[at] + alpha * (r + self.V[t + 1, y])
            self.Q[at] = self.plain[at] + self.scale * simplified(n, H - t)
        self.V[t, s] = min(self.caps[t], self.Q[t, s, self.allowed[t, s]].max())

    def plan(self):
        return np.where(self.allowed, self.Q, -inf), self.V, None


class UCBMQ(QLearning):
    bonus = "bernstein"

    def begin(self):
        super().begin()
        self.B, self.C = np.repeat(self.Q[..., None], self.S, axis=-1), np.zeros_like(self.Q)

    def learn(self, t, s, a, r, y):
        H, K, at, U = self.H, self.K, (t, s, a), self.V[t + 1]
        self.seen[at].append(U[y])
        n = len(self.seen[at])
        alpha, gamma = 1 / n, H / (H + n) * (n - 1) / n
        self.plain[at] = (1 - alpha) * self.plain[at] + alpha * (r + U[y]) + gamma * (U[y] - self.B[at][y])
        self.C[at] += H * (n - 1) / (n + H) * (self.B[at][y] - U[y])
        zeta = log(32 * e * H * self.S * self.A * (2 * K + 1) / self.delta)
        b = 2 * sqrt(np.var(self.seen[at]) * zeta / n) + 53 * H**3 * zeta * log(K) / n + self.C[at] / (H * log(K) * n)
        self.Q[at] = self.plain[at] + self.scale * (simplified(n, H - t) if self.bonus == "simplified" else b)
        self.V[t, s] = np.clip(self.Q[t, s, self.allowed[t, s]].max(), 0, self.V[t, s])
        self.B[at] = (alpha + gamma) * U + (1 - alpha - gamma) * self.B[at]


class PolicyGradient(Reference):
    """Plain gradient ascent. `plan` gives the probabilities."""

    learning_rate = 0.1

    def begin(self):
        self.logits = np.zeros((self.H, self.S, self.A))

    def observe(self, states, actions, rewards):
        policy = self.plan()
        for t, (s, a) in enumerate(zip(states, actions, strict=False)):
            gain, earlier = sum(rewards[t:]), self.seen[t, s]
            advantage = gain - (np.mean(earlier) if earlier else 0)
            self.logits[t, s] += self.learning_rate * advantage * (np.eye(self.A)[a] - policy[t, s])
            earlier.append(gain)

    def plan(self):
        weights = self.allowed * np.exp(self.logits)
        return weights / weights.sum(axis=-1, keepdims=True)

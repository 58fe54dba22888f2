"""EULER in slow, dense, float64 NumPy, written from Algorithm 1 of the paper. It shares no code with the package."""

from math import inf, log, sqrt

import numpy as np


class Oracle:
    """Keeps every reward that it has seen, and plans with plain loops."""

    def __init__(self, S, A, H, K, *, delta=0.05, scale=1.0, tie="unclipped", phi="bernstein", b_r="bernstein"):
        self.S, self.A, self.H = S, A, H
        self.L = log(4 * S * A * K * H / (delta / 7))
        self.scale, self.tie, self.phi, self.b_r = scale, tie, phi, b_r
        self.p_sum = np.zeros((S, A, S))
        self.rewards = [[[] for _ in range(A)] for _ in range(S)]

    def observe(self, states, actions, rewards):
        for s, a, r, following in zip(states, actions, rewards, states[1:], strict=False):
            self.p_sum[s, a, following] += 1
            self.rewards[s][a].append(r)

    def bonus(self, n, var_r, p, V, distance):
        H, L = self.H, self.L
        b_r = sqrt(2 * var_r * L / n) + 7 * L / (3 * (n - 1)) if self.b_r == "bernstein" else sqrt(L / (2 * n))
        if self.phi == "hoeffding":
            return self.scale * (b_r + H * sqrt(L / (2 * n)))
        J, B_v = H * L / 3, sqrt(2 * L)
        B_p = H * sqrt(2 * L) if self.phi == "bernstein" else 2 * sqrt(2) * H * L
        phi = sqrt(2 * (p @ (V - p @ V) ** 2) * L / n) + H * L / (3 * (n - 1))
        return self.scale * (b_r + phi + ((4 * J + B_p) / sqrt(n) + B_v * sqrt(p @ distance**2)) / sqrt(n))

    def plan(self):
        """The policy [H, S], and the upper and lower values [H + 1, S]."""
        S, A, H = self.S, self.A, self.H
        policy, upper, lower = np.zeros((H, S), int), np.zeros((H + 1, S)), np.zeros((H + 1, S))
        seen = {
            (s, a): (len(r), np.mean(r), np.var(r, ddof=1), self.p_sum[s, a] / len(r))
            for s, a in np.ndindex(S, A)
            if len(r := self.rewards[s][a]) >= 2
        }
        for t in reversed(range(H)):
            cap, distance = H - t, upper[t + 1] - lower[t + 1]
            for s in range(S):
                q = np.full(A, inf)
                for a in range(A):
                    if (s, a) in seen:
                        n, r, var_r, p = seen[s, a]
                        q[a] = r + p @ upper[t + 1] + self.bonus(n, var_r, p, upper[t + 1], distance)
                policy[t, s] = a = np.argmax(q if self.tie == "unclipped" else np.minimum(q, cap))
                upper[t, s] = min(cap, q[a])
                if (s, a) in seen:
                    n, r, var_r, p = seen[s, a]
                    lower[t, s] = max(0, r + p @ lower[t + 1] - self.bonus(n, var_r, p, lower[t + 1], distance))
        return policy, upper, lower


def optimal_values(P, R, H):
    V = np.zeros((H + 1, len(P)))
    for t in reversed(range(H)):
        V[t] = (R + P @ V[t + 1]).max(axis=1)
    return V


def policy_values(P, R, policy):
    """The first step's values of a policy given as actions [H, S] or probabilities [H, S, A]."""
    probabilities = np.eye(R.shape[1])[policy] if policy.ndim == 2 else policy
    V = np.zeros(len(P))
    for step in probabilities[::-1]:
        V = (step * (R + P @ V)).sum(axis=1)
    return V


def play(P, R, policy, start, rng):
    """One episode's states, actions and rewards. R is [S, A] or [S, A, S]."""
    states, actions, rewards = [start], [], []
    for row in policy:
        s, a = states[-1], row[states[-1]]
        following = rng.choice(len(P), p=P[s, a])
        states.append(following)
        actions.append(a)
        rewards.append(R[s, a] if R.ndim == 2 else R[s, a, following])
    return states, actions, rewards


def run(P, R, H, K, starts=(0,), **options):
    """For each of K episodes: its regret, and the policy, upper and lower values played in it."""
    oracle, rng, best = Oracle(*R.shape, H, K, **options), np.random.default_rng(0), optimal_values(P, R, H)[0]
    history = []
    for k in range(K):
        policy, upper, lower = oracle.plan()
        start = starts[k % len(starts)]
        history.append((best[start] - policy_values(P, R, policy)[start], policy, upper, lower))
        oracle.observe(*play(P, R, policy, start, rng))
    return [np.array(column) for column in zip(*history, strict=True)]

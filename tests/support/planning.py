"""An agent that uses all that a backup may say, the same algorithm in plain NumPy, and models to run them on."""

import jax
import jax.numpy as jnp
import numpy as np

import euler_jax as ej
from euler_jax import core

S, A, H = 4, 3, 4
ALLOWED = np.array([[0, 1, 1], [1, 0, 1], [1, 1, 1], [1, 1, 1]], bool)
START = np.array([0.5, 0.25, 0.25, 0])
LOW, HIGH, DISCOUNT = -1.0, 3.0, 0.8
TERMINAL = np.array([9.0, -2.0, 1.0, 0.0])  # its spread is wider than the rewards', so values exceed the horizon
TASK = {"reward_range": (LOW, HIGH), "discount": DISCOUNT, "terminal_reward": TERMINAL}


def arrays(seed=0):
    """Return P and R [S, A, S], with lists of every length. The last state ends the episode."""
    rng = np.random.default_rng(seed)
    P = np.zeros((S, A, S))
    for index, pair in enumerate(np.ndindex(S, A)):
        length = 1 + index % S
        P[pair][rng.permutation(S)[:length]] = rng.dirichlet(np.full(length, 3))
    R = rng.uniform(LOW, HIGH, P.shape)
    P[-1], R[-1] = np.eye(S)[-1], 0
    return P, R


def discounted(**options):
    """Return a model with a discount, a terminal reward, a mask and a start distribution."""
    return ej.MDP.from_arrays(*arrays(), H, **TASK | {"start": START, "available": ALLOWED} | options)


class Thorough(ej.agents.CountAgent):
    """Carries an error, takes the best lower bound, recommends by it, and counts the successors that it has seen."""

    def prepare(self, pair, setting):
        return pair, setting.horizon  # it knows nothing of discounts, so it takes the horizon for the range

    def backup(self, prepared, following):
        pair, value_range = prepared
        root = jnp.maximum(pair.visits, 1) ** -0.5
        seen = following.extras.over_successors(lambda p, upper, lower: root * jnp.ones_like(p))
        bonus = 0.1 * root * (value_range + jnp.sqrt(following.upper_variance + pair.reward_variance + 1)) + 0.05 * seen
        bonus = jnp.where(pair.visits > 0, bonus, jnp.inf)
        lower = pair.mean_reward + following.lower_mean - bonus
        error = jnp.minimum(2 * bonus + following.extras.mean("error"), following.steps_left)
        bounds = ej.agents.Bracket(lower, pair.mean_reward + following.upper_mean + bonus)
        return ej.agents.Backup(bounds, {"error": error}, best_lower=True, preference=lower)

    def certificate(self, bounds, carried, setting):
        return carried["error"]


def thorough_by_hand(episodes, known_rewards=None):
    """Plan as `Thorough` does on `discounted()`, from episodes of states, actions and undiscounted rewards.

    Returns the policy, the recommendation, the upper and lower bounds in the model's units, and the certificate.
    """
    span = HIGH - LOW
    seen = {pair: [] for pair in np.ndindex(S, A)}
    for states, actions, rewards in episodes:
        for t in range(H):
            seen[states[t], actions[t]].append((states[t + 1], (rewards[t] - LOW) / span))
    upper = lower = (TERMINAL - TERMINAL.min()) / span
    caps = [upper.max()]
    for _ in range(H):
        caps.append(1 + DISCOUNT * caps[-1])
    value_range, error, least, rows = max(H, np.ceil(max(caps[1:]))), np.zeros(S), TERMINAL.min(), []
    for t in reversed(range(H)):
        cap = caps[H - t]
        q_upper, q_lower, q_error = np.full((S, A), np.inf), np.full((S, A), -np.inf), np.full((S, A), cap)
        for pair, samples in seen.items():
            if samples:
                successors, rewards = map(np.array, zip(*samples, strict=True))
                if known_rewards is not None:
                    rewards = np.array([(known_rewards[pair] - LOW) / span])
                spread = np.sqrt(np.var(DISCOUNT * upper[successors]) + rewards.var() + 1)
                bonus = (0.1 * (value_range + spread) + 0.05 * len(set(successors))) / np.sqrt(len(samples))
                q_upper[pair] = rewards.mean() + DISCOUNT * upper[successors].mean() + bonus
                q_lower[pair] = rewards.mean() + DISCOUNT * lower[successors].mean() - bonus
                q_error[pair] = min(2 * bonus + DISCOUNT * error[successors].mean(), cap)
        policy, recommended = (np.where(ALLOWED, q.clip(-1e9), -np.inf).argmax(axis=1) for q in (q_upper, q_lower))
        upper, error = q_upper[range(S), policy].clip(0, cap), q_error[range(S), policy]
        lower = q_lower[range(S), recommended].clip(0, cap)
        least = LOW + DISCOUNT * least
        rows.append((policy, recommended, *(DISCOUNT**t * (span * bound + least) for bound in (upper, lower))))
    return *map(np.array, zip(*rows[::-1], strict=True)), span * START @ error


def values_by_hand(policy=None):
    """Return the first step's values on `discounted()` of a table of actions, or else the optimal ones."""
    (P, R), values = arrays(), TERMINAL
    for t in reversed(range(H)):
        q = np.where(ALLOWED, (P * (R + DISCOUNT * values)).sum(axis=-1), -np.inf)
        values = q.max(axis=1) if policy is None else q[range(S), policy[t]]
    return values


def play(agent, model, seed, episodes):
    """Run the core, and return the plan before each episode and what happened in it."""

    def one(state, _):
        after, info = core.step(agent, model, state)
        return after, (core.plan(agent, model, state), info)

    return jax.device_get(
        jax.lax.scan(one, core.init(agent, model, seed, planned_episodes=episodes), length=episodes)[1]
    )


def logged(info):
    """Return the states, actions and undiscounted rewards of episodes on `discounted()`."""
    _, R = arrays()
    return info.states, info.actions, R[info.states[:, :-1], info.actions, info.states[:, 1:]]


def assert_same_runs(one, other):
    """Check that two results agree in every variable, on all but a quarter of the seeds, whose ties may round apart."""
    agree = np.ones(one.sizes["seed"], bool)
    for name in one.data_vars:
        if "seed" in one[name].dims:
            ours, theirs = (result[name].transpose("seed", ...).values for result in (one, other))
            agree &= np.isclose(ours, theirs, rtol=1e-3, atol=1e-3, equal_nan=True).reshape(len(agree), -1).all(axis=1)
    assert agree.mean() >= 0.75, agree

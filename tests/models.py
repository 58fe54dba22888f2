"""Small models and agents that tests share. Keeping to a few shapes keeps compilations few."""

import jax
import jax.numpy as jnp
import numpy as np

import euler_jax as ej

H = 4


def deterministic(seed):
    """P and R with 4 states and 2 actions."""
    rng = np.random.default_rng(seed)
    return np.eye(4)[rng.integers(4, size=(4, 2))], rng.random((4, 2))


def stochastic(seed):
    """P and R with 3 states, 2 actions and every successor possible."""
    rng = np.random.default_rng(seed)
    return rng.dirichlet(np.ones(3), (3, 2)), rng.random((3, 2))


def small(seed=0, **options):
    return ej.MDP.from_arrays(*stochastic(seed), horizon=H, **options)


def one_run(result):
    return result.isel(agent=0, instance=0, seed=0)


class Fixed(ej.agents.GeneralAgent):
    """Plays a table of actions, or of probabilities."""

    table: tuple

    @classmethod
    def playing(cls, policy):
        return cls(table=(policy.shape, tuple(policy.ravel().tolist())))

    def start(self, setting):
        return ()

    def plan(self, memory, setting, key):
        shape, entries = self.table
        return ej.agents.Proposal(jnp.array(entries).reshape(shape))

    def update(self, memory, episode, setting):
        return memory


class Accountant(ej.agents.GeneralAgent):
    """Acts at random, and shows what it was told as its bounds: rewards in `upper`, visits to action 1 in `lower`."""

    weight: float = 1.0

    def start(self, setting):
        return {"reward": jnp.zeros(()), "visits": jnp.zeros(setting.states)}

    def plan(self, memory, setting, key):
        table = (setting.horizon, setting.states)
        return ej.agents.Proposal(
            policy=jax.random.randint(key, table, 0, setting.actions),
            upper=jnp.full(table, self.weight * memory["reward"]),
            lower=jnp.broadcast_to(memory["visits"], table),
        )

    def update(self, memory, episode, setting):
        visits = memory["visits"].at[episode.states[:-1]].add(episode.taken & (episode.actions == 1))
        return {"reward": memory["reward"] + episode.rewards.sum(), "visits": visits}


class Simple(ej.agents.CountAgent):
    """Optimism with a bonus of 1 / sqrt(n), on pooled or per-step counts."""

    per_step: bool = False

    def prepare(self, pair, setting):
        return pair.mean_reward, jnp.where(pair.visits > 0, pair.visits**-0.5, jnp.inf)

    def backup(self, prepared, following):
        reward, bonus = prepared
        return ej.agents.Bracket(reward + following.lower_mean - bonus, reward + following.upper_mean + bonus)


class Dithering(Simple):
    exploration: float = 0.1


def noisy():
    """Outcome lists of two lengths, Bernoulli rewards and a start distribution."""
    P = np.array([[[5, 3, 0], [1, 2, 5]], [[0, 8, 0], [6, 0, 2]], [[2, 3, 3], [0, 1, 7]]]) / 8
    R = [[0.35, 0.15], [0.05, 0.55], [0.95, 0.65]]
    return ej.MDP.from_arrays(P, R, horizon=4, start=[0.5, 0.25, 0.25], reward_noise="bernoulli")

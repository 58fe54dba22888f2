"""A signed integer that wraps in a user's formula is refused. 46,341 is the first number whose square passes 2^31."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import euler_jax as ej
from euler_jax.engine.overflow import watched
from tests.models import Accountant, Simple
from tests.support.faults import bandit, final

TOP, ROOT = 2**31 - 1, 46_340
BOTH = jnp.array([0, 1], jnp.int32)
# Each formula, and the largest number for which it is right.
FORMULAS = {
    "square": (lambda n: n**2, ROOT),
    "pairs": (lambda n: jnp.log(1.0 + n * (n - 1)), ROOT + 1),
    "sum": (lambda n: n + 5, TOP - 5),
    "difference": (lambda n: -n - 5, TOP - 4),
    "power": (lambda n: 2**n, 30),
    "shift": (lambda n: 1 << n, 30),
    "total": (lambda n: jnp.full(4, n).sum(), 2**29 - 1),
    "dot": (lambda n: jnp.full(2, n) @ jnp.full(2, n), 2**15 - 1),
    "narrowing": (lambda n: n.astype(jnp.int8), 127),
    "from a float": (lambda n: (n * 2.0**20).astype(jnp.int32), 2**11 - 1),
    "scatter": (lambda n: jnp.full(3, n).at[jnp.array([1, 1, 7])].add(1), TOP - 2),
    "scattered product": (lambda n: jnp.full(3, n).at[1].multiply(2), 2**30 - 1),
    "jit": (jax.jit(lambda n: jax.nn.relu(1.0 * n**2)), ROOT),
    "scan": (lambda n: lax.fori_loop(0, 3, lambda _, x: 2 * x, n), 2**28 - 1),
    "scan of rows": (lambda n: lax.scan(lambda so_far, x: (so_far + x * n, so_far), 0, jnp.arange(4))[1], TOP // 6),
    "while": (lambda n: lax.fori_loop(0, n, lambda _, x: 2 * x, 1), 30),
    "mapped while": (lambda n: jax.vmap(lambda m: lax.fori_loop(0, m, lambda _, x: 2 * x, 1))(n * BOTH), 30),
    "cond": (lambda n: lax.cond(n > 0, lambda: n**2, lambda: n**9), ROOT),
    "a guard that is too wide": (lambda n: jnp.where(n <= ROOT + 1, n**2, 0), ROOT),
    "a condition": (lambda n: jnp.where(n**2 > 5, 1.0, 0.0), ROOT),
    "a lookup": (lambda n: ((n * BOTH) ** 2)[BOTH[1:]], ROOT),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_an_overflow_is_noticed_at_the_first_number_that_has_it(name):
    formula, largest = FORMULAS[name]
    program = jax.jit(lambda n: watched(lambda: formula(n)))
    value, wrapped = program(jnp.int32(largest))
    np.testing.assert_array_equal(value, jax.jit(formula)(jnp.int32(largest)))
    assert not wrapped and program(jnp.int32(largest + 1))[1]


@pytest.mark.parametrize(
    "formula",
    [
        lambda n: jnp.where(n <= ROOT, n**2, 0),
        lambda n: jnp.where((BOTH == 0)[:, None], jnp.sqrt((n * BOTH) ** 2)[:, None], 0),
        lambda n: ((n * BOTH) ** 2)[BOTH[:1]],
        lambda n: n.astype(jnp.uint32) ** 3,
        lambda n: jax.random.randint(jax.random.key(n), (50,), -TOP, TOP),
    ],
    ids=["guarded", "guarded by entry", "not looked up", "unsigned", "randint"],
)
def test_a_wrap_that_is_left_out_or_meant_is_no_fault(formula):
    assert not jax.jit(lambda n: watched(lambda: formula(n))[1])(jnp.int32(10**6))


def with_count(count):
    """Its bonus is 1 / sqrt(n) whatever the count, if that is not negative."""

    class Mine(Simple):
        scale: float = 1.0

        def prepare(self, pair, setting):
            reward, bonus = super().prepare(pair, setting)
            return reward, jnp.where(count(self.scale * pair.visits, setting.episode) >= 0, bonus, 0)

    return Mine


def test_the_square_of_the_episode_is_refused_before_the_run_that_would_wrap_it(simulate):
    agent = with_count(lambda visits, episode: episode**2)()
    with pytest.raises(ej.InputError, match=r"mine failed a trial of episode 46,341.* overflowed"):
        simulate(agent, bandit(), ROOT + 1, 1, progress=lambda _: pytest.fail("it began"))
    assert final(simulate(agent, bandit(), ROOT, 1)) == final(simulate(Simple(), bandit(), ROOT, 1))


def test_counts_are_tried_at_their_largest_for_each_agent_of_a_grid():
    kind = with_count(lambda visits, episode: visits.astype(jnp.int32) ** 2)
    with pytest.raises(ej.InputError, match=r"scale=1000.0\) failed a trial of episode 48, with 47 visits"):
        ej.simulate([kind(), kind(scale=1000)], bandit(), 48, 1)
    with pytest.raises(ej.InputError, match="overflowed"):
        ej.simulate(with_count(lambda visits, episode: visits.astype(jnp.int32))(), bandit(), 10**10, 1, leap=0.1)


def test_a_learners_counts_are_watched():
    kind = with_count(lambda visits, episode: visits.astype(jnp.int32) ** 2)
    learner = ej.Learner(kind(scale=ROOT), 1, 2, 1, 10)
    learner.observe([0, 0], [0], [0.2])
    assert learner.plan().policy.item() == 1
    learner.observe([0, 0], [0], [0.2])
    with pytest.raises(ej.InputError, match=r"episode 3 .* overflowed"):
        learner.plan()


def test_a_python_int_that_int32_cannot_hold_is_named():
    with pytest.raises(ej.InputError, match="write it as a float"):
        ej.simulate(with_count(lambda visits, episode: episode * 10**10)(), bandit(), 5, 1)


class Hoarder(Accountant):
    """Its memory gains `gain` in each episode, and its plan squares that if it `squares`."""

    gain: int = 2**29
    squares: bool = False

    def start(self, setting):
        return jnp.zeros(2, jnp.int32)

    def plan(self, memory, setting, key):
        return ej.agents.Proposal((memory * (memory - 1) if self.squares else memory).argmax().reshape(1, 1))

    def update(self, memory, episode, setting):
        return memory.at[episode.actions].add(self.gain)


@pytest.mark.parametrize(("agent", "episode"), [(Hoarder(), 4), (Hoarder(gain=10_000, squares=True), 6)])
@pytest.mark.slow
def test_a_general_agents_overflow_is_refused_in_its_episode(agent, episode):
    assert final(ej.simulate(agent, bandit(), episode - 1, 1)) == pytest.approx(0.6 * (episode - 1))
    with pytest.raises(ej.InputError, match=f"failed in episode {episode} of seed 0 on bandit: .* overflowed"):
        ej.simulate(agent, bandit(), episode, 1)


def test_a_learner_learns_nothing_from_episodes_that_overflow_its_memory():
    learner = ej.Learner(Hoarder(), 1, 2, 1, 10)
    with pytest.raises(ej.InputError, match=r"episode 4: .* overflowed"):
        learner.observe(np.zeros((5, 2)), np.ones((5, 1)), np.ones((5, 1)))
    assert (learner.observed, learner.plan().policy.item()) == (0, 0)

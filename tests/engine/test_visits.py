"""A user's own `VisitAgent`, on every backend."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import euler_jax as ej
from euler_jax import agents
from tests.models import H, deterministic, one_run, small


class Entries(NamedTuple):
    visits: int
    seen: bool
    q: float


class Averaging(agents.VisitAgent):
    """Q-learning at the rate 1 / n, with a first visit that pays `gift` more. V is at most the last V of its state."""

    gift: float = 0.5

    def first_entries(self, steps_left, setting):
        return Entries(0, False, steps_left)

    def at_visit(self, entries, visit, setting):
        target = visit.reward + visit.next_value + jnp.where(entries.seen, 0, self.gift)
        return Entries(entries.visits + 1, True, entries.q + (target - entries.q) / (entries.visits + 1))

    def first_kept(self, steps_left, setting):
        return steps_left

    def kept_after_visit(self, kept, best, setting):
        return jnp.minimum(kept, best)

    def state_value(self, best, kept, steps_left, setting):
        return kept


def with_update(function):
    class Custom(Averaging):
        def at_visit(self, entries, visit, setting):
            return function(entries, visit)

    return Custom()


def test_it_learns_as_the_same_agent_does_in_numpy(simulate):
    P, R = deterministic(1)
    values = np.repeat(np.arange(H, -1, -1.0)[:, None], 4, axis=1)
    q, visits, expected = np.repeat(values[:-1, :, None], 2, axis=2), np.zeros((H, 4, 2)), []
    for _ in range(30):
        expected.append(values[:-1].copy())
        state = 0
        for step in range(H):
            pair = state, q[step, state].argmax()
            visits[step][pair] += 1
            target = R[pair] + values[step + 1, P[pair].argmax()] + 0.5 * (visits[step][pair] == 1)
            q[step][pair] += (target - q[step][pair]) / visits[step][pair]
            values[step, state], state = min(values[step, state], q[step, state].max()), P[pair].argmax()
    mdp = ej.MDP.from_arrays(P, R, H)
    run = one_run(simulate(Averaging(), mdp, 30, 1, checkpoints=range(1, 31), record=["upper_values", "visits"]))
    assert_allclose(run["upper_values"], expected, rtol=1e-5)
    assert_allclose(run["visits"][-1], visits.sum(axis=0))


@pytest.mark.slow
def test_it_keeps_the_contract():
    ej.check_agent(Averaging())


def test_its_beta_draws_are_fresh_and_have_their_distribution(simulate):
    """Its value is its last draw."""

    class Drawing(agents.VisitAgent):
        first_entries = Averaging.first_entries

        def at_visit(self, entries, visit, setting):
            return entries._replace(q=visit.beta(0.3, 2.0))

    mdp = ej.MDP.from_arrays(np.ones((1, 1, 1)), [[0.5]], 2)
    drawn = simulate(Drawing(), mdp, 3, 2000, checkpoints=[2, 3], record="upper_values")["upper_values"]
    drawn = drawn.values.reshape(2000, 4)  # two episodes of two steps
    assert scipy.stats.kstest(drawn.ravel(), scipy.stats.beta(0.3, 2).cdf).pvalue > 0.01
    assert abs(np.corrcoef(drawn.T) - np.eye(4)).max() < 0.08


@pytest.mark.parametrize(
    ("update", "told"),
    [
        (
            lambda old, visit: old._replace(visits=old.visits + visit.reward),
            r"turned .visits from int32\(\) into float",
        ),
        (lambda old, visit: (old.visits, old.q), "must keep the form"),
        (lambda old, visit: old._replace(q=old.q * jnp.nan), r"episode 2 of seed 0 .* NaN"),
        (lambda old, visit: old._replace(visits=old.visits * 2**16 + 2**16), r"episode 2 of seed 0 .*overflow"),
    ],
    ids=["a float for a count", "another form", "NaN", "overflow"],
)
def test_a_mistake_in_its_update_is_named(simulate, update, told):
    with pytest.raises(ej.InputError, match=told):
        simulate(with_update(update), ej.MDP.from_arrays(np.ones((1, 1, 1)), [[0.5]], 1), 5, 1)


@pytest.mark.parametrize(
    ("entries", "told"),
    [((0, 1.0), "a NamedTuple with the fields q"), (Entries(np.zeros(3), False, 1.0), "must be single numbers")],
)
def test_first_entries_of_another_form_are_refused(simulate, entries, told):
    class Odd(Averaging):
        def first_entries(self, steps_left, setting):
            return entries

    with pytest.raises(ej.InputError, match=told):
        simulate(Odd(), small(), 5, 1)


@pytest.mark.slow
def test_what_the_kernel_would_pass_over_keeps_an_agent_on_jax():
    class Contrary(agents.QLearning):
        def plan(self, memory, setting, key):
            return agents.Proposal(1 - super().plan(memory, setting, key).policy)

    class Telling(Averaging):
        def report(self, memory, setting):
            return {"q": memory.entries.q}

    def backend(agent, **options):
        return ej.simulate(agent, small(), 2, 1, **options).attrs["backend"]

    assert [backend(Contrary()), backend(Telling()), backend(Telling(), record="reports")] == ["jax", "fused", "jax"]
    with pytest.raises(ej.InputError, match="it has its own plan, which only JAX can run"):
        backend(Contrary(), backend="fused")

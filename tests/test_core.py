"""The pure core, under a caller's own transformations, against `simulate`."""

import operator

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax import core
from euler_jax.agents import Euler
from tests.models import Accountant, H, small
from tests.support import planning
from tests.support.faults import Spoilt, bandit
from tests.support.real_models import Witness, everything

EPISODES = 40


def play(agent, model, state, episodes=EPISODES):
    return jax.lax.scan(lambda state, _: core.step(agent, model, state), state, length=episodes)


def run(agent, model, seed):
    return play(agent, model, core.init(agent, model, seed, planned_episodes=EPISODES))[1]


def assert_plays_as_simulate(info, agents, mdps, seeds):
    result = ej.simulate(agents, mdps, EPISODES, seeds, checkpoints=range(1, EPISODES + 1), record="reward")
    found = {"regret": info.regret.cumsum(-1), "reward": info.rewards.sum(-1).cumsum(-1)}
    for name, values in (found | {"upper": info.upper, "lower": info.lower}).items():
        assert_allclose(values, result[name].values.reshape(values.shape), rtol=1e-4, atol=1e-4, err_msg=name)


@pytest.mark.slow
def test_nested_vmaps_over_options_models_and_seeds_play_as_simulate():
    """The second model's outcome lists are shorter than the first's."""
    options = {"reward_noise": "bernoulli", "reward_range": (-1, 2)}
    mdps = [small(**options), ej.MDP.from_arrays(*ej.envs.garnet(3, 2, 2, H).to_arrays(), H, **options)]
    over_seeds = jax.vmap(lambda scale, model, seed: run(Euler(bonus_scale=scale), model, seed), (None, None, 0))
    over_all = jax.vmap(jax.vmap(over_seeds, (None, 0, None)), (0, None, None))
    info = jax.jit(over_all)(jnp.array([1, 0.003]), core.Model.stack(mdps), jnp.array([5, 0, 9]))
    assert_plays_as_simulate(info, [Euler(), Euler(bonus_scale=0.003)], mdps, [5, 0, 9])


@pytest.mark.parametrize(("agent", "mdp"), [(Accountant(), small(start=[0.2, 0.3, 0.5])), (Witness(), everything())])
@pytest.mark.slow
def test_a_scan_over_a_vmapped_step_plays_a_general_agent_as_simulate(agent, mdp):
    model = core.Model.of(mdp)
    states = jax.vmap(lambda seed: core.init(agent, model, seed, planned_episodes=EPISODES))(jnp.arange(3))
    step = jax.vmap(core.step, (None, None, 0))
    _, info = jax.lax.scan(lambda states, _: step(agent, model, states), states, length=EPISODES)
    assert_plays_as_simulate(jax.tree.map(lambda array: array.swapaxes(0, 1), info), agent, mdp, 3)


@pytest.mark.slow
def test_one_run_goes_on_from_plain_arrays_whatever_the_64_bit_mode():
    agent, mdp, seed = Euler(bonus_scale=0.003), small(), 2**40 + 3
    model, half = core.Model.of(mdp), EPISODES // 2
    state, first = play(agent, model, core.init(agent, model, seed, planned_episodes=EPISODES), half)
    with jax.enable_x64(True):
        state, second = play(agent, model, jax.tree.map(np.array, state), half)
        chex.assert_trees_all_close(
            jax.tree.map(
                lambda array: array[0], jax.jit(jax.vmap(run, (None, None, 0)))(agent, model, jnp.array([seed]))
            ),
            info := jax.tree.map(lambda *each: np.concatenate(each), first, second),
            rtol=1e-5,
        )
    assert state.episode == EPISODES
    assert_plays_as_simulate(info, agent, mdp, [seed])
    _, R = mdp.to_arrays()
    assert_array_equal(info.actions, np.take_along_axis(info.policy, info.states[:, :-1, None], axis=2)[..., 0])
    assert_allclose(info.rewards, R[info.states[:, :-1], info.actions], rtol=1e-6)


@pytest.mark.slow
def test_a_stack_keeps_the_order_and_the_runs_of_models_with_unlike_lists_and_discounts():
    """The second model's lists are ragged."""
    ring = np.stack([np.roll(np.eye(20), shift, axis=1) for shift in (1, 2)], axis=1)
    hub, R = ring.copy(), np.random.default_rng(0).random((20, 2))
    hub[0, 0] = 1 / 20
    mdps = [ej.MDP.from_arrays(P, R, H, discount=d) for P, d in ((ring, 1), (hub, 0.5), (ring[:, ::-1], 1))]
    info = jax.jit(jax.vmap(run, (None, 0, None)))(agent := Euler(bonus_scale=0.003), core.Model.stack(mdps), 1)
    assert_plays_as_simulate(info, agent, mdps, [1])


def test_a_batch_is_the_stack_of_its_members():
    batch = ej.envs.instances("garnet", 3)
    members = (core.Model.of(mdp) for mdp in batch)
    chex.assert_trees_all_equal(core.Model.of(batch), jax.tree.map(lambda *each: np.stack(each), *members))


def test_models_from_traced_arrays_are_played_and_scored_as_numpy_does():
    """The last model's probabilities sum to a half."""
    (P, R), discounts, terminal = planning.arrays(), np.array([0.8, 1, 0.8]), planning.TERMINAL

    def play_traced(P, discount):
        options = {"start": planning.START, "reward_range": (-1, 3), "terminal_reward": terminal}
        model = core.Model.from_arrays(P, R, H, discount=discount, **options)
        agent = ej.agents.EpsilonGreedy(epsilon=0.5)
        return play(agent, model, core.init(agent, model, 0, planned_episodes=4000), 4000)[1]

    infos = jax.device_get(jax.jit(jax.vmap(play_traced))(np.stack([P, P, P / 2]), discounts))
    assert np.isnan(infos.regret[2]).all()
    for member, discount in enumerate(discounts[:2]):
        info, best, played = jax.tree.map(operator.itemgetter(member), infos), terminal, np.tile(terminal, (4000, 1))
        for t in reversed(range(H)):
            best = (P * (R + discount * best)).sum(axis=-1).max(axis=1)
            played = np.einsum("ksa,san,ksan->ks", info.policy[:, t], P, R + discount * played[:, None, None])
        assert_allclose(info.regret, (best - played)[range(4000), info.states[:, 0]], atol=1e-4)
        moves = info.states[:, :-1], info.actions, info.states[:, 1:]
        returns = R[moves] @ discount ** np.arange(H) + discount**H * terminal[info.states[:, -1]]
        assert_allclose(info.rewards.sum(axis=1), returns, atol=1e-4)
        np.add.at(counts := np.zeros(P.shape), moves, 1)
        expected = counts.sum(axis=-1, keepdims=True) * P
        assert (abs(counts - expected) <= 4 * np.sqrt(expected)).all()
        assert_allclose(np.bincount(info.states[:, 0], minlength=4) / 4000, planning.START, atol=0.03)


@pytest.mark.slow
def test_bernoulli_rewards_of_a_model_from_arrays_pay_the_ends_of_the_range_with_the_right_mean():
    model = core.Model.from_arrays([[[1.0]]], [[0.0]], 50, reward_range=(-1, 3), reward_noise="bernoulli")
    rewards = np.asarray(run(Euler(), model, 0).rewards)
    assert set(rewards.ravel()) == {-1, 3}
    assert abs(rewards.mean()) < 4 * np.sqrt(3 / rewards.size)


def test_regret_is_nan_from_the_first_unsound_plan():
    assert_array_equal(np.isnan(run(Spoilt(), core.Model.of(bandit()), 0).regret), np.arange(1, EPISODES + 1) >= 7)


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (lambda: run(Euler(), small(), 0), r"core.Model.of\(mdp\)"),
        (lambda: run(Euler, core.Model.of(small()), 0), "must be an Agent"),
        (lambda: run(Euler(), core.Model.stack([small()]), 0), "map over it with jax.vmap"),
        (lambda: run(Euler(), core.Model.of(small()), jax.random.key(0)), "seed"),
        (lambda: jax.jit(run)(Euler(), core.Model.of(small()), jax.random.PRNGKey(0)), "not a random key"),
        (lambda: core.Model.stack([small(), bandit()]), "bandit has states = 1"),
        (lambda: core.Model.stack(small()), "a list"),
        (lambda: core.Model.from_arrays(np.ones((2, 1, 1, 1)), [[0]], 2), "use jax.vmap"),
        (lambda: core.Model.from_arrays([[[1]]], [0], 2), r"rewards has shape \(1,\)"),
        (lambda: core.Model.from_arrays([[[0.9]]], [[0]], 2), r"the sum of transitions\[0, 0\] is 0.9"),
        (lambda: core.Model.from_arrays([[[1]]], [[2]], 2), "outside reward_range"),
        (lambda: core.Model.from_arrays([[[1]]], [[0]], 2, start=1), "start is 1; it must be a state from 0 to 0"),
        (lambda: core.Model.from_arrays([[[1]]], [[0]], 2, discount=1.5), "discount is 1.5"),
        (lambda: jax.jit(core.Model.from_arrays)([[[1.0]]], [[0.0]], 2), "horizon"),
        (lambda: jax.jit(lambda x: core.Model.from_arrays([[[1]]], [[0]], 2, terminal_reward=[x]))(1.0), "traced"),
        (
            lambda: core.step(
                Euler(), core.Model.of(small()), core.init(Euler(), core.Model.of(bandit()), 0, planned_episodes=1)
            ),
            "state",
        ),
    ],
)
def test_a_mistake_is_named(call, told):
    with pytest.raises(ej.InputError, match=told):
        call()

"""The pure core, under a caller's own transformations, against `simulate`."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax import core
from euler_jax.agents import Euler
from tests.engine.test_faults import Spoilt, bandit
from tests.engine.test_real_models import Witness, everything
from tests.models import Accountant, H, small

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

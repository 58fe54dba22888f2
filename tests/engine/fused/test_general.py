"""General agents in the kernel, against the JAX backend. Each is a planner of its own there."""

import pytest
import scipy.stats
import xarray as xr

import euler_jax as ej
from euler_jax import agents
from tests.support.agreement import WIDE, assert_agree, ragged
from tests.support.cards import assert_has_the_cpus_bits
from tests.support.real_models import everything, stationary

ONE_OF_EACH = [
    agents.QLearning(bonus="bernstein", bonus_scale=0.002),
    agents.UCBMQ(bonus="simplified", bonus_scale=0.3),
    agents.UCBAdvantage(bonus_scale=0.002, reference_visits=20),
    agents.RandQL(copies=3),
    agents.MVP(bonus_scale=0.001),
    agents.MonotoneUCBVI(bonus="bernstein", bonus_scale=0.002),
    agents.EulerGP(bonus_scale=0.005),
    agents.GreedyUCBVI(bonus_scale=0.3),
    agents.OPSRL(samples=2),
]
MODELS = {
    "ragged": (ragged(reward_noise="bernoulli"), 12),
    "steps, masks, ends and noise": ([everything(seed) for seed in range(8)], 2),
}


def each(chosen):
    return pytest.mark.parametrize("agent", chosen, ids=lambda agent: agent.name)


@each(ONE_OF_EACH)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
def test_the_backends_play_the_same_episodes(agent, model):
    mdps, seeds = MODELS[model]
    assert_agree(agent, mdps, range(1, 81), seeds=seeds, tolerance=1e-4)


@each([ONE_OF_EACH[1], ONE_OF_EACH[8]])
@pytest.mark.parametrize("mdp", [ragged(**WIDE), stationary(known_end=True)], ids=["long lists", "pooled ends"])
@pytest.mark.slow
def test_agents_that_keep_a_number_for_each_successor_agree_on_other_lists(agent, mdp):
    assert_agree(agent, mdp, range(1, 61), seeds=8, tolerance=1e-4)


@pytest.mark.parametrize("mdp", [ragged(reward_noise="bernoulli"), everything()], ids=MODELS)
@pytest.mark.slow
def test_psrl_draws_other_numbers_from_the_same_distribution(mdp):
    """The test has the power to tell a prior of three times the weight."""

    def regrets(agent, backend):
        return ej.simulate(agent, mdp, 30, 8192, checkpoints=[3, 30], backend=backend)["regret"].squeeze()

    def chance(agent):
        return scipy.stats.ttest_ind(regrets(agent, "fused"), on_jax).pvalue.min()

    on_jax = regrets(agents.PSRL(), "jax")
    assert chance(agents.PSRL()) > 0.005 and chance(agents.PSRL(prior_visits=3)) < 0.001


@each([*ONE_OF_EACH, agents.PSRL()])
@pytest.mark.slow
def test_one_seed_has_the_bits_that_it_has_in_any_batch(agent):
    """It runs in a kernel of one lane. In company it is also paused at every checkpoint."""
    mdps = MODELS["steps, masks, ends and noise"][0]
    alone = ej.simulate(agent, mdps[4], 80, [1], backend="fused", checkpoints=[40, 80])
    options = {"backend": "fused", "checkpoints": range(1, 81), "record": "all"}
    in_company = ej.simulate(agent, mdps, 80, 2, **options).isel(instance=[4], seed=[1]).sel(episode=[40, 80])
    for name in alone:
        xr.testing.assert_equal(alone[name].variable, in_company[name].variable)


@each([*ONE_OF_EACH, agents.PSRL()])
@pytest.mark.slow
def test_a_card_has_the_cpus_bits(agent):
    mdps, seeds = MODELS["steps, masks, ends and noise"]
    assert_has_the_cpus_bits(agent, mdps[:2], episodes=12, seeds=seeds, record="all")

"""What holds for every agent."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax import agents, contracts
from euler_jax.agents.catalogue import AGENTS, recipe
from euler_jax.engine.scan import general
from tests import oracle
from tests.models import H, small, stochastic
from tests.support.agents import BOTH_BOUNDS, NO_BOUNDS, brisk

NAMES = agents.names()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_agent_keeps_the_contract_learns_and_is_optimistic(name):
    """One test, on the contract's own model, so that each agent is compiled once."""
    contracts.check_agent(brisk(name))
    pair = {"published": agents.make(name), "brisk": brisk(name)}
    result = ej.simulate(pair, contracts._model(), 3000, 64, checkpoints=[1, 100, 1500, 3000], record="all").squeeze()
    published, regret = result.sel(agent="published"), result["regret"].sel(agent="brisk").mean("seed")
    early, late = regret.sel(episode=100) / 100, (regret.sel(episode=3000) - regret.sel(episode=1500)) / 1500
    assert late < 0.3 * early or name in ("epsilon_greedy", "rf_express")
    assert published["upper"].isnull().all() == (name in NO_BOUNDS)
    assert published["lower"].isnull().all() == (name not in BOTH_BOUNDS)
    if name not in NO_BOUNDS:
        caps = [[3], [3], [3]] if name in ("eqo", "bpi_ucbvi") else [[3], [2], [1]]
        assert_array_equal(published["upper_values"].sel(episode=1, seed=0), np.tile(caps, 5))
        assert published["caveat"] != "" or not published["violations"].any()
        assert result["caveat"].sel(agent="brisk") == "no guarantee"


@pytest.mark.parametrize(
    "agent",
    [agents.UCBVI(bonus="bernstein", bonus_scale=0.01), agents.Euler(tie_break="shared", bonus_scale=0.01)],
    ids=lambda agent: agent.label,
)
@pytest.mark.slow
def test_variants_with_their_own_path_through_the_engine_keep_the_contract(agent):
    assert contracts.check_agent(agent) is None


@pytest.mark.parametrize("name", [name for name in NAMES if name not in NO_BOUNDS | {"euler", "greedy_ucbvi"}])
@pytest.mark.slow
def test_published_bounds_close_in_on_the_optimal_value_and_never_cross_it(name):
    """A published bonus needs many visits to leave its cap. Either state may follow, and they pay 0.1 and 0.3."""
    rng, batch, optimal = np.random.default_rng(0), 40_000, np.array([[0.3, 0.5], [0.1, 0.3]])
    told = [[0.1], [0.3]] if name == "bpi_ucbvi" else None
    learner = ej.Learner(agents.make(name), 2, 1, 2, episodes=5 * batch, mean_rewards=told)
    for _ in range(5):
        states = rng.integers(2, size=(batch, 3)) * [0, 1, 1]
        learner.observe(states, np.zeros((batch, 2)), rng.random((batch, 2)) < 0.1 + 0.2 * states[:, :2])
        plan = learner.plan()
        assert (plan.upper[:2] >= optimal).all() and not (plan.lower[:2] > optimal).any()
    assert plan.upper[0, 0] < 1.9


@pytest.mark.parametrize("bonus", ["simple", "tight"])
def test_orlc_certificates_cover_the_regret_of_their_episode(bonus):
    P, R = [[[0.8, 0.2], [0.3, 0.7]], [[0.5, 0.5], [0.9, 0.1]]], [[0.3, 0.2], [0.9, 0.5]]
    mdp, ends = (
        ej.MDP.from_arrays(P, R, 2, reward_noise="bernoulli", layout="SAS"),
        np.unique(np.geomspace(2, 40_000, 200).astype(int)),
    )
    result = ej.simulate(agents.ORLC(bonus=bonus), mdp, 40_000, 128, checkpoints=np.union1d(ends, ends - 1))
    regret, at = result["regret"].diff("episode").sel(episode=ends), result.sel(episode=ends)
    assert (at["lower"] <= at["optimal_value"] - regret).all() and (at["optimal_value"] <= at["upper"]).all()
    assert ((regret > 0) & (at["upper"] < 2)).any() and at["lower"].max() > 0.5, "the clips must not do all the work"


def test_epsilon_greedy_ends_with_the_regret_of_a_dithering_optimal_policy():
    mdp, (P, R) = small(), stochastic(0)
    best = oracle.optimal_values(P, R, H)
    policy = 0.9 * np.eye(2)[[(R + P @ values).argmax(axis=1) for values in best[1:]]] + 0.05
    regret = ej.simulate(agents.EpsilonGreedy(), mdp, 4000, 16, checkpoints=[3999, 4000])["regret"].diff("episode")
    assert regret.median().item() == pytest.approx(best[0, 0] - oracle.policy_values(P, R, policy)[0], rel=1e-5)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_learner_goes_on_from_a_file_and_values_an_ended_episode(name, tmp_path):
    """Action 0 pays -0.2 and ends the episode; action 1 pays -0.1 and goes on. With 4 steps left, ending is best."""
    agent, rng = brisk(name), np.random.default_rng(0)
    told = [[-0.2, -0.1]] if getattr(agent, "known_rewards", False) else None
    learner = ej.Learner(agent, 1, 2, 4, 4000, reward_range=(-0.2, 0), mean_rewards=told)

    def feed(learner, actions):
        ended = (actions == 0).any(axis=1)
        lengths = np.where(ended, actions.argmin(axis=1) + 1, 4)
        learner.observe(np.zeros((len(actions), 5)), actions, 0.1 * actions - 0.2, lengths=lengths, terminated=ended)

    first, second = 1 * (rng.random((2, 2000, 4)) < 0.6)
    feed(learner, first)
    learner.save(tmp_path / "learner.nc")
    loaded = ej.Learner.load(tmp_path / "learner.nc")
    feed(learner, second)
    feed(loaded, second)
    for field in ("probabilities", "upper", "lower"):
        assert_array_equal(getattr(loaded.plan(), field), getattr(learner.plan(), field))
    if name != "rf_express":
        assert_array_equal(learner.plan().probabilities[[0, 3], 0].argmax(axis=-1), [0, 1])
    if name not in NO_BOUNDS:
        assert_allclose(learner.plan().upper[[0, 3], 0], [-0.2, -0.1], atol=0.07)


def test_only_agents_whose_plan_follows_from_the_counts_offer_to_leap():
    leaping = {name for name in NAMES if agents.make(name).why_not_leap() is None}
    regret = {"euler", "ucbvi", "ucrl2", "kl_ucrl", "ubev", "ubev_s", "orlc", "strong_euler", "eqo", "epsilon_greedy"}
    assert leaping == regret | {"mvp", "bpi_ucbvi", "bpi_ucrl", "rf_express"}


@pytest.mark.parametrize("name", NAMES)
def test_every_option_is_checked_and_survives_a_recipe(name):
    agent = agents.make(name)
    assert agent.label == name and agents.make(name, **recipe(agent)["options"]) == agent
    for option in agent.options:
        for bad in ("nonsense", -1):
            with pytest.raises(ej.InputError, match=option):
                agents.make(name, **{option: bad})
    with pytest.raises(ej.InputError, match=f"{name} has no option 'gamma'"):
        agents.make(name, gamma=0.9)


@pytest.mark.parametrize("kind", [agents.UCBVI, agents.QLearning, agents.UCBMQ])
def test_the_simplified_bonus_refuses_a_delta_and_is_marked(kind):
    assert kind().caveat() is None and kind(bonus="simplified").caveat() == "no guarantee"
    with pytest.raises(ej.InputError, match=r"delta is 0\.1, but the simplified bonus has none"):
        kind(bonus="simplified", delta=0.1)


@pytest.mark.slow
def test_policy_gradient_takes_any_optax_optimizer(tmp_path):
    """One reward of 1 for the first of two actions has gradient -+1/2, which is clipped to 0.1 and doubled."""
    agent = agents.PolicyGradient(optimizer=optax.chain(optax.clip(0.1), optax.sgd(2.0)))
    named = agents.PolicyGradient(optimizer="adam", learning_rate=0.3)  # Adam's first step is its learning rate
    for one, step in ((named, 0.3), (agent, 0.2)):
        learner = ej.Learner(one, 1, 2, 1, 10)
        learner.observe([0, 0], [0], [1])
        assert learner.plan().probabilities[0, 0, 0] == pytest.approx(1 / (1 + np.exp(-2 * step)), rel=1e-5)
    assert agent.label == "policy_gradient(optimizer=custom)" and recipe(agent)["options"]["optimizer"] == "custom"
    learner.save(tmp_path / "learner.nc")
    with pytest.raises(ej.InputError, match="pass it as agent="):
        ej.Learner.load(tmp_path / "learner.nc")
    assert_array_equal(ej.Learner.load(tmp_path / "learner.nc", agent=agent).plan().policy, learner.plan().policy)
    with pytest.raises(ej.InputError, match="your optimizer has its own"):
        dataclasses.replace(agent, learning_rate=0.5)


@pytest.mark.slow
def test_policy_gradient_completes_a_cut_off_log_with_its_baseline():
    """One episode gives action 0 a lead of 0.1, and both baselines 1. The next, cut off, then earns just that."""
    learner = ej.Learner(agents.PolicyGradient(), 1, 2, 2, 10)
    learner.observe([0, 0, 0], [0, 0], [0, 1])
    learner.observe([0, 0], [1], [0], terminated=False)
    assert_allclose(learner.plan().probabilities[:, 0, 0], 1 / (1 + np.exp(-0.1)), rtol=1e-6)


def test_dense_tables_too_large_for_memory_are_refused_with_their_size():
    with pytest.raises(ej.InputError, match=r"ucbmq with 100,000 states needs 6,4\d\d\.\d GB"):
        ej.Learner(agents.UCBMQ(), 100_000, 2, 10, 1000)
    with pytest.raises(ej.InputError, match=r"needs [\d,]{3,}\.\d GB of memory"):
        ej.simulate(agents.UCBMQ(), ej.envs.chain(20_000, 20), 1, 1, backend="jax")


@pytest.mark.parametrize("name", [name for name, kind in AGENTS.items() if issubclass(kind, agents.GeneralAgent)])
def test_matrix_products_ask_for_full_precision(name):
    agent, steps = agents.make(name), jnp.zeros(3, int)

    def one_episode(setting):
        episode = agents.Episode(jnp.zeros(4, int), steps, 0.0 * steps, steps == 0, jnp.array(False), jnp.zeros(()))
        memory = general.update(agent, setting, agent.start(setting), episode)
        return general.propose(agent, setting, memory, jnp.zeros(2, "u4"))

    text = str(
        jax.make_jaxpr(one_episode)(
            agents.Setting(states=5, actions=2, horizon=3, planned_episodes=jnp.float32(9), episode=1)
        )
    )
    assert text.count("dot_general") == text.count("precision=(Precision.HIGHEST, Precision.HIGHEST)")

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import euler_jax as ej
from euler_jax.agents import Euler
from tests import oracle
from tests.models import H, one_run, small, stochastic

STOPS = [1, 2, 299, 300, 1000, 29_999, 30_000]


def simulate(agent, mdps):
    return ej.simulate(agent, mdps, STOPS[-1], 2, checkpoints=STOPS, record="all")


@pytest.fixture(scope="module")
def result():
    return simulate(Euler(), small(reward_noise="bernoulli"))


def test_the_terms_add_up_to_the_upper_bound_less_the_value_of_the_policy(result):
    terms, run = ej.stats.regret_terms(result, Euler(), small(reward_noise="bernoulli")), one_run(result)
    assert terms["episode"].values.tolist() == [2, 300, 30_000]
    for episode, total in zip([2, 300, 30_000], sum(terms.values()).isel(seed=0), strict=True):
        plan = run.sel(episode=episode)
        assert total == pytest.approx(plan["upper"] - oracle.policy_values(*stochastic(0), plan["policy"].values)[0])


def test_each_term_is_that_of_plain_loops_and_the_oracles_bonus(result):
    """Off the clip, the optimism term is b_pv, which the package never works out: it takes it as a remainder."""
    (P, R), run = stochastic(0), one_run(result)
    before, plan = run.sel(episode=29_999), run.sel(episode=30_000)
    V, theirs = oracle.optimal_values(P, R, H), oracle.Oracle(3, 2, H, STOPS[-1])
    U, W = (np.vstack([plan[name], np.zeros(3)]) for name in ("upper_values", "lower_values"))
    expected, here = np.zeros(4), np.eye(3)[0]
    for t, row in enumerate(plan["policy"].values):
        for s, a in enumerate(row):
            n, r = before["visits"].values[s, a], before["mean_reward"].values[s, a]
            p, var_r = before["transitions"].values[s, a] / n, r * (1 - r) * n / (n - 1)
            b_r = math.sqrt(2 * var_r * theirs.L / n) + 7 * theirs.L / (3 * (n - 1))
            hope, error = min(r + b_r, 1), p - P[s, a]
            bonus = min(theirs.bonus(n, var_r, p, U[t + 1], U[t + 1] - W[t + 1]), H - t - r - p @ U[t + 1])
            expected += here[s] * np.array([hope - R[s, a], r + bonus - hope, error @ V[t + 1], error @ (U - V)[t + 1]])
        here = here @ P[np.arange(3), row]
    terms = ej.stats.regret_terms(result, Euler(), small(reward_noise="bernoulli")).sel(seed=0, episode=30_000)
    assert list(terms) == ["reward", "optimism", "estimation", "lower_order"]
    assert_allclose(terms.to_dataarray(), expected, rtol=1e-4)


def test_terms_come_in_the_models_units_whatever_else_was_run():
    P, R = stochastic(0)
    own = ej.MDP.from_arrays(P, 10 * R - 3, H, reward_range=(-3, 7))
    mixed = simulate({"other": Euler(delta=0.5), "ours": Euler()}, [ej.envs.chain(4, horizon=6), own, small()])
    scaled, unit = (ej.stats.regret_terms(mixed, Euler(), mdp).to_dataarray() for mdp in (own, small()))
    assert_allclose(scaled, 10 * unit, atol=1e-5)
    assert_allclose(unit, ej.stats.regret_terms(simulate(Euler(), small()), Euler(), small()).to_dataarray())


def test_the_terms_add_up_with_a_mask_a_known_end_and_noisy_means_below_the_range():
    """State 0 has one action, which pays 0 and noise, and then ends the episode in state 1."""
    P, options = np.eye(2)[[[1, 1], [1, 1]]], {"reward_noise": "gaussian", "reward_sd": 1, "known_end": True}
    mdp = ej.MDP.from_arrays(P, np.zeros((2, 2)), H, layout="SAS", available=[[0, 1], [1, 1]], **options)
    result = ej.simulate(agent := Euler(bonus_scale=0), mdp, 10, 8, checkpoints=[9, 10], record="all")
    terms, runs = ej.stats.regret_terms(result, agent, mdp).squeeze(), result.squeeze()
    mean = runs["mean_reward"].sel(episode=9).isel(state=0, action=1)
    assert mean.min() < 0
    assert_allclose(terms["reward"], mean, atol=1e-6)
    assert_allclose(sum(terms.values()), runs["upper"].sel(episode=10), atol=1e-6)


def test_an_agent_that_knows_the_rewards_has_no_reward_term():
    agent, mdp = Euler(known_rewards=True), small(reward_noise="bernoulli")
    terms = ej.stats.regret_terms(simulate(agent, mdp).isel(episode=slice(None, None, -1)), agent, mdp)
    assert not terms["reward"].any() and terms["episode"].values.tolist() == [2, 300, 30_000]


def test_a_model_outside_the_papers_setting_is_refused(result):
    for mdp, message in [
        (ej.envs.hard_stage_dependent(), "is stage-dependent"),
        (ej.MDP.from_arrays(*stochastic(0), H, discount=0.9), "has a discount"),
        (ej.MDP.from_arrays(*stochastic(0), H, terminal_reward=[0, 1, 0]), "has a terminal_reward"),
    ]:
        with pytest.raises(ej.InputError, match=message):
            ej.stats.regret_terms(result, Euler(), mdp)


def test_a_result_that_cannot_give_the_terms_is_refused(result):
    mdp = small(reward_noise="bernoulli")
    for arguments, message in [
        ((result["regret"], Euler(), mdp), "pass the result"),
        ((result, ej.agents.UCBVI(), mdp), "is for agents.Euler"),
        ((result, Euler(delta=0.5), mdp), "no runs of"),
        ((result, Euler(), small(1)), "no runs of"),
        ((result.drop_vars("transitions"), Euler(), mdp), "no transitions"),
        ((result.assign_coords(planned_episodes=result["episode"]), Euler(), mdp), "one known planned_episodes"),
        ((result.sel(episode=[300, 1000]), Euler(), mdp), "ask for pairs"),
    ]:
        with pytest.raises(ej.InputError, match=message):
            ej.stats.regret_terms(*arguments)


def test_the_terms_do_not_depend_on_the_order_of_steps_states_or_actions(result):
    mdp = small(reward_noise="bernoulli")
    backwards = result.sortby(["step", "state", "action"], ascending=False)
    assert ej.stats.regret_terms(backwards, Euler(), mdp).equals(ej.stats.regret_terms(result, Euler(), mdp))

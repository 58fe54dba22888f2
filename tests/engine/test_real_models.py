"""Models that change with the step, lack actions, end early, discount, or pay Gaussian rewards."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax import agents
from euler_jax.engine.scan.leaping import normal_tallies
from tests.models import Accountant, Dithering, H, Simple, one_run
from tests.support.agreement import AGENTS, Sharing, assert_agree
from tests.support.cards import assert_has_the_cpus_bits
from tests.support.real_models import ALLOWED, A, S, Witness, arrays, everything, staged, stationary


def value(P, R, policy=None, allowed=True, discount=1, last=0):
    """Of state 0, by backward induction: V*, or that of a policy's probabilities."""
    values = np.zeros(S) + last
    for step in reversed(range(H)):
        worth = R[step] + discount * P[step] @ values
        values = np.where(allowed, worth, -np.inf).max(axis=1) if policy is None else (policy[step] * worth).sum(axis=1)
    return values[0]


@pytest.mark.parametrize("discounted", [False, True])
def test_regret_is_what_the_policies_lose_in_the_model_as_it_was_given(simulate, discounted):
    (P, R), given = arrays(), {"discount": 0.7, "last": np.array([0, 3, -2, 0])} if discounted else {}
    if discounted:
        P, R = (np.stack([table[0]] * H) for table in (P, R))
        mdp = stationary(available=ALLOWED, discount=0.7, terminal_reward=given["last"], reward_noise="bernoulli")
    else:
        mdp = staged(available=ALLOWED)
    run = one_run(simulate(Dithering(), mdp, 30, 1, checkpoints=range(1, 31), record="action_probabilities"))
    best = value(P, R, allowed=ALLOWED, **given)
    lost = [best - value(P, R, policy, **given) for policy in run["action_probabilities"].values]
    assert_allclose(run["regret"], np.cumsum(lost), rtol=1e-5)
    assert run["optimal_value"] == pytest.approx(best)


def test_a_users_agent_keeps_its_estimates_by_step_with_no_change(simulate):
    """The same optimist in NumPy, on a model with no noise."""
    P, R = arrays(3, deterministic=True)
    visits, expected = np.zeros((H, S, A)), []
    for _ in range(40):
        upper, policy, state = np.zeros(S), np.zeros((H, S), int), 0
        for step in reversed(range(H)):
            seen = visits[step]
            worth = np.where(seen, R[step] + P[step] @ upper + np.maximum(seen, 1) ** -0.5, np.inf)
            upper, policy[step] = np.minimum(worth.max(axis=1), H - step), worth.argmax(axis=1)
        for step in range(H):
            visits[step, state, policy[step, state]] += 1
            state = P[step, state, policy[step, state]].argmax()
        expected.append(upper[0])
    mdp = ej.MDP.from_arrays(P, R, layout="HSAS")
    run = one_run(simulate(Simple(), mdp, 40, 1, checkpoints=range(1, 41), record=["visits", "transitions", "reward"]))
    assert_allclose(run["upper"], expected, rtol=1e-5)
    assert_array_equal(run["transitions"][-1], visits[..., None] * P)
    assert run["reward"][-1] == pytest.approx((visits * R).sum())


class Hopeless(Simple):
    """Every action that exists looks infinitely bad, and one that does not is NaN."""

    tie_break: str = "unclipped"

    def prepare(self, pair, setting):
        return pair.mean_reward, jnp.where(setting.available, -jnp.inf, jnp.nan)


@pytest.mark.parametrize("agent", [Dithering(), *(Hopeless(tie_break=rule) for rule in ("first", "random", "shared"))])
@pytest.mark.slow
def test_no_tie_or_exploration_picks_an_action_that_a_state_lacks(simulate, agent):
    by_step = np.stack([ALLOWED, ALLOWED[::-1], ALLOWED[:, ::-1], ALLOWED])
    mdp = staged(available=by_step) if isinstance(agent, Dithering) else stationary(available=ALLOWED)
    run = one_run(simulate(agent, mdp, 20, 1, record=["action_probabilities", "visits"]))
    assert not run["action_probabilities"].values[:, ~np.broadcast_to(mdp.available, (H, S, A))].any()
    assert_allclose(run["action_probabilities"].sum("action"), 1, rtol=1e-6)
    if isinstance(agent, Dithering):  # a tenth of the time, between two actions
        assert set(run["action_probabilities"].values[-1, 0, 0].round(4).astype(float).round(4)) == {0, 0.05, 0.95}


def test_with_one_action_in_each_state_there_is_no_regret(simulate):
    assert not simulate(agents.Euler(), stationary(available=np.eye(A, dtype=bool)[[1, 0, 2, 1]]), 20, 2)[
        "regret"
    ].any()


def test_an_end_that_is_known_has_its_value_from_the_first_episode(simulate):
    """In (-1, 1) it is worth 0. Unknown, it may pay 1 or -1 at each of the steps left."""
    mdps = [stationary(reward_range=(-1, 1), known_end=known) for known in (True, False)]
    result = simulate(Simple(), mdps, 1, 1, record=["upper_values", "lower_values"]).isel(state=-1).squeeze()
    assert_array_equal(result["upper_values"], [[0] * H, [4, 3, 2, 1]])
    assert_array_equal(result["lower_values"], [[0] * H, [-4, -3, -2, -1]])


@pytest.mark.slow
def test_a_general_agent_is_told_its_actions_and_where_an_episode_ended():
    """State 0 leads to 1 and then to 3, the end. A step there pays 0, which is a quarter of the way up the range."""
    P, R = np.eye(S)[[[0, 1, 0], [3, 0, 0], [2] * A, [3] * A]], [[0, 3, 0], [-1, 0, 0], [1] * A, [0] * A]
    allowed = np.array([[1, 1, 0], [1, 0, 0], [1] * A, [1] * A], bool)
    mdps = [ej.MDP.from_arrays(P, R, H, available=allowed, reward_range=(-1, 3), known_end=k) for k in (True, False)]
    told, untold = (one_run(ej.simulate(Witness(), mdp, 1, 1, record="reports")).squeeze() for mdp in mdps)
    found = [told[f"report_{name}"].values.tolist() for name in agents.Episode._fields]
    assert found == [[0, 1, 3, 0, 0], [1, 0, 0, 0], [1, 0, 0, 0], [1, 1, 0, 0], 1, 0.25]
    assert untold["report_taken"].all() and untold["report_rewards"].values.tolist() == [1, 0, 0.25, 0.25]


@pytest.mark.slow
def test_each_lane_has_its_own_mask_and_an_action_outside_it_is_refused():
    masks = [np.roll(ALLOWED, shift, axis=1) for shift in range(3)] * 2
    result = ej.simulate(Witness(), [stationary(available=mask) for mask in masks], 1, 1, record="policy").squeeze()
    assert result["policy"].values[:3, 0].tolist() == [[2, 2, 2, 2], [2, 1, 0, 2], [1, 2, 1, 2]]
    with pytest.raises(ej.InputError, match=r"episode \d+ .* an action that a state lacks"):
        ej.simulate(Accountant(), stationary(available=ALLOWED), 5, 1)


class Mirror(Simple):
    """Its bounds at the last step are the mean and the variance that it is told."""

    def prepare(self, pair, setting):
        return pair

    def backup(self, prepared, following):
        return agents.Bracket(prepared.reward_variance, prepared.mean_reward)

    def limits(self, steps_left, setting):
        return -jnp.inf, jnp.inf


@pytest.mark.parametrize("leap", [None, 1.0])
@pytest.mark.slow
def test_gaussian_rewards_have_the_sample_moments_of_normal_draws(simulate, leap):
    """One pair pays 1 or 3 with equal chances, plus noise of 2. The agent's estimates are those that are recorded."""
    P, R = np.full((2, 1, 2), 0.5), np.broadcast_to([1.0, 3.0], (2, 1, 2))
    mdp = ej.MDP.from_arrays(P, R, 1, reward_range=(0, 4), reward_noise="gaussian", reward_sd=2)
    record = ["mean_reward", "reward_variance", "reward"]
    result = simulate(Mirror(), mdp, 201, 1024, checkpoints=[1, 200, 201], record=record, leap=leap)
    result = result.isel(agent=0, instance=0, state=0, action=0)
    first, before, last = (result.isel(episode=index) for index in range(3))
    mixture = lambda x: scipy.stats.norm.cdf(x[:, None], [1, 3], 2).mean(axis=1)  # noqa: E731
    assert scipy.stats.kstest(first["reward"], mixture).pvalue > 0.01 and not first["reward_variance"].any()
    assert scipy.stats.kstest(before["mean_reward"], scipy.stats.norm(2, (5 / 200) ** 0.5).cdf).pvalue > 0.01
    # The fourth central moment is 1 + 6 * 4 + 3 * 16 = 73.
    assert before["reward_variance"].mean() == pytest.approx(5 * 199 / 200, abs=0.05)
    assert before["reward_variance"].std() == pytest.approx(((73 - 25) / 200) ** 0.5, rel=0.08)
    assert_allclose(before["reward"], 200 * before["mean_reward"])
    assert_allclose([last["upper"], 4 * last["lower"]], [before["mean_reward"], before["reward_variance"]], rtol=1e-4)


@pytest.mark.parametrize("draws", [1, 2, 3, 7, 10**12])
def test_the_tallies_of_many_normal_draws_are_a_normal_and_an_independent_chi_square(draws):
    with jax.enable_x64(True):
        key = jnp.array([[1], [2]], jnp.uint32)
        total, excess = np.array(jax.jit(normal_tallies)(key, jnp.full((20_000, 1), float(draws))))[..., 0] / 4096
    spread = excess + draws - total**2 / draws
    assert scipy.stats.kstest(total / draws**0.5, "norm").pvalue > 0.001
    if draws == 1:
        assert_allclose(spread, 0, atol=2e-3)
    else:
        assert scipy.stats.kstest(spread, scipy.stats.chi2(draws - 1).cdf).statistic < 0.015
        assert abs(np.corrcoef(total**2, spread)[0, 1]) < 0.03


@pytest.mark.parametrize(
    ("agent", "mdps", "seeds"),
    [
        (AGENTS[0], [everything(seed) for seed in range(8)], 2),
        (AGENTS[3], staged(reward_noise="bernoulli"), 8),
        (AGENTS[3], stationary(reward_noise="gaussian", reward_sd=0.1, available=ALLOWED), 8),
        (Sharing(), everything(), 8),
    ],
    ids=["many instances", "arrivals", "pooled tallies", "shared ties"],
)
@pytest.mark.slow
def test_the_backends_play_the_same_episodes(agent, mdps, seeds):
    assert_agree(agent, mdps, range(1, 101), seeds=seeds, tolerance=1e-4)


@pytest.mark.slow
def test_the_backends_make_the_same_leaps():
    assert_agree(Dithering(), everything(), [10**power for power in range(7)], seeds=8, leap=0.3, tolerance=1e-5)


@pytest.mark.slow
def test_a_card_has_the_cpus_bits():
    assert_has_the_cpus_bits(AGENTS[0], [everything(seed) for seed in range(8)], seeds=2, record="all")

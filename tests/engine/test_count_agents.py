"""What a count-based agent can ask of the engine."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from tests import oracle
from tests.models import Dithering, H, Simple, deterministic, one_run, small


def test_per_step_counts_are_kept_apart():
    """Four episodes pay 0 and then 0.25, so each step has a bonus of 1/2."""
    learner = ej.Learner(Simple(per_step=True), states=1, actions=1, horizon=2, episodes=4)
    learner.observe([[0, 0, 0]] * 4, [[0, 0]] * 4, [[0, 0.25]] * 4)
    assert_allclose(learner.plan().upper[:, 0], [1.25, 0.75, 0])


@pytest.mark.parametrize("noise", ["none", "bernoulli"])
def test_simulation_counts_per_step_as_the_learner_does(simulate, noise):
    (P, R), agent, starts = deterministic(3), Simple(per_step=True), [0, 2, 1, 1, 3]
    R = R.round() if noise == "bernoulli" else R
    mdp = ej.MDP.from_arrays(P, R, H, start_sequence=starts, reward_noise=noise)
    run = one_run(simulate(agent, mdp, 80, 1, checkpoints=range(1, 81), record="all"))
    live, collected = ej.Learner(agent, 4, 2, H, 80), 0
    for k, played in enumerate(run["policy"].values):
        assert_allclose(run["upper_values"][k], live.plan().upper[:-1], atol=1e-5)
        live.observe(*(episode := oracle.play(P, R, played, starts[k % 5], np.random.default_rng(0))))
        collected += sum(episode[2])
    assert run["visits"][-1].sum() == 80 * H and run["reward"][-1] == pytest.approx(collected)


def test_exploration_is_scored_as_a_distribution(simulate):
    """Once both arms are known, the worse is played with probability 0.2 / 2, and loses 1."""
    bandit = ej.MDP.from_arrays([[[1], [1]]], [[0, 1]], horizon=1)
    run = one_run(simulate(Dithering(exploration=0.2), bandit, 100, 1, checkpoints=[50, 100], record="all"))
    assert_allclose(run["regret"].diff("episode"), 5, rtol=1e-6)
    assert_array_equal(run["action_probabilities"][-1, 0, 0], np.float32([0.1, 0.8]) + np.float32([0, 0.1]))


@pytest.mark.parametrize("actions", [3, 35])
def test_shared_ties_split_the_probability_and_average_the_lower_bounds(actions):
    """The last two actions are at the cap: 1 + 1 and 0.75 + 0.5. Their lower bounds are 0 and 0.25."""

    class Sharing(Simple):
        tie_break = "shared"

    learner = ej.Learner(Sharing(), states=1, actions=actions, horizon=1, episodes=1)
    played = np.append(np.repeat(np.arange(actions - 1), 4), actions - 1)[:, None]
    learner.observe(np.zeros((len(played), 2)), played, 0.75 * (played == actions - 2) + (played == actions - 1))
    assert_array_equal(learner.plan().probabilities[0, 0], [0] * (actions - 2) + [0.5, 0.5])
    assert learner.plan().lower[0, 0] == 0.125


def test_arrivals_count_the_episodes_in_each_state_after_each_step(simulate):
    """Every episode goes 0, 1, 2, and each pair's value is the arrivals at its successor, in hundredths."""

    class Watching(Simple):
        pools_steps = True

        def backup(self, prepared, following):
            return ej.agents.Bracket.up_to(following.extras.mean_over_arrivals(lambda count: count / 100))

    mdp = ej.MDP.from_arrays(np.eye(3)[[[1], [2], [2]]], np.zeros((3, 1)), horizon=2)
    run = one_run(simulate(Watching(per_step=True), mdp, 8, 1, checkpoints=[8], record="upper_values"))
    assert_allclose(run["upper_values"][0], [[0.07, 0, 0], [0, 0.07, 0]], rtol=1e-6)


@pytest.mark.parametrize(
    ("extra", "attribute"),
    [("noise", "perturbs"), ("fewest_visits", "tracks_visits"), ("mean_over_arrivals", "per_step")],
)
def test_an_extra_that_was_not_declared_is_refused_with_the_cure(extra, attribute):
    class Asking(Simple):
        def backup(self, prepared, following):
            return getattr(following.extras, extra)(*[abs] * (attribute == "per_step"))

    with pytest.raises(ej.InputError, match=f"set {attribute} = True"):
        ej.Learner(Asking(), 1, 1, 1, 1).plan()


class Expecting(Simple):
    """`Simple` again, with its moments taken by `expect`, and a bonus for the variance."""

    by_hand: bool = True

    def backup(self, prepared, following):
        (reward, bonus), expect = prepared, following.extras.expect
        lower, variance = following.lower_mean, following.upper_variance
        if self.by_hand:  # one call lies within another, and one reads the pair's own numbers
            variance = expect(lambda upper, _: (upper - expect(lambda upper, _: upper)) ** 2)
            lower = expect(lambda _, lower: lower + reward) - jnp.where(bonus < jnp.inf, reward, 0)
        return ej.agents.Bracket(reward + lower - bonus, reward + following.upper_mean + variance + bonus)


@pytest.mark.parametrize("leap", [None, 0.3])
@pytest.mark.slow
def test_expect_gives_the_moments_that_the_engine_gives(simulate, leap):
    both = simulate([Expecting(), Expecting(by_hand=False)], small(), 200, 3, leap=leap)
    for name in ("regret", "upper", "lower"):
        assert_allclose(*both[name], rtol=1e-4, atol=1e-5)
    assert both["lower"][..., -1].min() > 0


def test_expect_leaves_out_a_successor_that_was_never_seen(simulate):
    """State 1 pays 0 and is worth 0, whose logarithm is -inf. Only the chance of 1e-9 leads there."""

    class Geometric(Simple):
        def backup(self, prepared, following):
            later = jnp.exp(following.extras.expect(lambda upper, _: jnp.log(upper)))
            unseen = jnp.where(prepared[1] < jnp.inf, 0, -jnp.inf)
            return ej.agents.Bracket.up_to(prepared[0] + jnp.where(following.steps_left > 1, later, 0) + unseen)

    mdp = ej.MDP.from_arrays([[[1 - 1e-9, 1e-9]], [[0, 1]]], [[0.25], [0]], 3)
    assert one_run(simulate(Geometric(), mdp, 2, 1))["upper"][-1] == pytest.approx(0.75)
    learner = ej.Learner(Geometric(), states=2, actions=1, horizon=3, episodes=2)
    learner.observe([0, 0, 0, 0], [0, 0, 0], [0.25] * 3)
    assert learner.plan().upper[0, 0] == pytest.approx(0.75)

import itertools
import math

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import euler_jax as ej
from experiments.claims import (
    admissible,
    bracket_closes,
    bracket_holds,
    chain,
    contextual_bandit,
    largest_return,
    sample_complexity,
    square_root,
    successor_range,
    total_variance,
    worst_case,
)
from experiments.harness import models, policies, presets, resampling
from experiments.harness.runner import Runner
from experiments.harness.verdicts import finding
from experiments.studies import correction, onset, rivals, stopping
from tests.models import H, small, stochastic


def test_both_sides_of_the_law_of_total_variance_are_the_variance_over_all_paths():
    (P, R), policy = stochastic(0), np.random.default_rng(0).integers(2, size=(H, 3))
    chances, returns = [], []
    for rest in itertools.product(range(3), repeat=H):
        steps = [(s, policy[t, s], after) for t, (s, after) in enumerate(itertools.pairwise((0, *rest)))]
        chances.append(math.prod(P[step] for step in steps))
        returns.append(sum(R[step[:2]] for step in steps))
    mean, values = np.dot(chances, returns), policies.policy_values(small(), policy)
    variance = np.dot(chances, (np.array(returns) - mean) ** 2)
    assert values[0, 0] == pytest.approx(mean)
    assert total_variance.return_variance(small(), policy)[0] == pytest.approx(variance)
    assert total_variance.summed_variance(small(), policy, values)[0] == pytest.approx(variance)


def test_the_ideal_regret_is_that_of_an_index_played_step_by_step():
    def played(gap, episodes=4000):
        means, visits = np.array([0, 0, 0, gap]), np.ones(4)
        for _ in range(episodes - 4):
            visits[np.argmax(means + visits**-0.5)] += 1
        return gap * visits[:3].sum() / math.sqrt(episodes)

    assert worst_case.ideal_regret(4) == pytest.approx(max(map(played, np.linspace(0.01, 0.05, 9))), rel=0.01)
    assert 0.98 < worst_case.ideal_regret(10**7) / math.sqrt(10**7) < 1


def test_the_even_reward_of_the_shortest_chain():
    """Left twice pays 2 r. Right pays 1 with probability 1/2, and otherwise leaves one step for r."""
    assert chain.even_reward(2) == pytest.approx(1 / 3)


def test_the_episodes_needed_invert_a_square_root_and_are_not_extrapolated():
    lengths = np.array([1e6, 1e10, 1e14])
    needed = sample_complexity.episodes_needed(lengths, np.outer([1, 8], lengths**0.5))
    assert_allclose(needed[0], 1 / sample_complexity.ACCURACIES**2)
    assert_allclose(needed[1], [64 / 4e-12, 64e12, np.nan, np.nan])


def test_the_allowed_width_of_one_certain_step():
    """With S = A = H = 1 and no variance: 14 L / 3 (n - 1) + 5 sqrt(2 L / n) + (6 L + 4 sqrt(2 L)) / n."""
    mdp, n, log = ej.MDP.from_arrays([[[1.0]]], [[0.5]], 1), 10**4, math.log(4e12 * 140)
    expected = 14 * log / (3 * (n - 1)) + 5 * math.sqrt(2 * log / n) + (6 * log + 4 * math.sqrt(2 * log)) / n
    widths = [bracket_closes.allowed_width(mdp, np.array([[visits]]), np.array([[0]])).item() for visits in (n, 0)]
    assert widths == pytest.approx([expected, 1])


def test_the_constants_of_a_fork_with_one_fair_coin(tmp_path):
    """One step in H = 8 has variance 1/4, and g^2 = 2 L Var."""
    found = admissible.constants(Runner(tmp_path, quick=True, workers=1), presets.EULER.agent, ej.envs.fork(gap=0))
    assert found == pytest.approx([2 * math.log(4 * 3 * 4 * 8e12 * 140) / 4 / 8] * 2, rel=1e-5)


def test_a_narrowed_interval_fails_the_assumptions_that_freedmans_meets():
    assert [admissible.meets_assumptions(admissible.Freedman(slack=slack), 8) for slack in (1, 0.3)] == [True, False]


def test_each_parameter_moves_its_own_quantity_and_holds_the_others_still():
    for most, variance in ((2**-7, 2**-16), (0.5, 2**-16), (1, 2**-4)):
        hard = ej.hardness(largest_return.model(most, variance, 0))
        assert (hard.max_return, hard.q_star) == pytest.approx((most, variance))
    for phi in (1, 15):
        hard = ej.hardness(successor_range.spread_fork(phi, 0))
        assert (hard.successor_range, hard.value_range) == pytest.approx((phi, 16))
    for choices in (4, 32):
        mdp = models.tree(models.chances(choices, 0.1), worst_case.TREE_HORIZON)
        assert (mdp.states, ej.solve(mdp).values[0, 0]) == pytest.approx((choices + 1, 0.6))
    rare = contextual_bandit.model(0.001, rarity=99)
    assert_allclose(rare.to_arrays()[0], np.broadcast_to([0.99, 0.01], (2, 2, 2)))


def test_explore_then_commit_pays_for_its_tries():
    """K = 1,000 makes 100 tries of each of three actions that lose 1/2."""
    result = ej.simulate(square_root.ExploreThenCommit(), ej.envs.fork(gap=0.5), 1000, 8, checkpoints=[1000])
    assert_allclose(result["regret"], 150, atol=1.5)


def test_a_margin_ignores_bounds_on_their_clips():
    """V* = 1/2, in one step. The upper bound 1 is the cap, and 0 is the floor."""
    bounds = {"upper_values": [[1, 0.6], [1, 1], [0.9, 0.4]], "lower_values": [[0, 0.2], [0, 0.25], [0, 0]]}
    dims = "seed", "episode", "step", "state"
    runs = xr.Dataset({name: (dims, np.reshape(each, (3, 2, 1, 1))) for name, each in bounds.items()})
    assert_allclose(bracket_holds.margin(runs, ej.MDP.from_arrays([[[1.0]]], [[0.5]], 1)), [1 / 4, 1 / 3, -1 / 4])


def test_the_floor_on_the_rare_prize_is_that_of_the_bonus_worked_by_hand(tmp_path):
    """With no prize seen, each step's bonus is (H + 7) L / 3 (n - 1): once at the start, and H - 1 times after it."""
    tries, log = np.arange(2, 200), math.log(4 * 3 * 64 * 1200 * 140)
    idle = 5 * 64 * (tries + 1) + 63 * tries
    chances = 1.001 * 71 * log / 3 * (1 / (tries - 1) + 63 / (idle - 1)) / 63
    found = correction.floors(Runner(tmp_path, workers=1), presets.UNCORRECTED.agent)["floor"]
    assert found[0] == pytest.approx(np.max((1 - np.minimum(chances, 1)) ** tries), rel=1e-3)


def test_an_onset_is_the_last_crossing_of_the_limit():
    lengths = np.array([1e6, 1e8, 1e10, 1e12])
    growths = [1, 5, 2.5, 0.625], [1, 1, 1, 1], [1, 1, 1, 1.3]
    assert [onset.onset(lengths, np.array(each)) for each in growths] == pytest.approx([1e11, 0, math.inf])


def test_resampled_means_spread_as_a_standard_error_says():
    sample = xr.DataArray(np.random.default_rng(1).normal(size=(2, 400)) * [[1], [3]], dims=("x", "seed"))
    means = resampling.resampled(sample)
    assert_allclose(means[0], sample.mean("seed"))
    assert_allclose(means[1:].std(axis=0), sample.std("seed") / 20, rtol=0.05)


def test_a_scale_is_chosen_on_seeds_that_are_not_reported():
    class Lucky(Runner):
        def simulate(self, agents, mdps, episodes, seeds, **options):
            """The scale 0.1 is best on the seeds from 32 on, and worst on those before."""
            regret = [[(agent.bonus_scale == 0.1) == (seed < 32) for seed in seeds] for agent in agents.values()]
            described = {"guaranteed": ("dim_0", [False] * len(agents)), "largest_regret": 1.0, "episode": episodes}
            return {"regret": xr.DataArray(np.array(regret, float)[:, None, :, None]).assign_coords(described)}

    found = rivals.compare_forms(Lucky(None), "euler", small(), 10)
    assert found["scale"] == 0.1 and found["regret"].mean("seed").values.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("part", "name", "value", "verdict"),
    [
        ("forks", "error", 1.0, ("supported", None)),
        ("forks", "error", 1.01, ("contradicted", None)),
        ("horizon", "error", 1.01, ("contradicted", None)),
        ("control", "error", 0.0, ("too noisy to say", "control did not fail")),
        ("accuracy", "stopped_at", np.inf, ("too noisy to say", "premise failed")),
        ("exact", "leapt", 106.0, ("too noisy to say", "premise failed")),
    ],
)
def test_the_study_of_stopping_rejects_missed_accuracies_and_biased_leaps(part, name, value, verdict):
    def runs(dim, error):
        ones = xr.DataArray(np.ones((1, 2, 96)), {"agent": ["a"]}, ("agent", dim, "seed"))
        return xr.Dataset({"error": error * ones, "stopped_at": 100 * ones})

    times = runs("x", 0)["stopped_at"].isel(x=0)
    data = {"accuracy": runs("x", 0), "horizon": runs("x", 0), "forks": runs("instance", 0)}
    data |= {"control": runs("instance", 2).isel(agent=0), "exact": xr.Dataset({"leapt": times, "exact": times})}
    data[part][name] = xr.full_like(data[part][name], value)
    assert finding(stopping.judge(data)) == verdict

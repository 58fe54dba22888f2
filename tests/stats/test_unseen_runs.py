"""Intervals allow for kinds of run that no seed has shown."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import xarray as xr

import euler_jax as ej

SHARE_AT_3 = 0.70759823  # 1 - 0.025^(1/3): three runs all miss a kind of run this common in 2.5% of trials


def regrets(array, dims=("seed",), *, guaranteed=False, name="regret", **coords):
    """Runs of 100 episodes that can each lose 2."""
    described = {"largest_regret": 2.0, "episode": 100, "guaranteed": guaranteed}
    return xr.DataArray(np.asarray(array, float), described | coords, dims, name)


def ends(band):
    return band["low"].item(), band["high"].item()


@pytest.mark.parametrize(
    ("options", "below", "above"),
    [
        ({}, 20, 180),
        ({"guaranteed": True}, 7, 7),  # 5% of 20, and three episodes that lose 2
        ({"guaranteed": True, "leap": 0.1}, 9, 9),
        ({"guaranteed": True, "name": "violations"}, 20, 80),
        ({"guaranteed": True, "name": "simple_regret", "largest_regret": 25}, 20, 5),
        ({"name": "reward", "optimal_value": 0.5, "value_span": 4}, 182, 42),  # 30 of 200 were lost; luck adds 12
        ({"name": "reward", "optimal_value": 0.1, "value_span": 4}, 212, 12),  # noise paid more than the optimum
        ({"name": "reward", "optimal_value": 0.5, "value_span": 4, "guaranteed": True}, 13.5, 13.5),
        ({"name": "reward", "value_span": 4, "guaranteed": True}, 13, 13),  # with no V*, 5% of the mean
        ({"name": "upper", "value_span": 8}, 8, 8),
        ({"name": "lower", "optimal_value": 24, "guaranteed": True}, 4, 4),  # half the distance to V*, and 2
        ({"name": "upper", "optimal_value": 16, "guaranteed": True}, 2, 2),
        ({"name": "certificate", "value_span": 50, "guaranteed": True}, 12, 12),
        ({"name": "mistakes", "guaranteed": True}, 13, 13),
        ({"name": "certificate", "value_span": 25}, 20, 5),
        ({"name": "visits", "horizon": 3}, 20, 280),
        ({"name": "certified_at"}, 20, np.inf),
        ({"name": None, "guaranteed": True}, 10, 10),
    ],
)
def test_runs_that_agree_leave_room_for_others(options, below, above):
    band = ej.stats.confidence_band(regrets([20] * 3, **options))
    assert ends(band) == pytest.approx((20 - SHARE_AT_3 * below, 20 + SHARE_AT_3 * above))


def test_an_unseen_instance_may_be_harder_than_those_drawn():
    values = regrets([20] * 3, ["instance"], guaranteed=True, largest_regret=("instance", [0.3, 0.5, 0.4]))
    band = ej.stats.confidence_band(values, over="instance")  # 41.5 more would pass the largest ceiling, 50
    assert ends(band) == pytest.approx((20 - SHARE_AT_3 * 20, 20 + SHARE_AT_3 * 30))


def test_a_share_of_none_has_the_exact_binomial_interval():
    assert ends(ej.stats.confidence_band(regrets([20] * 3) > 50)) == pytest.approx((0, SHARE_AT_3))


@pytest.mark.parametrize(
    ("options", "low"),
    [
        ({"name": None}, -np.inf),
        ({"name": "reward"}, -np.inf),  # with no V*
        ({"largest_regret": np.nan}, 20 - SHARE_AT_3 * 20),
        ({"largest_regret": 0.1}, 20 - SHARE_AT_3 * 20),  # the values are outside their range
    ],
)
def test_with_no_known_range_the_interval_of_an_agent_that_may_get_stuck_is_unbounded(options, low):
    with pytest.warns(UserWarning, match="ej.stats.within"):
        assert ends(ej.stats.confidence_band(regrets([20] * 3, **options))) == pytest.approx((low, np.inf))


@pytest.mark.parametrize("values", [xr.DataArray([20] * 3, dims="seed"), regrets([20] * 3, guaranteed=True)])
def test_a_range_that_is_given_holds_for_any_values(values):
    band = ej.stats.confidence_band(ej.stats.within(values, -10, 25))
    assert ends(band) == pytest.approx((20 - SHARE_AT_3 * 30, 20 + SHARE_AT_3 * 5))


def test_a_comparison_does_not_keep_the_range_of_what_it_compares():
    small = ej.stats.within(regrets([0.01] * 3), 0, 0.1)
    assert ends(ej.stats.confidence_band(small > 0.05)) == pytest.approx((0, SHARE_AT_3))


def test_a_range_stays_with_its_own_variable_in_a_result(tmp_path):
    result = ej.simulate(ej.agents.EpsilonGreedy(), ej.envs.chain(3), 10, 3)
    before = ej.stats.confidence_band(result["regret"])
    result["average"] = ej.stats.within(result["regret"] / result["episode"], 0, result["largest_regret"])
    ej.save(result, tmp_path / "result.nc")
    loaded = ej.load(tmp_path / "result.nc")
    assert ej.stats.confidence_band(loaded["regret"]).equals(before)
    np.testing.assert_allclose(ej.stats.confidence_band(loaded["average"])["high"], before["high"] / result["episode"])


def test_a_range_that_is_given_replaces_that_of_the_name():
    percent = ej.stats.within(100 * ej.stats.within(regrets([20] * 3) > 50, 0, 1), 0, 100)
    assert ends(ej.stats.confidence_band(percent)) == pytest.approx((0, 100 * SHARE_AT_3))


def test_a_range_holds_for_the_means_of_sampled_instances():
    values = ej.stats.within(xr.DataArray(np.ones((3, 2)), dims=("instance", "seed")), 1, [np.nan, 2, 11])
    assert ends(ej.stats.confidence_band(values, over="instance")) == pytest.approx((1, 1 + 10 * SHARE_AT_3))


@pytest.mark.parametrize(
    ("low", "high", "cause"),
    [(0, 10, "from 20 to 20"), (30, 0, "not between"), (0, np.nan, "high must be"), ("0", 30, "low must be")],
)
def test_a_wrong_range_is_refused(low, high, cause):
    with pytest.raises(ej.InputError, match=cause):
        ej.stats.within(regrets([20] * 3), low, high)


def test_a_table_writes_an_interval_with_no_finite_end():
    values = ej.stats.within(regrets([20] * 3, agent="a"), -np.inf, np.inf)
    assert "**20.00 (-∞ to ∞)**" in ej.stats.table(values).replace("\N{MINUS SIGN}", "-")


def test_only_the_agents_that_were_marked_lose_their_margins(pair):
    marked = pair.assign_coords(scatter_only=("agent", [False, True]))
    assert ej.stats.confidence_band(marked)["high"].values == pytest.approx([10 + SHARE_AT_3 * 190, 40])
    with pytest.raises(ValueError, match="scatter_only"):
        xr.concat([pair[:1], ej.stats.scatter_only(pair[1:])], "agent", coords="different", compat="equals")


def test_a_ranking_can_put_the_highest_first(pair):
    table = ej.stats.ranking(pair, best="highest")
    assert table[["rank", "behind"]].to_dict("index") == {
        "safe": {"rank": 1, "behind": 0},
        "tuned": {"rank": 2, "behind": 30},
    }


def test_the_span_of_values_has_the_discount_and_the_terminal_reward():
    options = {"reward_range": (-1, 3), "discount": 0.5, "terminal_reward": [7, -1], "layout": "SAS"}
    mdp = ej.MDP.from_arrays(np.full((2, 1, 2), 0.5), [[0], [1]], 2, **options)
    assert ej.simulate(ej.agents.Euler(), mdp, 1, 1)["value_span"].item() == 4 * 1.5 + 8 * 0.25


def test_the_margins_can_be_left_out():
    band = ej.stats.confidence_band(ej.stats.scatter_only(regrets([1, 2, 3, 4, 5])))
    assert ends(band) == pytest.approx((1.036757, 4.963243))


def test_an_interval_ends_with_its_range_unless_the_values_are_differences():
    assert ends(ej.stats.confidence_band(regrets([1, 2, 150]))) == (0, 200)
    assert ej.stats.confidence_band(regrets([-1, 2, 150], guaranteed=True))["low"] < -1


@pytest.mark.filterwarnings("ignore:an interval is unbounded")
@pytest.mark.parametrize("dropped", [{"instance": 0}, {"episode": -1}, {"agent": 0}])
def test_a_selection_that_drops_coordinates_never_narrows_an_interval(dropped):
    regret = ej.simulate(ej.agents.Euler(bonus_scale=0.01), ej.envs.fork(), 3000, 5)["regret"]
    kept, lost = (ej.stats.confidence_band(regret.isel(dropped, drop=drop)) for drop in (False, True))
    assert (lost["low"] <= kept["low"]).all() and (lost["high"] >= kept["high"]).all()


def test_a_table_writes_an_end_that_is_not_known():
    assert "**20 (6 to ∞)**" in ej.stats.table(ej.stats.within(regrets([20] * 3, agent="a"), 0, np.inf))


def test_only_built_in_agents_with_a_proof_and_no_caveat_are_guaranteed(tmp_path):
    class Mine(ej.agents.Euler):
        pass

    agents = {"euler": ej.agents.Euler(), "tuned": ej.agents.Euler(bonus_scale=0.5), "mine": Mine()}
    result = ej.simulate(agents | {"greedy": ej.agents.EpsilonGreedy()}, ej.envs.fork(), 1, 1)
    ej.save(result, tmp_path / "result.nc")
    assert ej.load(tmp_path / "result.nc")["guaranteed"].values.tolist() == [True, False, False, False]


@pytest.mark.parametrize("level", [0.8, 0.95, 0.99])
@pytest.mark.parametrize("seeds", [2, 3, 5, 10, 30, 60])
def test_the_level_holds_for_every_distribution_on_three_points(seeds, level):
    """Every sample is listed with its probability, so the coverage is exact."""
    counts = np.array([(a, b, seeds - a - b) for a in range(seeds + 1) for b in range(seeds + 1 - a)])
    shares = [0, 0.002, 0.01, 0.03, 0.06, *np.arange(0.1, 0.95, 0.05), 0.97, 0.99]
    laws = np.array([(a, (1 - a) * b, (1 - a) * (1 - b)) for a, b in itertools.product(shares, shares)])
    chances = np.array([scipy.stats.multinomial.pmf(counts, seeds, law) for law in laws])
    for points in ([0, 100, 200], [0, 2, 200], [0, 198, 200], [5, 20, 200], [0, 1, 30]):
        samples = regrets([np.repeat(points, each) for each in counts], ["sample", "seed"])
        band, means = ej.stats.confidence_band(samples, level=level), (laws @ points)[:, None]
        for missed in (band["low"].values > means + 1e-9, band["high"].values < means - 1e-9):
            assert (chances * missed).sum(axis=1).max() <= (1 - level) / 2


@pytest.fixture
def pair():
    """The first agent may get stuck, and the second has a guarantee."""
    return regrets(
        [[10] * 3, [40] * 3], ["agent", "seed"], agent=["tuned", "safe"], guaranteed=("agent", [False, True])
    )


def test_a_difference_allows_for_the_unseen_runs_of_both_agents(pair):
    band = ej.stats.paired_difference(pair, "safe", "tuned")
    assert ends(band) == pytest.approx((30 - SHARE_AT_3 * (8 + 190), 30 + SHARE_AT_3 * (8 + 10)))


def test_nobody_is_behind_a_leader_that_may_get_stuck_until_there_are_enough_seeds(pair):
    table = ej.stats.ranking(pair)
    assert table.loc["tuned", ["behind_low", "behind_high"]].tolist() == [0, 0] and table["behind_low"]["safe"] < 0
    assert ej.stats.table(pair).splitlines()[2:] == ["| tuned | **10.0 (2.9 to 144)** |", "| safe | **40.0 ± 5.7** |"]
    many = pair.isel(seed=[0] * 30)  # the share is then 0.1157, and 0.1157 * 198 < 30
    assert ej.stats.ranking(many)["behind_low"]["safe"] == pytest.approx(30 - 0.115703 * 198, abs=1e-3)
    assert ej.stats.table(many).count("**") == 2


def test_the_highest_is_best_by_the_margins_of_its_own_side(pair):
    """Here the safe agent leads, and the tuned one is tied with it since its own mean could be far higher."""
    assert ej.stats.table(pair, best="highest").count("**") == 4
    assert ej.stats.table(pair.isel(seed=[0] * 30), best="highest").splitlines()[2].count("**") == 0


def test_a_slope_is_steepest_if_unseen_runs_lose_nothing_early_and_everything_late():
    values = regrets([[10, 20]] * 3, ["seed", "episode"], episode=[10, 100])
    least, most = np.array([10, 20]) * (1 - SHARE_AT_3), [10 + SHARE_AT_3 * 10, 20 + SHARE_AT_3 * 180]
    expected = np.log10(least[1] / most[0]), np.log10(most[1] / least[0])
    assert ends(ej.stats.slope(values)) == pytest.approx(expected, rel=1e-5)


@pytest.fixture(scope="module")
def stuck():
    """With a small bonus, about one run in twenty never tries the better action again."""
    agents = {"tuned": ej.agents.Euler(bonus_scale=0.01), "safe": ej.agents.Euler()}
    options = {"checkpoints": [10_000], "record": ["reward", "certificate"]}
    result = ej.simulate(agents, ej.envs.fork(), 10_000, 512, **options).squeeze()
    return dict(result) | {"average": ej.stats.within(result["regret"] / 10_000, 0, result["largest_regret"])}


@pytest.mark.parametrize(
    ("name", "seeds"),
    [("regret", seeds) for seeds in (3, 5, 10, 30)]
    + [(name, 30) for name in ("reward", "upper", "lower", "certificate", "average")],
)
def test_the_level_holds_for_real_runs_that_sometimes_get_stuck(stuck, name, seeds):
    pool = stuck[name]
    chosen = xr.Variable(("trial", "seed"), np.random.default_rng(0).integers(512, size=(2000, seeds)))
    samples, truth = pool.drop_vars("seed").isel(seed=chosen), pool.mean("seed")

    def coverage(values):
        band = ej.stats.confidence_band(values)
        return ((band["low"] <= truth) & (truth <= band["high"])).mean("trial").min()

    assert coverage(samples) > 0.94 > coverage(ej.stats.scatter_only(samples))


@pytest.mark.parametrize(
    "options", [{}, {"discount": 0.5}, {"terminal_reward": [3, -2]}, {"start": [0.5, 0.5]}, {"start_sequence": [1, 0]}]
)
def test_the_largest_regret_is_that_of_the_worst_policy(options):
    rng = np.random.default_rng(0)
    arrays = rng.dirichlet([1, 1], (2, 2)), rng.uniform(-5, 3, (2, 2))
    options = {"start": 0} | options if "start_sequence" not in options else options
    mdp = ej.MDP.from_arrays(*arrays, horizon=3, layout="SAS", reward_range=(-5, 3), **options)
    policies = (np.reshape(actions, (3, 2)) for actions in itertools.product((0, 1), repeat=6))
    losses = np.array([ej.solve(mdp).values[0] - ej.evaluate(mdp, policy).values[0] for policy in policies])
    worst = losses[:, mdp.start > 0].max()
    assert ej.simulate(ej.agents.Euler(), mdp, 1, 1)["largest_regret"].item() == pytest.approx(worst)


def test_an_unavailable_action_cannot_add_to_the_largest_regret():
    mdp = ej.MDP.from_arrays(np.ones((1, 3, 1)), [[0, 0.5, 0.75]], 2, available=[[False, True, True]])
    assert ej.simulate(ej.agents.Euler(), mdp, 1, 1)["largest_regret"].item() == pytest.approx(0.5)


@pytest.mark.parametrize("seeds", [3, 10, 100])
def test_the_level_holds_for_a_guaranteed_agent_that_rarely_starts_in_a_costly_state(seeds):
    stay = np.eye(2)[:, None].repeat(2, axis=1)
    mdp = ej.MDP.from_arrays(stay, [[0.49, 0.5], [0, 1]], 1, layout="SAS", start=[0.999, 0.001])
    pool = ej.simulate(ej.agents.Euler(), mdp, 100, 2048, checkpoints=[10, 100], epsilons=[0.5]).squeeze()
    chosen = xr.Variable(("trial", "seed"), np.random.default_rng(0).integers(2048, size=(2000, seeds)))
    for values in pool["regret"], pool["mistakes"]:
        band, truth = ej.stats.confidence_band(values.drop_vars("seed").isel(seed=chosen)), values.mean("seed")
        assert ((band["low"] <= truth) & (truth <= band["high"])).mean("trial").min() > 0.94


def test_a_sweeps_summary_and_table_have_the_same_intervals(tmp_path):
    agents = [{"name": "euler"}, {"name": "epsilon_greedy"}]
    ej.sweep.run({"episodes": 50, "seeds": 4, "agents": agents, "envs": [{"name": "river_swim"}]}, tmp_path)
    regret = ej.load(tmp_path)["regret"]
    band, summary = ej.stats.confidence_band(regret), ej.sweep.summary(tmp_path)["regret"]
    assert (band["low"] < ej.stats.confidence_band(ej.stats.scatter_only(regret))["low"]).all()
    assert regret["guaranteed"].values.tolist() == [True, False]
    for end in ("low", "high"):
        np.testing.assert_allclose(summary.sel(statistic=end), band[end])


def test_a_sweeps_summary_has_the_same_interval_for_the_reward_on_sampled_instances(tmp_path):
    garnets = {"name": "garnet", "instances": 3, "states": 4, "actions": 2, "branching": 2, "horizon": 3}
    spec = {"episodes": 50, "seeds": 2, "agents": [{"name": "epsilon_greedy"}], "envs": [garnets], "record": ["reward"]}
    ej.sweep.run(spec, tmp_path)
    band = ej.stats.confidence_band(ej.load(tmp_path)["reward"], over="instance")
    summary = ej.sweep.summary(tmp_path)["reward"].isel(environment=0)
    for end in ("low", "high"):
        np.testing.assert_allclose(summary.sel(statistic=end), band[end])


def test_a_released_file_takes_its_optimal_value_for_the_range():
    assert ej.load(Path(__file__).parents[1] / "fixtures" / "result_v1.nc")["largest_regret"].item() == 0.75


def test_a_tall_band_does_not_flatten_its_curve():
    result = ej.simulate(ej.agents.Euler(bonus_scale=0.01), ej.envs.river_swim(), 3000, 4)
    band = ej.stats.confidence_band(result["regret"])
    top = band["centre"].max()
    assert top < ej.plots.regret(result).get_ylim()[1] < 1.5 * top < band["high"].max()

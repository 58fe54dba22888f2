"""Statistics of results that were joined, reordered or opened lazily, and of runs that were censored."""

import numpy as np
import pytest
import scipy.stats
import xarray as xr

import euler_jax as ej

REGRET = xr.DataArray(
    [[[9.0, 10], [9, 11], [9, 12]], [[1, 20], [2, 22], [3, 24]]],
    {"agent": ["a", "b"], "seed": [0, 1, 2], "episode": [10, 300]},
)
TIMES = xr.DataArray(
    [[np.inf] * 4, [1, 2, 3, np.inf], [50, 60, 70, 80]], {"agent": ["never", "mostly", "slow"], "seed": range(4)}
)
STATISTICS = {
    "confidence": ej.stats.confidence_band,
    "quantile": ej.stats.quantile_band,
    "stopping": ej.stats.stopping_time,
    "tail": lambda values: ej.stats.tail_probability(values, above=5),
    "paired": lambda values: ej.stats.paired_difference(values, "a", "b"),
    "slope": ej.stats.slope,
    "ranking": ej.stats.ranking,
    "table": ej.stats.table,
}
every_statistic = pytest.mark.parametrize("statistic", STATISTICS.values(), ids=STATISTICS)


@every_statistic
def test_a_seed_that_was_joined_twice_is_refused(statistic):
    with pytest.raises(ej.InputError, match=r"seed 0 appears more than once.*drop_duplicates"):
        statistic(xr.concat([REGRET, REGRET], "seed"))


@pytest.mark.parametrize("dim", ["agent", "episode"])
@pytest.mark.parametrize("statistic", [ej.stats.ranking, ej.stats.table])
def test_a_repeated_agent_or_last_checkpoint_is_refused(statistic, dim):
    with pytest.raises(ej.InputError, match=f"the {dim} .* more than once"):
        statistic(xr.concat([REGRET, REGRET], dim))


def test_an_instance_that_was_joined_twice_is_not_two_units():
    with pytest.raises(ej.InputError, match="instance 'm' appears more than once"):
        ej.stats.confidence_band(REGRET.expand_dims(instance=["m", "m"]), over="instance")


def test_final_means_the_latest_checkpoint_in_any_order():
    backwards = REGRET.sel(episode=[300, 10])
    assert ej.stats.ranking(backwards)["mean"].to_dict() == {"a": 11, "b": 22}
    assert "| a | **11.0 ± 2.5** |" in ej.stats.table(backwards)
    worst = ej.stats.worst_case(lambda *_: backwards[:1].expand_dims(instance=1), [0], seeds=3, trial_seeds=3)
    assert worst.values.values.tolist() == [10, 11, 12]


@every_statistic
def test_a_lazy_array_gives_what_it_gives_in_memory(statistic):
    assert str(statistic(REGRET.chunk(seed=1))) == str(statistic(REGRET))


def test_caveats_and_unlike_settings_reach_the_rows_wherever_a_join_put_them():
    joined = (
        REGRET.rename("regret")
        .expand_dims(instance=["exact", "noisy"])
        .assign_coords(
            caveat=(("instance", "agent"), [["", "tuned"], ["bounded", "tuned; bounded"]]),
            planned_episodes=("agent", [300, 10**6]),
            leap=("agent", [0, 0.1]),
            largest_regret=1.0,
        )
    )
    notes = ["bounded; planned for 300", "tuned; bounded; planned for 10^6; leaping at tolerance 0.1"]
    assert ej.stats.ranking(joined).loc["noisy", "caveat"].tolist() == notes
    assert all(rf"\[{note}\]" in ej.stats.table(joined) for note in notes)
    assert all(rf"\[{note}\]" in ej.stats.table(joined, over="instance") for note in notes)


def test_a_slope_over_sampled_instances_has_their_scatter():
    rng = np.random.default_rng(0)
    hardness = rng.uniform(0.1, 1, 40)
    means = hardness**0.5 * rng.lognormal(0, 0.3, 40)
    values = xr.DataArray(means[:, None] * [0.999, 1.001], {"q": ("instance", hardness)}, ("instance", "seed"))
    band, fit = ej.stats.slope(values, "q", over="instance"), scipy.stats.linregress(np.log(hardness), np.log(means))
    assert band["centre"].item() == pytest.approx(fit.slope)
    assert (band["high"] - band["centre"]).item() == pytest.approx(2.02 * fit.stderr, rel=0.35)


def test_an_agent_with_censored_runs_is_never_first_or_bold():
    ranks = ej.stats.ranking(TIMES)["rank"]
    assert ranks.index.tolist() == ["slow", "never", "mostly"]
    np.testing.assert_array_equal(ranks, [1, 2, np.nan])
    assert ej.stats.ranking(TIMES[:1])["rank"].isna().all()
    for best in ("lowest", "highest"):
        rows = ej.stats.table(TIMES, best=best).splitlines()[2:]
        assert rows == ["| never | ∞ |", "| mostly | ∞ in 1 of 4 |", "| slow | **65 ± 21** |"]


def test_censored_runs_count_as_late():
    assert ej.stats.tail_probability(TIMES, above=1000)["centre"].values.tolist() == [1, 0.25, 0]
    assert ej.stats.quantile_band(TIMES)["centre"].values.tolist() == [np.inf, 2.5, 65]
    assert ej.stats.stopping_time(TIMES)["stopped"].values.tolist() == [0, 0.75, 1]
    assert ej.stats.paired_difference(TIMES, "mostly", "slow").to_dataarray().isnull().all()


def test_a_median_stopping_time_lies_between_the_order_statistics_of_the_sign_test():
    """The tables give ranks 6 and 15 for 20 units at 95%. Five units bound nothing, since 2^-5 is above 2.5%."""
    band = ej.stats.stopping_time(xr.DataArray(np.arange(20.0, 0, -1), dims="seed"))
    assert band.to_dataarray().values.tolist() == [10.5, 6, 15, 1]
    band = ej.stats.stopping_time(xr.DataArray(np.arange(1.0, 6), dims="seed"))
    assert band.to_dataarray().values.tolist() == [3, 0, np.inf, 1]


def test_one_censored_seed_does_not_censor_a_sampled_instance():
    band = ej.stats.stopping_time(TIMES[1:].rename(agent="instance"), over="instance")
    assert (band["centre"], band["stopped"]) == ((2.5 + 65) / 2, 7 / 8)


def test_a_stopping_rule_is_named_on_the_runs_that_had_it_and_on_no_others():
    options = {"episodes": 20, "seeds": 3, "progress": False}
    stopped = ej.simulate({"stops": ej.agents.Euler()}, ej.envs.river_swim(), stop_at=100, **options)
    plain = ej.simulate({"plays on": ej.agents.Euler()}, ej.envs.river_swim(), **options)
    note = "runs stop at accuracy 100"
    assert note in ej.stats.table(stopped["regret"])
    assert note not in ej.stats.table(stopped["stopped_at"]) + ej.stats.table(plain["regret"])
    for parts in ([stopped, plain], [plain, stopped]):
        joined = xr.concat([part["regret"] for part in parts], "agent", coords="different", compat="equals")
        assert ej.stats.ranking(joined)["caveat"].droplevel("instance").to_dict() == {"stops": note, "plays on": ""}

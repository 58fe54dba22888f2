import numpy as np
import pytest
import xarray as xr

import euler_jax as ej


def test_a_symmetric_sample_has_students_interval():
    """Mean 3, standard error sqrt(2.5 / 5), and t = 2.776445 from the tables."""
    band = ej.stats.confidence_band(xr.DataArray([1.0, 2, 3, 4, 5], dims="seed"))
    assert [band[name].item() for name in ("low", "centre", "high")] == pytest.approx([1.036757, 3, 4.963243])


def test_a_skewed_sample_has_a_wider_interval():
    """Mean 1, standard error 1, t = 3.182446 and skewness 2, so the factor is 1 + 5 * 1.959964 * 2 / 6."""
    band = ej.stats.confidence_band(xr.DataArray([0.0, 0, 0, 4], dims="seed"))
    assert [band[name].item() - 1 for name in ("low", "high")] == pytest.approx([-13.57825, 13.57825])


def test_one_run_has_no_interval():
    band = ej.stats.confidence_band(xr.DataArray([7.0], dims="seed"))
    assert band["centre"] == 7 and np.isnan(band["low"])


def test_quantile_band_stays_within_the_runs():
    band = ej.stats.quantile_band(xr.DataArray([0.0] * 9 + [100], dims="seed"), level=0.9)
    assert [band[name].item() for name in ("low", "centre", "high")] == pytest.approx([0, 0, 55])


def test_a_level_in_percent_is_refused():
    with pytest.raises(ej.InputError, match="level is 95"):
        ej.stats.confidence_band(xr.DataArray([1.0, 2], dims="seed"), level=95)


def curves(array, **coords):
    agents = [f"a{index}" for index in range(len(array))]
    return xr.DataArray(array, dims=("agent", "instance", "seed", "episode"), coords={"agent": agents, **coords})


@pytest.mark.parametrize(
    ("hits", "low", "high"), [(0, 0, 1 - 0.025**0.1), (3, 0.066740, 0.652453), (10, 0.025**0.1, 1)]
)
def test_tail_probability_has_the_clopper_pearson_interval(hits, low, high):
    band = ej.stats.tail_probability(xr.DataArray(np.arange(10.0), dims="seed"), above=9 - hits)
    assert [band[name].item() for name in ("low", "centre", "high")] == pytest.approx([low, hits / 10, high], abs=1e-6)


def test_pairing_cancels_the_noise_that_agents_share():
    rng = np.random.default_rng(0)
    shared, own = rng.normal(0, 100, (1, 400, 1)), rng.normal(2, 1, (1, 400, 1))
    band = ej.stats.paired_difference(curves(np.stack([shared + own, shared]) * [1, 3]), "a0", "a1").squeeze()
    assert band["centre"].values == pytest.approx(own.mean() * np.array([1, 3]))
    assert (band["high"] - band["low"])[0] == pytest.approx(2 * 1.96 * own.std() / 20, rel=0.06)
    assert band["low"][1] == pytest.approx(3 * band["low"][0].item()), "each checkpoint has its own spread"


def test_sampled_instances_are_the_unit_when_asked():
    effect = np.random.default_rng(1).normal(0, 1, (100, 1, 1))
    values = curves(np.stack([effect, 0 * effect]) + np.zeros((50, 1)))
    band = ej.stats.paired_difference(values, "a0", "a1", over="instance").squeeze()
    assert band["high"] - band["low"] == pytest.approx(2 * 1.96 * effect.std() / 10, rel=0.06)


def test_ranking_orders_agents_on_each_instance_by_their_last_checkpoint():
    final = np.array([[5.0, 1], [2, 4], [2, 9]])[:, :, None, None] + np.array([-1, 1])[:, None]
    table = ej.stats.ranking(curves(final * [-1, 1], instance=["x", "y"]))
    assert table.loc["x"].index.tolist() == ["a1", "a2", "a0"] and table.loc["x"]["rank"].tolist() == [1, 1, 3]
    assert table.loc["y"]["mean"].tolist() == [1, 4, 9]
    assert table.loc[("y", "a2"), ["behind_low", "behind", "behind_high"]].tolist() == [8, 8, 8]


def test_slope_is_the_exponent_and_its_interval_has_the_delta_methods_width():
    episodes, noise = np.array([1, np.e**2]), np.random.default_rng(2).normal(1, 0.1, (2, 1, 400, 2))
    band = ej.stats.slope(curves(noise * episodes ** np.array([0.5, 1])[:, None, None, None], episode=episodes))
    assert band["centre"].values.ravel() == pytest.approx([0.5, 1], abs=0.012)
    assert (band["high"] - band["low"]).values.ravel() == pytest.approx(2 * 1.96 * 0.005 * 2**0.5 / 2, rel=0.12)


def test_slope_can_be_taken_against_a_coordinate_of_the_instances():
    values = curves(np.ones((1, 3, 2, 4)) * np.array([4, 16, 64])[:, None, None], horizon=("instance", [2, 4, 8]))
    band = ej.stats.slope(values, "horizon")
    assert band["centre"].dims == ("agent", "episode") and band["low"].values == pytest.approx(2)


def test_comparisons_name_what_is_wrong():
    values = curves(np.zeros((2, 1, 3, 2)), episode=[1, 2])
    with pytest.raises(ej.InputError, match="unknown agent 'b'"):
        ej.stats.paired_difference(values, "a0", "b")
    with pytest.raises(ej.InputError, match="no logarithm"):
        ej.stats.slope(values)
    with pytest.raises(ej.InputError, match="no agent dimension"):
        ej.stats.ranking(values.sel(agent="a0"))


@pytest.mark.parametrize("missing", [slice(None), 0], ids=["all runs", "one run"])
def test_an_agent_with_missing_runs_is_unranked_and_last(missing):
    final = np.array([0.0, 5, 3])[:, None, None, None] + np.zeros((1, 4, 1))
    final[0, :, missing] = np.nan
    table = ej.stats.ranking(curves(final).isel(instance=0))
    assert table.index.tolist() == ["a2", "a1", "a0"] and table.loc["a0"].isna().all()
    assert table[["rank", "behind_low"]].values[:2].tolist() == [[1, 0], [2, 2]]


def test_nobody_is_ranked_on_an_instance_with_no_runs():
    table = ej.stats.ranking(curves(np.full((2, 1, 3, 1), np.nan)))
    assert table.isna().all(axis=None)


STATISTICS = {
    "confidence": ej.stats.confidence_band,
    "quantile": ej.stats.quantile_band,
    "tail": lambda values: ej.stats.tail_probability(values, above=0),
    "slope": ej.stats.slope,
    "stopping": ej.stats.stopping_time,
    "over instances": lambda values: ej.stats.quantile_band(values, over="instance"),
}


@pytest.mark.parametrize("statistic", STATISTICS.values(), ids=STATISTICS)
@pytest.mark.parametrize("marked_by", ["NaN", "finished"])
def test_a_missing_run_makes_a_statistic_nan_for_its_agent_only(statistic, marked_by):
    values = curves(np.full((2, 1, 3, 2), 4.0), episode=[1, 2]).rename("violations")
    values[0, 0, 0] = np.nan
    if marked_by == "finished":
        values = values.assign_coords(finished=values.isel(episode=0, drop=True) >= 0) > 0
    band = statistic(values).to_dataarray()
    assert band.sel(agent="a0").isnull().all() and band.sel(agent="a1").notnull().all()


def test_a_paired_difference_does_not_subtract_a_missing_count():
    values = curves(np.array([np.nan, 3])[:, None, None, None] * np.ones((1, 3, 1), int)).rename("violations")
    assert ej.stats.paired_difference(values, "a0", "a1").to_dataarray().isnull().all()


def test_no_run_is_below_a_threshold_of_nan():
    assert ej.stats.tail_probability(xr.DataArray([1.0, 2], dims="seed"), above=np.nan)["centre"].isnull()


def test_the_worst_case_is_not_chosen_by_violations_that_were_never_counted():
    def measure(members, seeds):
        return xr.DataArray(np.full((len(members), len(seeds)), np.nan), dims=("instance", "seed"), name="violations")

    with pytest.raises(ej.InputError, match="cannot be ranked"):
        ej.stats.worst_case(measure, [1, 2])

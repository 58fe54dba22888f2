"""Intervals keep their level, by simulation. 4,000 trials measure a coverage of 95% to a standard error of 0.35%."""

import numpy as np
import pytest
import scipy.stats
import xarray as xr

import euler_jax as ej

TRIALS = 4000
LAWS = {
    "normal": scipy.stats.norm(10, 1),
    "exponential": scipy.stats.expon(),
    "shifted exponential": scipy.stats.expon(100),
    "lognormal": scipy.stats.lognorm(0.5),
}
pytestmark = pytest.mark.parametrize("units", [3, 5, 10, 30])
every_law = pytest.mark.parametrize("law", LAWS.values(), ids=LAWS)


def sample(law, trials=TRIALS, **sizes):
    values = law.rvs((trials, *sizes.values()), random_state=np.random.default_rng(0))
    return xr.DataArray(values, dims=("trial", *sizes))


def assert_covers(band, truth, least=0.94):
    assert np.isfinite(band["high"] - band["low"]).all()
    assert least <= ((band["low"] <= truth) & (truth <= band["high"])).mean() < 0.999


@every_law
def test_a_mean(law, units):
    assert_covers(ej.stats.confidence_band(sample(law, seed=units)), law.mean())


def test_a_mean_falls_only_a_little_short_at_a_skewness_of_six(units):
    """Student's interval covers 83% to 88% of these."""
    law = scipy.stats.lognorm(1)
    assert_covers(ej.stats.confidence_band(sample(law, seed=units)), law.mean(), least=0.91)


@every_law
@pytest.mark.parametrize("scales", [[1, 0.2], [0.2, 1]])
def test_a_paired_difference(law, units, scales):
    values = sample(law, agent=2, seed=units) * xr.DataArray(scales, {"agent": ["a", "b"]})
    assert_covers(ej.stats.paired_difference(values, "a", "b"), (scales[0] - scales[1]) * law.mean())


@every_law
def test_a_slope_over_seeds(law, units):
    """Regret adds up random steps whose means make it grow as the square root of the episode."""
    episodes = np.array([100, 1000, 10_000])
    regret = (sample(law, seed=units, episode=3) * np.diff(episodes**0.5, prepend=0)).cumsum("episode")
    assert_covers(ej.stats.slope(regret.assign_coords(episode=episodes)), 0.5)


@every_law
def test_a_slope_over_sampled_instances(law, units):
    """The scatter is larger among the harder instances."""
    hardness = xr.DataArray(np.random.default_rng(1).uniform(0.1, 1, units), dims="instance")
    logarithms = np.log(sample(law, instance=units))
    regret = hardness**0.5 * np.exp(hardness * (logarithms - logarithms.mean()))
    assert_covers(ej.stats.slope(regret.assign_coords(q=hardness), "q", over="instance"), 0.5)


@every_law
@pytest.mark.parametrize("agents", [2, 21])
def test_a_ranking_of_equal_agents_shows_none_behind(law, units, agents):
    table = ej.stats.ranking(sample(law, 500, agent=agents, seed=units))
    assert (table["behind_low"] > 0).groupby(level="trial").any().mean() <= 0.06


def test_a_ranking_still_shows_an_agent_that_is_far_behind(units):
    values = sample(LAWS["normal"], 200, agent=2, seed=units) + xr.DataArray([0, 1000 / units**2], dims="agent")
    assert (ej.stats.ranking(values)["behind_low"].xs(1, level="agent") > 0).mean() > 0.6


def test_a_table_of_equal_agents_is_all_bold(units):
    values = sample(LAWS["exponential"], 40, agent=21, seed=units).assign_coords(agent=range(21))
    rows = [row.split("|")[2:-1] for row in ej.stats.table(values).splitlines()[2:]]
    assert sum(any("**" not in entry for entry in column) for column in zip(*rows, strict=True)) <= 2


@pytest.mark.parametrize("quantile", [0.5, 0.9])
def test_a_stopping_time_when_a_third_of_the_runs_are_censored(units, quantile):
    law = scipy.stats.lognorm(2)
    times = sample(law, seed=units)
    band = ej.stats.stopping_time(times.where(times < law.ppf(2 / 3), np.inf), quantile=quantile)
    truth = law.ppf(quantile) if quantile < 2 / 3 else np.inf
    assert ((band["low"] <= truth) & (truth <= band["high"])).mean() >= 0.94

"""Regret against hardness, and stopping time against accuracy, on numbers put in by hand."""

import io

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from tests.support.figures import legend

HARDNESS = xr.DataArray([0.01, 0.04, 0.25, 1], dims="instance")
SCALES = xr.DataArray([[1, 3]], {"agent": ["$a^$"]}, ("agent", "seed")) * xr.DataArray([1, 0], {"episode": [50, 5]})
REGRET = (HARDNESS**0.5 * SCALES).assign_coords(q_star=HARDNESS).rename("regret")
TIMES = xr.DataArray([[10.0, 20, 30, 40, 50, 60, 70], [100, 200, 300, 400, 500, 600, np.inf], [900] + [np.inf] * 6])
TIMES = TIMES.rename(dim_0="epsilon", dim_1="seed").assign_coords(epsilon=[1, 0.1, 0.01], agent="a", instance="m")
RESULT = xr.Dataset({"certified_at": TIMES, "regret": xr.DataArray([1.0, np.nan], {"episode": [1000, 10**6]})})


@pytest.fixture
def ax():
    return Figure().subplots()


def test_each_instance_is_a_point_and_the_line_is_the_power_law(ax):
    points, line = ej.plots.regret_against(REGRET, "q_star", ax).lines
    ax.figure.savefig(io.BytesIO())
    assert_allclose(points.get_xydata(), [[0.01, 0.2], [0.04, 0.4], [0.25, 1], [1, 2]])
    assert_allclose(line.get_xydata(), [[0.01, 0.2], [1, 2]])
    assert legend(ax)[0].startswith("$a^$ slope 0.500") and ax.get_ylabel() == "regret after 50 episodes"


def test_an_instance_with_no_logarithm_is_counted_in_the_legend(ax):
    regret = REGRET.where(HARDNESS != 0.04, 0).where(HARDNESS != 0.25).isel(agent=0)
    points, _ = ej.plots.regret_against(regret.to_dataset(), "q_star", ax).lines
    assert points.get_xdata().tolist() == [0.01, 1] and legend(ax) == ["$a^$ slope 0.500 [2 not drawn]"]


@pytest.mark.parametrize(
    ("values", "against", "told"),
    [
        (REGRET, "qstar", "did you mean 'q_star'"),
        (0 * REGRET, "q_star", "no instance has both"),
        (REGRET.expand_dims(epsilon=2), "q_star", "select one epsilon"),
        (REGRET.values, "q_star", "pass one variable"),
    ],
)
def test_what_cannot_be_scattered_is_named(values, against, told):
    with pytest.raises(ej.InputError, match=told):
        ej.plots.regret_against(values, against)


def test_a_median_beyond_the_end_of_the_runs_is_marked_at_that_end(ax):
    """The runs ended at 1,000. Of seven runs, the first and the last bound the median."""
    median, censored = ej.plots.stopping_time(RESULT, ax).lines
    ax.figure.savefig(io.BytesIO())
    assert_array_equal(median.get_xydata(), [[0.01, np.nan], [0.1, 400], [1, 40]])
    assert_array_equal(censored.get_xydata(), [[0.01, 1000]])
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {10, 70, 100, 1000}
    assert legend(ax) == ["a", "later than the end of the runs"]


def test_runs_with_a_stopping_rule_are_joined_along_their_accuracy(ax):
    runs = RESULT.rename(certified_at="stopped_at", epsilon="stop_at")
    parts = [runs.sel(stop_at=accuracy) for accuracy in (1, 0.1)]
    (median,) = ej.plots.stopping_time(xr.concat(parts, "stop_at", data_vars="all"), ax).lines
    assert_array_equal(median.get_xydata(), [[0.1, 400], [1, 40]])
    with pytest.raises(ej.InputError, match="stop_at varies along agent"):
        ej.plots.stopping_time(runs.drop_vars("agent").swap_dims(stop_at="agent"))


def test_an_accuracy_finer_than_the_stopping_rule_is_not_called_censored(ax):
    (median,) = ej.plots.stopping_time(RESULT.assign_coords(stop_at=0.1), ax).lines
    assert_array_equal(median.get_ydata(), [np.nan, 400, 40])


def test_too_few_runs_for_an_interval_are_said_to_be_so(ax):
    title = ej.plots.stopping_time(RESULT.isel(seed=slice(5)), ax).get_legend().get_title().get_text()
    assert title == "median of 5 seeds, too few for a band"

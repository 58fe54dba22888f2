import io
import itertools

import numpy as np
import pytest
import xarray as xr
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import euler_jax as ej
from euler_jax.agents import Euler
from tests.models import small
from tests.support.figures import legend


@pytest.fixture(scope="module")
def result():
    agents = {"_$x_$": Euler(), "greedy": Euler(bonus_scale=0.1)}
    return ej.simulate(agents, {"a $a^$": small(), "b": small(1)}, episodes=300, seeds=10)


@pytest.fixture
def ax():
    return Figure().subplots()


def test_regret_draws_each_mean_on_the_axes_given(result, ax):
    assert ej.plots.regret(result, ax, log=True) is ax
    assert_allclose([line.get_ydata() for line in ax.lines], result["regret"].values.mean(axis=2).reshape(4, -1))
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert ax.get_xlabel() == "episode, in a run planned for 300"


def test_labels_stay_text_and_carry_their_caveat(result, ax):
    ej.plots.regret(result.sel(instance="a $a^$"), ax)
    ax.figure.savefig(io.BytesIO())  # as mathematics, neither label could be drawn
    assert legend(ax) == ["_$x_$", "greedy [no guarantee]"] and ax.get_title() == "a $a^$"


@pytest.mark.parametrize("band", ["confidence", "quantile"])
def test_a_band_on_regret_never_goes_below_zero(result, ax, band):
    one_stuck = result.assign(regret=xr.zeros_like(result["regret"]).where(result["seed"] < 9, 100))
    one_stuck = one_stuck.assign_coords(largest_regret=100)
    heights = ej.plots.regret(one_stuck, ax, band=band).collections[0].get_paths()[0].vertices[:, 1]
    assert heights.min() == 0 and heights.max() > 10


def test_pooling_draws_one_curve_for_each_agent(result, ax):
    ej.plots.regret(result, ax, pool=True)
    assert_allclose([line.get_ydata() for line in ax.lines], result["regret"].values.mean(axis=(1, 2)))
    assert "2 instances" in ax.get_legend().get_title().get_text()


def test_bounds_are_drawn_around_the_optimal_value(result):
    run = result.sel(agent="greedy", instance="b", seed=3)
    upper, lower, optimal = (line.get_ydata() for line in ej.plots.bounds(run).lines)
    assert_allclose([upper, lower], [run["upper"], run["lower"]])
    assert optimal[0] == pytest.approx(ej.solve(small(1)).start_value)


def test_too_many_curves_are_refused(result, ax):
    with pytest.raises(ej.InputError, match=r"40 curves.*pool=True"):
        ej.plots.regret(result.isel(instance=[0] * 20), ax)


def test_a_figure_names_the_variables_that_it_lacks(result, ax):
    with pytest.raises(ej.InputError, match="has no upper or lower"):
        ej.plots.bounds(result[["regret"]], ax)
    with pytest.raises(ej.InputError, match="has no optimal_value"):
        ej.plots.bounds(result.drop_vars("optimal_value"), ax)
    with pytest.raises(ej.InputError, match="has no regret"):
        ej.plots.regret(result[["upper", "lower"]], ax)


def test_a_curve_with_a_missing_run_is_not_drawn_and_its_label_says_so(result, ax):
    runs = result.sel(instance="b")
    finished = (runs["agent"] == "greedy") | (runs["seed"] > 0)
    ej.plots.regret(runs.where(finished).assign_coords(finished=finished), ax)
    assert legend(ax) == ["_$x_$ [runs missing: not drawn]", "greedy [no guarantee]"]
    assert np.isnan(ax.lines[0].get_ydata()).all()


@pytest.mark.parametrize(
    ("first", "last", "inches", "log"),
    [
        (1, 200_000, 5.5, False),
        (1, 150_000, 4, False),
        (1, 17_500, 2.5, False),
        (1e3, 9e3, 3, True),
        (4e5, 9e5, 3, True),
        (1, 1e12, 2.5, True),
    ],
)
def test_tick_labels_stand_apart(result, first, last, inches, log):
    runs = result.isel(agent=0, instance=1)
    runs = runs.assign_coords(episode=np.geomspace(first, last, runs.sizes["episode"]))
    ax = ej.plots.regret(runs, Figure(figsize=(inches, 3)).subplots(), log=log)
    FigureCanvasAgg(ax.figure).draw()
    low, high = ax.get_xlim()
    labels = [each for each in ax.get_xticklabels(which="both") if low <= each.get_position()[0] <= high]
    boxes = sorted((each.get_window_extent() for each in labels if each.get_text()), key=lambda box: box.x0)
    assert min(right.x0 - left.x1 for left, right in itertools.pairwise(boxes)) >= 2


def test_ticks_that_the_caller_chose_stay(result, ax):
    ax.set_xticks([7, 8, 9])
    assert ej.plots.regret(result, ax).get_xticks().tolist() == [7, 8, 9]

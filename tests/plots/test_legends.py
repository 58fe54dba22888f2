"""Legends and labels say what was drawn, and hide none of it."""

import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot
from matplotlib.figure import Figure

import euler_jax as ej
from tests.support.figures import legend


def result(agents=("euler",), instances=("m",), seeds=3, **coords):
    """Regret grows at another rate on each curve, so that the curves fill the axes."""
    rates = (
        np.arange(1, 1 + len(agents) * len(instances)).reshape(len(agents), -1, 1, 1) + np.arange(seeds)[:, None] / 10
    )
    labels = {"agent": list(agents), "instance": list(instances), "seed": range(seeds), "episode": [1, 10, 100]}
    regret = xr.DataArray(rates * np.array([1, 9, 10]), labels)
    described = {"planned_episodes": 100, "leap": 0.0, "largest_regret": 1000.0}
    return xr.Dataset({"regret": regret}, described | coords, {"planned_episodes": 100})


def joined(dim, *parts):
    return xr.concat(parts, dim, coords="different", compat="equals", data_vars="all")


@pytest.fixture(autouse=True)
def _close():
    yield
    pyplot.close("all")


def test_a_second_result_on_the_same_axes_joins_the_legend_in_another_style():
    ax = ej.plots.regret(result())
    ej.plots.regret(result(), ax)
    assert legend(ax) == ["euler", "euler"] and ax.lines[0].get_color() != ax.lines[1].get_color()
    assert (ax.get_title(), ax.get_xlabel()) == ("m", "episode, in a run planned for 100")


def test_what_two_results_on_the_same_axes_do_not_share_moves_to_their_labels():
    ax = ej.plots.regret(result(["a"], seeds=1))
    ej.plots.regret(result(["b"], ["n"], seeds=1, planned_episodes=10**9, leap=0.1), ax)
    first, second = legend(ax)
    assert first == "a on m [planned for 100] [one run]"
    assert second.startswith("b on n [planned for 10^9]") and "leaping at tolerance 0.1" in second
    assert (ax.get_title(), ax.get_xlabel(), ax.get_legend().get_title().get_text()) == ("", "episode", "")


def test_a_users_own_labelled_line_stays_in_the_legend():
    ax = Figure().subplots()
    ax.plot([1, 2], label="published")
    assert legend(ej.plots.regret(result(), ax)) == ["published", "euler"]


def test_joined_results_name_each_k_tolerance_and_caveat_where_it_holds():
    parts = result(["a"], caveat=""), result(["b"], caveat="no guarantee", planned_episodes=10**9, leap=0.1)
    ax = ej.plots.regret(joined("agent", *parts))
    notes = "no guarantee; planned for 10^9; leaping at tolerance 0.1"
    assert legend(ax) == ["a [planned for 100]", f"b [{notes}]"] and ax.get_xlabel() == "episode"


def test_a_pooled_curve_has_the_caveat_of_any_of_its_instances():
    runs = joined("instance", result(caveat=""), result(instances=["noisy"], caveat="assumes bounded rewards"))
    assert legend(ej.plots.regret(runs)) == ["euler on m", "euler on noisy [assumes bounded rewards]"]
    assert legend(ej.plots.regret(runs, pool=True)) == ["euler [assumes bounded rewards]"]


@pytest.mark.parametrize("dim", ["agent", "instance", "seed", "episode"])
def test_a_repeated_label_is_refused(dim):
    with pytest.raises(ej.InputError, match=f"the {dim} .* more than once"):
        ej.plots.regret(joined(dim, result(), result()))


def test_a_regret_figure_says_that_its_runs_stop():
    assert ej.plots.regret(result(stop_at=0.1)).get_legend().get_title().get_text().endswith("stop at accuracy 0.1")


def test_checkpoints_are_drawn_in_order():
    assert ej.plots.regret(result().sel(episode=[100, 1, 10])).lines[0].get_xdata().tolist() == [1, 10, 100]


def test_regret_of_runs_planned_for_each_checkpoint_can_be_drawn_against_log_k():
    ax = ej.plots.regret(result(planned_episodes=("episode", [1, 10, 100])), log="x")
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "linear") and legend(ax) == ["euler"]
    assert ax.get_xlabel() == "episodes K, each in a run planned for K"


def test_a_lone_checkpoint_has_a_bar_for_its_interval():
    """The runs are 10, 11 and 12, and t is 4.302653."""
    (bar,) = ej.plots.regret(ej.stats.scatter_only(result()).sel(episode=100)).collections
    np.testing.assert_allclose(bar.get_segments(), [[[100, 11 - 2.484138], [100, 11 + 2.484138]]], rtol=1e-6)


@pytest.mark.parametrize("make", [lambda: None, lambda: Figure().subplots(), lambda: Figure(layout="tight").subplots()])
@pytest.mark.parametrize("instances", ["abcde", "abcdefg"])
def test_two_agents_on_many_instances_have_a_colour_each_and_a_legend_clear_of_the_axes(make, instances):
    ax = ej.plots.regret(result(["euler", "euler_gp"], instances), make())
    ax.figure.draw_without_rendering()
    box = ax.get_legend().get_window_extent()
    assert 0 <= box.y0 < box.y1 <= ax.xaxis.label.get_window_extent().y0
    colours = [line.get_color() for line in ax.lines]
    assert len(set(colours)) == 2 and len(set(colours[: len(instances)])) == 1


def test_an_option_at_its_default_is_shown_where_another_of_its_kind_shows_it():
    agents = [ej.agents.Euler(), ej.agents.Euler(delta=0.1, interval="hoeffding"), ej.agents.UCBVI()]
    runs = ej.simulate(agents, [ej.envs.fork(), ej.envs.fork(gap=0.2)], 1, 1)
    assert legend(ej.plots.regret(runs.isel(instance=0))) == [
        "euler(delta=0.05, interval=bernstein)",
        "euler(delta=0.1, interval=hoeffding) [outside Theorem 2]",
        "ucbvi",
    ]
    assert legend(ej.plots.regret(runs.isel(agent=0))) == ["euler on fork(gap=0.1)", "euler on fork(gap=0.2)"]

"""The figures of mistakes, gaps and bonus terms, on numbers put in by hand."""

import io

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import euler_jax as ej
from euler_jax.plots.records import BONUS_TERMS
from tests.support.figures import legend

# Both actions lead to the other state, and the second pays. Episodes start in the second state.
P, R = np.array([[[0, 1.0]] * 2, [[1.0, 0]] * 2]), np.array([[0, 1.0]] * 2)
MDP = ej.MDP.from_arrays(P, R, 2, start=1, layout="SAS", state_names=["$a^$", "b"], action_names=["x", "y"])
SEED = xr.DataArray([1, 2, 3], dims="seed")


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def result():
    """The first instance is padded with a step, and only the first agent reports."""
    dims, shape = ("agent", "instance", "seed", "episode", "step", "state", "action"), (2, 2, 3, 3, 3, 2, 2)
    gaps, terms = np.zeros(shape), np.ones(shape)
    gaps[..., -1, :2, :, :] = [[[1, 0], [3, 0]], [[0, 1], [5, 0]]]
    terms[..., 0, 1, 1] = [np.inf, 4, 2]
    terms[:, :, 2, 1] = np.inf
    gaps[:, 0, :, :, 2] = terms[:, 0, :, :, 2] = terms[1] = np.nan
    counts = xr.DataArray([[0, 1], [0, 2], [0, 10]], dims=("episode", "epsilon"))
    made = xr.Dataset(
        {"regret_by_pair": xr.DataArray(gaps, dims=dims) * SEED}
        | {name: (dims, terms * number if number else np.zeros(shape)) for number, name in enumerate(BONUS_TERMS)},
        coords={dim: range(size) for dim, size in zip(dims, shape, strict=True)} | {"epsilon": [0.5, 0.1]},
    ).assign_coords(agent=["$e^$", "mute"], instance=["$m^$", "long"], episode=[1, 10, 100])
    sizes = {"horizon": ("instance", [2, 3]), "states": ("instance", [2, 2]), "actions": ("instance", [2, 2])}
    return made.assign(mistakes=(counts * SEED).expand_dims(agent=2, instance=2)).assign_coords(sizes)


@pytest.fixture
def cell(result):
    return result.isel(agent=0, instance=0)


def test_mistakes_are_the_last_checkpoints_means_by_rising_epsilon(cell, ax):
    (line,) = ej.plots.mistakes(cell, ax).lines
    ax.figure.savefig(io.BytesIO())
    assert_allclose(line.get_xydata(), [[0.1, 20], [0.5, 0]])
    assert ax.get_ylabel() == "mistakes in 100 episodes" and ax.get_ylim()[0] == 0 and legend(ax) == ["$e^$"]


def test_a_missing_run_leaves_its_curve_out(cell, ax):
    (line,) = ej.plots.mistakes(cell.assign(mistakes=cell["mistakes"].where(cell["seed"] > 0)), ax).lines
    assert np.isnan(line.get_ydata()).all()


def test_the_costliest_pairs_get_a_row_and_the_others_share_one(cell, ax):
    ej.plots.regret_by_pair(cell, ax, mdp=MDP, most=1).figure.savefig(io.BytesIO())
    assert_allclose(ax.images[0].get_array(), [[6, 10], [2, 2]])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["state 'b', action 'x': 80%", "2 other pairs: 20%"]


def test_no_regret_can_be_drawn(cell, ax):
    ej.plots.regret_by_pair(cell.sel(episode=10), ax).figure.savefig(io.BytesIO())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["no pair lost anything"]


def test_the_bonus_is_the_finite_median_at_the_optimal_first_move(cell, ax):
    ej.plots.bonus_terms(cell, ax, mdp=MDP).figure.savefig(io.BytesIO())
    assert_allclose([line.get_ydata() for line in ax.lines[1:3]], [[np.nan, 4, 2], [np.nan, 8, 4]])
    assert legend(ax) == ["reward, which is 0", "variance", "distance", "lower order", "correction"]
    assert ax.get_title() == "$e^$ on $m^$\nstep 0, state 'b', action 'y'"


def test_a_pair_is_chosen_by_name_by_number_or_by_selection(cell):
    for runs, options in [(cell, {"mdp": MDP, "state": "$a^$", "action": 0}), (cell.sel(state=0, action=0), {})]:
        assert_allclose(ej.plots.bonus_terms(runs, Figure().subplots(), **options).lines[1].get_ydata(), 1)


@pytest.mark.parametrize(
    ("draw", "told"),
    [
        (lambda r: ej.plots.mistakes(r.drop_vars("mistakes")), "no mistakes.*simulate with epsilons="),
        (lambda r: ej.plots.regret_by_pair(r["regret_by_pair"]), "needs the Dataset"),
        (lambda r: ej.plots.regret_by_pair(r), "2 agents, and this figure shows one"),
        (lambda r: ej.plots.regret_by_pair(r.isel(agent=0, instance=1), mdp=MDP), "not the model of the instance long"),
        (
            lambda r: ej.plots.regret_by_pair(r.isel(agent=0, instance=0).assign_coords(finished=SEED > 1)),
            "1 of 3 runs of .* are missing",
        ),
        (lambda r: ej.plots.bonus_terms(r.isel(agent=0, instance=0)), "2 states.*pass state=, or mdp="),
        (lambda r: ej.plots.bonus_terms(r.isel(agent=0, instance=0), mdp=MDP, step=2), "step is 2, which the result"),
        (lambda r: ej.plots.bonus_terms(r.isel(agent=0, instance=0), state="b"), "no state has a name"),
        (lambda r: ej.plots.bonus_terms(r.isel(agent=1, instance=0, state=0), action=0), "mute does not report"),
    ],
)
def test_what_cannot_be_drawn_is_named(result, draw, told):
    with pytest.raises(ej.InputError, match=told):
        draw(result)

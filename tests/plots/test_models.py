import numpy as np
import pytest
from matplotlib.figure import Figure

import euler_jax as ej
from tests.support.figures import legend

CORNER = ej.envs.gridworld("S./.G/#.", horizon=3, success=1)
FORK = ej.envs.fork(actions=3, horizon=4, keeps_paying=True)  # at K = 100, eq. 3 gives 90 and eq. 4 gives 120


@pytest.fixture
def ax():
    return Figure().subplots()


def picture(ax):
    return np.ma.filled(ax.images[0].get_array().astype(float), np.nan)


def test_values_are_drawn_on_the_map_at_the_step_asked_for(ax):
    np.testing.assert_array_equal(picture(ej.plots.values(CORNER, ax, step=1)), [[0, 1], [1, 1], [np.nan, 1]])


def test_every_optimal_action_gets_an_arrow_unless_all_are_optimal(ax):
    arrows = ej.plots.policy(CORNER, ax, step=0).collections[0]
    drawn = np.column_stack([arrows.X, arrows.Y, np.sign(arrows.U), np.sign(arrows.V)]).tolist()
    assert [arrow[2:] for arrow in drawn if arrow[:2] == [0, 0]] == [[1, 0], [0, 1]]
    assert [1, 1] not in [arrow[:2] for arrow in drawn]


def test_gymnasiums_arrows_point_where_its_actions_go(ax):
    arrows = ej.plots.policy(ej.MDP.from_gymnasium("CliffWalking-v1", 50), ax).collections[0]
    ways = {(x, y): (np.sign(u), np.sign(v)) for x, y, u, v in zip(arrows.X, arrows.Y, arrows.U, arrows.V, strict=True)}
    assert (ways[0, 3], ways[5, 2], ways[11, 2]) == ((0, -1), (1, 0), (0, 1))


def test_other_models_are_drawn_by_step_and_state():
    left, right = Figure().subplots(1, 2)
    np.testing.assert_allclose(picture(ej.plots.values(FORK, left)), [[1.8, 1.2, 0.6, 0], [4, 3, 2, 1], [0, 0, 0, 0]])
    np.testing.assert_array_equal(picture(ej.plots.policy(FORK, right))[0], [2, 2, 2, np.nan])
    assert [label.get_text() for label in left.get_yticklabels()] == ["start", "good", "bad"]


@pytest.mark.parametrize("draw", [ej.plots.values, ej.plots.policy])
def test_names_that_look_like_bad_maths_are_drawn_as_text(ax, draw, tmp_path):
    odd = ["a $x_$", r"$\oops{$"]
    mdp = ej.MDP.from_arrays(
        np.full((2, 2, 2), 0.5), np.eye(2), 2, layout="SAS", name=odd[0], state_names=odd, action_names=odd
    )
    draw(mdp, ax).figure.savefig(tmp_path / "figure.png")
    assert ax.get_title().startswith(odd[0]) and ax.get_yticklabels()[1].get_text() == odd[1]


def test_shapes_span_the_curve_beneath_and_join_its_legend(ax):
    ax.plot([1, 100], [1, 50], label="euler")
    ax.legend(title="mean of 8 seeds")
    ej.plots.theory(FORK, ax)
    np.testing.assert_allclose([line.get_xydata()[-1] for line in ax.lines[1:]], [[100, 90], [100, 120]])
    assert legend(ax) == ["euler", "sqrt(Q* S A T), no constants", "sqrt(G^2 S A T / H), no constants"]
    assert ax.get_legend().get_title().get_text() == "mean of 8 seeds"


def test_a_shape_can_be_reachable_or_scaled_through_a_point(ax):
    ej.plots.theory(FORK, ax, terms="return", episodes=[100], reachable=True)
    ej.plots.theory(FORK, ax, terms="return", episodes=[100, 400], through=(100, 7))
    np.testing.assert_allclose(np.concatenate([line.get_ydata() for line in ax.lines]), [90, 7, 14])


def test_a_shape_that_vanishes_says_so(ax):
    ej.plots.theory(ej.envs.deterministic(), ax, terms="variance", episodes=[1, 10], through=(10, 5))
    assert legend(ax) == ["sqrt(Q* S A T), which is 0"] and not ax.lines[0].get_ydata().any()


@pytest.mark.parametrize(
    ("draw", "mdp", "options", "message"),
    [
        (ej.plots.values, FORK, {"step": 1}, "has no map"),
        (ej.plots.policy, CORNER, {"step": 3}, "step is 3; .* from 0 to 2"),
        (ej.plots.values, "fork", {}, "needs an MDP"),
        (ej.plots.theory, FORK, {}, "no curve to draw over"),
        (ej.plots.theory, FORK, {"terms": "varience"}, "did you mean 'variance'"),
        (ej.plots.theory, FORK, {"terms": "deterministic"}, "is not deterministic"),
        (ej.plots.theory, FORK, {"episodes": [1], "through": 3}, "two positive numbers"),
    ],
)
def test_a_figure_that_cannot_be_drawn_is_refused(ax, draw, mdp, options, message):
    with pytest.raises(ej.InputError, match=message):
        draw(mdp, ax, **options)


def test_an_unavailable_action_is_neither_drawn_nor_counted_as_a_loser(ax):
    """State 0 must take action 2, state 1 has two equal actions, and state 2 prefers action 1."""
    options = {"available": [[0, 0, 1], [1, 1, 0], [1, 1, 0]], "layout": "SAS"}
    mdp = ej.MDP.from_arrays(np.full((3, 3, 3), 1 / 3), [[1, 1, 0], [0, 0, 1], [0, 0.5, 1]], 1, **options)
    np.testing.assert_array_equal(picture(ej.plots.policy(mdp, ax)), [[2], [np.nan], [1]])


def test_gap_dependent_shapes_grow_as_log_k_and_say_what_is_recalled(ax):
    ej.plots.theory(FORK, ax, terms=["inverse_gaps", "gap_dependent"], episodes=[10, 1000], through=(10, 5))
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [5, 15])
    assert ["recalled" in label for label in legend(ax)] == [False, True]


def test_an_infinite_term_is_named_as_such(ax):
    ej.plots.theory(ej.envs.chain(reward_noise="gaussian", reward_sd=1), ax, episodes=[1, 10], through=(1, 1))
    assert legend(ax)[1].endswith("which is infinite")

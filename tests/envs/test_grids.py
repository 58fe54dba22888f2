import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import euler_jax as ej
from euler_jax import envs
from tests.mdp.strategies import quick

MAZE = "S..#G\n.#.#.\n.#H..\n"


def painted(cells, **options):
    """V* at every step, on the map."""
    mdp = envs.gridworld(["".join(row) for row in cells], 8, **options)
    picture = np.full((*cells.shape, 9), np.nan)
    picture[cells != "#"] = ej.solve(mdp).values.T[: np.count_nonzero(cells != "#")]
    return picture


@quick
@given(
    st.integers(0, 10**6),
    st.sampled_from(["others", "sideways", "any", "neighbours"]),
    st.sampled_from(["end", "stay", "continue"]),
)
def test_mirroring_a_map_mirrors_its_values(seed, slip, at_goal):
    rng = np.random.default_rng(seed)
    cells = rng.choice(list("....#H"), (rng.integers(1, 5), rng.integers(2, 6)))
    cells.flat[rng.choice(cells.size, 2, replace=False)] = "S", "G"
    options = {"slip": slip, "at_goal": at_goal, "success": 0.7, "step_reward": -0.1}
    for mirror in (np.fliplr, np.flipud, lambda array: array.swapaxes(0, 1)):
        np.testing.assert_allclose(painted(mirror(cells), **options), mirror(painted(cells, **options)), atol=1e-12)


@pytest.mark.parametrize(
    ("slip", "right", "up"),
    [
        ("others", [0.2, 0.2, 0.4, 0.2], [0.2, 0.4, 0.2, 0.2]),
        ("sideways", [0, 0.3, 0.4, 0.3], [0.3, 0.4, 0.3, 0]),
        ("any", [0.15, 0.15, 0.55, 0.15], [0.15, 0.55, 0.15, 0.15]),
        ("neighbours", [0.3, 0, 0.4, 0.3], [0, 1, 0, 0]),
    ],
)
def test_each_slip_rule_shares_out_the_rest(slip, right, up):
    """From the middle of the top row: to the left, staying, to the right and down."""
    P, _ = envs.gridworld(".S./#G#", success=0.4, slip=slip).to_arrays()
    np.testing.assert_allclose(P[1, 1:3, :4], [right, up])


@pytest.mark.parametrize(("at_goal", "value", "states"), [("end", -2 + 5, 4), ("stay", -2 + 4 * 5, 3)])
def test_a_goal_pays_once_or_for_ever(at_goal, value, states):
    mdp = envs.gridworld("S.G", 6, success=1, at_goal=at_goal, goal_reward=5, step_reward=-1)
    assert (ej.solve(mdp).start_value, mdp.states, mdp.reward_range) == (value, states, (-1, 5))


def test_several_starts_are_equally_likely_and_a_hole_ends_the_episode():
    mdp = envs.gridworld("GS#SH", 5, success=1, step_reward=-1, hole_reward=-2)
    assert ej.solve(mdp).start_value == ((-1 + 1) + (-1 - 2)) / 2


def test_frozen_lakes_map_has_its_value_one_step_later():
    mdp = envs.gridworld(["SFFF", "FHFH", "FFFH", "HFFG"], 101, success=1 / 3, slip="sideways")
    assert ej.solve(mdp).start_value == pytest.approx(0.7441902878292697, rel=1e-12)


def test_the_open_grid_has_the_value_of_rlberrys_arrays():
    paying, ending = envs.open_grid(), envs.open_grid(at_goal="end")
    assert ej.solve(paying).start_value == pytest.approx(84.24240012523983, rel=1e-13)
    assert (paying.states, ending.states) == (50, 51)
    assert (ej.hardness(paying).q_star, ej.hardness(ending).q_star) == pytest.approx((0.953860, 0.1275), abs=5e-7)


def test_four_rooms_has_the_classic_walls():
    walls = {(row, 6) for row in range(1, 12)} | {(6, c) for c in range(1, 6)} | {(7, c) for c in range(7, 12)}
    walls -= {(3, 6), (10, 6), (6, 2), (7, 9)}
    free = [[r, c] for r in range(1, 12) for c in range(1, 12) if (r, c) not in walls]
    mdp = envs.four_rooms()
    assert (mdp.grid.cells + 1).tolist() == free and len(free) == 104
    assert np.flatnonzero(mdp.to_arrays()[1][:, 0]).tolist() == [free.index([7, 9])]


def test_without_slips_the_stand_ins_are_worth_their_shortest_paths():
    assert ej.solve(envs.bottleneck(success=1)).start_value == 100 - 30
    assert ej.solve(envs.red_herring(success=1)).start_value == 25 - 20
    assert ej.solve(envs.red_herring(horizon=20, success=1)).start_value == -12


@pytest.mark.parametrize(
    "drawn",
    [
        MAZE.replace("\n", "/"),
        MAZE.split(),
        MAZE.lower().replace(".", "f"),
        "\ufeff" + MAZE.replace("\n", " \r\n\r\n\t"),
        " ".join(MAZE),
        "\t".join(MAZE),
    ],
)
def test_a_map_as_people_type_it_is_the_same_world(drawn):
    assert envs.gridworld(drawn).fingerprint == envs.gridworld(MAZE).fingerprint


@pytest.mark.parametrize(
    ("drawn", "message"),
    [
        ("S..\n\n.xG", "line 3 of the map has 'x' in column 2"),
        ("#####\n#S G#", "line 2 of the map has ' ' in column 3"),
        ("S..\n.G", "line 2 of the map has 2 cells and the first has 3"),
        ("..G", "no start"),
        ("", "no start"),
        ("S..", "no goal"),
        (7, "must be text"),
        (["SG" * 500] * 1001, "1,001,000 cells and the limit is 1,000,000"),
    ],
)
def test_a_bad_map_is_refused_with_its_place(drawn, message):
    with pytest.raises(ej.InputError, match=message):
        envs.gridworld(drawn)

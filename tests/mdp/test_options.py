"""Steps, masks, ends, discounts, terminal rewards and Gaussian noise."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import euler_jax as ej
from euler_jax.engine.tables import tabulate, value_units
from tests.mdp import people
from tests.mdp.people import ALLOWED, STAGED_P, STAGED_R, P, R, close, from_arrays, optimum, refused, value
from tests.mdp.strategies import quick

in_an_empty_folder = people.in_an_empty_folder
# From state 0, action 0 pays 1 and stays; action 1 pays 2 and leads to state 1, where nothing more happens.
EXIT_P, EXIT_R = np.array([[[1, 0], [0, 1]], [[0, 1], [0, 1]]]), np.array([[1, 2], [0, 0]])


def way_out(horizon=3, **options):
    return from_arrays(EXIT_P, EXIT_R, horizon, layout="SAS", **options)


@st.composite
def models(draw):
    """A model with any mixture of the options, and its values at the first step."""
    rng, steps = np.random.default_rng(draw(st.integers(0, 10**6))), draw(st.integers(1, 3))
    shape = (steps,) * draw(st.booleans()) + (3, 2)
    P, R = rng.dirichlet(np.ones(3), shape), rng.uniform(-2, 3, shape)
    allowed = draw(st.sampled_from([(), (3,), (steps, 3)]))
    mask = np.array([[1, 0], [0, 1], [1, 1]], bool)[rng.integers(3, size=allowed)] if allowed else np.ones((3, 2), bool)
    discount, last = draw(st.sampled_from([1, 0.5, 0])), rng.normal(size=3) * draw(st.booleans())
    noise = draw(st.sampled_from([{}, {"reward_noise": "bernoulli"}, {"reward_noise": "gaussian", "reward_sd": 0.3}]))
    options = {"available": mask, "discount": discount, "terminal_reward": last, "reward_range": (-2, 3)} | noise
    mdp = from_arrays(P, R, steps, layout="HSAS"[-P.ndim :], action_names=["b", "a"], **options)
    return mdp, optimum(P, R, steps, discount, mask, last)


@quick
@given(models())
def test_every_mixture_of_options_is_solved_and_tabulated_with_the_same_values(drawn):
    mdp, expected = drawn
    solution = ej.solve(mdp)
    tables, start_value = tabulate(mdp, np.float64)
    scale, offset = value_units(mdp)
    assert solution.values[0] == close(expected) and start_value == close(expected[0])
    assert scale[:, None] * tables.optimal + offset[:, None] == close(solution.values[:-1])
    assert scale[0] * tables.gaps == close(np.nan_to_num(ej.hardness(mdp).gaps, posinf=0))


@quick
@given(models(), st.sampled_from(["m.csv", "m.npz"]))
def test_every_mixture_of_options_reads_back_from_a_file(tmp_path_factory, drawn, name):
    mdp, path = drawn[0], tmp_path_factory.mktemp("files") / name
    mdp.to_file(path)
    back = ej.MDP.from_file(path)
    assert (back.fingerprint, back.action_names) == (mdp.fingerprint, ("b", "a"))


def test_an_option_replaces_what_a_file_says():
    way_out(known_end=True).to_file("new.csv")
    assert ej.MDP.from_file("new.csv").known_end
    assert ej.MDP.from_file("new.csv", known_end=False).fingerprint == way_out().fingerprint


def test_each_option_changes_the_fingerprint_and_the_key_of_the_noise():
    others = [{"discount": 0.5}, {"known_end": True}, {"terminal_reward": [1, 0]}, {"available": [[1, 1], [1, 0]]}]
    others += [{"reward_noise": "gaussian", "reward_sd": sd} for sd in (0.1, 0.2)]
    mdps = [way_out(**options) for options in ({}, *others)]
    assert len({mdp.fingerprint for mdp in mdps}) == len({tuple(mdp.instance_key) for mdp in mdps}) == 7


def test_step_t_has_its_own_arrays():
    mdp = from_arrays(STAGED_P, STAGED_R, None, layout="HSAS")
    assert mdp.stage_dependent and (mdp.horizon, mdp.states) == (4, 3) and not from_arrays().stage_dependent
    assert ej.solve(mdp).values[0] == close(optimum(STAGED_P, STAGED_R, 4))
    assert mdp.to_arrays()[0] == close(STAGED_P) and mdp.to_arrays()[1] == close(STAGED_R)
    assert mdp.outcomes.layer(1)[0].probability[:3] == close([0.1, 0.2, 0.7])


@pytest.mark.parametrize(("chance", "pay"), [(0.9, 50), (0, 0), (np.nan, -np.inf), (-1, np.nan)])
def test_a_mask_hides_whatever_the_arrays_hold(chance, pay):
    mdp = from_arrays(np.where(ALLOWED[..., None], P, chance), np.where(ALLOWED, R - 1, pay), available=ALLOWED)
    solution = ej.solve(mdp)
    assert solution.values[0] == close(optimum(P, R - 1, 4, available=ALLOWED)) and mdp.reward_range == (-1, -0.4)
    assert ALLOWED[np.arange(3), solution.policy].all() and mdp.to_arrays()[0] == close(P * ALLOWED[..., None])


def test_rounded_rows_are_normalised_within_the_tolerance():
    moves = P.copy()
    moves[0, 1], moves[2, 0] = [0.167, 0.167, 0.667], [0.33, 0.33, 0.33]
    assert value(from_arrays(moves, tolerance=0.02)) == close(optimum(moves / moves.sum(2, keepdims=True), R, 4)[0])
    with refused(r"transitions\[2, 0\] sums to 0.99, .* tolerance"):
        from_arrays(moves, tolerance=0.005)


@pytest.mark.parametrize("filler", [np.nan, -np.inf, 9])
def test_dust_and_the_reward_of_an_impossible_move_change_nothing(filler):
    dusty = from_arrays(np.where(P > 0, P, 1 - 0.9 - 0.1), np.where(P > 0, R[..., None], filler))
    assert dusty.fingerprint == from_arrays().fingerprint


def test_a_discount_gives_the_forest_values_of_pymdptoolbox():
    moves = np.zeros((3, 2, 3))
    moves[:, 0, 0], moves[np.arange(3), 0, [1, 2, 2]], moves[:, 1, 0] = 0.1, 0.9, 1
    assert ej.solve(from_arrays(moves, [[0, 0], [0, 1], [4, 2]], 3, discount=0.9)).values[0] == close(
        [2.6973, 5.9373, 9.9373]
    )


def test_a_discount_changes_the_best_action_and_values_are_as_seen_from_step_0():
    solution = ej.solve(way_out(discount=0.25, terminal_reward={0: 8}))
    assert ej.solve(way_out()).policy[:, 0].tolist() == [0, 0, 1] and solution.policy[:, 0].tolist() == [1, 1, 0]
    assert solution.values[:, 0].tolist() == [2, 2 / 4, 1 / 16 + 8 / 64, 8 / 64]


def test_an_episode_that_rests_collects_a_terminal_reward_once_and_a_terminated_one_none():
    assert value(way_out(terminal_reward=[0, 10])) == 1 + 1 + 2 + 10
    path = people.table(f"{people.HEADER},done", ["0,0,0,0.5,0,true", "0,0,0,0.5,0,false"])
    assert value(ej.MDP.from_file(path, 2, terminal_reward=[8])) == 8 / 4


def test_an_end_pays_nothing_from_then_on():
    assert (
        way_out().ends.tolist() == [False, True] and way_out(terminal_reward=[0, 1]).ends is from_arrays().ends is None
    )
    pays = np.stack([EXIT_R, EXIT_R + 1, EXIT_R])
    assert from_arrays(np.stack([EXIT_P] * 3), pays, 3, layout="HSAS").ends[:, 1].tolist() == [False, False, True]


def test_a_constant_in_every_reward_or_terminal_reward_does_not_change_the_key_of_the_noise():
    base = from_arrays(discount=0.9, terminal_reward=[0, 1, 3], reward_range=(0, 1))
    shifted = from_arrays(R=R + 10, discount=0.9, terminal_reward=[-7, -6, -4], reward_range=(10, 11))
    assert base.instance_key.tolist() == shifted.instance_key.tolist() and base.fingerprint != shifted.fingerprint
    assert from_arrays(terminal_reward=[5, 5, 5]).instance_key.tolist() == from_arrays().instance_key.tolist()


def test_hardness_leaves_out_what_is_unavailable():
    hard = ej.hardness(way_out(available=[[1, 0], [1, 1]], start=0))
    assert (hard.max_gap, hard.min_gap, hard.max_return) == (0, math.inf, 3)
    assert hard.gaps[0].tolist() == [[0, math.inf], [0, 0]] and np.isnan(hard.reachable.gaps[:, 1]).all()


def test_gaussian_noise_adds_its_variance_and_unbounds_the_return():
    hard = ej.hardness(way_out(reward_noise="gaussian", reward_sd=0.5))
    assert (hard.q_star, hard.max_return, hard.deterministic) == (0.25, math.inf, False)
    assert hard.terms([0, 1])["return"].tolist() == [0, math.inf]


def test_the_terms_of_a_stage_dependent_model_count_every_step():
    terms = ej.hardness(from_arrays(STAGED_P, STAGED_R, layout="HSAS")).terms(100)
    assert terms["worst_case"] == close(math.sqrt(4**3 * 3 * 2 * 100))


def test_the_summary_says_what_is_unavailable_and_what_ends():
    summary = repr(way_out(available=[[1, 1], [1, 0]], state_names=["in", "out"]))
    assert "1 of 4 pairs unavailable; ends in state out" in summary


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"P": P * ALLOWED[..., None]}, r"transitions\[0, 1\] sums to 0, .* available"),
        ({"R": np.where(ALLOWED, R, -np.inf)}, r"rewards\[0, 1\] is -inf; .* available"),
        ({"P": np.where(P > 0, P, -1e-6)}, r"transitions\[0, 0, 2\] is -1e-06"),
        ({"P": P.transpose(0, 2, 1)}, "pass layout='SSA'"),
        ({"P": P.transpose(0, 2, 1) / 2, "layout": "SSA"}, r"transitions\[0, :, 0\] sums to 0.5"),
        ({"P": STAGED_P}, "pass layout='HSAS'"),
        ({"P": STAGED_P, "layout": "HSAS", "horizon": 5}, "horizon is 5, but the model has 4 steps"),
        ({"horizon": None}, "sets no horizon"),
        ({"available": ALLOWED.T}, r"available has shape \(2, 3\)"),
        ({"available": ALLOWED * 2}, r"available\[0, 0\] is 2"),
        ({"available": ALLOWED & [True, False]}, r"available\[2\] leaves that state no action"),
        ({"available": [ALLOWED] * 3}, "horizon is 4, but the model has 3 steps"),
        ({"discount": 1.1}, "discount is 1.1"),
        ({"tolerance": 1}, "tolerance is 1"),
        ({"terminal_reward": [1, 2]}, r"terminal_reward has shape \(2,\)"),
        ({"terminal_reward": [0, 0, np.nan]}, r"terminal_reward\[2\] is nan"),
        ({"known_end": True}, "no state ends the episode"),
        ({"reward_noise": "gaussian"}, "reward_sd=0.1"),
        ({"reward_sd": 0.1}, "pass reward_noise='gaussian'"),
        ({"discont": 0.9}, "did you mean 'discount'"),
        ({"R": np.ma.masked_array(R, ~ALLOWED)}, "masked"),
        ({"P": list(np.ma.masked_equal(P, 0.5))}, "masked"),
        ({"available": np.ma.masked_array(ALLOWED, ~ALLOWED)}, "masked"),
        ({"start": np.ma.masked}, "masked"),
        ({"R": R * 0 + 1e8 + 9, "reward_range": (1e8, 1e8 + 1)}, r"outside reward_range \(100000000, 100000001\)"),
    ],
)
def test_a_bad_option_is_refused_by_name(options, message):
    with refused(message):
        from_arrays(**options)

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given

import euler_jax as ej
from euler_jax.mdp import outcomes
from tests.mdp.strategies import quick, tables

# pymdptoolbox's forest, in its layout: wait or cut.
FOREST_P = np.array([[[0.1, 0.9, 0], [0.1, 0, 0.9], [0.1, 0, 0.9]], [[1, 0, 0], [1, 0, 0], [1, 0, 0]]])
FOREST_R = np.array([[0, 0], [0, 1], [4, 2]])
P, R = FOREST_P.transpose(1, 0, 2), FOREST_R / 4


def build(P=P, R=R, horizon=3, **options):
    return ej.MDP.from_arrays(P, R, horizon, **options)


def changed(array, index, value):
    array = array.astype(float)
    array[index] = value
    return array


def test_the_forest_has_the_values_worked_by_hand():
    solution = ej.solve(build(FOREST_P, FOREST_R, layout="ASS", reward_range=None))
    np.testing.assert_allclose(solution.values, [[3.33, 6.93, 10.93], [0.9, 3.6, 7.6], [0, 1, 4], [0, 0, 0]])
    assert solution.policy.tolist() == [[0, 0, 0], [0, 0, 0], [0, 1, 0]]


@quick
@given(tables())
def test_dense_sparse_and_file_forms_are_one_model(tmp_path_factory, table):
    P, R, options = table
    states, folder = len(P), tmp_path_factory.mktemp("forms")
    dense = build(P, R, layout="SAS", **options)
    by_action = P.transpose(1, 0, 2), R.transpose(1, 0, 2)
    forms = [
        build(*by_action, layout="ASS", **options),
        build(P.transpose(0, 2, 1), R.transpose(0, 2, 1), layout="SSA", **options),
        build(sp.coo_array(P), sp.coo_array(R), layout="SAS", **options),
        build(sp.csr_matrix(P.reshape(-1, states)), sp.csc_array(R.reshape(-1, states)), layout="SAS", **options),
        build(sp.csr_array(P.reshape(-1, states)), R, layout="SAS", **options),
        build(*([sp.lil_array(each) for each in array] for array in by_action), **options),
        build(sp.vstack([sp.csr_array(each) for each in by_action[0]]), by_action[1], layout="ASS", **options),
    ]
    for name in ("model.csv", "model.tsv", "model.npz"):
        dense.to_file(folder / name)
        forms.append(ej.MDP.from_file(folder / name))
    assert {form.fingerprint for form in forms} == {dense.fingerprint}
    np.testing.assert_allclose(dense.to_arrays()[0], P)
    np.testing.assert_allclose(dense.to_arrays()[1], (P * R).sum(axis=-1), atol=1e-14)


def test_a_stacked_sparse_matrix_needs_its_layout():
    stacked = sp.vstack([sp.csr_array(each) for each in FOREST_P])
    with pytest.raises(ej.InputError, match=r"layout='SAS' if row s \* A \+ a .* layout='ASS' if it stacks"):
        build(stacked)
    assert build(stacked, layout="ASS").fingerprint == build().fingerprint


def test_as_many_states_as_actions_need_a_layout():
    """A forest of two ages, as [A, S, S]. Waiting twice from the young state earns 0.9 * 4."""
    forest, pays = np.array([[[0.1, 0.9], [0.1, 0.9]], [[1, 0], [1, 0]]]), [[0, 0], [4, 2]]
    with pytest.raises(ej.InputError, match=r"layout='ASS' if its axes are \[action, state, next state\]$"):
        build(forest, pays, reward_range=None)
    with pytest.raises(ej.InputError, match=r"pass layout='SSA' if its axes are \[state, next state, action\]$"):
        build(forest.transpose(1, 2, 0), pays, reward_range=None)
    with pytest.raises(ej.InputError, match="several layouts"):
        ej.MDPBatch.from_arrays([np.full((2, 2, 2), 0.5), forest], np.zeros((2, 2)), 2)
    assert ej.solve(build(forest, pays, 2, reward_range=None, layout="ASS")).start_value == pytest.approx(3.6)


def test_no_layout_is_needed_where_only_the_default_is_valid_or_all_agree():
    stay_or_swap = np.eye(2)[[[0, 1], [1, 0]]]
    assert ej.solve(build(stay_or_swap, [0, 1])).start_value == 2
    one_way = np.array([[[0, 1], [0, 0]], [[0.25, 0.75], [0, 1]]])
    assert ej.solve(build(one_way, [0, 1], available=[[1, 0], [1, 1]])).start_value == 2
    by_transition = np.broadcast_to(R[..., None], P.shape)
    assert build(sp.csr_array(P.reshape(6, 3)), by_transition).fingerprint == build().fingerprint


def test_integers_by_pair_are_next_states():
    following = np.array([[1, 0], [2, 0], [2, 1]])
    expected = build(np.eye(3)[following]).fingerprint
    assert build(following).fingerprint == build(following.astype(float), layout="SA").fingerprint == expected
    masked = build([[1, 99], [2, 0], [2, 1]], available=[[1, 0], [1, 1], [1, 1]])
    assert masked.to_arrays()[0][0].tolist() == [[0, 1, 0], [0, 0, 0]]


def test_a_default_start_that_leads_nowhere_is_refused_in_any_member_of_a_batch():
    with pytest.raises(ej.InputError, match="member 1 of the batch: no start was given"):
        ej.MDPBatch.from_arrays([P, np.eye(3)[[[0, 0], [0, 2], [1, 2]]]], [R, R], 3)


def test_rewards_by_state_by_pair_and_by_transition_agree():
    pays = np.array([0.25, 0, 1])
    forms = (
        pays,
        np.tile(pays[:, None], 2),
        sp.csr_array(np.tile(pays[:, None], 2)),
        np.tile(pays[:, None, None], (2, 3)),
    )
    assert len({build(R=form).fingerprint for form in forms}) == 1


def test_an_object_array_of_sparse_matrices_is_read_as_a_list():
    held = np.empty(2, object)
    held[:] = [sp.csr_matrix(each) for each in FOREST_P]
    assert build(held).fingerprint == build().fingerprint


def test_repeated_sparse_entries_add_up_and_the_input_is_left_alone():
    matrix = sp.coo_array(([0.5, 0.5, 0.0, 1.0], ([0, 0, 0, 1], [1, 1, 0, 1])), shape=(2, 2))
    mdp = build(matrix, sp.csr_array((2, 1)))
    assert mdp.to_arrays()[0].tolist() == [[[0, 1]], [[0, 1]]] and mdp.outcomes.widest == 1 and matrix.nnz == 4


def test_a_sparse_model_of_100_000_states_is_never_dense():
    states = 100_000
    moves = [sp.eye_array(states), sp.eye_array(states, k=1) + sp.eye_array(states, k=1 - states)]
    pays = [sp.csr_array((states, states)), sp.coo_array(([1.0], ([9], [10])), shape=(states, states))]
    tracemalloc.start()
    try:
        mdp = build(moves, pays, horizon=10)
        values, reach = ej.solve(mdp).values, ej.hardness(mdp).reachable.max_return
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.flatnonzero(values[0]).tolist() == list(range(10)) and reach == 1 and peak < 100e6


def test_float32_rows_are_accepted_and_normalised():
    np.testing.assert_allclose(build(P.astype(np.float32)).to_arrays()[0].sum(axis=-1), 1, rtol=1e-15)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 0, 0]),
        ({"start": np.int32(2)}, [0, 0, 1]),
        ({"start": np.array(1)}, [0, 1, 0]),
        ({"start": [0.5, 0, 0.5]}, [0.5, 0, 0.5]),
        ({"start": "old"}, [0, 0, 1]),
        ({"start": {"young": 0.25, 1: 0.75}}, [0.25, 0.75, 0]),
        ({"start_sequence": [2, 0, 2, 2]}, [0.25, 0, 0.75]),
        ({"start_sequence": ["old", "young"]}, [0.5, 0, 0.5]),
    ],
)
def test_each_form_of_start_gives_its_distribution(options, expected):
    assert build(state_names=["young", "grown", "old"], **options).start.tolist() == expected


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [([0.2, 0.3, 0.4], (0, 1)), ([-3, 0, 2], (-3, 2)), ([2, 3, 7], (2, 7)), ([-1] * 3, (-1, 0))],
)
def test_a_range_read_from_the_rewards_is_the_unit_interval_or_their_own(rewards, expected):
    assert build(R=rewards, reward_range=None).reward_range == expected


def test_the_fingerprint_follows_every_setting_but_names():
    others = (
        {"horizon": 4},
        {"start": 1},
        {"start_sequence": [0]},
        {"reward_noise": "bernoulli"},
        {"reward_range": (0, 2)},
    )
    assert len({build(**options).fingerprint for options in ({}, *others)}) == 6
    assert build(name="forest", action_names=["wait", "cut"]).fingerprint == build().fingerprint


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"P": changed(P, (2, 1, 0), 0.9)}, r"transitions\[2, 1\] sums to 0.9, not 1"),
        ({"P": changed(FOREST_P, (1, 2, 0), 0.9), "layout": "ASS"}, r"transitions\[1, 2\] sums to 0.9"),
        ({"P": changed(P, (1, 0, 1), -0.1)}, r"transitions\[1, 0, 1\] is -0.1"),
        ({"P": sp.coo_array(changed(P, (1, 0, 1), np.nan))}, r"transitions\[1, 0, 1\] is nan"),
        ({"P": FOREST_P}, r"looks like \[A, S, S\]; pass layout='ASS'"),
        ({"layout": "ASS"}, r"looks like \[S, A, S\]"),
        ({"P": np.stack([P] * 4)}, "steps of one model, pass layout='HSAS', .* models, use MDPBatch.from_arrays"),
        ({"P": [[1, 0], [3, 0], [2, 1]]}, r"transitions\[1, 0\] is 3; a next state must be .* from 0 to 2, or -1"),
        ({"P": [[1, 0], [0, 1], [0, 1]]}, "may hold next states or probabilities"),
        ({"P": np.eye(3)[[[0, 0], [0, 2], [1, 2]]]}, "no start was given"),
        ({"layout": "rows"}, "unknown layout"),
        ({"P": P[0]}, r"shape \(2, 3\)"),
        ({"P": sp.csr_array((7, 3))}, r"shape \(7, 3\)"),
        ({"P": [sp.eye_array(3), sp.eye_array(2)]}, r"transitions\[1\] has shape \(2, 2\)"),
        ({"P": [[[1, 0], [1]]]}, "rows of equal length"),
        ({"P": sp.coo_array((10**9, 10**9))}, "the limit is 50,000,000"),
        ({"R": R.T}, r"rewards has shape \(2, 3\)"),
        ({"R": changed(R, (0, 1), np.inf)}, r"rewards\[0, 1\] is inf"),
        ({"R": FOREST_R}, r"rewards\[2, 0\] is 4; .* pass a reward_range"),
        ({"R": FOREST_R, "action_names": ["wait", "cut"]}, "state 2, action 'wait' is 4"),
        ({"reward_range": (1, 0)}, "low < high"),
        ({"reward_noise": "cauchy"}, "unknown reward_noise"),
        ({"horizon": 0}, "horizon is 0"),
        ({"start": 3}, "start is 3; .* from 0 to 2"),
        ({"start": [0, 1]}, "use start_sequence"),
        ({"start": [0.5, 0.1, 0.1]}, "start sums to 0.7"),
        ({"start": {}}, "start sums to 0"),
        ({"start": "d", "state_names": list("abc")}, "'d', which names no state; choose from a, b, c"),
        ({"start": 0, "start_sequence": [0]}, "only one"),
        ({"start_sequence": [0, 3]}, r"start_sequence\[1\] is 3"),
        ({"state_names": ["a", "b"]}, "a list of 3 names"),
        ({"state_names": ["a", "b", "a"]}, "'a' more than once"),
        ({"action_names": ["a", " b"]}, r"action_names\[1\] is ' b'"),
    ],
)
def test_bad_input_is_refused_by_name(options, message):
    with pytest.raises(ej.InputError, match=message):
        build(**options)


def test_a_model_past_the_limit_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(outcomes, "MOST_OUTCOMES", 8)
    with pytest.raises(ej.InputError, match="has 9 outcomes and the limit is 8"):
        build()

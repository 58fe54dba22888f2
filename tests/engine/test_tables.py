"""The layout of the arrays that the engine reads."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import euler_jax as ej
from euler_jax.engine.noise import CERTAIN
from euler_jax.engine.shapes import Shape, by_shape
from euler_jax.engine.tables import tabulate, value_units
from euler_jax.mdp import stack

P, R = ej.envs.river_swim(3).to_arrays()
STATES = 40


def ring(*dense_rows):
    """Return the transitions of a ring, in which these pairs lead to every state."""
    moves = np.stack([np.roll(np.eye(STATES), shift, axis=1) for shift in (1, 0)], axis=1)
    for pair in dense_rows:
        moves[pair] = np.arange(1, STATES + 1) / (STATES * (STATES + 1) / 2)
    return moves


def ring_model(moves, **options):
    rewards = np.random.default_rng(0).random(moves.shape)
    return ej.MDP.from_arrays(moves, rewards, 2, layout="HSAS"[-moves.ndim :], **options), rewards


@pytest.mark.parametrize(
    "moves", [ring((5, 1)), np.stack([ring((0, 0)), ring((39, 1))])], ids=["stationary", "by step"]
)
def test_the_rows_of_a_ragged_model_hold_each_pairs_outcomes(moves):
    mdp, rewards = ring_model(moves)
    shape, (tables, _) = Shape.of(mdp), tabulate(mdp, np.float64)
    assert shape.rows and tables.successor.shape[-3:] == shape.lists
    assert shape.entries <= 2 * (moves > 0).sum(axis=-1).reshape(-1, 2 * STATES).max(axis=0).sum()
    assert_array_equal(
        tables.row_pair[: tables.row_count.sum()], np.arange(2 * STATES).repeat(tables.row_count.ravel())
    )
    assert (tables.row_pair[tables.row_count.sum() :] == 2 * STATES - 1).all()
    assert tables.row_count.max() * shape.outcomes <= shape.widest
    for *step, state, action in np.ndindex(moves.shape[:-1]):
        first = tables.first_row[state, action]
        own = (*step, slice(first, first + tables.row_count[state, action]))
        successor, probability, threshold, reward = (table[own].ravel() for table in tables[:4])
        assert_allclose(np.bincount(successor, probability, STATES), moves[*step, state, action])
        assert_allclose(threshold, CERTAIN * probability.cumsum(), atol=0.51, rtol=0)
        assert_array_equal(reward[probability > 0], rewards[*step, state, action, successor[probability > 0]])
    assert tables.probability.sum() == pytest.approx(moves.sum())


def test_lists_of_like_length_are_padded():
    assert Shape.of(ej.envs.garnet(20, 2, 17))[:3] == (20, 2, 24) and not Shape.of(ej.envs.garnet(20, 2, 17)).rows


def test_a_discount_and_a_terminal_reward_are_tabulated_by_hand():
    """Each state stays put. In rescaled units they pay 1/2 and 1 at each step, and 0 and 4 at the end."""
    options = {"start": 0, "reward_range": (2, 4), "discount": 0.5, "terminal_reward": [10, 18]}
    mdp = ej.MDP.from_arrays(np.eye(2)[:, None], [3, 4], 2, **options)
    tables, start_value = tabulate(mdp, np.float32, [0.5], stop_at=1)
    assert (Shape.of(mdp).stage_dependent, Shape.of(mdp).ceiling, start_value) == (False, 3, 3 + 3 / 2 + 10 / 4)
    assert tables.terminal_value.tolist() == [0, 4] and tables.weight.tolist() == [1, 0.5]
    assert tables.value_range.tolist() == [2.5, 3] and tables.optimal.tolist() == [[0.75, 2.5], [0.5, 3]]
    assert (tables.discount, tables.stop_at, tables.epsilons.tolist()) == (0.5, 0.5, [0.25])
    assert_array_equal(value_units(mdp), [[2, 1], [2 + 1 + 2.5, 1 + 2.5]])


def test_a_constant_terminal_reward_gives_the_tables_of_the_plain_model():
    plain, plain_value = tabulate(ej.MDP.from_arrays(P, R, 5), np.float32)
    shifted, value = tabulate(ej.MDP.from_arrays(P, R, 5, terminal_reward=[7] * 3), np.float32)
    jax.tree.map(assert_array_equal, plain, shifted)
    assert value == pytest.approx(plain_value + 7)


def test_bounds_are_checked_where_a_policy_can_go_or_everywhere():
    mdp = ej.MDP.from_arrays(P, R, 5, available=[[[1, 0]] * 3] + [[[1, 1]] * 3] * 4)
    assert tabulate(mdp, np.float32)[0].reachable.tolist() == [[1, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 1], [1, 1, 1]]
    assert tabulate(ej.MDP.from_arrays(P, R, 5), np.float32)[0].reachable.sum(axis=1).tolist() == [1, 2, 3, 3, 3]
    assert tabulate(mdp, np.float32, check_bounds="everywhere")[0].reachable.all()


def test_a_terminal_penalty_that_drowns_the_rewards_is_refused():
    mdp = ej.MDP.from_arrays(P, R, 5, terminal_reward=[0, 0, -1e9])
    for models in (mdp, ej.MDPBatch.from_models([mdp])):
        with pytest.raises(ej.InputError, match="range of terminal_reward is so wide that float32"):
            tabulate(models, np.float32)


def test_models_are_sorted_by_shape_and_each_has_the_tables_that_it_has_alone(monkeypatch):
    monkeypatch.setattr(stack, "CHUNK_ENTRIES", 50)
    sparse = ej.envs.instances("dirichlet", 12, states=4, actions=1, horizon=2, concentration=0.001)
    noisy = [
        ring_model(ring(pair), reward_noise="gaussian", reward_sd=sd)[0] for pair, sd in (((0, 0), 1), ((9, 1), 2))
    ]
    ending = ej.envs.fork().to_arrays()
    discounted = [
        ej.MDP.from_arrays(*ending, 3, discount=discount, known_end=True, start_sequence=sequence)
        for discount, sequence in ((0.5, [0, 1, 1]), (1, [0]), (0.9, [1, 0, 2, 0]))
    ]
    given = [sparse[3], noisy[0], sparse, *discounted, noisy[1], sparse[:0], sparse[:2]]
    flat = [sparse[3], noisy[0], *sparse, *discounted, noisy[1], *sparse[:2]]
    parts = by_shape(given)
    assert sorted(np.concatenate([part.indices for part in parts])) == list(range(len(flat)))
    assert len({part.shape for part in parts}) == len(parts) > 4
    assert {(1, 17), (14, 16)} <= {tuple(part.indices) for part in parts}
    for shape, indices, batch in parts:
        tables, values = tabulate(batch, np.float32, [0.1])
        for member, index in enumerate(indices):
            alone, value = tabulate(flat[index], np.float32, [0.1])
            assert (shape, batch.labels[member], values[member]) == (Shape.of(flat[index]), flat[index].label, value)
            jax.tree.map(lambda one, every, member=member: assert_array_equal(one, every[member]), alone, tables)

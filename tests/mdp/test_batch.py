"""Batches of models: a member is what it is alone, however the batch is cut into chunks."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import euler_jax as ej
from euler_jax import checks
from euler_jax.envs import random_models
from euler_jax.mdp import batch as batch_module
from euler_jax.mdp import stack

N, H, S, A = 7, 4, 3, 2
RNG = np.random.default_rng(0)
WEIGHTS = RNG.random((N, H, S, A, S)) * (RNG.random((N, H, S, A, S)) < 0.6) + np.eye(S)[0] / 100
STEPPED = WEIGHTS / WEIGHTS.sum(axis=-1, keepdims=True)
P, R = STEPPED[:, 0], RNG.random((N, S, A))
MASK = np.array([[1, 0], [1, 1], [0, 1]], bool)
ROWS = RNG.dirichlet(np.ones(S), N)
MEASURES = [
    "q_star",
    "reward_variance",
    "max_return",
    "successor_range",
    "value_range",
    "min_gap",
    "max_gap",
    "deterministic",
    "gaps",
]
CASES = {
    "plain": (P, R, {}),
    "float32": (P.astype(np.float32), R.astype(np.float32), {"reward_noise": "bernoulli"}),
    "by state": (P, R[..., 0], {"start_sequence": [2, 0, 1], "reward_noise": "gaussian", "reward_sd": 0.5}),
    "by transition": (P, P / 2, {"available": MASK, "start": {1: 0.5, 2: 0.5}}),
    "own ranges": (P, R * np.arange(N)[:, None, None] - np.arange(N)[:, None, None] // 2, {"reward_range": None}),
    "own starts": (P, R, {"start": ROWS, "terminal_reward": ROWS * (np.arange(N) % 2)[:, None], "discount": 0.9}),
    "by step": (STEPPED, STEPPED[..., 0], {"layout": "HSAS"}),
    "mask by step": (P, R, {"available": [MASK, MASK, MASK[::-1], MASK]}),
    "ASS": (P.transpose(0, 2, 1, 3), R, {"layout": "ASS"}),
    "SSA": (P.transpose(0, 1, 3, 2), P.transpose(0, 1, 3, 2), {"layout": "SSA"}),
}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    for module in (stack, batch_module):
        monkeypatch.setattr(module, "CHUNK_ENTRIES", 100)


def assert_members_are(batch, mdps):
    solution, hard = ej.solve(batch), ej.hardness(batch)
    assert batch.fingerprints == [mdp.fingerprint for mdp in mdps] == [mdp.fingerprint for mdp in batch]
    assert batch.labels == [mdp.label for mdp in mdps] and batch.recipes == [mdp.recipe for mdp in mdps]
    assert_array_equal(batch.instance_keys, [mdp.instance_key for mdp in mdps])
    for name in ("values", "start_value", "policy"):
        assert_array_equal(getattr(solution, name), [getattr(ej.solve(mdp), name) for mdp in mdps])
    alone = list(map(ej.hardness, mdps))
    for together, each in ((hard, alone), (hard.reachable, [one.reachable for one in alone])):
        for name in MEASURES:
            assert_array_equal(getattr(together, name), [getattr(one, name) for one in each])
        for name, term in together.terms([10, 1000]).items():
            assert_array_equal(term, [one.terms([10, 1000]).get(name, [np.nan] * 2) for one in each])


@pytest.mark.parametrize("case", CASES)
def test_a_member_from_arrays_has_the_results_that_it_has_alone(case, monkeypatch):
    transitions, rewards, options = CASES[case]
    rows = {key: value for key, value in options.items() if value is ROWS or key == "terminal_reward"}
    mdps = [
        ej.MDP.from_arrays(transitions[n], rewards[n], H, **options | {key: rows[key][n] for key in rows})
        for n in range(N)
    ]
    built_alone = []
    original = ej.MDP.from_arrays
    monkeypatch.setattr(ej.MDP, "from_arrays", lambda *args, **more: built_alone.append(1) or original(*args, **more))
    assert_members_are(ej.MDPBatch.from_arrays(transitions, rewards, H, **options), mdps)
    assert len(built_alone) == 1


def test_the_members_of_a_list_keep_their_own_options():
    mdps = [
        ej.MDP.from_arrays(P[0], R[0], H, discount=0.5, start_sequence=[0, 1], available=MASK),
        ej.MDP.from_arrays(P[1], R[1] - 1, H, reward_range=(-1, 1), start_sequence=[2], available=MASK[::-1]),
        ej.MDP.from_arrays(P[2] == P[2].max(axis=-1, keepdims=True), R[2], H, start_sequence=[1], available=MASK),
    ]
    assert_members_are(ej.MDPBatch.from_models(mdps), mdps)


# The fingerprints are those of the last release, which stored sweeps hold.
@pytest.mark.parametrize(
    ("name", "options", "fingerprint"),
    [
        ("garnet", {"states": 6, "actions": 3, "branching": 3, "horizon": 3}, "6cb627c4aa51"),
        ("garnet", {"states": 3, "actions": 3, "branching": 3, "rewarded": 0.5}, "31fd7c469e85"),
        ("garnet", {"states": 9, "actions": 1, "branching": 9, "horizon": 2}, "799beca13f5c"),
        ("dirichlet", {"states": 4, "concentration": 0.005, "random_start": True}, "b5a20a90c807"),
        ("deterministic", {"states": 5, "actions": 3}, "0060fa7c2810"),
        ("contextual_bandit", {"spread": 0.2, "trap": True}, "1c609380601b"),
        ("deep_sea", {"size": 4, "stochastic": True}, "437ad3b32fdd"),
    ],
)
def test_a_member_of_a_random_family_is_the_model_of_its_seed(name, options, fingerprint):
    batch = ej.envs.instances(name, 5, **options)
    assert_members_are(batch, [ej.envs.make(name, seed=seed, **options) for seed in range(5)])
    assert batch.fingerprints[3][:12] == fingerprint and len(set(batch.fingerprints)) > 3


@pytest.mark.parametrize("limits", [[1, 1, 5, 6, 7], [3, 3], [1], [2**30 + 1, 9, 2**30 + 1]])
def test_raw_words_are_converted_as_numpy_converts_them(limits):
    """The large limits make NumPy reject a draw for about half of the seeds."""
    integers, uniform = random_models._integers_then_uniforms(range(20), np.array(limits), 3)
    for seed in range(20):
        rng = np.random.default_rng(seed)
        assert integers[seed].tolist() == [rng.integers(limit) for limit in limits]
        assert_array_equal(uniform[seed], rng.random(3))


def test_a_batch_is_indexed_like_a_list_and_like_an_array():
    batch = ej.MDPBatch.from_arrays(P, R, H, name="m", state_names=["a", "b", "c"])
    prints = np.array(batch.fingerprints)
    assert (len(batch), batch[-1].label, batch[2].state_names) == (N, "m[6]", ("a", "b", "c"))
    for index in (slice(2, 5), slice(None, None, -2), slice(3, 3), [5, 0, 0, -1], R[:, 0, 0] > 0.5):
        assert batch[index].fingerprints == prints[index].tolist()
    assert batch[3] in batch and batch[3] not in batch[4:] and batch.index(batch[3]) == 3
    assert [mdp.label for mdp in [batch[6]] + batch[:1] + batch[2:3]] == ["m[6]", "m[0]", "m[2]"]  # noqa: RUF005
    assert pickle.loads(pickle.dumps(batch[1:])).fingerprints == batch.fingerprints[1:]
    with pytest.raises(IndexError):
        batch[N]
    with pytest.raises(ej.InputError, match="empty batch"):
        ej.solve(batch[:0])


def test_a_batch_does_not_change_with_the_arrays_that_it_was_built_from():
    transitions, start = P.copy(), ROWS.copy()
    batch = ej.MDPBatch.from_arrays(transitions, R, H, start=start)
    before = ej.solve(batch).start_value
    transitions[:] = start[:] = 0
    assert_array_equal(ej.solve(batch).start_value, before)


def spoilt(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


ENDING = spoilt(P, (slice(None), 2), [0, 0, 1])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"P": spoilt(P, (5, 1, 0), [0.5, 0.4, 0])}, r"member 5 of the batch: transitions\[1, 0\] sums to 0.9"),
        ({"P": spoilt(P, (0, 1, 0), 0)}, r"member 0 of the batch: transitions\[1, 0\] sums to 0"),
        ({"P": spoilt(P, (6, 0, 0, 0), np.nan)}, r"member 6 of the batch: transitions\[0, 0, 0\] is nan"),
        ({"R": spoilt(R, (4, 2, 1), 1.5)}, r"member 4 of the batch: rewards\[2, 1\] is 1.5"),
        ({"R": spoilt(R, (3, 2, 1), np.inf), "reward_range": None}, r"member 3 of the batch: rewards\[2, 1\] is inf"),
        ({"start": spoilt(ROWS, 2, 0.5)}, "member 2 of the batch: start sums to 1.5"),
        ({"start": spoilt(ROWS, 2, [-1, 1, 0])}, r"member 2 of the batch: start\[0\] is -1"),
        ({"terminal_reward": spoilt(ROWS, (1, 0), np.nan)}, r"member 1 of the batch: terminal_reward\[0\] is nan"),
        ({"P": ENDING, "R": spoilt(R, (slice(3), 2), 0), "known_end": True}, "member 3 of the batch: known_end"),
        ({"start": ROWS[1:]}, r"start has shape \(6, 3\)"),
        ({"P": P[0]}, r"P has shape \(3, 2, 3\); it must be \[N, S, A, S\]"),
        ({"R": R[0]}, r"R has shape \(3, 2\); .* N = 7"),
        ({"P": [scipy.sparse.eye_array(S)] * N}, "P is sparse"),
        ({"available": [MASK] * N}, "a mask for each member"),
        ({"R": np.ma.masked_greater(R, 0.5)}, "masked"),
        ({"discont": 0.5}, "did you mean 'discount'"),
    ],
)
def test_a_bad_batch_is_refused_with_the_index_of_the_member(changes, message):
    with pytest.raises(ej.InputError, match=message):
        ej.MDPBatch.from_arrays(**{"P": P, "R": R, "horizon": H} | changes)


def test_unlike_models_are_not_joined():
    with pytest.raises(ej.InputError, match=r"mdps\[1\] has horizon = 9 and mdps\[0\] has 8"):
        ej.MDPBatch.from_models([ej.envs.fork(), ej.envs.fork(horizon=9)])


def test_a_batch_that_cannot_fit_is_refused_before_it_is_built(monkeypatch):
    monkeypatch.setattr(checks, "free_bytes", lambda: 10**6)
    monkeypatch.setattr(batch_module, "concatenate", None)
    with pytest.raises(ej.InputError, match="a batch of 7,000 such models needs"):
        ej.MDPBatch.from_arrays(P.repeat(1000, axis=0), R.repeat(1000, axis=0), H)
    with pytest.raises(ej.InputError, match="a batch of 1,000 such models needs"):
        ej.envs.instances("garnet", 1000)

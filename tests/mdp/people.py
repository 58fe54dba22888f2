"""Small models as people hold them, and their values by plain backward induction."""

from pathlib import Path

import numpy as np
import pytest

import euler_jax as ej

HEADER = "state,action,next_state,probability,reward"
OVEN = [
    ("hot", "bake", "hot", 0.75, 3),
    ("hot", "bake", "cold", 0.25, 1),
    ("hot", "stoke", "hot", 1, -1),
    ("cold", "bake", "cold", 1, 0.5),
    ("cold", "stoke", "hot", 0.5, -1),
    ("cold", "stoke", "cold", 0.5, -2),
]
P = np.array([[[5, 5, 0], [1, 2, 7]], [[0, 4, 6], [10, 0, 0]], [[3, 0, 7], [0, 9, 1]]]) / 10
R = np.array([[0.4, 0.1], [0.0, 0.3], [0.9, 0.6]])
STAGED_P, STAGED_R = np.stack([P, P[:, ::-1], P[::-1], P[..., ::-1]]), np.stack([R, 1 - R, R[::-1], R / 2])
ALLOWED = np.array([[True, False], [True, True], [False, True]])


def optimum(P, R, horizon, discount=1.0, available=True, last=0.0):
    """V* of each state at the first step. P, R and the mask may have a leading axis of steps."""
    shape = (horizon, *P.shape[-3:-1])
    P, R, available = np.broadcast_to(P, (*shape, shape[1])), *(np.broadcast_to(each, shape) for each in (R, available))
    values = np.zeros(shape[1]) + last
    for step in reversed(range(horizon)):
        values = np.where(available[step], R[step] + discount * P[step] @ values, -np.inf).max(axis=1)
    return values


def table_optimum(rows, horizon, start):
    """V* of rows (any step, state, action, next state, probability, reward). A state without rows is worth 0."""
    values = {}
    for now in reversed(range(horizon)):
        worth = {}
        for *step, state, action, successor, chance, pay in rows:
            if step in ([], [now]):
                choices = worth.setdefault(state, {})
                choices[action] = choices.get(action, 0) + chance * (pay + values.get(successor, 0))
        values = {state: max(choices.values()) for state, choices in worth.items()}
    return values.get(start, 0)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    """Short file names keep the name of a test out of the messages that it searches."""
    monkeypatch.chdir(tmp_path)


def table(header, rows, name="m.csv"):
    lines = [header, *(row if isinstance(row, str) else ",".join(map(str, row)) for row in rows)]
    Path(name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return name


def archive(**arrays):
    np.savez("m.npz", **arrays)
    return "m.npz"


def from_arrays(P=P, R=R, horizon=4, **options):
    return ej.MDP.from_arrays(P, R, horizon, **{"reward_range": None} | options)


def value(mdp):
    return ej.solve(mdp).start_value


def close(expected):
    return pytest.approx(expected, rel=1e-9, abs=1e-9)


def refused(message):
    return pytest.raises(ej.InputError, match=message)

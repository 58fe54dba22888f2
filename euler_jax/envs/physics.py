"""Stand-ins for the mountain car and pinball domains of section 6.2 of the paper.

Each cuts a continuous system into cells. A pair's outcomes are where evenly spaced points of the cell end up.
"""

import numpy as np
from jaxtyping import Float, Int

from euler_jax import checks
from euler_jax.envs.catalogue import family
from euler_jax.envs.maps import GOAL, START, WALL, read_map
from euler_jax.envs.parts import tabled
from euler_jax.mdp import MDP
from euler_jax.mdp.model import assemble
from euler_jax.mdp.outcomes import Outcomes, check_size

_TRACK, _SPEEDS = (-1.2, 0.5), (-0.07, 0.07)
_CAR_POINTS = 5
_TABLE = """
    ............
    .S....##....
    ......##....
    ..##......#.
    ..###.....#.
    .......##...
    ......###...
    ##..........
    ....##....##
    ....##......
    ..........G.
    ........#...
"""
_THRUSTS = {"left": (0, -1), "right": (0, 1), "up": (-1, 0), "down": (1, 0), "coast": (0, 0)}
_BALL_POINTS, _BALL_SUBSTEPS, _DRAG = 2, 4, 0.95


@family
def mountain_car(positions: int = 15, velocities: int = 10, horizon: int = 100, *, hold: int = 5) -> MDP:
    """A stand-in for mountain car: rock out of the valley to a goal that pays 1 for ever.

    The dynamics are those of Sutton and Barto (1998), with each action held for `hold` of their steps. State
    position * `velocities` + velocity is a cell, and the last is the goal. The car starts at rest at -0.5.
    """
    bins = checks.whole("positions", positions, least=2), checks.whole("velocities", velocities, least=2)
    goal, hold = bins[0] * bins[1], checks.whole("hold", hold, most=100)
    check_size(3 * (goal + 1) * _CAR_POINTS**2)
    along, fast = _points(np.argwhere(np.ones(bins)), _CAR_POINTS)
    position, velocity = np.interp(along, (0, bins[0]), _TRACK), np.interp(fast, (0, bins[1]), _SPEEDS)
    push, arrived = np.array([[-1], [0], [1]]), np.False_
    for _ in range(hold):
        velocity = np.clip(velocity + 0.001 * push - 0.0025 * np.cos(3 * position), *_SPEEDS)
        position = np.maximum(position + velocity, _TRACK[0])
        velocity = np.where(position == _TRACK[0], np.maximum(velocity, 0), velocity)
        arrived = arrived | (position >= _TRACK[1])

    def cell(position: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        return _bin(position, _TRACK, bins[0]) * bins[1] + _bin(velocity, _SPEEDS, bins[1])

    return assemble(
        _towards_goal(np.where(arrived, goal, cell(position, velocity))),
        horizon=horizon,
        start=cell(np.array(-0.5), np.array(0.0)),
        action_names=("reverse", "coast", "forward"),
    )


@family
def pinball(velocities: int = 4, horizon: int = 100, *, thrust: float = 0.5) -> MDP:
    """A coarse stand-in for pinball: steer a bouncing ball among blocks to a goal that pays 1 for ever.

    The table has 12 by 12 squares. Each component of the velocity, from -1 to 1 square a step, is cut into
    `velocities` cells, and an action changes one by `thrust`. The ball keeps 95% of its speed at each step.
    """
    bins, thrust = checks.whole("velocities", velocities, least=2), checks.real("thrust", thrust, least=0, most=2)
    table = np.pad(read_map(_TABLE), 1, constant_values=WALL)
    squares = np.argwhere((table != WALL) & (table != GOAL))
    goal = len(squares) * bins**2
    check_size(len(_THRUSTS) * (goal + 1) * _BALL_POINTS**4)
    cells = np.hstack(
        [np.repeat(squares, bins**2, axis=0), np.tile(np.argwhere(np.ones((bins, bins))), (len(squares), 1))]
    )
    points, push = _points(cells, _BALL_POINTS), thrust * np.array(list(_THRUSTS.values())).T[:, None, :, None]
    velocity = np.clip(_DRAG * (2 * points[2:] / bins - 1) + push, -1, 1)
    position, arrived = np.broadcast_to(points[:2], velocity.shape).copy(), np.False_
    for axis in (0, 1) * _BALL_SUBSTEPS:
        ahead = position.copy()
        ahead[axis] += velocity[axis] / _BALL_SUBSTEPS
        met = table[*ahead.astype(int)]
        velocity[axis] *= np.where(met == WALL, -1, 1)
        position, arrived = np.where(met == WALL, position, ahead), arrived | (met == GOAL)
    square = np.zeros(table.shape, int)
    square[*squares.T] = np.arange(len(squares))

    def cell(position: np.ndarray, velocity: np.ndarray) -> np.ndarray:
        down, across = _bin(velocity, (-1, 1), bins)
        return (square[*position.astype(int)] * bins + down) * bins + across

    return assemble(
        _towards_goal(np.where(arrived, goal, cell(position, velocity))),
        horizon=horizon,
        start=cell(np.argwhere(table == START)[0], np.zeros(2)),
        action_names=_THRUSTS,
    )


def _points(cells: Int[np.ndarray, "cells axes"], each: int) -> Float[np.ndarray, "axes cells 1 points"]:
    """A regular lattice inside each unit cell, with `each` points along an axis."""
    inside = (np.argwhere(np.ones((each,) * cells.shape[1])) + 0.5) / each
    return cells.T[:, :, None, None] + inside.T[:, None, None]


def _bin(values: np.ndarray, ends: tuple[float, float], count: int) -> np.ndarray:
    return np.clip((values - ends[0]) / (ends[1] - ends[0]) * count, 0, count - 1).astype(int)


def _towards_goal(successor: Int[np.ndarray, "cells actions points"]) -> Outcomes:
    """Equally likely successors, and a last state that holds the agent and pays 1."""
    goal, _, points = successor.shape
    with_goal = np.pad(successor, ((0, 1), (0, 0), (0, 0)), constant_values=goal)
    return tabled(with_goal, 1 / points, (np.arange(goal + 1) == goal)[:, None, None])

"""Stand-ins for the taxi, inventory, mountain car and pinball domains of section 6.2 of the EULER paper.

The last two cut a continuous system into cells. A pair's outcomes are where evenly spaced points of its cell end up.
"""

import decimal

import numpy as np
from jaxtyping import Float, Int

from euler_jax import checks
from euler_jax.envs.catalogue import family
from euler_jax.envs.grids import GOAL, START, WALL, read_map
from euler_jax.mdp import MDP
from euler_jax.mdp.model import assemble
from euler_jax.mdp.outcomes import Outcomes, check_size, tabled

_STANDS = ((0, 0), (0, 4), (4, 0), (4, 3))
_WALL_TO_THE_EAST = {(0, 1), (1, 1), (3, 0), (4, 0), (3, 2), (4, 2)}
_ABOARD = 4
_TAXI_SHAPE = (5, 5, 5, 4)  # row, column, passenger, destination
_DELIVERED = 500
_TAXI_ACTIONS = ("south", "north", "east", "west", "pick up", "drop off")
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
def taxi(horizon: int = 200) -> MDP:
    """Build a stand-in for the taxi domain: Dietterich's (2000), with the rules and numbering of Gymnasium's Taxi.

    A step costs 1, a wrong pick-up or drop-off costs 10, and a delivery pays 20 and leads to state 500 for good.

    Args:
        horizon: H.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> ej.envs.taxi().states
        501
    """
    situations = list(np.ndindex(_TAXI_SHAPE))
    table = np.array([*(_taxi_actions(*situation) for situation in situations), [(_DELIVERED, 0)] * 6])
    waiting = np.array([passenger not in (destination, _ABOARD) for *_, passenger, destination in situations] + [False])
    outcomes = tabled(table[..., :1], 1.0, table[..., 1:])
    return assemble(
        outcomes, horizon=horizon, start=waiting / waiting.sum(), reward_range=None, action_names=_TAXI_ACTIONS
    )


def _taxi_actions(row: int, column: int, passenger: int, destination: int) -> list[tuple[int, int]]:
    """Return each action's successor and reward."""

    def state(row: int = row, column: int = column, passenger: int = passenger) -> int:
        return ((row * 5 + column) * 5 + passenger) * 4 + destination

    stand = _STANDS.index((row, column)) if (row, column) in _STANDS else None
    east = column + (column < 4 and (row, column) not in _WALL_TO_THE_EAST)
    west = column - (column > 0 and (row, column - 1) not in _WALL_TO_THE_EAST)
    drives = state(row=min(row + 1, 4)), state(row=max(row - 1, 0)), state(column=east), state(column=west)
    pick_up = drop_off = (state(), -10)
    if stand == passenger:
        pick_up = state(passenger=_ABOARD), -1
    elif stand is not None and passenger == _ABOARD:
        drop_off = (_DELIVERED, 20) if stand == destination else (state(passenger=stand), -1)
    return [*((successor, -1) for successor in drives), pick_up, drop_off]


@family
def inventory(capacity: int = 100, horizon: int = 20, *, demand: float = 20.0) -> MDP:
    """Build a stand-in for the inventory domain: fill the store or wait, and then meet a Poisson demand.

    The state is the stock, which is 0 at first. A sale earns 1, and a unit left over costs 0.05. An order costs 10, and
    0.5 for each unit. Demand that cannot be met is lost.

    Args:
        capacity: The most units that the store holds.
        horizon: H.
        demand: The mean demand at each step.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> ej.envs.inventory(capacity=30).action_names
        ('wait', 'order')
    """
    capacity = checks.whole("capacity", capacity)
    demand = checks.real("demand", demand, least=0, strict=True)
    check_size(2 * (capacity + 1) ** 2)
    stock, orders, sold = np.ogrid[: capacity + 1, :2, : capacity + 1]
    level = np.where(orders, capacity, stock)
    exactly, at_least = _poisson(demand, capacity + 1)
    left = np.maximum(level - sold, 0)
    outcomes = tabled(
        successor=left,
        probability=np.select([sold < level, sold == level], [exactly, at_least]),
        reward=sold - 10 * orders - 0.5 * (level - stock) - 0.05 * left,
    )
    return assemble(outcomes, horizon=horizon, reward_range=None, action_names=("wait", "order"))


def _poisson(mean: float, count: int) -> np.ndarray:
    """Return P(X = k) and P(X >= k) for each k below `count`, with the same bits on every processor.

    NumPy's `exp` rounds differently with AVX-512, which would give the model another fingerprint. Decimal arithmetic
    does not, and with these digits even the tail at which a float underflows survives the subtraction.
    """
    with decimal.localcontext(decimal.Context(prec=360, Emin=decimal.MIN_EMIN, traps=[])):
        rate = decimal.Decimal(mean)
        exactly, at_least = (-rate).exp(), decimal.Decimal(1)
        rows = []
        for k in range(count):
            rows.append((float(exactly), float(at_least)))
            at_least -= exactly
            exactly *= rate / (k + 1)
    return np.transpose(rows)


@family
def mountain_car(positions: int = 15, velocities: int = 10, horizon: int = 100, *, hold: int = 5) -> MDP:
    """Build a stand-in for mountain car, which must rock out of a valley to a goal that pays 1 for ever.

    The dynamics are those of Sutton and Barto (1998). State position * `velocities` + velocity is a cell, and the last
    state is the goal. The car starts at rest at -0.5.

    Args:
        positions: The number of cells along the track.
        velocities: The number of cells of velocity.
        horizon: H.
        hold: The number of their steps for which each action is held.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> ej.envs.mountain_car().states
        151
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
    """Build a coarse stand-in for pinball: steer a bouncing ball among blocks to a goal that pays 1 for ever.

    The table has 12 by 12 squares. The ball keeps 95% of its speed at each step.

    Args:
        velocities: The number of cells for each component of the velocity, which is from -1 to 1 square a step.
        horizon: H.
        thrust: By how much an action changes one component.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> ej.envs.pinball(velocities=2).actions
        5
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
    """Lay a regular lattice inside each unit cell, with `each` points along an axis."""
    inside = (np.argwhere(np.ones((each,) * cells.shape[1])) + 0.5) / each
    return cells.T[:, :, None, None] + inside.T[:, None, None]


def _bin(values: np.ndarray, ends: tuple[float, float], count: int) -> np.ndarray:
    return np.clip((values - ends[0]) / (ends[1] - ends[0]) * count, 0, count - 1).astype(int)


def _towards_goal(successor: Int[np.ndarray, "cells actions points"]) -> Outcomes:
    """Make the successors equally likely, and add a last state that holds the agent and pays 1."""
    goal, _, points = successor.shape
    with_goal = np.pad(successor, ((0, 1), (0, 0), (0, 0)), constant_values=goal)
    return tabled(with_goal, 1 / points, (np.arange(goal + 1) == goal)[:, None, None])

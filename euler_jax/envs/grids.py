"""Gridworlds: any map drawn in text, and the well-known ones."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import NDArray

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.envs.catalogue import MOST_CELLS, family
from euler_jax.mdp import MDP
from euler_jax.mdp.model import assemble
from euler_jax.mdp.names import MOVES, Grid
from euler_jax.mdp.outcomes import tabled

WALL, FREE, START, GOAL, HOLE = "#.SGH"
_KEY = "use # for a wall, . or F for a free cell, S for a start, G for a goal and H for a hole"
_STEPS = np.array(list(MOVES.values()))
_SLIPS = ("others", "sideways", "any", "neighbours")
_AT_GOAL = ("end", "stay", "continue")
_FOUR_ROOMS = """
    S....#.....
    .....#.....
    ...........
    .....#.....
    .....#.....
    #.####.....
    .....###.##
    .....#.....
    .....#.....
    ...........
    .....#.....
"""


@family
def gridworld(
    map: str | Sequence[str] = "S..#G/.#.#./.#...",
    horizon: int = 30,
    *,
    success: float = 0.85,
    slip: str = "others",
    at_goal: str = "end",
    goal_reward: float = 1.0,
    hole_reward: float | None = None,
    step_reward: float = 0.0,
) -> MDP:
    """Build a gridworld from a text map: # is a wall, . is free, S a start, G a goal and H a hole.

    States are the cells that are not walls, row by row, and then one for an episode that is over, if any can end.
    Actions are left, right, up and down. A move into a wall or off the map stays put. A cell pays when the agent acts
    in it, so a goal pays one step after it is entered.

    Args:
        map: Rows as lines, as a list, or between slashes. With several starts, each is equally likely.
        horizon: The number of steps in an episode.
        success: The probability of moving as intended.
        slip: Where the rest goes, in equal shares: the three "others", the two "sideways", "any" of the four, or the
            other free "neighbours", in which case a blocked move stays put for certain.
        at_goal: Whether the episode comes to an "end", or the agent must "stay" or may "continue", being paid again.
        goal_reward: What a goal pays.
        hole_reward: What a hole pays, by default 0. A hole ends the episode.
        step_reward: What any other cell pays.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> ej.solve(ej.envs.gridworld("S.G", horizon=3, success=1)).start_value
        1.0
    """
    cells = read_map(map)
    if hole_reward is not None and HOLE not in cells:
        raise InputError("hole_reward was given, but the map has no hole; mark one with H, or leave it out")
    if GOAL not in cells:
        raise InputError("the map has no goal; mark one or more cells with G")
    pays = {
        GOAL: checks.real("goal_reward", goal_reward),
        HOLE: 0.0 if hole_reward is None else checks.real("hole_reward", hole_reward),
        FREE: checks.real("step_reward", step_reward),
    }
    return _world(cells, horizon, success, slip, at_goal, pays)


@family
def open_grid(
    rows: int = 10, columns: int = 5, horizon: int = 100, *, success: float = 0.85, at_goal: str = "continue"
) -> MDP:
    """Build the grid of Menard et al. (2021), which has no walls, and pays 1 in the corner opposite the start.

    Slips go to the other neighbours. Their code ends the episode at the goal, as `at_goal="end"` does, but its agents
    see that last action lead back to the goal. `experiments/ucbmq_grid.py` plays it in that way.

    Args:
        rows: The height of the grid.
        columns: Its width.
        horizon: H.
        success: The probability of moving as intended.
        at_goal: As in `gridworld`.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> round(ej.solve(ej.envs.open_grid()).start_value, 4)
        84.2424
    """
    rows, columns = checks.whole("rows", rows), checks.whole("columns", columns, least=2)
    _check_cells(rows * columns)
    cells = np.full((rows, columns), FREE)
    cells[0, 0], cells[-1, -1] = START, GOAL
    return _world(cells, horizon, success, "neighbours", at_goal, {GOAL: 1})


@family
def four_rooms(horizon: int = 100, *, success: float = 2 / 3) -> MDP:
    """Build the four rooms of Sutton, Precup and Singh (1999), from the top left to the east door, which pays 1.

    Args:
        horizon: H.
        success: The probability of moving as intended.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> ej.envs.four_rooms().states
        105
    """
    cells = read_map(_FOUR_ROOMS)
    cells[6, 8] = GOAL
    return _world(cells, horizon, success, "others", "end", {GOAL: 1})


@family
def bottleneck(horizon: int = 100, *, success: float = 0.9) -> MDP:
    """Build a stand-in for the bottleneck domain: two rooms with one door, and a far corner that pays 1 for ever.

    Args:
        horizon: H.
        success: The probability of moving as intended.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> ej.envs.bottleneck().states
        221
    """
    cells = np.full((11, 21), FREE)
    cells[:, 10] = WALL
    cells[0, 0], cells[5, 10], cells[-1, -1] = START, FREE, GOAL
    return _world(cells, horizon, success, "any", "stay", {GOAL: 1})


@family
def red_herring(horizon: int = 100, *, success: float = 0.8) -> MDP:
    """Build a stand-in for the red herring domain: steps cost 1, two near exits pay 0, and the far one pays 25.

    Args:
        horizon: H.
        success: The probability of moving as intended.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> tuple(ej.envs.red_herring().reward_range)
        (-1.0, 25.0)
    """
    cells = read_map(_FOUR_ROOMS)
    cells[0, -1], cells[-1, 0], cells[-1, -1] = HOLE, HOLE, GOAL
    return _world(cells, horizon, success, "sideways", "end", {GOAL: 25, FREE: -1})


def _check_cells(count: int) -> None:
    if count > MOST_CELLS:
        raise InputError(f"the map has {count:,} cells and the limit is {MOST_CELLS:,}; use a smaller one")


def read_map(drawn: str | Sequence[str]) -> NDArray[np.str_]:
    """Read the cells [rows, columns] of a map whose rows are lines, list items, or parts between slashes."""
    if not isinstance(drawn, str):
        if not isinstance(drawn, list | tuple) or not all(isinstance(row, str) for row in drawn):
            raise InputError(f"map is {drawn!r:.60}; it must be text, such as 'S../.#G', or a list of rows")
        drawn = "\n".join(drawn)
    lines = drawn.removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}").replace("/", "\n").splitlines()
    rows = {number: line.strip() for number, line in enumerate(lines, 1) if line.strip()}
    if not any(re.search(r"\S\S", row) for row in rows.values()):  # every cell is set apart by spaces
        rows = {number: "".join(row.split()) for number, row in rows.items()}
    _check_cells(sum(map(len, rows.values())))
    for number, row in rows.items():
        if odd := re.search(r"[^#.SGHFsghf]", row):
            raise InputError(f"line {number} of the map has {odd[0]!r} in column {odd.start() + 1}; {_KEY}")
    width = len(next(iter(rows.values()), ""))
    for number, row in rows.items():
        if len(row) != width:
            raise InputError(f"line {number} of the map has {len(row)} cells and the first has {width}; even them up")
    text = "".join(rows.values()).upper().replace("F", FREE)
    if START not in text:
        raise InputError("the map has no start; mark one or more cells with S")
    return np.array(list(text)).reshape(-1, width)


def _world(
    cells: NDArray[np.str_], horizon: int, success: float, slip: str, at_goal: str, pays: dict[str, float]
) -> MDP:
    """Build the model of a map, in which `pays` gives the reward of each kind of cell."""
    places = np.argwhere(cells != WALL)
    kinds, state = cells[*places.T], np.arange(len(places))
    index = np.full(np.add(cells.shape, 2), -1)  # with a wall all round
    index[*(places + 1).T] = state
    beside = index[*(places[:, None] + 1 + _STEPS).transpose(2, 0, 1)]
    probability = _directions(beside >= 0, checks.real("success", success, least=0, most=1), slip)
    successor = np.where(beside >= 0, beside, state[:, None])
    reward = np.array([pays.get(FREE if kind == START else kind, 0.0) for kind in kinds])

    checks.choice("at_goal", at_goal, _AT_GOAL)
    ends, stays = (kinds == HOLE) | (kinds == GOAL) & (at_goal == "end"), (kinds == GOAL) & (at_goal == "stay")
    successor[ends], successor[stays] = len(places), state[stays, None]
    probability[ends | stays] = np.eye(4)
    start = (kinds == START) / np.count_nonzero(kinds == START)
    if ends.any():
        successor, probability = np.vstack([successor, [len(places)] * 4]), np.vstack([probability, [np.eye(4)]])
        reward, start = np.append(reward, 0), np.append(start, 0)
    return assemble(
        tabled(successor[:, None], probability, reward[:, None, None]),
        horizon=horizon,
        start=start,
        reward_range=None,
        action_names=MOVES,
        grid=Grid((len(cells), cells.shape[1]), places),
    )


def _directions(
    free: Bool[np.ndarray, "cells directions"], success: float, slip: str
) -> Float[np.ndarray, "cells actions directions"]:
    """Return the probability that each action moves in each direction."""
    intended = np.eye(4, dtype=bool)
    slips = {
        "others": ~intended,
        "sideways": _STEPS @ _STEPS.T == 0,
        "any": np.ones((4, 4), bool),
        "neighbours": ~intended & free[:, None, :] & free[:, :, None],
    }[checks.choice("slip", slip, _SLIPS)]
    ways = np.broadcast_to(slips, (len(free), 4, 4)).sum(axis=-1, keepdims=True)
    return np.where(ways > 0, success * intended + (1 - success) * slips / np.maximum(ways, 1), intended)

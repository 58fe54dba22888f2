"""Families in which one action is a little likelier than the rest to reach a state that pays."""

import numpy as np

from euler_jax import checks
from euler_jax.checks import InputError
from euler_jax.envs.catalogue import family
from euler_jax.mdp import MDP
from euler_jax.mdp.model import assemble
from euler_jax.mdp.outcomes import MOST_OUTCOMES, check_size, tabled
from euler_jax.mdp.settings import LONGEST_HORIZON

_MOST_ACTIONS = MOST_OUTCOMES // 10


@family
def fork(
    actions: int = 4,
    horizon: int = 8,
    *,
    chance: float = 0.5,
    gap: float = 0.1,
    reward: float = 1.0,
    keeps_paying: bool = False,
    best: int | None = None,
) -> MDP:
    """Build a model in which one random step decides the episode.

    From the start, each action reaches the good state or else the bad one, which pays nothing for ever.

    Args:
        actions: A.
        horizon: H.
        chance: The probability of reaching the good state, which sets Q*.
        gap: How much likelier the better action is to reach it.
        reward: What the good state pays.
        keeps_paying: Whether it pays at each of the H - 1 remaining steps, and not just once. This and `reward` set G.
        best: The better action, by default the last.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> round(ej.solve(ej.envs.fork(chance=0.5, gap=0.25)).start_value, 4)
        0.75
    """
    wins = _one_better(checks.whole("actions", actions, most=_MOST_ACTIONS), chance, gap, best)
    good, bad = 1, 2
    after_good = good if checks.flag("keeps_paying", keeps_paying) else bad
    outcomes = tabled(
        successor=np.array([[good, bad], [after_good, after_good], [bad, bad]])[:, None],
        probability=_coins(np.stack([wins, np.ones_like(wins), np.ones_like(wins)])),
        reward=np.array([0, checks.real("reward", reward, least=0, most=1), 0])[:, None, None],
    )
    return assemble(outcomes, horizon=horizon, state_names=("start", "good", "bad"))


@family
def single_goal(
    rooms: int = 1,
    actions: int = 4,
    horizon: int = 16,
    *,
    chance: float = 0.5,
    gap: float = 0.1,
    duration: float | None = None,
    best: int | None = None,
) -> MDP:
    """Build a model whose total reward is at most 1 (section 5 of the EULER paper), and is decided over many steps.

    The agent walks round a ring of rooms. When the walk ends it reaches the goal, which pays 1 once, or it fails, as in
    `fork`. The size of the model does not depend on the horizon.

    Args:
        rooms: The number of rooms.
        actions: A.
        horizon: H.
        chance: The probability that a walk which ends reaches the goal.
        gap: How much likelier the better action is to reach it.
        duration: The mean length of the walk, by default H. It ends with probability 1 / `duration` at each step.
        best: The better action, by default the last.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> ej.hardness(ej.envs.single_goal(horizon=100)).max_return
        1.0
    """
    rooms, actions = checks.whole("rooms", rooms), checks.whole("actions", actions)
    horizon = checks.whole("horizon", horizon, most=LONGEST_HORIZON)
    check_size(3 * (rooms + 2) * actions)
    ending = 1 / (horizon if duration is None else checks.real("duration", duration, least=1))
    wins, goal, over = _one_better(actions, chance, gap, best), rooms, rooms + 1
    successor, probability = np.full((rooms + 2, 1, 3), over), np.zeros((rooms + 2, actions, 3))
    successor[:rooms, 0, 0], successor[:rooms, 0, 2] = goal, np.roll(np.arange(rooms), -1)
    probability[:rooms, :, :2] = ending * _coins(wins)
    probability[:rooms, :, 2] = 1 - ending
    probability[rooms:, :, 0] = 1
    return assemble(tabled(successor, probability, (np.arange(rooms + 2) == goal)[:, None, None]), horizon=horizon)


@family
def two_state(
    actions: int = 2, horizon: int = 20, *, chance: float | None = None, gap: float = 0.05, best: int | None = None
) -> MDP:
    """Build the lower-bound instance of Jaksch, Ortner and Auer (2010): a state that pays 0 and one that pays 1.

    Args:
        actions: A.
        horizon: H.
        chance: The probability that an action switches state, by default min(1/3, 4/H).
        gap: How much likelier the better action is to leave state 0. The hardest gap for T steps is of order
            sqrt(chance A / T).
        best: The better action, by default the last.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> round(ej.solve(ej.envs.two_state(horizon=2, chance=0.25, gap=0.5)).start_value, 4)
        0.75
    """
    horizon = checks.whole("horizon", horizon, most=LONGEST_HORIZON)
    chance = min(1 / 3, 4 / horizon) if chance is None else chance
    rises = _one_better(checks.whole("actions", actions, most=_MOST_ACTIONS), chance, gap, best)
    switches = _coins(np.stack([rises, np.full_like(rises, chance)]))
    return assemble(tabled([[[1, 0]], [[0, 1]]], switches, [[[0]], [[1]]]), horizon=horizon)


@family
def tree(
    depth: int = 3, actions: int = 2, horizon: int | None = None, *, gap: float = 0.1, best: int | None = None
) -> MDP:
    """Build a stationary form of the lower-bound tree of Domingues, Menard, Kaufmann and Valko (2021).

    Action a leads from node j to node A j + a + 1. From a leaf, each action reaches a state that pays 1 for ever, or
    one that pays nothing, with probability 1/2.

    Args:
        depth: The number of levels.
        actions: A.
        horizon: H, by default 3 `depth`.
        gap: How much likelier the best choice is to pay. The hardest gap for K episodes is of order sqrt(A^depth / K).
        best: Which of the A^depth choices of a leaf and an action is the best, by default the last.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> round(ej.solve(ej.envs.tree(depth=3, gap=0.25)).start_value, 4)
        4.5
    """
    actions = checks.whole("actions", actions, least=2, most=_MOST_ACTIONS)
    depth = checks.whole("depth", depth, most=24)
    nodes = (actions**depth - 1) // (actions - 1)
    check_size(2 * (nodes + 2) * actions)
    inner, good, bad = nodes - actions ** (depth - 1), nodes, nodes + 1
    successor, wins = np.empty((nodes + 2, actions, 2), np.int64), np.ones((nodes + 2, actions))
    successor[:inner] = np.arange(1, nodes).reshape(inner, actions, 1)
    successor[inner:nodes], successor[good], successor[bad] = (good, bad), good, bad
    wins[inner:nodes] = _one_better(actions**depth, 0.5, gap, best).reshape(-1, actions)
    outcomes = tabled(successor, _coins(wins), (np.arange(nodes + 2) == good)[:, None, None])
    return assemble(outcomes, horizon=3 * depth if horizon is None else horizon)


@family
def hard_stage_dependent(
    states: int = 10, actions: int = 2, horizon: int = 12, gap: float = 0.1, *, best: int | None = None
) -> MDP:
    """Build the stage-dependent lower bound of Domingues, Menard, Kaufmann and Valko (2021), where timing matters too.

    In the start, action 0 waits, for at most W = floor(H / 3) steps. Any other leads to the root of a `tree` of S - 3
    nodes and d levels. From a leaf, each action reaches the good state or the bad one with probability 1/2. The good
    state pays 1 from step W + d on, so that leaving early gains nothing. Steps count from 0.

    The paper's bound takes a full tree, H >= 3 d, and for K episodes a gap of (1 - 1/X) sqrt(X / 8K). In a tree that
    is not full, the actions of a node share the children that it has.

    Args:
        states: S.
        actions: A.
        horizon: H.
        gap: How much likelier the best choice is to reach the good state.
        best: Which of the X choices of when to leave (steps 0 to W - 1), a leaf and an action is the best, by default
            the last.

    Returns:
        The model.

    Example:
        >>> import euler_jax as ej
        >>> round(ej.solve(ej.envs.hard_stage_dependent(gap=0.25)).start_value, 4)
        3.75
    """
    states = checks.whole("states", states, least=4, most=MOST_OUTCOMES)
    actions = checks.whole("actions", actions, least=2, most=_MOST_ACTIONS)
    horizon = checks.whole("horizon", horizon, least=3, most=LONGEST_HORIZON)
    check_size(2 * horizon * states * actions)
    nodes, waits = states - 3, horizon // 3
    root, good, bad = 1, states - 2, states - 1
    node = np.arange(nodes)
    level = np.searchsorted(np.cumsum(float(actions) ** np.arange(32)), node, side="right")
    depth = int(level[-1]) + 1
    if horizon <= waits + depth:
        raise InputError(f"horizon is {horizon}, which leaves no step to pay after {depth} levels; use {3 * depth}")
    children = np.clip(nodes - (actions * node + 1), 0, actions)
    inner, leaves = node[children > 0, None], node[children == 0]

    successor = np.empty((horizon, states, actions, 2), np.int64)
    successor[:, 0], successor[:, good], successor[:, bad] = root, good, bad
    successor[:waits, 0, 0] = 0
    successor[:, root + inner[:, 0]] = (root + actions * inner + 1 + np.arange(actions) % children[inner])[..., None]
    successor[:, root + leaves] = good, bad
    wins = np.ones((horizon, states, actions))
    wins[:, root + leaves] = 0.5
    arrivals = np.arange(waits)[:, None] + 1 + level[leaves]
    wins[arrivals, root + leaves] = _one_better(arrivals.size * actions, 0.5, gap, best).reshape(waits, -1, actions)
    pays = (np.arange(horizon) >= waits + depth)[:, None] & (np.arange(states) == good)
    return assemble(tabled(successor, _coins(wins), pays[..., None, None]), horizon=horizon)


def _coins(heads: np.ndarray) -> np.ndarray:
    """Add a last axis that holds each probability and its complement."""
    return np.stack([heads, 1 - heads], axis=-1)


def _one_better(count: int, chance: float, gap: float, best: int | None) -> np.ndarray:
    """Return `count` probabilities of `chance`, of which number `best` is `gap` higher.

    By default it is the last, since agents break ties towards the first action and would find that one for free.
    """
    chance = checks.real("chance", chance, least=0, most=1)
    gap = checks.real("gap", gap, least=0, most=1)
    if chance + gap > 1:
        raise InputError(f"gap is {gap:g}, which lifts the probability {chance:g} above 1; use a smaller gap")
    best = count - 1 if best is None else checks.whole("best", best, least=0, most=count - 1)
    return chance + gap * (np.arange(count) == best)

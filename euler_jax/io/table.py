"""Read a model from a table of transitions, and any second table of rewards, whatever held them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int
from numpy.typing import NDArray

from euler_jax import checks
from euler_jax.checks import InputError, located
from euler_jax.io import typos
from euler_jax.io.columns import TableOptions
from euler_jax.io.rows import Labels, Rows
from euler_jax.io.source import Moves, Source
from euler_jax.mdp import names
from euler_jax.mdp.outcomes import ROUNDING_BELOW_ZERO, check_size
from euler_jax.mdp.settings import LONGEST_HORIZON


def frame_rows(frame: Any, options: TableOptions) -> Rows:
    """Convert a DataFrame. The named levels of its index count as columns."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"the table is a {type(frame).__name__}; it must be a pandas DataFrame, or use from_file")
    frame = frame.dropna(how="all")
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    columns = [*map(frame.index.get_level_values, levels), *(frame.iloc[:, at] for at in range(frame.shape[1]))]
    position = options.assign([str(name) for name in (*levels, *frame.columns)])
    if not len(frame):
        raise InputError("the table has no rows; add one for each transition")
    cells = {role: columns[at].to_numpy() for role, at in position.items()}
    return Rows(cells, frame.index.to_numpy(), "row", options.decimal)


def read(rows: Rows, options: TableOptions, *, complete: bool = False) -> Source:
    """Read a table of transitions. If it should be `complete`, as `to_file` writes it, every pair must have rows."""
    options.columns.check_used()
    available, terminated = rows.get("available", True), rows.get("terminated", False)
    continues = available & ~terminated
    _check_cells(rows, available, continues)
    steps, step = _steps(rows)
    if steps is not None and not (present := np.bincount(step) > 0).all():
        raise InputError(
            f"step {present.argmin()} has no rows, and the last is {steps - 1}; count steps from 0, and leave none out"
        )
    for ignore_case in (True, False):  # "Low" and "low" are one name, unless each has probabilities of its own.
        states, actions = _labels(rows, continues, ignore_case)
        shape = (steps or 1, len(states.names), len(actions.names))
        check_size(math.prod(shape))
        indices = states.indices(rows.states)
        state, successor = indices[rows["state"]], indices[rows["next_state"]]
        action = actions.indices(rows.actions)[rows["action"]]
        pair = np.ravel_multi_index((step, state, action), shape)
        totals = np.bincount(pair, np.where(available, rows["probability"], 1), math.prod(shape)).reshape(shape)
        if not (states.merged or actions.merged) or totals.max() < 1.5:
            break

    def describe(layer: Any, *indices: Any) -> str:
        place = indices if steps is None else (layer, *indices)
        return names.describe_pair(states.custom_names, actions.custom_names, *map(int, place))

    def name_pair(layer: Any, *indices: Any) -> str:
        own = pair == np.ravel_multi_index((layer % shape[0], *indices), shape)
        return f"{describe(layer, *indices)} (from {rows.place(own.argmax())})"

    listed, offered = (np.bincount(each, minlength=math.prod(shape)) > 0 for each in (pair, pair[available]))
    if (mixed := ~available & offered[pair]).any():
        where = name_pair(*np.unravel_index(pair[mixed.argmax()], shape))
        raise InputError(f"{where} is marked both available and not; mark all its rows alike")
    listed, offered = listed.reshape(shape), offered.reshape(shape)
    if complete and not listed.all():
        raise InputError(
            f"it has lost the rows of {describe(*np.argwhere(~listed)[0])}, since to_file lists every pair; copy or "
            "write it again. To make a pair unavailable, keep a row for it, with false in a column named available"
        )
    if not offered[0].any():
        raise InputError("no action is available at the first step; mark some rows as available")
    if not listed.all():
        totals[~listed] = np.nan
        typos.check_states(rows, states.names, totals, state, np.where(continues, successor, -1))
        typos.check_actions(rows, actions.names, totals, action)
    moves = Moves(
        steps=steps,
        offered=offered,
        step=step,
        state=state,
        action=action,
        successor=np.where(continues, successor, 0),
        probability=np.where(available, rows["probability"], 0),
        reward=rows.get("reward", 0.0),
        terminated=terminated,
        name_pair=name_pair,
    )
    if options.rewards is not None:
        with located("rewards"):
            moves = _join_rewards(moves, rows, options.rewards, states, actions)
    return Source(moves, {"state_names": states.custom_names, "action_names": actions.custom_names})


def _check_cells(rows: Rows, available: NDArray[np.bool_], continues: NDArray[np.bool_]) -> None:
    """Refuse an empty state or action, and a probability that is out of range."""
    for role, needed, cure in (
        ("state", True, " on every row"),
        ("action", True, " on every row"),
        ("next_state", continues, ", or mark the row in a column named terminated"),
    ):
        is_blank = np.array([isinstance(cell, str) and not rows.clean(cell) for cell in rows.spellings(role)])
        if (blank := is_blank[rows[role]] & needed).any():
            raise InputError(f"{rows.place(blank.argmax())}: {role} is empty; fill it in{cure}")
    if (wrong := available & ((rows["probability"] < -ROUNDING_BELOW_ZERO) | (rows["probability"] > 1.5))).any():
        at = wrong.argmax()
        raise InputError(f"{rows.place(at)}: probability is {rows['probability'][at]:.10g}; it must be from 0 to 1")


def _steps(rows: Rows) -> tuple[int | None, Int[np.ndarray, " rows"]]:
    """Return how many steps a table describes, or None if it has no such column, and the step of each row."""
    step = rows.get("step", 0)
    if "step" not in rows:
        return None, step
    if (wrong := (step < 0) | (step >= LONGEST_HORIZON) | (step != np.floor(step))).any():
        at = wrong.argmax()
        raise InputError(
            f"{rows.place(at)}: step is {step[at]:.10g}; it must be a whole number from 0 to {LONGEST_HORIZON - 1:,}"
        )
    return int(step.max()) + 1, step.astype(np.int64)


def _labels(rows: Rows, continues: NDArray[np.bool_], ignore_case: bool) -> tuple[Labels, Labels]:
    """Order the table's states and its actions."""
    has_no_rows = np.bincount(rows["state"], minlength=len(rows.states)) == 0
    only_reached = rows["next_state"][continues & has_no_rows[rows["next_state"]]]
    own, others = ([rows.states[at] for at in pd.unique(codes).tolist()] for codes in (rows["state"], only_reached))
    states = Labels(own, others, rows.clean, ignore_case=ignore_case)
    return states, Labels(rows.actions, (), rows.clean, ignore_case=ignore_case)


def _join_rewards(moves: Moves, rows: Rows, rewards: Rows, states: Labels, actions: Labels) -> Moves:
    """Give each move of `rows` the reward whose keys match it, or else 0."""
    steps, step = _steps(rewards)
    if steps is not None and step.min() > 0 and moves.steps is None:
        raise InputError("step 0 has no rows; count steps from 0, and list a reward of 0 if it pays nothing")
    arrivals = states.including(rows.states)  # A terminated row may name a next state that is none of the model's.
    reward_keys = {} if steps is None else {"step": step}
    for role, labels in (("state", states), ("action", actions), ("next_state", arrivals)):
        if role in rewards:
            reward_keys[role] = _known_indices(rewards, role, labels)
    move_keys = {"state": moves.state, "action": moves.action}
    move_keys["next_state"] = arrivals.indices(rows.states)[rows["next_state"]]
    if steps is not None and moves.steps is None:
        moves = moves.repeated(steps)
        move_keys = {role: np.tile(column, steps) for role, column in move_keys.items()}
    move_keys["step"] = moves.step

    keys = pd.DataFrame({role: np.append(column, move_keys[role]) for role, column in reward_keys.items()})
    reward_key, move_key = np.split(keys.groupby(list(keys)).ngroup().to_numpy(), [len(rewards)])
    amount = rewards["reward"]
    by_key = np.zeros(len(keys))
    by_key[reward_key] = amount
    what = ", ".join(reward_keys)
    if (twice := ~np.isclose(by_key[reward_key], amount, rtol=0, atol=0, equal_nan=True)).any():
        first, last = twice.argmax(), np.flatnonzero(reward_key == reward_key[twice.argmax()])[-1]
        raise InputError(
            f"{rewards.place(first)} and {rewards.place(last)} have one {what} and two rewards; remove one"
        )
    if (unpaid := ~np.isin(reward_key, move_key) & np.isfinite(amount) & (amount != 0)).any():
        at = unpaid.argmax()
        raise InputError(
            f"{rewards.place(at)}: no transition has this {what}, so its reward of {amount[at]:.10g} would never "
            "be paid; remove it, or, to pay on entering a state, key the rewards by next_state"
        )
    return replace(moves, reward=by_key[move_key])


def _known_indices(rewards: Rows, role: str, labels: Labels) -> Int[np.ndarray, " rows"]:
    """Look up a column of the reward table among the labels of the transitions."""
    spellings = rewards.spellings(role)
    indices = labels.indices(spellings)[rewards[role]]
    if (unknown := indices < 0).any():
        name = rewards.clean(str(spellings[rewards[role][unknown.argmax()]]))
        near = checks.nearest(name, labels.names)
        cure = "correct it, or remove the row" if near is None else f"did you mean {near!r}?"
        raise InputError(f"{rewards.place(unknown.argmax())}: {role} {name!r} is not among the transitions; {cure}")
    return indices

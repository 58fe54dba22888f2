"""A model from a table of transitions, whatever held it."""

import math
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int
from numpy.typing import NDArray

from euler_jax.checks import InputError
from euler_jax.io import reward_table
from euler_jax.io.columns import COLUMNS, OPTIONAL, Columns, plain
from euler_jax.io.labels import Labels, Lookalikes
from euler_jax.io.moves import Moves
from euler_jax.io.rows import Rows
from euler_jax.io.source import Source
from euler_jax.mdp import names
from euler_jax.mdp.outcomes import DUST, check_size

ROLES = (*COLUMNS, *OPTIONAL)
_REMARK = re.compile(r"|unnamed\d+|index|id|notes?|comments?|remarks?|description")


class Reading(NamedTuple):
    """How to read one table.

    Attributes:
        rewards: The rows of a second table, which holds this one's rewards.
        of_rewards: Whether this is that second table.
    """

    columns: Columns
    decimal: str
    rewards: Rows | None = None
    of_rewards: bool = False

    @property
    def needed(self) -> tuple[str, ...]:
        return ("state", "reward") if self.of_rewards else COLUMNS if self.rewards is None else COLUMNS[:-1]

    def missing(self, found: Collection[str]) -> list[str]:
        keyed = self.of_rewards and any(key in found for key in reward_table.KEYS)
        return [role for role in self.needed if role not in found and not (keyed and role == "state")]

    def assign(self, header: Sequence[str], what: str = "it") -> dict[str, int]:
        """The position of each column that is read."""
        if missing := self.missing(self.columns.candidates(header, ROLES)):
            second = ", or pass a table of them as rewards" * (missing == ["reward"] and not self.of_rewards)
            raise InputError(
                f"{what} has no column {' or '.join(missing)} among {', '.join(header):.200}; it needs "
                f"{', '.join(self.needed)}, and a row for each transition. "
                f"Name yours as in columns={{{missing[0]!r}: ...}}{second}"
            )
        position = self.columns.assign(header, ROLES)
        if self.rewards is not None and "reward" in position:
            raise InputError(f"it has the column {header[position['reward']]!r}, and rewards is given too; keep one")
        read = [position.get(role) for role in (*reward_table.KEYS, "reward")]
        for at, name in enumerate(header if self.of_rewards else ()):
            if at not in read and not _REMARK.fullmatch(plain(name)):
                raise InputError(
                    f"the column {name!r} is none of {', '.join(reward_table.KEYS)} or reward; remove it, "
                    "or say which it is with the option columns"
                )
        return position


def frame_rows(frame: Any, reading: Reading) -> Rows:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"the table is a {type(frame).__name__}; it must be a pandas DataFrame, or use from_file")
    frame = frame.dropna(how="all")
    levels = [level for level in frame.index.names if level is not None and level not in frame.columns]
    columns = [*map(frame.index.get_level_values, levels), *(frame.iloc[:, at] for at in range(frame.shape[1]))]
    position = reading.assign([str(name) for name in (*levels, *frame.columns)])
    if not len(frame):
        raise InputError("the table has no rows; add one for each transition")
    rows = Rows("row", reading.decimal)
    rows.extend(frame.index.to_numpy(), {role: columns[at].to_numpy() for role, at in position.items()})
    return rows


def read(rows: Rows, reading: Reading) -> Source:
    reading.columns.check_used()
    real, terminated = rows.get("available", True), rows.get("terminated", False)
    probability, leads = rows["probability"], real & ~terminated
    _check_cells(rows, real, leads)
    steps, step = reward_table.steps_of(rows)
    if steps is not None and not (present := np.bincount(step) > 0).all():
        raise InputError(
            f"step {present.argmin()} has no rows, and the last is {steps - 1}; count steps from 0, and leave none out"
        )
    for fold in (True, False):  # "Low" and "low" are one name, unless each has probabilities of its own
        states, actions = _labels(rows, leads, fold)
        shape = (steps or 1, len(states.names), len(actions.names))
        check_size(math.prod(shape))
        places = states.places(rows.states)
        state, successor = places[rows["state"]], places[rows["next_state"]]
        action = actions.places(rows.actions)[rows["action"]]
        pair = (step * shape[1] + state) * shape[2] + action
        if not (states.merged or actions.merged) or np.bincount(pair, np.where(real, probability, 1)).max() < 1.5:
            break

    def name_pair(*at: int) -> str:
        own = pair == np.ravel_multi_index((at[0] % shape[0], *at[1:]), shape)
        return f"{names.word_pair(states.own, actions.own, *at[steps is None :])} (from {rows.place(own.argmax())})"

    listed, offered = (np.bincount(each, minlength=math.prod(shape)).reshape(shape) > 0 for each in (pair, pair[real]))
    if (mixed := ~real & offered.ravel()[pair]).any():
        where = name_pair(*map(int, np.unravel_index(pair[mixed.argmax()], shape)))
        raise InputError(f"{where} is marked both available and not; mark all its rows alike")
    if not offered[0].any():
        raise InputError("no action is available at the first step; mark some rows as available")
    if not listed.all():
        _check_states(rows, states.names, listed, state, np.where(leads, successor, -1))
        _check_actions(rows, actions.names, listed, action)
    moves = Moves(
        steps=steps,
        offered=offered,
        step=step,
        state=state,
        action=action,
        successor=np.where(leads, successor, 0),
        probability=np.where(real, probability, 0),
        reward=rows.get("reward", 0.0),
        terminated=terminated,
        name_pair=name_pair,
    )
    if reading.rewards is not None:
        moves = reward_table.paid(moves, rows, reading.rewards, states, actions)
    return Source(moves, {"state_names": states.own, "action_names": actions.own})


def _check_cells(rows: Rows, real: NDArray[np.bool_], leads: NDArray[np.bool_]) -> None:
    blank_states, blank_actions = (
        np.array([isinstance(cell, str) and not rows.clean(cell) for cell in spellings])
        for spellings in (rows.states, rows.actions)
    )
    for role, blank, cure in (
        ("state", blank_states[rows["state"]], " on every row"),
        ("action", blank_actions[rows["action"]], " on every row"),
        ("next_state", blank_states[rows["next_state"]] & leads, ", or mark the row in a column named terminated"),
    ):
        if blank.any():
            raise InputError(f"{rows.place(blank.argmax())}: {role} is empty; fill it in{cure}")
    if (wrong := real & ((rows["probability"] < -DUST) | (rows["probability"] > 1.5))).any():
        at = wrong.argmax()
        raise InputError(f"{rows.place(at)}: probability is {rows['probability'][at]:.10g}; it must be from 0 to 1")


def _labels(rows: Rows, leads: NDArray[np.bool_], fold: bool) -> tuple[Labels, Labels]:
    spellings, arrivals = list(rows.states), rows["next_state"]
    rowless = np.bincount(rows["state"], minlength=len(spellings)) == 0
    used = rows["state"], arrivals[leads & rowless[arrivals]]
    listed = ([spellings[at] for at in pd.unique(codes).tolist()] for codes in used)
    return Labels(*listed, clean=rows.clean, fold=fold), Labels(list(rows.actions), (), rows.clean, fold=fold)


def _check_states(
    rows: Rows,
    labels: list[str],
    listed: Bool[np.ndarray, "layers states actions"],
    state: Int[np.ndarray, " rows"],
    successor: Int[np.ndarray, " rows"],
) -> None:
    """A mistyped next state has no rows. A mistyped state is never entered, and has rows that another one lacks."""
    entries = np.bincount(successor[(successor >= 0) & (successor != state)], minlength=len(labels))
    pairs = listed.sum(axis=(0, 2))
    doubted = (pairs == 0) | ((entries == 0) & (pairs < listed[:, 0].size))
    if not doubted.any():
        return
    alike = Lookalikes(labels, np.flatnonzero(~doubted).tolist())
    for at in np.flatnonzero(doubted)[::-1].tolist():
        meant = (other for other in alike.near(at) if pairs[other] and not (listed[:, at] & listed[:, other]).any())
        hint = _hint(labels, next(meant, None), alike.oddity(at, once=max(entries[at], pairs[at]) == 1))
        if hint and pairs[at]:
            raise InputError(
                f"{rows.place(np.argmax(state == at))}: state {labels[at]!r} lacks some actions and no row leads to "
                f"it; {hint} If it is right, list what it lacks, with false in a column named available"
            )
        if hint:
            raise InputError(
                f"{rows.place(np.argmax(successor == at))}: next_state {labels[at]!r} has no rows of its own; {hint} "
                "If it ends the episode, mark the rows that lead to it in a column named terminated"
            )


def _check_actions(
    rows: Rows, labels: list[str], listed: Bool[np.ndarray, "layers states actions"], action: Int[np.ndarray, " rows"]
) -> None:
    """A mistyped action is never found beside the one that was meant, and is the rarer of the two."""
    uses = listed.sum(axis=(0, 1))
    alike = Lookalikes(labels, np.flatnonzero(uses > 1).tolist())
    for at in np.flatnonzero(uses < listed[..., 0].size)[::-1].tolist():
        commoner = (other for other in alike.near(at) if uses[other] >= uses[at])
        meant = (other for other in commoner if not (listed[..., at] & listed[..., other]).any())
        if hint := _hint(labels, next(meant, None), alike.oddity(at, once=True) if uses[at] == 1 else None):
            raise InputError(
                f"{rows.place(np.argmax(action == at))}: action {labels[at]!r} is one that other states lack; {hint} "
                "If it is right, list it for another state too, with false in a column named available"
            )


def _hint(labels: list[str], meant: int | None, oddity: str | None) -> str | None:
    return f"did you mean {labels[meant]!r}?" if meant is not None else oddity and f"is it a typo, as {oddity}?"

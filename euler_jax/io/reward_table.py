"""Rewards from a second table, keyed by any of step, state, action and next state."""

from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Int

from euler_jax.checks import InputError
from euler_jax.io.labels import Labels, Lookalikes
from euler_jax.io.moves import Moves
from euler_jax.io.rows import Rows
from euler_jax.io.source import placed
from euler_jax.mdp.settings import LONGEST_HORIZON

KEYS = ("step", "state", "action", "next_state")


def steps_of(rows: Rows) -> tuple[int | None, Int[np.ndarray, " rows"]]:
    """How many steps a table describes, if it has such a column, and the step of each row."""
    step = rows.get("step", 0)
    if "step" not in rows:
        return None, step
    if (wrong := (step < 0) | (step >= LONGEST_HORIZON) | (step != np.floor(step))).any():
        at = wrong.argmax()
        raise InputError(
            f"{rows.place(at)}: step is {step[at]:.10g}; it must be a whole number from 0 to {LONGEST_HORIZON - 1:,}"
        )
    return int(step.max()) + 1, step.astype(np.int64)


def paid(moves: Moves, rows: Rows, rewards: Rows, states: Labels, actions: Labels) -> Moves:
    """The moves of `rows`, each with the reward whose keys match it, or else 0."""
    with placed("rewards"):
        steps, step = steps_of(rewards)
        if steps is not None and step.min() > 0 and moves.steps is None:
            raise InputError("step 0 has no rows; count steps from 0, and list a reward of 0 if it pays nothing")
        # A terminated row may name a next state that is none of the model's.
        arrivals = states.including(list(rows.states))
        moved = {"state": moves.state, "action": moves.action}
        moved["next_state"] = arrivals.places(rows.states)[rows["next_state"]]
        keyed = {"step": step} if steps is not None else {}
        for role, labels in (("state", states), ("action", actions), ("next_state", arrivals)):
            if role in rewards:
                keyed[role] = _places(rewards, role, labels)
        if steps is not None and moves.steps is None:
            moves, moved = moves.at_each(steps), {role: np.tile(column, steps) for role, column in moved.items()}
        moved["step"] = moves.step

        key = np.zeros(len(rewards) + len(moves.step), np.int64)
        for role, column in keyed.items():
            joined = np.append(column, moved[role])
            key = pd.factorize(key * (joined.max() + 1) + joined)[0]
        own, theirs, amount = key[: len(rewards)], key[len(rewards) :], rewards["reward"]
        by_key = np.zeros(key.max() + 1)
        by_key[own] = amount
        what = ", ".join(keyed)
        if (twice := (by_key[own] != amount) & ~(np.isnan(amount) & np.isnan(by_key[own]))).any():
            at = twice.argmax()
            raise InputError(
                f"{rewards.place(at)} and {rewards.place(np.flatnonzero(own == own[at])[-1])} have one {what} and "
                "two rewards; remove one"
            )
        if (spare := ~np.isin(own, theirs) & np.isfinite(amount) & (amount != 0)).any():
            at = spare.argmax()
            raise InputError(
                f"{rewards.place(at)}: no transition has this {what}, so its reward of {amount[at]:.10g} would never "
                "be paid; remove it, or, to pay on entering a state, key the rewards by next_state"
            )
    return replace(moves, reward=by_key[theirs])


def _places(rewards: Rows, role: str, labels: Labels) -> Int[np.ndarray, " rows"]:
    places = labels.places(rewards.actions if role == "action" else rewards.states)[rewards[role]]
    if (unknown := places < 0).any():
        name = rewards.spelling(role, unknown.argmax())
        near = next(Lookalikes([*labels.names, name], ()).near(len(labels.names)), None)
        cure = "correct it, or remove the row" if near is None else f"did you mean {labels.names[near]!r}?"
        raise InputError(f"{rewards.place(unknown.argmax())}: {role} {name!r} is not among the transitions; {cure}")
    return places

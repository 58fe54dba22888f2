"""Names for states and actions, the places of states on a map, and labels for models and agents."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from euler_jax.checks import InputError

Names = tuple[str, ...]
TERMINAL = "terminal"
MOVES = {"left": (0, -1), "right": (0, 1), "up": (-1, 0), "down": (1, 0)}
_LONGEST_SETTING = 32
_SHOWN_STATES = 4


class Grid(NamedTuple):
    """Where to draw a model whose actions are named as in `MOVES`. Any states after the last cell are off the map."""

    shape: tuple[int, int]
    cells: Int[np.ndarray, "cells 2"]


def checked(option: str, given: Iterable[str] | None, count: int) -> Names | None:
    """Validate names, which must be distinct and must survive being written to a table."""
    if given is None:
        return None
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else ()
    if len(names) != count:
        raise InputError(f"{option} is {given!r:.60}; it must be a list of {count:,} names")
    for index, name in enumerate(names):
        if not isinstance(name, str) or not name or name != tidy(name):
            raise InputError(f"{option}[{index}] is {name!r}; it must be text, with single spaces between words only")
    if len(set(names)) < count:
        raise InputError(f"{option} has {Counter(names).most_common(1)[0][0]!r} more than once; rename one")
    return tuple(map(str, names))


def tidy(text: str) -> str:
    """Strip a name, and put single spaces between its words."""
    return " ".join(text.split())


def with_terminal(names: Sequence[str]) -> Names:
    """Append a new name for the terminal state."""
    taken, name = set(names), TERMINAL
    while name in taken:
        name += "_"
    return (*names, name)


def unless_numbers(names: list[str]) -> list[str] | None:
    """Return the names, or None if they are just 0, 1, 2, ..."""
    return None if names == list(map(str, range(len(names)))) else names


def as_name(key: Any) -> str:
    """Name a state or an action whose source identifies it by any value, such as a tuple."""
    return f"({', '.join(map(as_name, key))})" if isinstance(key, tuple) else tidy(str(key))


def describe_pair(states: Sequence[str] | None, actions: Sequence[str] | None, *pair: int) -> str:
    """Describe a state and an action, after a step if one is given, as in `step 3, state 'low', action 2`."""
    *step, state, action = pair
    words = f"state {states[state] if states else state!r}, action {actions[action] if actions else action!r}"
    return f"step {step[0]}, {words}" if step else words


def describe_states(names: Sequence[str] | None, states: Int[np.ndarray, " some"]) -> str:
    """Describe some states for a message: `state low`, or `7 states: 0, 1, 2, 3, ...`."""
    listed = ", ".join(names[state] if names else str(state) for state in map(int, states[:_SHOWN_STATES]))
    if len(states) == 1:
        return f"state {listed}"
    more = ", ..." if len(states) > _SHOWN_STATES else ""
    return f"{len(states):,} states: {listed}{more}"


def brief(value: Any) -> str:
    """Format an option's value for a label. A hash stands for a long value, such as a map."""
    text = str(value.tolist() if isinstance(value, np.ndarray) else value)
    if len(text) <= _LONGEST_SETTING and text.isprintable():
        return text
    return f"#{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def label_with_options(name: str, options: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
    """Make the label `name(option=value, ...)`. Defaults are left out, so that a new option renames nothing."""
    changed = [f"{key}={value}" for key, value in options.items() if key not in defaults or value != defaults[key]]
    return f"{name}({', '.join(changed)})" if changed else name

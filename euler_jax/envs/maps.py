"""Reading a map that is drawn in text."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from euler_jax.checks import InputError

WALL, FREE, START, GOAL, HOLE = "#.SGH"
MOST_CELLS = 1_000_000
_KEY = "use # for a wall, . or F for a free cell, S for a start, G for a goal and H for a hole"


def check_cells(count: int) -> None:
    if count > MOST_CELLS:
        raise InputError(f"the map has {count:,} cells and the limit is {MOST_CELLS:,}; use a smaller one")


def read_map(drawn: str | Sequence[str]) -> NDArray[np.str_]:
    """The cells [rows, columns] of a map whose rows are lines, list items, or parts between slashes."""
    if not isinstance(drawn, str):
        if not isinstance(drawn, list | tuple) or not all(isinstance(row, str) for row in drawn):
            raise InputError(f"map is {drawn!r:.60}; it must be text, such as 'S../.#G', or a list of rows")
        drawn = "\n".join(drawn)
    lines = drawn.removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}").replace("/", "\n").splitlines()
    rows = {number: line.strip() for number, line in enumerate(lines, 1) if line.strip()}
    if not any(re.search(r"\S\S", row) for row in rows.values()):  # every cell is set apart by spaces
        rows = {number: "".join(row.split()) for number, row in rows.items()}
    check_cells(sum(map(len, rows.values())))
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

"""The cells of a CSV table of transitions, as people and spreadsheets save it."""

import csv
import math
import re
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TextIO

from euler_jax.checks import InputError

COLUMNS = ("state", "action", "next_state", "probability", "reward")
_TERMINATED = "terminated"
_SPELLINGS = {column.replace("_", ""): column for column in (*COLUMNS, _TERMINATED)} | {
    "prob": "probability",
    "done": _TERMINATED,
    "terminal": _TERMINATED,
}
_DELIMITERS = ",;\t| "
_MOST_TITLE_LINES = 100
_LONGEST_HEADER = 10_000
_TRUTHS = {"true": True, "yes": True, "1": True, "1.0": True} | dict.fromkeys(("false", "no", "0", "0.0", ""), False)


class Spellings(dict[str, int]):
    """Numbers the distinct texts of a column as they appear."""

    def __missing__(self, text: str) -> int:
        self[text] = len(self)
        return self[text]


@dataclass
class Rows:
    """The table by column. `state` and `successor` index `states`, and `action` indexes `actions`."""

    preamble: list[list[str]]
    states: Spellings = field(default_factory=Spellings)
    actions: Spellings = field(default_factory=Spellings)
    line: array = field(default_factory=partial(array, "q"))
    state: array = field(default_factory=partial(array, "q"))
    action: array = field(default_factory=partial(array, "q"))
    successor: array = field(default_factory=partial(array, "q"))
    probability: array = field(default_factory=partial(array, "d"))
    reward: array = field(default_factory=partial(array, "d"))
    terminated: array = field(default_factory=partial(array, "b"))


def read_rows(file: TextIO, decimal: str) -> Rows:
    """Find the header, and read all that is above and below it."""
    above, delimiter, header = _find_header(file)
    cells_of = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    reader = cells_of(file)
    try:
        rows = Rows(list(cells_of(above)))
        _fill(rows, reader, header, len(above) + 1, decimal)
    except csv.Error as error:
        line = len(above) + 1 + reader.line_num
        raise InputError(f"line {line} cannot be split into cells ({error}); look for an unclosed quote") from error
    if not rows.line:
        raise InputError("there is nothing below the header; add a row for each transition")
    return rows


def number(what: str, text: str, decimal: str) -> float:
    """A finite number, which may be written as 1/3 or 85%."""
    if "," in text and decimal == "." and re.fullmatch(r"[-+\d\s.]*,[-+\d\s.,eE%]+", text):
        raise InputError(
            f"{what} is {text!r}, with a decimal comma or thousands separator; write it with a decimal point only, "
            "or pass decimal=',' if commas mark decimals"
        )
    if "." in text and decimal == ",":
        raise InputError(f"{what} is {text!r}, but decimal is ','; write it without a point")
    plain = text.strip().replace(decimal, ".").replace("\N{MINUS SIGN}", "-")
    above, slash, below = (f"{plain[:-1]}/100" if plain.endswith("%") else plain).partition("/")
    try:
        value = float(above) / (float(below) if slash else 1)
    except (ValueError, ZeroDivisionError):
        value = math.nan
    if not math.isfinite(value):
        found = f"{text.strip()!r:.40}" if text.strip() else "empty"
        raise InputError(f"{what} is {found}; it must be a finite number")
    return value


def _find_header(file: TextIO) -> tuple[list[str], str, list[str | None]]:
    """The lines above the header, the delimiter, and which of our columns each of its cells names."""
    above: list[str] = []
    nearest: list[str | None] = []
    titles = nearest_line = 0
    for text in file:
        likely = len(text) < _LONGEST_HEADER and sum(word in text.lower() for word in _SPELLINGS) > 1
        for delimiter in _DELIMITERS if likely else ():
            cells = next(csv.reader([text.lstrip("# ")], delimiter=delimiter, skipinitialspace=True), [])
            header = [_SPELLINGS.get(re.sub(r"[\W_]", "", cell.lower())) for cell in cells]
            if set(header) >= set(COLUMNS):
                if twice := [column for column in header if column and header.count(column) > 1]:
                    raise InputError(f"line {len(above) + 1} has the column {twice[0]} twice; remove one")
                return above, delimiter, header
            if len(set(header) & set(COLUMNS)) > max(1, len(set(nearest) & set(COLUMNS))):
                nearest, nearest_line = header, len(above) + 1
        above.append(text)
        titles += not text.lstrip('"').startswith("#")
        if titles > _MOST_TITLE_LINES:
            break
    if nearest:
        missing = " or ".join(column for column in COLUMNS if column not in nearest)
        raise InputError(f"the header on line {nearest_line} has no column {missing}; it needs {', '.join(COLUMNS)}")
    raise InputError(f"no header was found; begin the table with the line {','.join(COLUMNS)}")


def _fill(rows: Rows, reader: Iterator[list[str]], header: list[str | None], skipped: int, decimal: str) -> None:
    state, action, successor, probability, reward = map(header.index, COLUMNS)
    terminated = header.index(_TERMINATED) if _TERMINATED in header else None
    quick: Callable[[str], float] = float if decimal == "." else partial(number, "", decimal=decimal)
    for cells in reader:
        line = skipped + reader.line_num  # type: ignore[attr-defined]
        try:
            if len(cells) != len(header):
                raise ValueError
            chance, pay = quick(cells[probability]), quick(cells[reward])
            if not math.isfinite(chance + pay):
                raise ValueError
        except ValueError:
            if not "".join(cells).strip() or cells[0].startswith("#"):
                continue
            cells = _fitted(cells, header, line)
            chance, pay = (number(f"line {line}: {header[at]}", cells[at], decimal) for at in (probability, reward))
        if terminated is not None:
            if (ended := _TRUTHS.get(cells[terminated].strip().lower())) is None:
                raise InputError(f"line {line}: terminated is {cells[terminated]!r:.40}; it must be true or false")
            rows.terminated.append(ended)
        rows.line.append(line)
        rows.state.append(rows.states[cells[state]])
        rows.action.append(rows.actions[cells[action]])
        rows.successor.append(rows.states[cells[successor]])
        rows.probability.append(chance)
        rows.reward.append(pay)


def _fitted(cells: list[str], header: list[str | None], line: int) -> list[str]:
    """A row at the header's width. Spare empty cells may go, unless a split number could hide in an unread column."""
    if len(cells) > len(header) and ("".join(cells[len(header) :]).strip() or header[-1] is None):
        raise InputError(
            f"line {line} has {len(cells)} cells and the header has {len(header)}; "
            "write any decimal comma as a point, and quote any name that holds the delimiter"
        )
    return cells + [""] * (len(header) - len(cells))

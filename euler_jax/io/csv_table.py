"""A model as a CSV file: a table of transitions, and rows of settings that begin with #."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from euler_jax.checks import InputError
from euler_jax.io import columns, table
from euler_jax.io.csv_rows import read_rows
from euler_jax.io.rows import Rows, number, truth
from euler_jax.io.source import FORMAT, SETTINGS, Source, check_version, listing
from euler_jax.mdp import names
from euler_jax.mdp.model import MDP

MOST_BYTES = 500_000_000
_ROWS_AT_ONCE = 100_000
_VERSION = f"{FORMAT} format"
_READ = (_VERSION, "name", *(key for key in SETTINGS if key != "available"))
# A name, and then any separator and values; or a name, a space and one number.
_SETTING = re.compile(r"(#?)\s*([^\W\d][\w -]{0,40}?) *(?:([:=,;\t])(.*)| ([-+.\d]+))?")
_PROSE = re.compile(r"[^\W\d] [^\W\d]|^//")  # words, or the rest of a URL
_DISCOUNT = re.compile(r"(discount|gamma|\N{GREEK SMALL LETTER GAMMA})\D{0,20}\d?[.,]\d", re.IGNORECASE)


def write(mdp: MDP, path: Path) -> None:
    delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(delimiter.join(map(str, cells)) + "\n" for cells in _lines(mdp))
    _check_bytes(path)


def load(path: Path, reading: table.Reading) -> tuple[Rows, dict[str, list[list[str]]]]:
    """A file's rows, and the values on its rows of settings."""
    _check_bytes(path)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows, remarks = read_rows(file, reading)
    except UnicodeDecodeError as error:
        raise InputError("it is not UTF-8 text; save it as CSV UTF-8") from error
    return rows, _setting_rows(remarks, reading.columns)


def read(path: Path, reading: table.Reading) -> Source:
    rows, given = load(path, reading)
    if ours := given.pop(_VERSION, None):
        check_version(_whole("the format version", ours[0][0], reading.decimal))
        rows.clean = _unescaped
    source = table.read(rows, reading)
    settings = _settings(given, source.settings["state_names"], rows.clean, reading.decimal)
    return source._replace(settings={"name": None if ours else path.stem} | source.settings | settings)


def _check_bytes(path: Path) -> None:
    if (size := path.stat().st_size) > MOST_BYTES:
        raise InputError(f"the table takes {size / 1e6:,.0f} MB and the limit is {MOST_BYTES / 1e6:,.0f} MB; use .npz")


def _lines(mdp: MDP) -> Iterator[Sequence[Any]]:
    states = list(map(_escaped, mdp.state_names)) if mdp.state_names else range(mdp.states)
    actions = list(map(_escaped, mdp.action_names)) if mdp.action_names else range(mdp.actions)
    version, extra, listed = listing(mdp)

    def by_state(key: str, amounts: np.ndarray) -> Iterator[Sequence[Any]]:
        return ((f"# {key}", states[state], float(amounts[state])) for state in np.flatnonzero(amounts))

    yield f"# {_VERSION}", version
    if mdp.name:
        yield "# name", _escaped(names.tidy(mdp.name))
    yield "# horizon", mdp.horizon
    yield "# reward_noise", mdp.reward_noise
    yield "# reward_range", *mdp.reward_range
    for key, value in extra.items():
        yield from by_state(key, value) if key == "terminal_reward" else [(f"# {key}", value)]
    if mdp.start_sequence is None:
        yield from by_state("start", mdp.start)
    else:
        yield from (("# start_sequence", states[state]) for state in mdp.start_sequence)
    yield tuple(listed)
    spelt = {"state": states, "action": actions, "next_state": states}
    for first in range(0, len(listed["state"]), _ROWS_AT_ONCE):
        block = {role: column[first : first + _ROWS_AT_ONCE].tolist() for role, column in listed.items()}
        cells = (map(spelt[role].__getitem__, block[role]) if role in spelt else block[role] for role in block)
        yield from zip(*cells, strict=True)


def _escaped(name: str) -> str:
    """An apostrophe keeps a spreadsheet from reading a name as a formula, a number or a date."""
    text = name if name[:1].isalpha() else f"'{name}"
    return '"{}"'.format(text.replace('"', '""')) if re.search(r'[,;"]', text) else text


def _unescaped(cell: str) -> str:
    return names.tidy(cell).removeprefix("'")


def _setting_rows(remarks: list[list[str]], option: columns.Columns) -> dict[str, list[list[str]]]:
    """The values on each row such as `# horizon,20` or `# horizon: 20`, by setting.

    Other rows are titles, unless they seem to set something that the caller has said nothing of.
    """
    found: dict[str, list[list[str]]] = {}
    for cells in remarks:
        marked, name, values = _named_values(cells)
        key = columns.usual(name, _READ) if marked else None
        if key and (values or key == name.lower() != "start"):  # a bare "# start" may head that state's rows
            if not values:
                raise InputError(f"the row {cells[0]!r} has no value; put one in the next cell")
            if key not in option.given:
                found.setdefault(key, []).append(values)
            continue
        text, is_prose = ",".join(cells), not values or any(_PROSE.search(value) for value in values)
        key = "discount" if _DISCOUNT.search(text) else None if is_prose else columns.doubtful(name, by_row=False)
        if key in (*SETTINGS, "terminated") and key not in (*option.given, *option.replaced):
            cure = f"write it as '# {key},...', or pass that option" if key in _READ else "put it in a column"
            raise InputError(
                f"the row {text!r:.60} may give the model's {key!r}; if it does, {cure}, and if it does not, pass "
                f"columns={{{key!r}: None}}"
            )
    return found


def _named_values(cells: list[str]) -> tuple[bool, str, list[str]]:
    """For a row that has the form of a setting: whether it begins with #, its name and its values."""
    if len(cells) > 1 and cells[0] == "#":  # in a table whose delimiter is a space
        cells = [f"#{cells[1]}", *cells[2:]]
    if not cells or not (match := _SETTING.fullmatch(cells[0].strip())):
        return False, "", []
    marked, name, separator, inline, lone = match.groups()
    rest = [*(inline.split(separator) if separator else [lone or ""]), *cells[1:]]
    return bool(marked), name, [cell for cell in rest if cell.strip() not in ("", ":", "=")]


def _settings(
    given: dict[str, list[list[str]]], state_names: Sequence[str] | None, clean: Callable[[str], str], decimal: str
) -> dict[str, Any]:
    def state(cell: str) -> str | int:
        return clean(cell) if state_names else _whole("a state in the settings", _unescaped(cell), decimal)

    def only(key: str, count: int) -> list[str]:
        if len(cells := [cell for row in given[key] for cell in row]) != count:
            raise InputError(f"the setting {key} has the values {cells!r:.60}; it takes {count}")
        return cells

    def by_state(key: str) -> dict[str | int, float]:
        rows = [[*row, "1"] if key == "start" and len(row) == 1 else row for row in given[key]]
        if any(len(row) != 2 for row in rows) or len({state(row[0]) for row in rows}) < len(rows):
            raise InputError(
                f"the rows of {key} repeat a state or are the wrong length; give each a state and a number"
            )
        return {state(cell): number(key, amount, decimal) for cell, amount in rows}

    readers: dict[str, Callable[[str], Any]] = {
        "name": lambda key: clean(", ".join(given[key][-1])),
        "horizon": lambda key: _whole(key, only(key, 1)[0], decimal),
        "reward_noise": lambda key: only(key, 1)[0].strip().lower(),
        "reward_range": lambda key: tuple(number(key, cell, decimal) for cell in only(key, 2)),
        "known_end": lambda key: truth(key, only(key, 1)[0]),
        "start": by_state,
        "terminal_reward": by_state,
        "start_sequence": lambda key: [state(cell) for row in given[key] for cell in row],
    }
    return {key: readers[key](key) if key in readers else number(key, only(key, 1)[0], decimal) for key in given}


def _whole(what: str, text: str, decimal: str) -> int:
    if not (value := number(what, text, decimal)).is_integer():
        raise InputError(f"{what} is {text!r}; it must be a whole number")
    return int(value)

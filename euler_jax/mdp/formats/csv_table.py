"""A model as a CSV table of transitions, below rows of settings that begin with #."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from euler_jax.checks import InputError
from euler_jax.mdp import names
from euler_jax.mdp.formats.csv_rows import COLUMNS, Rows, Spellings, number, read_rows
from euler_jax.mdp.formats.source import FORMAT, FORMAT_VERSION, Source, check_version, gather_episodic

if TYPE_CHECKING:
    from euler_jax.mdp.model import MDP

MOST_BYTES = 500_000_000
_ROWS_AT_ONCE = 100_000
_NUMERAL = re.compile(r"[-+]?\d{1,15}(\.\d*([eE][-+]?\d{1,2})?)?")
_SETTING = re.compile(
    rf"#\s*({FORMAT} format|name|horizon|reward_noise|reward_range|start|start_sequence) *(?:([:=,;\t])(.*))?",
    re.IGNORECASE,
)


def write(mdp: "MDP", path: Path) -> None:
    delimiter = "\t" if path.suffix.lower() == ".tsv" else ","
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(delimiter.join(map(str, cells)) + "\n" for cells in _lines(mdp))
    _check_bytes(path)


def read(path: Path, decimal: str) -> Source:
    _check_bytes(path)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = read_rows(file, decimal)
    except UnicodeDecodeError as error:
        raise InputError("it is not UTF-8 text; save it as CSV UTF-8") from error
    given = _setting_rows(rows.preamble)
    ours = given.pop(f"{FORMAT} format", None)
    if ours:
        check_version(_whole("the format version", ours[0][0], decimal))
    clean = _unescaped if ours else names.tidy
    try:
        source = _table(rows, clean, str)
    except InputError as error:  # names such as "Low" and "low" are two only if the table is complete that way
        try:
            source = _table(rows, clean, lambda name: unicodedata.normalize("NFKC", name).casefold())
        except InputError:
            raise error from None
    settings = _settings(given, source.settings["state_names"], clean, decimal)
    return source._replace(settings={"name": None if ours else path.stem} | source.settings | settings)


def _check_bytes(path: Path) -> None:
    if (size := path.stat().st_size) > MOST_BYTES:
        raise InputError(f"the table takes {size / 1e6:,.0f} MB and the limit is {MOST_BYTES / 1e6:,.0f} MB; use .npz")


def _lines(mdp: "MDP") -> Iterator[Sequence[Any]]:
    states = list(map(_escaped, mdp.state_names)) if mdp.state_names else range(mdp.states)
    actions = list(map(_escaped, mdp.action_names)) if mdp.action_names else range(mdp.actions)
    yield f"# {FORMAT} format", FORMAT_VERSION
    if mdp.name:
        yield "# name", _escaped(names.tidy(mdp.name))
    yield "# horizon", mdp.horizon
    yield "# reward_noise", mdp.reward_noise
    yield "# reward_range", *mdp.reward_range
    if mdp.start_sequence is None:
        yield from (("# start", states[state], float(mdp.start[state])) for state in np.flatnonzero(mdp.start))
    else:
        yield from (("# start_sequence", states[state]) for state in mdp.start_sequence)
    yield COLUMNS
    outcomes = mdp.outcomes
    columns = *np.divmod(outcomes.pair, mdp.actions), outcomes.successor, outcomes.probability, outcomes.reward
    for first in range(0, len(outcomes.pair), _ROWS_AT_ONCE):
        block = (column[first : first + _ROWS_AT_ONCE].tolist() for column in columns)
        for state, action, successor, probability, reward in zip(*block, strict=True):
            yield states[state], actions[action], states[successor], probability, reward


def _escaped(name: str) -> str:
    """An apostrophe keeps a spreadsheet from reading a name as a formula, a number or a date."""
    text = name if name[:1].isalpha() else f"'{name}"
    return '"{}"'.format(text.replace('"', '""')) if re.search(r'[,;"]', text) else text


def _unescaped(cell: str) -> str:
    return names.tidy(cell).removeprefix("'")


class _Labels(NamedTuple):
    """The states or actions in order, and the place of each spelling among them, or -1."""

    names: list[str]
    places: NDArray[np.int64]

    @classmethod
    def of(
        cls, spellings: Spellings, used: NDArray[np.int64], clean: Callable[[str], str], fold: Callable[[str], str]
    ) -> "_Labels":
        """Whole numbers are put in their own order, and names in the order of their first use."""
        texts, (distinct, first) = list(spellings), np.unique(used, return_index=True)
        listed = distinct[np.argsort(first)].tolist()
        numbers = list(map(_numeral, texts))
        keys: list[Any]
        if all(numbers[at] is not None for at in listed):
            keys, shown = numbers, {key: str(key) for key in sorted({numbers[at] or 0 for at in listed})}
        else:
            keys, shown = [fold(clean(text)) for text in texts], {}
            for at in listed:
                shown.setdefault(keys[at], clean(texts[at]))
        place = {key: index for index, key in enumerate(shown)}
        return cls(list(shown.values()), np.array([place.get(key, -1) for key in keys]))

    @property
    def own(self) -> list[str] | None:
        """The names, unless they are just 0, 1, 2, ..."""
        return self.names if any(name != str(index) for index, name in enumerate(self.names)) else None


def _numeral(text: str) -> int | None:
    """The whole number in a cell such as 3, 3.0 or 3.000e+00."""
    return int(float(text)) if _NUMERAL.fullmatch(text.strip()) and float(text).is_integer() else None


def _table(rows: Rows, clean: Callable[[str], str], fold: Callable[[str], str]) -> Source:
    line, probability = np.asarray(rows.line), np.asarray(rows.probability)
    spelt = {key: np.asarray(getattr(rows, key)) for key in ("state", "action", "successor")}
    terminated = np.asarray(rows.terminated, bool) if rows.terminated else np.zeros(len(line), bool)
    for key, spellings in (("state", rows.states), ("action", rows.actions)):
        if (blank := np.array([not clean(text) for text in spellings])[spelt[key]]).any():
            raise InputError(f"line {line[blank.argmax()]}: {key} is empty; fill it in on every row")
    if (wrong := (probability < 0) | (probability > 1.001)).any():
        at = wrong.argmax()
        raise InputError(f"line {line[at]}: probability is {probability[at]:.10g}; it must be from 0 to 1")
    states = _Labels.of(rows.states, spelt["state"], clean, fold)
    actions = _Labels.of(rows.actions, spelt["action"], clean, fold)
    state, successor = states.places[spelt["state"]], states.places[spelt["successor"]]
    action = actions.places[spelt["action"]]
    if (unknown := (successor < 0) & ~terminated).any():
        at = unknown.argmax()
        raise InputError(f"line {line[at]}: {_no_rows(clean(list(rows.states)[spelt['successor'][at]]), states.names)}")

    word = partial(names.word_pair, states.own, actions.own)
    pairs = np.unique(state * len(actions.names) + action)
    if len(pairs) < len(states.names) * len(actions.names):
        s, a = divmod(int(np.argmax(np.append(pairs != np.arange(len(pairs)), True))), len(actions.names))
        raise InputError(
            f"{word(s, a)} has no row (that state is first on line {line[np.argmax(state == s)]} and that action on "
            f"line {line[np.argmax(action == a)]}); every state needs every action, so add a row or correct a name"
        )
    outcomes = gather_episodic(
        len(states.names),
        len(actions.names),
        state=state,
        action=action,
        successor=successor,
        probability=probability,
        reward=np.asarray(rows.reward),
        terminated=terminated,
        name_pair=lambda s, a: f"{word(s, a)} (from line {line[np.argmax((state == s) & (action == a))]})",
    )
    state_names = names.with_terminal(states.names) if states.own and terminated.any() else states.own
    return Source(outcomes, {"state_names": state_names, "action_names": actions.own}, {}, ends=terminated.any().item())


def _no_rows(name: str, known: list[str]) -> str:
    if not name:
        return "next_state is empty; fill it in, or mark the row in a column named terminated"
    near = [] if name.isdigit() else difflib.get_close_matches(name, known[:10_000], n=1)
    cure = f"did you mean {near[0]!r}?" if near else "give it rows, or mark this row in a column named terminated"
    return f"next_state {name!r} has no rows of its own; {cure}"


def _setting_rows(preamble: list[list[str]]) -> dict[str, list[list[str]]]:
    """The values on each row such as `# horizon,20` or `# horizon: 20`, by setting. Other rows are titles."""
    found: dict[str, list[list[str]]] = {}
    for cells in preamble:
        if len(cells) > 1 and cells[0] == "#":  # in a table whose delimiter is a space
            cells = [f"#{cells[1]}", *cells[2:]]
        if cells and (match := _SETTING.fullmatch(cells[0].strip())):
            inline = match[3].split(match[2]) if match[2] else []
            if not (values := [cell for cell in (*inline, *cells[1:]) if cell.strip()]):
                raise InputError(f"the row {cells[0]!r} has no value; put one in the next cell")
            found.setdefault(match[1].lower(), []).append(values)
    return found


def _settings(
    given: dict[str, list[list[str]]], state_names: Sequence[str] | None, clean: Callable[[str], str], decimal: str
) -> dict[str, Any]:
    def state(cell: str) -> str | int:
        return clean(cell) if state_names else _whole("the start state", _unescaped(cell), decimal)

    def only(key: str, count: int) -> list[str]:
        if len(cells := [cell for row in given[key] for cell in row]) != count:
            raise InputError(f"the setting {key} has the values {cells!r:.60}; it takes {count}")
        return cells

    def start() -> dict[str | int, float]:
        chances = {state(row[0]): number("start", row[1], decimal) if row[1:] else 1.0 for row in given["start"]}
        if len(chances) < len(given["start"]) or any(row[2:] for row in given["start"]):
            raise InputError(
                "the rows of start repeat a state or have spare cells; give each a state and a probability"
            )
        return chances

    readers = {
        "name": lambda: clean(", ".join(given["name"][-1])),
        "horizon": lambda: _whole("horizon", only("horizon", 1)[0], decimal),
        "reward_noise": lambda: only("reward_noise", 1)[0].strip().lower(),
        "reward_range": lambda: tuple(number("reward_range", cell, decimal) for cell in only("reward_range", 2)),
        "start": start,
        "start_sequence": lambda: [state(cell) for row in given["start_sequence"] for cell in row],
    }
    return {key: readers[key]() for key in given}


def _whole(what: str, text: str, decimal: str) -> int:
    if not (value := number(what, text, decimal)).is_integer():
        raise InputError(f"{what} is {text!r}; it must be a whole number")
    return int(value)

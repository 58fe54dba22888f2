"""Convert the cells of a table to labels, numbers and flags, whether they come from a file or a DataFrame."""

import itertools
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int
from numpy.typing import NDArray

from euler_jax.checks import InputError
from euler_jax.mdp import names
from euler_jax.mdp.outcomes import check_size

Spelling = str | int  # A state or an action as one cell gives it.
_BOOLEANS = {"true": True, "yes": True, "1": True, "1.0": True, "false": False, "no": False, "0": False, "0.0": False}
_MISSING = re.compile(r"\s*(|na|n/a|nan|none|[-+]?inf(inity)?)\s*", re.IGNORECASE)
_TO_ASCII = str.maketrans("\N{MINUS SIGN}\N{FULLWIDTH HYPHEN-MINUS}\N{FULLWIDTH FULL STOP}", "--.")
_NUMERAL = re.compile(r"[-+]?\d{1,15}(\.\d*([eE][-+]?\d{1,2})?)?")


class Rows:
    """A table's columns, by role. A number is not checked where it cannot matter: on an impossible move.

    Attributes:
        states, actions: The distinct spellings. The columns `state`, `next_state` and `action` index these.
        clean: Extracts the name from a cell.
    """

    def __init__(self, cells: Mapping[str, NDArray[Any]], places: NDArray[Any], unit: str, decimal: str) -> None:
        """Convert the `cells` of each role. Messages refer to row i as `unit`, "line" or "row", and `places[i]`."""
        check_size(len(places))
        self.clean: Callable[[str], str] = names.tidy
        self._places = places
        self._unit = unit
        self._decimal = decimal
        self._columns: dict[str, NDArray[Any]] = {}
        self.states = self._encode(cells, "state", "next_state")
        self.actions = self._encode(cells, "action")
        for role in ("terminated", "available"):
            if role in cells:
                self._columns[role] = self._flags(role, cells[role])
        if "step" in cells:
            self._columns["step"] = self._numbers("step", cells["step"], needed=True)
        available = self.get("available", True)
        if "probability" in cells:
            self._columns["probability"] = self._numbers("probability", cells["probability"], available)
        if "reward" in cells:
            if "probability" in cells:
                needed = available & (self["probability"] > 0)
            else:  # Only the table of transitions can say whether a missing reward matters.
                needed = np.array([not _MISSING.fullmatch(_text(cell)) for cell in cells["reward"]])
            self._columns["reward"] = self._numbers("reward", cells["reward"], needed)

    def __len__(self) -> int:
        return len(self._places)

    def __contains__(self, role: str) -> bool:
        return role in self._columns

    def __getitem__(self, role: str) -> NDArray[Any]:
        return self._columns[role]

    def get(self, role: str, default: Any) -> NDArray[Any]:
        """Return a column, or the default for every row if the table lacks it."""
        return self._columns.get(role, np.broadcast_to(default, len(self)))

    def place(self, row: Any) -> str:
        """Name a row for a message, as in "line 7"."""
        return f"{self._unit} {self._places[row]}"

    def spellings(self, role: str) -> list[Spelling]:
        """Return the spellings that a column of states or actions indexes."""
        return self.actions if role == "action" else self.states

    def _encode(self, cells: Mapping[str, NDArray[Any]], *roles: str) -> list[Spelling]:
        """Store these columns as indices into one list of spellings, and return the list."""
        indices: dict[Spelling, int] = {}
        for role in filter(cells.__contains__, roles):
            codes, distinct = _factorize(cells[role])
            self._columns[role] = np.array([indices.setdefault(each, len(indices)) for each in distinct])[codes]
        return list(indices)

    def _flags(self, role: str, cells: NDArray[Any]) -> NDArray[np.bool_]:
        codes, distinct = _factorize(cells)
        flags = []
        for code, text in enumerate(map(str, distinct)):
            is_unmarked = role == "terminated" and not text.strip()
            flags.append(not is_unmarked and boolean(f"{self.place(np.argmax(codes == code))}: {role}", text))
        return np.array(flags)[codes]

    def _numbers(self, role: str, cells: NDArray[Any], needed: Any) -> NDArray[np.float64]:
        """Convert a column to floats. A cell that is no finite number is refused where `needed`."""
        values = None
        if cells.dtype.kind in "biuf" or (cells.dtype.kind in "OU" and self._decimal == "."):
            with suppress(TypeError, ValueError):
                values = cells.astype(np.float64)
        if values is None:
            codes, distinct = _factorize(cells)
            values = np.array([_parse(str(cell), self._decimal) for cell in distinct])[codes]
        for row in np.flatnonzero(~np.isfinite(values) & needed):
            values[row] = number(f"{self.place(row)}: {role}", _text(cells[row]), self._decimal)
        return values


def _factorize(cells: NDArray[Any]) -> tuple[NDArray[np.intp], list[Spelling]]:
    """Return the index of each cell among the distinct ones, and those as integers or text."""
    try:
        codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    except TypeError:  # Cells such as lists cannot be hashed.
        return _factorize(np.array(list(map(_text, cells)), object))
    return codes, distinct.tolist() if cells.dtype.kind in "iu" else list(map(_text, distinct.tolist()))


def _text(cell: Any) -> str:
    """Return a cell as a CSV file would hold it."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return "" if pd.isna(cell) is True else names.as_name(cell)


def boolean(what: str, text: str) -> bool:
    """Parse a cell such as "true", "no" or "1". `what` names it in the error."""
    if (found := _BOOLEANS.get(text.strip().lower())) is None:
        raise InputError(f"{what} is {text!r:.40}; it must be true or false")
    return found


def number(what: str, text: str, decimal: str) -> float:
    """Parse a finite number, which may be written as 1/3 or 85%. `what` names it in the error."""
    if math.isfinite(value := _parse(text, decimal)):
        return value
    if decimal == "." and re.fullmatch(r"[-+\d\s.]*,[-+\d\s.,eE%]+", text):
        raise InputError(
            f"{what} is {text!r}, with a decimal comma or thousands separator; write it with a decimal point only, "
            "or pass decimal=',' if commas mark decimals"
        )
    if decimal == "," and "." in text:
        raise InputError(f"{what} is {text!r}, but decimal is ','; write it without a point")
    found = f"{text.strip()!r:.40}" if text.strip() else "empty"
    raise InputError(f"{what} is {found}; it must be a finite number")


def _parse(text: str, decimal: str) -> float:
    """Parse a number, or return NaN."""
    text = text.strip().translate(_TO_ASCII)
    if decimal == "," and "." in text:
        return math.nan
    text = text.replace(decimal, ".")
    numerator, slash, denominator = (f"{text[:-1]}/100" if text.endswith("%") else text).partition("/")
    try:
        return float(numerator) / (float(denominator) if slash else 1)
    except (ValueError, ZeroDivisionError):
        return math.nan


def numeral(cell: Spelling) -> int | None:
    """Return the whole number in a cell such as 3, 3.0 or 3.000e+00, or None."""
    if isinstance(cell, int) or (cell.isdecimal() and len(cell) < 16):
        return int(cell)
    return int(float(cell)) if _NUMERAL.fullmatch(cell.strip()) and float(cell).is_integer() else None


class Labels:
    """A table's states or actions: whole numbers in increasing order, and then names in the order of first use.

    Attributes:
        names: Each label as text.
        merged: Whether any spellings that differ in case were taken as one label.
    """

    def __init__(
        self, own: Sequence[Spelling], others: Sequence[Spelling], clean: Callable[[str], str], *, ignore_case: bool
    ) -> None:
        """Order the spellings that have rows of their `own`, and the `others` that rows only lead to."""
        self._clean = clean
        self._ignore_case = ignore_case
        self._numbered = all(numeral(each) is not None for each in own)
        variants: dict[Spelling, list[str]] = defaultdict(list)
        for spelling in (*own, *others):
            variants[self._key(spelling)].append(clean(str(spelling)))
        numbers = sorted(key for key in variants if isinstance(key, int))
        named = {key: texts for key, texts in variants.items() if isinstance(key, str)}
        self.names = [*map(str, numbers), *(texts[0] for texts in named.values())]
        self.merged = any(len(set(texts)) > 1 for texts in named.values())
        self._indices = dict(zip((*numbers, *named), itertools.count()))

    @cached_property
    def custom_names(self) -> list[str] | None:
        """The names, unless they are just 0, 1, 2, ..."""
        return names.unless_numbers(self.names)

    def indices(self, spellings: Iterable[Spelling]) -> Int[np.ndarray, " spellings"]:
        """Return the index of each spelling's label, or -1 if it has none."""
        return np.array([self._indices.get(self._key(each), -1) for each in spellings], np.int64)

    def including(self, spellings: Sequence[Spelling]) -> "Labels":
        """Make labels for all these spellings, under the same rules for which are equal."""
        own, others = ((), spellings) if self._numbered else (spellings, ())
        return Labels(own, others, self._clean, ignore_case=self._ignore_case)

    def _key(self, spelling: Spelling) -> Spelling:
        if self._numbered and (whole := numeral(spelling)) is not None:
            return whole
        text = self._clean(str(spelling))
        return unicodedata.normalize("NFKC", text).casefold() if self._ignore_case else text

"""The cells of a table as labels, numbers and flags, whether from a CSV file, a DataFrame or an archive."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from euler_jax.checks import InputError
from euler_jax.io.labels import Label
from euler_jax.mdp import names
from euler_jax.mdp.outcomes import check_size

Cells = Sequence[Any] | NDArray[Any]
_TRUTHS = {"true": True, "yes": True, "1": True, "1.0": True} | dict.fromkeys(("false", "no", "0", "0.0"), False)
_NO_NUMBER = re.compile(r"\s*(|na|n/a|nan|none|[-+]?inf(inity)?)\s*", re.IGNORECASE)


class Spellings(dict[Label, int]):
    """Numbers the distinct cells of a column as they appear."""

    def __missing__(self, cell: Label) -> int:
        self[cell] = len(self)
        return self[cell]

    def codes(self, cells: Cells) -> NDArray[np.int64]:
        if not isinstance(cells, np.ndarray):
            return np.fromiter(map(self.__getitem__, cells), np.int64, len(cells))
        if cells.dtype.kind == "i" and 0 <= cells.min() <= cells.max() < len(cells):  # a table is quicker than a hash
            present = np.bincount(cells) > 0
            by_number = np.zeros(len(present), np.int64)
            by_number[present] = self.codes(np.flatnonzero(present).tolist())
            return by_number[cells]
        try:
            slots, distinct = pd.factorize(cells, use_na_sentinel=False)
        except TypeError:  # cells that cannot be hashed, such as lists
            return self.codes(list(map(_text, cells)))
        listed = distinct.tolist()
        return self.codes(listed if cells.dtype.kind in "iu" else list(map(_text, listed)))[slots]


class Rows:
    """A table by column. `state` and `next_state` index `states`, and `action` indexes `actions`.

    Attributes:
        clean: Gives the name that a cell holds.
    """

    def __init__(self, unit: str, decimal: str) -> None:
        """`unit` is what the places of rows count: "line" or "row"."""
        self.states, self.actions = Spellings(), Spellings()
        self.clean: Callable[[str], str] = names.tidy
        self._unit, self._decimal, self._count = unit, decimal, 0
        self._blocks: dict[str, list[NDArray[Any]]] = defaultdict(list)

    def __len__(self) -> int:
        return self._count

    def __contains__(self, role: str) -> bool:
        return role in self._blocks

    def __getitem__(self, role: str) -> NDArray[Any]:
        if len(blocks := self._blocks[role]) > 1:
            blocks[:] = [np.concatenate(blocks)]
        return blocks[0]

    def get(self, role: str, default: Any) -> NDArray[Any]:
        return self[role] if role in self else np.broadcast_to(default, len(self))

    def place(self, at: Any) -> str:
        return f"{self._unit} {self['place'][at]}"

    def spelling(self, role: str, at: Any) -> str:
        return self.clean(str(list(self.actions if role == "action" else self.states)[self[role][at]]))

    def extend(self, places: Cells, cells: dict[str, Cells]) -> None:
        """Add rows. A number is not read where it cannot matter: on an unavailable or an impossible move."""
        self._count += len(places)
        check_size(self._count)
        block: dict[str, NDArray[Any]] = {"place": np.asarray(places)}

        def numbers(role: str, needed: Any) -> NDArray[np.float64]:
            values = self._floats(cells[role])
            for at in np.flatnonzero(~np.isfinite(values) & needed).tolist():
                values[at] = number(f"{self._unit} {places[at]}: {role}", _text(cells[role][at]), self._decimal)
            return values

        for role in (role for role in ("state", "action", "next_state") if role in cells):
            block[role] = (self.actions if role == "action" else self.states).codes(cells[role])
        for role in cells.keys() & {"terminated", "available"}:
            seen, truths = Spellings(), _TRUTHS | ({"": False} if role == "terminated" else {})
            codes = seen.codes(cells[role])
            for cell, code in seen.items():
                if str(cell).strip().lower() not in truths:
                    place = f"{self._unit} {places[int(np.argmax(codes == code))]}"
                    raise InputError(f"{place}: {role} is {cell!r:.40}; it must be true or false")
            block[role] = np.array([truths[str(cell).strip().lower()] for cell in seen])[codes]
        if "step" in cells:
            block["step"] = numbers("step", True)
        if "probability" in cells:
            block["probability"] = numbers("probability", block.get("available", True))
        if "reward" in cells:
            if "probability" in cells:
                needed = block.get("available", True) & (block["probability"] > 0)
            else:  # only the table of transitions can say whether a missing reward matters
                needed = np.array([not _NO_NUMBER.fullmatch(_text(cell)) for cell in cells["reward"]])
            block["reward"] = numbers("reward", needed)
        for role, column in block.items():
            self._blocks[role].append(column)

    def _floats(self, cells: Cells) -> NDArray[np.float64]:
        """The cells that are plain numbers, and NaN for the rest."""
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "biuf":
            return cells.astype(np.float64)
        if self._decimal == "." and not isinstance(cells, np.ndarray):
            try:
                return np.fromiter(map(float, cells), np.float64, len(cells))
            except ValueError:
                pass
        return np.full(len(cells), np.nan)


def _text(cell: Any) -> str:
    """A cell as a CSV file would hold it."""
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return cell if isinstance(cell, str) else "" if pd.isna(cell) is True else names.spelt(cell)


def truth(what: str, text: str) -> bool:
    if (found := _TRUTHS.get(text.strip().lower())) is None:
        raise InputError(f"{what} is {text!r:.40}; it must be true or false")
    return found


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
